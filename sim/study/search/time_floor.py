"""A floor on the step time of many kits at once. It ranks and prunes, and is never reported.

A position cannot start before the stages ahead of it have run one forward pass, runs its own passes one after
another, and leaves a backward pass for those stages to finish.
"""

from typing import NamedTuple

import numpy as np

from sim.spec.arrays import Floats, Ints
from sim.study.search.meter import COMPUTE, COVER, EXCESS, EXCHANGES, WAITS
from sim.study.search.rack import Rack


class _Passes(NamedTuple):
    """Seconds, [row, position]."""

    work: Floats  # its kernels
    busy: Floats  # its passes
    fill: Floats  # the first forward passes of the stages ahead of it
    drain: Floats  # their last backward passes


def time_floor(rack: Rack, rows: Ints, drawn: Ints | None = None) -> Floats:
    """[zero, row, position]. For one row, the layers at the `drawn` positions take their real loads."""
    passes, (exposed, hidden) = _passes(rack, rows, drawn), _data_parallel(rack, rows)
    floor: Floats = np.maximum.reduce(np.broadcast_arrays(
        passes.busy + _around(rack, passes, exposed),
        (passes.work if rack.woven else passes.busy) + exposed,
        passes.work + exposed + hidden * rack.meter.drag("all_gather"),
        exposed + hidden,
    ))  # fmt: skip
    return floor * rack.base.cluster.least_slowdown


def seconds_around(rack: Rack, row: int, drawn: Ints | None) -> Floats:
    """[zero, position]: the seconds before the position's first action and after its last."""
    rows = np.array([row])
    seconds = _around(rack, _passes(rack, rows, drawn), _data_parallel(rack, rows)[0])
    return seconds[:, 0] * rack.base.cluster.least_slowdown


def _around(rack: Rack, passes: _Passes, exposed: Floats) -> Floats:
    closing = exposed * (rack.zeros < 2)  # at higher stages, transfers come between the passes
    if rack.placing.drains:
        closing = np.maximum(closing, passes.drain + closing[..., :1])
    return passes.fill + closing


def _passes(rack: Rack, rows: Ints, drawn: Ints | None) -> _Passes:
    placing, moe, batches = rack.placing, rack.meter.moe_layers, rack.batches[rows, None]
    dense = rack.dense_times(rows)
    floors = np.stack(
        [rack.meter.experts(rack.columns.expert_kits[kit]) for kit in rack.kits[rows].tolist()], -1
    )
    if drawn is None:
        usual, ahead, leading = (
            dense @ where + floors[..., None] * (moe @ where)
            for where in (placing.visits, placing.ahead, placing.leading)
        )
    else:
        mean, least = dense + _with_loads(rack, int(rows[0]), drawn, floors)[..., None, :]
        usual, ahead, leading = mean @ placing.visits, least @ placing.ahead, least @ placing.leading
    work = usual.sum(axis=0) * batches
    fill, drain = (_serial(times, rack.wired.min()) for times in ahead)
    if rack.woven:
        drag = min(map(rack.meter.drag, ("dispatch", "all_gather")))
        busy = _overlapped(work - leading[0], rack.wired, drag) + _serial(leading[0], rack.wired)
        drain = ahead[1, COMPUTE]
    else:
        busy = _serial(work, rack.wired)
    return _Passes(work[COMPUTE], busy, fill, drain)


def _with_loads(rack: Rack, row: int, positions: Ints, floors: Floats) -> Floats:
    """[mean or least, pass, part, item]."""
    moe, kit = rack.meter.moe_layers, rack.columns.expert_kits[rack.kits.item(row)]
    times = np.stack([floors * moe] * 2)
    for item in np.flatnonzero(moe * rack.placing.held[:, positions].any(axis=1)).tolist():
        layer = min(item - 1, len(moe) - 3)  # an MTP layer takes the last one's loads
        times[..., item] = moe[item] * rack.meter.drawn(rack.kit(row), kit, rack.chain.pp, layer)
    return times


def _data_parallel(rack: Rack, rows: Ints) -> tuple[Floats, Floats]:
    """[zero, row, position]: seconds of transfers that stop the compute stream, and of the others."""
    base, zeros, pp, rates = rack.base, rack.zeros, rack.chain.pp, rack.columns.gradient_rates
    dense, expert = np.stack([rates(rack.kit(row), pp) for row in rows.tolist()], axis=-1)[..., None]
    held = np.array(rack.parameters(rows)) @ rack.placing.held
    whole, half = (dense * held[0] + expert * held[1]) * rack.wired
    passes = rack.batches[rows, None] * rack.placing.visits.max()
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
