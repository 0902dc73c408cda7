"""Wavelet shrinkage: the fit is y less the inverse transform of what a threshold removes from each detail.

Both rules are Donoho and Johnstone's (1994, 1995). The average over all shifts of the signal
(Coifman and Donoho 1995) comes from the undecimated transform, whose filters have 2ʲ - 1 gaps at level j.
Beyond its ends the signal is mirrored.
"""

from typing import Any, NamedTuple

import numpy as np

from gamlite.arrays import Array, kernel
from gamlite.signals.wavelet_noise import noise_by_level

# Half the window, in standard deviations, over which the coefficients' density is estimated.
_WINDOW = 0.5
# Values in a block of a convolution: 8 kB, which stays in the first-level cache.
_BLOCK = 1024


class Shrunk(NamedTuple):
    """By level from the finest: the `thresholds`, and how many of the `counts` coefficients were `kept`.

    An average over shifts has fractions of them.
    """

    values: Array
    noise: float
    thresholds: Array
    counts: Array
    kept: Array


def shrink(y: Array, wavelet: Any, levels: int, rule: str | float, mode: str, invariant: bool) -> Shrunk:
    """`wavelet` is PyWavelets' object. `rule` is "universal", "sure" or the threshold itself."""
    n = len(y)
    # The filters' sums are zero to about twelve digits only, which a large offset would bring out.
    centred = y - y.mean()
    transform = _Undecimated(centred, wavelet, levels) if invariant else _Decimated(centred, wavelet, levels)
    gains = _noise_gains(wavelet, levels)
    noise = noise_by_level(y, transform.inner, gains)
    counts = n / 2.0 ** np.arange(1, levels + 1)
    thresholds, kept = np.empty(levels), np.empty(levels)
    for level, details in enumerate(transform.details):
        inner, sd = transform.inner(level), noise[level] * gains[level]
        if rule == "sure" and sd > 0:
            thresholds[level] = sd * sure_threshold(np.abs(inner) / sd, counts[level], n, mode)
        else:
            thresholds[level] = sd * np.sqrt(2 * np.log(n)) if isinstance(rule, str) else rule
        kept[level] = counts[level] * _count_above(inner, thresholds[level]) / len(inner)
        _leave_removed(details, thresholds[level], mode == "soft")
    # Each level holds half as much of the noise's variance as the one before, and the coarsest all the rest.
    variance = np.append(noise, noise[-1]) ** 2 @ np.append(counts, counts[-1]) / n
    return Shrunk(y - transform.inverse(), float(np.sqrt(variance)), thresholds, counts, kept)


def sure_threshold(sizes: Array, count: float, n: int, mode: str) -> float:
    """The threshold of least estimated risk, for sizes in units of the noise, of which `count` are independent.

    Stein's estimate is too noisy where nearly all are noise, and there a universal threshold is used: the level's
    own if soft, and if hard that of all `n` values, since a hard threshold keeps the whole of any noise that passes.
    """
    universal = float(np.sqrt(2 * np.log(max(count, 2) if mode == "soft" else n)))
    # Within two standard errors of pure noise. Donoho and Johnstone's wider limit gives up on levels with jumps.
    if np.mean(sizes**2) - 1 <= 2 * np.sqrt(2 / count):
        return universal
    sizes = np.sort(sizes)
    below = sizes[: sizes.searchsorted(universal, "right")]
    candidates = np.concatenate([[0], below, [universal]])
    removed = sizes.searchsorted(candidates, "right")
    risks = np.append(0, np.cumsum(below**2))[removed] + 2.0 * (len(sizes) - removed)
    if mode == "soft":
        risks += candidates**2 * (len(sizes) - removed)
    else:
        # The jump at a hard threshold adds twice its size, times the density there, to Stein's estimate.
        near = sizes.searchsorted(candidates + _WINDOW) - sizes.searchsorted(candidates - _WINDOW)
        risks += candidates * near / _WINDOW
    return float(candidates[risks.argmin()])


