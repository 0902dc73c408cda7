"""Cross-validation of a banded spline, where the criterion has one clear minimum.

A fit is so cheap that all of ρ = log lam can be scanned. A choice between close minima, near to interpolation, or
with a row far from all others, takes the judgement of `engine/smoothing.py`, and is left to it.
"""

from collections.abc import Callable
from functools import partial
from math import exp, inf, log
from operator import attrgetter
from typing import NamedTuple

from gamlite.arrays import Array, kernel
from gamlite.engine.leave_one_out import LEAST_SLACK, MOST_INFLATION
from gamlite.linalg import banded
from gamlite.linalg.banded import quadratic_form
from gamlite.linalg.banded_spline import BandedSpline

_SPACING, _MOST_TRIALS = 1.5, 60
# The scan ends with a trace this near to its limit, or if the criterion still falls, with a line for any purpose.
_NEAR_LIMIT, _STRAIGHT = 0.05, 1e-6
# Parabolas converge faster than linearly, so after a move this short ρ is nearer still to the minimum.
_TOLERANCE, _MOST_STEPS = 2e-4, 20


class _Trial(NamedTuple):
    """`value` and `reml` are on the scale of a log-likelihood. `slack` is 1 less the greatest leverage, for LOOCV."""

    rho: float
    trace: float
    value: float
    reml: float
    slack: float


def cross_validated_lam(spline: BandedSpline, y: Array, criterion: str) -> float | None:
    """By "GCV" or "LOOCV"."""
    trial, n = partial(_trial, spline, y, spline.right(y), criterion == "LOOCV"), len(y)
    trials = _scan(trial, spline, n)
    if trials is None or (best := _clear_minimum([each.value for each in trials])) is None:
        return None
    rho = _refined(trial, trials[best - 1 : best + 2]) if best else trials[0].rho
    return None if rho is None else exp(rho)


def _scan(trial: Callable[[float], _Trial], spline: BandedSpline, n: int) -> list[_Trial] | None:
    """From a line to the roughest fit that the engine allows: one with half the residual df of REML's choice."""
    trials, reference = [trial(spline.guess(2))], 0
    most = inf if spline.size <= n / 2 else n / 2
    while trials[-1].trace < min(spline.size - _NEAR_LIMIT, most + trials[reference].trace / 2):
        trials.append(trial(trials[-1].rho - _SPACING))
        if trials[-1].reml < trials[-2].reml:
            reference = len(trials) - 1
        if len(trials) > _MOST_TRIALS:
            return None
    # REML's minimum lies within one spacing of the reference.
    rougher = trials[min(reference + 1, len(trials) - 1)]
    if len(trials) < 2 or MOST_INFLATION * rougher.slack < 1 - trials[reference].trace / n:
        return None
    while trials[0].trace - 2 > (_STRAIGHT if trials[0].value < trials[1].value else _NEAR_LIMIT):
        trials.insert(0, trial(trials[0].rho + _SPACING))
        if len(trials) > _MOST_TRIALS:
            return None
    return trials


def _clear_minimum(values: list[float]) -> int | None:
    """The place of the least value, unless it is near the rough end, or a coarser scan could prefer another basin."""
    best = values.index(min(values))
    if best > len(values) - 3:
        return None
    margin = 0.1 + max(values[max(best - 1, 0) : best + 2]) - values[best]
    for place, value in enumerate(values):
        if place != best and value < values[best] + margin and value == min(values[max(place - 1, 0) : place + 2]):
            return None
    return best


def _refined(trial: Callable[[float], _Trial], bracket: list[_Trial]) -> float | None:
    """Each step goes to the vertex of the parabola through the best three trials so far."""
    trials, least, most = bracket, bracket[-1].rho, bracket[0].rho
    for _ in range(_MOST_STEPS):
        best, second, third = trials = sorted(trials, key=attrgetter("value"))[:3]
        slope, other = ((each.value - best.value) / (each.rho - best.rho) for each in (second, third))
        if second.rho == third.rho or not 0 < (curvature := (other - slope) / (third.rho - second.rho)) < inf:
            break
        if not least < (rho := (best.rho + second.rho - slope / curvature) / 2) < most:
            break
        if abs(rho - best.rho) < _TOLERANCE and abs(second.rho - best.rho) < _SPACING / 10:
            return rho
        trials.append(trial(rho if abs(rho - best.rho) > _TOLERANCE else best.rho + _TOLERANCE))
    return None


def _trial(spline: BandedSpline, y: Array, right: Array, leaves_out: bool, rho: float) -> _Trial:
    (factors, inverse, trace), heights, n = spline.at(exp(rho)), right.copy(), len(y)
    banded.solve(factors, heights)
    loss, penalised, slack = _sums(spline.starts, spline.rows, spline.weights, y, heights, inverse, leaves_out)
    if not (loss > 0 and penalised > 0 and slack > LEAST_SLACK and trace < n):
        return _Trial(rho, trace, inf, inf, slack)
    value = n * (log(loss) / 2 - (0 if leaves_out else log(n - trace)))
    reml = ((n - 2) * log(penalised) + banded.log_determinant(factors) - (spline.size - 2) * rho) / 2
    return _Trial(rho, trace, value, reml, slack)


@kernel
def _sums(
    starts: Array, rows: Array, weights: Array, y: Array, heights: Array, inverse: Array, leaves_out: bool
) -> tuple[float, float, float]:
    """The squared errors, of the fit or with each row left out; the penalised deviance; and the least slack."""
    loss, penalised, least = 0.0, 0.0, 1.0
    for i in range(len(y)):
        j, a, b, c, d = starts[i], rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3]
        error = y[i] - (a * heights[j] + b * heights[j + 1] + c * heights[j + 2] + d * heights[j + 3])
        penalised += weights[i] * y[i] * error
        if leaves_out:
            slack = 1 - weights[i] * quadratic_form(inverse, j, a, b, c, d)
            error, least = error / slack, min(least, slack)
        loss += weights[i] * error * error
    return loss, penalised, least
