"""Summaries and tables, as text and as HTML."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import gamlite as gl
from gamlite.results.render import Section, as_text, number, pvalue


def test_summary_has_rs_figures(sim):
    lines = [" ".join(line.split()) for line in str(gl.lm("y ~ x", sim).summary()).splitlines()]
    assert "x -2.316 0.15218 -15.221 < 2e-16 *** -2.615 -2.017" in lines
    assert "Residual standard error: 0.8374 on 398 degrees of freedom" in lines
    assert "F-statistic: 231.7 on 1 and 398 DF, p-value: < 2e-16" in lines


def test_summary_says_what_is_modelled_and_dropped(sim):
    text = str(gl.glm("h ~ x", sim.assign(x=sim.x.mask(sim.index < 3)), family="binomial").summary())
    assert "that h is 'yes' (against 'no')" in text and "3 rows dropped for missing values" in text


def test_html_keeps_levels_as_text(sim):
    page = gl.lm("y ~ g", sim.replace({"g": {"b": "b <i>&$1$"}})).summary()._repr_html_()
    cells = ["".join(cell.itertext()) for cell in ElementTree.fromstring(page.replace("<br>", "<br/>")).iter("th")]
    assert "g[T.b <i>&$1$]" in cells


@pytest.mark.parametrize(
    "values, shown",
    [
        ([3, np.nan], ["3", "NA"]),
        ([120.5, 0.25], ["120.5000", "0.2500"]),
        ([1.6e7, 0.02], ["16000000", "0.02"]),
        ([1, 1e-9], ["1", "1e-09"]),
    ],
)
def test_a_column_shares_its_decimals_unless_its_sizes_are_far_apart(values, shown):
    assert as_text([Section(table=pd.DataFrame({"estimate": values}, ["", ""]))]).split()[1:] == shown


def test_single_numbers():
    assert [number(value) for value in (0.123456, 123456.7, 1e15, np.inf)] == ["0.1235", "123457", "1e+15", "inf"]
    assert [pvalue(value) for value in (0.04, 3e-7, 0, np.nan)] == ["0.0400", "3.00e-07", "< 2e-16", "NA"]


def test_every_anova_table_prints_as_rs(wage):
    fit = gl.lm("wage ~ age + education", wage)
    assert all("Sum of Sq" in str(table) for table in (fit.anova(), fit.anova(kind="drop"), fit.anova(fit)))
