"""The noise's standard deviation at each level of a wavelet transform, from the median size of its coefficients.

White noise is the same at all levels, and the finest shows it best (Donoho and Johnstone 1994). Correlated noise
rises with the level, and then levels off (Johnstone and Silverman 1997). A signal rises too, and must not be taken
for noise. So a level is judged away from the features that finer levels found, and has its own estimate only while
the levels rise as noise does. The coarser ones take the last such estimate.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from gamlite.arrays import EPSILON, Array

# A median of m sizes has a relative error of about this, over √m.
_MEDIAN_ERROR = 1.17
# With fewer, that error is above 30%, and a rise cannot be judged.
_LEAST_COEFFICIENTS = 16
# More coefficients than this add nothing to a comparison of levels.
_MOST_COMPARED = 2**15
# From one level to the next, noise rises by at most 2, as a random walk does. Only where it was filtered does it
# rise faster, and then steeply.
_STEEP, _GENTLE = 4.0, 2.2
# The rises of AR(1) noise grow a little at first.
_QUICKENING = 1.25
# So many values on one straight line are a blank, or a gap that was filled in.
_LEAST_BLANK = 16


def noise_by_level(y: Array, details: Callable[[int], Array], gains: Array) -> Array:
    """`details` gives a level's coefficients, and `gains` has their sd under white noise of variance 1."""
    n, is_measured = len(y), _measured(y)

    def estimate(level: int, is_used: Array | None, most: int = _MOST_COMPARED) -> tuple[float, float]:
        """The sd and its relative error, from the coefficients at the values that are used."""
        own = details(level)
        step = -(-len(own) // most)
        share, own = 1.0, own[::step]
        if is_used is not None:
            share, own = is_used.mean(), own[is_used[np.arange(len(own)) * n // len(own)]]
        count = min(share * n / 2 ** (level + 1), len(own))
        sd = _median_size(own) / special.ndtri(0.75) / gains[level] if len(own) else np.inf
        return sd, _MEDIAN_ERROR / np.sqrt(count) if count else np.inf

    sds, rise = [estimate(0, is_measured, len(details(0)))[0]], np.inf
    is_quiet = is_measured
    for level in range(1, len(gains)):
        sd, error = estimate(level, is_measured)
        if not sd > sds[-1] * (1 + 2 * error):
            break
        is_feature = np.abs(details(level - 1)) > sds[-1] * gains[level - 1] * np.sqrt(2 * np.log(n))
        is_quiet = ~_near(is_feature, n, 2 ** (level + 2)) & (True if is_quiet is None else is_quiet)
        sd, error = estimate(level, is_quiet)
        most = np.inf if rise > _STEEP else min(_QUICKENING * rise, _GENTLE) * (1 + 2 * error)
        if error > _MEDIAN_ERROR / np.sqrt(_LEAST_COEFFICIENTS) or not 1 + 2 * error < sd / sds[-1] < most:
            break
        rise = sd / sds[-1]
        sds.append(sd)
    # Such noise is no weaker at any coarser level. A steady wave is, beyond its own.
    if len(sds) > 1:
        coarser = [estimate(level, is_measured) for level in range(len(sds), len(gains))]
        ceiling = min((sd * np.exp(3 * error) for sd, error in coarser), default=np.inf)
        if rise > _GENTLE and len(coarser) < 2:
            ceiling = 0.0
        sds = [sds[0], *(sd for sd in sds[1:] if sd <= ceiling)]
    return np.pad(sds, (0, len(gains) - len(sds)), "edge")


def _near(is_feature: Array, n: int, reach: int) -> Array:
    """Which of the n values lie within reach of a flagged coefficient."""
    from scipy.ndimage import maximum_filter1d

    flags = np.zeros(n, bool)
    flags[np.flatnonzero(is_feature) * n // len(is_feature)] = True
    return maximum_filter1d(flags, 2 * reach + 1)


def _measured(y: Array) -> Array | None:
    """Which values lie outside the blanks, in stretches long enough to hold noise. None if that is all, or none."""
    is_straight = np.abs(np.diff(y, 2)) <= 8 * EPSILON * np.abs(y[1:-1])
    if np.count_nonzero(is_straight) < _LEAST_BLANK:
        return None
    is_blank = np.pad(_in_long_runs(is_straight, _LEAST_BLANK), 1, "edge")
    is_measured = _in_long_runs(~is_blank, 2 * _LEAST_BLANK)
    return is_measured if is_blank.any() and is_measured.any() else None


def _in_long_runs(flags: Array, least: int) -> Array:
    lengths = np.diff(np.flatnonzero(np.diff(flags, prepend=~flags[0], append=~flags[-1])))
    return flags & np.repeat(lengths >= least, lengths)


def _median_size(values: Array) -> float:
    # np.median selects at several places at once, which is far slower than at one.
    sizes, middle = np.abs(values), len(values) // 2
    sizes.partition(middle)
    return float(sizes[middle] + sizes[: (len(values) + 1) // 2].max()) / 2
