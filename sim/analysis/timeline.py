"""Spans expanded to single operators on single ranks, for those who ask."""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from sim.analysis.course import Course, layer_of
from sim.analysis.spans import Run, rank_intervals
from sim.engine.program import Task
from sim.hardware.expert_cost import ExpertCost, Rows
from sim.routing.loads import groups_differ
from sim.schedule.beats import Timed
from sim.schedule.passage import Passage
from sim.schedule.setting import Place
from sim.schedule.templates import Part
from sim.spec.arrays import Floats
from sim.spec.errors import ScenarioError
from sim.spec.scenario import Scenario
from sim.workload.kernel import Kernel
from sim.workload.operator import Collective

COLUMNS = (
    "rank", "position", "stream", "name", "kind", "start_s", "end_s",
    "stage", "pass", "micro_batch", "layer", "flops", "bytes",
)  # fmt: skip
SEND, RECEIVE = "pipeline.send", "pipeline.receive"
_KIND_OF_PHASE = {"forward": "compute", "backward": "compute"}
Columns = dict[str, Any]  # each is an array, or one value for all rows


def timeline(run: Run, ranks: Iterable[int] | None = None) -> pd.DataFrame:
    """By default the first rank of each position. Where a column does not apply it holds -1 or ''."""
    if ranks is None:
        ranks = [run.plan.setting.grid.offset(position) for position in range(run.scenario.layout.pp)]
    experts = _Experts(run)
    return _table([rows for rank in sorted(set(ranks)) for rows in _RankTimeline(run, rank, experts).rows()])


def timelines(run: Run, ranks: Iterable[int]) -> Iterator[pd.DataFrame]:
    """One rank's at a time."""
    experts = _Experts(run)
    return (_table(list(_RankTimeline(run, rank, experts).rows())) for rank in ranks)


def check_ranks(scenario: Scenario, ranks: Iterable[int]) -> None:
    for rank in ranks:
        if not 0 <= rank < scenario.cluster.devices:
            raise ScenarioError(f"there is no rank {rank}; ranks are 0 to {scenario.cluster.devices - 1}")


def locate(run: Run, rank: int) -> tuple[Place, int]:
    """The simulated cohort that stands for a rank, and the rank's place in it."""
    check_ranks(run.scenario, [rank])
    setting = run.plan.setting
    matches = ((place, np.argwhere(setting.ranks(place) == rank)) for place in setting.places)
    return next((place, int(found[0, 1])) for place, found in matches if len(found))


def _table(groups: list[Columns]) -> pd.DataFrame:
    counts = [len(rows["start_s"]) for rows in groups]
    table = pd.DataFrame({name: _column([rows[name] for rows in groups], counts) for name in COLUMNS})
    table = table[table.end_s > table.start_s]
    return table.sort_values(["rank", "start_s"], kind="stable", ignore_index=True)


def _column(values: list[Any], counts: list[int]) -> Any:
    if isinstance(values[0], str):
        names, codes = np.unique(values, return_inverse=True)
        return pd.Categorical.from_codes(np.repeat(codes, counts), pd.Index(names))
    varying = [isinstance(value, np.ndarray) for value in values]
    column = np.repeat(
        [0 if varies else value for value, varies in zip(values, varying, strict=True)], counts
    )
    if not any(varying):
        return column
    arrays = np.concatenate([value for value, varies in zip(values, varying, strict=True) if varies])
    column = column.astype(np.result_type(column, arrays))
    column[np.repeat(varying, counts)] = arrays
    return column


class _Experts:
    """Loads and cost tables, shared between ranks. Arrays are [micro-batch or 1]."""

    def __init__(self, run: Run) -> None:
        self._scenario, self._loads = run.scenario, run.plan.setting.loads
        self._drawn = lru_cache(run.scenario.model.layers + run.scenario.model.mtp_layers)(self._draw)
        self._costs: dict[tuple[str, bool], ExpertCost] = {}

    def rows(self, layer: int, group: int, ep_position: int) -> Floats:
        """[micro-batch or 1, one rank's slot]."""
        assert self._loads
        group = group if groups_differ(self._scenario) else 0
        rows = self._drawn(layer if self._loads.layers_differ else 0, group)
        return rows.reshape(len(rows), self._scenario.layout.ep, -1)[:, ep_position]

    def seconds(self, kernel: Kernel, rows: Floats) -> Floats:
        key = (kernel.name, kernel.phase == "backward")
        if key not in self._costs:
            self._costs[key] = ExpertCost((kernel,), self._scenario)
        seconds: Floats = self._costs[key](Rows(rows)).sum(axis=1)
        return seconds

    def _draw(self, layer: int, group: int) -> Floats:
        assert self._loads
        return np.asarray(self._loads.of(layer, group).rows)


