"""Analysis of deviance: between nested fits, term by term, and dropping each term."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from gamlite.arrays import Array
from gamlite.data.outline import refuse_without_rows
from gamlite.errors import DataError, check_choice
from gamlite.linalg import cholesky
from gamlite.results.freedom import freedom_of
from gamlite.results.model import Model
from gamlite.results.nesting import check_comparable
from gamlite.results.render import STAR_LEGEND, Section, as_html, as_text
from gamlite.results.satterthwaite import random_penalties, satterthwaite_df
from gamlite.terms.base import Term
from gamlite.terms.spec import INTERCEPT
from gamlite.terms.splines import Spline

COLUMNS = ["df_resid", "deviance", "df", "delta_deviance", "statistic", "pvalue"]
_BESIDE_RANDOM = "Random effects count as error, at the larger fit's variances. An F test has Satterthwaite's df."


class AnovaTable(pd.DataFrame):
    """A DataFrame that prints whole, as R's table does. Whatever is derived from it is a plain DataFrame."""

    _metadata = ["_heading", "_headers"]  # noqa: RUF012
    _heading = ""
    _headers: Sequence[str] = COLUMNS

    def _sections(self) -> list[Section]:
        return [Section(self._heading), Section("", ["---", STAR_LEGEND], self, self._headers, missing="")]

    def _is_intact(self) -> bool:
        return list(self.columns) == COLUMNS and all(dtype.kind == "f" for dtype in self.dtypes)

    def __repr__(self) -> str:
        return as_text(self._sections()) if self._is_intact() else super().__repr__()

    def _repr_html_(self) -> str | None:
        return as_html(self._sections()) if self._is_intact() else super()._repr_html_()


def _table(rows: list[list[float]], index: Sequence[str] | pd.Index, model: Model, lines: list[str]) -> AnovaTable:
    table, family = AnovaTable(rows, index, COLUMNS, float), model.family
    if family.is_linear:
        title, headers = "Analysis of Variance Table", ["Res.Df", "RSS", "Df", "Sum of Sq"]
    else:
        title = f"Analysis of Deviance Table ({family.name}, {family.link} link)"
        headers = ["Resid. Df", "Resid. Dev", "Df", "Deviance"]
    table._heading = "\n".join([title, *lines])
    table._headers = [*headers, *(["F", "Pr(>F)"] if family.estimates_dispersion else ["Chisq", "Pr(>Chi)"])]
    return table


def _formula(model: Model) -> str:
    return " ".join(model.recipe.formula.text.split())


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


def _stage(model: Model, by_likelihood: bool = False) -> Stage:
    misfit = -2 * model.log_likelihood if by_likelihood else model.deviance
    stage = Stage(model.n - model.freedom.anova, model.deviance, misfit)
    if model.solution is None or not model.solution.estimates_smoothness:
        return stage
    estimated = [term for term, smooth, _ in model.solution.spec.smooths() if smooth.is_estimated]
    counts = [sum(isinstance(basis, Spline) for basis in term.bases) for term in estimated]
    return stage._replace(is_adaptive=True, margins=model.is_binary * sum(count for count in counts if count > 1))


def _refitted(model: Model, terms: tuple[Term, ...]) -> Stage:
    spec = replace(model.solved("anova()").spec, terms=terms)
    if not model.source.has_rows:
        refuse_without_rows("This anova fits again, so it")
    try:
        return _stage(model.refitted(spec))
    except DataError:
        # Without an intercept, some links have no valid mean until a term is added.
        return Stage(model.n - spec.layout.size, np.nan, np.nan)


def _scale(model: Model) -> Scale:
    return Scale(model.dispersion, _stage(model).df_resid if model.family.estimates_dispersion else None)


def _first(stage: Stage) -> list[float]:
    return [stage.df_resid, stage.deviance, *[np.nan] * 4]


def _test(before: Stage, after: Stage, scale: Scale, direction: float = 1) -> list[float]:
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


