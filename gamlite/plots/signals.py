"""A signal, its fit and what is left: the plots of `nls`, `fit_peaks` and `wavelet_smooth`."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gamlite.arrays import Array
from gamlite.data.source import sample_positions
from gamlite.data.table import NUMBER, ColumnType, Table, as_categorical
from gamlite.errors import check_choice
from gamlite.formula.evaluate import numbers
from gamlite.formula.syntax import Name, Node, label_of
from gamlite.formula.variable import Variable
from gamlite.inference.predictions import band, critical_value
from gamlite.plots.style import (
    COLOURS,
    GREY,
    axis_label,
    colour,
    label_axes,
    legend,
    new_figure,
    on_axis,
    panels,
    scatter,
)
from gamlite.results.model import Model
from gamlite.runtime import muted

_GRID_POINTS = 1000
# A longer line is drawn by the extremes of this many stretches, which hides no spike.
_STRETCHES = 4000
# More points are drawn by a sample, with the extremes of a few stretches: too few to thicken the cloud's edges.
_MOST_POINTS, _POINT_STRETCHES = 12_000, 100
_MOST_NUMBERED = 30


@dataclass(frozen=True)
class _Picture:
    """The fitted rows in the order of `x`, and the axes for the signal and, if any, for its residuals.

    `order` has each row's place among the fitted ones, and `groups` the rows of each group, by its label.
    """

    model: Model
    table: Table
    x: Array
    type: ColumnType
    order: Array
    groups: dict[str, Array]
    figure: Figure
    axes: list[Axes]

    @classmethod
    def along(
        cls, model: Model, node: Node | None, ax: Any, factors: Sequence[str] = (), needs_rows: bool = False
    ) -> "_Picture":
        """Draw the data and residuals along an expression, or else along the fitted values."""
        if not (model.source.has_rows or needs_rows) and node is not None and len(model.predictor.variables) == 1:
            return cls._without_rows(model, node, ax)
        table = model.source.sample(model.n)
        fitted = model.by_row(model.predictor.eta)
        x = fitted if node is None else numbers(node, table)
        order = np.argsort(x, kind="stable")
        type_ = NUMBER if node is None else Variable(node, model.source).type
        table = table[order]
        picture = cls(model, table, x[order], type_, order, _groups(table, factors), *_panels(ax))
        picture._data(fitted[order], "fitted value" if node is None else axis_label(label_of(node), type_))
        return picture

    @classmethod
    def _without_rows(cls, model: Model, node: Node, ax: Any) -> "_Picture":
        """A grid stands in for the rows. If they were evenly spaced, it has their places."""
        (name,), count = model.predictor.variables, (model.n - 1) * -(-_GRID_POINTS // model.n) + 1
        table = Table({name: np.linspace(*Variable.named(name, model.source).range(), count)}, count)
        x = numbers(node, table)
        order = np.argsort(x, kind="stable")
        type_ = Variable(node, model.source).type
        picture = cls(model, table[order], x[order], type_, order, _groups(table, ()), *panels(1, ax))
        label_axes(picture.axes[0], axis_label(label_of(node), type_), model.response.label)
        return picture

    def _data(self, fitted: Array, label: str) -> None:
        y, weights = self.model.response.observe(self.table)
        self._points(self.axes[0], y)
        label_axes(self.axes[0], label if len(self.axes) == 1 else "", self.model.response.label)
        if not self.model.family.is_normal:
            # Pearson residuals: a count's variance is its mean.
            weights = np.divide(1 if weights is None else weights, fitted, out=np.zeros(len(y)), where=fitted > 0)
        for below in self.axes[1:]:
            self._points(below, (y - fitted) * (1 if weights is None else np.sqrt(weights)))
            below.axhline(0, color=colour(0), linewidth=0.8)
            label_axes(below, label, "residual" if weights is None else "weighted\nresidual")

    def _points(self, ax: Axes, y: Array) -> None:
        rows = np.arange(len(y))
        if len(y) > _MOST_POINTS:
            rows = np.union1d(sample_positions(len(y), _MOST_POINTS), _extremes(y, _POINT_STRETCHES))
        for i, own in enumerate(self.groups.values()):
            shown = np.intersect1d(rows, own, assume_unique=True)
            scatter(ax, on_axis(self.type, self.x[shown]), y[shown], colour(i) if len(self.groups) > 1 else GREY)

    def line(self, x: Array, y: Array, **style: Any) -> Any:
        style = {"color": colour(0), "linewidth": 1.5, "zorder": 4, **style}
        rows = _extremes(y, _STRETCHES) if len(y) > 3 * _STRETCHES else slice(None)
        return self.axes[0].plot(on_axis(self.type, x[rows]), y[rows], **style)[0]

    def filled(self, node: Node | None) -> Table | None:
        """The rows' places and an even grid between them, if one column is all that the curve depends on."""
        if not (isinstance(node, Name) and self.model.predictor.variables == (node.name,)):
            return None
        x = _filled(self.x)
        return Table({node.name: x}, len(x))


def _filled(x: Array) -> Array:
    return np.union1d(x, np.linspace(x[0], x[-1], _GRID_POINTS))


