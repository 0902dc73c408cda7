"""Linear maps between two sets of coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from gamlite.arrays import Array

# A NumPy array, or a SciPy sparse array where it is large and mostly zeros.
Matrix = Any
# Rows, columns, and the entries there. None stands for an identity.
Placed = tuple[slice, slice, Array | None]

# Up to this many entries, SciPy's overhead for each sparse product costs more than the zeros do.
_LARGEST_DENSE = 300**2
# A dense product does about this many operations in the time that a sparse one does one.
_BLAS_ADVANTAGE = 25


@dataclass(frozen=True, eq=False)
class Rotation:
    """Turns the effects of each level alike. `axes` has, by a term's first column, its levels and their new axes."""

    axes: dict[int, tuple[int, Array]]

    @property
    def T(self) -> "Rotation":
        return Rotation({start: (levels, matrix.T) for start, (levels, matrix) in self.axes.items()})

    def __matmul__(self, vectors: Array) -> Array:
        out = vectors.copy()
        for start, (levels, matrix) in self.axes.items():
            own = out[start : start + levels * len(matrix)]
            if own.ndim == 1:
                own[:] = (own.reshape(levels, -1) @ matrix.T).ravel()
            else:
                own[:] = (matrix @ own.reshape(levels, len(matrix), -1)).reshape(own.shape)
        return out


@dataclass(frozen=True, eq=False)
class LinearMap:
    """`matrix` acts on the first entries of a vector. Those of eliminated terms pass through, with any `rotation`."""

    matrix: Matrix
    rotation: Rotation | None = None

    def then(self, rotation: Rotation) -> "LinearMap":
        """This map, of coefficients whose axes have been turned."""
        if self.rotation is not None:
            old = self.rotation.axes
            rotation = Rotation(
                {start: (levels, old[start][1] @ new) for start, (levels, new) in rotation.axes.items()}
            )
        return LinearMap(self.matrix, rotation)

    @classmethod
    def assemble(cls, shape: tuple[int, int], blocks: Sequence[Placed]) -> "LinearMap":
        if shape[0] * shape[1] <= _LARGEST_DENSE or _is_full(shape, blocks):
            matrix = np.zeros(shape)
            for rows, columns, block in blocks:
                if block is None:
                    np.fill_diagonal(matrix[rows, columns], 1)
                else:
                    matrix[rows, columns] = block
            return cls(matrix)
        entries = []
        for rows, columns, block in blocks:
            down, across = (np.arange(rows.stop - rows.start),) * 2 if block is None else np.nonzero(block)
            values = np.ones(len(down)) if block is None else block[down, across]
            entries.append((values, down + rows.start, across + columns.start))
        values, down, across = map(np.concatenate, zip(*entries, strict=True))
        return cls(sparse.csr_array((values, (down, across)), shape=shape))

    @property
    def T(self) -> "LinearMap":
        return LinearMap(self.matrix.T, self.rotation and self.rotation.T)

    def __abs__(self) -> "LinearMap":
        return LinearMap(abs(self.matrix))

    def __matmul__(self, vectors: Array) -> Array:
        size = self.matrix.shape[1]
        if size == len(vectors):
            return self.matrix @ vectors
        passed = vectors[size:] if self.rotation is None else self.rotation @ vectors[size:]
        return np.concatenate([self.matrix @ vectors[:size], passed])

    def dense(self) -> Array:
        """The part that is not passed through."""
        return _dense(self.matrix)

    def rows(self, places: Array | slice) -> tuple[Array, Array]:
        """The columns that these rows use, and the rows' entries in them."""
        rows = _dense(self.matrix[places])
        used = np.flatnonzero(rows.any(axis=0))
        return used, rows[:, used]

    def combined_columns(self, columns: Array, weights: Array) -> Array:
        return self.matrix[:, columns] @ weights

    def below_zeros(self, count: int) -> "LinearMap":
        """With so many rows of zeros on top."""
        zeros = np.zeros((count, self.matrix.shape[1]))
        if isinstance(self.matrix, np.ndarray):
            return LinearMap(np.concatenate([zeros, self.matrix]))
        return LinearMap(sparse.vstack([sparse.csr_array(zeros), self.matrix], format="csr"))

    def edited(self, replaced: Array, replacements: Array, dropped: Array) -> "LinearMap":
        """With some columns replaced, and others dropped."""
        size = self.matrix.shape[1]
        source = np.arange(size)
        source[replaced] = size + np.arange(len(replaced))
        source = np.delete(source, dropped)
        if isinstance(self.matrix, np.ndarray):
            return LinearMap(np.concatenate([self.matrix, replacements], axis=1)[:, source])
        return LinearMap(sparse.hstack([self.matrix, sparse.csr_array(replacements)], format="csr")[:, source])


def _is_full(shape: tuple[int, int], blocks: Sequence[Placed]) -> bool:
    entries = sum(rows.stop - rows.start if block is None else np.count_nonzero(block) for rows, _, block in blocks)
    return bool(entries * _BLAS_ADVANTAGE > shape[0] * shape[1])


def _dense(matrix: Matrix) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
