"""Penalised iteratively reweighted least squares: Newton's method on the penalised deviance.

Each iteration is one pass over the rows, which gives a working model. Smoothness is chosen on that model, and
the step goes to its minimum. Least squares is the case where the first step arrives and the second refines.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.linalg import LinAlgError

from gamlite.arrays import Array
from gamlite.engine.constraints import Constraints
from gamlite.engine.criteria import REML
from gamlite.engine.newton import Ending, Newton, Outcome
from gamlite.engine.objective import Batch, InitialPass, Objective, WorkingModel
from gamlite.engine.rank import SOUND_INFLATION
from gamlite.engine.smoothing import SmoothingOptimizer
from gamlite.engine.step import PenalisedStep
from gamlite.errors import DataError

# With more variance inflation than this, X'WX has fewer than seven digits left.
_MOST_INFLATION = 1e9
# A last step of this length in a log mean leaves an error of about its square.
_SETTLED = 1e-4
# A decrement below this share of a row's information cannot move that row's mean by a thousandth.
_NEGLIGIBLE = 1e-6
# Steps that are too long by less than this factor still converge quickly.
_OVERSHOT = 1.25


@dataclass(frozen=True)
class PIRLS(Newton[WorkingModel, PenalisedStep]):
    """Each step ends within the `constraints`, if there are any. A pilot fit raises `tolerance`.

    If it `may_recondition`, it is interrupted where the weights have grown so uneven that it needs new coordinates.
    """

    objective: Objective
    optimizer: SmoothingOptimizer
    initial: InitialPass
    tolerance: float = 1.0
    may_recondition: bool = False
    constraints: Constraints | None = None

    @property
    def _wants_observed(self) -> bool:
        """Newton's weights converge faster, and REML is defined by them. GCV is defined by Fisher's."""
        return isinstance(self.optimizer.criterion, REML) and not self.objective.likelihood.is_canonical

    @property
    def _weights_move_lam(self) -> bool:
        return self.optimizer.is_estimating and not self.objective.likelihood.is_least_squares

    def expand_at(self, step: PenalisedStep) -> WorkingModel:
        return self.objective.expand(step.coefficients, step.model)

    def start(self, guess: Array | None = None) -> WorkingModel:
        """The working model at a guess, or else at a pilot's fit, the initial pass's first step or a constant."""
        first, constant_deviance = self.initial.model, self.initial.constant_deviance
        if guess is None and self.initial.pilot:
            return first
        if guess is None:
            step = self.optimizer.choose(first)
            first, guess = step.model, step.coefficients
            if (share := self.objective.longest_share(first, step.delta)) < 1:
                guess = first.at + share * step.delta
        model = self.objective.expand(guess, first)
        slack = 1e-3 * self.objective.size(first._replace(deviance=constant_deviance))
        is_better = np.isfinite(model.deviance) and not model.deviance > constant_deviance + slack
        if is_better or self.objective.likelihood.is_least_squares:
            return model
        if not np.isfinite(constant_deviance):
            raise DataError(self.objective.likelihood.no_start_error)
        return self.objective.expand(first.at, first)

    def run(self, point: WorkingModel) -> Outcome[PenalisedStep]:
        outcome = super().run(point)
        if outcome.ending is not Ending.FAILED:
            return outcome
        # The end of the last step may be worse than its start, or out of range.
        model = outcome.step.model
        return outcome._replace(step=outcome.step._replace(coefficients=model.at, deviance=model.deviance))

    def solve(self, point: WorkingModel) -> PenalisedStep:
        try:
            step = self.optimizer.choose(point)
        except LinAlgError:
            if self._wants_observed:
                # Far from the optimum, Newton's weights need not give a minimum.
                point = self.objective.expand(point.at, point)
            # Weights that underflow leave some direction without information.
            step = self.optimizer.choose(point._replace(gram=point.gram.with_ridge(1e-12)))
        return self.constraints.project(step) if self.constraints else step

    def ending(self, step: PenalisedStep, previous: PenalisedStep | None) -> Ending | None:
        # The first model has Fisher's weights and no trace gradient, so where those matter it cannot be the last.
        may_end = previous is not None or not (self._weights_move_lam or self.constraints)
        if may_end and self._has_converged(step, previous) and not self._moves_small_means(step):
            return Ending.CONVERGED
        is_watched = self.may_recondition and self.initial.least_information < np.inf
        if is_watched and step.variance_inflation > _MOST_INFLATION and self._moves_small_means(step):
            return Ending.INTERRUPTED
        return None

    def along(self, step: PenalisedStep, previous: PenalisedStep | None) -> Callable[[float], WorkingModel | None]:
        model, likelihood, criterion = step.model, self.objective.likelihood, self.optimizer.criterion
        trace_matrix = criterion.trace_matrix(step) if self._weights_move_lam else None
        is_profiled = self._weights_move_lam and likelihood.estimates_dispersion
        dispersion = criterion.dispersion(step) if is_profiled and isinstance(criterion, REML) else None
        present = step.loss(model)
        allowed = np.inf if likelihood.is_least_squares else present * (1 + 1e-10) + _rounding(model)

        longest = min(self.objective.longest_share(model, step.delta), _secant_share(step, previous))

        def expanded(share: float) -> WorkingModel | None:
            at = model.at + share * longest * step.delta
            new = self.objective.expand(
                at,
                model,
                observed=self._wants_observed,
                trace_matrix=trace_matrix,
                dispersion=dispersion,
            )
            return new if step.loss(new) <= allowed else None

        return expanded

    def _has_converged(self, step: PenalisedStep, previous: PenalisedStep | None) -> bool:
        model, likelihood, decrement = step.model, self.objective.likelihood, abs(step.decrement)
        if self.optimizer.penalties.correlated:
            # A vast penalty on a direction that has just turned makes any step look long, so only the fit counts.
            decrement = float(step.delta @ (model.gram @ step.delta))
        # As in R's glm, a constant keeps the tolerance above zero where the dispersion is known.
        magnitude = self.objective.size(model)
        size = magnitude + (0.0 if likelihood.estimates_dispersion else 0.1)
        negligible = 1e-13 * size
        if self._weights_move_lam:
            # lam is known to a small share of its own uncertainty, and more digits of the fit would not be real.
            negligible = max(negligible, 1e-7 * magnitude / model.effective_rows)
        if decrement <= self.tolerance * negligible:
            return True
        # Weights that have all but vanished along the step: to go on would cost X'WX its last digits.
        is_near = not likelihood.is_least_squares and decrement <= (1e-4 if likelihood.has_heavy_tails else 1e-8) * size
        if is_near and model.gram.diagonal() @ step.delta**2 > _MOST_INFLATION * decrement:
            return True
        # Newton's method that has stopped accelerating has met rounding, or a minimum at infinity.
        is_tiny = decrement <= 1e-9 * size + _rounding(model)
        return is_tiny and previous is not None and decrement > 0.1 * abs(previous.decrement)

    def _moves_small_means(self, step: PenalisedStep) -> bool:
        """Whether the step still moves means that are too small to count in the deviance.

        They sink by a fixed factor in each step, as if separated. But a mean that is still as large as its
        response will arrive.
        """
        likelihood, least = self.objective.likelihood, self.initial.least_information
        if least == np.inf or (abs(step.decrement) < _NEGLIGIBLE * least and step.variance_inflation < SOUND_INFLATION):
            return False
        coordinates = step.model.coordinates
        at, delta = coordinates.raw(step.model.at), coordinates.raw(step.delta)

        def changes(batch: Batch) -> list[tuple[float, float]]:
            return [likelihood.mean_changes(batch.y, batch.full_weights(), batch.eta(at), batch.rows.times(delta))]

        held_up, anywhere = np.max(self.objective.total(coordinates, changes), axis=0)
        # Rows that are really separated drag the others a little, and always will.
        return bool(held_up > max(_SETTLED, 1e-2 * anywhere))


def _secant_share(step: PenalisedStep, previous: PenalisedStep | None) -> float:
    """A tilt leaves out the curvature of Laplace's determinant, so steps may overshoot. The last shows by how much.

    This is Barzilai and Borwein's (1988) step, in the coefficients that are tilted.
    """
    if step.tilt is None or previous is None:
        return 1.0
    free = np.flatnonzero(step.tilt)
    move = step.model.at[free] - previous.model.at[free]
    pull = move @ step.model.gram.block(free)
    length, change = pull @ move, pull @ (previous.delta[free] - step.delta[free])
    return float(length / change) if change > _OVERSHOT * length else 1.0


def _rounding(model: WorkingModel) -> float:
    """About how much of the deviance is rounding in the linear predictor."""
    return 1e-26 * (model.gram.diagonal() @ model.at**2) + 1e-290
