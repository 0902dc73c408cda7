"""Whether each term's effect stays the same over time (Grambsch and Therneau 1994).

It is the score test of adding the term's columns times a function g of time. A smooth is tested along its fitted
curve alone, and random effects are taken as known.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from gamlite.arrays import Array
from gamlite.errors import check_choice
from gamlite.inference.survival_residuals import schoenfeld
from gamlite.linalg.blocks import dense_block
from gamlite.linalg.dense import symmetric_inverse
from gamlite.linalg.risk_sets import Times, rounded
from gamlite.linalg.rows import DesignRows
from gamlite.results.baseline import AtRisk, at_risk
from gamlite.results.model import Model
from gamlite.settings import check_memory

ALL_TERMS = "GLOBAL"
# A column that keeps less than this share of its information, once time has had its part, has nothing to test.
_LEAST_SHARE = 1e-9


@dataclass(frozen=True, eq=False)
class TimeTrends:
    """The centred `columns` that are tested, with their `coefficients`, and by label the `places` of each term's.

    Those of the `curves` have one column, which is the fitted smooth.
    """

    fitted: AtRisk
    columns: Array
    coefficients: Array
    places: dict[str, Array]
    curves: frozenset[str]

    @classmethod
    def of(cls, model: Model) -> Self:
        fitted, predictor = at_risk(model), model.additive("A test of proportional hazards")
        spec, estimates = predictor.spec, predictor.coefficients + predictor.limits
        check_memory(3.0 * model.n * (len(spec.parametric) + len(spec.terms)), "A test of proportional hazards")
        columns, coefficients, places = list[Array](), list[float](), {}
        for term in (term for term in spec.terms if not term.is_random):
            own = estimates[spec.layout.coefficients[term]]
            is_known, first = np.isfinite(own), len(columns)
            if not term.smooths:
                columns += list(term.matrix(fitted.table).T[is_known])
                coefficients += own[is_known].tolist()
            elif is_known.all():
                columns.append(predictor.contribution(term, fitted.table))
                coefficients.append(1.0)
            if len(columns) > first:
                places[term.label] = np.arange(first, len(columns))
        curves = frozenset(term.label for term in spec.terms if term.smooths)
        matrix = np.array(columns).reshape(-1, model.n)
        return cls(fitted, matrix - matrix.mean(axis=1, keepdims=True), np.array(coefficients), places, curves)

    def _score(self, by_event: Array | float) -> Array:
        hazards = self.fitted.hazards
        observed = np.zeros(hazards.sets.n)
        observed[hazards.sets.events] = by_event
        return self.columns @ (observed * hazards.events - hazards.expected(by_event))

    def _information(self, by_event: Array | float) -> Array:
        hazards, rows = self.fitted.hazards, DesignRows.join([dense_block(self.columns)], self.columns.shape[1])
        return self.columns * hazards.expected(by_event) @ self.columns.T - hazards.mean_products(rows, by_event)

    @cached_property
    def _constant_information(self) -> Array:
        return self._information(1.0)

    def table(self, transform: str) -> pd.DataFrame:
        g = self.scaled_times(transform)
        if not self.places:
            raise ValueError("Proportional hazards are tested for a fit's fixed terms, and this has none.")
        g = g - g.min()
        shared, squared = self._information(g), self._information(g**2)
        regression = shared @ symmetric_inverse(self._constant_information)
        score, information = self._score(g) - regression @ self._score(1.0), squared - regression @ shared
        scales, rows = np.sqrt(squared.diagonal().clip(1e-300)), {}
        for label, own in (self.places | {ALL_TERMS: np.arange(len(score))}).items():
            shares, axes = np.linalg.eigh(information[np.ix_(own, own)] / np.outer(scales[own], scales[own]))
            z = (score[own] / scales[own] @ axes)[shares > _LEAST_SHARE] / np.sqrt(shares[shares > _LEAST_SHARE])
            rows[label] = (z @ z, len(z), special.chdtrc(len(z), z @ z)) if len(z) else (np.nan, 0, np.nan)
        return pd.DataFrame(list(rows.values()), list(rows), ["statistic", "df", "pvalue"], float)

    def scaled_times(self, transform: str) -> Array:
        """g at each event."""
        check_choice("transform", transform, ("km", "rank", "identity", "log"))
        times, events = self.fitted.times, self.fitted.hazards.sets.events
        stops, when = np.sort(rounded(times.stop)), rounded(times.stop[events])
        if transform == "km":
            return _share_failed(times, stops, when)
        if transform == "rank":
            return (stops.searchsorted(when) + stops.searchsorted(when, side="right") + 1) / 2
        if transform == "log" and when.min() <= 0:
            raise ValueError(f"transform='log' needs positive times, and an event is at {when.min():g}.")
        return np.log(when) if transform == "log" else when

    def scaled_residuals(self) -> dict[str, Array]:
        """By term, Schoenfeld's residuals on a scale where their mean at each time is its effect then.

        That is its coefficient; or if it has several, the multiple of its fitted curve.
        """
        mixing, effects = np.zeros((len(self.places), len(self.columns))), np.ones(len(self.places))
        for row, own in enumerate(self.places.values()):
            if len(own) == 1:
                mixing[row, own], effects[row] = 1, self.coefficients[own[0]]
            else:
                mixing[row, own] = self.coefficients[own]
        hazards, covariance = self.fitted.hazards, symmetric_inverse(mixing @ self._constant_information @ mixing.T)
        residuals = np.array([schoenfeld(hazards, column) for column in mixing @ self.columns])
        return dict(
            zip(self.places, effects[:, None] + hazards.sets.weights.sum() * covariance @ residuals, strict=True)
        )


def _share_failed(times: Times, stops: Array, when: Array) -> Array:
    """One less Kaplan and Meier's estimate for all the rows together, just before each event."""
    distinct, places, counts = np.unique(when, return_inverse=True, return_counts=True)
    entered = len(stops) if times.start is None else np.sort(rounded(times.start)).searchsorted(distinct)
    return 1 - np.cumprod(np.append(1, 1 - counts / (entered - stops.searchsorted(distinct))))[places]
