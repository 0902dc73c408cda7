"""The part of a fit that turns rows into predictions. Each kind of fit has its own."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import CHUNK_ROWS
from gamlite.data.table import Table
from gamlite.results.solution import Solution
from gamlite.state import Saved
from gamlite.terms.base import Term
from gamlite.terms.spec import Spec

if TYPE_CHECKING:
    from gamlite.results.solved_predictor import SolvedPredictor


class Combination(NamedTuple):
    """Linear combinations of coefficients: their `rows`, and those coefficients' `covariance` at unit dispersion."""

    estimate: Array
    rows: Array
    covariance: Array

    def variances(self) -> Array:
        """NaN for an estimate that is infinite."""
        variances = np.einsum("ij,ij->i", self.rows @ self.covariance, self.rows).clip(0)
        return np.where(np.isfinite(self.estimate), variances, np.nan)


class Predictor(Saved, ABC):
    """Variances are at unit dispersion. One that claims none raises ValueError where they are asked for."""

    has_variances: ClassVar[bool] = True

    @property
    @abstractmethod
    def variables(self) -> tuple[str, ...]:
        """The columns that a prediction needs."""

    @property
    @abstractmethod
    def names(self) -> list[str]: ...

    @property
    @abstractmethod
    def coefficients(self) -> Array:
        """NaN where aliased."""

    @property
    @abstractmethod
    def edf(self) -> dict[str, float]:
        """By term, with the intercept."""

    @abstractmethod
    def covariance(self) -> Array: ...

    @abstractmethod
    def matrix(self, table: Table) -> Array:
        """The derivatives of the linear predictor in the coefficients."""

    @abstractmethod
    def eta(self, table: Table) -> Array: ...

    @abstractmethod
    def eta_and_variance(self, table: Table) -> tuple[Array, Array]: ...

    @property
    def used_df(self) -> float:
        """The rows, less the residual degrees of freedom."""
        return sum(self.edf.values())

    @property
    def covariance_df(self) -> float | None:
        """The degrees of freedom of a covariance that rests on fewer units than the rows, such as clusters."""
        return None

    @property
    def chunk_rows(self) -> int:
        return CHUNK_ROWS

    def refuse_partial_rows(self, what: str) -> None:
        """Raise if a row's prediction depends on the other rows, which `what` would leave out or change."""
        return

    @property
    def limits(self) -> Array:
        """What to add to the coefficients for their true estimates: 0, or under separation ±inf or NaN."""
        return np.zeros(len(self.coefficients))

    def variances(self) -> Array:
        return self.covariance().diagonal()

    def working_rows(self, columns: Array, rows: Array) -> tuple[Array, Array]:
        """Combinations of these raw columns, as the working coefficients that they use and their rows in those."""
        return columns, rows

    def coefficient_rows(self, places: Array, rows: Array) -> tuple[Array, Array]:
        """The same, for combinations of the coefficients at these places."""
        return places, rows

    def times_covariance(self, columns: Array, rows: Array) -> Array:
        """`rows` times the covariance of these working coefficients."""
        covariance = self.covariance()[np.ix_(columns, columns)]
        # A coefficient without a variance spoils only the rows that use it.
        is_unknown = (rows[:, np.isnan(covariance.diagonal())] != 0).any(axis=1, keepdims=True)
        return np.where(is_unknown, np.nan, rows @ np.nan_to_num(covariance))

    @property
    def parameters(self) -> dict[str, float]:
        """The names in the formula that stand for coefficients, with their values."""
        return {}

    @property
    def solved(self) -> "SolvedPredictor | None":
        """The engine's fit, if this is one or is a part of one."""
        return None

    def without_rows(self) -> "Predictor":
        """With only what new rows need."""
        return self

    def unseen_variance(self, table: Table) -> Array | None:
        """That of the random effects of levels which the fit never met, if the rows have any."""
        return None

    def leverages(self, table: Table, weights: Array) -> Array:
        """The diagonal of the hat matrix, for fitted rows with these working weights."""
        return (weights * self.eta_and_variance(table)[1]).reshape(-1, table.n).sum(axis=0)


class TermPredictor(Predictor):
    """A sum of terms, each linear in its coefficients."""

    @property
    @abstractmethod
    def spec(self) -> Spec: ...

    @property
    @abstractmethod
    def raw_means(self) -> Array:
        """The mean of each raw column over the fitted rows."""

    @abstractmethod
    def combine(self, columns: Array, rows: Array) -> Combination:
        """The linear predictor of `rows` that have these raw `columns` alone."""

    def is_estimable(self, columns: Array, rows: Array) -> Array:
        """Whether each such row keeps the relations that held among the fitted columns."""
        return np.ones(len(rows), bool)

    def solved_term(self, term: Term) -> Term:
        """As `solved` has it."""
        return term

    def solved_columns(self, columns: Array) -> Array:
        """The same for raw columns."""
        return columns

    def with_solution(self, solution: Solution) -> "TermPredictor":
        return replace(self, solution=solution)  # type: ignore[type-var]

    def pointwise(self, points: Table, centred: bool) -> tuple[Array, Array] | None:
        """The curve and its variance, from a predictor that knows them without any coefficients."""
        return None

    def finite_rows(self, table: Table) -> Array:
        """1 for each fitted row, or 0 where separation has made its linear predictor infinite."""
        return np.ones(table.n)

    @property
    def variables(self) -> tuple[str, ...]:
        return self.spec.variables

    @property
    def names(self) -> list[str]:
        return self.spec.names

    @property
    def chunk_rows(self) -> int:
        return self.spec.chunk_rows

    def matrix(self, table: Table) -> Array:
        return self.spec.matrix(table)

    def is_centred(self, term: Term) -> bool:
        """Whether its share has its mean taken off. Smooths come centred, and R centres none without an intercept."""
        return self.spec.intercept and not term.smooths

    def raw_coefficients(self, term: Term) -> Array:
        own = np.nan_to_num(self.coefficients[self.spec.layout.coefficients[term]])
        return own if term.transform is None else term.transform @ own

    def contribution(self, term: Term, table: Table) -> Array:
        """The term's centred share of the linear predictor."""
        own = self.raw_coefficients(term)
        mean = self.raw_means[self.spec.layout.raw[term]] @ own if self.is_centred(term) else 0.0
        return term.rows(table).times(own) - mean
