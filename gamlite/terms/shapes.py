"""Shape constraints on a spline, as inequalities `rows @ raw coefficients >= 0`.

A spline's derivative is a spline whose coefficients are scaled differences of its own, and a spline with
coefficients of one sign has that sign everywhere. So the shape holds between the knots too, and beyond them.
"""

from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.errors import FormulaError, check_choice
from gamlite.terms.base import Basis
from gamlite.terms.splines import Spline

# The derivative that each shape restricts, and its sign.
SHAPES = {"increasing": (1, 1), "decreasing": (1, -1), "convex": (2, 1), "concave": (2, -1)}


def shape_constraints(constraint: Any, bases: tuple[Basis, ...]) -> Array:
    """`constraint` is a shape, or a list such as ["increasing", "concave"]."""
    (spline,) = bases
    if not isinstance(spline, Spline) or spline.cyclic or spline.bsplines.degree < 2:
        raise FormulaError("a constraint needs a 'cr' or 'ps' smooth of one variable.")
    shapes = np.atleast_1d(constraint).tolist()
    for shape in shapes:
        check_choice("constraint", shape, SHAPES, FormulaError)
    if not shapes or len({SHAPES[shape][0] for shape in shapes}) < len(shapes):
        raise FormulaError("give one direction, one curvature, or one of each.")
    return np.vstack([sign * _derivative(spline, order) for order, sign in map(SHAPES.__getitem__, shapes)])


def _derivative(spline: Spline, order: int) -> Array:
    knots, degree, count = spline.bsplines.knots, spline.bsplines.degree, spline.bsplines.count
    rows = np.eye(count, spline.size)
    for taken in range(order):
        spans = knots[degree + 1 : count + degree - taken] - knots[taken + 1 : count]
        rows = np.diff(rows, axis=0) / (spans / (knots[-1] - knots[0]))[:, None]
    rows /= np.abs(rows).max(axis=1, keepdims=True)
    # A natural spline has no curvature at its ends to restrict.
    return rows[np.abs(rows @ spline.transform).max(axis=1) > 1e-9]