def _groups(table: Table, factors: Sequence[str]) -> dict[str, Array]:
    """The rows of each combination of levels that occurs."""
    if not factors:
        return {"": np.arange(table.n)}
    columns = [as_categorical(table.columns[name]) for name in factors]
    cells, which = np.unique([column.codes for column in columns], axis=1, return_inverse=True)
    labels = (
        ", ".join(_level_name(own.levels[code]) for own, code in zip(columns, cell, strict=True)) for cell in cells.T
    )
    return {label: np.flatnonzero(which.ravel() == i) for i, label in enumerate(labels)}


def _level_name(level: object) -> str:
    return f"{level:.15g}" if isinstance(level, float) else str(level)


def _extremes(y: Array, count: int) -> Array:
    """The places of the least and the greatest value in each of about so many stretches."""
    size = len(y) // count
    stretches = np.pad(y, (0, -len(y) % size), "edge").reshape(-1, size)
    starts = np.arange(0, stretches.size, size)
    return np.unique([starts + stretches.argmin(axis=1), starts + stretches.argmax(axis=1)])


def _panels(ax: Any) -> tuple[Figure, list[Axes]]:
    if ax is not None:
        return panels(min(np.size(ax), 2), ax)
    figure = new_figure(7.2, 5.0)
    axes = list(figure.subplots(2, sharex=True, height_ratios=(3.2, 1)))
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def plot_curve(
    model: Model, x: str | None, level: float, ax: Any, groups: Collection[str], whole_columns: bool
) -> Figure:
    """`groups` are the columns that index parameters. With `whole_columns` the curve is known at the rows alone."""
    predictor, critical, types = model.predictor, critical_value(model, level), model.source.summary.types
    factors = [name for name in predictor.variables if name in groups or types[name].kind in ("text", "boolean")]
    numeric = [name for name in predictor.variables if types[name].kind in ("number", "date", "duration")]
    if x is not None:
        check_choice("x", x, numeric)
    elif len(others := [name for name in numeric if name not in factors]) == 1:
        x = others[0]
    if x is None:
        picture = _Picture.along(model, None, ax)
        picture.line(picture.x, picture.x)
        return picture.figure
    factors = [name for name in factors if name != x]
    is_curve = x not in groups and set(predictor.variables) == {x, *factors}
    picture = _Picture.along(model, Name(x, x), ax, factors if is_curve else (), needs_rows=whole_columns)
    if not is_curve:
        fitted = model.by_row(predictor.eta)[picture.order]
        picture.line(picture.x, fitted, linestyle="", marker="_", markeredgewidth=1.5)
        return picture.figure

    # With more groups than colours, bands would hide each other and a legend could not tell them apart.
    are_few = len(picture.groups) <= len(COLOURS)

    def curve(table: Table) -> Array:
        return np.array(predictor.eta_and_variance(table) if are_few else [predictor.eta(table)])

    at_rows, lines = curve(model.source.sample(model.n))[:, picture.order] if whole_columns else None, []
    for i, rows in enumerate(picture.groups.values()):
        if at_rows is None:
            places = _filled(picture.x[rows])
            places = places[:: 1 + len(places) // (8 * _STRETCHES)]
            alike = picture.table[np.full(len(places), rows[0])]
            eta, *variance = curve(Table(alike.columns | {x: places}, len(places)))
        else:
            places, (eta, *variance) = picture.x[rows], at_rows[:, rows]
        if are_few:
            _, _, lower, upper = band(eta, np.sqrt(model.dispersion * variance[0]), critical)
            picture.axes[0].fill_between(
                on_axis(picture.type, places), lower, upper, color=colour(i), alpha=0.2, linewidth=0
            )
        lines.append(picture.line(places, eta, color=colour(i)))
    if are_few and len(lines) > 1:
        legend(picture.axes[0], lines, list(picture.groups), ", ".join(factors))
    return picture.figure


def plot_peaks(model: Model, node: Node, components: Callable[[Table], Array], ax: Any) -> Figure:
    picture = _Picture.along(model, node, ax)
    top, table = picture.axes[0], picture.filled(node) or picture.table
    x = numbers(node, table)
    with muted():
        background, *peaks = components(table)
    for i, peak in enumerate(peaks):
        # The far tails of many peaks would only thicken the background's line.
        seen = np.flatnonzero(np.abs(peak) >= 2e-3 * np.abs(peak).max())
        rows = slice(seen[0], seen[-1] + 1)
        last = picture.line(x[rows], (background + peak)[rows], color=colour(1), linewidth=0.9, zorder=3)
        if len(peaks) <= _MOST_NUMBERED:
            at = np.abs(peak).argmax()
            place = on_axis(picture.type, x[at : at + 1])[0], background[at] + peak[at] / 3
            top.annotate(str(i), place, ha="center", va="center", size="small", color=colour(1), zorder=5)
    under = picture.line(x, background, color=GREY, linewidth=1, linestyle="--", zorder=2)
    whole = picture.line(x, background + np.sum(peaks, axis=0))
    handles = ({"data": top.collections[-1]} if model.source.has_rows else {}) | {"fit": whole, "peaks": last}
    legend(top, [*handles.values(), under], [*handles, "background"])
    return picture.figure


def plot_smooth(model: Model, node: Node, ax: Any) -> Figure:
    picture = _Picture.along(model, node, ax)
    picture.line(picture.x, model.predictor.eta(picture.table), linewidth=1.2)
    return picture.figure
