"""Backfitting as a solver of the working model: each smooth in turn is fitted to the partial residuals of the rest.

With PIRLS around it, this is Hastie and Tibshirani's local scoring. Everything unpenalised is one block, as in Buja,
Hastie and Tibshirani's (1989) modified algorithm. The sweeps run on X'WX, and GMRES combines them, so that correlated
covariates take tens of sweeps and not thousands.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from gamlite.arrays import Array
from gamlite.engine.penalties import Penalties, Penalty
from gamlite.linalg.covariance import Covariance
from gamlite.linalg.gram import Gram, Inverted

MOST_SWEEPS = 500


class NotConvergedError(ArithmeticError):
    """The sweeps did not solve a working model."""


def fixed_point(removed: Callable[[Array], Array], first: Array, tolerance: float, most: int) -> Array:
    """Where sweeps come to rest, if one takes x to x - `removed`(x) + `first`. GMRES restarts after `most` of them."""
    from scipy.sparse.linalg import LinearOperator, gmres

    operator = LinearOperator((len(first), len(first)), removed, dtype=float)
    found, failed = gmres(operator, first, rtol=tolerance, restart=most, maxiter=2)
    if failed:
        raise NotConvergedError
    return found


class GaussSeidel:
    """A Factor that solves by sweeps over blocks: the coefficients that the same penalties reach.

    The whole matrix is inverted only on request, for standard errors and for a criterion of smoothness.
    """

    def __init__(self, penalties: Penalties, gram: Gram, penalty: Penalty) -> None:
        self._gram, self._penalty = gram, penalty
        self._scales = np.sqrt(gram.diagonal() + penalty.diagonal)
        whole = gram.block(slice(0, len(self._scales))) + np.diag(penalty.diagonal)
        self._matrix = whole / self._scales / self._scales[:, None]
        patterns, owners = np.unique(penalties.eigenvalues > 0, axis=1, return_inverse=True)
        blocks = [np.flatnonzero(owners.ravel() == block) for block in range(patterns.shape[1])]
        self._blocks = [(own, cho_factor(self._matrix[np.ix_(own, own)]), self._matrix[:, own]) for own in blocks]

    def _sweep(self, scores: Array) -> Array:
        step = np.zeros(len(scores))
        for own, factor, columns in self._blocks:
            step[own] = cho_solve(factor, scores[own], check_finite=False)
            scores = scores - columns @ step[own]
        return step

    def solve(self, right: Array) -> Array:
        # What this tolerance leaves, the next iteration of PIRLS removes.
        first = self._sweep(right / self._scales)
        return fixed_point(lambda step: self._sweep(self._matrix @ step), first, 1e-9, MOST_SWEEPS) / self._scales

    @cached_property
    def _inverted(self) -> Inverted:
        return self._gram.factor(self._penalty.diagonal)

    @property
    def covariance(self) -> Covariance:
        return self._inverted.covariance

    @property
    def log_determinant(self) -> float:
        return self._inverted.log_determinant
