"""Criteria of smoothness, with their derivatives in ρ = log lam, on the scale of a log-likelihood.

Each is evaluated on a working model, whose `drift` carries the first-order change of the weights. So where the
IRLS loop comes to rest, the gradient is that of the exact criterion (Wood 2011, *Fast stable restricted maximum
likelihood and marginal likelihood estimation of semiparametric generalized linear models*).

Below, V = (X'WX + S)⁻¹, and row j of E is the diagonal of S's derivative in ρ_j.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from math import log
from typing import Any, NamedTuple

import numpy as np

from gamlite.arrays import EPSILON, Array
from gamlite.design.bordered import Bordered
from gamlite.engine.coordinates import Coordinates
from gamlite.engine.covariance import Covariance, invert
from gamlite.engine.problem import Batch, Problem, Quadratic

Derivatives = tuple[Array, Array]

# Where 1 - leverage is less, a row's held-out error is rounding, and probably vast. Such a row costs more than any
# gain, so no lam is chosen that makes one. The only row of a level is one at every lam, and costs all alike.
_LEAST_LEFT, _UNRESOLVED_COST = 1e-9, 1e6
# A held-out error's variance is 1 / (1 - leverage) times the noise's. The ends of ordinary data stay below this.
_MOST_INFLATION = 5.0


class Trial(NamedTuple):
    """The minimum of a working model under one penalty. `deviance` leaves out `roughness`, the penalty.

    `penalised` has the entries of `penalty` that are not zero.
    """

    model: Quadratic
    lam: Array
    penalty: Array
    covariance: Covariance
    log_determinant: float
    step: Array
    coefficients: Array
    deviance: float
    roughness: float
    penalised: Array

    @property
    def decrement(self) -> float:
        """The fall in penalised deviance that the step promises."""
        return self.step @ (self.model.score - self.penalty * self.model.at)

    @property
    def edf(self) -> Array:
        return 1 - self.penalty * self.covariance.diagonal()

    @property
    def cancellation(self) -> float:
        """The most by which rounding errors in X'WX are magnified in a coefficient's variance."""
        return float((self.covariance.diagonal() * self.model.gram.diagonal()).max(initial=0))

    @property
    def drift(self) -> float:
        return 0.0 if self.model.drift is None else float(self.model.drift @ self.step)


def attempt(model: Quadratic, lam: Array, penalties: Array) -> Trial:
    penalty = lam.dot(penalties)
    covariance, log_determinant = invert(model.gram, penalty)
    return stepped(model, lam, penalty, covariance, log_determinant, covariance @ (model.score - penalty * model.at))


def stepped(
    model: Quadratic, lam: Array, penalty: Array, covariance: Covariance, log_determinant: float, step: Array
) -> Trial:
    coefficients = model.at + step
    deviance = model.deviance + float(step.dot(model.gram @ step)) - 2 * float(step.dot(model.score))
    # An exact fit leaves only rounding, which may be negative.
    deviance = max(deviance, 256 * EPSILON * model.deviance, 1e-290)
    roughness, penalised = float((penalty * coefficients).dot(coefficients)), penalty[penalty > 0]
    return Trial(model, lam, penalty, covariance, log_determinant, step, coefficients, deviance, roughness, penalised)


def add_diagonal(matrix: Array, diagonal: Array) -> Array:
    matrix.flat[:: len(matrix) + 1] += diagonal
    return matrix


def _along(vector: Array, trial: Trial, slopes: Array, moves: Array) -> Derivatives:
    """The derivatives of vector·β. Column j of `moves` is -dβ/dρ_j."""
    gradient = -vector @ moves
    cross = (slopes * (trial.covariance @ vector)) @ moves
    return gradient, add_diagonal(cross + cross.T, gradient)


@dataclass(frozen=True)
class Criterion(ABC):
    problem: Problem
    coordinates: Coordinates

    @abstractmethod
    def value(self, trial: Trial) -> float: ...

    @abstractmethod
    def derivatives(self, trial: Trial, slopes: Array) -> Derivatives:
        """The gradient and the Hessian, given E."""

    @abstractmethod
    def leverage(self, trial: Trial) -> Bordered | None:
        """The K for which the criterion depends on the weights through tr(K X'WX)."""


class REML(Criterion):
    """Dp / 2φ + ½ log|X'WX + S| - ½ log|S|₊, with Dp the penalised deviance and φ profiled out."""

    def dispersion(self, trial: Trial) -> float:
        if not self.problem.family.estimates_dispersion:
            return 1.0
        return (trial.deviance + trial.roughness) / self._residual_rows(trial)

    def _residual_rows(self, trial: Trial) -> float:
        return max(trial.model.effective_rows - len(trial.penalty) + len(trial.penalised), 1e-3)

    def value(self, trial: Trial) -> float:
        fit = trial.deviance + trial.roughness
        if self.problem.family.estimates_dispersion:
            fit = self._residual_rows(trial) * log(fit)
        return (fit + trial.log_determinant + trial.drift - np.add.reduce(np.log(trial.penalised))) / 2

    def derivatives(self, trial: Trial, slopes: Array) -> Derivatives:
        covariance, dispersion = trial.covariance, self.dispersion(trial)
        pulls = slopes * trial.coefficients
        moves = covariance @ pulls.T
        shares = slopes / np.maximum(trial.penalty, 1e-300)
        fit = pulls.dot(trial.coefficients) / dispersion
        gradient = fit + slopes.dot(covariance.diagonal()) - np.add.reduce(shares, 1)
        hessian = shares.dot(shares.T) - covariance.squared_times(slopes).dot(slopes.T)
        hessian -= pulls.dot(moves) * (2 / dispersion)
        add_diagonal(hessian, gradient)
        if self.problem.family.estimates_dispersion:
            hessian -= fit[:, None] * (fit / self._residual_rows(trial))
        if trial.model.drift is not None:
            first, second = _along(trial.model.drift, trial, slopes, moves)
            gradient, hessian = gradient + first, hessian + second
        return gradient / 2, hessian / 2

    def leverage(self, trial: Trial) -> Bordered:
        return trial.covariance.bordered()


class GCV(Criterion):
    """n D / (n - τ)² for deviance D and edf τ; where the dispersion is known, D + 2τ (UBRE)."""

    def value(self, trial: Trial) -> float:
        n, edf = self.problem.response.n, trial.edf.sum() + trial.drift
        if not self.problem.family.estimates_dispersion:
            return trial.deviance / 2 + edf
        return n * (np.log(trial.deviance) / 2 - np.log(n - edf)) if edf < n - 1e-6 else np.inf

    def derivatives(self, trial: Trial, slopes: Array) -> Derivatives:
        covariance = trial.covariance.whole()
        moves = covariance @ (slopes * trial.coefficients).T
        fit, fit_second = _along(-2 * trial.penalty * trial.coefficients, trial, slopes, moves)
        fit_second += 2 * moves.T @ (trial.model.gram @ moves)
        leverage = _edf_leverage(trial)
        edf = slopes @ (leverage.diagonal() - covariance.diagonal())
        edf_second = add_diagonal(2 * slopes @ (covariance * (covariance - leverage)) @ slopes.T, edf)
        if trial.model.drift is not None:
            first, second = _along(trial.model.drift, trial, slopes, moves)
            edf, edf_second = edf + first, edf_second + second
        if not self.problem.family.estimates_dispersion:
            return fit / 2 + edf, fit_second / 2 + edf_second
        n = self.problem.response.n
        left = n - trial.edf.sum() - trial.drift
        fit, edf = fit / trial.deviance, edf / left
        hessian = (fit_second / trial.deviance - np.outer(fit, fit)) / 2 + edf_second / left + np.outer(edf, edf)
        return n * (fit / 2 + edf), n * hessian

    def leverage(self, trial: Trial) -> Bordered | None:
        return Bordered.plain(_edf_leverage(trial))


def _edf_leverage(trial: Trial) -> Array:
    """VSV."""
    scaled = trial.covariance.whole() * np.sqrt(trial.penalty)
    return scaled @ scaled.T


@dataclass(frozen=True)
class LOOCV(GCV):
    """The deviance of each row as predicted without it: exact for least squares, and else one Newton step.

    Each evaluation is a pass over the rows. GCV, its average over leverages, lends its Hessian.

    Without it, a row far from all others is predicted by extrapolation, and that one error would decide the smoothness.
    So given a `reference` fit, no row's error counts for more than `_MOST_INFLATION` times the average row's.
    """

    reference: Trial | None = None

    def value(self, trial: Trial) -> float:
        loss, unresolved = self._pass(trial, with_gradient=False)
        return self._scaled(loss)[0] + unresolved * _UNRESOLVED_COST

    def derivatives(self, trial: Trial, slopes: Array) -> Derivatives:
        loss, by_eta, by_leverage = self._pass(trial, with_gradient=True)
        covariance = trial.covariance.whole()
        gram = by_leverage.transformed(self.coordinates.to_raw).head
        through_leverage = np.einsum("ij,ij->i", covariance @ gram, covariance)
        through_eta = trial.coefficients * (covariance @ self.coordinates.gather(by_eta))
        gradient = -slopes @ (through_eta + through_leverage) * self._scaled(loss)[1]
        rough_gradient, hessian = super().derivatives(trial, slopes)
        return gradient, hessian + np.diag(np.abs(gradient - rough_gradient) / 4)

    def _scaled(self, loss: float) -> tuple[float, float]:
        """The criterion, and its derivative in the loss."""
        if not self.problem.family.estimates_dispersion:
            return loss / 2, 0.5
        return self.problem.response.n * np.log(loss) / 2, self.problem.response.n / (2 * loss)

    def _pass(self, trial: Trial, with_gradient: bool) -> tuple[Any, ...]:
        family, coordinates = self.problem.family, self.coordinates
        at, step = coordinates.raw(trial.model.at), coordinates.raw(trial.step)
        covariance = coordinates.raw_matrix(trial.covariance.bordered())

        def sums(batch: Batch) -> tuple[Any, ...]:
            eta, move = batch.eta(at), batch.rows.times(step)
            _, score, weight, _ = family.working(batch.y, eta, batch.weights)
            variance = batch.rows.quadratic_forms(covariance)
            left, score = 1 - weight * variance, score - weight * move
            left[is_unresolved := left < _LEAST_LEFT] = np.inf
            shares = self._shares(batch, weight)
            held_out = family.working(batch.y, eta + move - variance * score / left, batch.weights)
            if not with_gradient:
                return np.sum(shares * held_out.deviance), np.sum(is_unresolved & (shares == 1))
            slope = -2 * shares * held_out.score / left
            return (
                np.sum(shares * held_out.deviance),
                batch.rows.transpose_times(slope),
                batch.rows.gram(-slope * score / left),
            )

        return self.problem.total(coordinates, sums)

    def about(self, reference: Trial) -> "LOOCV":
        """With these leverages as the reference, if any is so high that it matters."""
        capped, family, at = (
            replace(self, reference=reference),
            self.problem.family,
            self.coordinates.raw(reference.model.at),
        )

        def count(batch: Batch) -> int:
            return np.sum(capped._shares(batch, family.working(batch.y, batch.eta(at), batch.weights).weight) < 1)

        return capped if self.problem.total(self.coordinates, count) else self

    def _shares(self, batch: Batch, weight: Array) -> Any:
        if self.reference is None:
            return 1.0
        left = 1 - weight * batch.rows.quadratic_forms(self._reference_covariance)
        return np.clip(_MOST_INFLATION * left / (1 - self.reference.edf.sum() / self.problem.response.n), 0, 1)

    @cached_property
    def _reference_covariance(self) -> Bordered:
        assert self.reference is not None
        return self.coordinates.raw_matrix(self.reference.covariance.bordered())

    def leverage(self, trial: Trial) -> None:
        return None


CRITERIA: dict[str, type[Criterion]] = {"REML": REML, "GCV": GCV, "LOOCV": LOOCV}
