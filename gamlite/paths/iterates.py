"""The state of the search at each lam of a path. It is held in rows, so that several lam are advanced at once."""

from typing import NamedTuple

import numpy as np

from gamlite.arrays import Array
from gamlite.paths.norms import Norm


class Point(NamedTuple):
    """Coefficients, with the loss, the score and the weighted residuals there. Several points are rows of each."""

    coefficients: Array
    loss: Array
    score: Array
    residuals: Array


class Iterates:
    """Row 0 is the point that the path starts from. A `score` is current for the working columns only.

    A `solution` lies one last, small step beyond the coefficients at which the rest was evaluated. `move` is the
    squared length of the latest step.
    """

    def __init__(self, start: Point, l1: Array, l2: Array, lams: Array) -> None:
        self.l1, self.l2 = (np.outer(np.append(0.0, lams), penalty) for penalty in (l1, l2))
        self.coefficients, self.score, self.solution = np.zeros((3, *self.l1.shape))
        self.loss = np.zeros(len(self.l1))
        # Only the rows that are being searched have them.
        self.residuals = {0: start.residuals}
        self.coefficients[0], self.loss[0], self.score[0] = start.coefficients, start.loss, start.score
        self.forget_steps(0)

    def forget_steps(self, size: int) -> None:
        """For a new Hessian, whose root has this many columns."""
        count, columns = self.l1.shape
        self.move, self.is_solved = np.full(count, np.inf), np.zeros(count, bool)
        # The latest proposal followed by its step, and how they changed from the one before.
        self._latest, self._change = np.zeros((2, count, columns + size))
        self._has_latest = np.zeros(count, bool)

    def begin(self, row: int) -> None:
        """From where the row before is."""
        for own in (self.coefficients, self.loss, self.score, self._change):
            own[row] = own[row - 1]
        self.residuals[row] = self.residuals[row - 1]
        self.move[row], self.is_solved[row], self._has_latest[row] = np.inf, False, False

    def finish(self, row: int) -> Point:
        del self.residuals[row - 1]
        return Point(self.coefficients[row], self.loss[row], self.score[row], self.residuals[row])

    def accelerated(self, rows: Array, proposals: Array, steps: Array) -> Array:
        """The mixture of two proposals whose steps cancel best (Anderson 1965), with the latest one's signs.

        An old Hessian errs mostly along one direction, which the change shows. `steps` are as its root maps them.
        """
        latest, size = np.concatenate([proposals, steps], axis=1), proposals.shape[1]
        change = np.where(self._has_latest[rows, None], latest - self._latest[rows], self._change[rows])
        self._latest[rows], self._change[rows], self._has_latest[rows] = latest, change, True
        in_steps = change[:, size:]
        shares = np.vecdot(in_steps, steps) / (np.vecdot(in_steps, in_steps) + 1e-300)
        mixed = proposals - shares[:, None] * change[:, :size]
        return np.where(mixed * proposals > 0, mixed, proposals)

    def rise(self, rows: Array, norm: Norm, trials: Point) -> Array:
        """By how much the loss plus the penalty is higher at the trials."""
        l1, new, old = self.l1[rows], trials.coefficients, self.coefficients[rows]
        ridge = np.vecdot(self.l2[rows], new**2 - old**2) / 2
        return trials.loss - self.loss[rows] + norm.value(l1, new) - norm.value(l1, old) + ridge

    def accept(self, rows: Array, trials: Point, columns: Array) -> None:
        """The trials' scores are those of these columns."""
        self.coefficients[rows], self.loss[rows] = trials.coefficients, trials.loss
        self.score[rows[:, None], columns] = trials.score
        self.residuals.update(zip(rows.tolist(), trials.residuals, strict=True))
