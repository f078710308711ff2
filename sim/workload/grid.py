"""Ranks as a reshaped range, twice: once for attention and once for experts. Groups are slices."""

import math

import numpy as np
from numpy.typing import NDArray

from sim.spec.scenario import Scenario
from sim.workload.operator import Group

Ranks = NDArray[np.int64]


class RankGrid:
    """Groups and cohorts are given for pipeline position 0; add `offset(position)` for any other."""

    def __init__(self, scenario: Scenario) -> None:
        layout, order = scenario.layout, scenario.layout.order.split("-")
        dense = _grid(order, {"pp": layout.pp, "dp": scenario.dp, "cp": layout.cp, "tp": layout.tp})
        self._offsets = dense[:, 0, 0, 0].copy()
        self.groups: dict[Group, Ranks] = {
            "tp": dense[0].reshape(-1, layout.tp),
            "cp": dense[0].swapaxes(1, 2).reshape(-1, layout.cp),
            "dp": np.sort(dense[0].reshape(-1, layout.tp).T, axis=1),
        }
        if scenario.model.moe:
            sizes = {"pp": layout.pp, "dp": scenario.expert_dp, "ep": layout.ep, "tp": layout.etp}
            expert = _grid(order, sizes)[0]
            self.groups |= {
                "etp": expert.reshape(-1, layout.etp),
                "ep": expert.swapaxes(1, 2).reshape(-1, layout.ep),
                "experts": expert.reshape(-1, layout.ep * layout.etp),  # each row is [ep, etp]
                "edp": expert.reshape(scenario.expert_dp, -1).T,
            }
        self.cohorts, self._cohort_of = self._tie_together(np.sort(dense[0].ravel()))

    def offset(self, position: int) -> int:
        return int(self._offsets[position])

    def cohort_of(self, group: Group) -> Ranks:
        """For each group of this kind, the cohort that it lies in."""
        return self._cohort_of[self.groups[group][:, 0]]

    def _tie_together(self, ranks: Ranks) -> tuple[Ranks, Ranks]:
        """[replica, member]: the ranks that collectives tie together within a layer; and their cohort."""
        ties = [self.groups[group] for group in self.groups if group in ("tp", "cp", "experts")]
        lowest = np.arange(ranks[-1] + 1)  # for each rank, the lowest that it is known to be tied to
        while True:
            before = lowest.copy()
            for members in ties:
                lowest[members] = lowest[members].min(axis=1, keepdims=True)
            if (before == lowest).all():
                break
        leaders, numbers = np.unique(lowest[ranks], return_inverse=True)
        cohort_of = np.zeros_like(lowest)
        cohort_of[ranks] = numbers
        return ranks[np.argsort(numbers, kind="stable")].reshape(len(leaders), -1), cohort_of


def _grid(order: list[str], sizes: dict[str, int]) -> Ranks:
    """Axes come out in the order of `sizes`; in `order`, the first varies fastest."""
    slowest_first = [axis for axis in reversed(order) if axis in sizes]
    ranks = np.arange(math.prod(sizes.values())).reshape([sizes[axis] for axis in slowest_first])
    return ranks.transpose([slowest_first.index(axis) for axis in sizes])
