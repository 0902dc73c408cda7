"""Beta regression for shares (Ferrari and Cribari-Neto 2004): shapes μφ and (1 - μ)φ, for a precision φ.

A row's score in μ is φ (logit y - ψ(μφ) + ψ((1 - μ)φ)), and its information is φ² (ψ'(μφ) + ψ'((1 - μ)φ)).
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from gamlite.arrays import Array
from gamlite.families.base import Estimated, GeneralFamily, Moments
from gamlite.families.likelihood import Working
from gamlite.families.stirling import trigamma
from gamlite.state import Record, State

# Where the precision starts, and where the differences of log-gamma functions have few digits left.
_FIRST_PRECISION, _MOST_PRECISION = 10.0, 1e9
# Below this, the information of a shape overflows.
_LEAST_SHAPE = 1e-100


@dataclass(frozen=True, kw_only=True)
class Beta(GeneralFamily):
    """Shares strictly between 0 and 1, with variance μ(1 - μ) / (1 + precision)."""

    name = "beta"
    kind = "family.beta"
    links = ("logit", "probit", "cloglog", "cauchit")
    range = (0, 1)
    support = (
        "strictly between 0 and 1. Divide percentages by 100. For shares of exactly 0 or 1, use "
        "family='quasibinomial', or move all n shares inwards by (y * (n - 1) + 0.5) / n"
    )
    limit_warning = "The shares are fitted almost exactly, so the precision has no finite estimate."
    has_orthogonal_extra = False

    precision: float = _FIRST_PRECISION

    @property
    def shape(self) -> dict[str, float]:
        return {"precision": self.precision}

    @property
    def extra(self) -> Array:
        """log precision."""
        return np.log([self.precision] if self.is_estimated else [])

    def with_extra(self, values: Array) -> Self:
        return replace(self, precision=float(np.exp(values[0])))

    def extra_limits(self, mean: float) -> Array:
        return np.log([_MOST_PRECISION])

    def estimated(self) -> list[Estimated]:
        return [Estimated("precision", self.precision, self.precision)] if self.is_estimated else []

    def _means(self, eta: Array) -> tuple[Array, Array, Array]:
        """μ, 1 - μ and μ'."""
        link, eta = self.functions, self.functions.clipped(eta)
        mu = link.mean(eta)
        return mu, link.one_minus_mu(eta, mu), link.mu_eta(eta, mu)

    def extra_derivatives(self, y: Array, eta: Array, weights: Array) -> tuple[Array, Array]:
        phi = self.precision
        mu, one_minus_mu, _ = self._means(eta)
        a, b = mu * phi, one_minus_mu * phi
        first = phi * special.digamma(phi) + a * (np.log(y) - special.digamma(a))
        first += b * (np.log1p(-y) - special.digamma(b))
        second = phi**2 * special.zeta(2, phi) - a**2 * trigamma(a) - b**2 * trigamma(b)
        return np.array([weights @ first]), np.array([[weights @ (first + second)]])

    def shared_information(self, eta: Array, weights: Array) -> Array:
        phi = self.precision
        mu, one_minus_mu, mu_eta = self._means(eta)
        return (weights * mu_eta * phi**2 * (mu * trigamma(mu * phi) - one_minus_mu * trigamma(one_minus_mu * phi)))[
            None
        ]

    def working(
        self, y: Array, eta: Array, weights: Array | None, observed: bool = False, slope: bool = False
    ) -> Working:
        link, phi = self.functions, self.precision
        mu, one_minus_mu, mu_eta = self._means(eta)
        a, b = mu * phi, one_minus_mu * phi
        da_deta = mu_eta * phi
        score = da_deta * (special.logit(y) - special.digamma(a) + special.digamma(b))
        fisher = da_deta**2 * (trigamma(a) + trigamma(b))
        ratio = link.mu_eta_ratio(link.clipped(eta), mu)
        weight_slope = None
        if slope:
            weight_slope = 2 * fisher * ratio - 2 * da_deta**3 * (special.zeta(3, a) - special.zeta(3, b))
            if observed:
                weight_slope += fisher * ratio - score * (ratio**2 + link.mu_eta_ratio_eta(link.clipped(eta), mu))
        weight = fisher - score * ratio if observed else fisher
        return Working(self._deviance(y, mu, one_minus_mu), score, weight, weight_slope).times(weights)

    def moments(self, y: Array, eta: Array, mu: Array) -> Moments:
        one_minus_mu = self.functions.one_minus_mu(eta, mu)
        return Moments(y - mu, mu * one_minus_mu / (1 + self.precision), self._deviance(y, mu, one_minus_mu))

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return self._deviance(y, mu, 1 - mu)

    def _deviance(self, y: Array, mu: Array, one_minus_mu: Array) -> Array:
        phi, logits = self.precision, special.logit(y)
        best = _likeliest_logit(logits, phi)
        a, b = mu * phi, one_minus_mu * phi
        best_a, best_b = phi * special.expit(best), phi * special.expit(-best)
        gammas = special.gammaln(a) - special.gammaln(best_a) + special.gammaln(b) - special.gammaln(best_b)
        return np.where(np.minimum(a, b) > _LEAST_SHAPE, np.maximum(2 * (gammas + (best_a - a) * logits), 0), np.nan)

    def allows(self, y: Array) -> Array:
        return (y > 0) & (y < 1)

    def first_mean(self, y: Array, weights: Array, overall: float) -> Array:
        return special.expit(_likeliest_logit(special.logit(y), self.precision))

    def variance(self, mu: Array) -> Array:
        return mu * (1 - mu) / (1 + self.precision)

    def variance_slopes(self, mu: Array) -> tuple[Any, Any]:
        return (1 - 2 * mu) / (1 + self.precision), -2 / (1 + self.precision)

    def log_density(self, y: Array, mu: Array, weights: Array, dispersion: float) -> Array:
        a, b = mu * self.precision, (1 - mu) * self.precision
        return weights * ((a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - special.betaln(a, b))

    def _shapes(self, mu: Array, dispersion: Any) -> tuple[Array, Array]:
        """With the variance multiplied by the dispersion, as far as a share's can be."""
        phi = np.maximum((1 + self.precision) / dispersion - 1, 1e-6)
        return mu * phi, (1 - mu) * phi

    def distribution(self, y: Array, mu: Array, weights: Array, dispersion: Array) -> Array:
        return special.betainc(*self._shapes(mu, dispersion), y.clip(0, 1))

    def quantile_bounds(self, probability: Array, mu: Array, weights: Array, dispersion: Array) -> tuple[Array, Array]:
        exact = special.betaincinv(*self._shapes(mu, dispersion), probability)
        return exact, exact

    def draw(self, random: np.random.Generator, mu: Array, weights: Array, dispersion: Array) -> Array:
        # Rounding alone can give 0 or 1, which could not be fitted again.
        return random.beta(*self._shapes(mu, dispersion)).clip(1e-300, 1 - 2**-53)

    def state(self) -> State:
        return {"link": self.link, "precision": self.precision, "is_estimated": self.is_estimated}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        link, is_estimated = saved.take("link", str), saved.take("is_estimated", bool)
        return cls(link=link, precision=saved.take("precision", float), is_estimated=is_estimated)


def _likeliest_logit(logits: Array, phi: float) -> Array:
    """The logit of the mean at which each share is likeliest. Newton's method falls to it from an upper bound."""
    target = np.abs(logits)
    best = np.minimum(target, np.arcsinh(phi * target / 2))
    for _ in range(30):
        a, b = phi * special.expit(best), phi * special.expit(-best)
        step = (special.digamma(a) - special.digamma(b) - target) * phi / (a * b * (trigamma(a) + trigamma(b)))
        best = best - step
        # The next step is about the square of this one, and the likelihood errs by the square of that.
        if not np.abs(step).max(initial=0) > 1e-4:
            break
    return np.copysign(best, logits)
