"""Families for measurements: Gaussian, gamma and inverse Gaussian."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from gamlite.arrays import Array
from gamlite.families.base import Family, away_from_zero


@dataclass(frozen=True, kw_only=True)
class Gaussian(Family):
    name = "gaussian"
    kind = "family.gaussian"
    links = ("identity", "log", "inverse", "sqrt")
    canonical = "identity"
    range = (-np.inf, np.inf)
    is_normal = True

    def variance(self, mu: Array) -> Array:
        return np.ones(len(mu))

    def variance_slopes(self, mu: Array) -> tuple[Any, Any]:
        return 0.0, 0.0

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return np.square(y - mu)

    def draw(self, random: np.random.Generator, mu: Array, weights: Array, dispersion: Array) -> Array:
        return random.normal(mu, np.sqrt(dispersion / weights))

    def log_density(self, y: Array, mu: Array, weights: Array, dispersion: float) -> Array:
        return -0.5 * (np.log(2 * np.pi * dispersion / weights) + weights * (y - mu) ** 2 / dispersion)

    def distribution(self, y: Array, mu: Array, weights: Array, dispersion: Array) -> Array:
        return special.ndtr((y - mu) * np.sqrt(weights / dispersion))

    def log_likelihood(self, at: Callable[[float], float], deviance: float, n: int, total_weight: float) -> float:
        return at(deviance / n)

    def first_mean(self, y: Array, weights: Array, overall: float) -> Array:
        return y if self.is_least_squares else away_from_zero(y, overall)


@dataclass(frozen=True, kw_only=True)
class Gamma(Family):
    name = "gamma"
    kind = "family.gamma"
    links = ("inverse", "log", "identity", "sqrt")
    support = "positive. With exact zeros, the closest is family='tweedie', whose variance grows more slowly"

    def allows(self, y: Array) -> Array:
        return y > 0

    def variance(self, mu: Array) -> Array:
        return mu**2

    def variance_slopes(self, mu: Array) -> tuple[Any, Any]:
        return 2 * mu, 2.0

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        ratio = y / mu
        return 2 * (ratio - 1 - np.log(ratio))

    def first_mean(self, y: Array, weights: Array, overall: float) -> Array:
        return np.maximum(y, overall / 100)

    def draw(self, random: np.random.Generator, mu: Array, weights: Array, dispersion: Array) -> Array:
        return random.gamma(weights / dispersion, mu * dispersion / weights)

    def log_density(self, y: Array, mu: Array, weights: Array, dispersion: float) -> Array:
        shape = 1 / dispersion
        return weights * (shape * (np.log(shape * y / mu) - y / mu) - np.log(y) - special.gammaln(shape))

    def distribution(self, y: Array, mu: Array, weights: Array, dispersion: Array) -> Array:
        shape = weights / dispersion
        return special.gammainc(shape, shape * np.maximum(y, 0) / mu)

    def effective_rows(self, y: Array, weights: Array, dispersion: float) -> float:
        is_even = weights.min() == weights.max()
        shape = np.minimum((weights[:1] if is_even else weights) / dispersion, 1e8)
        return len(y) * np.mean(2 * shape * (np.log(shape) - special.digamma(shape)))


@dataclass(frozen=True, kw_only=True)
class InverseGaussian(Family):
    name = "inverse_gaussian"
    kind = "family.inverse_gaussian"
    links = ("inverse_squared", "inverse", "log", "identity")
    support = "positive"

    def allows(self, y: Array) -> Array:
        return y > 0

    def variance(self, mu: Array) -> Array:
        return mu**2 * mu

    def variance_slopes(self, mu: Array) -> tuple[Any, Any]:
        return 3 * mu**2, 6 * mu

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        # The deviance stays finite as μ grows, so the range must end before V(μ) overflows.
        return np.where((mu > 0) & (mu < 1e100), (y / mu - 1) ** 2 / y, np.nan)

    def first_mean(self, y: Array, weights: Array, overall: float) -> Array:
        return (y + overall) / 2

    def draw(self, random: np.random.Generator, mu: Array, weights: Array, dispersion: Array) -> Array:
        return random.wald(mu, weights / dispersion)

    def log_density(self, y: Array, mu: Array, weights: Array, dispersion: float) -> Array:
        return -0.5 * weights * (np.log(2 * np.pi * dispersion * y**3) + self.unit_deviance(y, mu) / dispersion)

    def distribution(self, y: Array, mu: Array, weights: Array, dispersion: Array) -> Array:
        shape, y = weights / dispersion, np.maximum(y, 1e-300)
        root = np.sqrt(shape / y)
        return special.ndtr(root * (y / mu - 1)) + np.exp(2 * shape / mu + special.log_ndtr(-root * (y / mu + 1)))