class _RankTimeline:
    def __init__(self, run: Run, rank: int, experts: _Experts) -> None:
        self._run, self._setting, self._experts = run, run.plan.setting, experts
        self._place, self._member = locate(run, rank)
        self._course = Course(run, self._place.index)
        self._blank = {"rank": rank, "position": self._place.position, "stage": -1, "pass": ""}
        self._blank |= {"micro_batch": -1, "layer": -1, "flops": 0.0, "bytes": 0.0}
        self._slowdown = run.scenario.cluster.slow_devices.get(rank, 1.0)
        self._expert_rows = cache(self._my_expert_rows)
        self._expert_seconds = cache(lambda kernel, layer: experts.seconds(kernel, self._expert_rows(layer)))

    def rows(self) -> Iterator[Columns]:
        course, spans = self._course, self._course.spans
        counts = np.bincount(course.role, minlength=len(course.roles))
        by_role = np.split(np.argsort(course.role, kind="stable"), np.cumsum(counts)[:-1])
        work, kernels = np.zeros(len(course.role)), []
        for role, at in zip(course.roles, by_role, strict=True):
            for part in role.piece if len(at) else ():  # a woven exchange is no part of this stream
                labels = self._labels(role.passage, part)
                if part.beat.collective:
                    yield self._collective(part.beat.collective, labels, spans.start[at], spans.wire_end[at])
                for timed in part.beat.kernels:
                    seconds, described = self._kernel(timed, labels)
                    before = work[at]
                    work[at] = after = before + seconds
                    kernels.append((at, before, after, described))
        begin, busy_from, end = rank_intervals(spans, course.score.stall[course.role], work)
        yield self._row("compute", "host", "host", begin, busy_from)
        for at, before, after, described in kernels:
            start, stop = np.minimum(busy_from[at] + np.array([before, after]) * spans.stretch[at], end[at])
            yield described | {"start_s": start, "end_s": stop}
        yield from self._background()

    def _row(self, stream: str, name: str, kind: str, start: Any = None, end: Any = None) -> Columns:
        return self._blank | {"stream": stream, "name": name, "kind": kind, "start_s": start, "end_s": end}

    def _labels(self, passage: Passage, part: Part) -> Columns:
        if not passage.form:
            return {}
        stage, kind = passage.form[part.side]
        batches = self._course.score.agenda.micro_batches[passage.form]
        layer = layer_of(self._setting, passage, part)
        return {"stage": stage, "pass": kind, "micro_batch": batches[:, part.side], "layer": layer}

    def _collective(self, each: Collective, labels: Columns, start: Floats, end: Floats) -> Columns:
        rows = self._each_use(self._expert_rows(labels["layer"]).sum(axis=1), labels) if each.per_row else 1.0
        return (
            self._row(each.traffic, each.name, each.traffic, start, end)
            | labels
            | {"bytes": each.bytes * rows}
        )

    def _kernel(self, timed: Timed, labels: Columns) -> tuple[Any, Columns]:
        kernel, seconds = timed.kernel, np.asarray(timed.seconds)
        corrected = not self._run.scenario.software.exact
        flops, moved = kernel.flops, kernel.bytes + kernel.extra_bytes * corrected
        if kernel.per_expert:
            by_slot = self._each_use(self._expert_rows(labels["layer"]), labels)
            seconds = seconds + self._each_use(self._expert_seconds(kernel, labels["layer"]), labels)
            weights = kernel.weight_bytes + kernel.weight_extra_bytes * corrected
            rows = by_slot.sum(axis=1)
            flops, moved = flops * rows, moved * rows + weights * (by_slot > 0).sum(axis=1)
        row = self._row("compute", kernel.name, _KIND_OF_PHASE.get(kernel.phase, kernel.phase)) | labels
        return seconds * self._slowdown, row | {"flops": flops * timed.share, "bytes": moved * timed.share}

    def _my_expert_rows(self, layer: int) -> Floats:
        group, ep_position = divmod(
            self._setting.seats(self._place)[self._member], self._run.scenario.layout.ep
        )
        number = int(self._setting.group_numbers(self._place, "experts")[0, group])
        return self._experts.rows(layer, number, ep_position)

    @staticmethod
    def _each_use(by_micro_batch: Floats, labels: Columns) -> Floats:
        chosen: Floats = by_micro_batch[labels["micro_batch"] % len(by_micro_batch)]
        return chosen

    def _background(self) -> Iterator[Columns]:
        alike: dict[tuple[object, ...], list[Task]] = {}
        for task in self._run.beside(self._place.index):
            assert task.transfer
            role = self._course.score.pieces.role[task.first] if task.stop > task.first else None
            sent = task.label[0][:2] if task.transfer.name == SEND and isinstance(task.label, tuple) else None
            alike.setdefault((task.transfer, role, sent), []).append(task)
        for tasks in alike.values():
            yield self._beside(tasks, np.array([t.start for t in tasks]), np.array([t.end for t in tasks]))

    def _beside(self, tasks: list[Task], start: Floats, end: Floats) -> Columns:
        transfer = tasks[0].transfer
        assert transfer
        if role := self._course.exchange_role(tasks[0]):
            part = role.piece[0]
            assert part.beat.collective
            return self._collective(part.beat.collective, self._labels(role.passage, part), start, end)
        row = self._row(transfer.kind, transfer.name, transfer.kind, start, end) | {
            "bytes": float(transfer.bytes)
        }
        if transfer.name != SEND:
            return row
        sent = [task.label[0] for task in tasks if isinstance(task.label, tuple)]
        return row | {
            "name": SEND if transfer.members[0] == self._place.index else RECEIVE,
            "stage": sent[0].stage,
            "pass": sent[0].kind,
            "micro_batch": np.array([each.micro_batch for each in sent]),
        }
