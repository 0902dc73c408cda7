"""An expression together with the fitted rows: all that a term may learn from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.data.levels import LevelCounts, Levels
from gamlite.data.sketch import PointSketch
from gamlite.data.source import CHUNK_ROWS, Result, Snapshot, Source
from gamlite.data.table import NUMBER, Categorical, Column, ColumnType, Table, as_categorical
from gamlite.errors import DataError, FormulaError
from gamlite.formula.evaluate import column, numbers
from gamlite.formula.syntax import Name, Node, label_of, names_in
from gamlite.runtime import total

_PROBE_ROWS = 1024


@dataclass(frozen=True, eq=False)
class Variable:
    node: Node
    source: Source

    @property
    def label(self) -> str:
        return label_of(self.node)

    @property
    def type(self) -> ColumnType:
        return self.source.summary.types[self.node.name] if isinstance(self.node, Name) else NUMBER

    @property
    def rows(self) -> Source:
        """The source, for passes that need this expression alone."""
        return self.source.narrowed(names_in(self.node))

    def _recalled(self, kind: str, compute: Callable[[], Result]) -> Result:
        """Only a plain column is sure to mean the same each time."""
        return self.source.recall(kind, self.node.name, compute) if isinstance(self.node, Name) else compute()

    def example(self) -> Column:
        """The values of a few rows, which show what kind of thing the expression gives."""
        return column(self.node, self.source.sample(2))

    def is_factor(self) -> bool:
        """Text, levels and booleans are factors, as in R."""
        if isinstance(self.node, Name):
            return self.type.kind in ("text", "boolean")
        values = self.example()
        return isinstance(values, Categorical) or (values.dtype == bool and values.ndim == 1)

    def total(self, function: Callable[[Array], Any]) -> Any:
        """The sum over chunks of a function of the values."""
        node = self.node
        return total(self.rows.map(lambda table: function(numbers(node, table))))

    def range(self) -> tuple[float, float]:
        def find() -> tuple[float, float]:
            lows, highs = zip(*self.total(lambda x: [(x.min(), x.max())]), strict=True)
            return float(min(lows)), float(max(highs))

        return self._recalled("range", find)

    def mean(self) -> float:
        return float(self._recalled("sum", lambda: self.total(np.sum))) / self.source.summary.n

    def squares(self, about: float) -> float:
        return float(self.total(lambda x: np.square(x - about).sum()))

    def sd(self, ddof: float = 1) -> float:
        return float(np.sqrt(np.divide(self.squares(self.mean()), self.source.summary.n - ddof)))

    def quantiles(self, probabilities: Array) -> Array:
        return self.rows.quantiles(partial(numbers, self.node), probabilities)

    def distinct(self) -> Array:
        return self._recalled("distinct", lambda: self.rows.distinct(partial(numbers, self.node)))

    def levels(self) -> Levels:
        node, label, most = self.node, self.label, self.source.most_levels

        def count(table: Table) -> LevelCounts:
            return LevelCounts.of(column(node, table), label, most)

        # Merging the counts of ids chunk by chunk would take quadratic time.
        rows = self.source.summary.n if self._is_like_ids() else CHUNK_ROWS
        return self._recalled("levels", lambda: total(self.rows.map(count, rows)).levels())

    def _is_like_ids(self) -> bool:
        if not isinstance(self.source, Snapshot) or self.source.summary.n <= CHUNK_ROWS:
            return False
        return len(as_categorical(column(self.node, self.source.sample(_PROBE_ROWS))).levels) > 0.95 * _PROBE_ROWS


def constant_error(x: Variable) -> DataError:
    return DataError(f"{x.label!r} is constant in the fitted rows, so no curve can be fitted to it.")


def distinct_points(xs: Sequence[Variable]) -> Array:
    """The distinct points of several variables, as sorted columns; beyond 65,536 of them, a sample."""
    nodes = [x.node for x in xs]
    rows = xs[0].source.narrowed(names_in(*nodes))
    points = total(rows.map(lambda table: PointSketch.of(np.array([numbers(node, table) for node in nodes])))).points
    return points[:, np.lexsort(points[::-1])]


def variable(name: str, value: Any) -> Variable:
    """An argument that must come from the data."""
    if not isinstance(value, Variable):
        raise FormulaError(
            f"{name} must be a column of the data, or an expression of columns. "
            "Values that vary by row cannot come from outside the data."
        )
    return value


def constants(name: str, value: Any, finite: bool = True) -> Array:
    """An argument that must be a number or a list of numbers."""
    if isinstance(value, Variable):
        raise FormulaError(f"{name} must be constant, but {value.label!r} comes from a column of the data.")
    values = np.atleast_1d(value)
    if values.dtype.kind not in "fiu" or values.ndim > 1 or np.isnan(values).any():
        raise FormulaError(f"{name} must be numeric, not {value!r}.")
    if finite and np.isinf(values).any():
        raise FormulaError(f"{name} must be finite.")
    return values.astype(float)


def number(name: str, value: Any, least: float = -np.inf) -> float:
    """An argument that must be one number."""
    values = [value] if type(value) is float and abs(value) < np.inf else constants(name, value)
    if len(values) != 1:
        raise FormulaError(f"{name} must be one number, not {len(values)}.")
    if values[0] < least:
        raise FormulaError(f"{name} must be at least {least:g}, not {values[0]:g}.")
    return float(values[0])


def whole(name: str, value: Any, least: int = 1, most: int = 10**6) -> int:
    """An argument that must be one whole number."""
    found = number(name, value, least)
    if not found.is_integer() or found > most:
        raise FormulaError(f"{name} must be a whole number from {least} to {most:,}, not {found:g}.")
    return int(found)


def flag(name: str, value: Any) -> bool:
    """An argument that must be true or false."""
    if np.ndim(value) or value not in (True, False):
        raise FormulaError(f"{name} must be True or False.")
    return bool(value)
