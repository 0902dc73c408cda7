"""Per-row results, for the fitted rows or for new ones."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from gamlite.arrays import EPSILON, Array
from gamlite.data.containers import as_frame
from gamlite.data.frames import read_rows
from gamlite.data.outside import in_use, open_store
from gamlite.data.store import check_room
from gamlite.data.streamed import Streamed
from gamlite.data.table import ColumnType, Table
from gamlite.errors import check_choice, check_level
from gamlite.families.base import Family
from gamlite.families.links import Link
from gamlite.families.several import Outcome
from gamlite.inference.smoothing_bias import bias_adjusted
from gamlite.results.model import Model
from gamlite.results.parts import outcome_of, part_models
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
    columns: Sequence[Any] | None = None,
    weights: Any = None,
    others: Sequence[str] = (),
) -> Any:
    """A Series of the function's values; or a frame, if it gives a row of them for each of `columns`.

    A new row with a missing input gets NaN. For a Dask frame the result is a lazy Dask one. `others` are columns that
    the function needs beside the predictors.
    """
    if new is None:
        if isinstance(model.source, Streamed):
            check_room(model.source.summary.n, 1 if columns is None else len(columns))
        _check_size(model.source.summary.n, columns)
        return _labelled(model.by_row(function), model.source.index(), columns)
    predictor = model.predictor
    names = tuple(dict.fromkeys([*predictor.variables, *others]))
    rows = _NewRows(function, columns, names, weights, model.source.summary.types, predictor.chunk_rows)
    if (store := open_store(new)) is not None:
        predictor.refuse_partial_rows("A prediction for Parquet or Dask data")
        return in_use(store, names, weights).apply(rows.on_piece, rows.empty())
    frame = as_frame(new, [*names, weights] if isinstance(weights, str) else names)
    _check_size(len(frame), columns)
    return rows.on_frame(frame, ordered_map)


@dataclass(frozen=True, eq=False)
class _NewRows:
    """A function of clean rows, made to take a user's frame. `types` are those that the fit met."""

    function: Callable[[Table], Array]
    columns: Sequence[Any] | None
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


def _labelled(values: Array, index: pd.Index, columns: Sequence[Any] | None) -> Any:
    if columns is None:
        return pd.Series(values, index, copy=False)
    return pd.DataFrame(values.T, index, columns if isinstance(columns, pd.Index) else list(columns), copy=False)


def _check_size(n: int, columns: Sequence[Any] | None) -> None:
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


def predict(model: Model, new: Any, scale: str) -> Any:
    check_choice("scale", scale, SCALES)
    eta, family = model.predictor.eta, model.family
    if outcome := outcome_of(model, scale):
        if not outcome.labels:
            return on_rows(model, new, lambda table: outcome.values(eta(table))[0])
        return on_rows(model, new, lambda table: outcome.values(eta(table)), outcome.labels)
    return on_rows(model, new, eta if scale == "link" else lambda table: checked_mean(family, eta(table)))


def checked_mean(family: Family, eta: Array) -> Array:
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
    out[0], ends = checked_mean(family, eta), family.mean(out[2:])
    out[1] *= np.abs(link.mu_eta(link.clipped(eta), out[0]))
    out[2], out[3] = np.minimum(*ends), np.maximum(*ends)
    return out


def confidence_band(model: Model, level: float, scale: str) -> Callable[[Table], Array]:
    """A function that gives the rows of `BAND`; where an outcome has levels, each for every level."""
    family, predictor, dispersion = model.family, model.predictor, model.dispersion
    critical = critical_value(model, level)
    if outcome := outcome_of(model, scale):
        return partial(_outcome_band, predictor, outcome, critical)
    is_population = model.has_satterthwaite_df and not any(basis.inputs for basis in _groupings(model))
    wide = predictor
    # A row says as little of a quantile as a single trial does of a probability.
    if (model.is_binary or model.is_sandwiched) and isinstance(predictor, TermPredictor):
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

    return confidence


def _outcome_band(predictor: Predictor, outcome: Outcome, critical: float, table: Table) -> Array:
    eta, covariances = predictor.eta_and_variance(table)
    slopes = outcome.slopes(eta)
    variances = np.einsum("ljn,ljn->ln", np.einsum("ljn,jkn->lkn", slopes, covariances), slopes).clip(0)
    return band_through(outcome.link, outcome.values(eta), np.sqrt(variances), critical).reshape(-1, table.n)


def band_through(link: Link, values: Array, se: Array, critical: float | Array) -> Array:
    """The rows of `BAND` for values and their errors, with bounds that are even on the scale of a link."""
    eta = link.clipped(link.link(np.minimum(values, 1 - EPSILON) if link.is_probability else values))
    reach = critical * se / link.mu_eta(eta, link.mean(eta))
    return np.array([values, se, *(link.mean(link.clipped(end)) for end in (eta - reach, eta + reach))])


def predict_band(model: Model, new: Any, level: float, scale: str) -> pd.DataFrame:
    labels = outcome.labels if (outcome := outcome_of(model, scale)) else ()
    columns = pd.MultiIndex.from_product([BAND, labels]) if labels else BAND
    return on_rows(model, new, confidence_band(model, level, scale), columns)


def _groupings(model: Model) -> list[Basis]:
    return [basis for term in model.solved("An interval").spec.terms for basis in term.bases if basis.is_grouping]


def _population_critical(model: Model, table: Table, level: float) -> Array:
    """With Satterthwaite's df for each row."""
    solution = model.solved("An interval")
    to_raw = solution.coordinates.to_raw.dense()
    rows = solution.coordinates.extend(solution.spec.rows(table)).leading_times(to_raw.T).T
    return -special.stdtrit(combination_df(solution, np.arange(to_raw.shape[1]), rows), (1 - level) / 2)


def predict_terms(model: Model, new: Any) -> pd.DataFrame:
    predictors = [part.additive("predict_terms()") for part in part_models(model).values()]
    terms = [(predictor, term) for predictor in predictors for term in predictor.spec.terms]

    def contributions(table: Table) -> Array:
        return np.array([predictor.contribution(term, table) for predictor, term in terms]).reshape(len(terms), table.n)

    return on_rows(model, new, contributions, [predictor.solved_term(term).label for predictor, term in terms])


def model_matrix(model: Model, new: Any) -> pd.DataFrame:
    predictor = model.predictor
    return on_rows(model, new, lambda table: predictor.matrix(table).T[model.shown], model.coefficient_index)
