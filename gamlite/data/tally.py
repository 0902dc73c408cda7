"""The first pass over a Store: its rows, types, ranges and levels, and checksums for the later passes."""

import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from gamlite.arrays import Array, kernel
from gamlite.data.frames import CleanRows, read_rows
from gamlite.data.levels import LevelCounts
from gamlite.data.lists import Lists
from gamlite.data.sketch import Sketch
from gamlite.data.store import Store, naming
from gamlite.data.table import Categorical, Column, ColumnType, Table
from gamlite.errors import DataError
from gamlite.runtime import add, total

MOST_LEVELS = 1_000_000


@dataclass(frozen=True, eq=False)
class ColumnTally:
    """What is known of a column. `place` is the first piece that had it."""

    name: str
    place: str
    type: ColumnType
    levels: LevelCounts | None = None
    range: tuple[float, float] | None = None
    sketch: Sketch | None = None

    def __add__(self, other: "ColumnTally") -> "ColumnTally":
        if self.type.plural != other.type.plural:
            raise DataError(
                f"The data disagrees with itself: the column {self.name!r} holds {self.type.plural} in "
                f"{self.place}, but {other.type.plural} in {other.place}. Give it one type."
            )
        ends = self.range and other.range and (min(self.range[0], other.range[0]), max(self.range[1], other.range[1]))
        levels, sketch = add((self.levels, self.sketch), (other.levels, other.sketch))
        return ColumnTally(self.name, self.place, self.type, levels, ends, sketch)


class Counts(NamedTuple):
    rows: int
    kept: int
    weightless: int
    missing: Counter[str]


@dataclass(frozen=True, eq=False)
class Tally:
    """`columns` is empty where no row was kept. `checksums` has an array for each piece, a row for each frame."""

    counts: Counts
    columns: tuple[ColumnTally, ...]
    checksums: list[Array]

    def __add__(self, other: "Tally") -> "Tally":
        both = self.columns and other.columns
        columns = add(self.columns, other.columns) if both else self.columns + other.columns
        return Tally(add(self.counts, other.counts), columns, self.checksums + other.checksums)


_NOTHING = Tally(Counts(0, 0, 0, Counter()), (), [])


def take_tally(store: Store, names: Sequence[str], weights: str | None, sketched: Collection[str]) -> Tally:
    work = partial(_tally_piece, names, weights, sketched)
    try:
        return sum(store.run(work, dict(enumerate(store.places())), merge=add), _NOTHING)
    except (ValueError, TypeError) as error:
        if cause := store.disagreement():
            raise DataError(f"{str(error).rstrip('.')}. {cause}") from error
        raise


def _tally_piece(
    names: Sequence[str], weights: str | None, sketched: Collection[str], frames: Iterator[pd.DataFrame], place: str
) -> Tally:
    done = 0

    def tally(frame: pd.DataFrame) -> Tally:
        nonlocal done
        rows = read_at(f"{place}, after {done:,} rows" if done else place, frame, names, weights)
        done += len(frame)
        table = rows.table
        columns = tuple(
            _tally_column(name, place, rows.types[name], table.columns[name], name in sketched)
            for name in (names if table.n else ())
        )
        return Tally(Counts(len(frame), table.n, rows.weightless, Counter(rows.missing)), columns, [checksums(table)])

    found = total(map(tally, frames))
    return Tally(found.counts, found.columns, [np.array(found.checksums)])


def _tally_column(name: str, place: str, type_: ColumnType, values: Column | Lists, is_sketched: bool) -> ColumnTally:
    if isinstance(values, Lists):
        values = values.values
    if isinstance(values, Categorical) or values.dtype == bool:
        return ColumnTally(name, place, type_, LevelCounts.of(values, name, MOST_LEVELS))
    ends = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
    return ColumnTally(name, place, type_, None, ends, Sketch.of(values) if is_sketched else None)


def read_at(place: str, frame: pd.DataFrame, names: Sequence[str], weights: str | None) -> CleanRows:
    with naming(place):
        # With types expected, even none, the frame is not taken for a whole table that may end in totals.
        rows = read_rows(frame, names, weights, expected={})
    placed = {name: replace(own, place=place) for name, own in rows.table.columns.items() if isinstance(own, Lists)}
    return rows._replace(table=replace(rows.table, columns=rows.table.columns | placed))


def checksums(table: Table) -> Array:
    """The number of rows, then a checksum of the weights, then one of each column."""
    weights = 0 if table.weights is None else _checksum(table.weights)
    return np.array([table.n, weights, *map(_checksum, table.columns.values())], np.uint64)


def _checksum(values: Column | Lists) -> int:
    if isinstance(values, Categorical):
        return _checksum(values.codes) ^ zlib.crc32(ascii(values.levels).encode())
    if isinstance(values, Lists):
        return _checksum(values.values) ^ _checksum(np.concatenate(values.offsets))
    return int(_weighted_sum(np.ascontiguousarray(values, float).view(np.uint64)))


@kernel
def _weighted_sum(words: Array) -> np.uint64:
    """It changes with any one word, and almost surely with several or their order; at a fraction of a CRC's cost."""
    found, shift = np.uint64(0), np.uint64(32)
    for i in range(len(words)):
        mixed = (words[i] ^ (words[i] >> shift)) * np.uint64(0x9E3779B97F4A7C15)
        found += (mixed ^ (mixed >> shift)) * np.uint64(2 * i + 1)
    return found
