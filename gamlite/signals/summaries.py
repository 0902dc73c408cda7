"""The summaries of non-linear fits, peak fits and wavelet smooths."""

import numpy as np
import pandas as pd

from gamlite.inference.summary import Summary, heading_lines, summarise
from gamlite.results.model import Model
from gamlite.results.render import Section, notes_sections, number
from gamlite.results.solved_predictor import SolvedPredictor

_DAY = pd.Timedelta(days=1)


def summarise_curve(model: Model, background: SolvedPredictor | None) -> Summary:
    """A physical constant may be known to many digits, so each estimate is shown as finely as its error."""
    plain = summarise(model)
    heading, coefficients, *rest = plain._sections
    estimates, errors = plain.coefficients["estimate"], plain.coefficients["se"]
    digits = np.nan_to_num(np.log10(np.abs(estimates / errors)) + 3, nan=4).clip(4, 12).astype(int)
    shown = plain.coefficients.assign(
        estimate=[f"{value:#.{count}g}".rstrip(".") for value, count in zip(estimates, digits, strict=True)],
        se=[number(error) for error in errors],
    )
    shown = shown.drop(_smooth_coefficients(background))
    sections = [heading, coefficients._replace(heading="Parameters:", table=shown), *_smooth_lines(background), *rest]
    return Summary(sections, plain.coefficients, plain.smooths, plain.notes)


def summarise_peaks(model: Model, peaks: pd.DataFrame, background: SolvedPredictor) -> Summary:
    """The peaks take the place of their coefficients, whose tests against zero would say little."""
    plain = summarise(model)
    heading, coefficients, *rest = plain._sections
    names = [name for name in peaks if not name.endswith("_se")]
    cells = {name: list(map(_with_error, peaks[name], peaks[f"{name}_se"])) for name in names}
    table = pd.DataFrame(cells, [f"peak {i}" for i in peaks.index])
    sections = [heading, Section("Peaks (standard errors in brackets):", table=table)]
    linear = plain.coefficients.iloc[: len(background.names)].drop(_smooth_coefficients(background))
    if len(linear):
        sections.append(coefficients._replace(heading="Background:", table=linear))
    sections += _smooth_lines(background)
    return Summary([*sections, *rest], plain.coefficients, plain.smooths, plain.notes)


def _smooth_coefficients(background: SolvedPredictor | None) -> list[str]:
    """These mean nothing one by one."""
    return [name for _, _, own in background.spec.smooths() for name in background.names[own]] if background else []


def _smooth_lines(background: SolvedPredictor | None) -> list[Section]:
    edf = (
        {term.label: background.edf[term.label] for term in background.spec.terms if term.smooths} if background else {}
    )
    lines = [f"{label}: {value:.1f} effective degrees of freedom" for label, value in edf.items()]
    return [Section("Smooth background:", lines)] if lines else []


def _with_error(value: float | pd.Timestamp | pd.Timedelta, error: float) -> str:
    """The error to two digits, and the value to the same place."""
    if not isinstance(value, float):
        return f"{_rounded_time(value, error)} ({error:.2g} days)" if error > 0 else str(value)
    if not error > 1e-12 * abs(value):
        return "" if np.isnan(value) else number(value, 8)
    places = 1 - int(np.floor(np.log10(error)))
    if -6 < places < 9:
        return f"{value:.{max(places, 0)}f} ({error:.{max(places, 0)}f})"
    digits = max(places + int(np.floor(np.log10(abs(value) or error))), 0)
    return f"{value:.{digits}e} ({error:.1e})"


def _rounded_time(time: pd.Timestamp | pd.Timedelta, error: float) -> pd.Timestamp | pd.Timedelta:
    unit = next((unit for unit in ("s", "ms", "us") if error >= pd.Timedelta(1, unit) / _DAY), "ns")
    if isinstance(time, pd.Timestamp) and time.tz:
        # pandas refuses to round in the hour that repeats when clocks go back.
        return time.tz_convert("UTC").round(unit).tz_convert(time.tz)
    return time.round(unit)


def summarise_wavelets(model: Model, levels: pd.DataFrame, noise: float) -> Summary:
    notes = [*model.notes, *model.remarks]
    lines = [
        f"Noise standard deviation: {number(noise)}",
        f"Residual standard deviation: {number(np.sqrt(model.deviance / model.n))},  "
        f"R-squared: {number(model.rsquared)},  Coefficients kept: {number(model.predictor.used_df)}",
    ]
    shown = levels.assign(coefficients=levels["coefficients"].round(), kept=levels["kept"].map("{:.1f}".format))
    sections = [
        Section(model.title, heading_lines(model)),
        Section("Levels, from the finest:", table=shown, headers=["Scale", "Coefficients", "Threshold", "Kept"]),
        Section(lines=lines),
        *notes_sections(notes),
    ]
    coefficients = pd.DataFrame(columns=["estimate", "se", "statistic", "pvalue"], dtype=float)
    smooths = pd.DataFrame(columns=["edf", "ref_df", "statistic", "pvalue"], dtype=float)
    return Summary(sections, coefficients, smooths, notes)
