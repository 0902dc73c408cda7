"""What every analysis of deviance shares: its table, the lines above it, and its refusal of robust fits."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gamlite.inference.robust import robust_kind
from gamlite.results.model import Model
from gamlite.results.render import STAR_LEGEND, PrintedFrame

COLUMNS = ["df_resid", "deviance", "df", "delta_deviance", "statistic", "pvalue"]


def anova_table(
    rows: Sequence[Sequence[float]],
    index: Sequence[str] | pd.Index,
    model: Model,
    lines: list[str],
    columns: Sequence[str] = COLUMNS,
) -> PrintedFrame:
    family = model.family
    headers = {
        "df_resid": "Resid. Df",
        "deviance": "Resid. Dev",
        "df": "Df",
        "delta_deviance": "Deviance",
        "aic": "AIC",
    }
    title = f"Analysis of Deviance Table ({family if family.parts else family.name}, {family.link} link)"
    if not family.has_density:
        title = f"Analysis of Deviance Table ({family})"
    if family.is_least_squares:
        title = "Analysis of Variance Table"
        headers |= {"df_resid": "Res.Df", "deviance": "RSS", "delta_deviance": "Sum of Sq"}
    is_f = np.isfinite(model.test_df)
    headers |= {"statistic": "F" if is_f else "Chisq", "pvalue": "Pr(>F)" if is_f else "Pr(>Chi)"}
    table = PrintedFrame(list(map(list, rows)), index, list(columns), float)
    return table.captioned("\n".join([title, *lines]), [headers[name] for name in columns], ["---", STAR_LEGEND])


BESIDE_RANDOM = "Random effects count as error, at the larger fit's variances. An F test has Satterthwaite's df."


def formula_text(model: Model) -> str:
    """On one line, with those of any further predictors."""
    parts = (f"{name} {text}" for name in ("dispersion", "zero") if (text := model.recipe.arguments.get(name)))
    return " ".join(", ".join([model.recipe.formula.text, *parts]).split())


def refuse_robust(model: Model) -> None:
    if kind := robust_kind(model):
        raise ValueError(
            f"This anova compares deviances, so robust({kind!r}) would have no effect on it. "
            "Pass the plain fit, or use anova(kind='wald') or wald_test()."
        )
