"""Shape constraints Cβ >= 0: each IRLS step ends at the working model's minimum among the allowed shapes.

That quadratic programme's dual is non-negative least squares (Lawson and Hanson, *Solving Least Squares
Problems*, chapter 23). The constraints that bind are then treated as known, for edf and intervals.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import orth, solve_triangular

from gamlite.arrays import Array
from gamlite.design.bordered import dense
from gamlite.engine.coordinates import Coordinates
from gamlite.engine.covariance import Covariance
from gamlite.engine.criteria import Trial, stepped
from gamlite.linalg import cholesky
from gamlite.terms.spec import Spec


@dataclass(frozen=True, eq=False)
class Constraints:
    """`rows` is C, in the working coefficients at `columns`."""

    columns: Array
    rows: Array

    @classmethod
    def of(cls, spec: Spec, coordinates: Coordinates) -> "Constraints | None":
        rows = [
            smooth.constraints @ dense(coordinates.to_user[columns])
            for _, smooth, columns in spec.smooths()
            if smooth.constraints is not None
        ]
        if not rows:
            return None
        whole = np.vstack(rows)
        columns = np.flatnonzero(whole.any(axis=0))
        return cls(columns, whole[:, columns])

    def _whitened(self, covariance: Covariance) -> tuple[Array, Array]:
        """R with R'R the constrained coefficients' covariance, and the unit columns of RC'."""
        root = cholesky(covariance.head[np.ix_(self.columns, self.columns)])
        normals = root @ self.rows.T
        return root, normals / np.linalg.norm(normals, axis=0)

    def _multipliers(self, trial: Trial) -> tuple[Array, Array, Array]:
        from scipy.optimize import nnls

        root, normals = self._whitened(trial.covariance)
        position = solve_triangular(root, trial.coefficients[self.columns], trans="T")
        length = np.linalg.norm(position) or 1.0
        return root, normals, length * nnls(normals, -position / length, maxiter=50 * len(self.rows))[0]

    def project(self, trial: Trial) -> Trial:
        root, normals, multipliers = self._multipliers(trial)
        force = np.zeros(len(trial.step))
        force[self.columns] = solve_triangular(root, normals @ multipliers)
        step = trial.step + trial.covariance @ force
        return stepped(trial.model, trial.lam, trial.penalty, trial.covariance, trial.log_determinant, step)

    def restricted(self, free: Trial, covariance: Covariance) -> Covariance:
        """The covariance given that the constraints which the unprojected step `free` meets hold exactly."""
        binding = self._multipliers(free)[2] > 0
        if not binding.any():
            return covariance
        root, normals = self._whitened(covariance)
        lost = covariance.head[:, self.columns] @ solve_triangular(root, orth(normals[:, binding]))
        return replace(covariance, head=covariance.head - lost @ lost.T)  # type: ignore[type-var]
