"""Analysis of deviance between nested fits, each against the one before."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special

from gamlite.errors import DataError
from gamlite.inference.anova_mixed import is_mixed, likelihood_ratios
from gamlite.inference.anova_quantile import compare_by_wald, with_one_loss
from gamlite.inference.anova_random import compared_beside_random, random_terms
from gamlite.inference.anova_table import BESIDE_RANDOM, anova_table, formula_text, refuse_robust
from gamlite.inference.deviance_tests import Scale, Stage, deviance_test, first_row, scale_of, stage_of
from gamlite.inference.nesting import check_comparable
from gamlite.results.model import Model

_AT_EDGE = "Theta counts as one df. The p-value allows for its being at the edge of its range under the null."


def compare(models: Sequence[Model]) -> pd.DataFrame:
    for model in models:
        refuse_robust(model)
        if model.is_firth:
            raise ValueError("Each of Firth's fits has its own penalty. Test the larger one's terms with kind='II'.")
    directions = [check_comparable(first, second) for first, second in pairwise(models)]
    for model in models:
        model.predictor.variances()  # Refuses fits that claim no p-values.
    lines = [f"Model {i}: {formula_text(model)}" for i, model in enumerate(models)]
    if len({model.family.name for model in models}) > 1:
        lines = [f"{line} ({model.family})" for line, model in zip(lines, models, strict=True)]
    elif len(set(map(formula_text, models))) < len(models):
        lines = [f"{line} ({model.title})" for line, model in zip(lines, models, strict=True)]
    if models[0].is_sandwiched:
        if not any(model.solved("anova()").penalty.any() for model in models):
            return compare_by_wald(models, directions, lines)
        models = with_one_loss(models)
        lines.append("Each is fitted with the smoothed loss of the largest.")
    if any(map(is_mixed, models)):
        return likelihood_ratios(models, directions, lines)
    if any(model.family.parts for model in models):
        return _compare_parted(models, directions, lines)
    by_likelihood = len({tuple(model.family.shape.values()) for model in models}) > 1
    stages = [stage_of(model, by_likelihood) for model in models]
    scale = scale_of(min(models, key=lambda model: stage_of(model).df_resid))
    if by_likelihood:
        # A likelihood has its dispersion in it already.
        scale = scale._replace(dispersion=1.0)
    rows = [first_row(stages[0])]
    notes = []
    for (before, after), pair, direction in zip(pairwise(stages), pairwise(models), directions, strict=True):
        if pair[0].family.name != pair[1].family.name:
            rows.append(
                [after.df_resid, after.deviance, *_theta_test(before, after, _theta_direction(*pair, direction))]
            )
            notes = [_AT_EDGE]
            continue
        direction = direction or np.copysign(1, before.df_resid - after.df_resid)
        if kept := [key for key in random_terms(pair[0]) if key in random_terms(pair[1])]:
            first, second = compared_beside_random(*pair, direction, kept)
            rows = [*(rows if len(rows) > 1 else [first]), second]
            notes = [BESIDE_RANDOM]
        else:
            rows.append([after.df_resid, after.deviance, *deviance_test(before, after, scale, direction)])
    return anova_table(rows, pd.RangeIndex(len(rows), name="model"), models[0], [*lines, *notes])


def _compare_parted(models: Sequence[Model], directions: Sequence[int], lines: list[str]) -> pd.DataFrame:
    """By their likelihoods, as a fit with a dispersion formula may be compared with one that has none."""
    stages = []
    for model in models:
        stage, misfit = stage_of(model), -2 * model.maximised_log_likelihood
        df_resid = stage.df_resid - model.family.extra_parameters
        stages.append(stage._replace(df_resid=df_resid, deviance=misfit, misfit=misfit))
    rows, notes = [first_row(stages[0])], []
    for (before, after), pair, direction in zip(pairwise(stages), pairwise(models), directions, strict=True):
        direction = direction or np.copysign(1, before.df_resid - after.df_resid)
        rows.append([after.df_resid, after.deviance, *deviance_test(before, after, Scale(1.0, None), direction)])
        if len({(model.family.name, "zero" in model.recipe.arguments) for model in pair}) > 1:
            notes = ["A part that vanishes is at the edge of its range, so a test of it is conservative."]
    headed = [*lines, "The deviance is -2 log L.", *notes]
    return anova_table(rows, pd.RangeIndex(len(rows), name="model"), next(m for m in models if m.family.parts), headed)


def _theta_direction(first: Model, second: Model, direction: int) -> int:
    """For a family and its limit, such as the negative binomial and the Poisson. The limit is the smaller model."""
    wider = len(second.family.extra) - len(first.family.extra)
    if not wider or direction == -wider:
        raise DataError(
            f"The {first.family.name} and {second.family.name} fits are not nested. The fit with theta must estimate "
            "it, and have all the terms of the other. Compare their aic."
        )
    return wider


def _theta_test(before: Stage, after: Stage, direction: float) -> list[float]:
    """The limit is at the edge of theta's range, so half the time theta gains nothing (Self and Liang 1987)."""
    df, change = before.df_resid - after.df_resid + direction, before.misfit - after.misfit
    statistic, rest = max(direction * change, 0), max(direction * df - 1, 0)
    without_theta = special.chdtrc(rest, statistic) if rest > 1e-8 else float(statistic == 0)
    return [df, change, statistic, (without_theta + special.chdtrc(rest + 1, statistic)) / 2]
