"""p-values and critical values that hold for a whole family of contrasts.

Tukey's come from the studentised range, and Dunnett's (1955) from the largest of correlated t statistics.
Each is found for all contrasts at once, where SciPy would integrate anew for every one.
"""

from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np
from scipy import special

from gamlite.arrays import Array
from gamlite.inference.estimates import SINGULAR, Estimates

# The chance that the family's largest |t| exceeds each of some values, at these degrees of freedom.
Tail = Callable[[Array, float], Array]

# With so many directions, and bins for their largest coordinate, Dunnett's p-values are within about 3e-4.
_DIRECTIONS, _BINS = 2**14, 512
_MOST_FLOATS = 2**22
# Beyond this range of normal values, the tail is below 1e-22.
_WIDEST_RANGE = 14
# More distinct df than this are rounded down to a few, each within a few per cent.
_MOST_DF = 16


def adjusted(family: Estimates, method: str, level: float, means: int) -> tuple[Array, Array]:
    """Each contrast's critical value and p-value. Tukey's family is all the pairs of so many `means`."""
    critical, pvalues = family.critical(level), family.pvalues
    known = np.flatnonzero(np.isfinite(family.statistics))
    if method == "none" or len(known) < 2:
        return critical, pvalues
    # No family of this size needs more than Bonferroni's.
    count = len(pvalues) if method == "tukey" else len(known)
    widest, most = family.critical(1 - (1 - level) / count), np.minimum(count * pvalues, 1)
    if method == "holm":
        order = known[np.argsort(pvalues[known])]
        most[order] = np.maximum.accumulate(pvalues[order] * np.arange(count, 0, -1)).clip(max=1)
    if method in ("holm", "bonferroni"):
        return widest, most

    tail = _range_tail(means) if method == "tukey" else _largest_tail(family[known])
    dfs = family.df[known]
    if len(np.unique(dfs)) > _MOST_DF:
        dfs = 1.05 ** np.floor(np.log(dfs) / np.log(1.05))
    for df in np.unique(dfs):
        own = known[dfs == df]
        pvalues[own] = np.fmin(np.maximum(tail(np.abs(family.statistics[own]), df), pvalues[own]), most[own])
        # The log of the tail is nearly straight between the two limits.
        trials = np.linspace(critical[own].min(), widest[own].max(), 33)
        critical[own] = np.interp(-np.log(1 - level), -np.log(tail(trials, df)), trials)
    return critical, pvalues


def _range_tail(means: int) -> Tail:
    """P(range > w) = k ∫ φ(z) [Φ(z)^(k-1) - (Φ(z) - Φ(z - w))^(k-1)] dz, averaged over the error's scale."""
    widths, z = np.linspace(1e-9, _WIDEST_RANGE, 1401), np.arange(-7, _WIDEST_RANGE, 0.125)
    below = special.ndtr(z)
    outside = -np.expm1((means - 1) * np.log1p(-special.ndtr(z - widths[:, None]) / below))
    log_tails = np.log(outside @ (means * below ** (means - 1) * np.exp(-(z**2) / 2) * 0.125 / np.sqrt(2 * np.pi)))

    def tail(statistics: Array, df: float) -> Array:
        scales, weights = _scale_nodes(df)
        out = np.zeros(len(statistics))
        for scale, weight in zip(np.sqrt(2) * scales, weights, strict=True):
            out += weight * np.exp(np.interp(statistics * scale, widths, log_tails, right=-np.inf))
        return out

    return tail


def _scale_nodes(df: float) -> tuple[Array, Array]:
    """Even steps in log s, where df s² is chi-squared, far enough out for tails of 1e-16."""
    if np.isinf(df):
        return np.ones(1), np.ones(1)
    logs = np.linspace(-45 / df - 7 / np.sqrt(df), np.log1p(90 / df + 14 / np.sqrt(df)) / 2, 400)
    density = np.exp(df * (logs - np.expm1(2 * logs) / 2))
    return np.exp(logs), density / density.sum()


def _largest_tail(family: Estimates) -> Tail:
    """Given the direction of the errors, the squared length over its rank is F (Genz and Bretz 2002).

    The same directions give the tail of one statistic, which is known, and so correct most of their own error.
    """
    sizes, axes = np.linalg.eigh(family.covariance / family.errors / family.errors[:, None])
    root = (axes * np.sqrt(sizes.clip(0)))[:, sizes > SINGULAR][:, ::-1]
    rank = root.shape[1]
    count = int(np.clip(_MOST_FLOATS // len(root), 1024, _DIRECTIONS))
    bins = (np.abs(root @ _directions(rank, count)) * _BINS).astype(np.intp).clip(max=_BINS - 1)
    of_largest = np.bincount(bins.max(axis=0), minlength=_BINS)
    of_any = np.bincount(bins.ravel(), minlength=_BINS) / len(root)

    def tail(statistics: Array, df: float) -> Array:
        lengths = np.square(statistics[:, None] * _BINS / (np.arange(_BINS) + 0.5))
        beyond = special.chdtrc(rank, lengths) if np.isinf(df) else special.fdtrc(rank, df, lengths / rank)
        return 2 * special.stdtr(df, -statistics) * (beyond @ of_largest) / (beyond @ of_any)

    return tail


@lru_cache(maxsize=2)
def _directions(rank: int, count: int) -> Array:
    """Unit columns from Richtmyer's lattice, which covers the sphere more evenly than random ones do."""
    normal = special.ndtri(np.outer(np.sqrt(_primes(rank)), np.arange(1, count + 1)) % 1)
    return normal / np.linalg.norm(normal, axis=0)


@cache
def _primes(count: int) -> Array:
    is_prime = np.ones(20 * count + 2, bool)
    for factor in range(2, int(len(is_prime) ** 0.5) + 1):
        is_prime[factor**2 :: factor] = False
    return np.flatnonzero(is_prime)[2 : count + 2]
