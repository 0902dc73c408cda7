"""Criteria of smoothness, with their derivatives in ρ = log lam, on the scale of a log-likelihood.

Each is evaluated on a working model, whose `trace_gradient` carries the first-order change of the weights. So where
PIRLS comes to rest, the gradient is that of the exact criterion (Wood 2011, *Fast stable restricted maximum
likelihood and marginal likelihood estimation of semiparametric generalized linear models*).

Below, V = (X'WX + S)⁻¹, and row j of dS is the diagonal of S's derivative in ρ_j.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from math import log

import numpy as np

from gamlite.arrays import Array
from gamlite.engine.coordinates import Coordinates
from gamlite.engine.correlated import average_information
from gamlite.engine.objective import Objective
from gamlite.engine.penalties import Penalties
from gamlite.engine.step import PenalisedStep, step_by
from gamlite.linalg.covariance import Covariance
from gamlite.linalg.dense import add_diagonal, cholesky, triangular_inverse
from gamlite.linalg.gram import DenseGram, Gram

# A gradient and a Hessian.
Derivatives = tuple[Array, Array]
CriterionMaker = Callable[[Objective, Coordinates], "Criterion"]


@dataclass(frozen=True)
class Criterion(ABC):
    objective: Objective
    coordinates: Coordinates

    @abstractmethod
    def value(self, step: PenalisedStep) -> float: ...

    @abstractmethod
    def derivatives(self, step: PenalisedStep, penalties: Penalties) -> Derivatives:
        """In the estimated ρ, and then in any shears."""

    @abstractmethod
    def trace_matrix(self, step: PenalisedStep) -> Gram | None:
        """The K for which the criterion depends on the weights through tr(K X'WX)."""

    def integrated(self, step: PenalisedStep) -> Covariance:
        """The inverse of the part of X'WX + S whose determinant a marginal likelihood has."""
        return step.covariance

    def following(self, step: PenalisedStep) -> Covariance:
        """That of the coefficients that follow a parameter as the minimum of the penalised deviance."""
        return step.covariance

    def adjusted(self, step: PenalisedStep) -> PenalisedStep:
        """The step to the coefficients at which the criterion is evaluated."""
        return step

    @property
    def estimates_dispersion(self) -> bool:
        return self.objective.likelihood.estimates_dispersion


class REML(Criterion):
    """Dp / 2φ + ½ log|X'WX + S| - ½ log|S|₊, with Dp the penalised deviance and φ profiled out."""

    def dispersion(self, step: PenalisedStep) -> float:
        return (step.deviance + step.roughness) / self._residual_rows(step) if self.estimates_dispersion else 1.0

    def _residual_rows(self, step: PenalisedStep) -> float:
        return max(step.model.effective_rows - step.penalty.null_dimension, 1e-3)

    def determinants(self, step: PenalisedStep) -> float:
        """log|X'WX + S| - log|S|₊."""
        return step.factor.log_determinant + step.trace_change - step.penalty.log_determinant

    def value(self, step: PenalisedStep) -> float:
        misfit = step.deviance + step.roughness
        if self.estimates_dispersion:
            misfit = self._residual_rows(step) * log(misfit)
        return (misfit + self.determinants(step)) / 2

    def derivatives(self, step: PenalisedStep, penalties: Penalties) -> Derivatives:
        dS, integrated = penalties.derivatives(step.lam), self.integrated(step)
        if not penalties.is_sparse:
            return self._exact_derivatives(step, dS, integrated)
        gradient, hessian, misfit = average_information(
            penalties, step, integrated, self.dispersion(step), self.pull(step)
        )
        if self.estimates_dispersion:
            hessian -= misfit[:, None] * (misfit / self._residual_rows(step))
        gradient, hessian = gradient / 2, hessian / 2
        # A smooth has too few coefficients for their squares to stand for their variances.
        if len(own := np.flatnonzero(~penalties.is_of_eliminated[penalties.is_estimated])):
            hessian[own[:, None], own] = self._exact_derivatives(step, dS[own], integrated)[1]
        return gradient, hessian

    def pull(self, step: PenalisedStep) -> Array:
        """How a force on the coefficients changes the determinant, through the weights."""
        gradient = step.model.trace_gradient
        return np.zeros(len(step.delta)) if gradient is None else self.following(step) @ gradient

    def _exact_derivatives(self, step: PenalisedStep, dS: Array, integrated: Covariance) -> Derivatives:
        dispersion = self.dispersion(step)
        dS_beta = dS * step.coefficients
        dbeta_drho = -(step.covariance @ dS_beta.T)
        misfit = dS_beta.dot(step.coefficients) / dispersion
        gradient, hessian = step.penalty.determinant_derivatives(dS, integrated)
        gradient += misfit
        hessian += add_diagonal(dS_beta.dot(dbeta_drho) * (2 / dispersion), misfit)
        if self.estimates_dispersion:
            hessian -= misfit[:, None] * (misfit / self._residual_rows(step))
        if step.model.trace_gradient is not None:
            if (following := self.following(step)) is not step.covariance:
                dbeta_drho = -(following @ dS_beta.T)
            first, second = _through_coefficients(step.model.trace_gradient, following, dS, dbeta_drho)
            gradient, hessian = gradient + first, hessian + second
        return gradient / 2, hessian / 2

    def trace_matrix(self, step: PenalisedStep) -> Gram:
        return step.model.gram.selected(self.integrated(step))


class ML(REML):
    """As REML, but only the penalised coefficients are integrated out."""

    def _residual_rows(self, step: PenalisedStep) -> float:
        return step.model.effective_rows

    def _free(self, step: PenalisedStep) -> tuple[Array, Array]:
        """The places of the unpenalised coefficients, and the Cholesky factor of their covariance."""
        free = np.flatnonzero(step.penalty.diagonal == 0)[self.objective.stand_ins :]
        return free, cholesky(step.covariance.block(free))

    def determinants(self, step: PenalisedStep) -> float:
        return super().determinants(step) + 2 * np.log(self._free(step)[1].diagonal()).sum()

    def integrated(self, step: PenalisedStep) -> Covariance:
        free, root = self._free(step)
        return step.covariance.given(free, triangular_inverse(root))


class Laplace(ML):
    """Laplace's approximation, as in glmer: the unpenalised coefficients maximise it too, determinant and all."""

    def following(self, step: PenalisedStep) -> Covariance:
        return self.integrated(step)

    def adjusted(self, step: PenalisedStep) -> PenalisedStep:
        if step.model.trace_gradient is None:
            return step
        (free, root), tilt = self._free(step), np.zeros(len(step.delta))
        inverse_root = triangular_inverse(root)
        tilt[free] = (
            self.dispersion(step) * inverse_root @ ((step.covariance @ step.model.trace_gradient)[free] @ inverse_root)
        )
        return step_by(step.model, step.penalty, step.factor, step.delta - step.covariance @ tilt / 2)._replace(
            tilt=tilt
        )


@dataclass(frozen=True)
class GCV(Criterion):
    """n D / (n - τ)², for deviance D and τ = `gamma` times the edf; where the dispersion is known, D + 2τ (UBRE)."""

    gamma: float = 1.0

    def value(self, step: PenalisedStep) -> float:
        n, edf = self.objective.n, self.gamma * (step.edf + step.trace_change)
        if not self.estimates_dispersion:
            return step.deviance / 2 + edf
        return n * (np.log(step.deviance) / 2 - np.log(n - edf)) if edf < n - 1e-6 else np.inf

    def derivatives(self, step: PenalisedStep, penalties: Penalties) -> Derivatives:
        dS, covariance, vsv = penalties.derivatives(step.lam), step.covariance.whole(), _vsv(step)
        dbeta_drho = -(covariance @ (dS * step.coefficients).T)
        d_deviance, d2_deviance = _through_coefficients(
            -2 * (step.penalty @ step.coefficients), step.covariance, dS, dbeta_drho
        )
        d2_deviance += 2 * dbeta_drho.T @ (step.model.gram @ dbeta_drho)
        d_edf = dS @ (vsv.diagonal() - covariance.diagonal())
        d2_edf = add_diagonal(2 * dS @ (covariance * (covariance - vsv)) @ dS.T, d_edf)
        if step.model.trace_gradient is not None:
            first, second = _through_coefficients(step.model.trace_gradient, step.covariance, dS, dbeta_drho)
            d_edf, d2_edf = d_edf + first, d2_edf + second
        d_edf, d2_edf = self.gamma * d_edf, self.gamma * d2_edf
        if not self.estimates_dispersion:
            return d_deviance / 2 + d_edf, d2_deviance / 2 + d2_edf
        n = self.objective.n
        df_resid = n - self.gamma * (step.edf + step.trace_change)
        dlog_deviance, dlog_df = d_deviance / step.deviance, -d_edf / df_resid
        hessian = (d2_deviance / step.deviance - np.outer(dlog_deviance, dlog_deviance)) / 2
        hessian += d2_edf / df_resid + np.outer(dlog_df, dlog_df)
        return n * (dlog_deviance / 2 - dlog_df), n * hessian

    def trace_matrix(self, step: PenalisedStep) -> Gram | None:
        return DenseGram(_vsv(step))


def _vsv(step: PenalisedStep) -> Array:
    scaled = step.covariance.whole() * np.sqrt(step.penalty.diagonal)
    return scaled @ scaled.T


def _through_coefficients(vector: Array, covariance: Covariance, dS: Array, dbeta_drho: Array) -> Derivatives:
    """The derivatives of vector·β, by implicit differentiation."""
    gradient = vector @ dbeta_drho
    cross = -(dS * (covariance @ vector)) @ dbeta_drho
    return gradient, add_diagonal(cross + cross.T, gradient)
