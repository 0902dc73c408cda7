"""A signal, its fit and what is left: the plots of `nls`, `fit_peaks` and `wavelet_smooth`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gamlite.arrays import Array
from gamlite.data.source import sample_positions
from gamlite.data.table import NUMBER, ColumnType, Table
from gamlite.errors import check_choice
from gamlite.formula.evaluate import numbers
from gamlite.formula.syntax import Name, Node, label_of
from gamlite.formula.variable import Variable
from gamlite.inference.predictions import band, critical_value
from gamlite.plots.style import GREY, colour, label_axes, legend, new_figure, panels, scatter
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
    """The fitted rows in the order of `x`, and the axes for the signal and, if any, for its residuals."""

    model: Model
    table: Table
    x: Array
    type: ColumnType
    figure: Figure
    axes: list[Axes]

    @classmethod
    def along(cls, model: Model, node: Node | None, ax: Any) -> "_Picture":
        """Draw the data and residuals along an expression, or else along the fitted values."""
        if not model.source.has_rows and node is not None and len(model.predictor.variables) == 1:
            return cls._without_rows(model, node, ax)
        table = model.source.sample(model.n)
        fitted = model.by_row(model.predictor.eta)
        x = fitted if node is None else numbers(node, table)
        order = np.argsort(x, kind="stable")
        type_ = NUMBER if node is None else Variable(node, model.source).type
        picture = cls(model, table[order], x[order], type_, *_panels(ax))
        picture._data(fitted[order], "fitted value" if node is None else label_of(node))
        return picture

    @classmethod
    def _without_rows(cls, model: Model, node: Node, ax: Any) -> "_Picture":
        """A grid stands in for the rows. If they were evenly spaced, it has their places."""
        (name,), count = model.predictor.variables, (model.n - 1) * -(-_GRID_POINTS // model.n) + 1
        table = Table({name: np.linspace(*Variable(Name(name, name), model.source).range(), count)}, count)
        order = np.argsort(x := numbers(node, table), kind="stable")
        picture = cls(model, table[order], x[order], Variable(node, model.source).type, *panels(1, ax))
        label_axes(picture.axes[0], label_of(node), model.response.label)
        return picture

    def _data(self, fitted: Array, label: str) -> None:
        y, weights = self.model.response.observe(self.table)
        self._points(self.axes[0], y)
        label_axes(self.axes[0], label if len(self.axes) == 1 else "", self.model.response.label)
        for below in self.axes[1:]:
            self._points(below, (y - fitted) * (1 if weights is None else np.sqrt(weights)))
            below.axhline(0, color=colour(0), linewidth=0.8)
            label_axes(below, label, "residual" if weights is None else "weighted\nresidual")

    def _points(self, ax: Axes, y: Array) -> None:
        rows = np.arange(len(y))
        if len(y) > _MOST_POINTS:
            rows = np.union1d(sample_positions(len(y), _MOST_POINTS), _extremes(y, _POINT_STRETCHES))
        scatter(ax, self.type.restore(self.x[rows]), y[rows])

    def line(self, x: Array, y: Array, **style: Any) -> Any:
        style = {"color": colour(0), "linewidth": 1.5, "zorder": 4, **style}
        rows = _extremes(y, _STRETCHES) if len(y) > 3 * _STRETCHES else slice(None)
        return self.axes[0].plot(self.type.restore(x[rows]), y[rows], **style)[0]

    def filled(self, node: Node | None) -> Table | None:
        """The rows' places and an even grid between them, if one column is all that the curve depends on."""
        if not (isinstance(node, Name) and self.model.predictor.variables == (node.name,)):
            return None
        x = np.union1d(self.x, np.linspace(self.x[0], self.x[-1], _GRID_POINTS))
        return Table({node.name: x}, len(x))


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


def plot_curve(model: Model, x: str | None, level: float, ax: Any) -> Figure:
    predictor, critical = model.predictor, critical_value(model, level)
    numeric = [name for name in predictor.variables if model.source.summary.types[name].kind not in ("text", "boolean")]
    if x is not None:
        check_choice("x", x, numeric)
    name = numeric[0] if x is None and len(numeric) == 1 else x
    node = None if name is None else Name(name, name)
    picture = _Picture.along(model, node, ax)
    grid = picture.filled(node)
    if node is None:
        picture.line(picture.x, picture.x)
    elif grid is None:
        picture.line(picture.x, predictor.eta(picture.table), linestyle="", marker="_", markeredgewidth=1.5)
    else:
        places = numbers(node, grid := grid[:: 1 + grid.n // (8 * _STRETCHES)])
        eta, variance = predictor.eta_and_variance(grid)
        _, _, lower, upper = band(eta, np.sqrt(model.dispersion * variance), critical)
        picture.axes[0].fill_between(
            picture.type.restore(places), lower, upper, color=colour(0), alpha=0.2, linewidth=0
        )
        picture.line(places, eta)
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
            place = picture.type.restore(x[at : at + 1])[0], background[at] + peak[at] / 3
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
