"""The lasso's inner problem, solved exactly: minimise ½|y - Xb|² - c·b + Σ l1ⱼ|bⱼ| + ½ Σ l2ⱼbⱼ².

With the signs of the active coefficients held, it is least squares. Newton's step goes as far as the first
coefficient to reach zero, which leaves; columns whose gradient exceeds their l1 enter. This is the descent of
Osborne, Presnell and Turlach (2000). The Cholesky factor of the active columns is updated as they come and go,
and lasts from one lam to the next. Unlike coordinate descent, it is not slowed by correlation.
"""

import numpy as np
from numpy.linalg import LinAlgError

from gamlite.arrays import Array, dot, kernel
from gamlite.linalg.dense import cholesky, row_squares
from gamlite.paths.blocked import back_substitute, column_products, cross_products, forward_substitute, set_residual
from gamlite.paths.kernels import ZERO

# Columns that enter together share one pass over the factor. Many more would mostly leave again.
_MOST_ENTERING = 16
# The compiled loop returns this often, so that Ctrl-C is heard. The descent is finite; the cap guards against cycling.
_ROUNDS_AT_A_TIME = 25
_MOST_CALLS = 200
# A gradient this small, beside the numbers that made it, is rounding error.
_NOISE = 2e-14
# The least share of a column's squares that counts as new. Newton's step along an aliased column is then long but
# finite, and ends where the column that it replaces reaches zero.
_LEAST_PIVOT = 1e-13
# With pivots above this share of the columns' lengths, a step errs by far less than the margin for entry.
_SOUND_PIVOT = 1e-2
_SOLVED, _UNFINISHED, _FULL = 0, 1, 2


class ActiveSet:
    """The solution for these columns, kept as the start of the next one. Those `is_bounded` cannot be negative."""

    def __init__(self, x: Array, start: Array, is_bounded: Array) -> None:
        self.x, self.lengths = x, np.sqrt(row_squares(x))
        self.coefficients, self._is_bounded = start.copy(), is_bounded
        self.residual, self.everything = np.empty(x.shape[1]), np.arange(len(x))
        self.converged = True
        active = np.flatnonzero(self.coefficients)
        self._active, self._size = np.resize(active, len(x)), len(active)
        self._root = np.empty((0, 0))
        self._ridge: Array | None = None
        self._products, self._solved_for = np.empty(len(x)), np.empty(0)

    def solve(self, y: Array, linear: Array, l1: Array, l2: Array, candidates: Array) -> Array:
        """The coefficients, where only `candidates` may enter. Leaves y - Xb in `residual`."""
        if self._ridge is None or (l2 != self._ridge).any():
            self._factorise(l2)
        for _ in range(_MOST_CALLS):
            state = self.coefficients, self._active, self._root, self._size, self.residual, self._products
            problem = self.x, self.lengths, self._is_bounded, y, linear, l1, l2
            self._size, status = _descend(*problem, candidates, *state, y is self._solved_for)
            self._solved_for = y if status == _SOLVED else np.empty(0)
            if status == _SOLVED:
                break
            if status == _FULL:
                self._store(self._root[: self._size, : self._size])
        else:
            self.converged = False
        return self.coefficients.copy()

    def _factorise(self, l2: Array) -> None:
        active, self._ridge = self._active[: self._size], l2
        x = self.x[active]
        gram = x @ x.T
        gram[np.diag_indices(len(x))] += l2[active] + _LEAST_PIVOT * self.lengths[active] ** 2
        try:
            self._store(cholesky(gram))
        except LinAlgError:
            self.coefficients[:], self._size, self._solved_for = 0, 0, np.empty(0)

    def _store(self, root: Array) -> None:
        """With room to grow."""
        if len(self._root) < len(root) + _MOST_ENTERING:
            room = max(2 * len(root), min(self.x.shape)) + _MOST_ENTERING
            self._root = np.empty((min(room, len(self.x) + _MOST_ENTERING),) * 2)
        self._root[: len(root), : len(root)] = root


@kernel
def _descend(
    x: Array,
    lengths: Array,
    is_bounded: Array,
    y: Array,
    linear: Array,
    l1: Array,
    l2: Array,
    candidates: Array,
    coefficients: Array,
    active: Array,
    root: Array,
    size: int,
    residual: Array,
    products: Array,
    is_current: bool,
) -> tuple[int, int]:
    """Some rounds of descent. `slack` is minus the gradient of the objective in the active coefficients.

    `products` are those of the columns with the residual. At the start, the active ones' may be current already.
    """
    slack, signs = np.empty(len(root)), np.empty(len(root))
    for turn in range(_ROUNDS_AT_A_TIME):
        noise = _NOISE * np.sqrt(dot(y, y))
        # After a step by a sound factor, the active columns need no check until no other column can enter.
        is_trusted = turn > 0
        for i, j in enumerate(active[:size]):
            noise += _NOISE * abs(coefficients[j]) * lengths[j]
            signs[i], slack[i] = np.sign(coefficients[j]), 0.0
            is_trusted &= root[i, i] > _SOUND_PIVOT * lengths[j]
        if turn or not is_current:
            set_residual(residual, y, x, coefficients, active[:size])

        problem = x, lengths, is_bounded, linear, l1, candidates, coefficients, residual, products
        entering = _entering(problem, noise) if is_trusted else candidates[:0]
        if not len(entering):
            if turn or not is_current:
                column_products(x, active[:size], residual, products)
            is_optimal = True
            for i, j in enumerate(active[:size]):
                slack[i] = products[j] + linear[j] - l1[j] * signs[i] - l2[j] * coefficients[j]
                is_optimal &= abs(slack[i]) <= noise * lengths[j] + 1e-11 * (l1[j] + abs(linear[j]))
            if is_optimal and not is_trusted:
                entering = _entering(problem, noise)
            if is_optimal and not len(entering):
                return size, _SOLVED

        if size + len(entering) > len(root):
            return size, _FULL
        before, size = size, _append(x, l2, entering, active, root, size)
        for i in range(before, size):
            j = active[i]
            signs[i] = np.sign(products[j] + linear[j])
            slack[i] = products[j] + linear[j] - l1[j] * signs[i]
        size = _advance(l1, is_bounded, coefficients, active, root, size, signs, slack)
    return size, _UNFINISHED


