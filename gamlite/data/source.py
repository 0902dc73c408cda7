"""The rows of a fit, wherever they are kept. Everything learned from them is a sum over chunks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.frames import read_rows, rows_within
from gamlite.data.lists import Lists
from gamlite.data.subset import Subset
from gamlite.data.table import Categorical, ColumnType, Table
from gamlite.errors import DataError, listing
from gamlite.runtime import ordered_map
from gamlite.state import Record, Saved, State, checked_array, require

Result = TypeVar("Result")
Prepared = TypeVar("Prepared")

# Applies a function to each prepared chunk, and gives the results in order.
Passes = Callable[[Callable[[Prepared], Any]], Iterator[Any]]

CHUNK_ROWS = 2**15


@dataclass(frozen=True)
class DataSummary:
    """The types of the columns in use, and how many rows were kept and left out."""

    types: dict[str, ColumnType]
    n: int
    incomplete: int = 0
    weightless: int = 0
    subset: Subset | None = None

    def state(self) -> State:
        columns = tuple({"name": name, **type_.state()} for name, type_ in self.types.items())
        counts = {"n": self.n, "incomplete": self.incomplete, "weightless": self.weightless}
        return {"columns": columns, **counts, "subset": self.subset and self.subset.state()}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        types = {column.take("name", str): ColumnType.from_state(column) for column in saved.sections("columns")}
        subset = Subset.restore(saved.section("subset")) if "subset" in saved else None
        return cls(types, saved.take("n", int), saved.take("incomplete", int), saved.take("weightless", int), subset)


class Source(Saved, ABC):
    """Complete rows of positive weight."""

    summary: DataSummary
    has_rows: ClassVar[bool] = True
    most_levels: ClassVar[float] = np.inf

    @abstractmethod
    def map(self, function: Callable[[Table], Result], rows: int = CHUNK_ROWS) -> Iterator[Result]:
        """One pass: the function's result for each chunk of at most `rows` rows, in order.

        The function may run in another process. Where only the sum is wanted, hand the results straight to
        `runtime.total`, and they are added where they are made.
        """

    @abstractmethod
    def index(self) -> pd.Index:
        """The labels of the rows."""

    @abstractmethod
    def sample(self, most: int) -> Table:
        """At most this many rows, spread over the source, in memory."""

    def sample_of(self, names: Collection[str], most: int) -> Table:
        """A sample that need have only these columns."""
        return self.sample(most)

    @abstractmethod
    def quantiles(self, numbers: Callable[[Table], Array], probabilities: Array) -> Array:
        """R's default (type 7) quantiles of a value of each row."""

    @abstractmethod
    def distinct(self, numbers: Callable[[Table], Array]) -> Array:
        """The distinct values, in order. Outside memory, beyond 65,536 of them, a sample with both ends."""

    @property
    def is_temporary(self) -> bool:
        """Whether the rows may well be gone before the fit is looked at."""
        return False

    def narrowed(self, names: Collection[str]) -> "Source":
        """The same rows, for passes that use only these columns."""
        return self

    def recall(self, kind: str, subject: Hashable, compute: Callable[[], Result]) -> Result:
        """What `compute` gives. A source whose passes are dear asks only once for each kind and subject."""
        return compute()

    def passes(self, prepare: Callable[[Table], Prepared], rows: int, keep: bool) -> Passes[Prepared]:
        """Repeated passes over prepared chunks. `keep` says that memory has room for all of them."""
        return lambda function: self.map(lambda table: function(prepare(table)), rows)


