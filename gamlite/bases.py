"""`poly`, `bs`, `ns` and `cut` on arrays, outside any formula."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.source import take_snapshot
from gamlite.data.table import as_labels
from gamlite.formula import learned
from gamlite.formula.evaluate import column
from gamlite.formula.syntax import Name
from gamlite.formula.variable import Variable
from gamlite.runtime import computation
from gamlite.terms import polynomials, splines
from gamlite.terms.base import Basis, Term


def _variable(x: Any) -> Variable:
    """Its source is indexed by position, and lacks the missing values."""
    frame = pd.Series(x).rename("x").reset_index(drop=True).to_frame()
    return Variable(Name("x", "x"), take_snapshot(frame, ["x"]))


@computation()
def _matrix(learn: Callable[..., Basis], x: Any, **arguments: Any) -> Array:
    variable = _variable(x)
    basis, source = learn(variable, **arguments), variable.source
    transform, names = basis.coding(full=False)
    out = np.full((len(x), len(names)), np.nan)
    out[source.index()] = Term("x", (), (basis,), transform, tuple(names)).matrix(source.sample(len(x)))
    return out


def poly(x: Any, degree: int = 1, *, raw: bool = False) -> Array:
    """R's orthonormal polynomials of `x`, or its raw powers: a column for each degree from 1."""
    return _matrix(polynomials.poly, x, degree=degree, raw=raw)


def bs(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    intercept: bool = False,
    boundary_knots: Any = None,
) -> Array:
    """R's B-spline basis. Given `df`, the knots lie at quantiles of `x`. A missing value gives a row of NaN."""
    return _matrix(splines.bs, x, df=df, knots=knots, degree=degree, intercept=intercept, boundary_knots=boundary_knots)


def ns(x: Any, df: int | None = None, knots: Any = None, intercept: bool = False, boundary_knots: Any = None) -> Array:
    """R's natural cubic spline basis, which is linear beyond the boundary knots."""
    return _matrix(splines.ns, x, df=df, knots=knots, intercept=intercept, boundary_knots=boundary_knots)


@computation()
def cut(x: Any, breaks: Any, labels: Any = None, include_lowest: bool = False, right: bool = True) -> pd.Categorical:
    """R's intervals of `x`. `breaks` is their edges, or how many to make."""
    variable = _variable(x)
    found = as_labels(
        column(learned.cut(variable, breaks, labels, include_lowest, right), variable.source.sample(len(x)))
    )
    codes = np.full(len(x), -1)
    codes[variable.source.index()] = found.codes
    return pd.Categorical.from_codes(codes, list(found.levels))
