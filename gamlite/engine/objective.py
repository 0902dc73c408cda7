"""The deviance as a function of the coefficients, and its quadratic expansions. Each is a sum over chunks of rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import Passes
from gamlite.data.table import Table
from gamlite.engine.coordinates import Coordinates
from gamlite.families.likelihood import Likelihood, Working
from gamlite.linalg.gram import Gram
from gamlite.linalg.part_rows import PartRows
from gamlite.linalg.rows import DesignRows
from gamlite.runtime import Result, total

Rows = DesignRows | PartRows


class Batch(NamedTuple):
    """One chunk, whose `rows` are ready for the kernels. `weights` are the prior ones, or None if all are 1."""

    table: Table
    rows: Any
    y: Array
    weights: Array | None
    offset: Array | None

    def eta(self, raw_coefficients: Array) -> Array:
        eta = self.rows.times(raw_coefficients)
        return eta if self.offset is None else eta + self.offset

    def full_weights(self) -> Array:
        return np.ones(len(self.y)) if self.weights is None else self.weights


class WorkingModel(NamedTuple):
    """The deviance near `at`, in these working `coordinates`: deviance - 2 score·step + step·gram·step.

    The weights change with the step, and tr(K X'WX) with them, by trace_gradient·step for the trace matrix K that was
    asked for. `effective_rows` is the number of rows as the dispersion's likelihood counts them.
    """

    coordinates: Coordinates
    at: Array
    deviance: float
    score: Array
    gram: Gram
    raw_gram: Gram
    effective_rows: float
    trace_gradient: Array | None = None


class Pilot(NamedTuple):
    """What a fit to a sample of the rows found, beside its coefficients."""

    likelihood: Likelihood
    lam: Array


class InitialPass(NamedTuple):
    """A working model about a constant fit, with the weights of each row's own first mean.

    `constant_deviance` is the true deviance of that constant, and `raw_sums` the unweighted sum of each column.
    `least_information` is the least over the rows of the Likelihood's. After a `pilot`, the model is the true one at
    that fit, and the constant is not tried.
    """

    model: WorkingModel
    constant_deviance: float
    raw_sums: Array
    least_information: float
    pilot: Pilot | None = None


@dataclass(frozen=True, eq=False)
class Objective:
    """A likelihood that is a sum over rows. Raw column 0 is the constant, whether or not the model uses it.

    `n` counts the rows of positive weight, and `mean` is their mean response. `sample` gives the same objective for
    so many of the rows. `start` has raw coefficients at which to take the first weights, if any are known.
    The engine takes a deviance to be positive, so a loss that need not be is raised by a `shift`.
    """

    likelihood: Likelihood
    passes: Passes[Batch]
    n: int
    mean: float
    has_intercept: bool
    sample: Callable[[int], "Objective"]
    start: Array | None = None
    shift: float = 0.0

    # So many of the first coefficients only stand in for what the likelihood has eliminated, so ML integrates them too.
    stand_ins: ClassVar[int] = 0

    def with_likelihood(self, likelihood: Likelihood) -> Self:
        return replace(self, likelihood=likelihood)

    def size(self, model: WorkingModel) -> float:
        """The magnitude of the loss, which tolerances are shares of."""
        return abs(model.deviance - self.shift) + self.n if self.shift else model.deviance

    def longest_share(self, model: WorkingModel, delta: Array) -> float:
        """Of a step from there, the most that may be taken."""
        return 1.0

    def total(self, coordinates: Coordinates, function: Callable[[Batch], Result]) -> Result:
        """One pass: the sum over batches, whose rows include the extra columns."""
        extra = coordinates.extra
        if not len(extra):
            return total(self.passes(function))
        return total(self.passes(lambda batch: function(batch._replace(rows=batch.rows.extended(extra)))))

    def by_row(self, coordinates: Coordinates, at: Array) -> Callable[[Batch], Working]:
        """A function that gives each row's share of the working model there."""
        likelihood, raw = self.likelihood, coordinates.raw(at)
        return lambda batch: likelihood.working(batch.y, batch.eta(raw), batch.weights)

    def initial_pass(self, coordinates: Coordinates) -> InitialPass:
        likelihood, mean, extra_columns = self.likelihood, self.mean, len(coordinates.extra)
        at = np.zeros(coordinates.size)
        constant = 0.0
        if self.has_intercept:
            constant = at[0] = likelihood.constant_eta(mean)
        start = None if self.start is None else np.append(np.zeros(extra_columns), self.start)

        def sums(batch: Batch) -> tuple[Any, ...]:
            y, prior = batch.y, batch.full_weights()
            base = constant if batch.offset is None else constant + batch.offset
            if likelihood.is_least_squares:
                weight, residual, constant_deviance = prior, y - base, 0.0
            else:
                eta = likelihood.first_eta(y, prior, mean) if start is None else batch.eta(start)
                _, score, weight, _ = likelihood.working(y, eta, None)
                weight, residual = weight * prior, eta - base + score / weight
                constant_deviance = likelihood.working(y, base + np.zeros(len(y)), batch.weights).deviance.sum()
            score, gram = weight * residual, batch.rows.gram(weight)
            if likelihood.is_least_squares and batch.weights is None:
                # The constant's products with the columns are their sums.
                column_sums = gram.columns(slice(extra_columns, extra_columns + 1))[:, 0]
            else:
                column_sums = batch.rows.transpose_times(np.ones(len(y)))
            information = [likelihood.least_information(y, prior)]
            return (
                score @ residual,
                constant_deviance,
                gram,
                batch.rows.transpose_times(score),
                column_sums,
                information,
            )

        deviance, constant_deviance, gram, score, column_sums, information = self.total(coordinates, sums)
        return InitialPass(
            model=WorkingModel(
                coordinates, at, deviance, coordinates.gather(score), gram.transformed(coordinates.to_raw), gram, self.n
            ),
            constant_deviance=deviance if likelihood.is_least_squares else constant_deviance,
            raw_sums=column_sums[extra_columns:],
            least_information=min(information),
        )

    def pass_after(self, pilot: Pilot, at: Array, before: WorkingModel) -> InitialPass:
        """In place of the initial pass. `before` is the pilot's last model."""

        def sums(batch: Batch) -> tuple[Array, list[float]]:
            information = pilot.likelihood.least_information(batch.y, batch.full_weights())
            return batch.rows.transpose_times(np.ones(len(batch.y))), [information]

        model = self.with_likelihood(pilot.likelihood).expand(at, before._replace(effective_rows=self.n))
        column_sums, information = total(self.passes(sums))
        return InitialPass(model, np.inf, column_sums, min(information), pilot)

    def expand(
        self,
        at: Array,
        before: WorkingModel,
        *,
        observed: bool = False,
        trace_matrix: Gram | None = None,
        dispersion: float | None = None,
    ) -> WorkingModel:
        """The working model at `at`, with whatever does not change taken from the one `before`.

        `observed` asks for Newton's weights in place of Fisher's. Given a `dispersion`, the rows are counted anew.
        """
        likelihood, coordinates = self.likelihood, before.coordinates
        raw = coordinates.raw(at)
        keeps_gram = likelihood.is_least_squares
        raw_matrix = None if trace_matrix is None else coordinates.raw_matrix(trace_matrix)

        def sums(batch: Batch) -> tuple[Any, ...]:
            rows, eta = batch.rows, batch.eta(raw)
            working = likelihood.working(batch.y, eta, batch.weights, observed, raw_matrix is not None)
            gradient = count = None
            if raw_matrix is not None:
                gradient = rows.transpose_times(working.trace_slopes(rows.quadratic_forms(raw_matrix)))
            if dispersion is not None:
                prior = batch.full_weights()
                count = likelihood.effective_rows(batch.y[prior > 0], prior[prior > 0], dispersion)
            gram = None if keeps_gram else rows.gram(working.weight)
            return working.deviance.sum(), rows.transpose_times(working.score), gram, gradient, count

        deviance, score, gram, gradient, count = self.total(coordinates, sums)
        return WorkingModel(
            coordinates=coordinates,
            at=at,
            deviance=deviance + self.shift,
            score=coordinates.gather(score),
            gram=before.gram if keeps_gram else gram.transformed(coordinates.to_raw),
            raw_gram=before.raw_gram if keeps_gram else gram,
            effective_rows=before.effective_rows if count is None else count,
            trace_gradient=None if gradient is None else coordinates.gather(gradient),
        )
