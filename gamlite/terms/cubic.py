"""Cubic regression splines, natural ("cr") and cyclic ("cc"), with the penalty ∫f''².

The coefficients are the values at the knots. As f'' is linear between knots, the penalty is γ'Mγ for its
values γ at the knots and a tridiagonal M (Green and Silverman, *Nonparametric Regression*, 2.1).
"""

from typing import Any

import numpy as np

from gamlite.arrays import Array, kernel
from gamlite.data.source import sorted_quantiles
from gamlite.errors import DataError, FormulaError
from gamlite.formula.variable import Variable, constants
from gamlite.linalg.bsplines import BSplines
from gamlite.linalg.dense import cholesky, solve
from gamlite.terms.penalised import Penalised, line_space
from gamlite.terms.remembered import remembered
from gamlite.terms.splines import Spline


def quantile_knots(distinct: Array, k: int) -> Array:
    return distinct if k == len(distinct) else sorted_quantiles(distinct, np.arange(k) / (k - 1))


def spread_knots(distinct: Array, k: int) -> Array:
    """About k of the values, spread by rank and by position alike, so that a long tail is resolved too."""
    ranks = np.linspace(0, len(distinct) - 1, min(len(distinct), 50 * k)).round().astype(int)
    values = distinct[ranks]
    progress = ranks / ranks[-1] + (values - values[0]) / (values[-1] - values[0])
    # A gap in the data takes one knot however wide it is.
    progress = np.concatenate([[0], np.minimum(np.diff(progress), 2 / (k - 1)).cumsum()])
    return values[np.unique(progress.searchsorted(np.linspace(0, progress[-1], k)))]


def apart(knots: Array) -> Array:
    """Knots that differ only by rounding count once, as in R's smooth.spline."""
    quarter = len(knots) // 4
    is_apart = knots[1:] - knots[:-1] > 1e-6 * (knots[-1 - quarter] - knots[quarter])
    return knots if is_apart.all() else np.concatenate([knots[:1], knots[1:][is_apart][:-1], knots[-1:]])


def _mass(knots: Array) -> Array:
    gaps = (knots[1:] - knots[:-1]) / (knots[-1] - knots[0])
    size = len(knots)
    mass = np.zeros(size * size)
    mass[1 :: size + 1] = mass[size :: size + 1] = gaps / 6
    mass[: -1 : size + 1] = gaps / 3
    mass[size + 1 :: size + 1] += gaps / 3
    return mass.reshape(size, size)


def natural_on(x: Variable, knots: Array) -> Penalised:
    bsplines, transform, root, null, units = _natural_parts(knots)
    return Penalised(Spline((x.node,), bsplines, transform), transform, root, null, units)


@remembered(most_values=50)
def _natural_parts(knots: Array) -> tuple[BSplines, Array, Array, Array, float]:
    """The B-splines and their transform; and the penalty's root, null space and units."""
    knots = apart(knots)
    count, span = len(knots), knots[-1] - knots[0]
    root, curvatures, transform = np.zeros((count - 2, count)), np.zeros((count, count)), np.zeros((count + 2, count))
    gaps = (knots[1:] - knots[:-1]) / span
    _natural_curvatures(gaps, root, curvatures)
    _bspline_coefficients(gaps, curvatures, transform)
    return BSplines.clamped(knots), transform, root, line_space(knots), span**3


@kernel
def _natural_curvatures(gaps: Array, root: Array, curvatures: Array) -> None:
    """Between the end knots Mγ = Dy, where D takes second differences. With M = LL', the root is L⁻¹D."""
    inner, count = root.shape
    pivots, below = gaps.copy(), gaps.copy()
    for i in range(inner):
        below[i] = gaps[i] / 6 / pivots[i - 1] if i else 0.0
        pivots[i] = np.sqrt((gaps[i] + gaps[i + 1]) / 3 - below[i] ** 2)
        root[i, i], root[i, i + 1], root[i, i + 2] = 1 / gaps[i], -1 / gaps[i] - 1 / gaps[i + 1], 1 / gaps[i + 1]
        for j in range(i + 3):
            root[i, j] = (root[i, j] - below[i] * root[i - 1, j]) / pivots[i]
    for i in range(inner - 1, -1, -1):
        for j in range(count):
            curvatures[i + 1, j] = (root[i, j] - below[i + 1] * curvatures[i + 2, j]) / pivots[i]


