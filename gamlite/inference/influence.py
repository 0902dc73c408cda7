"""How much each row matters, how much each term is masked by the others, and new responses from the fit."""

from numbers import Integral

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.errors import DataError, listing
from gamlite.inference.hypotheses import of_coefficients
from gamlite.inference.predictions import leverages_of, residuals_of
from gamlite.inference.robust import plain
from gamlite.inference.serial import correlated
from gamlite.inference.survival_curves import draw_times
from gamlite.results.model import Model
from gamlite.results.parts import first_part
from gamlite.settings import check_memory
from gamlite.terms.base import Term

INFLUENCE = ("leverage", "standardized", "studentized", "cooks_distance")


def influence_of(model: Model, table: Table) -> Array:
    """The rows of `INFLUENCE`: exact for least squares, and else by one step without the row (Williams 1987)."""
    if model.family.parts:
        raise ValueError("influence() is for one linear predictor. This fit has hatvalues, residuals() and loocv.")
    leverage = leverages_of(model, table)
    deviance, pearson = (residuals_of(model, table, kind) for kind in ("deviance", "pearson"))
    slack = np.where(leverage < 1 - 1e-10, 1 - leverage, np.nan)
    studentized = np.sign(deviance) * np.sqrt(deviance**2 + leverage * pearson**2 / slack)
    if model.family.estimates_dispersion:
        studentized /= np.sqrt((model.deviance - deviance**2 / slack).clip(0) / (model.df_resid - 1))
    distance = (pearson / slack) ** 2 * leverage / (model.dispersion * model.predictor.used_df)
    return np.array([leverage, deviance / np.sqrt(model.dispersion * slack), studentized, distance])


def vif(model: Model) -> pd.DataFrame:
    """Fox and Monette's (1992): |R₁₁| |(R⁻¹)₁₁|, for a term's block of the coefficients' correlations R."""
    model.solved("vif()")
    model = first_part(plain(model))
    spec, predictor = model.additive("vif()").spec, model.predictor
    terms = [term for term in spec.terms if not term.smooths and term not in spec.eliminated]
    if len(terms) < 2:
        raise ValueError("vif() compares two or more terms that are not smooth. For smooths, use concurvity().")
    if not spec.intercept:
        raise ValueError("vif() measures terms about their means, so it needs a fit with an intercept.")
    places = np.r_[tuple(spec.layout.coefficients[term] for term in terms)]
    found = of_coefficients(model, places, np.eye(len(places)))
    if len(unknown := places[~np.isfinite(predictor.coefficients + predictor.limits)[places]]):
        names = predictor.names
        raise DataError(f"The variance of {listing(names[i] for i in unknown)} is infinite, by aliasing or separation.")
    correlations = found.covariance / found.errors / found.errors[:, None]
    inverse, rows, end = np.linalg.inv(correlations), [], 0
    for term in terms:
        own = slice(end, end := end + len(term.names))
        log_gvif = np.linalg.slogdet(correlations[own, own])[1] + np.linalg.slogdet(inverse[own, own])[1]
        rows.append((np.exp(log_gvif), len(term.names)))
    return pd.DataFrame(rows, [term.label for term in terms], ["gvif", "df"])


def simulate(model: Model, count: int, seed: int | np.random.Generator | None) -> pd.DataFrame:
    if isinstance(count, bool) or not isinstance(count, Integral) or count < 1:
        raise ValueError(f"n={count!r} must be a whole number, one or more.")
    n, random = model.source.summary.n, np.random.default_rng(seed)
    check_memory(n * (count + 6.0), f"{count:,} new responses for {n:,} rows", "Ask for fewer at a time")

    solution, family = model.solution, model.family
    grouped = [term for term in solution.spec.eliminated if term.is_grouped] if solution else []
    eta = model.by_row(model.predictor.eta)
    weights = model.by_row(lambda table: model.response.observe(table).full_weights())
    # Whole columns are drawn in turn, so that the size of the chunks does not count.
    draws = np.empty((count, n))
    if model.autocorrelation:
        draws[:] = correlated(model, random.standard_normal(draws.shape)) * np.sqrt(model.dispersion / weights)
    for column in draws:
        own = eta.copy()
        for term in grouped:
            np.atleast_2d(own)[term.part] += _redrawn(model, term, random)
        if family.has_follow_up:
            column[:] = draw_times(model, random, own)
        elif model.autocorrelation:
            column += own
        else:
            column[:] = family.conditional(own, model.dispersion).draw(random, weights)
    if not family.has_levels:
        return pd.DataFrame(draws.T, model.source.index(), copy=False)
    dtype = pd.CategoricalDtype(model.response.levels, family.is_ordered)
    columns = (pd.Categorical.from_codes(codes.astype(int), dtype=dtype) for codes in draws)
    return pd.DataFrame(dict(enumerate(columns)), model.source.index())


def _redrawn(model: Model, term: Term, random: np.random.Generator) -> Array:
    """The change in each row when the term's levels get new effects, as in lme4."""
    solution = model.solved("simulate()")
    own = solution.coordinates.within(solution.spec.layout.coefficients[term])
    change = random.normal(0, np.sqrt(model.dispersion / solution.penalty[own])) - solution.coefficients[own]
    return model.by_row(lambda table: term.rows(table).times(change))
