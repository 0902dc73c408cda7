"""Adjusted means (Searle, Speed and Milliken 1980), their contrasts, and average slopes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.errors import DataError, FormulaError, check_choice, check_level
from gamlite.inference.curves import has_steps
from gamlite.inference.marginal import Linearised
from gamlite.inference.multiplicity import adjusted
from gamlite.inference.predictions import SCALES, band, band_through
from gamlite.inference.reference_grid import ReferenceGrid, as_names, fixed_terms, has_levels, is_rate
from gamlite.inference.wording import errors_label, mean_label, ratio_name
from gamlite.results.model import Model
from gamlite.results.parts import on_scale
from gamlite.results.render import as_label
from gamlite.settings import check_memory

At = Mapping[str, Any] | None
_METHODS = {"tukey": "Tukey's", "dunnett": "Dunnett's", "holm": "Holm's", "bonferroni": "Bonferroni's"}


@dataclass(frozen=True, eq=False, kw_only=True)
class Effects:
    """A table of one `quantity`, in which `null` stands for no effect. A curve can run along the `continuous`."""

    table: pd.DataFrame
    title: str
    notes: list[str]
    quantity: str
    null: float | None = None
    continuous: tuple[str, ...] = ()
    has_finite_df: bool = True


def means(model: Model, variables: Any, at: At, over: str, scale: str, level: float) -> Effects:
    check_choice("scale", scale, SCALES)
    check_level(level)
    model, names = on_scale(model, scale), as_names("variables", variables)
    grid = ReferenceGrid.of(model, names, at, over, scale)
    axes = grid.axes(names)
    # On the grid, the interval is found on the link scale and mapped back.
    is_mapped = scale == "response" and not grid.over_rows and not grid.outcome
    margins = grid.margins(axes, is_linear=scale == "link" or is_mapped)
    found = margins.estimates(margins.linearised())
    values = band(found.values, found.errors, found.critical(level), model.family if is_mapped else None)
    if grid.outcome and not grid.over_rows:
        values = band_through(grid.outcome.link, found.values, found.errors, found.critical(level))
    quantity = _quantity(grid, scale)
    return Effects(
        table=pd.DataFrame(values.T, _index(axes | grid.outcome_axis, "mean"), ["estimate", "se", "lower", "upper"]),
        title=f"Means of {quantity}{_by(names)}",
        notes=[*grid.notes(axes), interval_note(model, level)],
        quantity=quantity,
        continuous=tuple(filter(grid.is_continuous, names)),
    )


def contrasts(
    model: Model, variable: str, by: Any, at: At, reference: Any, over: str, scale: str, adjust: str, level: float
) -> Effects:
    check_choice("scale", scale, ("link", "response", "ratio"))
    check_choice("adjust", adjust, ("auto", "holm", "bonferroni", "none"))
    check_level(level)
    quantity = ratio_name(model, "scale='ratio'") if scale == "ratio" else ""
    # A ratio is a difference on the link scale.
    compared_on = "link" if scale == "ratio" else scale
    model, groups = on_scale(model, compared_on), as_names("by", by)
    grid = ReferenceGrid.of(model, [_one_name(variable), *groups], at, over, compared_on)
    axes = grid.axes([variable, *groups])
    values, labels, later, earlier = _comparisons(grid, axes[variable], reference, " / " if quantity else " - ")
    margins = grid.margins(axes | {variable: values}, is_linear=scale != "response")
    families = margins.count // len(values)
    margins.check_room(len(labels) * families)

    def differences(of: Array) -> Array:
        by_value = of.reshape(len(values), families, *of.shape[1:])
        return (by_value[later] - by_value[earlier]).reshape(-1, *of.shape[1:])

    found = margins.estimates(Linearised(*map(differences, margins.linearised())))
    method = adjust
    if adjust == "auto" and not has_levels(model, variable):
        method = "none"
    elif adjust == "auto":
        method = "tukey" if reference is None else "dunnett"
    critical, pvalues = np.empty((2, len(found.values)))
    for family in (slice(first, None, families) for first in range(families)):
        critical[family], pvalues[family] = adjusted(found[family], method, level, len(values))
    columns = found.tested(critical, pvalues)
    if quantity:
        columns |= {name: np.exp(columns[name]) for name in ("estimate", "lower", "upper")}
        columns["se"] = columns["se"] * columns["estimate"]

    notes = [*grid.notes(axes), interval_note(model, level)]
    if method != "none" and len(labels) > 1:
        notes.append(f"Intervals and p-values allow for {len(labels):,} comparisons, by {_METHODS[method]} method.")
    outcome = model.response.label if model.family.has_follow_up else mean_label(model)
    subject = f"{quantity.capitalize()}s for {outcome}" if quantity else f"Differences in {_quantity(grid, scale)}"
    against = "" if reference is None else f" against {as_label(values[-1])}"
    return Effects(
        table=pd.DataFrame(columns, _index(axes | {variable: labels} | grid.outcome_axis, variable)),
        title=f"{subject}: {variable}{against}{_by(groups, ',')}",
        notes=notes,
        quantity=(quantity or f"difference in {_quantity(grid, scale)}") + against,
        null=1.0 if quantity else 0.0,
        continuous=tuple(filter(grid.is_continuous, groups if reference is None else [variable, *groups])),
        has_finite_df=bool(np.isfinite(model.test_df)),
    )


def _comparisons(
    grid: ReferenceGrid, values: pd.Index, reference: Any, sign: str
) -> tuple[pd.Index, pd.Index, Array, Array]:
    """The values at which means are needed, each comparison's label, and the places of its two values."""
    name = str(values.name)
    if reference is not None:
        if len(base := grid.read(name, reference)) > 1:
            raise ValueError(f"reference must be one value of {name!r}.")
        # A curve passes through its reference.
        labels = values if grid.is_continuous(name) else values[values != base[0]]
        values, later, earlier = labels.append(base), np.arange(len(labels)), np.full(len(labels), len(labels))
    elif name not in grid.at and grid.is_continuous(name):
        raise ValueError(
            f"{name!r} is a number. Give a reference=, or the values to compare as at={{{name!r}: [...]}}."
        )
    else:
        check_memory(20.0 * len(values) ** 2, f"All pairs of {len(values):,} values", "Give a reference=")
        later, earlier = np.tril_indices(len(values), -1)
        words = list(map(as_label, values))
        labels = pd.Index([words[i] + sign + words[j] for i, j in zip(later, earlier, strict=True)], name=name)
    if not len(labels):
        raise DataError(f"A contrast needs two values of {name!r}, and has one.")
    return values, labels, later, earlier


