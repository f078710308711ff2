"""What limits a step, and what would help most."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from sim.analysis.bottlenecks import Bottleneck, bottlenecks
from sim.analysis.critical_path import critical_path
from sim.analysis.result import Result
from sim.loading import load
from sim.simulation import simulate
from sim.spec.scenario import Scenario
from sim.study.grid import Progress, silent
from sim.study.levers import levers
from sim.study.workers import Workers


@dataclass(frozen=True)
class Tried:
    """A lever with the step that it gives. `sim.load(scenario, {key: change})` is the changed scenario."""

    what: str
    key: str
    change: Any
    step_time_s: float
    gain: float  # the share of the step that it saves; below zero if it costs time
    peak_bytes: float
    fits: bool


@dataclass(frozen=True)
class Explanation:
    """A result with its critical path in seconds by kind, its bottlenecks, and the levers tried on it."""

    result: Result
    critical_path_s: dict[str, float]
    holdups: dict[str, Bottleneck]
    levers: list[Tried]  # the fastest first
    refused: dict[str, str]  # for each lever that cannot run, why

    def to_dict(self) -> dict[str, Any]:
        """The explanation as plain data, as --json prints it."""
        return {
            "step_time_s": self.result.step_time_s,
            "critical_path_s": dict(self.critical_path_s),
            "holdups": {name: dict(holdup) for name, holdup in self.holdups.items()},
            "levers": list(map(asdict, self.levers)),
            "refused": dict(self.refused),
            "warnings": list(self.result.warnings),
        }


def explain(scenario: Scenario, jobs: int | None = None, progress: Progress = silent) -> Explanation:
    """Find what limits a scenario's step: one simulation, then one for each lever, in `jobs` processes."""
    candidates, refused, tried = levers(scenario), {}, []
    with Workers(jobs) as workers:
        result = simulate(scenario)
        changed = [partial(load, scenario, {lever.key: lever.change}) for lever in candidates]
        answers = workers.in_order(changed, progress)
    for lever, answer in zip(candidates, answers, strict=True):
        if "error" in answer:
            refused[lever.what] = answer["error"]
        else:
            step, memory = answer["result"]["step_time_s"], answer["result"]["memory"]
            tried.append(
                Tried(*lever, step, 1 - step / result.step_time_s, memory["peak_bytes"], memory["fits"])
            )
    path = critical_path(result.details.run)
    tried.sort(key=lambda each: each.step_time_s)
    return Explanation(result, path.seconds, bottlenecks(result, path), tried, refused)
