"""Regression quantiles: R's numbers, the optimum of the linear programme, and each other feature beside them."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import gamlite as gl


def draw(n=500, seed=0):
    rng = np.random.default_rng(seed)
    x, z, g, site = rng.random(n), rng.random(n), rng.choice(list("abc"), n), rng.integers(45, size=n)
    y = np.sin(5 * x) + (g == "b") + 0.5 * rng.normal(size=45)[site] + np.exp(z - 1) * rng.normal(size=n)
    return pd.DataFrame({"x": x, "z": z, "g": g, "site": [f"s{i}" for i in site], "w": 1.0 + np.arange(n) % 3, "y": y})


D, UPPER = draw(), gl.Quantile(0.8)
both = pytest.mark.parametrize("fitter", [gl.glm, gl.gam])


@pytest.mark.parametrize(
    ("case", "formula", "probability", "weights"),
    [("median", "amount ~ ns(x, df=4) + z + u", 0.5, None), ("upper", "y ~ x * z + u", 0.9, "w")],
)
def test_exact_fits_are_quantregs(case, formula, probability, weights, sim, r):
    fit, want = gl.glm(formula, sim, family=gl.Quantile(probability), weights=weights), r("survival")[case]
    assert_allclose(fit.params, want["params"], atol=1e-9)
    # Those of se="nid", widened for the noise in its densities.
    assert (fit.bse / want["bse"]).between(1, 1.3).all()


def test_likelihoods_and_nested_tests_are_quantregs(sim, r):
    small, large = (gl.glm(formula, sim, family=gl.Quantile(0.75)) for formula in ("y ~ x", "y ~ x + z + u"))
    want, table = r("survival")["nested"], gl.anova(small, large)
    assert_allclose([large.llf, large.aic], [want["llf"], want["aic"]], rtol=1e-9)
    assert 0.85 < table["statistic"].iloc[1] / want["statistic"] < 1
    assert table["statistic"].iloc[1] == pytest.approx(large.wald_test("z = 0, u = 0")["statistic"].iloc[0])
    assert gl.anova(large, small)["pvalue"].iloc[1] == pytest.approx(table["pvalue"].iloc[1])


def test_a_nested_test_needs_no_shared_columns():
    large = gl.glm("y ~ x + z", D, family=UPPER)
    table = gl.anova(gl.glm("y ~ I(x + z) + offset(z)", D, family=UPPER), large)
    assert table["statistic"].iloc[1] == pytest.approx(large.wald_test("z = x + 1")["statistic"].iloc[0])


def test_a_smoothed_fit_is_near_qgams(sim, r):
    band = gl.gam("y ~ s(x, k=8) + z", sim, family=gl.Quantile(0.75)).predict_interval()[::25]
    want = r("survival")["qgam"]
    assert (np.abs(band["fit"] - want["fit"]) < 0.6 * np.array(want["se.fit"])).all()
    assert np.median(band["se"] / want["se.fit"]) == pytest.approx(1, abs=0.15)


@pytest.mark.filterwarnings("ignore::gamlite.GamliteWarning")
@pytest.mark.parametrize("seed", range(24))
def test_the_loss_is_the_linear_programmes_least(seed):
    rng = np.random.default_rng(seed)
    n, probability = rng.choice([3, 4, 9, 60]), rng.choice([0.02, 0.25, 0.5, 0.9])
    y = [rng.normal(size=n), rng.integers(3, size=n), rng.standard_cauchy(n) ** 3][seed % 3]
    data = {"x": rng.permutation(n) // (1 + seed % 2), "y": y, "w": rng.integers(1, 4, n) ** 3}
    fit = gl.glm("y ~ x", data, family=gl.Quantile(probability), weights="w")
    costs, matrix = np.r_[0, 0, probability * data["w"], (1 - probability) * data["w"]], fit.model_matrix()
    bounds = [(None, None)] * 2 + [(0, None)] * 2 * n
    want = optimize.linprog(costs, A_eq=np.c_[matrix, np.eye(n), -np.eye(n)], b_eq=y, bounds=bounds).fun
    assert fit.deviance / 2 == pytest.approx(want, rel=1e-8, abs=1e-9)


@pytest.mark.parametrize("probability", [0.01, 0.5])
def test_a_fit_to_many_rows_meets_the_conditions_of_an_optimum(probability):
    data = draw(40_000).assign(rare=np.arange(40_000) % 9000 == 1)
    fit = gl.glm("y ~ ns(x, df=4) + g + rare", data, family=gl.Quantile(probability), weights="w")
    matrix, residuals = fit.model_matrix().to_numpy() * data[["w"]].to_numpy(), fit.resid.to_numpy()
    is_met = np.abs(residuals) < 1e-11
    shares = np.linalg.solve(matrix[is_met].T, matrix[~is_met].T @ ((residuals < 0) - probability)[~is_met])
    assert ((shares > probability - 1) & (shares < probability)).all()


@both
def test_errors_are_the_asymptotic_ones_where_the_spread_differs(fitter, rng):
    n, sds = 40_000, np.array([1, 3])
    fit = fitter("y ~ 0 + g", {"g": ["a", "b"] * (n // 2), "y": rng.normal(0, np.tile(sds, n // 2))}, family=UPPER)
    assert_allclose(fit.bse, sds * np.sqrt(0.16 / (n / 2)) / stats.norm.pdf(stats.norm.ppf(0.8)), rtol=0.12)
    assert (np.abs(fit.params - sds * stats.norm.ppf(0.8)) < 3 * fit.bse).all()


@both
def test_a_rare_level_has_a_wide_error(fitter, rng):
    data = {"g": np.minimum(np.arange(5000) // 3, 20), "y": rng.normal(size=5000)}
    # The median of three normal values has the sd 0.67.
    assert 0.45 < fitter("y ~ 0 + factor(g)", data, family=gl.Quantile(0.5)).bse[:20].median() < 1.35


def test_the_smoothed_loss_has_its_derivatives():
    loss, y, eta = gl.Quantile(0.8, bandwidth=0.4, scale=1.7), np.array([-1.0, 0.1, 0.9]), np.zeros(3)
    here, up, down = (loss.working(y, eta + step, np.array([1.0, 2, 3]), True, True) for step in (0, 1e-6, -1e-6))
    assert_allclose((down.deviance - up.deviance) / 4e-6, here.score, rtol=1e-7)
    # The weights have a floor.
    assert_allclose((down.score - up.score) / 2e-6, here.weight, rtol=0.01)
    assert_allclose((up.weight - down.weight) / 2e-6, here.weight_slope, rtol=0.02)


@both
def test_units_origins_and_outliers_change_nothing(fitter):
    want = fitter("y ~ x + g", D, family=UPPER)
    small = fitter("I(y * 1e-9) ~ x + g", D, family=UPPER, weights=np.full(len(D), 1e4))
    assert_allclose([1e9 * small.params, 1e9 * small.bse], [want.params, want.bse], rtol=0.02)
    assert_allclose(fitter("I(y + 1e7) ~ I(x + 1e6) + g", D, family=UPPER).params[1:], want.params[1:], rtol=1e-3)
    wild = fitter("y ~ x + g", D.assign(y=D.y.mask(D.y == D.y.max(), 1e12)), family=UPPER)
    assert_allclose([wild.params, wild.bse], [want.params, want.bse], atol=0.02 * want.bse.min())


@pytest.mark.parametrize(
    ("fitter", "right"),
    [(gl.glm, "x * g + offset(z)"), (gl.gam, "g + s(x, by=g, k=5) + s(site, bs='re')"), (gl.glm, "x + g + (z | site)")],
)
def test_every_method_works_and_outlasts_the_rows(fitter, right, tmp_path):
    fit = fitter(f"y ~ {right}", D, family=UPPER, weights="w", subset="z > 0.05")
    fit.save(tmp_path / "fit.gamlite")
    loaded = gl.load(tmp_path / "fit.gamlite")
    for ask in (
        lambda f: f.predict_interval(D[:5]),
        lambda f: f.predict_quantiles(D[:5]),
        lambda f: f.partial("x"),
        lambda f: f.means("g"),
        lambda f: f.contrasts("g"),
        lambda f: f.slopes("x", by="g", over="grid"),
        lambda f: f.anova(kind="II"),
        lambda f: f.conf_int(),
        lambda f: [f.aic, f.null_deviance, f.rsquared],
    ):
        assert np.isfinite(np.asarray(ask(fit), float)).all()
        assert_allclose(ask(loaded), ask(fit), rtol=1e-9, atol=1e-12)
    assert str(loaded.summary()) == str(fit.summary()) and "the 0.8 quantile of y" in str(fit.summary())
    assert np.average(fit.resid < 0, weights=D.w[fit.resid.index]) == pytest.approx(0.8, abs=0.04)
    assert all(fit.anova(kind=kind)["pvalue"].min() < 1e-3 for kind in ("sequential", "III"))
    assert gl.anova(fit.update(". ~ . - g - x:g"), fit)["pvalue"].iloc[1] < 1e-3
    assert 0.7 < (fit.robust(cluster=D.site).bse / fit.bse).median() < 2
    assert fit.plot(residuals=True).axes and fit.check().axes
    assert len(fit.plot_centiles("x", [0.2, 0.8]).axes[0].lines) == 2


@both
def test_other_quantiles_are_fits_of_their_own(fitter):
    found = fitter("y ~ x + z", D, family=UPPER).predict_quantiles(D, [0.3, 0.8])
    for probability, column in found.items():
        assert_allclose(column, fitter("y ~ x + z", D, family=gl.Quantile(probability)).fittedvalues, atol=1e-9)
    with pytest.warns(gl.GamliteWarning, match="cross"):
        fitter("y ~ x + z", D, family=UPPER).predict_quantiles({"x": [0.5], "z": [-100]}, [0.1, 0.8])


def test_smoothed_fits_take_parquet_and_dask(tmp_path):
    D.to_parquet(path := tmp_path / "d.parquet", row_group_size=150)
    want = gl.gam("y ~ s(x, k=8) + g + (1 | site)", D, family=UPPER, weights="w")
    for source in (path, dd.from_pandas(D, 3)):
        got = gl.gam(want.formula, source, family=UPPER, weights="w")
        assert_allclose(got.predict_interval(D), want.predict_interval(D), atol=1e-4)
        with pytest.raises(gl.DataError, match=r"in memory.*gam"):
            gl.glm("y ~ x", source, family=UPPER)


def test_cross_validation_scores_the_check_loss():
    table = gl.cross_validate(["y ~ x", "y ~ s(x)"], D, family=UPPER, cv=5)
    assert table.best_index() == "y ~ s(x)"
    assert 1 < table["cv_error"].iloc[0] / (gl.glm("y ~ x", D, family=UPPER).deviance / len(D)) < 1.02


def test_too_few_rows_and_values_are_reported():
    with pytest.warns(gl.GamliteWarning, match="Fewer than 2 rows lie beyond the 0.995 quantile"):
        gl.gam("y ~ x", D, family=gl.Quantile(0.995))
    with pytest.warns(gl.GamliteWarning, match="no standard errors"):
        fit = gl.glm("I(2 * x) ~ x", D, family=UPPER)
    assert fit.params["x"] == pytest.approx(2) and fit.bse.isna().all()


def test_what_has_no_meaning_is_refused():
    fit = gl.glm("y ~ x", D, family=UPPER)
    for ask, message in (
        (lambda: gl.Quantile(90), "between 0 and 1"),
        (lambda: gl.Quantile([0.1, 0.9]), "a fit for each"),
        (lambda: gl.glm("y ~ x", D, family="quantile"), "which quantile"),
        (lambda: gl.glm("y ~ 0", D, family=UPPER), "an intercept or a term"),
        (lambda: gl.gam("y ~ s(x)", D, family=UPPER, criterion="GCV"), "REML or ML"),
        (lambda: fit.simulate(1), "no distribution"),
        (lambda: fit.predict_interval(D, kind="prediction"), "predict_quantiles"),
        (lambda: fit.conf_int(method="profile"), "likelihood"),
        (lambda: fit.influence(), "leverage"),
        (lambda: gl.anova(fit, gl.glm("y ~ x + z", D, family=gl.Quantile(0.5))), "one family"),
    ):
        with pytest.raises(ValueError, match=message):
            ask()
