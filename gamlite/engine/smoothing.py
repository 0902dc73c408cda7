"""Choosing the smoothing parameters of a working model, by Newton's method in ρ = log lam."""

from math import copysign

import numpy as np
from numpy.linalg import LinAlgError
from scipy.linalg import lapack

from gamlite.arrays import Array
from gamlite.engine.correlated import differenced_hessian, moment_estimates, sheared
from gamlite.engine.criteria import GCV, REML, Criterion, Derivatives
from gamlite.engine.leave_one_out import LOOCV
from gamlite.engine.newton import Damping
from gamlite.engine.objective import WorkingModel
from gamlite.engine.penalties import Penalties
from gamlite.engine.step import PenalisedStep, Solver, solve_penalised
from gamlite.linalg.gram import Gram

Bounds = tuple[Array, Array]

# On the scale of a log-likelihood, so ρ is then known to a hundredth of its standard error or better.
_GRADIENT_TOLERANCE = 1e-4
# Newton's method converges quadratically, so after a step that gains less the gradient is within tolerance.
_LAST_GAIN = 1e-5
# Until the weights have settled, a gain of less than this does not repay another step.
_LAST_ROUGH_GAIN = 0.3
# The longest step in ρ, as in Wood (2011): beyond a factor of e⁵ in lam, a quadratic says little.
_LONGEST_STEP = 5.0
_MOST_STEPS, _MOST_SHORTENINGS = 100, 10
# With more rows, LOOCV is so near GCV that a scan of it does not repay its passes.
_MOST_SCANNED_ROWS = 20_000
# How far ρ may go past the point where the penalty swamps, or is swamped by, the last of its columns.
_MARGIN = 16.0
# A signal far above the noise needs a still lighter penalty. While REML falls this steeply at the lower end of ρ,
# that end moves down, so long as X'WX + S keeps about two digits.
_STEEP, _MOST_LOWERED, _MOST_INFLATION = 0.05, 60.0, 1e14
# With more rows for each coefficient, or more coefficients, a search for other minima does not repay its cost.
_FEW_ROWS, _FEW_COEFFICIENTS = 30, 200
# A minimum that is lower by less than this, on the scale of a log-likelihood, is as good as a tie.
_WORTH_MOVING = 0.2
# Random effects start with a penalty of this share of their information.
_LIGHT = 0.05
# With fewer rows than this for each random effect, simulated designs had several minima about once in 200.
_THIN = 4


