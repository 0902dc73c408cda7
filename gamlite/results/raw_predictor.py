"""The predictor of a fit that was found without its dense matrices."""

from dataclasses import dataclass
from typing import Self

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.results.deferred import deferrable
from gamlite.results.solution import Solution
from gamlite.results.solved_predictor import SolvedPredictor
from gamlite.state import Record, State, require
from gamlite.terms.spec import INTERCEPT, Spec


@dataclass(frozen=True, eq=False)
class RawPredictor(SolvedPredictor):
    """Predictions and degrees of freedom need only the coefficients of the `raw` columns, and each term's edf.

    The `solution` takes cubic time, so it may be left for later. Its spec has the same raw columns as `raw_spec`.
    """

    kind = "predictor.raw"
    solution = deferrable()
    raw_spec: Spec
    raw: Array
    term_edf: Array

    @property
    def variables(self) -> tuple[str, ...]:
        return self.raw_spec.variables

    @property
    def chunk_rows(self) -> int:
        return self.raw_spec.chunk_rows

    @property
    def edf(self) -> dict[str, float]:
        labels = (term.label for term in self.raw_spec.terms)
        return {INTERCEPT: 1.0} | dict(zip(labels, self.term_edf.tolist(), strict=True))

    @property
    def used_df(self) -> float:
        return 1 + float(self.term_edf.sum())

    def eta(self, table: Table) -> Array:
        eta = self.raw_spec.rows(table).times(self.raw)
        return eta if (offset := self.raw_spec.offset(table)) is None else eta + offset

    def eta_and_variance(self, table: Table) -> tuple[Array, Array]:
        return self.eta(table), super().eta_and_variance(table)[1]

    def state(self) -> State:
        return {"solution": self.solution, "raw": self.raw[self.raw_spec.file_order], "edf": self.term_edf}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        solution = saved.take("solution", Solution)
        spec = solution.spec
        require(spec.intercept and not solution.family.parts)
        raw = saved.array("raw", spec.layout.raw_size)[spec.file_order.argsort()]
        return cls(solution, spec, raw, saved.array("edf", len(spec.terms)))
