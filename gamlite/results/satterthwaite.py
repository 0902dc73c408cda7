"""Denominator degrees of freedom beside random effects (Satterthwaite 1946; Giesbrecht and Burns 1985).

An estimated variance v has about 2 / Var(log v) degrees of freedom. Here v depends on the dispersion and on the
random effects' parameters: each ρ = log lam, and then any shears. Their covariance is the inverse of REML's Hessian.
"""

import numpy as np

from gamlite.arrays import Array
from gamlite.linalg.dense import row_squares
from gamlite.results.solution import Solution

# A variance at zero has a flat criterion and no effect on v. This keeps their ratio at zero.
_LEAST_CURVATURE = 1e-6


def random_penalties(solution: Solution) -> Array:
    """The penalties of the random effects whose variances REML or ML estimated."""
    is_random = np.zeros(len(solution.lam), bool)
    for term, smooth, _ in solution.spec.smooths():
        is_random[solution.spec.penalty_rows[smooth]] = term.is_random and solution.rho_hessian is not None
    return np.flatnonzero(is_random & solution.penalties.is_estimated)


def penalty_forms(solution: Solution, vectors: Array) -> Array:
    """B' dS B for each of the random effects' parameters, where B has the vectors as columns."""
    penalties, forms = solution.penalties, []
    for place in random_penalties(solution):
        forms.append(vectors.T * (solution.lam[place] * penalties.eigenvalues[place]) @ vectors)
    for block in penalties.correlated:
        by_level = vectors[penalties.columns_of(block)].reshape(block.levels, block.width, -1)
        for i, j in zip(*block.pairs, strict=True):
            cross = by_level[:, i].T @ by_level[:, j]
            forms.append(-solution.lam[block.lam][i] * (cross + cross.T))
    return np.array(forms)


def log_variance_root(solution: Solution, gradients: Array) -> Array:
    """R with RR' the covariance of some log variances, given each one's derivatives at a fixed dispersion.

    Its first column is the dispersion's own share.
    """
    penalised_deviance = solution.deviance + solution.roughness
    own = np.zeros((len(gradients), 1))
    if solution.family.estimates_dispersion:
        assert solution.reml_dispersion is not None
        gradients = gradients + penalty_forms(solution, solution.coefficients[:, None]).ravel() / penalised_deviance
        own += np.sqrt(2 * solution.reml_dispersion / penalised_deviance)
    return np.hstack([own, gradients @ parameter_root(solution)])


def parameter_root(solution: Solution) -> Array:
    """R with RR' the covariance of the random effects' parameters."""
    if solution.rho_hessian is None:
        return np.empty((0, 0))
    estimated = np.flatnonzero(solution.penalties.is_estimated)
    places = np.r_[estimated.searchsorted(random_penalties(solution)), len(estimated) : len(solution.rho_hessian)]
    curvatures, axes = np.linalg.eigh(solution.rho_hessian[np.ix_(places, places)])
    return axes / np.sqrt(np.maximum(np.abs(curvatures), _LEAST_CURVATURE))


def satterthwaite_df(solution: Solution, gradients: Array) -> Array:
    """Each row of `gradients` has the derivatives of one log(v / dispersion) in the random effects' parameters."""
    return 2 / row_squares(log_variance_root(solution, np.atleast_2d(gradients)))


def combination_df(solution: Solution, used: Array, rows: Array) -> Array:
    """For each row's combination of the working coefficients that are `used`."""
    columns = solution.covariance.columns(used)
    slopes = np.einsum("kij,ij->ik", rows @ -penalty_forms(solution, columns), rows)
    variances = np.einsum("ij,ij->i", rows @ columns[used], rows)
    return satterthwaite_df(solution, slopes / np.where(variances > 0, variances, np.inf)[:, None])
