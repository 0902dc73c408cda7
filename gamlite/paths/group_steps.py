"""The compiled steps of the group lasso: a sweep of block descent, and Newton's step by conjugate gradients.

Each group's columns are orthogonal, so its own block of the Hessian is a diagonal less one outer product. Those
blocks are the preconditioner, and the Hessian itself is never formed (Nocedal and Wright 2006, chapter 7).
"""

from typing import NamedTuple

import numpy as np

from gamlite.arrays import EPSILON, Array, dot, kernel
from gamlite.paths.blocked import column_products, set_residual
from gamlite.paths.kernels import add_multiple

# Newton's model is rough, so a step need leave no less than this share of the squared gradient.
_FORCING = 1e-5
# A few of each are usual. Past these, the caller factorises the Hessian.
_MOST_STEPS, _MOST_HALVINGS, _MOST_ROOT_STEPS = 30, 8, 50


class Problem(NamedTuple):
    """Group j has the rows of `x` from `edges[j]` to `edges[j + 1]`, whose squares are the `curvatures`."""

    x: Array
    curvatures: Array
    edges: Array
    linear: Array
    l1: Array
    l2: Array


@kernel
def penalty(problem: Problem, b: Array) -> float:
    """The objective, less half the residual sum of squares."""
    _, _, edges, linear, l1, l2 = problem
    total = 0.0
    for group in range(len(edges) - 1):
        squares = 0.0
        for j in range(edges[group], edges[group + 1]):
            squares += b[j] ** 2
            total += b[j] * (l2[j] * b[j] / 2 - linear[j])
        total += l1[edges[group]] * np.sqrt(squares)
    return total


@kernel
def descend(
    problem: Problem, b: Array, residual: Array, scores: Array, groups: Array, tolerance: float, flatness: float
) -> tuple[bool, float]:
    """Sweeps and Newton's steps in turn, until the squared error of the fit is within the tolerance, if that is quick.

    That error is at most the squared move of a sweep times the `flatness`: the inverse of the preconditioned
    Hessian's least eigenvalue. Gives whether it converged, and the flatness that it met.
    """
    budget = 100 + len(b)
    for turn in range(_MOST_STEPS):
        move = sweep(problem, b, residual, scores, groups)
        if move == 0 or (turn and move * flatness <= tolerance):
            return True, flatness
        step, flatness, budget = _newton_step(problem, b, residual, groups, tolerance, flatness, budget)
        if not budget or not _advance(problem, b, residual, step):
            break
    return False, flatness


@kernel
def _newton_step(
    problem: Problem, b: Array, residual: Array, groups: Array, tolerance: float, flatness: float, budget: int
) -> tuple[Array, float, int]:
    """For the groups that are not zero. Gives the flatness too, and what is left of the budget of products."""
    x, curvatures, edges, linear, l1, l2 = problem
    work = np.zeros((7, len(b)))
    # Each group's direction, and the penalty's curvature across it.
    direction, bending = work[0], work[1]
    step, slack, inverse, search, product = work[2], work[3], work[4], work[5], work[6]
    columns: Array = np.empty(len(b), np.intp)
    ends, count, size = np.zeros(len(groups) + 1, np.intp), 0, 0
    for group in groups:
        own = b[edges[group] : edges[group + 1]]
        length = np.sqrt(dot(own, own))
        if length > 0:
            for j in range(edges[group], edges[group + 1]):
                direction[j], bending[j], columns[size] = b[j] / length, l1[j] / length, j
                size += curvatures[j] > 0
            count += 1
            ends[count] = size
    columns, image, nothing = columns[:size], np.empty(len(residual)), np.zeros(len(residual))
    column_products(x, columns, residual, slack)
    for j in columns:
        slack[j] += linear[j] - l1[j] * direction[j] - l2[j] * b[j]
        inverse[j] = 1 / (curvatures[j] + l2[j] + bending[j])

    first, before = 0.0, np.inf
    while budget:
        # The preconditioned gradient, by the formula of Sherman and Morrison.
        squares = 0.0
        for group in range(count):
            along = stiffness = 0.0
            for i in range(ends[group], ends[group + 1]):
                j = columns[i]
                along += direction[j] * inverse[j] * bending[j] * slack[j]
                stiffness += direction[j] ** 2 * inverse[j] * (curvatures[j] + l2[j])
            for i in range(ends[group], ends[group + 1]):
                j = columns[i]
                product[j] = inverse[j] * (slack[j] + direction[j] * (along / stiffness))
                squares += product[j] * slack[j]
        first = max(first, squares)
        if squares <= max(_FORCING * first, tolerance / flatness / 4):
            break
        for j in columns:
            search[j] = product[j] + squares / before * search[j]
        set_residual(image, nothing, x, search, columns)
        column_products(x, columns, image, product)
        curvature = 0.0
        for group in range(count):
            along = 0.0
            for i in range(ends[group], ends[group + 1]):
                along += direction[columns[i]] * search[columns[i]]
            for i in range(ends[group], ends[group + 1]):
                j = columns[i]
                product[j] = bending[j] * (search[j] - along * direction[j]) + l2[j] * search[j] - product[j]
                curvature += product[j] * search[j]
        if not curvature > 0:
            return step, flatness, 0
        for j in columns:
            step[j] += squares / curvature * search[j]
            slack[j] -= squares / curvature * product[j]
        flatness, before, budget = max(flatness, squares / curvature), squares, budget - 1
    return step, flatness, budget


