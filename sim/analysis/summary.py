"""A run's figures, gathered into a result."""

from typing import Any

from sim.analysis import notes
from sim.analysis.breakdown import TRAFFIC, Breakdown, break_down
from sim.analysis.confidence import confidence
from sim.analysis.ledger import Ledger
from sim.analysis.memory import Allocator, Usage, reserved
from sim.analysis.result import Details, Result
from sim.analysis.spans import Run
from sim.spec.scenario import Scenario
from sim.workload.parameters import Parameters, count_parameters, model_flops_per_token

HOUR, DAY = 3600, 86_400


def summarise(run: Run) -> Result:
    scenario, step, costing = run.scenario, run.outcome.end, run.plan.costing
    device, devices = scenario.cluster.device, scenario.cluster.devices
    breakdown, ledger, usage = break_down(run), Ledger(run.plan.setting, costing.tally), usage_of(run)
    parameters = count_parameters(scenario.model)
    model_flops = model_flops_per_token(scenario.model, scenario.training.seq_len) * scenario.tokens_per_step
    capacity = step * devices * device.peak(scenario.training.precision)
    memory = memory_of(run, usage)
    likely = confidence(scenario, breakdown.seconds["host"] / step)
    return Result(
        name=scenario.name,
        step_time_s=step,
        mfu=model_flops / capacity,
        comm_share=sum(breakdown.seconds[kind] for kind in TRAFFIC) / step,
        tokens_per_s=scenario.tokens_per_step / step,
        tokens_per_s_per_device=scenario.tokens_per_step / step / devices,
        tflops_per_device=model_flops / step / devices / 1e12,
        hfu=ledger.executed_flops / capacity,
        mfu_bf16=model_flops / (step * devices * device.flops.bf16),
        comm_busy_share=min(1.0, breakdown.comm_busy / step),
        flops={"model": model_flops, "executed": ledger.executed_flops},
        breakdown_s=breakdown.seconds,
        network_bytes=_network_bytes(run),
        hbm_bytes=ledger.hbm_bytes(),
        params=parameters._asdict(),
        memory=memory,
        routing=costing.tally.summary() if costing.tally else None,
        stages=_stages(run, breakdown, usage),
        whole_run=_whole_run(scenario, step, model_flops),
        rules_of_thumb=_rules_of_thumb(scenario, parameters),
        likely_range_s=[step * factor for factor in likely.factors] if likely.factors else None,
        validated=not likely.outside,
        trace_steps=None,
        assumptions=notes.assumptions(run, likely),
        warnings=notes.warnings(run, memory),
        details=Details(run, ledger, usage),
    )


def usage_of(run: Run) -> list[Usage]:
    setting = run.plan.setting
    allocators = [Allocator(setting, position) for position in range(run.scenario.layout.pp)]
    return [allocators[place.position].usage(run.plan.costing.rows[place.index]) for place in setting.places]


def _parts(usage: Usage) -> dict[str, float]:
    return {"peak_bytes": sum(usage.peak)} | {
        f"{part}_bytes": size for part, size in usage.peak._asdict().items()
    }


def memory_of(run: Run, usage: list[Usage]) -> dict[str, Any]:
    setting, scenario = run.plan.setting, run.scenario
    place = max(setting.places, key=lambda place: sum(usage[place.index].peak))
    worst = usage[place.index]
    member = setting.seats(place).tolist().index(worst.seat) if setting.loads else 0
    return _parts(worst) | {
        "reserved_bytes": reserved(scenario, sum(worst.peak)),
        "capacity_bytes": scenario.cluster.device.memory,
        "fits": reserved(scenario, sum(worst.peak)) <= scenario.cluster.device.memory,
        "rank": int(setting.ranks(place)[0, member]),
        "position": place.position,
    }


def _stages(run: Run, breakdown: Breakdown, usage: list[Usage]) -> list[dict[str, Any]]:
    setting, layers = run.plan.setting, run.scenario.stage_layers
    return [
        {
            "position": position,
            "stages": stages,
            "layers": sum(layers[stage] for stage in stages),
            "breakdown_s": breakdown.by_position[position],
            "memory": _parts(max(usage[position :: len(setting.order)], key=lambda each: sum(each.peak))),
        }
        for position, stages in enumerate(setting.stages_at)
    ]


def _network_bytes(run: Run) -> dict[str, float]:
    totals = dict.fromkeys(TRAFFIC, 0.0)
    for channel in run.plan.setting.wiring.channels.values():
        for kind in channel.carried:
            totals[kind] += channel.bytes_sent(kind)
    return totals


def _whole_run(scenario: Scenario, step: float, model_flops: float) -> dict[str, float] | None:
    if scenario.training.tokens is None:
        return None
    steps = scenario.training.tokens / scenario.tokens_per_step
    return {
        "tokens": scenario.training.tokens,
        "steps": steps,
        "time_s": steps * step,
        "days": steps * step / DAY,
        "device_hours": steps * step * scenario.cluster.devices / HOUR,
        "total_flops": steps * model_flops,
        "petaflop_s_days": steps * model_flops / 1e15 / DAY,
    }


def _rules_of_thumb(scenario: Scenario, parameters: Parameters) -> dict[str, float]:
    rules = {f"inference_bytes_{bits}_bit": 1.2 * parameters.total * bits / 8 for bits in (32, 16, 8)}
    rules["compute_optimal_tokens"] = 20.0 * parameters.active
    if scenario.training.tokens:
        rules["flops_6nd"] = 6.0 * parameters.active * scenario.training.tokens
    return rules
