"""An expression together with the fitted rows: all that a term may learn from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.data.levels import LevelCounts, Levels
from gamlite.data.lists import Lists
from gamlite.data.sketch import PointSketch
from gamlite.data.source import CHUNK_ROWS, Result, Snapshot, Source
from gamlite.data.table import NUMBER, Categorical, Column, ColumnType, Table, as_categorical
from gamlite.errors import DataError, FormulaError
from gamlite.formula.evaluate import as_one_column, column
from gamlite.formula.syntax import Call, Name, Node, label_of, names_in
from gamlite.runtime import total

_PROBE_ROWS = 1024
# Enough rows to outvote a few lists of the wrong length.
_LENGTH_ROWS = 25


@dataclass(frozen=True, eq=False)
class Variable:
    """Where each row holds a list, the statistics are those of all the numbers in all the lists."""

    node: Node
    source: Source

    @classmethod
    def named(cls, name: str, source: Source) -> "Variable":
        """A plain column."""
        return cls(Name(name, name), source)

    @property
    def label(self) -> str:
        return label_of(self.node)

    @property
    def type(self) -> ColumnType:
        if isinstance(self.node, Name):
            return self.source.summary.types[self.node.name]
        is_ordered = isinstance(self.node, Call) and self.node.name == "<ordered>"
        return ColumnType("text", is_ordered=True) if is_ordered else NUMBER

    @property
    def rows(self) -> Source:
        """The source, for passes that need this expression alone."""
        return self.source.narrowed(names_in(self.node))

    def _recalled(self, kind: str, compute: Callable[[], Result]) -> Result:
        """Only a plain column is sure to mean the same each time."""
        return self.source.recall(kind, self.node.name, compute) if isinstance(self.node, Name) else compute()

    def example(self, rows: int = 2) -> Column:
        """The values of a few rows, which show what kind of thing the expression gives."""
        return column(self.node, self.source.sample_of(names_in(self.node), rows))

    def is_factor(self) -> bool:
        """Text, levels and booleans are factors, as in R."""
        if isinstance(self.node, Name):
            return self.type.kind in ("text", "boolean")
        values = self.example()
        if isinstance(values, Lists):
            return False
        return isinstance(values, Categorical) or (values.dtype == bool and values.ndim == 1)

    def is_lists(self) -> bool:
        types = self.source.summary.types
        if not any(name in types and types[name].depth for name in names_in(self.node)):
            return False
        return isinstance(self.node, Name) or isinstance(self.example(), Lists)

    def usual_length(self) -> int:
        """Of lists that are to be one term. The rows of any other length are then the ones that an error names."""
        lists: Any = self.example(_LENGTH_ROWS)
        if lists.depth > 1:
            raise DataError(f"{self.label} holds lists of lists, which cannot be a term. total() sums the innermost.")
        if not (length := int(np.bincount(lists.lengths).argmax())):
            raise DataError(
                f"The lists of {self.label} are mostly empty. To sum a curve over them, write s({self.label})."
            )
        return length

    def count(self) -> int:
        """How many values there are."""
        return int(self.total(len)) if self.is_lists() else self.source.summary.n

    def total(self, function: Callable[[Array], Any]) -> Any:
        """The sum over chunks of a function of the values."""
        node = self.node
        return total(self.rows.map(lambda table: function(flat_numbers(node, table))))

    def range(self) -> tuple[float, float]:
        def find() -> tuple[float, float]:
            lows, highs = zip(*self.total(lambda x: [(x.min(initial=np.inf), x.max(initial=-np.inf))]), strict=True)
            return float(min(lows)), float(max(highs))

        return self._recalled("range", find)

    def mean(self) -> float:
        return float(self._recalled("sum", lambda: self.total(np.sum))) / self.count()

    def squares(self, about: float) -> float:
        return float(self.total(lambda x: np.square(x - about).sum()))

    def sd(self, ddof: float = 1) -> float:
        return float(np.sqrt(np.divide(self.squares(self.mean()), self.count() - ddof)))

    def quantiles(self, probabilities: Array) -> Array:
        return self.rows.quantiles(partial(flat_numbers, self.node), probabilities)

    def distinct(self) -> Array:
        return self._distinct

    @cached_property
    def _distinct(self) -> Array:
        return self._recalled("distinct", lambda: self.rows.distinct(partial(flat_numbers, self.node)))

    def levels(self) -> Levels:
        node, label, most = self.node, self.label, self.source.most_levels

        def count(table: Table) -> LevelCounts:
            return LevelCounts.of(column(node, table), label, most)

        # Merging the counts of ids chunk by chunk would take quadratic time.
        rows = self.source.summary.n if self._is_like_ids() else CHUNK_ROWS
        return self._recalled("levels", lambda: total(self.rows.map(count, rows)).levels())

    def level_values(self) -> Any:
        """The levels, as the user would write them."""
        levels = list(self.levels().counts)
        return self.type.restore(np.array(levels)) if self.type.is_time else levels

    def _is_like_ids(self) -> bool:
        if not isinstance(self.source, Snapshot) or self.source.summary.n <= CHUNK_ROWS:
            return False
        return len(as_categorical(self.example(_PROBE_ROWS)).levels) > 0.95 * _PROBE_ROWS


def flat_numbers(node: Node, table: Table) -> Array:
    """A number for each row; or where the rows hold lists, all their numbers."""
    return aligned_numbers([node], table)[0][0]


def aligned_numbers(nodes: Sequence[Node], table: Table) -> tuple[list[Array], Lists | None]:
    """The values of expressions that are used together, with the deepest of their lists if they have any.

    A row's single value, or one in an outer list, is repeated for each number that lies within it.
    """
    found = [_numbers_or_lists(node, table) for node in nodes]
    lists = [(label_of(node), own) for node, own in zip(nodes, found, strict=True) if isinstance(own, Lists)]
    if not lists:
        return list(map(np.asarray, found)), None
    label, deepest = max(lists, key=lambda labelled: labelled[1].depth)
    for other_label, other in lists:
        deepest.check_matches(other, label, other_label)
    return [np.asarray(deepest.spread(own), float) for own in found], deepest


def _numbers_or_lists(node: Node, table: Table) -> Array | Lists:
    values = column(node, table)
    return values if isinstance(values, Lists) else as_one_column(node, values)


def constant_error(x: Variable) -> DataError:
    return DataError(f"{x.label!r} is constant in the fitted rows, so no curve can be fitted to it.")


def distinct_points(xs: Sequence[Variable]) -> Array:
    """The distinct points of several variables, as sorted columns; beyond 65,536 of them, a sample."""
    nodes = [x.node for x in xs]
    rows = xs[0].source.narrowed(names_in(*nodes))
    points = total(rows.map(lambda table: PointSketch.of(np.array(aligned_numbers(nodes, table)[0])))).points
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
