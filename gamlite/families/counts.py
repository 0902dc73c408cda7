"""Families for counts: Poisson, quasi-Poisson and negative binomial."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import special

from gamlite.arrays import Array
from gamlite.families.base import Estimated, Family, where_positive, y_log_ratio
from gamlite.state import Record, State

# Where theta starts: clear overdispersion, from which either end is a few steps away.
_FIRST_THETA = 2.0
# With theta beyond this many times the mean count, the variance is Poisson's.
_POISSON_LIKE = 1e6


@dataclass(frozen=True, kw_only=True)
class Poisson(Family):
    name = "poisson"
    kind = "family.poisson"
    links = ("log", "identity", "sqrt")
    canonical: ClassVar[str | None] = "log"
    estimates_dispersion = False
    support = "zero or more"
    is_discrete = wants_whole_numbers = True
    overdispersion_remedy = "family='negative_binomial' or 'quasipoisson'"

    def allows(self, y: Array) -> Array:
        return y >= 0

    def variance(self, mu: Array) -> Array:
        return mu

    def variance_slopes(self, mu: Array) -> tuple[Any, Any]:
        return 1.0, 0.0

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        excess = y - mu
        return where_positive(mu, 2 * (y_log_ratio(y, excess, mu) - excess))

    def first_mean(self, y: Array, weights: Array, overall: float) -> Array:
        return y + min(overall, 1) / 2

    def draw(self, random: np.random.Generator, mu: Array, weights: Array, dispersion: Array) -> Array:
        return random.poisson(mu)

    def log_density(self, y: Array, mu: Array, weights: Array, dispersion: float) -> Array:
        return weights * (special.xlogy(y, mu) - mu - special.gammaln(y + 1))

    def distribution(self, y: Array, mu: Array, weights: Array, dispersion: Array) -> Array:
        """A negative binomial with this mean and variance; below Poisson's variance, a scaled Poisson."""
        count, mean = np.floor(y * weights + 1e-9), mu * weights
        ratio = dispersion * self.variance(mu) / mu
        wide = special.betainc(mean / np.maximum(ratio - 1, 1e-9), np.maximum(count, 0) + 1, 1 / np.maximum(ratio, 1))
        narrow = special.gammaincc((np.maximum(count, 0) + 0.5) / ratio + 0.5, mean / ratio)
        return np.where(count < 0, 0.0, np.where(ratio > 1 + 1e-6, wide, narrow))


@dataclass(frozen=True, kw_only=True)
class QuasiPoisson(Poisson):
    name = "quasipoisson"
    kind = "family.quasipoisson"
    estimates_dispersion = True
    wants_whole_numbers = False

    def first_mean(self, y: Array, weights: Array, overall: float) -> Array:
        return y + overall / 10

    def draw(self, random: np.random.Generator, mu: Array, weights: Array, dispersion: Array) -> Array:
        return Family.draw(self, random, mu, weights, dispersion)

    def log_density(self, y: Array, mu: Array, weights: Array, dispersion: float) -> Array:
        return np.full(len(y), np.nan)


@dataclass(frozen=True, kw_only=True)
class NegativeBinomial(Poisson):
    """Counts with variance μ + μ²/theta.

    Parameters
    ----------
    theta : float, optional
        A known shape. By default it is estimated, and found as `fit.family.theta`.
    link : str, optional
        "log", "identity" or "sqrt".

    Examples
    --------
    >>> fit = gl.glm("bikers ~ temp", gl.load_dataset("Bikeshare"), family=gl.NegativeBinomial(theta=2))
    >>> print(fit.family)
    negative_binomial (theta = 2)
    """

    name = "negative_binomial"
    kind = "family.negative_binomial"
    canonical = None
    overdispersion_remedy = ""
    limit_warning = "The counts vary no more than Poisson counts do, so theta has no finite estimate. Use 'poisson'."

    theta: float = np.nan
    theta_is_estimated: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.theta, Real) or self.theta <= 0 or np.isinf(self.theta):
            raise ValueError(f"theta={self.theta!r} must be a positive number.")
        if np.isnan(self.theta):
            object.__setattr__(self, "theta_is_estimated", True)

    def __str__(self) -> str:
        return f"{self.name} (theta = {self.theta:.4g})"

    @property
    def extra(self) -> Array:
        """log theta."""
        return np.log([self.theta] if self.theta_is_estimated else [])

    @property
    def shape(self) -> dict[str, float]:
        return {"theta": self.theta}

    def estimated(self) -> list[Estimated]:
        return [Estimated("theta", self.theta, self.theta)] if self.theta_is_estimated else []

    def comparable_form(self) -> Hashable:
        """The Poisson is its limit."""
        return Poisson.name, self.link

    def started(self) -> Self:
        return replace(self, theta=_FIRST_THETA) if np.isnan(self.theta) else self

    def with_extra(self, values: Array) -> Self:
        return replace(self, theta=float(np.exp(values[0])))

    def with_extra_held(self) -> Self:
        return replace(self, theta_is_estimated=False)

    def extra_limits(self, mean: float) -> Array:
        return np.log([_POISSON_LIKE * max(mean, 1)])

    def extra_derivatives(self, y: Array, eta: Array, weights: Array) -> tuple[Array, Array]:
        theta, mu = self.theta, self.mean(eta)
        # The special functions are slow, and counts repeat.
        codes, counts = pd.factorize(y)
        by_count = np.bincount(codes, weights)
        first = by_count @ (special.digamma(counts + theta) - special.digamma(theta))
        first += weights @ ((mu - y) / (mu + theta) - np.log1p(mu / theta))
        second = by_count @ (special.zeta(2, counts + theta) - special.zeta(2, theta))
        second += weights @ (mu / (theta * (mu + theta)) - (mu - y) / (mu + theta) ** 2)
        return np.array([theta * first]), np.array([[theta * first + theta**2 * second]])

    def state(self) -> State:
        return {"link": self.link, "theta": self.theta, "is_estimated": self.theta_is_estimated}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        theta, is_estimated = saved.take("theta", float), saved.take("is_estimated", bool)
        return cls(link=saved.take("link", str), theta=theta, theta_is_estimated=is_estimated)

    def variance(self, mu: Array) -> Array:
        return mu + mu**2 / self.theta

    def variance_slopes(self, mu: Array) -> tuple[Any, Any]:
        return 1 + 2 * mu / self.theta, 2 / self.theta

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        excess = y - mu
        shifted = y_log_ratio(y + self.theta, excess, mu + self.theta)
        return where_positive(mu, 2 * (y_log_ratio(y, excess, mu) - shifted))

    def draw(self, random: np.random.Generator, mu: Array, weights: Array, dispersion: Array) -> Array:
        excess = np.maximum(dispersion * mu / self.theta + (dispersion - 1), 1e-12)
        return random.poisson(random.gamma(mu / excess, excess))

    def log_density(self, y: Array, mu: Array, weights: Array, dispersion: float) -> Array:
        theta = self.theta
        ways = -special.betaln(theta, y + 1) - np.log(theta + y)
        return weights * (ways - theta * np.log1p(mu / theta) + special.xlogy(y, mu / (mu + theta)))
