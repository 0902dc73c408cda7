"""One term's curve with its band, its derivatives, and the difference between two levels' curves."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.containers import as_frame
from gamlite.data.frames import read_rows
from gamlite.data.table import Table
from gamlite.errors import DataError, FormulaError, check_choice, listing, suggestion
from gamlite.formula.syntax import Call, Name, Node, names_in, parse_expression, walk
from gamlite.formula.variable import Variable
from gamlite.linalg import row_squares
from gamlite.results.loess import LoessPredictor
from gamlite.results.model import Model
from gamlite.results.predictions import BAND, SCALES, band, critical_value
from gamlite.results.predictor import TermPredictor
from gamlite.results.stencils import differenced
from gamlite.results.wariness import wary
from gamlite.settings import check_memory
from gamlite.terms.base import Term
from gamlite.terms.plain import Factor, Numeric
from gamlite.terms.splines import Spline

# The points along each numeric variable of a default grid, by the number of such variables.
_GRID_POINTS = (200, 200, 50, 15, 8)
_DRAWS = 10_000
_MOST_SIMULTANEOUS = 400
_ROWS_AT_A_TIME = 10_000


@dataclass(frozen=True)
class Selection:
    """The terms that make up a curve, any variable that is held at one value, and the one to run along."""

    terms: tuple[Term, ...]
    held: Mapping[str, Hashable]
    along: str | None = None

    @classmethod
    def of(cls, term: Term, along: str | None = None) -> "Selection":
        """As in mgcv, the curve of a smooth by a number is the coefficient of that number."""
        by = term.bases[-1]
        is_varying = term.smooths and not term.is_random and isinstance(by, Numeric)
        if is_varying and isinstance(node := by.inputs[0], Name) and node.name != along:
            others = names_in(*(other for basis in term.bases[:-1] for other in basis.inputs))
            return cls((term,), {} if node.name in others else {node.name: 1.0}, along)
        return cls((term,), {}, along)

    @property
    def variables(self) -> tuple[str, ...]:
        """As the formula wrote them, but with those that are only factors last."""
        bases = [basis for term in self.terms for basis in term.bases]
        used = names_in(*(node for basis in bases for node in basis.inputs))
        numeric = names_in(*(node for basis in bases if not isinstance(basis, Factor) for node in basis.inputs))
        written = [*names_in(*(node for term in self.terms for node in term.factors)), *used]
        names = [name for name in dict.fromkeys(written) if name in used and name not in self.held]
        return tuple(sorted(names, key=lambda name: (name not in numeric, name != self.along)))


def by_level(term: Term) -> dict[str, Selection]:
    """For a smooth by a factor, each level's own curve under its label."""
    by = term.bases[-1]
    if term.is_random or not isinstance(by, Factor) or len(names := names_in(*by.inputs)) != 1:
        return {}
    node = by.inputs[0]
    if not (isinstance(node, Name) or _makes_factor(node, names[0])):
        return {}
    return {s.label: Selection((term,), {names[0]: level}) for level, s in zip(by.levels, term.smooths, strict=False)}


def select(predictor: TermPredictor, wanted: str) -> Selection:
    """A term by its label in any spelling; or by a variable, which gathers the terms of that variable alone."""
    terms = predictor.spec.terms
    if alone := tuple(term for term in terms if term.variables == (wanted,) and not term.is_random):
        return Selection(alone, {})
    for term in terms:
        if term.label == wanted:
            return Selection.of(term)
        if level := by_level(term).get(wanted):
            return level
    matches = [term for term in terms if wanted in term.variables] or _spelt_otherwise(terms, wanted)
    if len(matches) == 1:
        return Selection.of(matches[0], along=wanted)
    if matches:
        raise FormulaError(
            f"{wanted!r} could mean {listing(term.label for term in matches)}. Give one of these labels."
        )
    labels = [term.label for term in terms]
    raise FormulaError(
        f"The fit has no term {wanted!r}.{suggestion(wanted, labels)} Its terms are {listing(labels, 12)}."
    )


def _spelt_otherwise(terms: Sequence[Term], wanted: str) -> list[Term]:
    """The terms that differ from `wanted` in spelling, or failing that in their named arguments."""
    try:
        node = parse_expression(str(wanted))
    except FormulaError:
        return []
    calls = [(term, term.factors[0]) for term in terms if len(term.factors) == 1]
    return [term for term, call in calls if call == node] or [
        term
        for term, call in calls
        if isinstance(call, Call) and isinstance(node, Call) and not node.keywords
        if (call.name, call.args[: len(node.args)]) == (node.name, node.args)
    ]


def _makes_factor(node: Node, name: str) -> bool:
    return isinstance(node, Call) and node.name == "<factor>" and node.args[0] == Name(name, "")


