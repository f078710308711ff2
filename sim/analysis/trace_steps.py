"""One result for a trace of several steps."""

import gc
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sim.analysis import notes
from sim.analysis.result import Result
from sim.analysis.run import Run
from sim.analysis.summary import memory_of, summarise, usage_of


def median_step(steps: list[int], run_step: Callable[[int], Run]) -> Result:
    """The result of the median step, with the spread. Runs are large, so that one is made again."""
    times, memories = [], []
    for step in steps:
        run = run_step(step)
        times.append(run.outcome.end)
        memories.append(memory_of(run, usage_of(run)))
        del run
        gc.collect(0)  # the collector is off meanwhile, and a run holds cycles
    median = int(np.argsort(times)[(len(times) - 1) // 2])
    fullest = int(np.argmax([memory["peak_bytes"] for memory in memories]))
    result = summarise(run := run_step(steps[median]))
    assert run.scenario.inputs.trace
    labels = [run.scenario.inputs.trace.steps[step] for step in steps]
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
        warnings=notes.warnings(run, memories[fullest]),
        assumptions=[*result.assumptions, note],
    )
