"""A fixed factor of very many levels, as in panel data. Its block of X'WX is diagonal, and is eliminated."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

from gamlite.data.table import Table
from gamlite.formula.algebra import Formula
from gamlite.formula.syntax import Node, label_of
from gamlite.linalg.blocks import Block, Storage, indicator_block
from gamlite.state import Record, State, require
from gamlite.terms.base import Basis, Term
from gamlite.terms.local import is_local
from gamlite.terms.plain import Factor

# Below this, a dense X'WX takes well under a second, and every table can list the levels.
LEAST_ABSORBED = 1000


@dataclass(frozen=True, eq=False)
class Dummies(Basis):
    """Those of a `factor`'s levels, without the `baseline` if it has one."""

    kind = "basis.dummies"
    storage: ClassVar[Storage] = Storage.SINGLES
    is_absorbed: ClassVar[bool] = True
    factor: Factor
    baseline: int | None

    @property
    def levels(self) -> tuple[Hashable, ...]:
        return self.factor.levels

    @property
    def sums_to_one(self) -> bool:  # type: ignore[override]
        return self.baseline is None

    @property
    def size(self) -> int:
        return self.factor.size if self.baseline is None else self.factor.size - 1

    @property
    def nonzeros(self) -> int:
        return 1

    def block(self, table: Table) -> Block:
        block = self.factor.block(table)
        if self.baseline is None:
            return block
        (codes,) = block.entries()[1]
        # The baseline's rows hold a zero, in any column.
        columns = codes - (codes >= max(self.baseline, 1))
        return indicator_block(columns, self.size, (codes != self.baseline).astype(float))

    def state(self) -> State:
        return {"factor": self.factor, "baseline": self.baseline}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        factor, baseline = saved.take("factor", Factor), saved.take("baseline", int, None)
        require(baseline is None or 0 <= baseline < factor.size)
        return cls(factor.inputs, factor, baseline)


def absorbable(formula: Formula, learned: Mapping[Node, Basis | Term], n: int) -> Node | None:
    """The largest factor, if it is large, has treatment coding, is in no interaction, and is no id of the rows."""
    # Beside a random effect, the eliminated block would no longer be diagonal.
    if any(isinstance(part, Term) and (part.is_random or is_local(part)) for part in learned.values()):
        return None
    crossed = {node for term in formula.terms if len(term) > 1 for node in term}
    sizes = {
        node: part.size
        for node, part in learned.items()
        if isinstance(part, Factor) and LEAST_ABSORBED <= part.size < n and part.contrast.has_baseline
        if node not in crossed
    }
    return max(sizes, key=sizes.__getitem__, default=None)


def absorbed_term(node: Node, factor: Factor, full: bool) -> Term:
    label, baseline = label_of(node), None if full else factor.contrast.baseline(factor.levels)
    prefix = "" if full else "T."
    names = tuple(f"{label}[{prefix}{level}]" for place, level in enumerate(factor.levels) if place != baseline)
    return Term(label, (node,), (Dummies(factor.inputs, factor, baseline),), None, names)