@dataclass(frozen=True, eq=False)
class Snapshot(Source):
    """A private copy of the columns in use. `is_kept` marks its rows among the user's, if some were left out."""

    kind = "data.rows"
    table: Table
    labels: pd.Index
    summary: DataSummary
    is_kept: Array | None = None

    def map(self, function: Callable[[Table], Result], rows: int = CHUNK_ROWS) -> Iterator[Result]:
        return ordered_map(function, self.table.chunks(rows))

    def index(self) -> pd.Index:
        return self.labels

    def sample(self, most: int) -> Table:
        if self.table.n <= most:
            return self.table
        return self.table[sample_positions(self.table.n, most)]

    def sample_of(self, names: Collection[str], most: int) -> Table:
        columns = {name: self.table.columns[name] for name in names if name in self.table.columns}
        return replace(self, table=replace(self.table, columns=columns)).sample(most)

    def quantiles(self, numbers: Callable[[Table], Array], probabilities: Array) -> Array:
        return sorted_quantiles(np.sort(numbers(self.table)), probabilities)

    def distinct(self, numbers: Callable[[Table], Array]) -> Array:
        values = np.sort(numbers(self.table))
        is_new = np.ones(len(values), bool)
        np.not_equal(values[1:], values[:-1], out=is_new[1:])
        return values if is_new.all() else values[is_new]

    def passes(self, prepare: Callable[[Table], Prepared], rows: int, keep: bool) -> Passes[Prepared]:
        if not keep:
            return super().passes(prepare, rows, keep)
        prepared = list(self.map(prepare, rows))
        return lambda function: ordered_map(function, prepared)

    def state(self) -> State:
        rows = {"values": self.table.columns, "weights": self.table.weights, "labels": self.labels}
        return self.summary.state() | rows

    @classmethod
    def restore(cls, saved: Record) -> Self:
        summary, columns = DataSummary.restore(saved), saved.mapping("values", object)
        labels = saved.take("labels", pd.Index)
        require(len(labels) == summary.n > 0)
        require(columns.keys() == summary.types.keys(), "the columns disagree")
        for name, column in columns.items():
            if isinstance(column, Lists):
                require(len(column) == summary.n and column.depth == summary.types[name].depth)
            else:
                checked_array(column.codes if isinstance(column, Categorical) else column, summary.n, kinds="fbi")
        return cls(Table(columns, summary.n, saved.array("weights", summary.n, optional=True)), labels, summary)


def sample_positions(n: int, count: int) -> Array:
    """One row from each stretch, at a place that no period in the data can follow."""
    edges = np.linspace(0, n, count + 1).astype(int)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def sorted_quantiles(values: Array, probabilities: Array) -> Array:
    position = probabilities * (len(values) - 1)
    below = position.astype(np.intp)
    low = values[below]
    return low + (position - below) * (values.take(below + 1, mode="clip") - low)


def snapshot_of(table: Table, types: dict[str, ColumnType]) -> Snapshot:
    """A source over rows that are already clean."""
    return Snapshot(table, pd.RangeIndex(table.n), DataSummary(types, table.n))


def take_snapshot(
    frame: pd.DataFrame, names: Sequence[str], weights: Any = None, chosen: Array | None = None
) -> Snapshot:
    """The usable rows, among those that `chosen` marks."""
    if chosen is not None:
        if len(frame) and not chosen.any():
            raise DataError(f"No rows are left to fit: subset is true in none of the {len(frame):,}.")
        frame, weights = rows_within(frame, names, weights, chosen)
    rows = read_rows(frame, names, weights)
    if not rows.table.n:
        raise DataError(why_no_rows(len(frame), rows.missing))
    incomplete = len(frame) - rows.table.n - rows.weightless
    labels = frame.index if rows.kept is None else frame.index[rows.kept]
    is_kept = chosen
    if rows.kept is not None:
        is_kept = np.zeros(len(frame if chosen is None else chosen), bool)
        is_kept[rows.kept if chosen is None else np.flatnonzero(chosen)[rows.kept]] = True
    return Snapshot(rows.table, labels, DataSummary(rows.types, rows.table.n, incomplete, rows.weightless), is_kept)


def why_no_rows(n: int, missing: dict[str, int]) -> str:
    if not n:
        return "The data is empty: it has no rows."
    if not missing:
        return "No rows are left to fit: every weight is zero."
    worst = sorted(missing.items(), key=lambda item: -item[1])
    gaps = listing(f"{name!r} is missing in {count:,}" for name, count in worst)
    return f"No rows are left to fit: of {n:,} rows, {gaps}."
