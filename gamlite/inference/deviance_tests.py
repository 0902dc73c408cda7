"""The test of one fit against a larger one, by the change in deviance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from gamlite.results.model import Model
from gamlite.terms.base import Term
from gamlite.terms.splines import Spline


class Stage(NamedTuple):
    """One fit in a table. `misfit` is what tests compare: the deviance, unless each fit has its own theta.

    `margins` counts the variables of estimated tensor terms, in binary data only.
    """

    df_resid: float
    deviance: float
    misfit: float
    is_adaptive: bool = False
    margins: int = 0


class Scale(NamedTuple):
    """The dispersion that tests divide by, and its degrees of freedom if it is estimated."""

    dispersion: float
    df: float | None


def stage_of(model: Model, by_likelihood: bool = False) -> Stage:
    misfit = -2 * model.log_likelihood if by_likelihood else model.deviance
    stage = Stage(model.n - model.corrected_df.anova, model.deviance, misfit)
    if model.solution is None or not model.solution.estimates_smoothness:
        return stage
    estimated = [term for term, smooth, _ in model.solution.spec.smooths() if smooth.is_estimated]
    counts = [sum(isinstance(basis, Spline) for basis in term.bases) for term in estimated]
    margins = sum(count for count in counts if count > 1) if model.is_binary else 0
    return stage._replace(is_adaptive=True, margins=margins)


def scale_of(model: Model) -> Scale:
    return Scale(model.dispersion, stage_of(model).df_resid if model.family.estimates_dispersion else None)


def first_row(stage: Stage) -> list[float]:
    return [stage.df_resid, stage.deviance, *[np.nan] * 4]


def deviance_test(before: Stage, after: Stage, scale: Scale, direction: float = 1) -> list[float]:
    """The df, the change in deviance and its test. `direction` is -1 where `after` is the smaller model."""
    df, change = before.df_resid - after.df_resid, before.misfit - after.misfit
    if before.is_adaptive or after.is_adaptive:
        # A smooth that is nearly straight adds nearly no df, and a test on so few rejects far too often.
        # In binary data a tensor, which has a lam for each margin, needs a df for each.
        df = direction * max(direction * df, 1, direction * (after.margins - before.margins))
    if abs(df) < 1e-8:
        return [0.0, change, np.nan, np.nan]
    statistic = np.maximum(change * np.sign(df), 0) / scale.dispersion
    if scale.df is None:
        return [df, change, statistic, special.chdtrc(abs(df), statistic)]
    return [df, change, statistic / abs(df), special.fdtrc(abs(df), scale.df, statistic / abs(df))]


def droppable(terms: Sequence[Term]) -> list[Term]:
    """Those that no interaction contains."""
    interactions = [(term.part, set(term.factors)) for term in terms if len(term.factors) > 1]
    return [t for t in terms if not any(t.part == part and set(t.factors) < other for part, other in interactions)]
