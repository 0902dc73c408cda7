"""The group lasso's inner problem: minimise ½|y - Xb|² - c·b + Σ l1ⱼ|bⱼ| + ½ Σ l2ⱼ|bⱼ|², over groups bⱼ.

Block coordinate descent finds the groups that are in the model. On its principal axes a group's Hessian is diagonal,
and its exact update is the root of one equation (Qin, Scheinberg and Goldfarb 2013). Descent crawls where groups are
correlated, so it takes turns with Newton's method on those in the model, where the objective is smooth. The steps come
from conjugate gradients, or from a Cholesky factor if those are slow.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.linalg import cho_solve

from gamlite.arrays import EPSILON, Array
from gamlite.engine.newton import halved
from gamlite.linalg.dense import cholesky, row_squares
from gamlite.paths.blocked import set_residual
from gamlite.paths.group_steps import Problem, descend, penalty, sweep
from gamlite.paths.kernels import ALIASED

# A squared move below this share of the numbers that made it is rounding error: about (500 eps)².
_NOISE = 1e-26
# Each round admits groups or ends in Newton's steps, and a few of either suffice. The caps guard against cycling.
_MOST_ROUNDS, _MOST_NEWTON_STEPS = 200, 50
# Added to the Hessian's diagonal, as a share of it, so that a step along aliased columns is long but finite.
_LEAST_PIVOT = 1e-12


def by_width(edges: Array) -> Iterator[Array]:
    """The columns of all the groups of each width, a row for each group, so that they are factorised together."""
    widths = np.diff(edges)
    for width in np.unique(widths[widths > 0]):
        yield edges[:-1][widths == width, None] + np.arange(width)


def group_norms(values: Array, edges: Array) -> Array:
    """For each value, the length of its group."""
    return np.repeat(np.sqrt(np.add.reduceat(values**2, edges[:-1], axis=-1)), np.diff(edges), axis=-1)


class GroupDescent:
    """The solution for these columns, kept as the start of the next one. `l1` and `l2` are constant in each group.

    A solution's squared error is about `accuracy` times its residual sum of squares.
    """

    def __init__(self, x: Array, start: Array, edges: Array, accuracy: float) -> None:
        self.x, self.coefficients, self.everything = x, start.copy(), np.arange(len(x))
        self.residual, self.converged = np.empty(x.shape[1]), True
        self._edges, self._accuracy = edges, accuracy
        self._axes = []
        for columns in by_width(edges):
            self._axes.append((columns, np.linalg.eigh(x[columns] @ x[columns].swapaxes(1, 2))[1]))
        self._x = self._rotated(x)
        self._curvatures = row_squares(self._x)
        self._curvatures[self._curvatures <= ALIASED**2 * group_norms(self._curvatures, edges)] = 0
        self._b = self._rotated(start[:, None]).ravel()
        # The length of each group's gradient, and its penalty, at the last solution.
        self._scores, self._last_l1 = np.zeros((2, len(edges) - 1))
        self._solved_for, self._flatness = np.empty(0), 1.0
        self._earlier: list[Array] = []

    def _rotated(self, rows: Array, back: bool = False) -> Array:
        rotated = np.empty(rows.shape)
        for columns, axes in self._axes:
            rotated[columns] = (axes if back else axes.swapaxes(1, 2)) @ rows[columns]
        return rotated

    def solve(self, y: Array, linear: Array, l1: Array, l2: Array, candidates: Array) -> Array:
        """The coefficients, where only the groups of `candidates` may enter. Leaves y - Xb in `residual`."""
        edges, firsts, b = self._edges, self._edges[:-1], self._b
        linear = self._rotated(linear[:, None]).ravel() if linear.any() else linear
        is_candidate = np.zeros(len(b), bool)
        is_candidate[candidates] = True
        is_candidate = is_candidate[firsts]
        # The strong rule (Tibshirani and others 2012) guesses which groups will enter. All the others are checked.
        is_likely = is_candidate & (self._scores >= l1[firsts] - np.abs(self._last_l1 - l1[firsts]))
        is_working = is_likely | np.logical_or.reduceat(b != 0, firsts)
        problem = Problem(self._x, self._curvatures, edges, linear, l1, l2)
        self._start(problem, y)
        state, noise = (problem, b, self.residual, self._scores), _NOISE * (y @ y + self._curvatures @ b**2)
        for _ in range(_MOST_ROUNDS):
            working, tolerance = np.flatnonzero(is_working), self._accuracy * (self.residual @ self.residual) + noise
            is_solved, self._flatness = descend(*state, working, tolerance, self._flatness)
            # The residuals may have shrunk, and the tolerance with them.
            if (least := self._accuracy * (self.residual @ self.residual) + noise) < tolerance / 2:
                continue
            # Newton's steps take no group in, so a sweep must confirm them.
            if not is_solved and not (self._newton(problem, noise) & (sweep(*state, working) <= least)):
                continue
            others = np.flatnonzero(is_candidate & ~is_working)
            if not sweep(*state, others):
                break
            is_working[others] = self._scores[others] > l1[firsts[others]]
        else:
            self.converged = False
        self._last_l1, self.coefficients = l1[firsts], self._rotated(b[:, None], back=True).ravel()
        return self.coefficients

    def _start(self, problem: Problem, y: Array) -> None:
        """From the last solution; or along a path, from the parabola through the last three if that is better."""
        b, is_same = self._b, y is self._solved_for
        self._solved_for, self._earlier = y, [b.copy(), *self._earlier[:2]] if is_same else []
        start = b
        if len(self._earlier) == 3:
            _, second, third = self._earlier
            start = b + (b != 0) * np.where(third != 0, 2 * b - 3 * second + third, b - second)
        residual = np.empty(len(y))
        set_residual(residual, y, self._x, start, np.flatnonzero(start))
        if start is b or (
            penalty(problem, start) + residual @ residual / 2 < penalty(problem, b) + self.residual @ self.residual / 2
        ):
            b[:], self.residual = start, residual

    def _newton(self, problem: Problem, noise: float) -> bool:
        """Exact steps in the groups that are not zero, and whether they converged. One that reaches zero leaves."""
        b, (_, _, edges, linear, l1, l2) = self._b, problem
        groups = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
        used = np.flatnonzero((group_norms(b, edges) > 0) & (self._curvatures > 0))
        x = self._x[used]
        gram, is_within = x @ x.T, groups[used, None] == groups[used]

        def moved(step: Array, leaving: Array, share: float) -> tuple[Array, Array] | None:
            trial = np.where(leaving & (share == 1), 0, b + share * step)
            change = (trial - b)[used] @ x
            rise = change @ (change / 2 - self.residual) + penalty(problem, trial) - penalty(problem, b)
            return (trial, change) if rise <= 8 * EPSILON * abs(penalty(problem, b)) else None

        for _ in range(_MOST_NEWTON_STEPS):
            norms = group_norms(b, edges)
            is_in = norms[used] > 0
            active, square = used[is_in], np.ix_(is_in, is_in)
            direction, bending = b[active] / norms[active], l1[active] / norms[active]
            hessian = gram[square] - is_within[square] * np.outer(bending * direction, direction)
            hessian[np.diag_indices(len(active))] += (
                bending + l2[active] + _LEAST_PIVOT * (bending + gram.diagonal()[is_in])
            )
            slack = (x @ self.residual)[is_in] + linear[active] - l1[active] * direction - l2[active] * b[active]
            step = np.zeros(len(b))
            step[active] = cho_solve((cholesky(hessian), False), slack, check_finite=False)
            if step[active] @ slack <= self._accuracy * (self.residual @ self.residual) + noise:
                return True
            # The share of its own length by which the step would shorten each penalised group.
            inward = np.bincount(groups[active], -step[active] * direction / norms[active] * (l1[active] > 0))
            leaving = (groups == inward.argmax()) & (inward.max() >= 1)
            along: Callable[[float], tuple[Array, Array] | None] = partial(moved, step / max(inward.max(), 1), leaving)
            if (found := halved(along)) is None:
                break
            b[:] = found[0]
            self.residual -= found[1]
        return False
