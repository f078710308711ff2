"""A routing trace in memory, whatever file it came from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sim.spec.arrays import Floats


@dataclass(frozen=True, eq=False)
class Trace:
    """Each expert's recorded rows. An axis that the file lacks has length 1; dense layers are left out."""

    counts: NDArray[np.float32]  # [step, micro-batch, layer, sender, expert]
    steps: tuple[int, ...]  # the file's number for each step
    layers: tuple[int, ...]  # the model's layer, from 0, for each layer
    token_experts: NDArray[np.uint8 | np.uint16] | None = None  # [step, micro-batch, layer, sender, token, k]
    notes: tuple[str, ...] = ()  # for the result's assumptions

    @cached_property
    def shares_so_far(self) -> Floats:
        """[step, layer, expert]: each expert's share of its layer, as a mean over the steps so far."""
        counts = self.counts.sum(axis=(1, 3), dtype=np.float64)
        shares = counts / np.maximum(counts.sum(axis=2, keepdims=True), 1e-30)
        means: Floats = shares.cumsum(axis=0) / np.arange(1, len(shares) + 1)[:, None, None]
        return means
