"""How much of one setting is enough to reach a goal."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sim.analysis.result import Result
from sim.loading import Source, load
from sim.simulation import simulate
from sim.spec.errors import ScenarioError
from sim.study.goal import Goal, limit_of
from sim.study.grid import Progress, silent
from sim.study.variable import SolverVariable

DOUBLINGS = (1, 2, 4, 8, 12)  # how far from the scenario's own value the search goes, as powers of 2
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Solution:
    """The value of a key that just reaches a goal, or the reason why none does."""

    key: str
    value: float | None  # in SI units; None if no value reaches the goal
    result: Result  # at that value, or at the one that comes nearest
    goal: Goal
    verdict: str
    limited_by: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """The solution as plain data, as --json prints it."""
        return {
            "key": self.key,
            "value": self.value,
            "result": self.result.to_dict(),
            "target": {self.goal.figure: self.goal.value},
            "verdict": self.verdict,
            "limited_by": self.limited_by,
        }


def solve(
    scenario: Source,
    key: str,
    *,
    match: Source | None = None,
    target: dict[str, Any] | None = None,
    progress: Progress = silent,
) -> Solution:
    """The least value of `key` that gives the tokens a second of `match`, or a `target` such as {"mfu": 0.4}.

    Where less is better, as with a latency, it is the greatest.
    """
    variable = SolverVariable(load(scenario), key.strip().lower())
    if match is not None and target is None:
        goal = Goal("tokens_per_s", simulate(load(match)).tokens_per_s)
    elif target is not None and match is None:
        goal = Goal.read(target)
    else:
        raise ScenarioError("solve needs one goal: either --match SCENARIO or --target mfu=0.4")
    return _Solver(variable, goal, progress).solve()


class _Solver:
    def __init__(self, variable: SolverVariable, goal: Goal, progress: Progress) -> None:
        self._variable, self._goal, self._progress = variable, goal, progress
        self._margins: dict[float, float] = {}

    def solve(self) -> Solution:
        if (few := self._variable.every_value()) is not None:
            # A step need not shorten as such a count grows, so each is tried in turn.
            least = next(filter(self._meets, self._runnable(few)), None)
            return self._out_of_reach() if least is None else self._found(least, "is the least that gives")
        start = self._variable.start
        met = self._meets(start)
        for direction in (-1, 1) if met else (1, -1):
            before = start
            for value in self._runnable(self._doublings(direction)):
                if self._meets(value) != met:
                    good, bad = (before, value) if met else (value, before)
                    end = "least" if good > bad else "most"
                    return self._found(self._narrow(good, bad), f"is the {end} that gives")
                before = value
        if met:
            return self._found(min(self._margins), f"and every other value {self._range()} gives")
        return self._out_of_reach()

    def _meets(self, value: float) -> bool:
        if value not in self._margins:
            self._margins[value] = self._goal.margin(simulate(self._variable.at(value)))
            self._progress(len(self._margins), 0)
        return self._margins[value] >= 0

    def _runnable(self, values: Iterable[float]) -> Iterator[float]:
        for value in values:
            try:
                self._meets(value)
            except ScenarioError:
                continue
            yield value

    def _doublings(self, direction: int) -> Iterator[float]:
        start = self._variable.start
        for doublings in DOUBLINGS[: 3 if self._variable.whole else None]:
            yield self._variable.rounded(max(start, self._variable.whole) * 2.0 ** (direction * doublings))

    def _narrow(self, good: float, bad: float) -> float:
        """The value nearest `bad` that meets the goal, by bisection.

        Bisection asks only on which side a value lies, so steps and plateaus do not mislead it.
        """
        while self._variable.whole or not math.isclose(good, bad, rel_tol=TOLERANCE):
            middle = next(self._runnable(self._variable.between(good, bad)), None)
            if middle is None:
                break
            good, bad = (middle, bad) if self._meets(middle) else (good, middle)
        return good

    def _range(self) -> str:
        return f"from {self._variable.show(min(self._margins))} to {self._variable.show(max(self._margins))}"

    def _found(self, value: float, claim: str) -> Solution:
        variable = self._variable
        verdict = f"{variable.key} = {variable.show(value)} {claim} {self._goal}."
        return Solution(variable.key, value, simulate(variable.at(value)), self._goal, verdict)

    def _out_of_reach(self) -> Solution:
        variable, goal = self._variable, self._goal
        with suppress(ScenarioError):
            self._meets(variable.start)
        nearest = max(self._margins, key=self._margins.__getitem__, default=variable.start)
        result = simulate(variable.at(nearest))
        kind, reason = limit_of(result)
        verdict = (
            f"No {variable.key} {self._range()} gives {goal}. "
            f"The best is {getattr(result, goal.figure):,.4g}, at {variable.show(nearest)}, where {reason}."
        )
        return Solution(variable.key, None, result, goal, verdict, kind)
