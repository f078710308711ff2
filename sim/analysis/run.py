"""A finished simulation, and its log expanded to the start and end of every op."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from sim.analysis.op_tasks import OpTasks
from sim.cost.model import CostModel
from sim.cost.step import StepCosts
from sim.cost.streams import ComputeStream
from sim.cost.world import World
from sim.engine.run import Outcome
from sim.engine.tasks import Task, TaskGraph
from sim.pipeline.pipeline import Pipeline
from sim.pipeline.program import Program
from sim.spec.arrays import Floats, Ints
from sim.spec.scenario import Scenario


class Spans(NamedTuple):
    """The ops on a rank group's compute stream, in order of time. Arrays are [span], and times seconds."""

    row: Ints  # of the group's cost table
    start: Floats
    work_end: Floats  # of the slowest rank
    transfer_end: Floats
    released: Floats  # when the first rank could start
    stretch: Floats  # seconds taken for each second of work

    @property
    def end(self) -> Floats:
        """When both the work and the transfer have ended."""
        return np.maximum(self.work_end, self.transfer_end)

    def on_rank(self, stall: Floats, work: Floats) -> tuple[Floats, Floats, Floats]:
        """When a rank with this much work in each span begins it, stops waiting for the host, and ends."""
        lengths = (stall + work) * self.stretch
        totals = np.cumsum(lengths)
        # end[i] = max(end[i - 1], released[i]) + length[i], without a loop.
        end = np.minimum(totals + np.maximum.accumulate(self.released - (totals - lengths)), self.work_end)
        begin = end - lengths
        np.maximum(begin[1:], end[:-1], out=begin[1:])
        return begin, np.minimum(begin + stall * self.stretch, end), end


@dataclass(frozen=True)
class Run:
    """One simulated step: its program, its costs, its tasks with their times, and the engine's logs."""

    program: Program
    model: CostModel
    costs: StepCosts
    graph: TaskGraph
    streams: list[ComputeStream]
    outcome: Outcome

    @property
    def scenario(self) -> Scenario:
        """What was simulated."""
        return self.model.scenario

    @property
    def pipeline(self) -> Pipeline:
        """Its stages and schedule."""
        return self.model.pipeline

    @property
    def world(self) -> World:
        """Its ranks and rank groups."""
        return self.model.world

    @cached_property
    def transfer_tasks(self) -> list[list[Task]]:
        """For each rank group, the transfers that it takes part in and that are none of its own ops."""
        tasks: list[list[Task]] = [[] for _ in self.streams]
        for task in self.graph.tasks:
            if task.transfer:
                for member in task.transfer.members:
                    tasks[member].append(task)
        return tasks

    @cached_property
    def op_tasks(self) -> Callable[[int], OpTasks]:
        """From a rank group's index to its tasks, with overlapped ones split into ops."""
        return cache(self._split_tasks)

    def background(self, group: int) -> list[Task]:
        """All the transfers that a rank group takes part in beside its compute stream."""
        return self.transfer_tasks[group] + self.op_tasks(group).asynchronous

    def spans(self, group: int) -> Spans:
        """The times of a rank group's ops."""
        table, log = self.graph.tables[group], self.outcome.logs[group]
        first = log[:, 0].astype(np.int64)
        counts = log[:, 1].astype(np.int64) - first
        heads = np.cumsum(counts) - counts
        row = np.arange(heads[-1] + counts[-1]) + np.repeat(first - heads, counts)
        work_ends, starts = table.undisturbed()
        start = starts[row] + np.repeat(log[:, 2] - starts[first], counts)
        work_end, transfer_end = start + work_ends[row], start + table.transfer_time[row]
        released, worked = start.copy(), table.work[row]
        stepped = ~np.isnan(log[:, 3])
        for column, logged in zip(
            (work_end, transfer_end, released, worked), log[stepped, 3:].T, strict=True
        ):
            column[heads[stepped]] = logged
        # A logged time can differ from `start` by rounding, which must not pass for a transfer.
        np.copyto(transfer_end, start, where=table.transfer_time[row] == 0)
        stretch = np.divide(work_end - start, worked, out=np.ones(len(row)), where=worked > 1e-12)
        return Spans(row, start, work_end, transfer_end, released, stretch)

    def _split_tasks(self, group: int) -> OpTasks:
        spans = self.spans(group)
        return OpTasks(self.streams[group].tail, spans.start, spans.end, self.outcome.async_logs[group])
