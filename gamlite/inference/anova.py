"""Analysis of deviance of one fit's terms: added in order, each dropped in turn, and by Type II and III tests."""

from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd

from gamlite.data.outline import refuse_without_rows
from gamlite.errors import DataError, check_choice
from gamlite.fitting.refit import refitted
from gamlite.inference.anova_mixed import in_order, is_mixed
from gamlite.inference.anova_random import by_term_beside_random, random_terms
from gamlite.inference.anova_table import BESIDE_RANDOM, COLUMNS, anova_table, formula_text, refuse_robust
from gamlite.inference.anova_wald import relatives, summing_to_zero, wald_rows
from gamlite.inference.deviance_tests import Scale, Stage, deviance_test, droppable, first_row, scale_of, stage_of
from gamlite.inference.estimates import WaldTest
from gamlite.inference.profile_likelihood import Profile
from gamlite.inference.robust import robust_kind, with_errors_of
from gamlite.inference.wording import errors_label
from gamlite.linalg.dense import cholesky
from gamlite.results.model import Model
from gamlite.terms.base import Term
from gamlite.terms.spec import INTERCEPT


def _check_rows(model: Model) -> None:
    if not model.source.has_rows:
        refuse_without_rows("This anova fits again, so it")


def _refitted(model: Model, terms: tuple[Term, ...]) -> Stage:
    _check_rows(model)
    try:
        return stage_of(refitted(model, terms))
    except DataError:
        # Without an intercept, some links have no valid mean until a term is added.
        return Stage(model.n - model.solved("anova()").spec.with_terms(terms).layout.size, np.nan, np.nan)


def by_term(model: Model, kind: str) -> pd.DataFrame:
    check_choice("kind", kind, ("sequential", "drop", "II", "III", "wald"))
    spec = model.solved("anova() of one fit").spec
    if kind not in ("sequential", "drop"):
        return _by_type(model, kind)
    refuse_robust(model)
    if is_mixed(model) or model.is_sandwiched:
        return _by_wald(model, kind)
    if random_terms(model):
        rows, tested = by_term_beside_random(model, kind)
        first = _without_terms(model) if kind == "sequential" else "<none>"
        heading = "Terms added in order" if kind == "sequential" else "Each term dropped in turn"
        labels = [first, *(term.label for term in tested)]
        return anova_table(rows, labels, model, [f"{heading}: {formula_text(model)}", BESIDE_RANDOM])
    smaller, scale = _SmallerFits(model), scale_of(model)
    if kind == "sequential":
        stages = smaller.sequence()
        rows = [
            [after.df_resid, after.deviance, *deviance_test(before, after, scale)] for before, after in pairwise(stages)
        ]
        labels = [_without_terms(model), *spec.tested.values()]
        lines = [f"Terms added in order: {formula_text(model)}", *smaller.notes]
        return anova_table([first_row(stages[0]), *rows], labels, model, lines)

    full, dropped = smaller.without(()), droppable(list(spec.tested))
    if scale.df and not full.is_adaptive:
        # R's drop1 takes its F from the deviance, where anova takes it from Pearson's statistic.
        scale = Scale(max(model.deviance / scale.df, model.rounding), scale.df)
    stages = [smaller.without((term,)) for term in dropped]
    rows = [first_row(full), *([s.df_resid, s.deviance, *deviance_test(s, full, scale)] for s in stages)]
    rows = [[*row, _aic(model, stage, full)] for row, stage in zip(rows, [full, *stages], strict=True)]
    labels = ["<none>", *(spec.tested[term] for term in dropped)]
    lines = [f"Each term dropped in turn: {formula_text(model)}", *smaller.notes]
    return anova_table(rows, labels, model, lines, [*COLUMNS, "aic"])


def _by_wald(model: Model, kind: str) -> pd.DataFrame:
    if kind == "sequential":
        heading, tests = "Terms added in order", in_order(model)
    else:
        titles = model.solved("anova()").spec.tested
        kept = set(titles.values()) - {titles[term] for term in droppable(list(titles))}
        heading = "Each term dropped in turn"
        tests = {label: test for label, test in wald_rows(model, True).items() if label not in kept}
    lines = [f"{heading}, by Wald's method: {formula_text(model)}"]
    return anova_table(list(tests.values()), list(tests), model, lines, WaldTest._fields)