class SmoothingOptimizer:
    """Keeps lam from one PIRLS iteration to the next, and damps it if it oscillates."""

    def __init__(self, criterion: Criterion, penalties: Penalties, solver: Solver, first: WorkingModel) -> None:
        self.criterion, self.penalties, self._solver = criterion, penalties, solver
        self.lam = penalties.given.copy()
        self._is_least_squares = criterion.objective.likelihood.is_least_squares
        self._estimated = np.flatnonzero(penalties.is_estimated)
        self._has_fixed_df = bool(penalties.fixed_df)
        # The X'WX for which the lam of a fixed df were last found.
        self._gram_of_lam: Gram | None = None
        self._is_first, self._is_lowered = True, False
        self._chosen: PenalisedStep | None = None
        self._last_hessian: tuple[PenalisedStep | None, Array] = (None, np.empty((0, 0)))
        self._is_convex = isinstance(criterion, REML)
        # The sum of the last descent's shears.
        self._sheared = np.zeros(penalties.shears)
        if self.is_estimating:
            self._start(first)

    @property
    def is_estimating(self) -> bool:
        return len(self._estimated) > 0

    def _start(self, model: WorkingModel) -> None:
        """Each lam starts where its penalty equals the information, on average over its columns."""
        # What an exact fit leaves has patterns too, which no smooth should follow.
        self._rounding = 1e-22 * model.deviance
        eigenvalues, information = self.penalties.eigenvalues[self._estimated], model.gram.diagonal()
        is_penalised = eigenvalues > 0
        largest = np.where(is_penalised, information, 0).max(axis=1, keepdims=True)
        balance = np.log((np.maximum(information, 1e-10 * largest) + 1e-280) / np.where(is_penalised, eigenvalues, 1))
        self._least = balance.min(axis=1, where=is_penalised, initial=np.inf) - _MARGIN
        self._most = balance.max(axis=1, where=is_penalised, initial=-np.inf) + _MARGIN
        for block in self.penalties.correlated:
            # Its eigenvalues change places, so they share one range.
            own = self._estimated.searchsorted(np.arange(block.lam.start, block.lam.stop))
            self._least[own], self._most[own] = self._least[own].min(), self._most[own].max()
        self._lowered = np.zeros(len(eigenvalues))
        self.lam[self._estimated] = np.exp((balance * is_penalised).sum(axis=1) / is_penalised.sum(axis=1))
        if self.penalties.is_sparse:
            self.lam[self.penalties.is_of_eliminated & self.penalties.is_estimated] *= _LIGHT
        self._damping = Damping(
            len(eigenvalues) + self.penalties.shears, np.inf if self._is_least_squares else 2 * _LONGEST_STEP
        )

    def resume(self, lam: Array) -> None:
        """Go on from the lam of a similar fit."""
        self.lam, self._is_first = lam.copy(), False

    def freeze(self) -> None:
        """Keep the present lam from now on."""
        self._estimated, self._has_fixed_df = self._estimated[:0], False

    def choose(self, model: WorkingModel) -> PenalisedStep:
        """The working model's minimum at its best lam."""
        if self._has_fixed_df and model.raw_gram is not self._gram_of_lam:
            self.lam = self.penalties.with_fixed_df(self.lam, self.criterion.coordinates, model.raw_gram)
            self._gram_of_lam = model.raw_gram
        last = self._chosen
        # Least squares keeps its X'WX, and so its last factor.
        if last is not None and last.model.gram is model.gram and last.lam is self.lam:
            step = self.criterion.adjusted(solve_penalised(model, last.penalty, last.factor))
        else:
            step = self._solve(model, self.lam)
        self._chosen = self._optimised(step)
        return self._chosen

    def _solve(self, model: WorkingModel, lam: Array) -> PenalisedStep:
        penalty = self.penalties.at(lam)
        return self.criterion.adjusted(solve_penalised(model, penalty, self._solver(model.gram, penalty)))

    def _rho(self, step: PenalisedStep) -> Array:
        return np.log(step.lam[self._estimated])

    def _optimised(self, step: PenalisedStep) -> PenalisedStep:
        if not self.is_estimating or step.model.deviance < self._rounding:
            return step
        if self._only_refines(step):
            self._last_hessian = step, self._last_hessian[1]
            return step
        if self._is_first and not isinstance(self.criterion, REML):
            step = self._first_by_cross_validation(step)
        elif self._is_first and self.penalties.is_sparse and isinstance(self.criterion, REML):
            step = self._first_by_moments(self.criterion, step)
        self._is_first = False
        start, radius = self._rho(step), self._damping.radius[: len(self._estimated)]
        while True:
            least = self._least - self._lowered
            bounds = np.maximum(least, start - radius), np.minimum(self._most, start + radius)
            step = self._descend(self.criterion, step, bounds, exact=self._is_least_squares)
            is_held = self.falls_below_range(step) & (self._rho(step) <= least + 1e-9)
            if not is_held.any() or self._lowered[is_held].min() >= _MOST_LOWERED:
                break
            self._lowered[is_held] += _LONGEST_STEP
            self._is_lowered = True
        self.lam = step.lam
        if not self._is_least_squares:
            self._damping.record(np.append(self._rho(step) - start, self._sheared))
        return step

    def falls_below_range(self, step: PenalisedStep) -> Array:
        """Which estimated lam are below their usual range, and would still fall."""
        is_low = self._rho(step) <= self._least + 1e-9
        if not is_low.any() or not isinstance(self.criterion, REML) or step.deviance < self._rounding:
            return np.zeros(len(is_low), bool)
        return is_low & (self._derivatives(self.criterion, step)[0][: len(is_low)] > _STEEP)

    def _only_refines(self, step: PenalisedStep) -> bool:
        """Whether this is the last least squares model again, evaluated at its minimum, and with the same deviance."""
        last = self._last_hessian[0]
        if last is None or step.model.at is not last.coefficients or step.model.gram is not last.model.gram:
            return False
        return abs(step.deviance - last.deviance) < 1e-9 * last.deviance

    def _first_by_moments(self, criterion: REML, step: PenalisedStep) -> PenalisedStep:
        """Newton's method is slow from afar, and the spread of lightly shrunken effects is near their variance."""
        start = moment_estimates(self.penalties, step, criterion.dispersion(step))
        start[: len(self._most)] = start[: len(self._most)].clip(self._least, self._most)
        value, moved = self._evaluate(criterion, step, start)
        return moved if value < criterion.value(step) else step

    def _first_by_cross_validation(self, step: PenalisedStep) -> PenalisedStep:
        """REML's choice is the reference for which rows lie far out, and for how rough a fit may be."""
        objective = self.criterion.objective
        can_interpolate = len(step.coefficients) > objective.n / 2
        if can_interpolate or isinstance(self.criterion, LOOCV):
            reml = REML(objective, self.criterion.coordinates)
            reference = self._descend(reml, step, (self._least, self._most), exact=False)
            if isinstance(self.criterion, LOOCV):
                self.criterion = self.criterion.with_reference(reference)
            if can_interpolate:
                self._least = self._short_of_interpolation(reml, reference)
                step = self._evaluate(reml, step, np.maximum(self._rho(step), self._least))[1]
        return self._scan(step)

    def _short_of_interpolation(self, reml: REML, reference: PenalisedStep) -> Array:
        """The ρ that keeps half of the reference's residual df.

        Nearer to interpolation, cross-validation rests on the few closest pairs of rows, and is often least by chance.
        """
        rho, most_edf = self._rho(reference), (reml.objective.n + reference.edf) / 2
        while (rho > self._least).any():
            lower = np.maximum(rho - 1, self._least)
            if self._evaluate(reml, reference, lower)[1].edf > most_edf:
                break
            rho = lower
        return rho

    def _scan(self, step: PenalisedStep) -> PenalisedStep:
        """Cross-validation often has several minima, so start from the best of a coarse scan."""
        criterion = self.criterion
        # Of an exact fit, LOOCV sees only rounding.
        is_exact = step.deviance < 1e-12 * step.model.deviance + 1e-280
        if isinstance(criterion, LOOCV) and (is_exact or criterion.objective.n > _MOST_SCANNED_ROWS):
            criterion = GCV(criterion.objective, criterion.coordinates)
        start, best = self._rho(step), (criterion.value(step), step)
        for shift in np.arange(-6, (self._most - start).max() - _MARGIN + 4, 2):
            other = self._evaluate(criterion, step, np.clip(start + shift, self._least, self._most))
            best = other if other[0] < best[0] else best
        if type(criterion) is type(self.criterion):
            return best[1]
        return self._descend(criterion, best[1], (self._least, self._most), exact=False)

    def other_minimum(self, step: PenalisedStep) -> PenalisedStep | None:
        """A lower point in another basin, sought along each ρ in turn if the criterion has been seen to be concave."""
        size = len(step.coefficients)
        if not self.is_estimating or isinstance(self.criterion, LOOCV) or step.model.deviance < self._rounding:
            return None
        if size > _FEW_COEFFICIENTS or self.criterion.objective.n > _FEW_ROWS * size:
            return None
        if self.penalties.is_sparse and self.criterion.objective.n < _THIN * self.penalties.eliminated:
            return self._restarted(step)
        if self._is_convex:
            return None
        best = (self.criterion.value(step) - _WORTH_MOVING, step)
        for i, (least, most) in enumerate(zip(self._least, self._most, strict=True)):
            rho = self._rho(best[1])
            for place in np.arange(least + _MARGIN - 4, most - _MARGIN + 6, 1.5):
                rho[i] = place
                other = self._evaluate(self.criterion, step, rho)
                best = other if other[0] < best[0] else best
        return None if best[1] is step else best[1]

    def _restarted(self, step: PenalisedStep) -> PenalisedStep | None:
        """With so few rows, random effects can stand in for each other, and each way is a basin of its own.

        So descend again from small variances: all of them, and all but each in turn.
        """
        best = (self.criterion.value(step) - _LAST_GAIN * 100, step)
        is_random = self.penalties.is_of_eliminated[self._estimated]
        small = np.where(is_random, self._most - _MARGIN + 1, self._rho(step))
        for start in [small, *(small - _LONGEST_STEP * np.eye(len(small))[is_random])]:
            other = self._evaluate(self.criterion, step, start)[1]
            other = self._descend(self.criterion, other, (self._least, self._most), exact=True)
            best = min(best, (self.criterion.value(other), other), key=lambda found: found[0])
        return None if best[1] is step else best[1]

    def _evaluate(self, criterion: Criterion, step: PenalisedStep, rho: Array) -> tuple[float, PenalisedStep]:
        """The same working model at another ρ, followed by any shears. Without a solution, the value is infinite."""
        model, lam, count = step.model, step.lam.copy(), len(self._estimated)
        lam[self._estimated] = np.exp(rho[:count])
        if len(rho) > count:
            model, lam = sheared(model, self.penalties, lam, rho[count:])
            lam[self._estimated] = np.minimum(lam[self._estimated], np.exp(self._most + _LONGEST_STEP))
        try:
            moved = self._solve(model, lam)
            if self._is_lowered and moved.variance_inflation > _MOST_INFLATION:
                return np.inf, moved
            return criterion.value(moved), moved
        except LinAlgError:
            return np.inf, step

    def _descend(self, criterion: Criterion, step: PenalisedStep, bounds: Bounds, exact: bool) -> PenalisedStep:
        """Unless `exact`, stop once the gains are small, as the working model will change anyway."""
        rho, value, count = self._rho(step), None, len(self._estimated)
        if shears := self.penalties.shears:
            rho, radius, self._sheared = (
                np.append(rho, np.zeros(shears)),
                self._damping.radius[count:],
                np.zeros(shears),
            )
            bounds = np.append(bounds[0], -radius), np.append(bounds[1], radius)
        for _ in range(_MOST_STEPS):
            gradient, hessian = self._derivatives(criterion, step)
            self._last_hessian = step, hessian
            self._is_convex = self._is_convex and min(hessian.diagonal().tolist()) > -0.01
            if (move := _newton_move(gradient, hessian, rho, bounds, count)) is None:
                break
            value = criterion.value(step) if value is None else value
            rounding = 1e-13 * (abs(value) + step.model.effective_rows)
            for _ in range(_MOST_SHORTENINGS):
                new_rho = np.minimum(np.maximum(rho + move, bounds[0]), bounds[1])
                new_value, new_step = self._evaluate(criterion, step, new_rho)
                if new_value <= value + rounding:
                    break
                move = move / 3
            else:
                break
            gain, rho, value, step = value - new_value, new_rho, new_value, new_step
            if shears:
                # The coordinates have turned with the shears, which are now counted from there.
                self._sheared += rho[count:]
                bounds[0][count:], bounds[1][count:] = -radius - self._sheared, radius - self._sheared
                rho = np.append(self._rho(step), np.zeros(shears))
            if gain < (_LAST_GAIN if exact else _LAST_ROUGH_GAIN) and move.min() > -_LONGEST_STEP / 2:
                if exact:
                    # So short a move changes the Hessian too little to matter.
                    self._last_hessian = step, hessian
                break
        return step

    def hessian(self, step: PenalisedStep) -> Array:
        """In the estimated ρ and any shears. What the average information stood in for comes from differences."""
        if not self.penalties.is_sparse:
            known, hessian = self._last_hessian
            return hessian if known is step else self._derivatives(self.criterion, step)[1]
        gradient, hessian = self._derivatives(self.criterion, step)
        return differenced_hessian(self.penalties, step, gradient, hessian, self._gradient_at)

    def _gradient_at(self, model: WorkingModel, lam: Array) -> Array:
        return self._derivatives(self.criterion, self._solve(model, lam))[0]

    def _derivatives(self, criterion: Criterion, step: PenalisedStep) -> Derivatives:
        return criterion.derivatives(step, self.penalties)


