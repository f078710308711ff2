"""A result in ten seconds: headline, where the time goes, memory, assumptions."""

from rich.console import Console
from rich.text import Text

from sim.analysis.result import Result
from sim.report import numbers
from sim.report.terminal import bar
from sim.spec.scenario import Scenario

MEANINGS = {
    "compute": "forward and backward",
    "recompute": "forward work done again",
    "optimizer": "the update",
    "host": "waiting for kernel launches",
    "tp": "tensor-parallel transfers",
    "cp": "context-parallel transfers",
    "ep": "expert dispatch and combine",
    "pp": "pipeline sends",
    "dp": "gradient and parameter transfers",
    "imbalance": "waiting for a slower peer",
    "bubble": "waiting for another stage",
}


def describe_layout(scenario: Scenario) -> str:
    layout, training = scenario.layout, scenario.training
    degrees = [
        f"{axis} {size}"
        for axis in ("tp", "cp", "pp", "vpp", "ep", "etp")
        if (size := getattr(layout, axis)) > 1
    ]
    schedule = [layout.schedule] if layout.pp > 1 else []
    batches = f"{scenario.micro_batches} x {training.micro_batch} x {training.seq_len:,} tokens"
    parts = [*degrees, f"dp {scenario.dp}", f"ZeRO-{layout.zero}", *schedule, training.precision, batches]
    return f"{scenario.cluster.devices:,} x {scenario.cluster.device.name}: {', '.join(parts)}"


def print_result(out: Console, result: Result) -> None:
    for warning in result.warnings:
        out.print(f"Warning: {warning}", style="bold red")
    params = result.params
    active = f", {numbers.count(params['active'])} active" * (params["active"] < params["total"])
    out.print(
        Text.assemble((result.name, "bold"), f"  ({numbers.count(params['total'])} parameters{active})")
    )
    out.print(describe_layout(result.scenario), end="\n\n")
    _headline(out, result)
    out.print("\nWhere the time goes (mean over devices; transfers as exposed)", style="bold")
    for kind, time in sorted(result.breakdown_s.items(), key=lambda item: -item[1]):
        if (share := time / result.step_time_s) >= 0.0005:
            out.print(
                f"  {kind:<10}{numbers.seconds(time):>10}{share:>7.1%}  {bar(share, 16):<16} {MEANINGS[kind]}"
            )
    _memory(out, result)
    _routing(out, result)
    _whole_run(out, result)
    out.print("\nAssumptions", style="bold")
    for sentence in result.assumptions:
        out.print(f"  - {sentence}", style="dim")


def _headline(out: Console, result: Result) -> None:
    likely = " to ".join(map(numbers.seconds, result.likely_range_s or ()))
    rate = (
        f"{result.tflops_per_device:,.0f} TFLOP/s and {result.tokens_per_s_per_device:,.0f} tokens/s a device"
    )
    for name, figure, remark in (
        (
            "Step time",
            numbers.seconds(result.step_time_s),
            likely and f"likely {likely}{'' if result.validated else ', not validated'}",
        ),
        ("MFU", numbers.percent(result.mfu), rate),
        (
            "Communication",
            numbers.percent(result.comm_share),
            f"exposed; in flight for {result.comm_busy_share:.0%} of the step",
        ),
    ):
        out.print(Text.assemble(f"  {name:<14}", (f"{figure:>9}", "bold cyan"), f"   {remark}".rstrip()))


def _memory(out: Console, result: Result) -> None:
    memory = result.memory
    verdict = ("fits", "green") if memory["fits"] else ("does not fit", "bold red")
    peak, capacity = numbers.gib(memory["peak_bytes"]), numbers.gib(memory["capacity_bytes"])
    figures = f"  {peak} of {capacity} on rank {memory['rank']}: "
    out.print(Text.assemble(("\nMemory", "bold"), figures, verdict))
    parts = ("weights", "gradients", "optimizer", "activations", "buffers")
    out.print("  " + ", ".join(f"{part} {memory[f'{part}_bytes'] / 2**30:.1f}" for part in parts) + " GiB")


def _routing(out: Console, result: Result) -> None:
    if routing := result.routing:
        figures = f"  hottest expert {routing['max_over_mean']:.2f} x the mean"
        if result.scenario.routing.capacity_factor:
            figures += f", {routing['dropped_share']:.2%} dropped, padding x {routing['padding_factor']:.2f}"
        out.print(Text.assemble(("\nRouting", "bold"), figures))
        out.print(
            "  rows an expert: "
            + ", ".join(f"{k} {routing[f'rows_per_expert_{k}']:,.0f}" for k in ("mean", "p99", "max"))
        )
    if steps := result.trace_steps:
        spread = ", ".join(
            f"{key} {numbers.seconds(steps[f'{key}_s'])}" for key in ("median", "p99", "worst")
        )
        out.print(f"  {len(steps['steps'])} steps of the trace: {spread} (step {steps['worst_step']})")


def _whole_run(out: Console, result: Result) -> None:
    if not (whole := result.whole_run):
        return
    rules = result.rules_of_thumb
    tokens, hours = numbers.count(whole["tokens"]), numbers.count(whole["device_hours"])
    figures = f"  {tokens} tokens in {whole['days']:,.1f} days, {hours} device-hours"
    out.print(Text.assemble(("\nWhole run", "bold"), figures))
    out.print(f"  {whole['total_flops']:.3g} FLOPs, {whole['petaflop_s_days']:,.0f} petaFLOP/s-days")
    inference = " / ".join(numbers.scaled(rules[f"inference_bytes_{bits}_bit"], "B") for bits in (32, 16, 8))
    out.print(
        f"  rules of thumb: 6ND = {rules['flops_6nd']:.3g} FLOPs; 20 tokens a parameter = "
        f"{numbers.count(rules['compute_optimal_tokens'])}; inference at 32 / 16 / 8 bits {inference}"
    )
