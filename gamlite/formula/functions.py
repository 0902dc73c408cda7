"""The functions and operators that work row by row, with R's meaning."""

import operator
import re
from collections.abc import Callable, Hashable, Iterable
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from gamlite.arrays import Array
from gamlite.data.columns import read_column
from gamlite.data.lists import Lists
from gamlite.data.table import Categorical, Column, ColumnType, as_categorical
from gamlite.data.text import warn_of_near_misses
from gamlite.errors import DataError, FormulaError, listing
from gamlite.formula.natural_spline import spline

CONSTANTS = {"pi": np.pi, "Inf": np.inf, "inf": np.inf, "T": True, "F": False}
CONSTANTS |= {f"{np_}.{name}": getattr(np, name) for np_ in ("np", "numpy") for name in ("pi", "e", "inf")}


def _log(x: Array, base: float | None = None) -> Array:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _round(x: Array, digits: float = 0) -> Array:
    """As in R, the nearer of the two candidates in floating point, or the even one. NumPy takes 0.15 up to 0.2."""
    scale = np.float64(10) ** int(digits)
    scaled = np.abs(x) * scale
    below, above = np.floor(scaled) / scale, np.ceil(scaled) / scale
    fall, rise = np.abs(x) - below, above - np.abs(x)
    nearer = np.where((fall < rise) | ((fall == rise) & (np.floor(scaled) % 2 == 0)), below, above)
    # From here on a float has no further digit to drop.
    return np.where(scaled < 2**52, np.copysign(nearer, x), x)


def _known(x: Any) -> Any:
    # A comparison would turn NaN into False unseen.
    if np.isnan(x).any():
        raise DataError("a value that it tests is NaN. Keep each function inside its domain.")
    return x


def _truth(x: Any) -> Array:
    if isinstance(x, Categorical | str):
        raise FormulaError("its test must be true or false, as in g == 'a'.")
    return _known(x) != 0


def _plain(x: Any) -> Any:
    return x.objects() if isinstance(x, Categorical) else x


