"""Layers dealt out to stages so that every pipeline position has about the same work."""

import numpy as np

from sim.spec.arrays import Floats, Ints

ROUNDS = 3


def stage_of_items(split: tuple[int, ...]) -> Ints:
    """The items of a model are its embedding, each layer, and all that follows the last layer."""
    return np.concatenate([[0], np.repeat(np.arange(len(split)), split), [len(split) - 1]])


def balanced_split(costs: Floats, holder: Ints, even: tuple[int, ...]) -> tuple[int, ...]:
    """`costs` are the items', and `holder` is each stage's position. The even split wins a tie."""

    def by_stage(values: Floats, split: tuple[int, ...]) -> Floats:
        return np.bincount(stage_of_items(split), values, len(split)).astype(float)

    def strain(split: tuple[int, ...]) -> tuple[float, float]:
        stages = by_stage(costs, split) / costs.sum()
        return round(np.bincount(holder, stages).max(), 9), round(stages.max(), 9)

    usual = float(np.median(costs[1:-1]))
    unusual = costs - np.pad(np.full(len(costs) - 2, usual), 1)
    splits = [even]
    for _ in range(ROUNDS):  # which stage an unusual layer falls in is known only from the round before
        splits.append(_deal(len(costs) - 2, by_stage(unusual, splits[-1]) / usual, holder))
    return min(splits, key=strain)


def _deal(layers: int, loads: Floats, holder: Ints) -> tuple[int, ...]:
    """Each layer goes to the lightest position's lightest stage; of equals, the last keeps least."""
    counts = np.zeros(len(loads), np.int64)
    for _ in range(layers):
        stages = (loads + counts).round(6)
        counts[
            np.lexsort((-np.arange(len(loads)), stages, np.bincount(holder, stages)[holder].round(6)))[0]
        ] += 1
    return tuple(counts.tolist())
