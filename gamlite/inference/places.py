"""The coefficients of a list term, such as a spectrum, by their place in the list."""

import numpy as np
import pandas as pd

from gamlite.formula.syntax import names_in
from gamlite.inference.predictions import BAND, band, critical_value
from gamlite.results.model import Model
from gamlite.terms.base import Term
from gamlite.terms.plain import Numeric


def has_places(model: Model, term: Term) -> bool:
    """Whether the term has a coefficient for each place in some lists."""
    wide = [basis for basis in term.bases if isinstance(basis, Numeric) and basis.width > 1]
    return any(model.source.summary.types[name].depth for basis in wide for name in names_in(*basis.inputs))


def coefficients_by_place(model: Model, terms: tuple[Term, ...], level: float) -> pd.DataFrame:
    """The first place is 0, as in the coefficients' names. One that is aliased has NaN."""
    term, predictor = terms[-1], model.additive("partial()")
    if len(terms) > 1 or len(term.bases) > 1:
        raise ValueError(f"{term.label} has a list in an interaction, and so no one curve. Its params are by place.")
    own = predictor.spec.layout.coefficients[term]
    variances = predictor.variances()[own] if predictor.has_variances else np.full(term.size, np.nan)
    values = band(
        predictor.coefficients[own], np.sqrt(model.dispersion * variances), critical_value(model, level), None
    )
    return pd.DataFrame(values.T, pd.RangeIndex(term.size, name="place"), BAND)
