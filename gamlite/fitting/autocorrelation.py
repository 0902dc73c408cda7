"""Fitting with AR(1) errors: the correlation is the one at which the whole fit has the best marginal likelihood."""

from dataclasses import replace

import numpy as np

from gamlite.fitting.basis_terms import solve_design
from gamlite.fitting.options import FitOptions
from gamlite.results.solution import Autocorrelation, Solution
from gamlite.runtime import muted, total, warn
from gamlite.terms.design import Design
from gamlite.terms.series import Series

# A correlation nearer to 1 is a random walk for any series of practical length.
_STRONGEST = 1 - 1e-6
# Far below the standard error of a correlation from any number of rows.
_TOLERANCE = 1e-6


def solve_correlated(design: Design, options: FitOptions) -> Solution:
    series, spec = design.series, design.spec
    assert series is not None
    rho = _best_rho(design, series, options) if series.errors.rho is None else float(series.errors.rho)
    solution = solve_design(design.correlated(series, rho), options)
    sums = total(design.source.map(lambda table: spec.rows(table).transpose_times(np.ones(table.n)), spec.chunk_rows))
    # The solution's terms may have been turned, which leaves the means of all others as they are.
    autocorrelation = Autocorrelation(series.errors, rho, series.log_determinant(rho))
    return replace(solution, raw_means=sums / sums[0], autocorrelation=autocorrelation)


def _best_rho(design: Design, series: Series, options: FitOptions) -> float:
    """The search is in the correlation across the commonest gap, as that over one step may be all but 1."""
    from scipy.optimize import minimize_scalar

    is_finite = np.isfinite(series.gaps)
    gap = series.gaps[is_finite][series.counts[is_finite].argmax()]

    def rho_of(across_gap: float) -> float:
        return float(np.copysign(abs(across_gap) ** (1 / gap), across_gap))

    def criterion(across_gap: float) -> float:
        rho = rho_of(across_gap)
        with muted():
            fit = solve_design(design.correlated(series, rho), options)
        assert fit.reml_dispersion and fit.determinants is not None
        rows = (fit.deviance + fit.roughness) / fit.reml_dispersion
        return rows * np.log(fit.reml_dispersion) + fit.determinants + series.log_determinant(rho)

    # Across even gaps alone, the sign cannot be seen.
    least = -_STRONGEST if (series.gaps[is_finite] % 2).any() else 0.0
    found = minimize_scalar(criterion, bounds=(least, _STRONGEST), method="bounded", options={"xatol": _TOLERANCE}).x
    if abs(found) > 1 - 100 * _TOLERANCE:
        warn(
            "The errors' correlation is estimated as 1, as for a random walk. Model the trend, or fit the differences."
        )
    return rho_of(found)
