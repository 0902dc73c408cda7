"""The mean, or its slope, where some variables are set: averaged over a grid of the others, or over the rows.

Each comes with its Jacobian, which is a weighted sum of rows of the model matrix. Random effects are left out.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from typing import NamedTuple

import numpy as np

from gamlite.arrays import Array
from gamlite.data.table import Column, Table
from gamlite.formula.syntax import Name, Node, names_in
from gamlite.inference.estimates import NOT_ESTIMABLE, Estimates
from gamlite.inference.stencils import stencil
from gamlite.linalg.blocks import Block, dense_block
from gamlite.linalg.rows import DesignRows
from gamlite.results.model import Model
from gamlite.results.predictor import Predictor, TermPredictor
from gamlite.runtime import muted, total, warn
from gamlite.settings import check_memory
from gamlite.terms.base import Term

# The weights of about this many pairs of a row and a point are held at once.
_FLOATS_AT_A_TIME = 2**19


class Linearised(NamedTuple):
    """Values, and a row of derivatives in the raw coefficients for each."""

    values: Array
    rows: Array

    def chained(self, values: Array, slopes: Array) -> "Linearised":
        """A function of these values, which has these slopes."""
        return Linearised(values, slopes[:, None] * self.rows)


class _Part(NamedTuple):
    """A summand of the linear predictor. `evaluate` gives its value in each row, and its raw columns."""

    inputs: tuple[Node, ...]
    columns: slice
    evaluate: Callable[[Table], tuple[Array, Block]]

    @property
    def variables(self) -> tuple[str, ...]:
        return names_in(*self.inputs)


class _Evaluated(NamedTuple):
    """A part in some rows. If it is the same in all, it is held for one of them."""

    eta: Array
    rows: DesignRows

    @classmethod
    def of(cls, part: _Part, table: Table) -> "_Evaluated":
        eta, block = part.evaluate(table)
        return cls(eta, DesignRows.join([block], table.n))

    def summed(self, weights: Array) -> Array:
        return self.rows.transpose_times(weights.sum(axis=-1, keepdims=True) if self.rows.n == 1 else weights)


def _term_values(term: Term, coefficients: Array, table: Table) -> tuple[Array, Block]:
    block = term.block(table)
    return DesignRows.join([block], table.n).times(coefficients), block


def _constant_values(coefficient: float, table: Table) -> tuple[Array, Block]:
    return np.full(table.n, coefficient), dense_block(np.ones((1, table.n)))


def _curve_values(predictor: Predictor, table: Table) -> tuple[Array, Block]:
    return predictor.eta(table), dense_block(predictor.matrix(table).T)


def _offset_values(predictor: TermPredictor, table: Table) -> tuple[Array, Block]:
    return np.asarray(predictor.spec.offset(table)), dense_block(np.empty((0, table.n)))


def _parts(predictor: Predictor, with_offset: bool) -> tuple[list[_Part], Array]:
    """Also the raw columns that they fill, in order."""
    if not isinstance(predictor, TermPredictor):
        size, inputs = len(predictor.names), tuple(Name(name, name) for name in predictor.variables)
        return [_Part(inputs, slice(0, size), partial(_curve_values, predictor))], np.arange(size)
    spec = predictor.spec
    parts = [_Part((), slice(0, 1), partial(_constant_values, predictor.coefficients[0] if spec.intercept else 0.0))]
    terms = [term for term in spec.layout.raw if not term.is_random]
    for term in terms:
        evaluate = partial(_term_values, term, predictor.raw_coefficients(term))
        start = parts[-1].columns.stop
        parts.append(_Part(term.inputs, slice(start, start + term.size), evaluate))
    if with_offset and spec.offsets:
        parts.append(_Part(spec.offsets, slice(0, 0), partial(_offset_values, predictor)))
    return parts, np.concatenate([[0], *(np.r_[spec.layout.raw[term]] for term in terms)])


def crossed(axes: Mapping[str, Column], first: Table | None = None) -> Table:
    """Every combination of a row of `first` with a value on each axis. The earlier vary more slowly."""
    first = first or Table({}, 1)
    shape = [first.n, *map(len, axes.values())]
    check_memory(30 * float(prod(shape)), f"A grid of {prod(shape):,} points", "Give fewer values in at=")
    rows, *places = np.unravel_index(np.arange(prod(shape)), shape) if axes else [np.arange(first.n)]
    columns = {name: values[own] for (name, values), own in zip(axes.items(), places, strict=True)}
    return Table(first[rows].columns | columns, len(rows))


@dataclass(frozen=True, eq=False, kw_only=True)
class Margins:
    """The mean at each of the `points`, or its slope `along` a variable whose range is `ends`.

    If it `is_linear`, it is on the link scale.
    The results are averaged equally over the values of the `others`. Over the rows, any variable that is in
    neither keeps its fitted values. On the grid there is none, and no offset.
    """

    model: Model
    points: Table
    others: dict[str, Column]
    over_rows: bool
    is_linear: bool
    along: str | None = None
    ends: tuple[float, float] = (np.nan, np.nan)

    @cached_property
    def _layout(self) -> tuple[list[_Part], Array]:
        return _parts(self.model.predictor, with_offset=self.over_rows)

    @property
    def columns(self) -> Array:
        """The raw columns of the Jacobian."""
        return self._layout[1]

    @property
    def count(self) -> int:
        """Of the values."""
        return self.points.n

    def check_room(self, count: int) -> None:
        check_memory(8.0 * count * len(self.columns), f"A table of {count:,} estimates", "Give fewer values in at=")

    def linearised(self) -> Linearised:
        self.check_room(self.count)
        return self._over_rows() if self.over_rows else self._on_grid()

    def estimates(self, found: Linearised) -> Estimates:
        """For `linearised` values, or for differences of them."""
        model, predictor, columns = self.model, self.model.predictor, self.columns
        is_known = _is_estimable(model, columns, found.rows)
        if not is_known.all():
            warn(NOT_ESTIMABLE)
        values = np.where(is_known, found.values, np.nan)
        return Estimates.of(model, values, *predictor.working_rows(columns, found.rows), self.is_linear)

    def _link(self, eta: Array) -> tuple[Array, Array, Array]:
        """The mean and its first two derivatives in η. Only a slope uses the second."""
        link = self.model.family.functions
        eta = link.clipped(eta)
        mu = link.mean(eta)
        slope = link.mu_eta(eta, mu)
        return mu, slope, slope * link.mu_eta_ratio(eta, mu) if self.along else slope

    def _stencil(self, part: _Part, table: Table) -> list[tuple[Table, Array]]:
        """Shifted rows and their weights, whose sum is the part's slope."""
        if self.along not in part.variables:
            return []
        inputs = [node for node in part.inputs if self.along in names_in(node)]
        return stencil(inputs, table, str(self.along), self.ends)

    def _on_grid(self) -> Linearised:
        eta = self._grid_sums(lambda _, table: [(table, np.ones(table.n))])
        # A step past the end of a spline's range is no extrapolation to warn of.
        with muted():
            slope = self._grid_sums(self._stencil) if self.along else None
        if self.is_linear:
            return slope or eta
        mu, first, second = self._link(eta.values)
        if slope is None:
            return eta.chained(mu, first)
        values = first * slope.values
        return Linearised(values, slope.chained(values, first).rows + eta.chained(values, second * slope.values).rows)

    def _grid_sums(self, variants: Callable[[_Part, Table], list[tuple[Table, Array]]]) -> Linearised:
        """Each part needs the grid of its own variables alone."""
        parts, columns = self._layout
        values, rows = np.zeros(self.points.n), np.zeros((self.points.n, len(columns)))
        for part in parts:
            points = self.points if self.points.columns.keys() & set(part.variables) else Table({}, 1)
            table = crossed({name: self.others[name] for name in part.variables if name in self.others}, points)
            repeats = table.n // points.n
            point_of_row = np.arange(table.n) // repeats
            for shifted, weights in variants(part, table):
                eta, block = part.evaluate(shifted)
                entries, places = block.entries()
                places = np.broadcast_to(point_of_row * block.size + places, entries.shape)
                sums = np.bincount(places.ravel(), (entries * weights).ravel(), points.n * block.size)
                values += np.bincount(point_of_row, eta * weights) / repeats
                rows[:, part.columns] += sums.reshape(points.n, -1) / repeats
        return Linearised(values, rows)

    def _over_rows(self) -> Linearised:
        model, settings = self.model, crossed(self.others, self.points)
        self.check_room(settings.n)
        values, rows, count = total(model.source.map(partial(self._row_sums, settings), model.predictor.chunk_rows))
        shape = (self.points.n, settings.n // self.points.n, -1)
        return Linearised(values.reshape(shape).mean(axis=1)[:, 0] / count, rows.reshape(shape).mean(axis=1) / count)

    def _row_sums(self, settings: Table, table: Table) -> tuple[Array, Array, int]:
        """The parts that no setting moves are evaluated once, and summed for many settings at a time."""
        parts, columns = self._layout
        moving = [part for part in parts if {self.along, *settings.columns}.intersection(part.variables)]
        still = [(part, _Evaluated.of(part, table)) for part in parts if part not in moving]
        rest = sum((found.eta for _, found in still), np.zeros(table.n))
        values, rows = np.zeros(settings.n), np.zeros((settings.n, len(columns)))
        batch = max(_FLOATS_AT_A_TIME // table.n, 1)
        for first in range(0, settings.n, batch):
            places = range(first, min(first + batch, settings.n))
            weights = np.empty((len(places), table.n))
            for i in places:
                given = [(part, _given(part, settings[i : i + 1], table)) for part in moving]
                values[i], weights[i - first] = self._at_setting(given, rest, rows[i])
            for part, found in still:
                rows[places.start : places.stop, part.columns] = found.summed(weights)
        return values, rows, table.n

    def _at_setting(self, given: list[tuple[_Part, Table]], rest: Array, row: Array) -> tuple[float, Array]:
        """The sum of the rows' values, and their derivatives in η. The moving parts' Jacobian is added to `row`."""
        moving = [(part, _Evaluated.of(part, table)) for part, table in given]
        eta = sum((found.eta for _, found in moving), rest)
        values, first, second = (eta, np.ones(len(eta)), np.zeros(len(eta))) if self.is_linear else self._link(eta)
        weights = first
        if self.along:
            slope = np.zeros(len(eta))
            for part, found, shares in self._shifted(given):
                slope += shares * found.eta
                row[part.columns] += found.summed(shares * first)
            values, weights = first * slope, second * slope
        for part, found in moving:
            row[part.columns] += found.summed(weights)
        return values.sum(), weights

    def _shifted(self, given: list[tuple[_Part, Table]]) -> Iterator[tuple[_Part, _Evaluated, Array]]:
        for part, table in given:
            for shifted, shares in self._stencil(part, table):
                with muted():
                    found = _Evaluated.of(part, shifted)
                yield part, found, shares


def _given(part: _Part, setting: Table, table: Table) -> Table:
    """The rows with this one setting; or the setting alone, if the part reads nothing else."""
    if setting.columns.keys() >= set(part.variables):
        return setting
    return Table(table.columns | setting[np.zeros(table.n, int)].columns, table.n)


def _is_estimable(model: Model, columns: Array, rows: Array) -> Array:
    """A Jacobian may have any size, so it is judged at that of a fitted row."""
    solution = model.solution
    if solution is None or not len(solution.coordinates.aliases):
        return np.ones(len(rows), bool)
    squares, own = solution.raw_gram.diagonal(), model.additive("An average").solved_columns(columns)
    is_leading = own < len(squares)
    typical = np.sqrt(squares[own[is_leading]] / squares[own[0]])
    sizes = (np.abs(rows[:, is_leading]) / np.where(typical > 0, typical, 1)).max(axis=1, keepdims=True)
    return model.additive("An average").is_estimable(columns, rows / np.where(sizes > 0, sizes, 1))
