"""The residuals in time order: their autocorrelation, and new errors that have the fitted one."""

import numpy as np

from gamlite.arrays import Array, kernel
from gamlite.data.table import Table
from gamlite.inference.residuals import residuals_of
from gamlite.linalg.dense import row_squares
from gamlite.results.model import Model
from gamlite.runtime import total
from gamlite.terms.series import AR1, Series, time_order


def _series(model: Model) -> Series:
    errors = model.autocorrelation
    return Series.of(errors.given if errors else AR1(), model.source)


def autocorrelations(model: Model, lags: int) -> Array:
    """By lag in rows of one series, from 1: of the Pearson residuals, and of what the fitted AR(1) leaves of them."""
    series, rho = _series(model), model.autocorrelation.rho if model.autocorrelation else 0.0

    def residuals(table: Table) -> tuple[Array, Array]:
        before, gaps = series.previous(table)
        own, phi = residuals_of(model, table, "pearson"), series.correlations(gaps, rho)
        earlier = residuals_of(model, before, "pearson") if rho else own
        return np.array([own, (own - phi * earlier) / np.sqrt(1 - phi**2)]), gaps

    # Outside least squares their mean need not be zero, and it would look like a correlation at every lag.
    means = total(series.source.map(lambda table: residuals(table)[0].sum(axis=1))) / series.source.summary.n

    def products(table: Table) -> Array:
        both, gaps = residuals(table)
        both, runs = both - means[:, None], np.isinf(gaps).cumsum()
        # The few pairs that straddle two chunks are left out.
        lagged = (both[:, lag:] * both[:, :-lag] @ (runs[lag:] == runs[:-lag]) for lag in range(1, lags + 1))
        return np.array([row_squares(both), *lagged])

    sums = total(series.source.map(products))
    return (sums[1:] / sums[0]).T


def correlated(model: Model, noise: Array) -> Array:
    """Errors of unit variance with the fit's correlation, from independent ones that have a column for each row."""
    if model.autocorrelation is None:
        return noise
    series, order = _series(model), time_order(model.autocorrelation.given, model.source)
    gaps = np.concatenate(list(series.source.map(lambda table: series.previous(table)[1])))
    ordered = np.ascontiguousarray(noise[:, order])
    _autoregress(series.correlations(gaps, model.autocorrelation.rho), ordered)
    noise[:, order] = ordered
    return noise


@kernel
def _autoregress(phi: Array, values: Array) -> None:
    for own in values:
        for i in range(1, len(phi)):
            own[i] = phi[i] * own[i - 1] + np.sqrt(1 - phi[i] ** 2) * own[i]
