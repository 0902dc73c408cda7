"""Fitting μ = f(θ) + Bb, a non-linear curve over a linear background, to measurements or to counts.

Measurements minimise Σ w (y - μ)² + b'Sb, with b removed by variable projection (Golub and Pereyra 1973). Counts
minimise the Poisson deviance 2 Σ w (y log(y / μ) - y + μ) + b'Sb, as the sum of squares of the deviance residuals.
Their covariance is the inverse of the Fisher information, as in a GLM.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from gamlite.arrays import Array
from gamlite.engine.newton import halved
from gamlite.errors import DataError, check_choice
from gamlite.families import as_family
from gamlite.families.base import Family
from gamlite.signals.background import Background, Projector, penalty_rows
from gamlite.signals.counts import NO_COUNT, CurveCounts
from gamlite.signals.least_squares import (
    Bounds,
    CovarianceRoot,
    Iterate,
    LeastSquares,
    covariance_root,
    inspect,
    minimise,
    through_noise,
    upper_triangle,
)

# The curve and the smoothness are fitted in turn, until a smooth's degrees of freedom change by less than this.
_EDF_TOLERANCE = 0.01
# A handful is usual. Any smoothness gives a valid fit, so the last is kept.
_MOST_SMOOTHINGS = 20
# The totals that empty rows are given in turn. The last moves an estimate by at most a thousandth of its error.
_PSEUDO_COUNTS = 10.0 ** np.arange(1, -7, -1)
# Newton's steps for each, of which under ten are usual, and the fall in the deviance that ends them.
_MOST_INNER_STEPS, _LEAST_FALL = 100, 1e-9


def read_family(family: str) -> Family:
    """The curve is the mean itself, so the link is the identity."""
    check_choice("family", family, ("gaussian", "poisson"))
    return as_family(family, "identity")


class Curve(ABC):
    """f(θ) on the fitted rows."""

    may_be_noisy = False
    # A far start can need over a thousand, as in NIST's test problems.
    most_evaluations = 2000

    @property
    @abstractmethod
    def rank_tolerance(self) -> float:
        """Singular values of the scaled Jacobian below this share of the largest are within its own error."""

    @abstractmethod
    def values(self, theta: Array) -> Array:
        """Not finite where θ is not allowed."""

    @abstractmethod
    def jacobian(self, theta: Array) -> Array:
        """A row for each parameter."""

    def scalings(self, start: Array) -> list[Array | None]:
        """The step sizes to try in turn: first by their effect on the fit, and then by the sizes of the starts."""
        return [None, np.where(start == 0, 1, np.abs(start)) / 2]


@dataclass(frozen=True, eq=False)
class Observations:
    """The response with its prior weights. `columns` has a row for each coefficient of the background."""

    y: Array
    weights: Array
    family: Family
    columns: Array
    penalty: Array
    offset: Array | float = 0.0

    @classmethod
    def of(cls, y: Array, weights: Array | None, family: Family) -> "Observations":
        weights = np.ones(len(y)) if weights is None else weights
        family = family if family.is_normal else CurveCounts(resolution=float(1 / weights.sum()))
        return cls(y, weights, family, columns=np.empty((0, len(y))), penalty=np.empty(0))

    @property
    def are_counts(self) -> bool:
        return not self.family.is_normal

    def over(self, background: Background | None) -> "Observations":
        if background is None:
            return self
        return replace(self, columns=background.columns, penalty=background.solution.penalty, offset=background.offset)

    def widened(self, bounds: Bounds) -> Bounds:
        """Those of θ, followed by none for the background."""
        free = np.full(len(self.columns), np.inf)
        return np.append(bounds[0], -free), np.append(bounds[1], free)

    @property
    def first_weights(self) -> Array:
        """Before there is a fit, a count stands in for its own variance."""
        return self.weights / (self.y + 1) if self.are_counts else self.weights

    def fisher_weights(self, mean: Array) -> Array:
        if not self.are_counts:
            return self.weights
        return np.divide(self.weights, mean, out=np.zeros(len(mean)), where=mean > 1e-290)

    def information(self, mean: Array) -> Array:
        """The Fisher weights for standard errors, which stay finite where no count is expected."""
        return self.fisher_weights(self.family.moments(self.y, mean, mean).variance)

    def deviance_residuals(self, mean: Array) -> Array:
        """With the sign of μ - y. Not finite where a count is impossible."""
        if not self.are_counts:
            return np.sqrt(self.weights) * (mean - self.y)
        # In terms of the relative error, as the usual form cancels where μ is near y.
        relative = np.divide(mean - self.y, self.y, out=np.zeros(len(mean)), where=self.y > 0)
        halves = np.where(self.y > 0, self.y * (relative - special.log1p(relative)), mean)
        return np.copysign(np.sqrt(2 * self.weights * halves), mean - self.y)


class Projected(LeastSquares):
    """Weighted least squares in θ alone."""

    def __init__(self, curve: Curve, data: Observations) -> None:
        self._curve, self._root_weights = curve, np.sqrt(data.first_weights)
        self._y, self.most_evaluations = data.y - data.offset, curve.most_evaluations
        self._projector = Projector(data.columns * self._root_weights, data.penalty)
        self.rows = len(self._y) - len(data.columns)
        self.magnitude = float(np.linalg.norm(self._y * self._root_weights))

    def _weighted(self, theta: Array) -> Array:
        return (self._curve.values(theta) - self._y) * self._root_weights

    def residuals(self, theta: Array) -> Array:
        return self._projector.residualised(self._weighted(theta))

    def triangle(self, theta: Array) -> Array:
        slopes = self._projector.residualised(self._curve.jacobian(theta) * self._root_weights)
        return upper_triangle(np.vstack([self.residuals(theta), slopes]))

    def coefficients(self, theta: Array) -> Array:
        return self._projector.coefficients(-self._weighted(theta))


class Joint(LeastSquares):
    """The penalised deviance in θ followed by b."""

    def __init__(self, curve: Curve, data: Observations, size: int) -> None:
        self._curve, self._data, self._size = curve, data, size
        self.most_evaluations = curve.most_evaluations
        self._penalty_rows = np.vstack([np.zeros((size, np.count_nonzero(data.penalty))), penalty_rows(data.penalty)])
        self.rows, self.magnitude = len(data.y), float(np.linalg.norm(data.y * np.sqrt(data.first_weights)))

    def mean(self, whole: Array) -> Array:
        return self._curve.values(whole[: self._size]) + whole[self._size :] @ self._data.columns + self._data.offset

    def residuals(self, theta: Array) -> Array:
        return np.append(self._data.deviance_residuals(self.mean(theta)), theta @ self._penalty_rows)

    def _jacobian(self, whole: Array, factors: Array) -> Array:
        slopes = np.vstack([self._curve.jacobian(whole[: self._size]), self._data.columns])
        return np.hstack([slopes * factors, self._penalty_rows])

    def triangle(self, theta: Array) -> Array:
        data, mean = self._data, self.mean(theta)
        weights, residuals = data.fisher_weights(mean), data.deviance_residuals(mean)
        # A residual's slope in μ is the score over the residual, which tends to the root of the Fisher weight.
        is_apart = np.abs(mean - data.y) > 1e-6 * np.abs(mean)
        factors = np.divide(weights * (mean - data.y), residuals, out=np.sqrt(weights), where=is_apart)
        return upper_triangle(
            np.vstack([np.append(residuals, theta @ self._penalty_rows), self._jacobian(theta, factors)])
        )

    def errors(self, whole: Array, mean: Array) -> CovarianceRoot:
        factor = upper_triangle(self._jacobian(whole, np.sqrt(self._data.information(mean))))
        return covariance_root(factor, self._curve.rank_tolerance)


class Observed(Joint):
    """For counts that are all positive, with the observed information y / μ² in place of the expected."""

    def triangle(self, theta: Array) -> Array:
        data, mean = self._data, self.mean(theta)
        residuals = np.append(np.sqrt(data.weights / data.y) * (mean - data.y), theta @ self._penalty_rows)
        return upper_triangle(np.vstack([residuals, self._jacobian(theta, np.sqrt(data.weights * data.y) / mean)]))


class Estimate(NamedTuple):
    """`errors` and `is_moving` run over θ and then the `coefficients` of the background.

    The square of `norm` is the penalised deviance.
    """

    theta: Array
    coefficients: Array
    mean: Array
    deviance: float
    errors: CovarianceRoot
    is_moving: Array
    norm: float

    @property
    def succeeded(self) -> bool:
        return self.errors.has_full_rank and not self.is_moving.any()


def fit_curve(curve: Curve, data: Observations, start: Array, bounds: Bounds) -> Estimate:
    """The first fit that succeeds and that no other has beaten; or else the best failure."""
    failures: list[Estimate] = []
    for scales in curve.scalings(start):
        found, rounding = _descended(curve, data, start, bounds, scales)
        to_beat = found.norm * (1 - 1e-6) - rounding
        if found.succeeded and not any(other.norm < to_beat for other in failures):
            return found
        failures.append(found)
    return min(failures, key=lambda failure: failure.norm)


class FittedCurve(NamedTuple):
    estimate: Estimate
    curve: Curve
    background: Background


def fit_over(curve: Curve, data: Observations, start: Array, bounds: Bounds, background: Background) -> FittedCurve:
    stiff = background.stiffened()
    found, chosen = with_smoothness(fit_curve(curve, data.over(stiff), start, bounds), curve, data, bounds, stiff)
    return FittedCurve(estimate=found, curve=curve, background=chosen)


def with_smoothness(
    found: Estimate, curve: Curve, data: Observations, bounds: Bounds, background: Background
) -> tuple[Estimate, Background]:
    """Choose the background's smoothness by REML on what the curve leaves, and fit the curve again, in turn."""
    edf = np.inf
    for _ in range(_MOST_SMOOTHINGS if background.solution.estimates_smoothness else 0):
        if not np.isfinite(found.deviance):
            break
        chosen = background.refitted(data.y - curve.values(found.theta), data.information(found.mean))
        if abs(chosen.solution.total_edf - edf) < _EDF_TOLERANCE:
            break
        background, edf = chosen, chosen.solution.total_edf
        found = fit_curve(curve, data.over(background), found.theta, bounds)
    return found, background


