"""A fit's summary: its tables, and the lines around them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from gamlite.data.source import DataSummary
from gamlite.errors import counted
from gamlite.families.several import Several
from gamlite.inference.anova_wald import zero_test
from gamlite.inference.diagnostics import basis_remarks
from gamlite.inference.dispersion import overdispersion_remarks, parameter_errors
from gamlite.inference.estimates import WaldTest
from gamlite.inference.mixed_summary import likelihood_lines, structure_lines, variance_sections
from gamlite.inference.predictions import two_sided
from gamlite.inference.robust import robust_kind
from gamlite.inference.smooth_tests import smooth_table
from gamlite.inference.survival_residuals import concordance
from gamlite.inference.wording import coefficient_ratio_name
from gamlite.results.model import Model, index_of
from gamlite.results.own_parameters import own_parameter_table
from gamlite.results.render import STAR_LEGEND, Report, Section, notes_sections, number, pvalue

_COLUMNS = ["estimate", "se", "statistic", "pvalue", "lower", "upper"]


class Summary(Report):
    """Prints like R's summary, and renders in notebooks.

    Attributes
    ----------
    coefficients : DataFrame
        `estimate, se, statistic, pvalue`, and the 95% interval `lower, upper`, without the rows of a smooth's basis.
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


def remarks_on_rows(model: Model) -> list[str]:
    """Those that take a pass. A fit that was saved without its rows has them among its own."""
    return [*basis_remarks(model), *overdispersion_remarks(model)] if model.source.has_rows else []


def summarise(model: Model, exponentiate: bool = False) -> Summary:
    ratio = coefficient_ratio_name(model) if exponentiate else ""
    coefficients, smooths = coefficient_table(model, exponentiate), smooth_table(model)
    notes = [*model.notes, *model.remarks, *remarks_on_rows(model)]
    if model.is_firth:
        notes.append("These tests and intervals are Wald's. conf_int(method='profile') and anova() are more exact.")
    if robust_kind(model) and len(smooths):
        notes.append("Tests of nonlinearity and of random effects are not robust.")
    is_estimated = np.isfinite(model.test_df)
    sections = [Section(model.title, heading_lines(model))]
    if len(coefficients):
        letter = "t" if is_estimated else "z"
        first = [ratio.capitalize(), "SE of log"] if ratio else ["Estimate", "Std. Error"]
        headers = [*first, f"{letter} value", f"Pr(>|{letter}|)", "2.5 %", "97.5 %"]
        shown, headers = coefficients, headers[: coefficients.shape[1]]
        if model.has_satterthwaite_df:
            shown, headers = coefficients.copy(), [*headers[:2], "df", *headers[2:]]
            shown.insert(2, "df", model.coefficient_df[: len(shown)].round(1))
        if model.family.has_follow_up and not ratio:
            ratios = np.exp(coefficients[["estimate", "lower", "upper"]]).rename(columns={"estimate": "ratio"})
            shown, headers = coefficients.iloc[:, :4].join(ratios), [*headers[:4], "Hazard ratio", *headers[4:]]
        sections.append(Section("Coefficients:", table=shown, headers=headers))
    if len(smooths):
        headers = ["edf", "Ref.df", "F" if is_estimated else "Chi.sq", "p-value", "p (nonlinear)"]
        sections.append(Section("Smooth terms:", table=smooths, headers=headers[: smooths.shape[1]]))
    if len(sections) > 1 and model.predictor.has_variances:
        sections[-1] = sections[-1]._replace(lines=["---", STAR_LEGEND])
    sections += [*_own_sections(model), *variance_sections(model), Section(lines=_fit_lines(model))]
    sections += notes_sections(notes)
    return Summary(sections, coefficients, smooths, notes)


def coefficient_table(model: Model, exponentiate: bool = False) -> pd.DataFrame:
    """Of ratios, the errors stay on the scale of their logs."""
    predictor, scaled = model.predictor, np.exp if exponentiate else np.asarray
    if not predictor.has_variances:
        return pd.DataFrame({"estimate": scaled(predictor.coefficients)}, predictor.names)
    shown = model.solution.spec.parametric if model.solution else np.arange(len(predictor.names))
    shown = shown if isinstance(model.shown, slice) else np.intersect1d(shown, model.shown)
    estimates = (predictor.coefficients + predictor.limits)[shown]
    errors = np.sqrt(model.dispersion * predictor.variances()[shown])
    names = predictor.names
    reach, statistics = special.stdtrit(model.coefficient_df[shown], 0.975) * errors, estimates / errors
    tests, bounds = [errors, statistics, two_sided(model, statistics)], [estimates - reach, estimates + reach]
    values = np.array([scaled(estimates), *tests, *scaled(bounds)]).T
    return pd.DataFrame(values, index_of(names[i] for i in shown), index_of(_COLUMNS))


