"""Cox's (1972) partial likelihood, which is no sum over rows: each event is compared with the rows then at risk.

With the risks r = w exp(η), the sums S = Ar of `linalg/risk_sets.py`, and each event's mean row x̄ = A(rX) / S,

    log L = Σ w η over the events - Σ w log S,        information = X'WX - Σ w x̄ x̄',

where W holds each row's expected number of events (Therneau and Grambsch 2000, chapter 3). The constant has no
information, so the x̄ are centred. That gives it what an intercept has in a Poisson model, and changes no other
estimate or error.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from gamlite.arrays import Array
from gamlite.engine.coordinates import Coordinates
from gamlite.engine.objective import Batch, InitialPass, Objective, WorkingModel
from gamlite.families.likelihood import Working
from gamlite.linalg.covariance import DenseCovariance
from gamlite.linalg.dense import square_root
from gamlite.linalg.gram import Gram
from gamlite.linalg.risk_sets import RiskSets
from gamlite.linalg.rows import DesignRows
from gamlite.runtime import total

# Across such a gap in η, the higher rows have all of a risk set's hazard. The range of floats is a few of them.
_WIDEST_GAP = 100.0
# A column that keeps less than this share of X'WX is constant within each risk set, but for rounding.
_LEAST_SHARE = 1e-10
# Crossed effects overlap, so a regression on them needs this share of their information as a ridge.
_RIDGE = 1e-8


@dataclass(frozen=True, eq=False)
class Hazards:
    """The risk sets at one linear predictor. The `risks` are scaled to at most the weights, by exp(-`top`)."""

    sets: RiskSets
    events: Array
    top: float
    risks: Array
    sums: Array
    deviance: float

    @classmethod
    def at(cls, sets: RiskSets, event: Array, eta: Array, weights: Array | None) -> Self:
        eta = _without_wide_gaps(eta)
        top = float(eta.max())
        eta = eta - top
        risks, events = np.exp(eta), event
        if weights is not None:
            risks, events = risks * weights, event * weights
        sums = sets.sums(risks)
        deviance = 2 * float(sets.weights @ np.log(sums) - events @ eta)
        # A risk set that underflows would pass for a perfect fit.
        return cls(sets, events, top, risks, sums, deviance if sums.min(initial=1) > 1e-290 else np.inf)

    @cached_property
    def increments(self) -> Array:
        """Of the cumulative hazard at each event, for a row of unit risk."""
        return self.sets.weights / self.sums

    def expected(self, by_event: Array | float = 1.0) -> Array:
        """Each row's expected number of events, or of a value that they have."""
        return self.risks * self.sets.accumulated(self.increments * by_event)

    def means(self, by_row: Array) -> Array:
        """At each event, over the rows at risk."""
        return self.sets.sums(self.risks * by_row) / self.sums

    def mean_products(self, rows: DesignRows, by_event: Array | float = 1.0) -> Array:
        """Σ w x̄ x̄', with each event's term times a value that is not negative."""
        scales = np.sqrt(self.sets.weights * by_event) / self.sums
        return total(block.T @ block for block in self.sets.column_sums(rows, self.risks, scales))


@dataclass(frozen=True, eq=False, kw_only=True)
class PartialLikelihood(Objective):
    """All the rows are in one `batch`, whose response is 1 for an event."""

    stand_ins = 1

    batch: Batch
    sets: RiskSets

    def rows(self, coordinates: Coordinates) -> DesignRows:
        assert isinstance(self.batch.rows, DesignRows)
        return coordinates.extend(self.batch.rows)

    def _hazards(self, rows: DesignRows, raw: Array) -> Hazards:
        batch = self.batch._replace(rows=rows)
        return Hazards.at(self.sets, batch.y, batch.eta(raw), batch.weights)

    def initial_pass(self, coordinates: Coordinates) -> InitialPass:
        rows, extra = self.rows(coordinates), len(coordinates.extra)
        model = self._expanded(coordinates, np.zeros(coordinates.size), is_first=True)
        return InitialPass(model, model.deviance, rows.transpose_times(np.ones(rows.n))[extra:], np.inf)

    def expand(
        self,
        at: Array,
        before: WorkingModel,
        *,
        observed: bool = False,
        trace_matrix: Gram | None = None,
        dispersion: float | None = None,
    ) -> WorkingModel:
        return self._expanded(before.coordinates, at, trace_matrix)

    def _expanded(
        self, coordinates: Coordinates, at: Array, trace_matrix: Gram | None = None, is_first: bool = False
    ) -> WorkingModel:
        rows = self.rows(coordinates)
        hazards = self._hazards(rows, coordinates.raw(at))
        expected, gradient = hazards.expected(), None
        gram = _information(hazards, rows, expected, len(coordinates.extra), is_first)
        if trace_matrix is not None:
            slopes = _trace_slopes(hazards, rows, expected, coordinates.raw_matrix(trace_matrix))
            gradient = coordinates.gather(rows.transpose_times(slopes))
        return WorkingModel(
            coordinates=coordinates,
            at=at,
            deviance=hazards.deviance + self.shift,
            score=coordinates.gather(rows.transpose_times(hazards.events - expected)),
            gram=gram.transformed(coordinates.to_raw),
            raw_gram=gram,
            effective_rows=self.n,
            trace_gradient=gradient,
        )

    def information_times(self, coordinates: Coordinates, at: Array) -> Callable[[Array], Array]:
        """Products with the exact information there, each in a few passes over the rows."""
        rows = self.rows(coordinates)
        hazards = self._hazards(rows, coordinates.raw(at))
        expected = hazards.expected()

        def times(vector: Array) -> Array:
            moves = rows.times(coordinates.raw(vector))
            pulls = expected * (moves + expected @ moves / expected.sum()) - hazards.expected(hazards.means(moves))
            return coordinates.gather(rows.transpose_times(pulls))

        return times

    def by_row(self, coordinates: Coordinates, at: Array) -> Callable[[Batch], Working]:
        """As for Poisson counts: the scores are the martingale residuals."""
        hazards = self._hazards(self.rows(coordinates), coordinates.raw(at))
        expected = hazards.expected()
        return lambda batch: Working(np.full(self.n, hazards.deviance / self.n), hazards.events - expected, expected)


