"""A panel for each term: a curve, points by level, a surface, or a random effect's quantiles."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import special

from gamlite.arrays import Array
from gamlite.data.table import Table, as_labels
from gamlite.errors import check_choice
from gamlite.plots.style import GREY, MOST_POINTS, colour, label_axes, legend, literal, panels, scatter
from gamlite.results.curves import Selection, axes_of, grid_of, is_discrete, partial, select
from gamlite.results.model import Model
from gamlite.results.predictions import SCALES, residuals_of

MOST_PANELS = 36
_MOST_NAMED_LEVELS = 30
_MOST_BANDS = 8
# A surface is left blank further than this from any row, in units of the panel's side, as in mgcv.
_TOO_FAR = 0.1


@dataclass(frozen=True)
class Style:
    scale: str
    residuals: bool
    level: float
    simultaneous: bool


def plot_terms(model: Model, wanted: str | list[str] | None, style: Style, ax: Any) -> Figure:
    predictor = model.additive("plot() by term")
    check_choice("scale", style.scale, SCALES)
    if wanted is None:
        selections = [Selection((term,), {}) for term in predictor.spec.terms]
    else:
        selections = [select(predictor, name) for name in ([wanted] if isinstance(wanted, str) else wanted)]
    if not 0 < len(selections) <= MOST_PANELS:
        raise ValueError(f"A plot takes 1 to {MOST_PANELS} terms, and this has {len(selections)}. Name them in terms=.")
    if style.residuals and style.scale == "response" and model.family.link != "identity":
        raise ValueError("Partial residuals are on the link scale.")
    figure, axes = panels(len(selections), ax)
    sample = model.source.sample(MOST_POINTS)
    for selection, panel in zip(selections, axes, strict=True):
        _Panel(model, selection, style, sample, panel).draw()
    return figure


@dataclass(frozen=True)
class _Panel:
    model: Model
    selection: Selection
    style: Style
    sample: Table
    ax: Axes

    def draw(self) -> None:
        if self.selection.terms[0].is_random:
            self._quantiles()
            return
        axes = axes_of(self.model, self.selection)
        factors = [name for name in axes if is_discrete(self.model, self.selection.terms, name)]
        numbers = [name for name in axes if name not in factors]
        shown = [*numbers, *factors][:2]
        held = {
            name: values[0 if name in factors else len(values) // 2]
            for name, values in axes.items()
            if name not in shown
        }
        grid = grid_of({name: axes[name] for name in shown})
        band = self._band(grid.assign(**held)).to_numpy().reshape(len(axes[shown[0]]), -1, 4)
        if len(numbers) > 1:
            self._surface({name: axes[name] for name in shown}, band[..., 0])
        else:
            groups = axes[shown[1]] if len(shown) > 1 else [None]
            draw = self._curve if numbers else self._levels
            handles = [draw(shown[0], axes[shown[0]], band[:, i], i, len(groups)) for i in range(len(groups))]
            if 1 < len(groups) <= _MOST_BANDS:
                legend(self.ax, handles, groups, shown[1])
            self._data(shown[0], axes[shown[0]], has_levels=not numbers)
            label_axes(self.ax, shown[0], self._label())
        if held:
            settings = (
                f"{name} = {value:.3g}" if isinstance(value, float) else f"{name} = {value}"
                for name, value in held.items()
            )
            self.ax.set_title(literal("at " + ", ".join(settings)), loc="right", fontsize="small")

    def _band(self, points: pd.DataFrame | None, scale: str | None = None) -> pd.DataFrame:
        style = self.style
        is_simultaneous = style.simultaneous and not self.selection.terms[0].is_random
        return partial(self.model, self.selection, points, 0, is_simultaneous, style.level, scale or style.scale)

    def _label(self) -> str:
        terms = self.selection.terms
        name = " + ".join(term.label for term in terms)
        edf = sum(self.model.predictor.edf[term.label] for term in terms)
        suffix = f", edf {edf:.2f}" if any(term.smooths for term in terms) else ""
        if self.style.scale == "response":
            is_share = "binomial" in self.model.family.name
            name = f"P({self.model.response.label})" if is_share else self.model.response.label
        return (name if len(name) <= 36 else name[:35] + "…") + suffix

    def _curve(self, name: str, x: Any, band: Array, group: int, groups: int) -> Any:
        if groups <= _MOST_BANDS:
            self.ax.fill_between(x, band[:, 2], band[:, 3], color=colour(group), alpha=0.2, linewidth=0, zorder=2)
        return self.ax.plot(
            x, band[:, 0], color=colour(group), linewidth=1.8 if groups <= _MOST_BANDS else 0.8, zorder=3
        )[0]

    def _levels(self, name: str, levels: Any, band: Array, group: int, groups: int) -> Any:
        places = np.arange(len(levels)) + 0.6 * ((group + 0.5) / groups - 0.5)
        is_few = len(levels) <= _MOST_NAMED_LEVELS
        self.ax.vlines(places, band[:, 2], band[:, 3], color=colour(group), linewidth=1.6 if is_few else 0.5, zorder=3)
        if is_few:
            names = [literal(level, 22) for level in levels]
            is_crowded = max(map(len, names)) * len(names) > 40
            slant: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
            self.ax.set_xticks(range(len(names)), names, fontsize="small" if is_crowded else None, **slant)
        self.ax.set_xlim(-0.6, len(levels) - 0.4)
        return self.ax.plot(places, band[:, 0], "o", color=colour(group), markersize=5 if is_few else 2, zorder=4)[0]

    def _values(self, name: str) -> Any:
        return self.model.source.census.types[name].restore(np.asarray(self.sample.columns[name]))

    def _data(self, name: str, axis: Any, has_levels: bool) -> None:
        """The zero line, and the rows as partial residuals or as a rug."""
        model, ax = self.model, self.ax
        if self.style.scale == "link":
            ax.axhline(0, color="0.8", linewidth=0.8, zorder=0)
        if not has_levels:
            x = self._values(name)
            if isinstance(x, np.ndarray) and (x == x.round()).all():
                ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
            rug = pd.unique(x)
            place = ax.get_xaxis_transform()
            alpha = np.clip(60 / len(rug), 0.08, 0.8)
            ax.plot(rug, np.full(len(rug), 0.015), "|", color=GREY, alpha=alpha, markersize=6, transform=place)
        if not self.style.residuals:
            return
        if has_levels:
            rows = as_labels(self.sample.columns[name]).objects() if isinstance(axis, list) else self._values(name)
            x = pd.Index(axis).get_indexer(rows) + np.random.default_rng(0).uniform(-0.25, 0.25, self.sample.n)
        predictor = model.additive("plot() by term")
        y = residuals_of(model, self.sample, "working") + sum(
            predictor.contribution(t, self.sample) for t in self.selection.terms
        )
        if self.style.scale == "response":
            y += (self._band(None)["fit"] - self._band(None, "link")["fit"]).iloc[0]
        scatter(ax, x, y)

    def _surface(self, axes: dict[str, Any], heights: Array) -> None:
        from scipy.spatial import KDTree

        (across, x), (up, y) = axes.items()
        rows = np.array([_shares(self._values(name), axis) for name, axis in axes.items()]).T
        nodes = np.stack(np.meshgrid(_shares(x, x), _shares(y, y), indexing="ij"), axis=-1)
        # The gaps of a variable with few values are no reason to blank the surface.
        reach = max(_TOO_FAR, *(0.75 / max(len(np.unique(values)) - 1, 1) for values in rows.T))
        heights = np.ma.masked_where(KDTree(rows).query(nodes)[0] > reach, heights).T
        if self.style.scale == "link":
            top = np.abs(heights).max() or 1
            shades: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -top, "vmax": top}
        else:
            shades = {"cmap": "viridis"}
        filled = self.ax.contourf(x, y, heights, levels=12, **shades)
        self.ax.contour(x, y, heights, levels=filled.levels, colors="0.25", linewidths=0.4)
        self.ax.figure.colorbar(filled, ax=self.ax).set_label(literal(self._label()))
        if self.style.residuals or self.sample.n <= 1000:
            self.ax.scatter(self._values(across), self._values(up), s=2, color="0.15", alpha=0.35, linewidths=0)
        label_axes(self.ax, across, up)

    def _quantiles(self) -> None:
        """The predicted effects against normal quantiles."""
        predictor = self.model.additive("plot() by term")
        (term,) = self.selection.terms
        effects = np.sort(predictor.coefficients[predictor.spec.layout.coefficients[term]])
        normal = special.ndtri((np.arange(len(effects)) + 0.5) / len(effects))
        self.ax.plot(normal, effects.mean() + effects.std() * normal, color=GREY, linewidth=1)
        self.ax.plot(normal, effects, "o", color=colour(0), markersize=4 if len(effects) < 200 else 2)
        label_axes(self.ax, "normal quantile", f"{term.label}, edf {predictor.edf[term.label]:.2f}")


def _shares(values: Any, axis: Any) -> Array:
    return np.asarray((values - axis[0]) / (axis[-1] - axis[0]))
