"""Each fitted row's residuals and leverage."""

from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.errors import check_choice
from gamlite.inference.predictions import on_rows
from gamlite.results.baseline import residuals_by_row
from gamlite.results.model import Model
from gamlite.results.parts import outcome_of


def residuals_of(model: Model, table: Table, kind: str) -> Array:
    if model.family.has_follow_up:
        return residuals_by_row(model, table, kind)
    family, observed = model.family, model.response.observe(table)
    eta = family.clipped(model.predictor.eta(table))
    mu = family.mean(eta)
    residual, variance, deviance = family.moments(observed.y, eta, mu)
    if kind == "pearson":
        return residual * np.sqrt(observed.full_weights() / variance)
    if kind == "deviance":
        return np.where(residual < 0, -1, 1) * np.sqrt(observed.full_weights() * np.maximum(deviance, 0))
    return residual / family.functions.mu_eta(eta, mu) if kind == "working" else residual


def working_residuals(model: Model, table: Table, part: int) -> Array:
    """On the scale of one linear predictor."""
    if not model.family.parts:
        return residuals_of(model, table, "working")
    _, score, weight, _ = model.family.working(model.response.observe(table).y, model.predictor.eta(table), None)
    return score[part] / weight[part, part]


def _level_residuals(model: Model, kind: str) -> Any:
    """Deviance residuals have a sign only where levels have an order. The others have a column for each level."""
    outcome = outcome_of(model, "response")
    assert outcome is not None
    if kind == "deviance":
        signed = on_rows(model, None, lambda table: residuals_of(model, table, kind))
        return signed if model.family.is_ordered else signed.abs()

    def by_level(table: Table) -> Array:
        observed, p = model.response.observe(table), outcome.values(model.predictor.eta(table))
        residuals = (np.arange(len(p))[:, None] == observed.y) - p
        return residuals * np.sqrt(observed.full_weights() / p) if kind == "pearson" else residuals

    return on_rows(model, None, by_level, outcome.labels)


def residuals(model: Model, kind: str) -> Any:
    check_choice("kind", kind, ("deviance", "pearson", "response", "working"))
    if model.family.parts and kind == "working":
        raise ValueError("Working residuals are for one linear predictor. Use kind='pearson' or 'deviance'.")
    if model.family.has_levels:
        return _level_residuals(model, kind)
    return on_rows(model, None, lambda table: residuals_of(model, table, kind))


def leverages_of(model: Model, table: Table) -> Array:
    model.refuse_correlated("A leverage")
    model.refuse_without_density("A leverage", "Use residuals('dfbeta')." if model.family.has_follow_up else "")
    y, weights = model.response.observe(table)
    working = model.family.working(y, model.predictor.eta(table), weights, model.family.has_observed_errors)
    return model.predictor.leverages(table, working.weight)
