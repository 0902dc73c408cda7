"""A user's frame as a Table. Missing rows and weights are handled here, and nowhere else."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.columns import Reading, read_column, read_labels, read_numbers
from gamlite.data.containers import column_names
from gamlite.data.layout import check_last_row, has_own_index, no_such_column, warn_of_shifted_columns
from gamlite.data.lists import Lists
from gamlite.data.table import NUMBER, Categorical, ColumnType, Table
from gamlite.data.text import why_not_numbers
from gamlite.errors import DataError

# From this many columns on, one copy of the whole block beats a pandas look-up for each.
_WIDE = 24


class CleanRows(NamedTuple):
    """The usable rows of a frame. `kept` has their positions, or is None if all are usable."""

    table: Table
    types: dict[str, ColumnType]
    kept: Array | None
    missing: dict[str, int]
    weightless: int


def read_rows(
    frame: pd.DataFrame, names: Sequence[str], weights: Any = None, expected: Mapping[str, ColumnType] | None = None
) -> CleanRows:
    """Copy the named columns, without the rows that lack a value or have no weight.

    `expected` has the types that a fit met, which new rows must match.
    """
    readings = _read_columns(frame, names, expected or {})
    rows = _usable(frame, readings, weights)
    if expected is not None:
        return rows
    warn_of_shifted_columns(frame)
    # One column is enough to show a row of totals, and the first is the response.
    name = next((name for name, type_ in rows.types.items() if type_.kind == "number"), None)
    if name is not None and rows.table.n:
        values = np.asarray(readings[name].values)[: None if rows.kept is None else rows.kept[-1] + 1]
        check_last_row(frame, name, values if readings[name].missing is None else np.where(np.isnan(values), 0, values))
    return rows


def _usable(frame: pd.DataFrame, readings: dict[str, Reading], weights: Any) -> CleanRows:
    gaps = {name: reading.missing for name, reading in readings.items() if reading.missing is not None}
    prior = None if weights is None else read_weights(frame, weights)
    if prior is not None and (unknown := np.isnan(prior)).any():
        gaps["weights"] = unknown | gaps.get("weights", False)

    table = Table({name: reading.values for name, reading in readings.items()}, len(frame), prior)
    types = {name: reading.type for name, reading in readings.items()}
    if not gaps and (prior is None or prior.all()):
        return CleanRows(table, types, None, {}, 0)
    complete = np.ones(table.n, bool)
    for gap in gaps.values():
        complete &= ~gap
    kept = np.flatnonzero(complete if prior is None else complete & (prior > 0))
    missing = {name: int(gap.sum()) for name, gap in gaps.items()}
    return CleanRows(table[kept], types, kept, missing, int(complete.sum()) - len(kept))


def _read_columns(frame: pd.DataFrame, names: Sequence[str], expected: Mapping[str, ColumnType]) -> dict[str, Reading]:
    block = _float_block(frame, names, expected) if len(names) >= _WIDE else {}
    readings = {}
    for name in names:
        if name in block:
            readings[name] = read_numbers(name, block[name])
        elif name in expected:
            readings[name] = _read_as(name, _series(frame, name), expected[name])
        else:
            readings[name] = read_column(name, _series(frame, name))
    return readings


def _float_block(frame: pd.DataFrame, names: Sequence[str], expected: Mapping[str, ColumnType]) -> dict[str, Array]:
    present, dtypes = column_names(frame), frame.dtypes.tolist()
    counts, wanted = Counter(present), {name for name in names if expected.get(name, NUMBER) == NUMBER}
    floats = [i for i, name in enumerate(present) if name in wanted and counts[name] == 1 and dtypes[i] == np.float64]
    values = np.array(frame.take(floats, axis=1).to_numpy().T, order="C")
    return dict(zip([present[i] for i in floats], values, strict=True))


def _series(frame: pd.DataFrame, name: str) -> pd.Series:
    if isinstance(series := frame.get(name), pd.Series):
        return series
    # Its header is not text, is repeated, or is absent.
    present = column_names(frame)
    if name not in present:
        raise DataError(no_such_column(name, present, has_own_index(frame)))
    if present.count(name) > 1:
        raise DataError(f"The data has more than one column named {name!r}. Rename or drop one.")
    return frame.iloc[:, present.index(name)]


def _read_as(name: str, series: pd.Series, expected: ColumnType) -> Reading:
    """The fit decides whether a column holds levels or amounts, whether or not the new one is categorical."""
    if expected.kind == "text":
        return read_labels(name, series)
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = pd.Series(np.asarray(series))
    values, missing, found = reading = read_column(name, series)
    if expected.kind == "list":
        return _as_lists(name, series, reading, expected)
    if found.kind == expected.kind and bool(found.zone) == bool(expected.zone):
        return reading
    if not len(values) or (missing is not None and missing.all()):
        return Reading(np.zeros(len(values)), missing, expected)
    if {found.kind, expected.kind} <= {"number", "boolean", "text"}:
        if isinstance(values, Categorical):
            raise DataError(why_not_numbers(name, list(values.levels)))
        return Reading(np.asarray(values, float), missing, expected)
    remedy = {
        "date": "Convert it with pd.to_datetime, and give or remove the zone with .dt.tz_localize.",
        "duration": "Convert it with pd.to_timedelta.",
    }.get(expected.kind, "Convert it to numbers.")
    raise DataError(
        f"Column {name!r} holds {found.plural}, such as {str(series.dropna().iloc[0])[:60]!r}, "
        f"where {expected.plural} are needed. {remedy}"
    )


def _as_lists(name: str, series: pd.Series, reading: Reading, expected: ColumnType) -> Reading:
    """A single number stands for a list of one. Empty lists do not show their depth, and take the one expected."""
    lists, missing, found = reading
    if found == NUMBER:
        lists = Lists(np.asarray(lists), (np.arange(len(series) + 1),) * expected.depth, series.index.to_numpy())
    elif isinstance(lists, Lists) and not len(lists.values):
        lists = replace(lists, offsets=lists.offsets + (np.zeros(1, np.int64),) * (expected.depth - lists.depth))
    if not isinstance(lists, Lists) or lists.depth != expected.depth:
        raise DataError(f"Column {name!r} holds {found.plural}, where {expected.plural} are needed, as in the fit.")
    return Reading(lists, missing, expected)


def read_weights(frame: pd.DataFrame, weights: Any) -> Array:
    """Prior weights by row, NaN where missing, from a column name, a Series or an array."""
    if isinstance(weights, str):
        values, missing, _ = _read_columns(frame, [weights], {weights: NUMBER})[weights]
    else:
        values, missing, _ = _read_as("weights", aligned("weights", weights, frame.index), NUMBER)
    assert isinstance(values, np.ndarray)
    if missing is not None:
        values[missing] = np.nan
    if (negative := values < 0).any():
        row = frame.index[negative.argmax()]
        raise DataError(
            f"Weights cannot be negative, but row {row} has {values[negative][0]:g}. A weight of 0 leaves a row out."
        )
    return values


def read_mask(frame: pd.DataFrame, subset: Any) -> Array:
    """Where a Series or array of booleans is true. As in R, a missing entry leaves its row out."""
    given = subset if isinstance(subset, pd.Series) else np.asarray(subset)
    if given.ndim != 1 or pd.api.types.infer_dtype(given) != "boolean":
        raise DataError(
            "subset must be a condition as text, such as 'age > 30', or True or False for each row. "
            "To choose rows by position, pass data.iloc[positions] as the data."
        )
    return aligned("subset", subset, frame.index).astype("boolean").to_numpy(bool, na_value=False)


def missing_rows(frame: pd.DataFrame, name: str) -> Array:
    missing = read_column(name, _series(frame, name)).missing
    return np.zeros(len(frame), bool) if missing is None else missing


def rows_within(frame: pd.DataFrame, names: Sequence[str], weights: Any, chosen: Array) -> tuple[pd.DataFrame, Any]:
    """The chosen rows of the columns in use, and their weights. What the other rows hold is never read."""
    wanted = {*names, weights} if isinstance(weights, str) else set(names)
    places = [place for place, name in enumerate(column_names(frame)) if name in wanted]
    if isinstance(weights, str) and weights not in column_names(frame):
        raise DataError(no_such_column(weights, column_names(frame), has_own_index(frame)))
    part = frame.take(places, axis=1).take(np.flatnonzero(chosen))
    if isinstance(weights, str | None):
        return part, weights
    return part, aligned("weights", weights, frame.index).iloc[chosen].set_axis(part.index)


def aligned(argument: str, given: Any, index: pd.Index) -> pd.Series:
    """An argument with a value for each row: a Series is matched by its index, and an array by position."""
    the, has, its = (f"The {argument}", "have", "them") if argument == "weights" else (argument, "has", "it")
    if not isinstance(given, pd.Series):
        values = np.asanyarray(given)
        if values.shape != index.shape:
            raise DataError(
                f"{the} {has} shape {values.shape}, but the data has {len(index):,} rows. "
                "Pass one value for each row, or a column's name as text."
            )
        return pd.Series(values)
    if given.index.equals(index):
        return given
    if not (given.index.is_unique and index.is_unique):
        raise DataError(
            f"The index of {argument} differs from the data's, and repeated labels keep them from being matched. "
            f"Put the {argument} in a column, or pass an array in the order of the rows."
        )
    positions = given.index.get_indexer(index)
    if (positions < 0).any():
        raise DataError(
            f"{the} {has} no entry for row {index[positions.argmin()]}. "
            f"Give {its} the data's index, or pass an array in the order of the rows."
        )
    return given.iloc[positions]
