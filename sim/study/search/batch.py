"""Batches of candidates: layer configs on one pipeline config, which are bounded together in arrays."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from sim.model.parameters import Numel
from sim.model.sharding import sharding_of
from sim.pipeline.schedules import ScheduleConfig
from sim.spec.arrays import Floats, Ints
from sim.study.search.columns import Columns
from sim.study.search.cost_model import PARAMETERS
from sim.study.search.schedule_summary import STEADY_AFTER, ScheduleSummary, summary_of
from sim.study.search.space import LayerConfig, PipelineConfig
from sim.study.search.split import balanced_split, stage_of_items


class ItemPlacement(NamedTuple):
    """A schedule's summary for one split of the layers. Arrays are [item, pipeline rank]."""

    held: Floats
    visits: Floats  # for each micro-batch
    ahead: Floats  # in a stage before the rank's first
    live: Floats
    running: Floats
    leading: Floats
    drains: bool


class Batch:
    """The layer `configs` that share a pipeline config and the start of its schedule. `rows` index them."""

    def __init__(
        self,
        columns: Columns,
        pipeline: PipelineConfig,
        items: ItemPlacement,
        overlapped: bool,
        configs: Ints,
        micro_batches: Ints,
    ) -> None:
        self.columns, self.pipeline, self.items, self.overlapped = columns, pipeline, items, overlapped
        self.configs, self.micro_batches = configs, micro_batches
        self.base, self.costs, self.zeros = columns.space.base, columns.costs, columns.space.zeros(pipeline)
        self.shardings = [sharding_of(self.base, zero) for zero in self.zeros]
        # Transfers are timed at the first pipeline rank; others count only if they lie alike in their nodes.
        up, width = self.base.cluster.scale_up, self.base.cluster.devices // pipeline.pp
        alike = (np.arange(pipeline.pp) * width % up.size == 0) | (
            up.size % width == 0 and up.kind != "torus"
        )
        self.known_links = alike * float(self.costs.knows_links)

    def config(self, row: int) -> LayerConfig:
        """The layer config of one row."""
        return self.columns.space.layer_configs[self.configs.item(row)]

    def dense_times(self, rows: Ints) -> Floats:
        """[pass, part, row, item]: seconds outside the routed experts."""
        return self._by_row(rows, lambda config: self.costs.dense(config).times)

    def dense_sizes(self, rows: Ints) -> Floats:
        """[part, row, item]: bytes and parameters outside the routed experts."""
        return self._by_row(rows, lambda config: self.costs.dense(config).sizes)

    def for_each_token(self, rows: Ints) -> Floats:
        """[part, row]: a MoE layer's bytes for each token, and one expert's parameters."""
        configs = map(self.columns.expert_configs.__getitem__, self.configs[rows].tolist())
        return np.array([self.costs.for_each_token(each.etp, each.recompute) for each in configs]).T

    def parameters(self, rows: Ints) -> Numel:
        """The elements on one rank, [row, item]."""
        local = self.base.local_experts // self.columns.ep[self.configs[rows]]
        experts = np.outer(self.for_each_token(rows)[PARAMETERS] * local, self.costs.moe_layers)
        return Numel(self.dense_sizes(rows)[PARAMETERS], experts)

    def _by_row(self, rows: Ints, measure: Callable[[LayerConfig], Floats]) -> Floats:
        distinct, back = np.unique(self.columns.dense_of[self.configs[rows]], return_inverse=True)
        measured = [measure(self.columns.dense_configs[number]) for number in distinct.tolist()]
        return np.stack(measured, axis=-2)[..., back, :]


def batches_of(columns: Columns, pipeline: PipelineConfig, configs: Ints) -> Iterator[Batch]:
    """The configs, sorted by how their schedule starts, on each split of the layers that is worth trying."""
    base, plain = columns.space.base, columns.space.variant(LayerConfig(), pipeline)
    shared = columns.tp[configs] * columns.cp[configs] * pipeline.pp
    batches = base.training.global_batch * shared // (base.cluster.devices * columns.micro_batch[configs])
    until_steady = np.minimum(batches, STEADY_AFTER * pipeline.pp)
    combined = (columns.ep[configs] > 1) & base.overlaps("ep")
    splits: list[tuple[int, ...] | None] = []
    for count, overlaps in sorted(set(zip(until_steady.tolist(), combined.tolist(), strict=True))):
        schedule = ScheduleConfig(pipeline.pp, count, pipeline.vpp, overlaps)
        summary = summary_of(pipeline.schedule, schedule, plain.layout.stages)
        splits = splits or _splits(columns, pipeline, summary, plain.stage_layers)
        chosen = (until_steady == count) & (combined == overlaps)
        for split in splits:
            items, with_split = (
                _place_items(summary, split or plain.stage_layers),
                pipeline._replace(stage_layers=split),
            )
            yield Batch(
                columns, with_split, items, summary.pairs and overlaps, configs[chosen], batches[chosen]
            )


def _place_items(summary: ScheduleSummary, split: tuple[int, ...]) -> ItemPlacement:
    stage = stage_of_items(split)
    held, last = summary.holds[stage], np.diff(stage, append=len(split)) > 0
    return ItemPlacement(
        held,
        visits=held / held.sum(axis=1, keepdims=True),
        ahead=(stage[:, None] < summary.holds.argmax(axis=0)) * 1.0,
        live=summary.live[stage],
        running=(stage[:, None] == summary.running) * last[:, None] * 1.0,
        leading=summary.leading[stage],
        drains=summary.drains,
    )


def _splits(
    columns: Columns, pipeline: PipelineConfig, summary: ScheduleSummary, even: tuple[int, ...]
) -> list[tuple[int, ...] | None]:
    if columns.space.splits_are_given:
        return [pipeline.stage_layers]
    balanced = balanced_split(columns.costs.usual, summary.holds.argmax(axis=1), even)
    return [None] if balanced == even else [None, balanced]