def heading_lines(model: Model) -> list[str]:
    weights, kind, family = model.recipe.weights, robust_kind(model), model.family
    return [
        f"Formula: {' '.join(model.recipe.formula.text.split())}",
        *_part_lines(model),
        f"Family:  {family}, {family.link} link" if family.has_density else f"Family:  {family}",
        f"Models:  {model.response.outcome(model.family, model.source.summary.types)}",
        f"Rows:    {rows_used(model.source.summary, model.n)}",
        *_follow_up_lines(model),
        *([f"Subset:  {subset}"] if (subset := model.source.summary.subset) else []),
        *([f"Weights: {weights if isinstance(weights, str) else 'as given'}"] if weights else []),
        *([f"Errors:  robust ({kind})"] if kind else []),
        *structure_lines(model),
    ]


def rows_used(summary: DataSummary, n: int) -> str:
    reasons = {"missing values": summary.incomplete, "zero weight": summary.weightless + summary.n - n}
    dropped = [f"{counted(count, 'row')} dropped for {reason}" for reason, count in reasons.items() if count]
    return f"{n} used; {', '.join(dropped) or 'none dropped'}"


def _part_lines(model: Model) -> list[str]:
    if model.family.has_levels:
        return []
    parts, given = model.family.parts[1:], model.recipe.arguments
    return [
        f"         {part.link} {part.label.format(model.response.label)} {' '.join(given[str(part.name)].split())}"
        for part in parts
        if not part.is_constant
    ]


def _follow_up_lines(model: Model) -> list[str]:
    if (follow_up := model.response.follow_up) is None:
        return []
    return [f"Events:  {follow_up.events}" + (f", in {follow_up.strata.size} strata" if follow_up.strata else "")]


def _hazard_lines(model: Model) -> list[str]:
    lines, df = [f"Concordance: {concordance(model):.3f}"], model.predictor.used_df - 1
    if df and not model.has_smooths:
        if robust_kind(model):
            test = zero_test(model, model.solved("A summary").spec.terms)
            name, statistic, p = "Wald test", test.statistic * (df if np.isfinite(test.df_resid) else 1), test.pvalue
        else:
            name, statistic = "Likelihood ratio test", max(model.null_deviance - model.deviance, 0)
            p = special.chdtrc(df, statistic)
        lines.append(f"{name}: {number(statistic)} on {df:.0f} DF,  p-value: {pvalue(p)}")
    return lines


def _own_sections(model: Model) -> list[Section]:
    family, solved = model.family, model.predictor.solved
    if not (isinstance(family, Several) and solved and family.constants):
        return []
    return [Section(f"{family.constants_title}:", [], own_parameter_table(solved, family), ["Estimate", "Std. Error"])]


def _family_lines(model: Model) -> list[str]:
    errors = parameter_errors(model)
    return [
        f"{name.capitalize()}: {number(value) if np.isfinite(value) else 'infinite'}"
        + (f",  standard error: {number(errors[name])}" if errors[name] > 0 else "")
        for name, value, _ in model.family.estimated()
    ]


def _fit_lines(model: Model) -> list[str]:
    df = number(model.df_resid, 6)
    information = f"AIC: {number(model.information(2), 6)}"
    own = _family_lines(model)
    if model.family.has_follow_up:
        return [*_hazard_lines(model), *likelihood_lines(model)]
    if model.is_sandwiched:
        return [f"Loss explained: {model.rsquared:.1%},  {information}"]
    if model.is_marginal or model.family.parts:
        return [*own, *likelihood_lines(model)]
    if not model.family.is_least_squares:
        null_df = model.n - model.null_has_intercept
        source = "estimated" if model.family.estimates_dispersion else "fixed"
        # Beside a precision or a scale, a dispersion of 1 would mislead.
        if model.family.estimates_dispersion or not own:
            own.append(f"Dispersion: {number(model.dispersion)} ({source})")
        return [
            *own,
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
        if robust_kind(model):
            test = zero_test(model, model.solution.spec.terms)
        else:
            test = WaldTest.of(
                np.divide(model.null_deviance - model.deviance, model.dispersion), terms_df, model.df_resid
            )
        dfs = f"{terms_df:.0f} and {number(test.df_resid, 6)}"
        lines.append(f"F-statistic: {number(test.statistic)} on {dfs} DF,  p-value: {pvalue(test.pvalue)}")
    return lines
