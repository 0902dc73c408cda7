"""Further quantiles from a quantile fit, which has no distribution to take them from."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.outline import refuse_without_rows
from gamlite.data.table import Table
from gamlite.families.quantile import Quantile
from gamlite.fitting.refit import refitted
from gamlite.inference.new_responses import read_probabilities
from gamlite.inference.predictions import on_rows
from gamlite.results.model import Model
from gamlite.runtime import warn


def probability_of(model: Model) -> float:
    assert isinstance(model.family, Quantile)
    return model.family.probability


def _fit_of(model: Model, probability: float) -> Model:
    if probability == probability_of(model):
        return model
    if not model.source.has_rows:
        refuse_without_rows("Another quantile is a new fit, so it")
    assert isinstance(model.family, Quantile)
    family = Quantile(probability).with_smooth_loss(model.family.bandwidth > 0)
    fitted = refitted(replace(model, family=family), model.solved("A quantile").spec.terms, model.criterion)
    if not fitted.solved("A quantile").converged:
        warn(f"The fit of the {family.summarised_by} did not converge.")
    return fitted


def fitted_quantiles(model: Model, probabilities: Any, new: Any, random: bool = True) -> pd.DataFrame:
    chosen = read_probabilities(probability_of(model) if probabilities is None else probabilities)
    fits = [_fit_of(model, probability) for probability in chosen.tolist()]
    fits = fits if random else [fit.population() for fit in fits]

    def quantiles(table: Table) -> Array:
        values = np.array([fit.predictor.eta(table) for fit in fits])
        if (np.diff(values[np.argsort(chosen)], axis=0) < -1e-9 * np.abs(values).max()).any():
            warn("The quantiles cross in some rows, as each has its own fit. There the data say too little of them.")
        return values

    return on_rows(fits[0], new, quantiles, chosen.tolist())
