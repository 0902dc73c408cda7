"""Means and slopes of an outcome that rests on several linear predictors, such as a level's probability."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.families.several import Outcome
from gamlite.formula.syntax import names_in
from gamlite.inference.marginal import Linearised, Margins, crossed
from gamlite.inference.stencils import stencil
from gamlite.linalg.part_rows import PartRows
from gamlite.results.parts import part_model
from gamlite.runtime import muted, total
from gamlite.terms.random import population
from gamlite.terms.spec import Spec

# The longest move of a predictor in a central difference of the outcome's derivatives.
_NUDGE = 1e-5


@dataclass(frozen=True, eq=False, kw_only=True)
class JointMargins(Margins):
    """Each point has a value for each of the outcome's labels, which run fastest."""

    outcome: Outcome

    @cached_property
    def columns(self) -> Array:
        raw = self.model.solved("A mean").spec.layout.raw
        return np.r_[0, *(own for term, own in raw.items() if not term.is_random)]

    @property
    def count(self) -> int:
        return self.points.n * max(len(self.outcome.labels), 1)

    def _curvature(self, eta: Array, slope: Array) -> Array:
        """How the outcome's derivatives change as the predictors move with this slope."""
        step = _NUDGE / np.maximum(np.abs(slope).max(axis=0), 1e-300)
        return (self.outcome.slopes(eta + step * slope) - self.outcome.slopes(eta - step * slope)) / (2 * step)

    def _on_grid(self) -> Linearised:
        eta, rows = self._predictors(None)
        values, slopes = self.outcome.values(eta), self.outcome.slopes(eta)
        if self.along:
            slope, slope_rows = self._predictors(self.along)
            values = np.einsum("lkn,kn->ln", slopes, slope)
            slopes, rows = np.concatenate([slopes, self._curvature(eta, slope)], 1), np.concatenate([slope_rows, rows])
        return Linearised(values.T.ravel(), np.einsum("lkn,knc->nlc", slopes, rows).reshape(self.count, -1))

    def _predictors(self, along: str | None) -> tuple[Array, Array]:
        """Each one's average over the grid, or its slope; and the Jacobians."""
        count, size = len(self.model.family.parts), self.model.solved("A mean").spec.layout.raw_size
        values, rows = np.empty((count, self.points.n)), np.zeros((count, self.points.n, len(self.columns)))
        for part in range(count):
            model = part_model(self.model, part, with_intercept=True)
            predictor = model.additive("A mean")
            own = Margins(
                model=model,
                points=self.points,
                others=self.others,
                over_rows=False,
                is_linear=True,
                along=along,
                ends=self.ends,
            )
            values[part], found = own.linearised()
            places = np.full(size, -1)
            places[self.columns] = np.arange(len(self.columns))
            # The first raw column is the constant, which a part without an intercept does not use.
            first = 0 if predictor.spec.intercept else 1
            rows[part][:, places[predictor.solved_columns(own.columns[first:])]] = found[:, first:]
        return values, rows

    def _over_rows(self) -> Linearised:
        model, settings = self.model, crossed(self.others, self.points)
        self.check_room(settings.n * self.count // self.points.n)
        values, rows, count = total(model.source.map(partial(self._row_sums, settings), model.predictor.chunk_rows))

        def by_point(sums: Array) -> Array:
            return sums.reshape(self.points.n, -1, *sums.shape[1:]).mean(axis=1) / count

        return Linearised(by_point(values).ravel(), by_point(rows).reshape(self.count, -1))

    def _row_sums(self, settings: Table, table: Table) -> tuple[Array, Array, int]:
        given = (settings[np.full(table.n, i)].columns for i in range(settings.n))
        values, rows = zip(*(self._sums(Table(table.columns | own, table.n)) for own in given), strict=True)
        return np.array(values), np.array(rows)[:, :, self.columns], table.n

    @cached_property
    def _population(self) -> tuple[Spec, Array]:
        """The terms without random effects, and the raw coefficients."""
        solution = self.model.solved("A mean")
        coordinates = solution.coordinates
        return population(solution.spec, False), coordinates.without_extra(coordinates.raw(solution.coefficients))

    def _evaluated(self, table: Table) -> tuple[PartRows, Array]:
        spec, raw = self._population
        rows, offset = spec.rows(table), spec.offset(table)
        return rows, rows.times(raw) + (0 if offset is None else offset)

    def _sums(self, table: Table) -> tuple[Array, Array]:
        rows, eta = self._evaluated(table)
        slopes, spec = self.outcome.slopes(eta), self._population[0]
        if not self.along:
            return self.outcome.values(eta).sum(axis=1), np.array([rows.transpose_times(own) for own in slopes])
        nodes = [*(node for term in spec.terms for node in term.inputs), *spec.offsets]
        slope, jacobian = np.zeros(eta.shape), 0.0
        for shifted, shares in stencil([n for n in nodes if self.along in names_in(n)], table, self.along, self.ends):
            with muted():
                near, near_eta = self._evaluated(shifted)
            slope += shares * near_eta
            jacobian += np.array([near.transpose_times(own * shares) for own in slopes])
        jacobian += np.array([rows.transpose_times(own) for own in self._curvature(eta, slope)])
        return np.einsum("lkn,kn->l", slopes, slope), jacobian
