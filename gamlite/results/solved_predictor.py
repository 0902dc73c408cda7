"""The predictor of a fit that the engine found."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.engine.objective import Rows
from gamlite.linalg.covariance import Covariance
from gamlite.linalg.gram import DenseGram, Gram
from gamlite.linalg.maps import LinearMap
from gamlite.linalg.sandwich import Meat, sandwich
from gamlite.results.predictor import Combination, TermPredictor
from gamlite.results.solution import Solution
from gamlite.runtime import warn
from gamlite.settings import check_memory
from gamlite.state import Record, State
from gamlite.terms.base import Term
from gamlite.terms.random import unseen_loadings
from gamlite.terms.spec import INTERCEPT, Spec

# Each row has an influence on every node of the lo terms, so few are taken at a time.
_LEVERAGE_ROWS = 2048


@dataclass(frozen=True, eq=False)
class SolvedPredictor(TermPredictor):
    """The engine's fit. It predicts in working coordinates, where nothing cancels."""

    kind = "predictor.solved"
    solution: Solution

    @property
    def spec(self) -> Spec:
        return self.solution.spec

    @property
    def raw_means(self) -> Array:
        return self.solution.raw_means

    @property
    def solved(self) -> Self:
        return self

    @cached_property
    def working_covariance(self) -> Covariance:
        meat = self.solution.meat
        return self.solution.covariance if meat is None else self.sandwich_of(Meat(meat))

    def sandwich_of(self, meat: Meat) -> Covariance:
        solution = self.solution
        # By way of X'WX, VSV is right also where a band has relaxed the penalty in V.
        return sandwich(solution.covariance, meat, solution.gram if solution.penalty.any() else None)

    @cached_property
    def is_aliased(self) -> Array:
        """A smooth's coefficients all keep a value, even where its straight line is aliased."""
        aliased = np.ones(self.spec.layout.size, bool)
        aliased[self.solution.coordinates.kept] = False
        for _, _, columns in self.spec.smooths():
            aliased[columns] = False
        return aliased[: self.spec.listed]

    @cached_property
    def coefficients(self) -> Array:
        return np.where(
            self.is_aliased, np.nan, self.solution.coordinates.user(self.solution.coefficients)[: self.spec.listed]
        )

    @property
    def edf(self) -> dict[str, float]:
        edf = {self.spec.prefix(0) + INTERCEPT: 1.0} if self.spec.intercept else {}
        return edf | {term.label: value for term, value in self.solution.term_edf.items()}

    @property
    def used_df(self) -> float:
        return self.solution.total_edf

    def covariance(self) -> Array:
        coordinates = self.solution.coordinates
        listed = coordinates.size - (self.spec.layout.size - self.spec.listed)
        check_memory(3 * listed**2, f"The covariance of all {listed:,} coefficients", "Use bse or predict_interval")
        covariance = coordinates.user(coordinates.user(self.working_covariance.block(slice(0, listed))).T)
        is_unknown = self.is_aliased | (self.limits != 0)
        covariance[is_unknown] = covariance[:, is_unknown] = np.nan
        return covariance

    def variances(self) -> Array:
        variances = self.working_covariance.variances(self.solution.coordinates.to_user)[: self.spec.listed].clip(0)
        return np.where(self.is_aliased | (self.limits != 0), np.nan, variances)

    @cached_property
    def _raw_coefficients(self) -> Array:
        return self.solution.coordinates.raw(self.solution.coefficients)

    @cached_property
    def raw_covariance(self) -> Gram:
        return self.solution.coordinates.raw_covariance(self.solution.gram, self.working_covariance)

    def extended_and_eta(self, rows: Any, offset: Array | None) -> tuple[Rows, Array]:
        coordinates = self.solution.coordinates
        if len(coordinates.aliases) and (np.abs(rows.leading_times(coordinates.aliases)) > 1).any():
            warn(
                "The fitted data do not determine some of these predictions: the rows break a relation among "
                "columns that held in the fit, or fall in an empty cell. Aliased coefficients were taken as zero."
            )
        rows = coordinates.extend(rows)
        eta = rows.times(self._raw_coefficients)
        return rows, eta if offset is None else eta + offset

    def eta(self, table: Table) -> Array:
        return self.extended_and_eta(self.spec.rows(table), self.spec.offset(table))[1]

    def eta_and_variance(self, table: Table) -> tuple[Array, Array]:
        """With several linear predictors, each row has their covariance."""
        rows, eta = self.extended_and_eta(self.spec.rows(table), self.spec.offset(table))
        forms = rows.quadratic_forms(self.raw_covariance)
        return eta, np.maximum(forms, 0) if eta.ndim == 1 else forms

    def leverages(self, table: Table, weights: Array) -> Array:
        local, coordinates = self.solution.local, self.solution.coordinates
        if local is None:
            return super().leverages(table, weights)
        direct = coordinates.raw_matrix(DenseGram((local.direct + local.direct.T) / 2))
        by_node, parts = coordinates.raw(local.local).T, []
        for chunk in table.chunks(_LEVERAGE_ROWS):
            rows = coordinates.extend(self.spec.rows(chunk))
            influences = np.concatenate([found.influences(chunk) for found in local.polynomials])
            parts.append(rows.quadratic_forms(direct) + np.einsum("ij,ij->j", rows.times(by_node), influences))
        return weights * np.concatenate(parts)

    def working_rows(self, columns: Array, rows: Array) -> tuple[Array, Array]:
        coordinates, extra = self.solution.coordinates, self.solution.coordinates.extra
        is_leading = columns < extra.shape[1]
        rows = np.hstack([rows[:, is_leading] @ extra[:, columns[is_leading]].T, rows])
        return _through(coordinates.to_raw, np.r_[: len(extra), len(extra) + columns], rows)

    def coefficient_rows(self, places: Array, rows: Array) -> tuple[Array, Array]:
        return _through(self.solution.coordinates.to_user, places, rows)

    def times_covariance(self, columns: Array, rows: Array) -> Array:
        return self.working_covariance.after(columns, rows)

    def combine(self, columns: Array, rows: Array) -> Combination:
        solution = self.solution
        used, rows = self.working_rows(columns, rows)
        estimate = rows @ solution.coefficients[used] + solution.limits(used, rows)
        if len(used) > len(rows) and self.spec.eliminated:
            # The covariance of the combinations is then the smaller matrix.
            return Combination(estimate, np.eye(len(rows)), self.times_covariance(used, rows) @ rows.T)
        return Combination(estimate, rows, self.working_covariance.block(used))

    def is_estimable(self, columns: Array, rows: Array) -> Array:
        aliases = self.solution.coordinates.aliases
        is_leading = columns < aliases.shape[1]
        return (np.abs(rows[:, is_leading] @ aliases[:, columns[is_leading]].T) <= 1).all(axis=1)

    def finite_rows(self, table: Table) -> Array:
        solution = self.solution
        family, coordinates = solution.family, solution.coordinates
        if solution.divergence is None or not solution.converged:
            return np.ones((len(family.parts), table.n) if family.parts else table.n)
        return 1.0 - solution.divergence.diverging_rows(family, coordinates, coordinates.extend(self.spec.rows(table)))

    @cached_property
    def limits(self) -> Array:
        layout = self.spec.layout
        limits = np.zeros(layout.size)
        leading = slice(0, layout.size - layout.eliminated)
        if self.solution.divergence is not None:
            limits[leading] = self.solution.limits(*self.solution.coordinates.to_user.rows(leading))
            if any(term.is_absorbed for term in self.spec.eliminated):
                limits[leading.stop :] = self.solution.divergence.own_limits(slice(-layout.eliminated, None))
        return limits[: self.spec.listed]

    def raw_coefficients(self, term: Term) -> Array:
        if not term.is_grouped:
            return super().raw_coefficients(term)
        return self.solution.coefficients[self.solution.coordinates.within(self.spec.layout.coefficients[term])]

    def unseen_variance(self, table: Table, part: int = 0) -> Array | None:
        solution, variance = self.solution, np.zeros(table.n)
        for term in self.spec.terms:
            if term.is_random and term.part == part:
                lam = solution.penalty[solution.coordinates.within(self.spec.layout.coefficients[term])]
                loadings, columns = unseen_loadings(term, table)
                variance += (loadings**2 / lam[columns]).sum(axis=0)
        return variance if variance.any() else None

    def without_rows(self) -> Self:
        return replace(self, solution=self.solution.without_rows())

    def state(self) -> State:
        return {"solution": self.solution}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        return cls(saved.take("solution", Solution))


def _through(linear: LinearMap, places: Array, rows: Array) -> tuple[Array, Array]:
    """Combinations of the map's results at these places, as the inputs that they use and their rows in those."""
    results, inputs = linear.matrix.shape
    is_mapped = places < results
    used, matrix = linear.rows(places[is_mapped])
    used = np.concatenate([used, places[~is_mapped] - results + inputs])
    return used, np.hstack([rows[:, is_mapped] @ matrix, rows[:, ~is_mapped]])
