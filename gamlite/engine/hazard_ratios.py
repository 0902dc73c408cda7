"""Solving a partial likelihood, which tells only the ratios of the rows' hazards."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.linalg import eigh

from gamlite.arrays import Array
from gamlite.engine.divergence import Divergence
from gamlite.engine.partial_likelihood import PartialLikelihood, joins_all
from gamlite.engine.problem import Estimate, Problem
from gamlite.engine.rank import Identified
from gamlite.engine.solve import solve
from gamlite.families.likelihood import Likelihood
from gamlite.linalg.gram import BorderedGram, Gram
from gamlite.linalg.maps import LinearMap
from gamlite.linalg.sparse_gram import SparseGram

# What is left of the intercept's column: nothing in any sum, but enough to keep the coordinates of full rank.
_REMNANT = 1e-30
# A direction that has lost all but this share of its first information runs to infinity.
_LEAST_SHARE = 1e-5
# Conjugate gradients take about ten steps to reach this.
_TOLERANCE, _MOST_STEPS = 1e-9, 100


def solve_hazard_ratios(problem: Problem, identified: Identified, is_random: Array) -> tuple[Estimate, Likelihood]:
    """The linear predictor comes out as zero for the average row, whose raw columns that are `is_random` are zero."""
    estimate, likelihood = solve(problem, identified)
    assert isinstance(problem.objective, PartialLikelihood)
    if estimate.determinants is not None:
        # The intercept's information is the events' weight, and is no part of the partial likelihood.
        estimate = replace(estimate, determinants=estimate.determinants - np.log(problem.objective.sets.weights.sum()))
    if estimate.divergence is not None:
        estimate = _diverged(estimate, estimate.divergence.step, problem.objective, identified.initial.model.gram)
    elif not joins_all(problem.objective.batch.rows):
        estimate = _with_exact_leading_covariance(estimate, problem.objective)
    coordinates = estimate.coordinates
    extra, raw_size = coordinates.extra.shape
    means = np.where(is_random, 0, estimate.raw_means)[:raw_size]
    average = coordinates.to_raw.matrix.T @ np.append(coordinates.extra @ means, means)
    to_raw, to_user = _centred(coordinates.to_raw, extra, average), _centred(coordinates.to_user, 0, average)
    return replace(estimate, coordinates=replace(coordinates, to_raw=to_raw, to_user=to_user)), likelihood


def _with_exact_leading_covariance(estimate: Estimate, objective: PartialLikelihood) -> Estimate:
    """Beside very many random effects the information was approximate, and errors from it would be too small.

    Conjugate gradients give the exact columns of V for the other coefficients. X'WX is changed to agree with them.
    """
    from scipy.sparse.linalg import LinearOperator, cg

    gram, penalty = estimate.gram, estimate.penalty
    assert isinstance(gram, BorderedGram | SparseGram)
    size, leading, scales = len(penalty), len(gram.head), np.sqrt(estimate.covariance.diagonal())
    times = objective.information_times(estimate.coordinates, estimate.coefficients)
    exact = LinearOperator((size, size), lambda v: scales * (times(scales * v) + penalty * scales * v), dtype=float)
    near = LinearOperator((size, size), lambda v: estimate.covariance @ (v / scales) / scales, dtype=float)
    scaled = [cg(exact, unit, rtol=_TOLERANCE, maxiter=_MOST_STEPS, M=near)[0] for unit in np.eye(leading, size)]
    columns = np.transpose(scaled)
    precision = np.linalg.inv(columns[:leading])
    # How the effects follow each of the other coefficients.
    following = scales[:, None] * (columns @ precision) / scales[:leading]
    following[:leading] = 0
    border = -(gram @ following + penalty[:, None] * following)[leading:]
    head = precision / np.outer(scales[:leading], scales[:leading]) - border.T @ following[leading:]
    gram = replace(gram, head=(head + head.T) / 2 - np.diag(penalty[:leading]), border=border)
    return replace(estimate, gram=gram, covariance=gram.factor(penalty).covariance)


def _centred(linear: LinearMap, constant: int, average: Array) -> LinearMap:
    """With the `average` of each working column taken off it, by way of this row's `constant`."""
    is_sparse = sparse.issparse(linear.matrix)
    matrix = linear.matrix.tolil() if is_sparse else linear.matrix.copy()
    matrix[[constant]] = LinearMap(linear.matrix[[constant]]).dense() - average
    matrix[constant, 0] = _REMNANT
    return replace(linear, matrix=sparse.csr_array(matrix) if is_sparse else matrix)


def _diverged(estimate: Estimate, step: Array, objective: PartialLikelihood, first: Gram) -> Estimate:
    """The likelihood is monotone (Bryson and Johnson 1981). The rows that move as most do stay finite."""
    rows = objective.rows(estimate.coordinates)
    moves = rows.times(estimate.coordinates.raw(step))
    middle = np.partition(moves, rows.n // 2)[rows.n // 2]
    sums = rows.transpose_times(1.0 - objective.likelihood.diverges(moves - middle))[len(estimate.coordinates.extra) :]

    free = np.flatnonzero(estimate.penalty == 0)
    present, whole = (
        block[1:, 1:] - np.outer(block[0, 1:], block[0, 1:]) / block[0, 0]
        for block in (estimate.gram.block(free), first.block(free))
    )
    shares, directions = eigh(present, whole)
    # The hazards may leave the range of floating point before any direction has lost so much.
    is_lost = shares <= max(_LEAST_SHARE, shares.min(initial=np.inf))
    root = np.zeros((len(step), np.count_nonzero(is_lost)))
    root[free[1:]] = directions[:, is_lost] / np.sqrt(np.abs(shares[is_lost]) + 1e-300)
    return replace(estimate, divergence=Divergence(step, root), raw_means=sums / sums[0], converged=True)
