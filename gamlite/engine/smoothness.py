"""Choosing the smoothing parameters of a working model, by Newton's method in ρ = log lam."""

from math import copysign

import numpy as np
from numpy.linalg import LinAlgError
from scipy.linalg import lapack

from gamlite.arrays import Array
from gamlite.engine.criteria import GCV, LOOCV, REML, Criterion, Trial, attempt, stepped
from gamlite.engine.penalties import Penalties
from gamlite.engine.problem import Quadratic

_GRADIENT_TOLERANCE = 1e-4
# Newton's method converges quadratically, so after a step that gains less the gradient is within tolerance.
_LAST_GAIN = 1e-5
_LONGEST_STEP = 5.0
_MOST_STEPS = 100
_MOST_SCANNED_ROWS = 20_000
# How far ρ may go past the point where the penalty swamps, or is swamped by, the last of its columns.
_MARGIN = 16.0
# A signal far above the noise needs a still lighter penalty. While REML falls this steeply at the lower end of ρ,
# that end moves down, so long as X'WX + S keeps about two digits.
_STEEP, _MOST_LOWERED, _MOST_CANCELLATION = 0.05, 60.0, 1e14
# With more rows for each coefficient, or more coefficients, a search for other minima does not repay its cost.
_FEW_ROWS, _FEW_COEFFICIENTS = 30, 200
# A minimum that is lower by less than this, on the scale of a log-likelihood, is as good as a tie.
_WORTH_MOVING = 0.2


