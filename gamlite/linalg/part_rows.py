"""A chunk of the model matrices X₁, X₂, ... of several linear predictors, which may share columns.

Block (j, k) of the information is X_j' diag(w_jk) X_k, and is cut from the X'WX of the distinct columns. A predictor
that is only a constant needs sums, and no such product.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from gamlite.arrays import Array
from gamlite.linalg.gram import Gram
from gamlite.linalg.rows import DesignRows


class Columns(NamedTuple):
    """A predictor's columns, by their places among `all` and among the `distinct` ones.

    The first `leading` are not eliminated.
    """

    all: Array
    distinct: Array
    leading: int
    is_constant: bool = False


@dataclass(frozen=True, eq=False)
class PartRows:
    """As DesignRows, with an axis for the predictors before that of the rows. There are `size` columns in all."""

    distinct: DesignRows
    parts: tuple[Columns, ...]
    size: int

    @property
    def n(self) -> int:
        return self.distinct.n

    @property
    def _width(self) -> int:
        return len(self.distinct.dense) + self.distinct.compact

    @cached_property
    def _varying(self) -> list[int]:
        return [k for k, part in enumerate(self.parts) if not part.is_constant]

    @cached_property
    def _constants(self) -> tuple[Array, Array]:
        """The predictors that are constants, and the column of each."""
        constant = [k for k, part in enumerate(self.parts) if part.is_constant]
        return np.array(constant, int), np.array([self.parts[k].all[0] for k in constant], int)

    def extended(self, combinations: Array) -> "PartRows":
        """With these combinations of the columns in front. Each has a share in every predictor."""
        count, eliminated = len(combinations), self.distinct.eliminated
        if not count:
            return self
        added = np.arange(count)
        shares = [self._spread(np.pad(combinations, [(0, 0), (0, eliminated)]), k) for k in range(len(self.parts))]
        distinct = self.distinct.extended(np.concatenate(shares)[:, : self._width - eliminated])
        shift = count * len(self.parts)
        parts = tuple(
            Columns(
                np.r_[added, part.all + count], np.r_[added + k * count, part.distinct + shift], part.leading + count
            )
            for k, part in enumerate(self.parts)
        )
        return replace(self, distinct=distinct, parts=parts, size=self.size + count)

    def _spread(self, stack: Array, k: int) -> Array:
        """One predictor's entries of some vectors, among the distinct columns."""
        out = np.zeros((len(stack), self._width))
        out[:, self.parts[k].distinct] = stack[:, self.parts[k].all]
        return out

    def leading_times(self, vectors: Array) -> Array:
        return self.times(np.pad(vectors, [(0, 0), (0, self.distinct.eliminated)]))

    def times(self, vectors: Array) -> Array:
        stack = np.atleast_2d(vectors)
        constant, columns = self._constants
        out = np.empty((len(stack), len(self.parts), self.n))
        for k in self._varying:
            out[:, k] = self.distinct.times(self._spread(stack, k))
        out[:, constant] = stack[:, columns, None]
        return out if vectors.ndim == 2 else out[0]

    def transpose_times(self, vectors: Array) -> Array:
        """Σ X_k'v_k. One vector serves for all the predictors."""
        vectors = np.broadcast_to(vectors, (len(self.parts), self.n))
        constant, columns = self._constants
        out = np.zeros(self.size)
        for k, sums in zip(self._varying, self.distinct.transpose_times(vectors[self._varying]), strict=True):
            out[self.parts[k].all] += sums[self.parts[k].distinct]
        out[columns] = vectors[constant].sum(axis=1)
        return out

    def _block(self, j: int, k: int) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        """Where one predictor's columns meet another's leading ones: among all, and among the distinct."""
        down, across = self.parts[j], self.parts[k]
        return (
            (down.all[:, None], across.all[: across.leading]),
            (down.distinct[:, None], across.distinct[: across.leading]),
        )

    def gram(self, weights: Array) -> Gram:
        eliminated = self.distinct.eliminated
        constant, columns = self._constants
        out, tail = np.zeros((self.size, self.size - eliminated)), np.zeros(self.size)
        for j, k in combinations_with_replacement(self._varying, 2):
            products, diagonal = self.distinct.products(weights[j, k])
            for here, there in (self._block(*pair) for pair in dict.fromkeys([(j, k), (k, j)])):
                out[here] += products[there]
            if j == k and len(own := self.parts[j].all[self.parts[j].leading :]):
                tail[own] = diagonal[own - self.size]
        for k in self._varying if len(constant) else ():
            part = self.parts[k]
            sums = self.distinct.transpose_times(weights[k, constant])[:, part.distinct]
            out[part.all[:, None], columns] = sums.T
            out[columns[:, None], part.all[: part.leading]] = sums[:, : part.leading]
        out[columns[:, None], columns] = weights[constant[:, None], constant].sum(axis=2)
        return self.distinct.gram_from(out, tail[self.size - eliminated :], weights)

    def quadratic_forms(self, matrix: Gram) -> Array:
        """For each row, x_j'Vx_k."""
        entries, diagonal = matrix.leading_columns(), matrix.diagonal()
        constant, columns = self._constants
        leading = self._width - self.distinct.eliminated
        out = np.empty((len(self.parts), len(self.parts), self.n))
        for j, k in combinations_with_replacement(self._varying, 2):
            own = np.zeros((self._width, leading))
            for here, there in (self._block(j, k), self._block(k, j)):
                own[there] += entries[here] / 2
            # An eliminated column is in one predictor only.
            tail = self._spread(diagonal[None], j)[0, leading:] if j == k else np.zeros(self.distinct.eliminated)
            out[j, k] = out[k, j] = self.distinct.leading_forms(own, np.append(own.diagonal(), tail))
        for k in self._varying if len(constant) else ():
            out[k, constant] = out[constant, k] = self.distinct.times(self._spread(entries[:, columns].T, k))
        out[constant[:, None], constant] = entries[columns[:, None], columns][:, :, None]
        if self.distinct.grouped:
            self.distinct.grouped.quadratic_forms(matrix, out)
        return out
