"""Typed columns without missing values: the only form in which the rest of gamlite sees data."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.lists import MOST_DEPTH, Lists, joined_lists
from gamlite.errors import DataError
from gamlite.state import Record, Saved, State, require

_TICKS_PER_DAY = {"ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}
# Counts of ticks up to this come back exactly from a float64 count of days.
_MOST_TICKS = 2.0**50


@dataclass(frozen=True, eq=False)
class Categorical(Saved):
    """A column of levels. `declared` says that the user asked for a factor, and that its order is theirs."""

    kind = "column.categorical"
    codes: Array
    levels: tuple[Hashable, ...]
    declared: bool = False

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | Array) -> "Categorical":
        return Categorical(self.codes[rows], self.levels, self.declared)

    def counts(self) -> Array:
        return np.bincount(self.codes, minlength=len(self.levels))

    def objects(self) -> Array:
        return np.fromiter(self.levels, object, len(self.levels))[self.codes]

    def state(self) -> State:
        return {"codes": self.codes, "levels": self.levels, "declared": self.declared}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        codes, levels = saved.array("codes", None, kinds="i"), saved.many("levels", Hashable)
        require(((codes >= 0) & (codes < len(levels))).all(), "a code has no level")
        return cls(codes, levels, saved.take("declared", bool))


# One value for each row. Numbers, dates and durations are float64; booleans are bool.
Column = Array | Categorical


@dataclass(frozen=True)
class ColumnType:
    """What a column held before it became numbers. Dates count days from 1970 in UTC; durations, days.

    `depth` is 1 for lists of numbers, 2 for lists of those, and so on.
    """

    kind: Literal["number", "boolean", "text", "date", "duration", "list"]
    zone: str | None = None
    is_ordered: bool = False
    depth: int = 0

    @property
    def is_time(self) -> bool:
        return self.kind in ("date", "duration")

    @property
    def plural(self) -> str:
        """What a message calls such values."""
        if self.kind == "date":
            return f"dates {'with' if self.zone else 'without'} a time zone"
        if self.kind == "list":
            return "lists of " * self.depth + "numbers"
        return "text" if self.kind == "text" else f"{self.kind}s"

    def restore(self, values: Array) -> Any:
        """The values as the user would write them."""
        if not self.is_time:
            return values
        if self.kind == "duration":
            longest = np.fmax.reduce(np.abs(values), initial=0)
            unit = next((unit for unit in ("ns", "us") if longest * _TICKS_PER_DAY[unit] < _MOST_TICKS), "ms")
            return pd.TimedeltaIndex(_ticks(values, unit).astype(f"timedelta64[{unit}]"))
        dates = pd.DatetimeIndex(_ticks(values, "ms").astype("datetime64[ms]"))
        return dates.tz_localize("UTC").tz_convert(self.zone) if self.zone else dates

    def state(self) -> State:
        return {"holds": self.kind, "zone": self.zone, "is_ordered": self.is_ordered, "depth": self.depth or None}

    @classmethod
    def from_state(cls, saved: Record) -> Self:
        holds = saved.take("holds", str)
        require(holds in ("number", "boolean", "text", "date", "duration", "list"), "a column has an unknown type")
        depth = saved.take("depth", int) if holds == "list" else 0
        require(holds != "list" or 0 < depth <= MOST_DEPTH, "lists have an impossible depth")
        return cls(holds, saved.take("zone", str, None), saved.take("is_ordered", bool), depth)


def _ticks(days: Array, unit: str) -> Array:
    return np.round(days * _TICKS_PER_DAY[unit]).astype(np.int64)


NUMBER, BOOLEAN, TEXT = ColumnType("number"), ColumnType("boolean"), ColumnType("text")


@dataclass(frozen=True, eq=False)
class Table:
    """Some rows of the columns in use, and their prior weights.

    Each is a `Column` or `Lists`. In a chunk, `start` is the position of the first row among all the fitted rows.
    """

    columns: dict[str, Any]
    n: int
    weights: Array | None = None
    start: int = 0

    @cached_property
    def memo(self) -> dict[Any, Any]:
        """Values that were worked out from these rows, by what gave them. It is neither pickled nor saved."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "memo"}

    def __getitem__(self, rows: slice | Array) -> "Table":
        """The rows of a slice, or at some positions."""
        n = len(range(self.n)[rows]) if isinstance(rows, slice) else len(rows)
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Table(columns, n, None if self.weights is None else self.weights[rows])

    def chunks(self, most: int) -> list["Table"]:
        """Runs of nearly equal length, so that threads finish together."""
        if self.n <= most:
            return [self]
        count = 2 * -(-self.n // (2 * most))
        size = -(-self.n // count)
        return [replace(self[first : first + size], start=self.start + first) for first in range(0, self.n, size)]


def joined(tables: list[Table]) -> Table:
    """Rows of one source, end to end."""

    def join(parts: list[Any]) -> Any:
        if isinstance(parts[0], Categorical):
            return replace(parts[0], codes=np.concatenate([part.codes for part in parts]))
        if isinstance(parts[0], Lists):
            return joined_lists(parts)
        return None if parts[0] is None else np.concatenate(parts)

    columns = {name: join([table.columns[name] for table in tables]) for name in tables[0].columns}
    return Table(columns, sum(table.n for table in tables), join([table.weights for table in tables]))


def sorted_levels(levels: Collection[Any]) -> tuple[Hashable, ...]:
    """Numbers by value, then text by code point."""
    texts = sorted(level for level in levels if isinstance(level, str))
    return (*sorted(level for level in levels if not isinstance(level, str)), *texts)


def as_categorical(column: Column | Lists) -> Categorical:
    """Any column as levels. Whole numbers become ints, so that they print as they were typed."""
    if isinstance(column, Categorical):
        return column
    if isinstance(column, Lists):
        raise DataError("A column with a list in each row cannot be a factor.")
    if column.dtype == bool:
        return Categorical(column.astype(np.int32), (False, True), declared=True)
    codes, values = pd.factorize(column, sort=True)
    levels = tuple(int(value) if value.is_integer() else value for value in values.tolist())
    return Categorical(codes.astype(np.int32), levels, declared=True)
