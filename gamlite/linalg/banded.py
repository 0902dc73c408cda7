"""Penalised least squares, (R'R + lam P'P) c = b, where R and P have four entries in each row from the diagonal on.

The sum's factors U'DU come from Givens rotations of the two roots, without square roots (Gentleman 1973, *Least
squares computations by Givens transformations*). To form the sum would lose R'R beside a large penalty.
The band of its inverse V follows from the factors (Hutchinson and de Hoog 1985, *Smoothing noisy data with spline
functions*). So the time is linear in the size.

Entry [i, k] of a band lies in column i + k. Bands and vectors end in three rows of zeros, so that no loop has an edge.
"""

import numpy as np

from gamlite.arrays import Array, kernel, summing_kernel

PADDING = 3

Row = tuple[float, float, float, float]


@kernel
def add_gram(starts: Array, rows: Array, weights: Array, gram: Array) -> None:
    """X'WX, where row i of X holds `rows[i]` from column `starts[i]` on."""
    for i in range(len(rows)):
        for j in range(4):
            for k in range(j, 4):
                gram[starts[i] + j, k - j] += weights[i] * rows[i, j] * rows[i, k]


@kernel
def add_right(starts: Array, rows: Array, weights: Array, y: Array, right: Array) -> None:
    """X'Wy."""
    for i in range(len(rows)):
        for j in range(4):
            right[starts[i] + j] += weights[i] * y[i] * rows[i, j]


@kernel
def cholesky(band: Array) -> bool:
    """In place. Returns whether the matrix is positive definite."""
    for i in range(len(band) - PADDING):
        if not band[i, 0] > 0:
            return False
        pivot = np.sqrt(band[i, 0])
        for j in range(4):
            band[i, j] /= pivot
        for j in range(1, 4):
            for k in range(j, 4):
                band[i + j, k - j] -= band[i, j] * band[i, k]
    return True


@summing_kernel
def _rotated(row: Row, new: Row, weight: float) -> tuple[Row, Row, float]:
    """A `row` of the factors takes in the first entry of a `new` one. The rest of that goes on, with less weight."""
    (before, a, b, c), (first, second, third, fourth) = row, new
    pivot = before + weight * first * first
    kept, taken = (before / pivot, weight * first / pivot) if pivot else (1.0, 0.0)
    row = pivot, kept * a + taken * second, kept * b + taken * third, kept * c + taken * fourth
    return row, (second - first * a, third - first * b, fourth - first * c, 0.0), weight * kept


@summing_kernel
def factorise(root: Array, penalty: Array, lam: float, factors: Array) -> None:
    """`factors` gets D in place of U's diagonal of ones. The four rows that are not yet final stay in registers."""
    first = second = third = fourth = empty = (0.0, 0.0, 0.0, 0.0)
    for i in range(len(root) - PADDING):
        of_root = root[i, 0], root[i, 1], root[i, 2], root[i, 3]
        of_penalty = penalty[i, 0], penalty[i, 1], penalty[i, 2], penalty[i, 3]
        for new, weight in ((of_root, 1.0), (of_penalty, lam)):
            first, new, weight = _rotated(first, new, weight)
            second, new, weight = _rotated(second, new, weight)
            third, new, weight = _rotated(third, new, weight)
            fourth = (fourth[0] + weight * new[0] * new[0], 0.0, 0.0, 0.0)
        factors[i, 0], factors[i, 1], factors[i, 2], factors[i, 3] = first
        first, second, third, fourth = second, third, fourth, empty


@kernel
def solve(factors: Array, out: Array) -> None:
    """In place."""
    size = len(factors) - PADDING
    # What the entries so far take from the next three; and then the last three that were found.
    first = second = third = 0.0
    for i in range(size):
        x = out[i] = out[i] - first
        first, second, third = second + factors[i, 1] * x, third + factors[i, 2] * x, factors[i, 3] * x
    first = second = third = 0.0
    for i in range(size - 1, -1, -1):
        out[i] = out[i] / factors[i, 0] - factors[i, 3] * third - factors[i, 2] * second - factors[i, 1] * first
        first, second, third = out[i], first, second


@kernel
def invert(factors: Array, out: Array) -> None:
    """The band of V, the covariance of x where Ux has independent entries of the variances 1/D.

    From the last entry back, each x is a regression on the next three. Under a large penalty those are nearly equal,
    so the recursion holds the covariance of x = x[i + 1], d = x[i + 1] - x[i + 2] and e = x[i + 2] - x[i + 3].
    """
    xx = xd = xe = dd = de = ee = 0.0
    for i in range(len(factors) - PADDING - 1, -1, -1):
        # The step x[i] - x[i + 1]: its regression on the three, its covariance with them, and its variance.
        on_e, on_d = factors[i, 3], factors[i, 3] + factors[i, 2]
        on_x = -(1 + factors[i, 1] + on_d)
        with_x = on_x * xx + on_d * xd + on_e * xe
        with_d = on_x * xd + on_d * dd + on_e * de
        with_e = on_x * xe + on_d * de + on_e * ee
        variance = on_x * with_x + on_d * with_d + on_e * with_e + 1 / factors[i, 0]
        out[i, 1] = xx + with_x
        out[i, 0] = out[i, 1] + with_x + variance
        out[i, 2] = out[i, 1] - (xd + with_d)
        out[i, 3] = out[i, 2] - (xe + with_e)
        xx, xd, xe, dd, de, ee = out[i, 0], with_x + variance, xd + with_d, variance, with_d, dd


@kernel
def trace(left: Array, right: Array) -> float:
    """Of the product of two symmetric matrices."""
    total = 0.0
    for i in range(len(left)):
        beside = left[i, 1] * right[i, 1] + left[i, 2] * right[i, 2] + left[i, 3] * right[i, 3]
        total += left[i, 0] * right[i, 0] + 2 * beside
    return total


@kernel
def log_determinant(factors: Array) -> float:
    total = 0.0
    for i in range(len(factors) - PADDING):
        total += np.log(factors[i, 0])
    return total


@kernel
def quadratic_form(band: Array, start: int, a: float, b: float, c: float, d: float) -> float:
    """x'Vx, where x holds these four values from `start` on."""
    first = a * band[start, 0] + 2 * (b * band[start, 1] + c * band[start, 2] + d * band[start, 3])
    second = b * band[start + 1, 0] + 2 * (c * band[start + 1, 1] + d * band[start + 1, 2])
    return (
        a * first + b * second + c * (c * band[start + 2, 0] + 2 * d * band[start + 2, 1]) + d * d * band[start + 3, 0]
    )
