"""From rough centres to the least-squares peaks.

The sum of squares has many local minima, so several starts are tried on a binned copy of the signal: one width
for all peaks, and a width and place chosen for each in turn. Only the best is finished on all the rows.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gamlite.arrays import Array
from gamlite.engine.nonlinear import descend, minimise
from gamlite.engine.projection import Projection, Trace, project, solve_areas
from gamlite.linalg import row_squares
from gamlite.terms.peaks import Pattern

_LEAST_BINS = 1000
_BINS_PER_PEAK = 50
_SHIFTS = np.array([-1, -0.5, 0, 0.5, 1])
_MOST_RESCANS = 3
# Peaks whose own sizes are this many times their sum's are cancelling each other, and describe nothing.
_MOST_CANCELLING = 3


class Found(NamedTuple):
    """`is_moving` marks the free parameters that had not settled."""

    pattern: Pattern
    is_moving: Array


class _Trial(NamedTuple):
    is_cancelling: bool
    squares: float
    pattern: Pattern


def find_peaks(trace: Trace, given: Pattern) -> Found:
    if not given.slots:
        return Found(given, np.zeros(0, bool))
    coarse = _coarse(trace, given)
    starts = _common_widths(coarse, given)
    starts += [_rescanned(coarse, start, given) for start in starts[:1]]
    trials = sorted((_settled(coarse, start) for start in starts), key=lambda trial: trial[:2])
    for _ in range(_MOST_RESCANS):
        best = trials[0]
        again = _rescanned(coarse, best.pattern, given)
        if again is best.pattern or (trial := _settled(coarse, again))[:2] >= (best[0], best.squares * (1 - 1e-3)):
            break
        trials.insert(0, trial)

    objective = Projection(trace, trials[0].pattern, 200)
    point = minimise(objective, objective.start, objective.bounds, objective.scales)
    return Found(
        _in_given_order(objective.pattern(point.theta), given, point.converged), point.is_moving & (not point.converged)
    )


def _coarse(trace: Trace, given: Pattern) -> Trace:
    """Bins are refined until they hide no line that stands above the noise."""
    bins = max(_LEAST_BINS, _BINS_PER_PEAK * given.count + 4 * len(trace.background))
    noise = np.mean(np.diff(trace.target, 2) ** 2) / 6
    while (coarse := trace.binned(bins)) is not trace:
        whole, kept = trace.target @ trace.target, coarse.target @ coarse.target
        lost = whole - kept - noise * (len(trace.x) - len(coarse.x))
        if lost < 0.05 * kept + 4 * noise * np.sqrt(len(trace.x)):
            break
        bins *= 4
    return coarse


def _widths(trace: Trace) -> Array:
    """From two steps to half the range, in ratios of at most 2."""
    steps, span = np.diff(trace.x), trace.x[-1] - trace.x[0]
    least = min(2 * np.median(steps[steps > 0]), span / 4)
    return np.geomspace(least, span / 2, int(np.ceil(np.log2(span / least))) + 1)


def _common_widths(trace: Trace, given: Pattern) -> list[Pattern]:
    """The peaks without a width get the one that fits best; and for a second start, a narrower one."""
    if not np.isnan(given.row(1)).any():
        return [given]
    patterns = [
        given.with_values([np.where(np.isnan(group.values), width, group.values) for group in given.groups])
        for width in _widths(trace)
    ]
    best = min(range(len(patterns)), key=lambda i: _judged(trace, patterns[i])[:2])
    return [patterns[i] for i in dict.fromkeys([best, max(best - 2, 0)])]


def _judged(trace: Trace, pattern: Pattern) -> _Trial:
    found = project(trace, pattern)
    sizes = found.areas**2 @ row_squares(found.profiles * trace.roots)
    together = np.square(found.areas @ found.profiles * trace.roots).sum()
    return _Trial(bool(sizes > _MOST_CANCELLING * together), found.squares, pattern)


def _settled(trace: Trace, start: Pattern) -> _Trial:
    objective = Projection(trace, start, 60)
    return _judged(
        trace, objective.pattern(descend(objective, objective.start, objective.bounds, objective.scales, 1e-4))
    )


def _rescanned(trace: Trace, pattern: Pattern, given: Pattern) -> Pattern:
    """Each peak in turn takes the width and place near its given centre that add most to all the others.

    The pattern itself is returned if none gains."""
    found, widths, centres = project(trace, pattern), _widths(trace), given.row(0)
    values, has_changed = [group.values.copy() for group in pattern.groups], False
    for group, span, own in zip(given.groups, pattern.spans, values, strict=True):
        held = {*group.fixed, *group.shared}
        for i, peak in enumerate(range(span.start, span.stop)):
            tried = own[1, i : i + 1] if "fwhm" in held else widths
            gaps = centres - centres[peak]
            reach = gaps[gaps < 0].max(initial=-np.inf) / 2, gaps[gaps > 0].min(initial=np.inf) / 2
            candidates = np.repeat(own[:, i : i + 1], len(tried) * len(_SHIFTS), axis=1)
            candidates[1] = np.repeat(tried, len(_SHIFTS))
            if "center" not in held:
                candidates[0] = centres[peak] + np.outer(tried, _SHIFTS).ravel().clip(*reach)
            profiles = replace(group, values=candidates).columns(trace.x)

            # The residuals without this peak, and the part of each candidate that the others cannot fit.
            dual = found.inverse_gram[peak]
            share = 1 / dual[peak] if dual[peak] > 0 else 0.0
            residuals = found.residuals + found.areas[peak] * share * (dual @ found.columns)
            columns = trace.beyond_background(profiles * trace.roots)
            overlaps, lengths = columns @ found.columns.T, row_squares(columns)
            left = (
                lengths
                - np.einsum("ij,ij->i", overlaps @ found.inverse_gram, overlaps)
                + share * (overlaps @ dual) ** 2
            )
            gains = np.where(left > 1e-3 * lengths, (columns @ residuals) ** 2 / left, 0)
            if gains.max() > 1.001 * found.areas[peak] ** 2 * share:
                own[:, i], has_changed = candidates[:, gains.argmax()], True
                found.profiles[peak] = profiles[gains.argmax()]
                found = solve_areas(trace, found.profiles)
    return pattern.with_values(values) if has_changed else pattern


def _in_given_order(pattern: Pattern, given: Pattern, converged: bool) -> Pattern:
    """Peaks that are alike may have changed places. Each takes the number of the centre of its own rank."""
    values = []
    for group, start in zip(pattern.groups, given.groups, strict=True):
        is_alike = all(not np.ptp(start.values[start.names.index(name)]) for name in start.fixed)
        is_ranked = converged and is_alike and len(np.unique(start.values[0])) == start.count
        order = np.argsort(group.values[0])[np.argsort(np.argsort(start.values[0]))]
        values.append(group.values[:, order] if is_ranked else group.values)
    return pattern.with_values(values)
