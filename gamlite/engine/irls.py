"""The IRLS loop: Newton's method on the penalised deviance, with step halving.

Each iteration is one pass over the rows, which gives a working model. Smoothness is chosen on that model, and
the step goes to its minimum. Least squares is the case where the first step arrives and the second refines.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from gamlite.arrays import Array
from gamlite.engine.coordinates import Coordinates
from gamlite.engine.criteria import REML, Trial
from gamlite.engine.problem import Batch, Problem, Quadratic, Survey
from gamlite.engine.rank import MOST_GROWTH
from gamlite.engine.smoothness import Chooser
from gamlite.errors import DataError

MOST_ITERATIONS = 200
_MOST_HALVINGS = 40
_MOST_CANCELLATION = 1e9
# A last step of this length in a log mean leaves an error of about its square.
_SETTLED = 1e-4
# Where responses may be negative, a mean below this share of its own is not held up by it.
_NEAR = 1e-3


class Outcome(NamedTuple):
    """Where the loop ended. `trial` holds the last step, which is taken but not evaluated."""

    trial: Trial
    converged: bool
    iterations: int
    is_ill_conditioned: bool = False


@dataclass(frozen=True)
class Loop:
    """`project` may move each step's end, to keep it within constraints. A pilot fit raises `tolerance`.

    If it `may_recondition`, the loop stops where the weights have grown so uneven that it needs new coordinates.
    """

    problem: Problem
    coordinates: Coordinates
    chooser: Chooser
    least_information: float
    tolerance: float = 1.0
    may_recondition: bool = False
    project: Callable[[Trial], Trial] = lambda trial: trial

    @property
    def _wants_observed(self) -> bool:
        """Newton's weights converge faster, and REML is defined by them. GCV is defined by Fisher's."""
        return isinstance(self.chooser.criterion, REML) and not self.problem.family.is_canonical

    def start(self, survey: Survey, guess: Array | None = None) -> Quadratic:
        """The working model at a guess, or else at the survey's first step, or else at a constant."""
        first = survey.quadratic
        guess = self.chooser.choose(first).coefficients if guess is None else guess
        model = self.problem.quadratic(self.coordinates, guess, first)
        is_better = np.isfinite(model.deviance) and not model.deviance > survey.baseline * 1.001
        if is_better or self.problem.family.is_linear:
            return model
        if not np.isfinite(survey.baseline):
            family = self.problem.family
            raise DataError(
                f"No coefficients were found that keep the {family.name} mean in range with the {family.link} "
                f"link. Add an intercept, or use the {'log' if 'log' in family.links else family.links[0]} link."
            )
        return self.problem.quadratic(self.coordinates, first.at, first)

    def run(self, model: Quadratic) -> Outcome:
        """`model` has Fisher's weights and no drift, so where those matter it cannot be the last."""
        family = self.problem.family
        is_final = family.is_linear or not self.chooser.is_estimating
        before = np.inf
        for iteration in range(1, MOST_ITERATIONS + 1):
            trial = self.project(self._choose(model))
            decrement = abs(trial.decrement)
            is_done = is_final and self._is_done(trial, decrement, before)
            if is_done and not self._moves_small_means(trial):
                return Outcome(trial, True, iteration)
            if self.may_recondition and trial.cancellation > _MOST_CANCELLATION and self._moves_small_means(trial):
                return Outcome(trial, False, iteration, is_ill_conditioned=True)
            if (advanced := self._advance(trial)) is None:
                break
            model, before, is_final = advanced, decrement, True
        return Outcome(trial._replace(coefficients=trial.model.at, deviance=trial.model.deviance), False, iteration)

    def _choose(self, model: Quadratic) -> Trial:
        try:
            return self.chooser.choose(model)
        except LinAlgError:
            if self._wants_observed:
                # Far from the optimum, Newton's weights need not give a minimum.
                model = self.problem.quadratic(self.coordinates, model.at, model)
        # Weights that underflow leave some direction without information.
        head = model.gram.head + np.diag(1e-12 * model.gram.head.diagonal() + 1e-290)
        return self.chooser.choose(model._replace(gram=replace(model.gram, head=head)))

    def _is_done(self, trial: Trial, decrement: float, before: float) -> bool:
        model, family = trial.model, self.problem.family
        size = model.deviance + (0.0 if family.estimates_dispersion else 0.1)
        # lam is known to a small share of its own uncertainty, and more digits of the fit would not be real.
        is_rough = self.chooser.is_estimating and not family.is_linear
        if decrement <= self.tolerance * max(1e-13 * size, is_rough * 1e-7 * model.deviance / model.effective_rows):
            return True
        # Weights that have all but vanished along the step: to go on would cost X'WX its last digits.
        # Cauchit's vanish as 1/η³ and its deviance only as 1/η, so it cannot come as near.
        is_near = not family.is_linear and decrement <= (1e-4 if family.link == "cauchit" else 1e-8) * size
        if is_near and model.gram.diagonal() @ trial.step**2 > _MOST_CANCELLATION * decrement:
            return True
        # Newton's method that has stopped accelerating has met rounding, or a minimum at infinity.
        return 0.1 * before < decrement <= 1e-9 * size + _rounding(model)

    def _moves_small_means(self, trial: Trial) -> bool:
        """Whether the step still moves means that are too small to count in the deviance.

        They sink by a fixed factor in each step, as if separated. But a mean that is still as large as its
        response will arrive.
        """
        family, step = self.problem.family, trial.step
        is_short = abs(trial.decrement) < _NEAR**2 * self.least_information
        if self.least_information == np.inf or (is_short and trial.cancellation < MOST_GROWTH):
            return False
        at, raw = self.coordinates.raw(trial.model.at), self.coordinates.raw(step)

        def longest(batch: Batch) -> list[tuple[float, float]]:
            mu = family.mean(eta := batch.eta(at))
            moves = np.abs(batch.rows.times(raw) * family.functions.slope(eta, mu) / mu)
            is_held = batch.y * batch.full_weights() != 0
            if family.range[0] < 0:
                is_held &= np.abs(mu) > _NEAR * np.abs(batch.y)
            return [(moves.max(initial=0, where=is_held), moves.max())]

        held, anywhere = np.max(self.problem.total(self.coordinates, longest), axis=0)
        # Rows that are really separated drag the others a little, and always will.
        return bool(held > max(_SETTLED, 1e-2 * anywhere))

    def _advance(self, trial: Trial) -> Quadratic | None:
        """The working model at the end of the step, halved until the penalised deviance falls."""
        model, family, criterion = trial.model, self.problem.family, self.chooser.criterion
        is_estimating = self.chooser.is_estimating and not family.is_linear
        leverage = criterion.leverage(trial) if is_estimating else None
        is_profiled = is_estimating and family.estimates_dispersion
        dispersion = criterion.dispersion(trial) if is_profiled and isinstance(criterion, REML) else None
        present = model.deviance + trial.penalty @ model.at**2
        allowed = np.inf if family.is_linear else present * (1 + 1e-10) + _rounding(model)
        for halvings in range(_MOST_HALVINGS):
            at = model.at + trial.step / 2**halvings
            new = self.problem.quadratic(self.coordinates, at, model, self._wants_observed, leverage, dispersion)
            if new.deviance + trial.penalty @ at**2 <= allowed:
                return new
        return None


def _rounding(model: Quadratic) -> float:
    """About how much of the deviance is rounding in the linear predictor."""
    return 1e-26 * (model.gram.diagonal() @ model.at**2) + 1e-290