def slopes(model: Model, variable: str, by: Any, at: At, over: str, scale: str, level: float) -> Effects:
    check_choice("scale", scale, SCALES)
    check_level(level)
    model, groups = on_scale(model, scale), as_names("by", by)
    grid = ReferenceGrid.of(model, groups if _one_name(variable) in groups else [variable, *groups], at, over, scale)
    if has_levels(model, variable) or any(has_steps(term, variable) for term in fixed_terms(model)):
        raise FormulaError(f"{variable!r} has levels or steps in this fit, and so no slope. Use contrasts().")
    names = [variable, *groups] if variable in grid.at and variable not in groups else groups
    axes = grid.axes(names)
    margins = grid.margins(axes, is_linear=scale == "link", along=variable)
    found = margins.estimates(margins.linearised())
    per_day = " (per day)" if model.source.summary.types[variable].is_time else ""
    quantity = f"slope of {_quantity(grid, scale)} in {variable}{per_day}"
    return Effects(
        table=pd.DataFrame(
            found.tested(found.critical(level), found.pvalues), _index(axes | grid.outcome_axis, variable)
        ),
        title=f"S{quantity[1:]}{_by(names, ',')}",
        notes=[*grid.notes(axes), interval_note(model, level)],
        quantity=quantity,
        null=0.0,
        continuous=tuple(filter(grid.is_continuous, names)),
        has_finite_df=bool(np.isfinite(model.test_df)),
    )


def _one_name(variable: Any) -> str:
    if not isinstance(variable, str):
        raise TypeError("variable must be the name of one variable. Name any others in by=.")
    return variable


def _index(axes: Mapping[str, pd.Index], alone: str) -> pd.Index:
    if len(axes) > 1:
        return pd.MultiIndex.from_product(list(axes.values()), names=list(axes))
    return next(iter(axes.values()), pd.Index([alone]))


def _by(names: list[str], before: str = "") -> str:
    return f"{before} by {', '.join(names)}" if names else ""


def _quantity(grid: ReferenceGrid, scale: str) -> str:
    model = grid.model
    if grid.outcome_axis:
        baseline = model.response.levels[0] if model.response.levels else None
        return f"P({model.response.label})" if scale == "response" else f"log odds against {baseline}"
    label = mean_label(model)
    if is_rate(model) and not grid.over_rows:
        label += " (rate)"
    return label if scale == "response" or model.family.functions.is_identity else f"{model.family.link} {label}"


def interval_note(model: Model, level: float) -> str:
    errors = errors_label(model)
    return f"{100 * level:g}% intervals{f'; errors are {errors}' if errors else ''}."
