"""The centres of a radial basis, and the leading eigenvectors to which its weights are confined."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.errors import DataError, FormulaError
from gamlite.formula.variable import Variable, constant_error, constants, distinct_points
from gamlite.linalg.dense import complement

# As in mgcv, more distinct points than this are thinned.
MAX_CENTRES = 2000
DISTANCES_AT_A_TIME = 2**17


def choose_centres(xs: list[Variable], k: int, knots: Any) -> Array:
    """At least k distinct points, as columns: the `knots`, or those of the data, thinned along their sorted order."""
    if knots is not None:
        points = _given(knots, len(xs))
    else:
        points = xs[0].distinct()[None] if len(xs) == 1 else distinct_points(xs)
    for x, values in zip(xs, points, strict=True):
        if values.min() == values.max():
            raise constant_error(x) if knots is None else FormulaError(f"the knots of {x.label!r} are all the same.")
    if (count := points.shape[1]) < k:
        raise DataError(f"k={k} needs as many distinct points, and there are {count}. Lower k.")
    if count <= MAX_CENTRES:
        return points
    edges = np.linspace(0, count, MAX_CENTRES + 1).astype(int)
    return points[:, np.random.default_rng(0).integers(edges[:-1], edges[1:])]


def _given(knots: Any, dimension: int) -> Array:
    lines = [
        constants("knots", line) for line in (knots if isinstance(knots, tuple) or np.ndim(knots) > 1 else [knots])
    ]
    if len(lines) != dimension or len({len(line) for line in lines}) > 1:
        raise FormulaError("knots are points: give a list of one length for each variable, as in knots=list(kx, kz).")
    return np.unique(lines, axis=1)


def powers_below(order: int, dimension: int) -> Array:
    """A row of exponents for each monomial whose degree is less than `order`."""
    return np.array([row for row in product(range(order), repeat=dimension) if sum(row) < order])


def monomials(points: Array, powers: Array) -> Array:
    return np.array([np.prod([x ** int(p) for x, p in zip(points, row, strict=True)], axis=0) for row in powers])


def null_space(conditions: Array) -> Array:
    """By a reflection from the right for each condition. In this basis, "ts" and `sp` are mgcv's."""
    if np.linalg.matrix_rank(conditions) < len(conditions):
        raise DataError("the points lie on a line or a plane. Smooth fewer variables.")
    allowed: Array = np.eye(conditions.shape[1])
    for condition in conditions:
        allowed = allowed @ complement((condition @ allowed)[::-1])[::-1, ::-1]
    return allowed


def leading_eigen(times: Callable[[Array], Array], size: int, k: int) -> tuple[Array, Array]:
    """The k eigenpairs of largest magnitude, of the symmetric matrix that `times` multiplies by."""
    if size < max(4 * k, 40):
        values, vectors = np.linalg.eigh(np.array([times(column) for column in np.eye(size)]))
    else:
        from scipy.sparse.linalg import LinearOperator, eigsh

        start = np.random.default_rng(0).normal(size=size)
        values, vectors = eigsh(LinearOperator((size, size), times, dtype=float), k, v0=start, tol=1e-10)
    leading = np.argsort(-np.abs(values))[:k]
    return values[leading], vectors[:, leading]
