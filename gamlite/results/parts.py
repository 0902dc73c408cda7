"""One of a fit's several linear predictors, seen as a fit of its own."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.engine.objective import Rows
from gamlite.errors import check_choice
from gamlite.families.several import Outcome, PartScale, Several
from gamlite.results.model import Model
from gamlite.results.predictor import Combination, TermPredictor
from gamlite.results.solution import Solution
from gamlite.results.solved_predictor import SolvedPredictor
from gamlite.terms.base import Term
from gamlite.terms.parts import Alone, PartedSpec
from gamlite.terms.spec import INTERCEPT, Spec


@dataclass(frozen=True, eq=False)
class PartPredictor(TermPredictor):
    """Its raw columns and coefficients are its own, and its working ones are those of the `whole`."""

    whole: SolvedPredictor
    part: int
    hides_intercept: bool = False

    @property
    def _parted(self) -> PartedSpec:
        assert isinstance(self.whole.spec, PartedSpec)
        return self.whole.spec

    @property
    def _alone(self) -> Alone:
        return self._parted.alone[self.part]

    @property
    def spec(self) -> Spec:
        return self._alone.spec

    @property
    def solved(self) -> SolvedPredictor:
        return self.whole

    def solved_term(self, term: Term) -> Term:
        return self._alone.original[term]

    def solved_columns(self, columns: Array) -> Array:
        return self._alone.raw[columns]

    def with_solution(self, solution: Solution) -> TermPredictor:
        return replace(self, whole=replace(self.whole, solution=solution))

    @property
    def chunk_rows(self) -> int:
        return self.whole.chunk_rows

    def _own(self, by_coefficient: Array) -> Array:
        own = by_coefficient[self._alone.coefficients[: self.spec.listed]]
        if self.hides_intercept:
            own[0] = 0
        return own

    @cached_property
    def coefficients(self) -> Array:
        return self._own(self.whole.coefficients)

    @property
    def limits(self) -> Array:
        return self._own(self.whole.limits)

    @property
    def edf(self) -> dict[str, float]:
        edf = {term.label: self.whole.solution.term_edf[self.solved_term(term)] for term in self.spec.terms}
        return {INTERCEPT: 1.0} | edf if self.spec.intercept else edf

    def covariance(self) -> Array:
        return self._own(self._own(self.whole.covariance()).T)

    @property
    def covariance_df(self) -> float | None:
        return self.whole.covariance_df

    @cached_property
    def raw_means(self) -> Array:
        """Each predictor may diverge in other rows, so the means are over its own finite ones."""
        means = self.whole.raw_means[self._alone.raw]
        return means / (means[0] or 1)

    def finite_rows(self, table: Table) -> Array:
        return np.ones(table.n) if self.whole.solution.divergence is None else self.whole.finite_rows(table)[self.part]

    def raw_coefficients(self, term: Term) -> Array:
        return self.whole.raw_coefficients(self.solved_term(term))

    def _in_whole(self, columns: Array, rows: Array) -> tuple[Array, Array]:
        has_constant = self.spec.intercept and not self.hides_intercept
        return self.solved_columns(columns), rows if has_constant else _without_constant(columns, rows)

    def working_rows(self, columns: Array, rows: Array) -> tuple[Array, Array]:
        return self.whole.working_rows(*self._in_whole(columns, rows))

    def coefficient_rows(self, places: Array, rows: Array) -> tuple[Array, Array]:
        return self.whole.coefficient_rows(self._alone.coefficients[places], rows)

    def times_covariance(self, columns: Array, rows: Array) -> Array:
        return self.whole.times_covariance(columns, rows)

    def combine(self, columns: Array, rows: Array) -> Combination:
        return self.whole.combine(*self._in_whole(columns, rows))

    def is_estimable(self, columns: Array, rows: Array) -> Array:
        rows = rows if self.spec.intercept else _without_constant(columns, rows)
        return self.whole.is_estimable(self.solved_columns(columns), rows)

    def _rows_and_eta(self, table: Table) -> tuple[Rows, Array]:
        rows, (eta,) = self.whole.extended_and_eta(self._parted.rows_of(self.part, table), self.spec.offset(table))
        return rows, eta - self.whole.coefficients[0] if self.hides_intercept else eta

    def eta(self, table: Table) -> Array:
        return self._rows_and_eta(table)[1]

    def eta_and_variance(self, table: Table) -> tuple[Array, Array]:
        whole = self.whole
        rows, eta = self._rows_and_eta(table)
        variance = rows.quadratic_forms(whole.raw_covariance)[0, 0]
        if self.hides_intercept:
            used, (intercept,) = whole.coefficient_rows(np.zeros(1, int), np.ones((1, 1)))
            with_all = whole.working_covariance.columns(used) @ intercept
            variance += with_all[used] @ intercept - 2 * rows.times(whole.solution.coordinates.raw(with_all))[0]
        return eta, np.maximum(variance, 0)

    def unseen_variance(self, table: Table) -> Array | None:
        return self.whole.unseen_variance(table, self.part)


def _without_constant(columns: Array, rows: Array) -> Array:
    """Raw column 0 is the constant."""
    return np.where(columns > 0, rows, 0)


def part_model(model: Model, part: int, with_intercept: bool = False) -> Model:
    family, whole = model.family, model.predictor
    assert isinstance(whole, SolvedPredictor)
    own = family.parts[part]
    return replace(
        model,
        predictor=PartPredictor(whole, part, family.hides_intercept and part == 0 and not with_intercept),
        family=PartScale(link=own.link, is_discrete=family.wants_whole_numbers and part == 0),
        response=replace(model.response, label=own.label.format(model.response.label)),
    )


def part_models(model: Model) -> dict[Hashable, Model]:
    """By name, each predictor that has a formula. A fit of one predictor is its own, under None."""
    parts = [(k, part) for k, part in enumerate(model.family.parts) if not part.is_constant]
    return {part.name: part_model(model, k) for k, part in parts} or {None: model}


def chosen_parts(model: Model, part: Hashable) -> dict[Hashable, Model]:
    """The one that is named, or else all."""
    models = part_models(model)
    if part is None:
        return models
    if not model.family.parts:
        raise ValueError(f"part={part!r} is for a fit with a dispersion or zero formula, or a multinomial one.")
    check_choice("part", part, models)
    return {part: models[part]}


def first_part(model: Model, part: Hashable = None) -> Model:
    """The one that is named, or else the first."""
    return next(iter(chosen_parts(model, part).values()))


def outcome_of(model: Model, scale: str) -> Outcome | None:
    """What a fit predicts on this scale, if that takes several of its predictors."""
    return model.family.outcome(scale) if isinstance(model.family, Several) else None


def on_scale(model: Model, scale: str, part: Hashable = None) -> Model:
    """The fit itself if it has such an outcome, and else the one predictor that is meant."""
    if part is not None and model.family.has_levels and scale == "response":
        raise ValueError("Every level's probability rests on all the parts. Leave part out, or use scale='link'.")
    return model if part is None and outcome_of(model, scale) else first_part(model, part)
