"""From the peaks as given to the fit: finding centres, the search, and then any ties, bounds, signs and counts."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gamlite.arrays import EPSILON, Array
from gamlite.errors import DataError
from gamlite.runtime import warn
from gamlite.signals.background import Background, Projector
from gamlite.signals.curve_fitting import Estimate, Observations, Projected, estimate_at, fit_curve, with_smoothness
from gamlite.signals.least_squares import Bounds
from gamlite.signals.peak_constraints import PeakCurve, Ties, searched_bounds
from gamlite.signals.peak_finding import with_centres
from gamlite.signals.peak_search import coarsened, common_widths, search, starting_signs
from gamlite.signals.peak_set import PeakSet
from gamlite.signals.projection import Signal, is_white, project

# A wrong line shape lets a dip gain a little. With this share of the sum of squares, it is more likely real.
_FAR_BETTER = 0.25


class FittedPeaks(NamedTuple):
    """`started` has the centres that were given or found. `bounds` are those of θ."""

    estimate: Estimate
    curve: PeakCurve
    background: Background
    started: PeakSet
    bounds: Bounds


@dataclass(frozen=True, eq=False)
class PeakFitter:
    """`limits` are the user's bounds on the whole vector, as `given_bounds` has them."""

    x: Array
    data: Observations
    given: PeakSet
    ties: Ties
    limits: Array

    def fit(self, background: Background) -> FittedPeaks:
        first = self._over(background.stiffened())
        if not background.solution.estimates_smoothness:
            return first
        # Over a background that was too stiff, the search may have taken a hump for a peak.
        second = self._over(first.background)
        return second if second.estimate.succeeded else first

    def _over(self, background: Background) -> FittedPeaks:
        data = self.data.over(background)
        signal, count = self._signal(data), self.given.count
        may_dip, may_rise = not (self.limits[0, :count] >= 0).all(), not (self.limits[1, :count] <= 0).all()
        signs = tuple(sign for sign, is_allowed in ((1, may_rise), (-1, may_dip)) if is_allowed)
        started = with_centres(signal, self.given, signs)
        curve = PeakCurve(self.x, started, self.ties)
        estimate, bounds = self._estimate(signal, curve, data, started)
        estimate, background = with_smoothness(estimate, curve, self.data, bounds, background)
        return FittedPeaks(estimate, curve, background, started, bounds)

    def _signal(self, data: Observations) -> Signal:
        order, roots = np.argsort(self.x, kind="stable"), np.sqrt(data.first_weights)
        y = (data.y - data.offset) * roots
        signal = Signal(
            self.x[order], y[order], roots[order], Projector((data.columns * roots)[:, order], data.penalty)
        )
        if np.linalg.norm(signal.target) <= 4 * EPSILON * np.linalg.norm(y):
            raise DataError("The background alone fits the data exactly, so there are no peaks to fit.")
        return signal

    def _bounds(self, signs: Array) -> Bounds:
        low, high = searched_bounds(self.limits, self.given, signs)[:, self.ties.is_free]
        return low, high

    def _estimate(
        self, signal: Signal, curve: PeakCurve, data: Observations, started: PeakSet
    ) -> tuple[Estimate, Bounds]:
        """The search knows no constraints or counts. Its result stands if it needs none, and is else a start."""
        if self.ties.rules:
            return self._tied_estimate(signal, curve, data, started)
        found = search(signal, started)
        bounds, linear = self._bounds(found.signs), project(signal, found.peak_set)
        theta = np.append(linear.areas, found.peak_set.free())
        is_within = np.array_equal(theta, theta.clip(*bounds))
        may_settle_at_bound = found.is_moving.any() and np.isfinite(self.limits).any()
        if is_within and not (data.are_counts or may_settle_at_bound):
            coefficients = signal.projector.coefficients(
                signal.y - linear.areas @ linear.profiles * signal.root_weights
            )
            is_moving = np.pad(found.is_moving, (started.count, len(coefficients)))
            return estimate_at(curve, data, theta, coefficients, is_moving), bounds
        starts = [found.peak_set, *([] if is_within else found.starts)]
        best = _best(fit_curve(curve, data, curve.start(signal, start, bounds), bounds) for start in starts)
        is_turned = (linear.areas * found.signs < 0) & np.isnan(self.limits[0, : started.count])
        if is_turned.any() and linear.squares < _FAR_BETTER * Projected(curve, data).norm(best.theta) ** 2:
            peak = int(is_turned.argmax())
            warn(
                f"Peak {peak} keeps the sign that it started with, but the other would fit far better. "
                f"To allow either, pass bounds={{'area[{peak}]': (None, None)}}."
            )
        return best, bounds

    def _tied_estimate(
        self, signal: Signal, curve: PeakCurve, data: Observations, started: PeakSet
    ) -> tuple[Estimate, Bounds]:
        """Ties leave fewer local minima, so the given centres are usually start enough."""
        coarse = coarsened(signal, started)
        first = common_widths(coarse, started)[0]
        bounds = self._bounds(starting_signs(coarse, first))
        direct = fit_curve(curve, data, curve.start(signal, first, bounds), bounds)
        if direct.succeeded and is_white(data.deviance_residuals(direct.mean)[np.argsort(self.x, kind="stable")]):
            return direct, bounds
        found = search(signal, started)
        its_bounds = self._bounds(found.signs)
        searched = fit_curve(curve, data, curve.start(signal, found.peak_set, its_bounds), its_bounds)
        return (direct, bounds) if _best([direct, searched]) is direct else (searched, its_bounds)


def _best(trials: Iterable[Estimate]) -> Estimate:
    return min(trials, key=lambda trial: (not trial.succeeded, trial.norm))
