"""The timeline as a table of single kernels and transfers on single ranks."""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from sim.analysis.group_timeline import GroupTimeline
from sim.analysis.run import Run
from sim.cost.actions import CostedAction
from sim.cost.amounts import in_micro_batches
from sim.cost.kernel_table import Counts
from sim.cost.model import GroupAmounts
from sim.cost.world import RankGroup
from sim.engine.tasks import Task
from sim.hardware.kernel import Kernel, Quantity
from sim.pipeline.ops import Part
from sim.spec.arrays import Floats
from sim.spec.errors import ScenarioError
from sim.spec.scenario import Scenario

COLUMNS = (
    "rank", "position", "stream", "name", "kind", "start_s", "end_s",
    "stage", "pass", "micro_batch", "layer", "flops", "bytes",
)  # fmt: skip
SEND, RECEIVE = "pipeline.send", "pipeline.receive"
_KIND_OF_PHASE = {"forward": "compute", "backward": "compute"}
Columns = dict[str, Any]  # each is an array, or one value for all rows


def timeline(run: Run, ranks: Iterable[int] | None = None) -> pd.DataFrame:
    """The table for these ranks, by default one at each pipeline rank. What does not apply is -1 or ''."""
    chosen = sorted(set(run.world.grid.offsets.tolist() if ranks is None else ranks))
    return _table([rows for of_rank in _rows(run, chosen) for rows in of_rank])


def timelines(run: Run, ranks: Iterable[int]) -> Iterator[pd.DataFrame]:
    """The table of one rank at a time."""
    return map(_table, _rows(run, ranks))


def check_ranks(scenario: Scenario, ranks: Iterable[int]) -> None:
    """Raise ScenarioError if the cluster lacks one of these ranks."""
    for rank in ranks:
        if not 0 <= rank < scenario.cluster.devices:
            raise ScenarioError(f"there is no rank {rank}; ranks are 0 to {scenario.cluster.devices - 1}")


def locate(run: Run, rank: int) -> tuple[RankGroup, int]:
    """The simulated rank group that stands for a rank, and the rank's index among its members."""
    check_ranks(run.scenario, [rank])
    matches = ((group, np.argwhere(run.world.ranks(group) == rank)) for group in run.world.groups)
    return next((group, int(found[0, 1])) for group, found in matches if len(found))


def _rows(run: Run, ranks: Iterable[int]) -> Iterator[list[Columns]]:
    amounts = lru_cache(2)(lambda index: run.model.amounts(run.world.groups[index]))
    for rank in ranks:
        group, member = locate(run, rank)
        yield list(_RankRows(GroupTimeline(run, group.index), rank, member, amounts(group.index)).rows())


def _table(groups: list[Columns]) -> pd.DataFrame:
    counts = [len(rows["start_s"]) for rows in groups]
    table = pd.DataFrame({name: _column([rows[name] for rows in groups], counts) for name in COLUMNS})
    table = table[table.end_s > table.start_s]
    return table.sort_values(["rank", "start_s"], kind="stable", ignore_index=True)


def _column(values: list[Any], counts: list[int]) -> Any:
    if isinstance(values[0], str):
        names, codes = np.unique(values, return_inverse=True)
        return pd.Categorical.from_codes(np.repeat(codes, counts), pd.Index(names))
    return np.concatenate(
        [each if np.shape(each) == (n,) else np.full(n, each) for each, n in zip(values, counts, strict=True)]
    )


