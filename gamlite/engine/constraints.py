"""Shape constraints Cβ >= 0: each PIRLS step ends at the working model's minimum among the allowed shapes.

That quadratic programme's dual is non-negative least squares (Lawson and Hanson, *Solving Least Squares
Problems*, chapter 23). The constraints that bind are then treated as known, for edf and intervals.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth, solve_triangular

from gamlite.arrays import Array
from gamlite.engine.coordinates import Coordinates
from gamlite.engine.step import PenalisedStep, solve_penalised, step_by
from gamlite.linalg.covariance import Covariance
from gamlite.linalg.dense import cholesky


@dataclass(frozen=True, eq=False)
class Constraints:
    """`rows` is C, in the working coefficients at `columns`."""

    columns: Array
    rows: Array

    @classmethod
    def of(cls, blocks: Sequence[tuple[slice, Array]], coordinates: Coordinates) -> "Constraints":
        """From runs of the user's coefficients, each with its rows of C."""
        to_user = coordinates.to_user.dense()
        whole = np.vstack([rows @ to_user[columns] for columns, rows in blocks])
        columns = np.flatnonzero(whole.any(axis=0))
        return cls(columns, whole[:, columns])

    def _whitened(self, covariance: Covariance) -> tuple[Array, Array]:
        """R with R'R the constrained coefficients' covariance, and the unit columns of RC'."""
        root = cholesky(covariance.block(self.columns))
        normals = root @ self.rows.T
        return root, normals / np.linalg.norm(normals, axis=0)

    def _multipliers(self, step: PenalisedStep) -> tuple[Array, Array, Array]:
        """As `_whitened`, and then Lagrange's multipliers."""
        from scipy.optimize import nnls

        root, normals = self._whitened(step.covariance)
        position = solve_triangular(root, step.coefficients[self.columns], trans="T")
        length = np.linalg.norm(position) or 1.0
        return root, normals, length * nnls(normals, -position / length, maxiter=50 * len(self.rows))[0]

    def project(self, step: PenalisedStep) -> PenalisedStep:
        root, normals, multipliers = self._multipliers(step)
        force = np.zeros(len(step.delta))
        force[self.columns] = solve_triangular(root, normals @ multipliers)
        return step_by(step.model, step.penalty, step.factor, step.delta + step.covariance @ force)

    def restricted(self, step: PenalisedStep, covariance: Covariance) -> Covariance:
        """The covariance given that the constraints which bind at this step hold exactly."""
        binding = self._multipliers(solve_penalised(step.model, step.penalty, step.factor))[2] > 0
        if not binding.any():
            return covariance
        root, normals = self._whitened(covariance)
        return covariance.given(self.columns, solve_triangular(root, orth(normals[:, binding])))
