"""Non-linear least squares: minimise |r(θ)|² within bounds, by SciPy's trust-region method.

Near θ the problem is |r + Jd|², which depends only on the triangle R of [r J] = QR. SciPy is given that triangle,
so its work does not grow with the rows. Convergence is judged here and not by SciPy's flags: by the relative
offset of Bates and Watts (1981), the length in standard errors of the Gauss-Newton step that is left.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from gamlite.arrays import EPSILON, Array
from gamlite.linalg.dense import row_squares

Bounds = tuple[Array, Array]

# Relative offsets. The target gives estimates to 1e-7 standard errors; Bates and Watts accept about 1e-3.
_TARGET_OFFSET = 1e-7
_CONVERGED_OFFSET = 2e-3
# A function with a solver inside is too rough for that. A tenth of a standard error changes no conclusion.
_NOISY_OFFSET = 0.1
# Gauss-Newton converges linearly: 30 steps cover the range between those offsets at a rate of 0.7.
_MOST_FULL_STEPS = 30
# Each round moves along one set of kinks. A fit that needs more is reported as not converged.
_MOST_ROUNDS = 6


class LeastSquares(ABC):
    """A sum of squares to minimise. Its residual degrees of freedom are `rows` less the length of θ.

    Rounding errors in the residuals scale with `magnitude`.
    """

    rows: int
    magnitude: float
    most_evaluations: int

    @abstractmethod
    def residuals(self, theta: Array) -> Array:
        """Weighted; not finite where θ is not allowed."""

    @abstractmethod
    def triangle(self, theta: Array) -> Array:
        """R of [r J], with R[0, 0] = |r|."""

    def norm(self, theta: Array) -> float:
        length = float(np.linalg.norm(self.residuals(theta)))
        return length if np.isfinite(length) else np.inf


class Iterate(NamedTuple):
    """`step` is the Gauss-Newton step within the bounds, and `offset` its length in standard errors."""

    theta: Array
    triangle: Array
    step: Array
    offset: float
    rounding: float
    allowed_offset: float = _CONVERGED_OFFSET

    @property
    def norm(self) -> float:
        return float(self.triangle[0, 0])

    @property
    def converged(self) -> bool:
        return self.offset <= self.allowed_offset

    @property
    def is_moving(self) -> Array:
        """The parameters that the step left would change the most."""
        moves = np.abs(self.step) * column_norms(self.triangle[:, 1:])
        return moves >= 0.1 * moves.max()


def column_norms(matrix: Array) -> Array:
    """With 1 for a column of zeros, so that they can divide."""
    lengths = np.hypot.reduce(matrix, axis=0)
    return np.where(lengths > 1e-290, lengths, 1.0)


def upper_triangle(rows: Array) -> Array:
    """The square R of the QR factorisation of `rows.T`, with R[0, 0] positive. `rows` is overwritten."""
    size = len(rows)
    out = np.zeros((size, size))
    factored = lapack.dgeqrt(min(16, *rows.shape), rows.T, overwrite_a=True)[0]
    out[: len(factored)] = np.triu(factored[:size])
    return -out if out[0, 0] < 0 else out


def descend(problem: LeastSquares, start: Array, bounds: Bounds, scales: Array | None, tolerance: float) -> Array:
    """One run of SciPy's method, until a step gains less than this share of the sum of squares.

    The first step is at most one of `scales`. Without them the Jacobian sets the scales, and the first step
    changes the fit by at most the residuals' length. Either way, units and origins make no difference.
    """
    from scipy.optimize import least_squares

    first = problem.triangle(start)
    length, size = first[0, 0], len(start)
    if not (length > 0 and first[0, 1:].any()):
        return start
    units = length / column_norms(first[:, 1:]) if scales is None else scales
    # SciPy's first radius is the length of its starting vector.
    origin = np.full(size, size**-0.5)

    def theta(z: Array) -> Array:
        return np.clip(start + units * (z - origin), *bounds)

    def residuals(z: Array) -> Array:
        # SciPy first moves a start off its bounds by 1e-10, which may cross the edge of the model's domain.
        norm = problem.norm(theta(z))
        return np.append(1.0 if norm == np.inf and is_start(z) else norm / length, np.zeros(size))

    def is_start(z: Array) -> bool:
        return bool(np.abs(z - origin).max() < 1e-9)

    def jacobian(z: Array) -> Array:
        return (first if is_start(z) else problem.triangle(theta(z)))[:, 1:] * (units / length)

    found = least_squares(
        residuals,
        origin,
        jacobian,
        tuple(origin + (bound - start) / units for bound in bounds),
        x_scale="jac" if scales is None else 1.0,
        ftol=tolerance,
        xtol=1e-14,
        gtol=None,
        max_nfev=problem.most_evaluations,
    )
    return start if is_start(found.x) and problem.norm(theta(found.x)) == np.inf else theta(found.x)


def inspect(problem: LeastSquares, theta: Array, bounds: Bounds) -> Iterate:
    """The Gauss-Newton step from θ, by bounded linear least squares, and its relative offset."""
    from scipy.optimize import lsq_linear

    triangle = problem.triangle(theta)
    length, lengths = triangle[0, 0], column_norms(triangle[:, 1:])
    rounding = 8 * EPSILON * (problem.magnitude + np.abs(theta) @ np.hypot.reduce(triangle[:, 1:], axis=0))
    # A parameter that has run away must not excuse a poor fit as rounding.
    rounding = min(rounding, 0.01 * problem.magnitude)
    if not length:
        return Iterate(theta, triangle, np.zeros(len(theta)), 0.0, rounding)
    units = length / lengths
    room = tuple((bound - theta) / units for bound in bounds)
    found = lsq_linear(triangle[:, 1:] / lengths, -triangle[:, 0] / length, room, method="bvls", tol=1e-14)
    step = np.choose(found.active_mask.astype(int) + 1, [bounds[0] - theta, units * found.x, bounds[1] - theta])
    # Where the data lie on the curve, the standard errors are themselves rounding errors.
    error = max(length / np.sqrt(max(problem.rows - len(theta), 1)), rounding / _CONVERGED_OFFSET)
    return Iterate(theta, triangle, step, float(np.linalg.norm(triangle[:, 1:] @ step) / error), rounding)


def _gauss_newton(problem: LeastSquares, theta: Array, bounds: Bounds) -> Iterate:
    """Full steps, while each leaves a shorter one. They go on where the sum of squares is too flat to compare,
    and land exactly on a bound, which SciPy only approaches."""
    point = inspect(problem, theta, bounds)
    for _ in range(_MOST_FULL_STEPS):
        theta = point.theta + point.step
        for bound in bounds:
            theta = np.where(point.step == bound - point.theta, bound, theta)
        theta = theta.clip(*bounds)
        if not problem.norm(theta) <= point.norm * (1 + 1e-12) + point.rounding:
            break
        is_done = point.offset < _TARGET_OFFSET
        after = inspect(problem, theta, bounds)
        if not after.offset <= max(point.offset, _TARGET_OFFSET):
            break
        point = after
        reaches_bound = np.isin(point.theta + point.step, bounds).any()
        if is_done or (point.offset < _TARGET_OFFSET and not reaches_bound):
            break
    return point


def minimise(problem: LeastSquares, start: Array, bounds: Bounds, scales: Array | None = None) -> Iterate:
    """The best point reached, converged or not."""
    point = _gauss_newton(problem, descend(problem, start, bounds, scales, 1e-12), bounds)
    for _ in range(_MOST_ROUNDS):
        if point.converged:
            break
        # A corner or an edge in one parameter stalls them all. Let the others move along it.
        below, above = _kinks(problem, point, bounds)
        if not (below | above).any():
            break
        before = point
        inner = np.where(below, point.theta, bounds[0]), np.where(above, point.theta, bounds[1])
        if not (inner[0] < inner[1]).all():
            break
        along = _gauss_newton(problem, descend(problem, point.theta, inner, scales, 1e-12), inner)
        sides = 1 * (above & (along.theta == inner[1])) - (below & (along.theta == inner[0]))
        if along.converged and _is_minimum_at_kink(problem, along, sides):
            return along
        point = _gauss_newton(problem, descend(problem, along.theta, bounds, scales, 1e-12), bounds)
        if point.norm >= before.norm:
            break
    return point


def least_norm(problem: LeastSquares, start: Array, bounds: Bounds) -> tuple[Array, float]:
    """A point near the minimum, and the least norm, from a start so near that one or two full steps usually do."""
    theta = start
    for _ in range(_MOST_ROUNDS):
        point = inspect(problem, theta, bounds)
        theta = (theta + point.step).clip(*bounds)
        if not (norm := problem.norm(theta)) <= point.norm + point.rounding:
            break
        # The sum of squares errs by the square of the offset that is left.
        if point.offset < _CONVERGED_OFFSET / 2:
            return theta, norm
    theta = minimise(problem, start, bounds).theta
    return theta, problem.norm(theta)


def through_noise(problem: LeastSquares, point: Iterate, bounds: Bounds) -> Iterate:
    """Where noise in the function hides the last gains in the sum of squares, full steps are judged by the offset."""
    if point.converged:
        return point
    best, variance = point, point.norm**2 / max(problem.rows - len(point.theta), 1)
    for _ in range(_MOST_ROUNDS):
        theta = (point.theta + point.step).clip(*bounds)
        # A rise of one variance is that of a step of one standard error.
        if not problem.norm(theta) ** 2 < best.norm**2 + variance:
            break
        point = inspect(problem, theta, bounds)
        best = min(best, point, key=lambda each: each.offset)
    return best._replace(allowed_offset=_NOISY_OFFSET)


def _small_steps(point: Iterate) -> Array:
    """For each parameter, a change over which a smooth curve is straight."""
    return np.maximum(1e-6 * point.norm / column_norms(point.triangle[:, 1:]), 64 * np.spacing(np.abs(point.theta)))


def _kinks(problem: LeastSquares, point: Iterate, bounds: Bounds) -> tuple[Array, Array]:
    """Which parameters have, just below and just above them, a corner or the edge of the model's domain."""
    here, lengths = problem.residuals(point.theta), column_norms(point.triangle[:, 1:])
    found = np.zeros((2, len(lengths)), bool)
    for j, nudge in enumerate(np.diag(_small_steps(point))):
        if not ((point.theta - nudge >= bounds[0]) & (point.theta + nudge <= bounds[1])).all():
            continue
        changes = np.array([problem.residuals(point.theta + side * nudge) - here for side in (-1, 1)])
        # On the smooth side, the residuals change by just what the Jacobian says.
        ratios = np.sqrt(row_squares(changes)) / (nudge[j] * lengths[j])
        misses = np.nan_to_num(np.abs(ratios - 1), nan=np.inf)
        found[misses.argmax(), j] = misses.min() < 1e-4 and misses.max() > 10 * misses.min() + 1e-6
    return found[0], found[1]


