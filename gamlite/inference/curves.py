"""A variable's effect with its band, its derivatives, and the difference between two levels' curves.

All are defined in one way: set the variables, and average the linear predictor over the fitted rows.
On the response scale that average is mapped back. On the link scale its overall mean is taken off.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from gamlite.arrays import Array
from gamlite.data.containers import as_frame
from gamlite.data.frames import read_rows
from gamlite.data.table import Table
from gamlite.errors import FormulaError, check_choice
from gamlite.formula.syntax import names_in
from gamlite.formula.variable import Variable
from gamlite.inference.averages import averaged_columns
from gamlite.inference.estimates import NOT_ESTIMABLE, combination_df
from gamlite.inference.places import coefficients_by_place, has_places
from gamlite.inference.predictions import BAND, SCALES, band, critical_value
from gamlite.inference.selection import Selection, discrete_variables, multiplier_of, points_of, select
from gamlite.inference.smoothing_bias import bias_adjusted
from gamlite.inference.stencils import differenced
from gamlite.linalg.dense import row_squares, square_root
from gamlite.results.model import Model
from gamlite.results.parts import on_scale, part_models
from gamlite.results.predictor import Combination, TermPredictor
from gamlite.runtime import warn
from gamlite.terms.base import Term

# A simultaneous band is simulated by so many draws, at no more than so many of its points.
_DRAWS = 10_000
_MOST_SIMULTANEOUS = 400
_FLOATS_AT_A_TIME = 2**21


def partial(
    model: Model,
    wanted: str | Selection,
    at: Any,
    derivative: int,
    simultaneous: bool,
    level: float,
    scale: str = "link",
) -> pd.DataFrame:
    predictor = model.additive("partial()")
    check_choice("scale", scale, SCALES)
    check_choice("derivative", derivative, (0, 1, 2))
    selection = wanted if isinstance(wanted, Selection) else select(predictor.spec, wanted)
    if has_places(model, selection.terms[-1]):
        if at is not None or derivative or simultaneous or scale == "response":
            raise ValueError(
                f"{selection.terms[-1].label} is a list with a coefficient for each place, which partial() gives on "
                "the link scale. Leave out at=, derivative=, simultaneous= and scale=. For means, use predict()."
            )
        return coefficients_by_place(model, selection.moving_terms(predictor.spec), level)
    if isinstance(at, Mapping) or hasattr(at, "columns"):
        at = as_frame(at)
        if selection.is_share and multiplier_of(selection.terms[0]) in at.columns:
            selection = replace(selection, held={})
    if derivative and scale == "response":
        raise ValueError("Derivatives are on the link scale.")
    if (term := selection.terms[0]).is_random and (derivative or simultaneous or scale == "response"):
        raise ValueError(f"{term.label} is a random effect: it has effects on the link scale, and no curve.")
    selection = selection.as_effect() if scale == "response" else selection
    return Curve(model, selection, derivative, is_mean=scale == "response").table(at, simultaneous, level)


def by_part(model: Model, part: Hashable, scale: str, table: Callable[[Model], pd.DataFrame]) -> pd.DataFrame:
    """The table of one linear predictor's curve. Where each level has a predictor, those of all, one after another."""
    shown = on_scale(model, scale, part)
    if shown is not model or not model.family.parts:
        return table(shown)
    if scale == "response":
        raise ValueError("On the response scale this fit's mean rests on several parts. Use means(), or name a part.")
    return pd.concat({name: table(own) for name, own in part_models(model).items()}, names=[model.response.label])


def difference(
    model: Model, wanted: str, first: Hashable, second: Hashable, at: Any, simultaneous: bool, level: float
) -> pd.DataFrame:
    spec = model.additive("difference()").spec
    crossed = [t for t in spec.terms if wanted in t.variables and len(t.variables) > 1 and not t.is_random]
    is_plain = len({frozenset(t.variables) for t in crossed}) == 1
    chosen = Selection((crossed[0],), along=wanted) if is_plain else select(spec, wanted)
    groups = [name for name in discrete_variables(model, chosen) if name in chosen.variables]
    if len(groups) != 1 or len(chosen.variables) < 2 or chosen.terms[0].is_random:
        raise FormulaError(f"{wanted!r} is not a curve by the levels of one factor, such as s(x, by=g).")
    selection = replace(chosen.as_effect(), held={groups[0]: first})
    return Curve(model, selection, against={groups[0]: second}).table(at, simultaneous, level)


