"""Which terms and variables a curve is about, and the grid on which to show it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from gamlite.data.containers import as_frame
from gamlite.errors import DataError, FormulaError, listing, suggestion
from gamlite.formula.syntax import Call, Name, Node, names_in, parse_expression, walk
from gamlite.formula.variable import Variable
from gamlite.results.model import Model
from gamlite.settings import check_memory
from gamlite.terms.base import Term
from gamlite.terms.plain import Factor, Numeric
from gamlite.terms.spec import Spec
from gamlite.terms.splines import Spline
from gamlite.terms.summed import is_summed

# The points along each numeric variable of a default grid, by the number of such variables.
_GRID_POINTS = (200, 200, 50, 15, 8)


@dataclass(frozen=True)
class Selection:
    """The effect of the variables of some `terms`; or if `is_share`, those terms' own share of the predictor.

    A variable may be `held` at one value, or `averaged` over the fitted rows. The curve runs `along` the one named.
    """

    terms: tuple[Term, ...]
    is_share: bool = False
    held: Mapping[str, Hashable] = field(default_factory=dict)
    along: str | None = None
    averaged: tuple[str, ...] = ()
    # Which of the effects of one of lme4's terms a panel shows.
    effect: int = 0

    @classmethod
    def share_of(cls, term: Term, along: str | None = None) -> "Selection":
        """As in mgcv, the curve of a smooth by a number is the coefficient of that number."""
        multiplier = multiplier_of(term)
        return cls((term,), True, {} if multiplier in (None, along) else {str(multiplier): 1.0}, along)

    def as_effect(self) -> "Selection":
        """A mean is no share. Nor is it taken where a multiplier is 1, which may be far from the data."""
        averaged = tuple(name for name in self.held if name == multiplier_of(self.terms[0]) and self.is_share)
        held = {name: value for name, value in self.held.items() if name not in averaged}
        return replace(self, is_share=False, held=held, averaged=averaged) if self.is_share else self

    @property
    def variables(self) -> tuple[str, ...]:
        """Those along which the curve runs: as the formula wrote them, but with those that are only factors last."""
        bases = [basis for term in self.terms for basis in term.bases]
        used = names_in(*(node for basis in bases for node in basis.inputs))
        numeric = names_in(*(node for basis in bases if not hasattr(basis, "levels") for node in basis.inputs))
        written = [*names_in(*(node for term in self.terms for node in term.factors)), *used]
        names = [name for name in dict.fromkeys(written) if name in used and name not in (*self.held, *self.averaged)]
        return tuple(sorted(names, key=lambda name: (name not in numeric, name != self.along)))

    @property
    def set_variables(self) -> tuple[str, ...]:
        return (*self.variables, *self.held)

    def moving_terms(self, spec: Spec) -> tuple[Term, ...]:
        """Those that change along the curve. An effect is the population's, so it leaves random effects out."""
        if self.is_share:
            return self.terms
        names = set(self.set_variables)
        return tuple(term for term in spec.terms if not term.is_random and names.intersection(term.variables))


def multiplier_of(term: Term) -> str | None:
    """The `by` of a smooth by a number, if that is a plain column which the smooth does not use otherwise."""
    by = term.bases[-1]
    if not (term.smooths and not term.is_random and isinstance(by, Numeric) and isinstance(node := by.inputs[0], Name)):
        return None
    return None if node.name in names_in(*(other for basis in term.bases[:-1] for other in basis.inputs)) else node.name


def grouping_of(term: Term) -> str | None:
    """The variable whose levels a smooth by a factor has a curve for."""
    by = term.bases[-1]
    if not term.smooths or term.is_random or not isinstance(by, Factor) or len(names := names_in(*by.inputs)) != 1:
        return None
    return names[0] if isinstance(by.inputs[0], Name) or _makes_factor(by.inputs[0], names[0]) else None


def by_level(term: Term) -> dict[str, Selection]:
    """For a smooth by a factor, each level's own curve under its label. The first level may have none."""
    if (name := grouping_of(term)) is None or not isinstance(by := term.bases[-1], Factor):
        return {}
    levels = by.levels[-len(term.smooths) :]
    return {s.label: Selection((term,), True, {name: level}) for level, s in zip(levels, term.smooths, strict=True)}


