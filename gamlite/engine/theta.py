"""The negative binomial's theta: by maximum likelihood, or by REML where smoothness is estimated.

Theta and the coefficients are nearly orthogonal, so fitting each in turn converges in a few rounds.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from gamlite.engine.irls import Loop, Outcome
from gamlite.engine.problem import Batch
from gamlite.families.counts import NegativeBinomial
from gamlite.runtime import warn

_MOST_ROUNDS = 50
_LONGEST_STEP = 3.0
_NUDGE = 1e-4
# Beyond this many times the mean count, the variance is Poisson's.
_POISSON_LIKE = 1e6


def estimate_theta(loop: Loop, outcome: Outcome) -> tuple[Loop, Outcome]:
    """Newton's method in log theta, within a reach that halves whenever it turns back."""
    reach, last = _LONGEST_STEP, 0.0
    most = np.log(_POISSON_LIKE * max(loop.problem.response.mean, 1))
    for _ in range(_MOST_ROUNDS):
        family = loop.problem.family
        assert isinstance(family, NegativeBinomial)
        position = np.log(family.theta)
        gradient, curvature = _derivatives(loop, outcome, family)
        step = gradient / abs(curvature)
        reach = abs(last) / 2 if step * last < 0 else min(1.5 * reach, _LONGEST_STEP)
        # Towards Poisson the likelihood levels off like 1/theta, where Newton's steps would be 1 for ever.
        last = step = reach if step > 0.9 else float(np.clip(step, -reach, reach))
        if abs(step) < 1e-6:
            return loop, outcome
        if position >= most - 1e-9 and step > 0:
            warn("The counts vary no more than Poisson counts do, so theta has no finite estimate. Use 'poisson'.")
            return loop, outcome
        family = replace(family, theta=float(np.exp(min(position + step, most))))
        loop = replace(loop, problem=loop.problem.with_family(family))
        trial = outcome.trial
        outcome = loop.run(loop.problem.quadratic(loop.coordinates, trial.coefficients, trial.model))
    return loop, outcome._replace(converged=False)


def _derivatives(loop: Loop, outcome: Outcome, family: NegativeBinomial) -> tuple[float, float]:
    """The first two derivatives of the log-likelihood in log theta. REML's adjustment enters the first."""
    coordinates, trial, theta = loop.coordinates, outcome.trial, family.theta
    raw = coordinates.raw(trial.coefficients)
    is_restricted = loop.chooser.is_estimating
    covariance = coordinates.raw_matrix(trial.covariance.bordered()) if is_restricted else None
    above = replace(family, theta=theta * np.exp(_NUDGE))

    def sums(batch: Batch) -> tuple[Any, ...]:
        y, prior, eta = batch.y, batch.full_weights(), batch.eta(raw)
        mu = family.mean(eta)
        codes, counts = pd.factorize(y)
        weights = np.bincount(codes, prior)
        first = weights @ (special.digamma(counts + theta) - special.digamma(theta))
        first += prior @ ((mu - y) / (mu + theta) - np.log1p(mu / theta))
        second = weights @ (special.zeta(2, counts + theta) - special.zeta(2, theta))
        second += prior @ (mu / (theta * (mu + theta)) - (mu - y) / (mu + theta) ** 2)
        if covariance is None:
            return first, second, None, None, None
        here, there = family.working(y, eta, prior, True, True), above.working(y, eta, prior, True)
        variance = batch.rows.quadratic_forms(covariance)
        vectors = np.array([here.weight_slope * variance, there.score - here.score])
        return first, second, (there.weight - here.weight) @ variance, *batch.rows.transpose_times(vectors)

    first, second, direct, drift, push = loop.problem.total(coordinates, sums)
    gradient, curvature = theta * first, theta * first + theta**2 * second
    if is_restricted:
        indirect = coordinates.gather(drift) @ (trial.covariance @ coordinates.gather(push))
        gradient -= (direct + indirect) / (2 * _NUDGE)
    return gradient, curvature
