"""Fits a software profile's costs to measured step times."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from sim.fit.fitting import Constant, Fit, fit_constants
from sim.spec.arrays import Floats
from sim.spec.errors import ScenarioError
from sim.spec.scenario import Scenario
from sim.spec.software import Costs
from sim.spec.units import SIZE, TIME
from sim.study.workers import Workers

# Priors, in natural logarithms: hosts differ severalfold between sites, and kernels by a few tens of percent.
_HOST_SPREAD, _SHARE_SPREAD, _NETWORK_SPREAD, _KERNEL_SPREAD = 0.8, 0.4, 0.4, 0.15
_NOISE = 0.03  # a repeat of a run differs by 1%; the rest is what the simulator leaves out
_WIDEST = 20.0  # times the present value, either way
_STEP = 0.05  # wide enough to see past the corners in a step time
_MOST_ROUNDS = 8


def fit_costs(
    scenarios: Sequence[Scenario], measured: Sequence[float], free: Collection[str], workers: Workers
) -> Fit:
    """Fit the software costs named in `free` to `measured`, the seconds of each scenario's step.

    The fit starts from the first scenario's costs.
    """
    costs = scenarios[0].software.costs

    @cache
    def simulated(changes: tuple[tuple[str, float], ...]) -> Floats:
        answers = workers.in_order([partial(_with_costs, each, dict(changes)) for each in scenarios])
        if faults := [answer["error"] for answer in answers if "error" in answer]:
            raise ScenarioError(faults[0])
        return np.array([answer["result"]["step_time_s"] for answer in answers])

    def step_times(values: Mapping[str, float]) -> Floats:
        return simulated(
            tuple((name, value) for name, value in values.items() if value != getattr(costs, name))
        )

    timed = [
        _constant(name, getattr(costs, name))
        for name in free
        if SIZE not in Costs.model_fields[name].metadata
    ]
    felt = [each for each in timed if not np.array_equal(step_times({each.name: each.high}), step_times({}))]
    if not felt:
        errors = step_times({}) / measured - 1
        return Fit({}, tuple(free), errors, errors)
    fit = fit_constants(step_times, measured, felt, noise=_NOISE, step=_STEP, most_rounds=_MOST_ROUNDS)
    undetermined = tuple(name for name in free if name in fit.undetermined or name not in fit.values)
    return replace(fit, undetermined=undetermined)


def _with_costs(scenario: Scenario, values: Mapping[str, float]) -> Scenario:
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
