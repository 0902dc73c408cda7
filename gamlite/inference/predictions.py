"""Per-row results, for the fitted rows or for new ones."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from gamlite.arrays import Array
from gamlite.data.containers import as_frame
from gamlite.data.frames import read_rows
from gamlite.data.outside import in_use, open_store
from gamlite.data.store import check_room
from gamlite.data.streamed import Streamed
from gamlite.data.table import ColumnType, Table
from gamlite.errors import check_choice, check_level
from gamlite.families.base import Family
from gamlite.families.quantiles import quantile, quantile_with_effect
from gamlite.inference.smoothing_bias import bias_adjusted
from gamlite.results.model import Model
from gamlite.results.predictor import Predictor, TermPredictor
from gamlite.results.satterthwaite import combination_df
from gamlite.runtime import ordered_map, warn
from gamlite.settings import check_memory
from gamlite.terms.base import Basis

BAND = ("fit", "se", "lower", "upper")
SCALES = ("response", "link")


def on_rows(
    model: Model,
    new: Any,
    function: Callable[[Table], Array],
    columns: Sequence[str] | None = None,
    weights: Any = None,
) -> Any:
    """A Series of the function's values; or a frame, if it gives a row of them for each of `columns`.

    A new row with a missing input gets NaN. For a Dask frame the result is a lazy Dask one.
    """
    if new is None:
        if isinstance(model.source, Streamed):
            check_room(model.source.summary.n, 1 if columns is None else len(columns))
        _check_size(model.source.summary.n, columns)
        return _labelled(model.by_row(function), model.source.index(), columns)
    predictor = model.predictor
    rows = _NewRows(function, columns, predictor.variables, weights, model.source.summary.types, predictor.chunk_rows)
    if (store := open_store(new)) is not None:
        predictor.refuse_partial_rows("A prediction for Parquet or Dask data")
        return in_use(store, predictor.variables, weights).apply(rows.on_piece, rows.empty())
    frame = as_frame(new, [*predictor.variables, weights] if isinstance(weights, str) else predictor.variables)
    _check_size(len(frame), columns)
    return rows.on_frame(frame, ordered_map)


@dataclass(frozen=True, eq=False)
class _NewRows:
    """A function of clean rows, made to take a user's frame. `types` are those that the fit met."""

    function: Callable[[Table], Array]
    columns: Sequence[str] | None
    variables: tuple[str, ...]
    weights: Any
    types: dict[str, ColumnType]
    chunk_rows: int

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.columns is None else (len(self.columns),)

    def empty(self) -> Any:
        return _labelled(np.empty((*self.shape, 0)), pd.RangeIndex(0), self.columns)

    def on_piece(self, frame: pd.DataFrame) -> Any:
        """Without threads, as the pieces already have them."""
        return self.on_frame(frame, map)

    def on_frame(self, frame: pd.DataFrame, map_: Callable[..., Iterator[Array]]) -> Any:
        rows = read_rows(frame, self.variables, self.weights, self.types)
        values, done = np.empty((*self.shape, rows.table.n)), 0
        for part in map_(self.function, rows.table.chunks(self.chunk_rows) if rows.table.n else []):
            values[..., done : done + part.shape[-1]] = part
            done += part.shape[-1]
        if rows.kept is not None:
            values, found = np.full((*self.shape, len(frame)), np.nan), values
            values[..., rows.kept] = found
        return _labelled(values, frame.index, self.columns)


def _labelled(values: Array, index: pd.Index, columns: Sequence[str] | None) -> Any:
    if columns is None:
        return pd.Series(values, index, copy=False)
    return pd.DataFrame(values.T, index, list(columns), copy=False)


def _check_size(n: int, columns: Sequence[str] | None) -> None:
    if columns is not None and len(columns) > len(BAND):
        check_memory(
            2 * n * len(columns), f"A table of {n:,} rows and {len(columns):,} columns", "Ask for fewer rows at a time"
        )


def critical_value(model: Model, level: float) -> float:
    """t where the dispersion is estimated or the rows are clustered, and else normal."""
    check_level(level)
    return float(-special.stdtrit(model.test_df, (1 - level) / 2))


def two_sided(model: Model, statistics: Array) -> Array:
    """The p-values of the first coefficients."""
    return 2 * special.stdtr(model.coefficient_df[: len(statistics)], -np.abs(statistics))


