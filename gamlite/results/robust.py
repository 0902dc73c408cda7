"""Covariances that hold whatever each row's variance is: the sandwich V (X'ΩX + φS) V, with V = (X'WX + S)⁻¹.

Ω is diagonal, with each row's squared score (White 1980). HC1 multiplies it by n / df_resid, HC2 divides it by
1 - leverage, and HC3 by the square of that (MacKinnon and White 1985). φS keeps the allowance for smoothing bias,
so that the sandwich is the Bayesian covariance φV when the family's variance is right.
"""

from dataclasses import dataclass, replace

import numpy as np

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.design.bordered import Bordered
from gamlite.engine.covariance import Covariance
from gamlite.errors import DataError, check_choice
from gamlite.results.model import Model
from gamlite.results.predictor import SolvedPredictor
from gamlite.settings import check_memory
from gamlite.terms.response import Observed

# The power of 1 - leverage that each kind divides by.
_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}


@dataclass(frozen=True, eq=False)
class Sandwich(Covariance):
    """`head` is the leading block of `matrix`, without the levels of a large random effect."""

    matrix: Array
    head: Array

    def __matmul__(self, vectors: Array) -> Array:
        return self.matrix @ vectors

    def diagonal(self) -> Array:
        return self.matrix.diagonal()

    def squared_times(self, rows: Array) -> Array:
        return rows @ self.matrix**2

    def bordered(self) -> Bordered:
        size = len(self.head)
        return Bordered(self.head, self.matrix[size:, :size], self.diagonal()[size:])

    def whole(self) -> Array:
        return self.matrix


@dataclass(frozen=True, eq=False)
class RobustPredictor(SolvedPredictor):
    """Like every predictor's covariance, `sandwich` is divided by the dispersion."""

    kind: str
    sandwich: Sandwich

    @property
    def working_covariance(self) -> Covariance:
        return self.sandwich

    def leverages(self, table: Table, weights: Array) -> Array:
        return SolvedPredictor(self.solution).leverages(table, weights)

    def wald_statistic(self, first: int) -> float:
        """For all coefficients from the `first` on being zero, at unit dispersion; NaN if the rows cannot test that."""
        covariance = self.sandwich.matrix[first:, first:]
        errors = np.sqrt(covariance.diagonal())
        if not (errors > 0).all():
            return np.nan
        sizes, axes = np.linalg.eigh(covariance / errors / errors[:, None])
        scores = self.solution.coefficients[first:] / errors @ axes
        return float(np.sum(scores**2 / sizes)) if sizes[0] > 1e-12 else np.nan


def robust_kind(model: Model) -> str | None:
    return model.predictor.kind if isinstance(model.predictor, RobustPredictor) else None


def made_robust(model: Model, kind: str) -> Model:
    check_choice("kind", kind, _POWERS)
    solution = model.solution
    if solution is None or solution.influence is not None or not model.predictor.has_variances:
        raise ValueError(
            "A robust covariance needs a fit by lm(), glm() or gam() that is solved directly: "
            "without lo() terms, backfitting or shape constraints."
        )
    if model.df_resid < 1e-8:
        raise DataError("A robust covariance is made from the residuals, and this fit leaves none.")
    coordinates, plain = solution.coordinates, SolvedPredictor(solution)
    check_memory(5 * coordinates.size**2, f"A robust covariance of {coordinates.size:,} coefficients")

    def squared_scores(table: Table, observed: Observed, eta: Array) -> Bordered:
        _, score, weight, _ = model.family.working(observed.y, eta, observed.weights)
        squares = score**2
        if power := _POWERS[kind]:
            slack = 1 - plain.leverages(table, weight)
            if slack.min() < 1e-10:
                raise DataError(
                    f"{kind} divides by 1 - leverage, and a row has leverage 1, as the only row of a level does. "
                    "Find it in fit.hatvalues and leave it out, or use 'HC1'."
                )
            squares /= slack**power
        return coordinates.extend(solution.spec.rows(table)).gram(squares)

    filling = model.total(squared_scores).transformed(coordinates.to_raw)
    scale = (model.n / model.df_resid if kind == "HC1" else 1) / (model.dispersion or 1)
    bread = solution.covariance.whole()
    matrix = bread @ (scale * (filling @ bread) + solution.penalty[:, None] * bread)
    matrix, size = (matrix + matrix.T) / 2, len(filling.head)
    return replace(model, predictor=RobustPredictor(solution, kind, Sandwich(matrix, matrix[:size, :size])))
