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
# The scan ends with a trace this near to a line's or to the number of knots, or nearer if the criterion still falls.
_NEAR_LIMIT, _AT_LIMIT = 0.05, 1e-6
# Values as close as this may have a lower one between them.
_TIE = 0.1
# Where REML rises by less than this in one spacing, the engine's rough search of it may come to rest.
_LEVEL = 0.5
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
    if trials is None or (best := _clear_minimum(trials, n)) is None:
        return None
    rho = _refined(trial, trials[best - 1 : best + 2]) if best else trials[0].rho
    return None if rho is None else exp(rho)


def _scan(trial: Callable[[float], _Trial], spline: BandedSpline, n: int) -> list[_Trial] | None:
    """From a line to the roughest fit that the engine allows: one with half the residual df of REML's choice."""
    trials, reference = [trial(spline.guess(2))], 0
    most = inf if spline.size <= n / 2 else n / 2
    while trials[-1].trace < min(spline.size - _gap(trials[::-1]), most + trials[reference].trace / 2):
        trials.append(trial(trials[-1].rho - _SPACING))
        if trials[-1].reml < trials[-2].reml + _LEVEL:
            reference = len(trials) - 1
        if len(trials) > _MOST_TRIALS:
            return None
    # REML's choice lies within one spacing of the reference.
    rougher = trials[min(reference + 1, len(trials) - 1)]
    if len(trials) < 2 or MOST_INFLATION * rougher.slack < 1 - trials[reference].trace / n:
        return None
    while trials[0].trace - 2 > _gap(trials):
        trials.insert(0, trial(trials[0].rho + _SPACING))
        if len(trials) > _MOST_TRIALS:
            return None
    return trials


def _gap(trials: list[_Trial]) -> float:
    """How near to its limit the trace must come, at the end of the scan from which these trials run."""
    return _AT_LIMIT if min(trials[:3], key=attrgetter("value")) in trials[:2] else _NEAR_LIMIT


def _clear_minimum(trials: list[_Trial], n: int) -> int | None:
    """The place of the least value, unless it is near the rough end, or another search could prefer another basin."""
    values = [each.value for each in trials]
    best = values.index(least := min(values))
    if best > len(values) - 3 or trials[best].trace > n / 2:
        return None
    # A scan can miss the floor of a basin by as much as its sides rise in one spacing.
    highest_rival = _TIE + max(values[max(best - 1, 0) : best + 2])
    for place, value in enumerate(values):
        if abs(place - best) > 1:
            is_rival = value < highest_rival and value == min(values[max(place - 1, 0) : place + 2])
            if is_rival or (value < least + _TIE and abs(trials[place].trace - trials[best].trace) > 1):
                return None
    return best


def _refined(trial: Callable[[float], _Trial], trials: list[_Trial]) -> float | None:
    """From three trials about a minimum. Each step goes to the vertex of the parabola through the best three so far,
    unless that lies beyond a neighbour of the best. Then it halves the wider side."""
    for _ in range(_MOST_STEPS):
        best, second, third = sorted(trials, key=attrgetter("value"))[:3]
        least = max(each.rho for each in trials if each.rho < best.rho) - best.rho
        most = min(each.rho for each in trials if each.rho > best.rho) - best.rho
        slope, other = ((each.value - best.value) / (each.rho - best.rho) for each in (second, third))
        curvature = (other - slope) / (third.rho - second.rho)
        move = (second.rho - best.rho - slope / curvature) / 2 if curvature > 0 else inf
        if abs(move) < _TOLERANCE and abs(second.rho - best.rho) < _SPACING / 10:
            return best.rho + move
        if most - least < _TOLERANCE:
            return best.rho
        if not (least < move < most and abs(move) > _TOLERANCE**2):
            move = max(least, most, key=abs) / 2
        trials.append(trial(best.rho + move))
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
