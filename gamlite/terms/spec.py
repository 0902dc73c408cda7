"""The frozen right side of a formula, and where each term's columns lie."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import CHUNK_ROWS
from gamlite.data.table import Table
from gamlite.errors import FormulaError
from gamlite.formula.evaluate import numbers
from gamlite.formula.syntax import Name, Node, names_in
from gamlite.linalg.blocks import Storage, dense_block
from gamlite.linalg.grouped_rows import GroupedRows, runs_of
from gamlite.linalg.rows import DesignRows
from gamlite.linalg.sparsity import Sparsity
from gamlite.state import Record, Saved, State, require
from gamlite.terms.base import Basis, Smooth, Term
from gamlite.terms.plain import Numeric

INTERCEPT = "Intercept"
# A chunk of this many floats stays in a second-level cache or near it.
_CHUNK_FLOATS = 2**20


class Layout(NamedTuple):
    """Each term's raw columns and coefficients. Raw column 0 is always the constant.

    Coefficients run: intercept, parametric terms, smooths, and last the `eliminated` ones.
    """

    raw: dict[Term, slice]
    coefficients: dict[Term, slice]
    raw_size: int
    size: int
    eliminated: int


@dataclass(frozen=True, eq=False)
class Spec(Saved):
    """The `eliminated` terms' block of X'WX is diagonal or has this `sparsity`, and is factorised as such."""

    kind = "spec"
    terms: tuple[Term, ...]
    intercept: bool = True
    offsets: tuple[Node, ...] = ()
    eliminated: tuple[Term, ...] = ()
    sparsity: Sparsity | None = None

    def with_terms(self, terms: Iterable[Term]) -> "Spec":
        return Spec(tuple(terms), self.intercept, self.offsets)

    def with_replaced(self, terms: Mapping[Term, Term]) -> "Spec":
        """With some terms exchanged for others of the same layout."""
        eliminated = tuple(terms.get(term, term) for term in self.eliminated)
        return replace(self, terms=tuple(terms.get(term, term) for term in self.terms), eliminated=eliminated)

    def without_rows(self) -> "Spec":
        """Without the bins of the data that serve checks of the residuals."""
        return self.with_replaced({term: replace(term, dimension=None) for term in self.terms})

    @cached_property
    def layout(self) -> Layout:
        leading = [term for term in self.terms if term not in self.eliminated]
        raw, raw_size = {}, 1
        for term in [*sorted(leading, key=lambda term: term.storage != Storage.DENSE), *self.eliminated]:
            raw[term] = slice(raw_size, raw_size + term.size)
            raw_size = raw[term].stop
        coefficients, size = {}, int(self.intercept)
        for term in [*sorted(leading, key=lambda term: (term.part, bool(term.smooths))), *self.eliminated]:
            coefficients[term] = slice(size, size + len(term.names))
            size = coefficients[term].stop
        return Layout(raw, coefficients, raw_size, size, sum(term.size for term in self.eliminated))

    @property
    def names(self) -> list[str]:
        """Of the coefficients that are listed, which come first."""
        listed = (term for term in self.layout.coefficients if not term.is_grouped)
        names = [name for term in listed for name in term.names]
        return [self.prefix(0) + INTERCEPT, *names] if self.intercept else names

    @cached_property
    def listed(self) -> int:
        return self.layout.size - sum(term.size for term in self.eliminated if term.is_grouped)

    @cached_property
    def parametric(self) -> Array:
        """The places of the coefficients that belong to no smooth or eliminated term."""
        runs = (own for term, own in self.layout.coefficients.items() if not (term.smooths or term.is_absorbed))
        return np.array([*range(self.intercept), *(place for own in runs for place in range(own.start, own.stop))], int)

    def prefix(self, part: int) -> str:
        """What the labels of one linear predictor start with."""
        return ""

    @property
    def tested(self) -> dict[Term, str]:
        """The terms that a table of tests has rows for, with their labels there."""
        return {term: term.label for term in self.terms}

    def with_copies(self, terms: Iterable[Term]) -> tuple[Term, ...]:
        """These terms, and any that are tested with them."""
        return tuple(terms)

    def renewed(self, old: Term, new: Term) -> Term:
        """A term that was learned again, made to take the place of the old one."""
        return new

    @property
    def is_grouped(self) -> bool:
        return any(term.is_grouped for term in self.terms)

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

    def smooths(self) -> list[tuple[Term, Smooth, slice]]:
        """Each smooth in the formula's order, with its term and its coefficients."""
        return self._smooths

    @cached_property
    def _smooths(self) -> list[tuple[Term, Smooth, slice]]:
        found = []
        for term in self.terms:
            for smooth in term.smooths:
                start = self.layout.coefficients[term].start + smooth.start
                found.append((term, smooth, slice(start, start + smooth.width)))
        return found

    @cached_property
    def penalty_rows(self) -> dict[Smooth, slice]:
        """Where each smooth's smoothing parameters lie among all."""
        by_owner: dict[Smooth | str, slice] = {}
        rows, end = {}, 0
        for _, smooth, _ in self.smooths():
            if (owner := smooth.id or smooth) not in by_owner:
                by_owner[owner] = slice(end, end + len(smooth.penalties))
                end = by_owner[owner].stop
            rows[smooth] = by_owner[owner]
            if rows[smooth].stop - rows[smooth].start != len(smooth.penalties):
                raise FormulaError(f"{smooth.label} has not as many penalties as the other smooths of its id.")
        return rows

    @cached_property
    def floats_per_row(self) -> int:
        """Four values share one 32-bit column number, which adds an eighth."""
        return 1 + sum(term.nonzeros for term in self.terms) * 9 // 8

    @property
    def chunk_rows(self) -> int:
        """Few enough to stay in cache, and enough that the chunk's X'WX is the smaller cost."""
        cells = (self.layout.raw_size - self.layout.eliminated) * self.layout.raw_size
        in_cache = min(CHUNK_ROWS, _CHUNK_FLOATS // self.floats_per_row)
        return max(in_cache, 4 * cells // self.floats_per_row, 1)

    def rows(self, table: Table) -> Any:
        """DesignRows; or for several linear predictors, PartRows."""
        return self._joined(self.layout.raw, table)

    def _joined(self, terms: Iterable[Term], table: Table) -> DesignRows:
        blocks = [dense_block(np.ones((1, table.n))), *(term.block(table) for term in terms)]
        rows = DesignRows.join(blocks, table.n, self.layout.eliminated)
        if self.sparsity is None:
            return rows
        return replace(rows, grouped=GroupedRows(runs_of(blocks[-len(self.eliminated) :]), self.sparsity))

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
        out = np.empty((table.n, self.listed), order="F")
        out[:, : self.intercept] = 1
        for term, columns in self.layout.coefficients.items():
            if columns.start >= self.listed:
                break
            # With thousands of plain columns, the general way would cost more than the copying.
            name = self._plain_columns.get(term)
            if name is not None and isinstance(values := table.columns[name], np.ndarray):
                out[:, columns.start] = values
            else:
                out[:, columns] = term.matrix(table)
        return out

    @cached_property
    def file_order(self) -> Array:
        """The raw columns as a file has them: the constant, then by the formula, with the eliminated terms last."""
        terms = [*(term for term in self.terms if term not in self.eliminated), *self.eliminated]
        return np.concatenate([[0], *(np.r_[self.layout.raw[term]] for term in terms)])

    def state(self) -> State:
        return {
            "terms": self.terms,
            "intercept": self.intercept,
            "offsets": self.offsets,
            "eliminated": self.eliminated,
            "sparsity": self.sparsity,
        }

    @classmethod
    def restore(cls, saved: Record) -> Self:
        terms, eliminated = saved.many("terms", Term), saved.many("eliminated", Term)
        require(len(set(terms)) == len(terms), "a term is repeated")
        require(len(set(eliminated) & set(terms)) == len(eliminated), "the eliminated terms are impossible")
        require(all(term.storage == Storage.SINGLES and term.size == len(term.names) for term in eliminated))
        widths = tuple(term.nonzeros for term in eliminated)
        if sparsity := saved.take("sparsity", Sparsity, None):
            require((sparsity.widths, sparsity.levels) == (widths, tuple(t.size // t.nonzeros for t in eliminated)))
        else:
            require(widths in ((), (1,)))
        return cls(terms, saved.take("intercept", bool), saved.many("offsets", Node), eliminated, sparsity)
