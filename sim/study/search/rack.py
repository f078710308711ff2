"""Kits on one chain, whose floors are worked out together in arrays."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from sim.orders.schedules import Pipeline
from sim.spec.arrays import Floats, Ints
from sim.study.search.kits import Kits
from sim.study.search.meter import PARAMETERS
from sim.study.search.shape import STEADY_AFTER, Shape, shape_of
from sim.study.search.space import Chain, Kit
from sim.study.search.split import balanced_split, stage_of_items


class Placing(NamedTuple):
    """Arrays are [item, position]."""

    held: Floats
    visits: Floats  # for each micro-batch
    ahead: Floats  # in a stage before the position's first
    live: Floats
    running: Floats
    leading: Floats
    drains: bool


def placing_of(shape: Shape, split: tuple[int, ...]) -> Placing:
    stage = stage_of_items(split)
    held, last = shape.holds[stage], np.diff(stage, append=len(split)) > 0
    return Placing(
        held,
        visits=held / held.sum(axis=1, keepdims=True),
        ahead=(stage[:, None] < shape.holds.argmax(axis=0)) * 1.0,
        live=shape.live[stage],
        running=(stage[:, None] == shape.running) * last[:, None] * 1.0,
        leading=shape.leading[stage],
        drains=shape.drains,
    )


class Rack:
    """Kits that share a chain and the start of its order. `rows` pick among them."""

    def __init__(
        self, columns: Kits, chain: Chain, placing: Placing, woven: bool, kits: Ints, batches: Ints
    ) -> None:
        self.columns, self.chain, self.kits = columns, chain, kits
        self.placing, self.woven, self.batches = placing, woven, batches
        self.zeros = np.array(columns.space.zeros(chain))[:, None, None]
        self.base, self.meter = columns.space.base, columns.meter
        # The meter times transfers at the first position; others count only if they lie alike in their nodes.
        up, width = self.base.cluster.scale_up, self.base.cluster.devices // chain.pp
        alike = (np.arange(chain.pp) * width % up.size == 0) | (up.size % width == 0 and up.kind != "torus")
        self.wired = alike * float(self.meter.knows_links)

    def kit(self, row: int) -> Kit:
        return self.columns.space.kits[self.kits.item(row)]

    def dense_times(self, rows: Ints) -> Floats:
        """[pass, part, row, item]."""
        return self._by_row(rows, lambda kit: self.meter.dense(kit).times)

    def dense_sizes(self, rows: Ints) -> Floats:
        """[part, row, item]."""
        return self._by_row(rows, lambda kit: self.meter.dense(kit).sizes)

    def for_each_token(self, rows: Ints) -> Floats:
        kits = map(self.columns.expert_kits.__getitem__, self.kits[rows].tolist())
        return np.array([self.meter.for_each_token(kit.etp, kit.recompute) for kit in kits]).T

    def parameters(self, rows: Ints) -> tuple[Floats, Floats]:
        """Dense and expert, each [row, item]."""
        local = self.base.local_experts // self.columns.ep[self.kits[rows]]
        experts = np.outer(self.for_each_token(rows)[PARAMETERS] * local, self.meter.moe_layers)
        return self.dense_sizes(rows)[PARAMETERS], experts

    def _by_row(self, rows: Ints, measure: Callable[[Kit], Floats]) -> Floats:
        distinct, back = np.unique(self.columns.dense_of[self.kits[rows]], return_inverse=True)
        measured = [measure(self.columns.dense_kits[kit]) for kit in distinct.tolist()]
        return np.stack(measured, axis=-2)[..., back, :]


def racks_of(columns: Kits, chain: Chain, kits: Ints) -> Iterator[Rack]:
    """The kits, sorted by how their order starts, on each split of the layers that is worth trying."""
    base, plain = columns.space.base, columns.space.variant(Kit(), chain)
    shared = columns.tp[kits] * columns.cp[kits] * chain.pp
    batches = base.training.global_batch * shared // (base.cluster.devices * columns.micro_batch[kits])
    until_steady = np.minimum(batches, STEADY_AFTER * chain.pp)
    paired = (columns.ep[kits] > 1) & base.overlaps("ep")
    splits: list[tuple[int, ...] | None] = []
    for count, pairs in sorted(set(zip(until_steady.tolist(), paired.tolist(), strict=True))):
        shape = shape_of(chain.schedule, Pipeline(chain.pp, count, chain.vpp, pairs), plain.layout.stages)
        splits = splits or _splits(columns, chain, shape, plain.stage_layers)
        chosen, woven = (until_steady == count) & (paired == pairs), shape.pairs and pairs
        for split in splits:
            placing = placing_of(shape, split or plain.stage_layers)
            yield Rack(
                columns, chain._replace(stage_layers=split), placing, woven, kits[chosen], batches[chosen]
            )


def _splits(columns: Kits, chain: Chain, shape: Shape, even: tuple[int, ...]) -> list[tuple[int, ...] | None]:
    if columns.space.splits_are_given:
        return [chain.stage_layers]
    balanced = balanced_split(columns.meter.nominal, shape.holds.argmax(axis=1), even)
    return [None] if balanced == even else [None, balanced]
