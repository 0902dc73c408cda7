"""The predictor of a shrunken fit: coefficients, and no claim about their variances."""

from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.results.predictor import Combination, TermPredictor
from gamlite.state import Record, State
from gamlite.terms.spec import INTERCEPT, Spec

NO_ERRORS = (
    "A shrunken fit claims no standard errors, intervals, leverages or p-values: its estimates are biased "
    "by design. Judge it by cross-validation, or fit the terms with lm() or glm()."
)


@dataclass(frozen=True, eq=False)
class ShrunkenPredictor(TermPredictor):
    """`column_df` has each coefficient's degrees of freedom."""

    kind = "predictor.shrunken"
    has_variances = False
    terms: Spec
    estimates: Array
    column_df: Array
    column_means: Array

    @property
    def spec(self) -> Spec:
        return self.terms

    @property
    def coefficients(self) -> Array:
        return self.estimates

    @property
    def raw_means(self) -> Array:
        return self.column_means

    @cached_property
    def edf(self) -> dict[str, float]:
        edf = {INTERCEPT: 1.0} if self.spec.intercept else {}
        return edf | {
            term.label: float(self.column_df[own].sum()) for term, own in self.spec.layout.coefficients.items()
        }

    def eta(self, table: Table) -> Array:
        spec, offset = self.spec, self.spec.offset(table)
        eta = np.full(table.n, self.estimates[0] if spec.intercept else 0.0)
        for term, columns in spec.layout.coefficients.items():
            if (own := self.estimates[columns]).any():
                eta += term.rows(table).times(own if term.transform is None else term.transform @ own)
        return eta if offset is None else eta + offset

    def combine(self, columns: Array, rows: Array) -> Combination:
        estimate = rows @ self._raw_estimates[columns]
        return Combination(estimate, np.ones((len(rows), 1)), np.full((1, 1), np.nan))

    @cached_property
    def _raw_estimates(self) -> Array:
        constant = self.estimates[0] if self.spec.intercept else 0.0
        return np.concatenate([[constant], *map(self.raw_coefficients, self.spec.layout.raw)])

    def covariance(self) -> NoReturn:
        raise ValueError(NO_ERRORS)

    def eta_and_variance(self, table: Table) -> NoReturn:
        self.covariance()

    def state(self) -> State:
        means = self.column_means[self.spec.file_order]
        return {"spec": self.spec, "coefficients": self.estimates, "df": self.column_df, "raw_means": means}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        spec = saved.take("spec", Spec)
        means = saved.array("raw_means", spec.layout.raw_size)[spec.file_order.argsort()]
        return cls(spec, saved.array("coefficients", spec.layout.size), saved.array("df", spec.layout.size), means)
