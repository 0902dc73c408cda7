"""Least squares on a changing set of columns, by updating a QR factorisation."""

import numpy as np
from scipy.linalg import null_space, solve_triangular

from gamlite.arrays import Array
from gamlite.linalg.dense import triangular_inverse
from gamlite.paths.kernels import ALIASED, gain, gains, triangulate


class Triangle:
    """All the columns and the response, rotated so that the chosen columns are triangular.

    Columns have length 1 at most. `pivots` are the chosen ones that earlier ones do not determine.
    """

    def __init__(self, x: Array, y: Array) -> None:
        self.matrix = np.vstack([x, y])
        self.chosen = self.pivots = np.empty(0, np.intp)

    @property
    def rank(self) -> int:
        return len(self.pivots)

    @property
    def rss(self) -> float:
        return float(np.square(self.matrix[-1, self.rank :]).sum())

    @property
    def root(self) -> Array:
        """The upper triangular R of the pivots."""
        return self.matrix[self.pivots, : self.rank].T

    def add(self, columns: Array) -> "Triangle":
        is_pivot = triangulate(self.matrix, columns, self.rank, ALIASED)
        self.chosen, self.pivots = np.append(self.chosen, columns), np.append(self.pivots, columns[is_pivot])
        return self

    def choose(self, columns: Array) -> "Triangle":
        """These in place of the chosen ones. It is quick if they keep their order."""
        self.chosen = self.pivots = np.empty(0, np.intp)
        return self.add(columns)

    def solve(self, right: Array, transposed: bool = False) -> Array:
        return solve_triangular(self.root, right, trans=int(transposed), check_finite=False)

    def coefficients(self) -> Array:
        """For every column: zero unless it is a pivot."""
        out = np.zeros(len(self.matrix) - 1)
        out[self.pivots] = self.solve(self.matrix[-1, : self.rank])
        return out

    def gains(self, edges: Array, units: Array) -> Array:
        """How far the RSS would fall with each of these runs of columns; -1 for a run that is aliased."""
        return gains(self.matrix, edges, units, self.rank, ALIASED)

    def costs(self, edges: Array, units: Array) -> Array:
        """How far the RSS would rise without each of these runs of columns; -1 if the rank would not fall.

        The rows of R⁻¹ for a run span what it alone adds, but for what aliased columns could take over.
        """
        inverse = triangular_inverse(self.root)
        lengths = np.linalg.norm(inverse, axis=1)
        dual = np.zeros((len(self.matrix), self.rank))
        dual[self.pivots], dual[-1] = inverse / lengths[:, None], self.matrix[-1, : self.rank]
        costs = gains(dual, edges, units, 0, ALIASED)

        aliased = np.setdiff1d(self.chosen, self.pivots, assume_unique=True)
        if not len(aliased):
            return costs
        dependence = dual[:-1] @ self.matrix[aliased, : self.rank].T
        dependence[np.abs(dependence) < ALIASED] = 0
        for i, (start, stop) in enumerate(zip(edges[units], edges[units + 1], strict=True)):
            if (held := dependence[start:stop, (aliased < start) | (aliased >= stop)]).any():
                lost = null_space(held.T, rcond=1e-9).T @ dual[start:stop]
                costs[i] = gain(np.ascontiguousarray(lost), 0, len(lost), dual[-1], 0, self.rank, ALIASED)
        return costs
