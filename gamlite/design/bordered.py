"""Symmetric matrices whose last block is diagonal, as X'WX is when its last term is a factor.

    [ head    border' ]
    [ border  diag(tail) ]

The tail is empty unless the model has a random effect with many levels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from gamlite.arrays import Array

# A NumPy array, or a SciPy sparse array where it is large and mostly zeros.
Matrix = Any

_LARGEST_DENSE = 300**2
# A dense product does about this many operations in the time that a sparse one does one.
_BLAS_ADVANTAGE = 25


@dataclass(frozen=True, eq=False)
class Bordered:
    head: Array
    border: Array
    tail: Array

    @classmethod
    def plain(cls, head: Array) -> "Bordered":
        return cls(head, head[:0], np.empty(0))

    def __add__(self, other: "Bordered") -> "Bordered":
        return Bordered(self.head + other.head, self.border + other.border, self.tail + other.tail)

    def __matmul__(self, vectors: Array) -> Array:
        if not len(self.tail):
            return self.head @ vectors
        upper, lower = vectors[: len(self.head)], vectors[len(self.head) :]
        return np.concatenate(
            [self.head @ upper + self.border.T @ lower, self.border @ upper + (self.tail * lower.T).T]
        )

    def diagonal(self) -> Array:
        return np.concatenate([self.head.diagonal(), self.tail])

    def transformed(self, matrix: Matrix) -> "Bordered":
        """M'AM, where M acts on the head and leaves the tail alone."""
        return Bordered(matrix.T @ (self.head @ matrix), self.border @ matrix, self.tail)


def on_head(matrix: Matrix, vectors: Array) -> Array:
    """The matrix times the leading entries of the vectors. Any further entries, the tail's, pass through."""
    size = matrix.shape[1]
    return matrix @ vectors if size == len(vectors) else np.concatenate([matrix @ vectors[:size], vectors[size:]])


def assemble(shape: tuple[int, int], blocks: Sequence[tuple[slice, slice, Array | None]]) -> Matrix:
    """A matrix from blocks at given rows and columns. None stands for an identity."""
    if shape[0] * shape[1] <= _LARGEST_DENSE or _is_full(shape, blocks):
        matrix = np.zeros(shape)
        for rows, columns, block in blocks:
            if block is None:
                np.fill_diagonal(matrix[rows, columns], 1)
            else:
                matrix[rows, columns] = block
        return matrix
    entries = []
    for rows, columns, block in blocks:
        down, across = (np.arange(rows.stop - rows.start),) * 2 if block is None else np.nonzero(block)
        values = np.ones(len(down)) if block is None else block[down, across]
        entries.append((values, down + rows.start, across + columns.start))
    values, down, across = map(np.concatenate, zip(*entries, strict=True))
    return sparse.csr_array((values, (down, across)), shape=shape)


def _is_full(shape: tuple[int, int], blocks: Sequence[tuple[slice, slice, Array | None]]) -> bool:
    entries = sum(rows.stop - rows.start if block is None else np.count_nonzero(block) for rows, _, block in blocks)
    return bool(entries * _BLAS_ADVANTAGE > shape[0] * shape[1])


def dense(matrix: Matrix) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
