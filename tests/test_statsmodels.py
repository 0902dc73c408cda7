"""statsmodels' families and patsy's spellings here, and gamlite's bases there."""

import subprocess
import sys

import numpy as np
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import gamlite as gl
from gamlite import bs, cut, ns, poly  # noqa: F401  (the formulas find them in this scope)

families, links = sm.families, sm.families.links
pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")


@pytest.fixture(params=["patsy", "formulaic"])
def engine(request, monkeypatch):
    monkeypatch.setattr(statsmodels.formula.options, "formula_engine", request.param)
    return request.param


@pytest.mark.parametrize(
    "response, family",
    [
        ("wage", families.Gaussian(links.Log())),
        ("wage", families.Gamma(links.Identity())),
        ("wage", families.Tweedie(links.Power(0.5), var_power=1.5)),
        ("wage", families.InverseGaussian(links.Log())),
        ("wage", families.Tweedie(var_power=1.4)),
        ("wage", families.Tweedie(var_power=2)),
        ("wage", families.Tweedie()),
        ("count", families.Poisson(links.Sqrt())),
        ("count", families.NegativeBinomial(alpha=0.4)),
        ("high", families.Binomial()),
        ("high", families.Binomial(links.Probit())),
        ("high", families.Binomial(links.CLogLog())),
        ("high", families.Binomial(links.Cauchy())),
    ],
)
def test_families(wage, response, family):
    wage = wage.assign(count=wage.wage.round(), high=(wage.wage > 120) * 1)
    formula = f"{response} ~ age + jobclass"
    theirs = smf.glm(formula, wage, family=family).fit(tol=1e-12)
    ours = gl.glm(formula, wage, family=family)
    assert_allclose(ours.params[theirs.params.index], theirs.params, rtol=1e-5)
    assert_allclose(ours.bse[theirs.params.index], theirs.bse, rtol=1e-4)


@pytest.mark.parametrize("link", [links.LogLog(), links.LogC(), links.CDFLink(), links.Power(0.3)])
def test_other_links_are_not_taken_for_their_base_classes(wage, link):
    with pytest.raises(ValueError, match=type(link).__name__):
        gl.glm("I(wage > 120) ~ age", wage, family=families.Binomial(link, check_link=False))


@pytest.mark.parametrize(
    "right",
    [
        "C(education, Treatment('3. Some College')) + center(Q('year'))",
        "C(education, Treatment(reference=2)) + standardize(age)",
        "C(education, Sum) + np.log(age) + I(age ** 2)",
        "C(year, Helmert) + standardize(age, ddof=1)",
        "C(year, Poly) + C(race, Diff)",
        "C(jobclass, levels=['2. Information', '1. Industrial']) + np.power(age, 2)",
        "(age + year + jobclass) ** 2",
        "0 + bs(age, df=6, degree=2, include_intercept=True)",
        "bs(age, knots=[30, 50], lower_bound=0, upper_bound=100)",
    ],
)
def test_patsy_spellings(wage, right):
    y, X = patsy.dmatrices(f"wage ~ {right}", wage, patsy.EvalEnvironment([{"np": np}]))
    ours = gl.lm(f"wage ~ {right}", wage)
    assert len(ours.params) == X.shape[1]
    assert_allclose(ours.fittedvalues, sm.OLS(y, X).fit().fittedvalues, rtol=1e-7)


@pytest.mark.parametrize(
    "term",
    [
        "bs(age, 5, lower_bound=0)",
        "ns(age, df=4)",
        "ns(np.log(age), 3):jobclass",
        "ns(age, knots=[30, 50])",
        "bs(age, df=5)",
        "poly(age, 3)",
    ],
)
def test_bases_keep_their_knots_for_prediction(wage, engine, term):
    ours, theirs = gl.lm(f"wage ~ {term}", wage), smf.ols(f"wage ~ {term}", wage).fit()
    assert_allclose(np.sort(theirs.params), np.sort(ours.params))
    for new in (wage.iloc[[5]], wage.iloc[100:120]):
        assert_allclose(theirs.predict(new), ours.predict(new))


def test_missing_values_and_extrapolation(wage, engine):
    wage = wage.assign(age=wage.age.mask(wage.index % 7 == 0))
    ours, theirs = gl.lm("wage ~ ns(age, df=4)", wage), smf.ols("wage ~ ns(age, df=4)", wage).fit()
    new = wage.head(3).assign(age=[5, np.nan, 120])
    assert_allclose(theirs.predict(new), ours.predict(new))


def test_cut_keeps_its_breaks_under_patsy(wage):
    design = patsy.dmatrix("cut(age, 4)", wage)
    assert_allclose(patsy.build_design_matrices([design.design_info], wage.head(3))[0], design[:3])


@pytest.mark.parametrize("term", ["ns(age, df=4)", "bs(age, df=5)", "poly(age, 3)"])
def test_dotted_names_work_or_are_refused(wage, engine, term):
    if engine == "patsy":
        with pytest.raises(patsy.PatsyError, match="from gamlite import"):
            smf.ols(f"wage ~ gl.{term}", wage)
    else:
        theirs = smf.ols(f"wage ~ gl.{term}", wage).fit()
        assert_allclose(theirs.predict(wage.head(9)), gl.lm(f"wage ~ {term}", wage).predict(wage.head(9)))


def test_a_dotted_name_with_nothing_to_learn_works(wage, engine):
    theirs = smf.ols("wage ~ gl.ns(age, knots=[30, 50], boundary_knots=[18, 80])", wage).fit()
    assert_allclose(theirs.predict(wage.head(3)), theirs.fittedvalues.head(3))


def test_a_basis_inside_a_function_is_refused(wage, engine):
    def spline(x):
        return ns(x, df=4)

    with pytest.raises(Exception, match="learn again"):
        smf.ols("wage ~ spline(age)", wage)


def test_no_other_library_is_imported():
    others = "{'statsmodels', 'patsy', 'sklearn', 'polars'}"
    code = f"import sys, gamlite as gl; gl.lm('y ~ 1', dict(y=[1, 2])); print({others} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
