"""Degrees of freedom for comparing fits, allowing for smoothness that was estimated.

With F the edf matrix, τ1 = tr(2F - F²). τ2 = tr(Vc X'WX), where Vc adds to the covariance the effect of the
uncertainty in ρ = log lam (Wood, Pya and Säfken 2016, *Smoothing parameter and model selection for general
smooth models*, section 4).
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy.linalg import rq

from gamlite.arrays import Array, summing_kernel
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
    # Each row of `shares` is an independent direction of ρ, times its sd, as the share by which each penalty moves.
    penalty = solution.penalty
    shares = (vectors / np.sqrt(values.clip(0) + _RHO_PRIOR)).T @ (dS / np.maximum(penalty, 1e-300))
    moving = np.flatnonzero(dS[:, leading].any(axis=0))
    second = _factor_changes(root[moving] * np.sqrt(penalty[moving, None]), gram, shares[:, moving])
    # The many levels of an eliminated random effect are nearly independent, so their factor is diagonal.
    by_levels = np.square(shares[:, levels] * (penalty * covariance.diagonal())[levels] / 2) @ solution.edf[levels]
    return float(first + second + by_levels.sum())


def _factor_changes(root: Array, gram: Array, shares: Array) -> float:
    """Σ tr(C'GC) over the rows d of `shares`, where C is the upper triangle of R' diag(d) R with its diagonal halved.

    Column c of C uses R's columns up to c. So the sum is that over c, a and b of (D'D)[a, b] R[a, c] R[b, c] times
    (RGR')[a, b] for those columns alone. That is a running sum, and the time does not grow with the directions.
    """
    columns, crossed = np.ascontiguousarray(root.T), np.tril(gram, -1) @ root.T
    # R is nearly triangular, and each row's leading zeros add nothing.
    starts = (root != 0).argmax(axis=1)
    return _running_sums(columns, crossed, gram.diagonal().copy(), shares.T @ shares, starts, np.zeros(len(root)))


@summing_kernel
def _running_sums(columns: Array, crossed: Array, diagonal: Array, weights: Array, starts: Array, sums: Array) -> float:
    """`crossed[c]` is R times column c of G, both cut before c. `sums` is room for a row of RGR'."""
    total = 0.0
    for a in range(len(weights)):
        # A pair of rows stands for its mirror image too.
        for b in range(a + 1):
            sums[b], weights[a, b] = 0.0, weights[a, b] * (1 if b == a else 2)
        for c in range(starts[a], len(columns)):
            own, own_crossed, part = columns[c, a], crossed[c, a], 0.0
            square = own * diagonal[c]
            for b in range(a + 1):
                cross = own * crossed[c, b] + own_crossed * columns[c, b]
                part += weights[a, b] * columns[c, b] * (sums[b] + cross / 2 + square * columns[c, b] / 4)
                sums[b] += cross + square * columns[c, b]
            total += own * part
    return total
