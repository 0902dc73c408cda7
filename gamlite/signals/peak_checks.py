"""What the user must be told of a peak fit: that it failed, that a peak is doubtful, or that one is at a bound."""

import numpy as np

from gamlite.arrays import Array
from gamlite.errors import DataError, listing
from gamlite.profiles import SHAPES
from gamlite.runtime import warn
from gamlite.signals.parameters import bound_remarks
from gamlite.signals.peak_constraints import searched_bounds
from gamlite.signals.peak_fitting import FittedPeaks, PeakFitter
from gamlite.signals.peak_predictor import PeakPredictor
from gamlite.signals.peak_search import strays
from gamlite.signals.peak_set import PeakSet


def check_success(fitted: FittedPeaks, limits: Array) -> None:
    estimate, ties = fitted.estimate, fitted.curve.ties
    whole, peak_set, _ = fitted.curve.at(estimate.theta)
    for complaint, flags in (
        ("These parameters cannot be told apart", estimate.errors.has_no_effect | estimate.errors.is_collinear),
        ("The fit did not converge, as these had not settled", estimate.is_moving),
    ):
        if flags.any():
            is_named = np.zeros(len(whole), bool)
            is_named[ties.is_free] = flags[: len(estimate.theta)]
            raise DataError(_failure(complaint, is_named, peak_set, fitted.started))
    # An area that follows another takes its sign from the tie.
    low, high = searched_bounds(limits, peak_set, np.where(whole[: peak_set.count] < 0, -1, 1))
    for place in np.flatnonzero(~ties.is_free & ((whole < low) | (whole > high))):
        raise DataError(
            f"Its tie puts {ties.names[place]} at {whole[place]:.6g}, outside its bounds, {low[place]:g} to "
            f"{high[place]:g}. Give narrower bounds to the parameters that it follows."
        )


def _failure(complaint: str, is_named: Array, peak_set: PeakSet, given: PeakSet) -> str:
    owners = [*([peak] for peak in range(peak_set.count)), *peak_set.owners()]
    involved = sorted({peak for i in np.flatnonzero(is_named) for peak in owners[i]})
    moves = (
        f"peak {i} went from {given.row(0)[i]:.8g} to {peak_set.row(0)[i]:.8g} with fwhm {peak_set.row(1)[i]:.3g}"
        for i in involved
    )
    return (
        f"{complaint}: {listing(np.array(peak_set.names())[is_named], 12)} ({listing(moves, 4)}). The data may have no "
        "such peak, or the background may stand in for it. Leave it out, give a nearer centre or a starting fwhm=, "
        "or constrain the peaks with shared=, fixed=, ties= or bounds=."
    )


def warn_of_doubtful(predictor: PeakPredictor, n: int, dispersion: float) -> None:
    table = predictor.table(dispersion)
    # The search finds the largest bump in the noise, which is about this many standard errors high.
    least = np.sqrt(2 * np.log(n))
    if len(weak := table.index[table["height"].abs() < least * table["height_se"]]):
        warn(
            f"{listing(f'Peak {i}' if i == weak[0] else f'peak {i}' for i in weak)} cannot be told apart from noise, "
            f"the background or a neighbour: the height is within {least:.1f} standard errors of zero. Fit fewer "
            "peaks, or tie them with shared= or fixed=."
        )


def peak_remarks(fitted: FittedPeaks, fitter: PeakFitter) -> list[str]:
    theta, is_free, given = fitted.estimate.theta, fitter.ties.is_free, fitter.given
    _, peak_set, _ = fitted.curve.at(theta)
    low, high = fitter.limits[:, is_free]
    remarks = bound_remarks(np.array(peak_set.names())[is_free], theta, (low, high))
    for slot, kind, name, value in zip(
        peak_set.slots, peak_set.kinds(), peak_set.names()[peak_set.count :], peak_set.free(), strict=True
    ):
        parameter = SHAPES[peak_set.groups[slot.group].shape].parameters.get(kind)
        if parameter is not None and value in parameter.searched:
            remarks.append(f"{name} is at the end of its range, {value:g}. A simpler shape may fit as well.")
    shifts = np.abs(peak_set.row(0) - given.row(0)) / peak_set.row(1)
    return remarks + [
        f"Peak {i} lies {shifts[i]:.1f} widths from the centre given." for i in np.flatnonzero(strays(peak_set, given))
    ]
