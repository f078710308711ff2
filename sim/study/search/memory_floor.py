"""A floor on the memory of many kits at once. It prunes, and is never reported."""

import numpy as np

from sim.analysis.memory import layers_gathered, layers_unreduced
from sim.spec.arrays import Floats, Ints
from sim.study.search.meter import BRIEF, SAVED
from sim.study.search.rack import Rack


def memory_floor(rack: Rack, rows: Ints) -> Floats:
    """[zero, row, position]: allocated bytes."""
    columns, placing, kits, moe = rack.columns, rack.placing, rack.kits[rows], rack.meter.moe_layers
    dense, each = rack.dense_sizes(rows), rack.for_each_token(rows)
    tokens = columns.tokens[kits]
    saved = dense[SAVED] + np.outer(tokens * each[SAVED], moe)
    brief = dense[BRIEF] + np.outer(tokens * each[BRIEF], np.append(moe[:-1], 0))
    # With a capacity, the engine may find the backward pass fullest at another block than the last.
    uncapped = rack.base.routing.capacity_factor is None
    total: Floats = saved @ placing.live + uncapped * brief @ placing.running + _resident(rack, rows)
    return total


def _resident(rack: Rack, rows: Ints) -> Floats:
    columns, base, kits = rack.columns, rack.base, rack.kits[rows]
    dense, experts = rack.parameters(rows)
    held, width = rack.placing.held, base.cluster.devices // rack.chain.pp
    whole = (dense + experts) @ held
    shard = (dense * columns.tp[kits, None] + experts * (columns.ep * columns.etp)[kits, None]) @ held / width
    # ZeRO-2 and 3 keep room for whole layers, of which MoE layers are the largest.
    common = np.append(rack.meter.moe_layers[:-1] == bool(base.model.moe), False)
    common[0] = False
    layer, layers = (dense + experts)[:, common].min(axis=1, keepdims=True), common @ held
    states = (
        (1, base.training.optimizer_bytes, 0),
        (2, base.training.gradient_bytes, layers_unreduced(base)),
        (3, base.training.element_bytes, layers_gathered(base)),
    )
    sharded = shard < whole * (1 - 1e-9)
    sizes = [
        size * np.where(rack.zeros >= zero, shard + sharded * layer * np.minimum(layers, room), whole)
        for zero, size, room in states
    ]
    return np.asarray(np.sum(sizes, axis=0))
