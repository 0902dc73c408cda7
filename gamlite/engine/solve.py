"""From a Problem to its Estimate: start well, iterate, and check what came out."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.linalg import LinAlgError

from gamlite.arrays import Array
from gamlite.engine.constraints import Constraints
from gamlite.engine.coordinates import Coordinates
from gamlite.engine.criteria import REML, Laplace
from gamlite.engine.divergence import find_divergence, is_diverging
from gamlite.engine.extra_parameters import Run, estimate_extra
from gamlite.engine.gauss_seidel import GaussSeidel
from gamlite.engine.newton import Ending, Outcome
from gamlite.engine.objective import InitialPass, Pilot
from gamlite.engine.pirls import PIRLS
from gamlite.engine.problem import Estimate, Problem
from gamlite.engine.rank import Identified, identify, is_sound
from gamlite.engine.smoothing import SmoothingOptimizer
from gamlite.engine.step import PenalisedStep, Solver, direct
from gamlite.errors import DataError
from gamlite.families.likelihood import Likelihood
from gamlite.runtime import muted, warn

# From this many rows on, a fit to one row in 16 saves most passes. A larger sample than the last saves no more.
_PILOT_FROM, _PILOT_SHARE, _PILOT_MOST = 50_000, 16, 200_000
# Rows for each unpenalised coefficient, with fewer of which a sample is too often separated.
_PILOT_LEAST = 20
# A sample's estimates are far from the whole data's anyway.
_PILOT_TOLERANCE = 1e6
# A sample's fit that is this many times worse for the other rows has met values beyond its range.
_PILOT_MOST_WORSE = 2.0
# Each gains about four orders of magnitude in the ratio of the means, and floating point has room for three.
_MOST_RECONDITIONINGS = 6


class PrecisionLostError(ArithmeticError):
    """The weights differ so much in size that rounding loses the small ones."""


def solve(problem: Problem, identified: Identified) -> tuple[Estimate, Likelihood]:
    """The likelihood comes back with its extra parameters estimated."""
    initial = identified.initial
    if initial.pilot is None:
        initial = piloted(problem, identified.coordinates) or initial
    if initial.pilot:
        problem = replace(problem, objective=problem.objective.with_likelihood(initial.pilot.likelihood))
    pirls = _prepared(problem, identified._replace(initial=initial))
    pirls = replace(pirls, may_recondition=not problem.penalties.is_sparse)
    try:
        pirls, outcome = _iterate(pirls)
        if outcome.ending is Ending.INTERRUPTED:
            pirls, outcome = _reconditioned(problem, pirls, outcome)
        return _finished(problem, pirls, outcome)
    except LinAlgError as error:
        raise DataError(
            "The data cannot tell the model's coefficients apart: too many rest on too few informative rows. "
            "Use fewer terms, a smaller k or a larger lam."
        ) from error


def _prepared(problem: Problem, identified: Identified) -> PIRLS:
    objective, coordinates, initial = problem.objective, identified.coordinates, identified.initial
    penalties = problem.penalties.restricted(coordinates)
    solver: Solver = partial(GaussSeidel, penalties) if problem.backfits else direct
    optimizer = SmoothingOptimizer(problem.criterion(objective, coordinates), penalties, solver, initial.model)
    if initial.pilot:
        optimizer.resume(initial.pilot.lam)
    return PIRLS(objective, optimizer, initial)


def _iterate(pirls: PIRLS, guess: Array | None = None) -> Run:
    outcome = _lower_minimum(pirls, pirls.run(pirls.start(guess)))
    if len(pirls.objective.likelihood.extra) and outcome.ending is not Ending.INTERRUPTED:
        return estimate_extra(pirls, outcome)
    return pirls, outcome


def _lower_minimum(pirls: PIRLS, outcome: Outcome[PenalisedStep]) -> Outcome[PenalisedStep]:
    """The fit from another basin of the criterion, if there is one and it ends lower without diverging."""
    optimizer, step = pirls.optimizer, outcome.step
    if not outcome.converged or (start := optimizer.other_minimum(step)) is None:
        return outcome
    optimizer.resume(start.lam)
    with suppress(LinAlgError):
        model = pirls.expand_at(start)
        if np.isfinite(model.deviance) and (other := pirls.run(model)).converged:
            # The two values are comparable only if they count the rows alike.
            alike = other.step._replace(model=other.step.model._replace(effective_rows=step.model.effective_rows))
            is_lower = optimizer.criterion.value(alike) < optimizer.criterion.value(step)
            if is_lower and not is_diverging(pirls.objective, pirls.initial, alike):
                return other
    optimizer.resume(step.lam)
    return outcome


def piloted(problem: Problem, coordinates: Coordinates) -> InitialPass | None:
    """A first pass at the fit to a sample, if there are many rows and the sample pins every coefficient down."""
    objective = problem.objective
    if objective.likelihood.is_least_squares or objective.n < _PILOT_FROM or problem.penalties.is_sparse:
        return None
    rows = min(objective.n // _PILOT_SHARE, _PILOT_MOST)
    if rows < _PILOT_LEAST * problem.penalties.is_free()[coordinates.kept].sum():
        return None
    sample = objective.sample(rows)
    try:
        with muted():
            if not is_sound(problem, first := sample.initial_pass(coordinates)):
                return None
            pirls = _prepared(replace(problem, objective=sample), Identified(coordinates, first))
            pirls, outcome = _iterate(replace(pirls, tolerance=_PILOT_TOLERANCE))
    except (LinAlgError, DataError):
        return None
    step = outcome.step
    if not outcome.converged or is_diverging(sample, pirls.initial, step):
        return None
    initial = objective.pass_after(Pilot(pirls.objective.likelihood, step.lam), step.coefficients, step.model)
    is_near = objective.size(initial.model) / objective.n < _PILOT_MOST_WORSE * sample.size(step.model) / sample.n
    return initial if is_near and is_sound(problem, initial) else None


def _reconditioned(problem: Problem, pirls: PIRLS, outcome: Outcome[PenalisedStep]) -> Run:
    """Go on in coordinates that suit the present weights, which means of very different sizes have made uneven."""
    for rounds_left in reversed(range(_MOST_RECONDITIONINGS)):
        old, guess = outcome.step.model.coordinates, outcome.step.coefficients
        problem = replace(problem, objective=replace(pirls.objective, start=old.without_extra(old.raw(guess))))
        identified = identify(problem, problem.objective.initial_pass(problem.coordinates))
        keeps_rank = np.array_equal(identified.coordinates.kept, old.kept)
        if outcome.ending is not Ending.INTERRUPTED:
            if not outcome.converged or (keeps_rank and identified.resolves_extra_columns()):
                return pirls, outcome
            break
        if keeps_rank:
            guess, lam = identified.coordinates.converted(guess, old), outcome.step.lam
            pirls = _prepared(problem, identified)
            pirls.optimizer.resume(lam)
        try:
            pirls, outcome = _iterate(replace(pirls, may_recondition=keeps_rank and rounds_left > 1), guess)
        except LinAlgError:
            break
    raise PrecisionLostError


def _constrained(pirls: PIRLS, step: PenalisedStep, constraints: Constraints) -> Run:
    """At the smoothness of the free fit. Extra parameters are estimated again, as the residuals are now larger."""
    pirls.optimizer.freeze()
    pirls = replace(pirls, constraints=constraints)
    outcome = pirls.run(pirls.expand_at(constraints.project(step)))
    return estimate_extra(pirls, outcome) if len(pirls.objective.likelihood.extra) else (pirls, outcome)


def _finished(problem: Problem, pirls: PIRLS, outcome: Outcome[PenalisedStep]) -> tuple[Estimate, Likelihood]:
    objective, coordinates, optimizer = pirls.objective, outcome.step.model.coordinates, pirls.optimizer
    criterion = optimizer.criterion
    rho_hessian = reml_dispersion = determinants = None
    is_resolved = True
    is_marginal = optimizer.is_estimating or problem.is_marginal
    if isinstance(criterion, REML) and optimizer.is_estimating:
        rho_hessian = optimizer.hessian(outcome.step)
        if not is_diverging(objective, pirls.initial, outcome.step):
            is_resolved = not optimizer.falls_below_range(outcome.step).any()
    constraints = Constraints.of(problem.constraints, coordinates) if problem.constraints else None
    if constraints:
        pirls, outcome = _constrained(pirls, outcome.step, constraints)
        objective = pirls.objective
    if isinstance(criterion, REML) and is_marginal:
        reml_dispersion, determinants = criterion.dispersion(outcome.step), float(criterion.determinants(outcome.step))

    step, divergence, raw_sums = outcome.step, None, pirls.initial.raw_sums
    if is_diverging(objective, pirls.initial, step):
        divergence, raw_sums = find_divergence(objective, coordinates, step) or (None, raw_sums)
    # Where every row diverges, the warning of separation says all that there is to say.
    converged = bool(raw_sums[0]) and _checked_convergence(outcome, is_resolved)
    raw_sums = raw_sums if raw_sums[0] else pirls.initial.raw_sums

    model, covariance, edf_matrix = step.model, step.covariance, None
    # As in glmer and glmmTMB, Laplace's errors are from the observed information.
    if not (objective.likelihood.has_observed_errors or isinstance(criterion, Laplace)):
        model = pirls.expand_at(step)
        covariance = direct(model.gram, step.penalty).covariance
    if constraints:
        covariance = constraints.restricted(step, covariance)
        edf_matrix = (model.gram @ covariance.whole()).T
    estimate = Estimate(
        coordinates=coordinates,
        coefficients=step.coefficients,
        covariance=covariance,
        gram=model.gram,
        penalties=optimizer.penalties,
        lam=step.lam,
        raw_gram=coordinates.raw_block(model.raw_gram),
        raw_means=raw_sums / raw_sums[0],
        score=model.score - model.gram @ (step.coefficients - model.at),
        deviance=float(step.deviance - objective.shift) if step.deviance > 1e-280 else 0.0,
        converged=converged,
        rho_hessian=rho_hessian,
        reml_dispersion=reml_dispersion,
        determinants=determinants,
        edf_matrix=edf_matrix,
        divergence=divergence,
    )
    return estimate, objective.likelihood


def _checked_convergence(outcome: Outcome[PenalisedStep], is_resolved: bool) -> bool:
    if not outcome.converged:
        warn(
            f"The fit did not converge in {outcome.iterations} iterations, so its estimates are not the best ones. "
            "The optimum may lie where the mean leaves its range: try another link, or a simpler model."
        )
    elif not is_resolved:
        warn(
            "A variance is so many times the residual one that floating point cannot resolve it, and the estimates "
            "are not the best ones. If it is a random effect's, make the effect a fixed one."
        )
    return outcome.converged and is_resolved
