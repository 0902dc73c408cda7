"""A model and its rows, and the passes over them that the IRLS loop is made of."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import Source, Sweep
from gamlite.data.table import Table
from gamlite.design.bordered import Bordered
from gamlite.design.rows import DesignRows
from gamlite.engine.coordinates import Coordinates
from gamlite.families.base import Family
from gamlite.runtime import total
from gamlite.settings import check_memory, settings
from gamlite.terms.base import SQUARE_MATRICES
from gamlite.terms.response import Response
from gamlite.terms.spec import Spec

Result = TypeVar("Result")

_CHEAP_TO_KEEP = 2**21


class Batch(NamedTuple):
    """One chunk, ready for the kernels. `weights` are the prior ones, or None if all are 1."""

    table: Table
    rows: DesignRows
    y: Array
    weights: Array | None
    offset: Array | None

    def eta(self, raw_coefficients: Array) -> Array:
        eta = self.rows.times(raw_coefficients)
        return eta if self.offset is None else eta + self.offset

    def full_weights(self) -> Array:
        return np.ones(len(self.y)) if self.weights is None else self.weights


class Quadratic(NamedTuple):
    """The deviance near `at`: deviance - 2 score·step + step·gram·step, in working coordinates.

    The weights change with the step, and tr(K X'WX) with them, by drift·step for the K that was asked for.
    `effective_rows` is the number of rows as the dispersion's likelihood counts them.
    """

    at: Array
    deviance: float
    score: Array
    gram: Bordered
    raw_gram: Bordered
    effective_rows: float
    drift: Array | None = None


class Survey(NamedTuple):
    """The first pass: a working model from each row's own first mean, about a constant fit.

    `baseline` is the true deviance of that constant, and `raw_sums` the unweighted sum of each column.
    `least_information` is the least that a row holds on the log of its mean, if that mean is near its response.
    """

    quadratic: Quadratic
    baseline: float
    raw_sums: Array
    least_information: float


def _least_information(family: Family, y: Array, prior: Array) -> float:
    """Infinite for least squares and for shares, whose means cannot be of very different sizes unseen."""
    if family.is_linear or family.range[1] < np.inf:
        return np.inf
    return float((prior * y**2 / family.variance(y)).min(initial=np.inf, where=prior * y != 0))


def batch_of(spec: Spec, response: Response, table: Table) -> Batch:
    return Batch(table, spec.rows(table), *response.observe(table), spec.offset(table))


@dataclass(frozen=True, eq=False)
class Problem:
    spec: Spec
    response: Response
    family: Family
    source: Source
    sweep: Sweep[Batch]
    # Raw coefficients at which to take the first weights, in place of each row's own first mean.
    start: Array | None = None

    @classmethod
    def prepare(cls, spec: Spec, response: Response, family: Family, source: Source, keep: bool = True) -> "Problem":
        """`keep` says that there will be several passes, so that the design is worth keeping if it fits."""
        layout = spec.layout
        cells = SQUARE_MATRICES * layout.raw_size * (layout.raw_size - layout.tail)
        check_memory(cells, f"A model with {layout.size:,} coefficients")
        floats = spec.floats_per_row * source.census.n
        # Fresh memory costs more than the one further evaluation of B-splines that least squares needs.
        if (
            family.is_linear
            and floats > _CHEAP_TO_KEEP
            and all(basis.is_quick for t in spec.terms for basis in t.bases)
        ):
            keep = False
        keep = keep and 8 * (cells + floats) <= settings().max_bytes
        return cls(
            spec, response, family, source, source.sweep(partial(batch_of, spec, response), spec.chunk_rows, keep)
        )

    def with_family(self, family: Family) -> "Problem":
        return replace(self, family=family)

    def total(self, coordinates: Coordinates, function: Callable[[Batch], Result]) -> Result:
        """One pass: the sum over batches, whose rows include the extra columns."""
        extra = coordinates.extra
        if not len(extra):
            return total(self.sweep(function))
        return total(self.sweep(lambda batch: function(batch._replace(rows=batch.rows.extended(extra)))))

    def survey(self, coordinates: Coordinates) -> Survey:
        family, mean = self.family, self.response.mean
        at, constant_column = np.zeros(coordinates.size), len(coordinates.extra)
        at[: self.spec.intercept] = constant = family.functions.link(mean) * self.spec.intercept

        start = None if self.start is None else np.append(np.zeros(constant_column), self.start)

        def sums(batch: Batch) -> tuple[Any, ...]:
            y, prior = batch.y, batch.full_weights()
            base = constant if batch.offset is None else constant + batch.offset
            if family.is_linear:
                weight, gap, baseline = prior, y - base, 0.0
            else:
                eta = family.functions.link(family.first_mean(y, prior, mean)) if start is None else batch.eta(start)
                _, score, weight, _ = family.working(y, eta, None)
                weight, gap = weight * prior, eta - base + score / weight
                baseline = family.working(y, base + np.zeros(len(y)), batch.weights).deviance.sum()
            score, gram = weight * gap, batch.rows.gram(weight)
            if family.is_linear and batch.weights is None:
                # The constant's products with the columns are their sums.
                plain = np.concatenate([gram.head[constant_column], gram.border[:, constant_column]])
            else:
                plain = batch.rows.transpose_times(np.ones(len(y)))
            return (
                score @ gap,
                baseline,
                gram,
                batch.rows.transpose_times(score),
                plain,
                [_least_information(family, y, prior)],
            )

        deviance, baseline, gram, score, raw_sums, least = self.total(coordinates, sums)
        working = gram.transformed(coordinates.to_raw)
        quadratic = Quadratic(at, deviance, coordinates.gather(score), working, gram, self.response.n)
        return Survey(quadratic, deviance if family.is_linear else baseline, raw_sums[constant_column:], min(least))

    def quadratic(
        self,
        coordinates: Coordinates,
        at: Array,
        before: Quadratic,
        observed: bool = False,
        leverage: Bordered | None = None,
        dispersion: float | None = None,
    ) -> Quadratic:
        """The working model at `at`. `leverage` is the K of its drift; a `dispersion` recounts the rows."""
        family, raw = self.family, coordinates.raw(at)
        is_linear = family.is_linear
        raw_leverage = None if leverage is None else coordinates.raw_matrix(leverage)

        def sums(batch: Batch) -> tuple[Any, ...]:
            rows = batch.rows
            deviance, score, weight, slope = family.working(
                batch.y, batch.eta(raw), batch.weights, observed, raw_leverage is not None
            )
            drift = None if raw_leverage is None else rows.transpose_times(slope * rows.quadratic_forms(raw_leverage))
            count = None
            if dispersion is not None:
                prior = batch.full_weights()
                count = family.effective_rows(batch.y[prior > 0], prior[prior > 0], dispersion)
            return (deviance.sum(), rows.transpose_times(score), None if is_linear else rows.gram(weight), drift, count)

        deviance, score, gram, drift, count = self.total(coordinates, sums)
        return Quadratic(
            at,
            deviance,
            coordinates.gather(score),
            before.gram if is_linear else gram.transformed(coordinates.to_raw),
            before.raw_gram if is_linear else gram,
            before.effective_rows if count is None else count,
            None if drift is None else coordinates.gather(drift),
        )
