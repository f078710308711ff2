"""Random expert loads.

Popularity is seeded by layer, drift by the index in the global batch and only the sampling noise by
group, so that two layouts are compared on the same random draws.
"""

import math
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from sim.spec.arrays import Floats, Ints
from sim.spec.routing import Routing

# Sequences of the global batch with a drift of their own; a prime, so that strides do not repeat.
DRIFT_PERIOD = 251
# `typical`: the coefficient of variation of one sequence's loads, reached from this many experts up.
SEQUENCE_VARIATION = 1.6
SPECIALISED_EXPERTS = 128
FEW_ROWS = 30  # below this mean, counts are too far from normal to be drawn so
_POPULARITY, _DRIFT, _NOISE = range(3)


def generator(seed: int, *keys: int) -> np.random.Generator:
    """A random generator with a stream of its own for this seed and these keys."""
    return np.random.Generator(np.random.SFC64([seed, *keys]))


def popularity(routing: Routing, experts: int, top_k: int, seed: int, layer: int) -> Floats:
    """Each expert's lasting share of a layer's rows, [1, expert]."""
    weights = np.ones(experts)
    if routing.load == "zipf":
        ranked = np.arange(1.0, experts + 1) ** -(routing.exponent or 0)
        weights = generator(seed, _POPULARITY, layer).permutation(ranked)
    elif routing.load == "dirichlet":
        weights = generator(seed, _POPULARITY, layer).dirichlet(np.full(experts, routing.concentration))
    return capped_shares(weights[None], 1 / top_k)


def typical_variation(experts: int, sequences: float) -> float:
    """The coefficient of variation of `typical` expert loads over this many sequences.

    A balancing loss evens out the whole batch, but each sequence still has its favourites.
    """
    return SEQUENCE_VARIATION * min(1.0, experts / SPECIALISED_EXPERTS) / math.sqrt(sequences)


def drift_of(routing: Routing, experts: int, sequences: float) -> float:
    """The deviation of an expert's log popularity, for a group that routes this many sequences at once."""
    if routing.drift is None and routing.load == "typical":
        return math.sqrt(math.log1p(typical_variation(experts, sequences) ** 2))
    return routing.drift or 0.0


class Drift:
    """Lognormal factors on the experts' popularity, which change along the global batch.

    All layers draw on one table of factors, and each reads it in an order of its own.
    """

    def __init__(self, deviation: float, experts: int, seed: int) -> None:
        self._factors = np.exp(deviation * generator(seed, _DRIFT).standard_normal((DRIFT_PERIOD, experts)))
        self._order = cache(partial(_reading_order, experts, seed))

    def applied(self, shares: Floats, sequences: Ints, top_k: int, layer: int) -> Floats:
        """`shares` after drift, [sequence, expert], at these indices of sequences in the global batch."""
        rows, columns = self._order(layer)
        factors = self._factors[rows[sequences % DRIFT_PERIOD]].take(columns, axis=1)
        return capped_shares(shares * factors, 1 / top_k)


def _reading_order(experts: int, seed: int, layer: int) -> tuple[Ints, Ints]:
    draw = generator(seed, _DRIFT, layer + 1)
    return draw.permutation(DRIFT_PERIOD), draw.permutation(experts)


def capped_shares(weights: Floats, cap: float) -> Floats:
    """Weights scaled to sum to 1 on the last axis, none above `cap`, as a token's experts are distinct."""
    shares = weights + 1e-30
    shares /= shares.sum(axis=-1, keepdims=True)
    while shares.max() > cap * (1 + 1e-12):
        full = shares >= cap
        rest = np.where(full, 0.0, shares)
        room = 1 - cap * full.sum(axis=-1, keepdims=True)
        shares = np.where(full, cap, rest * room / np.maximum(rest.sum(axis=-1, keepdims=True), 1e-300))
    return shares


def sample_rows(
    shares: Floats, tokens: int, top_k: int, batches: int, seed: int, layer: int, group: int
) -> Floats:
    """Random whole rows, [micro-batch, expert], that sum to tokens x top_k in every micro-batch."""
    draw = generator(seed, _NOISE, layer, group)
    experts, total = shares.shape[1], tokens * top_k
    expected = (shares * total).astype(np.float32)
    rows: NDArray[np.floating]
    if total < FEW_ROWS * experts:
        rows = draw.binomial(tokens, np.minimum(shares * top_k, 1), (batches, experts)).astype(np.float64)
        rows += 1e-3 * expected / tokens  # so that a draw of nothing at all still has shares
    else:
        rows = draw.standard_normal((batches, experts), np.float32)
        rows *= np.sqrt(np.maximum(expected - expected**2 / tokens, 0))
        rows += expected
        np.maximum(rows, 0, out=rows)
    edges = np.cumsum(rows, axis=1, dtype=np.float64)
    if float(rows.max()) * top_k > edges[:, -1].min():
        edges = np.cumsum(capped_shares(rows.astype(np.float64), 1 / top_k), axis=1)
    # Rounding the running sum keeps the total exact.
    edges *= total / edges[:, -1:]
    whole: Floats = np.rint(edges, out=edges).copy()
    whole.ravel()[1:] -= edges.ravel()[:-1]
    whole[:, 0] = edges[:, 0]
    return whole
