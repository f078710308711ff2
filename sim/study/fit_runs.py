"""Fits a software profile's costs to measured step times."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from sim.simulation import simulate
from sim.spec.scenario import Scenario
from sim.spec.software import Costs
from sim.spec.units import SIZE, TIME
from sim.study.fitting import Array, Constant, Fit, fit_constants

# Priors, in natural logarithms: hosts differ severalfold between sites, and kernels by a few tens of percent.
_HOST_SPREAD, _SHARE_SPREAD, _NETWORK_SPREAD, _KERNEL_SPREAD = 0.8, 0.4, 0.4, 0.15
_NOISE = 0.03  # a repeat of a run differs by 1%; the rest is what the simulator leaves out
_WIDEST = 20.0  # times the present value, either way
_STEP = 0.05  # wide enough to see past the corners in a step time
_MOST_ROUNDS = 8


def fit_costs(scenarios: Sequence[Scenario], measured: Sequence[float], free: Collection[str]) -> Fit:
    """Move the costs named in `free` from the first scenario's, as far as the step times justify."""

    @cache
    def step_times(changes: tuple[tuple[str, float], ...]) -> Array:
        return np.array([simulate(with_costs(each, dict(changes))).step_time_s for each in scenarios])

    def is_felt(constant: Constant) -> bool:
        return not np.array_equal(step_times(((constant.name, constant.high),)), step_times(()))

    costs = scenarios[0].software.costs
    timed = (name for name in free if SIZE not in Costs.model_fields[name].metadata)
    felt = list(filter(is_felt, (_constant(name, getattr(costs, name)) for name in timed)))
    if not felt:
        errors = step_times(()) / measured - 1
        return Fit({}, {}, tuple(free), errors, errors)
    fit = fit_constants(
        lambda values: step_times(tuple(pair for pair in values.items() if pair not in list(costs))),
        measured,
        felt,
        noise=_NOISE,
        step=_STEP,
        most_rounds=_MOST_ROUNDS,
    )
    return replace(fit, undetermined=tuple(n for n in free if n in fit.undetermined or n not in fit.values))


def with_costs(scenario: Scenario, values: Mapping[str, float]) -> Scenario:
    costs = scenario.software.costs.model_copy(update=values)
    return scenario.model_copy(update={"software": scenario.software.model_copy(update={"costs": costs})})


def _constant(name: str, value: float) -> Constant:
    """Its range and prior follow from the kind of quantity that the field declares."""
    declared = Costs.model_fields[name].metadata
    ceiling = min((rule.le for rule in declared if hasattr(rule, "le")), default=np.inf)
    if TIME in declared:
        usual, spread = value or 1e-5, _HOST_SPREAD
    elif ceiling <= 1:
        usual, spread = value or 0.1, _SHARE_SPREAD
    else:
        on_links = name.startswith(("collective", "dispatch"))
        usual, spread = value or 1.0, _NETWORK_SPREAD if on_links else _KERNEL_SPREAD
    return Constant(name, value, usual / _WIDEST, min(usual * _WIDEST, ceiling), spread)