class _RankRows:
    def __init__(self, timeline: GroupTimeline, rank: int, member: int, amounts: GroupAmounts) -> None:
        self._timeline, self._run, self._amounts = timeline, timeline.run, amounts
        self._column = self._run.world.columns(timeline.group)[member]
        self._blank = {"rank": rank, "position": timeline.group.pp_rank, "stage": -1, "pass": ""}
        self._blank |= {"micro_batch": -1, "layer": -1, "flops": 0.0, "bytes": 0.0}
        self._slowdown = self._run.scenario.cluster.slow_devices.get(rank, 1.0)
        self._table = cache(self._run.model.kernels.table)

    def rows(self) -> Iterator[Columns]:
        timeline, spans = self._timeline, self._timeline.spans
        counts = np.bincount(timeline.op, minlength=len(timeline.sources))
        by_op = np.split(np.argsort(timeline.op, kind="stable"), np.cumsum(counts)[:-1])
        work, kernels = np.zeros(len(timeline.op)), []
        for source, at in zip(timeline.sources, by_op, strict=True):
            for part in source.parts if len(at) else ():  # an async op is no part of this stream
                labels, segment = self._labels(source.action, part), part.segment
                if segment.collective:
                    yield self._collective(part, labels, spans.start[at], spans.transfer_end[at])
                fixed = self._run.model.kernels.of(segment).by_kernel
                for (kernel, share), seconds in zip(segment.kernels, fixed, strict=True):
                    variable, described = self._kernel(kernel, share, labels)
                    before = work[at]
                    work[at] = after = before + (seconds + variable) * self._slowdown
                    kernels.append((at, before, after, described))
        begin, launched, end = spans.on_rank(timeline.table.stall[timeline.op], work)
        yield self._row("compute", "host", "host", begin, launched)
        for at, before, after, described in kernels:
            start, stop = np.minimum(launched[at] + np.array([before, after]) * spans.stretch[at], end[at])
            yield described | {"start_s": start, "end_s": stop}
        alike: dict[tuple[object, ...], list[Task]] = {}
        for task in self._run.background(timeline.group.index):
            op = timeline.table.ops.op[task.first] if task.stop > task.first else task.label[:2]
            alike.setdefault((task.transfer, op), []).append(task)
        yield from map(self._background, alike.values())

    def _row(self, stream: str, name: str, kind: str, start: Any = None, end: Any = None) -> Columns:
        return self._blank | {"stream": stream, "name": name, "kind": kind, "start_s": start, "end_s": end}

    def _labels(self, action: CostedAction, part: Part) -> Columns:
        if not action.type:
            return {}
        (stage, kind), layer = action.type[part.half], self._timeline.layer_of(action, part)
        batches = self._timeline.table.schedule.micro_batches[action.type][:, part.half]
        return {"stage": stage, "pass": kind, "micro_batch": batches, "layer": layer}

    def _by_slot(self, quantity: Quantity, labels: Columns) -> Floats:
        """[use or 1, slot]: this rank's amounts."""
        amounts = self._amounts[quantity].by_slot(labels["layer"])
        mine = amounts.reshape(len(amounts), -1, quantity.slots)[:, self._column]
        return in_micro_batches(mine, labels["micro_batch"])

    def _collective(self, part: Part, labels: Columns, start: Floats, end: Floats) -> Columns:
        each = part.segment.collective
        assert each
        size = each.bytes * (self._by_slot(each.quantity, labels).sum(axis=1) if each.quantity else 1.0)
        return self._row(each.traffic, each.name, each.traffic, start, end) | labels | {"bytes": size}

    def _kernel(self, kernel: Kernel, share: float, labels: Columns) -> tuple[Any, Columns]:
        """The seconds that follow its quantity, and its row without times."""
        seconds, corrected = 0.0, not self._run.scenario.software.exact
        flops, moved = kernel.flops, kernel.bytes + kernel.extra_bytes * corrected
        if kernel.quantity:
            by_slot = self._by_slot(kernel.quantity, labels)
            seconds, amount = (
                self._table(kernel, share=share)(Counts(by_slot)).sum(axis=1),
                by_slot.sum(axis=1),
            )
            weights = kernel.weight_bytes + kernel.weight_extra_bytes * corrected
            flops, moved = flops * amount, moved * amount + weights * (by_slot > 0).sum(axis=1)
        row = self._row("compute", kernel.name, _KIND_OF_PHASE.get(kernel.phase, kernel.phase)) | labels
        return seconds, row | {"flops": flops * share, "bytes": moved * share}

    def _background(self, tasks: list[Task]) -> Columns:
        first, transfer = tasks[0], tasks[0].transfer
        assert transfer
        start, end = np.array([(task.start, task.end) for task in tasks]).T
        if source := self._timeline.async_source(first):
            return self._collective(source.parts[0], self._labels(source.action, source.parts[0]), start, end)
        row = self._row(transfer.kind, transfer.name, transfer.kind, start, end) | {
            "bytes": float(transfer.bytes)
        }
        if transfer.name != SEND:
            return row
        return row | {
            "name": SEND if transfer.members[0] == self._timeline.group.index else RECEIVE,
            "stage": first.label.stage,
            "pass": first.label.kind[-1],
            "micro_batch": np.array([task.label.micro_batch for task in tasks]),
        }
