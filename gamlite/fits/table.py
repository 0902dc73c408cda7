"""Fits side by side, as text, HTML, Markdown and LaTeX."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gamlite.errors import check_choice
from gamlite.fits.base import Fit
from gamlite.inference.mixed_summary import is_restricted
from gamlite.inference.reference_grid import fixed_terms
from gamlite.inference.smooth_tests import smooth_table
from gamlite.inference.summary import coefficient_table
from gamlite.inference.survival_residuals import concordance
from gamlite.inference.wording import coefficient_ratio_name, errors_label
from gamlite.results.model import Model
from gamlite.results.render import Report, Section, number
from gamlite.results.variance_components import random_blocks, variance_components
from gamlite.runtime import computation
from gamlite.spellings import explains_arguments
from gamlite.terms.plain import Factor

_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"))
_LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {"`": "\\`{}"}
_LATEX |= {"\\": "\\textbackslash{}", "~": "\\textasciitilde{}", "^": "\\textasciicircum{}"}
_LATEX |= {"<": "\\textless{}", ">": "\\textgreater{}", "|": "\\textbar{}"}


class _Row(NamedTuple):
    label: str
    cells: Sequence[str]


class FitTable(Report):
    """Fits side by side. It prints as text, and renders in notebooks."""

    def __init__(self, heading: Sequence[_Row], body: Sequence[_Row], foot: Sequence[_Row], note: str) -> None:
        self._blocks, self._note = (heading, body, foot), note
        first, *rows = (*heading, *body, *foot)
        frame = pd.DataFrame([row.cells for row in rows], [row.label for row in rows], dtype=str)
        super().__init__([Section(lines=[note], table=frame, headers=first.cells)])

    def to_html(self) -> str:
        """The table as HTML.

        Returns
        -------
        str
        """
        return self._repr_html_()

    def to_markdown(self) -> str:
        """The table in GitHub's Markdown.

        Returns
        -------
        str
        """
        first, *rest = (
            f"| {' | '.join(map(_markdown, [label, *cells]))} |" for rows in self._blocks for label, cells in rows
        )
        rule = "|:--|" + "--:|" * len(self._blocks[0][0].cells)
        return "\n".join([first, rule, *rest, "", _markdown(self._note)])

    def to_latex(self) -> str:
        """The table as a LaTeX `tabular`, which needs no packages.

        Returns
        -------
        str
        """
        width = len(self._blocks[0][0].cells)
        lines = [f"\\begin{{tabular}}{{l{'c' * width}}}", "\\hline"]
        for rows in self._blocks:
            lines += [*(" & ".join(map(_latex, [label, *cells])) + " \\\\" for label, cells in rows), "\\hline"]
        note = f"\\multicolumn{{{width + 1}}}{{l}}{{\\footnotesize {_latex(self._note)}}} \\\\"
        return "\n".join([*lines, note, "\\end{tabular}"])


def _markdown(text: str) -> str:
    text = re.sub(r"[\\`*_\[\]|$~]", r"\\\g<0>", " ".join(text.split()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _latex(text: str) -> str:
    text = " ".join(text.split()).translate(str.maketrans(_LATEX)).replace("²", "$^2$")
    # These would be read as part of the line break before them.
    return "{}" + text if text.startswith(("[", "*")) else text


@explains_arguments
@computation()
def table(*fits: Fit, exponentiate: bool = False) -> FitTable:
    """Set fits side by side, with a row for each coefficient, smooth and variance component.

    Parameters
    ----------
    *fits : Fit
        The fits, one for each column.
    exponentiate : bool, default False
        Whether to show ratios with their 95% intervals, in place of estimates with their standard errors.

    Returns
    -------
    FitTable
        It prints, renders in notebooks, and has `to_markdown()`, `to_latex()` and `to_html()`.

    Examples
    --------
    >>> wage = gl.load_dataset("Wage")
    >>> gl.table(gl.lm("wage ~ age", wage), gl.lm("wage ~ age + year", wage))
                    (1)       (2)
                   wage      wage
    Intercept   81.7***   -2319**
                  (2.8)     (739)
    age        0.707***  0.699***
                (0.065)   (0.065)
    year                   1.20**
                           (0.37)
    Rows          3,000     3,000
    R²            0.038     0.042
    AIC         30788.7   30780.1
    Standard errors in brackets. * p < 0.05, ** p < 0.01, *** p < 0.001
    """
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise TypeError("table takes fits, as in gl.table(small, large). For a list, write gl.table(*fits).")
    check_choice("exponentiate", exponentiate, (False, True))
    models = [fit._model for fit in fits]
    note = "Standard errors in brackets."
    if exponentiate:
        ratios = dict.fromkeys(coefficient_ratio_name(model) + "s" for model in models)
        note = f"{' and '.join(ratios).capitalize()}, with 95% intervals."
    heading = [
        _Row("", [f"({place})" for place in range(1, len(fits) + 1)]),
        _Row("", [model.response.label for model in models]),
    ]
    body = _side_by_side([_estimates(model, exponentiate) for model in models])
    foot = _side_by_side([_statistics(fit) for fit in fits])
    families = [f"{model.family}" + f", {model.family.link} link" * model.family.has_density for model in models]
    if len(set(families)) > 1:
        foot.insert(0, _Row("Family", families))
    return FitTable(heading, body, foot, f"{note} * p < 0.05, ** p < 0.01, *** p < 0.001")


def _side_by_side(columns: Sequence[dict[str, list[str]]]) -> list[_Row]:
    """Each label has one line or two."""
    rows = []
    for label, lines in {label: lines for column in columns for label, lines in column.items()}.items():
        for line in range(max(len(column.get(label, lines)) for column in columns)):
            rows.append(_Row("" if line else label, [[*column.get(label, ()), "", ""][line] for column in columns]))
    return rows


def _style(error: float, estimate: float) -> str:
    """To the second digit of the error, and with two decimals or three digits where they fit."""
    if not (1e-7 < error < 1e9):
        return ".4g"
    least = 2 if abs(estimate) < 10 else 1 if abs(estimate) < 100 else 0
    return f"z.{max(1 - int(np.floor(np.log10(error))), least)}f"


def _starred(text: str, pvalue: float) -> str:
    return text + next((stars for limit, stars in _STARS if pvalue < limit), "")


def _references(model: Model) -> dict[str, str]:
    """The label of the level that each factor's others are compared with, by the factor's first coefficient."""
    found = {}
    for term in fixed_terms(model):
        if len(term.bases) == 1 and isinstance(factor := term.bases[0], Factor) and term.transform is not None:
            for place in np.flatnonzero(~term.transform.any(axis=1) & factor.contrast.has_baseline):
                found[term.names[0]] = f"{term.label}[{factor.levels[place]}]"
    return found


def _estimates(model: Model, exponentiate: bool) -> dict[str, list[str]]:
    found, references = {}, _references(model)
    for name, row in coefficient_table(model, exponentiate).iterrows():
        if name in references:
            found[references[str(name)]] = ["reference"]
        if not row.get("se", np.nan) > 0:
            found[str(name)] = [number(row["estimate"])]
            continue
        style = _style(row["se"] * row["estimate"] if exponentiate else row["se"], row["estimate"])
        spread = f"[{row['lower']:{style}}, {row['upper']:{style}}]" if exponentiate else f"({row['se']:{style}})"
        found[str(name)] = [_starred(f"{row['estimate']:{style}}", row["pvalue"]), spread]
    for label, row in smooth_table(model).iterrows():
        found[str(label)] = [_starred(f"edf {row['edf']:.1f}", row["pvalue"])]
    if model.solution is not None and _has_random_effects(model):
        components = variance_components(model.solution, model.dispersion)["estimate"]
        found |= {": ".join(label): [number(value)] for label, value in zip(components.index, components, strict=True)}
    return found


def _has_random_effects(model: Model) -> bool:
    return model.solution is not None and any(random_blocks(model.solution))


def _statistics(fit: Fit) -> dict[str, list[str]]:
    model, found = fit._model, {"Rows": f"{fit.nobs:,}"}
    if (follow_up := model.response.follow_up) is not None:
        found |= {"Events": f"{follow_up.events:,}", "Concordance": f"{concordance(model):.3f}"}
    else:
        name = "R²" if model.family.is_least_squares else "Deviance explained"
        found[name if model.family.has_saturated_fit else "Cox-Snell R²"] = f"{model.rsquared:z.3f}"
    if np.isfinite(aic := getattr(fit, "aic", np.nan)):
        # These cannot be compared with one another, so each has its own row.
        is_conditional = _has_random_effects(model) and not model.is_marginal
        found["AIC (REML)" if is_restricted(model) else "AIC (conditional)" if is_conditional else "AIC"] = f"{aic:.1f}"
    if errors := errors_label(model):
        found["Errors"] = errors
    return {label: [text] for label, text in found.items()}
