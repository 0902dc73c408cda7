"""A Cox fit's survival curves, and its diagnostic plots."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gamlite.arrays import Array
from gamlite.data.frames import read_rows
from gamlite.data.table import NUMBER, ColumnType
from gamlite.errors import FormulaError, check_level
from gamlite.formula.syntax import Name, label_of
from gamlite.formula.variable import Variable
from gamlite.inference.diagnostics import basis_checks
from gamlite.inference.predictions import predict
from gamlite.inference.proportional_hazards import TimeTrends
from gamlite.inference.reference_grid import ReferenceGrid
from gamlite.inference.residuals import residuals_of
from gamlite.inference.selection import grid_of
from gamlite.inference.survival_curves import survival_interval
from gamlite.plots.centiles import held_value, note_held
from gamlite.plots.check import draw_basis_sizes
from gamlite.plots.style import COLOURS, MOST_POINTS, colour, drawable, label_axes, legend, panels, scatter
from gamlite.results.baseline import baseline_of, follow_up_of
from gamlite.results.model import Model
from gamlite.results.render import as_label, pvalue
from gamlite.runtime import muted

_MOST_CURVES, _MOST_BANDS, _MOST_STEPS = 24, 4, 200
_MOST_TRENDS, _MOST_GROUPS = 10, 10


def plot_survival(model: Model, variable: str | None, at: Mapping[str, Any] | None, level: float, given: Any) -> Figure:
    check_level(level)
    population, follow_up, baseline = model.population(), follow_up_of(model), baseline_of(model)
    axes = _axes(population, variable, at)
    points = grid_of(axes) if axes else pd.DataFrame(index=[0])
    varying = [name for name in points if len(axes[name]) > 1]
    if len(points) > _MOST_CURVES:
        raise ValueError(f"This would draw {len(points):,} curves. Choose values of {varying[0]!r} in at=.")
    strata = follow_up.stratum(read_rows(points, follow_up.variables, None, model.source.summary.types).table)
    figure, (ax,) = panels(1, given, size=(5.2, 3.6))
    handles, as_times = [], _time_type(model).restore
    for row, stratum in enumerate(strata):
        point, is_own = points.iloc[[row]], baseline.strata == stratum
        with muted():
            survival = np.exp(-baseline.cumulative[is_own] * predict(population, point, "response").iloc[0])
        times = baseline.times[is_own]
        times[0] = times[1] if _time_type(model).kind == "date" else min(times[1], 0)
        # The two ends, and the steps that can be seen.
        is_shown = np.diff(np.ceil(_MOST_STEPS * survival), prepend=np.inf) != 0
        is_shown[-1] = True
        along, style = drawable(as_times(times[is_shown])), ("-", "--", ":")[row // len(COLOURS)]
        handles += ax.step(along, survival[is_shown], style, where="post", color=colour(row))
        if model.source.has_rows and len(points) <= _MOST_BANDS:
            with muted():
                band = survival_interval(model, population, point, times[is_shown], level)
            ax.fill_between(along, band["lower"], band["upper"], step="post", color=colour(row), alpha=0.15, lw=0)
    if varying:
        legend(ax, handles, list(map(as_label, points[varying].itertuples(index=False, name=None))), ", ".join(varying))
    note_held(ax, {name: axes[name][0] for name in points if name not in varying})
    ax.set_ylim(0, 1.02)
    label_axes(ax, _time_label(model), "share without an event")
    return figure


def _time_type(model: Model) -> ColumnType:
    stop = follow_up_of(model).stop
    return model.source.summary.types[stop.name] if isinstance(stop, Name) else NUMBER


def _time_label(model: Model) -> str:
    return label_of(follow_up_of(model).stop) + (" (days)" if _time_type(model).kind == "duration" else "")


def _axes(model: Model, variable: str | None, at: Mapping[str, Any] | None) -> dict[str, Any]:
    """The values of every variable that a curve needs."""
    follow_up, used = follow_up_of(model), model.predictor.variables
    others = [name for name in follow_up.variables if name not in used]
    given = {name: at[name] for name in others if name in at} if isinstance(at, Mapping) else {}
    rest = {name: values for name, values in at.items() if name not in given} if at and given else at
    grid = ReferenceGrid.of(model, [] if variable in (None, *others) else [str(variable)], rest, "rows", "response")
    axes: dict[str, Any] = {}
    for name in dict.fromkeys([*([variable] if variable else []), *follow_up.variables, *used]):
        if name in given or name in grid.at:
            axes[name] = grid.at[name] if name in grid.at else pd.Index(np.atleast_1d(given[name]))
        elif name in follow_up.plain_variables:
            axes[name] = Variable.named(name, model.source).level_values()
        elif name in others:
            raise FormulaError(f"The strata are made from {name!r}. Give its values in at=.")
        elif name == variable:
            values = grid.values_in_data(name, 7)
            axes[name] = _inner_values(values) if grid.is_continuous(name) else values
        else:
            axes[name] = [held_value(grid, name)]
    return axes


def _inner_values(steps: pd.Index) -> pd.Index:
    """Of seven even steps over a range, three round ones that keep away from its ends."""
    if steps.dtype.kind != "f":
        return steps[1::2]
    return pd.Index(np.round(steps[1::2], -int(np.floor(np.log10(steps[1] - steps[0])))))


def plot_hazard_checks(model: Model) -> Figure:
    """Of many terms, those whose effects change most clearly."""
    trends, bases = TimeTrends.of(model), basis_checks(model)
    residuals, tests = (trends.scaled_residuals(), trends.table("km")["pvalue"]) if trends.places else ({}, pd.Series())
    labels = [label for label in residuals if label in tests[list(residuals)].sort_values().index[:_MOST_TRENDS]]
    figure, axes = panels(len(labels) + 1 + bool(len(bases)))
    sets = trends.fitted.hazards.sets
    times = trends.fitted.times.stop[sets.events]
    groups = np.array_split(np.argsort(times), int(np.clip(len(times) // 20, min(2, len(times)), _MOST_GROUPS)))
    for label, ax in zip(labels, axes, strict=False):
        own = trends.places[label]
        is_line = len(own) == 1 and label not in trends.curves
        _trend(ax, model, times, residuals[label], sets.weights, groups)
        ax.axhline(trends.coefficients[own[0]] if len(own) == 1 else 1, color="0.3", linewidth=0.8)
        title = f"proportional hazards: p = {pvalue(tests[label])}".replace("= <", "<")
        ax.set_title(title, loc="right", fontsize="small")
        label_axes(ax, _time_label(model), f"{'coefficient' if is_line else 'multiple'} of {label}")
    table, ax = model.source.sample(MOST_POINTS), axes[len(labels)]
    eta, deviance = model.predictor.eta(table), residuals_of(model, table, "deviance")
    is_event = model.response.observe(table).y > 0
    scatter(ax, eta[~is_event], deviance[~is_event])
    scatter(ax, eta[is_event], deviance[is_event], colour(0))
    ax.axhline(0, color="0.3", linewidth=0.8)
    ax.set_title("censored rows in grey", loc="right", fontsize="small")
    label_axes(ax, "log relative hazard", "deviance residual")
    if len(bases):
        draw_basis_sizes(axes[-1], bases)
    return figure


def _trend(ax: Axes, model: Model, times: Array, residuals: Array, weights: Array, groups: list[Array]) -> None:
    """The residuals, and their mean with its 95% interval in each group of events."""
    as_times, shown = _time_type(model).restore, slice(None, None, -(-len(times) // MOST_POINTS))
    scatter(ax, drawable(as_times(times[shown])), residuals[shown], "0.65")
    middles = drawable(as_times(np.array([np.median(times[rows]) for rows in groups])))
    means = np.array([np.average(residuals[rows], weights=weights[rows]) for rows in groups])
    spreads = [
        np.linalg.norm(weights[rows] * (residuals[rows] - mean)) for rows, mean in zip(groups, means, strict=True)
    ]
    reach = 1.96 * np.array(spreads) / [weights[rows].sum() for rows in groups]
    ax.errorbar(middles, means, reach, fmt="o-", color=colour(1), markersize=4, linewidth=1.2, zorder=3)
