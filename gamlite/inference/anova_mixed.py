"""Tests beside random effects or correlated errors: Wald's within one fit, and likelihood ratios between fits."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special

from gamlite.data.outline import refuse_without_rows
from gamlite.errors import DataError
from gamlite.fitting.refit import refitted
from gamlite.inference.anova_table import COLUMNS
from gamlite.inference.anova_wald import wald_rows, zero_test
from gamlite.inference.estimates import WaldTest
from gamlite.results.model import Model
from gamlite.results.render import STAR_LEGEND, PrintedFrame
from gamlite.results.satterthwaite import random_penalties
from gamlite.terms.elimination import must_eliminate

_AT_EDGE = "A variance of zero is at the edge of its range, so a test of one is conservative, by about a factor of two."


def is_mixed(model: Model) -> bool:
    """Whether no deviance can test its terms. With only `s(g, bs="re")` one can, at held variances."""
    terms = model.solution.spec.terms if model.solution else ()
    random = (term for term in terms if term.is_random)
    return model.autocorrelation is not None or any(must_eliminate(term) or model.family.parts for term in random)


def in_order(model: Model) -> dict[str, WaldTest]:
    """Each parametric term after those before it, ignoring those after. Smooths keep their own tests."""
    titles, rows = model.solved("anova()").spec.tested, wald_rows(model, True)
    terms = [term for term in titles if not term.smooths]
    return rows | {titles[term]: zero_test(model, [term], terms[place + 1 :]) for place, term in enumerate(terms)}


def likelihood_ratios(models: Sequence[Model], directions: Sequence[int], lines: list[str]) -> pd.DataFrame:
    for (first, second), direction in zip(pairwise(models), directions, strict=True):
        _check_errors_nested(first, second, direction)
    criterion = "REML" if _compare_by_reml(models) else "ML"
    fits = [_fitted_by(model, criterion) for model in models]
    deviances = [-2 * fit.marginal_log_likelihood for fit in fits]
    if np.isnan(deviances).any():
        raise ValueError("A quasi family has no likelihood to compare. Test the larger fit's terms with its anova().")
    df_resid = [fit.n - fit.count_parameters(is_marginal=True) for fit in fits]
    rows = [[df_resid[0], deviances[0], *[np.nan] * 4]]
    for place in range(1, len(fits)):
        df, change = df_resid[place - 1] - df_resid[place], deviances[place - 1] - deviances[place]
        statistic = max(change * np.sign(df), 0) if df else np.nan
        rows.append([df_resid[place], deviances[place], df, change, statistic, special.chdtrc(abs(df), statistic)])
    is_refitted = any(fit is not model for fit, model in zip(fits, models, strict=True))
    title = f"Likelihood ratio tests, by {criterion}{' (refitted)' if is_refitted else ''}"
    variance_counts = {len(random_penalties(fit.solved("anova()"))) for fit in fits}
    notes = [_AT_EDGE] if len(variance_counts) > 1 else []
    table = PrintedFrame(rows, pd.RangeIndex(len(rows), name="model"), COLUMNS, float)
    headers = ["Resid. Df", "-2 log L", "Df", "Change", "Chisq", "Pr(>Chi)"]
    return table.captioned("\n".join([title, *lines, *notes]), headers, ["---", STAR_LEGEND])


def _compare_by_reml(models: Sequence[Model]) -> bool:
    """Restricted likelihoods compare only if the fixed terms are the same."""
    solutions = [model.solved("anova()") for model in models]
    fixed = {
        (each.spec.intercept, frozenset((t.part, t.factors) for t in each.spec.terms if not t.is_random))
        for each in solutions
    }
    is_restricted = all(model.criterion == "REML" for model in models)
    return is_restricted and len(fixed) == 1 and all(solution.determinants is not None for solution in solutions)


def _fitted_by(model: Model, criterion: str) -> Model:
    solution = model.solved("anova()")
    # A fit without penalties is by maximum likelihood already.
    is_plain = not len(solution.lam) and model.autocorrelation is None
    is_exact = model.is_marginal or model.family.is_least_squares or criterion == "REML"
    if is_plain or (model.criterion == criterion and is_exact and solution.determinants is not None):
        return model
    if not model.source.has_rows:
        refuse_without_rows("This anova fits again by ML, so it")
    return refitted(model, solution.spec.terms, criterion)


def _check_errors_nested(first: Model, second: Model, direction: int) -> None:
    """The smaller fit has the larger one's errors, or those with rho fixed, or independent ones."""

    def is_within(small: Model, large: Model) -> bool:
        own, other = (model.autocorrelation and model.autocorrelation.given for model in (small, large))
        return own == other or (
            other is not None and other.rho is None and (own is None or replace(own, rho=None) == other)
        )

    if not ((direction >= 0 and is_within(first, second)) or (direction <= 0 and is_within(second, first))):
        raise DataError(
            "These fits are not nested, as their errors are correlated in other ways. Compare their aic by ML."
        )
