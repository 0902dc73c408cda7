"""LDL' of a sparse matrix that ends in a dense block, and the entries of its inverse Z that lie on its pattern.

Those follow from the last column back, by Z = D⁻¹L⁻¹ + (I - L')Z (Takahashi, Fagan and Chen 1973).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.linalg import LinAlgError
from scipy.linalg import lapack

from gamlite.arrays import Array, kernel
from gamlite.linalg.sparsity import Compressed


@dataclass(frozen=True, eq=False)
class SparseFactor:
    """`values` has D on the diagonal of the sparse columns, and L below it. `root` is the dense block's factor."""

    pattern: Compressed
    values: Array
    root: Array

    @classmethod
    def of(cls, pattern: Compressed, values: Array, diagonal: Array) -> "SparseFactor":
        """Of the matrix with these values on the pattern, plus a diagonal."""
        values, size = values.copy(), len(pattern.order) - pattern.sparse
        values[pattern.starts[:-1]] += diagonal[pattern.order]
        dense = np.zeros((size, size))
        is_positive = _eliminate(pattern.starts, pattern.rows, pattern.sparse, values, dense)
        root, info = lapack.dpotrf(dense.T, lower=1, overwrite_a=1) if size else (dense, 0)
        if info or not is_positive:
            raise LinAlgError("The matrix is not positive definite.")
        return cls(pattern, values, root)

    @property
    def log_determinant(self) -> float:
        pivots = self.values[self.pattern.starts[: self.pattern.sparse]]
        return float(np.log(pivots).sum() + 2 * np.log(self.root.diagonal()).sum())

    def solve(self, right: Array) -> Array:
        order, sparse, starts, rows, *_ = self.pattern
        work = np.array(right.reshape(len(right), -1), order="C")
        _forward(starts, rows, order, sparse, self.values, work)
        if len(self.root) and work.size:
            work[order[sparse:]] = lapack.dpotrs(self.root, work[order[sparse:]], lower=1)[0]
        _backward(starts, rows, order, sparse, self.values, work)
        return work.reshape(right.shape)

    @cached_property
    def _dense_inverse(self) -> Array:
        """Its upper triangle."""
        return lapack.dpotri(self.root, lower=1)[0].T if len(self.root) else self.root

    @cached_property
    def on_pattern(self) -> Array:
        """The entries of the inverse."""
        pattern, inverse = self.pattern, np.zeros(len(self.values))
        _select(pattern.starts, pattern.rows, pattern.sparse, self.values, self._dense_inverse, inverse)
        return inverse

    def selected_inverse(self) -> Array:
        """As the blocks' values laid end to end."""
        return self.on_pattern[self.pattern.places]

    def inverse_diagonal(self) -> Array:
        diagonal = np.empty(len(self.pattern.order))
        diagonal[self.pattern.order] = self.on_pattern[self.pattern.starts[:-1]]
        return diagonal

    def inverse_entries(self, down: Array, across: Array) -> Array:
        """At any places, on the pattern or off it."""
        order, sparse, starts, rows, *_ = self.pattern
        rank, out = order.argsort(), np.zeros(len(down))
        _entries(starts, rows, sparse, self.values, self.on_pattern, self._dense_inverse, rank[down], rank[across], out)
        return out


@kernel
def _find(starts: Array, rows: Array, column: int, row: int) -> int:
    """The place of an entry, or -1."""
    low, high = starts[column], starts[column + 1] - 1
    while low < high:
        middle = (low + high) // 2
        if rows[middle] < row:
            low = middle + 1
        else:
            high = middle
    return low if rows[low] == row else -1


@kernel
def _eliminate(starts: Array, rows: Array, sparse: int, values: Array, dense: Array) -> bool:
    """The sparse columns become their factor, and the upper triangle of `dense` the Schur complement of the rest."""
    for j in range(sparse):
        pivot = values[starts[j]]
        if not pivot > 0:
            return False
        for a in range(starts[j] + 1, starts[j + 1]):
            i, share = rows[a], values[a] / pivot
            if i < sparse:
                for b in range(a, starts[j + 1]):
                    values[_find(starts, rows, i, rows[b])] -= share * values[b]
            else:
                for b in range(a, starts[j + 1]):
                    dense[i - sparse, rows[b] - sparse] -= share * values[b]
            values[a] = share
    for j in range(sparse, len(starts) - 1):
        for a in range(starts[j], starts[j + 1]):
            dense[j - sparse, rows[a] - sparse] += values[a]
    return True


@kernel
def _forward(starts: Array, rows: Array, order: Array, sparse: int, values: Array, work: Array) -> None:
    for j in range(sparse):
        for a in range(starts[j] + 1, starts[j + 1]):
            for k in range(work.shape[1]):
                work[order[rows[a]], k] -= values[a] * work[order[j], k]


@kernel
def _backward(starts: Array, rows: Array, order: Array, sparse: int, values: Array, work: Array) -> None:
    for j in range(sparse - 1, -1, -1):
        for k in range(work.shape[1]):
            work[order[j], k] /= values[starts[j]]
        for a in range(starts[j] + 1, starts[j + 1]):
            for k in range(work.shape[1]):
                work[order[j], k] -= values[a] * work[order[rows[a]], k]


@kernel
def _select(starts: Array, rows: Array, sparse: int, values: Array, dense: Array, inverse: Array) -> None:
    for j in range(sparse, len(starts) - 1):
        for a in range(starts[j], starts[j + 1]):
            inverse[a] = dense[j - sparse, rows[a] - sparse]
    for j in range(sparse - 1, -1, -1):
        diagonal = 1 / values[starts[j]]
        for a in range(starts[j] + 1, starts[j + 1]):
            i = rows[a]
            for b in range(a, starts[j + 1]):
                known = inverse[_find(starts, rows, i, rows[b])] if i < sparse else dense[i - sparse, rows[b] - sparse]
                inverse[a] -= values[b] * known
                if b > a:
                    inverse[b] -= values[a] * known
            diagonal -= values[a] * inverse[a]
        inverse[starts[j]] = diagonal


@kernel
def _entries(
    starts: Array,
    rows: Array,
    sparse: int,
    values: Array,
    inverse: Array,
    dense: Array,
    down: Array,
    across: Array,
    out: Array,
) -> None:
    """An entry off the pattern is a sum of later ones, by the same recursion."""
    for k in range(len(out)):
        waiting = [(down[k], across[k], 1.0)]
        while len(waiting):
            j, i, weight = waiting.pop()
            if j > i:
                j, i = i, j
            if j >= sparse:
                out[k] += weight * dense[j - sparse, i - sparse]
            elif _find(starts, rows, j, i) >= 0:
                out[k] += weight * inverse[_find(starts, rows, j, i)]
            else:
                for a in range(starts[j] + 1, starts[j + 1]):
                    waiting.append((rows[a], i, -weight * values[a]))


@kernel
def symmetric_times(starts: Array, rows: Array, order: Array, values: Array, vectors: Array, out: Array) -> None:
    for j in range(len(starts) - 1):
        for k in range(vectors.shape[1]):
            total = values[starts[j]] * vectors[order[j], k]
            for a in range(starts[j] + 1, starts[j + 1]):
                total += values[a] * vectors[order[rows[a]], k]
                out[order[rows[a]], k] += values[a] * vectors[order[j], k]
            out[order[j], k] += total