def _comparison(test: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def compare(left: Any, right: Any) -> Any:
        sides = (left, right)
        if not any(isinstance(side, Categorical | str) for side in sides):
            return test(_known(left), _known(right))
        if test not in (operator.eq, operator.ne):
            raise FormulaError("levels can be compared with ==, != and %in% only.")
        if _is_text(left) != _is_text(right):
            raise DataError("it compares text with a number. Convert the column, or quote the value.")
        if isinstance(left, Categorical) and np.isscalar(right):
            warn_of_near_misses(right, left.levels)
            return np.array([test(level, right) for level in left.levels], bool)[left.codes]
        return test(_plain(left), _plain(right))

    return compare


def _is_text(x: Any) -> bool:
    return any(isinstance(level, str) for level in (x.levels if isinstance(x, Categorical) else [x]))


def _is_in(x: Any, values: Any) -> Any:
    wanted = np.atleast_1d(values).tolist()
    return reduce(np.logical_or, (_comparison(operator.eq)(x, value) for value in wanted), np.zeros(len(x), bool))


def _if_else(test: Any, yes: Any, no: Any) -> Any:
    if _is_text(yes) or _is_text(no):
        yes, no = np.asarray(_plain(yes), object), np.asarray(_plain(no), object)
    return np.where(_truth(test), _plain(yes), _plain(no))


def _factor(x: Column, levels: Any = None) -> Categorical:
    """The column as a factor. Values outside `levels` follow those in it, for the term to refuse."""
    if not isinstance(x, Categorical) and np.abs(x).max(initial=0) > 2**53:
        raise DataError("numbers this long cannot be told apart. Convert the column with .astype(str).")
    labels = as_categorical(x)
    if levels is None:
        return labels
    if levels == labels.levels:
        return Categorical(labels.codes, labels.levels, declared=True)
    spelling = {level: level for level in labels.levels}
    wanted = [spelling.get(level, level) for level in np.atleast_1d(np.array(levels, object))]
    order: dict[Hashable, int] = {level: i for i, level in enumerate(dict.fromkeys([*wanted, *spelling]))}
    recoded = np.array([order[level] for level in labels.levels], np.int32)
    return Categorical(recoded[labels.codes], tuple(order), declared=True)


def _renamed(x: Categorical, names: Iterable[Hashable]) -> Categorical:
    """A name for each level. Levels that get one name are merged."""
    order: dict[Hashable, int] = {}
    recoded = np.array([order.setdefault(name, len(order)) for name in names], np.int32)
    return Categorical(recoded[x.codes], tuple(order), declared=True)


def _labelled(x: Categorical, names: tuple[str, ...]) -> Categorical:
    """`x` comes from `_factor`, so that the levels that have names are its first."""
    if len(others := x.codes[x.codes >= len(names)]):
        raise DataError(f"the fit never met the value {x.levels[others[0]]!r}, so it has no label.")
    return _renamed(x, names)


def time_names(days: Iterable[Any], kind: Any, zone: str | None) -> list[str]:
    """Dates or durations as text, with no time of day where that is midnight."""
    times = ColumnType(kind, zone).restore(np.array(list(days), float))
    return [re.sub(r" 00:00:00([+-][\d:]+)?$", "", str(time)) for time in times]


def _as_numeric(x: Any) -> Array:
    if isinstance(x, Categorical | str):
        # R would give each level's position, which is seldom what is meant.
        raise DataError("it is given text or levels. Convert the column with pd.to_numeric, or map it to numbers.")
    return np.asarray(x, float)


def _intervals(x: Array, breaks: Array, names: tuple[str, ...], right: bool, closed: bool) -> Categorical:
    codes = np.searchsorted(breaks, x, side="left" if right else "right") - 1
    if closed:
        codes[x == breaks[0 if right else -1]] = 0 if right else len(names) - 1
    if (outside := (codes < 0) | (codes >= len(names))).any():
        raise DataError(
            f"the value {x[outside][0]:g} lies in none of the intervals {listing(names)}. "
            "Widen the breaks (to -Inf or Inf if need be), or set include_lowest=True."
        )
    return Categorical(codes.astype(np.int32), names, declared=True)


def _level_codes(x: Column, levels: tuple[Hashable, ...]) -> Array:
    """Each row's place among the fitted levels."""
    labels, places = as_categorical(x), {level: i for i, level in enumerate(levels)}
    codes = np.array([places.get(level, -1) for level in labels.levels], int)[labels.codes]
    if len(unseen := labels.codes[codes < 0]):
        raise DataError(
            f"the fit never met the level {labels.levels[unseen[0]]!r}, so it has no parameter. "
            f"Its levels are {listing(map(repr, levels))}."
        )
    return codes


def _joined(separator: str, *factors: Column) -> Categorical:
    """Each row's combination of levels, by name. Only those that occur are named."""
    parts = [as_categorical(x) for x in factors]
    codes = np.zeros(len(parts[0]), np.int64)
    for part in parts:
        codes = pd.factorize(codes * len(part.levels) + part.codes)[0]
    firsts = np.unique(codes, return_index=True)[1]
    names = [separator.join(map(str, levels)) for levels in zip(*(x[firsts].objects() for x in parts), strict=True)]
    return _renamed(Categorical(codes, tuple(names)), names)


def _total(x: Any) -> Any:
    if not isinstance(x, Lists):
        raise FormulaError("total() sums the list in each row, and there is none here. For a column's sum, use sum().")
    return x.total()


# These are given float64 alone.
ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": operator.pow,
    "%%": np.mod,
    "%/%": np.floor_divide,
    "&": lambda x, y: _truth(x) & _truth(y),
    "|": lambda x, y: _truth(x) | _truth(y),
    "!": lambda x: ~_truth(x),
    "log": _log,
    "ceiling": np.ceil,
    "round": _round,
    "pmin": lambda x, *others: reduce(np.minimum, others, x),
    "pmax": lambda x, *others: reduce(np.maximum, others, x),
    "plogis": special.expit,
    "qlogis": special.logit,
    "pnorm": special.ndtr,
    "qnorm": special.ndtri,
    "lgamma": special.gammaln,
    "spline": spline,
    "<entry>": lambda vector, places: vector[places.astype(int)],
    "np.clip": lambda x, a_min, a_max: np.clip(x, a_min, a_max),
}
_SHARED_WITH_NUMPY = "negative positive abs sign sqrt exp expm1 log2 log10 log1p floor trunc"
_TRIGONOMETRIC = "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh"
ON_NUMBERS |= {name: getattr(np, name) for name in f"{_SHARED_WITH_NUMPY} {_TRIGONOMETRIC}".split()}
ON_NUMBERS |= {
    f"np.{name}": function
    for name, function in vars(np).items()
    if isinstance(function, np.ufunc) and function.nout == 1 and function.signature is None
}
ON_NUMBERS["<cbind>"] = lambda *columns: np.column_stack(columns)
ON_NUMBERS["np.round"] = lambda x, digits=0: np.round(x, int(digits))

# These take levels and text too.
ON_ANYTHING: dict[str, Callable[..., Any]] = {
    "I": lambda x: x,
    "<": _comparison(operator.lt),
    "<=": _comparison(operator.le),
    ">": _comparison(operator.gt),
    ">=": _comparison(operator.ge),
    "==": _comparison(operator.eq),
    "!=": _comparison(operator.ne),
    "%in%": _is_in,
    "ifelse": _if_else,
    "np.where": _if_else,
    "as.numeric": _as_numeric,
    "as.integer": lambda x: np.trunc(_as_numeric(x)),
    "total": _total,
    # Learned calls are frozen into these, whose names no formula can spell.
    "<factor>": _factor,
    "<ordered>": lambda x: x,
    "<joined>": _joined,
    "<codes>": _level_codes,
    "<labelled>": _labelled,
    "<dated>": lambda x, kind, zone: _renamed(x, time_names(x.levels, kind, zone)),
    "<intervals>": _intervals,
    "<positions>": lambda x: x.codes + 1.0,
}

# These take a list of constants beside a column.
WITH_LISTS = ("%in%", "<factor>", "<labelled>", "<intervals>", "<codes>", "spline")


def as_column(label: str, result: Any) -> Any:
    """What a function returned, as float64, booleans or labels."""
    if isinstance(result, Categorical | Lists | str) or result is None:
        return result
    if isinstance(result, pd.Series | pd.Categorical) or np.asarray(result).dtype.kind not in "fiub":
        if np.ndim(result) == 0:
            return np.asarray(result).item()
        values, missing, _ = read_column(label, pd.Series(result))
        if missing is not None:
            raise DataError(f"{label} gives a missing value for a complete row.")
        return values
    values = np.asarray(result)
    return values if values.dtype == bool else values.astype(float, copy=False)
