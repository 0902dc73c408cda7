import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import gamlite as gl
from gamlite.sklearn import GAMClassifier, GAMRegressor


@pytest.fixture
def d(rng):
    x, g = rng.uniform(size=300), rng.choice(list("abc"), 300)
    y = np.sin(6 * x) + (g == "b") + rng.normal(0, 0.6, 300)
    return pd.DataFrame({"x": x, "g": g, "y": y, "w": rng.uniform(0.5, 2, 300)}, index=rng.permutation(300))


@pytest.mark.filterwarnings("ignore::gamlite.GamliteWarning")
@parametrize_with_checks([GAMRegressor(), GAMClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_regressor_is_gam(d):
    wanted = gl.gam("y ~ s(x) + g", d, weights="w").fittedvalues
    for X in (d[["x", "g"]], pl.from_pandas(d[["x", "g"]])):
        assert_allclose(GAMRegressor().fit(X, d.y, sample_weight=d.w).predict(X), wanted)
    counts = np.exp(d.y).round()
    fit = GAMRegressor("ns(x0, knots=k)", "poisson", env={"k": [0.3, 0.6]}).fit(d[["x"]].to_numpy(), counts).fit_
    assert_allclose(fit.params, gl.glm("y ~ ns(x, knots=[0.3, 0.6])", d.assign(y=counts), family="poisson").params)


def test_default_terms(d):
    X = pd.DataFrame({"y": d.x, "two words": d.w, "flag": (d.w > 1) * 1, "same": 3, "g": d.g})
    assert GAMRegressor().fit(X, d.y).fit_.formula == "y_ ~ s(y) + s(`two words`) + flag + g"


def test_rows_are_matched_by_position(d):
    plain = GAMRegressor("x").fit(d, d.y.to_numpy(), d.w.to_numpy())
    labelled = GAMRegressor("x").fit(d, d.y.reset_index(drop=True), d.w.reset_index(drop=True))
    assert_allclose(plain.predict(d), labelled.predict(d))


def test_classifier_is_a_logistic_gam(d):
    labels = np.where(d.y > 0.3, "up", "down")
    model = GAMClassifier("s(x) + g").fit(d, labels)
    wanted = gl.gam("I(y > 0.3) ~ s(x) + g", d, family="binomial").fittedvalues
    assert_allclose(model.predict_proba(d), np.column_stack([1 - wanted, wanted]), atol=1e-4)
    assert (model.predict(d) == np.where(wanted > 0.5, "up", "down")).all()


def test_three_classes_with_fractional_weights(d):
    labels = pd.qcut(d.y, 3, labels=["low", "mid", "high"])
    model = GAMClassifier("x + g").fit(d, labels, sample_weight=d.w)
    each = [gl.glm("y ~ x + g", d.assign(y=labels == c), family="quasibinomial", weights="w") for c in model.classes_]
    shares = np.column_stack([fit.fittedvalues for fit in each])
    assert_allclose(model.predict_proba(d), shares / shares.sum(axis=1, keepdims=True), rtol=1e-6)


def test_grid_search_over_a_pipeline(d):
    search = GridSearchCV(make_pipeline(StandardScaler(), GAMRegressor()), {"gamregressor__formula": ["x0", "s(x0)"]})
    search.fit(d[["x"]], d.y, gamregressor__sample_weight=d.w)
    assert search.best_params_ == {"gamregressor__formula": "s(x0)"}
    assert_allclose(search.predict(d[["x"]]), gl.gam("y ~ s(x)", d, weights="w").fittedvalues, atol=1e-4)


def test_refusals(d):
    gaps = d.assign(w=np.nan)
    model = GAMRegressor("x").fit(gaps, d.y)
    with pytest.raises(gl.DataError, match="NaN in 'w'"):
        GAMRegressor("x + w").fit(gaps, d.y)
    with pytest.raises(gl.DataError, match="NaN in 'x'"):
        model.predict(d.assign(x=np.nan))
    with pytest.raises(gl.FormulaError, match="right side"):
        GAMRegressor("y ~ x").fit(d, d.y)
