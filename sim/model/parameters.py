"""Parameters with their shapes, and their counts on one rank."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from sim.hardware.kernel import Amount
from sim.spec.number_formats import NumberFormat


@dataclass(frozen=True, slots=True, eq=False)
class Parameter:
    """One weight tensor of the model. For routed experts it is one expert's."""

    shape: tuple[int, ...]  # before any split
    format: NumberFormat  # in which kernels read it
    shards: int = 1  # the TP or ETP ranks that it is split over
    local_experts: int = 0  # that each hold one on this rank; 0 for a dense parameter
    by_token: bool = False  # whether it has a row for each token or position, as the embedding and head do


class Numel(NamedTuple):
    """Counts of elements, by data-parallel group: dp x cp for dense parameters, and the experts' own."""

    dense: Amount
    expert: Amount

    @property
    def total(self) -> Amount:
        """Dense and expert elements together."""
        return self.dense + self.expert


def local_numel(parameters: Iterable[Parameter], in_bytes: bool = False) -> Numel:
    """The elements of these parameters on one rank before any sharding, or their bytes in their formats."""
    dense = expert = 0.0
    for each in parameters:
        size = math.prod(each.shape) / each.shards * (each.format.bytes if in_bytes else 1)
        dense += 0.0 if each.local_experts else size
        expert += size * each.local_experts
    return Numel(dense, expert)


def whole_numel(parameters: Iterable[Parameter], experts: int) -> int:
    """The elements of these parameters in the whole model, counting this many experts in a layer."""
    return sum(math.prod(each.shape) * (experts if each.local_experts else 1) for each in parameters)
