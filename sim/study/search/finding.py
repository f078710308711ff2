"""The fastest layouts that fit. Floors decide what to simulate; every figure comes from the engine."""

import heapq
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import count, islice
from typing import TYPE_CHECKING, Any

from sim.engine.runtime import lean_runtime, one_blas_thread
from sim.loading import Source
from sim.spec import limits
from sim.spec.errors import ScenarioError
from sim.spec.scenario import Scenario
from sim.study.grid import Progress, Vary, choices_of, loaded_if_valid, points_of, silent
from sim.study.rows import Row, frame
from sim.study.search.leads import ROUNDING, Candidate, Lead
from sim.study.search.miss import nearest_miss
from sim.study.search.replica import FirstReplicas
from sim.study.search.screen import Screened
from sim.study.search.space import AXES, Space
from sim.study.workers import Workers

if TYPE_CHECKING:
    import pandas as pd

TOP = 5


@dataclass(frozen=True)
class Findings:
    considered: int
    simulated: int
    best: list[Row]
    front: list[Row]  # no other layout is both faster and smaller
    front_is_complete: bool  # or else it is over the layouts that were simulated
    nearest_miss: Row | None  # if nothing fits

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


def search(
    scenario: Source,
    vary: Vary | None = None,
    *,
    top: int = TOP,
    exhaustive: bool = False,
    front: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> "pd.DataFrame":
    """The `top` layouts, fastest first. Each key of `vary` replaces the default choices for that key.

    `attrs` holds `considered`, `simulated`, the `front` of time against memory, and any `nearest_miss`.
    """
    with Workers(jobs, scheduler) as workers:
        found = find_layouts(scenario, vary, workers, top, exhaustive, front, progress)
    table = frame(found.best)
    table.attrs = {key: value for key, value in found.to_dict().items() if key != "best"}
    return table


@one_blas_thread()
def find_layouts(
    source: Source,
    vary: Vary | None,
    workers: Workers,
    top: int = TOP,
    exhaustive: bool = False,
    front: bool = False,
    progress: Progress = silent,
) -> Findings:
    if top < 1:
        raise ScenarioError(f"top: {top} is no number of layouts; give 1 or more")
    spaces = spaces_of(source, vary)
    with lean_runtime():
        screened = Screened(spaces)
    if not screened.considered:
        raise ScenarioError(f"no layout passes the rules; the first fails at {spaces[0].first_fault}")
    if exhaustive and screened.considered > limits.SWEEP_POINTS:
        past = f"{screened.considered:,} layouts are past the limit of {limits.SWEEP_POINTS:,}"
        raise ScenarioError(f"exhaustive: {past}; narrow the choices with --vary")
    board = _Board(workers, top, front, progress)
    if exhaustive:
        board.simulate(screened.everything(), screened.considered)
    else:
        queue = _Queue(screened, board)
        while batch := list(islice(queue.contenders(), workers.width)):
            board.simulate(batch)
    best = board.best()
    miss = None if best else nearest_miss(screened, workers)
    return Findings(screened.considered, board.simulated, best, board.front(), exhaustive or front, miss)


def spaces_of(source: Source, vary: Vary | None) -> list[Space]:
    """One for each combination of the keys that are no part of a layout."""
    choices, source = choices_of(vary), loaded_if_valid(source)
    others = {key: values for key, values in choices.items() if key not in AXES.values()}
    return [Space(source, fixed, choices) for fixed in points_of(others)]


def _rank(row: Row) -> tuple[float, float, str]:
    return row["result"]["step_time_s"], row["result"]["memory"]["peak_bytes"], repr(row["settings"])


class _Board:
    """The simulated layouts that fit."""

    def __init__(self, workers: Workers, top: int, whole_front: bool, progress: Progress) -> None:
        self._workers, self._top, self._whole_front, self._progress = workers, top, whole_front, progress
        self._tried: set[str] = set()
        self._layouts: set[tuple[object, ...]] = set()
        self._rows: list[tuple[tuple[object, ...], Row]] = []
        self._cutoff = math.inf
        self._front: list[tuple[float, float]] = []

    @property
    def simulated(self) -> int:
        return len(self._layouts)

    def simulate(self, candidates: Iterable[Candidate], total: int = 0) -> None:
        for candidate, answer in self._workers.answers(self._work(candidates)):
            self._layouts.add(candidate.identity)
            self._progress(self.simulated, total)
            if "result" in answer and answer["result"]["memory"]["fits"]:
                self._rows.append((candidate.identity, {"settings": candidate.settings, **answer}))
        if len(best := self.best()) == self._top:
            self._cutoff = best[-1]["result"]["step_time_s"]
        self._front = [_rank(row)[:2] for row in self.front()]

    def beats(self, time: float, memory: float = 0.0) -> bool:
        """Whether a layout with these floors is of no interest."""
        time, memory = time * ROUNDING, memory * ROUNDING
        off_front = not self._whole_front or any(t < time and m <= memory for t, m in self._front)
        return time > self._cutoff and off_front

    def best(self) -> list[Row]:
        """Each layout once, with the better of its splits."""
        firsts: dict[tuple[object, ...], Row] = {}
        for identity, row in sorted(self._rows, key=lambda each: _rank(each[1])):
            firsts.setdefault(identity, row)
        return list(firsts.values())[: self._top]

    def front(self) -> list[Row]:
        rows: list[Row] = []
        for row in sorted((row for _, row in self._rows), key=_rank):
            if not rows or _rank(row)[1] < _rank(rows[-1])[1]:
                rows.append(row)
        return rows

    def _work(self, candidates: Iterable[Candidate]) -> Iterator[tuple[Candidate, Scenario]]:
        for candidate in candidates:
            if (text := repr(settings := candidate.settings)) not in self._tried:
                self._tried.add(text)
                yield candidate, candidate.space.load(settings)


class _Queue:
    """Best first: the lead with the least floor gets a closer look, until only the engine can tell more."""

    @lean_runtime()
    def __init__(self, screened: Screened, board: _Board) -> None:
        self._board, self._screened = board, screened.fastest_first()
        # Floor, ticket, lead, and a ZeRO stage's index once no closer look is left.
        self._heap: list[tuple[float, int, Lead, int | None]] = []
        self._tickets = count()
        self._replicas = cache(FirstReplicas)
        self._next = next(self._screened, None)
        for lead in screened.own:
            self._push(0.0, lead)

    def contenders(self) -> Iterator[Candidate]:
        while entry := self._pop():
            lead, index = entry
            if index is None:
                with (
                    lean_runtime(),
                    suppress(ScenarioError),
                ):  # the engine would refuse it for the same reason
                    self._look_closer(lead)
            elif index not in self._open(lead):
                continue
            elif lead.tighten_at(index, self._replicas(lead.space)):
                self._push(lead.time[index], lead, index)
            else:
                yield lead.candidate(index)

    def _look_closer(self, lead: Lead) -> None:
        if self._open(lead) and not lead.tighten(self._replicas(lead.space)):
            for index in self._open(lead):
                self._push(lead.time[index], lead, index)
        elif indices := self._open(lead):
            self._push(lead.time[indices].min(), lead)

    def _open(self, lead: Lead) -> list[int]:
        return [
            index for index in lead.may_fit() if not self._board.beats(lead.time[index], lead.memory[index])
        ]

    def _push(self, time: float, lead: Lead, index: int | None = None) -> None:
        heapq.heappush(self._heap, (time, next(self._tickets), lead, index))

    def _pop(self) -> tuple[Lead, int | None] | None:
        if self._next and (not self._heap or self._next[0] < self._heap[0][0]):
            self._push(*self._next)
            self._next = next(self._screened, None)
        if not self._heap or self._board.beats(self._heap[0][0]):
            return None
        return heapq.heappop(self._heap)[2:]
