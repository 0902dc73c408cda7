"""Analysis of deviance: between nested fits, term by term, dropping each term, and by Type II and III tests."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special

from gamlite.data.outline import refuse_without_rows
from gamlite.errors import DataError, check_choice
from gamlite.fitting.refit import refitted
from gamlite.inference.anova_mixed import in_order, is_mixed, likelihood_ratios
from gamlite.inference.anova_quantile import compare_by_wald, with_one_loss
from gamlite.inference.anova_random import by_term_beside_random, compared_beside_random, random_terms
from gamlite.inference.anova_table import COLUMNS, anova_table
from gamlite.inference.anova_wald import relatives, summing_to_zero, wald_rows
from gamlite.inference.deviance_tests import Scale, Stage, deviance_test, droppable, first_row, scale_of, stage_of
from gamlite.inference.estimates import WaldTest
from gamlite.inference.nesting import check_comparable
from gamlite.inference.profile_likelihood import Profile
from gamlite.inference.robust import robust_kind, with_errors_of
from gamlite.inference.wording import errors_label
from gamlite.linalg.dense import cholesky
from gamlite.results.model import Model
from gamlite.terms.base import Term
from gamlite.terms.spec import INTERCEPT

_AT_EDGE = "Theta counts as one df. The p-value allows for its being at the edge of its range under the null."
_BESIDE_RANDOM = "Random effects count as error, at the larger fit's variances. An F test has Satterthwaite's df."


def _formula(model: Model) -> str:
    parts = (f"{name} {text}" for name in ("dispersion", "zero") if (text := model.recipe.arguments.get(name)))
    return " ".join(", ".join([model.recipe.formula.text, *parts]).split())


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


def compare(models: Sequence[Model]) -> pd.DataFrame:
    for model in models:
        refuse_robust(model)
        if model.is_firth:
            raise ValueError("Each of Firth's fits has its own penalty. Test the larger one's terms with kind='II'.")
    directions = [check_comparable(first, second) for first, second in pairwise(models)]
    for model in models:
        model.predictor.variances()  # Refuses fits that claim no p-values.
    lines = [f"Model {i}: {_formula(model)}" for i, model in enumerate(models)]
    if len({model.family.name for model in models}) > 1:
        lines = [f"{line} ({model.family})" for line, model in zip(lines, models, strict=True)]
    elif len(set(map(_formula, models))) < len(models):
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
            notes = [_BESIDE_RANDOM]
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
        first = INTERCEPT if spec.intercept and kind == "sequential" else "<none>"
        heading = "Terms added in order" if kind == "sequential" else "Each term dropped in turn"
        labels = [first, *(term.label for term in tested)]
        return anova_table(rows, labels, model, [f"{heading}: {_formula(model)}", _BESIDE_RANDOM])
    smaller, scale = _SmallerFits(model), scale_of(model)
    if kind == "sequential":
        stages = smaller.sequence()
        rows = [
            [after.df_resid, after.deviance, *deviance_test(before, after, scale)] for before, after in pairwise(stages)
        ]
        labels = [INTERCEPT if spec.intercept else "<none>", *spec.tested.values()]
        lines = [f"Terms added in order: {_formula(model)}", *smaller.notes]
        return anova_table([first_row(stages[0]), *rows], labels, model, lines)

    full, dropped = smaller.without(()), droppable(list(spec.tested))
    if scale.df and not full.is_adaptive:
        # R's drop1 takes its F from the deviance, where anova takes it from Pearson's statistic.
        scale = Scale(max(model.deviance / scale.df, model.rounding), scale.df)
    stages = [smaller.without((term,)) for term in dropped]
    rows = [first_row(full), *([s.df_resid, s.deviance, *deviance_test(s, full, scale)] for s in stages)]
    rows = [[*row, _aic(model, stage, full)] for row, stage in zip(rows, [full, *stages], strict=True)]
    labels = ["<none>", *(spec.tested[term] for term in dropped)]
    lines = [f"Each term dropped in turn: {_formula(model)}", *smaller.notes]
    return anova_table(rows, labels, model, lines, [*COLUMNS, "aic"])


def _by_wald(model: Model, kind: str) -> pd.DataFrame:
    if kind == "sequential":
        heading, tests = "Terms added in order", in_order(model)
    else:
        titles = model.solved("anova()").spec.tested
        kept = set(titles.values()) - {titles[term] for term in droppable(list(titles))}
        heading = "Each term dropped in turn"
        tests = {label: test for label, test in wald_rows(model, True).items() if label not in kept}
    lines = [f"{heading}, by Wald's method: {_formula(model)}"]
    return anova_table(list(tests.values()), list(tests), model, lines, WaldTest._fields)


def refuse_robust(model: Model) -> None:
    if kind := robust_kind(model):
        raise ValueError(
            f"This anova compares deviances, so robust({kind!r}) would have no effect on it. "
            "Pass the plain fit, or use anova(kind='wald') or wald_test()."
        )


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
    terms, is_three, formula = model.solved("anova()").spec.terms, kind == "III", _formula(model)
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
