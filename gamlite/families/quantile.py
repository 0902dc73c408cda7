"""One quantile of the response."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from numbers import Real
from typing import Any, NoReturn, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.families.base import GeneralFamily, Moments
from gamlite.families.check_loss import CheckLoss
from gamlite.state import Record, State, require


@dataclass(frozen=True)
class Quantile(CheckLoss, GeneralFamily):
    """The family of quantile regression: exact in `glm`, and by a smoothed loss in `gam` or with random effects.

    Parameters
    ----------
    probability : float
        Strictly between 0 and 1: 0.5 for the median, or 0.9 for the value that nine rows in ten lie below.

    Examples
    --------
    >>> fit = gl.glm("wage ~ age", gl.load_dataset("Wage"), family=gl.Quantile(0.9))
    >>> fit.params.round(1).tolist()
    [102.0, 1.3]
    """

    name = "quantile"
    kind = "family.quantile"
    links = ("identity",)
    range = (-np.inf, np.inf)
    has_density = False

    def __post_init__(self) -> None:
        if not isinstance(self.probability, Real) or not 0 < self.probability < 1:
            raise ValueError(
                f"Quantile({self.probability!r}) needs one number strictly between 0 and 1, such as 0.9. "
                "For several quantiles, make a fit for each."
            )
        object.__setattr__(self, "probability", float(self.probability))
        super().__post_init__()

    def __str__(self) -> str:
        return f"quantile {self.probability:g}"

    @property
    def summarised_by(self) -> str:
        return "median" if self.probability == 0.5 else f"{self.probability:g} quantile"

    def with_smooth_loss(self, is_smooth: bool) -> Self:
        """Any bandwidth marks the loss as smooth, and the fit then finds its own."""
        return type(self)(self.probability, bandwidth=float(is_smooth))

    def comparable_form(self) -> Hashable:
        return self.name, self.probability

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return 2 * self.check_loss(y - mu) / self.scale

    def log_density(self, y: Array, mu: Array, weights: Array, dispersion: float) -> Array:
        """Up to the constants that `log_likelihood` supplies."""
        return -weights * self.check_loss(y - mu)

    def log_likelihood(self, at: Callable[[float], float], deviance: float, n: int, total_weight: float) -> float:
        """That of the asymmetric Laplace distribution at its best scale, as in quantreg."""
        return float(n * (np.log(self.probability * (1 - self.probability) * n) - np.log(abs(at(1.0))) - 1))

    def moments(self, y: Array, eta: Array, mu: Array) -> Moments:
        """Residuals are left in the response's units."""
        return Moments(y - mu, np.ones(len(y)), self.unit_deviance(y, mu))

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ValueError(
            "A quantile fit has no distribution of new responses, to simulate or to give a prediction interval. "
            "predict_quantiles(new, [0.025, 0.975]) fits the two ends of one."
        )

    conditional = variance = variance_slopes = distribution = _refuse

    def state(self) -> State:
        return {"probability": self.probability, "bandwidth": self.bandwidth, "scale": self.scale}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        bandwidth, scale = saved.take("bandwidth", float), saved.take("scale", float)
        require(bandwidth >= 0 and scale > 0, "the loss is impossible")
        return cls(saved.take("probability", float), bandwidth=bandwidth, scale=scale)