class Chooser:
    """Keeps lam from one IRLS iteration to the next, within a reach that shrinks if it swings to and fro."""

    def __init__(self, criterion: Criterion, penalties: Penalties, first: Quadratic) -> None:
        self.criterion, self.penalties = criterion, penalties
        self.lam = penalties.given.copy()
        self._estimated = np.flatnonzero(penalties.is_estimated)
        self._rows = penalties.matrix[self._estimated]
        self._has_fixed_df = any(smooth.df for _, smooth, _ in criterion.problem.spec.smooths())
        self._gram_of_lam: object = None
        self._is_fresh, self._is_lowered = True, False
        self._chosen: Trial | None = None
        self._last: tuple[Trial | None, Array] = (None, np.empty((0, 0)))
        self._is_convex = isinstance(criterion, REML)
        if self.is_estimating:
            self._start(first)

    @property
    def is_estimating(self) -> bool:
        return len(self._estimated) > 0

    def _start(self, model: Quadratic) -> None:
        # What an exact fit leaves has patterns too, which no smooth should follow.
        self._rounding = 1e-22 * model.deviance
        information = model.gram.diagonal()
        is_penalised = self._rows > 0
        scale = np.where(is_penalised, information, 0).max(axis=1, keepdims=True)
        balance = np.log((np.maximum(information, 1e-10 * scale) + 1e-280) / np.where(is_penalised, self._rows, 1))
        self._least = balance.min(axis=1, where=is_penalised, initial=np.inf) - _MARGIN
        self._lowered = np.zeros(len(self._rows))
        self._most = balance.max(axis=1, where=is_penalised, initial=-np.inf) + _MARGIN
        self.lam[self._estimated] = np.exp((balance * is_penalised).sum(axis=1) / is_penalised.sum(axis=1))
        is_linear = self.criterion.problem.family.is_linear
        self._reach = np.full(len(self._rows), np.inf if is_linear else 2 * _LONGEST_STEP)
        self._last_move = np.zeros(len(self._rows))

    def resume(self, lam: Array) -> None:
        """Go on from the lam of a similar fit."""
        self.lam, self._is_fresh = lam.copy(), False

    def freeze(self) -> None:
        self._estimated, self._has_fixed_df = self._estimated[:0], False

    def choose(self, model: Quadratic) -> Trial:
        """The working model's minimum at its best lam."""
        if self._has_fixed_df and model.raw_gram is not self._gram_of_lam:
            self.lam = self.penalties.with_fixed_df(self.lam, self.criterion.problem.spec, model.raw_gram)
            self._gram_of_lam = model.raw_gram
        self._chosen = self._improved(self._attempt(model))
        return self._chosen

    def _attempt(self, model: Quadratic) -> Trial:
        """At the present lam. Least squares keeps its X'WX, and so its last inverse."""
        last = self._chosen
        if last is None or last.model.gram is not model.gram or last.lam is not self.lam:
            return attempt(model, self.lam, self.penalties.matrix)
        step = last.covariance @ (model.score - last.penalty * model.at)
        return stepped(model, last.lam, last.penalty, last.covariance, last.log_determinant, step)

    def _improved(self, trial: Trial) -> Trial:
        problem, model = self.criterion.problem, trial.model
        if not self.is_estimating or model.deviance < self._rounding:
            return trial
        if self._only_refines(trial):
            self._last = trial, self._last[1]
            return trial
        if self._is_fresh and not isinstance(self.criterion, REML):
            trial = self._first_by_cross_validation(trial)
        self._is_fresh = False
        start = np.log(trial.lam[self._estimated])
        while True:
            least = self._least - self._lowered
            bounds = np.maximum(least, start - self._reach), np.minimum(self._most, start + self._reach)
            trial = self._descend(self.criterion, trial, bounds, exact=problem.family.is_linear)
            if not (is_held := self.held_back(trial) & (np.log(trial.lam[self._estimated]) <= least + 1e-9)).any():
                break
            if self._lowered[is_held].min() >= _MOST_LOWERED:
                break
            self._lowered[is_held] += _LONGEST_STEP
            self._is_lowered = True
        self.lam = trial.lam
        if not problem.family.is_linear:
            self._damp(np.log(trial.lam[self._estimated]) - start)
        return trial

    def held_back(self, trial: Trial) -> Array:
        """Which estimated lam are beyond their usual range, and would still fall."""
        is_low = np.log(trial.lam[self._estimated]) <= self._least + 1e-9
        if not is_low.any() or not isinstance(self.criterion, REML) or trial.deviance < self._rounding:
            return np.zeros(len(is_low), bool)
        return is_low & (self._derivatives(self.criterion, trial)[0] > _STEEP)

    def _only_refines(self, trial: Trial) -> bool:
        """Whether this is the last least squares model again, evaluated at its minimum, and with the same deviance."""
        last = self._last[0]
        if last is None or trial.model.at is not last.coefficients or trial.model.gram is not last.model.gram:
            return False
        return abs(trial.deviance - last.deviance) < 1e-9 * last.deviance

    def _damp(self, move: Array) -> None:
        swings = (move * self._last_move < 0) & (np.abs(move) > 0.6 * np.abs(self._last_move))
        grown = np.minimum(1.3 * self._reach, 2 * _LONGEST_STEP)
        self._reach = np.where(swings, np.maximum(np.abs(move) / 2, 1e-9), grown)
        self._last_move = move

    def _first_by_cross_validation(self, trial: Trial) -> Trial:
        """REML's choice is the reference for which rows lie far out, and for how rough a fit may be."""
        problem = self.criterion.problem
        is_wide = len(trial.penalty) > problem.response.n / 2
        if is_wide or isinstance(self.criterion, LOOCV):
            reml = REML(problem, self.criterion.coordinates)
            reference = self._descend(reml, trial, (self._least, self._most), exact=False)
            if isinstance(self.criterion, LOOCV):
                self.criterion = self.criterion.about(reference)
            if is_wide:
                self._least = self._short_of_interpolation(reml, reference)
                trial = self._evaluate(reml, trial, np.maximum(np.log(trial.lam[self._estimated]), self._least))[1]
        return self._scan(trial)

    def _short_of_interpolation(self, reml: REML, reference: Trial) -> Array:
        """The ρ that keeps half of the reference's residual df.

        Nearer to interpolation, cross-validation rests on the few closest pairs of rows, and is often least by chance.
        """
        rho, most_edf = np.log(reference.lam[self._estimated]), (reml.problem.response.n + reference.edf.sum()) / 2
        while (rho > self._least).any():
            lower = np.maximum(rho - 1, self._least)
            if self._evaluate(reml, reference, lower)[1].edf.sum() > most_edf:
                break
            rho = lower
        return rho

    def _scan(self, trial: Trial) -> Trial:
        """Cross-validation often has several minima, so start from the best of a coarse scan."""
        criterion = self.criterion
        # Each value of LOOCV is a pass, and with many rows GCV is close to it. Of an exact fit it sees only rounding.
        is_exact = trial.deviance < 1e-12 * trial.model.deviance + 1e-280
        if is_exact or criterion.problem.response.n > _MOST_SCANNED_ROWS:
            criterion = GCV(criterion.problem, criterion.coordinates)
        start, best = np.log(trial.lam[self._estimated]), (criterion.value(trial), trial)
        for shift in np.arange(-6, (self._most - start).max() - _MARGIN + 4, 2):
            other = self._evaluate(criterion, trial, np.clip(start + shift, self._least, self._most))
            best = other if other[0] < best[0] else best
        if type(criterion) is type(self.criterion):
            return best[1]
        return self._descend(criterion, best[1], (self._least, self._most), exact=False)

    def rival(self, trial: Trial) -> Trial | None:
        """A better point in another basin, sought along each ρ in turn if the criterion has shown itself uneven."""
        size = len(trial.penalty)
        if self._is_convex or not self.is_estimating or isinstance(self.criterion, LOOCV):
            return None
        if size > _FEW_COEFFICIENTS or self.criterion.problem.response.n > _FEW_ROWS * size:
            return None
        if trial.model.deviance < self._rounding:
            return None
        best = (self.criterion.value(trial) - _WORTH_MOVING, trial)
        for i, (least, most) in enumerate(zip(self._least, self._most, strict=True)):
            rho = np.log(best[1].lam[self._estimated])
            for place in np.arange(least + _MARGIN - 4, most - _MARGIN + 6, 1.5):
                rho[i] = place
                other = self._evaluate(self.criterion, trial, rho)
                best = other if other[0] < best[0] else best
        return None if best[1] is trial else best[1]

    def _evaluate(self, criterion: Criterion, trial: Trial, rho: Array) -> tuple[float, Trial]:
        lam = trial.lam.copy()
        lam[self._estimated] = np.exp(rho)
        try:
            trial = attempt(trial.model, lam, self.penalties.matrix)
        except LinAlgError:
            return np.inf, trial
        if self._is_lowered and trial.cancellation > _MOST_CANCELLATION:
            return np.inf, trial
        return criterion.value(trial), trial

    def _descend(self, criterion: Criterion, trial: Trial, bounds: tuple[Array, Array], exact: bool) -> Trial:
        """Unless `exact`, stop once the steps are small, as the working model will change anyway."""
        rho, value = np.log(trial.lam[self._estimated]), None
        for _ in range(_MOST_STEPS):
            gradient, hessian = self._derivatives(criterion, trial)
            self._last = trial, hessian
            self._is_convex = self._is_convex and min(hessian.diagonal().tolist()) > -0.01
            if (step := _newton_step(gradient, hessian, rho, bounds)) is None:
                break
            value = criterion.value(trial) if value is None else value
            slack = 1e-13 * (abs(value) + trial.model.effective_rows)
            for _ in range(10):
                moved = np.minimum(np.maximum(rho + step, bounds[0]), bounds[1])
                new_value, new_trial = self._evaluate(criterion, trial, moved)
                if new_value <= value + slack:
                    break
                step = step / 3
            else:
                break
            gain, rho, value, trial = value - new_value, moved, new_value, new_trial
            if gain < (_LAST_GAIN if exact else 0.3) and step.min() > -_LONGEST_STEP / 2:
                # So short a step changes the Hessian too little to matter.
                self._last = (trial, hessian) if exact else self._last
                break
        return trial

    def hessian(self, trial: Trial) -> Array:
        return self._last[1] if self._last[0] is trial else self._derivatives(self.criterion, trial)[1]

    def _derivatives(self, criterion: Criterion, trial: Trial) -> tuple[Array, Array]:
        return criterion.derivatives(trial, trial.lam[self._estimated, None] * self._rows)


