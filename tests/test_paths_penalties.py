"""The group lasso, shares of the penalty, bounds, several responses and held-out predictions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import RepeatedKFold, TimeSeriesSplit

import gamlite as gl

FAMILIES = ["gaussian", "binomial", "poisson"]
LAM = [0.05, 0.02, 0.005, 0.001]
SHARES = {"Hits": 4, "Years": 0.25}
SEVERAL = "cbind(Runs, RBI, HmRun) ~ AtBat + Hits + Walks + Years + CHits + CHmRun + Division"


@pytest.fixture
def d(hitters):
    rows = np.arange(len(hitters))
    return hitters.assign(w=1 + rows % 4, fold=rows % 5)


def assert_same_steps(path, want):
    """Coefficients are compared by their effect on the linear predictor."""
    sizes = np.sqrt(np.square(path.at(path.table.index[0]).model_matrix()).mean()).to_numpy()
    assert_allclose(path.coefs * sizes, want * sizes, atol=2e-5, rtol=2e-5)
    assert ((path.coefs == 0) == (np.array(want) == 0)).all(axis=None)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_group_lasso_is_grpregs(r, wage, family):
    want, wage = r("penalties")[f"group_{family}"], wage[:600]
    response = {"gaussian": "logwage", "binomial": "I(wage > 110)", "poisson": "round(wage / 50)"}[family]
    formula = f"{response} ~ ns(age, 4) + education + jobclass + year + health:age"
    common = {"unit": "term", "family": family, "cv": None}
    assert_same_steps(gl.lasso(formula, wage, lam=LAM, **common), want["lasso"])
    if "net" in want:
        l1, l2 = 0.6, 0.4 / (4 if family == "binomial" else 1)
        net = gl.elastic_net(formula, wage, lam=np.multiply(LAM, l1 + l2), l1_ratio=l1 / (l1 + l2), **common)
        assert_same_steps(net, want["net"])
    shares = {"education": 3, "year": 0.5}
    assert_same_steps(gl.lasso(formula, wage, lam=LAM, penalties=shares, **common), want["shares"])
    table = gl.lasso(formula, wage, **common).table
    assert table.index[0] == pytest.approx(want["first"], rel=2e-5)
    assert table["nonzero"].iloc[0] == 0 < table["nonzero"].iloc[1]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("n", "standardize"), [(30, True), (30, False), (300, True)])
def test_the_group_lasso_is_optimal_among_correlated_terms(rng, family, n, standardize):
    x = rng.normal(size=(n, 1)) + 0.02 * rng.normal(size=(n, 12))
    data = pd.DataFrame(x).add_prefix("x").assign(w=rng.uniform(1, 3, n), o=rng.normal(0, 0.1, n))
    data["y"] = rng.poisson(np.exp(np.sin(x[:, 0]))).clip(0, 1 if family == "binomial" else None)
    data["w"] = data.w.round()
    terms = [f"bs(x{i}, df={3 + i % 3})" for i in range(11)] + ["cbind(x11, I(2 * x11))"]
    formula = f"y ~ offset(o) + {' + '.join(terms)}"
    path = gl.lasso(formula, data, weights="w", family=family, unit="term", standardize=standardize, cv=None)
    assert path.table["df"].max() <= n
    w = data.w.to_numpy() / data.w.sum()
    for lam in path.table.index[[5, 30, -1]]:
        fit = path.at(lam)
        for term in terms:
            own = [name for name in fit.params.index if name.startswith(term)]
            columns, b = fit.model_matrix()[own].to_numpy(), fit.params[own].to_numpy()
            centred = (columns - w @ columns) * np.sqrt(w)[:, None]
            rank = np.linalg.matrix_rank(centred)
            if standardize:
                basis = np.linalg.svd(centred, full_matrices=False)[0][:, :rank]
                centred, b = basis, basis.T @ centred @ b
            score = centred.T @ (np.sqrt(w) * fit.resid.to_numpy()) / (lam * np.sqrt(rank))
            if b.any():
                assert_allclose(score, b / np.linalg.norm(b), atol=2e-3)
            else:
                assert np.linalg.norm(score) <= 1 + 2e-3


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_groups_of_one_column_are_the_lasso(d, family):
    formula = "Runs ~ Hits + AtBat + Walks + CHits + CAtBat + Division"
    paths = [gl.lasso(formula, d, family=family, unit=unit, unpenalized="Walks") for unit in ("column", "term")]
    assert_allclose(paths[0].table, paths[1].table, rtol=1e-5)


def test_a_poisson_group_elastic_net_of_single_columns_is_the_plain_one(d):
    formula, common = "Runs ~ Hits + AtBat + Walks + Division", {"family": "poisson", "lam": [5, 1, 0.1], "cv": None}
    assert_same_steps(gl.elastic_net(formula, d, unit="term", **common), gl.elastic_net(formula, d, **common).coefs)


def test_the_coding_of_a_term_does_not_matter(wage):
    codings = ["poly(age, 3) + education", "cbind(age, I(age^2), I(age^3)) + C(education, Helmert)"]
    first, second = (gl.lasso(f"wage ~ {terms} + race", wage, unit="term") for terms in codings)
    assert_allclose(first.table, second.table, rtol=1e-6)
    assert first.table["df"].iloc[-1] == pytest.approx(11, abs=0.3)


@pytest.mark.parametrize("family", FAMILIES)
def test_shares_bounds_and_held_out_predictions_are_glmnets(r, d, family):
    want = r("penalties")[family]
    response = {"gaussian": "log(Salary)", "binomial": "I(Salary > 400)", "poisson": "round(Salary / 100)"}[family]
    formula, common = f"{response} ~ . - w - fold", {"family": family, "weights": "w", "lam": LAM}
    assert_same_steps(gl.lasso(formula, d, penalties=SHARES, cv=None, **common), want["shares"])
    assert_same_steps(gl.lasso(formula, d, nonnegative=True, cv=None, **common), want["nonnegative"])
    path = gl.lasso(f"{formula} + offset(w / 10)", d, cv=d.fold, **common)
    assert_allclose(path.held_out(scale="link")[:10], want["held_out"], atol=1e-5)
    if family != "gaussian":
        net = gl.elastic_net(formula, d, penalties=SHARES, nonnegative=True, l1_ratio=0.3, cv=None, **common)
        assert_same_steps(net, want["net"])
        assert_same_steps(gl.ridge(formula, d, penalties=SHARES, cv=None, **common), want["ridge"])


@pytest.mark.parametrize("n", [15, 200])
def test_nonnegative_ridge_is_bounded_least_squares(rng, n):
    from scipy.optimize import nnls

    x, y = rng.normal(size=(n, 40)), rng.normal(size=n)
    data = pd.DataFrame(x).add_prefix("x").assign(y=y)
    path = gl.ridge("y ~ 0 + .", data, nonnegative=True, standardize=False, penalties={"x0": 3}, lam=[0.1], cv=None)
    rows = np.vstack([x, np.diag(np.sqrt(0.1 * n * np.r_[3, np.ones(39)]))])
    assert_allclose(path.coefs.iloc[0], nnls(rows, np.r_[y, np.zeros(40)])[0], atol=1e-9)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"penalties": {"Hit": 2}}, "'Hit', which is not a term"),
        ({"penalties": {"Hits": -1}}, "zero or more"),
        ({"penalties": [1, 2]}, "must be a dict"),
        ({"penalties": {"Hits": 2}, "unpenalized": "Hits"}, "two shares"),
        ({"penalties": {"Hits": 0, "Years": 0}}, "nothing to shrink"),
        ({"unit": "term", "nonnegative": True}, "does not go with"),
    ],
)
def test_penalties_without_meaning_are_refused(d, arguments, words):
    with pytest.raises(ValueError, match=words):
        gl.lasso("Salary ~ Hits + Years", d, **arguments)


@pytest.mark.parametrize(("function", "name"), [(gl.pls, "plsr"), (gl.pcr, "pcr")])
def test_several_responses_are_those_of_pls(r, d, function, name):
    want, path = r("penalties")[name], function(SEVERAL, d, max_components=5, cv=d.fold)
    assert_allclose(path.at(3).predict(d[:5]), want["predicted"], rtol=1e-8)
    assert_allclose(path.held_out(3)[:5], want["held_out"], rtol=1e-8)
    assert_allclose(path.held_out()["RBI"][3], path.held_out(3)["RBI"])
    assert_allclose(path.table.filter(like="cv_error[")[1:] * len(d), want["press"], rtol=1e-8)
    assert_allclose(path.table["cv_error"][1:] * len(d), np.sum(want["press"], axis=1), rtol=1e-8)
    assert_allclose(path.scores[:5].abs(), np.abs(want["scores"]), rtol=1e-7)
    assert_allclose(path.table["x_variance"][1:], want["x_variance"], rtol=1e-8)


def test_a_fit_of_several_responses(d, tmp_path):
    d.to_parquet(tmp_path / "d.parquet")
    path = gl.pls(SEVERAL + " + offset(fold)", tmp_path / "d.parquet", weights="w")
    fit, full = path.at(7), gl.lm("RBI ~" + SEVERAL.partition("~")[2] + " + offset(fold)", d, weights="w")
    assert_allclose(fit.params["RBI"], full.params)
    assert_allclose(path.coefs["RBI"].loc[7], full.params)
    assert_allclose(fit.resid["RBI"], full.resid, atol=1e-8)
    assert fit.rsquared["RBI"] == pytest.approx(full.rsquared)
    assert "Runs and RBI and HmRun" in str(fit.summary()) and "cv_error[RBI]" in str(path.summary())
    fit.save(tmp_path / "fit.gamlite")
    for copy in (gl.load(tmp_path / "fit.gamlite"), pickle.loads(pickle.dumps(fit)), fit.update(". ~ .", d)):
        assert_allclose(copy.predict(d), fit.fittedvalues)
    assert len(fit.plot().axes) == 1 and len(path.plot().axes) == 2
    with pytest.raises(AttributeError, match="several responses"):
        fit.partial("Hits")


def test_held_out_predictions_follow_the_folds(d):
    formula = "Salary ~ Hits + Years + Division"
    first = gl.lasso(formula, d[d.fold != 0], lam=7.5, cv=None).at(7.5).predict(d[d.fold == 0])
    assert_allclose(gl.lasso(formula, d, cv=d.fold).held_out(7.5)[d.fold == 0], first)
    assert gl.stepwise(formula, d, cv=TimeSeriesSplit(2, test_size=50)).held_out(2).count() == 100
    repeated = gl.lars(formula, d, cv=RepeatedKFold(n_splits=4, n_repeats=2, random_state=0)).held_out(0)
    assert_allclose(repeated, d.Salary.mean(), rtol=0.1)
    with pytest.raises(ValueError, match="cv=None"):
        gl.pcr(formula, d, cv=None).held_out()


def test_wide_fits_are_shown_briefly(rng):
    data = pd.DataFrame(rng.normal(size=(80, 120))).add_prefix("x").assign(y=lambda d: 3 * d.x7 + d.x119 / 100)
    fit = gl.lasso("y ~ .", data, cv=None).at(1)
    assert "2 of 121" in str(fit.summary()) and "x8 " not in str(fit.summary())
    assert fit.plot().axes[0].lines[-1].get_xydata().tolist() == [[7, fit.params["x7"]]]
    assert len(gl.ridge("y ~ .", data, cv=3).plot().axes[0].lines[-1].get_xdata()) == 120


def test_a_small_subset_of_many_columns_is_searched(rng):
    data = pd.DataFrame(rng.normal(size=(200, 66))).add_prefix("x")
    data["y"] = data.iloc[:, 10:15].sum(axis=1) + rng.normal(0, 0.1, 200)
    assert gl.best_subset("y ~ .", data, max_size=5).selected[5] == ("x10", "x11", "x12", "x13", "x14")
