"""Muon's Newton-Schulz iterations, on the data-parallel rank that has most of them."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator

from sim.hardware.gemm import Gemm
from sim.hardware.kernel import Kernel
from sim.model.builder import Builder
from sim.model.operator import Call, Collective, Group
from sim.model.parameters import Parameter
from sim.model.sharding import Sharding
from sim.spec.number_formats import BF16

ITERATIONS = 5
_SPLIT_OVER: tuple[Group, Group] = "tp", "etp"  # dense matrices, and experts'
Matrices = Counter[tuple[int, int, int]]  # by shorter side, longer side, and the ranks that it is split over


def takes_muon(parameter: Parameter) -> bool:
    """Whether it is a matrix other than the embedding and the head; Adam takes the rest."""
    return len(parameter.shape) == 2 and min(parameter.shape) > 1 and not parameter.by_token


def newton_schulz(ops: Builder, parameters: Iterable[Parameter], sharding: Sharding) -> Iterator[Call]:
    """As in Megatron, a rank takes whole matrices, and TP ranks gather each one and repeat its work."""
    dense, experts = Matrices(), Matrices()
    for each in filter(takes_muon, parameters):
        key = min(each.shape), max(each.shape), each.shards
        (experts if each.local_experts else dense)[key] += each.local_experts or 1
    degrees = sharding.degrees if sharding.optimizer else (1, 1)
    for group, matrices, ranks in zip(_SPLIT_OVER, (dense, experts), degrees, strict=True):
        fullest = _fullest_rank(matrices, ranks)
        if split := sum(count * m * n for (m, n, shards), count in fullest.items() if shards > 1):
            yield Collective(f"muon.{group}.all_gather", "tp", "all_gather", group, split * BF16.bytes)
        for (short, long, _), count in fullest.items():
            for sizes in ((short, short, long), (short, short, short), (short, long, short)):
                yield _gemms(ops, count * ITERATIONS, *sizes)


def _gemms(ops: Builder, calls: int, m: int, n: int, k: int) -> Kernel:
    moved, shape = calls * (m * k + k * n + m * n) * BF16.bytes, Gemm(m, n, k, BF16, calls, slices=calls)
    name, flops = "optimizer.newton_schulz", calls * 2 * m * n * k
    return ops.kernel(name, "optimizer", moved, "optimizer", flops=flops, launches=calls, shape=shape)


def _fullest_rank(matrices: Matrices, ranks: int) -> Matrices:
    """Each matrix, costliest first, goes to the rank with the least work so far."""
    owned = [Matrices() for _ in range(min(ranks, matrices.total()))]
    loads = [(0, rank) for rank in range(len(owned))]
    for key in sorted(matrices.elements(), key=_flops, reverse=True):
        load, rank = loads[0]
        heapq.heapreplace(loads, (load + _flops(key), rank))
        owned[rank][key] += 1
    return owned[max(loads)[1]] if owned else Matrices()


def _flops(matrix: tuple[int, int, int]) -> int:
    short, long, _ = matrix
    return 4 * short**2 * long + 2 * short**3
