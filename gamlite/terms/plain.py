"""Terms that are just their values: numbers and factors."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from gamlite.data.lists import Lists
from gamlite.data.table import Categorical, Table, as_categorical
from gamlite.data.text import check_factor, respelling, warn_of_doubtful_levels
from gamlite.errors import DataError, FormulaError, listing, suggestion
from gamlite.formula.contrasts import Contrast
from gamlite.formula.evaluate import as_numbers, column
from gamlite.formula.learned import as_factor
from gamlite.formula.syntax import Call, Name, Node, label_of
from gamlite.formula.variable import Variable, variable, whole
from gamlite.linalg.blocks import Block, Storage, dense_block, indicator_block
from gamlite.runtime import warn
from gamlite.settings import check_memory
from gamlite.state import Record, State
from gamlite.terms.base import SQUARE_MATRICES, Basis, Coding, numbered


@dataclass(frozen=True, eq=False)
class Numeric(Basis):
    """A number for each row, or several, from lists of one length or from a caller's function that gives a matrix."""

    kind = "basis.numeric"
    width: int = 1

    @property
    def size(self) -> int:
        return self.width

    def block(self, table: Table) -> Block:
        (node,) = self.inputs
        values: Any = column(node, table)
        if isinstance(values, Lists):
            values = values.matrix(self.width, label_of(node))
        return dense_block(as_numbers(node, values).reshape(table.n, self.width).T)

    def coding(self, full: bool) -> Coding:
        return None, [""] if self.width == 1 else numbered(self.width, first=0)

    def state(self) -> State:
        return {"inputs": self.inputs, "width": self.width}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        return cls(saved.many("inputs", Node), saved.take("width", int))


@dataclass(frozen=True, eq=False)
class Factor(Basis):
    """A dummy for each level. A level that the fit never met is an error, unless the factor is `random`."""

    kind = "basis.factor"
    storage: ClassVar[Storage] = Storage.SINGLES
    sums_to_one: ClassVar[bool] = True
    levels: tuple[Hashable, ...]
    contrast: Contrast = field(default_factory=Contrast)
    random: bool = False

    @property
    def size(self) -> int:
        return len(self.levels)

    @property
    def nonzeros(self) -> int:
        return 1

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {level: position for position, level in enumerate(self.levels)}

    @property
    def is_grouping(self) -> bool:
        return self.random

    @cached_property
    def _numbers(self) -> pd.Index | None:
        """Numbered levels, for a search that makes no Python objects."""
        if not all(type(level) in (int, float) for level in self.levels):
            return None
        index = pd.Index(self.levels, float)
        # Asking also builds its hash table, before several threads can race to.
        return index if index.is_unique else None

    def block(self, table: Table) -> Block:
        values = column(self.inputs[0], table)
        if isinstance(values, np.ndarray) and values.dtype == float and self._numbers is not None:
            codes = self._numbers.get_indexer(values)
            if codes.min(initial=0) >= 0:
                return indicator_block(codes, self.size)
        labels = as_categorical(values)
        if labels.levels == self.levels:
            return indicator_block(labels.codes, self.size)
        positions = np.array([self._positions.get(level, -1) for level in labels.levels], np.int32)
        codes = positions.take(labels.codes)
        if codes.min(initial=0) >= 0:
            return indicator_block(codes, self.size)
        self._report_unseen(labels[np.flatnonzero(codes < 0)])
        return indicator_block(codes.clip(0), self.size, (codes >= 0).astype(float))

    def _report_unseen(self, labels: Categorical) -> None:
        label = label_of(self.inputs[0])
        unseen = [labels.levels[code] for code in np.unique(labels.codes)]
        remedy = respelling(unseen, self.levels)
        if self.random and not remedy:
            warn(f"{label!r} has levels that the fit never met, such as {unseen[0]!r}. They get the population mean.")
            return
        raise DataError(
            f"{label!r} has the level {listing(map(repr, unseen))}, which the fit never met."
            f"{remedy or suggestion(unseen[0], self.levels)} The fitted levels are {listing(map(repr, self.levels))}."
        )

    def coding(self, full: bool) -> Coding:
        label = label_of(self.inputs[0])
        check_memory(
            SQUARE_MATRICES * self.size**2,
            f"The factor {label!r}, with {self.size:,} levels,",
            f"Leave it out, or make it a random effect with (1 | {self.inputs[0].text})",
        )
        if full:
            return None, [f"[{level}]" for level in self.levels]
        if self.size == 1:
            raise DataError(
                f"{label!r} has only the level {self.levels[0]!r} in the fitted rows, so it has no effect "
                "to estimate. Leave it out of the formula."
            )
        return self.contrast.coding(self.levels)

    def state(self) -> State:
        return {"inputs": self.inputs, "levels": self.levels, "contrast": self.contrast, "is_random": self.random}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        contrast = saved.take("contrast", Contrast)
        return cls(saved.many("inputs", Node), saved.many("levels", Hashable), contrast, saved.take("is_random", bool))


