"""The one fitting routine: robust least squares in log space, with a log-normal prior on each constant."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sim.spec.arrays import Floats

# A constant is determined when the data leaves less than this share of its prior spread.
_DETERMINED = 0.7


@dataclass(frozen=True)
class Constant:
    """A positive quantity to fit, with its range and its prior, all in the quantity's own unit."""

    name: str
    value: float  # where the fit starts
    low: float  # above zero
    high: float
    spread: float = 0.5  # the prior's standard deviation, in natural logarithms
    prior: float | None = None  # what it is pulled towards, if not `value`


@dataclass(frozen=True)
class Fit:
    """The fitted constants by name, and the relative errors [measurement] before and after."""

    values: dict[str, float]
    undetermined: tuple[str, ...]  # the data says little of these, or only of a blend of them
    errors_before: Floats  # predicted / measured - 1, for each measurement
    errors_after: Floats


def fit_constants(
    predict: Callable[[Mapping[str, float]], ArrayLike],
    measured: ArrayLike,
    constants: Sequence[Constant],
    *,
    weights: ArrayLike = 1.0,
    noise: float = 0.05,
    step: float = 1e-4,
    most_rounds: int = 50,
) -> Fit:
    """The most likely constants, given that a measurement of weight 1 is off by about `noise`.

    Misses beyond `noise` count linearly, so a few odd measurements do not steer the fit. `step` is the
    relative change that derivatives are taken over: widen it when `predict` is not smooth. A round calls
    `predict` once for each constant and twice more.
    """
    from scipy.optimize import approx_fprime, least_squares

    names = [constant.name for constant in constants]
    present = np.array([constant.value for constant in constants])
    spread = np.array([constant.spread for constant in constants])
    # A present value outside its usual range widens the range; a zero starts from its lower end.
    start = np.where(present > 0, present, [constant.low for constant in constants])
    low = np.log(np.minimum(start, [constant.low for constant in constants]) / start)
    high = np.log(np.maximum(start, [constant.high for constant in constants]) / start)
    centre = np.log([constant.prior or each for constant, each in zip(constants, start, strict=True)] / start)

    def ratios(values: Floats) -> Floats:
        predicted = predict(dict(zip(names, values.tolist(), strict=True)))
        return np.asarray(np.divide(predicted, measured), dtype=np.float64)

    # The solver sizes its first move by the point itself, so the start is put at 1.
    def residuals(point: Floats) -> Floats:
        misses = np.log(ratios(start * np.exp(point - 1))) / noise
        softened = misses * np.sqrt(2 / (1 + np.hypot(1, misses)))
        return np.concatenate([np.sqrt(weights) * softened, (point - 1 - centre) / spread])

    # The solver's own differences are relative to the point, and vanish where it nears 0.
    def slopes_at(point: Floats) -> Floats:
        return np.asarray(approx_fprime(point, residuals, np.where(point + step > high + 1, -step, step)))

    solution = least_squares(
        residuals,
        np.ones(len(names)),
        jac=slopes_at,
        bounds=(low + 1, high + 1),
        ftol=1e-6,
        max_nfev=most_rounds,
    )
    slopes = np.asarray(solution.jac)
    felt = slopes[: -len(names)].any(axis=0)
    values = np.where(felt | (centre != 0), start * np.exp(solution.x - 1), present)
    uncertainty = np.sqrt(np.diag(np.linalg.inv(slopes.T @ slopes)))
    return Fit(
        values=dict(zip(names, values.tolist(), strict=True)),
        undetermined=tuple(names[index] for index in np.flatnonzero(uncertainty > _DETERMINED * spread)),
        errors_before=ratios(present) - 1,
        errors_after=ratios(values) - 1,
    )
