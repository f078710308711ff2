"""Which keys a query sees, and the kernels whose work follows their count."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sim.hardware.kernel import Amount, Kernel, Quantity
from sim.spec.arrays import Floats
from sim.spec.model import Window
from sim.spec.packs import Packs
from sim.spec.scenario import Scenario


class Mask(NamedTuple):
    """A causal mask within one document."""

    most: float = np.inf  # keys that a query sees
    chunked: bool = False  # whether `most` is the size of fixed chunks
    ratio: int = 1  # tokens pooled into one key
    window: int = 0  # single keys that it sees besides
    gathers: bool = False  # whether CP must all-gather its keys, whatever `layout.cp_mode` says

    def pairs(self, tokens: Amount) -> Amount:
        """The query-key pairs of one head in a document's first tokens. Causal counts as half the square."""
        if self.chunked:
            return (tokens // self.most * self.most**2 + (tokens % self.most) ** 2) / 2
        return self.ratio * _nearest(tokens / self.ratio, self.most) + _nearest(tokens, self.window)


def window_mask(window: Window | None) -> Mask:
    """The mask of a window, or of full attention."""
    return Mask(window.size, window.chunked) if window else Mask()


def mean_keys(scenario: Scenario, mask: Mask) -> float:
    """The keys that a query sees, as the mean over the step."""
    packs, seq_len = scenario.inputs.packs, scenario.training.seq_len
    return (_mean_pairs(packs, mask) if packs else float(mask.pairs(seq_len))) / seq_len


def keys_by_rank(scenario: Scenario, mask: Mask) -> Floats:
    """[micro-batch or 1, DP rank, CP rank]: the keys that a query of a packed sequence sees.

    A CP rank has one chunk from each half of the sequence, unless it has all of it for some heads.
    """
    packs, cp, training = scenario.inputs.packs, scenario.layout.cp, scenario.training
    assert packs
    if scenario.layout.cp_mode == "alltoall" and not mask.gathers:
        pairs = np.repeat(packs.pairs(mask.pairs) / cp, cp, axis=1)
    else:
        chunks = packs.pairs(mask.pairs, 2 * cp)
        pairs = chunks[:, :cp] + chunks[:, : cp - 1 : -1]
    keys = pairs * cp / training.seq_len
    if not packs.differ:
        return np.broadcast_to(keys, (1, scenario.dp, cp))
    means: Floats = keys.reshape(-1, scenario.dp, training.micro_batch, cp).mean(axis=2)
    return means


def for_each_key(scenario: Scenario, mask: Mask, kernel: Kernel) -> Kernel:
    """A kernel that is sized for one key a query, for all that it sees. Packed documents make that vary."""
    keys = mean_keys(scenario, mask)
    if scenario.inputs.packs:
        return replace(kernel, quantity=Quantity("keys", keys, source=mask))
    return kernel.at(keys)


def _nearest(tokens: Amount, most: float) -> Amount:
    size = np.minimum(most, tokens)
    return np.minimum(tokens**2 / 2, size * tokens - size * (size - 1) / 2)


@lru_cache(maxsize=32)
def _mean_pairs(packs: Packs, mask: Mask) -> float:
    return float(packs.pairs(mask.pairs).mean())