def _aic(model: Model, stage: Stage, full: Stage) -> float:
    """As R's drop1 has it: at the full fit's dispersion, and for lm without the likelihood's constant."""
    cost = 2 * (full.df_resid - stage.df_resid)
    if model.recipe.function.__name__ == "lm":
        return model.n * np.log(stage.deviance / model.n) + 2 * (model.n - stage.df_resid)
    if model.family.is_normal:
        return model.information(2) + model.n * np.log(np.divide(stage.deviance, full.deviance)) + cost
    return model.information(2) + np.divide(stage.misfit - full.misfit, model.dispersion) + cost


def _by_type(model: Model, kind: str) -> pd.DataFrame:
    """Type II tests each term after all but its relatives, and Type III after all the others."""
    terms, is_three, formula = model.solved("anova()").spec.terms, kind == "III", formula_text(model)
    heading = f"Type {'III' if is_three else 'II'} tests"
    if is_three and any(relatives(terms, term) for term in terms):
        _check_rows(model)
        model = with_errors_of(model, refitted(model, map(summing_to_zero, terms)))
        terms = model.solved("anova()").spec.terms
    if kind == "wald" or robust_kind(model) or random_terms(model) or is_mixed(model) or model.is_sandwiched:
        tests, errors = wald_rows(model, is_three), errors_label(model)
        lines = [f"{heading}, by Wald's method: {formula}", *([f"Errors: {errors}"] if errors else [])]
        if errors and any(test.df and np.isnan(test.statistic) for test in tests.values()):
            lines.append("A term has no test where the clusters, or the rows of a level, are too few for it.")
        return anova_table(list(tests.values()), list(tests), model, lines, WaldTest._fields)
    smaller, scale, rows = _SmallerFits(model), scale_of(model), []
    titles = model.solved("anova()").spec.tested
    for term in titles:
        ignored = () if is_three else tuple(relatives(terms, term))
        test = deviance_test(smaller.without((term, *ignored)), smaller.without(ignored), scale)
        rows.append([scale.df or model.df_resid, *test])
    columns = [name for name in COLUMNS if name != "deviance"]
    return anova_table(rows, list(titles.values()), model, [f"{heading}: {formula}", *smaller.notes], columns)


class _SmallerFits:
    """The fits without some terms. Firth's keep the whole fit's penalty, and only hold those terms at zero."""

    def __init__(self, model: Model) -> None:
        self.model, self.solution, self._profile = model, model.solved("anova()"), Profile(model)
        self.notes = ["The deviances include Firth's penalty."] if model.is_firth else []
        self.without = cache(self._without)
        # Then X'WX holds every smaller fit, and no pass is needed.
        self._is_least_squares = model.family.is_least_squares and not model.has_smooths

    def sequence(self) -> list[Stage]:
        model, solution, spec = self.model, self.solution, self.solution.spec
        if not self._is_least_squares or spec.eliminated:
            return [self.without(tuple(spec.tested)[size:]) for size in range(len(spec.tested) + 1)]
        squares = np.square(cholesky(solution.gram.block(slice(0, solution.coordinates.size))) @ solution.coefficients)
        deviances = model.deviance + np.append(squares[::-1].cumsum()[::-1], 0)
        ends = [
            int(spec.intercept),
            *(solution.coordinates.within(spec.layout.coefficients[t]).stop for t in spec.terms),
        ]
        return [Stage(model.n - end, deviances[end], deviances[end]) for end in ends]

    def _without(self, dropped: tuple[Term, ...]) -> Stage:
        model, solution = self.model, self.solution
        spec, coordinates, dropped = solution.spec, solution.coordinates, solution.spec.with_copies(dropped)
        if not dropped:
            return (
                Stage(model.df_resid, self._profile.least, self._profile.least) if model.is_firth else stage_of(model)
            )
        own = np.r_[tuple(coordinates.within(spec.layout.coefficients[term]) for term in dropped)]
        if model.is_firth:
            _check_rows(model)
            loss = self._profile.loss(coordinates.kept[own], np.zeros(len(own)))
            return Stage(model.df_resid + len(own), loss, loss)
        is_direct = not (len(coordinates.extra) or len(coordinates.aliases) or set(dropped) & set(spec.eliminated))
        if not (self._is_least_squares and is_direct):
            return _refitted(model, tuple(term for term in spec.terms if term not in dropped))
        coefficients = solution.coefficients[own]
        deviance = model.deviance + float(coefficients @ np.linalg.solve(solution.covariance.block(own), coefficients))
        return Stage(model.df_resid + len(own), deviance, deviance)


def _without_terms(model: Model) -> str:
    """What a table calls the fit from which terms are added. A baseline hazard is no intercept."""
    return INTERCEPT if model.solved("anova()").spec.intercept and not model.family.has_follow_up else "<none>"