def _random_terms(model: Model) -> dict[Hashable, Term]:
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
    lam, theirs, own = variances.solved("anova()").lam_by_label, _random_terms(variances), _random_terms(model)
    held = {}
    for key in kept:
        pairs = zip(own[key].smooths, theirs[key].smooths, strict=True)
        smooths = tuple(replace(smooth, lam=np.array([lam[other.label]])) for smooth, other in pairs)
        held[own[key]] = replace(own[key], smooths=smooths)
    if not (model.source.has_rows or variances.source.has_rows):
        refuse_without_rows("This anova fits again, so it")
    spec = replace(model.solved("anova()").spec, terms=tuple(held.get(term, term) for term in terms))
    fitted = (model if model.source.has_rows else replace(variances, family=model.family)).refitted(spec)
    solution = fitted.solved("anova()")
    places = {smooth: solution.coordinates.within(columns) for _, smooth, columns in spec.smooths()}
    ranges = [places[smooth] for term in held.values() for smooth in term.smooths]
    penalty = sum(solution.penalty[own] @ solution.coefficients[own] ** 2 for own in ranges)
    used = freedom_of(solution, variances.dispersion, solution.total_edf, held.values()).anova
    stage = _stage(fitted)._replace(df_resid=model.n - used, deviance=fitted.deviance + penalty)
    return _Held(stage._replace(misfit=stage.deviance), np.array([solution.edf[own].sum() for own in ranges]))


def _test_beside_random(small: _Held, large: _Held, model: Model, kept: Collection[Hashable]) -> list[float]:
    """The denominator's df, and then as `_test`. `model` is the fit that gave the variances."""
    solution, scale = model.solved("anova()"), _scale(model)
    df = small.stage.df_resid - large.stage.df_resid
    if scale.df is not None and len(estimated := random_penalties(solution)) and df > 1e-8:
        # What a random effect takes over from the dropped terms is how fast their variance falls with its lam.
        rows = {
            smooth: own.start
            for (_, smooth, _), own in zip(solution.spec.smooths(), solution.penalties.rows, strict=True)
        }
        gradient = np.zeros(len(solution.lam))
        gradient[[rows[smooth] for key in kept for smooth in _random_terms(model)[key].smooths]] = large.edf - small.edf
        scale = scale._replace(df=float(satterthwaite_df(solution, gradient[estimated] / max(df, 1))))
    return [scale.df or large.stage.df_resid, *_test(small.stage, large.stage, scale)]


def _compared_beside_random(before: Model, after: Model, direction: float, kept: list[Hashable]) -> list[list[float]]:
    """The rows of both fits."""
    small, large = (before, after) if direction > 0 else (after, before)
    # Each is scored at the larger fit's theta too.
    small = replace(small, family=large.family)
    held = [_holding(model, model.solved("anova()").spec.terms, large, kept) for model in (small, large)]
    df_resid, df, change, *test = _test_beside_random(held[0], held[1], large, kept)
    first, second = held[:: int(direction)]
    return [_first(first.stage), [df_resid, second.stage.deviance, direction * df, direction * change, *test]]


def _by_term_beside_random(model: Model, kind: str) -> tuple[list[list[float]], list[Term]]:
    """Every random effect stays in, but for the one that is being tested, which is dropped from the whole fit."""
    terms, random = model.solved("anova()").spec.terms, _random_terms(model)

    @cache
    def holding(without: tuple[Term, ...], tested: Term | None = None) -> _Held:
        kept = [key for key, term in random.items() if term is not tested]
        return _holding(model, [term for term in terms if term not in without], model, kept)

    fixed = tuple(term for term in terms if not term.is_random)
    rows = [_first(holding(fixed if kind == "sequential" else ()).stage)]
    tested = list(terms) if kind == "sequential" else _droppable(terms)
    for term in tested:
        if term.is_random:
            small, large = holding((term,), term), holding((), term)
            df_resid, test = large.stage.df_resid, _test(small.stage, large.stage, _scale(model))
        else:
            later = fixed[fixed.index(term) + 1 :] if kind == "sequential" else ()
            small, large = holding((term, *later)), holding(later)
            df_resid, *test = _test_beside_random(small, large, model, list(random))
        rows.append([df_resid, (large if kind == "sequential" else small).stage.deviance, *test])
    return rows, tested