def by_variables(spec: Spec) -> list[Selection]:
    """The terms of the same variables share one. Random effects, sums over lists and smooths by a number do not."""
    groups: dict[Hashable, list[Term]] = {}
    for term in spec.terms:
        groups.setdefault(term if _stands_alone(term) else frozenset(term.variables), []).append(term)
    return [Selection.share_of(own[0]) if _stands_alone(own[0]) else Selection(tuple(own)) for own in groups.values()]


def _stands_alone(term: Term) -> bool:
    return term.is_random or is_summed(term) or multiplier_of(term) is not None


def select(spec: Spec, wanted: str) -> Selection:
    """A variable by its name, or a term by its label in any spelling."""
    if alone := tuple(term for term in spec.terms if term.variables == (wanted,) and not _stands_alone(term)):
        return Selection(alone)
    for term in spec.terms:
        if term.label == wanted:
            return _by_label(spec, term)
        if level := by_level(term).get(wanted):
            return level
    groups = [group for group in by_variables(spec) if wanted in group.terms[0].variables]
    groups = [group for group in groups if not group.terms[0].is_random] or groups
    if len(groups) == 1:
        (group,) = groups
        return Selection.share_of(group.terms[0], wanted) if group.is_share else replace(group, along=wanted)
    matches = [term for group in groups for term in group.terms] or _spelt_otherwise(spec.terms, wanted)
    if len(matches) == 1:
        return _by_label(spec, matches[0])
    if matches:
        raise FormulaError(
            f"{wanted!r} could mean {listing(term.label for term in matches)}. Give one of these labels."
        )
    labels = [term.label for term in spec.terms]
    raise FormulaError(
        f"The fit has no term {wanted!r}.{suggestion(wanted, labels)} Its terms are {listing(labels, 12)}."
    )


def _by_label(spec: Spec, term: Term) -> Selection:
    """The share of an interaction, or of a term within one, depends on how the factors are coded."""
    is_crossed = any(len(other.factors) > 1 and set(term.factors) <= set(other.factors) for other in spec.terms)
    return Selection((term,)) if is_crossed else Selection.share_of(term)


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
    is_grouping = any(basis.is_grouping and Name(name, "") in basis.inputs for term in terms for basis in term.bases)
    return is_factored or is_grouping or model.source.summary.types[name].kind in ("text", "boolean")


def discrete_variables(model: Model, selection: Selection) -> list[str]:
    terms = selection.moving_terms(model.additive("A curve").spec)
    return [name for name in selection.set_variables if is_discrete(model, terms, name)]


def axes_of(model: Model, selection: Selection) -> dict[str, Any]:
    """For each variable: its levels, or even steps over its fitted range."""
    factors = discrete_variables(model, selection)
    discrete = {name: name in factors for name in selection.variables}
    points = _GRID_POINTS[min(sum(not value for value in discrete.values()), len(_GRID_POINTS) - 1)]
    axes = {}
    for name, has_levels in discrete.items():
        x = Variable.named(name, model.source)
        if has_levels:
            axes[name] = x.level_values()
        else:
            axes[name] = x.type.restore(np.linspace(*_extent(x, selection.terms), points))
    return axes


def _extent(x: Variable, terms: Sequence[Term]) -> tuple[float, float]:
    """The variable's range, and at least one whole cycle of a cyclic spline."""
    splines = [basis for term in terms for basis in term.bases if isinstance(basis, Spline) and basis.cyclic]
    ends = [*x.range(), *(end for spline in splines if spline.inputs == (x.node,) for end in spline.bsplines.ends)]
    return min(ends), max(ends)


def grid_of(axes: Mapping[str, Any]) -> pd.DataFrame:
    check_memory(50 * np.prod([float(len(values)) for values in axes.values()]), "This grid", "Pass at=")
    return pd.MultiIndex.from_product(list(axes.values()), names=list(axes)).to_frame(index=False)


def points_of(model: Model, selection: Selection, at: Any) -> pd.DataFrame:
    names = selection.variables
    if at is None:
        return grid_of(axes_of(model, selection))
    if isinstance(at, Mapping) or hasattr(at, "columns"):
        return as_frame(at)
    others = [name for name in names[1:] if name in discrete_variables(model, selection)]
    if len(others) < len(names) - 1:
        raise DataError(f"This curve has the variables {listing(names)}. Pass at= a table or dict with those columns.")
    values = pd.Series([at] if np.ndim(at) == 0 else at)
    if not others:
        return pd.DataFrame({names[0]: values})
    return grid_of(axes_of(model, selection) | {names[0]: values})
