"""A finished simulation, and its log expanded to the start and end of every piece."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from sim.analysis.unravel import Strands
from sim.engine.program import Task
from sim.engine.run import Outcome
from sim.schedule.lowering import Plan
from sim.spec.arrays import Floats, Ints
from sim.spec.scenario import Scenario


class Spans(NamedTuple):
    """A cohort's compute stream in order of time. Work ends when the slowest rank's does."""

    piece: Ints
    start: Floats
    work_end: Floats
    wire_end: Floats
    released: Floats  # when the first rank could start
    stretch: Floats  # seconds taken for each second of work

    @property
    def end(self) -> Floats:
        return np.maximum(self.work_end, self.wire_end)


@dataclass(frozen=True)
class Run:
    plan: Plan
    outcome: Outcome

    @property
    def scenario(self) -> Scenario:
        return self.plan.setting.scenario

    @cached_property
    def visitors(self) -> list[list[Task]]:
        """For each cohort, the transfers that it takes part in and that are no pieces of its own."""
        tasks: list[list[Task]] = [[] for _ in self.plan.streams]
        for task in self.plan.program.tasks:
            if task.transfer:
                for member in task.transfer.members:
                    tasks[member].append(task)
        return tasks

    @cached_property
    def strands(self) -> Callable[[int], Strands]:
        """A cohort's tasks piece by piece. They are made when first asked for, and then kept."""
        return cache(self._unravel)

    def beside(self, cohort: int) -> list[Task]:
        """The transfers that a cohort takes part in beside its compute stream."""
        return self.visitors[cohort] + self.strands(cohort).exchanges

    def _unravel(self, cohort: int) -> Strands:
        spans, tail = self.spans(cohort), self.plan.streams[cohort].tail
        return Strands(tail, spans.start, spans.end, self.outcome.exchanges[cohort])

    def spans(self, cohort: int) -> Spans:
        pieces, log = self.plan.program.cohorts[cohort], self.outcome.logs[cohort]
        first = log[:, 0].astype(np.int64)
        counts = log[:, 1].astype(np.int64) - first
        heads = np.cumsum(counts) - counts
        piece = np.arange(heads[-1] + counts[-1]) + np.repeat(first - heads, counts)
        work_ends = pieces.work_ends()
        starts = pieces.starts(work_ends)
        start = starts[piece] + np.repeat(log[:, 2] - starts[first], counts)
        work_end, wire_end = start + work_ends[piece], start + pieces.wire[piece]
        released, worked = start.copy(), pieces.work[piece]
        stepped = ~np.isnan(log[:, 3])
        for column, logged in zip((work_end, wire_end, released, worked), log[stepped, 3:].T, strict=True):
            column[heads[stepped]] = logged
        # A logged time can differ from `start` by rounding, which must not pass for a transfer.
        np.copyto(wire_end, start, where=pieces.wire[piece] == 0)
        stretch = np.divide(work_end - start, worked, out=np.ones(len(piece)), where=worked > 1e-12)
        return Spans(piece, start, work_end, wire_end, released, stretch)


def rank_intervals(spans: Spans, stall: Floats, work: Floats) -> tuple[Floats, Floats, Floats]:
    """When a rank with this much work in each span begins it, stops waiting for the host, and ends."""
    lengths = (stall + work) * spans.stretch
    totals = np.cumsum(lengths)
    # end[i] = max(end[i - 1], released[i]) + length[i], without a loop.
    end = np.minimum(totals + np.maximum.accumulate(spans.released - (totals - lengths)), spans.work_end)
    begin = end - lengths
    np.maximum(begin[1:], end[:-1], out=begin[1:])
    return begin, np.minimum(begin + stall * spans.stretch, end), end
