"""A quantile by the smoothed loss, whose bandwidth and scale are set from the fit's own residuals.

With the density f of the residuals at the quantile, the natural length is L = τ(1 - τ) / f. Rounding the loss over h
biases the fit by about h² / L, so h is a share of L that falls as the information for each edf grows. The scale makes
the covariance that REML assumes, V = (H + S)⁻¹, agree on average with the sandwich: tr(VM) = tr(VH), for the curvature
H and the scores' covariance M. Both follow Fasiolo, Wood, Zaffran, Nedellec and Goude (2021) in aim. Here they are
found by iteration, from a wide bandwidth that makes the first fit easy.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.engine.coordinates import Coordinates
from gamlite.engine.objective import Batch, Objective
from gamlite.engine.problem import Estimate, Problem
from gamlite.engine.rank import Identified
from gamlite.engine.solve import solve
from gamlite.families.check_loss import CheckLoss
from gamlite.linalg.gram import Gram
from gamlite.runtime import muted, warn

# The quantiles of so many residuals give L to a few percent.
_SAMPLE_ROWS = 20_000
# L is taken from at least so many rows to each side, as the fit draws the nearest ones to itself.
_LEAST_ROWS = 10
# h / L where each edf has a unit of information. The bias is then a third of a standard error or less.
_BANDWIDTH = 0.5
# A change in the bandwidth or scale by less than this factor moves the fit by a small share of its error.
_SETTLED = 1.15
# Ties or an exact fit would take L to zero. Each round divides it by 3 or more while it is far too large.
_MOST_ROUNDS = 8


def solve_smoothly(problem: Problem, identified: Identified, family: CheckLoss) -> tuple[Estimate, CheckLoss]:
    """A family that is held is only taken up at the end, as from afar its loss is all but a corner."""
    objective, coordinates = problem.objective, identified.coordinates
    sample = objective.sample(_SAMPLE_ROWS) if objective.n > _SAMPLE_ROWS else objective
    raw = coordinates.raw(_constant_guess(sample, coordinates, family))
    length = _length(sample, coordinates, raw, family.probability)
    trial = replace(family, bandwidth=length * _share(family, objective.n, coordinates.size), scale=length)
    for _ in range(_MOST_ROUNDS):
        with muted() as notes:
            estimate = _solved(problem, coordinates, trial, raw)
        fitted, raw = trial, estimate.coordinates.raw(estimate.coefficients)
        edf = coordinates.size - estimate.penalty @ estimate.covariance.diagonal()
        own = _length(sample, coordinates, raw, family.probability)
        bandwidth = own * _share(family, objective.n, edf)
        scale = own if own < length / 2 else _calibrated_scale(sample, estimate, fitted)
        trial, length = replace(family, bandwidth=bandwidth, scale=scale), own
        if np.abs(np.log([bandwidth / fitted.bandwidth, scale / fitted.scale])).max() < np.log(_SETTLED):
            break
    if not family.is_estimated:
        with muted() as notes:
            estimate, fitted = _solved(problem, coordinates, family, raw), family
    for note in notes:
        warn(note)
    return _with_sandwich(objective, estimate, fitted, length), fitted


def _with_sandwich(objective: Objective, estimate: Estimate, family: CheckLoss, length: float) -> Estimate:
    """A row of high leverage draws the fit to itself, where the loss curves most. So in H it has its own bandwidth."""
    coordinates, penalty = estimate.coordinates, estimate.penalty
    meat = objective.total(
        coordinates, lambda batch: batch.rows.gram(family.score_variance * batch.full_weights() ** 2)
    )
    meat = meat.transformed(coordinates.to_raw)
    if estimate.edf_matrix is not None:
        return replace(estimate, meat=meat)
    raw = coordinates.raw(estimate.coefficients)
    matrix = coordinates.raw_covariance(meat, meat.factor(penalty).covariance)

    def curvatures(batch: Batch) -> Gram:
        # The variance of the row's fitted value, over L².
        shares = batch.rows.quadratic_forms(matrix).clip(0) / length**2
        bandwidths = np.maximum(family.bandwidth, length * np.maximum(_BANDWIDTH * np.cbrt(shares), shares))
        return batch.rows.gram(batch.full_weights() * family.curvature(batch.y - batch.eta(raw), bandwidths))

    gram = objective.total(coordinates, curvatures).transformed(coordinates.to_raw)
    return replace(estimate, gram=gram, covariance=gram.factor(penalty).covariance, meat=meat)


def _constant_guess(sample: Objective, coordinates: Coordinates, family: CheckLoss) -> Array:
    """The working coefficients of the best constant, if there is an intercept."""
    guess = np.zeros(coordinates.size)
    if sample.has_intercept:
        guess[0] = _residual_quantiles(sample, coordinates, coordinates.raw(guess), family.probability)
    return guess


def _solved(problem: Problem, coordinates: Coordinates, family: CheckLoss, raw: Array) -> Estimate:
    start = coordinates.without_extra(raw)
    objective = replace(problem.objective, likelihood=family, start=start)

    def sample(rows: int) -> Objective:
        return replace(problem.objective.sample(rows), likelihood=family, start=start)

    problem_now = replace(problem, objective=replace(objective, sample=sample))
    initial = objective.initial_pass(coordinates)
    # The first step is from the last fit, which no constant comes near.
    return solve(problem_now, Identified(coordinates, initial._replace(constant_deviance=np.inf)))[0]


def _share(family: CheckLoss, n: int, edf: float) -> float:
    return _BANDWIDTH * (max(edf, 1) / (n * family.probability * (1 - family.probability))) ** (1 / 3)


def _residual_quantiles(sample: Objective, coordinates: Coordinates, raw: Array, probabilities: Any) -> Array:
    parts = sample.total(coordinates, lambda batch: [np.array([batch.y - batch.eta(raw), batch.full_weights()])])
    residuals, weights = np.concatenate(parts, axis=1)
    order = np.argsort(residuals)
    shares = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
    return np.interp(probabilities, shares, residuals[order])


def _length(sample: Objective, coordinates: Coordinates, raw: Array, probability: float) -> float:
    """L, from the residuals' quantiles half way to the nearer end; or where those are tied, from wider ones."""
    reaches = max(min(probability, 1 - probability) / 2, _LEAST_ROWS / sample.n) * 2.0 ** np.arange(12)
    ends = (probability + np.outer([-1, 1], reaches)).clip(0, 1)
    lower, upper = _residual_quantiles(sample, coordinates, raw, ends)
    sparsities = (upper - lower) / (ends[1] - ends[0])
    rounding = 1e-10 * (abs(sample.mean) or 1)
    return probability * (1 - probability) * float(next((each for each in sparsities if each > rounding), rounding))


def _calibrated_scale(sample: Objective, estimate: Estimate, family: CheckLoss) -> float:
    coordinates = estimate.coordinates
    raw = coordinates.raw(estimate.coefficients)
    matrix = coordinates.raw_covariance(estimate.gram, estimate.covariance)

    def traces(batch: Batch) -> Array:
        curvature = family.working(batch.y, batch.eta(raw), batch.weights, observed=True).weight
        score_variance = family.score_variance * batch.full_weights() ** 2
        return np.array([score_variance, curvature]) @ batch.rows.quadratic_forms(matrix)

    of_scores, of_curvature = sample.total(coordinates, traces)
    return family.scale * float(of_scores / of_curvature)
