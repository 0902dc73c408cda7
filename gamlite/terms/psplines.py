"""B-splines on even knots, with a penalty on differences of their coefficients ("ps", "cp") or on a derivative ("bs").

Eilers and Marx (1996), *Flexible smoothing with B-splines and penalties*; Wood (2017), *P-splines with derivative based
penalties and tensor product smoothing of unevenly distributed data*.
"""

from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.errors import DataError, FormulaError
from gamlite.formula.variable import Variable, constants, whole
from gamlite.linalg.bsplines import BSplines
from gamlite.terms.cubic import cycle_ends
from gamlite.terms.penalised import Penalised
from gamlite.terms.splines import Spline


def p_spline(x: Variable, distinct: Array, k: int, m: Any = 2, knots: Any = None) -> Penalised:
    degree, order = _degree_and_order(k, m)
    bsplines = even_bsplines(distinct, k, degree, knots)
    transform, root = np.eye(bsplines.size, k), np.diff(np.eye(k), order, axis=0)
    return Penalised(Spline((x.node,), bsplines, transform), transform, root, _polynomials(np.arange(k), order))


def cyclic_p_spline(
    x: Variable, distinct: Array, k: int, m: Any = 2, knots: Any = None, period: Any = None
) -> Penalised:
    """The B-splines and their differences both wrap round. `knots` are the two ends of a cycle, or all k + 1."""
    degree, order = _degree_and_order(k, m)
    if knots is not None and period is not None:
        raise FormulaError("the first and last knots set the period already.")
    if knots is not None:
        places = _increasing(knots, (2, k + 1))
    else:
        places = distinct[[0, -1]] if period is None else cycle_ends(distinct, period)
    places = np.linspace(places[0], places[-1], k + 1) if len(places) == 2 else places
    length = places[-1] - places[0]
    wrapped = np.concatenate([places[k - degree : k] - length, places, places[1 : degree + 1] + length])
    bsplines = BSplines(wrapped, degree)
    transform = np.eye(k)[np.arange(bsplines.size) % k]
    # The differences add up to zero over a cycle, so one of them repeats the others.
    _, values, vectors = np.linalg.svd(np.diff(np.eye(k)[np.arange(k + order) % k], order, axis=0))
    root, null = (values[:, None] * vectors)[:-1], _polynomials(np.arange(k), 1)
    return Penalised(Spline((x.node,), bsplines, transform, cyclic=True), transform, root, null)


def b_spline(x: Variable, distinct: Array, k: int, m: Any = 3, knots: Any = None) -> Penalised:
    """As in mgcv, `m` is the degree, then the derivative whose square is integrated: by default one less."""
    from scipy.interpolate import BSpline

    first, *rest = np.atleast_1d(m)
    if len(rest) > 1:
        raise FormulaError(
            "m must be one or two numbers: a B-spline smooth has one penalty here. The closest to a further one "
            "of order 0 is select=True, which also lets the curve shrink to nothing."
        )
    degree = whole("m", first, most=7)
    order = whole("m", rest[0], least=0, most=degree) if rest else degree - 1
    _check_size(k, degree)
    bsplines = even_bsplines(distinct, k, degree, knots)
    low, high = bsplines.ends
    places = (bsplines.knots - low) / (high - low)
    # Gauss's rule on each piece is exact for the square of the derivative.
    nodes, weights = np.polynomial.legendre.leggauss(degree - order + 1)
    starts, widths = places[degree:k, None], np.diff(places[degree : k + 1])[:, None]
    values = BSpline(places, np.eye(k), degree)((starts + widths * (nodes + 1) / 2).ravel(), order)
    _, sizes, vectors = np.linalg.svd(np.sqrt(widths * weights / 2).reshape(-1, 1) * values)
    root, free = sizes[: k - order, None] * vectors[: k - order], vectors[k - order :]
    # The constant comes first among the free functions.
    null = free.T @ np.linalg.qr(free @ _polynomials(np.arange(k), order))[0]
    transform = np.eye(bsplines.size, k)
    return Penalised(Spline((x.node,), bsplines, transform), transform, root, null, (high - low) ** (2 * order - 1))


def even_bsplines(distinct: Array, k: int, degree: int, knots: Any = None) -> BSplines:
    """As in mgcv, they span 0.1% more than the data on each side. `knots` are two ends to span, or all of them."""
    places = distinct[[0, -1]] if knots is None else _increasing(knots, (2, k + degree + 1))
    if len(places) == 2:
        margin = (places[1] - places[0]) / 1000
        low, high = places[0] - margin, places[1] + margin
        places = low + (high - low) / (k - degree) * np.arange(-degree, k + 1)
    if distinct[0] < places[degree] or distinct[-1] > places[k]:
        raise DataError(
            f"the knots span {places[degree]:g} to {places[k]:g}, and the data {distinct[0]:g} to {distinct[-1]:g}."
        )
    return BSplines(places, degree)


def _degree_and_order(k: int, m: Any) -> tuple[int, int]:
    """As in mgcv, `m` is the degree less one, then the order of the differences; one number sets both."""
    if np.size(m) not in (1, 2):
        raise FormulaError("m must be one or two numbers.")
    smoothness, order = np.broadcast_to(m, 2)
    degree, order = whole("m", smoothness, least=0, most=6) + 1, whole("m", order, most=6)
    _check_size(k, max(degree, order))
    return degree, order


def _check_size(k: int, order: int) -> None:
    if k <= order:
        raise FormulaError(f"this spline needs k of at least {order + 1}.")


def _increasing(knots: Any, counts: tuple[int, int]) -> Array:
    places = np.unique(constants("knots", knots))
    if len(places) != np.size(knots) or len(places) not in counts:
        four = " mgcv's four knots have no counterpart: the closest is their outer two." * (np.size(knots) == 4)
        raise FormulaError(f"knots must be the two ends, or with this k, {counts[1]} different numbers.{four}")
    return places


def _polynomials(places: Array, count: int) -> Array:
    """Orthonormal, from the constant up."""
    return np.linalg.qr(np.vander(2 * places / places[-1] - 1, count, increasing=True))[0]
