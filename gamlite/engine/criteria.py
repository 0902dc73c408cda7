"""Criteria of smoothness, with their derivatives in ρ = log lam, on the scale of a log-likelihood.

Each is evaluated on a working model, whose `trace_gradient` carries the first-order change of the weights. So where
PIRLS comes to rest, the gradient is that of the exact criterion (Wood 2011, *Fast stable restricted maximum
likelihood and marginal likelihood estimation of semiparametric generalized linear models*).

Below, V = (X'WX + S)⁻¹, and row j of dS is the diagonal of S's derivative in ρ_j.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import log

import numpy as np

from gamlite.arrays import Array
from gamlite.engine.coordinates import Coordinates
from gamlite.engine.objective import Objective
from gamlite.engine.step import PenalisedStep
from gamlite.linalg.dense import add_diagonal
from gamlite.linalg.gram import DenseGram, Gram

# A gradient and a Hessian.
Derivatives = tuple[Array, Array]


@dataclass(frozen=True)
class Criterion(ABC):
    objective: Objective
    coordinates: Coordinates

    @abstractmethod
    def value(self, step: PenalisedStep) -> float: ...

    @abstractmethod
    def derivatives(self, step: PenalisedStep, dS: Array) -> Derivatives: ...

    @abstractmethod
    def trace_matrix(self, step: PenalisedStep) -> Gram | None:
        """The K for which the criterion depends on the weights through tr(K X'WX)."""

    @property
    def estimates_dispersion(self) -> bool:
        return self.objective.likelihood.estimates_dispersion


class REML(Criterion):
    """Dp / 2φ + ½ log|X'WX + S| - ½ log|S|₊, with Dp the penalised deviance and φ profiled out."""

    def dispersion(self, step: PenalisedStep) -> float:
        return (step.deviance + step.roughness) / self._residual_rows(step) if self.estimates_dispersion else 1.0

    def _residual_rows(self, step: PenalisedStep) -> float:
        return max(step.model.effective_rows - step.penalty.null_dimension, 1e-3)

    def value(self, step: PenalisedStep) -> float:
        misfit = step.deviance + step.roughness
        if self.estimates_dispersion:
            misfit = self._residual_rows(step) * log(misfit)
        return (misfit + step.factor.log_determinant + step.trace_change - step.penalty.log_determinant) / 2

    def derivatives(self, step: PenalisedStep, dS: Array) -> Derivatives:
        dispersion = self.dispersion(step)
        dS_beta = dS * step.coefficients
        dbeta_drho = -(step.covariance @ dS_beta.T)
        misfit = dS_beta.dot(step.coefficients) / dispersion
        gradient, hessian = step.penalty.determinant_derivatives(dS, step.covariance)
        gradient += misfit
        hessian += add_diagonal(dS_beta.dot(dbeta_drho) * (2 / dispersion), misfit)
        if self.estimates_dispersion:
            hessian -= misfit[:, None] * (misfit / self._residual_rows(step))
        if step.model.trace_gradient is not None:
            first, second = _through_coefficients(step.model.trace_gradient, step, dS, dbeta_drho)
            gradient, hessian = gradient + first, hessian + second
        return gradient / 2, hessian / 2

    def trace_matrix(self, step: PenalisedStep) -> Gram:
        return step.model.gram.selected(step.covariance)


class GCV(Criterion):
    """n D / (n - τ)² for deviance D and edf τ; where the dispersion is known, D + 2τ (UBRE)."""

    def value(self, step: PenalisedStep) -> float:
        n, edf = self.objective.n, step.edf + step.trace_change
        if not self.estimates_dispersion:
            return step.deviance / 2 + edf
        return n * (np.log(step.deviance) / 2 - np.log(n - edf)) if edf < n - 1e-6 else np.inf

    def derivatives(self, step: PenalisedStep, dS: Array) -> Derivatives:
        covariance, vsv = step.covariance.whole(), _vsv(step)
        dbeta_drho = -(covariance @ (dS * step.coefficients).T)
        d_deviance, d2_deviance = _through_coefficients(-2 * (step.penalty @ step.coefficients), step, dS, dbeta_drho)
        d2_deviance += 2 * dbeta_drho.T @ (step.model.gram @ dbeta_drho)
        d_edf = dS @ (vsv.diagonal() - covariance.diagonal())
        d2_edf = add_diagonal(2 * dS @ (covariance * (covariance - vsv)) @ dS.T, d_edf)
        if step.model.trace_gradient is not None:
            first, second = _through_coefficients(step.model.trace_gradient, step, dS, dbeta_drho)
            d_edf, d2_edf = d_edf + first, d2_edf + second
        if not self.estimates_dispersion:
            return d_deviance / 2 + d_edf, d2_deviance / 2 + d2_edf
        n = self.objective.n
        df_resid = n - step.edf - step.trace_change
        dlog_deviance, dlog_df = d_deviance / step.deviance, -d_edf / df_resid
        hessian = (d2_deviance / step.deviance - np.outer(dlog_deviance, dlog_deviance)) / 2
        hessian += d2_edf / df_resid + np.outer(dlog_df, dlog_df)
        return n * (dlog_deviance / 2 - dlog_df), n * hessian

    def trace_matrix(self, step: PenalisedStep) -> Gram | None:
        return DenseGram(_vsv(step))


def _vsv(step: PenalisedStep) -> Array:
    scaled = step.covariance.whole() * np.sqrt(step.penalty.diagonal)
    return scaled @ scaled.T


def _through_coefficients(vector: Array, step: PenalisedStep, dS: Array, dbeta_drho: Array) -> Derivatives:
    """The derivatives of vector·β, by implicit differentiation."""
    gradient = vector @ dbeta_drho
    cross = -(dS * (step.covariance @ vector)) @ dbeta_drho
    return gradient, add_diagonal(cross + cross.T, gradient)
