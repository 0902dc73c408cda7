"""The check loss ρ(r) = r (τ - [r < 0]), which is least at the quantile τ (Koenker and Bassett 1978).

Smooths and random effects need a loss with a curvature, so its corner is then rounded over a bandwidth h, to
τ r + h log(1 + exp(-r / h)). That is divided by a scale, which sets its weight against the penalties (Fasiolo, Wood,
Zaffran, Nedellec and Goude 2021). A row's deviance is twice its loss.
"""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from gamlite.arrays import Array
from gamlite.families.likelihood import Likelihood, Working

# Far from the fit the curvature underflows. This share of 1 / |r| keeps Newton's steps to a thousand residuals.
_LEAST_CURVATURE = 1e-3


@dataclass(frozen=True)
class CheckLoss(Likelihood):
    """The exact loss has a `bandwidth` of zero. Another's, and its `scale`, are held unless it `is_estimated`."""

    probability: float = 0.5
    _: KW_ONLY
    bandwidth: float = 0.0
    scale: float = 1.0
    is_estimated: bool = True

    @property
    def can_diverge(self) -> bool:
        return False

    @property
    def has_observed_errors(self) -> bool:
        return True

    @property
    def score_variance(self) -> float:
        """That of a row of unit weight, whatever its distribution."""
        return self.probability * (1 - self.probability) / self.scale**2

    def check_loss(self, residuals: Array) -> Array:
        return residuals * (self.probability - (residuals < 0))

    def curvature(self, residuals: Array, bandwidths: Array | float) -> Array:
        """Of the smoothed loss: a logistic density, kept above zero."""
        odds = np.exp(-np.abs(residuals) / bandwidths)
        return (odds / ((1 + odds) ** 2 * bandwidths) + _LEAST_CURVATURE / np.hypot(residuals, bandwidths)) / self.scale

    def working(
        self, y: Array, eta: Array, weights: Array | None, observed: bool = False, slope: bool = False
    ) -> Working:
        """Fisher's weight is the variance of the score, which the scale makes equal to the mean curvature."""
        residuals, h = y - eta, self.bandwidth
        loss, is_below = self.check_loss(residuals), np.heaviside(-residuals, self.probability)
        weight, change = np.full(len(y), self.score_variance), np.zeros(len(y)) if slope else None
        if h:
            odds = np.exp(-np.abs(residuals) / h)
            crossing = odds / (1 + odds)
            loss, is_below = loss + h * np.log1p(odds), np.where(residuals < 0, 1 - crossing, crossing)
            if observed:
                weight = self.curvature(residuals, h)
                change = crossing * (1 - crossing) * (1 - 2 * is_below) / (h**2 * self.scale) if slope else None
        score = (self.probability - is_below) / self.scale
        return Working(2 * loss / self.scale, score, weight, change).times(weights)
