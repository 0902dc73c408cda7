"""A panel for the terms of the same variables: a curve, points by level, a surface, or a random effect's quantiles."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special

from gamlite.arrays import Array
from gamlite.data.source import sample_positions
from gamlite.data.table import Table, as_categorical
from gamlite.formula.syntax import Call, Name
from gamlite.formula.variable import aligned_numbers
from gamlite.inference.averages import is_entangled
from gamlite.inference.curves import Curve, partial
from gamlite.inference.places import coefficients_by_place, has_places
from gamlite.inference.reference_grid import is_rate, two_values
from gamlite.inference.residuals import working_residuals
from gamlite.inference.selection import (
    Selection,
    axes_of,
    by_level,
    discrete_variables,
    grid_of,
)
from gamlite.inference.wording import mean_label
from gamlite.plots.random import caterpillar
from gamlite.plots.style import (
    GREY,
    MOST_POINTS,
    axis_label,
    colour,
    dodge,
    drawable,
    label_axes,
    legend,
    literal,
    scatter,
    uniforms,
)
from gamlite.results.model import Model
from gamlite.results.render import as_label, number
from gamlite.results.variance_components import random_blocks
from gamlite.terms.base import Term

_MOST_NAMED_LEVELS = 30
_MOST_BANDS = 8
# In letters: what fits beside a panel, with the edf after it.
_LONGEST_LABEL = 28
# A surface is left blank further than this from any row, in units of the panel's side, as in mgcv.
_TOO_FAR = 0.1


@dataclass(frozen=True)
class Style:
    scale: str
    residuals: bool
    level: float
    simultaneous: bool


def needs_each_row(model: Model, selection: Selection) -> bool:
    """Whether each point of the curve is an average over the rows, as when a basis also has other variables."""
    terms = selection.moving_terms(model.additive("plot() by term").spec)
    return any(is_entangled(term, selection.set_variables) for term in terms)


@dataclass(frozen=True)
class Panel:
    """The `model` is the `whole` fit, or one of its linear predictors."""

    model: Model
    whole: Model
    selection: Selection
    style: Style
    sample: Table
    ax: Axes

    @cached_property
    def _factors(self) -> dict[str, Any]:
        """The variables that are shown as points, with the values of those that are numbers which take only two."""
        factors, types = dict.fromkeys(discrete_variables(self.model, self.selection)), self.model.source.summary.types
        for name in self.selection.variables:
            if name not in factors and types[name].kind == "number" and len(pair := two_values(self.model, name)):
                factors[name] = [int(value) if value.is_integer() else value for value in pair.tolist()]
        return factors

    @property
    def shows_heights(self) -> bool:
        """Whether the vertical axis is the fit's, as it is not for a surface or a random effect."""
        if has_places(self.model, self.selection.terms[-1]):
            return False
        return not self.selection.terms[0].is_random and len(set(self.selection.variables) - set(self._factors)) < 2

    def draw(self) -> None:
        term = self.selection.terms[0]
        if term.is_grouped:
            block = next(
                block
                for block in random_blocks(self.model.solved("plot()"))
                if block.term.bases is term.bases and block.term.part == term.part
            )
            caterpillar(self.ax, self.model, block, self.selection.effect, self.style.level)
            return
        if term.is_random and not term.is_factor_smooth:
            self._quantiles()
            return
        if has_places(self.model, self.selection.terms[-1]):
            self._by_place()
            return
        axes = {name: self._factors.get(name) or own for name, own in axes_of(self.model, self.selection).items()}
        factors = [name for name in axes if name in self._factors]
        numbers = [name for name in axes if name not in factors]
        shown = {name: axes.pop(name) for name in [*numbers, *factors][:2]}
        held = {name: values[0 if name in factors else len(values) // 2] for name, values in axes.items()}
        points = grid_of(shown).assign(**held)
        if len(numbers) > 1:
            self._surface(shown, self._band(points)["fit"].to_numpy())
        else:
            self._lines(shown, points, has_levels=not numbers)
        if held := held | dict(self.selection.held):
            settings = (
                f"{name} = {number(value) if isinstance(value, float) else value}" for name, value in held.items()
            )
            self.ax.set_title(literal("at " + ", ".join(settings), 50), loc="right", fontsize="small")

    def _by_place(self) -> None:
        band = coefficients_by_place(self.model, self.selection.terms, self.style.level)
        self._curve(band.index, band.to_numpy(), 0, 1)
        self.ax.axhline(0, color="0.8", linewidth=0.8, zorder=0)
        label_axes(self.ax, f"place in {self.selection.terms[0].label}", "coefficient")

    def _lines(self, shown: dict[str, Any], points: pd.DataFrame, has_levels: bool) -> None:
        """A curve or a row of points, for each level of any second variable."""
        (name, axis), (by, groups) = _axis_and_groups(shown)
        band = self._band(points).to_numpy().reshape(len(axis), -1, 4)
        draw = self._levels if has_levels else self._curve
        handles = [draw(axis, band[:, i], i, len(groups)) for i in range(len(groups))]
        if self.style.scale == "link":
            self.ax.axhline(0, color="0.8", linewidth=0.8, zorder=0)
        if not has_levels and self.sample.n:
            self._rug(name)
        if self.style.residuals:
            self._residuals(shown, has_levels)
        if 1 < len(groups) <= _MOST_BANDS:
            self.ax.margins(y=0.12)
            legend(self.ax, handles, groups, by)
        label_axes(self.ax, self._axis_label(name), self._label(), is_whole=not has_levels and self._is_whole(name))

    def _is_whole(self, name: str) -> bool:
        values = drawable(self._values(name)) if self.sample.n else None
        return isinstance(values, np.ndarray) and values.dtype.kind == "f" and bool((values == values.round()).all())

    def _band(self, points: pd.DataFrame) -> pd.DataFrame:
        style = self.style
        if self.selection.terms[0].is_random:
            style = replace(style, scale="link", simultaneous=False)
        return partial(self.model, self.selection, points, 0, style.simultaneous, style.level, style.scale)

    def _label(self) -> str:
        terms = self.selection.terms
        is_smooth = any(term.smooths for term in terms)
        if self.style.scale == "response" and not terms[0].is_random:
            offsets = self.model.additive("plot() by term").spec.offsets
            without = "" if not offsets else " (rate)" if is_rate(self.model) else " (no offset)"
            return _shortened(mean_label(self.model)) + without
        if self._is_joint():
            return "effect of " + " and ".join(self.selection.variables)
        name = " + ".join(map(_short_label, terms))
        name = f"effect of {name}" if name in self.selection.variables else name
        return _shortened(name) + (f", edf {self._edf():z.2f}" if is_smooth else "")

    def _is_joint(self) -> bool:
        """Whether the panel shows an interaction, or more than its own terms."""
        moving = self.selection.moving_terms(self.model.additive("plot() by term").spec)
        return len(moving) > len(self.selection.terms) or len(moving[0].factors) > 1

    def _edf(self) -> float:
        """That of the terms, or of the one level that is shown."""
        terms, solution = self.selection.terms, self.model.solution
        own = [label for label, level in by_level(terms[0]).items() if level.held == self.selection.held]
        if own and solution is not None:
            label = solution.spec.prefix(terms[0].part) + own[0]
            return next(
                solution.smooth_edf(s, columns) for _, s, columns in solution.spec.smooths() if s.label == label
            )
        return sum(self.model.predictor.edf[term.label] for term in terms)

    def _axis_label(self, name: str) -> str:
        return axis_label(name, self.model.source.summary.types[name])

    def _curve(self, axis: Any, band: Array, group: int, groups: int) -> Any:
        x, is_few = drawable(axis), groups <= _MOST_BANDS
        if is_few:
            self.ax.fill_between(x, band[:, 2], band[:, 3], color=colour(group), alpha=0.2, linewidth=0, zorder=2)
        return self.ax.plot(x, band[:, 0], color=colour(group), linewidth=1.8 if is_few else 0.8, zorder=3)[0]

    def _levels(self, levels: Any, band: Array, group: int, groups: int) -> Any:
        ax, places = self.ax, np.arange(len(levels)) + dodge(group, groups)
        is_few = len(levels) <= _MOST_NAMED_LEVELS
        is_infinite = np.isnan(band[:, 1]) & ~np.isnan(band[:, 0]) & self.model.predictor.has_variances
        # One line with gaps, which a legend knows to avoid.
        ends = np.column_stack([band[:, 2:], np.full(len(band), np.nan)]).ravel()
        ax.plot(places.repeat(3), ends, color=colour(group), linewidth=1.6 if is_few else 0.5, zorder=3)
        for place, height in zip(places[is_infinite], band[is_infinite, 0], strict=True):
            is_high = height > (0 if self.style.scale == "link" else 0.5)
            edge, marker = (0.97, "^") if is_high else (0.03, "v")
            ax.plot(place, edge, marker, color=colour(group), fillstyle="none", transform=ax.get_xaxis_transform())

        named = range(0, len(levels), 1 if is_few else -(-len(levels) // 12))
        names = [literal(as_label(levels[i]), 22) for i in named]
        is_crowded = (max(map(len, names)) + 2) * len(names) > 42
        angle = 30 if len(names) < 9 else 60
        slant: dict[str, Any] = {"rotation": angle, "ha": "right", "rotation_mode": "anchor", "fontsize": "small"}
        ax.set_xticks(named, names, **(slant if is_crowded else {}))
        ax.set_xlim(-0.6, len(levels) - 0.4)
        heights = np.where(is_infinite, np.nan, band[:, 0])
        return ax.plot(places, heights, "o", color=colour(group), markersize=5 if is_few else 2, zorder=4)[0]

    @property
    def _has_lists(self) -> bool:
        return any(self.model.source.summary.types[name].depth for name in self.selection.variables)

    def _values(self, name: str) -> Any:
        """For each sampled row; or for some of the numbers in their lists."""
        types, values = self.model.source.summary.types, self.sample.columns[name]
        if self._has_lists:
            names = [name, *(other for other in self.selection.variables if types[other].depth)]
            values = aligned_numbers([Name(each, each) for each in names], self.sample)[0][0]
            values = values[sample_positions(len(values), min(len(values), MOST_POINTS))]
        return types[name].restore(np.asarray(values))

    def _places(self, name: str, levels: Any) -> Array:
        """Each sampled row's place among the levels."""
        rows = as_categorical(self.sample.columns[name]).objects() if isinstance(levels, list) else self._values(name)
        return pd.Index(levels).get_indexer(rows)

    def _rug(self, name: str) -> None:
        ax, rug = self.ax, pd.unique(drawable(self._values(name)))
        alpha, place = np.clip(60 / len(rug), 0.08, 0.8), ax.get_xaxis_transform()
        ax.plot(rug, np.full(len(rug), 0.015), "|", color=GREY, alpha=alpha, markersize=6, transform=place)

    def _residuals(self, shown: dict[str, Any], has_levels: bool) -> None:
        """Partial residuals: each row's working residual about the curve that is drawn."""
        (name, axis), (by, levels) = _axis_and_groups(shown)
        model, selection, n = self.model, self.selection, self.sample.n
        if self._has_lists:
            return  # A row's residual belongs to none of the places in its list.
        is_shown = np.ones(n, bool)
        for held, value in selection.held.items():
            if held not in discrete_variables(model, selection):
                return  # As in mgcv: the coefficient of a number is not on the residuals' scale.
            is_shown &= self._places(held, [value]) == 0
        curve = Curve(model, selection, is_mean=self.style.scale == "response")
        y = working_residuals(self.whole, self.sample, selection.terms[0].part)
        if needs_each_row(model, selection) and len(shown) == 1 and not has_levels:
            # Each value would be an average over all the rows, so they are read off the curve.
            line = self.ax.lines[0].get_xydata()
            y = y + np.interp(_shares(self._values(name), axis), _shares(axis, axis), np.asarray(line)[:, 1])
        else:
            y = y + curve.moments(self.sample)[0]
        groups = self._places(by, levels) if 1 < len(levels) <= _MOST_BANDS else None
        if has_levels:
            jitter = (uniforms(n) - 0.5) / 2
            x = self._places(name, axis) + (jitter if groups is None else dodge(groups, len(levels)) + jitter / 4)
        else:
            x = drawable(self._values(name))
        if groups is None:
            scatter(self.ax, x[is_shown], y[is_shown])
        else:
            for group in range(len(levels)):
                scatter(self.ax, x[groups == group], y[groups == group], colour(group))

    def _surface(self, axes: dict[str, Any], heights: Array) -> None:
        (across, x), (up, y) = axes.items()
        heights = np.ma.masked_where(
            self.sample.n > 0 and self._is_far(axes), np.ma.masked_invalid(heights.reshape(len(x), -1))
        ).T
        if self.style.scale == "link":
            top = np.abs(heights).max() or 1
            shades: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -top, "vmax": top}
        else:
            shades = {"cmap": "viridis"}
        x, y = drawable(x), drawable(y)
        filled = self.ax.contourf(x, y, heights, levels=12, **shades)
        self.ax.contour(x, y, heights, levels=filled.levels, colors="0.25", linewidths=0.4)
        # An inset takes no column of the grid from the other panels.
        bar = self.ax.figure.colorbar(filled, cax=self.ax.inset_axes((1.03, 0, 0.04, 1)), label=literal(self._label()))
        bar.ax.tick_params(labelsize="small")
        if self.style.residuals or 0 < self.sample.n <= 1000:
            spots = (drawable(self._values(name)) for name in axes)
            self.ax.scatter(*spots, s=2, color="0.15", alpha=0.35, linewidths=0)  # type: ignore[misc]
        label_axes(self.ax, self._axis_label(across), self._axis_label(up))

    def _is_far(self, axes: dict[str, Any]) -> Array:
        from scipy.spatial import KDTree

        x, y = axes.values()
        rows = np.array([_shares(self._values(name), axis) for name, axis in axes.items()]).T
        nodes = np.stack(np.meshgrid(_shares(x, x), _shares(y, y), indexing="ij"), axis=-1)
        # The gaps of a variable with few values are no reason to blank the surface.
        reach = max(_TOO_FAR, *(0.75 / max(len(np.unique(values)) - 1, 1) for values in rows.T))
        return KDTree(rows).query(nodes)[0] > reach

    def _quantiles(self) -> None:
        """The predicted effects against normal quantiles."""
        predictor = self.model.additive("plot() by term")
        (term,) = self.selection.terms
        effects = np.sort(predictor.coefficients[predictor.spec.layout.coefficients[term]])
        normal = special.ndtri((np.arange(len(effects)) + 0.5) / len(effects))
        self.ax.plot(normal, effects.mean() + effects.std() * normal, color=GREY, linewidth=1)
        self.ax.plot(normal, effects, "o", color=colour(0), markersize=4 if len(effects) < 200 else 2)
        label_axes(self.ax, "normal quantile", f"{_short_label(term)}, edf {self._edf():z.2f}")


def _axis_and_groups(shown: dict[str, Any]) -> tuple[tuple[str, Any], tuple[str, Any]]:
    """The name and values of each. Without a second variable there is one group, which has no name."""
    along, *others = shown.items()
    return along, others[0] if others else ("", [None])


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…"


def _short_label(term: Term) -> str:
    """A smooth whose label is too long for an axis loses its settings."""
    call = term.factors[0]
    if len(term.label) <= _LONGEST_LABEL or not term.smooths or not isinstance(call, Call):
        return term.label
    by = [f"by={node.text}" for key, node in call.keywords if key == "by"]
    return f"{call.name}({', '.join([*(node.text for node in call.args), *by])})"


def _shares(values: Any, axis: Any) -> Array:
    return np.asarray((values - axis[0]) / (axis[-1] - axis[0]))
