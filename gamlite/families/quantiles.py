"""Quantiles of a new response, by searching its distribution function."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gamlite.arrays import Array
from gamlite.families.base import Family

# Even steps, as a count's distribution can be far narrower than the effect's, and Gauss's nodes then too coarse.
_NODES = np.linspace(-5, 5, 101)


def quantile(family: Family, probability: float, mu: Array, weights: Array, dispersion: Array) -> Array:
    """The least y with P(Y <= y) >= probability."""
    return _of_mixture(family, probability, mu[None], np.ones((1, len(mu))), weights, dispersion)


def quantile_with_effect(
    family: Family, probability: float, eta: Array, sd: Array, weights: Array, dispersion: Array
) -> Array:
    """The same, where the linear predictor is normal about `eta`. Means outside the family's range are left out."""
    means = family.mean(eta + sd * _NODES[:, None])
    is_valid = np.isfinite(means) & family.allows(means.ravel()).reshape(means.shape)
    shares = is_valid * np.exp(-(_NODES[:, None] ** 2) / 2)
    means = np.where(is_valid, means, family.mean(eta))
    return _of_mixture(family, probability, means, shares / shares.sum(axis=0), weights, dispersion)


def _of_mixture(
    family: Family, probability: float, means: Array, shares: Array, weights: Array, dispersion: Array
) -> Array:
    """Each row's distribution is a mixture: column i of `means` and `shares` has its parts."""

    def excess(y: Array, rows: Array) -> Array:
        parts = (family.distribution(y, mu[rows], weights[rows], dispersion[rows]) for mu in means)
        return np.sum(shares[:, rows] * np.array(list(parts)), axis=0) - probability

    lows, highs = np.swapaxes([family.quantile_bounds(probability, mu, weights, dispersion) for mu in means], 0, 1)
    low, high = np.maximum(lows.min(axis=0), family.range[0]), highs.max(axis=0)
    is_certain = high - low <= 1e-11 * np.abs(high)
    out = np.where(is_certain, (low + high) / 2, np.nan)
    valid = np.flatnonzero(np.isfinite(high) & (means.min(axis=0) > family.range[0]) & ~is_certain)
    if len(valid):
        search = partial(_count, weights[valid]) if family.is_discrete else _amount
        out[valid] = search(excess, low[valid], high[valid], valid)
    return np.minimum(out, family.range[1])


def _count(weights: Array, excess: Callable[[Array, Array], Array], low: Array, high: Array, rows: Array) -> Array:
    """Bisection on the count, y times the weight."""
    below, above = np.ceil(low * weights) - 2, np.ceil(high * weights) + 1
    while len(open_ := np.flatnonzero(above - below > np.maximum(1, 1e-12 * above))):
        middle = (below[open_] + above[open_]) // 2
        reached = excess(middle / weights[open_], rows[open_]) >= 0
        above[open_[reached]], below[open_[~reached]] = middle[reached], middle[~reached]
    return above / weights


def _amount(excess: Callable[[Array, Array], Array], low: Array, high: Array, rows: Array) -> Array:
    from scipy.optimize.elementwise import find_root

    def at(y: Array, rows: Array) -> Array:
        return excess(y, rows.astype(int))

    found = find_root(at, (low, high), args=(rows,), tolerances={"xrtol": 1e-9, "fatol": 1e-11})
    # A mass at zero may hold the quantile already.
    return np.where(excess(low, rows) >= 0, low, found.x)
