"""Analysis of deviance: between nested fits, term by term, and dropping each term."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from gamlite.data.outline import refuse_without_rows
from gamlite.errors import DataError, check_choice
from gamlite.linalg import cholesky
from gamlite.results.model import Model
from gamlite.results.nesting import check_comparable
from gamlite.results.render import STAR_LEGEND, Section, as_html, as_text
from gamlite.terms.base import Term
from gamlite.terms.spec import INTERCEPT
from gamlite.terms.splines import Spline

COLUMNS = ["df_resid", "deviance", "df", "delta_deviance", "statistic", "pvalue"]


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
    table, family = AnovaTable(rows, index, COLUMNS), model.family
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


def compare(models: Sequence[Model]) -> pd.DataFrame:
    directions = [check_comparable(first, second) for first, second in pairwise(models)]
    for model in models:
        model.predictor.variances()  # Refuses fits that claim no p-values.
    by_likelihood = len({getattr(model.family, "theta", None) for model in models}) > 1
    stages = [_stage(model, by_likelihood) for model in models]
    scale = _scale(min(models, key=lambda model: _stage(model).df_resid))
    rows = [_first(stages[0])]
    for (before, after), direction in zip(pairwise(stages), directions, strict=True):
        direction = direction or np.copysign(1, before.df_resid - after.df_resid)
        rows.append([after.df_resid, after.deviance, *_test(before, after, scale, direction)])
    lines = [f"Model {i}: {_formula(model)}" for i, model in enumerate(models)]
    if len(set(map(_formula, models))) < len(models):
        lines = [f"{line} ({model.title})" for line, model in zip(lines, models, strict=True)]
    return _table(rows, pd.RangeIndex(len(rows), name="model"), models[0], lines)


def by_term(model: Model, kind: str) -> pd.DataFrame:
    check_choice("kind", kind, ("sequential", "drop"))
    spec = model.solved("anova() of one fit").spec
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
