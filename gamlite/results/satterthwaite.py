"""Denominator degrees of freedom beside random effects (Satterthwaite 1946; Giesbrecht and Burns 1985).

An estimated variance v has about 2 / Var(log v) degrees of freedom. Here v depends on the dispersion and on
ρ = log lam of each random effect, whose covariance is the inverse of REML's Hessian.
"""

import numpy as np

from gamlite.arrays import Array
from gamlite.results.solution import Solution

# A variance at zero has a flat criterion and no effect on v. This keeps their ratio at zero.
_LEAST_CURVATURE = 1e-6


def random_penalties(solution: Solution) -> Array:
    """The penalties of the random effects whose variances REML estimated."""
    is_random = np.zeros(len(solution.lam), bool)
    for (term, _, _), rows in zip(solution.spec.smooths(), solution.spec.penalty_rows.values(), strict=True):
        is_random[rows] = term.is_random and solution.rho_hessian is not None
    return np.flatnonzero(is_random & solution.penalties.is_estimated)


def satterthwaite_df(solution: Solution, gradients: Array) -> Array:
    """Each row of `gradients` has the derivatives of one log(v / dispersion) in the ρ of `random_penalties`."""
    assert solution.rho_hessian is not None and solution.reml_dispersion is not None
    own = random_penalties(solution)
    by_penalty = solution.lam * (solution.penalties.eigenvalues @ solution.coefficients**2)
    penalised_deviance = solution.deviance + by_penalty.sum()
    gradients = gradients + by_penalty[own] / penalised_deviance
    places = np.flatnonzero(solution.penalties.is_estimated).searchsorted(own)
    curvatures, axes = np.linalg.eigh(solution.rho_hessian[np.ix_(places, places)])
    through_rho = np.square(gradients @ axes) @ (1 / np.maximum(np.abs(curvatures), _LEAST_CURVATURE))
    return 2 / (2 * solution.reml_dispersion / penalised_deviance + through_rho)


def coefficient_df(solution: Solution, count: int) -> Array:
    """For each of the first `count` coefficients of the model matrix."""
    own, rows = random_penalties(solution), np.zeros((count, solution.coordinates.size))
    used, rows[:, used] = solution.coordinates.to_user.rows(slice(0, count))
    moves = (solution.covariance @ rows.T).T
    shrinkage = moves**2 @ (solution.lam[own, None] * solution.penalties.eigenvalues[own]).T
    return satterthwaite_df(solution, -shrinkage / np.einsum("ij,ij->i", rows, moves)[:, None])
