"""The inverse V of X'WX + S, behind an interface that never needs it whole.

Where X'WX + S has the dense block A, the sparse block D and the border C between them, V = U Σ U' + diag(0, D⁻¹),
with the inverse Schur complement Σ = (A - C'D⁻¹C)⁻¹ and U = [I; -D⁻¹C]. Memory is then linear in the length of D.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gamlite.arrays import Array
from gamlite.linalg.dense import square_root, symmetric_inverse
from gamlite.linalg.maps import LinearMap
from gamlite.linalg.symmetric import Symmetric
from gamlite.settings import check_memory
from gamlite.state import Record, State


@dataclass(frozen=True, eq=False)
class Covariance(Symmetric):
    """The coefficients' covariance at unit dispersion."""

    head: Array

    @abstractmethod
    def squared_times(self, rows: Array) -> Array:
        """`rows` times the element-wise square of V."""

    @abstractmethod
    def split(self, size: int) -> tuple[Array, Array, Array]:
        """The leading block of this size, the border below it, and the rest of the diagonal."""

    @abstractmethod
    def whole(self) -> Array: ...

    def after(self, columns: Array, rows: Array) -> Array:
        """`rows` times the square of these columns, which is not formed if it has eliminated ones."""
        size, eliminated = self.sizes
        if columns.max(initial=-1) < size - eliminated:
            return rows @ self.block(columns)
        whole = np.zeros((size, len(rows)))
        whole[columns] = rows.T
        return (self @ whole)[columns].T

    def variances(self, linear: LinearMap) -> Array:
        """diag(MVM')."""
        matrix = linear.matrix
        size = matrix.shape[1]
        return np.concatenate([(matrix * (matrix @ self.head[:size, :size])).sum(axis=1), self.diagonal()[size:]])

    def given(self, columns: Array, directions: Array) -> Self:
        """V if these combinations of some coefficients were known. They must be uncorrelated, with variance 1."""
        explained = self.head[:, columns] @ directions
        return replace(self, head=self.head - explained @ explained.T)

    def entries(self, down: Array, across: Array) -> Array:
        """At these places, which lie all among the eliminated coefficients or all among the others."""
        return self.diagonal()[down] if np.array_equal(down, across) else self.whole()[down, across]

    def level_sums(self, columns: slice, width: int) -> Array:
        """The sum of the diagonal blocks of this width, along the columns of an eliminated term."""
        levels = (columns.stop - columns.start) // width
        return np.einsum("kakb->ab", self.block(columns).reshape(levels, width, levels, width))

    def wald(self, own: slice, values: Array) -> float:
        """b'V⁻¹b for a run of the coefficients."""
        return float(np.square(values @ square_root(symmetric_inverse(self.block(own)))).sum())


@dataclass(frozen=True, eq=False)
class DenseCovariance(Covariance):
    kind = "covariance.dense"

    def __matmul__(self, vectors: Array) -> Array:
        return self.head.dot(vectors)

    def diagonal(self) -> Array:
        return self.head.diagonal()

    def squared_times(self, rows: Array) -> Array:
        return rows.dot(self.head * self.head)

    def split(self, size: int) -> tuple[Array, Array, Array]:
        return self.head[:size, :size], self.head[size:, :size], self.diagonal()[size:]

    def whole(self) -> Array:
        return self.head

    def state(self) -> State:
        return {"matrix": self.head}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        return cls(saved.square("matrix"))


@dataclass(frozen=True, eq=False)
class BlockCovariance(Covariance):
    """`head` is Σ. Given the leading coefficients, the others have the `regression` -D⁻¹C on them, and the
    conditional covariance D⁻¹."""

    regression: Array

    @abstractmethod
    def _conditional_times(self, vectors: Array) -> Array: ...

    @abstractmethod
    def _conditional_diagonal(self) -> Array: ...

    @abstractmethod
    def _conditional_entries(self, down: Array, across: Array) -> Array: ...

    @abstractmethod
    def _conditional_squares(self, row: Array) -> Array:
        """The row times the element-wise square of D⁻¹."""

    @cached_property
    def _border(self) -> Array:
        return self.regression @ self.head

    @cached_property
    def _explained(self) -> Array:
        return np.einsum("ij,ij->i", self._border, self.regression)

    def __matmul__(self, vectors: Array) -> Array:
        lower = vectors[len(self.head) :]
        upper = self.head @ vectors[: len(self.head)] + self._border.T @ lower
        return np.concatenate([upper, self.regression @ upper + self._conditional_times(lower)])

    @cached_property
    def _diagonal(self) -> Array:
        return np.concatenate([self.head.diagonal(), self._explained + self._conditional_diagonal()])

    def diagonal(self) -> Array:
        return self._diagonal

    @property
    def sizes(self) -> tuple[int, int]:
        return sum(self.regression.shape), len(self.regression)

    def squared_times(self, rows: Array) -> Array:
        upper, lower = rows[:, : len(self.head)], rows[:, len(self.head) :]
        squares = self._border**2
        onto_tail = upper @ squares.T
        for i in np.flatnonzero(lower.any(axis=1)):
            weighted = lower[i][:, None] * self._border
            products = self.regression @ (self._border.T @ weighted) + 2 * self._conditional_times(weighted)
            onto_tail[i] += np.einsum("ij,ij->i", products, self.regression) + self._conditional_squares(lower[i])
        return np.concatenate([upper @ self.head**2 + lower @ squares, onto_tail], axis=1)

    def split(self, size: int) -> tuple[Array, Array, Array]:
        return self.head, self._border, self.diagonal()[size:]

    def whole(self) -> Array:
        size, eliminated = self.sizes
        check_memory(3 * size**2, f"The covariance of all {size:,} coefficients", "Use bse or predict_interval")
        tail = self._border @ self.regression.T + self._conditional_times(np.eye(eliminated))
        return np.block([[self.head, self._border.T], [self._border, tail]])

    def entries(self, down: Array, across: Array) -> Array:
        size = len(self.head)
        if down.max(initial=0) < size:
            return self.head[down, across]
        explained = np.einsum("ij,ij->i", self._border[down - size], self.regression[across - size])
        return explained + self._conditional_entries(down - size, across - size)

    def wald(self, own: slice, values: Array) -> float:
        """Among the eliminated coefficients, by Woodbury's identity, with D⁻¹ taken as diagonal."""
        size = len(self.head)
        if own.start < size:
            return super().wald(own, values)
        levels = slice(own.start - size, own.stop - size)
        regression, precision = self.regression[levels], 1 / self._conditional_diagonal()[levels]
        shared = regression.T @ (precision * values)
        inner = np.eye(size) + self.head @ (regression.T * precision @ regression)
        return float(precision @ values**2 - shared @ np.linalg.solve(inner, self.head @ shared))


@dataclass(frozen=True, eq=False)
class SchurCovariance(BlockCovariance):
    """D is diagonal, and `conditional` is 1/D."""

    kind = "covariance.schur"
    conditional: Array

    def _conditional_times(self, vectors: Array) -> Array:
        return (self.conditional * vectors.T).T

    def _conditional_diagonal(self) -> Array:
        return self.conditional

    def _conditional_squares(self, row: Array) -> Array:
        return row * self.conditional**2

    def _conditional_entries(self, down: Array, across: Array) -> Array:
        return self.conditional[down] * (down == across)

    def state(self) -> State:
        return {"leading": self.head, "regression": self.regression, "conditional": self.conditional}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        head, conditional = saved.square("leading"), saved.array("conditional", None)
        return cls(head, saved.array("regression", len(conditional), len(head)), conditional)
