"""Gram matrices X'WX, with a type for each pattern of zeros, and the factors of X'WX + S."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.linalg import LinAlgError

from gamlite.arrays import Array
from gamlite.linalg.covariance import Covariance, DenseCovariance, SchurCovariance
from gamlite.linalg.dense import cholesky, triangular_inverse
from gamlite.linalg.maps import LinearMap, Rotation
from gamlite.linalg.symmetric import Symmetric
from gamlite.state import Record, State


class Factor(Protocol):
    """X'WX + S, ready to be solved."""

    @property
    def covariance(self) -> Covariance:
        """Its inverse."""

    @property
    def log_determinant(self) -> float: ...

    def solve(self, right: Array) -> Array: ...


class Inverted(NamedTuple):
    """The Factor of a direct solve."""

    covariance: Covariance
    log_determinant: float

    def solve(self, right: Array) -> Array:
        return self.covariance @ right


@dataclass(frozen=True, eq=False)
class Gram(Symmetric):
    """A symmetric matrix with entries only where two columns of the design can meet in a row."""

    head: Array

    @abstractmethod
    def __add__(self, other: Self) -> Self: ...

    @abstractmethod
    def transformed(self, linear: LinearMap) -> Self:
        """M'AM."""

    @abstractmethod
    def selected(self, covariance: Covariance) -> Self:
        """The entries of a covariance that this pattern holds: all that the variance of a row needs."""

    @abstractmethod
    def factor(self, penalty: Array) -> Inverted:
        """Of this plus a diagonal. Raises LinAlgError unless the sum is positive definite."""

    @abstractmethod
    def leading_columns(self) -> Array:
        """Those of the terms that are not eliminated, as the kernels take them."""

    def profiled_block(self, places: Array) -> Array:
        """The square of some leading columns, once each has been regressed on the eliminated ones."""
        return self.block(places)

    def rotated(self, rotation: Rotation) -> Self:
        """R'AR, for a pattern that has room for correlated effects."""
        raise NotImplementedError

    def with_ridge(self, share: float) -> Self:
        """With the diagonal raised by this share, and above zero."""
        return replace(self, head=self.head + np.diag(share * self.head.diagonal() + 1e-290))

    def _penalised_head(self, penalty: Array) -> Array:
        head, size = self.head.copy(), len(self.head)
        head.reshape(-1)[:: size + 1] += penalty[:size]
        return head


@dataclass(frozen=True, eq=False)
class DenseGram(Gram):
    kind = "gram.dense"

    def __add__(self, other: "DenseGram") -> "DenseGram":
        return DenseGram(self.head + other.head)

    def __matmul__(self, vectors: Array) -> Array:
        return self.head @ vectors

    def diagonal(self) -> Array:
        return self.head.diagonal()

    def transformed(self, linear: LinearMap) -> "DenseGram":
        return DenseGram(linear.matrix.T @ (self.head @ linear.matrix))

    def selected(self, covariance: Covariance) -> "DenseGram":
        return DenseGram(covariance.whole())

    def factor(self, penalty: Array) -> Inverted:
        inverse, log_determinant = invert(self._penalised_head(penalty))
        return Inverted(DenseCovariance(inverse), log_determinant)

    def leading_columns(self) -> Array:
        return self.head

    def state(self) -> State:
        return {"matrix": self.head}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        return cls(saved.square("matrix"))


@dataclass(frozen=True, eq=False)
class BorderedGram(Gram):
    """[[head, border'], [border, diag(tail)]], as X'WX is when its last term is a factor."""

    kind = "gram.bordered"
    border: Array
    tail: Array

    def __add__(self, other: "BorderedGram") -> "BorderedGram":
        return BorderedGram(self.head + other.head, self.border + other.border, self.tail + other.tail)

    def __matmul__(self, vectors: Array) -> Array:
        upper, lower = vectors[: len(self.head)], vectors[len(self.head) :]
        return np.concatenate(
            [self.head @ upper + self.border.T @ lower, self.border @ upper + (self.tail * lower.T).T]
        )

    def diagonal(self) -> Array:
        return np.concatenate([self.head.diagonal(), self.tail])

    def transformed(self, linear: LinearMap) -> "BorderedGram":
        return BorderedGram(linear.matrix.T @ (self.head @ linear.matrix), self.border @ linear.matrix, self.tail)

    def selected(self, covariance: Covariance) -> "BorderedGram":
        return BorderedGram(*covariance.split(len(self.head)))

    def factor(self, penalty: Array) -> Inverted:
        tail = self.tail + penalty[len(self.head) :]
        if not tail.min() > 0:
            raise LinAlgError("The matrix is not positive definite.")
        scaled = self.border / np.sqrt(tail)[:, None]
        inverse, log_determinant = invert(self._penalised_head(penalty) - scaled.T @ scaled)
        covariance = SchurCovariance(inverse, self.border / -tail[:, None], 1 / tail)
        return Inverted(covariance, log_determinant + np.log(tail).sum())

    def profiled_block(self, places: Array) -> Array:
        border = self.border[:, places] / np.sqrt(np.where(self.tail > 0, self.tail, np.inf))[:, None]
        return self.block(places) - border.T @ border

    def leading_columns(self) -> Array:
        return np.concatenate([self.head, self.border])

    def state(self) -> State:
        return {"leading": self.head, "border": self.border, "diagonal": self.tail}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        head, tail = saved.square("leading"), saved.array("diagonal", None)
        return cls(head, saved.array("border", len(tail), len(head)), tail)


def invert(matrix: Array) -> tuple[Array, float]:
    root = cholesky(matrix)
    inverse_root = triangular_inverse(root)
    return inverse_root.dot(inverse_root.T), 2 * float(np.add.reduce(np.log(root.diagonal())))
