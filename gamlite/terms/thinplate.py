"""Thin plate regression splines ("tp") in one or more variables.

f(x) = Σ δ_i η(|x - x_i|) + a polynomial of degree below m, with the penalty δ'Eδ, where E holds η between
the centres x_i. δ is confined to E's leading k eigenvectors (Wood 2003, *Thin plate regression splines*).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import comb, factorial, gamma, pi
from typing import Any, ClassVar, Self

import numpy as np
from scipy.linalg import blas

from gamlite.arrays import Array, kernel
from gamlite.data.source import Source
from gamlite.data.table import Table
from gamlite.errors import DataError, FormulaError
from gamlite.formula.evaluate import numbers
from gamlite.formula.syntax import Node, names_in
from gamlite.formula.variable import Variable, whole
from gamlite.linalg.blocks import Block, dense_block
from gamlite.linalg.bsplines import count_below
from gamlite.linalg.dense import cholesky
from gamlite.runtime import ordered_map, total
from gamlite.state import Record, State
from gamlite.terms.base import Basis, is_remembered
from gamlite.terms.centres import (
    DISTANCES_AT_A_TIME,
    MAX_CENTRES,
    choose_centres,
    leading_eigen,
    monomials,
    null_space,
    powers_below,
)
from gamlite.terms.penalised import Penalised

_BAND, _PAIRS_AT_A_TIME = 128, 2**20


@dataclass(frozen=True, eq=False)
class ThinPlate(Basis):
    """Points are held as (x - origin) / spread. `weights` has each radial column's δ."""

    kind = "basis.thin_plate"
    is_quick: ClassVar[bool] = False
    origin: Array
    spread: float
    centres: Array
    weights: Array
    powers: Array

    @property
    def size(self) -> int:
        return self.weights.shape[1] + len(self.powers)

    @property
    def order(self) -> int:
        return int(self.powers.max()) + 1

    def points(self, table: Table) -> Array:
        return (np.array([numbers(node, table) for node in self.inputs]) - self.origin[:, None]) / self.spread

    def block(self, table: Table) -> Block:
        points, radial = self.points(table), self.weights.shape[1]
        out = np.empty((self.size, table.n))
        if len(points) == 1:
            out[:radial] = _along_line(points[0], self.centres[0], self.weights, self.order).T
        else:

            def fill(some: slice) -> None:
                for rows, values in _radial(points[:, some], self.centres, self.order):
                    out[:radial, some][:, rows] = (values @ self.weights).T

            step = _PAIRS_AT_A_TIME // self.centres.shape[1]
            # Where the rows come in several chunks, those keep the threads busy.
            list((map if table.start else ordered_map)(fill, [slice(i, i + step) for i in range(0, table.n, step)]))
        out[radial:] = monomials(points, self.powers)
        return dense_block(out)

    def sums(self, table: Table) -> Array:
        """Of each column. Summing before weighting saves the larger part of the work."""
        points = self.points(table)
        radial = sum(np.ones(len(values)) @ values for _, values in _radial(points, self.centres, self.order))
        return np.concatenate([radial @ self.weights, monomials(points, self.powers).sum(axis=1)])

    def state(self) -> State:
        return {
            "inputs": self.inputs,
            "origin": self.origin,
            "spread": self.spread,
            "centres": self.centres,
            "weights": self.weights,
            "powers": self.powers,
        }

    @classmethod
    def restore(cls, saved: Record) -> Self:
        inputs = saved.many("inputs", Node)
        origin, centres = saved.array("origin", len(inputs)), saved.array("centres", len(inputs), None)
        weights = saved.array("weights", centres.shape[1], None)
        powers = saved.array("powers", None, len(inputs), kinds="i")
        return cls(inputs, origin, saved.take("spread", float), centres, weights, powers)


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