def _noise_gains(wavelet: Any, levels: int) -> Array:
    """The standard deviation of each level's coefficients under white noise of variance 1."""
    if wavelet.orthogonal:
        return np.ones(levels)
    low, high = (np.correlate(taps, taps, "full") for taps in (wavelet.dec_lo, wavelet.dec_hi))
    covariances, gains = np.ones(1), []
    for _ in range(levels):
        of_details = np.convolve(covariances, high)
        gains.append(of_details[len(of_details) // 2])
        covariances = np.convolve(covariances, low)
        covariances = covariances[len(covariances) // 2 % 2 :: 2]
    return np.sqrt(gains)


class _Decimated:
    """`details` run from the finest level. `inner` gives those that belong to the signal and not its mirror."""

    def __init__(self, y: Array, wavelet: Any, levels: int) -> None:
        import pywt

        self._wavelet, self._n, self.details = wavelet, len(y), []
        for _ in range(levels):
            y, details = pywt.dwt(y, wavelet, "symmetric")
            self.details.append(details)

    def inner(self, level: int) -> Array:
        extra = (len(self.details[level]) - -(-self._n >> (level + 1))) // 2
        return self.details[level][extra : len(self.details[level]) - extra]

    def inverse(self) -> Array:
        """Of the details alone."""
        import pywt

        return pywt.waverec([None, *self.details[::-1]], self._wavelet, "symmetric")[: self._n]


class _Undecimated:
    """As `_Decimated`. PyWavelets' `swt` gives the same numbers, but only for lengths that 2ʲ divides."""

    def __init__(self, y: Array, wavelet: Any, levels: int) -> None:
        self._filters, n = np.array(wavelet.filter_bank), len(y)
        # With half the signal mirrored at each end, going round the circle is mirroring for ever.
        margins = np.minimum(padding(wavelet, levels), (n // 2, n - n // 2))
        self._inner = slice(margins[0], margins[0] + n)
        smooth = np.pad(y, margins, "symmetric")
        self.details, spare = np.empty((levels, len(smooth))), np.empty_like(smooth)
        for level, details in enumerate(self.details):
            for taps, out in zip(self._filters[:2], (spare, details), strict=True):
                _convolve(smooth, taps, 2**level, len(taps) // 2, out, False)
            smooth, spare = spare, smooth
        self._buffers = smooth, spare

    def inner(self, level: int) -> Array:
        return self.details[level][self._inner]

    def inverse(self) -> Array:
        (smooth, spare), (low, high) = self._buffers, self._filters[2:] / 2
        smooth[:] = 0
        for level in reversed(range(len(self.details))):
            _convolve(smooth, low, 2**level, len(low) // 2 - 1, spare, False)
            _convolve(self.details[level], high, 2**level, len(high) // 2 - 1, spare, True)
            smooth, spare = spare, smooth
        return smooth[self._inner]


def padding(wavelet: Any, levels: int) -> int:
    """How far a value reaches, through the transform and back."""
    return int((wavelet.dec_len - 1) * (2**levels - 1))


@kernel
def _convolve(x: Array, taps: Array, gap: int, lead: int, out: Array, adds: bool) -> None:
    """out[i] = Σ taps[k] x[i + (lead - k) gap], round the circle, in blocks that stay in cache."""
    n = len(x)
    for start in range(0, n, _BLOCK):
        block = out[start : start + _BLOCK]
        if not adds:
            block[:] = 0
        for k in range(len(taps)):
            tap, first = taps[k], (start + (lead - k) * gap) % n
            source = x[first : first + len(block)]
            for i in range(len(source)):
                block[i] += tap * source[i]
            for i in range(len(source), len(block)):
                block[i] += tap * x[i - len(source)]


@kernel
def _count_above(details: Array, threshold: float) -> int:
    count = 0
    for i in range(len(details)):
        count += abs(details[i]) > threshold
    return count


@kernel
def _leave_removed(details: Array, threshold: float, is_soft: bool) -> None:
    """Overwrite each coefficient with the part that thresholding takes from it."""
    taken = threshold if is_soft else 0.0
    for i in range(len(details)):
        value = details[i]
        details[i] = value if abs(value) <= threshold else np.copysign(taken, value)
