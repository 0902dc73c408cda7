"""The solvers that follow one sample's penalised path: least squares with and without an l1 part, and likelihoods."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack, svd

from gamlite.arrays import Array
from gamlite.linalg.dense import row_squares, triangular_inverse
from gamlite.paths.kernels import ALIASED
from gamlite.paths.likelihood import CanonicalLoss
from gamlite.paths.newton import ProximalNewton
from gamlite.paths.norms import ColumnNorm, Norm
from gamlite.paths.rows import Sample, compressed
from gamlite.paths.screen import Screen
from gamlite.paths.triangle import Triangle
from gamlite.paths.watch import Tick
from gamlite.runtime import warn

# The strong rule is eased by this much, as a wrong guess costs more than a few more candidates.
_STRONG_RULE_MARGIN = 0.93
# A linear predictor beyond this comes from data that a logistic model separates.
_SEPARATED = 23
# The relative squared error at which an iterative solution of least squares stops: seven digits.
_ACCURACY = 1e-14


@dataclass(frozen=True, eq=False)
class Penalty:
    """`l1_ratio` times the norm of the sample's coefficients b with these `weights`; the rest on |factors b|² / 2."""

    l1_ratio: float
    weights: Array
    factors: Array
    norm: Norm


class Solver(ABC):
    """Follows one sample's path. It `is_sparse` unless the penalty is plain ridge. Deviances are per unit of weight.

    `l1_max` is the least l1 penalty that keeps every penalised coefficient at zero.
    """

    l1_max: float
    null_deviance: float

    def __init__(self, sample: Sample, penalty: Penalty, is_sparse: bool, tick: Tick) -> None:
        self.sample, self.is_sparse, self.tick = sample, is_sparse, tick
        self.weights, self.factors, self.norm = penalty.weights, penalty.factors, penalty.norm
        self.l1, self.l2 = penalty.l1_ratio * self.weights, (1 - penalty.l1_ratio) * self.factors**2
        self.converged = True
        self.start()

    @abstractmethod
    def start(self) -> None:
        """Fit the unpenalised columns."""

    @abstractmethod
    def follow(self, lams: Array) -> Iterator[Array]:
        """The intercept and coefficients for each lam in turn."""

    def deviance(self) -> float:
        """That of the latest solution."""
        raise NotImplementedError

    def weighted(self, active: Array) -> Array:
        """The active columns, centred, and times the roots of the latest working weights."""
        return self.sample.x[active]

    def column_df(self, lam: float, step: Array) -> Array:
        """The diagonal of (X'WX + L)⁻¹X'WX over the active columns (Zou, Hastie and Tibshirani 2007)."""
        column_df, active = (step[1:] != 0).astype(float), np.flatnonzero(step[1:])
        if lam and (ridge := lam * self.l2[active]).any():
            x, is_shrunk = compressed(self.weighted(active)), ridge > 0
            rest = Triangle(x, np.zeros(x.shape[1])).add(np.flatnonzero(~is_shrunk))
            z = rest.matrix[:-1][is_shrunk, rest.rank :] / np.sqrt(ridge[is_shrunk, None])
            root = compressed(np.hstack([z.T, np.eye(z.shape[1])])).T
            column_df[active[is_shrunk]] = row_squares(z @ triangular_inverse(root))
        return column_df

    def _find_l1_max(self, gradient: Array, noise: float) -> None:
        dual = self.norm.dual(gradient)
        may_enter = (self.weights > 0) & (dual > noise)
        self.l1_max = float(np.max(dual[may_enter] / self.weights[may_enter], initial=0))


class SquaresSolver(Solver):
    def start(self) -> None:
        x, y = self.sample.x, self.sample.y
        self._nothing = np.zeros(len(x))
        self._set = self.norm.solver(x, self._nothing, _ACCURACY)
        self._set.solve(y, self._nothing, self._nothing, self._nothing, np.flatnonzero(self.factors == 0))
        self._gradient, self.null_deviance = x @ self._set.residual, float(y @ y)
        self._find_l1_max(self._gradient, ALIASED * np.sqrt(self.null_deviance))

    def follow(self, lams: Array) -> Iterator[Array]:
        solver, x, before = self._set, self.sample.x, np.inf
        # Descent by groups does its own screening.
        is_screened = len(x) > 2 * x.shape[1] and isinstance(self.norm, ColumnNorm)
        screen = Screen(x, self._gradient) if is_screened else None
        for done, lam in enumerate(lams):
            l1, l2, is_candidate = lam * self.l1, lam * self.l2, np.ones(len(x), bool)
            if screen:
                is_candidate = screen.gradient >= max(2 * lam - before, lam / 2) * _STRONG_RULE_MARGIN * self.l1
                is_candidate |= solver.coefficients != 0
            while True:
                self.tick(done / len(lams))
                step = solver.solve(self.sample.y, self._nothing, l1, l2, np.flatnonzero(is_candidate))
                if not screen or not len(missed := screen.missed(solver.residual, l1, is_candidate)):
                    break
                is_candidate[missed] = True
            before, self.converged = lam, solver.converged
            yield np.append(0.0, step)

    def deviance(self) -> float:
        return float(self._set.residual @ self._set.residual)


