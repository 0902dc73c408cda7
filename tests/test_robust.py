"""Robust covariances, against statsmodels, their definition and simulation."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import gamlite as gl

KINDS = ["HC0", "HC1", "HC2", "HC3"]


@pytest.fixture
def d(rng):
    x, g = rng.uniform(size=300), rng.choice(list("abc"), 300)
    y = np.sin(4 * x) + rng.normal(0, 0.1 + x**2)
    count, amount = rng.negative_binomial(2, 2 / (2 + np.exp(1 + x))), rng.gamma(3, np.exp(x))
    return pd.DataFrame({"x": x, "g": g, "y": y, "count": count, "amount": amount, "w": rng.uniform(1, 4, 300)})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ 0 + x + w"])
def test_least_squares_equals_statsmodels(d, formula, kind):
    ours, theirs = gl.lm(formula, d, weights="w").robust(kind), smf.wls(formula, d, weights=d.w)
    theirs = theirs.fit(cov_type=kind, use_t=True)
    names = theirs.params.index
    assert_allclose(ours.cov_params().loc[names, names], theirs.cov_params())
    assert_allclose(ours.summary().coefficients.loc[names, "pvalue"], theirs.pvalues)
    assert_allclose(ours.conf_int().loc[names], theirs.conf_int())
    band = theirs.get_prediction(d.head()).summary_frame()
    assert_allclose(ours.predict_interval(d.head())[["lower", "upper"]], band[["mean_ci_lower", "mean_ci_upper"]])
    assert f"F-statistic: {theirs.fvalue:.4g} " in str(ours.summary())
    assert f"robust ({kind})" in str(ours.summary())


def test_poisson_equals_statsmodels(d):
    theirs = smf.glm("count ~ x + w", d, family=sm.families.Poisson()).fit(cov_type="HC0", tol=1e-12)
    for family in ("poisson", "quasipoisson"):
        assert_allclose(gl.glm("count ~ x + w", d, family=family).cov_params(kind="HC0"), theirs.cov_params(), 1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_other_links_use_the_expected_information(d, kind):
    fit = gl.glm("amount ~ x + g", d, family="gamma", link="log", weights="w")
    X, w, mu = fit.model_matrix().to_numpy(), d.w.to_numpy(), fit.fittedvalues.to_numpy()
    bread = np.linalg.inv(X.T * w @ X)
    slack = 1 - w * np.einsum("ij,jk,ik->i", X, bread, X)
    factor = {"HC0": 1, "HC1": 300 / 296, "HC2": 1 / slack, "HC3": 1 / slack**2}[kind]
    squares = factor * (w * (d.amount.to_numpy() - mu) / mu) ** 2
    assert_allclose(fit.cov_params(kind=kind), bread @ (X.T * squares @ X) @ bread, 1e-6)


@pytest.mark.parametrize("formula", ["y ~ s(x, k=8) + g", "y ~ x + s(id, bs='re')"])
def test_penalised_fits_keep_their_allowance_for_bias(d, rng, formula):
    ids = np.arange(300) % 50
    d = d.assign(id=pd.Categorical(ids), y=d.y + rng.normal(size=50)[ids])
    fit = gl.gam(formula, d)
    X, V = fit.model_matrix().to_numpy(), fit.cov_params().to_numpy() / fit.dispersion
    excess = fit.resid.to_numpy() ** 2 - fit.dispersion
    wanted = fit.dispersion * V + V @ (X.T * excess @ X) @ V
    robust = fit.robust("HC0")
    assert_allclose(robust.cov_params(), wanted, atol=1e-10)
    assert_allclose(robust.bse**2, wanted.diagonal())
    assert_allclose(robust.predict_interval()["se"] ** 2, np.einsum("ij,jk,ik->i", X, wanted, X))


def test_bands_and_tests_of_smooths_follow_the_noise(d):
    fit = gl.gam("y ~ s(x)", d)
    ratio = fit.robust().partial("x", [0.05, 0.95])["se"] / fit.partial("x", [0.05, 0.95])["se"]
    assert ratio.iloc[0] < 0.8 and ratio.iloc[1] > 1.2
    line = gl.gam("w ~ s(x, lam=1e9)", d).robust("HC0").summary().smooths["statistic"].iloc[0]
    assert_allclose(line, gl.lm("w ~ x", d).robust("HC0").tvalues["x"] ** 2, rtol=1e-4)


def test_the_test_of_a_cyclic_smooth_allows_for_clusters(rng):
    """Each row comes five times, so plain errors find a curve in noise."""
    rejected, rows = np.zeros(2), np.repeat(np.arange(60), 5)
    for _ in range(40):
        fit = gl.gam("y ~ s(x, bs='cc', k=6)", {"x": rng.uniform(size=60)[rows], "y": rng.normal(size=60)[rows]})
        rejected += [own.summary().smooths["pvalue"].iloc[0] < 0.05 for own in (fit, fit.robust(cluster=rows))]
    assert rejected[0] > 15 and rejected[1] <= 5


def test_intervals_cover_where_plain_ones_do_not(rng):
    covered = np.zeros(2)
    for _ in range(300):
        x = rng.normal(size=150)
        fit = gl.lm("y ~ x", {"x": x, "y": x * rng.normal(size=150)})
        covered += [fit.pvalues["x"] > 0.05, fit.robust().pvalues["x"] > 0.05]
    assert covered[0] < 0.82 * 300 and covered[1] > 0.91 * 300


def test_only_the_covariance_changes(d):
    fit = gl.lm("y ~ x + g", d)
    robust = pickle.loads(pickle.dumps(fit.robust()))
    for name in ("params", "hatvalues", "fittedvalues", "aic", "loocv", "dispersion"):
        assert_allclose(getattr(robust, name), getattr(fit, name))
    assert_allclose(robust.cov_params(kind="HC0"), fit.cov_params(kind="HC0"))
    assert_allclose(robust.update(". ~ . - g").bse, gl.lm("y ~ x", d).robust().bse)


def test_offsets_in_x_and_aliased_columns_do_no_harm(d):
    wanted = gl.lm("y ~ x", d).robust().bse["x"]
    assert_allclose(gl.lm("y ~ x", d.assign(x=d.x + 1e8)).robust().bse["x"], wanted, rtol=1e-6)
    with pytest.warns(gl.GamliteWarning, match="twice"):
        errors = gl.lm("y ~ x + twice", d.assign(twice=2 * d.x)).robust().bse
    assert_allclose(errors[["x", "twice"]], [wanted, np.nan])


def test_refusals(d):
    fit = gl.lm("y ~ g", d.assign(g=d.g.mask(d.index == 0, "lone")))
    with pytest.raises(gl.DataError, match="leverage 1"):
        fit.robust("HC3")
    with pytest.raises(ValueError, match="HC0"):
        fit.cov_params(kind="HC4")
    with pytest.raises(ValueError, match="no effect"):
        fit.robust("HC1").anova()
    with pytest.raises(ValueError, match="shape constraints"):
        gl.gam("amount ~ s(x, constraint='increasing')", d).robust()


@pytest.mark.parametrize("kind", KINDS)
def test_a_non_linear_fit_of_a_line_equals_lm(d, kind):
    curve = gl.nls("y ~ a + b * x", d, start={"a": 0, "b": 1}, weights="w")
    assert_allclose(curve.cov_params(kind=kind), gl.lm("y ~ x", d, weights="w").cov_params(kind=kind), 1e-6)


def test_robust_bands_allow_for_curvature_as_plain_ones_do(d, rng):
    fit = gl.gam("y ~ s(x)", d.assign(y=d.x + rng.choice([-1, 1], 300)))
    assert fit.edf["s(x)"] < 1.5
    assert_allclose(fit.robust("HC1").partial("x")["se"], fit.partial("x")["se"], rtol=0.1)


def test_a_chosen_subset_stays_robust_when_updated(d):
    chosen = gl.best_subset("y ~ x + w", d, cv=None).at(1).robust()
    assert_allclose(chosen.update(". ~ . - w").bse, gl.lm("y ~ x", d).robust().bse)


@pytest.mark.parametrize(("formula", "family"), [("y ~ x + g", "gaussian"), ("count ~ s(x, lam=1) + g", "poisson")])
def test_an_absorbed_factor_has_the_robust_test_of_a_listed_one(d, monkeypatch, formula, family):
    def table(**errors):
        return gl.gam(formula, d, family=family).robust("HC1", **errors).anova(kind="wald")

    want = table()
    monkeypatch.setattr("gamlite.terms.absorbed.LEAST_ABSORBED", 3)
    assert_allclose(table().loc["g"], want.loc["g"], rtol=1e-6)
    assert "has no test" in repr(table(cluster="g"))
