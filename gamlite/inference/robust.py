"""Covariances that hold whatever each row's variance is: the sandwich V (X'ΩX + φS) V, with V = (X'WX + S)⁻¹.

Ω is diagonal, with each row's squared score (White 1980). HC1 multiplies it by n / df_resid, HC2 divides it by
1 - leverage, and HC3 by the square of that (MacKinnon and White 1985). φS keeps the allowance for smoothing bias,
so that the sandwich is the Bayesian covariance φV when the family's variance is right.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.errors import DataError, check_choice
from gamlite.linalg.covariance import Covariance, DenseCovariance
from gamlite.linalg.gram import Gram
from gamlite.results.model import Model
from gamlite.results.predictor import SolvedPredictor, TermPredictor
from gamlite.results.solution import Solution
from gamlite.runtime import Result
from gamlite.settings import check_memory
from gamlite.state import Record, State, require
from gamlite.terms.response import Observed

# The power of 1 - leverage that each kind divides by.
_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}


@dataclass(frozen=True, eq=False)
class RobustPredictor(SolvedPredictor):
    """`meat` is X'ΩX in working coordinates, divided by the dispersion as every predictor's variances are."""

    kind = "predictor.robust"
    label: str
    meat: Gram

    @cached_property
    def working_covariance(self) -> Covariance:
        bread = self.solution.covariance.whole()
        matrix = bread @ (self.meat @ bread)
        if self.solution.penalty.any():
            # This is VSV, also where a band has relaxed the penalty in V.
            matrix += bread - bread @ (self.solution.gram @ bread)
        return DenseCovariance((matrix + matrix.T) / 2)

    def leverages(self, table: Table, weights: Array) -> Array:
        return SolvedPredictor(self.solution).leverages(table, weights)

    def wald_statistic(self, first: int) -> float:
        """For all coefficients from the `first` on being zero, at unit dispersion; NaN if the rows cannot test that."""
        covariance = self.working_covariance.whole()[first:, first:]
        errors = np.sqrt(covariance.diagonal())
        if not (errors > 0).all():
            return np.nan
        sizes, axes = np.linalg.eigh(covariance / errors / errors[:, None])
        scores = self.solution.coefficients[first:] / errors @ axes
        return float(np.sum(scores**2 / sizes)) if sizes[0] > 1e-12 else np.nan

    def state(self) -> State:
        return {"solution": self.solution, "errors": self.label, "meat": self.meat}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        solution, meat = saved.take("solution", Solution), saved.take("meat", Gram)
        require(meat.sizes == solution.gram.sizes)
        return cls(solution, saved.take("errors", str), meat)


def robust_kind(model: Model) -> str | None:
    return model.predictor.label if isinstance(model.predictor, RobustPredictor) else None


def made_robust(model: Model, kind: str) -> Model:
    solution = model.solution
    if solution is None or solution.edf_matrix is not None or not model.predictor.has_variances:
        raise ValueError(
            "robust() needs a linear or additive fit without lo() terms, shape constraints or shrinkage. "
            "A non-linear fit has cov_params(kind=)."
        )
    coordinates, plain = solution.coordinates, replace(model, predictor=SolvedPredictor(solution))
    check_memory(5 * coordinates.size**2, f"A robust covariance of {coordinates.size:,} coefficients")
    unit = model.dispersion or 1
    raw = _weighted_sum(
        plain, kind, lambda table, omega: coordinates.extend(solution.spec.rows(table)).gram(omega / unit)
    )
    return replace(model, predictor=RobustPredictor(solution, kind, raw.transformed(coordinates.to_raw)))


def robust_covariance(model: Model, kind: str) -> Array:
    predictor = model.predictor
    if isinstance(predictor, TermPredictor):
        return model.dispersion * made_robust(model, kind).predictor.covariance()
    # A non-linear fit, whose X is its Jacobian.
    bread = predictor.covariance()

    def products(table: Table, omega: Array) -> Array:
        pulls = predictor.matrix(table) @ np.nan_to_num(bread)
        return pulls.T * omega @ pulls

    return np.where(np.isnan(bread), np.nan, _weighted_sum(model, kind, products))


def _weighted_sum(model: Model, kind: str, function: Callable[[Table, Array], Result]) -> Result:
    """The sum over chunks of a function of the rows and their diagonal of Ω."""
    check_choice("kind", kind, _POWERS)
    if model.df_resid < 1e-8:
        raise DataError("A robust covariance is made from the residuals, and this fit leaves none.")

    def part(table: Table, observed: Observed, eta: Array) -> Result:
        _, score, weight, _ = model.family.working(observed.y, eta, observed.weights)
        omega = score**2 * (model.n / model.df_resid if kind == "HC1" else 1)
        if power := _POWERS[kind]:
            slack = 1 - model.predictor.leverages(table, weight)
            if slack.min() < 1e-10:
                raise DataError(
                    f"{kind} divides by 1 - leverage, and a row has leverage 1, as the only row of a level does. "
                    "Find it in fit.hatvalues and leave it out, or use 'HC1'."
                )
            omega /= slack**power
        return function(table, omega)

    return model.total(part)
