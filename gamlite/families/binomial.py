"""Families for proportions. The response is the share of successes, and the weight counts trials."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from gamlite.arrays import EPSILON, Array
from gamlite.families.base import Family, Moments, where_positive, y_log_ratio


@dataclass(frozen=True, kw_only=True)
class Binomial(Family):
    name = "binomial"
    kind = "family.binomial"
    links = ("logit", "probit", "cloglog", "cauchit", "log", "identity")
    canonical = "logit"
    estimates_dispersion = False
    range = (0, 1)
    support = "between 0 and 1. For counts out of trials, write cbind(successes, failures)"
    is_share = is_discrete = wants_whole_numbers = True
    overdispersion_remedy = "family='quasibinomial'"

    def allows(self, y: Array) -> Array:
        return (y >= 0) & (y <= 1)

    def variance(self, mu: Array) -> Array:
        return mu * (1 - mu)

    def variance_slopes(self, mu: Array) -> tuple[Any, Any]:
        return 1 - 2 * mu, -2.0

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return _moments(y, mu, 1 - mu).deviance

    def moments(self, y: Array, eta: Array, mu: Array) -> Moments:
        moments = _moments(y, mu, self.functions.one_minus_mu(eta, mu))
        if not self.functions.is_probability:
            return moments._replace(deviance=where_positive(moments.variance, moments.deviance))
        return moments

    def first_mean(self, y: Array, weights: Array, overall: float) -> Array:
        # A lone outcome says little, and the overall share is the better guess.
        trials = np.clip(weights - 1, 0, 1e6)
        return (y * trials + overall) / (trials + 1)

    def draw(self, random: np.random.Generator, mu: Array, weights: Array, dispersion: Array) -> Array:
        trials = np.round(weights).astype(np.int64)
        if not np.allclose(trials, weights):
            raise ValueError("Binomial weights count trials, so they must be whole numbers to simulate from.")
        return random.binomial(trials, mu) / trials

    def log_density(self, y: Array, mu: Array, weights: Array, dispersion: float) -> Array:
        trials, successes = np.round(weights), np.round(weights * y)
        failures = trials - successes
        ways = 0.0 if trials.max() <= 1 else -special.betaln(successes + 1, failures + 1) - np.log1p(trials)
        # A mean that has rounded to 1 would make one failure infinitely unlikely.
        return ways + special.xlogy(successes, mu) + special.xlog1py(failures, -np.minimum(mu, 1 - EPSILON))

    def distribution(self, y: Array, mu: Array, weights: Array, dispersion: Array) -> Array:
        successes = np.floor(y * weights + 1e-9)
        # Extra dispersion acts as fewer trials would.
        above, below = (weights - successes - 0.5) / dispersion + 0.5, (successes + 0.5) / dispersion + 0.5
        inside = special.betainc(np.maximum(above, 1e-9), np.maximum(below, 1e-9), 1 - mu)
        return np.where(successes < 0, 0.0, np.where(successes >= weights, 1.0, inside))

    def widened(self, mu: Array, weights: Array, dispersion: Array, mean_variance: Array) -> Array:
        # One trial has the variance μ(1 - μ), however uncertain μ is.
        return super().widened(mu, weights - 1 if self.is_discrete else weights, dispersion, mean_variance)


def _moments(y: Array, mu: Array, one_minus_mu: Array) -> Moments:
    """Using both μ and 1 - μ keeps full precision in both tails."""
    failure = 1 - y
    residual = y * one_minus_mu - failure * mu
    if y @ failure == 0:
        return Moments(residual, mu * one_minus_mu, -2 * np.log(y * mu + failure * one_minus_mu))
    deviance = 2 * (y_log_ratio(y, residual, mu) + y_log_ratio(failure, -residual, one_minus_mu))
    return Moments(residual, mu * one_minus_mu, deviance)


@dataclass(frozen=True, kw_only=True)
class QuasiBinomial(Binomial):
    name = "quasibinomial"
    kind = "family.quasibinomial"
    estimates_dispersion = True
    is_discrete = wants_whole_numbers = False

    def draw(self, random: np.random.Generator, mu: Array, weights: Array, dispersion: Array) -> Array:
        return Family.draw(self, random, mu, weights, dispersion)

    def log_density(self, y: Array, mu: Array, weights: Array, dispersion: float) -> Array:
        return np.full(len(y), np.nan)

    def distribution(self, y: Array, mu: Array, weights: Array, dispersion: Array) -> Array:
        """The beta distribution with this mean and variance, or as near as its range allows."""
        precision = np.maximum(weights / dispersion - 1, 1e-6)
        return special.betainc(mu * precision, (1 - mu) * precision, np.clip(y, 0, 1))


@dataclass(frozen=True, kw_only=True)
class WeightedBinomial(Binomial):
    """scikit-learn's weights count rows, in fractions too.

    Separated classes have no optimum, so a weight of 2 equals a repeated row only from the same start.
    """

    kind = "family.weighted_binomial"
    wants_whole_numbers = False

    def first_mean(self, y: Array, weights: Array, overall: float) -> Array:
        return np.full(len(y), overall)
