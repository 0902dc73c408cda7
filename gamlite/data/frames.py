"""A user's frame as a Table. Missing rows and weights are handled here, and nowhere else."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.columns import Reading, read_column, read_numbers
from gamlite.data.table import Column, ColumnType, Labels, Table
from gamlite.data.text import why_not_numbers
from gamlite.errors import DataError, listing, suggestion

# From this many columns on, one copy of the whole block beats a pandas look-up for each.
_WIDE = 24


class Rows(NamedTuple):
    """The usable rows of a frame. `kept` has their positions, or is None if all are usable."""

    table: Table
    types: dict[str, ColumnType]
    kept: Array | None
    missing: dict[str, int]
    weightless: int


def as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, Mapping):
        try:
            return pd.DataFrame({name: [v] if np.isscalar(v) else v for name, v in data.items()})
        except ValueError as error:
            raise DataError(f"The columns of the data do not form a table: {error}.") from error
    raise DataError(f"The data must be a table or a dict of columns, not {type(data).__name__}.")


def column_names(frame: pd.DataFrame) -> tuple[str, ...]:
    return tuple(map(str, frame.columns.tolist()))


def no_such_column(name: str, names: Sequence[str]) -> str:
    for header in names:
        for separator in ";\t,|":
            if separator in header and name in (part.strip(' "') for part in header.split(separator)):
                return (
                    f"The data has no column {name!r}, but has the single column {header!r}. "
                    f"Read the file with sep={separator!r}."
                )
    hint = suggestion(name, names) or f" Its columns are {listing(map(repr, names), 12) or 'none'}."
    return f"The data has no column {name!r}.{hint}"


def read_rows(
    frame: pd.DataFrame, names: Sequence[str], weights: Any = None, expected: Mapping[str, ColumnType] | None = None
) -> Rows:
    """Copy the named columns, without the rows that lack a value or have no weight.

    `expected` has the types that a fit met, which new rows must match.
    """
    readings = _read_columns(frame, names)
    if expected is not None:
        readings = {name: _conform(name, reading, expected[name]) for name, reading in readings.items()}
    gaps = {name: reading.missing for name, reading in readings.items() if reading.missing is not None}
    prior = None if weights is None else read_weights(frame, weights)
    if prior is not None and (unknown := np.isnan(prior)).any():
        gaps["weights"] = unknown | gaps.get("weights", False)

    table = Table({name: reading.values for name, reading in readings.items()}, len(frame), prior)
    types = {name: reading.type for name, reading in readings.items()}
    if not gaps and (prior is None or prior.all()):
        return Rows(table, types, None, {}, 0)
    complete = np.ones(table.n, bool)
    for gap in gaps.values():
        complete &= ~gap
    kept = np.flatnonzero(complete if prior is None else complete & (prior > 0))
    missing = {name: int(gap.sum()) for name, gap in gaps.items()}
    return Rows(table[kept], types, kept, missing, int(complete.sum()) - len(kept))


def _read_columns(frame: pd.DataFrame, names: Sequence[str]) -> dict[str, Reading]:
    present = column_names(frame)
    positions = {name: position for position, name in enumerate(present)}
    for name in names:
        if name not in positions:
            raise DataError(no_such_column(name, present))
        if len(positions) < len(present) and present.count(name) > 1:
            raise DataError(f"The data has more than one column named {name!r}. Rename or drop one.")

    block: dict[str, Array] = {}
    if len(names) >= _WIDE:
        dtypes = frame.dtypes.tolist()
        floats = [name for name in names if dtypes[positions[name]] == np.float64]
        values = frame.take([positions[name] for name in floats], axis=1).to_numpy().T
        block = dict(zip(floats, np.array(values, order="C"), strict=True))
    headers = frame.columns.tolist()
    return {
        name: read_numbers(name, block[name]) if name in block else read_column(name, frame[headers[positions[name]]])
        for name in names
    }


def _conform(name: str, reading: Reading, expected: ColumnType) -> Reading:
    values, missing, found = reading
    if found.kind == expected.kind and bool(found.zone) == bool(expected.zone):
        return reading
    if missing is not None and missing.all():
        return Reading(np.zeros(len(values)), missing, expected)
    if {found.kind, expected.kind} <= {"number", "boolean", "text"}:
        return reading if expected.kind == "text" else _as_numbers(name, reading, expected)
    remedy = {
        "date": "Convert it with pd.to_datetime, and give or remove the zone with .dt.tz_localize.",
        "duration": "Convert it with pd.to_timedelta.",
    }.get(expected.kind, "Convert it to match.")
    raise DataError(f"Column {name!r} holds {_plural(found)}, but the fit had {_plural(expected)}. {remedy}")


def _as_numbers(name: str, reading: Reading, expected: ColumnType) -> Reading:
    values: Column = reading.values
    if isinstance(values, Labels):
        if any(isinstance(level, str) for level in values.levels):
            raise DataError(why_not_numbers(name, list(values.levels)))
        values = values.objects()
    return Reading(values.astype(float), reading.missing, expected)


def _plural(type_: ColumnType) -> str:
    if type_.kind == "date":
        return f"dates {'with' if type_.zone else 'without'} a time zone"
    return "text" if type_.kind == "text" else f"{type_.kind}s"


def read_weights(frame: pd.DataFrame, weights: Any) -> Array:
    """Prior weights by row, NaN where missing, from a column name, a Series or an array."""
    if isinstance(weights, str):
        reading = _read_columns(frame, [weights])[weights]
    else:
        reading = read_column("weights", _aligned(weights, frame.index))
    if reading.type.kind in ("date", "duration"):
        raise DataError(f"Weights must be numbers, not {_plural(reading.type)}.")
    values = _as_numbers("weights", reading, reading.type).values
    assert not isinstance(values, Labels)
    if reading.missing is not None:
        values[reading.missing] = np.nan
    if (negative := values < 0).any():
        row = frame.index[negative.argmax()]
        raise DataError(f"Weights cannot be negative, but row {row} has {values[negative][0]:g}.")
    return values


def _aligned(weights: Any, index: pd.Index) -> pd.Series:
    if not isinstance(weights, pd.Series):
        values = np.asarray(weights)
        if values.shape != index.shape:
            raise DataError(f"The weights have shape {values.shape}, but the data has {len(index):,} rows.")
        return pd.Series(values)
    if weights.index.equals(index):
        return weights
    if not (weights.index.is_unique and index.is_unique):
        raise DataError(
            "The weights' index differs from the data's, and repeated labels keep them from being matched. "
            "Put the weights in a column, or pass an array in the order of the rows."
        )
    positions = weights.index.get_indexer(index)
    if (positions < 0).any():
        raise DataError(
            f"The weights have no entry for row {index[positions.argmin()]}. "
            "Give them the data's index, or pass an array in the order of the rows."
        )
    return weights.iloc[positions]