def is_discrete(model: Model, terms: Sequence[Term], name: str) -> bool:
    """Whether the variable has levels: by its type, or because a term makes it a factor."""
    is_factored = any(_makes_factor(part, name) for term in terms for node in term.inputs for part in walk(node))
    return is_factored or model.source.census.types[name].kind in ("text", "boolean")


def axes_of(model: Model, selection: Selection) -> dict[str, Any]:
    """For each variable: its levels, or even steps over its fitted range."""
    discrete = {name: is_discrete(model, selection.terms, name) for name in selection.variables}
    points = _GRID_POINTS[min(sum(not value for value in discrete.values()), len(_GRID_POINTS) - 1)]
    axes = {}
    for name, has_levels in discrete.items():
        x = Variable(Name(name, name), model.source)
        if not has_levels:
            axes[name] = x.type.restore(np.linspace(*_extent(x, selection.terms), points))
        else:
            levels = list(x.levels().counts)
            axes[name] = x.type.restore(np.array(levels)) if x.type.kind in ("date", "duration") else levels
    return axes


def _extent(x: Variable, terms: Sequence[Term]) -> tuple[float, float]:
    """The variable's range, and at least one whole cycle of a cyclic spline."""
    splines = [basis for term in terms for basis in term.bases if isinstance(basis, Spline) and basis.cyclic]
    ends = [*x.range(), *(end for spline in splines if spline.inputs == (x.node,) for end in spline.bsplines.ends)]
    return min(ends), max(ends)


def grid_of(axes: Mapping[str, Any]) -> pd.DataFrame:
    check_memory(50 * np.prod([float(len(values)) for values in axes.values()]), "This grid", "Pass at=")
    return pd.MultiIndex.from_product(list(axes.values()), names=list(axes)).to_frame(index=False)


def _points(model: Model, selection: Selection, at: Any) -> pd.DataFrame:
    names = selection.variables
    if at is None:
        return grid_of(axes_of(model, selection))
    if isinstance(at, Mapping) or hasattr(at, "columns"):
        return as_frame(at)
    others = [name for name in names[1:] if is_discrete(model, selection.terms, name)]
    if len(others) < len(names) - 1:
        raise DataError(f"This curve has the variables {listing(names)}. Pass at= a table or dict with those columns.")
    values = pd.Series([at] if np.ndim(at) == 0 else at)
    if not others:
        return pd.DataFrame({names[0]: values})
    return grid_of(axes_of(model, selection) | {names[0]: values})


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
    selection = wanted if isinstance(wanted, Selection) else select(predictor, wanted)
    if isinstance(selection.terms[0].bases[-1], Numeric) and (isinstance(at, Mapping) or hasattr(at, "columns")):
        # Given values of a numeric `by` replace its default.
        at = as_frame(at)
        selection = replace(selection, held={k: v for k, v in selection.held.items() if k not in at.columns})
    if derivative and scale == "response":
        raise ValueError("Derivatives are on the link scale.")
    curve = _Curve(model, predictor, selection.terms, derivative, with_rest=scale == "response")
    return curve.table(selection, at, simultaneous, level)


def difference(
    model: Model, wanted: str, first: Hashable, second: Hashable, at: Any, simultaneous: bool, level: float
) -> pd.DataFrame:
    predictor = model.additive("difference()")
    terms = predictor.spec.terms
    crossed = [t for t in terms if wanted in t.variables and len(t.variables) > 1]
    is_plain = len({frozenset(t.variables) for t in crossed}) == 1
    chosen = Selection((crossed[0],), {}, wanted) if is_plain else select(predictor, wanted)
    groups = [name for name in chosen.variables if is_discrete(model, chosen.terms, name)]
    if len(groups) != 1 or len(chosen.variables) < 2:
        raise FormulaError(f"{wanted!r} is not a curve by the levels of one factor, such as s(x, by=g).")
    involved = tuple(
        term for term in terms if groups[0] in term.variables and set(term.variables) <= set(chosen.variables)
    )
    curve = _Curve(model, predictor, involved, against={groups[0]: second})
    return curve.table(replace(chosen, held={groups[0]: first}), at, simultaneous, level)


