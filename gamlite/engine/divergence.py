"""Separation: some rows are fitted better and better as coefficients diverge.

The deviance then converges while the steps do not shrink, so the last step shows which rows and coefficients diverge.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import eigh

from gamlite.arrays import Array
from gamlite.engine.coordinates import Coordinates
from gamlite.engine.objective import Batch, InitialPass, Objective, Rows
from gamlite.engine.step import PenalisedStep
from gamlite.families.likelihood import LEAST_MOVE, Likelihood
from gamlite.linalg.gram import Gram

# A direction with less than this share of its length in the finite rows is one that they do not determine.
_LEAST_SHARE = 1e-8
# A curve whose lam falls without end moves its outer rows by more than this in each step.
_RUNAWAY_MOVE = 0.3
# Weights that have fallen by this factor along a step are those of rows whose means near the end of their range.
_LEAST_FALL = 1e3


@dataclass(frozen=True, eq=False)
class Divergence:
    """The last `step`, and `root`, with RR' the part of the covariance that grows without bound."""

    step: Array
    root: Array

    def own_limits(self, columns: slice) -> Array:
        """±inf or 0, for coefficients that each move their own rows one for one."""
        return np.where(np.abs(self.step[columns]) > LEAST_MOVE, np.copysign(np.inf, self.step[columns]), 0)

    def diverging_rows(self, likelihood: Likelihood, coordinates: Coordinates, rows: Rows) -> Array:
        return likelihood.diverges(rows.times(coordinates.raw(self.step)))


def is_diverging(objective: Objective, initial: InitialPass, step: PenalisedStep) -> bool:
    """Whether the last step was long by the first weights, though short by the present ones."""
    if not objective.likelihood.can_diverge:
        return False
    # Under Laplace's tilt the decrement may be near zero by cancellation.
    present = max(abs(step.decrement), float(step.delta @ (step.model.gram @ step.delta)))
    return bool(step.delta @ (initial.model.gram @ step.delta) > _LEAST_FALL * present)


def find_divergence(
    objective: Objective, coordinates: Coordinates, step: PenalisedStep
) -> tuple[Divergence, Array] | None:
    """The directions in which the estimates diverge, and the raw columns' sums over the rows that stay finite."""
    delta, likelihood = coordinates.raw(step.delta), objective.likelihood

    def sums(batch: Batch) -> tuple[Any, ...]:
        rows, move = batch.rows, batch.rows.times(delta)
        finite, whole = (rows.gram(likelihood.finite_weights(batch.y, own)) for own in (move, 0 * move))
        moved = likelihood.diverges(move)
        return moved.sum(), (np.abs(move) > _RUNAWAY_MOVE).sum(), finite, whole, rows.transpose_times(1.0 - moved)

    count, runaways, *grams, raw_sums = objective.total(coordinates, sums)
    if not count:
        return None
    size, eliminated = step.model.gram.sizes
    leading = size - eliminated
    free = np.flatnonzero(step.penalty.diagonal[:leading] == 0)
    is_absorbed = not step.penalty.diagonal[leading:].all()

    def free_block(gram: Gram) -> Array:
        return gram.profiled_block(free) if is_absorbed else gram.block(free)

    finite, whole = (free_block(gram.transformed(coordinates.to_raw)) for gram in grams)
    present = free_block(step.model.gram)
    # A little more on the diagonal keeps the second matrix positive definite.
    shares, directions = eigh(finite, whole + np.diag(1e-13 * whole.diagonal()))
    directions = directions[:, shares < _LEAST_SHARE]
    if not (directions.size or is_absorbed or runaways):
        # Only penalised curves move, where they are very low, and they are settling with their lam.
        return None
    information, axes = np.linalg.eigh(directions.T @ present @ directions)
    root = np.zeros((len(step.delta), len(information)))
    root[free] = directions @ axes / np.sqrt(np.abs(information) + 1e-300)
    return Divergence(step.delta, root), raw_sums[len(coordinates.extra) :]
