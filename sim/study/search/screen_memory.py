"""A lower bound on the memory of a batch of layouts. It prunes, and is never reported."""

import numpy as np

from sim.analysis.memory import resident
from sim.model.parameters import Numel
from sim.spec.arrays import Floats, Ints
from sim.study.search.batch import Batch
from sim.study.search.cost_model import BRIEF, SAVED


def memory_bound(batch: Batch, rows: Ints) -> Floats:
    """[zero, row, pipeline rank]: allocated bytes."""
    columns, items, configs, moe = batch.columns, batch.items, batch.configs[rows], batch.costs.moe_layers
    dense, each, tokens = batch.dense_sizes(rows), batch.for_each_token(rows), columns.tokens[configs]
    saved = dense[SAVED] + np.outer(tokens * each[SAVED], moe)
    brief = dense[BRIEF] + np.outer(tokens * each[BRIEF], np.append(moe[:-1], 0))
    # With a capacity, the backward pass may be fullest at another block than the last.
    uncapped = batch.base.routing.capacity_factor is None
    activations = saved @ items.live + uncapped * brief @ items.running

    by_item, width = batch.parameters(rows), batch.base.cluster.devices // batch.pipeline.pp
    numel = Numel(by_item.dense @ items.held, by_item.expert @ items.held)
    degrees = Numel(width / columns.tp[configs, None], width / (columns.ep * columns.etp)[configs, None])
    # A rank's largest blocks are no smaller than its usual layers: the MoE layers, if there are any.
    usual = np.concatenate([[False], moe[1:-1] == bool(batch.base.model.moe), [False]])
    layer, layers = by_item.total[:, usual].min(axis=1, keepdims=True), usual @ items.held
    states = (
        resident(batch.base, each._replace(degrees=degrees), numel, lambda n: layer * np.minimum(layers, n))
        for each in batch.shardings
    )
    return np.array([sum(parts) + activations for parts in states])
