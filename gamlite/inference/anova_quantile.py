"""Tests between nested quantile fits, whose loss is no likelihood."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.outline import refuse_without_rows
from gamlite.fitting.refit import refitted
from gamlite.inference.anova_table import anova_table
from gamlite.inference.estimates import Estimates, WaldTest
from gamlite.inference.nesting import aligned_rows
from gamlite.results.model import Model


def _check_rows(models: Sequence[Model]) -> None:
    if not all(model.source.has_rows for model in models):
        refuse_without_rows("An anova between quantile fits")


def with_one_loss(models: Sequence[Model]) -> list[Model]:
    """The largest fit's scale makes a change in its loss about chi-squared, so the others are fitted with that."""
    _check_rows(models)
    largest = max(models, key=lambda model: (model.solved("anova()").penalty.any(), model.predictor.used_df))
    family = largest.family.with_extra_held()
    return [
        replace(model, family=family)
        if model is largest
        else refitted(replace(model, family=family), model.solved("anova()").spec.terms)
        for model in models
    ]


def compare_by_wald(models: Sequence[Model], directions: Sequence[int], lines: list[str]) -> pd.DataFrame:
    """As quantreg does, by the larger fit's covariance."""
    _check_rows(models)
    rows = [[models[0].df_resid, *[np.nan] * 3]]
    for (before, after), direction in zip(pairwise(models), directions, strict=True):
        test = _wald_test(after, before) if direction < 0 else _wald_test(before, after)
        rows.append([after.df_resid, before.df_resid - after.df_resid, test.statistic, test.pvalue])
    index, columns = pd.RangeIndex(len(rows), name="model"), ["df_resid", "df", "statistic", "pvalue"]
    return anova_table(rows, index, models[0], [*lines, "The tests are Wald's."], columns)


def _wald_test(small: Model, large: Model) -> WaldTest:
    """That the larger fit is one which the smaller could give."""
    own, solution = small.solved("anova()"), large.solved("anova()")
    (table, other), coordinates = aligned_rows(small, large, "given"), solution.coordinates
    if own.coordinates.size == coordinates.size:
        return WaldTest.of(np.nan, 0, large.test_df)
    within, rows = own.coordinates.extend(own.spec.rows(table)), coordinates.extend(solution.spec.rows(other))
    gram = rows.gram(np.ones(rows.n)).transformed(coordinates.to_raw)
    factor, lengths = gram.factor(np.zeros(coordinates.size)), np.sqrt(gram.diagonal())

    def in_large(values: Array) -> Array:
        return factor.solve(coordinates.gather(rows.transpose_times(values)))

    span = [in_large(within.times(own.coordinates.raw(unit))) for unit in np.eye(own.coordinates.size)]
    across = np.linalg.qr((np.reshape(span, (-1, coordinates.size)) * lengths).T, "complete").Q.T[len(span) :] * lengths
    gap = in_large(large.predictor.eta(other) - small.predictor.eta(table))
    return Estimates.of(large, across @ gap, np.arange(coordinates.size), across, is_linear=True).wald_test()
