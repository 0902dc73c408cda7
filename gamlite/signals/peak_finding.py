"""The centres of `peaks(x, 3)`, by matching pursuit (Mallat and Zhang 1993) with a refit after each peak.

A new peak goes where a line of any width would explain most of the residuals. Splitting a peak in two is tried as
well, since one broad line hides an unresolved pair. At the end, a further peak may take the place of a worse one.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from gamlite.arrays import EPSILON, Array
from gamlite.errors import DataError
from gamlite.linalg.dense import row_squares
from gamlite.signals.peak_search import coarsened, common_widths, descended, rank, trial_widths
from gamlite.signals.peak_set import Peaks, PeakSet
from gamlite.signals.projection import Signal, is_white, project

# For each width, the places where the residuals' local sums are largest get an exact test.
_PLACES_PER_WIDTH = 4
# Over a smooth background, a line wider than this share of the range is one of its humps.
_WIDEST_OVER_SMOOTH = 1 / 16
# An early mistake is nearly always the least useful peak or the next, and there are seldom two.
_REMOVALS_TRIED, _MOST_EXCHANGES = 2, 3

# The peaks so far, by the number of their term.
Found = dict[int, Peaks]


def with_centres(signal: Signal, given: PeakSet, signs: tuple[int, ...]) -> PeakSet:
    """`given`, with the centres that it lacks in increasing order. `signs` are those that a new peak may have."""
    wanted = [bool(np.isnan(group.values[0]).all()) for group in given.groups]
    if not any(wanted):
        return given
    coarse = coarsened(signal, given)
    known = {g: group for g, group in enumerate(given.groups) if not wanted[g]}
    if known:
        start = common_widths(coarse, PeakSet(tuple(known.values())))[0]
        known = dict(zip(known, descended(coarse, start).peak_set.groups, strict=True))

    # The gap between two peaks can pass for a dip, so all peaks and all dips are tried before a mixture.
    trials = []
    for allowed in dict.fromkeys([*((sign,) for sign in signs), signs]):
        found = known
        for g in np.flatnonzero(wanted).tolist():
            found = _pursued(coarse, found, g, given.groups[g], allowed)
        residuals = _residuals(coarse, found)
        trials.append((float(residuals @ residuals), found))
        if _count(found) == given.count and is_white(residuals):
            break
    _, best = min(trials, key=lambda trial: trial[0])
    for g, term in enumerate(given.groups):
        if (count := best[g].count if g in best else 0) < term.count:
            raise DataError(
                f"Only {count} of the {term.count} peaks asked for could be found above the noise. Ask for fewer, "
                f"or give the centres in brackets. One peak at {term.count} is peaks({term.x.text}, [{term.count}])."
            )
    return given.with_values(
        [
            best[g].values[:, np.argsort(best[g].values[0])] if wanted[g] else group.values
            for g, group in enumerate(given.groups)
        ]
    )


def _pursued(signal: Signal, found: Found, g: int, term: Peaks, signs: tuple[int, ...]) -> Found:
    """With as many of this term's peaks as stand out, up to its count."""
    for _ in range(term.count):
        if (more := _with_one_more(signal, found, g, term, signs)) is None:
            return found
        found = more
    # Peaks that were given values of their own cannot change places.
    are_alike = not (np.ptp(term.values, axis=1) > 0).any()
    for _ in range(_MOST_EXCHANGES if are_alike else 0):
        if (more := _with_one_more(signal, found, g, term, signs)) is None:
            break
        if not _squares(signal, exchanged := _without_least(signal, more, g)) < 0.999 * _squares(signal, found):
            break
        found = exchanged
    return found


def _with_one_more(signal: Signal, known: Found, g: int, term: Peaks, signs: tuple[int, ...]) -> Found | None:
    """None if no further peak stands out."""
    current = PeakSet(tuple(known.values())) if known else None
    own = known[g].values if g in known else np.empty((len(term.names), 0))
    new = term.values[:, min(own.shape[1], term.count - 1)].copy()
    for row in (term.names.index(name) for name in term.shared if own.size):
        new[row] = own[row, 0]
    is_width_held = "fwhm" in term.fixed or ("fwhm" in term.shared and own.size > 0)
    widths = trial_widths(signal)
    if signal.projector.is_penalised:
        widths = widths[: max(widths.searchsorted(_WIDEST_OVER_SMOOTH * np.ptp(signal.x)), 1)]
    best = _best_addition(signal, current, term, new, new[1:2] if is_width_held else widths, signs)
    options = [] if best is None else [np.column_stack([own, best])]
    if current is not None and own.size:
        misfit = np.square(project(signal, current).residuals)
        worst = int(np.argmax([misfit[np.abs(signal.x - centre) < width].sum() for centre, width in own[:2].T]))
        split = np.column_stack([own, new])
        split[0, [worst, -1]] = own[0, worst] + np.array([-0.25, 0.25]) * own[1, worst]
        if not is_width_held:
            split[1, [worst, -1]] = 0.7 * own[1, worst]
        options.append(split)
    trials = [
        descended(signal, PeakSet(tuple((known | {g: replace(term, values=values)}).values()))) for values in options
    ]
    if not trials or not _stands_out(signal, _squares(signal, known), (chosen := min(trials, key=rank)).squares):
        return None
    return dict(zip(known | {g: term}, chosen.peak_set.groups, strict=True))


