"""Leave-one-out cross-validation as a criterion of smoothness."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.engine.criteria import GCV, Derivatives
from gamlite.engine.objective import Batch
from gamlite.engine.penalties import Penalties
from gamlite.engine.step import PenalisedStep
from gamlite.linalg.gram import Gram

# Where 1 - leverage is less, a row's held-out error is rounding, and probably vast. Such a row costs more than any
# gain, so no lam is chosen that makes one. The only row of a level is one at every lam, and costs all alike.
LEAST_SLACK, _UNRESOLVED_COST = 1e-9, 1e6
# A held-out error's variance is 1 / (1 - leverage) times the noise's. The ends of ordinary data stay below this.
MOST_INFLATION = 5.0


@dataclass(frozen=True)
class LOOCV(GCV):
    """The deviance of each row as predicted without it: exact for least squares, and else one Newton step.

    Each evaluation is a pass over the rows. GCV, its average over leverages, lends its Hessian.

    A row far from all others is predicted by extrapolation, and that one error would decide the smoothness.
    So given a `reference` fit, no row's error counts for more than `MOST_INFLATION` times the average row's.
    """

    reference: PenalisedStep | None = None

    def value(self, step: PenalisedStep) -> float:
        loss, unresolved = self._pass(step, with_gradient=False)
        return self._scaled(loss)[0] + unresolved * _UNRESOLVED_COST

    def derivatives(self, step: PenalisedStep, penalties: Penalties) -> Derivatives:
        loss, by_eta, by_leverage = self._pass(step, with_gradient=True)
        covariance = step.covariance.whole()
        through_leverage = np.einsum(
            "ij,ji->i", covariance, by_leverage.transformed(self.coordinates.to_raw) @ covariance
        )
        through_eta = step.coefficients * (covariance @ self.coordinates.gather(by_eta))
        gradient = -penalties.derivatives(step.lam) @ (through_eta + through_leverage) * self._scaled(loss)[1]
        gcv_gradient, hessian = super().derivatives(step, penalties)
        # Where the two criteria disagree, GCV's curvature is trusted less.
        return gradient, hessian + np.diag(np.abs(gradient - gcv_gradient) / 4)

    def trace_matrix(self, step: PenalisedStep) -> None:
        return None

    def with_reference(self, reference: PenalisedStep) -> "LOOCV":
        """With these leverages as the reference, if any is so high that it matters."""
        capped, likelihood = replace(self, reference=reference), self.objective.likelihood
        at = self.coordinates.raw(reference.model.at)

        def count(batch: Batch) -> int:
            return np.sum(capped._shares(batch, likelihood.working(batch.y, batch.eta(at), batch.weights).weight) < 1)

        return capped if self.objective.total(self.coordinates, count) else self

    def _scaled(self, loss: float) -> tuple[float, float]:
        """The criterion, and its derivative in the loss."""
        if not self.estimates_dispersion:
            return loss / 2, 0.5
        return self.objective.n * np.log(loss) / 2, self.objective.n / (2 * loss)

    def _pass(self, step: PenalisedStep, with_gradient: bool) -> tuple[Any, ...]:
        """The loss; then the unresolved rows, or the loss's derivatives in the coefficients and in their covariance."""
        likelihood, coordinates = self.objective.likelihood, self.coordinates
        at, delta, covariance = coordinates.raw(step.model.at), coordinates.raw(step.delta), self._raw_covariance(step)

        def sums(batch: Batch) -> tuple[Any, ...]:
            eta, move = batch.eta(at), batch.rows.times(delta)
            _, score, weight, _ = likelihood.working(batch.y, eta, batch.weights)
            variance = batch.rows.quadratic_forms(covariance)
            slack = 1 - weight * variance
            score = score - weight * move
            is_unresolved = slack < LEAST_SLACK
            slack[is_unresolved] = np.inf
            shares = self._shares(batch, weight)
            held_out = likelihood.working(batch.y, eta + move - variance * score / slack, batch.weights)
            loss = np.sum(shares * held_out.deviance)
            if not with_gradient:
                return loss, np.sum(is_unresolved & (shares == 1))
            slope = -2 * shares * held_out.score / slack
            return loss, batch.rows.transpose_times(slope), batch.rows.gram(-slope * score / slack)

        return self.objective.total(coordinates, sums)

    def _shares(self, batch: Batch, weight: Array) -> Any:
        """How much each row's error counts, from 0 to 1."""
        if self.reference is None:
            return 1.0
        slack = 1 - weight * batch.rows.quadratic_forms(self._reference_covariance)
        return np.clip(MOST_INFLATION * slack / (1 - self.reference.edf / self.objective.n), 0, 1)

    def _raw_covariance(self, step: PenalisedStep) -> Gram:
        return self.coordinates.raw_covariance(step.model.gram, step.covariance)

    @cached_property
    def _reference_covariance(self) -> Gram:
        assert self.reference is not None
        return self._raw_covariance(self.reference)
