"""The rows that a fitting function is given: its `data`, `weights`, `subset` and `offset`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from gamlite.arrays import Array
from gamlite.data.containers import as_frame, column_names
from gamlite.data.frames import aligned, read_mask
from gamlite.data.outside import in_use, open_store
from gamlite.data.source import Source, take_snapshot
from gamlite.data.store import Store
from gamlite.data.streamed import stream
from gamlite.data.subset import FilteredStore, Subset
from gamlite.errors import DataError, FormulaError
from gamlite.formula.algebra import Formula, parse_formula
from gamlite.formula.conditions import Holds, frozen_truth
from gamlite.formula.scope import Scope, resolve
from gamlite.formula.syntax import Call, Node, parse_expression, quote


class EarlierOffset(str):
    """The `offset=` of a fit that is being updated, which the new formula may still hold."""


@dataclass(frozen=True, eq=False)
class GivenRows:
    """`store` is None for data in memory. An array of offsets becomes a column, so that a formula can name it."""

    data: Any
    store: Store | None
    names: tuple[str, ...]
    weights: Any
    subset: Any
    offset: Any

    @classmethod
    def of(cls, data: Any, weights: Any, subset: Any, offset: Any) -> "GivenRows":
        store = open_store(data)
        for name, value, example in (("subset", subset, "age > 30"), ("offset", offset, "log(t)")):
            if store is not None and not isinstance(value, str | Subset | None):
                raise DataError(f"With Parquet or Dask data, {name} must be text, as in {name}={example!r}.")
        return cls(data, store, column_names(data) if store is None else store.names, weights, subset, offset)

    @cached_property
    def offset_column(self) -> str | None:
        if isinstance(self.offset, str | None):
            return None
        name = "offset"
        while name in self.names:
            name += "_"
        return name

    @cached_property
    def offset_text(self) -> str | None:
        """As a formula writes it."""
        if self.offset is None or isinstance(self.offset, EarlierOffset):
            return self.offset
        text = self.offset_column or self.offset
        return read_expression("offset", quote(text) if self.offset_column or text in self.names else text).text

    def source(self, used: Sequence[str], scope: Scope, sketched: Collection[str]) -> Source:
        """The complete rows of the subset, with the columns that are `used`."""
        if self.subset is None:
            return self._whole(used, self.weights, sketched)
        if isinstance(self.subset, str | Subset):
            subset, condition, columns = self._read_condition(scope)
        else:
            subset, condition, columns = Subset(None, {}), None, []
        source: Any
        if self.store is not None and condition is not None:
            store = in_use(FilteredStore(self.store, condition, tuple(columns)), used, self.weights)
            source = stream(store, used, self.weights, sketched)
        else:
            frame = self._frame([*used, *columns], self.weights)
            chosen = read_mask(frame, self.subset) if condition is None else condition(frame)
            source = take_snapshot(frame, used, self.weights, chosen)
        return replace(source, summary=replace(source.summary, subset=subset))

    def _whole(self, used: Sequence[str], weights: Any = None, sketched: Collection[str] = ()) -> Source:
        if self.store is not None:
            return stream(in_use(self.store, used, weights), used, weights, sketched)
        return take_snapshot(self._frame(used, weights), used, weights)

    def _frame(self, used: Sequence[str], weights: Any) -> pd.DataFrame:
        wanted = [name for name in used if name != self.offset_column]
        frame = as_frame(self.data, [*wanted, weights] if isinstance(weights, str) else wanted)
        if self.offset_column not in used:
            return frame
        values: Array = aligned("offset", self.offset, frame.index).array
        return frame.assign(**{str(self.offset_column): values})

    def _read_condition(self, scope: Scope) -> tuple[Subset, Holds, list[str]]:
        """An earlier fit's subset keeps its own constants."""
        text = self.subset
        if isinstance(text, Subset):
            if text.text is None:
                raise DataError("This fit's subset came as an array. Pass subset= for the new data too.")
            scope, text = {**scope, **text.env}, text.text
        node = read_expression("subset", text)
        columns, env = resolve([Call("I", (node,), (), text)], self.names, scope)
        return Subset(text, env), Holds(frozen_truth(node, env, self._whole)), columns


def with_offset(formula: Formula, offset: str | None, names: tuple[str, ...]) -> Formula:
    """The offset becomes the formula's last term, where predictions and files find it."""
    if offset is None:
        return formula
    if read_expression("offset", offset) not in formula.offsets:
        return parse_formula(f"{formula.text.rstrip()} + offset({offset})", names)
    if not isinstance(offset, EarlierOffset):
        raise FormulaError(f"The offset {offset} is both in the formula and in offset=. Give it once.")
    return formula


def read_expression(argument: str, text: str) -> Node:
    try:
        return parse_expression(text)
    except FormulaError as error:
        raise FormulaError(f"{argument} must be one expression in the columns. {error}") from None
