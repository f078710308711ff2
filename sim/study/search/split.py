"""Layers split into stages so that every pipeline rank has about the same work."""

import numpy as np

from sim.spec.arrays import Floats, Ints

ROUNDS = 3


def stage_of_items(split: tuple[int, ...]) -> Ints:
    """[item]: the stage of the embedding, of each layer, and of all that follows the last layer."""
    return np.concatenate([[0], np.repeat(np.arange(len(split)), split), [len(split) - 1]])


def balanced_split(costs: Floats, holder: Ints, even: tuple[int, ...]) -> tuple[int, ...]:
    """The layers in each stage, from the items' `costs` and each stage's rank. The even split wins a tie."""

    def by_stage(values: Floats, split: tuple[int, ...]) -> Floats:
        return np.bincount(stage_of_items(split), values, len(split)).astype(float)

    def heaviest(split: tuple[int, ...]) -> tuple[float, float]:
        stages = by_stage(costs, split) / costs.sum()
        return round(np.bincount(holder, stages).max(), 9), round(stages.max(), 9)

    usual = float(np.median(costs[1:-1]))
    unusual = costs - np.pad(np.full(len(costs) - 2, usual), 1)
    splits = [even]
    for _ in range(ROUNDS):  # which stage an unusual layer falls in is known only from the round before
        splits.append(_deal(len(costs) - 2, by_stage(unusual, splits[-1]) / usual, holder))
    return min(splits, key=heaviest)


def _deal(layers: int, loads: Floats, holder: Ints) -> tuple[int, ...]:
    """Each layer goes to the lightest rank's lightest stage; of equals, the last keeps least."""
    counts = np.zeros(len(loads), np.int64)
    for _ in range(layers):
        stages = (loads + counts).round(6)
        counts[
            np.lexsort((-np.arange(len(loads)), stages, np.bincount(holder, stages)[holder].round(6)))[0]
        ] += 1
    return tuple(counts.tolist())
