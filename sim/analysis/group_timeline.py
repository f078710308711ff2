"""The timeline of one rank group, with each span traced back to its action, stage and layer."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from sim.analysis.breakdown import TRAFFIC, Intervals, Timeline
from sim.analysis.memory import Usage
from sim.analysis.run import Run
from sim.cost.actions import CostedAction
from sim.engine.tasks import Task
from sim.pipeline.actions import Action
from sim.pipeline.ops import Op, Part
from sim.spec.arrays import Floats, Ints


class OpSource(NamedTuple):
    """Where an op of the cost table comes from. A stage or layer that does not apply is -1."""

    action: CostedAction
    parts: Op
    half: int
    stage: int
    layer: int


def name_of(action: Action) -> str:
    """A compute action's name in a timeline: `3F7`, `0F3&7B1` or `optimizer`."""
    return str(action) if action.passes else "optimizer"


class GroupTimeline:
    """One rank group's `spans`, with the `op` of the cost table that each one runs."""

    def __init__(self, run: Run, group: int) -> None:
        self.run, self.group = run, run.world.groups[group]
        self.table, self.spans = run.costs.tables[group], run.spans(group)
        self.op = self.table.ops.op[self.spans.row]

    def on_mean_rank(self) -> tuple[Floats, Floats, Floats, Floats]:
        """[span]: when a rank of mean load begins, leaves the host's stall, ends recomputation, and ends."""
        begin, launched, end = self.spans.on_rank(self.table.stall[self.op], self.table.mean[self.spans.row])
        return begin, launched, launched + (end - launched) * self.table.recompute_share[self.op], end

    def mean_rank(self) -> Timeline:
        """The timeline of a rank of mean load."""
        run, spans, index = self.run, self.spans, self.group.index
        begin, launched, recomputed, end = self.on_mean_rank()
        update = slice(-len(self.table.actions[-1].transfers), None)
        kernels = [
            ("optimizer", (launched[update], end[update])),
            ("recompute", _lasting(launched, recomputed)),
            ("compute", (launched, end)),
        ]
        kinds = [each.kind if each else "" for each in self.table.ops.transfers]
        ops = {kind: np.equal(kinds, kind)[self.op] for kind in TRAFFIC if kind in kinds}
        transfers = [(kind, (spans.start[mine], spans.transfer_end[mine])) for kind, mine in ops.items()]
        background: dict[str, list[float]] = {kind: [] for kind in (*TRAFFIC, "host")}
        for task in run.transfer_tasks[index]:
            assert task.transfer
            background[task.transfer.kind] += task.start, task.end
        copies = np.array(background.pop("host"))
        for kind, times in background.items():
            pairs = np.append(times, run.outcome.async_logs[index] if kind == "ep" else [])
            transfers.append((kind, (pairs[::2], pairs[1::2])))
        stream = run.streams[index]
        done = max([stream.tail.end, *copies[-1:], *(ends.max(initial=0.0) for _, (_, ends) in transfers)])
        idle = np.array([*(task.end for task in stream.bubbles), done, run.outcome.end])
        waits = [
            ("host", _lasting(begin, launched)),
            ("bubble", _lasting(idle[::2], idle[1::2])),
            ("host", (copies[::2], copies[1::2])),
        ]
        return Timeline(run.outcome.end, kernels, transfers, waits)

    def layer_of(self, action: CostedAction, part: Part) -> int:
        """The layer that a part of an op belongs to, or -1."""
        blocks = self.run.pipeline.stages[action.type[part.half][0]] if action.type else ()
        return blocks[part.block].layer if blocks else -1

    @cached_property
    def sources(self) -> list[OpSource]:
        """[op]. One that joins parts of two layers counts for that with experts, or else the longer."""
        found, cost_of = [], self.run.model.kernels.of
        for action in self.table.actions:
            for op in action.ops.ops:
                main = max(op, key=lambda part: (bool((cost := cost_of(part.segment)).variable), cost.usual))
                stage = action.type[main.half][0] if action.type else -1
                found.append(OpSource(action, op, main.half, stage, self.layer_of(action, main)))
        return found

    @property
    def tasks(self) -> list[Task]:
        """The tasks of the compute stream, in order."""
        return self.run.op_tasks(self.group.index).compute

    @cached_property
    def actions(self) -> list[Action]:
        """The program's compute actions, and the optimizer step."""
        return [
            each for each in self.run.program[self.group.pp_rank] if each.passes or each.kind == "OPTIMIZER"
        ]

    @cached_property
    def task_of_span(self) -> Ints:
        """[span]: an index into `tasks`."""
        return np.repeat(np.arange(len(self.tasks)), [task.stop - task.first for task in self.tasks])

    def action_times(self) -> Intervals:
        """When each of `actions` starts and ends."""
        number = {id(action): index for index, action in enumerate(self.actions)}
        action_of_span = np.array([number[id(task.label)] for task in self.tasks])[self.task_of_span]
        firsts = np.searchsorted(action_of_span, np.arange(len(self.actions)))
        return self.spans.start[firsts], np.maximum.reduceat(self.spans.end, firsts)

    def memory(self, usage: Usage) -> tuple[Floats, Floats]:
        """Times, and the fullest rank's bytes from each on. During an action it counts as at its most."""
        start, end = self.action_times()
        times = np.column_stack([start[:-1], np.minimum(end[:-1], start[1:])]).ravel()
        levels = np.column_stack([usage.during, usage.after]).ravel()
        times, levels = np.append(0.0, times), np.append(usage.after[-1], levels)
        lasts = np.diff(times, append=np.inf) > 1e-12 * self.run.outcome.end
        return times[lasts], levels[lasts]

    def layer_shares(self, source: OpSource) -> list[tuple[int, float]]:
        """Each layer's share of an op's work, since an overlapped op may run through several."""
        usual = [self.run.model.kernels.of(part.segment).usual for part in source.parts]
        parts = zip(source.parts, usual, strict=True)
        return [(self.layer_of(source.action, part), time / sum(usual)) for part, time in parts if time]

    def async_source(self, task: Task) -> OpSource | None:
        """The op of a background transfer, if it is an overlapped dispatch or combine."""
        return self.sources[self.table.ops.op[task.first]] if task.stop > task.first else None


def _lasting(start: Floats, end: Floats) -> Intervals:
    kept = end > start
    return start[kept], end[kept]
