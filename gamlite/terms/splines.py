"""`bs` and `ns`: regression splines with R's columns."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.errors import DataError, FormulaError
from gamlite.formula.evaluate import numbers
from gamlite.formula.syntax import Node, label_of
from gamlite.formula.variable import Variable, constant_error, constants, flag, variable, whole
from gamlite.linalg.blocks import Block, Storage
from gamlite.linalg.bsplines import BSplines
from gamlite.linalg.dense import complement
from gamlite.runtime import warn
from gamlite.state import Record, State, checked_order, require
from gamlite.terms.base import Basis, Coding, check_width, numbered

MAX_DEGREE = 15


@dataclass(frozen=True, eq=False)
class Spline(Basis):
    """Combinations of B-splines, the columns of `transform`. A `cyclic` one wraps its variable round."""

    kind = "basis.spline"
    storage: ClassVar[Storage] = Storage.QUADS
    sums_to_one: ClassVar[bool] = True
    bsplines: BSplines
    transform: Array
    cyclic: bool = False

    @property
    def size(self) -> int:
        return self.bsplines.size

    @property
    def nonzeros(self) -> int:
        return self.bsplines.lanes

    def positions(self, table: Table) -> Array:
        x = numbers(self.inputs[0], table)
        low, high = self.bsplines.ends
        if self.cyclic:
            return low + (x - low) % (high - low)
        if not self.bsplines.linear_outside and len(x) and (x.min() < low or x.max() > high):
            warn(
                f"Some values of {label_of(self.inputs[0])!r} lie outside the range of its B-splines, {low:g} to "
                f"{high:g}, where the end polynomials extrapolate badly. ns() extrapolates as a line."
            )
        return x

    def block(self, table: Table) -> Block:
        return self.bsplines.block(self.positions(table))

    def coding(self, full: bool) -> Coding:
        return self.transform, numbered(self.transform.shape[1])

    def state(self) -> State:
        return {
            "inputs": self.inputs,
            "knots": self.bsplines.knots,
            "degree": self.bsplines.degree,
            "linear_outside": self.bsplines.linear_outside,
            "transform": self.transform,
            "cyclic": self.cyclic,
        }

    @classmethod
    def restore(cls, saved: Record) -> Self:
        degree = saved.take("degree", int)
        require(0 <= degree <= MAX_DEGREE, "the degree is impossible")
        knots = checked_order(saved.array("knots", None), 2 * degree + 2)
        bsplines = BSplines(knots, degree, saved.take("linear_outside", bool))
        require(bsplines.ends[0] < bsplines.ends[1], "the knots span nothing")
        return cls(
            saved.many("inputs", Node),
            bsplines,
            saved.array("transform", bsplines.size, None),
            saved.take("cyclic", bool),
        )


def bs(
    x: Any,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3,
    intercept: Any = False,
    boundary_knots: Any = None,
    *,
    include_intercept: Any = False,
    lower_bound: Any = None,
    upper_bound: Any = None,
) -> Spline:
    """The last three arguments are patsy's spellings."""
    x, degree = variable("x", x), whole("degree", degree, least=0, most=MAX_DEGREE)
    first = 0 if flag("intercept", intercept) or flag("include_intercept", include_intercept) else 1
    if lower_bound is not None or upper_bound is not None:
        if boundary_knots is not None:
            raise FormulaError("give boundary_knots, or lower_bound and upper_bound, but not both.")
        bounds = zip((lower_bound, upper_bound), x.range(), strict=True)
        boundary_knots = [end if bound is None else bound for bound, end in bounds]
    bsplines = BSplines.clamped(_knots(x, df, knots, boundary_knots, degree + 1 - first), degree, degree == 0)
    if bsplines.count == first:
        raise FormulaError("steps of degree 0 need df or knots.")
    return Spline((x.node,), bsplines, np.eye(bsplines.size, bsplines.count - first, -first))


def ns(x: Any, df: Any = None, knots: Any = None, intercept: Any = False, boundary_knots: Any = None) -> Spline:
    x, first = variable("x", x), 0 if flag("intercept", intercept) else 1
    bsplines = BSplines.clamped(_knots(x, df, knots, boundary_knots, 2 - first))
    transform = np.eye(bsplines.size, bsplines.count - first, -first)
    for end_curvature in bsplines.at_breaks(derivative=2)[[0, -1]]:
        transform = transform @ complement(end_curvature @ transform)
    return Spline((x.node,), bsplines, transform)


def _knots(x: Variable, df: Any, knots: Any, boundary: Any, least_df: int) -> Array:
    """The two boundary knots and those between them. `least_df` counts the columns with none between."""
    count = 0 if df is None else whole("df", df, least=least_df) - least_df
    check_width("The spline", count if knots is None else np.size(knots))
    if boundary is not None:
        boundary = np.sort(constants("boundary_knots", boundary))
        if len(boundary) != 2 or boundary[0] == boundary[1]:
            raise FormulaError("boundary_knots must be two different numbers.")
    if knots is None and count:
        placed = _quantile_knots(x, count, boundary)
    else:
        low, high = x.range() if boundary is None else boundary
        inner = np.sort(constants("knots", [] if knots is None else knots))
        if df is not None and len(inner) != count:
            raise FormulaError(f"df={count + least_df} needs {count} knots, not {len(inner)}. Give only one of them.")
        if low < high and len(outside := inner[(inner <= low) | (inner >= high)]):
            raise DataError(f"the knot {outside[0]:g} is not inside the boundary of {x.label!r}, {low:g} to {high:g}.")
        placed = np.concatenate([[low], inner, [high]])
    if placed[0] == placed[-1]:
        raise constant_error(x)
    return placed


def _quantile_knots(x: Variable, count: int, boundary: Array | None) -> Array:
    shares = np.arange(count + 2) / (count + 1)
    if boundary is None:
        knots = x.quantiles(shares)
    else:
        node, (low, high) = x.node, boundary
        if not x.total(lambda values: ((low <= values) & (values <= high)).sum()):
            raise DataError(f"no value of {x.label!r} lies between the boundary knots.")
        knots = x.source.quantiles(lambda table: (v := numbers(node, table))[(low <= v) & (v <= high)], shares)
        knots[[0, -1]] = boundary
    low, inner, high = knots[0], knots[1:-1], knots[-1]
    if low < high and (inner[0] == low or inner[-1] == high):
        warn(f"{x.label!r} has so many ties that knots fell on its boundary. They were moved inside.")
        inner[inner == low] += (knots[knots > low][0] - low) / 8
        inner[inner == high] -= (high - knots[knots < high][-1]) / 8
    return knots
