"""Ridge, lasso and elastic net: minimise deviance / 2n + lam (a |b|₁ + (1 - a) |b|² / 2).

The grid of lam and its early stop follow Friedman, Hastie and Tibshirani (2010).
"""

from dataclasses import dataclass, field, replace

import numpy as np

from gamlite.arrays import Array
from gamlite.paths.method import Method, Trace
from gamlite.paths.norms import ColumnNorm
from gamlite.paths.rows import Sample
from gamlite.paths.solvers import LikelihoodSolver, Penalty, RidgeSolver, Solver, SquaresSolver
from gamlite.paths.watch import Tick

# glmnet's nlambda.
_GRID_SIZE = 100
# The default grid goes on, by factors of 100, while its last steps cut the held-out error to this share or less.
_LAST_STEPS, _STILL_FALLING = 10, 0.98
# Below this share of the first lam, the penalty is lost in the solvers' tolerances.
_LEAST_LAM_RATIO = 1e-12
# glmnet's mnlam: the early stop leaves at least this many steps.
_LEAST_STEPS = 5
# No lam makes ridge's coefficients zero, so its grid starts where that of this l1_ratio would, as in glmnet.
_LEAST_L1_RATIO = 1e-3
# Given lams are approached by steps no longer than this, as each solution starts the next.
_WIDEST_STEP = 0.6


@dataclass(frozen=True, eq=False)
class Shrinkage(Method):
    """`lams` is None for the default grid. `shares` has each column's share of the penalty, and 0 where it is free."""

    index_name = "lam"
    by_sd = True
    l1_ratio: float
    lams: Array | None
    standardize: bool
    shares: Array
    nonnegative: bool
    is_prolonged: bool = field(default=False, kw_only=True)

    @property
    def is_sparse(self) -> bool:
        return bool(self.l1_ratio or self.nonnegative)

    def trace(self, sample: Sample, tick: Tick, whole: Trace | None = None) -> Trace:
        units = 1.0 if self.standardize else 1 / sample.scales
        penalty = Penalty(
            l1_ratio=self.l1_ratio,
            weights=self.shares * units,
            factors=np.sqrt(self.shares) * units,
            norm=ColumnNorm(np.full(len(sample.x), self.nonnegative)),
        )
        return self._follow(sample, penalty, tick, whole)

    def _column_df(self, solver: Solver, lam: float, step: Array) -> Array:
        return solver.column_df(lam, step)

    def _follow(self, sample: Sample, penalty: Penalty, tick: Tick, whole: Trace | None) -> Trace:
        least_squares = SquaresSolver if self.is_sparse else RidgeSolver
        kind = least_squares if sample.family.is_least_squares else LikelihoodSolver
        solver = kind(sample, penalty, self.is_sparse, tick)
        given = self.lams if whole is None else whole.index
        lams = self._grid(sample, solver) if given is None else given
        sequence = lams if not self.l1_ratio else _with_warm_starts(lams, solver.l1_max / self.l1_ratio)
        steps, column_df, explained = [], [], []
        for lam, is_wanted, step in zip(sequence, np.isin(sequence, lams), solver.follow(sequence), strict=True):
            if not is_wanted:
                continue
            steps.append(step)
            if whole is None:
                column_df.append(self._column_df(solver, lam, step))
            if given is None and self.l1_ratio and solver.l1_max:
                explained.append(1 - solver.deviance() / solver.null_deviance)
                if _has_levelled_off(sample, explained):
                    break
        coefficients = np.array(steps)
        columns = {"nonzero": np.count_nonzero(coefficients[:, 1:], axis=1)} if self.is_sparse else {}
        return Trace(lams[: len(steps)], coefficients, np.array(column_df), columns, converged=solver.converged)

    def prolonged(self, index: Array, errors: Array) -> "Shrinkage | None":
        is_ours = self.lams is None or self.is_prolonged
        if not is_ours or len(index) <= _LAST_STEPS or index[-1] < _LEAST_LAM_RATIO * index[0]:
            return None
        if errors.argmin() < len(errors) - 1 or not errors[-1] < _STILL_FALLING * errors[-_LAST_STEPS]:
            return None
        ratio = index[-1] / index[-2]
        more = index[-1] * ratio ** np.arange(1, 1 + round(np.log(1e-2) / np.log(ratio)))
        return replace(self, lams=np.concatenate([index, more]), is_prolonged=True)

    def _grid(self, sample: Sample, solver: Solver) -> Array:
        """glmnet's grid. It divides a Gaussian ridge penalty by sd(y), so here the grid allows for y's units."""
        if not solver.l1_max:
            return np.zeros(1)
        top = solver.l1_max / max(self.l1_ratio, _LEAST_L1_RATIO)
        # glmnet's lambda.min.ratio.
        min_ratio = 1e-2 if sample.n < len(sample.x) else 1e-4
        size = _GRID_SIZE
        if sample.family.is_least_squares and not self.l1_ratio:
            top /= np.sqrt(solver.null_deviance)
        elif sample.family.is_least_squares and self.l1_ratio < 1:
            # Go on until the ridge part is as light as it would be for a response of unit variance.
            excess = max(np.sqrt(solver.null_deviance) * min(1, 100 * (1 - self.l1_ratio)), 1)
            size += int((_GRID_SIZE - 1) * np.log(excess) / -np.log(min_ratio))
        return top * min_ratio ** (np.arange(size) / (_GRID_SIZE - 1))


def _with_warm_starts(lams: Array, top: float) -> Array:
    """The lams, with others put into wide gaps, from `top` down to where the penalty hardly matters."""
    sequence = [top]
    for lam in lams:
        while max(lam, 1e-5 * top) < _WIDEST_STEP * sequence[-1]:
            sequence.append(_WIDEST_STEP * sequence[-1])
        sequence.append(lam)
    return np.array(sequence[1:])


def _has_levelled_off(sample: Sample, explained: list[float]) -> bool:
    """glmnet's early stop, by the share of the deviance that each step explains: its fdev and devmax."""
    if len(explained) < _LEAST_STEPS:
        return False
    if sample.family.is_least_squares:
        is_level = explained[-1] - explained[-2] < 1e-5 * explained[-1]
    elif sample.family.is_share:
        is_level = explained[-1] - explained[-2] < 1e-5
    else:
        is_level = explained[-1] - explained[-_LEAST_STEPS] < 1e-4 * explained[-1]
    return is_level or explained[-1] > 0.999
