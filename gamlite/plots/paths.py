"""Coefficient paths, and curves of cross-validated error."""

from collections.abc import Mapping
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gamlite.arrays import Array
from gamlite.families.base import Family
from gamlite.plots.style import COLOURS, GREY, colour, label_axes, legend, literal, panels, spread

_MARKS = {
    "cv": ("least error", "--"),
    "cv_1se": ("simplest within one s.e.", ":"),
    "bic": ("least BIC", "--"),
}
# More lines than this only fill the panel with grey, and slow the drawing.
_MOST_LINES = 500
# As many names as fit under a panel.
_FEW_COLUMNS = 12


def plot_path(
    slopes: pd.DataFrame,
    table: pd.DataFrame,
    chosen: Mapping[str, float],
    family: Family,
    ax: Any,
    at: float | None = None,
) -> Figure:
    """`chosen` has the step that each rule picks.

    `slopes` are the standardised coefficients by step; or those `at` one step, with a column for each response.
    """
    figure, axes = panels(1 + bool(chosen), ax, size=(5.2, 3.9))
    name, x = str(table.index.name), table.index.to_numpy(float)
    along = axes if at is None else axes[1:]
    if name == "lam" and x[0] > 0:
        # The left is the simplest model on every path. A lam of zero lies on a short linear stretch.
        for panel in along:
            if x[-1]:
                panel.set_xscale("log")
            else:
                panel.set_xscale("symlog", linthresh=x[x > 0].min(), linscale=0.4)
            panel.xaxis.set_inverted(True)
    else:
        for panel in along:
            panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    if at is None:
        _coefficients(axes[0], x, slopes)
        label_axes(axes[0], name, "standardised coefficient")
        for rule, index in chosen.items():
            axes[0].axvline(index, color=GREY, linestyle=_MARKS[rule][1], linewidth=1)
    else:
        by_place(axes[0], slopes)
        axes[0].set_ylabel(f"standardised coefficient at {name} = {at:.4g}")
    if "cv" in chosen:
        _errors(axes[1], x, table, chosen, family)
    elif chosen:
        axes[1].plot(x, table["bic"], "o-", color=colour(0), markersize=3, linewidth=1)
        axes[1].set_ylabel("BIC")
        _mark(axes[1], chosen)
    for panel in along:
        panel.set_xlabel(name)
    return figure


def plot_coefficients(slopes: pd.DataFrame, ax: Any) -> Figure:
    figure, (panel,) = panels(1, ax, size=(5.2, 3.2))
    by_place(panel, slopes)
    return figure


def by_place(ax: Axes, slopes: pd.DataFrame) -> None:
    """Coefficients in the order of the columns: a line for each response, or spikes where most are zero."""
    places, names = np.arange(len(slopes)), list(slopes.index)
    ax.axhline(0, color="0.2", linewidth=0.6)
    is_dense = len(places) > _FEW_COLUMNS and np.count_nonzero(slopes) > slopes.size / 2
    handles = []
    for i, values in enumerate(slopes.to_numpy().T):
        if is_dense:
            handles += ax.plot(places, values, color=colour(i), linewidth=1)
        else:
            # Several responses stand side by side.
            x, y = places[values != 0] + 0.5 * ((i + 0.5) / slopes.shape[1] - 0.5), values[values != 0]
            ax.vlines(x, 0, y, color=colour(i), linewidth=1)
            handles += ax.plot(x, y, "o", color=colour(i), markersize=3)
    margin = 0.5 + 0.02 * len(places)
    ax.set_xlim(-margin, len(places) - 1 + margin)
    ticks = places
    if len(places) > _FEW_COLUMNS:
        ticks = np.array(MaxNLocator(6, integer=True).tick_values(0, len(places) - 1), int)
        ticks = ticks[ticks < len(places)]
    ax.set_xticks(ticks, [literal(names[i], 20) for i in ticks], rotation=25, ha="right", rotation_mode="anchor")
    label_axes(ax, "column", "coefficient")
    if len(handles) > 1:
        legend(ax, handles, list(slopes.columns))


