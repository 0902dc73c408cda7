"""The inverse of X'WX + S, behind an interface that never needs it whole.

With a diagonal tail D, head A and border C, the inverse is U Σ U' + diag(0, 1/D), where
Σ = (A - C'D⁻¹C)⁻¹ and U = [I; -D⁻¹C]. Memory is then linear in the tail's length.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.linalg import LinAlgError

from gamlite.arrays import Array
from gamlite.design.bordered import Bordered
from gamlite.linalg import cholesky, triangular_inverse
from gamlite.settings import check_memory


class Covariance(ABC):
    """A symmetric matrix V: the coefficients' covariance at unit dispersion."""

    head: Array

    @abstractmethod
    def __matmul__(self, vectors: Array) -> Array: ...

    @abstractmethod
    def diagonal(self) -> Array: ...

    @abstractmethod
    def squared_times(self, rows: Array) -> Array:
        """`rows` times the element-wise square of V."""

    @abstractmethod
    def bordered(self) -> Bordered:
        """The entries that a row of the design can meet."""

    @abstractmethod
    def whole(self) -> Array: ...


@dataclass(frozen=True, eq=False)
class DenseCovariance(Covariance):
    head: Array

    def __matmul__(self, vectors: Array) -> Array:
        return self.head.dot(vectors)

    def diagonal(self) -> Array:
        return self.head.diagonal()

    def squared_times(self, rows: Array) -> Array:
        return rows.dot(self.head * self.head)

    def bordered(self) -> Bordered:
        return Bordered.plain(self.head)

    def whole(self) -> Array:
        return self.head


@dataclass(frozen=True, eq=False)
class SchurCovariance(Covariance):
    """`head` is Σ, `pull` is -D⁻¹C, and `own` is 1/D."""

    head: Array
    pull: Array
    own: Array

    @cached_property
    def _border(self) -> Array:
        return self.pull @ self.head

    @cached_property
    def _shared(self) -> Array:
        return np.einsum("ij,ij->i", self._border, self.pull)

    def __matmul__(self, vectors: Array) -> Array:
        lower = vectors[len(self.head) :]
        upper = self.head @ vectors[: len(self.head)] + self._border.T @ lower
        return np.concatenate([upper, self.pull @ upper + (self.own * lower.T).T])

    def diagonal(self) -> Array:
        return np.concatenate([self.head.diagonal(), self._shared + self.own])

    def squared_times(self, rows: Array) -> Array:
        upper, lower = rows[:, : len(self.head)], rows[:, len(self.head) :]
        squares = self._border**2
        onto_tail = upper @ squares.T + lower * (self.own * (2 * self._shared + self.own))
        for i in np.flatnonzero(lower.any(axis=1)):
            middle = self._border.T @ (lower[i][:, None] * self._border)
            onto_tail[i] += np.einsum("ij,ij->i", self.pull @ middle, self.pull)
        return np.concatenate([upper @ self.head**2 + lower @ squares, onto_tail], axis=1)

    def bordered(self) -> Bordered:
        return Bordered(self.head, self._border, self._shared + self.own)

    def whole(self) -> Array:
        size = len(self.head) + len(self.own)
        check_memory(3 * size**2, f"The covariance of all {size:,} coefficients", "Use bse or predict_interval")
        return np.block([[self.head, self._border.T], [self._border, self._border @ self.pull.T + np.diag(self.own)]])


def invert(gram: Bordered, penalty: Array) -> tuple[Covariance, float]:
    """The inverse of X'WX + diag(penalty), and the log of its determinant."""
    size = len(gram.head)
    head = gram.head.copy()
    head.reshape(-1)[:: size + 1] += penalty[:size]
    if not len(gram.tail):
        inverse, log_determinant = _invert(head)
        return DenseCovariance(inverse), log_determinant
    tail = gram.tail + penalty[size:]
    if not tail.min() > 0:
        raise LinAlgError("The matrix is not positive definite.")
    scaled = gram.border / np.sqrt(tail)[:, None]
    inverse, log_determinant = _invert(head - scaled.T @ scaled)
    return SchurCovariance(inverse, gram.border / -tail[:, None], 1 / tail), log_determinant + np.log(tail).sum()


def _invert(matrix: Array) -> tuple[Array, float]:
    root = cholesky(matrix)
    inverse_root = triangular_inverse(root)
    return inverse_root.dot(inverse_root.T), 2 * float(np.add.reduce(np.log(root.diagonal())))
