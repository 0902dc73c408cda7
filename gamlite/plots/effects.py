"""A table of means, contrasts or slopes: points with intervals for levels, and curves with bands for a number."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from gamlite.inference.effects import Effects
from gamlite.plots.style import COLOURS, colour, dodge, drawable, label_axes, legend, literal, panels
from gamlite.results.render import as_label

# Fewer values of a number than this are shown as points.
_LEAST_FOR_CURVE = 6
_MOST_NAMED = 60


def plot_effects(table: pd.DataFrame, effects: Effects, given: Any) -> Figure:
    labels = table.index.to_frame(index=False)
    along = next((name for name in effects.continuous if labels[name].nunique() >= _LEAST_FOR_CURVE), None)
    rest = labels.drop(columns=labels.columns[0] if along is None else along)
    if along is None and len(rest.drop_duplicates()) > len(COLOURS):
        rest = labels[[]]
    main = labels.drop(columns=rest.columns)
    groups, names = pd.factorize(_joined(rest))
    if along is None:
        places, levels = pd.factorize(_joined(main))
        height = 0.9 + 0.17 * len(levels) * np.sqrt(len(names))
        figure, (ax,) = panels(1, given, size=(4.8, float(np.clip(height, 1.8, 9))))
    else:
        figure, (ax,) = panels(1, given)

    handles = []
    for group in range(len(names)):
        own = table.loc[groups == group, ["estimate", "lower", "upper"]].replace([np.inf, -np.inf], np.nan)
        if along is None:
            y = places[groups == group] + dodge(group, len(names))
            ax.hlines(y, own["lower"], own["upper"], color=colour(group), linewidth=1.6)
            handles += ax.plot(own["estimate"], y, "o", color=colour(group), markersize=5)
        else:
            x = pd.Index(labels.loc[groups == group, along])
            own, x = own.iloc[x.argsort()], drawable(x.sort_values())
            if len(names) <= len(COLOURS):
                ax.fill_between(x, own["lower"], own["upper"], color=colour(group), alpha=0.2, linewidth=0)
            handles += ax.plot(x, own["estimate"], color=colour(group), linewidth=1.8)

    name = ", ".join(str(each) for each in main.columns if isinstance(each, str))
    if along is None:
        named = range(0, len(levels), -(-len(levels) // _MOST_NAMED))
        ax.set_yticks(named, [literal(levels[place], 44) for place in named])
        ax.set_ylim(len(levels) - 0.4, -0.6)
        label_axes(ax, effects.quantity, name)
    else:
        label_axes(ax, f"{name} (days)" if labels[along].dtype.kind == "m" else name, effects.quantity)
    if effects.null is not None:
        (ax.axvline if along is None else ax.axhline)(effects.null, color="0.7", linewidth=0.8, zorder=0)
    if effects.null == 1:
        _log_axis(ax, "x" if along is None else "y")
    if 1 < len(names) <= len(COLOURS):
        # Among points, a legend would hide some, and its own would pass for estimates.
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if along is None else {}
        legend(ax, handles, names, ", ".join(rest.columns), **place)
    return figure


def _joined(labels: pd.DataFrame) -> np.ndarray:
    return np.array([as_label(row[1:]) for row in labels.itertuples()], object)


def _log_axis(ax: Axes, which: str) -> None:
    """With ticks at plain numbers, such as 0.5, 1 and 2."""
    ax.set(**{f"{which}scale": "log"})
    axis = ax.xaxis if which == "x" else ax.yaxis
    decades = np.log10(np.divide(*axis.get_view_interval()[::-1]))
    axis.set_major_locator(MaxNLocator(6) if decades < 0.9 else LogLocator(subs=(1, 2, 5) if decades < 3 else (1,)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())
