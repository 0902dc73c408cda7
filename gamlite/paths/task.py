"""Run a method on all the rows and in each fold, and tabulate what it found."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import Source
from gamlite.data.table import Table
from gamlite.families.base import Family
from gamlite.paths.folds import Folds, pooled_error
from gamlite.paths.method import Method, Trace
from gamlite.paths.predictor import ShrunkenPredictor
from gamlite.paths.rows import FoldedRows, Sample, Score, read_matrix
from gamlite.paths.triangle import Triangle
from gamlite.paths.watch import Watch
from gamlite.progress import progress_bar
from gamlite.results.model import Model, Recipe
from gamlite.results.predictor import Predictor
from gamlite.runtime import ordered_map, total, warn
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
    folds: int


@dataclass(frozen=True, eq=False)
class Task:
    """Frozen terms, their rows, and the method that makes a path of them."""

    recipe: Recipe
    source: Source
    response: Response
    family: Family
    spec: Spec
    method: Method

    def model(self, title: str, predictor: Predictor, deviance: float, **rest: Any) -> Model:
        return Model(title, self.recipe, self.source, self.response, self.family, predictor, deviance, **rest)

    def run(self, folds: Folds) -> Findings:
        rows = read_matrix(self.spec, self.response, self.family, self.source, folds)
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
            training, test = folds.split(fold, rows.cells)
            watch.tick(fold, 0)
            own = rows.sample(training, method.by_sd)
            trace = method.trace(own, partial(watch.tick, fold), whole)
            # A fold's path may end sooner, and then stays where it ended.
            steps = trace.coefficients.take(np.arange(len(whole.index)), axis=0, mode="clip")
            watch.tick(fold, 1)
            return rows.score(own.unscaled(steps), test), trace.converged

        results = list(ordered_map(validate, range(folds.count), watch.ended))
        columns = self._criteria(sample, whole, rows.score(coefficients, everything).deviances) | whole.columns
        if results:
            deviances, weights = map(np.array, zip(*(score for score, _ in results), strict=True))
            columns["cv_error"], columns["cv_se"] = pooled_error(deviances, weights)
        if not (whole.converged and all(converged for _, converged in results)):
            warn("Some fits along the path did not converge, so their estimates are not the best ones.")
        centres = sample.centres + rows.shifts[1:-1]
        return Findings(whole, rows.unshifted(coefficients), centres, sample.scales, columns, folds.count)

    def _criteria(self, sample: Sample, trace: Trace, deviance: Array) -> dict[str, Array]:
        """As the Fit of each step would give them; and Mallows's Cp as in leaps."""
        n, df = self.response.n, self.spec.intercept + trace.column_df.sum(axis=1)
        df = np.where(np.abs(df - df.round()) < 1e-9, df.round(), df)
        columns = {"df": df, "deviance": deviance}
        if not self.method.has_true_df or (self.family.estimates_dispersion and not self.family.is_least_squares):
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
            logs = total(self.source.map(_log_weights)) if self.recipe.weights else 0
            return n * (np.log(2 * np.pi * deviance / n) + 1) - logs
        level = np.array([self.family.functions.link(self.response.mean)])
        null = self.model("", ShrunkenPredictor(Spec(()), level, np.ones(1), np.ones(1)), 1.0)
        return deviance - null.null_deviance - 2 * null.log_likelihood


def _log_weights(table: Table) -> float:
    return 0.0 if table.weights is None else float(np.log(table.weights).sum())
