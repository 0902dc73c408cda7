"""`poly`, `bs`, `ns` and `cut` on arrays, and inside statsmodels' formulas, whose engines pass `_state`."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.frames import read_rows
from gamlite.data.source import take_snapshot
from gamlite.data.table import Table, as_categorical
from gamlite.formula import learned
from gamlite.formula.evaluate import column
from gamlite.formula.registry import register
from gamlite.formula.variable import Variable
from gamlite.interop.transforms import refuse_to_relearn, stateful
from gamlite.runtime import computation
from gamlite.terms import polynomials, splines
from gamlite.terms.base import Basis, Term

State = dict[str, Any] | None


def _learned(
    learn: Callable[..., Any], x: Any, state: State, is_fixed: bool, *args: Any, **keywords: Any
) -> tuple[Any, Table, Any]:
    """What was learned, from `x` or earlier; the values that are not missing; and their positions.

    `is_fixed` says that the arguments leave nothing to learn.
    """
    if state is None and not is_fixed:
        refuse_to_relearn(learn.__name__)
    state = {} if state is None else state
    frame = pd.Series(x).rename("x").to_frame()
    if not state:
        source = take_snapshot(frame, ["x"])
        state.update(learned=learn(Variable.named("x", source), *args, **keywords), types=source.summary.types)
    rows = read_rows(frame, ["x"], expected=state["types"])
    return state["learned"], rows.table, slice(None) if rows.kept is None else rows.kept


@computation()
def _matrix(learn: Callable[..., Basis], x: Any, state: State, is_fixed: bool, *args: Any, **keywords: Any) -> Array:
    basis, table, positions = _learned(learn, x, state, is_fixed, *args, **keywords)
    transform, names = basis.coding(full=False)
    out = np.full((np.size(x), len(names)), np.nan)
    if table.n:
        out[positions] = Term("x", (), (basis,), transform, tuple(names)).matrix(table)
    return out


@stateful
def poly(x: Any, degree: int = 1, *, raw: bool = False, _state: State = None) -> Array:
    """R's orthonormal polynomials of `x`, or its raw powers: a column for each degree from 1.

    Parameters
    ----------
    x : array_like
        The values. A missing one gives a row of NaN.
    degree : int
        The highest power.
    raw : bool
        Whether to give plain powers.

    Returns
    -------
    ndarray
        A row for each value.

    Examples
    --------
    >>> gl.poly([1, 2, 4], 2).round(3).tolist()
    [[-0.617, 0.535], [-0.154, -0.802], [0.772, 0.267]]
    """
    return _matrix(polynomials.poly, x, _state, raw, degree=degree, raw=raw)


@stateful
def bs(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    intercept: bool = False,
    boundary_knots: Any = None,
    *,
    _state: State = None,
    **patsy_spellings: Any,
) -> Array:
    """R's B-spline basis.

    Parameters
    ----------
    x : array_like
        The values. A missing one gives a row of NaN.
    df : int, optional
        The number of columns. The knots then lie at quantiles of `x`.
    knots : array_like, optional
        The inner knots, in place of `df`.
    degree : int
        Of the polynomial pieces.
    intercept : bool
        Whether the columns span the constant too.
    boundary_knots : pair of float, optional
        By default, the range of `x`.
    **patsy_spellings
        patsy's `include_intercept`, `lower_bound` and `upper_bound`.

    Returns
    -------
    ndarray
        A row for each value.

    Examples
    --------
    >>> gl.bs(range(10), df=5).shape
    (10, 5)
    """
    is_fixed = knots is not None and boundary_knots is not None
    return _matrix(splines.bs, x, _state, is_fixed, df, knots, degree, intercept, boundary_knots, **patsy_spellings)


@stateful
def ns(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    intercept: bool = False,
    boundary_knots: Any = None,
    *,
    _state: State = None,
) -> Array:
    """R's natural cubic spline basis, which is linear beyond the boundary knots.

    After `from gamlite import ns` it also works in statsmodels' formulas, and keeps its knots for prediction.

    Parameters
    ----------
    x : array_like
        The values. A missing one gives a row of NaN.
    df : int, optional
        The number of columns. The knots then lie at quantiles of `x`.
    knots : array_like, optional
        The inner knots, in place of `df`.
    intercept : bool
        Whether the columns span the constant too.
    boundary_knots : pair of float, optional
        By default, the range of `x`.

    Returns
    -------
    ndarray
        A row for each value.

    Examples
    --------
    >>> gl.ns(range(10), knots=[3, 6]).shape
    (10, 3)
    """
    is_fixed = knots is not None and boundary_knots is not None
    return _matrix(splines.ns, x, _state, is_fixed, df, knots, intercept, boundary_knots)


@stateful
@computation()
def cut(
    x: Any, breaks: Any, labels: Any = None, include_lowest: bool = False, right: bool = True, *, _state: State = None
) -> pd.Categorical:
    """R's intervals of `x`.

    Parameters
    ----------
    x : array_like
        The values.
    breaks : int or array_like
        The edges of the intervals, or how many to make.
    labels : list, optional
        A name for each interval.
    include_lowest : bool
        Whether the outermost open edge is closed too.
    right : bool
        Whether an interval holds its right edge, and not its left one.

    Returns
    -------
    Categorical
        Each value's interval.

    Examples
    --------
    >>> list(gl.cut([1, 5, 9], [0, 5, 10]))
    ['(0,5]', '(0,5]', '(5,10]']
    """
    is_fixed = np.size(breaks) > 1
    node, table, positions = _learned(learned.cut, x, _state, is_fixed, breaks, labels, include_lowest, right)
    found = as_categorical(column(node, table))
    codes = np.full(np.size(x), -1)
    codes[positions] = found.codes
    return pd.Categorical.from_codes(codes, list(found.levels))


register("ns", ns)
for _alias in ("gl", "gamlite"):
    register(_alias, SimpleNamespace(bs=bs, ns=ns, poly=poly))
