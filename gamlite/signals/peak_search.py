"""From rough centres to the least-squares peaks.

The sum of squares has many local minima, so several starts are tried on a binned copy of the signal: one width
for all peaks, and a width and place chosen for each in turn. Only the best is finished on all the rows.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gamlite.arrays import Array
from gamlite.linalg.dense import row_squares
from gamlite.profiles import SHAPES
from gamlite.signals.background import Projector
from gamlite.signals.least_squares import descend, minimise
from gamlite.signals.peak_set import PeakSet
from gamlite.signals.projection import Projection, Signal, project, solve_areas

# The search costs in step with the bins. These leave several bins across the narrowest peak that it tries.
_LEAST_BINS = 1000
_BINS_PER_PEAK = 50
# The places tried for a peak, in widths from its given centre. A descent covers the half width between two.
_SHIFTS = np.array([-1, -0.5, 0, 0.5, 1])
# A rescan that gains nothing ends the search sooner.
_MOST_RESCANS = 3
# Peaks whose own sizes are this many times their sum's are cancelling each other, and describe nothing.
_MOST_CANCELLING = 3
# Lines whose widths are within this factor may be parts of one feature, as those of a doublet are.
_LIKE_WIDTHS = 1.5
# A line narrower than another by more than this factor is a feature of its own, whatever sign it starts with.
_MUCH_NARROWER = 3


class SearchResult(NamedTuple):
    """`is_moving` marks the free parameters that had not settled.

    `starts` are the peaks before any descent, and `signs` those that they start with.
    """

    peak_set: PeakSet
    is_moving: Array
    starts: list[PeakSet]
    signs: Array


class Trial(NamedTuple):
    is_cancelling: bool
    squares: float
    peak_set: PeakSet


def search(signal: Signal, given: PeakSet) -> SearchResult:
    if not given.slots:
        return SearchResult(given, np.zeros(0, bool), [given], starting_signs(signal, given))
    coarse = coarsened(signal, given)
    starts = common_widths(coarse, given)
    rescanned = [_rescanned(coarse, start, given) for start in starts[::2]]
    best = min((descended(coarse, start) for start in starts + rescanned), key=rank)
    for _ in range(_MOST_RESCANS):
        again = _rescanned(coarse, best.peak_set, given)
        to_beat = best.is_cancelling, 0.999 * best.squares
        if again is best.peak_set or rank(trial := descended(coarse, again)) >= to_beat:
            break
        best = trial
    best = min([best, *(descended(coarse, start) for start in _reshaped(best.peak_set, given))], key=rank)

    problem = Projection(signal, _kept_near(coarse, best.peak_set, given), 200)
    point = minimise(problem, problem.start, problem.bounds, problem.scales)
    peak_set = problem.peak_set(point.theta)
    is_moving = np.zeros(len(given.slots), bool) if point.converged else point.is_moving
    peak_set = _in_given_order(peak_set, given) if point.converged else peak_set
    signs = starting_signs(coarse, starts[0])
    if np.isnan(given.row(1)).any():
        # One width for all cannot show the sign of a narrow line on a broad one. That line's own sign stands.
        widths = peak_set.row(1)
        is_on_broader = (widths[:, None] > _MUCH_NARROWER * widths).any(axis=0) & ~strays(peak_set, given)
        signs = np.where(is_on_broader, starting_signs(coarse, peak_set), signs)
    return SearchResult(peak_set=peak_set, is_moving=is_moving, starts=starts, signs=signs)


def rank(trial: Trial) -> tuple[bool, float]:
    return trial.is_cancelling, trial.squares


def coarsened(signal: Signal, given: PeakSet) -> Signal:
    """Bins are refined until they hide no line that stands above the noise."""
    bins = max(_LEAST_BINS, _BINS_PER_PEAK * given.count + 4 * len(signal.background))
    # A second difference of white noise has 1 + 4 + 1 times its variance.
    noise = np.mean(np.diff(signal.target, 2) ** 2) / 6
    while (coarse := signal.binned(bins)) is not signal:
        whole, kept = signal.target @ signal.target, coarse.target @ coarse.target
        lost = whole - kept - noise * (len(signal.x) - len(coarse.x))
        # Either a small share of the signal, or within about three standard errors of what noise alone would lose.
        if lost < 0.05 * kept + 4 * noise * np.sqrt(len(signal.x)):
            break
        bins *= 4
    return coarse


def trial_widths(signal: Signal) -> Array:
    """From two steps to half the range, in ratios of at most 2."""
    steps, span = np.diff(signal.x), signal.x[-1] - signal.x[0]
    least = min(2 * np.median(steps[steps > 0]), span / 4)
    return np.geomspace(least, span / 2, int(np.ceil(np.log2(span / least))) + 1)


def common_widths(signal: Signal, given: PeakSet) -> list[PeakSet]:
    """The peaks without a width get the one that fits best; and as further starts, the next two below it."""
    if not np.isnan(given.row(1)).any():
        return [given]
    peak_sets = [
        given.with_values([np.where(np.isnan(group.values), width, group.values) for group in given.groups])
        for width in trial_widths(signal)
    ]
    best = min(range(len(peak_sets)), key=lambda i: rank(_scored(signal, peak_sets[i])))
    return [peak_sets[i] for i in dict.fromkeys(max(best - step, 0) for step in range(3))]


def _scored(signal: Signal, peak_set: PeakSet) -> Trial:
    found = project(signal, peak_set)
    sizes = found.areas**2 @ row_squares(found.profiles * signal.root_weights)
    together = np.square(found.areas @ found.profiles * signal.root_weights).sum()
    return Trial(bool(sizes > _MOST_CANCELLING * together), found.squares, peak_set)


def descended(signal: Signal, start: PeakSet) -> Trial:
    """A short descent, close enough to its minimum to rank the starts."""
    if not start.slots:
        return _scored(signal, start)
    problem = Projection(signal, start, 60)
    theta = descend(problem, problem.start, problem.bounds, problem.scales, 1e-4)
    return _scored(signal, problem.peak_set(theta))


def _rescanned(signal: Signal, peak_set: PeakSet, given: PeakSet) -> PeakSet:
    """Each peak in turn takes the width and place near its given centre that add most to all the others.

    The set itself is returned if none gains."""
    found, widths, centres = project(signal, peak_set), trial_widths(signal), given.row(0)
    values, has_changed = [group.values.copy() for group in peak_set.groups], False
    for group, span, own in zip(given.groups, peak_set.spans, values, strict=True):
        held = {*group.fixed, *group.shared}
        for i, peak in enumerate(range(span.start, span.stop)):
            tried = own[1, i : i + 1] if "fwhm" in held else widths
            gaps = centres - centres[peak]
            reach = gaps[gaps < 0].max(initial=-np.inf) / 2, gaps[gaps > 0].min(initial=np.inf) / 2
            candidates = np.repeat(own[:, i : i + 1], len(tried) * len(_SHIFTS), axis=1)
            candidates[1] = np.repeat(tried, len(_SHIFTS))
            if "center" not in held:
                candidates[0] = centres[peak] + np.outer(tried, _SHIFTS).ravel().clip(*reach)
            profiles = replace(group, values=candidates).columns(signal.x)

            # The residuals without this peak, and the part of each candidate that the others cannot fit.
            dual = found.inverse_gram[peak]
            share = 1 / dual[peak] if dual[peak] > 0 else 0.0
            residuals = found.residuals + found.areas[peak] * share * (dual @ found.columns)
            columns = signal.projector.residualised(profiles * signal.root_weights)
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
                found = solve_areas(signal, found.profiles)
    return peak_set.with_values(values) if has_changed else peak_set


def _reshaped(peak_set: PeakSet, given: PeakSet) -> list[PeakSet]:
    """Where shapes can lean, a neighbour may have taken over a peak's flank. These starts keep the centres and
    widths found, with the shapes as given, and then nearer to a Gaussian."""
    if all(len(SHAPES[group.shape].parameters) < 2 for group in given.groups):
        return []
    is_shape = ~np.isin(given.kinds(), ("center", "fwhm"))
    is_exponent = is_shape & (np.array(given.kinds()) != "skew")
    start = np.where(is_shape, given.free(), peak_set.free())
    return [given.with_free(np.where(is_exponent, factor * start, start)) for factor in (1, 5)]


def starting_signs(signal: Signal, start: PeakSet) -> Array:
    """Whether each starts as a peak (1) or a dip (-1). Close lines of like width can have areas that cancel, so the
    sign is that of their sum at its centre."""
    areas, centres, widths = project(signal, start).areas, start.row(0), start.row(1)
    is_alike = np.abs(np.log(widths[:, None] / widths)) < np.log(_LIKE_WIDTHS)
    return np.where(areas @ (start.columns(centres) * is_alike) < 0, -1, 1)


def strays(peak_set: PeakSet, given: PeakSet) -> Array:
    """Which peaks lie more than two widths from their given centres."""
    return np.abs(peak_set.row(0) - given.row(0)) > 2 * peak_set.row(1)


def _kept_near(signal: Signal, peak_set: PeakSet, given: PeakSet) -> PeakSet:
    """A larger peak that the formula lacks must not draw one away from a real peak at its given centre."""
    peak_set = _in_given_order(peak_set, given)
    if not (is_astray := strays(peak_set, given)).any():
        return peak_set
    trials = []
    for width in trial_widths(signal)[::2]:
        values = [
            np.where(is_astray[span], np.nan_to_num(start.values, nan=width), group.values)
            for group, start, span in zip(peak_set.groups, given.groups, peak_set.spans, strict=True)
        ]
        trial = descended(signal, peak_set.with_values(values))
        if not strays(trial.peak_set, given).any() and _are_evident(signal, trial.peak_set, is_astray):
            trials.append(trial)
    return min(trials, key=rank).peak_set if trials else peak_set


def _are_evident(signal: Signal, peak_set: PeakSet, is_asked: Array) -> bool:
    """Whether each of these peaks explains, in its own stretch, much of what a straight line leaves there."""
    found = project(signal, peak_set)
    for peak in np.flatnonzero(is_asked):
        offsets = (signal.x - peak_set.row(0)[peak]) / peak_set.row(1)[peak]
        rows = np.abs(offsets) < 3
        if rows.sum() < 8 or offsets[0] > -1 or offsets[-1] < 1:
            return False
        roots, own = signal.root_weights[rows], found.residuals + found.areas[peak] * found.columns[peak]
        line = np.array([roots, roots * offsets[rows]])
        stretch = Signal(signal.x[rows], own[rows], roots, Projector(line, np.zeros(2)))
        left = solve_areas(stretch, found.profiles[peak, rows][None]).squares
        # An F statistic of 50, or a third of the variation where the rows are many.
        if stretch.target @ stretch.target - left < max(0.5, 50 / (rows.sum() - 3)) * left:
            return False
    return True


def _in_given_order(peak_set: PeakSet, given: PeakSet) -> PeakSet:
    """Peaks that are alike may have changed places. Each takes the number of the centre of its own rank."""
    values = []
    for group, start in zip(peak_set.groups, given.groups, strict=True):
        is_alike = all(not np.ptp(start.values[start.names.index(name)]) for name in start.fixed)
        is_ranked = is_alike and len(np.unique(start.values[0])) == start.count
        order = np.argsort(group.values[0])[np.argsort(np.argsort(start.values[0]))]
        values.append(group.values[:, order] if is_ranked else group.values)
    return peak_set.with_values(values)
