"""Cox's proportional hazards: each row's hazard is a baseline of any shape, times exp(η).

Its likelihood compares rows, so it is in `engine/partial_likelihood.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from gamlite.arrays import Array
from gamlite.families.base import GeneralFamily


@dataclass(frozen=True, kw_only=True)
class Cox(GeneralFamily):
    """Its mean is the hazard relative to the average row's, and its deviance -2 times the log partial likelihood."""

    name = "cox"
    kind = "family.cox"
    links = ("log",)
    hides_intercept = True
    has_follow_up = True
    has_density = False
    has_saturated_fit = False

    def __str__(self) -> str:
        return self.name

    @property
    def summarised_by(self) -> str:
        return "relative hazard"

    @property
    def has_observed_errors(self) -> bool:
        return True

    @property
    def extra_parameters(self) -> int:
        """The intercept is counted among the coefficients, and the partial likelihood has none."""
        return -1

    def log_likelihood(self, at: Callable[[float], float], deviance: float, n: int, total_weight: float) -> float:
        return -deviance / 2

    def allows(self, y: Array) -> Array:
        return y >= 0

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ValueError("This takes the rows one at a time, and a Cox fit compares each with the others at risk.")

    working = moments = variance = variance_slopes = unit_deviance = log_density = distribution = _refuse