def predict(model: Model, new: Any, scale: str) -> pd.Series:
    check_choice("scale", scale, SCALES)
    eta, family = model.predictor.eta, model.family
    return on_rows(model, new, eta if scale == "link" else lambda table: _checked_mean(family, eta(table)))


def _checked_mean(family: Family, eta: Array) -> Array:
    mu = family.mean(eta)
    if not family.is_least_squares and not ((family.allows(mu) & ~np.isnan(mu)) | np.isnan(eta)).all():
        warn(f"The {family.link} link takes some predictions outside the range of a {family.name} mean.")
    return mu


def band(eta: Array, se: Array, critical: float | Array, family: Family | None = None) -> Array:
    """The rows of `BAND`. Given a family, the bounds are mapped back to the response scale."""
    out = np.empty((4, len(eta)))
    out[0], out[1], reach = eta, se, critical * se
    np.subtract(eta, reach, out=out[2])
    np.add(eta, reach, out=out[3])
    if family is None or family.functions.is_identity:
        return out
    link = family.functions
    if link.is_one_sided:
        out[2:] = np.where(out[2:] * eta > 0, out[2:], np.copysign(1e-300, eta))
    out[0], ends = _checked_mean(family, eta), family.mean(out[2:])
    out[1] *= np.abs(link.mu_eta(link.clipped(eta), out[0]))
    out[2], out[3] = np.minimum(*ends), np.maximum(*ends)
    return out


def predict_interval(model: Model, new: Any, kind: str, level: float, scale: str, weights: Any) -> pd.DataFrame:
    check_choice("kind", kind, ("confidence", "prediction"))
    check_choice("scale", scale, SCALES)
    family, predictor, dispersion = model.family, model.predictor, model.dispersion
    critical = critical_value(model, level)
    if weights is not None and (kind == "confidence" or new is None):
        raise ValueError("weights are for the new rows of a prediction interval: pass new and kind='prediction'.")
    if kind == "prediction" and scale == "link" and not family.functions.is_identity:
        raise ValueError("A prediction interval is for a new response, so it has no link scale.")

    is_population = model.has_satterthwaite_df and not any(basis.inputs for basis in _groupings(model))
    wide = predictor
    if model.is_binary and isinstance(predictor, TermPredictor):
        wide = bias_adjusted(predictor, predictor.spec.terms, curves=1)

    def band_by(chosen: Predictor, table: Table) -> Array:
        eta, variance = chosen.eta_and_variance(table)
        own = _population_critical(model, table, level) if is_population else critical
        return band(eta, np.sqrt(dispersion * variance), own, family if scale == "response" else None)

    def confidence(table: Table) -> Array:
        out = band_by(predictor, table)
        if wide is not predictor:
            out[2:] = band_by(wide, table)[2:]
        return out

    if kind == "confidence":
        return on_rows(model, new, confidence, BAND)
    weights_of = _prior_weights(model, new, weights)

    def prediction(table: Table) -> Array:
        out, prior = confidence(table), weights_of(table)
        out[2:] = _prediction_bounds(family, out[0], out[1], prior, dispersion, critical)
        if (unseen := predictor.unseen_variance(table)) is not None:
            rows = np.flatnonzero(unseen)
            eta, variance = predictor.eta_and_variance(table[rows])
            sd = np.sqrt(dispersion * (variance + unseen[rows]))
            out[2:, rows] = _new_group_bounds(family, eta, sd, prior[rows], dispersion, critical)
        return out

    return on_rows(model, new, prediction, BAND, None if isinstance(weights, Real) else weights)


