"""The products and triangular solves of the active set, on four rows of a matrix at a time.

Each number that is fetched then serves several sums. The loops index whole arrays, as a slice costs more than a short
loop does; their counters are unsigned, since a test for negative ones would keep them out of vector lanes. Where the
rows run out, the last one is repeated.
"""

import numpy as np

from gamlite.arrays import Array, summing_kernel


@summing_kernel
def _four(rows: Array, first: int) -> tuple[int, int, int, int]:
    last = len(rows) - 1
    return rows[first], rows[min(first + 1, last)], rows[min(first + 2, last)], rows[min(first + 3, last)]


@summing_kernel
def column_products(x: Array, columns: Array, vector: Array, out: Array) -> None:
    """Set these columns' entries of `out` to their products with the vector."""
    for first in range(0, len(columns), 4):
        a, b, c, d = _four(columns, first)
        p = q = r = s = 0.0
        for i in range(len(vector)):
            p += x[a, i] * vector[i]
            q += x[b, i] * vector[i]
            r += x[c, i] * vector[i]
            s += x[d, i] * vector[i]
        out[a], out[b], out[c], out[d] = p, q, r, s


@summing_kernel
def cross_products(x: Array, few: Array, many: Array, out: Array) -> None:
    """`out` gets a row for each of a few columns, with its products with each of many. It needs three spare places."""
    for first in range(0, len(many), 4):
        a, b, c, d = _four(many, first)
        for upper in range(0, len(few), 2):
            lower = min(upper + 1, len(few) - 1)
            u, v = few[upper], few[lower]
            ua = ub = uc = ud = va = vb = vc = vd = 0.0
            for i in range(x.shape[1]):
                ua, va = ua + x[u, i] * x[a, i], va + x[v, i] * x[a, i]
                ub, vb = ub + x[u, i] * x[b, i], vb + x[v, i] * x[b, i]
                uc, vc = uc + x[u, i] * x[c, i], vc + x[v, i] * x[c, i]
                ud, vd = ud + x[u, i] * x[d, i], vd + x[v, i] * x[d, i]
            out[upper, first], out[upper, first + 1], out[upper, first + 2], out[upper, first + 3] = ua, ub, uc, ud
            out[lower, first], out[lower, first + 1], out[lower, first + 2], out[lower, first + 3] = va, vb, vc, vd


@summing_kernel
def set_residual(residual: Array, y: Array, x: Array, coefficients: Array, active: Array) -> None:
    for i in range(len(y)):
        residual[i] = y[i]
    for first in range(0, len(active), 4):
        (a, b, c, d), left = _four(active, first), len(active) - first
        p, q, r, s = (
            coefficients[a],
            coefficients[b] * (left > 1),
            coefficients[c] * (left > 2),
            coefficients[d] * (left > 3),
        )
        for i in range(len(y)):
            residual[i] -= (p * x[a, i] + q * x[b, i]) + (r * x[c, i] + s * x[d, i])


@summing_kernel
def forward_substitute(root: Array, size: int, vectors: Array) -> None:
    """Solve R'z = v in place for each row of `vectors`, where R is the first `size` rows and columns of `root`."""
    for a in range(0, size, 4):
        b, c, d, stop = a + 1, a + 2, a + 3, min(a + 4, size)
        for k in range(len(vectors)):
            for i in range(a, stop):
                left = vectors[k, i]
                for row in range(a, i):
                    left -= root[row, i] * vectors[k, row]
                vectors[k, i] = left / root[i, i]
        for k in range(len(vectors) if stop < size else 0):
            p, q, r, s = vectors[k, a], vectors[k, b], vectors[k, c], vectors[k, d]
            for i in range(np.uintp(stop), np.uintp(size)):
                vectors[k, i] -= (p * root[a, i] + q * root[b, i]) + (r * root[c, i] + s * root[d, i])


@summing_kernel
def back_substitute(root: Array, size: int, z: Array, out: Array) -> None:
    """Solve R out = z."""
    for a in range((size - 1) // 4 * 4, -1, -4):
        b, c, d, stop = a + 1, a + 2, a + 3, min(a + 4, size)
        p = q = r = s = 0.0
        for i in range(np.uintp(stop), np.uintp(size)):
            p += root[a, i] * out[i]
            q += root[b, i] * out[i]
            r += root[c, i] * out[i]
            s += root[d, i] * out[i]
        for row in range(stop - 1, a - 1, -1):
            left = z[row] - (p, q, r, s)[row - a]
            for later in range(row + 1, stop):
                left -= root[row, later] * out[later]
            out[row] = left / root[row, row]