def _newton_move(gradient: Array, hessian: Array, rho: Array, bounds: Bounds, count: int) -> Array | None:
    """A downhill move in the coordinates that still need one, or None. Only the first `count` are logs of lam."""
    move, free, is_needed = np.zeros(len(rho)), [], False
    by_coordinate = (values.tolist() for values in (gradient, hessian.diagonal(), rho, *bounds))
    for j, (slope, curvature, place, least, most) in enumerate(zip(*by_coordinate, strict=True)):
        is_at_bound = place <= least if slope > 0 else place >= most
        if is_at_bound:
            continue
        is_steep = abs(slope) > _GRADIENT_TOLERANCE
        # As lam grows the criterion levels off like exp(-ρ), where Newton's steps would be 1 for ever.
        is_levelling_off = j < count and abs(slope) < 0.1 and abs(curvature + slope) < 0.2 * abs(slope)
        if is_levelling_off:
            if is_steep or slope > 1e-10:
                move[j], is_needed = copysign(_LONGEST_STEP, -slope), True
        elif is_steep or curvature > _GRADIENT_TOLERANCE:
            free.append(j)
            is_needed |= is_steep
    if is_needed and free:
        chosen = slice(None) if len(free) == len(rho) else np.array(free)
        # With its eigenvalues made positive, any Hessian gives a move downhill.
        values, vectors, _ = lapack.dsyev(hessian[chosen][:, chosen])
        newton = vectors @ (gradient[chosen] @ vectors / np.maximum(np.abs(values), 1e-7))
        move[chosen] = newton * (-_LONGEST_STEP / max(*map(abs, newton.tolist()), _LONGEST_STEP))
    return move if is_needed else None