def compare(models: Sequence[Model]) -> pd.DataFrame:
    directions = [check_comparable(first, second) for first, second in pairwise(models)]
    for model in models:
        model.predictor.variances()  # Refuses fits that claim no p-values.
    by_likelihood = len({getattr(model.family, "theta", None) for model in models}) > 1
    stages = [_stage(model, by_likelihood) for model in models]
    scale = _scale(min(models, key=lambda model: _stage(model).df_resid))
    rows = [_first(stages[0])]
    notes = []
    for (before, after), pair, direction in zip(pairwise(stages), pairwise(models), directions, strict=True):
        direction = direction or np.copysign(1, before.df_resid - after.df_resid)
        if kept := [key for key in _random_terms(pair[0]) if key in _random_terms(pair[1])]:
            first, second = _compared_beside_random(*pair, direction, kept)
            rows = [*(rows if len(rows) > 1 else [first]), second]
            notes = [_BESIDE_RANDOM]
        else:
            rows.append([after.df_resid, after.deviance, *_test(before, after, scale, direction)])
    lines = [f"Model {i}: {_formula(model)}" for i, model in enumerate(models)]
    if len(set(map(_formula, models))) < len(models):
        lines = [f"{line} ({model.title})" for line, model in zip(lines, models, strict=True)]
    return _table(rows, pd.RangeIndex(len(rows), name="model"), models[0], [*lines, *notes])


def by_term(model: Model, kind: str) -> pd.DataFrame:
    check_choice("kind", kind, ("sequential", "drop"))
    spec = model.solved("anova() of one fit").spec
    if _random_terms(model):
        rows, tested = _by_term_beside_random(model, kind)
        first = INTERCEPT if spec.intercept and kind == "sequential" else "<none>"
        heading = "Terms added in order" if kind == "sequential" else "Each term dropped in turn"
        labels = [first, *(term.label for term in tested)]
        return _table(rows, labels, model, [f"{heading}: {_formula(model)}", _BESIDE_RANDOM])
    full, scale = _stage(model), _scale(model)
    if kind == "sequential":
        stages = _sequence(model)
        rows = [[after.df_resid, after.deviance, *_test(before, after, scale)] for before, after in pairwise(stages)]
        labels = [INTERCEPT if spec.intercept else "<none>", *(term.label for term in spec.terms)]
        return _table([_first(stages[0]), *rows], labels, model, [f"Terms added in order: {_formula(model)}"])

    if scale.df and not full.is_adaptive:
        # R's drop1 takes its F from the deviance, where anova takes it from Pearson's statistic.
        scale = Scale(max(model.deviance / scale.df, model.rounding), scale.df)
    dropped = _droppable(spec.terms)
    rows = [[s.df_resid, s.deviance, *_test(s, full, scale)] for s in (_without(model, term) for term in dropped)]
    labels = ["<none>", *(term.label for term in dropped)]
    return _table([_first(full), *rows], labels, model, [f"Each term dropped in turn: {_formula(model)}"])


def _droppable(terms: Sequence[Term]) -> list[Term]:
    """Those that no interaction contains."""
    interactions = [set(term.factors) for term in terms if len(term.factors) > 1]
    return [term for term in terms if not any(set(term.factors) < other for other in interactions)]


def _is_least_squares(model: Model) -> bool:
    """Then X'WX holds every smaller fit, and no pass is needed."""
    return model.family.is_linear and not any(term.smooths for term in model.solved("anova()").spec.terms)


def _sequence(model: Model) -> list[Stage]:
    solution = model.solved("anova()")
    spec = solution.spec
    if not _is_least_squares(model):
        return [*(_refitted(model, spec.terms[:size]) for size in range(len(spec.terms))), _stage(model)]
    squares = np.square(cholesky(solution.gram.head) @ solution.coefficients)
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
    deviance = model.deviance + float(coefficients @ np.linalg.solve(solution.covariance.head[own, own], coefficients))
    return Stage(model.df_resid + len(coefficients), deviance, deviance)
