"""Diagnostic plots of a quantile fit."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gamlite.arrays import Array
from gamlite.data.table import as_categorical
from gamlite.formula.syntax import Name
from gamlite.formula.variable import Variable
from gamlite.inference.diagnostics import basis_checks
from gamlite.inference.other_quantiles import probability_of
from gamlite.inference.reference_grid import fixed_terms, has_levels
from gamlite.plots.check import draw_basis_sizes
from gamlite.plots.style import MOST_POINTS, axis_label, colour, label_axes, literal, on_axis, panels, scatter
from gamlite.results.model import Model
from gamlite.results.render import as_label

_MOST_VARIABLES, _MOST_GROUPS = 9, 12
# Shares need more rows than a scatter does.
_MOST_ROWS = 100_000


def plot_quantile_checks(model: Model) -> Figure:
    table, probability, types = model.source.sample(_MOST_ROWS), probability_of(model), model.source.summary.types
    observed, eta, bases = model.response.observe(table), model.predictor.eta(table), basis_checks(model)
    residuals, weights = observed.y - eta, observed.full_weights()
    # An exact fit passes through some rows.
    is_below = np.where(np.abs(residuals) < 1e-9 * np.abs(residuals).mean(), probability, residuals < 0)
    variables = dict.fromkeys(name for term in fixed_terms(model) for name in term.variables if not types[name].depth)
    levels = {
        name: pd.Index(Variable(Name(name, name), model.source).levels().counts, dtype=object)
        for name in variables
        if has_levels(model, name)
    }
    names = [name for name in variables if len(levels.get(name, ())) <= _MOST_GROUPS][:_MOST_VARIABLES]
    figure, (first, *axes) = panels(2 + len(names) + bool(len(bases)))

    shown = slice(None, None, -(-table.n // MOST_POINTS))
    scatter(first, eta[shown], residuals[shown])
    first.axhline(0, color="0.3", linewidth=0.8)
    label = f"fitted {model.family.summarised_by}"
    label_axes(first, label, "residual")

    count = int(np.clip(table.n * min(probability, 1 - probability) // 8, 2, _MOST_GROUPS))
    for ax, name in zip(axes, [None, *names], strict=False):
        if name in levels:
            by_row = levels[name].get_indexer(as_categorical(table.columns[name]).objects())
            codes, groups = np.unique(by_row, return_inverse=True)
            labels = [literal(as_label(level), 14) for level in levels[name][codes]]
            places: Array = np.arange(len(codes))
            ax.set_xticks(places, labels, rotation=30, ha="right", rotation_mode="anchor")
            ax.set_xlim(-0.6, len(places) - 0.4)
        else:
            x = eta if name is None else np.asarray(table.columns[name], float)
            groups = np.unique(np.quantile(x, np.arange(1, count) / count).searchsorted(x), return_inverse=True)[1]
            places = np.bincount(groups, x) / np.bincount(groups)
            places = places if name is None else on_axis(types[name], places)
        _shares(ax, places, groups, is_below, weights, probability)
        label_axes(ax, label if name is None else axis_label(name, types[name]), "share below the fit")
    if len(bases):
        draw_basis_sizes(axes[-1], bases)
    return figure


def _shares(ax: Axes, places: Array, groups: Array, is_below: Array, weights: Array, probability: float) -> None:
    """Each group's, on a bar that holds it 95 times in 100 if the fit is right."""
    totals = np.bincount(groups, weights)
    reach = 1.96 * np.sqrt(probability * (1 - probability) * np.bincount(groups, weights**2)) / totals
    ends = (probability - reach).clip(0), (probability + reach).clip(max=1)
    ax.vlines(places, *ends, color=colour(0), alpha=0.2, linewidth=7)
    ax.axhline(probability, color="0.3", linewidth=0.8)
    ax.plot(places, np.bincount(groups, weights * is_below) / totals, "o", color=colour(0), markersize=5)
