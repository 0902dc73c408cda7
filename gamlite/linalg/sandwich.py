"""The sandwich V M V, which beside an eliminated factor is never formed whole."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.linalg.covariance import Covariance, DenseCovariance, SchurCovariance
from gamlite.linalg.gram import Gram
from gamlite.settings import check_memory


@dataclass(frozen=True, eq=False)
class Meat:
    """`gram`, and among the eliminated columns also U' diag(`factors`) U, for the sparse `sums` U of clusters."""

    gram: Gram
    sums: Any = None
    factors: Array | None = None

    def __matmul__(self, vectors: Array) -> Array:
        out = self.gram @ vectors
        if self.sums is not None:
            eliminated = slice(len(out) - self.sums.shape[1], None)
            out[eliminated] += self.sums.T @ (self.factors * (self.sums @ vectors[eliminated]).T).T
        return out

    def diagonal(self) -> Array:
        out = self.gram.diagonal().copy()
        if self.sums is not None:
            out[len(out) - self.sums.shape[1] :] += self.sums.multiply(self.sums).T @ self.factors
        return out


@dataclass(frozen=True, eq=False)
class _NetMeat:
    """With a penalty, the sandwich gains VSV = V - V(X'WX)V. This is M less that X'WX."""

    meat: Meat
    less: Gram | None

    def __matmul__(self, vectors: Array) -> Array:
        return self.meat @ vectors - (0 if self.less is None else self.less @ vectors)

    def diagonal(self) -> Array:
        return self.meat.diagonal() - (0 if self.less is None else self.less.diagonal())


def sandwich(bread: Covariance, meat: Meat, penalised: Gram | None) -> Covariance:
    """`penalised` is X'WX, if V is the inverse of that plus a penalty."""
    net = _NetMeat(meat, penalised)
    if not isinstance(bread, SchurCovariance):
        return DenseCovariance(_between(bread.whole(), net))
    head, border, _ = bread.split(len(bread.head))
    return SchurSandwich(_between(np.concatenate([head, border]), net), bread, net)


def _between(columns: Array, meat: _NetMeat) -> Array:
    """The sandwich's leading square, from these leading columns of V."""
    matrix = columns.T @ (meat @ columns)
    if meat.less is not None:
        matrix += columns[: len(matrix)]
    return (matrix + matrix.T) / 2


@dataclass(frozen=True, eq=False)
class SchurSandwich(Covariance):
    """Beside one eliminated factor. Only its leading block, `head`, is formed at once."""

    bread: SchurCovariance
    meat: _NetMeat

    def __matmul__(self, vectors: Array) -> Array:
        once = self.bread @ vectors
        return self.bread @ (self.meat @ once) + (0 if self.meat.less is None else once)

    @cached_property
    def _border_and_tail(self) -> tuple[Array, Array]:
        """An eliminated column of V is a combination of the leading ones, plus its conditional variance."""
        size, regression, conditional = len(self.head), self.bread.regression, self.bread.conditional
        head, border, _ = self.bread.split(size)
        own = conditional[:, None] * (self.meat @ np.concatenate([head, border]))[size:]
        border = regression @ self.head + own
        tail = np.einsum("ij,ij->i", border + own, regression) + conditional**2 * self.meat.diagonal()[size:]
        return border, tail + (0 if self.meat.less is None else conditional)

    def diagonal(self) -> Array:
        return np.concatenate([self.head.diagonal(), self._border_and_tail[1]])

    def split(self, size: int) -> tuple[Array, Array, Array]:
        return self.head, *self._border_and_tail

    def squared_times(self, rows: Array) -> Array:
        return rows @ self.whole() ** 2

    def whole(self) -> Array:
        size = self.sizes[0]
        check_memory(5 * size**2, f"The covariance of all {size:,} coefficients", "Use bse or predict_interval")
        return _between(self.bread.whole(), self.meat)
