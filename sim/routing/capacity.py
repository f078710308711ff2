"""Megatron's capacity: a limit on the rows from each sender to each expert."""

import math

import numpy as np

from sim.routing.synthetic import Floats

_Z = np.linspace(-8, 8, 3201)
_DENSITY = np.exp(-(_Z**2) / 2) / math.sqrt(2 * math.pi)
_NORMAL_EXCESS = _DENSITY - _Z * np.array([math.erfc(z / math.sqrt(2)) / 2 for z in _Z])


def capacity(tokens: int, top_k: int, experts: int, factor: float) -> int:
    """`tokens` are those of one sender in one micro-batch."""
    return max(1, math.ceil(round(tokens * top_k / experts * factor, 9)))


def kept_of_random_rows(
    rows: Floats, senders: int, tokens: int, limit: int, variation: float = 0.0
) -> Floats:
    """The expected rows that are left of each expert's total, when senders drew their parts at random.

    A sender's part is hypergeometric, widened by its own preferences (`variation`, a squared coefficient of
    variation). Its excess over the limit comes from a normal law with a skew term.
    """
    mean = rows / senders
    chosen = mean / tokens
    deviation = np.sqrt(np.maximum(mean * (1 - chosen) * (1 - 1 / senders) + variation * mean**2, 1e-12))
    z = (limit - mean) / deviation
    skew = (1 - 2 * chosen) * (1 - 2 / senders) / 6 * np.interp(z, _Z, _Z * _DENSITY)
    excess = np.maximum(deviation * np.interp(z, _Z, _NORMAL_EXCESS) + skew, np.maximum(mean - limit, 0))
    kept: Floats = senders * np.maximum(mean - excess, 0)
    return kept
