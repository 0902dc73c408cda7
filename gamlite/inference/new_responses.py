"""The distribution of a new response: its quantiles, and prediction intervals."""

from collections.abc import Callable, Hashable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.errors import check_choice
from gamlite.families.base import Conditional
from gamlite.families.centiles import quantile, quantile_with_effect
from gamlite.inference.predictions import (
    BAND,
    SCALES,
    checked_mean,
    confidence_band,
    critical_value,
    on_rows,
    predict_band,
)
from gamlite.results.model import Model
from gamlite.results.parts import first_part, on_scale
from gamlite.runtime import warn


def predict_interval(
    model: Model, new: Any, kind: str, level: float, scale: str, weights: Any, part: Hashable = None
) -> pd.DataFrame:
    check_choice("kind", kind, ("confidence", "prediction"))
    check_choice("scale", scale, SCALES)
    if weights is not None and (kind == "confidence" or new is None):
        raise ValueError("weights are for the new rows of a prediction interval: pass new and kind='prediction'.")
    if kind == "confidence":
        return predict_band(on_scale(model, scale, part), new, level, scale)
    _check_numeric(model, "A prediction interval")
    if part is not None or (scale == "link" and not model.family.functions.is_identity):
        raise ValueError("A prediction interval is for a new response, so it has no link scale and no part.")
    critical, weights_of, mean = critical_value(model, level), _prior_weights(model, new, weights), first_part(model)
    confidence = confidence_band(shown := on_scale(model, "response"), level, "response")
    of_mean = confidence if shown is not model or mean is model else confidence_band(mean, level, "response")

    def prediction(table: Table) -> Array:
        out, prior, eta = confidence(table), weights_of(table), model.predictor.eta(table)
        se = (out if of_mean is confidence else of_mean(table))[1]
        out[2:] = _quantiles(model.family.conditional(eta, model.dispersion).widened(prior, se**2), prior, deviates)
        if (unseen := mean.predictor.unseen_variance(table)) is not None:
            rows = np.flatnonzero(unseen)
            sd = np.sqrt(model.dispersion * (mean.predictor.eta_and_variance(table[rows])[1] + unseen[rows]))
            out[2:, rows] = _new_group_quantiles(model, eta[..., rows], sd, prior[rows], deviates)
        return out

    deviates = np.array([-critical, critical])
    return on_rows(model, new, prediction, BAND, None if isinstance(weights, Real) else weights)


def read_probabilities(probabilities: Any) -> Array:
    chosen = np.atleast_1d(probabilities)
    if chosen.dtype.kind not in "fiu" or chosen.ndim != 1 or not len(chosen) or not ((chosen > 0) & (chosen < 1)).all():
        raise ValueError(
            f"probabilities={probabilities!r} must be numbers strictly between 0 and 1, such as [0.1, 0.9]."
        )
    return chosen


def predict_quantiles(model: Model, new: Any, probabilities: Any, weights: Any) -> pd.DataFrame:
    _check_numeric(model, "A quantile")
    chosen = read_probabilities(probabilities)
    if weights is not None and new is None:
        raise ValueError("weights are for new rows: the fitted ones have their own.")
    family, dispersion, weights_of = model.family, model.dispersion, _prior_weights(model, new, weights)

    def quantiles(table: Table) -> Array:
        eta, prior = model.predictor.eta(table), weights_of(table)
        checked_mean(family, eta)
        out = _quantiles(family.conditional(eta, dispersion), prior, special.ndtri(chosen))
        if (unseen := model.predictor.unseen_variance(table)) is not None and len(rows := np.flatnonzero(unseen)):
            sd = np.sqrt(dispersion * unseen[rows])
            out[:, rows] = _new_group_quantiles(model, eta[..., rows], sd, prior[rows], special.ndtri(chosen))
        return out

    return on_rows(model, new, quantiles, chosen.tolist(), None if isinstance(weights, Real) else weights)


def _check_numeric(model: Model, what: str) -> None:
    if model.family.has_follow_up:
        raise ValueError(
            f"{what} is for a response that is never censored. Use predict_quantiles() or predict_survival()."
        )
    if model.family.has_levels:
        raise ValueError(f"{what} is for a response that is a number. predict() gives each level's probability.")


def _quantiles(given: Conditional, weights: Array, deviates: Array) -> Array:
    """At the probabilities of these standard normal deviates."""
    if given.family.is_normal:
        return given.mu + deviates[:, None] * np.sqrt(given.dispersion / weights)
    return np.array([quantile(given, special.ndtr(z), weights) for z in deviates])


def _new_group_quantiles(model: Model, eta: Array, sd: Array, weights: Array, deviates: Array) -> Array:
    """The linear predictor of a new group's mean is normal about the population's, with this `sd`."""
    family = model.family

    def at(error: Array) -> Conditional:
        moved = eta.copy()
        np.atleast_2d(moved)[0] += error
        return family.conditional(moved, model.dispersion)

    if (centre := at(0 * sd)).family.is_normal and family.functions.is_identity:
        return _quantiles(centre.widened(weights, sd**2), weights, deviates)
    return np.array([quantile_with_effect(at, special.ndtr(z), sd, weights) for z in deviates])


def _prior_weights(model: Model, new: Any, weights: Any) -> Callable[[Table], Array]:
    """A function that gives the weights or trials of the rows to predict. One number stands for all."""
    is_shared, response = isinstance(weights, Real), model.response
    if is_shared and not 0 < weights < np.inf:
        raise ValueError(f"weights={weights!r} must be positive and finite.")
    if (model.recipe.weights or len(response.inputs) == 2) and new is not None and weights is None:
        warn("The fit has weights or trials, and each new row was given 1. Pass weights= to say otherwise.")

    def weights_of(table: Table) -> Array:
        prior = response.observe(table).weights if new is None else table.weights
        return np.full(table.n, float(weights) if is_shared else 1.0) if prior is None else prior

    return weights_of
