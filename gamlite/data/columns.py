"""One pandas column of any dtype, as numbers, booleans or labels."""

import datetime
import re
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from gamlite.arrays import Array
from gamlite.data.cells import check_not_printed_lists, is_list, read_lists
from gamlite.data.lists import Lists
from gamlite.data.table import BOOLEAN, NUMBER, TEXT, Categorical, Column, ColumnType
from gamlite.errors import DataError

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
_DATES = ("datetime64", "datetime", "date")
_DURATIONS = ("timedelta64", "timedelta")
_TEXT = ("string", "bytes", "mixed", "mixed-integer", "interval", "time")
_EXACT = 2**53
# Dates resolve about a microsecond, which matters only if all of them lie within a second.
_BRIEF = 1 / 86_400
_DAY = np.timedelta64(1, "D")


class Reading(NamedTuple):
    """A copy of a column. `missing` marks the rows whose values mean nothing, if there are any."""

    values: Column | Lists
    missing: Array | None
    type: ColumnType


def read_column(name: str, series: pd.Series) -> Reading:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiu":
        return _numbers(name, series.values)
    if isinstance(dtype, pd.CategoricalDtype | pd.StringDtype):
        return read_labels(name, series)
    if isinstance(dtype, pd.ArrowDtype):
        return read_column(name, series.array.__arrow_array__().to_pandas().set_axis(series.index))
    if isinstance(dtype, pd.SparseDtype):
        return read_column(name, series.sparse.to_dense())
    return _read_by_content(name, series)


def _read_by_content(name: str, series: pd.Series) -> Reading:
    if len(series) and is_list(series.iloc[0]):
        return _lists(name, series)
    missing = series.isna().to_numpy()
    content = infer_dtype(series[~missing] if missing.any() else series)
    if content == "integer":
        _check_digits(name, series[~missing].to_numpy())
    if content in _NUMBERS:
        return read_numbers(name, series.to_numpy(dtype=float, na_value=np.nan, copy=True))
    if content == "boolean":
        values = series.to_numpy(dtype=bool, na_value=False, copy=True)
        return Reading(values, missing if missing.any() else None, BOOLEAN)
    if content == "period":
        return _dates(name, pd.PeriodIndex(series).to_timestamp())
    if content in _DATES:
        return _dates(name, series)
    if content in _DURATIONS:
        days = pd.TimedeltaIndex(series).to_numpy() / _DAY
        return read_numbers(name, days, ColumnType("duration"))
    if content in ("mixed", "mixed-integer") and any(map(is_list, series)):
        return _lists(name, series)
    if content in _TEXT:
        return read_labels(name, series)
    raise DataError(f"Column {name!r} holds {content} values. Use numbers, booleans, text or dates.")


def _lists(name: str, series: pd.Series) -> Reading:
    lists, missing = read_lists(name, series)
    return Reading(lists, missing if missing.any() else None, ColumnType("list", depth=lists.depth))


def _numbers(name: str, values: Array) -> Reading:
    if values.dtype.kind == "f":
        return read_numbers(name, values.astype(float))
    _check_digits(name, values)
    return Reading(values.astype(float), None, NUMBER)


def _check_digits(name: str, integers: Array) -> None:
    """Whole numbers beyond 2⁵³, such as long ids, may become equal as float64."""
    if not len(integers) or -_EXACT <= integers.min() <= integers.max() <= _EXACT:
        return
    distinct = np.unique(integers)
    if (merged := np.diff(distinct.astype(float)) == 0).any():
        raise DataError(
            f"Column {name!r} holds numbers too long to tell apart, such as {distinct[:-1][merged][0]} and "
            f"{distinct[1:][merged][0]}. Convert ids with .astype('category'), times with pd.to_datetime, "
            "and amounts by subtracting the least."
        )


def read_numbers(name: str, values: Array, type_: ColumnType = NUMBER) -> Reading:
    finite = np.isfinite(values)
    if finite.all():
        return Reading(values, None, type_)
    if (infinite := np.isinf(values)).any():
        raise DataError(
            f"Column {name!r} holds {values[infinite][0]} at position {infinite.argmax():,}. "
            "Correct the value, or replace it with NaN to leave the row out."
        )
    return Reading(values, ~finite, type_)


def _dates(name: str, values: Any) -> Reading:
    try:
        dates = pd.DatetimeIndex(values)
    except (ValueError, TypeError) as error:
        raise DataError(
            f"The dates in column {name!r} have no common time zone. Convert them with pd.to_datetime(..., utc=True)."
        ) from error
    zone = None if dates.tz is None else zone_name(dates.tz)
    instants = (dates.tz_convert(None) if zone else dates).to_numpy()
    days = (instants - np.datetime64(0, "D")) / _DAY
    span = np.fmax.reduce(days, initial=-np.inf) - np.fmin.reduce(days, initial=np.inf)
    if span < _BRIEF and len(np.unique(days)) < len(np.unique(instants)):
        raise DataError(
            f"The times in column {name!r} lie too close together to tell apart, all near {dates.min()}. "
            "Subtract the first from them, to get durations."
        )
    return read_numbers(name, days, ColumnType("date", zone))


def zone_name(zone: datetime.tzinfo) -> str:
    """A name by which pandas finds the zone again. Those of pytz and dateutil, and named offsets, print no such."""
    if path := re.fullmatch(r"tzfile\('(.*)'\)", str(zone)):
        return f"dateutil/{path[1].rpartition('zoneinfo/')[2]}"
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    offset = zone.utcoffset(None)
    return "tzlocal()" if offset is None else str(datetime.timezone(offset))


def read_labels(name: str, series: pd.Series) -> Reading:
    """Any column as levels."""
    array = series.array
    if isinstance(array, pd.Categorical):
        reading = _labels(array.codes, array.categories.tolist(), declared=True)
        return reading._replace(type=ColumnType("text", is_ordered=True)) if array.ordered else reading
    try:
        codes, uniques = array.factorize()
    except TypeError as error:
        raise DataError(f"Column {name!r} holds lists or other containers, which cannot be levels.") from error
    levels = uniques.tolist()
    check_not_printed_lists(name, levels)
    return _labels(codes, levels, declared=False)


def _labels(codes: Array, levels: list[Any], declared: bool) -> Reading:
    missing = codes < 0
    is_text = set(map(type, levels)) == {str}
    labels = Categorical(codes.astype(np.int32), tuple(levels if is_text else map(plain_level, levels)), declared)
    return Reading(labels, missing if missing.any() else None, TEXT)


def plain_level(level: Any) -> Hashable:
    """Levels are Python's own text, numbers and booleans, so that they compare and save simply."""
    if type(level) in (str, int, float, bool):
        return level
    if isinstance(level, np.number | np.bool_):
        return level.item()
    return level.decode(errors="backslashreplace") if isinstance(level, bytes) else str(level)
