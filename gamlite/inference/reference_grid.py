"""The values that each variable takes in a mean, a contrast or a slope, and the words that say so."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.frames import read_rows
from gamlite.data.table import Column
from gamlite.errors import DataError, FormulaError, check_choice, listing, suggestion
from gamlite.families.several import Outcome
from gamlite.formula.syntax import names_in
from gamlite.formula.variable import Variable
from gamlite.inference.joint_margins import JointMargins
from gamlite.inference.marginal import Margins, crossed
from gamlite.inference.selection import is_discrete
from gamlite.results.model import Model
from gamlite.results.parts import outcome_of
from gamlite.results.predictor import TermPredictor
from gamlite.results.render import as_label
from gamlite.terms.base import Term

# The points along each number that is named without values, by the count of such numbers.
_GRID_POINTS = (100, 100, 25, 10, 5)
_PROBE_ROWS = 256


def fixed_terms(model: Model) -> list[Term]:
    predictor = model.predictor
    return [term for term in predictor.spec.terms if not term.is_random] if isinstance(predictor, TermPredictor) else []


def _predictors(model: Model) -> tuple[str, ...]:
    """The variables outside offsets and random effects."""
    if not isinstance(model.predictor, TermPredictor):
        return model.predictor.variables
    return names_in(*(node for term in fixed_terms(model) for node in term.inputs))


def has_levels(model: Model, name: str) -> bool:
    return is_discrete(model, fixed_terms(model), name)


def two_values(model: Model, name: str) -> Array:
    """Those of a number that takes only two, such as 0 and 1. Else it is empty."""

    def find() -> Array:
        x, source = Variable.named(name, model.source), model.source
        if not source.has_rows or len(np.unique(np.asarray(source.sample(_PROBE_ROWS).columns[name]))) > 2:
            return np.empty(0)
        return values if len(values := x.distinct()) == 2 else np.empty(0)

    return model.source.recall("means", f"two values of {name}", find)


def mean_value(model: Model, name: str) -> Array:
    return model.source.recall(
        "means", f"mean of {name}", lambda: np.array([Variable.named(name, model.source).mean()])
    )


def values_to_keep(model: Model) -> dict[str, Array]:
    """What a grid needs of the rows."""
    kept = {}
    for name in _predictors(model):
        if not has_levels(model, name):
            kept[f"mean of {name}"] = mean_value(model, name)
            if len(values := two_values(model, name)):
                kept[f"two values of {name}"] = values
    return kept


def as_names(argument: str, given: Any) -> list[str]:
    if given is None:
        return []
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, Iterable) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"{argument} must be the name of a variable, or a list of names.")
    return list(names)


@dataclass(frozen=True, eq=False)
class ReferenceGrid:
    """`at` has the values that the user gave. There is an `outcome` where no one linear predictor gives the mean."""

    model: Model
    at: dict[str, pd.Index]
    over_rows: bool
    outcome: Outcome | None

    @classmethod
    def of(
        cls, model: Model, names: Sequence[str], at: Mapping[str, Any] | None, over: str, scale: str
    ) -> "ReferenceGrid":
        check_choice("over", over, ("grid", "rows"))
        model.predictor.refuse_partial_rows("A mean, contrast or slope")
        if not isinstance(at, Mapping | None):
            raise TypeError("at must be a dict of values by variable, such as at={'age': [30, 50]}.")
        if len(set(names)) < len(names):
            raise FormulaError(f"A variable is named twice among {listing(map(repr, names))}.")
        grid = cls(model, {}, over == "rows", outcome_of(model, scale))
        for name in [*names, *(at or ())]:
            grid._check_variable(name)
        grid.at.update({name: grid.read(name, values) for name, values in (at or {}).items()})
        return grid

    def _check_variable(self, name: str) -> None:
        known = _predictors(self.model)
        if name in known or (self.over_rows and name in self._offset_variables):
            return
        if name in self._offset_variables:
            raise FormulaError(f"{name!r} is only in an offset, which the grid leaves out. Use over='rows'.")
        if name in self.model.predictor.variables:
            raise FormulaError(f"{name!r} is only in a random effect, and those are left out.")
        raise FormulaError(
            f"The fit has no variable {name!r}.{suggestion(name, known)} Its variables are {listing(known, 12)}."
        )

    @property
    def _offset_variables(self) -> tuple[str, ...]:
        predictor = self.model.predictor
        return names_in(*predictor.spec.offsets) if isinstance(predictor, TermPredictor) else ()

    def read(self, name: str, given: Any) -> pd.Index:
        values = pd.Index(list(given) if pd.api.types.is_list_like(given) else [given], name=name, tupleize_cols=False)
        if not len(values) or values.isna().any():
            raise DataError(f"The values of {name!r} must be one or more, with none missing.")
        if has_levels(self.model, name):
            levels = self.values_in_data(name)
            known = set(levels)
            if unknown := [value for value in values if value not in known]:
                raise DataError(
                    f"{name!r} has no level {unknown[0]!r}.{suggestion(unknown[0], levels)} "
                    f"Its levels are {listing(map(repr, levels))}."
                )
        return values

    def values_in_data(self, name: str, points: int = _GRID_POINTS[1]) -> pd.Index:
        """A variable's levels, or even steps over its range."""
        x = Variable.named(name, self.model.source)
        if has_levels(self.model, name):
            return pd.Index(x.level_values(), name=name)
        pair = two_values(self.model, name)
        return pd.Index(x.type.restore(pair if len(pair) else np.linspace(*x.range(), points)), name=name)

    def is_continuous(self, name: str) -> bool:
        return not has_levels(self.model, name) and not len(two_values(self.model, name))

    def axes(self, names: Sequence[str]) -> dict[str, pd.Index]:
        count = sum(name not in self.at and self.is_continuous(name) for name in names)
        points = _GRID_POINTS[min(count, len(_GRID_POINTS) - 1)]
        return {name: self.at[name] if name in self.at else self.values_in_data(name, points) for name in names}

    @property
    def outcome_axis(self) -> dict[str, pd.Index]:
        """The response's levels, if each has a value."""
        label = self.model.response.label
        return {label: pd.Index(self.outcome.labels, name=label)} if self.outcome and self.outcome.labels else {}

    def _others(self, named: Iterable[str]) -> dict[str, pd.Index]:
        others = dict(self.at)
        for name in () if self.over_rows else _predictors(self.model):
            if name in others or name in named:
                continue
            if Variable.named(name, self.model.source).type.depth:
                raise DataError(f"{name!r} holds lists, which have no typical value to hold them at. Use over='rows'.")
            if has_levels(self.model, name):
                others[name] = self.values_in_data(name)
            else:
                others[name] = pd.Index(
                    Variable.named(name, self.model.source).type.restore(mean_value(self.model, name))
                )
        return {name: values for name, values in others.items() if name not in named}

    def _columns(self, axes: Mapping[str, pd.Index]) -> dict[str, Column]:
        read = partial(read_rows, expected=self.model.source.summary.types)
        return {name: read(pd.DataFrame({name: own}), [name]).table.columns[name] for name, own in axes.items()}

    def margins(self, axes: Mapping[str, pd.Index], is_linear: bool, along: str | None = None) -> Margins:
        make = partial(JointMargins, outcome=self.outcome) if self.outcome else Margins
        return make(
            model=self.model,
            points=crossed(self._columns(axes)),
            others=self._columns(self._others(axes)),
            over_rows=self.over_rows,
            is_linear=is_linear or (self.model.family.functions.is_identity and not self.outcome),
            along=along,
            ends=Variable.named(along, self.model.source).range() if along else (np.nan, np.nan),
        )

    def notes(self, named: Iterable[str]) -> list[str]:
        """What was held, averaged and left out."""
        others, predictor = self._others(named), self.model.predictor
        held = [f"{name} = {as_label(values[0])}" for name, values in others.items() if len(values) == 1]
        several = {name: values for name, values in others.items() if len(values) > 1}
        factors = [name for name in several if name not in self.at]
        averaged = [f"the levels of {listing(factors, 12)}"] if factors else []
        averaged += [f"{name} = {listing(map(as_label, several[name]))}" for name in several if name in self.at]
        notes = []
        if held:
            notes.append(f"Held at {listing(held, 12)}.")
        if averaged:
            notes.append(f"Averaged equally over {'; '.join(averaged)}.")
        if self.over_rows:
            notes.append(f"Averaged over the {self.model.source.summary.n:,} fitted rows.")
        if isinstance(predictor, TermPredictor):
            if predictor.spec.offsets and not self.over_rows:
                notes.append(f"The offset is left out{', so a mean is a rate' if is_rate(self.model) else ''}.")
            if any(term.is_random for term in predictor.spec.terms):
                notes.append("Random effects are left out.")
        return notes


def is_rate(model: Model) -> bool:
    """Whether a mean without the offset is one for each unit of exposure."""
    predictor, family = model.predictor, model.family
    has_offset = isinstance(predictor, TermPredictor) and bool(predictor.spec.offsets)
    return has_offset and family.link == "log" and not family.has_follow_up
