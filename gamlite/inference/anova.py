"""Analysis of deviance: between nested fits, term by term, and dropping each term."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from gamlite.data.outline import refuse_without_rows
from gamlite.errors import DataError, check_choice
from gamlite.fitting.refit import refitted
from gamlite.inference.anova_random import by_term_beside_random, compared_beside_random, random_terms
from gamlite.inference.anova_table import anova_table
from gamlite.inference.deviance_tests import Scale, Stage, deviance_test, droppable, first_row, scale_of, stage_of
from gamlite.inference.nesting import check_comparable
from gamlite.linalg.dense import cholesky
from gamlite.results.model import Model
from gamlite.terms.base import Term
from gamlite.terms.spec import INTERCEPT

_BESIDE_RANDOM = "Random effects count as error, at the larger fit's variances. An F test has Satterthwaite's df."


def _formula(model: Model) -> str:
    return " ".join(model.recipe.formula.text.split())


def _refitted(model: Model, terms: tuple[Term, ...]) -> Stage:
    if not model.source.has_rows:
        refuse_without_rows("This anova fits again, so it")
    try:
        return stage_of(refitted(model, terms))
    except DataError:
        # Without an intercept, some links have no valid mean until a term is added.
        return Stage(model.n - model.solved("anova()").spec.with_terms(terms).layout.size, np.nan, np.nan)


def compare(models: Sequence[Model]) -> pd.DataFrame:
    directions = [check_comparable(first, second) for first, second in pairwise(models)]
    for model in models:
        model.predictor.variances()  # Refuses fits that claim no p-values.
    by_likelihood = len({tuple(model.family.shape.values()) for model in models}) > 1
    stages = [stage_of(model, by_likelihood) for model in models]
    scale = scale_of(min(models, key=lambda model: stage_of(model).df_resid))
    rows = [first_row(stages[0])]
    notes = []
    for (before, after), pair, direction in zip(pairwise(stages), pairwise(models), directions, strict=True):
        direction = direction or np.copysign(1, before.df_resid - after.df_resid)
        if kept := [key for key in random_terms(pair[0]) if key in random_terms(pair[1])]:
            first, second = compared_beside_random(*pair, direction, kept)
            rows = [*(rows if len(rows) > 1 else [first]), second]
            notes = [_BESIDE_RANDOM]
        else:
            rows.append([after.df_resid, after.deviance, *deviance_test(before, after, scale, direction)])
    lines = [f"Model {i}: {_formula(model)}" for i, model in enumerate(models)]
    if len(set(map(_formula, models))) < len(models):
        lines = [f"{line} ({model.title})" for line, model in zip(lines, models, strict=True)]
    return anova_table(rows, pd.RangeIndex(len(rows), name="model"), models[0], [*lines, *notes])


def by_term(model: Model, kind: str) -> pd.DataFrame:
    check_choice("kind", kind, ("sequential", "drop"))
    spec = model.solved("anova() of one fit").spec
    if random_terms(model):
        rows, tested = by_term_beside_random(model, kind)
        first = INTERCEPT if spec.intercept and kind == "sequential" else "<none>"
        heading = "Terms added in order" if kind == "sequential" else "Each term dropped in turn"
        labels = [first, *(term.label for term in tested)]
        return anova_table(rows, labels, model, [f"{heading}: {_formula(model)}", _BESIDE_RANDOM])
    full, scale = stage_of(model), scale_of(model)
    if kind == "sequential":
        stages = _sequence(model)
        rows = [
            [after.df_resid, after.deviance, *deviance_test(before, after, scale)] for before, after in pairwise(stages)
        ]
        labels = [INTERCEPT if spec.intercept else "<none>", *(term.label for term in spec.terms)]
        return anova_table([first_row(stages[0]), *rows], labels, model, [f"Terms added in order: {_formula(model)}"])

    if scale.df and not full.is_adaptive:
        # R's drop1 takes its F from the deviance, where anova takes it from Pearson's statistic.
        scale = Scale(max(model.deviance / scale.df, model.rounding), scale.df)
    dropped = droppable(spec.terms)
    rows = [
        [s.df_resid, s.deviance, *deviance_test(s, full, scale)] for s in (_without(model, term) for term in dropped)
    ]
    labels = ["<none>", *(term.label for term in dropped)]
    return anova_table([first_row(full), *rows], labels, model, [f"Each term dropped in turn: {_formula(model)}"])


def _is_least_squares(model: Model) -> bool:
    """Then X'WX holds every smaller fit, and no pass is needed."""
    return model.family.is_least_squares and not any(term.smooths for term in model.solved("anova()").spec.terms)


def _sequence(model: Model) -> list[Stage]:
    solution = model.solved("anova()")
    spec = solution.spec
    if not _is_least_squares(model):
        return [*(_refitted(model, spec.terms[:size]) for size in range(len(spec.terms))), stage_of(model)]
    squares = np.square(cholesky(solution.gram.block(slice(0, solution.coordinates.size))) @ solution.coefficients)
    deviances = model.deviance + np.append(squares[::-1].cumsum()[::-1], 0)
    ends = [int(spec.intercept), *(solution.coordinates.within(spec.layout.coefficients[t]).stop for t in spec.terms)]
    return [Stage(model.n - end, deviances[end], deviances[end]) for end in ends]


def _without(model: Model, term: Term) -> Stage:
    solution = model.solved("anova()")
    spec, coordinates = solution.spec, solution.coordinates
    if not _is_least_squares(model) or len(coordinates.extra) or len(coordinates.aliases):
        return _refitted(model, tuple(other for other in spec.terms if other is not term))
    own = spec.layout.coefficients[term]
    coefficients = solution.coefficients[own]
    deviance = model.deviance + float(coefficients @ np.linalg.solve(solution.covariance.block(own), coefficients))
    return Stage(model.df_resid + len(coefficients), deviance, deviance)
