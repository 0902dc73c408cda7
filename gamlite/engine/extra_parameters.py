"""A likelihood's extra parameters: by maximum likelihood, or by REML where smoothness is estimated.

They and the coefficients are fitted in turn. Where the two are not orthogonal, Newton's steps use the curvature of
the profile likelihood, H + C'VC for their shared information C and the coefficients' covariance V.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.engine.criteria import ML, REML, Derivatives
from gamlite.engine.newton import Damping, Ending, Outcome
from gamlite.engine.objective import Batch, WorkingModel
from gamlite.engine.pirls import PIRLS
from gamlite.engine.smoothing import SmoothingOptimizer
from gamlite.engine.step import PenalisedStep, direct
from gamlite.families.likelihood import Likelihood
from gamlite.linalg.gram import DenseGram
from gamlite.runtime import warn

_MOST_ROUNDS = 200
# After this many rounds, steps that gain so little likelihood are noise. Estimated lam are known to fewer digits.
_STALLED_FROM, _LAST_GAIN, _LAST_GAIN_WITH_LAM = 20, 1e-11, 1e-6
_LONGEST_STEP, _LAST_STEP = 3.0, 1e-6
# For a forward difference of the weights, which only REML's small adjustment rests on.
_NUDGE = 1e-4
# The range of lam is set by the first weights, and reaches e¹⁶ beyond them. It is set again after a change of e⁶.
_MOST_LOG_CHANGE = 6.0

Run = tuple[PIRLS, Outcome[PenalisedStep]]


@dataclass(frozen=True, kw_only=True)
class _Profiled(PIRLS):
    """Its expansions leave out the information that the extra parameters take, so errors allow for them."""

    lost: Array

    def expand_at(self, step: PenalisedStep) -> WorkingModel:
        model = super().expand_at(step)
        return model._replace(gram=DenseGram(model.gram.leading_columns() - self.lost))


def estimate_extra(pirls: PIRLS, outcome: Outcome[PenalisedStep]) -> Run:
    """Damped Newton steps, with PIRLS run again after each."""
    objective = pirls.objective
    likelihood = objective.likelihood.informed(outcome.step.deviance / objective.n, objective.mean)
    if likelihood is not objective.likelihood:
        pirls, outcome = _refitted(pirls, outcome.step, likelihood)
    floors, limits = likelihood.extra_floors(objective.mean), likelihood.extra_limits(objective.mean)
    damping = Damping(len(limits), _LONGEST_STEP)
    last_gain = _LAST_GAIN_WITH_LAM if pirls.optimizer.is_estimating else _LAST_GAIN
    for rounds in range(_MOST_ROUNDS):
        extra = likelihood.extra
        gradient, hessian = _derivatives(pirls, outcome.step)
        is_held = np.where(gradient > 0, extra >= limits - 1e-9, extra <= floors + 1e-9)
        newton = _newton_step(gradient, hessian, ~is_held)
        # Towards a limit the likelihood levels off exponentially, where Newton's steps would be 1 for ever.
        is_levelling = (newton > 0.9) & np.isfinite(limits) & (np.abs(newton) >= np.abs(newton).max())
        move = damping.limited(np.where(is_levelling, np.inf, newton))
        if np.abs(move).max() < _LAST_STEP or (rounds >= _STALLED_FROM and gradient @ move < last_gain):
            return _finished(pirls, outcome, is_held)
        likelihood = likelihood.with_extra((extra + move).clip(floors, limits))
        pirls, outcome = _refitted(pirls, outcome.step, likelihood)
    return pirls, outcome._replace(ending=Ending.FAILED)


def _newton_step(gradient: Array, hessian: Array, is_free: Array) -> Array:
    """Uphill, whatever the signs of the curvatures."""
    step = np.zeros(len(gradient))
    curvatures, axes = np.linalg.eigh(hessian[np.ix_(is_free, is_free)])
    step[is_free] = axes @ (gradient[is_free] @ axes / np.maximum(np.abs(curvatures), 1e-100))
    return step


def _refitted(pirls: PIRLS, step: PenalisedStep, likelihood: Likelihood) -> Run:
    pirls = replace(pirls, objective=pirls.objective.with_likelihood(likelihood))
    model, optimizer = pirls.expand_at(step), pirls.optimizer
    log_change = np.log(model.gram.diagonal().sum() / pirls.initial.model.gram.diagonal().sum())
    if abs(log_change) > _MOST_LOG_CHANGE:
        initial = pirls.objective.initial_pass(model.coordinates)
        optimizer = SmoothingOptimizer(optimizer.criterion, optimizer.penalties, direct, initial.model)
        pirls = replace(pirls, optimizer=optimizer, initial=initial)
    return pirls, pirls.run(model)


def _finished(pirls: PIRLS, outcome: Outcome[PenalisedStep], is_held: Array) -> Run:
    likelihood, step = pirls.objective.likelihood, outcome.step
    if is_held.any():
        limit, message = likelihood.at_limit(is_held)
        warn(message)
        return (pirls, outcome) if limit is likelihood else _refitted(pirls, step, limit)
    # A penalised fit's errors are given the extra parameters, as in mgcv.
    if likelihood.has_orthogonal_extra or step.penalty.diagonal.any() or not isinstance(step.model.gram, DenseGram):
        return pirls, outcome
    coordinates, shared = step.model.coordinates, _shared_information(pirls, step)
    raw = coordinates.raw(step.coefficients)
    _, hessian = pirls.objective.total(
        coordinates, lambda batch: likelihood.extra_derivatives(batch.y, batch.eta(raw), batch.full_weights())
    )
    return _Profiled(**vars(pirls), lost=shared.T @ np.linalg.solve(-hessian, shared)), outcome


def _shared_information(pirls: PIRLS, step: PenalisedStep) -> Array:
    """A row for each extra parameter, and a column for each coefficient."""
    coordinates, likelihood = step.model.coordinates, pirls.objective.likelihood
    raw = coordinates.raw(step.coefficients)

    def sums(batch: Batch) -> Array:
        return batch.rows.transpose_times(likelihood.shared_information(batch.eta(raw), batch.full_weights()))

    return np.array([coordinates.gather(row) for row in pirls.objective.total(coordinates, sums)])


def _derivatives(pirls: PIRLS, step: PenalisedStep) -> Derivatives:
    """Of the log-likelihood. REML's adjustment, -½ log|X'WX + S|, enters the gradient."""
    coordinates, likelihood = step.model.coordinates, pirls.objective.likelihood
    criterion = pirls.optimizer.criterion
    raw = coordinates.raw(step.coefficients)
    # Also once lam has been frozen, as it is under constraints.
    is_restricted = pirls.optimizer.penalties.is_estimated.any()
    covariance = coordinates.raw_covariance(step.model.gram, criterion.integrated(step)) if is_restricted else None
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
    if likelihood.estimates_dispersion and is_restricted and isinstance(criterion, REML):
        # The dispersion divides the penalty too, and each coefficient with a flat prior gives back one row.
        dispersion, log_slopes = likelihood.extra_dispersion()
        flat = 0 if isinstance(criterion, ML) else step.penalty.null_dimension
        gradient = gradient + log_slopes * (step.roughness / dispersion + flat) / 2
    if not likelihood.has_orthogonal_extra:
        shared = _shared_information(pirls, step)
        hessian = hessian + shared @ (step.covariance @ shared.T)
    return gradient, hessian
