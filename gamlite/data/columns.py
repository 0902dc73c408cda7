"""One pandas column of any dtype, as numbers, booleans or labels."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from gamlite.arrays import Array
from gamlite.data.table import BOOLEAN, NUMBER, TEXT, Column, ColumnType, Labels
from gamlite.errors import DataError

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
_DATES = ("datetime64", "datetime", "date")
_DURATIONS = ("timedelta64", "timedelta")
_TEXT = ("string", "bytes", "mixed", "mixed-integer", "interval", "time")
_DAY = np.timedelta64(1, "D")


class Reading(NamedTuple):
    """A copy of a column. `missing` marks the rows whose values mean nothing, if there are any."""

    values: Column
    missing: Array | None
    type: ColumnType


def read_column(name: str, series: pd.Series) -> Reading:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiu":
        return read_numbers(name, np.array(series.values, dtype=float))
    if isinstance(dtype, pd.CategoricalDtype):
        return _labels(series.array.codes, dtype.categories.tolist(), declared=True)
    if isinstance(dtype, pd.StringDtype):
        return _text(name, series)
    if isinstance(dtype, pd.ArrowDtype):
        return read_column(name, series.array.__arrow_array__().to_pandas())
    if isinstance(dtype, pd.SparseDtype):
        return read_column(name, series.sparse.to_dense())
    return _read_by_content(name, series)


def _read_by_content(name: str, series: pd.Series) -> Reading:
    missing = series.isna().to_numpy()
    content = infer_dtype(series[~missing] if missing.any() else series)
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
    if content in _TEXT:
        return _text(name, series)
    raise DataError(f"Column {name!r} holds {content} values. Use numbers, booleans, text or dates.")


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
    zone = None if dates.tz is None else str(dates.tz)
    instants = (dates.tz_convert(None) if zone else dates).to_numpy()
    return read_numbers(name, (instants - np.datetime64(0, "D")) / _DAY, ColumnType("date", zone))


def _text(name: str, series: pd.Series) -> Reading:
    try:
        codes, uniques = series.array.factorize()
    except TypeError as error:
        raise DataError(f"Column {name!r} holds lists or other containers. Use one value per row.") from error
    return _labels(codes, uniques.tolist(), declared=False)


def _labels(codes: Array, levels: list[Any], declared: bool) -> Reading:
    missing = codes < 0
    labels = Labels(codes.astype(np.int32), tuple(map(plain_level, levels)), declared)
    return Reading(labels, missing if missing.any() else None, TEXT)


def plain_level(level: Any) -> Hashable:
    """Levels are Python's own text, numbers and booleans, so that they compare and save simply."""
    if type(level) in (str, int, float, bool):
        return level
    if isinstance(level, np.number | np.bool_):
        return level.item()
    return level.decode() if isinstance(level, bytes) else str(level)
