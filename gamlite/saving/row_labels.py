"""A pandas index as plain values and arrays, and back."""

from typing import Any

import numpy as np
import pandas as pd

from gamlite.data.columns import zone_name


def index_parts(index: pd.Index) -> tuple[Any, ...]:
    """Its names, its form, and what that form needs."""
    return (tuple(index.names), *_parts(index))


def _parts(index: pd.Index) -> tuple[Any, ...]:
    if isinstance(index, pd.RangeIndex):
        return "range", index.start, index.stop, index.step
    if isinstance(index, pd.MultiIndex):
        return "levels", tuple(index.levels), tuple(map(np.asarray, index.codes))
    if isinstance(index, pd.CategoricalIndex):
        return "categories", index.codes, index.categories, bool(index.ordered)
    if isinstance(index, pd.IntervalIndex):
        return "intervals", index.left, index.right, index.closed
    if isinstance(index, pd.PeriodIndex):
        return "periods", index.asi8, index.freqstr
    if isinstance(index, pd.DatetimeIndex):
        return "dates", index.asi8, index.unit, index.tz and zone_name(index.tz)
    if isinstance(index, pd.TimedeltaIndex):
        return "durations", index.asi8, index.unit
    if isinstance(index.dtype, np.dtype):
        return "values", index.to_numpy(), str(index.dtype)
    return "values", index.to_numpy(object, na_value=None), str(index.dtype)


def index_from(names: tuple[Any, ...], *parts: Any) -> pd.Index:
    return _index(parts).set_names(list(names))


def _index(parts: tuple[Any, ...]) -> pd.Index:
    match parts:
        case "range", start, stop, step:
            return pd.RangeIndex(start, stop, step)
        case "levels", levels, codes:
            return pd.MultiIndex(levels, codes)
        case "categories", codes, categories, is_ordered:
            return pd.CategoricalIndex(pd.Categorical.from_codes(codes, categories, is_ordered))
        case "intervals", left, right, closed:
            return pd.IntervalIndex.from_arrays(left, right, closed)
        case "periods", ordinals, frequency:
            return pd.PeriodIndex.from_ordinals(ordinals, freq=frequency)
        case "dates", ticks, unit, zone:
            dates = pd.DatetimeIndex(ticks.view(f"datetime64[{unit}]"))
            return dates.tz_localize("UTC").tz_convert(zone) if zone else dates
        case "durations", ticks, unit:
            return pd.TimedeltaIndex(ticks.view(f"timedelta64[{unit}]"))
        case "values", values, dtype:
            return pd.Index(values, dtype, tupleize_cols=False)
    raise ValueError("the rows' labels have an unknown form")
