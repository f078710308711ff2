"""Floors on the time and memory of many kits at once. They rank and prune, and are never reported.

A position cannot start before the stages ahead of it have run one forward pass, runs its own passes one after
another, and leaves a backward pass for those stages to finish.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sim.analysis.memory import fits
from sim.schedule.orders import Pipeline
from sim.spec.arrays import Floats, Ints
from sim.study.search.kits import Kits
from sim.study.search.meter import (
    BRIEF,
    COMPUTE,
    COVER,
    EXCESS,
    EXCHANGES,
    PARAMETERS,
    SAVED,
    WAITS,
)
from sim.study.search.shape import STEADY_AFTER, Shape, shape_of
from sim.study.search.space import Chain, Kit
from sim.study.search.split import balanced_split, stage_of_items


class Placing(NamedTuple):
    """Arrays are [item, position]."""

    split: tuple[int, ...]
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
        split,
        held,
        visits=held / held.sum(axis=1, keepdims=True),
        ahead=(stage[:, None] < shape.holds.argmax(axis=0)) * 1.0,
        live=shape.live[stage],
        running=(stage[:, None] == shape.running) * last[:, None] * 1.0,
        leading=shape.leading[stage],
        drains=shape.drains,
    )


class _Passes(NamedTuple):
    """Seconds, [row, position]."""

    work: Floats  # its kernels
    busy: Floats  # its passes
    fill: Floats  # the first forward passes of the stages ahead of it
    drain: Floats  # their last backward passes


class Rack:
    """Kits that share a chain and the start of its order. `rows` pick among them."""

    def __init__(
        self, columns: Kits, chain: Chain, placing: Placing, woven: bool, kits: Ints, batches: Ints
    ) -> None:
        self.columns, self.chain, self.kits = columns, chain, kits
        self._placing, self.woven, self._batches = placing, woven, batches
        self._zeros = np.array(columns.space.zeros(chain))[:, None, None]
        self._base, self._meter = columns.space.base, columns.meter
        # The meter times transfers at the first position; others count only if they lie alike in their nodes.
        up, width = self._base.cluster.scale_up, self._base.cluster.devices // chain.pp
        alike = (np.arange(chain.pp) * width % up.size == 0) | (up.size % width == 0 and up.kind != "torus")
        self._fastest = min([1.0, *self._base.cluster.slow_devices.values()])
        self._wired = alike * float(self._meter.knows_links)

    def kit(self, row: int) -> Kit:
        return self.columns.space.kits[self.kits.item(row)]

    def memory(self, rows: Ints) -> Floats:
        """[zero, row, position]: allocated bytes."""
        columns, placing, kits, moe = self.columns, self._placing, self.kits[rows], self._meter.moe_layers
        dense, each = self._dense(rows, 1), self._for_each_token(rows)
        tokens = columns.tokens[kits]
        saved = dense[SAVED] + np.outer(tokens * each[SAVED], moe)
        brief = dense[BRIEF] + np.outer(tokens * each[BRIEF], np.append(moe[:-1], 0))
        # With a capacity, the engine may find the backward pass fullest at another block than the last.
        uncapped = self._base.routing.capacity_factor is None
        total: Floats = saved @ placing.live + uncapped * brief @ placing.running + self._resident(rows)
        return total

    def _resident(self, rows: Ints) -> Floats:
        columns, base, kits = self.columns, self._base, self.kits[rows]
        dense, experts = self._parameters(rows)
        held, width = self._placing.held, base.cluster.devices // self.chain.pp
        whole = (dense + experts) @ held
        shard = (
            (dense * columns.tp[kits, None] + experts * (columns.ep * columns.etp)[kits, None]) @ held / width
        )
        # ZeRO-2 and 3 keep room for whole layers, of which MoE layers are the largest.
        common = np.append(self._meter.moe_layers[:-1] == bool(base.model.moe), False)
        common[0] = False
        layer, layers = (dense + experts)[:, common].min(axis=1, keepdims=True), common @ held
        states = (
            (1, base.training.optimizer_bytes, 0),
            (2, base.training.gradient_bytes, 1 + base.overlaps("dp_grad")),
            (3, base.training.element_bytes, 1 + base.layout.prefetch_layers * base.overlaps("dp_param")),
        )
        sharded = shard < whole * (1 - 1e-9)
        sizes = [
            size * np.where(self._zeros >= zero, shard + sharded * layer * np.minimum(layers, room), whole)
            for zero, size, room in states
        ]
        return np.asarray(np.sum(sizes, axis=0))

    def fitting(self, allocated: Floats) -> Floats:
        return np.asarray(fits(self._base, allocated * (1 - 1e-9)))  # type: ignore[arg-type]

    def time(self, rows: Ints, drawn: Ints | None = None) -> Floats:
        """[zero, row, position]. For one row, the layers at the `drawn` positions take their real loads."""
        passes, (exposed, hidden) = self._passes(rows, drawn), self._data_parallel(rows)
        floor: Floats = np.maximum.reduce(np.broadcast_arrays(
            passes.busy + self._around(passes, exposed),
            (passes.work if self.woven else passes.busy) + exposed,
            passes.work + exposed + hidden * self._meter.drag("all_gather"),
            exposed + hidden,
        ))  # fmt: skip
        return floor * self._fastest

    def around(self, row: int, drawn: Ints | None) -> Floats:
        """[zero, position]: the seconds before the position's first action and after its last."""
        rows = np.array([row])
        return self._around(self._passes(rows, drawn), self._data_parallel(rows)[0])[:, 0] * self._fastest

    def _around(self, passes: _Passes, exposed: Floats) -> Floats:
        closing = exposed * (self._zeros < 2)  # at higher stages, transfers come between the passes
        if self._placing.drains:
            closing = np.maximum(closing, passes.drain + closing[..., :1])
        return passes.fill + closing

    def _passes(self, rows: Ints, drawn: Ints | None) -> _Passes:
        placing, moe, batches = self._placing, self._meter.moe_layers, self._batches[rows, None]
        dense = self._dense(rows, 0)
        floors = np.stack(
            [self._meter.experts(self.columns.expert_kits[kit]) for kit in self.kits[rows].tolist()], -1
        )
        if drawn is None:
            usual, ahead, leading = (
                dense @ where + floors[..., None] * (moe @ where)
                for where in (placing.visits, placing.ahead, placing.leading)
            )
        else:
            mean, least = dense + self._with_loads(int(rows[0]), drawn, floors)[..., None, :]
            usual, ahead, leading = mean @ placing.visits, least @ placing.ahead, least @ placing.leading
        work = usual.sum(axis=0) * batches
        fill, drain = (_serial(times, self._wired.min()) for times in ahead)
        if self.woven:
            drag = min(map(self._meter.drag, ("dispatch", "all_gather")))
            busy = _overlapped(work - leading[0], self._wired, drag) + _serial(leading[0], self._wired)
            drain = ahead[1, COMPUTE]
        else:
            busy = _serial(work, self._wired)
        return _Passes(work[COMPUTE], busy, fill, drain)

    def _dense(self, rows: Ints, which: int) -> Floats:
        """The meter's times (0) or sizes (1), with the rows as the axis before the items."""
        distinct, back = np.unique(self.columns.dense_of[self.kits[rows]], return_inverse=True)
        measured = [self._meter.dense(self.columns.dense_kits[kit])[which] for kit in distinct.tolist()]
        return np.stack(measured, axis=-2)[..., back, :]

    def _with_loads(self, row: int, positions: Ints, floors: Floats) -> Floats:
        """[mean or least, pass, part, item]."""
        moe, kit = self._meter.moe_layers, self.columns.expert_kits[self.kits.item(row)]
        times = np.stack([floors * moe] * 2)
        for item in np.flatnonzero(moe * self._placing.held[:, positions].any(axis=1)).tolist():
            layer = min(item - 1, len(moe) - 3)  # an MTP layer takes the last one's loads
            times[..., item] = moe[item] * self._meter.drawn(self.kit(row), kit, self.chain.pp, layer)
        return times

    def _for_each_token(self, rows: Ints) -> Floats:
        kits = map(self.columns.expert_kits.__getitem__, self.kits[rows].tolist())
        return np.array([self._meter.for_each_token(kit.etp, kit.recompute) for kit in kits]).T

    def _parameters(self, rows: Ints) -> tuple[Floats, Floats]:
        """Dense and expert, each [row, item]."""
        local = self._base.local_experts // self.columns.ep[self.kits[rows]]
        experts = np.outer(self._for_each_token(rows)[PARAMETERS] * local, self._meter.moe_layers)
        return self._dense(rows, 1)[PARAMETERS], experts

    def _data_parallel(self, rows: Ints) -> tuple[Floats, Floats]:
        """[zero, row, position]: seconds of transfers that stop the compute stream, and of the others."""
        base, zeros, pp, rates = self._base, self._zeros, self.chain.pp, self.columns.gradient_rates
        dense, expert = np.stack([rates(self.kit(row), pp) for row in rows.tolist()], axis=-1)[..., None]
        held = np.array(self._parameters(rows)) @ self._placing.held
        whole, half = (dense * held[0] + expert * held[1]) * self._wired
        passes = self._batches[rows, None] * self._placing.visits.max()
        reducing = (
            np.where(zeros == 0, whole, half * np.where(zeros >= 2, passes, 1)) * base.training.gradient_bytes
        )
        # ZeRO-3 gathers most blocks for the backward pass too; the floor leaves that out.
        gathering = half * np.where(zeros == 3, passes, zeros > 0) * base.training.element_bytes
        hidden = reducing * base.overlaps("dp_grad") + gathering * base.overlaps("dp_param")
        return reducing + gathering - hidden, hidden


