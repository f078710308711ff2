"""Spans expanded to single operators on single ranks, for those who ask."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from sim.analysis.spans import Run, Spans, rank_intervals
from sim.hardware.expert_cost import ExpertCost
from sim.hardware.tiers import Floats, Ints
from sim.schedule.action import Action
from sim.schedule.beats import Timed
from sim.schedule.costing import expert_work
from sim.schedule.score import Passage
from sim.schedule.setting import Place
from sim.schedule.templates import Part
from sim.spec.errors import ScenarioError

COLUMNS = ("rank", "position", "stream", "name", "kind", "start_s", "end_s", "stage", "pass", "micro_batch", "layer", "flops", "bytes")  # fmt: skip
_KIND_OF_PHASE = {
    "forward": "compute",
    "backward": "compute",
    "recompute": "recompute",
    "optimizer": "optimizer",
}
Rows = dict[str, Any]  # a column is an array, or one value for all rows


def timeline(run: Run, ranks: Iterable[int] | None = None) -> pd.DataFrame:
    """By default the first rank of each position. Where a column does not apply it holds -1 or ''."""
    if ranks is None:
        ranks = [run.plan.setting.grid.offset(position) for position in range(run.scenario.layout.pp)]
    groups = [rows for rank in ranks for rows in _RankTimeline(run, rank).rows()]
    counts = [len(rows["start_s"]) for rows in groups]
    table = pd.DataFrame({name: _column([rows[name] for rows in groups], counts) for name in COLUMNS})
    table = table[table.end_s > table.start_s]
    return table.sort_values(["rank", "start_s"], kind="stable", ignore_index=True)


def locate(run: Run, rank: int) -> tuple[Place, int]:
    """The simulated cohort that stands for a rank, and the rank's place in it."""
    for place in run.plan.setting.places:
        if len(found := np.argwhere(run.plan.setting.ranks(place) == rank)):
            return place, int(found[0, 1])
    raise ScenarioError(f"there is no rank {rank}; ranks are 0 to {run.scenario.cluster.devices - 1}")


def _column(values: list[Any], counts: list[int]) -> Any:
    if isinstance(values[0], str):
        names, codes = np.unique(values, return_inverse=True)
        return pd.Categorical.from_codes(np.repeat(codes, counts), pd.Index(names))
    parts = zip(values, counts, strict=True)
    return np.concatenate(
        [value if isinstance(value, np.ndarray) else np.full(count, value) for value, count in parts]
    )


class _RankTimeline:
    def __init__(self, run: Run, rank: int) -> None:
        self._run, self._setting = run, run.plan.setting
        self._place, member = locate(run, rank)
        self._fixed = {"rank": rank, "position": self._place.position}
        self._score = run.plan.costing.scores[self._place.index]
        self._experts = expert_work(self._setting, self._place)
        self._seat = int(self._setting.seats(self._place)[member]) if self._experts else 0
        self._slowdown = run.scenario.cluster.slow_devices.get(rank, 1.0)
        self._costs: dict[tuple[str, bool], ExpertCost] = {}

    def rows(self) -> Iterator[Rows]:
        spans = self._run.spans(self._place.index)
        role = self._score.pieces.role[spans.piece]
        by_role = np.split(
            np.argsort(role, kind="stable"),
            np.cumsum(np.bincount(role, minlength=len(self._score.stall)))[:-1],
        )
        work, kernels, first_role = np.zeros(len(role)), [], 0
        for passage in self._score.passages:
            actions = [action for action, (mine, _) in self._score.versions.items() if mine is passage]
            for index, piece in enumerate(passage.template.pieces):
                if len(at := by_role[first_role + index]):  # a woven exchange is no part of this stream
                    labels = [self._labels(passage, part, actions) for part in piece]
                    yield from self._transfer(piece[0], labels[0], spans, at)
                    for part, label in zip(piece, labels, strict=True):
                        for timed in part.beat.kernels:
                            seconds, described = self._kernel(timed, label)
                            kernels.append((at, work[at], seconds, described))
                            work[at] += seconds
            first_role += len(passage.template.pieces)
        begin, busy_from, _ = rank_intervals(spans, self._score.stall[role], work)
        yield self._row("compute", "host", "host", begin, busy_from)
        for at, before, seconds, described in kernels:
            start = busy_from[at] + before * spans.stretch[at]
            yield described | {"start_s": start, "end_s": start + seconds * spans.stretch[at]}
        yield from self._background()

    def _row(self, stream: str, name: str, kind: str, start: Any = None, end: Any = None) -> Rows:
        blank = {"stage": -1, "pass": "", "micro_batch": -1, "layer": -1, "flops": 0.0, "bytes": 0.0}
        return (
            self._fixed
            | blank
            | {"stream": stream, "name": name, "kind": kind, "start_s": start, "end_s": end}
        )

    def _labels(self, passage: Passage, part: Part, actions: list[Action]) -> Rows:
        if not passage.form:
            return {}
        stage, kind = passage.form[part.side]
        blocks = self._setting.stages[stage]
        layer = blocks[part.slot].layer if blocks else None
        batches = np.array([action[part.side].micro_batch for action in actions])
        return {"stage": stage, "pass": kind, "micro_batch": batches, "layer": -1 if layer is None else layer}

    def _transfer(self, part: Part, labels: Rows, spans: Spans, at: Ints) -> Iterator[Rows]:
        if each := part.beat.collective:
            row = self._row(each.traffic, each.name, each.traffic, spans.start[at], spans.wire_end[at])
            yield row | labels | {"bytes": 0.0 if each.per_row else float(each.bytes)}

    def _kernel(self, timed: Timed, labels: Rows) -> tuple[Any, Rows]:
        kernel, seconds = timed.kernel, timed.seconds
        flops, moved = kernel.flops, kernel.bytes + kernel.extra_bytes
        if kernel.per_expert and self._experts:
            key = (kernel.name, kernel.phase == "backward")
            cost = self._costs.setdefault(key, ExpertCost((kernel,), self._run.scenario))
            layer, batches = self._experts.source_of(labels["layer"]), labels["micro_batch"]
            seconds = seconds + self._mine(self._experts.seconds(cost, layer), batches)
            rows = self._mine(self._experts.received_rows(layer), batches)
            weights = (kernel.weight_bytes + kernel.weight_extra_bytes) * self._run.scenario.local_experts
            flops, moved = flops * rows, moved * rows + weights
        row = self._row("compute", kernel.name, _KIND_OF_PHASE[kernel.phase])
        return seconds * self._slowdown, row | labels | {
            "flops": flops * timed.share,
            "bytes": moved * timed.share,
        }

    def _mine(self, by_seat: Floats, batches: Ints) -> Floats:
        return by_seat[batches % len(by_seat), self._seat]

    def _background(self) -> Iterator[Rows]:
        alike: dict[tuple[str, str], list[tuple[float, float, int, int]]] = {}
        for task in self._run.background[self._place.index]:
            assert task.transfer
            sent = task.label[0] if isinstance(task.label, tuple) and len(task.label) == 1 else (-1, "", -1)
            alike.setdefault((task.transfer.name, task.transfer.kind), []).append(
                (task.start, task.end, sent[0], sent[2])
            )
        for (name, kind), found in alike.items():
            start, end, stage, batch = map(np.array, zip(*found, strict=True))
            yield self._row(kind, name, kind, start, end) | {"stage": stage, "micro_batch": batch}
