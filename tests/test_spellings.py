"""R's spellings against R (reference/spellings.R), and against their definitions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gamlite as gl

ANSWERS = json.loads((Path(__file__).parent / "reference" / "spellings.json").read_text())


@pytest.mark.parametrize("name", ANSWERS["smooths"])
def test_smooths_equal_mgcv(name, sim):
    case = ANSWERS["smooths"][name]
    criterion = "REML" if case["gamma"] == 1 else "GCV"
    fit = gl.gam(case["formula"], sim, family=case["family"], criterion=criterion, gamma=case["gamma"])
    band = fit.predict_interval(sim.iloc[::40], scale="link")
    assert fit.converged
    assert_allclose((band["fit"] - case["eta"]) / case["se"], 0, atol=0.003)
    assert_allclose(band["se"], case["se"], rtol=0.003)
    assert_allclose([fit.edf.sum(), fit.params.iloc[0]], [case["edf"], case["intercept"]], atol=0.01)


@pytest.mark.parametrize("formula", ANSWERS["linear"])
def test_factors_equal_r(formula, sim):
    assert_allclose(gl.lm(formula, sim).params, ANSWERS["linear"][formula], atol=1e-9)


def test_fewer_contrasts_of_an_ordered_column_are_polynomial_and_are_saved(sim, tmp_path):
    fit = gl.lm("y ~ C(g, , 1) * x", sim.astype({"g": pd.CategoricalDtype(ordered=True)}))
    assert_allclose(fit.params, ANSWERS["linear"]["y ~ C(ordered(g), , 1) * x"], atol=1e-9)
    fit.save(tmp_path / "fit.gamlite")
    assert_allclose(gl.load(tmp_path / "fit.gamlite").predict(sim), fit.fittedvalues)
    assert fit.anova(kind="III")["df"].tolist()[:3] == [1, 1, 1]


def test_fewer_contrasts_hold_for_a_factor_of_many_levels(rng):
    data = {"g": np.arange(6000) % 2000, "y": rng.normal(size=6000)}
    assert_allclose(gl.lm("y ~ C(g, , 1)", data).params, gl.lm("y ~ I(g == 1)", data).params)


def test_levels_that_fewer_contrasts_pool_have_no_one_reference(sim):
    assert "reference" not in str(gl.table(gl.lm("y ~ C(g, , 1)", sim)))


def assert_estimates(fit, want):
    assert_allclose([fit.params, fit.bse], [want["params"], want["bse"]], rtol=1e-4)


@pytest.mark.parametrize(("response", "family"), [("count", "poisson"), ("amount", "gamma")])
def test_a_power_link_equals_r(sim, response, family):
    assert_estimates(gl.glm(f"{response} ~ x + g", sim, family=family, link="power(1/3)"), ANSWERS["powers"][family])


def test_a_smooth_with_a_power_link_equals_mgcv_and_is_saved(sim, tmp_path):
    gl.gam("claim ~ s(x, k=10)", sim, family=gl.Tweedie(power=1.5), link="power(0.1)").save(tmp_path / "fit.gamlite")
    assert_allclose(gl.load(tmp_path / "fit.gamlite").predict(sim.iloc[::40]), ANSWERS["powers"]["smooth"], rtol=1e-3)


def test_powers_have_their_usual_names_and_limits(sim):
    assert [gl.Tweedie(link=f"power({power})").link for power in (0, "1/2", 1)] == ["log", "sqrt", "identity"]
    for family, link in [("binomial", "power(0.3)"), ("poisson", "power(-1)"), ("poisson", "power(1/0)")]:
        with pytest.raises(ValueError, match="is not one of"):
            gl.glm("hit ~ x", sim, family=family, link=link)


def test_the_first_order_compartment_model_equals_r():
    fit = gl.nls("level ~ SSfol(dose, time, lKe, lKa, lCl)", ANSWERS["curves"]["doses"])
    assert_estimates(fit, ANSWERS["curves"]["first_order"])


def test_without_starts_the_unknown_names_start_at_one(sim):
    with pytest.warns(UserWarning, match="taken to be a, b, and each"):
        fit = gl.nls("amount ~ a * exp(b * x * one)", sim, env={"one": 1})
    assert_estimates(fit, ANSWERS["curves"]["no_start"])
    assert_allclose(fit.update(". ~ .").params, fit.params)


def test_a_curve_without_a_response_is_fitted_to_zeros(sim):
    with pytest.raises(gl.FormulaError, match="column of zeros"):
        gl.nls("~ amount - a * exp(b * x)", sim, start={"a": 1, "b": 1})
    fit = gl.nls("zero ~ amount - a * exp(b * x)", sim.assign(zero=0), start={"a": 1, "b": 1})
    assert_estimates(fit, ANSWERS["curves"]["no_start"])


def test_rcs_has_harrells_columns(sim):
    x, t = np.linspace(-0.5, 1.5, 41), np.quantile(sim.x, [0.05, 0.275, 0.5, 0.725, 0.95])
    cubes = np.maximum(x[:, None] - t, 0) ** 3
    want = cubes[:, :3] - (cubes[:, [3]] * (t[4] - t[:3]) - cubes[:, [4]] * (t[3] - t[:3])) / (t[4] - t[3])
    for term in ("rcs(x)", "rcs(x, 5)", "rcs(x, t)"):
        got = gl.lm(f"y ~ 0 + {term}", sim, env={"t": t}).model_matrix({"x": x})
        assert_allclose(got, np.column_stack([x, want / (t[4] - t[0]) ** 2]), atol=1e-12)


def test_rcs_of_few_rows_ends_at_the_fifth_values(sim):
    few = sim.head(40)
    knots = [np.sort(few.x)[4], few.x.median(), np.sort(few.x)[-5]]
    assert_allclose(gl.lm("y ~ rcs(x, 3)", few).params, gl.lm("y ~ rcs(x, knots)", few, env={"knots": knots}).params)


def test_splines_of_degree_zero_are_steps(sim):
    fit = gl.lm("y ~ bs(hour, knots=c(6, 18), degree=0)", sim)
    means = sim.y.groupby(np.searchsorted([6, 18], sim.hour, side="right")).mean()
    assert_allclose(fit.predict({"hour": [-1, 5.9, 6, 18, 23, 30]}), means[[0, 0, 1, 2, 2, 2]])


def test_an_adaptive_smooth_follows_a_spike_and_stays_flat_beside_it():
    x = np.linspace(0, 1, 600)
    truth = np.exp(-(((x - 0.3) / 0.025) ** 2))
    data = {"x": x, "y": truth + np.random.default_rng(0).normal(0, 0.1, 600)}
    adaptive, plain = (np.std(gl.gam(f"y ~ s(x, bs='{bs}', k=80)", data).fittedvalues - truth) for bs in ("ad", "ps"))
    assert adaptive < 0.8 * plain


@pytest.mark.parametrize("bs", ["cs", "ts"])
def test_a_shrinkage_smooth_of_noise_vanishes(sim, bs):
    # Some draws keep a chance slope, in mgcv too. This one keeps none there.
    noise = np.random.default_rng(2).random(len(sim))
    assert gl.gam(f"y ~ s(x, k=8) + s(noise, bs='{bs}')", sim.assign(noise=noise)).edf.iloc[-1] < 0.01


@pytest.mark.parametrize(
    "right",
    [
        "s(x, bs='cs') + s(z, u, bs='ts', k=12) + s(hour, bs='cp', period=24)",
        "s(x, bs='ad', k=15, m=3, by=h) + h + s(z, bs='bs', pc=0.5)",
        "te(x, z, hour, d=c(2, 1), k=c(6, 4), sp=1) + rcs(u, 4) + ordered(g)",
        "s(x, z, bs='ds', k=9) + s(u, bs='gp', k=5, by=h) + s(I(90 * z), I(15 * hour), bs='sos', k=8)",
        "h + t2(x, z, k=4, by=h) + t2(u, hour, bs=c('cr', 'cc'), k=4, full=TRUE)",
        "interaction(g, hour > 12) + s(x, k=5, by=interaction(g, hour > 12), id=1) + bs(z, df=3, degree=0)",
    ],
)
def test_new_terms_are_whole_terms(sim, tmp_path, right):
    sim.to_parquet(tmp_path / "rows.parquet", row_group_size=90)
    fit = gl.gam(f"y ~ {right}", sim, weights="w")
    assert_allclose(
        gl.gam(fit.formula, tmp_path / "rows.parquet", weights="w").fittedvalues, fit.fittedvalues, atol=1e-4
    )
    fit.save(tmp_path / "fit.gamlite")
    assert_allclose(gl.load(tmp_path / "fit.gamlite").predict(sim.iloc[[7, 3]]), fit.fittedvalues.iloc[[7, 3]])
    assert fit.plot().axes and fit.summary().smooths["pvalue"].iloc[0] < 1e-6
    assert np.isfinite(fit.slopes("x")["se"]).all()


@pytest.mark.parametrize("options", ["bs='gp'", "bs='ds', m=c(2, 0.5)"])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_kernels_of_distance_do_not_depend_on_the_unit(sim, options, unit):
    want = gl.gam(f"y ~ s(x, z, k=15, {options})", sim).fittedvalues
    moved = sim.assign(x=unit * (sim.x + 50), z=unit * sim.z)
    assert_allclose(gl.gam(f"y ~ s(x, z, k=15, {options})", moved).fittedvalues, want, atol=1e-5)


def test_a_matrix_of_one_column_is_a_number(sim):
    assert_allclose(gl.lm("y ~ x", {"y": sim[["y"]].to_numpy(), "x": sim.x}).params, gl.lm("y ~ x", sim).params)


def test_gamma_holds_in_refits_and_needs_gcv(sim, tmp_path):
    fit = gl.gam("y ~ s(x, k=10) + s(z, k=10)", sim, criterion="GCV", gamma=4)
    smaller = gl.gam("y ~ s(x, k=10)", sim, criterion="GCV", gamma=4)
    assert_allclose(fit.anova()["delta_deviance"].iloc[-1], smaller.deviance - fit.deviance, rtol=1e-4)
    fit.save(tmp_path / "fit.gamlite")
    assert_allclose(gl.load(tmp_path / "fit.gamlite").update(". ~ s(x, k=10)", sim).edf, smaller.edf)
    assert fit.update(". ~ x", sim).edf.sum() == pytest.approx(2)
    with pytest.raises(ValueError, match="criterion='GCV'"):
        gl.gam("y ~ s(x)", sim, gamma=1.4)
    with pytest.raises(ValueError, match="at least 1"):
        gl.gam("y ~ s(x)", sim, criterion="GCV", gamma=0)


def test_a_matrix_of_successes_and_failures_is_explained(sim):
    with pytest.raises(gl.DataError, match=r"cbind\(successes, failures\)"):
        gl.glm("y ~ x", {"y": np.ones((len(sim), 2)), "x": sim.x}, family="binomial")


def test_periods_may_come_from_the_caller(sim):
    want = gl.gam("y ~ te(x, hour, bs=c('cr', 'cc'), period=c(0, 24))", sim).fittedvalues
    assert_allclose(gl.gam("y ~ te(x, hour, period=p)", sim, env={"p": [None, (0, 24)]}).fittedvalues, want)


@pytest.mark.parametrize("name", ["interaction", "ordered", "rcs"])
def test_a_function_of_the_callers_comes_first(sim, name):
    fit = gl.lm(f"y ~ {name}(x, z)", sim, env={name: lambda a, b: a * b})
    assert_allclose(fit.params, gl.lm("y ~ x:z", sim).params)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("te(x, hour, bs='cc', period=c(1, 24))", "could be the ends"),
        ("te(x, z, d=c(2, 1))", "add up to 2"),
        ("te(x, z, sp=c(1, -1))", "all fixed"),
        ("te(x, z, u, bs='cs')", "at most two"),
        ("te(x, z, bs='ad')", "s\\(\\) alone"),
        ("te(x, z, m=1)", "takes no m"),
        ("s(x, z, bs='ad')", "one variable"),
        ("s(x, sp=1, lam=1)", "only one"),
        ("s(x, bs='ad', sp=c(1, 2))", "5 penalties"),
        ("s(g, bs='mrf', xt=neighbours)", "lacks mgcv's"),
        ("s(x, g, bs='fs', xt=list(bs='cr'))", "already what"),
        ("s(I(15 * hour), x, bs='sos')", "No latitude"),
        ("s(x, z, bs='ds', m=1)", "m \\+ s above 1"),
        ("s(x, bs='ds', sp=1)", "Give lam"),
        ("s(x, bs='gp', m=6)", "from 1 to 5"),
        ("s(x, z, knots=c(0, 1, 2))", "for each variable"),
        ("te(x, z, u, d=c(2, 1), bs=c('sf', 'cr'), xt=edge)", "soap film. The closest"),
        ("s(x, xt=1)", "no counterpart"),
        ("Error(g)", "error strata"),
        ("bs(x, degree=0)", "need df or knots"),
        ("rcs(x, 2)", "at least 3"),
    ],
)
def test_terms_without_a_meaning_are_refused(sim, term, message):
    with pytest.raises((gl.FormulaError, gl.DataError), match=message):
        gl.gam(f"y ~ {term}", sim)


@pytest.mark.parametrize(
    ("call", "truth", "curve"),
    [
        ("SSasympOff(x, a, b, c)", [9, -1, 0.3], lambda x, a, b, c: a * (1 - np.exp(-np.exp(b) * (x - c)))),
        ("SSasympOrig(x, a, b)", [9, -1], lambda x, a, b: a * (1 - np.exp(-np.exp(b) * x))),
        (
            "SSbiexp(x, a, b, c, d)",
            [9, 0.5, 3, -2],
            lambda x, a, b, c, d: a * np.exp(-np.exp(b) * x) + c * np.exp(-np.exp(d) * x),
        ),
        ("SSweibull(x, a, b, c, d)", [9, 7, -4, 2.5], lambda x, a, b, c, d: a - b * np.exp(-np.exp(c) * x**d)),
    ],
)
def test_further_self_starting_models_find_their_curve(rng, call, truth, curve):
    x = np.linspace(0.2, 10, 50)
    fit = gl.nls(f"y ~ {call}", {"x": x, "y": curve(x, *truth) + rng.normal(0, 1e-4, 50)})
    assert_allclose(fit.params, truth, rtol=2e-3)