def _serial(times: Floats, wired: Floats) -> Floats:
    transfers = times[WAITS] + np.maximum(times[EXCHANGES] - times[COVER], 0)
    total: Floats = times[COMPUTE] + times[EXCESS] + wired * transfers
    return total


def _overlapped(times: Floats, wired: Floats, drag: float) -> Floats:
    """Exchanges run on a stream of their own, and slow the kernels beside them."""
    exchanges = wired * times[EXCHANGES]
    slowed = times[COMPUTE] + np.maximum(wired * times[WAITS], drag * exchanges)
    return np.asarray(np.maximum(slowed, exchanges))


def racks_of(columns: Kits, chain: Chain, kits: Ints) -> Iterator[Rack]:
    """The kits, sorted by how their order starts, on each split of the layers that is worth trying."""
    base = columns.space.base
    scenario = columns.space.variant(Kit(), chain)
    shared = columns.tp[kits] * columns.cp[kits] * chain.pp
    batches = base.training.global_batch * shared // (base.cluster.devices * columns.micro_batch[kits])
    paired = (columns.ep[kits] > 1) & base.overlaps("ep")
    starts = np.minimum(batches, STEADY_AFTER * chain.pp) * 2 + paired
    splits = [chain.stage_layers]
    for index, start in enumerate(np.unique(starts).tolist()):
        pipeline = Pipeline(chain.pp, start // 2, chain.vpp, bool(start % 2))
        shape = shape_of(chain.schedule, pipeline, scenario.layout.stages)
        if not index and not columns.space.splits_are_given:
            balanced = balanced_split(
                columns.meter.nominal, shape.holds.argmax(axis=1), scenario.stage_layers
            )
            splits += [balanced] * (balanced != scenario.stage_layers)
        woven = shape.pairs and pipeline.paired
        for split in splits:
            placing = placing_of(shape, split or scenario.stage_layers)
            chosen = starts == start
            yield Rack(
                columns, chain._replace(stage_layers=split), placing, woven, kits[chosen], batches[chosen]
            )
