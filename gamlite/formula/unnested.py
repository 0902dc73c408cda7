"""Expressions of lists, as a source that has a row for each number in them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.source import CHUNK_ROWS, DataSummary, Result, Source, sample_positions
from gamlite.data.table import NUMBER, Table
from gamlite.errors import DataError, listing
from gamlite.formula.syntax import Node, label_of, names_in
from gamlite.formula.variable import Variable, aligned_numbers
from gamlite.runtime import total


def unnested(nodes: Sequence[Node], table: Table) -> tuple[Table, Array]:
    """A row for each number, with a column under each expression's label; and where each of the table's rows starts."""
    values, lists = aligned_numbers(nodes, table)
    edges = np.arange(table.n + 1) if lists is None else lists.edges()
    return Table(dict(zip(map(label_of, nodes), values, strict=True)), int(edges[-1])), edges


def _of_numbers(nodes: Sequence[Node], function: Callable[[Table], Result], table: Table) -> Result:
    return function(unnested(nodes, table)[0])


def _unless_empty(function: Callable[[Table], Result], numbers: Table) -> list[Result]:
    return [function(numbers)] if numbers.n else []


@dataclass(frozen=True, eq=False)
class Unnested(Source):
    """It serves only to learn a basis, and so has no weights. `rows` are those that hold the lists."""

    rows: Source
    nodes: tuple[Node, ...]
    summary: DataSummary

    @classmethod
    def of(cls, variables: Sequence[Variable]) -> "Unnested":
        nodes = tuple(x.node for x in variables)
        rows = variables[0].source.narrowed(names_in(*nodes))
        if not (count := total(rows.map(partial(_of_numbers, nodes, lambda numbers: numbers.n)))):
            raise DataError(f"the lists of {listing(x.label for x in variables if x.is_lists())} are all empty.")
        return cls(rows, nodes, DataSummary({x.label: NUMBER for x in variables}, count))

    def variable(self, x: Variable) -> Variable:
        return Variable.named(x.label, self)

    def map(self, function: Callable[[Table], Result], rows: int = CHUNK_ROWS) -> Iterator[Result]:
        """Chunks hold whole cells, and so have `rows` numbers only on average."""
        cells = max(rows * self.rows.summary.n // self.summary.n, 1)
        for results in self.rows.map(partial(_of_numbers, self.nodes, partial(_unless_empty, function)), cells):
            yield from results

    def index(self) -> pd.Index:
        return pd.RangeIndex(self.summary.n)

    def sample(self, most: int) -> Table:
        numbers = unnested(self.nodes, self.rows.sample(most))[0]
        return numbers if numbers.n <= most else numbers[sample_positions(numbers.n, most)]

    def quantiles(self, numbers: Callable[[Table], Array], probabilities: Array) -> Array:
        return self.rows.quantiles(partial(_of_numbers, self.nodes, numbers), probabilities)

    def distinct(self, numbers: Callable[[Table], Array]) -> Array:
        return self.rows.distinct(partial(_of_numbers, self.nodes, numbers))