@kernel
def _entering(problem: tuple[Array, ...], noise: float) -> Array:
    """The few candidates whose gradient most exceeds their penalty."""
    x, lengths, is_bounded, linear, l1, candidates, coefficients, residual, products = problem
    outside, count = np.empty(len(candidates), np.intp), 0
    for j in candidates:
        outside[count] = j
        count += coefficients[j] == 0 and lengths[j] > 0
    column_products(x, outside[:count], residual, products)
    excess = np.empty(count)
    for i, j in enumerate(outside[:count]):
        slope = products[j] + linear[j] if is_bounded[j] else abs(products[j] + linear[j])
        # Entry takes a wider margin than optimality, so that a copy of an active column stays out.
        excess[i] = (slope - l1[j] - 1e-10 * (l1[j] + abs(linear[j]))) / lengths[j] - 4 * noise
    return _largest(outside, excess)


@kernel
def _largest(columns: Array, excess: Array) -> Array:
    """The columns with the largest few positive values, in order. Near ties go to the earlier one."""
    chosen, largest, count = np.empty(_MOST_ENTERING + 1, np.intp), np.empty(_MOST_ENTERING + 1), 0
    for i in range(len(excess)):
        if excess[i] > 0:
            place = count
            while place and excess[i] > largest[place - 1] * (1 + 1e-9):
                chosen[place], largest[place] = chosen[place - 1], largest[place - 1]
                place -= 1
            chosen[place], largest[place], count = columns[i], excess[i], min(count + 1, _MOST_ENTERING)
    return chosen[:count]


@kernel
def _append(x: Array, l2: Array, entering: Array, active: Array, root: Array, size: int) -> int:
    """Give the factor a column for each. One that is nearly aliased may come first, but else must wait."""
    borders = np.empty((len(entering), size + len(entering) + 3))
    cross_products(x, entering, active[:size], borders)
    forward_substitute(root, size, borders)
    before = size
    for k, j in enumerate(entering):
        border = borders[k]
        for i in range(before, size):
            border[i] = dot(x[active[i]], x[j])
            for row in range(i):
                border[i] -= root[row, i] * border[row]
            border[i] /= root[i, i]
        squares = dot(x[j], x[j]) + l2[j]
        pivot = squares - dot(border[:size], border[:size])
        is_weak = pivot < 1e-8 * squares
        if is_weak and k:
            continue
        border[size] = np.sqrt(max(pivot, _LEAST_PIVOT * squares))
        for i in range(size + 1):
            root[i, size] = border[i]
        active[size] = j
        size += 1
        if is_weak:
            break
    return size


@kernel
def _advance(
    l1: Array, is_bounded: Array, coefficients: Array, active: Array, root: Array, size: int, signs: Array, slack: Array
) -> int:
    """Newton's step, less each coefficient that reaches zero on the way. Gives the new size."""
    # Solves R'z = slack. The rotations that remove a column keep z up to date too.
    forward_substitute(root, size, slack.reshape(1, -1))
    step = np.empty(size)
    while True:
        length, leaving = 1.0, ZERO - 1
        back_substitute(root, size, slack, step)
        for i in range(size - 1, -1, -1):
            j = active[i]
            reach = abs(coefficients[j])
            if ((l1[j] > 0 or is_bounded[j]) and -signs[i] * step[i] * length >= reach) or step[i] == reach == 0:
                length, leaving = reach / abs(step[i]) if reach else 0.0, i
        for i in range(size):
            coefficients[active[i]] += length * step[i]
            slack[i] *= 1 - length
        if leaving < 0:
            return size
        coefficients[active[leaving]] = 0.0
        size -= 1
        for i in range(leaving, size):
            active[i], signs[i] = active[i + 1], signs[i + 1]
        _remove(root, size, leaving, slack)


@kernel
def _remove(root: Array, size: int, column: int, beside: Array) -> None:
    """Close the gap, leaving `size` columns, and restore the triangle by Givens rotations."""
    for i in range(size + 1):
        for place in range(np.uintp(max(column, i - 1)), np.uintp(size)):
            root[i, place] = root[i, place + np.uintp(1)]
    for i in range(column, size):
        length = np.sqrt(root[i, i] ** 2 + root[i + 1, i] ** 2)
        cosine, sine = root[i, i] / length, root[i + 1, i] / length
        for k in range(np.uintp(i), np.uintp(size)):
            upper, lower = root[i, k], root[i + 1, k]
            root[i, k], root[i + 1, k] = cosine * upper + sine * lower, cosine * lower - sine * upper
        beside[i], beside[i + 1] = cosine * beside[i] + sine * beside[i + 1], cosine * beside[i + 1] - sine * beside[i]
