"""The deviance where some coefficients are held and the others are fitted again, with Firth's penalty if any.

An interval ends where that profile has risen by the square of the normal quantile (Venzon and Moolgavkar 1988).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import special

from gamlite.arrays import Array
from gamlite.engine.newton import halved
from gamlite.engine.objective import Objective, WorkingModel
from gamlite.fitting.firth import Descent, Point
from gamlite.inference.robust import robust_kind
from gamlite.linalg.covariance import Covariance
from gamlite.results.model import Model
from gamlite.results.solution import Solution
from gamlite.runtime import warn
from gamlite.terms.design import Design

# A profile that has not risen within 2¹² standard errors never does.
_MOST_DOUBLINGS = 12


@dataclass(frozen=True, eq=False)
class Profile:
    model: Model

    @property
    def _solution(self) -> Solution:
        return self.model.solved("A profile likelihood")

    @cached_property
    def _objective(self) -> Objective:
        model = self.model
        return Design.prepare(
            self._solution.spec, model.response, model.family.with_extra_held(), model.source
        ).started()

    @cached_property
    def _constant(self) -> WorkingModel:
        return self._objective.initial_pass(self._solution.coordinates).model

    @cached_property
    def _origin(self) -> tuple[Array, Covariance]:
        """Where each search starts, and the metric in which it moves. Separation leaves the fit's own useless."""
        solution = self._solution
        if solution.divergence is None:
            return solution.coefficients, solution.covariance
        return self._constant.at, self._constant.gram.factor(solution.penalty).covariance

    def _rows(self, places: Array) -> Array:
        rows = np.zeros((len(places), self._solution.coordinates.size))
        used, entries = self.model.predictor.coefficient_rows(places, np.eye(len(places)))
        rows[:, used] = entries
        return rows

    def fitted(self, places: Array, values: Array, guesses: Sequence[Array] = ()) -> Point | None:
        """With the coefficients at these places held at these values, from the best of the guesses.

        None if no means are then in range.
        """
        rows, (start, covariance), solution = self._rows(places), self._origin, self._solution
        tolerance = 1e-9 * self.model.dispersion + 1e-14 * abs(self.least)
        scales = None if solution.divergence is None else self._constant.gram.diagonal()
        descent = Descent(self._objective, solution.coordinates, self.model.is_firth, tolerance, rows, scales)
        moves = covariance @ rows.T

        def near(at: Array) -> Point | None:
            return descent.point(at + moves @ np.linalg.solve(rows @ moves, values - rows @ at), self._constant)

        best = min(filter(None, map(near, guesses)), key=lambda point: point.loss, default=None)
        # A start that is out of range is drawn towards the constant fit.
        best = best or halved(lambda share: near(share * start + (1 - share) * self._constant.at))
        if not best:
            return None
        step = descent.run(best).step
        if step.decrement > 1e5 * tolerance:
            warn("A profile likelihood did not converge at some values, so an interval may be too short.")
        return step.point

    def loss(self, places: Array, values: Array) -> float:
        return point.loss if (point := self.fitted(places, values)) else np.inf

    @cached_property
    def least(self) -> float:
        """The loss at the estimates, on the objective's own scale."""
        solution, family = self._solution, self.model.family
        loss = solution.deviance
        if family.hides_intercept or family.parts:
            loss += self._objective.shift
        if self.model.is_firth:
            loss -= solution.gram.factor(solution.penalty).log_determinant
        return loss

    def bound(self, place: int, critical: float) -> float:
        """On the side that the sign of `critical` gives."""
        from scipy.optimize import brentq

        predictor, places = self.model.predictor, np.array([place])
        estimate, limit, infinity = predictor.coefficients[place], predictor.limits[place], critical * np.inf
        if np.isnan(estimate):
            return np.nan
        if np.isnan(limit) or limit == infinity:
            return infinity
        (row,) = self._rows(places)
        start, covariance = self._origin
        origin = row @ start if limit else estimate
        step = critical * np.sqrt(self.model.dispersion * (row @ (covariance @ row)))

        solved = {row @ start: start}

        @cache
        def excess(steps: float) -> float:
            if not steps and not limit:
                return -abs(critical)
            value = origin + steps * step
            guesses = [solved[min(solved, key=lambda other: abs(other - value))]]
            if self._solution.divergence is not None:
                # Coefficients that separate the rows still do when they are all scaled.
                guesses += [start, *(at * value / other for other, at in solved.items() if value * other > 0)]
            if point := self.fitted(places, np.array([value]), guesses):
                solved[value] = point.model.at
            rise = point.loss - self.least if point else np.inf
            return min(np.sqrt(max(rise, 0) / self.model.dispersion), 1e3) - abs(critical)

        # For an infinite estimate the search starts from the constant fit, which may lie outside the interval.
        near, far = 0.0, 1.0 if excess(0.0) < 0 else -1.0
        for _ in range(_MOST_DOUBLINGS):
            if excess(far) * excess(near) <= 0:
                return origin + step * brentq(excess, near, far, xtol=1e-7, rtol=1e-6)
            near, far = far, 2 * far
        return infinity if far > 0 else np.nan


def profile_intervals(model: Model, level: float) -> Array:
    """A row of two bounds for each coefficient."""
    solution = model.solved("conf_int(method='profile')")
    if kind := robust_kind(model):
        raise ValueError(f"A profile follows the likelihood, so robust errors ({kind}) would have no effect on it.")
    if len(solution.lam) or model.has_smooths:
        raise ValueError("method='profile' is for fits without smooths or random effects. Use method='wald'.")
    model.refuse_correlated("method='profile'")
    if model.is_sandwiched:
        raise ValueError(f"method='profile' follows a likelihood, which a {model.family.name} fit lacks. Use 'wald'.")
    if model.family.is_least_squares:
        # The profile is a parabola.
        errors = np.sqrt(model.dispersion * model.predictor.variances())
        reach = -special.stdtrit(model.df_resid, (1 - level) / 2) * errors
        return model.predictor.coefficients[:, None] + reach[:, None] * [-1, 1]
    profile, critical = Profile(model), -special.ndtri((1 - level) / 2)
    places = np.arange(len(model.predictor.names))[model.shown].tolist()
    return np.array([[profile.bound(place, side * critical) for side in (-1, 1)] for place in places])
