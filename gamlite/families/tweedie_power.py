"""The Tweedie family whose power is estimated, jointly with the dispersion (Wood, Pya and Säfken 2016)."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gamlite.arrays import Array
from gamlite.families.base import Estimated
from gamlite.families.tweedie import Tweedie
from gamlite.state import Record, State

# The range that mgcv's tw() searches. Nearer to 1, the density has a spike at each multiple of the dispersion.
_LEAST_POWER, _MOST_POWER = 1.01, 1.99
# Below this relative variance, the deviance is mostly rounding.
_LEAST_VARIANCE = 1e-10
# For central differences of the series: their error is about its square.
_NUDGE = 1e-3


def _unbounded(power: float) -> float:
    return float(np.log((power - 1) / (2 - power)))


@dataclass(frozen=True, kw_only=True)
class EstimatedTweedie(Tweedie):
    """The likeliest dispersion goes with the power, but errors rest on Pearson's, as at a known power.

    It is kept as the `relative_variance` of a response whose mean is `unit`, which hardly changes with the power.
    """

    kind = "family.estimated_tweedie"

    relative_variance: float = np.nan
    unit: float = 1.0
    is_estimated: bool = True

    def __str__(self) -> str:
        return f"{self.name} (power = {self.power:.4g})"

    @property
    def shape(self) -> dict[str, float]:
        return {"power": self.power}

    def comparable_form(self) -> Hashable:
        return self.name, self.link

    @property
    def extra_parameters(self) -> int:
        return 2 if self.is_estimated else 1

    @property
    def extra(self) -> Array:
        """logit(power - 1), and the log of the relative variance."""
        return np.array([_unbounded(self.power), np.log(self.relative_variance)] if self.is_estimated else [])

    def with_extra(self, values: Array) -> Self:
        power = 1 + 1 / (1 + np.exp(-values[0]))
        return replace(self, power=float(power), relative_variance=float(np.exp(values[1])))

    def with_extra_held(self) -> Self:
        return replace(self, is_estimated=False)

    def informed(self, mean_deviance: float, mean: float) -> Self:
        if np.isfinite(self.relative_variance):
            return self
        relative = max(mean_deviance * mean ** (self.power - 2), _LEAST_VARIANCE)
        return replace(self, relative_variance=float(relative), unit=mean)

    def extra_dispersion(self) -> tuple[float, Array]:
        in_power = -(self.power - 1) * (2 - self.power) * np.log(self.unit)
        return self.relative_variance * self.unit ** (2 - self.power), np.array([in_power, 1.0])

    def extra_limits(self, mean: float) -> Array:
        return np.array([_unbounded(_MOST_POWER), np.inf])

    def extra_floors(self, mean: float) -> Array:
        return np.array([_unbounded(_LEAST_POWER), np.log(_LEAST_VARIANCE)])

    def at_limit(self, is_reached: Array) -> tuple[Self, str]:
        if is_reached[1]:
            return self, "The amounts are fitted almost exactly, so they say nothing about the Tweedie power."
        power, other = (_MOST_POWER, "'gamma'") if self.power > 1.5 else (_LEAST_POWER, "'quasipoisson'")
        return replace(self, power=power), f"The Tweedie power is at the end of its range, {power}. Consider {other}."

    def estimated(self) -> list[Estimated]:
        slope = (self.power - 1) * (2 - self.power) if _LEAST_POWER < self.power < _MOST_POWER else np.nan
        return [Estimated("power", self.power, slope)] if self.is_estimated else []

    def extra_derivatives(self, y: Array, eta: Array, weights: Array) -> tuple[Array, Array]:
        mu = self.mean(eta)

        def at(*steps: int) -> float:
            other = self.with_extra(self.extra + _NUDGE * np.array(steps))
            return other.log_density(y, mu, weights, other.extra_dispersion()[0]).sum()

        here, up, down = at(0, 0), np.array([at(1, 0), at(0, 1)]), np.array([at(-1, 0), at(0, -1)])
        second = up + down - 2 * here
        cross = (at(1, 1) + at(-1, -1) - 2 * here - second.sum()) / 2
        return (up - down) / (2 * _NUDGE), np.array([[second[0], cross], [cross, second[1]]]) / _NUDGE**2

    def log_density(self, y: Array, mu: Array, weights: Array, dispersion: float) -> Array:
        """Weights divide the dispersion, so that their scale cannot change the power or a likelihood ratio."""
        return self.log_density_by_precision(y, mu, weights, dispersion)

    def state(self) -> State:
        return super().state() | {
            "relative_variance": self.relative_variance,
            "unit": self.unit,
            "is_estimated": self.is_estimated,
        }

    @classmethod
    def restore(cls, saved: Record) -> Self:
        return cls(
            power=saved.take("power", float),
            link=saved.take("link", str),
            relative_variance=saved.take("relative_variance", float),
            unit=saved.take("unit", float),
            is_estimated=saved.take("is_estimated", bool),
        )
