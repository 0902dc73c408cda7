"""Profile intervals for a non-linear fit (Bates and Watts 1988, chapter 6).

With D(θⱼ) the least deviance when θⱼ is held, τ = √((D(θⱼ) - D) / φ) is nearly a straight line in θⱼ on each side of
the estimate. An end of the interval is where τ reaches the quantile of t, or for counts that of the normal.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy import special

from gamlite.arrays import Array
from gamlite.results.model import Model
from gamlite.runtime import warn
from gamlite.signals.curve_fitting import Joint, Observations
from gamlite.signals.formula_predictor import FormulaCurve, FormulaPredictor
from gamlite.signals.least_squares import Bounds, LeastSquares, least_norm, upper_triangle

# Steps start at half the Wald interval's reach and grow by half, so these go some 100,000 reaches out.
_MOST_STEPS = 28
# As a share of the Wald interval's reach.
_TOLERANCE = 1e-7


class _Held(LeastSquares):
    """A problem with one parameter held at a value."""

    def __init__(self, problem: LeastSquares, place: int, value: float) -> None:
        self._problem, self._place, self._value = problem, place, value
        self.rows, self.magnitude, self.most_evaluations = problem.rows, problem.magnitude, problem.most_evaluations

    def residuals(self, theta: Array) -> Array:
        return self._problem.residuals(self._whole(theta))

    def _whole(self, theta: Array) -> Array:
        return np.concatenate([theta[: self._place], [self._value], theta[self._place :]])

    def triangle(self, theta: Array) -> Array:
        whole = self._problem.triangle(self._whole(theta))
        return upper_triangle(np.delete(whole, self._place + 1, axis=1).T.copy())


def curve_profile_ends(model: Model, predictor: FormulaPredictor, level: float) -> Array:
    """A row for each coefficient, with its lower and upper end."""
    table, own, background = model.source.sample(model.n), predictor.estimates, predictor.background
    data, is_known = Observations.of(*model.response.observe(table), model.family), ~np.isnan(predictor.coefficients)
    if background is not None:
        if background.solution.penalty.any():
            raise ValueError("A smooth background has no likelihood to profile. Use method='wald', or bs(x, df=).")
        columns, offset = background.matrix(table).T[~background.is_aliased], background.spec.offset(table)
        data = replace(data, columns=columns, penalty=np.zeros(len(columns)), offset=0.0 if offset is None else offset)
    problem = Joint(FormulaCurve(predictor.curve, own, table), data, len(own.free))
    bounds = data.widened(own.bounds(model.recipe.arguments["bounds"], predictor.curve))
    estimate, covariance = predictor.coefficients[is_known], predictor.covariance()[np.ix_(is_known, is_known)]
    rise = model.dispersion * special.stdtrit(model.coefficient_df[0], (1 - level) / 2) ** 2
    ends = np.full((len(is_known), 2), np.nan)
    for place, row in enumerate(np.flatnonzero(is_known)):
        trace = covariance[place] * np.sqrt(rise / covariance[place, place])
        if not estimate[place] + trace[place] > estimate[place]:
            # The data lie on the curve, or leave no degrees of freedom.
            ends[row] = estimate[place] + trace[place]
            continue
        ends[row] = [_end(problem, estimate, bounds, place, side * trace, rise) for side in (-1, 1)]
        if np.isnan(ends[row]).any():
            warn(
                f"The profile of {predictor.names[row]} reaches the edge of the formula's domain, so an end of its "
                "interval is NaN. Give that edge in bounds=."
            )
    return ends


def _end(problem: LeastSquares, estimate: Array, bounds: Bounds, place: int, trace: Array, rise: float) -> float:
    """Where the least deviance has risen by `rise`. `trace` leads from the estimate to that end of the Wald interval.

    It is the parameter's bound if that comes first, infinite if the deviance levels off, and NaN if it is undefined.
    """
    from scipy.optimize import brentq

    least, reach = problem.norm(estimate) ** 2, trace[place]
    others = np.delete(bounds[0], place), np.delete(bounds[1], place)
    bound = bounds[int(reach > 0)][place]
    solved = {float(estimate[place]): np.delete(estimate, place)}
    slopes = np.delete(trace, place) / reach

    @cache
    def excess(value: float) -> float:
        """τ over its quantile, less 1. Each fit starts from the nearest one before it."""
        held, nearest = _Held(problem, place, value), min(solved, key=lambda known: abs(known - value))
        along = (solved[nearest] + slopes * (value - nearest)).clip(*others)
        theta, norm = min(((own, held.norm(own)) for own in (along, solved[nearest])), key=lambda start: start[1])
        if norm == np.inf:
            return np.nan
        solved[value], norm = least_norm(held, theta, others) if len(theta) else (theta, norm)
        return float(np.sqrt(max(norm**2 - least, 0) / rise)) - 1

    inner, step, met_edge = float(estimate[place]), reach / 2, False
    for _ in range(_MOST_STEPS):
        outer = float(np.clip(inner + step, bounds[0][place], bounds[1][place]))
        # A scale that changes sign can land on a mirror image of the fit, beyond a ridge at zero.
        outer = 0.0 if inner * outer < 0 else outer
        found = excess(outer)
        if found >= 0:
            return float(brentq(excess, inner, outer, xtol=_TOLERANCE * abs(reach)))
        if np.isnan(found):
            # Beyond the formula's domain.
            step, met_edge = (outer - inner) / 2, True
        elif outer == bound:
            return outer
        else:
            inner, step = outer, 1.5 * step
    return np.nan if met_edge else float(bound)
