"""The one road: scenario, setting, plan, engine, result."""

from dataclasses import replace

import numpy as np

from sim.analysis.result import Result
from sim.analysis.spans import Run
from sim.analysis.summary import summarise
from sim.engine.run import run
from sim.engine.runtime import lean_runtime
from sim.routing.replay import replayed_steps
from sim.schedule.lowering import lower
from sim.schedule.setting import Setting
from sim.spec.scenario import Scenario


def simulate(scenario: Scenario) -> Result:
    """One training step. A trace of several steps gives its median step, with the spread over all."""
    if not isinstance(scenario, Scenario):
        raise TypeError("simulate takes a scenario; make one with sim.load(name, path or dict)")
    steps = replayed_steps(scenario)
    return simulate_step(scenario, steps[0]) if len(steps) == 1 else _median_step(scenario, steps)


def simulate_step(scenario: Scenario, trace_step: int = 0, fold: bool = True) -> Result:
    with lean_runtime():
        plan = lower(Setting(scenario, trace_step, fold))
        return summarise(Run(plan, run(plan.program)))


def _median_step(scenario: Scenario, steps: list[int]) -> Result:
    assert scenario.inputs.trace
    labels = [scenario.inputs.trace.steps[step] for step in steps]
    times, memories, warnings = [], [], []
    for step in steps:
        result = simulate_step(scenario, step)
        times.append(result.step_time_s)
        memories.append(result.memory)
        warnings.append(result.warnings)
    median, fullest = (
        int(np.argsort(times)[(len(times) - 1) // 2]),
        int(np.argmax([m["peak_bytes"] for m in memories])),
    )
    result = simulate_step(scenario, steps[median])
    spread = {
        "steps": labels,
        "step_times_s": times,
        "median_s": times[median],
        "mean_s": float(np.mean(times)),
        "p99_s": float(np.percentile(times, 99)),
        "worst_s": max(times),
        "worst_step": labels[int(np.argmax(times))],
    }
    note = (
        f"Times are those of step {labels[median]}, the median of {len(steps)}; "
        f"memory is that of the fullest, step {labels[fullest]}."
    )
    return replace(
        result,
        trace_steps=spread,
        memory=memories[fullest],
        warnings=warnings[fullest],
        assumptions=[*result.assumptions, note],
    )
