"""How many tokens reach a rank or a node at least once, which is what DeepEP sends."""

import math
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from sim.spec.arrays import Floats, Ints


def expected_hits(chosen: Floats, cuts: list[Ints], top_k: int, groups: int, top_groups: int) -> list[Floats]:
    """For each cut, [micro-batch, part]: the chance that a token chooses any slot of a part.

    `chosen`, [micro-batch, slot], is the chance for each slot, and a cut is the first slot of each part.
    Independent choices would miss a part with the product of the misses. A token's choices are distinct and
    group-limited, so that product is raised to the power that makes the even case exact.
    """
    slots = chosen.shape[1]
    log_miss = np.log1p(-np.minimum(chosen, 1 - 1e-7))

    def for_cut(starts: Ints) -> Floats:
        sizes = [stop - start for start, stop in pairwise([*starts.tolist(), slots])]
        powers = np.array([_miss_power(slots, top_k, size, groups, top_groups) for size in sizes])
        hits: Floats = np.minimum(
            -np.expm1(_sums(log_miss, starts, sizes) * powers), _sums(chosen, starts, sizes)
        )
        if top_groups < groups and sizes[0] % (slots / groups) == 0:  # a part is whole groups
            hits *= np.minimum(1, top_groups / hits.sum(axis=1, keepdims=True))
        return hits

    return [for_cut(starts) for starts in cuts]


def _sums(values: Floats, starts: Ints, sizes: list[int]) -> Floats:
    if min(sizes) < max(sizes):
        return np.add.reduceat(values, starts, axis=1)
    return (values.reshape(-1, sizes[0]) @ np.ones(sizes[0])).reshape(len(values), -1)


def counted_hits(token_experts: NDArray[np.integer], slot_of: Ints, starts: Ints) -> Floats:
    """The share of tokens that choose any slot of a part, [..., part], from their experts, [..., token, k].

    `slot_of` is each expert's slot, and `starts` the first slot of each part.
    """
    part_of = np.searchsorted(starts, slot_of, side="right") - 1
    reached = np.zeros((*token_experts.shape[:-1], len(starts)), dtype=bool)
    np.put_along_axis(reached, part_of[token_experts], True, axis=-1)
    shares: Floats = reached.mean(axis=-2)
    return shares


@cache
def _miss_power(experts: int, top_k: int, size: int, groups: int, top_groups: int) -> float:
    miss = even_miss(experts, top_k, size, groups, top_groups)
    return math.log(max(miss, 1e-30)) / (size * math.log1p(-min(top_k / experts, 1 - 1e-7)))


def even_miss(experts: int, top_k: int, size: int, groups: int = 1, top_groups: int = 1) -> float:
    """The chance that a token chooses none of `size` neighbouring experts, when all are equally good."""
    width = experts // groups
    if top_groups >= min(groups, top_k) or experts % groups or (size % width and width % size):
        return _avoid(experts, size, top_k)
    miss = 0.0
    for reached, chance in enumerate(_groups_reached(experts, top_k, groups), start=1):
        used = min(reached, top_groups)  # the router keeps the groups of the best experts
        if size >= width:
            miss += chance * _avoid(groups, size // width, used)
        else:  # one pick in each group used, and the rest anywhere in them
            within = (1 - size / width) * _avoid(used * (width - 1), size, top_k - used)
            miss += chance * (1 - used / groups * (1 - within))
    return miss


def _avoid(population: int, marked: int, picks: int) -> float:
    return math.comb(max(population - marked, 0), picks) / max(math.comb(population, picks), 1)


def _groups_reached(experts: int, top_k: int, groups: int) -> list[float]:
    """With no limit, the chances that the top k lie in exactly 1, 2, ... groups."""
    width = experts // groups
    within = [math.comb(j * width, top_k) for j in range(min(groups, top_k) + 1)]

    def ways(j: int) -> int:
        return sum((-1) ** i * math.comb(j, i) * within[j - i] for i in range(j + 1))

    return [
        math.comb(groups, j) * ways(j) / math.comb(experts, top_k) for j in range(1, min(groups, top_k) + 1)
    ]
