"""The synthetic load that is most like a trace."""

from dataclasses import dataclass

import numpy as np

from sim.routing.synthetic import DRIFT_PERIOD, Drift, popularity
from sim.spec.arrays import Floats
from sim.spec.errors import ScenarioError
from sim.spec.routing import Routing
from sim.spec.scenario import Scenario
from sim.study.skew import max_over_mean, moe_of, variation

# Each load's parameter, from its evenest value to its most skewed.
_LOADS = {"zipf": ("exponent", 1e-4, 20.0), "dirichlet": ("concentration", 1e6, 1e-3)}
_DRAWN_LAYERS, _HALVINGS = 48, 14
_MOST_DRIFT = 5.0


@dataclass(frozen=True)
class FittedLoad:
    """The routing keys of a synthetic load, with its imbalance beside the trace's."""

    settings: dict[str, str | float]  # dotted keys
    trace: dict[str, float]  # max_over_mean and cv, as means over layers and micro-batches
    fitted: dict[str, float]  # the same, before sampling noise


def fit_load(scenario: Scenario) -> FittedLoad:
    """The Zipf or Dirichlet load nearest to the scenario's trace.

    Drift and CV are matched, less the trace's sampling noise; of the two laws, the nearer in max/mean wins.
    """
    top_k, trace = moe_of(scenario).top_k, scenario.inputs.trace
    if trace is None:
        raise ScenarioError(f"{scenario.name}: there is no trace to fit to; add --set routing.trace=FILE")
    counts = trace.counts.sum(axis=3, dtype=np.float64)  # [step, micro-batch, layer, expert]
    totals = counts.sum(axis=-1, keepdims=True)
    held = totals[..., 0] > 0
    shares = counts / np.maximum(totals, 1e-30)
    # The variance that drawing whole tokens adds to each share; a trace of fractions has none.
    noise = (shares * (1 - top_k * shares) / np.maximum(totals, 1)).sum(axis=-1)
    if (counts % 1).any():
        noise[...] = 0
    experts, drift = counts.shape[-1], _drift(shares, noise, held)
    squared = experts * ((shares**2).sum(axis=-1) - noise) - 1
    wanted = float(np.sqrt(np.maximum(squared[held], 0)).mean())
    seen = _figures(shares[held])
    fits = [_matched(load, drift, wanted, experts, top_k) for load in _LOADS]
    routing, drawn = min(fits, key=lambda fit: abs(max_over_mean(fit[1]) - seen["max_over_mean"]))
    settings = {f"routing.{key}": value for key, value in routing.model_dump(exclude_defaults=True).items()}
    return FittedLoad(settings, seen, _figures(drawn))


def _figures(shares: Floats) -> dict[str, float]:
    return {"max_over_mean": max_over_mean(shares), "cv": variation(shares)}


def _drift(shares: Floats, noise: Floats, held: Floats) -> float:
    """A log-normal factor of deviation d has a relative variance of exp(d^2) - 1."""
    whole = held.all(axis=1)  # [step, layer]
    if shares.shape[1] < 2 or not whole.any():
        return 0.0
    moved = (shares.var(axis=1, ddof=1).sum(axis=-1) - noise.mean(axis=1))[whole].sum()
    lasting = (shares**2).sum(axis=-1).mean(axis=1)[whole].sum() - moved
    return min(_MOST_DRIFT, round(float(np.sqrt(np.log1p(max(moved, 0) / max(lasting, 1e-30)))), 3))


def _matched(load: str, drift: float, wanted: float, experts: int, top_k: int) -> tuple[Routing, Floats]:
    """By bisection, which a Dirichlet draw's jumps do not upset."""
    key, even, skewed = _LOADS[load]
    for _ in range(_HALVINGS):
        middle = float(f"{np.sqrt(even * skewed):.3g}")
        routing = Routing.model_validate({"load": load, key: middle, "drift": drift or None})
        drawn = np.concatenate([_drawn(routing, experts, top_k, layer) for layer in range(_DRAWN_LAYERS)])
        if variation(drawn) < wanted:
            even = middle
        else:
            skewed = middle
    return routing, drawn


def _drawn(routing: Routing, experts: int, top_k: int, layer: int) -> Floats:
    shares = popularity(routing, experts, top_k, 0, layer)
    if not routing.drift:
        return shares
    return Drift(routing.drift, experts, 0).applied(shares, np.arange(DRIFT_PERIOD), top_k, layer)
