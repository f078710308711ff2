"""Stretches of time, and how much of them two sets have in common."""

from functools import cached_property

import numpy as np

from sim.spec.arrays import Floats


class Intervals:
    """Sorted and disjoint."""

    def __init__(self, start: Floats, end: Floats) -> None:
        lasting = end > start
        self.start, self.end = start[lasting], end[lasting]
        self.length = float((self.end - self.start).sum())

    def overlap(self, other: "Intervals") -> float:
        if not (self.length and other.length):
            return 0.0
        return float((np.interp(other.end, *self._covered) - np.interp(other.start, *self._covered)).sum())

    @cached_property
    def _covered(self) -> tuple[Floats, Floats]:
        """Each start and end, and the time that is covered up to it."""
        edges, covered = np.zeros((2, 2 * len(self.start)))
        edges[::2], edges[1::2], covered[1::2] = self.start, self.end, self.end - self.start
        return edges, covered.cumsum()


def union(intervals: Floats) -> Intervals:
    """From [interval, start or end]."""
    # Which start goes with which end makes no difference to the time that they cover.
    start, end = np.sort(intervals[:, 0]), np.sort(intervals[:, 1])
    start[1:] = np.maximum(start[1:], end[:-1])
    return Intervals(start, end)