def predict_quantiles(model: Model, new: Any, probabilities: Any, weights: Any) -> pd.DataFrame:
    chosen = np.atleast_1d(probabilities)
    if chosen.dtype.kind not in "fiu" or chosen.ndim != 1 or not len(chosen) or not ((chosen > 0) & (chosen < 1)).all():
        raise ValueError(
            f"probabilities={probabilities!r} must be numbers strictly between 0 and 1, such as [0.1, 0.9]."
        )
    if weights is not None and new is None:
        raise ValueError("weights are for new rows: the fitted ones have their own.")
    family, dispersion, weights_of = model.family, model.dispersion, _prior_weights(model, new, weights)

    def quantiles(table: Table) -> Array:
        eta, prior, spread = model.predictor.eta(table), weights_of(table), np.full(table.n, dispersion)
        mu = _checked_mean(family, eta)
        out = np.array([quantile(family, each, mu, prior, spread) for each in chosen])
        if (unseen := model.predictor.unseen_variance(table)) is not None and len(rows := np.flatnonzero(unseen)):
            given = eta[rows], np.sqrt(dispersion * unseen[rows]), prior[rows], spread[rows]
            out[:, rows] = [_new_group_quantile(family, each, *given) for each in chosen]
        return out

    return on_rows(model, new, quantiles, chosen.tolist(), None if isinstance(weights, Real) else weights)


def _new_group_quantile(
    family: Family, probability: float, eta: Array, sd: Array, weights: Array, dispersion: Array
) -> Array:
    if family.is_least_squares:
        return eta + special.ndtri(probability) * np.sqrt(sd**2 + dispersion / weights)
    return quantile_with_effect(family, probability, eta, sd, weights, dispersion)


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


def _groupings(model: Model) -> list[Basis]:
    return [basis for term in model.solved("An interval").spec.terms for basis in term.bases if basis.is_grouping]


def _population_critical(model: Model, table: Table, level: float) -> Array:
    """With Satterthwaite's df for each row."""
    solution = model.solved("An interval")
    to_raw = solution.coordinates.to_raw.dense()
    rows = solution.coordinates.extend(solution.spec.rows(table)).leading_times(to_raw.T).T
    return -special.stdtrit(combination_df(solution, np.arange(to_raw.shape[1]), rows), (1 - level) / 2)


def _prediction_bounds(
    family: Family, mu: Array, se: Array, weights: Array, dispersion: float, critical: float
) -> Array:
    """Quantiles of the family's own distribution, widened to take in the variance of the estimated mean."""
    if family.is_normal:
        reach = critical * np.sqrt(se**2 + dispersion / weights)
        return np.array([mu - reach, mu + reach])
    widened = family.widened(mu, weights, dispersion, se**2)
    return np.array([quantile(family, special.ndtr(z), mu, weights, widened) for z in (-critical, critical)])


def _new_group_bounds(
    family: Family, eta: Array, sd: Array, weights: Array, dispersion: float, critical: float
) -> Array:
    """A new group's linear predictor is normal about the population's, with this `sd`."""
    if family.is_least_squares:
        return _prediction_bounds(family, eta, sd, weights, dispersion, critical)
    given = eta, sd, weights, np.full(len(eta), dispersion)
    return np.array([quantile_with_effect(family, special.ndtr(z), *given) for z in (-critical, critical)])


def predict_terms(model: Model, new: Any) -> pd.DataFrame:
    predictor = model.additive("predict_terms()")
    terms = predictor.spec.terms

    def contributions(table: Table) -> Array:
        return np.array([predictor.contribution(term, table) for term in terms]).reshape(len(terms), table.n)

    return on_rows(model, new, contributions, [term.label for term in terms])


def model_matrix(model: Model, new: Any) -> pd.DataFrame:
    predictor = model.predictor
    return on_rows(model, new, lambda table: predictor.matrix(table).T, predictor.names)


def residuals_of(model: Model, table: Table, kind: str) -> Array:
    family, observed = model.family, model.response.observe(table)
    eta = family.functions.clipped(model.predictor.eta(table))
    mu = family.mean(eta)
    residual, variance, deviance = family.moments(observed.y, eta, mu)
    if kind == "pearson":
        return residual * np.sqrt(observed.full_weights() / variance)
    if kind == "deviance":
        return np.sign(residual) * np.sqrt(observed.full_weights() * np.maximum(deviance, 0))
    return residual / family.functions.mu_eta(eta, mu) if kind == "working" else residual


def residuals(model: Model, kind: str) -> pd.Series:
    check_choice("kind", kind, ("deviance", "pearson", "response", "working"))
    return on_rows(model, None, lambda table: residuals_of(model, table, kind))


def leverages_of(model: Model, table: Table) -> Array:
    model.refuse_correlated("A leverage")
    y, weights = model.response.observe(table)
    return model.predictor.leverages(table, model.family.working(y, model.predictor.eta(table), weights).weight)
