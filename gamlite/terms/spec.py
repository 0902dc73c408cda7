"""The frozen right side of a formula, and where each term's columns lie."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import CHUNK_ROWS
from gamlite.data.table import Table
from gamlite.design.blocks import Storage, dense_block
from gamlite.design.rows import DesignRows
from gamlite.formula.evaluate import numbers
from gamlite.formula.syntax import Name, Node, names_in
from gamlite.terms.base import Basis, Smooth, Term
from gamlite.terms.plain import Numeric

INTERCEPT = "Intercept"
# A random effect with this many levels is cheaper to eliminate than to factorise.
_LEAST_TAIL = 40
_CHUNK_FLOATS = 2**20


class Layout(NamedTuple):
    """Each term's raw columns and coefficients. Raw column 0 is always the constant.

    Coefficients run: intercept, parametric terms, smooths, and last the `tail` term's.
    """

    raw: dict[Term, slice]
    coefficients: dict[Term, slice]
    raw_size: int
    size: int
    tail: int


@dataclass(frozen=True, eq=False)
class Spec:
    """`eliminate` lets the largest random effect be the diagonal tail of X'WX."""

    terms: tuple[Term, ...]
    intercept: bool = True
    offsets: tuple[Node, ...] = ()
    eliminate: bool = True

    @cached_property
    def tail_term(self) -> Term | None:
        candidates = [t for t in self.terms if t.is_random and t.size >= _LEAST_TAIL and t.smooths[0].lam != 0]
        return max(candidates, key=lambda term: term.size) if candidates and self.eliminate else None

    @cached_property
    def layout(self) -> Layout:
        tail = self.tail_term
        raw, raw_size = {}, 1
        for term in sorted(self.terms, key=lambda term: (term.storage != Storage.DENSE, term is tail)):
            raw[term] = slice(raw_size, raw_size := raw_size + term.size)
        coefficients, size = {}, int(self.intercept)
        for term in sorted(self.terms, key=lambda term: (bool(term.smooths), term is tail)):
            coefficients[term] = slice(size, size := size + len(term.names))
        return Layout(raw, coefficients, raw_size, size, tail.size if tail else 0)

    @property
    def names(self) -> list[str]:
        return [INTERCEPT] * self.intercept + [name for term in self.layout.coefficients for name in term.names]

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that a prediction needs."""
        return names_in(*(node for term in self.terms for node in term.inputs), *self.offsets)

    @cached_property
    def has_constant(self) -> bool:
        """Without an intercept, a factor's dummies may still add up to one."""
        return self.intercept or any(
            not term.smooths and len(term.names) == term.size and all(basis.sums_to_one for basis in term.bases)
            for term in self.terms
        )

    @cached_property
    def terms_with(self) -> dict[Basis, list[Term]]:
        found: dict[Basis, list[Term]] = {}
        for term in self.terms:
            for basis in term.bases:
                found.setdefault(basis, []).append(term)
        return found

    def smooths(self) -> Iterator[tuple[Term, Smooth, slice]]:
        """Each smooth in the formula's order, with its term and its coefficients."""
        for term in self.terms:
            for smooth in term.smooths:
                start = self.layout.coefficients[term].start + smooth.start
                yield term, smooth, slice(start, start + smooth.width)

    @cached_property
    def floats_per_row(self) -> int:
        return 1 + sum(term.nonzeros for term in self.terms) * 9 // 8

    @property
    def chunk_rows(self) -> int:
        """Few enough to stay in cache, and enough that the chunk's X'WX is the smaller cost."""
        cells = (self.layout.raw_size - self.layout.tail) * self.layout.raw_size
        return max(min(CHUNK_ROWS, _CHUNK_FLOATS // self.floats_per_row), 4 * cells // self.floats_per_row, 1)

    def rows(self, table: Table) -> DesignRows:
        blocks = [dense_block(np.ones((1, table.n))), *(term.block(table) for term in self.layout.raw)]
        return DesignRows.join(blocks, table.n, self.layout.tail)

    def offset(self, table: Table) -> Array | None:
        return np.sum([numbers(node, table) for node in self.offsets], axis=0) if self.offsets else None

    @cached_property
    def _plain_columns(self) -> dict[Term, str]:
        """The terms that are just a column of the data."""
        return {
            term: node.name
            for term in self.terms
            if len(term.bases) == 1 and type(term.bases[0]) is Numeric and term.transform is None
            if isinstance(node := term.bases[0].inputs[0], Name)
        }

    def matrix(self, table: Table) -> Array:
        """The dense model matrix, with each column contiguous."""
        out = np.empty((table.n, self.layout.size), order="F")
        out[:, : self.intercept] = 1
        for term, columns in self.layout.coefficients.items():
            # With thousands of plain columns, the general way would cost more than the copying.
            name = self._plain_columns.get(term)
            if name is not None and isinstance(values := table.columns[name], np.ndarray):
                out[:, columns.start] = values
            else:
                out[:, columns] = term.matrix(table)
        return out