class RidgeSolver(Solver):
    """Least squares with a quadratic penalty alone: every lam from one singular value decomposition."""

    def start(self) -> None:
        y, self._is_shrunk = self.sample.y, self.factors > 0
        self._free = Triangle(self.sample.x, y).add(np.flatnonzero(~self._is_shrunk))
        rest = self._free.matrix[:, self._free.rank :]
        self.null_deviance = float(y @ y)
        self._find_l1_max(rest[:-1] @ rest[-1], ALIASED * np.sqrt(self.null_deviance))
        self._vectors, self._values, left = principal_axes(
            rest[:-1][self._is_shrunk], 1 / self.factors[self._is_shrunk]
        )
        self._along = left @ rest[-1]

    def follow(self, lams: Array) -> Iterator[Array]:
        free, steps = self._free, np.zeros((len(lams), len(self.factors)))
        rotated = self._along * self._values / (self._values**2 + lams[:, None])
        steps[:, self._is_shrunk] = rotated @ self._vectors.T / self.factors[self._is_shrunk]
        steps[:, free.pivots] = free.solve((free.matrix[-1, : free.rank] - steps @ free.matrix[:-1, : free.rank]).T).T
        return (np.append(0.0, step) for step in steps)

    def column_df(self, lam: float, step: Array) -> Array:
        column_df = np.zeros(len(self.factors))
        column_df[self._free.pivots] = 1
        column_df[self._is_shrunk] = row_squares(self._vectors * (self._values / np.sqrt(self._values**2 + lam)))
        return column_df


def principal_axes(x: Array, scales: Array) -> tuple[Array, Array, Array]:
    """The thin SVD of columns of length 1 or so, each times its scale. The scales do not affect the rank."""
    vectors, values, left = svd(x, full_matrices=False, check_finite=False)
    rank = np.count_nonzero(values > ALIASED * max(values.max(initial=0), 1))
    is_used, vectors, values, left = x.any(axis=1, keepdims=True), vectors[:, :rank], values[:rank], left[:rank]
    if not rank or (scales == scales[0]).all():
        return vectors * is_used, values * scales[:1], left
    # Jacobi's method keeps the small values of columns in very different units.
    scaled = vectors * is_used * values * scales[:, None]
    values, vectors, turn, scaling, _, _ = lapack.dgejsv(scaled, joba=2, jobr=0, jobp=0)
    return vectors * is_used, values * (scaling[0] / scaling[1]), turn.T @ left


class LikelihoodSolver(Solver):
    """A ridge penalty is the same on any axes. So a wide matrix is rotated to its principal ones, which are fewer."""

    def start(self) -> None:
        sample, factors, is_free = self.sample, self.factors, self.factors == 0
        self._l1, self._l2, self._axes = np.append(0.0, self.l1), np.append(0.0, self.l2), None
        norm = self.norm
        if not self.is_sparse and len(factors) > sample.n:
            self._axes, values, left = principal_axes(sample.x[~is_free], 1 / factors[~is_free])
            sample = replace(sample, x=np.vstack([sample.x[is_free], values[:, None] * left]))
            is_free = np.arange(len(sample.x)) < is_free.sum()
            self._l1, self._l2 = np.zeros(1 + len(is_free)), np.append(0.0, ~is_free)
            norm = ColumnNorm(np.zeros(len(is_free), bool))
        self._likelihood = CanonicalLoss.of(sample)
        self._newton = ProximalNewton(self._likelihood, norm.with_intercept(), lambda share: self.tick(0))
        step = self._fit_only(np.zeros(len(is_free), bool))
        self.null_deviance = self.deviance()
        if is_free.any():
            self._check_separation(step := self._fit_only(is_free), "the unpenalised terms")
        (residuals,) = self._likelihood.evaluate(self._likelihood.x, step[None])[2]
        self._find_l1_max(self.sample.x @ residuals, 100 * self._likelihood.noise)

    def _fit_only(self, is_free: Array) -> Array:
        barrier = np.append(0.0, np.where(is_free, 0, 1e300))
        (step,) = self._newton.follow(barrier, np.zeros(len(barrier)), np.ones(1))
        return step

    def follow(self, lams: Array) -> Iterator[Array]:
        self._newton.tick = self.tick
        for lam, step in zip(lams, self._newton.follow(self._l1, self._l2, lams), strict=True):
            if not lam:
                self._check_separation(step, "the terms, at lam=0,")
            self.converged &= self._newton.converged
            yield step if self._axes is None else self._rotated_back(step, self._axes)

    def _rotated_back(self, step: Array, axes: Array) -> Array:
        is_shrunk, whole = np.append(False, self.factors > 0), np.empty(1 + len(self.factors))
        whole[~is_shrunk], rotated = np.split(step, [np.count_nonzero(~is_shrunk)])
        whole[is_shrunk] = axes @ rotated / self.factors[is_shrunk[1:]]
        return whole

    def deviance(self) -> float:
        return 2 * (self._newton.last.loss - self._newton.saturated)

    def weighted(self, active: Array) -> Array:
        weights = self._likelihood.working_weights(self._likelihood.x, self._newton.last.coefficients)
        x = self.sample.x[active]
        return (x - self.sample.intercept * (x @ weights / weights.sum())[:, None]) * np.sqrt(weights)

    def _check_separation(self, step: Array, what: str) -> None:
        if np.abs(step[1:] @ self._likelihood.x[1:]).max() > _SEPARATED:
            warn(
                f"On all the rows or in a fold, {what} seem to separate the outcomes: their estimates run to infinity."
            )
