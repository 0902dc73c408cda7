"""`partial` and `difference`, their bands, and the distribution behind the tests of smooths."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gamlite as gl
from gamlite.inference.chisquared import upper_tail

GRID = np.linspace(0.05, 0.95, 19)


@pytest.mark.parametrize("terms", ["s(x)", "s(x, bs='tp')", "s(log(x))", "x + I(x^2)", "s(x, by=g)", "s(x, by=u)"])
@pytest.mark.parametrize("order", [1, 2])
def test_derivatives_are_slopes(terms, order, sim):
    fit = gl.gam(f"y ~ {terms}", sim)
    below, above = (fit.partial("x", GRID + step, derivative=order - 1)["fit"].to_numpy() for step in (-1e-5, 1e-5))
    assert_allclose(fit.partial("x", GRID, derivative=order)["fit"], (above - below) / 2e-5, rtol=1e-3, atol=1e-3)


def test_the_slope_of_a_line_is_its_coefficient(sim):
    fit = gl.gam("y ~ s(x) + u", sim)
    assert_allclose(fit.partial("u", 0.3, derivative=1).iloc[0], [fit.params.u, fit.bse.u, *fit.conf_int().loc["u"]])


@pytest.mark.parametrize(("wanted", "along"), [("te(x, z)", "x"), ("x", "x"), ("z", "z")])
def test_a_surface_runs_along_the_variable_named(wanted, along, sim):
    fit, points = gl.gam("y ~ te(x, z)", sim), sim[:10]
    slope = fit.partial(wanted, points, derivative=1)
    rise = fit.predict(points.assign(**{along: points[along] + 1e-7})) - fit.predict(points)
    assert slope.index.names[0] == along
    assert_allclose(slope["fit"], rise / 1e-7, atol=1e-4)


def test_a_curve_by_a_number_is_its_coefficient(sim):
    fit = gl.gam("y ~ s(x, by=u)", sim)
    curve = fit.partial("x", GRID)
    assert curve.index.name == "x"
    assert_allclose(curve["fit"], fit.predict({"x": GRID, "u": GRID**0}) - fit.params["Intercept"])
    assert_allclose(fit.partial("x", {"x": GRID, "u": 3 * GRID**0}), 3 * curve)


@pytest.mark.parametrize(("by", "level"), [("g", "b"), ("factor(trials)", 4)])
def test_one_level_by_its_label(by, level, sim):
    fit = gl.gam(f"y ~ s(x, k=5, by={by})", sim)
    one = fit.partial(f"s(x, k=5, by={by})[{level}]", GRID)
    assert_allclose(one[["fit", "se"]], fit.partial(f"s(x, k=5, by={by})", GRID).xs(level, level=1)[["fit", "se"]])


def test_terms_are_found_in_any_spelling(sim):
    fit = gl.gam("y ~ s(x, k=8) + s(site, bs='re')", sim)
    for spelling in ("s(x,k=8)", "s(x)", "x"):
        assert_allclose(fit.partial(spelling), fit.partial("s(x, k=8)"), atol=1e-12)
    assert_allclose(fit.partial("site")[["fit", "se"]].T, [fit.params[-45:], fit.bse[-45:]])
    assert fit.partial("x", [0.5, np.nan])["fit"].isna().tolist() == [False, True]
    with pytest.raises(gl.FormulaError, match="no term 'q'"):
        fit.partial("q")
    with pytest.raises(ValueError, match="random effect"):
        fit.partial("site", simultaneous=True)


def test_response_scale_holds_the_rest_at_their_means(sim):
    fit = gl.gam("hit ~ s(x) + u", sim, family="binomial")
    expected = fit.predict_interval(pd.DataFrame({"x": GRID, "u": sim.u.mean()}))
    assert_allclose(fit.partial("x", GRID, scale="response")[["fit", "se"]], expected[["fit", "se"]])


@pytest.mark.parametrize("terms", ["g + s(x, by=g)", "g * ns(x, 3)", "g * x + s(z)"])
def test_difference_is_that_of_the_predictions(terms, sim):
    fit = gl.gam(f"y ~ {terms}", sim)
    first, second = (fit.model_matrix(pd.DataFrame({"x": GRID, "z": 0.5, "g": level})) for level in "ba")
    rows, found = (first - second).to_numpy(), fit.difference("x", "b", "a", GRID)
    assert_allclose(found["fit"], rows @ fit.params)
    assert_allclose(found["se"] ** 2, np.diag(rows @ fit.cov_params().to_numpy() @ rows.T))


def test_the_simultaneous_band_of_a_parabola_is_at_most_scheffes(sim):
    band = gl.lm("y ~ poly(x, 2)", sim).partial("x", simultaneous=True)
    assert_allclose((band["upper"] - band["fit"]) / band["se"], np.sqrt(2 * stats.f.ppf(0.95, 2, 397)), rtol=0.02)


def test_the_band_of_a_clear_curve_is_the_bayesian_one(sim):
    fit = gl.gam("y ~ s(x)", sim)
    band = fit.partial("x")
    assert_allclose(band["upper"] - band["fit"], stats.t.ppf(0.975, fit.df_resid) * band["se"], rtol=0.02)


def test_bands_cover_a_curve_that_is_often_smoothed_to_a_line(rng):
    pointwise, whole = [], []
    for _ in range(100):
        x = rng.uniform(size=300)
        fit = gl.gam("y ~ s(x)", {"x": x, "y": 1.5 * (x - 0.5) ** 2 + rng.normal(size=300)})
        truth = 1.5 * ((GRID - 0.5) ** 2 - np.mean((x - 0.5) ** 2))
        narrow, wide = (fit.partial("x", GRID, simultaneous=choice) for choice in (False, True))
        pointwise.append(np.mean((narrow["lower"] <= truth) & (truth <= narrow["upper"])))
        whole.append(np.all((wide["lower"] <= truth) & (truth <= wide["upper"])))
    assert min(np.mean(pointwise), np.mean(whole)) >= 0.92


@pytest.mark.parametrize("count", [1, 3, 500, 20_000])
@pytest.mark.parametrize("pvalue", [0.999, 0.5, 0.01, 1e-12])
def test_weighted_chi_squared_tail(count, pvalue):
    weights = np.full(count, 2.5)
    assert_allclose(upper_tail(2.5 * stats.chi2.isf(pvalue, count), weights), pvalue, rtol=1e-6)
    statistic = count * stats.f.isf(pvalue, count, 30)
    assert_allclose(upper_tail(2.5 * statistic, weights, 30), stats.f.sf(statistic / count, count, 30), rtol=1e-6)


def test_far_below_many_weights_the_tail_is_one():
    assert upper_tail(3.0, np.append(1, np.full(1000, 0.01))) == 1


def test_unequal_weights_tail():
    """Two pairs of equal weights make a sum of two exponentials."""
    assert_allclose(upper_tail(20, np.array([3.0, 3, 1, 1])), 1.5 * np.exp(-20 / 6) - 0.5 * np.exp(-10), rtol=1e-8)


def test_binary_bands_for_the_mean_widen_only_for_a_straightened_curve(rng):
    x = rng.uniform(size=2000)
    for eta, is_straight in ((2 * np.sin(5 * x), False), (x - 0.5, True)):
        # Outcomes that follow the truth as closely as they can.
        y = np.diff(np.floor(np.cumsum(1 / (1 + np.exp(-eta[x.argsort()])))), prepend=0)
        band = gl.gam("y ~ s(x)", {"x": np.sort(x), "y": y}, family="binomial").predict_interval(scale="link")
        widest = ((band["upper"] - band["fit"]) / band["se"]).max()
        assert widest > 2.2 if is_straight else widest == pytest.approx(1.959964)


def test_a_tensor_in_binary_data_is_tested_on_a_df_for_each_margin(sim):
    # Each row comes at every z, so that there is no interaction to find.
    rows = pd.concat([sim.assign(z=z) for z in (-2, -1, 0, 1, 2)])
    small, large = (gl.gam(f"hit ~ s(x, k=6){more}", rows, family="binomial") for more in ("", " + ti(x, z)"))
    assert large.edf.iloc[-1] < 1.2
    assert gl.anova(small, large)["df"].iloc[1] == 2
    assert gl.anova(large, small)["df"].iloc[1] == -2


@pytest.mark.parametrize("order", [1, 2])
def test_derivatives_do_not_depend_on_the_origin(order):
    t = np.linspace(0, 3.3, 200)
    data = pd.DataFrame({"far": t + 1.7e9, "y": np.sin(t)}).assign(near=lambda rows: rows.far - 1.7e9)
    near, far = (gl.lm(f"y ~ ns({x}, df=4)", data).partial(x, data[x], derivative=order) for x in ("near", "far"))
    assert_allclose(far["fit"], near["fit"], atol=1e-4)


@pytest.mark.parametrize(
    ("term", "slope", "curvature"),
    [
        ("log1p(x)", lambda x: 1 / (1 + x), lambda x: -((1 + x) ** -2)),
        ("sqrt(x + 0.5)", lambda x: (x + 0.5) ** -0.5 / 2, lambda x: -((x + 0.5) ** -1.5) / 4),
        ("I(x^2)", lambda x: 2 * x, lambda x: 2 + 0 * x),
    ],
)
def test_derivatives_follow_a_transform_that_bends_sharply(term, slope, curvature):
    x, at = np.linspace(0, 1e6, 50), np.array([0, 1, 10, 1e3, 1e6])
    fit = gl.lm(f"y ~ {term}", {"x": x, "y": np.cos(np.arange(50))})
    for order, exact in ((1, slope), (2, curvature)):
        assert_allclose(fit.partial("x", at, derivative=order)["fit"] / fit.params.iloc[1], exact(at), 1e-5, 1e-12)


def test_a_difference_averages_over_what_else_differs(sim, rng):
    rows = sim.assign(year=rng.integers(2000, 2021, len(sim)))
    fit = gl.gam("y ~ g * year + s(x, by=g, k=8)", rows)
    first, second = (fit.predict(rows.assign(g=level, x=0.5)).mean() for level in "ba")
    assert_allclose(fit.difference("x", "b", "a", [0.5])["fit"], first - second)


@pytest.mark.filterwarnings("ignore:Aliased")
def test_a_mean_over_an_empty_cell_is_unknown(sim):
    fit = gl.lm("y ~ g * h", sim[(sim.g != "c") | (sim.h != "yes")])
    with pytest.warns(gl.GamliteWarning, match="empty cell"):
        assert fit.partial("g", scale="response")["fit"].isna().tolist() == [False, False, True]


def test_a_constrained_curve_that_ends_flat(rng):
    for _ in range(20):
        x = rng.random(200)
        fit = gl.gam("y ~ s(x, k=10, constraint='increasing')", {"x": x, "y": -2 * x + rng.normal(0, 0.3, 200)})
        assert np.isfinite(fit.partial("x", simultaneous=True)).all(axis=None)
        assert np.isfinite(fit.bse).all() and not (fit.summary().smooths["pvalue"] < 0.05).any()