@kernel
def _advance(problem: Problem, b: Array, residual: Array, step: Array) -> bool:
    """Halve the step until the objective falls. A penalised group that would pass through zero stops there."""
    x, _, edges, _, l1, _ = problem
    trial, change, columns = b.copy(), b.copy(), np.empty(len(b), np.intp)
    moved, before = np.empty(len(residual)), penalty(problem, b) + dot(residual, residual) / 2
    for halving in range(_MOST_HALVINGS):
        size = 0
        for group in range(len(edges) - 1):
            along = 0.0
            for j in range(edges[group], edges[group + 1]):
                trial[j] = b[j] + step[j] / (1 << halving)
                along += trial[j] * b[j]
            for j in range(edges[group], edges[group + 1]):
                trial[j] *= along > 0 or l1[j] == 0
                change[j], columns[size] = trial[j] - b[j], j
                size += change[j] != 0
        set_residual(moved, residual, x, change, columns[:size])
        if penalty(problem, trial) + dot(moved, moved) / 2 <= before + 16 * EPSILON * abs(before):
            for j in range(len(b)):
                b[j] = trial[j]
            for i in range(len(moved)):
                residual[i] = moved[i]
            return True
    return False


@kernel
def sweep(problem: Problem, b: Array, residual: Array, scores: Array, groups: Array) -> float:
    """Minimise over each of these groups in turn. Gives the sum of the squared changes in the fit.

    `scores` gets the length of each group's gradient, with the group itself left out of the fit.
    """
    x, curvatures, edges, linear, l1, l2 = problem
    targets, move = np.empty(len(b)), 0.0
    for group in groups:
        first, last = edges[group], edges[group + 1]
        for j in range(first, last):
            targets[j] = dot(x[j], residual) + linear[j] + curvatures[j] * b[j] if curvatures[j] else 0.0
        own = targets[first:last]
        scores[group] = np.sqrt(dot(own, own))
        # The margin keeps out a group whose gradient only ties with its penalty, as at the first lam.
        is_in = scores[group] > l1[first] * (1 + 1e-10)
        ridge = l2[first]
        if is_in and l1[first]:
            ridge += l1[first] / _length(own, curvatures[first:last], l1[first], l2[first])
        for j in range(first, last):
            new = targets[j] / (curvatures[j] + ridge) if is_in and curvatures[j] else 0.0
            if new != b[j]:
                add_multiple(residual, b[j] - new, x[j])
                move += curvatures[j] * (new - b[j]) ** 2
                b[j] = new
    return move


@kernel
def _length(targets: Array, curvatures: Array, l1: float, l2: float) -> float:
    """The updated group's length t, at which Σ (zᵢ / ((dᵢ + l2) t + l1))² = 1.

    The inverse root of that sum is concave in t, and linear if the curvatures d are equal. So Newton's method rises
    to the answer from zero, and for orthonormal columns in one step.
    """
    length = 0.0
    for _ in range(_MOST_ROOT_STEPS):
        squares, slope = 0.0, 0.0
        for i in range(len(targets)):
            inverse = 1 / ((curvatures[i] + l2) * length + l1)
            squares += (targets[i] * inverse) ** 2
            slope += (targets[i] * inverse) ** 2 * inverse * (curvatures[i] + l2)
        step = squares * (np.sqrt(squares) - 1) / slope
        length += step
        # Convergence is quadratic, so what is left is the square of this.
        if step <= 1e-8 * length:
            break
    return length