@dataclass(frozen=True)
class _Curve:
    """The sum of some terms. `with_rest` adds the others' average, and `against` subtracts another level's curve."""

    model: Model
    predictor: TermPredictor
    terms: tuple[Term, ...]
    derivative: int = 0
    with_rest: bool = False
    against: Mapping[str, Hashable] | None = None

    def table(self, selection: Selection, at: Any, simultaneous: bool, level: float) -> pd.DataFrame:
        points, critical = _points(self.model, selection, at), critical_value(self.model, level)
        names, types = [*selection.variables, *selection.held], self.model.source.census.types
        rows = read_rows(points.assign(**selection.held), names, expected=types)
        other = None if self.against is None else read_rows(points.assign(**self.against), names, expected=types).table
        values = np.full((len(BAND), len(points)), np.nan)
        if rows.table.n:
            estimate, variance = self._moments(rows.table, other, selection)
            wide = replace(self, predictor=wary(self.predictor, self.terms))
            if simultaneous:
                critical = max(wide._simultaneous(rows.table, other, selection, level), critical)
            family, dispersion = self.model.family if self.with_rest else None, self.model.dispersion
            found = band(estimate, np.sqrt(variance * dispersion), critical, family)
            if wide.predictor is not self.predictor and not self.terms[0].is_random:
                variance = wide._moments(rows.table, other, selection)[1]
                found[2:] = band(estimate, np.sqrt(variance * dispersion), critical, family)[2:]
            values[:, slice(None) if rows.kept is None else rows.kept] = found
        labels = points.rename(columns=str)[list(selection.variables)]
        index = pd.MultiIndex.from_frame(labels) if labels.shape[1] > 1 else pd.Index(labels.iloc[:, 0])
        return pd.DataFrame(values.T, index, BAND)

    def _moments(self, table: Table, other: Table | None, selection: Selection) -> tuple[Array, Array]:
        if (random := self.terms[0]).is_random:
            if self.derivative or self.with_rest or other is not None:
                raise ValueError(f"{random.label} is a random effect: it has effects on the link scale, and no curve.")
            (values,), (levels,) = random.block(table).entries()
            places = self.predictor.spec.layout.coefficients[random].start + levels
            return values * self.predictor.coefficients[places], values**2 * self.predictor.variances()[places]
        if isinstance(self.predictor, LoessPredictor) and not self.derivative:
            return self.predictor.pointwise(table, centred=not self.with_rest)
        parts = []
        for start in range(0, table.n, _ROWS_AT_A_TIME):
            estimate, root = self._combined(table, other, selection, slice(start, start + _ROWS_AT_A_TIME))
            parts.append((estimate, row_squares(root)))
        estimates, variances = zip(*parts, strict=True)
        return np.concatenate(estimates), np.concatenate(variances)

    def _combined(
        self, table: Table, other: Table | None, selection: Selection, chosen: slice | Array
    ) -> tuple[Array, Array]:
        predictor, spec = self.predictor, self.predictor.spec
        table = table[chosen]
        if self.derivative:
            rows = self._differenced(table, selection)
        elif other is not None:
            rows = self._matrix(table) - self._matrix(other[chosen])
        else:
            rows = self._matrix(table)
            if not self.with_rest:
                rows = rows - np.concatenate([predictor.centre(term) for term in self.terms])
        rest = [term for term in spec.terms if self.with_rest and term not in self.terms and not term.is_random]
        columns = [np.r_[spec.layout.coefficients[term]] for term in (*self.terms, *rest)]
        if self.with_rest:
            average = np.concatenate([*(predictor.means(term) for term in rest), np.ones(int(spec.intercept))])
            rows = np.hstack([rows, np.tile(average, (table.n, 1))])
            columns.append(np.arange(int(spec.intercept)))
        return predictor.combine(np.concatenate(columns), rows)

    def _matrix(self, table: Table) -> Array:
        return np.hstack([term.matrix(table) for term in self.terms])

    def _differenced(self, table: Table, selection: Selection) -> Array:
        name = selection.variables[0]
        if any(is_discrete(self.model, self.terms, name) or _has_steps(term, name) for term in self.terms):
            raise ValueError(f"{self.terms[0].label} has levels or steps in {name!r}, and so no derivative.")
        ends = Variable(Name(name, name), self.model.source).range()
        inputs = [node for term in self.terms for node in term.inputs]
        return differenced(self._matrix, inputs, table, name, ends, self.derivative)

    def _simultaneous(self, table: Table, other: Table | None, selection: Selection, level: float) -> float:
        """The multiple of the standard error that the whole curve stays within, by seeded simulation."""
        if self.terms[0].is_random:
            raise ValueError(f"{self.terms[0].label} is a random effect, and has no simultaneous band.")
        random = np.random.default_rng(0)
        chosen = np.sort(random.permutation(table.n)[:_MOST_SIMULTANEOUS])
        root = self._combined(table, other, selection, chosen)[1]
        lengths = np.sqrt(row_squares(root))
        root = root[lengths > 0] / lengths[lengths > 0, None]
        largest = np.abs(random.standard_normal((_DRAWS, root.shape[1])) @ root.T).max(axis=1, initial=0)
        if self.model.family.estimates_dispersion:
            largest /= np.sqrt(random.chisquare(self.model.df_resid, _DRAWS) / self.model.df_resid)
        return float(np.quantile(largest, level))


def _has_steps(term: Term, name: str) -> bool:
    return any(hasattr(basis, "levels") and name in names_in(*basis.inputs) for basis in term.bases)
