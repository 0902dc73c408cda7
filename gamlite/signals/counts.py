"""The family of counts whose mean is a curve, which may reach zero."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gamlite.arrays import Array
from gamlite.families.base import Moments
from gamlite.families.counts import Poisson
from gamlite.state import Record, State, require

# Rows that together expect less than this add nothing to the information of a curve that fades away.
NO_COUNT = 1e-4


@dataclass(frozen=True, kw_only=True)
class CurveCounts(Poisson):
    """A row that expects nothing would have an infinite weight, and pin the fit there.

    But its mean is known only to the `resolution` of one count in all the rows, so that stands in for its variance.
    """

    kind = "family.curve_counts"

    link: str = "identity"
    resolution: float

    def is_nothing(self, mu: Array) -> Array:
        return mu < NO_COUNT * self.resolution

    def moments(self, y: Array, eta: Array, mu: Array) -> Moments:
        variance = np.where(self.is_nothing(mu) & (y == 0), self.resolution, mu)
        # Rounding can leave a mean of zero just below it.
        return Moments(y - mu, variance, np.where(y == 0, 2 * np.abs(mu), self.unit_deviance(y, mu)))

    def state(self) -> State:
        return {"resolution": self.resolution}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        require((resolution := saved.take("resolution", float)) > 0)
        return cls(resolution=resolution)
