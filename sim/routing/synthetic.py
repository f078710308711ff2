"""Random expert loads.

Popularity is seeded by layer, drift by position in the global batch and only the sampling noise by group,
so that two layouts are compared on the same luck.
"""

import numpy as np
from numpy.typing import NDArray

from sim.spec.routing import Routing

Floats = NDArray[np.float64]

DRIFT_SEGMENTS = 256  # the global batch is cut into this many stretches, each with its own drift
# `typical`: deviations of log popularity, per expert chosen out of this many; see docs/routing.md.
TYPICAL_SPREAD = 0.06
TYPICAL_DRIFT = 0.06
FEW_ROWS = 30  # below this mean, counts are too far from normal to be drawn so
_POPULARITY, _DRIFT, _NOISE = range(3)


def generator(seed: int, *keys: int) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64([seed, *keys]))


def choice_shares(routing: Routing, experts: int, top_k: int, seed: int, layer: int, batches: int) -> Floats:
    """[micro-batch or 1, expert]: each expert's share of the assignments."""
    draw = generator(seed, _POPULARITY, layer)
    sparsity = np.sqrt(experts / top_k - 1)  # a choice among more experts is harder to balance
    match routing.load:
        case "zipf":
            weights = draw.permutation(np.arange(1.0, experts + 1) ** -(routing.exponent or 0))
        case "dirichlet":
            weights = draw.dirichlet(np.full(experts, routing.concentration))
        case "typical":
            weights = np.exp(TYPICAL_SPREAD * sparsity * draw.standard_normal(experts))
        case _:
            weights = np.ones(experts)
    drift = routing.drift
    if drift is None and routing.load == "typical":
        drift = TYPICAL_DRIFT * sparsity
    if drift:
        field = generator(seed, _DRIFT, layer).standard_normal((DRIFT_SEGMENTS, experts), dtype=np.float32)
        weights = weights * np.exp(drift * field[np.arange(batches) * DRIFT_SEGMENTS // batches])
    return capped_shares(np.atleast_2d(weights), 1 / top_k)


def capped_shares(weights: Floats, cap: float) -> Floats:
    """Rows that sum to 1 with no entry above `cap`: a token's experts are distinct."""
    shares: Floats = (weights + 1e-30) / (weights + 1e-30).sum(axis=-1, keepdims=True)
    while shares.max() > cap * (1 + 1e-12):
        full = shares >= cap
        rest = np.where(full, 0.0, shares)
        room = 1 - cap * full.sum(axis=-1, keepdims=True)
        shares = np.where(full, cap, rest * room / np.maximum(rest.sum(axis=-1, keepdims=True), 1e-300))
    return shares


def sample_rows(
    shares: Floats, tokens: int, top_k: int, batches: int, seed: int, layer: int, group: int
) -> Floats:
    """[micro-batch, expert]: whole rows that sum to tokens x top_k in every micro-batch."""
    draw = generator(seed, _NOISE, layer, group)
    experts, total = shares.shape[1], tokens * top_k
    chosen = np.minimum(shares * top_k, 1.0)
    if total < FEW_ROWS * experts:
        rows = draw.binomial(tokens, chosen, (batches, experts)) + 1e-3 * chosen
    else:
        rows = np.sqrt(tokens * chosen * (1 - chosen)) * draw.standard_normal((batches, experts), np.float32)
        rows += tokens * chosen
        np.maximum(rows, 0, out=rows)
    if rows.max() * total > tokens * rows.sum(axis=1).min():
        rows = capped_shares(rows, 1 / top_k)
    # Rounding the running sum keeps the total exact.
    edges = np.cumsum(rows, axis=1)
    edges *= total / edges[:, -1:]
    np.rint(edges, out=edges)
    rows[:, 0] = edges[:, 0]
    np.subtract(edges[:, 1:], edges[:, :-1], out=rows[:, 1:])
    return rows
