"""X'WX and its inverse where the eliminated terms' block is sparse: for slopes, and nested or crossed effects."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Self

import numpy as np

from gamlite.arrays import Array
from gamlite.linalg.covariance import BlockCovariance, Covariance
from gamlite.linalg.gram import Gram, Inverted, invert
from gamlite.linalg.maps import LinearMap, Rotation
from gamlite.linalg.sparse_factor import SparseFactor, symmetric_times
from gamlite.linalg.sparsity import Compressed, Sparsity
from gamlite.state import Record, State

# Up to this many eliminated columns, sums over all of V are exact. Beyond, they leave out entries off the pattern.
_MOST_WHOLE = 1000


@dataclass(frozen=True, eq=False)
class SparseGram(Gram):
    """[[head, border'], [border, K]], where `values` has the blocks of K laid end to end.

    If these are selected entries of a covariance, that is the `source` of any others.
    """

    kind = "gram.sparse"
    border: Array
    values: Array
    sparsity: Sparsity
    source: Covariance | None = None

    @cached_property
    def blocks(self) -> tuple[Array, ...]:
        return self.sparsity.split(self.values)

    @cached_property
    def _by_column(self) -> Array:
        return self.values[self.sparsity.compressed.sources]

    def __add__(self, other: "SparseGram") -> "SparseGram":
        return SparseGram(self.head + other.head, self.border + other.border, self.values + other.values, self.sparsity)

    def __matmul__(self, vectors: Array) -> Array:
        upper, lower = vectors[: len(self.head)], vectors[len(self.head) :]
        products = _times(self.sparsity.compressed, self._by_column, lower)
        return np.concatenate([self.head @ upper + self.border.T @ lower, self.border @ upper + products])

    def diagonal(self) -> Array:
        own = self.blocks[: len(self.sparsity.levels)]
        return np.concatenate([self.head.diagonal(), *(blocks.diagonal(0, 1, 2).ravel() for blocks in own)])

    @property
    def sizes(self) -> tuple[int, int]:
        return sum(self.border.shape), len(self.border)

    def transformed(self, linear: LinearMap) -> "SparseGram":
        gram = replace(self, head=linear.matrix.T @ (self.head @ linear.matrix), border=self.border @ linear.matrix)
        return gram if linear.rotation is None else gram.rotated(linear.rotation)

    def rotated(self, rotation: Rotation) -> "SparseGram":
        """R'AR."""
        axes, parts = {start: matrix for start, (_, matrix) in rotation.axes.items()}, []
        starts, widths = self.sparsity.starts, self.sparsity.widths
        for ((t, u), _, _), blocks in zip(self.sparsity.block_levels, self.blocks, strict=True):
            left, right = (axes.get(starts[v], np.eye(widths[v])) for v in (t, u))
            both = (left[:, None, :, None] * right[None, :, None, :]).reshape(blocks[0].size, -1)
            parts.append((blocks.reshape(len(blocks), -1) @ both).ravel())
        return SparseGram(self.head, rotation.T @ self.border, np.concatenate(parts), self.sparsity)

    def selected(self, covariance: Covariance) -> "SparseGram":
        head, border, _ = covariance.split(len(self.head))
        levels, source = self.sparsity.block_levels, covariance if isinstance(covariance, SparseCovariance) else None
        sides = [
            (self.sparsity.columns(t, later), self.sparsity.columns(u, earlier)) for (t, u), later, earlier in levels
        ]
        if source is None:
            tail = covariance.whole()[len(head) :, len(head) :]
            values = np.concatenate([tail[down[:, :, None], across[:, None, :]].ravel() for down, across in sides])
        else:
            explained = [
                np.einsum("kap,kbp->kab", border[down], source.regression[across]).ravel() for down, across in sides
            ]
            values = source.factor.selected_inverse() + np.concatenate(explained)
        return SparseGram(head, border, values, self.sparsity, covariance)

    def factor(self, penalty: Array) -> Inverted:
        tail = penalty[len(self.head) :]
        factor = SparseFactor.of(self.sparsity.compressed, self._by_column, tail)
        regression = -factor.solve(self.border)
        inverse, log_determinant = invert(self._penalised_head(penalty) + self.border.T @ regression)
        return Inverted(
            SparseCovariance(inverse, regression, factor, self, tail), log_determinant + factor.log_determinant
        )

    def covariance_products(self, terms: list[int]) -> tuple[Array, Array, list[int]]:
        """Of A = W^½ Z E Z' W^½, for each term and symmetric unit matrix E: every tr(AB), each tr A, and its term."""
        units = {term: _symmetric_units(self.sparsity.widths[term]) for term in terms}
        owners = [term for term in terms for _ in units[term]]
        products, is_of = np.zeros((len(owners), len(owners))), np.array(owners)
        for array, (((t, u), _, _), blocks) in enumerate(zip(self.sparsity.block_levels, self.blocks, strict=True)):
            if t in units and u in units:
                own = np.einsum("eab,bcad,fcd->ef", units[t], np.tensordot(blocks, blocks, (0, 0)), units[u])
                products[np.ix_(is_of == t, is_of == u)] += own
                # A block off the diagonal stands for its transpose too.
                products[np.ix_(is_of == u, is_of == t)] += own.T * (array >= len(self.sparsity.levels))
        traces = [np.vdot(unit, self.blocks[term].sum(axis=0)) for term in terms for unit in units[term]]
        return products, np.array(traces), owners

    def leading_columns(self) -> Array:
        return np.concatenate([self.head, self.border])

    def state(self) -> State:
        return {"leading": self.head, "border": self.border, "blocks": self.values, "sparsity": self.sparsity}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        head, sparsity = saved.square("leading"), saved.take("sparsity", Sparsity)
        values = saved.array("blocks", sum(map(prod, sparsity.shapes)))
        return cls(head, saved.array("border", sparsity.starts[-1], len(head)), values, sparsity)


def _symmetric_units(width: int) -> Array:
    units = np.eye(width * width).reshape(width, width, width, width)
    return (units + units.swapaxes(0, 1))[np.tri(width, dtype=bool)]


def _times(pattern: Compressed, values: Array, vectors: Array) -> Array:
    columns = np.ascontiguousarray(vectors.reshape(len(vectors), -1))
    out = np.zeros(columns.shape)
    symmetric_times(pattern.starts, pattern.rows, pattern.order, values, columns, out)
    return out.reshape(vectors.shape)


@dataclass(frozen=True, eq=False)
class SparseCovariance(BlockCovariance):
    """`factor` is of the `gram`'s sparse block plus the `penalty`."""

    kind = "covariance.sparse"
    factor: SparseFactor
    gram: SparseGram
    penalty: Array

    def _conditional_times(self, vectors: Array) -> Array:
        return self.factor.solve(vectors)

    def _conditional_diagonal(self) -> Array:
        return self.factor.inverse_diagonal()

    def _conditional_squares(self, row: Array) -> Array:
        if len(row) <= _MOST_WHOLE:
            return row @ self.factor.solve(np.eye(len(row))) ** 2
        return _times(self.factor.pattern, self.factor.on_pattern**2, row)

    def _conditional_entries(self, down: Array, across: Array) -> Array:
        return self.factor.inverse_entries(down, across)

    def level_sums(self, columns: slice, width: int) -> Array:
        start, stop, sparsity = columns.start - len(self.head), columns.stop - len(self.head), self.gram.sparsity
        own = sparsity.split(self.factor.selected_inverse())[sparsity.starts.index(start)]
        border, regression = (part[start:stop].reshape(len(own), width, -1) for part in (self._border, self.regression))
        explained = (border.reshape(len(own), -1).T @ regression.reshape(len(own), -1)).reshape(2 * border.shape[1:])
        return (np.ones(len(own)) @ own.reshape(len(own), -1)).reshape(width, width) + explained.trace(0, 1, 3)

    def state(self) -> State:
        return {"leading": self.head, "regression": self.regression, "gram": self.gram, "penalty": self.penalty}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        gram = saved.take("gram", SparseGram)
        penalty = saved.array("penalty", len(gram.border))
        factor = SparseFactor.of(gram.sparsity.compressed, gram._by_column, penalty)
        return cls(
            saved.array("leading", *gram.head.shape),
            saved.array("regression", *gram.border.shape),
            factor,
            gram,
            penalty,
        )
