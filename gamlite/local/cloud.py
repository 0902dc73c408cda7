"""The predictors of a local regression: their distinct points, and the neighbourhood of any target."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import Snapshot
from gamlite.data.table import Table
from gamlite.errors import DataError, FormulaError
from gamlite.formula.evaluate import numbers
from gamlite.formula.syntax import Node
from gamlite.formula.variable import Variable, constant_error, number, whole
from gamlite.local import kernels
from gamlite.runtime import ordered_map
from gamlite.state import Record, Saved, State, require

MOST_PREDICTORS = 4
# Pairs of a target and a point in one call to a kernel: a few milliseconds' work.
_PAIRS_AT_A_TIME = 2**19
# The two ends of a neighbourhood, in radii from its target, with room for the points on its edge.
_REACH = np.array([[-1.0], [1.0]]) * (1 + 2 * kernels.EDGE)


@dataclass(frozen=True, eq=False)
class Window(Saved):
    """How a local regression sees rows: as the points (inputs - origin) / scale, with this span and degree."""

    kind = "local.window"
    inputs: tuple[Node, ...]
    origin: Array
    scale: Array
    span: float
    degree: int

    @classmethod
    def learn(cls, xs: Sequence[Variable], span: object, degree: object) -> "Window":
        """Several predictors are scaled by their sd, after trimming 10% from each end, as in R."""
        if not 1 <= len(xs) <= MOST_PREDICTORS:
            raise FormulaError(f"local regression takes 1 to {MOST_PREDICTORS} predictors, not {len(xs)}.")
        if not isinstance(source := xs[0].source, Snapshot):
            raise DataError("local regression needs all rows in memory. For data in chunks, use s(x) or te(x, z).")
        if not (share := number("span", span)) > 0:
            raise FormulaError(f"span must be positive, not {share:g}.")
        origin, scale = np.empty(len(xs)), np.empty(len(xs))
        for axis, x in enumerate(xs):
            values = numbers(x.node, source.table)
            low, high = values.min(), values.max()
            if low == high:
                raise constant_error(x)
            origin[axis], scale[axis] = min(max(0, low), high), high - low
            if len(xs) > 1:
                shares, trimmed = np.sort((values - low) / (high - low)), -(-len(values) // 10)
                middle = shares[trimmed:-trimmed]
                scale[axis] *= (middle if len(middle) and middle[0] < middle[-1] else shares).std()
        return cls(tuple(x.node for x in xs), origin, scale, share, whole("degree", degree, least=0, most=2))

    def points(self, table: Table) -> Array:
        return (np.array([numbers(node, table) for node in self.inputs]) - self.origin[:, None]) / self.scale[:, None]

    @property
    def monomials(self) -> list[tuple[int, ...]]:
        """Each as the axes that it multiplies, from the constant up."""
        axes = range(len(self.inputs))
        return [term for degree in range(self.degree + 1) for term in combinations_with_replacement(axes, degree)]

    @cached_property
    def recipe(self) -> Array:
        terms = self.monomials
        return np.array([(0, 0), *((terms.index(term[:-1]), term[-1]) for term in terms[1:])], np.intp)

    def state(self) -> State:
        return {
            "inputs": self.inputs,
            "origin": self.origin,
            "scale": self.scale,
            "span": self.span,
            "degree": self.degree,
        }

    @classmethod
    def restore(cls, saved: Record) -> Self:
        inputs, span, degree = saved.many("inputs", Node), saved.take("span", float), saved.take("degree", int)
        origin, scale = saved.array("origin", len(inputs)), saved.array("scale", len(inputs))
        require(1 <= len(inputs) <= MOST_PREDICTORS and 0 <= degree <= 2)
        require(
            np.isfinite([*origin, *scale, span]).all() and min(span, *scale) > 0, "a scale or the span is impossible"
        )
        return cls(inputs, origin, scale, span, degree)


class Estimates(NamedTuple):
    """At each target: the fit; the weight that a row there has in it, per unit of its own prior weight;
    the fit's variance at unit dispersion; and the sum of squares of all rows' weights in it."""

    fit: Array
    self_weight: Array
    variance: Array
    squares: Array


@dataclass(frozen=True, eq=False)
class Polynomials(Saved):
    """The local polynomials of some targets, which say how any row bears on each one's fit."""

    kind = "local.polynomials"
    window: Window
    targets: Array
    radii: Array
    centres: Array
    coefficients: Array

    def influences(self, table: Table) -> Array:
        """A row for each target. Times a fitted row's weight, an entry is that row's share in the target's fit."""
        out = np.empty((len(self.targets), table.n))
        given = self.targets, self.radii, self.centres, self.coefficients
        kernels.influences(self.window.points(table), self.window.recipe, *given, out)
        return out

    def state(self) -> State:
        return {
            "window": self.window,
            "targets": self.targets,
            "radii": self.radii,
            "centres": self.centres,
            "coefficients": self.coefficients,
        }

    @classmethod
    def restore(cls, saved: Record) -> Self:
        window = saved.take("window", Window)
        targets = saved.array("targets", None, len(window.inputs))
        radii, centres = saved.array("radii", len(targets)), saved.array("centres", *targets.shape)
        return cls(window, targets, radii, centres, saved.array("coefficients", len(targets), len(window.recipe)))


