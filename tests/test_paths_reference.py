"""Paths against glmnet, leaps, lars, pls and glm."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gamlite as gl

FAMILIES = ["gaussian", "binomial", "poisson"]
RESPONSES = {"gaussian": "log(Salary)", "binomial": "I(Salary > 400)", "poisson": "count"}
WIDE = "(AtBat + Hits + HmRun + Runs + RBI + Walks + Years + CHits + PutOuts + Errors)^2"
LAM = [0.2, 0.05, 0.01, 0.002]


@pytest.fixture
def d(hitters):
    rows = np.arange(len(hitters))
    return hitters.assign(w=1 + rows % 4, o=rows % 7 / 10, count=(hitters.Salary / 100).round(), fold=rows % 5)


@pytest.fixture
def columns(hitters):
    return list(hitters.columns.drop("Salary"))


def assert_same_steps(path, want):
    """Coefficients are compared by their effect on the linear predictor."""
    sizes = np.sqrt(np.square(path.at(path.table.index[0]).model_matrix()).mean()).to_numpy()
    assert_allclose(path.coefs * sizes, want * sizes, atol=2e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_lasso_with_weights_offset_and_folds(r, d, columns, family):
    want, formula = r("paths")[family], f"{RESPONSES[family]} ~ {' + '.join(columns)} + offset(o)"
    path = gl.lasso(formula, d, family=family, weights="w", lam=LAM, cv=d.fold)
    assert_same_steps(path, want["coefs"])
    for name in ("deviance", "cv_error", "cv_se"):
        assert_allclose(path.table[name], want[name], rtol=1e-4)
    assert_allclose(gl.lasso(formula, d, family=family, weights="w", cv=None).table.index, want["grid"], rtol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_lasso_options(r, d, columns, family):
    want, left = r("paths")[family], RESPONSES[family]
    formula, common = f"{left} ~ {' + '.join(columns)}", {"family": family, "lam": LAM, "cv": None}
    assert_same_steps(gl.lasso(formula, d, standardize=False, **common), want["raw"])
    assert_same_steps(gl.lasso(formula, d, unpenalized=["Years"], **common), want["unpenalized"])
    assert_same_steps(gl.lasso(f"{left} ~ 0 + {' + '.join(columns[:13])}", d, **common), want["no_intercept"])


@pytest.mark.parametrize("family", FAMILIES)
def test_lasso_with_more_columns_than_rows(r, d, family):
    want, formula = r("paths")[family], f"{RESPONSES[family]} ~ {WIDE}"
    assert_same_steps(gl.lasso(formula, d[:30], family=family, lam=LAM[:3], cv=None), want["wide"])
    assert_allclose(gl.lasso(formula, d[:30], family=family, cv=None).table.index, want["wide_grid"], rtol=1e-6)


@pytest.mark.parametrize("family", FAMILIES[1:])
def test_ridge_and_elastic_net(r, d, columns, family):
    want, formula = r("paths")[family], f"{RESPONSES[family]} ~ {' + '.join(columns)}"
    common = {"family": family, "weights": "w", "lam": LAM, "cv": None}
    assert_same_steps(gl.ridge(formula, d, **common), want["ridge"])
    assert_same_steps(gl.elastic_net(formula, d, l1_ratio=0.3, **common), want["net"])


def test_the_default_ridge_grid_gives_the_fits_of_glmnet(r, hitters):
    want, table = r("paths")["ridge"], gl.ridge("Salary ~ .", hitters, cv=None).table
    assert_allclose(table.index * hitters.Salary.std(ddof=0), want["grid"], rtol=1e-9)
    # glmnet's first fit is at an infinite penalty, whatever its label.
    assert_allclose(table["deviance"].iloc[1:], want["deviance"][1:], rtol=1e-7)


@pytest.mark.parametrize("way", ["exhaustive", "forward", "backward"])
def test_weighted_subsets(r, d, columns, way):
    function, options = (gl.best_subset, {}) if way == "exhaustive" else (gl.stepwise, {"direction": way})
    table = function(f"log(Salary) ~ {' + '.join(columns)} + offset(o)", d, weights="w", cv=None, **options).table
    for ours, theirs in {"deviance": "rss", "cp": "cp", "rsquared_adj": "adjr2"}.items():
        assert_allclose(table.loc[1:, ours], r("paths")[way][theirs], rtol=1e-8)


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("family", FAMILIES)
def test_stepwise_by_term(r, d, family, direction):
    formula = f"{RESPONSES[family]} ~ Hits * Division + ns(Years, 3) + League + Walks + cut(Errors, 3) + offset(o)"
    table = gl.stepwise(formula, d, family=family, direction=direction, weights="w", cv=None).table
    for name, want in r("paths")[family][direction].items():
        assert_allclose(table[name], want, rtol=1e-8)


@pytest.mark.parametrize("kind", ["lar", "lasso"])
def test_least_angle(r, d, hitters, kind):
    want, path = r("paths")[kind], gl.lars("log(Salary) ~ .", hitters, lasso=kind == "lasso", cv=None)
    assert_allclose(path.coefs.iloc[:, 1:], want["coefs"], rtol=1e-6, atol=1e-12)
    assert_allclose(path.table[["cp", "df"]].T, [want["cp"], want["df"]], rtol=1e-7)
    assert_allclose(path.table["lam"], [*want["lam"], 0], rtol=1e-7)
    wide = gl.lars(f"log(Salary) ~ {WIDE}", d[:30], lasso=kind == "lasso", cv=None)
    assert_allclose(wide.table["deviance"], want["wide_rss"], rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize(("function", "method"), [(gl.pcr, "svdpc"), (gl.pls, "kernelpls")])
def test_components(r, d, hitters, function, method):
    want, path = r("paths")[method], function("log(Salary) ~ .", hitters, max_components=5, cv=None)
    signs = np.sign(path.loadings.iloc[0] / want["loadings"][0]) if function is gl.pcr else 1
    assert_allclose(path.loadings * signs, want["loadings"], atol=1e-8)
    assert_allclose(path.scores[:4] * signs, want["scores"], atol=1e-8)
    assert_allclose(path.transform(hitters[:4]), path.scores[:4])
    wide = function(f"log(Salary) ~ {WIDE}", d[:30], max_components=5, standardize=False, cv=d.fold[:30]).table
    assert_allclose(wide.loc[1:, "cv_error"] * 30, want["wide_press"], rtol=1e-7)
    assert_allclose(wide.loc[1:, "x_variance"], want["wide_variance"], rtol=1e-9)