def _descended(
    curve: Curve, data: Observations, start: Array, bounds: Bounds, scales: Array | None
) -> tuple[Estimate, float]:
    """The fit, and the rounding error of its norm."""

    def solved(problem: LeastSquares, first: Array, limits: Bounds, sizes: Array | None) -> Iterate:
        point = minimise(problem, first, limits, sizes)
        return through_noise(problem, point, limits) if curve.may_be_noisy else point

    projected, joint = Projected(curve, data), Joint(curve, data, len(start))
    point = solved(projected, start, bounds, scales)
    whole = np.append(point.theta, projected.coefficients(point.theta))
    if isinstance(data.family, CurveCounts):
        others = np.append(start, projected.coefficients(start))
        first = _possible_start(joint, data, [whole, others])
        point = solved(joint, first, data.widened(bounds), None)
        # Where the mean reaches zero its weight is infinite, so the steps stop there, at the maximum or not.
        is_in_doubt = not point.converged or data.family.is_nothing(joint.mean(point.theta)).any()
        if is_in_doubt and not data.y.all() and (inside := _from_inside(curve, data, first, bounds)):
            is_better = joint.norm(inside.theta) ** 2 < point.norm**2 - NO_COUNT
            point = inside if is_better or not point.converged else point
        whole = point.theta
    is_moving = np.zeros(len(whole), bool)
    if not point.converged:
        is_moving[: len(point.theta)] = point.is_moving
    return estimate_at(curve, data, whole[: len(start)], whole[len(start) :], is_moving), point.rounding


