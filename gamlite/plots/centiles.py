"""The centiles of a fitted distribution along one variable, over the data."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gamlite.data.table import as_categorical
from gamlite.errors import FormulaError
from gamlite.formula.variable import Variable
from gamlite.inference.reference_grid import ReferenceGrid, has_levels, mean_value
from gamlite.plots.style import (
    MOST_POINTS,
    axis_label,
    colour,
    drawable,
    label_axes,
    literal,
    on_axis,
    panels,
    scatter,
    spread,
)
from gamlite.results.model import Model
from gamlite.results.render import as_label
from gamlite.runtime import muted


def plot_centiles(
    model: Model,
    variable: str,
    centiles: Callable[[pd.DataFrame], pd.DataFrame],
    at: Mapping[str, Any] | None,
    given: Any,
) -> Figure:
    """`centiles` gives new rows a column for each probability."""
    grid = ReferenceGrid.of(model, [variable], at, "rows", "response")
    if has_levels(model, variable):
        raise FormulaError(f"Centiles run along a number, and {variable!r} has levels. Use predict_quantiles().")
    x, type_ = grid.axes([variable])[variable], model.source.summary.types[variable]
    held = {name: held_value(grid, name) for name in model.predictor.variables if name != variable}
    with muted():
        curves = centiles(pd.DataFrame({variable: x}).assign(**held))
    figure, (ax,) = panels(1, given, size=(5.2, 3.6))
    if model.source.has_rows:
        table = model.source.sample(MOST_POINTS)
        for name in filter(lambda name: has_levels(model, name), held):
            table = table[np.flatnonzero(as_categorical(table.columns[name]).objects() == held[name])]
        scatter(ax, on_axis(type_, np.asarray(table.columns[variable])), model.response.observe(table).y)
    for probability, curve in curves.items():
        ax.plot(drawable(x), curve, color=colour(0), linewidth=2 if probability == 0.5 else 1, zorder=3)
    # Centiles meet where many responses are zero, and their labels must not.
    ends, (low, high) = curves.iloc[-1].sort_index(), ax.get_ylim()
    heights = low + (high - low) * spread((ends.to_numpy() - low) / (high - low), min(0.035, 0.9 / len(ends)))
    place: dict[str, Any] = {"textcoords": "offset points", "va": "center", "size": "small", "color": colour(0)}
    for probability, height in zip(ends.index, heights, strict=True):
        ax.annotate(f"{100 * probability:g}%", (drawable(x)[-1], height), (3, 0), **place)
    ax.margins(x=0.09)
    # The spread depends on the weight, and the rows that are drawn have their own.
    if model.recipe.weights or len(model.response.inputs) == 2:
        held["trials" if model.family.is_share else "weight"] = 1
    note_held(ax, held)
    label_axes(ax, axis_label(variable, type_), model.response.label)
    return figure


def note_held(ax: Axes, held: Mapping[str, Any]) -> None:
    if held:
        values = ", ".join(f"{name} = {as_label(value)}" for name, value in held.items())
        ax.set_title(literal(f"at {values}", 60), loc="right", fontsize="small")


def held_value(grid: ReferenceGrid, name: str) -> Any:
    if name in grid.at:
        if len(grid.at[name]) > 1:
            raise ValueError(f"at must give one value of {name!r}. Draw each on its own axes.")
        return grid.at[name][0]
    x = Variable.named(name, grid.model.source)
    if has_levels(grid.model, name):
        return grid.values_in_data(name)[np.argmax(list(x.levels().counts.values()))]
    return x.type.restore(mean_value(grid.model, name))[0]
