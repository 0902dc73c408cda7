"""How much each row matters, and how much each term is masked by the others."""

from itertools import accumulate, pairwise

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.errors import DataError, listing
from gamlite.inference.hypotheses import of_coefficients
from gamlite.inference.residuals import leverages_of, residuals_of
from gamlite.inference.robust import plain
from gamlite.results.model import Model
from gamlite.results.parts import first_part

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
    inverse, rows = np.linalg.inv(correlations), []
    for start, stop in pairwise(accumulate((len(term.names) for term in terms), initial=0)):
        own = slice(start, stop)
        log_gvif = np.linalg.slogdet(correlations[own, own])[1] + np.linalg.slogdet(inverse[own, own])[1]
        rows.append((np.exp(log_gvif), stop - start))
    return pd.DataFrame(rows, [term.label for term in terms], ["gvif", "df"])
