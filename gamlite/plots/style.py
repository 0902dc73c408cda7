"""The look that all plots share."""

from collections.abc import Sequence
from typing import Any

import matplotlib.dates as dates
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator, MaxNLocator

from gamlite.arrays import Array
from gamlite.data.table import ColumnType

# Okabe and Ito's colours, which stay distinct for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999933")
GREY = "0.45"
# More points than this add ink and time, but no information.
MOST_POINTS = 5000


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def uniforms(count: int) -> Any:
    """The same on every call. The seed is an unlikely one, so that they do not repeat a user's simulated data."""
    return np.random.default_rng(0x67616D6C697465).random(count)


def literal(text: object, most: int = 70) -> str:
    """The user's text, shortened, and safe from Matplotlib's reading of $...$ as mathematics."""
    words = " ".join(str(text).split())
    return (words if len(words) <= most else words[: most - 1] + "…").replace("$", r"\$")


class _ShownOnce(Figure):
    """A notebook draws a cell's result, and then each figure that is still open."""

    def _repr_mimebundle_(self, **options: Any) -> None:
        if "inline" in plt.get_backend():
            plt.close(self)


def new_figure(width: float, height: float) -> Figure:
    return plt.figure(figsize=(width, height), layout="constrained", FigureClass=_ShownOnce)


def panels(count: int, given: Any = None, size: tuple[float, float] = (4.0, 3.4)) -> tuple[Figure, list[Axes]]:
    """A new figure with this many panels, or the axes that the user gave."""
    if given is not None:
        axes = list(np.ravel(given))
        if len(axes) != count:
            raise ValueError(f"This plot has {count} panel(s), and ax has {len(axes)}.")
        return axes[0].figure, axes
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    zoom = 1.35 if count == 1 else 1
    figure = new_figure(zoom * size[0] * columns, zoom * size[1] * rows)
    axes = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


class _Roomy(MaxNLocator):
    """Matplotlib allows each label three letters' room. This takes fewer ticks where the labels are longer."""

    def __init__(self, is_whole: bool) -> None:
        super().__init__(steps=[1, 2, 5, 10] if is_whole else [1, 2, 2.5, 5, 10], integer=is_whole)

    def tick_values(self, vmin: float, vmax: float) -> Any:
        axis: Any = self.axis
        for bins in range(int(np.clip(axis.get_tick_space(), 2, 9)), 1, -1):
            self.set_params(nbins=bins)
            ticks = super().tick_values(vmin, vmax)
            letters = max(map(len, map(_shown, axis.get_major_formatter().format_ticks(ticks))))
            # A digit is about 0.64 em wide, and the tick space counts widths of 3 em.
            if (0.64 * letters + 1) * abs(vmax - vmin) <= 3 * axis.get_tick_space() * (ticks[1] - ticks[0]):
                break
        return ticks


def _shown(label: str) -> str:
    return label.removeprefix(r"$\mathdefault{").removesuffix("}$")


def label_axes(ax: Axes, x: object, y: object, is_whole: bool = False) -> None:
    """If x `is_whole`, so are its ticks."""
    ax.set_xlabel(literal(x, 50))
    ax.set_ylabel(literal(y, 50))
    for axis in (ax.xaxis, ax.yaxis):
        if isinstance(given := axis.get_major_locator(), dates.AutoDateLocator):
            axis.set_major_locator(locator := dates.AutoDateLocator(given.tz, minticks=3, maxticks=7))
            axis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=given.tz))
    if type(ax.xaxis.get_major_locator()) is AutoLocator:
        ax.xaxis.set_major_locator(_Roomy(is_whole))


def scatter(ax: Axes, x: Any, y: Any, color: str = GREY) -> None:
    """Points that fade and shrink as they crowd."""
    count = max(len(y), 1)
    size, alpha = np.clip(400 / count**0.6, 3, 16), np.clip(12 / count**0.5, 0.3, 0.75)
    ax.scatter(x, y, s=size, color=color, alpha=alpha, linewidths=0, rasterized=count > 1000, zorder=1)


def legend(ax: Axes, handles: Sequence[Any], labels: Sequence[object], title: object = None, **place: Any) -> None:
    # Passed outright, so that a level that starts with an underscore is not hidden.
    names = [literal(label, 30).replace("_", "\u200b_", 1) for label in labels]
    heading = None if title is None else literal(title, 30)
    box = ax.legend(handles, names, title=heading, fontsize="small", title_fontsize="small", framealpha=0.75, **place)
    box.get_frame().set_linewidth(0)


def dodge(group: Any, groups: int) -> Any:
    """How far a group's points stand from their level's tick."""
    return 0.6 * ((group + 0.5) / groups - 0.5)


def drawable(values: Any) -> Any:
    """Matplotlib has no axis for durations."""
    return np.asarray(values / pd.Timedelta(days=1)) if isinstance(values, pd.TimedeltaIndex) else values


def on_axis(type_: ColumnType, values: Array) -> Any:
    """A column's values as Matplotlib takes them: dates as dates, and durations in days."""
    return values if type_.kind == "duration" else type_.restore(values)


def axis_label(name: str, type_: ColumnType) -> str:
    return f"{name} (days)" if type_.kind == "duration" else name


def spread(heights: Array, gap: float) -> Array:
    """Heights between 0 and 1, moved apart where labels would overlap."""
    order, steps = np.argsort(heights), gap * np.arange(len(heights))
    lowered = heights[order] - steps
    middle = (np.maximum.accumulate(lowered) + np.minimum.accumulate(lowered[::-1])[::-1]) / 2
    return (middle.clip(0.02, 1 - gap * len(heights)) + steps)[np.argsort(order)]
