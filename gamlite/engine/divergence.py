"""Separation: some rows are fitted better and better as coefficients diverge.

The deviance then converges while the steps do not shrink, so the last step shows which rows and coefficients diverge.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import eigh

from gamlite.arrays import Array
from gamlite.engine.coordinates import Coordinates
from gamlite.engine.objective import Batch, InitialPass, Objective
from gamlite.engine.step import PenalisedStep
from gamlite.linalg.rows import DesignRows

# A converged step moves no row's linear predictor by as much as this.
_LEAST_MOVE = 1e-3
# A direction with less than this share of its length in the finite rows is one that they do not determine.
_LEAST_SHARE = 1e-8


@dataclass(frozen=True, eq=False)
class Divergence:
    """The last `step`, and `root`, with RR' the part of the covariance that grows without bound."""

    step: Array
    root: Array

    def own_limits(self, columns: slice) -> Array:
        """±inf or 0, for coefficients that each move their own rows one for one."""
        return np.where(np.abs(self.step[columns]) > _LEAST_MOVE, np.copysign(np.inf, self.step[columns]), 0)

    def diverging_rows(self, coordinates: Coordinates, rows: DesignRows) -> Array:
        return _moved(rows, coordinates.raw(self.step))


def _moved(rows: DesignRows, raw_step: Array) -> Array:
    return np.abs(rows.times(raw_step)) > _LEAST_MOVE


def is_diverging(objective: Objective, initial: InitialPass, step: PenalisedStep) -> bool:
    """Whether the last step was long by the first weights, though short by the present ones."""
    if not objective.likelihood.can_diverge:
        return False
    return bool(step.delta @ (initial.model.gram @ step.delta) > 1e3 * abs(step.decrement))


def find_divergence(
    objective: Objective, coordinates: Coordinates, step: PenalisedStep
) -> tuple[Divergence, Array] | None:
    """The directions in which the estimates diverge, and the raw columns' sums over the rows that stay finite."""
    delta = coordinates.raw(step.delta)

    def sums(batch: Batch) -> tuple[Any, ...]:
        rows, moved = batch.rows, _moved(batch.rows, delta)
        return moved.sum(), rows.gram(1.0 - moved), rows.gram(np.ones(rows.n)), rows.transpose_times(1.0 - moved)

    count, *grams, raw_sums = objective.total(coordinates, sums)
    if not count:
        return None
    size, eliminated = step.model.gram.sizes
    free, is_absorbed = (
        np.flatnonzero(step.penalty.diagonal[: size - eliminated] == 0),
        not step.penalty.diagonal[size - eliminated :].all(),
    )
    finite, whole, present = (
        gram.profiled_block(free) if is_absorbed else gram.block(free)
        for gram in (*(gram.transformed(coordinates.to_raw) for gram in grams), step.model.gram)
    )
    # A little more on the diagonal keeps the second matrix positive definite.
    shares, directions = eigh(finite, whole + np.diag(1e-13 * whole.diagonal()))
    directions = directions[:, shares < _LEAST_SHARE]
    information, axes = np.linalg.eigh(directions.T @ present @ directions)
    root = np.zeros((len(step.delta), len(information)))
    root[free] = directions @ axes / np.sqrt(np.abs(information) + 1e-300)
    return Divergence(step.delta, root), raw_sums[len(coordinates.extra) :]
