"""`lm`, `glm` and `anova` against R."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gamlite as gl

R = json.loads((Path(__file__).parent / "reference/linear.json").read_text())
ROWS = [0, 1, 199, 399]


@pytest.fixture
def d(sim):
    return sim.assign(
        exposure=sim.z / 20, share=sim.successes / sim.trials, repeats=sim.hour % 3 + 1, amount=sim.amount / 3
    )


def same(found, expected, rtol=1e-5):
    assert_allclose(np.asarray(found, float), np.array(expected, float), rtol=rtol, atol=rtol / 10)


@pytest.mark.parametrize("case", R["glm"], ids=lambda case: f"{case['family']} {case['link_name']} {case['formula']}")
def test_glm(d, case):
    family = gl.Tweedie(1.5) if case["family"] == "tweedie" else case["family"]
    fit = gl.glm(case["formula"], d, family=family, link=case["link_name"], weights=case["weights"] or None)
    assert fit.converged
    same(fit.summary().coefficients.iloc[:, :4], case["coefficients"])
    same(np.transpose([fit.params, fit.bse, fit.tvalues, fit.pvalues]), case["coefficients"])
    same([fit.nobs, fit.df_resid, fit.deviance, fit.null_deviance, fit.dispersion], case["scalars"])
    same(fit.predict_interval(d.iloc[ROWS], scale="link")[["fit", "se"]], case["link"])
    same(fit.predict_interval(d.iloc[ROWS])[["fit", "se"]], case["mean"])
    same(fit.hatvalues[ROWS], case["hat"])
    for kind, expected in case["residuals"].items():
        same(fit.residuals(kind)[ROWS], expected)
    same(fit.anova().drop(columns="statistic"), case["added"])
    same(fit.anova(kind="drop")[["df", "deviance", "pvalue"]][1:], case["dropped"])
    if case["theta"]:
        same(fit.family.theta, case["theta"])
    same([fit.llf, fit.aic, fit.bic], case["information"], 1e-8)


@pytest.mark.filterwarnings("ignore:Aliased")
@pytest.mark.parametrize("case", R["lm"], ids=lambda case: case["formula"])
def test_lm(d, case):
    fit, new = gl.lm(case["formula"], d, weights=case["weights"] or None), d.iloc[ROWS]
    kept, band = fit.params.notna(), ["fit", "lower", "upper"]
    same(fit.summary().coefficients[kept].iloc[:, :4], case["coefficients"], 1e-9)
    same(fit.cov_params().loc[kept, kept], case["covariance"], 1e-9)
    same([fit.rsquared, fit.rsquared_adj, fit.dispersion, fit.llf, fit.aic, fit.bic, fit.loocv], case["scalars"], 1e-9)
    same(fit.conf_int(level=0.9), case["bounds"], 1e-9)
    same(fit.predict_terms(new), case["terms"], 1e-9)
    same(fit.predict_interval(new)[band], case["confidence"], 1e-9)
    same(fit.predict_interval(new, kind="prediction", level=0.8, weights=[1, 2, 3, 4])[band], case["prediction"], 1e-9)
    # R leaves out the row of a term that is wholly aliased.
    same(fit.anova().query("df > 0").iloc[:, 2:], case["added"], 1e-8)
    same(fit.anova(kind="drop").iloc[1:, 2:6], case["dropped"], 1e-8)


@pytest.mark.parametrize(
    "family, response", [("gaussian", "y"), ("binomial", "hit"), ("quasipoisson", "count"), ("gamma", "amount")]
)
def test_anova_between_fits(d, family, response):
    rights = ["x", "x + g", "poly(x, 3) + g * u", "x"]
    fits = [gl.glm(f"{response} ~ {right}", d, family=family, weights="repeats") for right in rights]
    same(gl.anova(*fits).drop(columns="statistic"), R["nested"][family])


def test_anova_between_thetas_is_a_likelihood_ratio_test(d):
    fits = [gl.glm(f"count ~ {right}", d, family="negative_binomial") for right in ("x", "x + g")]
    same(gl.anova(*fits).loc[1, ["df", "statistic", "pvalue"]], R["thetas"])


def test_a_column_called_intercept_is_no_intercept():
    x, y = np.array([1.0, 2, 3, 5]), np.array([2.0, 1, 4, 4])
    fit = gl.lm("y ~ 0 + Intercept", {"Intercept": x, "y": y})
    assert_allclose(fit.rsquared, (x @ y) ** 2 / (x @ x) / (y @ y))


def test_one_weight_serves_all_new_rows(sim):
    fit, new = gl.lm("y ~ x", sim, weights="w"), sim.head(3)
    shared, each = (fit.predict_interval(new, kind="prediction", weights=given) for given in (2, [2, 2, 2]))
    assert_allclose(shared, each)
    with pytest.raises(ValueError, match="positive"):
        fit.predict_interval(new, kind="prediction", weights=0)
