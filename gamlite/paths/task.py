"""Run a method on all the rows and in each fold, and tabulate what it found."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import Source
from gamlite.families.base import Family
from gamlite.paths.folds import Folds, pooled_error
from gamlite.paths.method import Method, Trace
from gamlite.paths.predictor import ShrunkenPredictor
from gamlite.paths.rows import FoldedRows, Sample, Score, read_matrix
from gamlite.paths.triangle import Triangle
from gamlite.paths.watch import Watch
from gamlite.progress import progress_bar
from gamlite.results.model import Model, log_weights
from gamlite.results.predictor import Predictor
from gamlite.results.recipe import Recipe
from gamlite.runtime import ordered_map, total, warn
from gamlite.settings import check_memory
from gamlite.terms.response import Response
from gamlite.terms.spec import Spec


@dataclass(frozen=True, eq=False)
class Findings:
    """`coefficients` are in the data's units. `centres` and `scales` are the columns', without the intercept's."""

    trace: Trace
    coefficients: Array
    centres: Array
    scales: Array
    columns: dict[str, Array]
    folds: Folds
    # The method that gave the trace, which may be longer than the task's own.
    method: Method


@dataclass(frozen=True, eq=False)
class Task:
    """Frozen terms, their rows, and the method that makes a path of them."""

    recipe: Recipe
    source: Source
    responses: tuple[Response, ...]
    family: Family
    spec: Spec
    method: Method

    @property
    def response(self) -> Response:
        """The only response; or the first of several, which all have the same rows."""
        return self.responses[0]

    def model(self, title: str, predictor: Predictor, deviance: float, **rest: Any) -> Model:
        return Model(title, self.recipe, self.source, self.response, self.family, predictor, deviance, **rest)

    def run(self, folds: Folds) -> Findings:
        rows = read_matrix(self.spec, self.responses, self.family, self.source, folds)
        method: Method | None = self.method
        while method is not None:
            with progress_bar(self.recipe.function.__name__, 100, "%") as advance:
                findings = self._run(method, rows, folds, Watch(folds.count + 1, advance))
            method = method.prolonged(findings.trace.index, findings.columns["cv_error"]) if folds.count else None
        return findings

    def _run(self, method: Method, rows: FoldedRows, folds: Folds, watch: Watch) -> Findings:
        everything = np.arange(len(rows.cells))
        sample = rows.sample(everything, method.by_sd)
        whole = method.trace(sample, partial(watch.tick, -1))
        watch.tick(-1, 1)
        coefficients = sample.unscaled(whole.coefficients)

        def validate(fold: int) -> tuple[Score, bool]:
            steps, converged = _in_fold(method, rows, folds, whole, watch, fold)
            return rows.score(steps, folds.split(fold, rows.cells)[1]), converged

        results = list(ordered_map(validate, range(folds.count), watch.ended))
        deviance = rows.score(coefficients, everything).deviances
        columns = self._criteria(sample, whole, deviance.reshape(len(deviance), -1).sum(axis=1)) | whole.columns
        columns |= self._by_response("deviance", deviance)
        if results:
            deviances, weights = map(np.array, zip(*(score for score, _ in results), strict=True))
            summed = deviances.reshape(*deviances.shape[:2], -1).sum(axis=2)
            columns["cv_error"], columns["cv_se"] = pooled_error(summed, weights)
            columns |= self._by_response("cv_error", deviances.sum(axis=0) / weights.sum())
        if not (whole.converged and all(converged for _, converged in results)):
            warn("Some fits along the path did not converge, so their estimates are not the best ones.")
        return Findings(
            trace=whole,
            coefficients=rows.unshifted(coefficients),
            centres=sample.centres + rows.shifts[rows.columns],
            scales=sample.scales,
            columns=columns,
            folds=folds,
            method=method,
        )

    def _by_response(self, name: str, values: Array) -> dict[str, Array]:
        if len(self.responses) == 1:
            return {}
        return {f"{name}[{response.label}]": own for response, own in zip(self.responses, values.T, strict=True)}

    def fold_coefficients(self, findings: Findings, steps: Array) -> list[Array]:
        """Each fold's coefficients at these steps, in the data's units. They are too many to keep, so are refitted."""
        folds = findings.folds
        check_memory(folds.count * len(steps) * findings.coefficients[0].size, "The folds' fits", "Ask for one step")
        rows = read_matrix(self.spec, self.responses, self.family, self.source, folds)
        with progress_bar("held_out", 100, "%") as advance:
            watch = Watch(folds.count, advance)

            def refit(fold: int) -> Array:
                return rows.unshifted(_in_fold(findings.method, rows, folds, findings.trace, watch, fold)[0][steps])

            return list(ordered_map(refit, range(folds.count), watch.ended))

    def _criteria(self, sample: Sample, trace: Trace, deviance: Array) -> dict[str, Array]:
        """As the Fit of each step would give them; and Mallows's Cp as in leaps."""
        n, df = self.response.n, self.spec.intercept + trace.column_df.sum(axis=1)
        df = np.where(np.abs(df - df.round()) < 1e-9, df.round(), df)
        columns = {"df": df, "deviance": deviance}
        is_quasi = self.family.estimates_dispersion and not self.family.is_least_squares
        if not self.method.has_true_df or is_quasi or len(self.responses) > 1:
            return columns
        weight, is_least_squares = self.response.total_weight, self.family.is_least_squares
        if is_least_squares and len(sample.x) + self.spec.intercept < n:
            full = Triangle(sample.x, sample.y).add(np.arange(len(sample.x)))
            if full.rss > 1e-26 * (sample.y @ sample.y):
                columns["cp"] = deviance / weight / full.rss * (n - self.spec.intercept - full.rank) - n + 2 * df
        misfit = self._misfit(deviance)
        for name, cost in (("aic", 2), ("bic", np.log(n))):
            columns[name] = misfit + cost * (df + self.family.extra_parameters)
        if is_least_squares:
            # Rounded, so that the intercept alone explains exactly nothing.
            left = deviance / weight / (sample.y @ sample.y)
            left[np.abs(left - 1) < 1e-13] = 1
            columns["rsquared_adj"] = 1 - left * (n - self.spec.intercept) / np.where(df < n, n - df, np.nan)
        return columns

    def _misfit(self, deviance: Array) -> Array:
        """-2 times the log-likelihood. It differs from the deviance, or from n log RSS, by a constant."""
        n = self.response.n
        if self.family.is_least_squares:
            logs = total(self.source.map(log_weights)) if self.recipe.weights else 0
            return n * (np.log(2 * np.pi * deviance / n) + 1) - logs
        level = np.array([self.family.functions.link(self.response.mean)])
        null = self.model("", ShrunkenPredictor(Spec(()), level, np.ones(1), np.ones(1)), 1.0)
        return deviance - null.null_deviance - 2 * null.log_likelihood


def _in_fold(
    method: Method, rows: FoldedRows, folds: Folds, whole: Trace, watch: Watch, fold: int
) -> tuple[Array, bool]:
    """The coefficients that a fold's training rows give at each step of the whole path, and whether they converged."""
    watch.tick(fold, 0)
    sample = rows.sample(folds.split(fold, rows.cells)[0], method.by_sd)
    trace = method.trace(sample, partial(watch.tick, fold), whole)
    watch.tick(fold, 1)
    # A fold's path may end sooner, and then stays where it ended.
    return sample.unscaled(trace.coefficients.take(np.arange(len(whole.index)), axis=0, mode="clip")), trace.converged
