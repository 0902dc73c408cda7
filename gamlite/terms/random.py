"""`s(g, bs="re")`: an independent normal effect for each level, or for each combination of levels."""

from dataclasses import dataclass, replace
from math import prod
from typing import ClassVar

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import Source
from gamlite.data.table import Table
from gamlite.errors import DataError, FormulaError
from gamlite.formula.syntax import Call
from gamlite.formula.variable import Variable
from gamlite.linalg.blocks import Block, Storage, product
from gamlite.runtime import total
from gamlite.settings import check_memory
from gamlite.terms.base import Basis, Smooth, Term, product_transform
from gamlite.terms.penalised import raw_sums
from gamlite.terms.plain import Factor, factor_or_number
from gamlite.terms.spec import Spec


def random_effect(call: Call, xs: list[Variable], by: Variable | None, lam: Array | None) -> Term:
    """Numbers among the variables make it a slope. Each level of a factor `by` has a variance of its own."""
    label = call.text
    if lam is not None and not lam.all():
        raise FormulaError("without a penalty, a random effect is a fixed one. Write the factor by itself.")
    bases: list[Basis] = [factor_or_number(x, random=True) for x in xs]
    factors = [basis for basis in bases if isinstance(basis, Factor)]
    if not factors:
        raise DataError(f"a random effect needs a factor. For numbered groups, write factor({xs[0].node.text}).")
    labels = [label]
    if by is not None:
        multiplier = factor_or_number(by)
        bases.append(multiplier)
        if isinstance(multiplier, Factor):
            labels = [f"{label}[{level}]" for level in multiplier.levels]
    check_memory((50 + len(labels)) * prod(basis.size for basis in bases), f"{label}, with all its levels,")
    cells = [""]
    for basis in factors:
        cells = [f"{cell}:{level}" if cell else str(level) for level in basis.levels for cell in cells]
    penalties = np.ones((1, len(cells)))
    smooths = tuple(Smooth(name, i * len(cells), None, penalties, np.ones(1), lam) for i, name in enumerate(labels))
    names = tuple(f"{name}[{cell}]" for name in labels for cell in cells)
    return Term(label, (call,), tuple(bases), product_transform(tuple(bases), [None] * len(bases)), names, smooths)


def unseen_loadings(term: Term, table: Table) -> tuple[Array, Array]:
    """What multiplies each effect of a level that the fit never met, and the column of a like effect in the term.

    They are zero in the rows of the other levels.
    """
    blocks, is_seen = [basis.block(table) for basis in term.bases], np.ones(table.n, bool)
    for place, (basis, block) in enumerate(zip(term.bases, blocks.copy(), strict=True)):
        if basis.is_grouping:
            is_seen &= block.values[0] != 0
            blocks[place] = block._replace(values=np.ones(block.values.shape))
    values, columns = product(blocks).entries()
    return values * ~is_seen, columns


@dataclass(frozen=True, eq=False)
class Absent(Basis):
    """Zeros in the shape of another basis, which need no column of the data."""

    storage: ClassVar[Storage] = Storage.SINGLES
    like: Basis

    @property
    def size(self) -> int:
        return self.like.size

    @property
    def nonzeros(self) -> int:
        return self.like.nonzeros

    @property
    def is_grouping(self) -> bool:
        return self.like.is_grouping

    def block(self, table: Table) -> Block:
        columns = np.repeat(np.arange(self.nonzeros, dtype=np.int32)[:, None], table.n, axis=1)
        return Block(np.zeros(columns.shape), columns, self.size)


def population(spec: Spec, keeps_slopes: bool) -> Spec:
    """Without random effects: every row is of a new group. The variance of such a group needs its slopes' variables."""

    def unseen(term: Term) -> Term:
        bases = (basis if keeps_slopes and not basis.is_grouping else Absent((), basis) for basis in term.bases)
        return replace(term, bases=tuple(bases))

    return spec.with_replaced({term: unseen(term) for term in spec.terms if term.is_random})


def check_replicated(term: Term, source: Source) -> None:
    """For Gaussian rows of equal weight, an effect for each row is the residual over again."""
    n = source.summary.n
    is_intercept = all(basis.storage == Storage.SINGLES for basis in term.bases)
    if not is_intercept or not term.smooths[0].is_estimated or term.size < n:
        return
    if raw_sums(term.bases, source).max() >= 2:
        return

    def extremes(table: Table) -> list[float]:
        return [] if table.weights is None else [table.weights.min(), table.weights.max()]

    weights = total(source.map(extremes))
    if len(set(weights)) <= 1:
        raise DataError(
            f"{term.label} has only one row for each of its levels, so its variance cannot be told apart from the "
            "residual one. Leave it out, or group the rows by a variable whose levels repeat."
        )