def _is_minimum_at_kink(problem: LeastSquares, point: Iterate, sides: Array) -> bool:
    """Whether the sum of squares rises on the given side (-1 or 1) of each held parameter: a true minimum."""
    nudges = np.diag(sides * _small_steps(point))[sides != 0]
    return all(point.norm < problem.norm(point.theta + nudge) < np.inf for nudge in nudges)


class CovarianceRoot(NamedTuple):
    """(J'J)⁻¹ = `root` `root`', unless some parameters have no effect or are collinear with others."""

    root: Array
    has_no_effect: Array
    is_collinear: Array

    @property
    def has_full_rank(self) -> bool:
        return not (self.has_no_effect | self.is_collinear).any()


def covariance_root(factor: Array, tolerance: float) -> CovarianceRoot:
    """From any matrix with the same J'J. Rank is judged on columns of length 1, so that units do not matter."""
    lengths = column_norms(factor)
    # Below this, squares underflow.
    has_no_effect = np.abs(factor).max(axis=0) < 1e-145
    _, values, vectors = np.linalg.svd(factor / lengths, full_matrices=False)
    lost = np.abs(vectors[values <= tolerance * values[0]]).max(axis=0, initial=0)
    return CovarianceRoot(vectors.T / values / lengths[:, None], has_no_effect, (lost > 1e-3) & ~has_no_effect)
