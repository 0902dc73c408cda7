"""Classical backfitting of basis terms: each smooth in turn is fitted to the partial residuals of the rest.

Everything unpenalised is one block, as in Buja, Hastie and Tibshirani's (1989) modified algorithm. The sweeps run
on X'WX, and GMRES combines them, so that correlated covariates take tens of sweeps and not thousands.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from gamlite.arrays import Array
from gamlite.engine.solution import Solution
from gamlite.errors import FormulaError
from gamlite.runtime import warn

MOST_SWEEPS = 500


def by_sweeps(solution: Solution) -> Solution:
    """Solve the final working model again from a constant, at the weights and lam that were found."""
    from scipy.sparse.linalg import LinearOperator, gmres

    spec, size = solution.spec, len(solution.coefficients)
    if any(smooth.constraints is not None for _, smooth, _ in spec.smooths()):
        raise FormulaError("Sweeps cannot keep a shape constraint. Use solver='auto'.")
    scales = np.sqrt(solution.gram.diagonal() + solution.penalty)
    matrix = (solution.gram.head + np.diag(solution.penalty)) / scales / scales[:, None]
    curved = [np.r_[solution.coordinates.within(columns)] for _, _, columns in spec.smooths()]
    blocks = [np.flatnonzero(~solution.is_curved), *(block[solution.is_curved[block]] for block in curved)]
    factors = [(block, cho_factor(matrix[np.ix_(block, block)]), matrix[:, block]) for block in blocks if len(block)]

    def sweep(scores: Array) -> Array:
        step = np.zeros(size)
        for block, factor, columns in factors:
            step[block] = cho_solve(factor, scores[block])
            scores = scores - columns @ step[block]
        return step

    start = solution.coefficients * (np.arange(size) < spec.intercept)
    scores = (solution.gram @ (solution.coefficients - start) + solution.score) / scales
    swept = LinearOperator((size, size), lambda step: sweep(matrix @ step), dtype=float)
    step, failed = gmres(swept, sweep(scores), rtol=1e-11, restart=MOST_SWEEPS, maxiter=2)
    if failed:
        warn(f"Backfitting did not converge in {2 * MOST_SWEEPS} sweeps. Use solver='direct'.")
    return replace(solution, coefficients=start + step / scales, converged=solution.converged and not failed)