def _from_inside(curve: Curve, data: Observations, whole: Array, bounds: Bounds) -> Iterate | None:
    """The fit of counts whose mean reaches zero, by an interior-point method (Fiacco and McCormick 1968).

    A small count in each empty row is a logarithmic barrier, which keeps the mean positive as it is taken away.
    """
    size, bounds = len(bounds[0]), data.widened(bounds)
    for total in _PSEUDO_COUNTS:
        problem = Observed(curve, replace(data, y=np.where(data.y > 0, data.y, total / data.weights.sum())), size)
        if problem.norm(whole) == np.inf:
            return None
        for _ in range(_MOST_INNER_STEPS):
            point = inspect(problem, whole, bounds)
            fall = float(np.square(point.triangle[:, 1:] @ point.step).sum())
            if fall < _LEAST_FALL or (lower := halved(partial(_lower, problem, point, bounds))) is None:
                break
            whole = lower
    point = point._replace(offset=np.sqrt(fall))
    return point if point.converged else None


def _lower(problem: LeastSquares, point: Iterate, bounds: Bounds, share: float) -> Array | None:
    theta = (point.theta + share * point.step).clip(*bounds)
    return theta if problem.norm(theta) < problem.norm(point.theta) else None


def estimate_at(curve: Curve, data: Observations, theta: Array, coefficients: Array, is_moving: Array) -> Estimate:
    joint, whole = Joint(curve, data, len(theta)), np.append(theta, coefficients)
    mean = joint.mean(whole)
    deviance = float(np.square(data.deviance_residuals(mean)).sum())
    return Estimate(
        theta=theta,
        coefficients=coefficients,
        mean=mean,
        deviance=deviance,
        errors=joint.errors(whole, mean),
        is_moving=is_moving,
        norm=float(np.sqrt(deviance + data.penalty @ coefficients**2)),
    )


def _possible_start(joint: Joint, data: Observations, starts: list[Array]) -> Array:
    """Least squares can leave an expected count below zero. If so, the background is raised until none is."""
    level = Projector(data.columns, data.penalty).coefficients(np.ones(len(data.y)))
    for start in starts:
        raised = start.copy()
        raised[len(start) - len(level) :] += level * (0.1 * data.y.mean() - joint.mean(start).min())
        for trial in (start, raised):
            if joint.norm(trial) < np.inf:
                return trial
    raise DataError(
        "With family='poisson' the formula is the expected count, and at the start it is negative, or zero where "
        "there are counts. Give other starting values, or add a constant background."
    )
