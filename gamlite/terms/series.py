"""Errors that follow a first-order autoregression: in time order, e = φ e' + noise, with φ = rho ** gap.

Each row less φ times the one before, over sqrt(1 - φ²), has independent errors (Prais and Winsten 1954).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import Snapshot, Source, snapshot_of
from gamlite.data.table import Categorical, ColumnType, Table, as_categorical, joined
from gamlite.engine.objective import Batch
from gamlite.errors import DataError
from gamlite.formula.variable import Variable
from gamlite.runtime import Result, total
from gamlite.state import Record, Saved, State


@dataclass(frozen=True)
class AR1(Saved):
    """Errors that are correlated as `rho ** gap`, for `correlation=` in `lm` and a Gaussian `gam`.

    Parameters
    ----------
    time : str, optional
        A column of whole steps, or of dates. Evenly spaced dates, months or years count one step each. By default,
        the time is a row's place among the fitted rows of its series.
    by : str, optional
        A column whose levels are independent series.
    rho : float, optional
        The correlation over one step. By default it is estimated, and found as `fit.rho`.

    Examples
    --------
    >>> daily = gl.load_dataset("Bikeshare").groupby("day", as_index=False)[["bikers", "temp"]].mean()
    >>> round(gl.lm("bikers ~ temp", daily, correlation=gl.AR1("day")).rho, 1)
    0.5
    """

    kind = "correlation.ar1"
    time: str | None = None
    by: str | None = None
    rho: float | None = None

    def __post_init__(self) -> None:
        if not all(isinstance(name, str | None) for name in (self.time, self.by)):
            raise ValueError("time and by are the names of columns, as in gl.AR1('day', by='station').")
        if self.rho is not None and not (isinstance(self.rho, Real) and -1 < self.rho < 1):
            raise ValueError(f"rho={self.rho!r} must lie between -1 and 1.")

    def state(self) -> State:
        return {"time": self.time, "by": self.by, "rho": self.rho}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        return cls(saved.take("time", str, None), saved.take("by", str, None), saved.take("rho", float, None))


def columns_of(errors: AR1 | None) -> list[str]:
    return [name for name in (errors.time, errors.by) if name is not None] if errors else []


@dataclass(frozen=True, eq=False)
class Series:
    """The rows of a `source`, in time order within each series. `last_rows` has, by a chunk's start, the row before it.

    `clock` turns the column of times into whole steps. `gaps` and `counts` tabulate the steps between successive rows.
    """

    errors: AR1
    source: Source
    clock: Callable[[Array], Array]
    last_rows: dict[int, Table]
    gaps: Array
    counts: Array

    @classmethod
    def of(cls, errors: AR1, source: Source) -> "Series":
        if isinstance(source, Snapshot):
            source = snapshot_of(source.table[time_order(errors, source)], source.summary.types)
        last_rows = dict(source.map(lambda table: (table.start + table.n, table[np.array([-1])])))
        series = cls(errors, source, _clock(errors.time, source), last_rows, np.empty(0), np.empty(0))
        found = total(source.map(lambda table: [np.unique(series.previous(table)[1], return_counts=True)]))
        gaps, places = np.unique(np.concatenate([gaps for gaps, _ in found]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([counts for _, counts in found]))
        runs = counts[np.isinf(gaps)].sum()
        if errors.by is not None and runs > len(Variable.named(errors.by, source).levels().counts):
            raise DataError(
                f"Outside memory, the rows of each {errors.by} must lie together, in time order. Sort them."
            )
        if runs == source.summary.n:
            raise DataError("Each series has only one row, so its errors have no correlation to estimate.")
        return replace(series, gaps=gaps, counts=counts)

    def previous(self, table: Table) -> tuple[Table, Array]:
        """The row before each, and the steps between them. The first of a series has itself, infinitely long before."""
        errors, places = self.errors, np.arange(table.n)
        rows = joined([self.last_rows.get(table.start, table[:1]), table])
        is_first = places + table.start == 0
        if errors.by is not None:
            is_first |= np.diff(_values(rows, errors.by)) != 0
        gaps = np.ones(table.n) if errors.time is None else np.diff(self.clock(_values(rows, errors.time))).round()
        gaps[is_first] = np.inf
        if gaps.min() <= 0:
            raise DataError(self._misplaced(table, int(gaps.argmin()), gaps.min() == 0))
        # `rows` starts one row before the table.
        return rows[np.where(is_first, places + 1, places)], gaps

    def _misplaced(self, table: Table, row: int, is_repeated: bool) -> str:
        time, by, types = str(self.errors.time), self.errors.by, self.source.summary.types
        if not is_repeated:
            return f"Outside memory, the rows of a series must be in the order of {time}. Sort them."
        value = types[time].restore(_values(table[row : row + 1], time))[0]
        where, remedy = "", "If the rows are several series, name them with by=."
        if by is not None:
            where = f" where {by} is {as_categorical(table.columns[by][row : row + 1]).objects()[0]!r}"
            remedy = "Average them, or leave one out."
        return f"Two rows have the same {time}, {value}{where}, so their errors would be identical. {remedy}"

    def map(self, function: Callable[[Table, Table], Result]) -> Iterator[Result]:
        """One pass over each chunk and the rows before its own."""
        return self.source.map(lambda table: function(table, self.previous(table)[0]))

    def correlations(self, gaps: Array, rho: float) -> Array:
        """φ, across these gaps."""
        return np.where(np.isinf(gaps), 0, rho ** np.where(np.isinf(gaps), 1, gaps))

    def log_determinant(self, rho: float) -> float:
        """Of the errors' correlation matrix."""
        return float(self.counts @ np.log1p(-(self.correlations(self.gaps, rho) ** 2)))

    def whitened(self, batch_of: Callable[[Table], Batch], rho: float, table: Table) -> Batch:
        before, gaps = self.previous(table)
        own, earlier = batch_of(table), batch_of(before)
        phi = self.correlations(gaps, rho)
        weights = own.full_weights()
        shares = phi * np.sqrt(earlier.full_weights() / weights)
        y = own.y - shares * earlier.y
        offset = None if own.offset is None or earlier.offset is None else own.offset - shares * earlier.offset
        return Batch(table, own.rows.less(shares, earlier.rows), y, weights / (1 - phi**2), offset)


