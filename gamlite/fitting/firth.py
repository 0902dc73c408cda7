"""Firth's (1993) regression: the minimum of deviance - log|X'WX|, which is finite even under separation.

With the leverages h, the score gains X'(h V'(μ) / 2). The same descent, with some combinations of the
coefficients held, gives profile likelihoods with this penalty (Heinze and Schemper 2002) or without it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from gamlite.arrays import Array
from gamlite.engine.coordinates import Coordinates
from gamlite.engine.newton import Ending, Newton
from gamlite.engine.objective import Batch, Objective, WorkingModel
from gamlite.engine.problem import Estimate, Problem
from gamlite.engine.rank import Identified
from gamlite.errors import FormulaError
from gamlite.families.base import Family
from gamlite.families.binomial import Binomial
from gamlite.families.counts import Poisson
from gamlite.families.likelihood import Likelihood
from gamlite.linalg.gram import Gram, Inverted
from gamlite.runtime import warn

# A damped step may always move the linear predictor by about this much.
_LEAST_REACH = 4


class Point(NamedTuple):
    """`factor` is that of X'WX, and `loss` is the deviance with any penalty."""

    model: WorkingModel
    factor: Inverted
    loss: float


class Step(NamedTuple):
    point: Point
    delta: Array
    decrement: float


@dataclass(frozen=True, eq=False)
class Descent(Newton[Point, Step]):
    """No step changes the combinations of working coefficients in the rows of `held`.

    It ends when a step promises to lower the loss by less than `tolerance`. A start that may be far off needs
    the `scales` of the columns, as a diagonal of X'WX.
    """

    objective: Objective
    coordinates: Coordinates
    is_firth: bool
    tolerance: float
    held: Array | None = None
    scales: Array | None = None

    def point(self, at: Array, before: WorkingModel) -> Point | None:
        """None where a mean is out of range."""
        model = self.objective.expand(at, before)
        if not np.isfinite(model.deviance):
            return None
        factor = _factor(model.gram, np.zeros(len(at)))
        return Point(model, factor, model.deviance - factor.log_determinant if self.is_firth else model.deviance)

    def solve(self, point: Point) -> Step:
        score, hessian = self._penalised(point) if self.is_firth else (point.model.score, point.model.gram)
        factor = _factor(hessian, self._damping(point.model.at, score))
        delta = self._projected(factor.solve, score)
        return Step(point, delta, float(delta @ score))

    def _projected(self, solve: Callable[[Array], Array], score: Array) -> Array:
        """The step that `solve` gives, less what would move the held combinations."""
        delta = solve(score)
        if self.held is None:
            return delta
        moves = solve(self.held.T)
        return delta - moves @ np.linalg.solve(self.held @ moves, self.held @ delta)

    def _damping(self, at: Array, score: Array) -> Array:
        """Where weights have vanished, Newton's step is far too long. This ridge keeps it about as long as the
        coefficients are, and itself vanishes with the score (Mishchenko 2023)."""
        if (scales := self.scales) is None:
            return np.zeros(len(at))
        steepest = self._projected(lambda right: (right.T / scales).T, score)
        return scales * np.sqrt(scales @ steepest**2 / (scales @ at**2 + _LEAST_REACH**2 * self.objective.n))

    def ending(self, step: Step, previous: Step | None) -> Ending | None:
        return Ending.CONVERGED if step.decrement <= self.tolerance else None

    def along(self, step: Step, previous: Step | None) -> Callable[[float], Point | None]:
        start = step.point

        def lower(share: float) -> Point | None:
            point = self.point(start.model.at + share * step.delta, start.model)
            return point if point and point.loss <= start.loss + 1e-13 * abs(start.loss) else None

        return lower

    def _penalised(self, point: Point) -> tuple[Array, Gram]:
        """The score, and a Hessian that is exact where each cell has a coefficient of its own."""
        family, coordinates, model = self.objective.likelihood, self.coordinates, point.model
        assert isinstance(family, Family)
        raw = coordinates.raw(model.at)
        covariance = coordinates.raw_covariance(model.gram, point.factor.covariance)

        def sums(batch: Batch) -> tuple[Any, ...]:
            eta = batch.eta(raw)
            variance = family.working(batch.y, eta, None).weight
            half_leverage = batch.full_weights() * variance * batch.rows.quadratic_forms(covariance) / 2
            slope, curvature = family.variance_slopes(family.mean(eta))
            score = batch.rows.transpose_times(half_leverage * slope)
            return score, batch.rows.gram(-half_leverage * curvature * variance)

        score, gram = self.objective.total(coordinates, sums)
        return model.score + coordinates.gather(score), model.gram + gram.transformed(coordinates.to_raw)


def _factor(gram: Gram, ridge: Array) -> Inverted:
    try:
        return gram.factor(ridge)
    except LinAlgError:
        # Weights that underflow leave some direction without information.
        return gram.with_ridge(1e-12).factor(ridge)


def suits_firth(family: Family) -> bool:
    return isinstance(family, Binomial | Poisson) and family.is_canonical and not family.estimates_dispersion


def check_firth(family: Family) -> None:
    if not suits_firth(family):
        raise ValueError(
            "firth=True is for the binomial family with the logit link, and the Poisson with the log link. "
            f"This fit has the {family} family with the {family.link} link."
        )


def solve_firth(problem: Problem, identified: Identified) -> tuple[Estimate, Likelihood]:
    coordinates, initial = identified.coordinates, identified.initial
    penalties = problem.penalties.restricted(coordinates)
    if len(penalties.given):
        raise FormulaError("firth=True cannot be combined with random effects or smooths.")
    # The estimates are then within 1e-8 standard errors.
    descent = Descent(problem.objective, coordinates, is_firth=True, tolerance=1e-16)
    start = descent.point(initial.model.at, initial.model)
    assert start is not None
    outcome = descent.run(start)
    # Rounding may stop the last digits.
    if not (converged := outcome.step.decrement < 1e-8):
        warn(
            f"Firth's fit did not converge in {outcome.iterations} iterations, so its estimates are not the best ones."
        )
    model, factor, _ = outcome.step.point
    estimate = Estimate(
        coordinates=coordinates,
        coefficients=model.at,
        covariance=factor.covariance,
        gram=model.gram,
        penalties=penalties,
        lam=penalties.given,
        raw_gram=coordinates.raw_block(model.raw_gram),
        raw_means=initial.raw_sums / initial.raw_sums[0],
        score=model.score,
        deviance=float(model.deviance),
        converged=converged,
    )
    return estimate, problem.objective.likelihood
