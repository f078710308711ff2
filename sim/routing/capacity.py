"""Megatron's capacity: a limit on the rows from each sender to each expert."""

import math

import numpy as np

from sim.spec.arrays import Floats

_Z = np.linspace(-8, 8, 3201)
_DENSITY = np.exp(-(_Z**2) / 2) / math.sqrt(2 * math.pi)
_TAIL = np.array([math.erfc(z / math.sqrt(2)) / 2 for z in _Z])


def capacity(tokens: int, top_k: int, experts: int, factor: float) -> int:
    """The most rows that a sender may give one expert. `tokens` are the sender's in one micro-batch."""
    return max(1, math.ceil(round(tokens * top_k / experts * factor, 9)))


def kept_of_random_rows(
    rows: Floats, senders: int, tokens: int, limit: int, variation: float = 0.0
) -> Floats:
    """The expected rows that are left of each expert's total, when senders drew their parts at random.

    A sender's part is hypergeometric, widened by its own preferences if `variation` (a squared coefficient
    of variation) is above zero.
    """
    mean = np.maximum(rows / senders, 1e-12)
    chosen = mean / tokens
    variance = np.maximum(mean * (1 - chosen) * (1 - 1 / senders), 1e-12)
    if variation:
        excess = _lognormal_excess(mean, variation + variance / mean**2, limit)
    else:  # a normal law, with a term for its skew
        z = (limit - mean) / np.sqrt(variance)
        skew = (1 - 2 * chosen) * (1 - 2 / senders) / 6 * np.interp(z, _Z, _Z * _DENSITY)
        excess = np.sqrt(variance) * np.interp(z, _Z, _DENSITY - _Z * _TAIL) + skew
    kept: Floats = np.maximum(rows - senders * np.maximum(excess, np.maximum(mean - limit, 0)), 0)
    return kept


def _lognormal_excess(mean: Floats, variation: Floats, limit: int) -> Floats:
    sigma = np.sqrt(np.log1p(variation))
    z = np.log(limit / mean) / sigma
    excess: Floats = mean * np.interp(z - sigma / 2, _Z, _TAIL) - limit * np.interp(z + sigma / 2, _Z, _TAIL)
    return excess
