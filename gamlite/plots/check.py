"""Diagnostic plots of a fit."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.fitting.adequacy import SIGNIFICANT
from gamlite.inference.diagnostics import BasisCheck, basis_checks
from gamlite.inference.influence import influence_of
from gamlite.inference.residuals import residuals_of
from gamlite.inference.serial import autocorrelations
from gamlite.plots.style import (
    COLOURS,
    GREY,
    MOST_POINTS,
    colour,
    label_axes,
    legend,
    literal,
    panels,
    scatter,
    uniforms,
)
from gamlite.results.model import Model
from gamlite.results.parts import first_part
from gamlite.results.render import as_label

_LABELLED = 3


def plot_checks(model: Model) -> Figure:
    table = model.source.sample(MOST_POINTS)
    eta, residuals = first_part(model).predictor.eta(table), _quantile_residuals(model, table)
    name = "standardised residual" if model.family.is_normal else "quantile residual"
    bases = basis_checks(model)
    has_series = model.solution is not None
    has_influence = model.has_leverages and not model.family.parts
    figure, (normal, against_fit, response, last, *more) = panels(4 + has_influence + has_series)

    labels = _row_labels(model, table)
    extreme = np.argsort(-np.nan_to_num(np.abs(residuals)))[:_LABELLED]

    quantiles = _normal_quantiles(normal, residuals)
    _name_rows(normal, labels, extreme, quantiles, residuals)
    label_axes(normal, "normal quantile", name)

    scatter(against_fit, eta, residuals)
    _name_rows(against_fit, labels, extreme, eta, residuals)
    against_fit.axhline(0, color="0.3", linewidth=0.8)
    groups = np.array_split(np.argsort(eta), int(np.clip(table.n // 30, 1, 20)))
    middles, means = [eta[rows].mean() for rows in groups], [residuals[rows].mean() for rows in groups]
    against_fit.plot(middles, means, color=colour(1))
    label_axes(against_fit, "linear predictor", name)

    draw_response = _calibration if model.family.has_levels else _against_mean
    draw_response(response, model, table)

    if len(bases):
        draw_basis_sizes(last, bases)
    else:
        last.hist(residuals, bins="auto" if table.n < 500 else 40, color=colour(0), alpha=0.8)
        label_axes(last, name, "rows")
    if has_influence:
        _leverages(more[0], model, table, labels)
    if has_series:
        _autocorrelations(more[-1], model)
    return figure


def draw_basis_sizes(ax: Axes, bases: list[BasisCheck]) -> None:
    places, is_limited = np.arange(len(bases)), [basis.pvalue < SIGNIFICANT for basis in bases]
    ax.barh(places, [basis.k for basis in bases], height=0.5, color="0.88")
    ax.barh(places, [basis.edf for basis in bases], height=0.5, color=[colour(int(limited)) for limited in is_limited])
    for place, (label, _, _, pvalue, grows) in enumerate(bases):
        verdict = "pattern left, like noise" if grows else "pattern left: raise k"
        verdict = verdict if pvalue < SIGNIFICANT else "no pattern left"
        ax.annotate(
            f"{literal(label, 32)}: {verdict}", (0, place - 0.3), (3, 0), textcoords="offset points", size="small"
        )
    ax.set(yticks=[], ylim=(max(len(bases), 3) - 0.5, -0.7))
    label_axes(ax, "edf used, of the basis size k", "")


def _against_mean(ax: Axes, model: Model, table: Table) -> None:
    mu = model.family.mean(model.predictor.eta(table))
    scatter(ax, mu, model.response.observe(table).y)
    ends = [mu.min(), mu.max()]
    ax.plot(ends, ends, color=colour(1), linewidth=1)
    label_axes(ax, "fitted mean", model.response.label)


def _calibration(ax: Axes, model: Model, table: Table) -> None:
    """For each level, its share among rows of about the same fitted probability."""
    observed, handles = model.response.observe(table), []
    for level, p in enumerate(model.family.conditional(model.predictor.eta(table), 1.0).mu):
        groups, weights = np.array_split(np.argsort(p), int(np.clip(table.n // 50, 3, 10))), observed.full_weights()
        points = [np.average([p[rows], observed.y[rows] == level], 1, weights[rows]) for rows in groups if len(rows)]
        handles += ax.plot(*np.transpose(points), "o", color=colour(level), markersize=4)
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    if len(handles) <= len(COLOURS):
        legend(ax, handles, model.response.levels or (), model.response.label)
    label_axes(ax, "fitted probability", "observed share")


def _autocorrelations(ax: Axes, model: Model) -> None:
    """With the band that holds 95% of those of independent errors."""
    lags = np.arange(1, min(int(10 * np.log10(model.n)), model.n - 1) + 1)
    raw, left = autocorrelations(model, len(lags))
    reach = special.ndtri(0.975) / np.sqrt(model.n)
    ax.axhspan(-reach, reach, color=colour(0), alpha=0.15, linewidth=0)
    ax.axhline(0, color="0.3", linewidth=0.8)
    ax.bar(lags, left, 0.5, color=colour(0), label="left by the AR(1)")
    if model.autocorrelation:
        ax.plot(lags, raw, "o", color=colour(1), markersize=3, label="residuals")
        ax.legend(frameon=False, fontsize="small")
    label_axes(ax, "lag, in rows", "autocorrelation", is_whole=True)


def _row_labels(model: Model, table: Table) -> pd.Index | None:
    """None where the panels show a sample, whose extremes are not the fit's."""
    return model.source.index() if table.n == model.source.summary.n else None