@dataclass(frozen=True)
class Curve:
    """It is centred, unless it `is_mean`, or is taken `against` the same curve at another level."""

    model: Model
    selection: Selection
    derivative: int = 0
    is_mean: bool = False
    against: Mapping[str, Hashable] | None = None

    @property
    def predictor(self) -> TermPredictor:
        return self.model.additive("A curve")

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return self.selection.moving_terms(self.predictor.spec)

    def table(self, at: Any, simultaneous: bool, level: float) -> pd.DataFrame:
        selection = self.selection
        critical: float | Array = critical_value(self.model, level)
        points, types = points_of(self.model, selection, at), self.model.source.summary.types
        rows = read_rows(points.assign(**selection.held), selection.set_variables, expected=types)
        values = np.full((len(BAND), len(points)), np.nan)
        if rows.table.n:
            if self.model.has_satterthwaite_df and self.predictor.spec.is_grouped and not self.terms[0].is_random:
                critical = self._satterthwaite_critical(rows.table, level)
            values[:, slice(None) if rows.kept is None else rows.kept] = self._band(
                rows.table, critical, level if simultaneous else None
            )
        labels = points.rename(columns=str)[list(selection.variables)]
        index = pd.MultiIndex.from_frame(labels) if labels.shape[1] > 1 else pd.Index(labels.iloc[:, 0])
        return pd.DataFrame(values.T, index, BAND)

    def _satterthwaite_critical(self, points: Table, level: float) -> Array:
        rows = self._differenced(points) if self.derivative else self._rows(points)
        df = combination_df(self.model, *self.predictor.working_rows(self._columns, rows))
        return -special.stdtrit(df, (1 - level) / 2)

    def _band(self, points: Table, critical: float | Array, simultaneous_level: float | None) -> Array:
        family = self.model.family if self.is_mean else None
        dispersion = self.model.dispersion
        wide = bias_adjusted(self.predictor, self.terms)
        if simultaneous_level is not None:
            critical = np.maximum(self._simultaneous(wide, points, simultaneous_level), critical)
        estimate, variance, wide_variance = self.moments(points, wide)
        found = band(estimate, np.sqrt(variance * dispersion), critical, family)
        found[2:] = band(estimate, np.sqrt(wide_variance * dispersion), critical, family)[2:]
        return found

    def moments(self, points: Table, wide: TermPredictor | None = None) -> Array:
        """On the link scale: the estimate, its variance at unit dispersion, and its variance by `wide`."""
        predictor = self.predictor
        if (random := self.terms[0]).is_random:
            return _random_moments(predictor, random, points)[[0, 1, 1]]
        if not self.derivative and (curve := predictor.pointwise(points, centred=not self.is_mean)):
            return np.array(curve)[[0, 1, 1]]
        return np.concatenate(list(self._moments_by_chunk(points, wide or predictor)), axis=1)

    def _moments_by_chunk(self, points: Table, wide: TermPredictor) -> Iterator[Array]:
        predictor = self.predictor
        for chunk in points.chunks(max(_FLOATS_AT_A_TIME // len(self._columns), _MOST_SIMULTANEOUS)):
            rows = self._rows(chunk)
            is_known = self.selection.is_share | predictor.is_estimable(self._columns, rows)
            rows = self._differenced(chunk) if self.derivative else rows
            own = predictor.combine(self._columns, rows)
            other = own if wide is predictor else wide.combine(self._columns, rows)
            if not is_known.all():
                warn(f"{NOT_ESTIMABLE} A term's label gives its own share all the same.")
            yield np.where(is_known, [own.estimate, own.variances(), other.variances()], np.nan)

    @cached_property
    def _columns(self) -> Array:
        """The raw columns of the terms that move. A mean then has the constant's, and those of the other terms."""
        spec = self.predictor.spec
        moving = [np.r_[spec.layout.raw[term]] for term in self.terms]
        if not self.is_mean:
            return np.concatenate(moving)
        still = [term for term in spec.terms if not term.is_random and term not in self.terms]
        return np.concatenate([*moving, [0], *(np.r_[spec.layout.raw[term]] for term in still)])

    def _averaged(self, points: Table) -> Array:
        names = self.selection.set_variables
        return np.hstack([averaged_columns(self.model, term, points, names) for term in self.terms])

    def _rows(self, points: Table) -> Array:
        predictor, rows = self.predictor, self._averaged(points)
        if self.against is not None:
            level = read_rows(
                pd.DataFrame([self.against]), list(self.against), expected=self.model.source.summary.types
            )
            other = level.table[np.zeros(points.n, int)].columns
            return rows - self._averaged(Table(points.columns | other, points.n))
        means = predictor.raw_means[self._columns]
        if self.is_mean:
            return np.hstack([rows, np.tile(means[rows.shape[1] :], (points.n, 1))])
        is_centred = predictor.is_centred(self.terms[0]) if self.selection.is_share else predictor.spec.has_constant
        return rows - means if is_centred else rows

    def _differenced(self, points: Table) -> Array:
        name, names = self.selection.variables[0], set(self.selection.set_variables)
        if name in discrete_variables(self.model, self.selection) or any(has_steps(t, name) for t in self.terms):
            raise ValueError(f"{self.terms[0].label} has levels or steps in {name!r}, and so no derivative.")
        ends = Variable.named(name, self.model.source).range()
        inputs = [node for term in self.terms for node in term.inputs if names.issuperset(names_in(node))]
        return differenced(self._averaged, inputs, points, name, ends, self.derivative)

    def _simultaneous(self, predictor: TermPredictor, points: Table, level: float) -> float:
        """The multiple of the standard error that the whole curve stays within, by seeded simulation."""
        random = np.random.default_rng(0)
        points = points[np.sort(random.permutation(points.n)[:_MOST_SIMULTANEOUS])]
        found = predictor.combine(self._columns, self._differenced(points) if self.derivative else self._rows(points))
        root = _root_of(found)
        lengths = np.sqrt(row_squares(root))
        root = root[lengths > 0] / lengths[lengths > 0, None]
        largest = np.abs(random.standard_normal((_DRAWS, root.shape[1])) @ root.T).max(axis=1, initial=0)
        if not np.isinf(df := self.model.test_df):
            largest /= np.sqrt(random.chisquare(df, _DRAWS) / df)
        return float(np.quantile(largest, level))


def _random_moments(predictor: TermPredictor, term: Term, points: Table) -> Array:
    """A random term's share of the linear predictor, and its variance. Each point meets the effects of one level."""
    solved, term = predictor.solved, predictor.solved_term(term)
    assert solved is not None
    solution, (values, columns) = solved.solution, term.block(points).entries()
    columns = columns + solution.coordinates.within(solution.spec.layout.coefficients[term]).start
    down, across = np.broadcast_arrays(columns[:, None], columns[None])
    covariances = solved.working_covariance.entries(down.ravel(), across.ravel()).reshape(down.shape)
    variances = np.einsum("ak,abk,bk->k", values, covariances, values)
    return np.array([(values * solution.coefficients[columns]).sum(axis=0), variances])


def _root_of(found: Combination) -> Array:
    """R with RR' the covariance of the values that have one, by way of the smaller matrix."""
    rows = found.rows[np.isfinite(found.variances())]
    if not rows.size:
        return rows
    if len(rows) < len(found.covariance):
        return square_root(rows @ found.covariance @ rows.T)
    return rows @ square_root(found.covariance)


def has_steps(term: Term, name: str) -> bool:
    return any(hasattr(basis, "levels") and name in names_in(*basis.inputs) for basis in term.bases)
