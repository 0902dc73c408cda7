"""Penalised logistic and Poisson paths, by proximal Newton steps (Lee, Sun and Saunders 2014).

Each step minimises the penalty plus a quadratic model of the loss, exactly. The answer depends only on the model's
gradient, so its Hessian is kept for as long as steps shrink quickly. Several lam are iterated side by side, because
a product with a few vectors costs little more than with one. Products with a large matrix are in single precision,
which halves their cost, for as long as a check in double shows that this moves the answer by less than the tolerance.
"""

from collections.abc import Iterator
from functools import partial
from itertools import takewhile

import numpy as np
from scipy.linalg import solve_triangular

from gamlite.arrays import Array
from gamlite.engine.newton import halved
from gamlite.paths.iterates import Iterates, Point
from gamlite.paths.likelihood import CanonicalLoss
from gamlite.paths.norms import Norm
from gamlite.paths.rows import compressed, sound_root
from gamlite.paths.watch import Tick

# A step has converged when its squared length, by the Hessian, is this share of the loss.
_TOLERANCE = 1e-12
# The Hessian is renewed when a squared step exceeds this share of the one before.
_SLOW = 0.03
# From a warm start a lam needs under ten steps, so this many means that it is diverging.
_MOST_STEPS = 100
# Lams side by side. Much further ahead, one Hessian no longer serves them all.
_WINDOW = 16
# With few rows for each column, the Hessian changes faster.
_WIDE_WINDOW = 2
# Beyond this share of the columns, using them all is cheaper than a copy and a check of the rest.
_MOST_COPIED = 0.7
# A step need only be right to a thousandth of its length, as the next one corrects it.
_STEP_ACCURACY = 1e-6
# With fewer numbers in the matrix, its products are not where the time goes.
_LEAST_SINGLE = 2**17
# A Hessian in single precision still has three digits after its errors grow by this much.
_MOST_SINGLE_GROWTH = 1e3
# The rounding errors of single precision over those of double.
_SINGLE_NOISE = 2.0**29