def _name_rows(ax: Axes, labels: pd.Index | None, rows: Array, x: Array, y: Array) -> None:
    """Each label points inwards, and those of neighbouring points take turns above and below."""
    if labels is None:
        return
    middle = (np.nanmin(x) + np.nanmax(x)) / 2
    for turn, row in enumerate(rows[np.argsort(y[rows])]):
        side = -1 if x[row] > middle else 1
        height = ("top", "center", "bottom")[turn]
        place: dict[str, Any] = {"textcoords": "offset points", "ha": "right" if side < 0 else "left", "va": height}
        ax.annotate(
            literal(as_label(labels[row]), 16), (x[row], y[row]), (4 * side, 3 * (turn - 1)), size="x-small", **place
        )


def _leverages(ax: Axes, model: Model, table: Table, labels: pd.Index | None) -> None:
    """With the rows of the largest Cook's distances named."""
    leverage, standardized, _, distance = influence_of(model, table)
    scatter(ax, leverage, standardized)
    ax.axhline(0, color="0.3", linewidth=0.8)
    known = np.flatnonzero(np.isfinite(distance))
    _name_rows(ax, labels, known[np.argsort(-distance[known])[:_LABELLED]], leverage, standardized)
    ax.set_xlim(left=0)
    label_axes(ax, "leverage", "standardised residual")


def _quantile_residuals(model: Model, table: Table) -> Array:
    """Standard normal if the model is right, even for counts (Dunn and Smyth 1996). Steps are filled at random."""
    family, observed = model.family, model.response.observe(table)
    # A share with extra dispersion has no distribution that allows for its ends.
    if family.is_normal or (family.is_share and family.estimates_dispersion):
        return residuals_of(model, table, "deviance") / np.sqrt(model.dispersion or 1)
    y, weights = observed.y, np.maximum(observed.full_weights(), 1e-300)
    lower, upper = family.conditional(model.predictor.eta(table), model.dispersion).cumulative(y, weights)
    return special.ndtri((lower + uniforms(table.n) * (upper - lower)).clip(1e-15, 1 - 1e-15))


def _normal_quantiles(ax: Axes, residuals: Array) -> Array:
    """With the band that holds each order statistic 95 times in 100. Gives each row's quantile."""
    rank, n = np.arange(1, len(residuals) + 1), len(residuals)
    normal = special.ndtri((rank - 0.5) / n)
    lower, upper = (special.ndtri(special.betaincinv(rank, n + 1 - rank, share)) for share in (0.025, 0.975))
    ax.fill_between(normal, lower, upper, color=colour(0), alpha=0.15, linewidth=0)
    ax.plot(normal, normal, color=GREY, linewidth=0.8)
    ax.plot(normal, np.sort(residuals), "o", color=colour(0), markersize=2.5, markeredgewidth=0)
    return normal[residuals.argsort().argsort()]
