"""What the engine asks of a family, and the derivatives that all families share.

With r = μ'/V(μ), a row of prior weight w has score w (y - μ) r and expected information w μ' r.
The observed information is w μ' r - w (y - μ) r'. A canonical link has r = 1.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gamlite.arrays import Array
from gamlite.errors import check_choice
from gamlite.families.links import LINKS, Link


class Moments(NamedTuple):
    """By row, at unit weight and dispersion: y - μ, V(μ) and the deviance."""

    residual: Array
    variance: Array
    deviance: Array


class Working(NamedTuple):
    """By row, at the prior weights: the deviance, the score, the working weight and its derivative in η."""

    deviance: Array
    score: Array
    weight: Array
    weight_slope: Array | None = None


@dataclass(frozen=True, kw_only=True)
class Family(ABC):
    """A response distribution with its link. `links` lists the usual one first."""

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]
    canonical: ClassVar[str | None] = None
    estimates_dispersion: ClassVar[bool] = True
    # The values that a response may take, and how to say so.
    range: ClassVar[tuple[float, float]] = (0, np.inf)
    support: ClassVar[str] = "any number"
    # Whether new responses are predicted as counts, and whether the fitted ones should be.
    is_discrete: ClassVar[bool] = False
    wants_whole_numbers: ClassVar[bool] = False

    link: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "link", self.link or self.links[0])
        check_choice(f"For the {self.name} family, link", self.link, self.links)

    def __str__(self) -> str:
        return self.name

    @property
    def functions(self) -> Link:
        return LINKS[self.link]

    @property
    def is_canonical(self) -> bool:
        return self.link == self.canonical

    @property
    def is_linear(self) -> bool:
        """Whether the deviance is quadratic in the coefficients, so that the weights never change."""
        return self.link == self.canonical == "identity"

    @property
    def extra_parameters(self) -> int:
        """Those that AIC counts beside the coefficients."""
        return int(self.estimates_dispersion)

    @abstractmethod
    def variance(self, mu: Array) -> Array: ...

    @abstractmethod
    def variance_slopes(self, mu: Array) -> tuple[Any, Any]:
        """V' and V''."""

    @abstractmethod
    def unit_deviance(self, y: Array, mu: Array) -> Array:
        """NaN where μ is outside the family's range."""

    @abstractmethod
    def log_density(self, y: Array, mu: Array, weights: Array, dispersion: float) -> Array:
        """By row, with weights read as R's `logLik` reads them."""

    @abstractmethod
    def distribution(self, y: Array, mu: Array, weights: Array, dispersion: Array) -> Array:
        """P(Y <= y) for a response of mean μ and variance dispersion · V(μ) / weight."""

    def log_likelihood(self, at: Callable[[float], float], deviance: float, n: int, total_weight: float) -> float:
        """Given its value `at` any dispersion. R's glm takes the mean deviance for that."""
        return at(deviance / total_weight)

    def widened(self, mu: Array, weights: Array, dispersion: float, mean_variance: Array) -> Array:
        """The dispersion of a new response about an estimated mean that has this variance."""
        return dispersion + weights * mean_variance / self.variance(mu)

    def allows(self, y: Array) -> Array:
        return np.ones(len(y), bool)

    def first_mean(self, y: Array, weights: Array, overall: float) -> Array:
        """A mean for each row to start from: near the response, and inside the range."""
        return y

    def effective_rows(self, y: Array, weights: Array, dispersion: float) -> float:
        """-2 times the derivative of the saturated log-likelihood in the log dispersion."""
        return len(y)

    def mean(self, eta: Array) -> Array:
        return self.functions.mean(self.functions.clipped(eta))

    def moments(self, y: Array, eta: Array, mu: Array) -> Moments:
        return Moments(y - mu, self.variance(mu), self.unit_deviance(y, mu))

    def working(
        self, y: Array, eta: Array, weights: Array | None, observed: bool = False, slope: bool = False
    ) -> Working:
        """`observed` asks for Newton's weights in place of Fisher's, and `slope` for their derivative."""
        link = self.functions
        eta = link.clipped(eta)
        mu = link.mean(eta)
        residual, variance, deviance = self.moments(y, eta, mu)
        if self.is_canonical:
            rows = Working(deviance, residual, variance, variance * self.variance_slopes(mu)[0] if slope else None)
        else:
            rows = Working(deviance, *self._derivatives(eta, mu, residual, variance, observed, slope))
        return rows if weights is None else Working(*(None if row is None else row * weights for row in rows))  # type: ignore[arg-type]

    def _derivatives(
        self, eta: Array, mu: Array, residual: Array, variance: Array, observed: bool, slope: bool
    ) -> tuple[Array, Array, Array | None]:
        link = self.functions
        rise = link.slope(eta, mu)
        ratio = rise / variance
        score, fisher = residual * ratio, rise * ratio
        if not (observed or slope):
            return score, fisher, None
        first, second = self.variance_slopes(mu)
        bend, swell = link.bend(eta, mu), first * ratio
        growth = bend - swell  # r'/r
        if not observed:
            return score, fisher, fisher * (bend + growth)
        weight = fisher - score * growth
        if not slope:
            return score, weight, None
        growth_slope = link.bend_slope(eta, mu) - second * fisher - swell * growth
        return score, weight, fisher * (bend + 2 * growth) - score * (growth**2 + growth_slope)


def y_log_ratio(y: Array, excess: Array, mu: Array) -> Array:
    """y log(y/μ), given y - μ: zero at y = 0, and accurate where the two are close."""
    return y * np.log1p(np.maximum(excess / mu, -1 + 2**-53))


def where_positive(mu: Array, values: Array) -> Array:
    return values if mu.min(initial=1) > 0 else np.where(mu > 0, values, np.nan)
