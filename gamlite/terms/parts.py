"""The terms of several linear predictors, as one Spec."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.families.base import Part
from gamlite.formula.syntax import Constant
from gamlite.linalg.blocks import Block, dense_block
from gamlite.linalg.part_rows import Columns, PartRows
from gamlite.state import Record, State, require
from gamlite.terms.base import Basis, Term
from gamlite.terms.random import Absent
from gamlite.terms.spec import INTERCEPT, Spec

# Each row has a matrix of weights. A chunk's stay in cache if they can, but more than pay for the calls.
_WEIGHT_FLOATS, _LEAST_ROWS = 2**17, 2048


@dataclass(frozen=True, eq=False)
class Ones(Basis):
    kind = "basis.constant"
    is_constant: ClassVar[bool] = True

    @property
    def size(self) -> int:
        return 1

    def block(self, table: Table) -> Block:
        return dense_block(np.ones((1, table.n)))

    def state(self) -> State:
        return {}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        return cls(())


class Alone(NamedTuple):
    """One predictor's terms as a Spec of their own, with each one's `original`.

    `raw` and `coefficients` have the places of its own among all. Raw column 0 has none, without an intercept.
    """

    spec: Spec
    original: dict[Term, Term]
    raw: Array
    coefficients: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class PartedSpec(Spec):
    """`intercept` is the first predictor's, and each other's is a term. `offset_parts` has each offset's predictor.

    If it `is_shared`, all the predictors have the same formula.
    """

    kind = "spec.parted"
    prefixes: tuple[str, ...]
    offset_parts: tuple[int, ...]
    is_shared: bool

    @classmethod
    def of(cls, parts: Sequence[Part], specs: Sequence[Spec]) -> Self:
        terms = []
        for k, (part, spec) in enumerate(zip(parts, specs, strict=True)):
            own = list(spec.terms)
            if k > 0 and spec.intercept:
                own.insert(0, Term(INTERCEPT, (Constant(1.0, "1"),), (Ones(()),), None, (INTERCEPT,)))
            terms += [_relabelled(term, k, "", part.prefix) for term in own]
        return cls(
            terms=tuple(terms),
            intercept=specs[0].intercept,
            offsets=tuple(node for spec in specs for node in spec.offsets),
            prefixes=tuple(part.prefix for part in parts),
            offset_parts=tuple(k for k, spec in enumerate(specs) for _ in spec.offsets),
            is_shared=all(spec is specs[0] for spec in specs),
        )

    def with_terms(self, terms: Iterable[Term]) -> Self:
        """The intercepts stay."""
        kept = [*(term for term in self.terms if term.is_constant), *(term for term in terms if not term.is_constant)]
        return replace(self, terms=tuple(sorted(kept, key=lambda term: term.part)), eliminated=(), sparsity=None)

    def prefix(self, part: int) -> str:
        return self.prefixes[part]

    @property
    def tested(self) -> dict[Term, str]:
        terms = [term for term in self.terms if not (term.is_constant or (self.is_shared and term.part))]
        return {term: term.label.removeprefix(self.prefixes[0]) for term in terms}

    def with_copies(self, terms: Iterable[Term]) -> tuple[Term, ...]:
        if not self.is_shared:
            return tuple(terms)
        return tuple(other for term in terms for other in self.terms if other.factors == term.factors)

    def renewed(self, old: Term, new: Term) -> Term:
        return _relabelled(new, old.part, "", self.prefixes[old.part])

    @cached_property
    def alone(self) -> list[Alone]:
        return [self._alone(part) for part in range(len(self.prefixes))]

    def _alone(self, part: int) -> Alone:
        layout = self.layout
        own = [term for term in self.terms if term.part == part]
        original = {_relabelled(term, part, self.prefixes[part], ""): term for term in own if not term.is_constant}
        stripped = {old: new for new, old in original.items()}
        constant = next((term for term in own if term.is_constant), None)
        spec = Spec(
            terms=tuple(original),
            intercept=self.intercept if part == 0 else constant is not None,
            offsets=tuple(node for node, k in zip(self.offsets, self.offset_parts, strict=True) if k == part),
            eliminated=tuple(stripped[term] for term in self.eliminated if term in stripped),
        )
        raw, place = (layout.raw[constant].start, layout.coefficients[constant].start) if constant else (0, 0)
        raws = (layout.raw[original[term]] for term in spec.layout.raw)
        places = (layout.coefficients[original[term]] for term in spec.layout.coefficients)
        return Alone(spec, original, np.r_[raw, *raws], np.r_[place : place + spec.intercept, *places])

    @property
    def chunk_rows(self) -> int:
        return min(super().chunk_rows, max(_WEIGHT_FLOATS // len(self.prefixes) ** 2, _LEAST_ROWS))

    def rows(self, table: Table) -> PartRows:
        return self._rows(self._all_columns, table)

    def rows_of(self, part: int, table: Table) -> PartRows:
        """Those of one predictor, which need only its own variables."""
        return self._rows(self._columns([part]), table)

    def _rows(self, found: tuple[list[Term], tuple[Columns, ...]], table: Table) -> PartRows:
        terms, columns = found
        distinct = self._joined(terms, table)
        if distinct.grouped:
            # The rows of one predictor have only the place 0.
            parts = tuple(term.part if len(columns) > 1 else 0 for term in self.eliminated)
            distinct = replace(distinct, grouped=replace(distinct.grouped, parts=parts))
        return PartRows(distinct, columns, self.layout.raw_size)

    @cached_property
    def _all_columns(self) -> tuple[list[Term], tuple[Columns, ...]]:
        return self._columns(range(len(self.prefixes)))

    def _columns(self, parts: Sequence[int]) -> tuple[list[Term], tuple[Columns, ...]]:
        """The terms that give these predictors' distinct columns, and where each predictor's lie."""
        raw = self.layout.raw
        # Where each product of bases starts among the distinct columns. Column 0 is the constant.
        shared: dict[tuple[Basis, ...], int] = {}
        terms, starts, end = [], {}, 1
        for term in raw:
            is_eliminated = term in self.eliminated
            if term.is_constant or (term.bases in shared and not is_eliminated):
                starts[term] = shared.get(term.bases, 0)
            elif term.part in parts or is_eliminated:
                starts[term] = shared[term.bases] = end
                terms.append(
                    term if term.part in parts else replace(term, bases=tuple(Absent((), b) for b in term.bases))
                )
                end += term.size
        columns = []
        for part in parts:
            own = [term for term in raw if term.part == part]
            intercept = np.array([0] if part == 0 else [], int)
            distinct = np.r_[intercept, *(starts[term] + np.arange(term.size) for term in own)]
            leading = len(distinct) - sum(term.size for term in own if term in self.eliminated)
            among_all = np.r_[intercept, *(raw[term] for term in own)]
            columns.append(Columns(among_all, distinct, leading, is_constant=distinct.tolist() == [0]))
        return terms, tuple(columns)

    def offset(self, table: Table) -> Array | None:
        if not self.offsets:
            return None
        each = (alone.spec.offset(table) for alone in self.alone)
        return np.array([np.zeros(table.n) if offset is None else offset for offset in each])

    def state(self) -> State:
        return super().state() | {
            "prefixes": self.prefixes,
            "offset_parts": self.offset_parts,
            "shared": self.is_shared,
        }

    @classmethod
    def restore(cls, saved: Record) -> Self:
        spec, prefixes, offset_parts = Spec.restore(saved), saved.many("prefixes", str), saved.many("offset_parts", int)
        require(len(offset_parts) == len(spec.offsets))
        require({*offset_parts, *(term.part for term in spec.terms)} <= set(range(len(prefixes))))
        return cls(**vars(spec), prefixes=prefixes, offset_parts=offset_parts, is_shared=saved.take("shared", bool))


def _relabelled(term: Term, part: int, old: str, new: str) -> Term:
    def renamed(label: str) -> str:
        return new + label.removeprefix(old)

    smooths = tuple(replace(smooth, label=renamed(smooth.label)) for smooth in term.smooths)
    return replace(term, label=renamed(term.label), names=tuple(map(renamed, term.names)), smooths=smooths, part=part)
