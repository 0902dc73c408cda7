"""The look that all plots share."""

from collections.abc import Sequence
from typing import Any

import matplotlib.dates as dates
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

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


def label_axes(ax: Axes, x: object, y: object) -> None:
    ax.set_xlabel(literal(x, 50))
    ax.set_ylabel(literal(y, 50))
    for axis in (ax.xaxis, ax.yaxis):
        if isinstance(given := axis.get_major_locator(), dates.AutoDateLocator):
            axis.set_major_locator(locator := dates.AutoDateLocator(given.tz, minticks=3, maxticks=7))
            axis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=given.tz))


def scatter(ax: Axes, x: Any, y: Any, color: str = GREY) -> None:
    """Points that fade and shrink as they crowd."""
    count = max(len(y), 1)
    size, alpha = np.clip(400 / count**0.6, 3, 16), np.clip(12 / count**0.5, 0.3, 0.75)
    ax.scatter(x, y, s=size, color=color, alpha=alpha, linewidths=0, rasterized=count > 1000, zorder=1)


def legend(ax: Axes, handles: Sequence[Any], labels: Sequence[object], title: object = None) -> None:
    # Passed outright, so that a level that starts with an underscore is not hidden.
    names = [literal(label, 30).replace("_", "\u200b_", 1) for label in labels]
    heading = None if title is None else literal(title, 30)
    box = ax.legend(handles, names, title=heading, fontsize="small", title_fontsize="small", framealpha=0.75)
    box.get_frame().set_linewidth(0)
