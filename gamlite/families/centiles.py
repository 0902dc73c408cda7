"""Quantiles of a new response, by searching its distribution function."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from gamlite.arrays import Array
from gamlite.families.base import Conditional

# Even steps, as a count's distribution can be far narrower than the effect's, and Gauss's nodes then too coarse.
_NODES = np.linspace(-5, 5, 101)


def quantile(given: Conditional, probability: float, weights: Array) -> Array:
    """The least y with P(Y <= y) >= probability."""
    return _of_mixture([given], np.ones((1, len(weights))), probability, weights)


def quantile_with_effect(at: Callable[[Array], Conditional], probability: float, sd: Array, weights: Array) -> Array:
    """The same, where the mean's linear predictor has a normal error. `at` gives the distribution for each error.

    Means outside the family's range are left out.
    """
    nodes, centre = [at(sd * node) for node in _NODES], at(0 * sd)
    is_valid = np.array([np.isfinite(node.mu) & node.family.allows(node.mu) for node in nodes])
    shares = is_valid * np.exp(-(_NODES[:, None] ** 2) / 2)
    nodes = [node._replace(mu=np.where(own, node.mu, centre.mu)) for node, own in zip(nodes, is_valid, strict=True)]
    return _of_mixture(nodes, shares / shares.sum(axis=0), probability, weights)


def _of_mixture(nodes: Sequence[Conditional], shares: Array, probability: float, weights: Array) -> Array:
    """Each row's distribution is a mixture of the nodes', whose chance of an excess zero is the same."""
    family, zero = nodes[0].family, nodes[0].zero
    wanted = np.full(len(weights), probability) if zero is None else (probability - zero) / (1 - zero)
    is_zero, wanted = wanted <= 0, np.where(wanted <= 0, 0.5, wanted)

    def excess(y: Array, rows: Array) -> Array:
        parts = [family.distribution(y, node.mu[rows], weights[rows], node.dispersion[rows]) for node in nodes]
        return np.sum(shares[:, rows] * np.array(parts), axis=0) - wanted[rows]

    lows, highs = np.swapaxes([family.quantile_bounds(wanted, n.mu, weights, n.dispersion) for n in nodes], 0, 1)
    low, high = np.maximum(lows.min(axis=0), family.range[0]), highs.max(axis=0)
    is_certain = high - low <= 1e-11 * np.abs(high)
    out = np.where(is_certain, (low + high) / 2, np.nan)
    valid = np.flatnonzero(
        np.isfinite(high) & (np.min([node.mu for node in nodes], axis=0) > family.range[0]) & ~is_certain
    )
    if len(valid):
        search = partial(_count, weights[valid]) if family.is_discrete else _amount
        out[valid] = search(excess, low[valid], high[valid], valid)
    return np.where(is_zero, 0.0, np.minimum(out, family.range[1]))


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
