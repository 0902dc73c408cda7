"""The minimum of a working model under one penalty: (X'WX + S) step = score - Sβ."""

from collections.abc import Callable
from typing import NamedTuple

from gamlite.arrays import EPSILON, Array
from gamlite.engine.objective import WorkingModel
from gamlite.engine.penalties import Penalty
from gamlite.linalg.covariance import Covariance
from gamlite.linalg.gram import Factor, Gram

# Makes X'WX + S ready to be solved.
Solver = Callable[[Gram, Penalty], Factor]


class PenalisedStep(NamedTuple):
    """The step `delta` ends at the `coefficients`. The `deviance` there leaves out the `roughness`, β'Sβ.

    Given a `tilt`, it minimises the penalised deviance plus tilt·β.
    """

    model: WorkingModel
    penalty: Penalty
    factor: Factor
    delta: Array
    coefficients: Array
    deviance: float
    roughness: float
    tilt: Array | None = None

    @property
    def lam(self) -> Array:
        return self.penalty.lam

    @property
    def covariance(self) -> Covariance:
        return self.factor.covariance

    @property
    def decrement(self) -> float:
        """The fall in penalised deviance that the step promises."""
        fall = self.delta @ (self.model.score - self.penalty @ self.model.at)
        return fall if self.tilt is None else fall - self.tilt @ self.delta / 2

    def loss(self, model: WorkingModel) -> float:
        """What the step lowers, at the point of a working model."""
        loss = model.deviance + self.penalty.roughness(model.at)
        return loss if self.tilt is None else loss + self.tilt @ (model.at - self.model.at)

    @property
    def edf(self) -> float:
        return self.penalty.edf(self.covariance).sum()

    @property
    def variance_inflation(self) -> float:
        """The largest over the coefficients, which is the most by which rounding errors in X'WX are magnified."""
        return float((self.covariance.diagonal() * self.model.gram.diagonal()).max(initial=0))

    @property
    def trace_change(self) -> float:
        """What the change of the weights along the step adds to the criterion's trace."""
        gradient = self.model.trace_gradient
        return 0.0 if gradient is None else float(gradient @ self.delta)


def direct(gram: Gram, penalty: Penalty) -> Factor:
    return gram.factor(penalty.diagonal)


def solve_penalised(model: WorkingModel, penalty: Penalty, factor: Factor) -> PenalisedStep:
    return step_by(model, penalty, factor, factor.solve(model.score - penalty @ model.at))


def step_by(model: WorkingModel, penalty: Penalty, factor: Factor, delta: Array) -> PenalisedStep:
    coefficients = model.at + delta
    deviance = model.deviance + float(delta.dot(model.gram @ delta)) - 2 * float(delta.dot(model.score))
    # An exact fit leaves only rounding, which may be negative.
    deviance = max(deviance, 256 * EPSILON * model.deviance, 1e-290)
    return PenalisedStep(model, penalty, factor, delta, coefficients, deviance, penalty.roughness(coefficients))
