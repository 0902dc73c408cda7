"""Least angle regression (Efron, Hastie, Johnstone and Tibshirani 2004), on an updated QR factorisation.

The fit moves so that the active columns' correlations with the residual stay equal as they fall, until another
column's catches up. With the lasso modification, a column whose coefficient reaches zero leaves.
"""

from dataclasses import dataclass

import numpy as np

from gamlite.arrays import Array
from gamlite.paths.kernels import ALIASED
from gamlite.paths.method import Method, Trace, after_zero
from gamlite.paths.rows import Sample
from gamlite.paths.triangle import Triangle
from gamlite.paths.watch import Tick

# Correlations that differ by this share are equal but for rounding.
_TIED = 1e-11
# A lasso path seldom has over twice as many corners as columns. This guards against cycling among ties.
_MOST_STEPS_PER_COLUMN = 20


@dataclass(frozen=True, eq=False)
class LeastAngle(Method):
    index_name = "step"
    lasso: bool

    def trace(self, sample: Sample, tick: Tick, whole: Trace | None = None) -> Trace:
        size, most_rank = len(sample.x), min(len(sample.x), sample.n - sample.intercept)
        # The triangle's response is the residual.
        triangle = Triangle(sample.x, sample.y)
        x, residual = triangle.matrix[:-1], triangle.matrix[-1]
        correlations, noise = x @ residual, 1e-14 * np.linalg.norm(residual)
        lam = float(np.abs(correlations).max(initial=0))
        steps, column_df, lams = [np.zeros(size)], [np.zeros(size)], [lam]
        signs = np.sign(correlations)
        entering = np.flatnonzero(np.abs(correlations) >= lam * (1 - _TIED))
        while lam > noise and len(steps) <= _MOST_STEPS_PER_COLUMN * most_rank:
            tick(triangle.rank / most_rank)
            direction = self._admit(triangle, entering, signs)
            active, rank = triangle.pivots, triangle.rank
            slopes, correlations = x[:, :rank] @ direction, x @ residual
            change = triangle.solve(direction)

            # How far lam falls before each other column ties with the active ones, or each active one reaches zero.
            gaps = np.array([lam - correlations, lam + correlations])
            closing = np.array([1 - slopes, 1 + slopes])
            is_new = (np.linalg.norm(x[:, rank:], axis=1) > ALIASED) & (rank < most_rank)
            ties = np.where(is_new & (closing > _TIED), gaps.clip(0) / closing, np.inf)
            zeros = np.where(self.lasso & (steps[-1][active] * change < 0), -steps[-1][active] / change, np.inf)
            length = min(lam, ties.min(), zeros.min(initial=np.inf))
            length = lam if lam - length <= 100 * noise else length

            step, reach = steps[-1].copy(), length + _TIED * lam
            step[active] += length * change
            residual[:rank] -= length * direction
            lam -= length
            if lam and (is_leaving := zeros <= reach).any():
                step[active[is_leaving]] = 0
                triangle.choose(active[~is_leaving])
            entering = np.flatnonzero(ties.min(axis=0) <= reach)
            signs[entering] = 1 - 2 * ties[:, entering].argmin(axis=0)
            steps.append(step)
            column_df.append(np.isin(np.arange(size), active).astype(float))
            lams.append(lam)
        # Nearly aliased columns may still have something to add when their correlations are lost in rounding.
        if len(steps) > 1 and lam <= noise and np.square(residual).sum() > (100 * noise) ** 2:
            steps[-1] += triangle.add(np.setdiff1d(np.arange(size), triangle.chosen)).coefficients()
            column_df[-1][triangle.pivots] = 1
        columns = {"lam": np.array(lams)}
        return Trace(
            np.arange(len(steps)), after_zero(np.array(steps)), np.array(column_df), columns, converged=lam <= noise
        )

    def _admit(self, triangle: Triangle, entering: Array, signs: Array) -> Array:
        """The equiangular direction. Of columns that tie, the lasso takes only those that move with their sign."""
        settled = triangle.rank
        triangle.add(entering)
        while True:
            direction = triangle.solve(signs[triangle.pivots], transposed=True)
            agreement = (triangle.solve(direction) * signs[triangle.pivots])[settled:]
            if not self.lasso or len(agreement) < 2 or agreement.min() >= 0:
                return direction
            triangle.choose(np.delete(triangle.pivots, settled + agreement.argmin()))
