"""The Tweedie family with a power between 1 and 2: a Poisson number of gamma amounts.

Its density is a series over that number j (Dunn and Smyth 2005, *Series evaluation of Tweedie exponential
dispersion model densities*). At μ = y, term j is the Poisson probability of j at mean
λ = y^(2-p) / (φ (2-p)), times a gamma density of shape jα, where α = (2-p) / (p-1).
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import special

from gamlite.arrays import Array, kernel
from gamlite.families.base import Family, maximised, where_positive
from gamlite.state import Record, State

# Beyond this λ, the saddlepoint approximation with one correction is exact to rounding.
_LARGEST_SERIES = 20_000
# Beyond this λ, the gamma distribution of the same mean and variance is nearer than the series' rounding.
_GAMMA_LIKE = 1e8


@dataclass(frozen=True)
class Tweedie(Family):
    """Amounts that are positive or exactly zero, with variance proportional to μ^power.

    Parameters
    ----------
    power : float
        Between 1 and 2. To estimate it, write `family="tweedie"`.
    link : str, optional
        "log", "identity", "sqrt" or "inverse".

    Examples
    --------
    >>> wage = gl.load_dataset("Wage")
    >>> fit = gl.glm("wage ~ age", wage, family=gl.Tweedie(1.5))
    >>> print(fit.family)
    tweedie (power = 1.5)
    """

    name = "tweedie"
    kind = "family.tweedie"
    links = ("log", "identity", "sqrt", "inverse")
    support = "zero or more"

    power: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.power, Real) and 1 < self.power < 2):
            raise ValueError(
                f"power={self.power!r} must lie between 1 and 2. Those two are 'quasipoisson' and 'gamma'."
            )

    def __str__(self) -> str:
        return f"{self.name} (power = {self.power:g})"

    def comparable_form(self) -> Hashable:
        return self.name, self.link, self.power

    def state(self) -> State:
        return {"link": self.link, "power": self.power}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        return cls(saved.take("power", float), link=saved.take("link", str))

    def allows(self, y: Array) -> Array:
        return y >= 0

    def variance(self, mu: Array) -> Array:
        return mu**self.power

    def variance_slopes(self, mu: Array) -> tuple[Any, Any]:
        first = self.power * mu ** (self.power - 1)
        return first, (self.power - 1) * first / mu

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        p, level = self.power, mu ** (1 - self.power)
        saturated = np.maximum(y, 1e-300) ** (1 - p) * y / ((1 - p) * (2 - p))
        return where_positive(mu, np.maximum(2 * (saturated - level * (y / (1 - p) - mu / (2 - p))), 0))

    def first_mean(self, y: Array, weights: Array, overall: float) -> Array:
        return (y + overall) / 2

    @property
    def _gamma_shape(self) -> float:
        """α, of each amount."""
        return (2 - self.power) / (self.power - 1)

    def _series(self, rates: Array) -> tuple[Array, Array]:
        """For each λ: log of y times the saturated density, and twice its derivative in log λ."""
        shape = self._gamma_shape
        short = np.minimum(rates, _LARGEST_SERIES)
        largest = short.max(initial=1)
        j = np.arange(1.0, largest + 10 * np.sqrt(largest) + 40)
        log_sums, means = np.empty(len(rates)), np.empty(len(rates))
        _sum_series(short, shape, special.gammaln(j + 1) + special.gammaln(j * shape), log_sums, means)
        logs, slopes = log_sums - (1 + shape) * short, 2 * (1 + shape) * (means - short)
        # Further out, both approach their limits as 1/λ.
        excess = (slopes - 1) * short / rates
        return logs + (np.log(rates / short) + slopes - 1 - excess) / 2, 1 + excess

    def _rates(self, mu: Array, dispersion: Any) -> Array:
        return mu ** (2 - self.power) / (dispersion * (2 - self.power))

    def effective_rows(self, y: Array, weights: Array, dispersion: float) -> float:
        return self._series(self._rates(y[y > 0], dispersion / weights[y > 0]))[1].sum()

    def draw(self, random: np.random.Generator, mu: Array, weights: Array, dispersion: Array) -> Array:
        rates, shape = self._rates(mu, dispersion / weights), self._gamma_shape
        return random.gamma(shape * random.poisson(rates), mu / (rates * shape))

    def log_density(self, y: Array, mu: Array, weights: Array, dispersion: float) -> Array:
        return weights * self.log_density_by_precision(y, mu, np.ones(len(y)), dispersion)

    def log_density_by_precision(self, y: Array, mu: Array, weights: Array, dispersion: float) -> Array:
        out = -weights * self.unit_deviance(y, mu) / (2 * dispersion)
        is_positive = y * weights > 0
        amounts = y[is_positive]
        out[is_positive] += self._series(self._rates(amounts, dispersion / weights[is_positive]))[0] - np.log(amounts)
        return out

    def log_likelihood(self, at: Callable[[float], float], deviance: float, n: int, total_weight: float) -> float:
        """At the best dispersion, as the mean deviance is far from that where many responses are zero."""
        return maximised(at, deviance / total_weight)

    def distribution(self, y: Array, mu: Array, weights: Array, dispersion: Array) -> Array:
        shape = self._gamma_shape
        rates = self._rates(mu, dispersion / weights)
        precision = weights * mu ** (2 - self.power) / dispersion
        limit = special.gammainc(precision, precision * np.maximum(y, 0) / mu)
        is_limit = rates > _GAMMA_LIKE
        rates = np.where(is_limit, 1.0, rates)
        scaled = np.maximum(y, 0) * rates * shape / mu
        # Where λ is large the terms change slowly, and every few of them stand for their neighbours.
        stride = np.maximum(np.floor(np.sqrt(rates / (1 + shape)) / 1.5), 1)
        j = np.maximum(np.floor(rates - 7 * np.sqrt(rates)), 1)
        out = np.exp(-rates)
        while (j < rates + 7 * np.sqrt(rates) + 8).any():
            chance = np.exp(j * np.log(rates) - rates - special.gammaln(j + 1))
            out = out + stride * chance * special.gammainc(j * shape, scaled)
            j = j + stride
        return np.where(y < 0, 0.0, np.where(is_limit, limit, out))


@kernel
def _sum_series(rates: Array, shape: float, log_divisors: Array, log_sums: Array, means: Array) -> None:
    """Sum z^j / (j! Γ(jα)), z = λ (λα)^α, outwards from near its largest term; and find the mean j."""
    for i in range(len(rates)):
        log_z = math.log(rates[i]) + shape * math.log(rates[i] * shape)
        peak = max(int(rates[i] + 0.5), 1)
        log_peak = peak * log_z - log_divisors[peak - 1]
        total, moment = 1.0, float(peak)
        for step in (1, -1):
            j, term = peak + step, 1.0
            while 1 <= j <= len(log_divisors) and term > 1e-16 * total:
                term = math.exp(j * log_z - log_divisors[j - 1] - log_peak)
                total, moment, j = total + term, moment + j * term, j + step
        log_sums[i], means[i] = log_peak + math.log(total), moment / total
