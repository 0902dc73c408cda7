"""Quantiles of a family's distribution, by searching its distribution function."""

import numpy as np

from gamlite.arrays import Array
from gamlite.families.base import Family
from gamlite.families.binomial import Binomial


def quantile(family: Family, probability: float, mu: Array, weights: Array, dispersion: Array) -> Array:
    """The least y with P(Y <= y) >= probability, for families whose range starts at zero."""
    # Cantelli's inequality brackets any distribution's quantile.
    sd = np.sqrt(dispersion * family.variance(mu) / weights)
    low = np.maximum(mu - sd * np.sqrt(1 / probability - 1), 0)
    high = mu + sd * np.sqrt(probability / (1 - probability))
    is_certain = sd <= 1e-12 * mu
    out = np.where(is_certain, mu, np.nan)
    valid = np.flatnonzero(np.isfinite(high) & (mu > 0) & ~is_certain)
    if len(valid):
        search = _count if family.is_discrete else _amount
        out[valid] = search(family, probability, *(v[valid] for v in (low, high, mu, weights, dispersion)))
    return np.minimum(out, 1) if isinstance(family, Binomial) else out


def _count(
    family: Family, probability: float, low: Array, high: Array, mu: Array, weights: Array, dispersion: Array
) -> Array:
    """Bisection on the count, y times the weight."""
    below, above = np.ceil(low * weights) - 2, np.ceil(high * weights) + 1
    while len(open_ := np.flatnonzero(above - below > np.maximum(1, 1e-12 * above))):
        middle = (below[open_] + above[open_]) // 2
        reached = (
            family.distribution(middle / weights[open_], mu[open_], weights[open_], dispersion[open_]) >= probability
        )
        above[open_[reached]], below[open_[~reached]] = middle[reached], middle[~reached]
    return above / weights


def _amount(family: Family, probability: float, low: Array, high: Array, *given: Array) -> Array:
    from scipy.optimize.elementwise import find_root

    def excess(y: Array, mu: Array, weights: Array, dispersion: Array) -> Array:
        return family.distribution(y, mu, weights, dispersion) - probability

    found = find_root(excess, (low, high), args=given, tolerances={"xrtol": 1e-9, "fatol": 1e-11})
    # A mass at zero may hold the quantile already.
    return np.where(excess(low, *given) >= 0, low, found.x)
