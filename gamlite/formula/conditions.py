"""The condition of `subset=`, with R's three-valued logic: a row is kept where it is true, and not where unknown."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.frames import missing_rows, read_rows
from gamlite.data.source import Source
from gamlite.data.table import ColumnType
from gamlite.errors import FormulaError
from gamlite.formula.evaluate import evaluate
from gamlite.formula.freeze import Freezer
from gamlite.formula.scope import Scope
from gamlite.formula.syntax import Call, Name, Node, names_in

# The values of a condition. In this order, & is the least and | the greatest.
_FALSE, _UNKNOWN, _TRUE = 0, 1, 2
IS_MISSING = ("is.na", "np.isnan")

Truth = Callable[[pd.DataFrame], Array]


@dataclass(frozen=True, eq=False)
class Comparison:
    """A frozen expression, which is unknown where one of its columns is missing. As in R, %in% is false there."""

    node: Node
    types: Mapping[str, ColumnType]

    def __call__(self, frame: pd.DataFrame) -> Array:
        rows = read_rows(frame, list(self.types), expected=self.types)
        is_membership = isinstance(self.node, Call) and self.node.name == "%in%"
        truth = np.full(len(frame), _FALSE if is_membership else _UNKNOWN, np.int8)
        if rows.table.n:
            values = evaluate(self.node, rows.table.columns)
            if getattr(values, "dtype", type(values)) not in (bool, np.bool_) or np.ndim(values) > 1:
                raise FormulaError(
                    f"subset must be true or false for each row, as in subset='age > 30', and {self.node.text} is not."
                )
            truth[slice(None) if rows.kept is None else rows.kept] = np.where(values, _TRUE, _FALSE)
        return truth


@dataclass(frozen=True, eq=False)
class Missing:
    name: str

    def __call__(self, frame: pd.DataFrame) -> Array:
        return np.where(missing_rows(frame, self.name), _TRUE, _FALSE)


@dataclass(frozen=True, eq=False)
class Logical:
    operator: str
    parts: tuple[Truth, ...]

    def __call__(self, frame: pd.DataFrame) -> Array:
        truths = np.array([part(frame) for part in self.parts])
        if self.operator == "!":
            return _TRUE - truths[0]
        return truths.min(axis=0) if self.operator == "&" else truths.max(axis=0)


@dataclass(frozen=True, eq=False)
class Holds:
    """Says where a condition is true."""

    truth: Truth

    def __call__(self, frame: pd.DataFrame) -> Array:
        return self.truth(frame) == _TRUE


def frozen_truth(node: Node, env: Scope, rows_of: Callable[[Sequence[str]], Source]) -> Truth:
    """`rows_of` gives the rows that have some columns, from which summaries such as mean(x) are learned."""
    if isinstance(node, Call) and node.name == "I" and len(node.children) == 1:
        return frozen_truth(node.children[0], env, rows_of)
    if isinstance(node, Call) and node.name in ("&", "|", "!"):
        return Logical(node.name, tuple(frozen_truth(arg, env, rows_of) for arg in node.args))
    columns = [name for name in names_in(node) if name not in env]
    if isinstance(node, Call) and node.name in IS_MISSING:
        if node.keywords or len(node.args) != 1 or not (isinstance(node.args[0], Name) and columns):
            raise FormulaError(f"{node.text}: {node.name} takes the name of one column.")
        return Missing(columns[0])
    source = rows_of(columns)
    return Comparison(Freezer(source, env).freeze(node), source.summary.types)
