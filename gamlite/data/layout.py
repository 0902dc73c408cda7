"""Tables that are not laid out as they seem: a header in the wrong place, a row of totals, a stray column.

Nothing here repairs data. Each function names the column, the value and the remedy.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.errors import DataError, listing, suggestion
from gamlite.runtime import warn

_UNNAMED = re.compile(r"Unnamed: \d+|")
_TOTAL = re.compile(r"\W*(grand )?(totale?s?|sum(me|a)?|all|gesamt|somme)\b", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)*")
# A shown total may differ by this share from the sum of the rounded values above it.
_ROUNDING = 1e-2
# Fewer values than this add up to another too often by chance.
_LEAST_SUMMANDS = 10


def has_own_index(data: object) -> bool:
    """Whether it is a frame whose index could be taken for a column."""
    return isinstance(data, pd.DataFrame) and (any(data.index.names) or data.index.dtype.kind != "i")


def no_such_column(name: str, names: Sequence[str], has_index: bool = False) -> str:
    index = " An index counts only after .reset_index()." if has_index else ""
    return f"The data has no column {name!r}.{_other_spelling(name, names) or _what_it_has(name, names) + index}"


def _other_spelling(name: str, names: Sequence[str]) -> str:
    for header in names:
        if header.strip(" \t\xa0\ufeff") == name:
            return f" It has {header!r}. Remove the spaces with data.rename(columns=str.strip), or write `{header}`."
        if header.startswith("(") and repr(name) in header:
            return f" Its columns have several levels, as in {header}. Keep one, or join them into plain names."
        for separator in ";\t,|":
            if separator in header and name in (part.strip(' "') for part in header.split(separator)):
                return f" It has the single column {header!r}. Read the file with sep={separator!r}."
    return ""


def _what_it_has(name: str, names: Sequence[str]) -> str:
    if near := suggestion(name, names):
        return near
    columns = f" Its columns are {listing(map(repr, names), 12) or 'none'}."
    if list(names) == [str(i) for i in range(len(names))]:
        return f"{columns} Name them, or write a numbered one in backticks, as in `0`."
    if any(_UNNAMED.fullmatch(header) for header in names[1:]) or (len(names) == 1 and not names[0].isidentifier()):
        return f"{columns} If the file has other lines above its header, read it with skiprows=."
    if 2 * sum(bool(_NUMBER.fullmatch(header)) for header in names) >= len(names):
        return f"{columns} If the file has no header, read it with names=."
    return columns


def warn_of_stray_columns(dotted: Collection[str], weights: object) -> None:
    """`dotted` are the predictors that only a dot brought into the formula."""
    for name in dotted:
        if isinstance(weights, str) and name == weights:
            warn(f"The dot makes the weights {name!r} a predictor too, as in R. To leave them out, write . - `{name}`.")
        elif _UNNAMED.fullmatch(name):
            warn(
                f"The dot takes in {name!r}, a column with no header, which often holds row numbers. "
                "Drop it, or read the file with index_col=0."
            )


def warn_of_shifted_columns(frame: pd.DataFrame) -> None:
    """Where only the rows end in a separator, pandas takes the first column for the index and moves the rest left.

    An index of whole numbers proves nothing, as any selection of rows has one.
    """
    index = frame.index
    if index.dtype.kind not in "fO" or index.names != [None] or frame.shape[1] < 2 or len(frame) < 3:
        return
    if frame.iloc[:, -1].isna().all():
        warn(
            f"The last column, {frame.columns[-1]!r}, is empty, and the index holds values such as {index[0]}. "
            "If the file's rows end in a separator, every column has the wrong header: read it with index_col=False."
        )


def check_last_row(frame: pd.DataFrame, name: str, values: Array) -> None:
    """A row of totals would pass for one more observation. `values` end at the last row in use."""
    last = float(values[-1])
    gap = abs(float(values.sum()) - 2 * last)
    if len(values) < 4 or not gap < _ROUNDING * abs(last):
        return
    cells = [frame.index[len(values) - 1], *frame.iloc[len(values) - 1].tolist()]
    words = [cell for cell in cells if isinstance(cell, str) and _TOTAL.match(cell)]
    found = f"its {name!r}, {last:g}, is the sum of the rows above it"
    remedy = "Drop it, or read the file with skipfooter=1."
    if words:
        raise DataError(f"The last row holds totals: it says {words[0]!r}, and {found}. {remedy}")
    if gap < 1e-9 * abs(last) and np.count_nonzero(values) > _LEAST_SUMMANDS and np.abs(values[:-1]).max() < abs(last):
        warn(f"The last row looks like a row of totals: {found}. {remedy}")
