"""A Cox fit's distribution of times: S(t) = exp(-Λ(t) exp(η)), for the baseline's cumulative hazard Λ.

The baseline is that of the whole `model`. η is that of the one `chosen`, which may leave the random effects out.
"""

from typing import Any

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.columns import read_column
from gamlite.data.table import Table
from gamlite.errors import DataError
from gamlite.inference.predictions import BAND, critical_value, on_rows
from gamlite.linalg.risk_sets import rounded
from gamlite.results.baseline import at_risk, baseline_of, follow_up_of
from gamlite.results.model import Model
from gamlite.runtime import warn


def read_times(given: Any) -> tuple[pd.Index, Array]:
    """As they were given, and as numbers. Dates and durations count days, as in the data."""
    if given is None:
        raise TypeError("Give the times, as in fit.predict_survival(new, [180, 365]).")
    labels = pd.Index(list(given) if pd.api.types.is_list_like(given) else [given], name="time")
    values = read_column("times", pd.Series(labels)).values if len(labels) else None
    if not (isinstance(values, np.ndarray) and values.dtype == float and np.isfinite(values).all()):
        raise DataError(f"times={given!r} must be one or more finite times, in the units of the response.")
    return labels, values


def _cumulative(model: Model, table: Table, times: Array) -> Array:
    """The baseline's, with a row for each time and a column for each row."""
    baseline, (strata, places) = baseline_of(model), np.unique(follow_up_of(model).stratum(table), return_inverse=True)
    if times.max() > (end := baseline.ends(strata).min()):
        warn(f"Some times are beyond {end:g}, where follow-up ends. They get the survival then, which is too high.")
    return baseline.at(strata, times[:, None])[:, places]


def predict_survival(model: Model, chosen: Model, new: Any, times: Any) -> pd.DataFrame:
    labels, values = read_times(times)

    def survival(table: Table) -> Array:
        return np.exp(-_cumulative(model, table, values) * model.family.mean(chosen.predictor.eta(table)))

    return on_rows(chosen, new, survival, labels, others=follow_up_of(model).variables)


def survival_interval(model: Model, chosen: Model, new: Any, times: Any, level: float) -> pd.DataFrame:
    """The variance of Λ exp(η) is that of the baseline, plus that which the coefficients give it (Tsiatis 1981)."""
    (labels, values), critical, follow_up = read_times(times), critical_value(model, level), follow_up_of(model)
    fitted, solved = at_risk(model), chosen.predictor.solved
    assert solved is not None
    hazards, coordinates, covariance = fitted.hazards, solved.solution.coordinates, solved.working_covariance
    rows, unit = coordinates.extend(model.solved("An interval").spec.rows(fitted.table)), np.exp(-hazards.top)
    event_times, event_strata = (
        each[hazards.sets.events] for each in (rounded(fitted.times.stop), fitted.times.stratum)
    )

    def band(table: Table) -> Array:
        own, strata = coordinates.extend(solved.spec.rows(table)), follow_up.stratum(table)
        eta, variance = solved.eta_and_variance(table)
        cumulative = _cumulative(model, table, values)
        variances = cumulative**2 * variance
        for stratum in np.unique(strata):
            for place, time in enumerate(rounded(values)):
                is_past = (event_strata == stratum) & (event_times <= time)
                # How fast Λ falls with each coefficient.
                slopes = unit * coordinates.gather(rows.transpose_times(hazards.expected(is_past / hazards.sums)))
                moves, alone = covariance @ slopes, unit**2 * (hazards.increments / hazards.sums) @ is_past
                shared = cumulative[place] * own.times(coordinates.raw(moves))
                variances[place] += (strata == stratum) * (alone + slopes @ moves - 2 * shared)
        survival, se = np.exp(-cumulative * np.exp(eta)), np.exp(eta) * np.sqrt(variances.clip(0))
        bounds = survival * np.exp(-critical * se), np.minimum(survival * np.exp(critical * se), 1)
        return np.stack([survival, survival * se, *bounds], axis=1).reshape(-1, table.n)

    wide = on_rows(chosen, new, band, range(len(BAND) * len(values)), others=follow_up.variables)
    if not isinstance(wide, pd.DataFrame):
        raise DataError("survival_interval() takes rows in memory. predict_survival() takes any.")
    index = pd.MultiIndex.from_product([wide.index.to_flat_index(), labels])
    return pd.DataFrame(wide.to_numpy().reshape(-1, len(BAND)), index, list(BAND))


def time_quantiles(model: Model, new: Any, probabilities: Array) -> pd.DataFrame:
    """The first time by which so many have had their event."""
    baseline, follow_up = baseline_of(model), follow_up_of(model)

    def quantiles(table: Table) -> Array:
        needed = -np.log1p(-probabilities)[:, None] * np.exp(-model.predictor.eta(table))
        times = baseline.reached(follow_up.stratum(table), needed)
        return np.where(np.isfinite(times), times, np.nan)

    return on_rows(model, new, quantiles, probabilities.tolist(), others=follow_up.variables)


def draw_times(model: Model, random: np.random.Generator, eta: Array) -> Array:
    """For the fitted rows, each from its start. Infinite if there is no event while the fit can tell."""
    baseline, times = baseline_of(model), follow_up_of(model).times(model.source.sample(len(eta)))
    needed = random.standard_exponential(len(eta)) * np.exp(-eta)
    if times.start is None:
        return baseline.reached(times.stratum, needed)
    drawn = baseline.reached(times.stratum, baseline.at(times.stratum, times.start) + needed)
    return np.where(drawn <= times.stop, drawn, np.inf)
