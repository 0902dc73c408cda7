"""Degrees of freedom for comparing fits, allowing for smoothness that was estimated.

With F the edf matrix, τ1 = tr(2F - F²). τ2 = tr(Vc X'WX), where Vc adds to the covariance the effect of the
uncertainty in ρ = log lam (Wood, Pya and Säfken 2016, *Smoothing parameter and model selection for general
smooth models*, section 4).
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy.linalg import rq

from gamlite.linalg.dense import cholesky
from gamlite.results.solution import Solution
from gamlite.terms.base import Term

# The precision of a weak prior on each ρ, which keeps the second-order term finite where lam is infinite.
_RHO_PRIOR = 0.1


class CorrectedDf(NamedTuple):
    """What AIC counts, and what anova counts."""

    aic: float
    anova: float


def corrected_df(
    solution: Solution, dispersion: float, used_df: float, uncounted: Collection[Term] = ()
) -> CorrectedDf:
    """A smooth of fixed df or span counts as it does in the residual df. `uncounted` terms are left out of anova's."""
    gap = 0.0
    used_df -= sum(solution.term_edf[term] for term in uncounted)
    for term, smooth, columns in solution.spec.smooths():
        if smooth.df is None and len(smooth.penalties) and term not in uncounted:
            own = solution.coordinates.within(columns)
            gap += float(solution.reference_df[own].sum() - solution.edf[own].sum())
    correction = 0.0
    if solution.rho_hessian is not None and solution.edf_matrix is None and dispersion > 0:
        correction = min(_correction(solution, dispersion), gap)
    return CorrectedDf(solution.total_edf + correction, used_df + gap + correction)


def _correction(solution: Solution, dispersion: float) -> float:
    """τ2 less the edf."""
    assert solution.rho_hessian is not None
    dS, covariance = solution.penalties.derivatives(solution.lam), solution.covariance
    values, vectors = np.linalg.eigh(solution.rho_hessian[: len(dS), : len(dS)])

    # The coefficients move with ρ.
    dbeta = covariance @ (dS * solution.coefficients).T @ vectors[:, values > 0]
    first = np.sum(np.einsum("ij,ij->j", dbeta, solution.gram @ dbeta) / values[values > 0]) / dispersion

    # So does the Cholesky factor of their covariance, taken in the user's coefficients as mgcv takes it.
    size = solution.coordinates.size - solution.spec.layout.eliminated
    leading, levels = slice(0, size), slice(size, None)
    root = cholesky(covariance.block(leading)[::-1, ::-1])[::-1, ::-1].T
    root = root @ rq(solution.coordinates.to_user @ root, mode="economic")[1].T
    gram = root.T @ solution.gram.block(leading) @ root
    second = 0.0
    for value, direction in zip(values, vectors.T @ dS, strict=True):
        change = np.triu(root.T @ (direction[leading, None] * root))
        change[np.diag_indices(size)] /= 2
        # The many levels of an eliminated random effect are nearly independent, so their factor is diagonal.
        by_levels = np.square(direction[levels] * covariance.diagonal()[levels] / 2) @ solution.edf[levels]
        second += (np.sum(change * (gram @ change)) + by_levels) / (max(value, 0) + _RHO_PRIOR)
    return float(first + second)