def _newton_step(gradient: Array, hessian: Array, rho: Array, bounds: tuple[Array, Array]) -> Array | None:
    """A downhill step in the coordinates that still need to move, or None if there are none."""
    step, free, is_needed = np.zeros(len(rho)), [], False
    by_coordinate = (values.tolist() for values in (gradient, hessian.diagonal(), rho, *bounds))
    for j, (slope, curvature, place, least, most) in enumerate(zip(*by_coordinate, strict=True)):
        if place <= least if slope > 0 else place >= most:
            continue
        is_steep = abs(slope) > _GRADIENT_TOLERANCE
        # As lam grows the criterion levels off like exp(-ρ), where Newton's steps would be 1 for ever.
        if abs(curvature + slope) < 0.2 * abs(slope) < 0.02:
            if is_steep or slope > 1e-10:
                step[j], is_needed = copysign(_LONGEST_STEP, -slope), True
        elif is_steep or curvature > _GRADIENT_TOLERANCE:
            free.append(j)
            is_needed |= is_steep
    if is_needed and free:
        chosen = slice(None) if len(free) == len(rho) else np.array(free)
        values, vectors, _ = lapack.dsyev(hessian[chosen][:, chosen])
        newton = vectors @ (gradient[chosen] @ vectors / np.maximum(np.abs(values), 1e-7))
        step[chosen] = newton * (-_LONGEST_STEP / max(*map(abs, newton.tolist()), _LONGEST_STEP))
    return step if is_needed else None
