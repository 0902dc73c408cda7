"""The predictor of a wavelet smooth, which has a curve and no coefficients."""

from dataclasses import dataclass
from typing import ClassVar, NoReturn, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.errors import DataError
from gamlite.formula.evaluate import numbers
from gamlite.formula.syntax import Node, label_of, names_in
from gamlite.results.predictor import Predictor
from gamlite.state import Record, State, checked_order

NO_COEFFICIENTS = "It thresholds the data, and has no fixed coefficients. For intervals and tests, use gam() with s(x)."


def _meaningless(what: str) -> NoReturn:
    raise ValueError(f"{what} no meaning for a fit by wavelet_smooth(). {NO_COEFFICIENTS}")


@dataclass(frozen=True, eq=False)
class WaveletPredictor(Predictor):
    """The smooth `values` at the sorted `places`, joined by straight lines. The last three run by level."""

    kind = "predictor.wavelet"
    has_variances: ClassVar[bool] = False
    x: Node
    places: Array
    values: Array
    noise: float
    thresholds: Array
    counts: Array
    kept: Array

    @property
    def variables(self) -> tuple[str, ...]:
        return names_in(self.x)

    @property
    def names(self) -> list[str]:
        _meaningless("A table of coefficients has")

    @property
    def coefficients(self) -> Array:
        _meaningless("A table of coefficients has")

    @property
    def edf(self) -> dict[str, float]:
        """The coefficients kept, with those of the coarsest approximation."""
        return {label_of(self.x): float(self.kept.sum() + self.counts[-1])}

    def covariance(self) -> Array:
        _meaningless("Standard errors and tests have")

    def matrix(self, table: Table) -> Array:
        _meaningless("A model matrix has")

    def eta_and_variance(self, table: Table) -> tuple[Array, Array]:
        _meaningless("Intervals and leverages have")

    def eta(self, table: Table) -> Array:
        x, places = numbers(self.x, table), self.places
        # A run of the fitted rows needs no search.
        first = places.searchsorted(x[0])
        if np.array_equal(x, places[first : first + len(x)]):
            return self.values[first : first + len(x)].copy()
        margin = (places[1] - places[0]) / 2
        if x.min() < places[0] - margin or x.max() > places[-1] + margin:
            raise DataError(
                f"Some values of {label_of(self.x)} lie beyond the fitted range, where a wavelet smooth says "
                "nothing. To extrapolate, use gam() with s(x)."
            )
        return np.interp(x, places, self.values)

    def state(self) -> State:
        return {
            "x": self.x,
            "places": self.places,
            "values": self.values,
            "noise": self.noise,
            "thresholds": self.thresholds,
            "counts": self.counts,
            "kept": self.kept,
        }

    @classmethod
    def restore(cls, saved: Record) -> Self:
        places, counts = checked_order(saved.array("places", None), 2), saved.array("counts", None, kinds="fi")
        thresholds, kept = (saved.array(key, len(counts), kinds="fi") for key in ("thresholds", "kept"))
        x, values, noise = saved.take("x", Node), saved.array("values", len(places)), saved.take("noise", float)
        return cls(x, places, values, noise, thresholds, counts, kept)
