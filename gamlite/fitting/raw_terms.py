"""What the fits without dense matrices share: the response, and smoothing splines as plain B-splines.

They take the usual case of least squares. At any doubt they give None, and the engine fits the model or says why not.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import Snapshot, Source
from gamlite.data.table import Table
from gamlite.formula.syntax import Call
from gamlite.formula.variable import Variable
from gamlite.linalg.banded_spline import BandedSpline
from gamlite.linalg.bsplines import BSplines
from gamlite.terms.base import Term
from gamlite.terms.cubic import apart
from gamlite.terms.learn import Learner
from gamlite.terms.response import Response
from gamlite.terms.smooths import SmoothBuilder
from gamlite.terms.spec import Spec
from gamlite.terms.splines import Spline

# With fewer knots, the same B-spline meets the conditions of both ends.
_LEAST_KNOTS = 5
# Sums of squares and penalties within this factor of 1 are far from overflow and underflow.
_SAFE = 1e50
# A fit that leaves less of the variation is near to interpolation, and to rounding.
_LEAST_LEFT = 1e-6


def is_safe(value: float) -> bool:
    return bool(1 / _SAFE < value < _SAFE)


def table_of(source: Source, most_rows: int) -> Table | None:
    return source.table if isinstance(source, Snapshot) and source.summary.n <= most_rows else None


class Centred(NamedTuple):
    """The response `y`, less any offset and its weighted mean `level`, with its sum of `squares`."""

    y: Array
    weights: Array
    level: float
    squares: float

    @classmethod
    def of(cls, response: Response, spec: Spec, table: Table) -> "Centred | None":
        observed, offset = response.observe(table), spec.offset(table)
        weights = observed.full_weights()
        y = observed.y if offset is None else observed.y - offset
        level = weights @ y / response.total_weight
        y = y - level
        squares = weights @ (y * y)
        is_usual = is_safe(squares) and is_safe(response.total_weight) and is_safe(weights.min())
        return cls(y, np.array(weights), level, squares) if is_usual else None

    def deviance(self, fitted: Array) -> float | None:
        deviance = float(self.weights @ np.square(self.y - fitted))
        return deviance if deviance > _LEAST_LEFT * self.squares else None


class RawSpline(NamedTuple):
    """The `term` has B-splines on the `knots` as its raw columns, and no others. `penalised` makes the whole term.

    `df` is as in `s`, and `lam` is for x in units of its range.
    """

    term: Term
    knots: Array
    df: float | None
    lam: float | None
    penalised: Callable[[], Term]

    @classmethod
    def of(cls, call: Call, learner: Learner) -> "RawSpline | None":
        """From a call to `s` with one variable, and at most `df` or `lam`."""
        builder = SmoothBuilder(call, learner.source, knots=learner.knots)
        return learner.freezer.apply(call, partial(cls._read, builder))

    @classmethod
    def _read(
        cls, builder: SmoothBuilder, x: Any = None, df: Any = None, *args: Any, lam: Any = None, **others: Any
    ) -> "RawSpline | None":
        given = [value for value in (df, lam) if value is not None]
        if args or others or not isinstance(x, Variable) or x.is_lists() or len(given) > 1:
            return None
        if not all(isinstance(value, int | float) and is_safe(value) for value in given):
            return None
        knots, dimension = builder.spline_knots(x, df, None if lam is None else np.array([lam]))
        if len(knots := apart(knots)) < _LEAST_KNOTS or not is_safe(span := knots[-1] - knots[0]):
            return None
        basis = Spline((x.node,), BSplines.clamped(knots), np.empty((len(knots) + 2, 0)))
        term = Term(builder.call.text, (builder.call,), (basis,), basis.transform, (), dimension=dimension)
        return cls(term, knots, df, None if lam is None else lam / span**3, partial(builder.s, x, df=df, lam=lam))

    def banded(self, table: Table, weights: Array) -> BandedSpline | None:
        return BandedSpline.of(self.knots, self.term.block(table), weights)