def time_order(errors: AR1, source: Source) -> Array | slice:
    """The places of the rows by series and time. Outside memory they must be in that order already."""
    if not (isinstance(source, Snapshot) and columns_of(errors)):
        return slice(None)
    return np.lexsort([_values(source.table, name) for name in columns_of(errors)])


def _values(table: Table, name: str) -> Any:
    column = table.columns[name]
    return column.codes if isinstance(column, Categorical) else column.astype(float, copy=False)


def _clock(time: str | None, source: Source) -> Callable[[Array], Array]:
    if time is None:
        return np.asarray
    x = Variable.named(time, source)
    if x.is_factor():
        raise DataError(f"The time {time!r} must be whole numbers or dates, and it holds {x.type.plural}.")
    times = x.distinct()
    if x.type.kind == "number":
        if len(fractions := times[np.abs(times - times.round()) > 1e-6]):
            raise DataError(
                f"The time {time!r} must count whole steps, and it holds {fractions[0]:g}. Use other units."
            )
        return np.asarray
    return _date_clock(x.type, times)


def _date_clock(type_: ColumnType, times: Array) -> Callable[[Array], Array]:
    """The step is the longest that divides every gap: in months, in days of the calendar, or else in milliseconds."""

    def local(days: Array) -> Array:
        return type_.restore(days).tz_localize(None).to_numpy()

    def milliseconds(days: Array) -> Array:
        return np.round(days * 86_400e3).astype(np.int64)

    def months(days: Array) -> Array:
        return local(days).astype("datetime64[M]").astype(np.int64)

    def calendar_days(days: Array) -> Array:
        return local(days).astype("datetime64[D]").astype(np.int64)

    ticks = milliseconds
    if type_.kind == "date":
        dates = type_.restore(times)
        if len(set(dates.time)) == 1:
            ticks = months if len(set(dates.day)) == 1 or dates.is_month_end.all() else calendar_days
    step = np.gcd.reduce(np.diff(ticks(times))) or 1
    return lambda days: ticks(days) / step
