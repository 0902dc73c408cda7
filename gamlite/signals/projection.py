"""Variable projection (Golub and Pereyra 1973): minimise |y - Bb - Φ(θ)a|² over θ alone.

For each θ, the background's coefficients b and the areas a come from linear least squares, so that r = (I - P)y.
The Jacobian is Kaufman's (1975), -(I - P)(∂Φ/∂θ)a, which gives the exact gradient.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gamlite.arrays import Array
from gamlite.linalg.dense import square_root
from gamlite.profiles import SHAPES
from gamlite.runtime import ordered_map, total
from gamlite.signals.background import Projector
from gamlite.signals.least_squares import Bounds, LeastSquares, upper_triangle
from gamlite.signals.peak_set import PeakSet

# Values in one piece of the peaks' columns, few enough that the shapes' temporaries stay in cache.
_CHUNK_VALUES = 2**15
# No peak may leave the data by more than this many ranges, or be wider than that.
_FARTHEST = 20


@dataclass(frozen=True, eq=False)
class Signal:
    """A signal in the order of x. `y` and the background in `projector` are multiplied by `root_weights`."""

    x: Array
    y: Array
    root_weights: Array
    projector: Projector

    @property
    def background(self) -> Array:
        return self.projector.columns

    @cached_property
    def target(self) -> Array:
        """What the background leaves of y."""
        return self.projector.residualised(self._levelled)

    @cached_property
    def _levelled(self) -> Array:
        """y less the unpenalised part of the background. A large offset would leave rounding errors along that."""
        own = self.projector
        return (own.unpenalised() if own.is_penalised else own).residualised(self.y)

    def binned(self, most: int) -> "Signal":
        """Weighted means over runs of rows."""
        if len(self.x) <= most:
            return self
        starts = np.arange(0, len(self.x), -(-len(self.x) // most))
        roots = np.sqrt(np.add.reduceat(self.root_weights**2, starts))
        x, y, background = (
            np.add.reduceat(values * self.root_weights, starts, axis=-1) / roots
            for values in ((self.x - self.x[0]) * self.root_weights, self._levelled, self.background)
        )
        return Signal(self.x[0] + x / roots, y, roots, Projector(background, self.projector.penalty))


def is_white(residuals: Array) -> bool:
    """Whether neighbours are correlated by under three standard errors. If so, no other minimum can be much lower."""
    return bool(residuals[1:] @ residuals[:-1] <= 3 * (residuals @ residuals) / np.sqrt(len(residuals)))


def is_plausible(centres: Array, widths: Array, low: float, high: float) -> bool:
    """Whether peaks are near data with this range, and neither far wider than it nor narrower than rounding."""
    widths, distances = widths / (high - low), np.abs(centres - low) / (high - low)
    return bool((widths > 1e-14).all() and (widths < _FARTHEST).all() and (distances < _FARTHEST).all())


class LinearPart(NamedTuple):
    """`profiles` are the peaks' own; `columns` are weighted, and lack what the background can fit."""

    profiles: Array
    columns: Array
    inverse_gram: Array
    areas: Array
    residuals: Array

    @property
    def squares(self) -> float:
        return float(self.residuals @ self.residuals)


