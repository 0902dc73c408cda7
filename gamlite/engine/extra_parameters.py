"""A likelihood's extra parameters: by maximum likelihood, or by REML where smoothness is estimated.

They and the coefficients are fitted in turn, which converges in a few rounds where the two are nearly orthogonal.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from gamlite.engine.criteria import Derivatives
from gamlite.engine.newton import Damping, Ending, Outcome
from gamlite.engine.objective import Batch
from gamlite.engine.pirls import PIRLS
from gamlite.engine.step import PenalisedStep
from gamlite.runtime import warn

_MOST_ROUNDS = 50
_LONGEST_STEP, _LAST_STEP = 3.0, 1e-6
# For a forward difference of the weights, which only REML's small adjustment rests on.
_NUDGE = 1e-4


def estimate_extra(pirls: PIRLS, outcome: Outcome[PenalisedStep]) -> tuple[PIRLS, Outcome[PenalisedStep]]:
    """Damped Newton steps, with PIRLS run again after each."""
    likelihood = pirls.objective.likelihood
    damping, limits = Damping(len(likelihood.extra), _LONGEST_STEP), likelihood.extra_limits(pirls.objective.mean)
    for _ in range(_MOST_ROUNDS):
        gradient, hessian = _derivatives(pirls, outcome.step)
        curvatures, axes = np.linalg.eigh(hessian)
        newton = axes @ (gradient @ axes / np.abs(curvatures))
        # Towards a limit the likelihood levels off exponentially, where Newton's steps would be 1 for ever.
        move = damping.limited(np.where(newton > 0.9, np.inf, newton))
        is_at_limit = (likelihood.extra >= limits - 1e-9) & (move > 0)
        if np.abs(move[~is_at_limit]).max(initial=0) < _LAST_STEP:
            if is_at_limit.any():
                warn(likelihood.limit_warning)
            return pirls, outcome
        likelihood = likelihood.with_extra(np.minimum(likelihood.extra + move, limits))
        pirls = replace(pirls, objective=pirls.objective.with_likelihood(likelihood))
        outcome = pirls.run(pirls.expand_at(outcome.step))
    return pirls, outcome._replace(ending=Ending.FAILED)


def _derivatives(pirls: PIRLS, step: PenalisedStep) -> Derivatives:
    """Of the log-likelihood. REML's adjustment, -½ log|X'WX + S|, enters the gradient."""
    coordinates, likelihood = step.model.coordinates, pirls.objective.likelihood
    criterion = pirls.optimizer.criterion
    raw, is_restricted = coordinates.raw(step.coefficients), pirls.optimizer.is_estimating
    covariance = coordinates.raw_matrix(step.model.gram.selected(criterion.integrated(step))) if is_restricted else None
    nudged = [likelihood.with_extra(values) for values in likelihood.extra + _NUDGE * np.eye(len(likelihood.extra))]

    def sums(batch: Batch) -> tuple[Any, ...]:
        y, prior, eta = batch.y, batch.full_weights(), batch.eta(raw)
        derivatives = likelihood.extra_derivatives(y, eta, prior)
        if covariance is None:
            return *derivatives, None, None
        here = likelihood.working(y, eta, prior, observed=True, slope=True)
        there = [other.working(y, eta, prior, observed=True) for other in nudged]
        variance = batch.rows.quadratic_forms(covariance)
        vectors = np.array([here.weight_slope * variance, *(other.score - here.score for other in there)])
        trace_changes = np.array([(other.weight - here.weight) @ variance for other in there])
        return *derivatives, trace_changes, batch.rows.transpose_times(vectors)

    gradient, hessian, direct_changes, products = pirls.objective.total(coordinates, sums)
    if is_restricted:
        # The weights change with the parameters, and again because the coefficients do.
        trace_gradient, *score_changes = map(coordinates.gather, products)
        indirect_changes = np.array(score_changes) @ (criterion.following(step) @ trace_gradient)
        gradient = gradient - (direct_changes + indirect_changes) / (2 * _NUDGE)
    return gradient, hessian