@kernel
def _bspline_coefficients(gaps: Array, curvatures: Array, out: Array) -> None:
    """Of the spline that is 1 at knot j and 0 at the others, from its value, slope and curvature at each knot."""
    last = len(gaps)
    out[0, 0] = out[last + 2, last] = 1.0
    for i in range(last + 1):
        before, after = gaps[i - 1] if i else 0.0, gaps[i] if i < last else 0.0
        # The wider side gives the more accurate slope.
        other, step = (i + 1, after) if after > before else (i - 1, -before)
        for j in range(last + 1):
            rise = (1.0 if j == other else 0.0) - (1.0 if j == i else 0.0)
            slope = rise / step - step * (2 * curvatures[i, j] + curvatures[other, j]) / 6
            out[i + 1, j] = (j == i) + (after - before) * slope / 3 - before * after * curvatures[i, j] / 6


def natural(x: Variable, distinct: Array, k: int, knots: Any = None) -> Penalised:
    return natural_on(x, quantile_knots(distinct, k) if knots is None else _given(knots))


def cycle_ends(distinct: Array, period: Any) -> Array:
    """`period` gives them, or is a length from the least value."""
    ends = constants("period", period)
    if len(ends) == 1:
        ends = distinct[0] + np.append(0, ends)
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise FormulaError("period must be a positive length, or the two ends of one cycle.")
    return ends


def cyclic(x: Variable, distinct: Array, k: int, knots: Any = None, period: Any = None) -> Penalised:
    """`period` is a length, or the two ends of one cycle. Without it, the ends of the data coincide."""
    if knots is not None and np.size(knots) == 2 and period is None:
        knots, period = None, knots
    if knots is not None and period is not None:
        raise FormulaError("the first and last knots set the period already.")
    if period is not None:
        low, high = cycle_ends(distinct, period)
        inside = (low <= distinct) & (distinct <= high)
        distinct = np.union1d(np.where(inside, distinct, low + (distinct - low) % (high - low)), [low, high])
        distinct = apart(distinct) if len(distinct) < 50 * k or not inside.all() else distinct
    knots = apart(quantile_knots(distinct, min(k, len(distinct))) if knots is None else _given(knots))
    if len(knots) < 4:
        raise DataError(f"a cyclic spline needs four knots, and {x.label!r} allows {len(knots)}.")

    bsplines = BSplines.clamped(knots)
    slope, curvature = bsplines.at_breaks(derivative=1), bsplines.at_breaks(derivative=2)
    conditions = np.vstack([bsplines.at_breaks(), slope[0] - slope[-1], curvature[0] - curvature[-1]])
    wrap = np.eye(len(knots), len(knots) - 1)
    wrap[-1, 0] = 1
    transform = solve(conditions, np.vstack([wrap, np.zeros((2, len(knots) - 1))]))
    # f'' integrates to zero over a cycle, so one row of the root repeats the others.
    values, vectors = np.linalg.svd(cholesky(wrap.T @ _mass(knots) @ wrap) @ curvature[:-1] @ transform)[1:]
    root, null = (values[:, None] * vectors)[:-1], line_space(knots[:-1])[:, :1]
    basis = Spline((x.node,), bsplines, transform, cyclic=True)
    return Penalised(basis, transform, root, null, (knots[-1] - knots[0]) ** 3)


def _given(knots: Any) -> Array:
    values = np.unique(constants("knots", knots))
    if len(values) < 3:
        raise FormulaError("knots must be at least three different numbers, with the two ends among them.")
    return values
