"""Is what a curve's basis left in the residuals a finer curve, or is it noise?

A pattern in the residuals does not tell: overdispersion, repeated measures and autocorrelation all leave one.
Their spectrum does. Noise that is correlated from row to row falls no faster than ω⁻², as AR(1) noise does, and a
smooth curve falls as ω⁻⁴. The accounts are compared by Whittle's (1953) likelihood, above the basis's own
frequency. Frequencies count half waves over the data, so k knots reach about frequency k.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from gamlite.arrays import Array

# Twice the log likelihood ratio that shows a finer curve. In simulations, noise of those kinds stayed below it.
_EVIDENCE = 15.0
# Noise is louder than the model allows if it is so by this factor, and at this level in any band.
_LOUD, _SIGNIFICANT = 1.2, 1e-2
# Gaussian noise has a kurtosis of 3. A bump or a step has far more.
_LOCAL_KURTOSIS = 5.0
# A steady wave has more than this share of the slow power in a few neighbouring ordinates.
_WAVE_SHARE, _WAVE_WIDTH = 0.6, 5
# The grids of the search: AR(1) correlations, and white noise beside them.
_CORRELATIONS = np.array([-0.5, 0, 0.15, 0.3, 0.45, 0.6, 0.7, 0.8, 0.86, 0.9, 0.94, 0.97, 0.99])
_WHITE = np.append(0, np.geomspace(0.1, 1000, 14))
_BANDS, _CROSSINGS = 40, 30


class Spectrum(NamedTuple):
    """The periodogram's mean `power` in bands of rising `frequency`, each of so many `counts` of ordinates.

    Independent rows with the model's variance have a power of 1. `cosines` is the transform of each curve's bins.
    """

    frequency: Array
    power: Array
    counts: Array
    cosines: Array

    @classmethod
    def of(cls, scores: Array, weights: Array, knots: int) -> "Spectrum":
        """From the sums of scores and of weights, at unit dispersion, with a row of ordered bins for each curve."""
        from scipy.fft import dct

        bins = scores.shape[1]
        # The smooth sees weights at its own resolution. Finer ones that are not inverse variances add to the noise.
        starts, lengths, edges = _stretches_and_bands(knots, bins)
        local = np.repeat(np.add.reduceat(weights, starts, axis=1) / lengths, lengths, axis=1)
        cosines = dct(np.divide(scores, np.sqrt(local), out=np.zeros(scores.shape), where=local > 0), norm="ortho")
        counts = (edges[1:] - edges[:-1]) * np.count_nonzero(local) / bins
        power = np.add.reduceat(np.square(cosines).sum(axis=0), edges[:-1]) / counts if len(counts) else counts
        return cls((edges[:-1] + edges[1:] - 1) / 2, power, counts, cosines)

    @property
    def bins(self) -> int:
        return self.cosines.shape[1]

    def is_loud(self) -> bool:
        """Whether some band, from the basis's frequency up, has more power than independent rows would give."""
        counts, sums = self.counts.cumsum(), (self.counts * self.power).cumsum()
        return bool(((sums > _LOUD * counts) & (special.chdtrc(counts, sums) < _SIGNIFICANT)).any())

    def crossing(self) -> float | None:
        """The frequency at which a finer curve sinks below the noise, if there is such a curve."""
        if len(self.counts) < 4 or not self.power.any():
            return None
        crossings = np.geomspace(self.frequency[0], 2 * self.bins, _CROSSINGS)
        noise, at_crossing = self._noise(self.frequency), self._noise(np.minimum(crossings, self.bins))
        curves = at_crossing[:, :, None] * (crossings[:, None] / self.frequency) ** 4
        with_curve = self._deviance(noise[:, None] + curves).min(axis=0)
        crossing, least = crossings[with_curve.argmin()], with_curve.min()
        if self._deviance(noise).min() - least < _EVIDENCE:
            return None
        # Correlated noise that was measured with error has such a spectrum too, but no one place or frequency.
        is_like_noise = self._deviance(noise + _WHITE[:, None, None]).min() - least < _EVIDENCE
        return None if is_like_noise and not self._is_concentrated(crossing) else crossing

    def _noise(self, frequency: Array) -> Array:
        """AR(1) spectra, a row for each correlation."""
        rho = _CORRELATIONS[:, None]
        return 1 / (1 + rho**2 - 2 * rho * np.cos(np.pi * frequency / self.bins))

    def _deviance(self, shapes: Array) -> Array:
        """Whittle's, for spectra along the last axis, each at its best scale."""
        count = self.counts.sum()
        return count * np.log((self.power / shapes) @ self.counts / count) + np.log(shapes) @ self.counts

    def _is_concentrated(self, crossing: float) -> bool:
        """Whether the residuals' slow part lies mostly in a few places, or at one frequency."""
        from scipy.fft import idct

        slow = self.cosines * (np.arange(self.bins) < crossing)
        squares, ordinates = np.square(idct(slow)), np.square(slow).sum(axis=0)
        is_local = np.mean(squares**2) > _LOCAL_KURTOSIS * np.mean(squares) ** 2
        return bool(is_local or np.convolve(ordinates, np.ones(_WAVE_WIDTH)).max() > _WAVE_SHARE * ordinates.sum())


@lru_cache(64)
def _stretches_and_bands(knots: int, bins: int) -> tuple[Array, Array, Array]:
    """The first bin and the length of each knot's stretch, and the edges of the bands of frequency."""
    starts = np.unique(np.arange(knots) * bins // knots)
    edges = np.unique(np.geomspace(min(knots, bins), bins, _BANDS + 1).round().astype(int))
    return starts, np.diff(starts, append=bins), edges
