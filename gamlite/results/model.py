"""The frozen record behind a Fit, and the statistics that take a pass over its rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import pandas as pd

from gamlite.arrays import EPSILON, Array
from gamlite.data.source import Source
from gamlite.data.table import Table
from gamlite.families.base import Family, maximised
from gamlite.results.corrected_df import CorrectedDf, corrected_df
from gamlite.results.deletion import own_influence
from gamlite.results.predictor import Predictor, TermPredictor
from gamlite.results.recipe import Recipe
from gamlite.results.satterthwaite import combination_df, random_penalties
from gamlite.results.solution import Autocorrelation, Solution
from gamlite.results.solved_predictor import SolvedPredictor
from gamlite.runtime import Result, total
from gamlite.state import Record, State, require
from gamlite.terms.design import Design
from gamlite.terms.random import population
from gamlite.terms.response import Observed, Response
from gamlite.terms.spec import Spec

# As in mgcv, Fletcher's correction raises the dispersion at most tenfold.
_LEAST_SKEW = -0.9


@lru_cache(maxsize=16)
def _kept_index(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)


def index_of(names: Iterable[str]) -> pd.Index:
    """Making an index of text costs a tenth of a small fit, and bootstraps repeat the same names.

    It is a view, so that a user who names one result's index names no other's.
    """
    return _kept_index(tuple(names)).view()


@dataclass(frozen=True, eq=False)
class Model:
    """`title` says what kind of fit it is. `notes` are its warnings, and `remarks` its summary's other notes."""

    title: str
    recipe: Recipe
    source: Source
    response: Response
    family: Family
    predictor: Predictor
    deviance: float
    converged: bool = True
    notes: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    own_dispersion: float | None = None
    criterion: str = "REML"
    # Whether its likelihood is the marginal one, as in lme4 and nlme, or else is given the random effects, as in mgcv.
    is_marginal: bool = False

    @cached_property
    def memo(self) -> dict[str, Any]:
        """Diagnostics that took a pass over the rows, by name."""
        return {}

    def remembered(self, name: str, find: Callable[[], Array]) -> Array:
        """What takes a pass over the rows; or what a file without them has kept under this name."""
        if name not in self.memo:
            # Fits share a source that has rows, so only an outline is asked.
            self.memo[name] = find() if self.source.has_rows else self.source.recall("means", name, find)
        return self.memo[name]

    @property
    def n(self) -> int:
        return self.response.n

    @property
    def df_resid(self) -> float:
        return self.n - self.predictor.used_df

    @property
    def test_df(self) -> float:
        """Of t and F tests: infinite where the dispersion is known, unless the covariance has its own."""
        is_estimated = self.family.estimates_dispersion or self.is_sandwiched
        return self.predictor.covariance_df or (self.df_resid if is_estimated else np.inf)

    @property
    def is_sandwiched(self) -> bool:
        """Whether its loss is no likelihood, so that its own covariance is a sandwich, and its tests are Wald's."""
        return self.solution is not None and self.solution.meat is not None

    @cached_property
    def coefficient_df(self) -> Array:
        """Of each coefficient's t distribution. Beside random effects, a parametric one has Satterthwaite's."""
        solution = self.solution
        df = np.full(len(self.predictor.coefficients), self.test_df, float)
        if solution and self.has_satterthwaite_df:
            places = solution.spec.parametric
            df[places] = combination_df(solution, *solution.coordinates.to_user.rows(places))
        return df

    @property
    def has_satterthwaite_df(self) -> bool:
        solution = self.solution
        # Robust errors, and one part of a fit, have predictors of other types.
        if solution is None or type(self.predictor) is not SolvedPredictor:
            return False
        return self.family.estimates_dispersion and len(random_penalties(solution)) > 0

    @property
    def autocorrelation(self) -> Autocorrelation | None:
        return self.solution.autocorrelation if self.solution else None

    @cached_property
    def shown(self) -> Array | slice:
        """The places of the coefficients that users see. The others are among the family's own parameters."""
        family, solution = self.family, self.solution
        if solution is None or not (family.parts or family.hides_intercept):
            return slice(None)
        is_shown = np.ones(solution.spec.listed, bool)
        is_shown[0] = not family.hides_intercept
        for term, own in solution.spec.layout.coefficients.items():
            if term.is_constant and family.parts[term.part].is_constant:
                is_shown[own] = False
        return np.flatnonzero(is_shown)

    @property
    def coefficient_index(self) -> pd.Index:
        """Of those that are shown."""
        index = index_of(self.predictor.names)
        return index if isinstance(self.shown, slice) else index[self.shown]

    @property
    def solution(self) -> Solution | None:
        solved = self.predictor.solved
        return solved.solution if solved else None

    def solved(self, what: str) -> Solution:
        if self.solution is None:
            raise self.meaningless(what)
        return self.solution

    def population(self, keeps_slopes: bool = False) -> Self:
        """With any random effects at zero."""
        solution = self.solved("random=False")
        if not any(term.is_random for term in solution.spec.terms):
            return self
        predictor = self.additive("random=False").with_solution(
            replace(solution, spec=population(solution.spec, keeps_slopes))
        )
        return replace(self, predictor=predictor, own_dispersion=self.dispersion)

    def additive(self, what: str) -> TermPredictor:
        if not isinstance(self.predictor, TermPredictor):
            raise self.meaningless(what)
        return self.predictor

    def meaningless(self, what: str) -> ValueError:
        return ValueError(f"{what} has no meaning for a fit by {self.recipe.function.__name__}().")

    def refuse_correlated(self, what: str) -> None:
        if self.autocorrelation is not None:
            raise ValueError(f"{what} takes the rows one at a time, and this fit's errors are correlated.")

    def refuse_without_density(self, what: str, remedy: str = "") -> None:
        if not self.family.has_density:
            reason = "rests on each row's own likelihood"
            raise ValueError(f"{what} {reason}, which a {self.family.name} fit does not have. {remedy}".strip())

    def by_row(self, function: Callable[[Table], Array]) -> Array:
        """The function's values for the fitted rows, which run along the last axis."""
        parts = list(self.source.map(function, self.predictor.chunk_rows))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def total(self, function: Callable[[Table, Observed, Array], Result]) -> Result:
        """The sum over chunks of a function of the rows, their response and their linear predictor."""
        observe, eta = self.response.observe, self.predictor.eta
        return total(
            self.source.map(lambda table: function(table, observe(table), eta(table)), self.predictor.chunk_rows)
        )

    @cached_property
    def dispersion(self) -> float:
        """Pearson's estimate; where smoothness is estimated, with Fletcher's (2012) correction, as in mgcv."""
        family = self.family
        if not family.estimates_dispersion:
            return 1.0
        if self.own_dispersion is not None:
            return self.own_dispersion
        if self.is_marginal and self.solution and self.solution.reml_dispersion is not None:
            return self.solution.reml_dispersion
        if self.df_resid < 1e-8:
            return np.nan
        if family.is_normal:
            return max(self.deviance / self.df_resid, self.rounding)

        def sums(table: Table, observed: Observed, eta: Array) -> tuple[float, float]:
            mu, weights = family.mean(eta), observed.full_weights()
            residual, variance, _ = family.moments(observed.y, family.functions.clipped(eta), mu)
            skews = family.variance_slopes(mu)[0] * residual / variance
            return weights @ (residual**2 / variance), (weights > 0) @ skews

        pearson, skew = self.total(sums)
        estimate = pearson / self.df_resid
        if self.solution is not None and self.solution.estimates_smoothness:
            estimate /= 1 + max(skew / self.n, _LEAST_SKEW)
        return max(float(estimate), self.rounding)

    @cached_property
    def rounding(self) -> float:
        """The dispersion that rounding alone gives. With less, an exact fit would call rounding errors significant."""
        if self.solution is None:
            return 0.0
        return EPSILON**2 * float(self.solution.gram.diagonal() @ self.solution.coefficients**2) / self.n

    @property
    def is_binary(self) -> bool:
        """Whether rows are mostly single trials, which say so little that large-sample results need care."""
        return self.family.is_share and self.family.is_discrete and self.response.total_weight < 2 * self.n

    @property
    def is_firth(self) -> bool:
        return bool(self.recipe.arguments.get("firth"))

    @property
    def has_leverages(self) -> bool:
        return self.predictor.has_variances and self.autocorrelation is None and self.family.has_density

    @property
    def has_smooths(self) -> bool:
        return self.solution is not None and any(term.smooths for term in self.solution.spec.terms)

    @property
    def null_has_intercept(self) -> bool:
        """lm and glm compare a fit without an intercept with zero, but mgcv always compares with the mean."""
        return not isinstance(self.predictor, TermPredictor) or self.predictor.spec.intercept or self.has_smooths

    @cached_property
    def null_deviance(self) -> float:
        """That of the intercept and the offsets alone."""
        solution, has_intercept = self.solution, self.null_has_intercept
        if solution and self.family.parts:
            null = replace(solution.spec.with_terms(()), intercept=has_intercept)
            return solution.design(self.response, self.source, null).deviance()
        offsets = self.predictor.spec.offsets if isinstance(self.predictor, TermPredictor) else ()
        null = Spec((), has_intercept, offsets)
        if self.autocorrelation or (has_intercept and (offsets or not self.family.is_fitted_by_mean)):
            if solution:
                return solution.design(self.response, self.source, null).deviance()
            return Design.prepare(null, self.response, self.family, self.source).deviance()
        family, observe = self.family, self.response.observe
        constant = family.functions.link(self.response.mean) if null.intercept else 0.0

        def deviance(table: Table) -> float:
            y, weights = observe(table)
            offset = null.offset(table)
            return family.working(y, np.full(table.n, constant) if offset is None else offset, weights).deviance.sum()

        return float(total(self.source.map(deviance)))

    @cached_property
    def log_likelihood(self) -> float:
        """The same for every kind of fit, with smooths or without, so that their AICs compare."""
        family = self.family
        if family.estimates_dispersion and self.deviance <= self.n * self.rounding:
            return np.inf
        if self.is_marginal:
            return self.marginal_log_likelihood
        return family.log_likelihood(self._log_likelihood_at, self.deviance, self.n, self.response.total_weight)

    @property
    def maximised_log_likelihood(self) -> float:
        """For a likelihood ratio: at the likeliest dispersion, which the weights divide.

        Outside the Gaussian family, `log_likelihood` follows R's glm and does neither.
        """
        if not self.family.estimates_dispersion or self.family.is_normal or not np.isfinite(self.log_likelihood):
            return self.log_likelihood
        return maximised(self._log_likelihood_by_precision, self.deviance / self.n)

    @property
    def marginal_log_likelihood(self) -> float:
        """By the fit's own criterion, REML or ML. Laplace's approximation is exact for a Gaussian."""
        solution = self.solved("A marginal likelihood")
        if solution.reml_dispersion is None or solution.determinants is None:
            return self.maximised_log_likelihood
        dispersion = solution.reml_dispersion
        integrated = np.count_nonzero(solution.penalty == 0) if self.criterion == "REML" else 0
        penalty = solution.roughness / dispersion + solution.determinants - integrated * np.log(2 * np.pi * dispersion)
        given = self._log_likelihood_by_precision(dispersion) if self.family.has_density else -self.deviance / 2
        return float(given - penalty / 2)

    def _log_likelihood_by_precision(self, dispersion: float) -> float:
        """Given the coefficients, with the weights read as the fit itself read them."""
        family = self.family
        if family.is_normal or not family.estimates_dispersion:
            return self._log_likelihood_at(dispersion)

        def part(table: Table, observed: Observed, eta: Array) -> float:
            weights = observed.full_weights()
            return family.log_density_by_precision(observed.y, family.mean(eta), weights, dispersion).sum()

        return float(self.total(part))

    def _log_likelihood_at(self, dispersion: float) -> float:
        """Given the coefficients, with the weights read as R's logLik reads them."""
        family, response = self.family, self.response
        if family.is_least_squares:
            logs = total(self.source.map(log_weights)) if self.recipe.weights else 0.0
            logs -= self.autocorrelation.log_determinant if self.autocorrelation else 0.0
            return -(self.n * np.log(2 * np.pi * dispersion) + self.deviance / dispersion - logs) / 2

        def part(table: Table, observed: Observed, eta: Array) -> float:
            # With counts out of trials, further weights repeat rows.
            repeats = table.weights if len(response.inputs) == 2 and table.weights is not None else 1.0
            weights = observed.full_weights() / repeats
            return np.sum(repeats * family.log_likelihoods(observed.y, eta, weights, dispersion))

        return float(self.total(part))

    @cached_property
    def corrected_df(self) -> CorrectedDf:
        used = self.predictor.used_df
        return CorrectedDf(used, used) if self.solution is None else corrected_df(self.solution, self.dispersion, used)

    def information(self, cost: float) -> float:
        """AIC where each degree of freedom costs 2, and BIC where it costs log n."""
        return -2 * self.log_likelihood + cost * self.count_parameters(self.is_marginal)

    @property
    def bic(self) -> float:
        """As in R, the size of a Cox fit is its number of events."""
        follow_up = self.response.follow_up
        return self.information(np.log(self.n if follow_up is None else follow_up.events))

    def count_parameters(self, is_marginal: bool) -> float:
        """Those of the marginal likelihood are the unpenalised coefficients, and each variance and correlation."""
        errors, solution = self.autocorrelation, self.solution
        others = self.family.extra_parameters
        if errors and errors.given.rho is None:
            others += 1
        if not (is_marginal and solution):
            return self.corrected_df.aic + others
        variances = solution.penalties.is_estimated.sum()
        return np.count_nonzero(solution.penalty == 0) + variances + solution.penalties.shears + others

    @property
    def rsquared(self) -> float:
        if not self.family.has_saturated_fit:
            # Cox and Snell's, which is the usual one for Gaussian rows of one variance.
            rows = self.n if self.family.weighs_precision else self.response.total_weight
            return float(-np.expm1((self.deviance - self.null_deviance) / rows))
        return 1 - self.deviance / self.null_deviance if self.null_deviance > 100 * self.n * self.rounding else np.nan

    @cached_property
    def rsquared_adj(self) -> float:
        if self.df_resid < 1e-8 or self.family.has_levels or not self.family.has_density:
            return np.nan
        if self.family.is_least_squares and (self.autocorrelation or not self.has_smooths):
            return 1 - (1 - self.rsquared) * (self.n - self.null_has_intercept) / self.df_resid
        family, mean = self.family, self.response.mean

        def sums(table: Table, observed: Observed, eta: Array) -> tuple[Array, Array]:
            residuals = np.sqrt(observed.full_weights()) * np.array([observed.y - family.mean(eta), observed.y - mean])
            return residuals.sum(axis=1), np.square(residuals).sum(axis=1)

        first, second = self.total(sums)
        left, whole = second - first**2 / self.n
        return float(1 - left / whole * (self.n - 1) / self.df_resid)

    @cached_property
    def loocv(self) -> float:
        """The weighted mean deviance of each row as predicted without it: by one Newton step, exact for squares."""
        self.refuse_correlated("loocv")
        self.refuse_without_density("loocv", "Use cross_validate().")

        def loss(table: Table, observed: Observed, eta: Array) -> float:
            _, score, weight, _ = self.family.working(observed.y, eta, observed.weights)
            held_out = eta - own_influence(self.predictor, table, score, weight)
            return self.family.working(observed.y, held_out, observed.weights).deviance.sum()

        return float(self.total(loss) / self.response.total_weight)

    def state(self) -> State:
        return {
            "title": self.title,
            "call": self.recipe.state(),
            "data": self.source,
            "response": self.response.state(),
            "family": self.family,
            "predictor": self.predictor,
            "deviance": self.deviance,
            "converged": self.converged,
            "notes": self.notes,
            "remarks": self.remarks,
            "dispersion": self.own_dispersion,
            "criterion": self.criterion,
            "is_marginal": self.is_marginal or None,
        }

    @classmethod
    def restore(cls, saved: Record, **more: Any) -> Self:
        source, predictor = saved.take("data", Source), saved.take("predictor", Predictor)
        response = Response.restore(saved.section("response"))
        require(source.has_rows != bool(more), "the rows are missing")
        require(source.summary.types.keys() >= set(predictor.variables), "a column is missing")
        require(0 < response.n <= source.summary.n)
        return cls(
            title=saved.take("title", str),
            recipe=Recipe.restore(saved.section("call")),
            source=source,
            response=response,
            family=saved.take("family", Family),
            predictor=predictor,
            deviance=saved.take("deviance", float),
            converged=saved.take("converged", bool),
            notes=saved.many("notes", str),
            remarks=saved.many("remarks", str),
            own_dispersion=saved.take("dispersion", float, None),
            criterion=saved.take("criterion", str),
            is_marginal=saved.take("is_marginal", bool, False),
            **more,
        )


def log_weights(table: Table) -> float:
    return 0.0 if table.weights is None else float(np.log(table.weights).sum())