def _radial(points: Array, centres: Array, order: int, spread: float = 1) -> Iterator[tuple[slice, Array]]:
    """η without its constant: r^(2m - d), times log (spread r)² where d is even. A few rows at a time."""
    step = max(DISTANCES_AT_A_TIME // centres.shape[1], 1)
    buffers = np.empty((2, step, centres.shape[1]))
    for start in range(0, points.shape[1], step):
        some = np.ascontiguousarray(points[:, start : start + step])
        squares, out = buffers[:, : some.shape[1]]
        _squared_distances(some, centres, squares)
        (np.sqrt if len(points) % 2 else np.log)(squares, out=out)
        if spread != 1 and len(points) % 2 == 0:
            out += 2 * np.log(spread)
        for _ in range((2 * order - len(points)) // 2):
            out *= squares
        yield slice(start, start + step), out


def _along_line(x: Array, centres: Array, weights: Array, order: int) -> Array:
    """Σ δ_i |x - x_i|^(2m - 1) for each column δ. Between sorted centres it is a polynomial of running sums."""
    degree, piece = 2 * order - 1, count_below(centres, x)
    out, sums = np.zeros((len(x), weights.shape[1])), np.zeros((len(centres) + 1, weights.shape[1]))
    for power in range(degree + 1):
        weights.cumsum(axis=0, out=sums[1:])
        out *= x[:, None]
        out += (comb(degree, power) * (2 * sums - sums[-1])).take(piece, axis=0)
        weights = weights * -centres[:, None]
    return out


def _radial_product(centres: Array, order: int, spread: float) -> Callable[[Array], Array]:
    """Multiplies a vector by E, without its constant.

    The log is taken in the data's units, as in mgcv. They add only a polynomial to f, but they move E's eigenvectors.
    """
    if len(centres) == 1:
        return lambda vector: _along_line(centres[0], centres[0], vector.reshape(-1, 1), order)[:, 0]
    matrix = np.empty((centres.shape[1],) * 2)
    # Memory sets the pace, so only one triangle is written and read.
    for start in range(0, len(matrix), _BAND):
        band = matrix[start : start + _BAND, start:]
        for rows, values in _radial(centres[:, start : start + _BAND], centres[:, start:].copy(), order, spread):
            band[rows] = values
    return lambda vector: blas.dsymv(1.0, matrix.T, vector, lower=1)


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


def thin_plate(xs: list[Variable], k: int, m: Any = None, knots: Any = None) -> Penalised:
    dimension = len(xs)
    if dimension > 6:
        raise FormulaError("a thin plate spline takes at most six variables.")
    order = _order(dimension, m)
    powers = powers_below(order, dimension)
    if not len(powers) < k <= MAX_CENTRES:
        raise FormulaError(f"k must be from {len(powers) + 1} to {MAX_CENTRES} for this thin plate spline.")
    points = choose_centres(xs, k, knots)
    origin, spread = np.array([x.mean() for x in xs]), float(np.ptp(points, axis=1).max())
    centres = np.ascontiguousarray((points - origin[:, None]) / spread)

    constant = _radial_constant(order, dimension)
    values, vectors = leading_eigen(_radial_product(centres, order, spread), centres.shape[1], k)
    order_of_values = np.argsort(-constant * values)
    values, vectors = values[order_of_values], vectors[:, order_of_values]
    allowed = null_space(monomials(centres, powers[np.lexsort(powers.T)]) @ vectors)
    try:
        root = cholesky(allowed.T @ (constant * values[:, None] * allowed))
    except np.linalg.LinAlgError:
        raise DataError(
            "the points are too unevenly spread for a thin plate spline. Transform the variables, or use s(x) or te()."
        ) from None
    weights = constant * vectors @ allowed

    basis = ThinPlate(tuple(x.node for x in xs), origin, spread, centres, weights, powers)

    # Columns have about unit mean square. The polynomials' is exact, as mgcv's `select` depends on it.
    source = xs[0].source.narrowed(names_in(*basis.inputs))
    squares = total(source.map(lambda table: np.square(monomials(basis.points(table), powers)).sum(axis=1)))
    radial = constant * (vectors * values) @ allowed
    sizes = np.sqrt(np.concatenate([np.square(radial).mean(axis=0), squares / source.summary.n]))
    root = np.pad(root, [(0, 0), (0, len(powers))]) / sizes
    null = np.eye(k, len(powers), len(powers) - k)
    # Columns that are kept with their rows cost nothing more to sum.
    sums = None if dimension == 1 or is_remembered((basis,), source.summary.n) else total(source.map(basis.sums))
    return Penalised(basis, np.diag(1 / sizes), root, null, spread ** (2 * order - dimension), sums)


def with_mgcv_columns(plate: Penalised, source: Source) -> Penalised:
    """The same functions in exactly mgcv's columns. It costs a pass, and most fits do not depend on it.

    Their logs are in the data's units, which adds a polynomial to each; and each has a mean square of 1 over the rows.
    """
    basis, radial = plate.basis, len(plate.root)
    assert isinstance(basis, ThinPlate)
    transform, dimension = np.eye(basis.size), len(basis.inputs)
    if dimension % 2 == 0:
        points = basis.centres[:, :: max(basis.centres.shape[1] // (2 * basis.size), 1)]
        squares = np.square(points[:, :, None] - basis.centres[:, None]).sum(axis=0)
        added = 2 * np.log(basis.spread) * squares ** (basis.order - dimension // 2) @ basis.weights
        transform[radial:, :radial] = np.linalg.lstsq(monomials(points, basis.powers).T, added, rcond=None)[0]
    rows = source.narrowed(names_in(*basis.inputs))
    sums = total(rows.map(lambda table: np.square(transform.T @ basis.block(table).values).sum(axis=1)))
    sizes = np.sqrt(sums / source.summary.n)
    return replace(plate, transform=transform / sizes, root=plate.root / plate.transform.diagonal() / sizes)


def without_polynomials(plate: Penalised, sums: Array) -> Penalised:
    """The radial columns alone, each less its mean. Raw column `radial` is the constant."""
    radial = len(plate.root)
    transform = plate.transform[:, :radial].copy()
    transform[radial] -= sums @ transform / sums[radial]
    return replace(plate, transform=transform, root=plate.root[:, :radial], null=plate.null[:radial, :0])
