"""The penalty S = Σ lam_j S_j, and its derivatives in ρ = log lam. In working coordinates each S_j is diagonal."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from gamlite.arrays import Array
from gamlite.engine.coordinates import Coordinates
from gamlite.linalg.covariance import Covariance
from gamlite.linalg.dense import add_diagonal, solve
from gamlite.linalg.gram import Gram

# Large enough to leave a straight line, and small enough to square.
HEAVIEST = 1e100
# From a billionth of the least eigenvalue, Newton's steps at least double lam until they are near the root.
_MOST_DF_STEPS = 500


class Penalty(NamedTuple):
    """S at one value of the smoothing parameters. `positive` has the entries of its diagonal that are not zero."""

    lam: Array
    diagonal: Array
    positive: Array

    def __matmul__(self, vector: Array) -> Array:
        return self.diagonal * vector

    def roughness(self, coefficients: Array) -> float:
        """β'Sβ."""
        return float((self.diagonal * coefficients).dot(coefficients))

    @property
    def null_dimension(self) -> int:
        return len(self.diagonal) - len(self.positive)

    @property
    def log_determinant(self) -> float:
        """log|S|₊."""
        return np.add.reduce(np.log(self.positive))

    def edf(self, covariance: Covariance) -> Array:
        """The diagonal of I - VS."""
        return 1 - self.diagonal * covariance.diagonal()

    def determinant_derivatives(self, dS: Array, covariance: Covariance) -> tuple[Array, Array]:
        """The gradient and Hessian in ρ of log|X'WX + S| - log|S|₊, at fixed weights."""
        shares = dS / np.maximum(self.diagonal, 1e-300)
        gradient = dS.dot(covariance.diagonal()) - np.add.reduce(shares, 1)
        return gradient, add_diagonal(shares.dot(shares.T) - covariance.squared_times(dS).dot(dS.T), gradient)


class FixedDf(NamedTuple):
    """The smoothing parameter at `place` must give its own smoother the trace `df` + 1.

    `functions` has the `raw` columns' weights in the constant, the line, and then the curves that have these
    `eigenvalues`.
    """

    place: int
    df: float
    raw: slice
    functions: Array
    eigenvalues: Array

    def lam(self, raw_gram: Array) -> float:
        """The trace is 2 + Σ e / (e + lam), over the eigenvalues e of the curves' X'WX relative to their penalty."""
        gram = self.functions.T @ raw_gram @ self.functions
        curved = gram[2:, 2:] - gram[2:, :2] @ solve(gram[:2, :2], gram[:2, 2:])
        scales = self.eigenvalues**-0.5
        values = np.linalg.eigvalsh(curved * scales * scales[:, None], UPLO="U").clip(0)
        if self.df - 1 >= len(values):
            return 0.0
        if self.df == 1:
            return HEAVIEST
        # The trace is convex and falling in lam, so Newton's method climbs to the root from below.
        lam = values[values > 0][0] * 1e-9
        for _ in range(_MOST_DF_STEPS):
            shares = values / (values + lam)
            step = (shares.sum() - (self.df - 1)) / (shares @ (1 - shares))
            if not step > 1e-11:
                break
            lam *= 1 + step
        return lam


class Correlated(NamedTuple):
    """An eliminated term whose `levels` each have `width` effects with a free covariance, of the eigenvalues 1 / `lam`.

    Its columns begin `start` places after the first eliminated one.
    """

    start: int
    levels: int
    width: int
    lam: slice

    @property
    def pairs(self) -> tuple[Array, Array]:
        """The places below the diagonal."""
        return _pairs(self.width)


@cache
def _pairs(width: int) -> tuple[Array, Array]:
    down, across = np.tril_indices(width, -1)
    return down, across


@dataclass(frozen=True, eq=False)
class Penalties:
    """Row j of `eigenvalues` is the diagonal of S_j. Its lam is estimated, `given`, or follows from a fixed df.

    The last `eliminated` coefficients are those of eliminated terms, and their block of X'WX may be `is_sparse`.
    """

    eigenvalues: Array
    is_estimated: Array
    given: Array
    fixed_df: tuple[FixedDf, ...] = ()
    correlated: tuple[Correlated, ...] = ()
    eliminated: int = 0
    is_sparse: bool = False

    @property
    def shears(self) -> int:
        """The number of correlations."""
        return sum(len(block.pairs[0]) for block in self.correlated)

    def columns_of(self, block: Correlated) -> slice:
        start = self.eigenvalues.shape[1] - self.eliminated + block.start
        return slice(start, start + block.levels * block.width)

    @cached_property
    def is_of_eliminated(self) -> Array:
        """Which smoothing parameters belong to eliminated terms."""
        return np.asarray(self.eigenvalues[:, self.eigenvalues.shape[1] - self.eliminated :].any(axis=1))

    def at(self, lam: Array) -> Penalty:
        diagonal = lam.dot(self.eigenvalues)
        return Penalty(lam, diagonal, diagonal[diagonal > 0])

    def derivatives(self, lam: Array) -> Array:
        """dS: for each estimated ρ, a row with the diagonal of S's derivative."""
        return (lam[:, None] * self.eigenvalues)[self.is_estimated]

    def is_free(self) -> Array:
        """Which coefficients have no penalty."""
        return self.given @ self.eigenvalues == 0

    def restricted(self, coordinates: Coordinates) -> "Penalties":
        if coordinates.size == self.eigenvalues.shape[1]:
            return self
        return replace(self, eigenvalues=self.eigenvalues[:, coordinates.kept])

    def with_fixed_df(self, lam: Array, coordinates: Coordinates, raw_gram: Gram) -> Array:
        """`lam`, with that of each smooth of fixed df set for these weights."""
        lam = lam.copy()
        for fixed in self.fixed_df:
            lam[fixed.place] = fixed.lam(coordinates.raw_block(raw_gram, fixed.raw))
        return lam
