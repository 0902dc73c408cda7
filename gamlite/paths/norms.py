"""The part of a penalty that sets coefficients to zero: Σ l1ⱼ|bⱼ| over single columns, or over groups of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from gamlite.arrays import Array
from gamlite.paths.active_set import ActiveSet
from gamlite.paths.group_descent import GroupDescent, group_norms


class Norm(ABC):
    """Its methods take a value for each column. Within a group, `l1` repeats the group's penalty."""

    @abstractmethod
    def value(self, l1: Array, coefficients: Array) -> Array:
        """For each row of both."""

    @abstractmethod
    def dual(self, score: Array) -> Array:
        """For each column, the least l1 that holds it at zero against this score."""

    @abstractmethod
    def solver(self, x: Array, start: Array, accuracy: float) -> ActiveSet | GroupDescent:
        """Penalised least squares on these columns. An iterative one stops at a relative squared error `accuracy`."""

    @abstractmethod
    def of_columns(self, columns: Array) -> "Norm":
        """The same on some of the columns, which must be whole groups."""

    @abstractmethod
    def with_intercept(self) -> "Norm":
        """The same after a first column that is free."""


@dataclass(frozen=True, eq=False)
class ColumnNorm(Norm):
    """The lasso's. `is_bounded` marks the columns whose coefficients cannot be negative."""

    is_bounded: Array

    def value(self, l1: Array, coefficients: Array) -> Array:
        return np.vecdot(l1, np.abs(coefficients))

    def dual(self, score: Array) -> Array:
        return np.where(self.is_bounded, np.maximum(score, 0), np.abs(score))

    def solver(self, x: Array, start: Array, accuracy: float) -> ActiveSet:
        return ActiveSet(x, start, self.is_bounded)

    def of_columns(self, columns: Array) -> "ColumnNorm":
        return ColumnNorm(self.is_bounded[columns])

    def with_intercept(self) -> "ColumnNorm":
        return ColumnNorm(np.append(False, self.is_bounded))


@dataclass(frozen=True, eq=False)
class GroupNorm(Norm):
    """The group lasso's. Group j has the columns from `edges[j]` to `edges[j + 1]`."""

    edges: Array

    def value(self, l1: Array, coefficients: Array) -> Array:
        firsts = self.edges[:-1]
        return np.vecdot(l1[:, firsts], group_norms(coefficients, self.edges)[:, firsts])

    def dual(self, score: Array) -> Array:
        return group_norms(score, self.edges)

    def solver(self, x: Array, start: Array, accuracy: float) -> GroupDescent:
        return GroupDescent(x, start, self.edges, accuracy)

    def of_columns(self, columns: Array) -> "GroupNorm":
        return GroupNorm(np.unique(columns.searchsorted(self.edges)))

    def with_intercept(self) -> "GroupNorm":
        return GroupNorm(np.append(0, self.edges + 1))