@dataclass(frozen=True, eq=False)
class Cloud:
    """The fitted rows as distinct points, which are columns in sorted order. `counts` has each one's rows."""

    window: Window
    points: Array
    counts: Array

    @classmethod
    def of(cls, window: Window, table: Table) -> tuple["Cloud", Array]:
        """The cloud, and the number of each row's point."""
        rows = window.points(table)
        order = rows[0].argsort() if len(rows) == 1 else np.lexsort(rows[::-1])
        rows = rows.take(order, axis=1)
        codes, counts = np.empty(table.n, np.intp), np.zeros(table.n, np.intp)
        size = kernels.merge_ties(rows, order, codes, counts)
        cloud = cls(window, np.ascontiguousarray(rows[:, :size]), counts[:size])
        if cloud.neighbours < (least := len(window.recipe) + 2):
            raise span_error(window, table.n, f"a neighbourhood holds {cloud.neighbours}, and needs {least}")
        return cloud, codes

    @property
    def size(self) -> int:
        return self.points.shape[1]

    @cached_property
    def rows(self) -> Array:
        return self.points if self.counts.max() == 1 else self.points.repeat(self.counts, axis=1)

    @cached_property
    def neighbours(self) -> int:
        return min(int(self.rows.shape[1] * self.window.span + 1e-5), self.rows.shape[1])

    def sums(self, codes: Array, weights: Array | None, y: Array) -> Array:
        """Σ w, Σ w y and Σ w² at each point."""
        if weights is None:
            return np.array([self.counts, np.bincount(codes, y), self.counts])
        return np.array([np.bincount(codes, values) for values in (weights, weights * y, weights**2)])

    @cached_property
    def _handovers(self) -> Array:
        """On a line, a neighbourhood moves on by one row at each of these targets."""
        (x,) = self.rows
        return (x[: len(x) - self.neighbours] + x[self.neighbours :]) / 2

    def kinks(self) -> Array:
        """On a line, where the fit is not smooth: at each row, and where another row becomes the farthest."""
        (x,), last = self.rows, self.neighbours - 1
        return np.unique(np.concatenate([self.points[0], self._handovers, (x[: len(x) - last] + x[last:]) / 2]))

    def _radii(self, targets: Array) -> Array:
        """The distance to the farthest neighbour. A span above 1 stretches it as in R."""
        if len(self.points) == 1:
            x, target = self.rows[0], targets[:, 0]
            first = self._handovers.searchsorted(target)
            radii = np.maximum(target - x[first], x[first + (self.neighbours - 1)] - target)
        else:
            from scipy.spatial.distance import cdist

            squares = cdist(targets, self.rows.T, "sqeuclidean")
            squares.partition(self.neighbours - 1, axis=1)
            radii = np.sqrt(squares[:, self.neighbours - 1])
        return radii * max(self.window.span, 1) ** 0.5

    def fit(self, sums: Array, targets: Array) -> tuple[Polynomials, Estimates]:
        """The definition itself, at targets that are columns."""
        targets, recipe = np.ascontiguousarray(targets.T), self.window.recipe
        count = len(targets)
        found = Polynomials(
            self.window, targets, np.empty(count), np.empty(targets.shape), np.empty((count, len(recipe)))
        )
        out = np.empty((count, len(Estimates._fields)))
        fit = kernels.fit_on_line if len(self.points) == 1 else kernels.fit_locally

        def fit_some(some: slice) -> None:
            found.radii[some] = self._radii(targets[some])
            # Each end is sought in turn, as a search of rising values starts where the last one ended.
            ends = np.nextafter(targets[some, 0] + found.radii[some] * _REACH, _REACH * np.inf)
            ranges = self.points[0].searchsorted(ends)
            results = found.radii[some], found.centres[some], found.coefficients[some], out[some]
            fit(self.points, sums, recipe, targets[some], ranges, *results)

        pairs = min(self.neighbours, self.size) if len(self.points) == 1 else self.rows.shape[1]
        step = max(_PAIRS_AT_A_TIME // pairs, 1)
        list(ordered_map(fit_some, [slice(start, start + step) for start in range(0, count, step)]))
        return found, Estimates(*out.T)


def span_error(window: Window, n: int, reason: str) -> DataError:
    return DataError(
        f"span={window.span:g} is too small for degree {window.degree} on {n:,} rows: {reason}. "
        "Use a larger span, a lower degree or more rows."
    )