def _without_wide_gaps(eta: Array) -> Array:
    """So that a wild value of a predictor does not make the other rows' risks underflow."""
    if not np.ptp(eta) > 3 * _WIDEST_GAP:
        return eta
    order, out = np.argsort(eta), np.empty(len(eta))
    excess = np.append(0, (np.diff(eta[order]) - _WIDEST_GAP).clip(0).cumsum())
    out[order] = eta[order] - (excess - excess[len(eta) // 2])
    return out


def least_deviance(sets: RiskSets, weights: Array | None) -> float:
    """A bound that no coefficients can pass. Small weights take it below zero."""
    return 0.0 if weights is None else 2 * float(sets.weights @ np.log(weights.min() * (1 - sets.fraction)))


def joins_all(rows: DesignRows) -> bool:
    """Whether X'WX has room for every product of two columns, as it has not beside very many random effects."""
    return not rows.eliminated or (rows.grouped is not None and (0, 0) in rows.grouped.sparsity.meetings)


def _information(hazards: Hazards, rows: DesignRows, expected: Array, constant: int, is_first: bool) -> Gram:
    """`constant` is the place of that column. The first pass tells which columns are aliased, so it clears rounding."""
    columns, tail = rows.products(expected)
    leading, centre = columns.shape[1], columns[:, constant] / np.sqrt(columns[constant, constant])
    uncentred = np.outer(centre, centre[:leading])
    if joins_all(rows):
        products = hazards.mean_products(rows) - np.outer(centre, centre)
    else:
        products = _products_within_levels(hazards, rows, rows.gram_from(columns, tail, expected), centre)
    information = columns - products[:, :leading] - uncentred
    if is_first:
        flat = np.flatnonzero(np.abs(information.diagonal()) < _LEAST_SHARE * columns.diagonal())
        information[flat] = information[:, flat] = 0
    gram = rows.gram_from(information + uncentred, tail, expected)
    if products.shape[1] == leading:
        return gram
    products[:leading] = products[:, :leading] = 0
    return gram + gram.selected(DenseCovariance(-products))


def _products_within_levels(hazards: Hazards, rows: DesignRows, gram: Gram, centre: Array) -> Array:
    """The leading columns of the centred Σ w x̄ x̄', if the random effects are taken to have none with each other.

    Therneau, Grambsch and Pankratz (2003) leave those out too. Here each other column is first split into its
    regression on the effects, which is treated as they are, and the rest. Else a column that is constant within levels
    would seem to have information of its own, and its error would be too small.
    """
    columns, diagonal = gram.leading_columns().copy(), gram.diagonal()
    size, leading = columns.shape
    columns[:leading] = 0
    # A vast penalty holds the leading coefficients at zero.
    penalty = np.where(np.arange(size) < leading, 1e30, _RIDGE) * diagonal + 1e-290
    regression = gram.factor(penalty).solve(columns)[leading:]
    within = np.concatenate([np.eye(leading), -regression]).T
    products = np.transpose(
        [rows.transpose_times(hazards.expected(hazards.means(rows.times(each)))) for each in within]
    ) - np.outer(centre, within @ centre)
    head = products[:leading] + products[leading:].T @ regression
    return np.concatenate([(head + head.T) / 2, products[leading:]])


def _trace_slopes(hazards: Hazards, rows: DesignRows, expected: Array, matrix: Gram) -> Array:
    """The derivatives in η of tr(K information), for the `matrix` K; or beside very many effects, of tr(K X'WX).

    With K = RR', each event's x̄'Kx̄ is the sum of the squared means of the columns of XR.
    """
    forms, weights = rows.quadratic_forms(matrix), hazards.sets.weights
    slopes, by_event = expected * forms, -hazards.means(forms)
    for column in square_root(matrix.columns(slice(0, matrix.sizes[0]))).T if joins_all(rows) else ():
        values = rows.times(column)
        means = hazards.means(values)
        centred = 2 * (means - means @ weights / weights.sum())
        slopes -= values * hazards.expected(centred)
        by_event += means * centred
    return slopes + hazards.expected(by_event)
