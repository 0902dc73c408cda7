"""Student's t about the mean, for numbers with outliers (Lange, Little and Taylor 1989).

With z = (y - μ) / scale and ν degrees of freedom, a row's deviance is (ν + 1) log(1 + z²/ν).
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from gamlite.arrays import Array
from gamlite.families.base import Estimated, GeneralFamily, away_from_zero
from gamlite.families.likelihood import Working
from gamlite.state import Record, State

# With fewer df, a few rows that are fitted exactly can take the scale to zero. With more, the t is the normal.
LEAST_DF, _FIRST_DF, _MOST_DF = 2.0, 5.0, 1e3
# A scale below this share of the mean is rounding.
_LEAST_SCALE = 1e-11

LIGHT_TAILS = "The errors' tails are no heavier than the normal's, so df is infinite. Use 'gaussian'."
HEAVY_TAILS = f"The errors' tails are very heavy, so df is held at its least value, {LEAST_DF:g}."


@dataclass(frozen=True, kw_only=True)
class StudentT(GeneralFamily):
    """Its `variance` is the squared scale, which stays finite at 2 df. The first fit is by least squares."""

    name = "student_t"
    kind = "family.student_t"
    links = ("identity", "log", "inverse")
    range = (-np.inf, np.inf)

    df: float = np.inf
    scale: float = 1.0

    @property
    def shape(self) -> dict[str, float]:
        return {"df": self.df, "scale": self.scale}

    @property
    def extra(self) -> Array:
        """The logs of df and scale."""
        return np.log([min(self.df, _MOST_DF), self.scale] if self.is_estimated else [])

    def with_extra(self, values: Array) -> Self:
        return replace(self, df=float(np.exp(values[0])), scale=float(np.exp(values[1])))

    def informed(self, mean_deviance: float, mean: float) -> Self:
        if np.isfinite(self.df):
            return self
        return replace(self, df=_FIRST_DF, scale=self.scale * float(np.sqrt(mean_deviance)))

    def extra_limits(self, mean: float) -> Array:
        return np.log([_MOST_DF, np.inf])

    def extra_floors(self, mean: float) -> Array:
        return np.log([LEAST_DF, max(_LEAST_SCALE * abs(mean), 1e-70)])

    def at_limit(self, is_reached: Array) -> tuple[Self, str]:
        if is_reached[1]:
            return self, "Most rows are fitted exactly, so the t's scale is zero and its errors and tests do not hold."
        if self.df > _FIRST_DF:
            return replace(self, df=np.inf), LIGHT_TAILS
        return replace(self, df=LEAST_DF), HEAVY_TAILS

    def estimated(self) -> list[Estimated]:
        df = Estimated("df", self.df, self.df if LEAST_DF < self.df < np.inf else np.nan)
        return [df, Estimated("scale", self.scale, self.scale)] if self.is_estimated else []

    def extra_derivatives(self, y: Array, eta: Array, weights: Array) -> tuple[Array, Array]:
        df, total = min(self.df, _MOST_DF), weights.sum()
        ratio = np.square((y - self.mean(eta)) / self.scale) / df
        share = ratio / (1 + ratio)
        logs, shares, spreads = weights @ np.log1p(ratio), weights @ share, weights @ (share / (1 + ratio))
        digammas = df * (special.digamma((df + 1) / 2) - special.digamma(df / 2))
        trigammas = df**2 * (special.zeta(2, (df + 1) / 2) - special.zeta(2, df / 2))
        in_df = (total * (digammas - 1) - df * logs + (df + 1) * shares) / 2
        twice_in_df = (total * (digammas + trigammas / 2) - df * logs + 2 * df * shares - (df + 1) * spreads) / 2
        in_both = df * shares - (df + 1) * spreads
        hessian = [[twice_in_df, in_both], [in_both, -2 * (df + 1) * spreads]]
        return np.array([in_df, (df + 1) * shares - total]), np.array(hessian)

    def working(
        self, y: Array, eta: Array, weights: Array | None, observed: bool = False, slope: bool = False
    ) -> Working:
        link, tau = self.functions, 1 / self.df
        eta = link.clipped(eta)
        mu = link.mean(eta)
        z = (y - mu) / self.scale
        # The derivative of μ / scale in η, and that of its log.
        dz, ratio = link.mu_eta(eta, mu) / self.scale, link.mu_eta_ratio(eta, mu)
        # An outlier's weight, beside that of a row on the fit.
        u = 1 / (1 + tau * z**2)
        deviance, score = self.unit_deviance(y, mu), (1 + tau) * u * z * dz
        if not observed:
            fisher = (1 + tau) / (1 + 3 * tau) * dz**2
            return Working(deviance, score, fisher, 2 * fisher * ratio if slope else None).times(weights)
        curvature = (1 + tau) * u * (2 * u - 1) * dz**2
        weight_slope = None
        if slope:
            weight_slope = 2 * tau * score * u * (4 * u - 1) * dz**2 + 3 * curvature * ratio
            weight_slope -= score * (ratio**2 + link.mu_eta_ratio_eta(eta, mu))
        return Working(deviance, score, curvature - score * ratio, weight_slope).times(weights)

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        squares = np.square((y - mu) / self.scale)
        return squares if np.isinf(self.df) else (self.df + 1) * np.log1p(squares / self.df)

    def first_mean(self, y: Array, weights: Array, overall: float) -> Array:
        return y if self.functions.is_identity else away_from_zero(y, overall)

    @property
    def can_diverge(self) -> bool:
        return not self.functions.is_identity

    def variance(self, mu: Array) -> Array:
        return np.full(len(mu), self.scale**2)

    def variance_slopes(self, mu: Array) -> tuple[Any, Any]:
        return 0.0, 0.0

    def log_density(self, y: Array, mu: Array, weights: Array, dispersion: float) -> Array:
        df = self.df
        constant = np.log(2 * np.pi) / 2 if np.isinf(df) else special.betaln(df / 2, 0.5) + np.log(df) / 2
        return -weights * (constant + np.log(self.scale) + self.unit_deviance(y, mu) / 2)

    def distribution(self, y: Array, mu: Array, weights: Array, dispersion: Array) -> Array:
        return special.stdtr(self.df, (y - mu) / (self.scale * np.sqrt(dispersion)))

    def quantile_bounds(self, probability: Array, mu: Array, weights: Array, dispersion: Array) -> tuple[Array, Array]:
        exact = mu + self.scale * np.sqrt(dispersion) * special.stdtrit(self.df, probability)
        return exact, exact

    def draw(self, random: np.random.Generator, mu: Array, weights: Array, dispersion: Array) -> Array:
        errors = random.standard_normal(len(mu)) if np.isinf(self.df) else random.standard_t(self.df, len(mu))
        return mu + self.scale * np.sqrt(dispersion) * errors

    def state(self) -> State:
        return {"link": self.link, "df": self.df, "scale": self.scale, "is_estimated": self.is_estimated}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        link, is_estimated = saved.take("link", str), saved.take("is_estimated", bool)
        return cls(link=link, df=saved.take("df", float), scale=saved.take("scale", float), is_estimated=is_estimated)