def _coefficients(ax: Axes, x: Array, slopes: pd.DataFrame) -> None:
    """The largest have colours and names, and the others are grey."""
    values = slopes.to_numpy()
    sizes = np.abs(values).mean(axis=0)
    order = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), _MOST_LINES)]
    named, rest = order[: len(COLOURS)], order[len(COLOURS) :]
    marker = "o" if len(x) < 4 else None
    ax.axhline(0, color="0.2", linewidth=0.6)
    if len(rest):
        ax.plot(x, values[:, rest], color="0.75", linewidth=0.7, marker=marker)
    for place, column in enumerate(named):
        ax.plot(x, values[:, column], color=colour(place), linewidth=1.5, marker=marker)
    low, high = ax.get_ylim()
    heights = spread((values[-1, named] - low) / (high - low), gap=0.05)
    for place, (column, height) in enumerate(zip(named, heights, strict=True)):
        ax.annotate(
            literal(slopes.columns[column], 24),
            (x[-1], values[-1, column]),
            (1.02, height),
            textcoords="axes fraction",
            color=colour(place),
            fontsize="small",
            va="center",
            arrowprops={"arrowstyle": "-", "color": colour(place), "linewidth": 0.4, "relpos": (0, 0.5)},
        )


def _errors(ax: Axes, x: Array, table: pd.DataFrame, chosen: Mapping[str, float], family: Family) -> None:
    error, se = table["cv_error"].to_numpy(), table["cv_se"].to_numpy()
    best = np.nanargmin(error)
    size = 2.5 if len(x) > 40 else 4
    ax.errorbar(x, error, se, fmt="o-", color=colour(0), ecolor="0.75", markersize=size, linewidth=1)
    ax.axhline(error[best] + se[best], color=GREY, linestyle=":", linewidth=0.7)
    # A few wild fits at the end must not flatten the rest.
    if np.nanmax(error) > (top := 3 * max(error[0], error[best] + se[best])) > 0:
        ax.set_ylim(0, top)
    ax.set_ylabel(f"cross-validated {'mean squared error' if family.is_normal else 'mean deviance'}")
    _mark(ax, chosen)


def _mark(ax: Axes, chosen: Mapping[str, float]) -> None:
    for rule, index in chosen.items():
        label, style = _MARKS[rule]
        ax.axvline(index, color=GREY, linestyle=style, linewidth=1, label=label)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, fontsize="small")


def plot_comparison(table: pd.DataFrame, chosen: Mapping[str, str], family: Family, ax: Any) -> Figure:
    """The formulas in their order, each labelled by the part in which it differs from the others."""
    figure, (panel,) = panels(1, ax)
    formulas, x = list(table.index), np.arange(len(table))
    _errors(panel, x, table, {rule: formulas.index(formula) for rule, formula in chosen.items()}, family)
    pattern, labels = _differences(formulas)
    is_long = sum(len(label) + 2 for label in labels) > 60
    style: dict[str, Any] = {"rotation": 25, "ha": "right", "rotation_mode": "anchor"} if is_long else {}
    panel.set_xticks(x, [literal(label, 32) for label in labels], **style)
    panel.set_xlabel(literal(pattern))
    return figure


def _differences(formulas: list[str]) -> tuple[str, list[str]]:
    """Where formulas differ in one number, their pattern and the numbers; and else their right sides."""
    digits = "0123456789."
    head = _shared_start(formulas).rstrip(digits)
    tail = _shared_start([formula[len(head) :][::-1] for formula in formulas])[::-1].lstrip(digits)
    middles = [formula[len(head) : len(formula) - len(tail)] for formula in formulas]
    if all(middle and not middle.strip(digits) for middle in middles):
        return f"{head}…{tail}", middles
    return f"{formulas[0].partition('~')[0].strip()} ~", [formula.partition("~")[2].strip() for formula in formulas]


def _shared_start(texts: list[str]) -> str:
    return "".join(
        letters[0] for letters in takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    )