def _without_least(signal: Signal, known: Found, g: int) -> Found:
    """Without the peak of term g that the others replace best."""
    peak_set = PeakSet(tuple(known.values()))
    linear = project(signal, peak_set)
    costs = (linear.areas**2 / linear.inverse_gram.diagonal())[peak_set.spans[list(known).index(g)]]
    fewer = (replace(known[g], values=np.delete(known[g].values, i, axis=1)) for i in costs.argsort()[:_REMOVALS_TRIED])
    best = min((descended(signal, PeakSet(tuple((known | {g: own}).values()))) for own in fewer), key=rank)
    return dict(zip(known, best.peak_set.groups, strict=True))


def _count(found: Found) -> int:
    return sum(group.count for group in found.values())


def _residuals(signal: Signal, found: Found) -> Array:
    return project(signal, PeakSet(tuple(found.values()))).residuals if found else signal.target


def _squares(signal: Signal, found: Found) -> float:
    return float(np.square(_residuals(signal, found)).sum())


def _stands_out(signal: Signal, before: float, after: float) -> bool:
    """Whether a fall in the sum of squares is beyond the best that noise offers: 2 log n variances for the choice
    of place, and a few for the other parameters."""
    n = len(signal.x)
    # While peaks remain, the median second difference shows the noise better than the residuals do.
    variance = min(after / n, (np.median(np.abs(np.diff(signal.target, 2))) / special.ndtri(0.75)) ** 2 / 6)
    return bool(before - after > (2 * np.log(n) + 6) * variance + EPSILON * (signal.target @ signal.target))


def _best_addition(
    signal: Signal, current: PeakSet | None, term: Peaks, new: Array, widths: Array, signs: tuple[int, ...]
) -> Array | None:
    """The values of the peak that takes most from the sum of squares. It may not cut into one of the other sign."""
    found = None if current is None else project(signal, current)
    residuals = signal.target if found is None else found.residuals
    places = [(place, width) for width in widths for sign in signs for place in _bumps(signal, sign * residuals, width)]
    candidates = np.repeat(new[:, None], len(places), axis=1)
    candidates[:2] = np.transpose(places)
    profiles = replace(term, values=candidates).columns(signal.x) * signal.root_weights
    columns = signal.projector.residualised(profiles)
    pulls, left = columns @ residuals, row_squares(columns)
    is_allowed = np.isin(np.sign(pulls), signs)
    if current is not None and found is not None:
        overlaps = columns @ found.columns.T
        left -= np.einsum("ij,ij->i", overlaps @ found.inverse_gram, overlaps)
        is_near = np.abs(candidates[0, :, None] - current.row(0)) < current.row(1) + candidates[1, :, None]
        is_allowed &= ~(is_near & (np.outer(pulls, found.areas) < 0)).any(axis=1)
    # A line that the rest of the model can nearly reproduce would only cancel it.
    is_allowed &= left > 0.01 * row_squares(profiles)
    return candidates[:, np.where(is_allowed, pulls**2 / left, -1).argmax()] if is_allowed.any() else None


def _bumps(signal: Signal, residuals: Array, width: float) -> list[float]:
    """The places, a width apart, where a box of this width would explain most."""
    first, last = (signal.x.searchsorted(signal.x + side * width / 2, "right") for side in (-1, 1))
    sums, weights = (np.append(0, np.cumsum(each * signal.root_weights)) for each in (residuals, signal.root_weights))
    scores = np.nan_to_num((sums[last] - sums[first]) / np.sqrt(weights[last] - weights[first]))
    places = []
    for _ in range(_PLACES_PER_WIDTH):
        places.append(float(signal.x[scores.argmax()]))
        scores[np.abs(signal.x - places[-1]) < width] = -np.inf
    return places