def plain(x: Variable) -> Basis:
    if x.is_factor():
        # As in R, ordered() asks for polynomial contrasts. An ordered column does not.
        return factor(x, Contrast("poly") if x.type.is_ordered and not isinstance(x.node, Name) else None)
    if x.is_lists():
        return Numeric((x.node,), x.usual_length())
    shape = () if isinstance(x.node, Name) else np.shape(x.example())  # type: ignore[arg-type]
    return Numeric((x.node,), shape[1] if len(shape) == 2 else 1)


def cbind(*columns: Any) -> Numeric:
    """Several numbers as one term."""
    nodes = tuple(variable("each argument", x).node for x in columns or [None])
    return Numeric((Call("<cbind>", nodes, (), f"cbind({', '.join(node.text for node in nodes)})"),), len(nodes))


def factor(x: Variable, contrast: Contrast | None = None, random: bool = False) -> Factor:
    counts, declared = x.levels()
    levels = tuple(counts)
    if all(isinstance(level, bool) for level in levels):
        # As in R, a condition that never varies is an aliased column.
        levels = levels if len(levels) == 2 else (False, True)
    elif not (declared or random):
        check_factor(x.label, counts)
    warn_of_doubtful_levels(x.label, levels)
    return Factor((x.node,), levels, contrast or Contrast(), random)


def factor_or_number(x: Variable, random: bool = False) -> Factor | Numeric:
    """What multiplies a smooth or a random effect: a dummy for each level, or one number."""
    return factor(x, random=random) if x.is_factor() else Numeric((x.node,))


def coded(
    x: Any, contrast: Any = None, levels: Any = None, *, contr: Any = None, base: Any = None, how_many: Any = None
) -> Factor:
    """`C(x, contrast)`: a factor with a chosen coding.

    The rest are R's: `contr`, `base` for the baseline's place from 1, and `how_many` columns to keep (or third).
    """
    x, contrast = variable("x", x), contr if contrast is None else contrast
    if isinstance(levels, float) and how_many is None:
        levels, how_many = None, levels
    if how_many is not None and contrast is None and base is None and x.type.is_ordered:
        # With some columns left out, the coding decides the model, so it must be R's.
        contrast = Contrast("poly")
    if not isinstance(contrast, Contrast | None):
        raise FormulaError("the contrast must be Treatment, Sum, Helmert, Poly or Diff, or R's contr.sum and so on.")
    basis = factor(Variable(as_factor(x, levels), x.source), contrast)
    if base is not None:
        if basis.contrast != Contrast():
            raise FormulaError(
                "base is the place of the baseline in treatment coding, and goes with no other contrast."
            )
        basis = replace(basis, contrast=Contrast(reference=basis.levels[whole("base", base, most=basis.size) - 1]))
    if how_many is not None and (count := whole("how.many", how_many)) < basis.size - 1:
        basis = replace(basis, contrast=replace(basis.contrast, count=count))
    # A wrong reference is reported here, with the call's text.
    basis.contrast.baseline(basis.levels)
    return basis
