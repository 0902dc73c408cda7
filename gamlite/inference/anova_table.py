"""The table that every analysis of deviance returns."""

from collections.abc import Sequence

import pandas as pd

from gamlite.results.model import Model
from gamlite.results.render import STAR_LEGEND, Section, as_html, as_text

COLUMNS = ["df_resid", "deviance", "df", "delta_deviance", "statistic", "pvalue"]


class AnovaTable(pd.DataFrame):
    """A DataFrame that prints whole, as R's table does. Whatever is derived from it is a plain DataFrame."""

    _metadata = ["_heading", "_headers"]  # noqa: RUF012
    _heading = ""
    _headers: Sequence[str] = COLUMNS

    def _sections(self) -> list[Section]:
        return [Section(self._heading), Section("", ["---", STAR_LEGEND], self, self._headers, missing="")]

    def _is_intact(self) -> bool:
        return list(self.columns) == COLUMNS and all(dtype.kind == "f" for dtype in self.dtypes)

    def __repr__(self) -> str:
        return as_text(self._sections()) if self._is_intact() else super().__repr__()

    def _repr_html_(self) -> str | None:
        return as_html(self._sections()) if self._is_intact() else super()._repr_html_()


def anova_table(rows: list[list[float]], index: Sequence[str] | pd.Index, model: Model, lines: list[str]) -> AnovaTable:
    table, family = AnovaTable(rows, index, COLUMNS, float), model.family
    if family.is_least_squares:
        title, headers = "Analysis of Variance Table", ["Res.Df", "RSS", "Df", "Sum of Sq"]
    else:
        title = f"Analysis of Deviance Table ({family.name}, {family.link} link)"
        headers = ["Resid. Df", "Resid. Dev", "Df", "Deviance"]
    table._heading = "\n".join([title, *lines])
    table._headers = [*headers, *(["F", "Pr(>F)"] if family.estimates_dispersion else ["Chisq", "Pr(>Chi)"])]
    return table