class ProximalNewton:
    """Follows falling penalties. `last` is the latest solution, with its score for every column."""

    def __init__(self, likelihood: CanonicalLoss, norm: Norm, tick: Tick) -> None:
        self.likelihood, self.norm, self.tick, self.converged = likelihood, norm, tick, True
        x, start = likelihood.x, likelihood.start()
        (loss,), (score,), (residuals,) = likelihood.evaluate(x, start[None])
        self.last = Point(start, loss, score, residuals)
        half_deviance = likelihood.half_deviance(x[:1], start[:1])
        self.saturated, self._least = loss - half_deviance, 1e-6 * half_deviance + likelihood.noise
        self._is_working = np.zeros(len(x), bool)
        self._x, self._may_be_single = x[:0], True

    def follow(self, l1: Array, l2: Array, lams: Array) -> Iterator[Array]:
        """The solution for each lam times these penalties. The rows from `first` to `_end` are being searched."""
        iterates = self._iterates = Iterates(self.last, l1, l2, lams)
        width = _WINDOW if self.likelihood.x.shape[1] > 4 * len(l1) else _WIDE_WINDOW
        first = self._end = 1
        steps = self._renewed_for = 0
        is_stale = True
        while first <= len(lams):
            self.tick((first - 1) / len(lams))
            while self._end < min(first + width, len(lams) + 1):
                iterates.begin(self._end)
                self._end += 1
            if is_stale:
                self._renew(np.arange(first, self._end))
            is_stale = self._step(first)
            if (steps := steps + 1) == _MOST_STEPS:
                iterates.solution[first], iterates.is_solved[first] = iterates.coefficients[first], True
                self.converged = False
            done = list(takewhile(iterates.is_solved.__getitem__, range(first, self._end)))
            self._complete_scores(done)
            for row in done:
                if steps < _MOST_STEPS and self._lacks_columns(row):
                    is_stale = True
                    break
                self.last, first, steps = iterates.finish(row), row + 1, 0
                yield iterates.solution[row]

    def _lacks_columns(self, row: int) -> bool:
        if self._has_all:
            return False
        return bool((self.norm.dual(self._iterates.score[row]) > self._iterates.l1[row])[~self._is_working].any())

    @property
    def _has_all(self) -> bool:
        return len(self._x) == len(self._is_working)

    def _complete_scores(self, rows: list[int]) -> None:
        if rows and not self._has_all:
            residuals = np.array([self._iterates.residuals[row] for row in rows], float)
            self._iterates.score[rows] = residuals @ self.likelihood.x.T

    def _renew(self, window: Array) -> None:
        """Take in the columns that may enter soon, and a new Hessian."""
        x, iterates, first = self.likelihood.x, self._iterates, window[0]
        self._complete_scores(window.tolist())
        # A later point serves more iterates. If it has not served the first, it gets its own.
        at = first if self._renewed_for == first else window[2 * len(window) // 3]
        self._renewed_for = first
        self._is_working |= self.norm.dual(iterates.score[first]) >= 0.8 * iterates.l1[window[-1]]
        self._is_working |= self.norm.dual(np.abs(iterates.coefficients[first])) > 0
        if self._is_working.mean() > _MOST_COPIED:
            self._is_working[:] = True
        self._columns = np.flatnonzero(self._is_working)
        was_single, start = self._is_single, iterates.coefficients[at, self._columns]
        x = x if self._is_working.all() else x[self._columns]
        root = self._single_root(x, start, self._tolerance(at))
        if root is None:
            self._x, root = x, compressed(x * np.sqrt(self.likelihood.working_weights(x, start)))
            if was_single:
                iterates.accept(window, self._tried(iterates.coefficients[window]), self._columns)
        self._model = self.norm.of_columns(self._columns).solver(root, start, _STEP_ACCURACY)
        iterates.forget_steps(root.shape[1])

    @property
    def _is_single(self) -> bool:
        return bool(self._x.dtype == np.float32)

    def _single_root(self, x: Array, start: Array, tolerance: float) -> Array | None:
        """Go on in single precision and give the Hessian's root, if that is worth while and accurate enough."""
        if not (self._may_be_single and x.size >= _LEAST_SINGLE and x.shape[1] > len(x)):
            return None
        # Columns only ever join, so the same number of them are the same ones.
        if not (self._is_single and len(self._x) == len(x)):
            self._x = x.astype(np.float32)
        weighted = self._x * np.sqrt(self.likelihood.working_weights(self._x, start), dtype=np.float32)
        hessian = (weighted @ weighted.T).astype(float)
        # A column of zeros has no score, so any curvature keeps it at zero.
        hessian[np.diag_indices(len(x))] += hessian.diagonal() == 0
        if (root := sound_root(hessian, _MOST_SINGLE_GROWTH)) is not None:
            (exact,), (rounded,) = (self.likelihood.evaluate(own, start[None])[1] for own in (x, self._x))
            error = solve_triangular(root, rounded - exact, lower=True, check_finite=False)
            if error @ error <= tolerance:
                return root
        self._may_be_single = False
        return None

    def _tolerance(self, row: int) -> float:
        return _TOLERANCE * max(self._iterates.loss[row] - self.saturated, self._least)

    def _tried(self, proposals: Array) -> Point:
        return Point(proposals, *self.likelihood.evaluate(self._x, proposals.take(self._columns, 1)))

    def _proposed(self, rows: Array) -> tuple[Array, Array]:
        """For each, the coefficients that minimise the quadratic model, and the squared length of the step there."""
        iterates, columns, model = self._iterates, self._columns, self._model
        present, score, l1, l2 = (
            own[rows].take(columns, 1) for own in (iterates.coefficients, iterates.score, iterates.l1, iterates.l2)
        )
        solved, steps = np.empty(present.shape), present @ model.x
        for place, fitted in enumerate(steps.copy()):
            solved[place] = model.solve(fitted, score[place], l1[place], l2[place], model.everything)
            steps[place] = model.residual
        self.converged &= model.converged
        proposals = np.zeros((len(rows), len(self._is_working)))
        proposals[:, columns] = solved
        moves = np.vecdot(steps, steps) + np.vecdot(l2, (solved - present) ** 2)
        return iterates.accelerated(rows, proposals, steps), moves

    def _step(self, first: int) -> bool:
        """One step for each iterate that is not done. Gives whether the Hessian should be renewed."""
        iterates = self._iterates
        rows = first + np.flatnonzero(~iterates.is_solved[first : self._end])
        (proposals, moves), before = self._proposed(rows), iterates.move[rows]
        # What a step leaves is smaller than the step by about the rate at which they shrink, which is uneven.
        left = moves * np.where(before < np.inf, np.minimum(100 * moves / before, 1), 1)
        is_solved = left <= self._tolerance(first)
        iterates.solution[rows], iterates.is_solved[rows], iterates.move[rows] = proposals, is_solved, moves
        if is_solved.all():
            return False
        is_stale = bool(rows[0] == first and not is_solved[0] and moves[0] > _SLOW * before[0])
        return self._move(first, rows[~is_solved], self._tried(proposals[~is_solved])) or is_stale

    def _move(self, first: int, rows: Array, trials: Point) -> bool:
        """To the trials that descend. Gives whether the first lam's did not."""
        is_lower = self._descends(rows, trials)
        if is_lower.all():
            self._iterates.accept(rows, trials, self._columns)
            return False
        # A later lam that fails is too far ahead for the Hessian in use. It starts again from a nearer solution.
        self._end = int(rows.min(where=~is_lower & (rows > first), initial=self._end))
        self._iterates.accept(rows[is_lower], Point(*(own[is_lower] for own in trials)), self._columns)
        if is_lower[0] or rows[0] != first:
            return False
        if (shorter := halved(partial(self._shortened, rows[:1], trials.coefficients[:1]))) is not None:
            self._iterates.accept(rows[:1], shorter, self._columns)
        return True

    def _descends(self, rows: Array, trials: Point) -> Array:
        noise = self.likelihood.noise * (_SINGLE_NOISE if self._is_single else 1)
        return self._iterates.rise(rows, self.norm, trials) <= noise

    def _shortened(self, rows: Array, failed: Array, share: float) -> Point | None:
        """This share of half the step that failed, if it lowers the objective."""
        present = self._iterates.coefficients[rows]
        trial = self._tried(present + share / 2 * (failed - present))
        return trial if self._descends(rows, trial).all() else None
