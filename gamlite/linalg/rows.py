"""A chunk of the model matrix: dense columns for BLAS, then compact ones for the kernels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gamlite.arrays import Array
from gamlite.linalg import kernels
from gamlite.linalg.blocks import Block, Storage
from gamlite.linalg.gram import BorderedGram, DenseGram, Gram
from gamlite.linalg.grouped_rows import GroupedRows
from gamlite.linalg.sparse_gram import SparseGram


@dataclass(frozen=True, eq=False)
class DesignRows:
    """`dense` has a row per column. The last `eliminated` of the `compact` columns are one factor's, or `grouped`.

    Vectors go in and come out as rows: one, or a stack of them.
    """

    dense: Array
    arrays: tuple[Array, Array, Array, Array]
    compact: int
    eliminated: int = 0
    grouped: GroupedRows | None = None

    @classmethod
    def join(cls, blocks: Sequence[Block], n: int, eliminated: int = 0) -> "DesignRows":
        """Blocks side by side: the dense ones first, and the rest in their order."""
        if len(blocks) == 1 and blocks[0].storage == Storage.QUADS:
            values, starts, size = blocks[0]
            assert starts is not None
            return cls(
                np.empty((0, n)), (starts, values, np.empty((0, n), np.int32), np.empty((0, n))), size, eliminated
            )
        return cls._copied(blocks, n, eliminated)

    @classmethod
    def _copied(cls, blocks: Sequence[Block], n: int, eliminated: int) -> "DesignRows":
        runs = [0, 0, 0]
        for block in blocks:
            runs[block.storage] += len(block.values)
        values = [np.empty((runs[0], n)), np.empty((runs[1], n)), np.empty((runs[2], n, 4))]
        starts = [np.empty((count, n), np.int32) for count in (0, runs[1], runs[2])]
        filled, compact = [0, 0, 0], 0
        for block in blocks:
            kind = block.storage
            place = slice(filled[kind], filled[kind] + len(block.values))
            values[kind][place], filled[kind] = block.values, place.stop
            if block.starts is not None:
                np.add(block.starts, np.int32(compact), out=starts[kind][place])
                compact += block.size
        singles, quads = Storage.SINGLES, Storage.QUADS
        return cls(values[0], (starts[quads], values[quads], starts[singles], values[singles]), compact, eliminated)

    @property
    def n(self) -> int:
        return self.dense.shape[1]

    @property
    def _leading(self) -> int:
        """How many of the runs of single values are not those of eliminated terms."""
        own = sum(len(run.values) for run in self.grouped.runs) if self.grouped else bool(self.eliminated)
        return len(self.arrays[3]) - own

    def less(self, shares: Array, other: "DesignRows") -> "DesignRows":
        """Each row less its share of the other's. Eliminated terms must be grouped."""
        (starts, quads, places, singles), leading = self.arrays, self._leading
        theirs = -shares * other.arrays[3]

        def interleaved(own: Array, others: Array) -> Array:
            return np.concatenate([own[:leading], others[:leading], own[leading:], others[leading:]])

        arrays = (
            np.concatenate([starts, other.arrays[0]]),
            np.concatenate([quads, -shares[:, None] * other.arrays[1]]),
            interleaved(places, other.arrays[2]),
            interleaved(singles, theirs),
        )
        grouped = None
        if self.grouped and other.grouped:
            runs = tuple(run._replace(values=-shares * run.values) for run in other.grouped.runs)
            grouped = replace(self.grouped, runs=self.grouped.runs + runs)
        return replace(self, dense=self.dense - shares * other.dense, arrays=arrays, grouped=grouped)

    def extended(self, combinations: Array) -> "DesignRows":
        """With these combinations of the columns as further dense columns, in front."""
        if not len(combinations):
            return self
        return replace(self, dense=np.concatenate([self.leading_times(combinations), self.dense]))

    def leading_times(self, vectors: Array) -> Array:
        """Xb for a stack of vectors that leave out the eliminated columns."""
        return self.times(np.pad(vectors, [(0, 0), (0, self.eliminated)]) if self.eliminated else vectors)

    def times(self, vectors: Array) -> Array:
        """Xb."""
        stack, split = vectors if vectors.ndim == 2 else vectors[None], len(self.dense)
        # BLAS is slow to form an outer product.
        out = stack[:, :1] * self.dense if split == 1 else stack[:, :split] @ self.dense
        if self.compact:
            out = np.ascontiguousarray(out)
            kernels.times(*self.arrays, np.array(stack[:, split:], order="C"), out)
        return out if vectors.ndim == 2 else out[0]

    def transpose_times(self, vectors: Array) -> Array:
        """X'v."""
        stack = vectors if vectors.ndim == 2 else vectors[None]
        out = np.concatenate([stack @ self.dense.T, self._compact_sums(stack)], axis=1)
        return out if vectors.ndim == 2 else out[0]

    def _compact_sums(self, stack: Array) -> Array:
        out = np.zeros((len(stack), self.compact))
        if self.compact:
            kernels.transpose_times(*self.arrays, np.ascontiguousarray(stack), out)
        return out

    def gram(self, weights: Array) -> Gram:
        """X'WX."""
        return self.gram_from(*self.products(weights), weights)

    def gram_from(self, columns: Array, tail: Array, weights: Array) -> Gram:
        """From the results of `products`."""
        size = columns.shape[1]
        if self.grouped:
            return SparseGram(columns[:size], columns[size:], self.grouped.gram(weights), self.grouped.sparsity)
        return BorderedGram(columns[:size], columns[size:], tail) if self.eliminated else DenseGram(columns)

    def products(self, weights: Array) -> tuple[Array, Array]:
        """Of X'WX: the columns that are not eliminated, and the diagonal in those that are."""
        split, inner = len(self.dense), self.compact - self.eliminated
        size = split + inner
        out = np.empty((split + self.compact, size))
        if split > 8 and weights.min() >= 0:
            # A product with its own transpose takes half the work.
            roots = np.sqrt(weights)
            weighted = self.dense * roots
            out[:split, :split] = weighted @ weighted.T
            if self.compact:
                weighted *= roots
        else:
            weighted = self.dense * weights
            out[:split, :split] = weighted @ self.dense.T
        half, diagonal = np.zeros((self.compact, inner)), np.zeros(self.compact)
        if self.compact:
            kernels.half_gram(*self.arrays, self._leading, weights, half, diagonal)
            out[split:, :split] = self._compact_sums(weighted).T
            out[:split, split:] = out[split:size, :split].T
            out[split:, split:] = half
            out[split:size, split:] += half[:inner].T
            out.reshape(-1)[split * (size + 1) : size * size : size + 1] += diagonal[:inner]
        return out, diagonal[inner:]

    def quadratic_forms(self, matrix: Gram) -> Array:
        """diag(XVX')."""
        out = self.leading_forms(matrix.leading_columns(), matrix.diagonal())
        if self.grouped:
            self.grouped.quadratic_forms(matrix, out)
        return out

    def leading_forms(self, columns: Array, diagonal: Array) -> Array:
        """The same from V's leading columns and its diagonal, without the products of grouped terms with each other."""
        split = len(self.dense)
        # The compact columns meet the dense ones twice.
        with_dense = 2 * columns[:, :split].T
        with_dense[:, :split] /= 2
        out = np.einsum("ij,ij->j", self.times(with_dense), self.dense)
        if self.compact:
            inner, diagonal = np.array(columns[split:, split:], order="C"), diagonal[split:].copy()
            if self.grouped:
                diagonal[-self.eliminated :] = 0
            kernels.quadratic_forms(*self.arrays, self._leading, inner, diagonal, out)
        return out
