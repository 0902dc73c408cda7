"""Logistic and Poisson losses, for many coefficient vectors at once.

With a canonical link, half the deviance is Σ w (b(η) - yη) plus a constant, where b' is the mean. These paths
evaluate it thousands of times, so it is written here in that short form; reported deviances are the family's.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gamlite.arrays import Array
from gamlite.errors import DataError
from gamlite.paths.folds import ONE_OUTCOME
from gamlite.paths.rows import Sample

# A block of a few dozen columns then fits in a core's cache.
_BLOCK_ROWS = 2048
# BLAS multiplies by this many vectors at once, and takes longer over fewer.
_VECTORS_AT_A_TIME = 4


@dataclass(frozen=True, eq=False)
class CanonicalLoss:
    """`x` starts with the intercept's column, which is zero if there is none. The weights sum to 1."""

    sample: Sample
    x: Array

    @classmethod
    def of(cls, sample: Sample) -> "CanonicalLoss":
        if not np.isfinite(sample.family.functions.link(sample.weights @ sample.y)) or (
            sample.family.is_share and not sample.weights @ (1 - sample.y)
        ):
            raise DataError(f"{ONE_OUTCOME}, or None.")
        return cls(sample, np.vstack([np.full(len(sample.y), float(sample.intercept)), sample.x]))

    @cached_property
    def offset(self) -> Array:
        return np.zeros(len(self.sample.y)) + self.sample.offset

    def start(self) -> Array:
        """Coefficients near those of the intercept alone."""
        sample, start = self.sample, np.zeros(len(self.x))
        if sample.intercept:
            if sample.family.is_share:
                shift = sample.weights @ self.offset
            else:
                top = self.offset.max()
                shift = top + np.log(sample.weights @ np.exp(self.offset - top))
            start[0] = sample.family.functions.link(sample.weights @ sample.y) - shift
        return start

    def cumulant(self, eta: Array) -> tuple[Array, Array]:
        """b(η) and the mean."""
        if not self.sample.family.is_share:
            mean = np.exp(eta)
            return mean, mean
        cumulant = np.log1p(np.exp(-np.abs(eta))) + np.maximum(eta, 0)
        return cumulant, np.exp(eta - cumulant)

    def evaluate(self, x: Array, coefficients: Array) -> tuple[Array, Array, Array]:
        """For each row of coefficients on the columns x: the loss, the score, and the weighted residuals.

        The work is done in the precision of x, and the sums over blocks in double.
        """
        y, weights, offset = (
            own.astype(x.dtype, copy=False) for own in (self.sample.y, self.sample.weights, self.offset)
        )
        count = len(coefficients)
        padded = np.zeros((count + -count % _VECTORS_AT_A_TIME if count > 2 else count, len(x)), x.dtype)
        padded[:count] = coefficients
        losses, scores = np.zeros(len(padded)), np.zeros(padded.shape)
        residuals = np.empty((len(padded), len(y)), x.dtype)
        # Blocks stay in cache from one product to the next.
        for first in range(0, len(y), _BLOCK_ROWS):
            rows = slice(first, first + _BLOCK_ROWS)
            eta = padded @ x[:, rows] + offset[rows]
            cumulant, mean = self.cumulant(eta)
            losses += (cumulant - y[rows] * eta) @ weights[rows]
            np.multiply(y[rows] - mean, weights[rows], out=residuals[:, rows])
            scores += (x[:, rows] @ residuals[:, rows].T).T
        return losses[:count], scores[:count], residuals[:count]

    def working_weights(self, x: Array, coefficients: Array) -> Array:
        eta = coefficients.astype(x.dtype) @ x + self.offset
        return self.sample.family.working(self.sample.y, eta, self.sample.weights).weight

    def half_deviance(self, x: Array, coefficients: Array) -> float:
        sample = self.sample
        return float(sample.family.working(sample.y, coefficients @ x + self.offset, sample.weights).deviance.sum() / 2)

    @cached_property
    def noise(self) -> float:
        """The rounding error of a loss."""
        y = self.sample.y
        return float(1e-14 * self.sample.weights @ (1 + y * (1 + np.abs(np.log(y + 1e-300)))))
