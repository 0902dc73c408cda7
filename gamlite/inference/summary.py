"""A fit's summary: its tables, and the lines around them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from gamlite.data.source import DataSummary
from gamlite.errors import counted
from gamlite.inference.diagnostics import basis_remarks
from gamlite.inference.predictions import two_sided
from gamlite.inference.robust import RobustPredictor, robust_kind
from gamlite.inference.smooth_tests import smooth_table
from gamlite.results.model import Model
from gamlite.results.render import STAR_LEGEND, Report, Section, number, pvalue


class Summary(Report):
    """Prints like R's summary, and renders in notebooks.

    Attributes
    ----------
    coefficients : DataFrame
        `estimate, se, statistic, pvalue`, without the rows of a smooth's basis.
    smooths : DataFrame
        `edf, ref_df, statistic, pvalue`, and for a fixed df or span `pvalue_nonlinear`.
    notes : tuple of str
        The fit's warnings, and anything else that its reader should know.

    Examples
    --------
    >>> fit = gl.gam("wage ~ s(age, k=6) + year", gl.load_dataset("Wage"))
    >>> summary = fit.summary()
    >>> summary.coefficients.index.tolist(), summary.smooths.index.tolist()
    (['Intercept', 'year'], ['s(age, k=6)'])
    """

    def __init__(
        self, sections: Sequence[Section], coefficients: pd.DataFrame, smooths: pd.DataFrame, notes: Sequence[str]
    ) -> None:
        super().__init__(sections)
        self.coefficients, self.smooths, self.notes = coefficients, smooths, tuple(notes)


def summarise(model: Model) -> Summary:
    coefficients, smooths = _coefficient_table(model), smooth_table(model)
    notes = [*model.notes, *model.remarks, *(basis_remarks(model) if model.source.has_rows else ())]
    if robust_kind(model) and len(smooths):
        notes.append("Tests of nonlinearity, and of random, cyclic or select=True smooths, are not robust.")
    is_estimated = model.family.estimates_dispersion
    sections = [Section(model.title, heading_lines(model))]
    if len(coefficients):
        letter = "t" if is_estimated else "z"
        headers = ["Estimate", "Std. Error", f"{letter} value", f"Pr(>|{letter}|)"]
        sections.append(Section("Coefficients:", table=coefficients, headers=headers[: coefficients.shape[1]]))
    if len(smooths):
        headers = ["edf", "Ref.df", "F" if is_estimated else "Chi.sq", "p-value", "p (nonlinear)"]
        sections.append(Section("Smooth terms:", table=smooths, headers=headers[: smooths.shape[1]]))
    if len(sections) > 1 and model.predictor.has_variances:
        sections[-1] = sections[-1]._replace(lines=["---", STAR_LEGEND])
    sections.append(Section(lines=_fit_lines(model)))
    if notes:
        sections.append(Section("Notes:", [f"- {note}" for note in notes]))
    return Summary(sections, coefficients, smooths, notes)


def _coefficient_table(model: Model) -> pd.DataFrame:
    predictor = model.predictor
    if not predictor.has_variances:
        return pd.DataFrame({"estimate": predictor.coefficients}, predictor.names)
    shown = slice(None)
    if model.solution is not None:
        shown = slice(min((columns.start for _, _, columns in model.solution.spec.smooths()), default=None))
    estimates, errors = (
        (predictor.coefficients + predictor.limits)[shown],
        np.sqrt(model.dispersion * predictor.variances()[shown]),
    )
    values = np.array([estimates, errors, estimates / errors, two_sided(model, estimates / errors)])
    return pd.DataFrame(values.T, predictor.names[shown], ["estimate", "se", "statistic", "pvalue"])


def heading_lines(model: Model) -> list[str]:
    weights, kind = model.recipe.weights, robust_kind(model)
    return [
        f"Formula: {' '.join(model.recipe.formula.text.split())}",
        f"Family:  {model.family}, {model.family.link} link",
        f"Models:  {model.response.outcome(model.family, model.source.summary.types)}",
        f"Rows:    {rows_used(model.source.summary, model.n)}",
        *([f"Weights: {weights if isinstance(weights, str) else 'as given'}"] if weights else []),
        *([f"Errors:  robust ({kind})"] if kind else []),
    ]


def rows_used(summary: DataSummary, n: int) -> str:
    reasons = {"missing values": summary.incomplete, "zero weight": summary.weightless + summary.n - n}
    dropped = [f"{counted(count, 'row')} dropped for {reason}" for reason, count in reasons.items() if count]
    return f"{n} used; {', '.join(dropped) or 'none dropped'}"


def _fit_lines(model: Model) -> list[str]:
    df = number(model.df_resid, 6)
    information = f"AIC: {number(model.information(2), 6)}"
    if not model.family.is_least_squares:
        null_df = model.n - model.null_has_intercept
        source = "estimated" if model.family.estimates_dispersion else "fixed"
        return [
            f"Dispersion: {number(model.dispersion)} ({source})",
            f"Null deviance: {number(model.null_deviance, 6)} on {null_df} degrees of freedom",
            f"Residual deviance: {number(model.deviance, 6)} on {df} degrees of freedom",
            f"Deviance explained: {model.rsquared:.1%},  {information}",
        ]
    lines = [
        f"Residual standard error: {number(np.sqrt(model.dispersion))} on {df} degrees of freedom",
        f"R-squared: {number(model.rsquared)},  Adjusted R-squared: {number(model.rsquared_adj)},  {information}",
    ]
    terms_df = model.predictor.used_df - model.null_has_intercept
    if model.solution is not None and terms_df and not model.has_smooths:
        if isinstance(model.predictor, RobustPredictor):
            explained = model.predictor.wald_statistic(int(model.null_has_intercept))
        else:
            explained = model.null_deviance - model.deviance
        statistic = np.divide(explained / terms_df, model.dispersion)
        tail = special.fdtrc(terms_df, model.df_resid, statistic)
        lines.append(f"F-statistic: {number(statistic)} on {terms_df:.0f} and {df} DF,  p-value: {pvalue(tail)}")
    return lines
