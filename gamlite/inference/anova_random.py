"""Analysis of deviance beside random effects, which count as error at the larger fit's variances."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from gamlite.arrays import Array
from gamlite.data.outline import refuse_without_rows
from gamlite.fitting.refit import refitted
from gamlite.inference.deviance_tests import Stage, deviance_test, droppable, first_row, scale_of, stage_of
from gamlite.results.corrected_df import corrected_df
from gamlite.results.model import Model
from gamlite.results.satterthwaite import random_penalties, satterthwaite_df
from gamlite.terms.base import Term


def random_terms(model: Model) -> dict[Hashable, Term]:
    """By what they group and multiply, which is the same however they are spelt."""
    terms = () if model.solution is None else model.solution.spec.terms
    return {(frozenset(term.variables), len(term.smooths)): term for term in terms if term.is_random}


class _Held(NamedTuple):
    """A fit in which some random effects have given variances, and the edf that each of their smooths takes."""

    stage: Stage
    edf: Array


def _holding(model: Model, terms: Sequence[Term], variances: Model, kept: Collection[Hashable]) -> _Held:
    """Refit these terms, with the `kept` random effects at the lam that they have in the fit `variances`.

    Such an effect is part of the error: its penalty counts as deviance, and its edf as residual.
    """
    lam, theirs, own = variances.solved("anova()").lam_by_label, random_terms(variances), random_terms(model)
    held = {}
    for key in kept:
        pairs = zip(own[key].smooths, theirs[key].smooths, strict=True)
        smooths = tuple(replace(smooth, lam=np.array([lam[other.label]])) for smooth, other in pairs)
        held[own[key]] = replace(own[key], smooths=smooths)
    if not (model.source.has_rows or variances.source.has_rows):
        refuse_without_rows("This anova fits again, so it")
    with_rows = model if model.source.has_rows else replace(variances, family=model.family, predictor=model.predictor)
    fitted = refitted(with_rows, (held.get(term, term) for term in terms))
    solution = fitted.solved("anova()")
    places = {smooth: solution.coordinates.within(columns) for _, smooth, columns in solution.spec.smooths()}
    ranges = [places[smooth] for term in held.values() for smooth in term.smooths]
    penalty = sum(solution.penalty[own] @ solution.coefficients[own] ** 2 for own in ranges)
    used = corrected_df(solution, variances.dispersion, solution.total_edf, held.values()).anova
    stage = stage_of(fitted)._replace(df_resid=model.n - used, deviance=fitted.deviance + penalty)
    return _Held(stage._replace(misfit=stage.deviance), np.array([solution.edf[own].sum() for own in ranges]))


def _test_beside_random(small: _Held, large: _Held, model: Model, kept: Collection[Hashable]) -> list[float]:
    """The denominator's df, and then as `deviance_test`. `model` is the fit that gave the variances."""
    solution, scale = model.solved("anova()"), scale_of(model)
    df = small.stage.df_resid - large.stage.df_resid
    if scale.df is not None and len(estimated := random_penalties(solution)) and df > 1e-8:
        # What a random effect takes over from the dropped terms is how fast their variance falls with its lam.
        rows = {smooth: own.start for smooth, own in solution.spec.penalty_rows.items()}
        gradient = np.zeros(len(solution.lam))
        gradient[[rows[smooth] for key in kept for smooth in random_terms(model)[key].smooths]] = large.edf - small.edf
        gradient = np.pad(gradient[estimated], (0, solution.penalties.shears)) / max(df, 1)
        scale = scale._replace(df=float(satterthwaite_df(solution, gradient)[0]))
    return [scale.df or large.stage.df_resid, *deviance_test(small.stage, large.stage, scale)]


def compared_beside_random(before: Model, after: Model, direction: float, kept: list[Hashable]) -> list[list[float]]:
    """The rows of both fits."""
    small, large = (before, after) if direction > 0 else (after, before)
    # Each is scored at the larger fit's theta too.
    small = replace(small, family=large.family)
    held = [_holding(model, model.solved("anova()").spec.terms, large, kept) for model in (small, large)]
    df_resid, df, change, *test = _test_beside_random(held[0], held[1], large, kept)
    first, second = held if direction > 0 else reversed(held)
    return [first_row(first.stage), [df_resid, second.stage.deviance, direction * df, direction * change, *test]]


def by_term_beside_random(model: Model, kind: str) -> tuple[list[list[float]], list[Term]]:
    """Every random effect stays in, but for the one that is being tested, which is dropped from the whole fit."""
    terms, random = model.solved("anova()").spec.terms, random_terms(model)

    @cache
    def holding(without: tuple[Term, ...], tested: Term | None = None) -> _Held:
        kept = [key for key, term in random.items() if term is not tested]
        return _holding(model, [term for term in terms if term not in without], model, kept)

    fixed = tuple(term for term in terms if not term.is_random)
    rows = [first_row(holding(fixed if kind == "sequential" else ()).stage)]
    tested = list(terms) if kind == "sequential" else droppable(terms)
    for term in tested:
        if term.is_random:
            small, large = holding((term,), term), holding((), term)
            df_resid, test = large.stage.df_resid, deviance_test(small.stage, large.stage, scale_of(model))
        else:
            later = fixed[fixed.index(term) + 1 :] if kind == "sequential" else ()
            small, large = holding((term, *later)), holding(later)
            df_resid, *test = _test_beside_random(small, large, model, list(random))
        rows.append([df_resid, (large if kind == "sequential" else small).stage.deviance, *test])
    return rows, tested
