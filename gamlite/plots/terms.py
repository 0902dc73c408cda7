"""The plot of a fit's terms: which panels it has, and their titles and scales."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gamlite.data.table import Table
from gamlite.errors import FormulaError, check_choice, listing
from gamlite.inference.effects import means
from gamlite.inference.places import has_places
from gamlite.inference.predictions import SCALES
from gamlite.inference.reference_grid import fixed_terms
from gamlite.inference.selection import (
    Selection,
    axes_of,
    by_variables,
    discrete_variables,
    grouping_of,
    select,
)
from gamlite.plots.effects import plot_effects
from gamlite.plots.style import (
    MOST_POINTS,
    literal,
    panels,
)
from gamlite.plots.term_panel import Panel, Style, needs_each_row
from gamlite.results.model import Model
from gamlite.results.parts import chosen_parts, first_part, on_scale, part_models
from gamlite.runtime import warn

MOST_PANELS = 36


def plot_terms(model: Model, wanted: str | list[str] | None, style: Style, ax: Any, part: Hashable = None) -> Figure:
    check_choice("scale", style.scale, SCALES)
    names = [wanted] if isinstance(wanted, str) else wanted
    if style.scale == "response" and on_scale(model, "response", part) is model and model.family.parts:
        return _plot_outcome(model, names, style, ax)
    parts = chosen_parts(model, part)
    selections = [
        (name, own, each) for name, own in parts.items() for each in _selections(own, names, style, len(parts) > 1)
    ]
    for label in names or ():
        if not any(_has_term(own, label) for own in parts.values()):
            # This says what terms there are.
            select(first_part(model, part).additive("plot() by term").spec, label)
    _check_count(len(selections))
    if style.residuals and style.scale == "response" and not model.family.functions.is_identity:
        raise ValueError("Partial residuals are on the link scale.")
    # A fit that was saved without its rows has no rug, and its source refuses residuals.
    sample = model.source.sample(MOST_POINTS) if model.source.has_rows or style.residuals else Table({}, 0)
    figure, axes = panels(len(selections), ax)
    heights: dict[Hashable, list[Axes]] = {}
    for (name, own, selection), panel in zip(selections, axes, strict=True):
        drawn = Panel(own, model, selection, style, sample, panel)
        drawn.draw()
        if drawn.shows_heights and style.scale == "response":
            heights.setdefault(name, []).append(panel)
        if len(part_models(model)) > 1:
            against = f" against {model.response.levels[0]}" if model.response.levels else ""
            panel.set_title(literal(f"{name}{against}", 40), loc="left", fontsize="small")
    for own_axes in heights.values():
        _share_scale(own_axes)
    return figure


def _check_count(panels: int) -> None:
    if not 0 < panels <= MOST_PANELS:
        raise ValueError(f"A plot takes 1 to {MOST_PANELS} terms, and this has {panels}. Name them in terms=.")


def _has_term(model: Model, name: str) -> bool:
    try:
        select(model.additive("plot() by term").spec, name)
    except FormulaError:
        return False
    return True


def _selections(model: Model, names: list[str] | None, style: Style, may_lack: bool) -> list[Selection]:
    spec = model.additive("plot() by term").spec
    if names is None:
        found = [each for each in by_variables(spec) if not each.terms[0].is_absorbed and _can_average(model, each)]
    else:
        found = [select(spec, name) for name in names if not may_lack or _has_term(model, name)]
    if style.scale == "response":
        found = list(map(_for_means, found))
    return [part for selection in found for part in _one_surface_each(model, selection)]


def _plot_outcome(model: Model, names: list[str] | None, style: Style, ax: Any) -> Figure:
    """A panel of adjusted means for each variable."""
    if style.residuals or style.simultaneous:
        raise ValueError("Partial residuals and simultaneous bands are for one linear predictor. Use scale='link'.")
    terms = fixed_terms(model)
    by_label = {label: term.variables for term, label in model.additive("plot()").spec.tested.items()}
    wanted = [term.variables for term in terms] if names is None else [by_label.get(name, (name,)) for name in names]
    variables = list(dict.fromkeys(name for own in wanted for name in own))
    _check_count(len(variables))
    figure, axes = panels(len(variables), ax)
    for name, panel in zip(variables, axes, strict=True):
        found = means(model, name, None, "grid", "response", style.level)
        plot_effects(found.table, found, panel)
    return figure


def _share_scale(axes: list[Axes]) -> None:
    limits = [end for ax in axes for end in ax.get_ylim()]
    for ax in axes:
        ax.set_ylim(min(limits), max(limits))


def _can_average(model: Model, selection: Selection) -> bool:
    if len((term := selection.terms[-1]).bases) > 1 and has_places(model, term):
        warn(f"{term.label} has a list in an interaction, and so no panel. Its params are by place.")
        return False
    if not model.source.has_rows and needs_each_row(model, selection):
        warn(f"The panel of {listing(selection.variables)} needs the fitted rows. Save the fit with rows=True.")
        return False
    return True


def _for_means(selection: Selection) -> Selection:
    """The mean under a smooth by a number is a surface over that number too."""
    if selection.terms[0].is_random:
        return selection
    return replace(selection.as_effect(), averaged=())


def _one_surface_each(model: Model, selection: Selection) -> list[Selection]:
    """Curves by a factor share a panel, but surfaces cannot; nor can the effects of one of lme4's terms."""
    if (term := selection.terms[0]).is_grouped:
        return [replace(selection, effect=effect) for effect in range(term.nonzeros)]
    factors = discrete_variables(model, selection)
    numbers = [name for name in selection.variables if name not in factors]
    if len(numbers) < 2 or selection.held or (name := grouping_of(selection.terms[0])) is None:
        return [selection]
    return [replace(selection, held={name: level}) for level in axes_of(model, selection)[name]]
