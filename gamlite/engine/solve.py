"""From a Problem to its Solution: identify the columns, start well, iterate, and check what came out."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.linalg import LinAlgError

from gamlite.arrays import Array
from gamlite.data.source import snapshot_of
from gamlite.design.bordered import dense, on_head
from gamlite.engine.constraints import Constraints
from gamlite.engine.coordinates import Coordinates, first_coordinates
from gamlite.engine.covariance import invert
from gamlite.engine.criteria import CRITERIA, REML, Trial, attempt
from gamlite.engine.irls import Loop, Outcome
from gamlite.engine.penalties import Penalties
from gamlite.engine.problem import Problem, Survey
from gamlite.engine.rank import TOLERANCE, identify
from gamlite.engine.separation import is_running, report_separation
from gamlite.engine.smoothness import Chooser
from gamlite.engine.solution import Solution
from gamlite.engine.theta import estimate_theta
from gamlite.errors import DataError
from gamlite.families.counts import NegativeBinomial
from gamlite.runtime import muted, warn

# From this many rows on, a fit to a sample of them saves most passes.
_PILOT_FROM = 50_000
_PILOT_SHARE = 16
_PILOT_MOST = 200_000
_MOST_RECONDITIONINGS = 6


def solve(problem: Problem, criterion: str = "REML") -> Solution:
    family = problem.family
    if isinstance(family, NegativeBinomial) and np.isnan(family.theta):
        problem = problem.with_family(replace(family, theta=2.0))
    penalties = Penalties.of(problem.spec)
    coordinates, survey = identify(problem, first_coordinates(problem.spec), penalties.is_free())
    penalties = penalties.restricted(coordinates)

    loop = replace(_loop(problem, coordinates, penalties, survey, criterion), may_recondition=True)
    guess = None
    if pilot := _pilot(problem, coordinates, penalties, criterion):
        pilot_loop, pilot_outcome = pilot
        loop = replace(loop, problem=problem.with_family(pilot_loop.problem.family))
        loop.chooser.resume(pilot_outcome.trial.lam)
        guess = pilot_outcome.trial.coefficients
    try:
        loop, outcome = _iterate(loop, survey, guess)
        if outcome.is_ill_conditioned:
            loop, outcome, survey = _reconditioned(loop, outcome, survey, criterion)
        return _solution(loop, survey, outcome)
    except LinAlgError as error:
        raise DataError(
            "The data cannot tell the model's coefficients apart: too many rest on too few informative rows. "
            "Use fewer terms, a smaller k or a larger lam."
        ) from error


def _loop(problem: Problem, coordinates: Coordinates, penalties: Penalties, survey: Survey, criterion: str) -> Loop:
    chooser = Chooser(CRITERIA[criterion](problem, coordinates), penalties, survey.quadratic)
    return Loop(problem, coordinates, chooser, survey.least_information)


def _iterate(loop: Loop, survey: Survey, guess: Array | None = None) -> tuple[Loop, Outcome]:
    outcome = _reconsidered(loop, survey, loop.run(loop.start(survey, guess)))
    family = loop.problem.family
    if isinstance(family, NegativeBinomial) and family.theta_is_estimated and not outcome.is_ill_conditioned:
        return estimate_theta(loop, outcome)
    return loop, outcome


def _reconditioned(loop: Loop, outcome: Outcome, survey: Survey, criterion: str) -> tuple[Loop, Outcome, Survey]:
    """Go on in coordinates that suit the present weights, which means of very different sizes have made uneven."""
    spec = loop.problem.spec
    for rounds_left in reversed(range(_MOST_RECONDITIONINGS)):
        old, trial = loop.coordinates, outcome.trial
        raw, count = old.raw(trial.coefficients), len(old.extra)
        problem = replace(loop.problem, start=raw[count:] + np.pad(raw[:count] @ old.extra, (0, spec.layout.tail)))
        with muted():
            coordinates, new_survey = identify(problem, first_coordinates(spec), Penalties.of(spec).is_free())
        is_resolved = np.array_equal(coordinates.kept, old.kept)
        if not outcome.is_ill_conditioned:
            lengths, count = np.sqrt(new_survey.quadratic.raw_gram.head.diagonal()), len(coordinates.extra)
            is_resolved &= bool((lengths[:count] > TOLERANCE * np.abs(coordinates.extra) @ lengths[count:]).all())
            if is_resolved or not outcome.converged:
                return loop, outcome, survey
            break
        guess = trial.coefficients
        if is_resolved:
            # Each new column is an old one less some of the others, so their coefficients are a solve apart.
            kept = old.kept[: old.to_user.shape[1]]
            guess = on_head(np.linalg.solve(dense(coordinates.to_user)[kept], dense(old.to_user)[kept]), guess)
            loop, survey = _loop(problem, coordinates, loop.chooser.penalties, new_survey, criterion), new_survey
            loop.chooser.resume(trial.lam)
        try:
            loop, outcome = _iterate(replace(loop, may_recondition=is_resolved and rounds_left > 1), survey, guess)
        except LinAlgError:
            break
    raise DataError(
        f"The means of {problem.response.label} differ so much in size that floating point loses the small ones. "
        "Fit them apart, or use the gamma family with the log link, which weighs all sizes alike."
    )


def _reconsidered(loop: Loop, survey: Survey, outcome: Outcome) -> Outcome:
    """The fit from another basin of the criterion, if there is one and it ends lower without separating."""
    problem, chooser, trial = loop.problem, loop.chooser, outcome.trial
    if not outcome.converged or (rival := chooser.rival(trial)) is None:
        return outcome
    chooser.resume(rival.lam)
    with suppress(LinAlgError):
        model = problem.quadratic(loop.coordinates, rival.coefficients, trial.model)
        if np.isfinite(model.deviance) and (other := loop.run(model)).converged:
            # The two values are comparable only if they count the rows alike.
            alike = other.trial._replace(model=other.trial.model._replace(effective_rows=trial.model.effective_rows))
            is_lower = chooser.criterion.value(alike) < chooser.criterion.value(trial)
            if is_lower and not is_running(problem, survey, alike):
                return other
    chooser.resume(trial.lam)
    return outcome


def _pilot(
    problem: Problem, coordinates: Coordinates, penalties: Penalties, criterion: str
) -> tuple[Loop, Outcome] | None:
    """The fit to a sample, if there are many rows and the sample pins every coefficient down."""
    source = problem.source
    rows = min(source.census.n // _PILOT_SHARE, _PILOT_MOST)
    if problem.family.is_linear or source.census.n < _PILOT_FROM or rows < 20 * penalties.is_free().sum():
        return None
    sample = snapshot_of(source.sample(rows), source.census.types)
    small = Problem.prepare(problem.spec, replace(problem.response, n=rows), problem.family, sample)
    survey = small.survey(coordinates)
    try:
        with muted():
            loop = replace(_loop(small, coordinates, penalties, survey, criterion), tolerance=1e6)
            loop, outcome = _iterate(loop, survey)
    except (LinAlgError, DataError):
        return None
    return (loop, outcome) if outcome.converged and not is_running(small, survey, outcome.trial) else None


def _is_unresolved(chooser: Chooser, trial: Trial) -> bool:
    return bool(chooser.held_back(trial).any())


def _solution(loop: Loop, survey: Survey, outcome: Outcome) -> Solution:
    problem, coordinates, chooser = loop.problem, loop.coordinates, loop.chooser
    rho_hessian = reml_dispersion = None
    is_resolved = True
    if chooser.is_estimating and isinstance(chooser.criterion, REML):
        rho_hessian, reml_dispersion = (chooser.hessian(outcome.trial), chooser.criterion.dispersion(outcome.trial))
        if not is_running(problem, survey, outcome.trial) and _is_unresolved(chooser, outcome.trial):
            is_resolved = False
    if constraints := Constraints.of(problem.spec, coordinates):
        chooser.freeze()
        start = constraints.project(outcome.trial)
        outcome = replace(loop, project=constraints.project).run(
            problem.quadratic(coordinates, start.coefficients, start.model)
        )

    trial, converged = outcome.trial, outcome.converged
    separation = report_separation(problem, coordinates, survey, trial) if is_running(problem, survey, trial) else None
    raw_means = survey.raw_sums / survey.raw_sums[0] if separation is None else separation.raw_means
    if raw_means is None:
        raw_means, converged = survey.raw_sums / survey.raw_sums[0], False
    elif not converged:
        warn(
            f"The fit did not converge in {outcome.iterations} iterations, so its estimates are not the best ones. "
            "The optimum may lie where the mean leaves its range: try another link, or a simpler model."
        )

    if converged and not is_resolved:
        converged = False
        warn(
            "A variance is so many times the residual one that floating point cannot resolve it, and the estimates "
            "are not the best ones. If it is a random effect's, make the effect a fixed one."
        )

    model, covariance, influence = trial.model, trial.covariance, None
    if not problem.family.is_canonical:
        model = problem.quadratic(coordinates, trial.coefficients, model)
        covariance = invert(model.gram, trial.penalty)[0]
    if constraints:
        covariance = constraints.restricted(attempt(trial.model, trial.lam, chooser.penalties.matrix), covariance)
        influence = (model.gram @ covariance.whole()).T
    return Solution(
        problem.spec,
        problem.family,
        coordinates,
        trial.coefficients,
        covariance,
        model.gram,
        chooser.penalties,
        trial.lam,
        model.raw_gram.head[len(coordinates.extra) :, len(coordinates.extra) :],
        raw_means,
        model.score - model.gram @ (trial.coefficients - model.at),
        float(trial.deviance) if trial.deviance > 1e-280 else 0.0,
        converged,
        rho_hessian,
        reml_dispersion,
        influence,
        divergence=separation and separation.divergence,
    )
