"""Thin plate regression splines ("tp") in one or more variables.

f(x) = Σ δ_i η(|x - x_i|) + a polynomial of degree below m, with the penalty δ'Eδ, where E holds η between
the centres x_i. δ is confined to E's leading k eigenvectors (Wood 2003, *Thin plate regression splines*).
"""

from dataclasses import dataclass
from itertools import product
from math import comb, factorial, gamma, pi
from typing import Any, ClassVar

import numpy as np
from scipy.linalg import null_space

from gamlite.arrays import Array, kernel
from gamlite.data.table import Table
from gamlite.design.blocks import Block, dense_block
from gamlite.errors import DataError, FormulaError
from gamlite.formula.evaluate import numbers
from gamlite.formula.variable import Variable, whole
from gamlite.linalg import cholesky
from gamlite.terms.base import Basis
from gamlite.terms.penalised import Penalised
from gamlite.terms.splines import constant_error

# As in mgcv, more distinct points than this are thinned.
MAX_CENTRES = 2000
_POOL_ROWS = 200_000
_DISTANCES_AT_A_TIME = 2**16


@dataclass(frozen=True, eq=False)
class ThinPlate(Basis):
    """Points are held as (x - origin) / spread. `weights` has each radial column's δ."""

    is_quick: ClassVar[bool] = False
    origin: Array
    spread: float
    centres: Array
    weights: Array
    powers: Array

    @property
    def size(self) -> int:
        return self.weights.shape[1] + len(self.powers)

    def block(self, table: Table) -> Block:
        points = (np.array([numbers(node, table) for node in self.inputs]) - self.origin[:, None]) / self.spread
        out = np.empty((self.size, table.n))
        radial, order = self.weights.shape[1], int(self.powers.max()) + 1
        step = max(_DISTANCES_AT_A_TIME // self.centres.shape[1], 1)
        for start in range(0, table.n, step):
            rows = slice(start, start + step)
            out[:radial, rows] = (_radial(points[:, rows], self.centres, order) @ self.weights).T
        out[radial:] = _monomials(points, self.powers)
        return dense_block(out)


def _monomials(points: Array, powers: Array) -> Array:
    return np.array([np.prod([x ** int(p) for x, p in zip(points, row, strict=True)], axis=0) for row in powers])


@kernel
def _squared_distances(points: Array, centres: Array, out: Array) -> None:
    for i in range(points.shape[1]):
        row = out[i]
        for j in range(len(row)):
            # Not zero, so that r² log r is zero at a centre and not NaN.
            row[j] = 1e-300
        for axis in range(len(points)):
            x, line = points[axis, i], centres[axis]
            for j in range(len(row)):
                row[j] += (x - line[j]) ** 2


def _radial(points: Array, centres: Array, order: int) -> Array:
    """η without its constant: r^(2m - d), times log r² where d is even."""
    squares = np.empty((points.shape[1], centres.shape[1]))
    _squared_distances(np.ascontiguousarray(points), centres, squares)
    out = np.sqrt(squares) if len(points) % 2 else np.log(squares)
    for _ in range((2 * order - len(points)) // 2):
        out *= squares
    return out


def _radial_constant(order: int, dimension: int) -> float:
    base = pi ** (dimension / 2) * factorial(order - 1) * 4**order
    if dimension % 2:
        return gamma(dimension / 2 - order) / base
    return (-1) ** (order + 1 + dimension // 2) / (base * factorial(order - dimension // 2))


def default_size(dimension: int, m: Any = None) -> int:
    """mgcv's default k: the unpenalised polynomials, and a fixed number of radial functions."""
    return comb(_order(dimension, m) + dimension - 1, dimension) + (8, 27, 100)[min(dimension, 3) - 1]


def _order(dimension: int, m: Any) -> int:
    return (dimension + 1) // 2 + 1 if m is None else whole("m", m, least=dimension // 2 + 1, most=6)


def thin_plate(xs: list[Variable], k: int, m: Any = None) -> Penalised:
    dimension = len(xs)
    if dimension > 6:
        raise FormulaError("a thin plate spline takes at most six variables.")
    order = _order(dimension, m)
    powers = np.array([row for row in product(range(order), repeat=dimension) if sum(row) < order])
    if not len(powers) < k <= MAX_CENTRES:
        raise FormulaError(f"k must be from {len(powers) + 1} to {MAX_CENTRES} for this thin plate spline.")
    points = _centres(xs)
    for x, values in zip(xs, points, strict=True):
        if values.min() == values.max():
            raise constant_error(x)
    if points.shape[1] < k:
        raise DataError(f"k={k} needs as many distinct points, and there are {points.shape[1]}. Lower k.")
    origin, spread = np.array([x.mean() for x in xs]), float(np.ptp(points, axis=1).max())
    centres = np.ascontiguousarray((points - origin[:, None]) / spread)

    constant = _radial_constant(order, dimension)
    values, vectors = _leading_eigen(_radial(centres, centres, order), k)
    allowed = null_space(_monomials(centres, powers) @ vectors)
    if allowed.shape[1] != k - len(powers):
        raise DataError("the points lie on a line or a plane. Smooth fewer variables.")
    energy = allowed.T @ (constant * values[:, None] * allowed)
    weights = constant * vectors @ allowed

    # Columns have unit mean square, as in mgcv, where `select` depends on it.
    unscaled = ThinPlate(tuple(x.node for x in xs), origin, spread, centres, weights, powers)
    pool = xs[0].source.sample(4 * MAX_CENTRES)
    sizes = np.sqrt(np.square(unscaled.block(pool).values).mean(axis=1))
    root = np.pad(cholesky(energy), [(0, 0), (0, len(powers))]) / sizes
    null = np.eye(k, len(powers), len(powers) - k)
    return Penalised(unscaled, np.diag(1 / sizes), root, null, spread ** (2 * order - dimension))


def _centres(xs: list[Variable]) -> Array:
    """The distinct points, as columns, thinned evenly along their sorted order."""
    if len(xs) == 1:
        points = xs[0].distinct()[None]
    else:
        pool = xs[0].source.sample(_POOL_ROWS)
        points = np.array([numbers(x.node, pool) for x in xs])
        points = points[:, np.lexsort(points[::-1])]
        points = points[:, np.concatenate([[True], np.diff(points).any(axis=0)])]
    count = points.shape[1]
    if count <= MAX_CENTRES:
        return points
    edges = np.linspace(0, count, MAX_CENTRES + 1).astype(int)
    return points[:, np.random.default_rng(0).integers(edges[:-1], edges[1:])]


def _leading_eigen(matrix: Array, k: int) -> tuple[Array, Array]:
    """The k eigenpairs of largest magnitude."""
    if len(matrix) < max(4 * k, 100):
        values, vectors = np.linalg.eigh(matrix)
    else:
        from scipy.sparse.linalg import eigsh

        values, vectors = eigsh(matrix, k, v0=np.random.default_rng(0).normal(size=len(matrix)), tol=1e-10)
    leading = np.argsort(-np.abs(values))[:k]
    return values[leading], vectors[:, leading]
