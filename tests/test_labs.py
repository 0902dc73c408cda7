"""The labs of chapters 6 and 7 of An Introduction to Statistical Learning, with formulas as the book spells them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gamlite as gl

AGES = {"age": np.arange(18, 81, 6)}
GRID = np.logspace(10, -2, 100)


@pytest.fixture
def labs(r):
    return r("labs")


# Chapter 6


@pytest.mark.parametrize("method", ["exhaustive", "forward", "backward"])
def test_subset_selection(labs, method):
    hitters, expected = gl.load_dataset("Hitters"), labs[method]
    if method == "exhaustive":
        path = gl.best_subset("Salary ~ .", hitters, max_size=19, cv=None)
    else:
        path = gl.stepwise("Salary ~ .", hitters, max_size=19, direction=method, cv=None)
    assert_allclose(path.table.deviance[1:], expected["rss"], rtol=1e-9)
    assert_allclose(path.table.rsquared_adj[1:], expected["adjr2"], rtol=1e-9)
    assert_allclose(path.at(7).params, list(expected["seven"].values()), rtol=1e-8)
    assert (path.table.cp.idxmin(), path.table.bic.idxmin()) == (expected["cp"], expected["bic"])


def test_choosing_a_subset_by_cross_validation(labs, hitters):
    path = gl.best_subset("Salary ~ .", hitters, cv=np.arange(len(hitters)) % 10)
    assert_allclose(path.table.cv_error[1:], labs["subset_cv"], rtol=1e-8)


def test_ridge(labs, hitters):
    # glmnet divides a Gaussian ridge penalty by sd(y).
    grid = GRID / hitters.Salary.std(ddof=0)
    assert_allclose(gl.ridge("Salary ~ .", hitters, lam=grid, cv=None).coefs.iloc[59], labs["ridge"], rtol=1e-5)


def test_lasso(labs, hitters):
    assert_allclose(gl.lasso("Salary ~ .", hitters, lam=GRID, cv=None).coefs.iloc[75], labs["lasso"], rtol=1e-4)


@pytest.mark.parametrize(("method", "name"), [(gl.pcr, "pcr"), (gl.pls, "plsr")])
def test_components(labs, hitters, method, name):
    path, test = method("Salary ~ .", hitters.iloc[::2], cv=None), hitters.iloc[1::2]
    assert_allclose(np.mean((path.at(5).predict(test) - test.Salary) ** 2), labs[name]["error"], rtol=1e-8)
    shares = path.table.x_variance[1:]
    assert_allclose(100 * shares / shares.iloc[-1], labs[name]["variance"], rtol=1e-8)


# Chapter 7


def test_polynomials_steps_and_splines(labs, wage):
    for formula, expected in labs["curves"].items():
        fit = gl.lm(formula, wage)
        band = fit.predict_interval(wage.head(8))
        assert_allclose(fit.params, expected["coef"], rtol=1e-8, err_msg=formula)
        assert_allclose([band.fit, band.se], [expected["fit"], expected["se"]], rtol=1e-8, err_msg=formula)


def test_choosing_a_degree(labs, wage):
    table = gl.anova(*(gl.lm(f"wage ~ poly(age, {degree})", wage) for degree in range(1, 6)))
    assert_allclose(table.statistic[1:], labs["degrees"], rtol=1e-8)


def test_high_earners(labs, wage):
    band = gl.glm("I(wage > 250) ~ poly(age, 4)", wage, family="binomial").predict_interval(AGES, scale="link")
    assert_allclose([band.fit, band.se], [labs["rich"]["fit"], labs["rich"]["se"]], rtol=1e-6)


def test_smoothers(labs, wage):
    # R's search for the df stops at about four digits.
    assert_allclose(gl.smooth_spline("wage ~ age", wage, df=16).predict(AGES), labs["spline16"], rtol=1e-4)
    for span, expected in zip((0.2, 0.5), labs["loess"], strict=True):
        assert_allclose(gl.loess("wage ~ age", wage, span=span).predict(AGES), expected, rtol=1e-8)


def test_additive_models(labs, wage):
    assert_allclose(gl.lm("wage ~ ns(year, 4) + ns(age, 5) + education", wage).deviance, labs["gam1"], rtol=1e-9)
    fits = [gl.gam(f"wage ~ {year}s(age, 5) + education", wage) for year in ("", "year + ", "s(year, 4) + ")]
    table = gl.anova(*fits)
    assert_allclose(table.deviance, labs["gams"]["Resid. Dev"], rtol=1e-5)
    assert_allclose(table.statistic[1:], labs["gams"]["F"][1:], rtol=1e-3)


def test_additive_logistic_model(labs, wage):
    formula = "I(wage > 250) ~ year + s(age, df = 5) + education"
    with pytest.warns(gl.GamliteWarning, match="1. < HS Grad"):
        gl.gam(formula, wage, family="binomial")
    fit = gl.gam(formula, wage[wage.education != "1. < HS Grad"], family="binomial")
    assert_allclose(fit.deviance, labs["gam_lr"], rtol=1e-5)


# What a reader tries next


def test_anova_prints_as_in_r(wage):
    table = gl.anova(gl.lm("wage ~ age", wage), gl.lm("wage ~ poly(age, 2)", wage))
    with pd.option_context("display.max_columns", 2, "display.width", 20):
        assert str(table).splitlines()[:7] == [
            "Analysis of Variance Table",
            "Model 0: wage ~ age",
            "Model 1: wage ~ poly(age, 2)",
            "",
            "   Res.Df      RSS  Df  Sum of Sq        F   Pr(>F)",
            "0    2998  5022216",
            "1    2997  4793430   1     228786  143.044  < 2e-16 ***",
        ]
    assert str(pickle.loads(pickle.dumps(table))) == str(table)
    assert type(table[["df", "pvalue"]]) is type(table.round(2)) is pd.DataFrame
    table["remark"] = "mine"
    assert "mine" in str(table)


def test_anova_keeps_text_as_text(wage):
    html = gl.glm("I(wage > 250) ~ `<b>`", wage.assign(**{"<b>": wage.age}), family="binomial").anova()._repr_html_()
    assert "<b>" not in html and "Pr(&gt;Chi)" in html


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ("labels = c('low', 'mid', 'high')", ["low", "mid", "high"]),
        ("levels = c(2, 1, 0, 9), labels = c('a', 'b', 'c', 'd')", ["c", "b", "a"]),
        ("labels = c('a', 'b', 'a')", ["a", "b", "a"]),
        ("labels = 'L'", ["L1", "L2", "L3"]),
    ],
)
def test_factor_labels(wage, arguments, names):
    wage["k"] = wage.year % 3
    term = f"factor(k, {arguments})"
    fit, means = gl.lm(f"wage ~ 0 + {term}", wage), wage.groupby(np.array(names)[wage.k]).wage.mean()
    assert {name.rpartition("[")[2][:-1]: value for name, value in fit.params.items()} == pytest.approx(dict(means))
    assert_allclose(fit.predict({"k": [2, 0]}), means[[names[2], names[0]]])
    with pytest.raises(gl.DataError, match="never met the value 7"):
        fit.predict({"k": [7]})


def test_factor_labels_must_match_the_levels(wage):
    with pytest.raises(gl.FormulaError, match="2 names, for 7 levels"):
        gl.lm("wage ~ factor(year, labels = c('a', 'b'))", wage)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize("term", ["factor(day)", "C(day)", "relevel(day, '2003-03-01')"])
def test_dates_name_their_levels(wage, zone, term):
    wage["day"] = pd.to_datetime(wage.year.astype(str) + "-03-01").dt.tz_localize(zone)
    fit = gl.lm(f"wage ~ {term}", wage)
    assert fit.params.index[1] == f"{term}[T.2004-03-01]"
    assert_allclose(fit.predict(wage.head(3)), gl.lm("wage ~ factor(year)", wage).fittedvalues.head(3))
    with pytest.raises(gl.DataError, match="2006-03-02"):
        fit.predict({"day": wage.day.head(1) + pd.Timedelta(days=1)})
