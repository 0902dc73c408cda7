"""Reading a pandas column whose cells are lists or arrays, one depth at a time."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import chain
from numbers import Real
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.lists import MOST_DEPTH, Lists, offsets_of
from gamlite.errors import DataError

_CONTAINERS = (list, tuple, range, pd.Series, pd.Index)
_PRINTED_LIST = re.compile(r"\[(?:[-+\d\s.,e\[\]()]|array|np\.float\d+|nan)*\]")


def is_list(cell: Any) -> bool:
    return cell.ndim > 0 if isinstance(cell, np.ndarray) else isinstance(cell, _CONTAINERS)


def read_lists(name: str, series: pd.Series) -> tuple[Lists, Array]:
    """The lists, and the rows that lack their list or any part of it."""
    lists = Lists(np.empty(0), (), series.index.to_numpy())
    entries, missing = series.tolist(), np.zeros(len(series), bool)
    for _ in range(MOST_DEPTH):
        for position in _not_lists(entries):
            if not _is_missing(entries[position]):
                raise _misplaced(name, lists, position, entries[position], "a list")
            missing[_rows_of(lists, position)] = True
            entries[position] = ()
        lengths = np.fromiter(map(len, entries), np.int64, len(entries))
        lists = replace(lists, offsets=(*lists.offsets, offsets_of(lengths)))
        if not is_list(next((inner for inner in chain.from_iterable(entries) if not _is_missing(inner)), None)):
            break
        entries = list(chain.from_iterable(entries))
    else:
        raise DataError(f"Column {name!r} holds lists nested more than {MOST_DEPTH} deep.")
    values = _numbers(name, lists, entries)
    if not (is_finite := np.isfinite(values)).all():
        if (is_infinite := np.isinf(values)).any():
            position = int(is_infinite.argmax())
            raise _misplaced(name, lists, position, float(values[position]), "a finite number")
        missing[_rows_of(lists, np.flatnonzero(~is_finite))] = True
    return lists.with_values(values), missing


def _not_lists(entries: list[Any]) -> list[int]:
    """Their positions. Usually there are none, which is found without a call in Python for each entry."""
    kinds = set(map(type, entries))
    if kinds <= {list, tuple} or (kinds == {np.ndarray} and all(map(attrgetter("ndim"), entries))):
        return []
    return [position for position, entry in enumerate(entries) if not is_list(entry)]


def _numbers(name: str, lists: Lists, innermost: list[Any]) -> Array:
    """All the numbers end to end, with NaN for those that are missing."""
    filled = list(filter(len, innermost))
    kinds = set(map(type, filled))
    if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
        filled = [np.ma.filled(entry.astype(float), np.nan) if np.ma.isMA(entry) else entry for entry in filled]
    try:
        values = np.array(list(chain.from_iterable(filled))) if kinds <= {list, tuple} else np.concatenate(filled)
        if values.ndim == 1 and values.dtype.kind in "fiub":
            return values.astype(float, copy=False)
    except (ValueError, TypeError):
        pass
    found = [np.nan if _is_missing(value) else value for value in chain.from_iterable(filled)]
    for position, value in enumerate(found):
        if not isinstance(value, Real | Decimal | np.bool_):
            raise _misplaced(name, lists, position, value, "a number")
    return np.array(found, float)


def _is_missing(entry: Any) -> bool:
    return entry is None or entry is pd.NA or (isinstance(entry, float | np.floating) and entry != entry)


def _rows_of(lists: Lists, positions: Any) -> Any:
    """The rows that hold these entries of the innermost lists read so far."""
    return lists.edges().searchsorted(positions, "right") - 1 if lists.depth else positions


def _misplaced(name: str, lists: Lists, position: int, entry: Any, wanted: str) -> DataError:
    shown = entry.tolist() if isinstance(entry, np.ndarray | np.generic) else entry
    return DataError(
        f"Column {name!r} holds lists, but {lists.row_name(position, lists.depth)} has {shown!r:.40} where {wanted} is "
        "needed. Correct it, or replace it with NaN to leave the row out."
    )


def check_not_printed_lists(name: str, levels: Sequence[Hashable]) -> None:
    """CSV files and Dask turn lists into text, which would pass for a factor. "[0, 10]" may well be a label."""
    if all(isinstance(level, str) and _PRINTED_LIST.fullmatch(level) for level in levels) and any(
        len(re.split(r"[\s,]+", str(level).strip("[ ]"))) > 2 for level in levels
    ):
        raise DataError(
            f"Column {name!r} holds lists as text, such as {levels[0]!r:.40}. Parse them, or keep them in Parquet; in "
            "Dask, set dask.config.set({'dataframe.convert-string': False}) first. For levels, use .astype('category')."
        )