def _chunks(signal: Signal, peak_set: PeakSet) -> list[slice]:
    # A shape whose width is solved for has a cost for each call, which more pieces would multiply.
    is_solved = any(SHAPES[group.shape].is_solved for group in peak_set.groups)
    size = max(_CHUNK_VALUES * (16 if is_solved else 1) // peak_set.count, 512)
    return [slice(start, start + size) for start in range(0, len(signal.x), size)]


def project(signal: Signal, peak_set: PeakSet) -> LinearPart:
    profiles = np.concatenate([peak_set.columns(signal.x[rows]) for rows in _chunks(signal, peak_set)], axis=1)
    return solve_areas(signal, profiles)


def solve_areas(signal: Signal, profiles: Array) -> LinearPart:
    """By the normal equations with a step of refinement. Directions that they cannot resolve are left out."""
    columns = signal.projector.residualised(profiles * signal.root_weights)
    gram = columns @ columns.T
    lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    scales = np.outer(lengths, lengths)
    # The normal equations square the condition number, so smaller eigenvalues are rounding errors.
    inverse = np.linalg.pinv(gram / scales, rcond=1e-13, hermitian=True) / scales
    areas = inverse @ (columns @ signal.target)
    areas += inverse @ (columns @ (signal.target - areas @ columns))
    return LinearPart(profiles, columns, inverse, areas, signal.target - areas @ columns)


class Projection(LeastSquares):
    """θ has the centres, the logs of the widths, and 1 / (1 + p) for a shape's parameter that may be infinite:
    a Gaussian is then a finite step from a Pearson curve."""

    def __init__(self, signal: Signal, peak_set: PeakSet, most_evaluations: int) -> None:
        self.signal, self._peak_set, self.most_evaluations = signal, peak_set, most_evaluations
        self.rows = len(signal.x) - len(signal.background) - peak_set.count
        self.magnitude = float(np.linalg.norm(signal.y))
        kinds = np.array(peak_set.kinds())
        own = [
            SHAPES[peak_set.groups[slot.group].shape].parameters.get(k)
            for slot, k in zip(peak_set.slots, kinds, strict=True)
        ]
        self._is_width, self._is_centre = kinds == "fwhm", kinds == "center"
        self._is_inverted = np.array([p is not None and p.low > -np.inf and p.high == np.inf for p in own])
        self._limits = np.array([(-np.inf, np.inf) if p is None else p.searched for p in own]).T
        self._last: tuple[Array, LinearPart] | None = None

    def _transformed(self, free: Array) -> Array:
        return np.select([self._is_width, self._is_inverted], [np.log(free.clip(0)), 1 / (1 + free)], free)

    @property
    def bounds(self) -> Bounds:
        low, high = np.sort(self._transformed(self._limits), axis=0)
        return low, high

    @property
    def start(self) -> Array:
        return self._transformed(self._peak_set.free().clip(*self._limits))

    @property
    def scales(self) -> Array:
        """A centre moves by half its peak's width as readily as a width changes by half."""
        widths = self._peak_set.row(1)
        return np.where(self._is_centre, [widths[peaks].min() for peaks in self._peak_set.owners()], 1.0) / 2

    def peak_set(self, theta: Array) -> PeakSet:
        free = np.select([self._is_width, self._is_inverted], [np.exp(theta), 1 / theta - 1], theta)
        for limit in self._limits:
            free = np.where(theta == self._transformed(limit), limit, free)
        return self._peak_set.with_free(free)

    def _projected(self, theta: Array) -> LinearPart:
        if self._last is None or not np.array_equal(self._last[0], theta):
            self._last = theta.copy(), project(self.signal, self.peak_set(theta))
        return self._last[1]

    def residuals(self, theta: Array) -> Array:
        x = self.signal.x
        centres, widths = theta[self._is_centre], np.exp(theta[self._is_width])
        if not (np.isfinite(theta).all() and is_plausible(centres, widths, x[0], x[-1])):
            return np.full(len(x), np.inf)
        return self._projected(theta).residuals

    def triangle(self, theta: Array) -> Array:
        """From J'J, which costs the steps some accuracy, and the optimum none: the gradient is exact."""
        signal, peak_set, found = self.signal, self.peak_set(theta), self._projected(theta)
        projector, columns, residuals = signal.projector, found.columns, found.residuals
        if projector.is_penalised:
            # The slopes below are not residualised. Only a true projection makes that needless.
            columns, residuals = projector.residualised(columns), projector.residualised(residuals)

        def sums(rows: slice) -> tuple[Array, ...]:
            slopes = peak_set.slopes(signal.x[rows], found.profiles[:, rows], found.areas)
            slopes *= signal.root_weights[rows]
            others = (slopes, projector.basis[:, rows], columns[:, rows], residuals[rows])
            return tuple(other @ slopes.T for other in others)

        gram, with_background, with_peaks, with_residuals = total(ordered_map(sums, _chunks(signal, peak_set)))
        whole = np.empty((len(theta) + 1, len(theta) + 1))
        whole[1:, 1:] = gram - with_background.T @ with_background - with_peaks.T @ found.inverse_gram @ with_peaks
        # What the subtraction leaves is uncertain by this much. Adding it keeps the matrix positive definite.
        whole[1:, 1:] += np.diag(1e-14 * gram.diagonal())
        whole[0, 0], whole[0, 1:], whole[1:, 0] = found.squares, -with_residuals, -with_residuals
        out = upper_triangle(square_root(whole))
        out[0] = whole[0] / (np.sqrt(found.squares) or 1)
        out[:, 1:] *= np.select([self._is_width, self._is_inverted], [np.exp(theta), -(theta**-2)], 1.0)
        return out
