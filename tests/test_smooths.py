"""Smooth terms against mgcv (reference/additive.R), and against their definitions."""

import json
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

import gamlite as gl

ANSWERS = json.loads((Path(__file__).parent / "reference" / "additive.json").read_text())
CASES = [name for name, case in ANSWERS.items() if "arguments" in case]
# Which of two terms keeps a line that they share is arbitrary, so only the whole fit is compared.
OVERLAPPING = {"line_and_smooth", "smooth_and_tensor", "smooth_and_by"}
# The criterion is so flat that the two searches stop a little apart.
FLAT = {"gcv", "gcv_gamma", "negative_binomial_re"}
# mgcv counts the rank of this term otherwise, and its F is divided by that.
OTHER_RANK = {"select"}


def fit_of(case, data):
    arguments = dict(case["arguments"])
    if arguments.get("family") == "tweedie":
        arguments["family"] = gl.Tweedie(power=1.5)
    return gl.gam(case["formula"], data, **arguments)


@pytest.mark.filterwarnings("ignore:Aliased columns")
@pytest.mark.parametrize("name", CASES)
def test_equals_mgcv(name, sim):
    case, tolerance = ANSWERS[name], 0.05 if name in FLAT else 0.003
    fit = fit_of(case, sim)
    band = fit.predict_interval(sim.iloc[::40], scale="link")
    assert fit.converged
    assert_allclose((band["fit"] - case["eta"]) / case["se"], 0, atol=tolerance)
    assert_allclose(band["se"], case["se"], rtol=tolerance)
    assert_allclose([fit.dispersion, fit.deviance], [case["dispersion"], case["deviance"]], rtol=tolerance / 10)
    if "theta" in case:
        assert_allclose(fit.family.theta, case["theta"], rtol=1e-3)
    # The correction for estimated smoothness depends on the parametrisation, and on where lam stops being large.
    assert_allclose(fit.aic, case["aic"] or np.nan, atol=1 if name == "re_binary" else 0.35)
    if name in FLAT | OVERLAPPING:
        return
    ours, theirs = fit.summary().smooths.to_numpy(), np.array(case["smooths"])
    assert_allclose(ours[:, 0], theirs[:, 0], atol=0.005)
    if name not in OTHER_RANK:
        assert_allclose(ours[:, 1], theirs[:, 1], atol=0.005)
        # At a fractional rank, mgcv prints one of the two statistics whose p-values it averages. We print their mean.
        assert_allclose(ours[:, 2], theirs[:, 2], rtol=0.05, atol=0.01)
        assert_allclose(ours[:, 3], theirs[:, 3], rtol=0.02, atol=5e-5)


@pytest.mark.parametrize(
    "name", ["cr_knots", "cc", "ps", "tp", "tp_two", "re_many", "by_factor", "gamma_log", "probit"]
)
def test_lam_equals_mgcv(name, sim):
    assert_allclose(fit_of(ANSWERS[name], sim).lam, ANSWERS[name]["lam"], rtol=2e-3)


def test_gcv_is_no_worse_than_mgcv(sim):
    case = ANSWERS["gcv"]
    fit = fit_of(case, sim)
    assert fit.dispersion**2 / fit.deviance <= case["dispersion"] ** 2 / case["deviance"]


@pytest.mark.parametrize("case", ANSWERS["anova"], ids=lambda case: case["family"])
def test_anova_equals_mgcv(case, sim):
    table = gl.anova(*(gl.gam(formula, sim, family=case["family"]) for formula in case["formulas"]))
    assert_allclose(table["df_resid"], case["df_resid"], atol=0.03)
    assert_allclose(table["delta_deviance"][1], case["change"], rtol=1e-4)
    assert_allclose(table["pvalue"][1], case["pvalue"], rtol=0.02)


def test_concurvity_equals_mgcv(sim):
    fit = gl.gam(ANSWERS["concurvity"]["formula"], sim.assign(q=sim.x**2 + 0.3 * sim.z))
    assert_allclose(fit.concurvity(), ANSWERS["concurvity"]["table"], atol=1e-4)


def test_curves_equal_mgcv(sim):
    terms = ["s(x, k=8, by=g)", "s(z, k=6, by=u)", "te(hour, w)"]
    fit = gl.gam("y ~ g + " + " + ".join(terms), sim)
    curves = [fit.partial(term, sim.iloc[::40]) for term in terms]
    for ours, theirs in (("fit", "fit"), ("se", "se.fit")):
        assert_allclose(np.array([curve[ours] for curve in curves]).T, ANSWERS["terms"][theirs], atol=2e-4)


@pytest.mark.parametrize("case", ANSWERS["thinned"], ids=lambda case: case["formula"])
def test_thin_plate_on_many_points(case):
    i = np.arange(1.0, 5001)
    x, z = i * np.sqrt(2) % 1, i * np.sqrt(3) % 1
    data = pd.DataFrame({"x": x, "z": z, "y": np.sin(7 * x) * z + i**2 * np.sqrt(5) % 1})
    band = gl.gam(case["formula"], data).predict_interval(data[:20])
    assert np.sqrt(np.mean((band["fit"] - case["eta"]) ** 2)) < 2 * case["spread"]
    assert_allclose(band["se"].mean(), np.mean(case["se"]), rtol=0.02)


TERMS = ["s(x)", "s(x, bs='cc')", "s(x, bs='ps')", "s(x, bs='tp')", "s(x, z)", "te(x, z)", "s(site, bs='re')"]


@pytest.mark.parametrize("term", [*TERMS, "ti(x, z)", "s(x, by=u)"])
def test_reported_lam_gives_the_same_fit(term, sim):
    term = term.replace("s(x", "s(x, k=12", term in ("s(x)", "s(x, by=u)"))
    data = sim.assign(x=50 * sim.x)
    fit = gl.gam(f"y ~ {term}", data)
    again = gl.gam(f"y ~ {term[:-1]}, lam={fit.lam.tolist()})", data)
    assert_allclose(again.fittedvalues, fit.fittedvalues, atol=1e-9)


@pytest.mark.parametrize("term", [*TERMS, "te(x, z, u, k=3)", "te(x, z, by=h, k=4)"])
def test_terms_are_centred_and_add_up(term, sim):
    fit = gl.gam(f"y ~ {term}", sim)
    share = fit.predict_terms()[term]
    assert_allclose(share + fit.params["Intercept"], fit.fittedvalues, atol=1e-9)
    assert_allclose(fit.model_matrix() @ fit.params, fit.fittedvalues, atol=1e-9)
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(sim), fit.fittedvalues, atol=1e-12)
    if "re" not in term and "by" not in term:
        assert abs(share.mean()) < 1e-10


@pytest.mark.parametrize("term", [*TERMS[:-1], "s(x, constraint='decreasing')"])
@pytest.mark.parametrize(("x_unit", "y_unit", "shift"), [(1e-30, 1e20, 0), (1e15, 1e-40, 1e5)])
def test_units_do_not_matter(term, x_unit, y_unit, shift, sim):
    if term == "s(x, z)":
        # As in mgcv, its basis depends on the unit that its variables share.
        sim, x_unit, shift = sim.assign(x=sim.x * x_unit, z=sim.z * x_unit), 1, shift * x_unit
    other = sim.assign(x=(sim.x + shift) * x_unit, z=sim.z * x_unit, y=sim.y * y_unit)
    assert_allclose(gl.gam(f"y ~ {term}", other).predict() / y_unit, gl.gam(f"y ~ {term}", sim).predict(), atol=1e-7)


@pytest.mark.parametrize(("unit", "deviance"), [(50, 167.896084), (0.01, 168.053917)])
def test_a_thin_plate_equals_mgcv_in_any_unit(unit, deviance, sim):
    fit = gl.gam("y ~ s(x, z, fx=True)", sim.assign(x=sim.x * unit, z=sim.z * unit))
    assert_allclose(fit.deviance, deviance, rtol=1e-7)


def test_penalty_is_the_integral_of_squared_curvature(sim):
    """At the minimum of RSS + lam ∫f''², scaling f gains nothing: Σ f (y - f) = lam ∫f''²."""
    fit = gl.gam("y ~ s(hour, lam=30)", sim)
    curve = CubicSpline(np.arange(24), fit.predict({"hour": np.arange(24)}), bc_type="natural")
    x = np.linspace(0, 23, 23_001)
    assert_allclose(fit.fittedvalues @ fit.resid, 30 * np.trapezoid(curve(x, 2) ** 2, x), rtol=1e-5)


@pytest.mark.parametrize("term", ["s(hour, period=24)", "te(hour, x, bs=c('cc', 'cr'), period=c(0, 24))"])
def test_cyclic_terms_repeat(term, sim):
    fit = gl.gam(f"y ~ {term}", sim)
    assert_allclose(fit.predict(sim.assign(hour=sim.hour - 48)), fit.fittedvalues, atol=1e-10)
    assert fit.partial("hour").index.get_level_values("hour").max() == 24
    assert abs(np.ptp(fit.predict({"hour": [0, 23], "x": [0.5, 0.5]}))) > 1e-3


@pytest.mark.filterwarnings("ignore:Aliased columns")
@pytest.mark.parametrize("terms", ["s(x) + te(x, z)", "s(z) + te(x, z)", "s(z, by=u) + te(x, z, u, k=3)"])
def test_overlapping_terms_stay_moderate(terms, sim):
    assert gl.gam(f"y ~ {terms}", sim).predict_terms().abs().to_numpy().max() < 5


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "negative_binomial", "gamma", gl.Tweedie(1.5)])
@pytest.mark.parametrize(
    ("shape", "order", "sign"), [("increasing", 1, 1), ("decreasing", 1, -1), ("convex", 2, 1), ("concave", 2, -1)]
)
def test_shapes_hold_everywhere(family, shape, order, sign, sim):
    response = {"gaussian": "y", "binomial": "hit", "gamma": "amount"}.get(family, "count")
    fit = gl.gam(f"{response} ~ s(x, constraint='{shape}') + s(z, k=6) + s(site, bs='re')", sim, family=family)
    curve = fit.partial("x", np.linspace(-0.5, 1.5, 400))["fit"]
    assert fit.converged
    assert (sign * np.diff(curve, order)).min() > -1e-9


def test_a_shape_that_does_not_bind_changes_nothing(sim):
    free, shaped = (gl.gam(f"y ~ s(x) + s(u{more})", sim) for more in ("", ", constraint='increasing'"))
    assert_allclose(shaped.predict_interval(), free.predict_interval(), atol=1e-6)


def test_many_random_levels_take_little_memory(rng):
    x, site = rng.uniform(size=60_000), np.arange(60_000) % 20_000
    y = np.sin(5 * x) + rng.normal(0, 0.5, 20_000)[site] + rng.normal(size=60_000)
    data = pd.DataFrame({"x": x, "site": pd.Categorical(site), "y": y})
    tracemalloc.start()
    fit = gl.gam("y ~ s(x) + s(site, bs='re')", data)
    summary, _ = fit.summary(), fit.plot()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500e6
    assert summary.smooths["pvalue"].max() < 1e-10
    assert_allclose(np.sqrt(fit.dispersion / fit.lam.iloc[1]), 0.5, rtol=0.03)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("s(x, bs='cr', m=1)", "takes no m"),
        ("s(x, z, bs='cr')", "one variable"),
        ("s(x, df=4, lam=1)", "cannot go with"),
        ("s(x, bs='re')", "needs a factor"),
        ("s(site, bs='re', lam=0)", "fixed one"),
        ("s(x, bs='cc', constraint='convex')", "constraint needs"),
        ("s(x, constraint=c('convex', 'concave'))", "one curvature"),
        ("te(x, z, period=1)", "cyclic margin"),
        ("te(x, z, k=c(3, 4, 5))", "one for each"),
        ("te(x, g, bs=c('cr', 're'))", "bs"),
    ],
)
def test_bad_terms_are_explained(term, message, sim):
    with pytest.raises((gl.FormulaError, gl.DataError), match=message):
        gl.gam(f"y ~ {term}", sim)


@pytest.mark.parametrize(
    ("formula", "adjusted", "explained"),
    [("y ~ 0 + g + s(x, k=10)", 0.654561050, 0.661348288), ("y ~ s(x, k=10) + offset(u)", 0.171061575, 0.374653796)],
)
def test_rsquared_equals_mgcv(formula, adjusted, explained, sim):
    fit = gl.gam(formula, sim, weights="w")
    assert_allclose([fit.rsquared_adj, fit.rsquared], [adjusted, explained], atol=1e-4)


def test_smooths_by_an_ordered_factor(sim):
    rows, case = sim.assign(g=pd.Categorical(sim.g, ordered=True)), ANSWERS["ordered"]
    fit = gl.gam(case["formula"], rows)
    assert_allclose([*fit.fittedvalues[::40], fit.edf.sum()], [*case["eta"], case["edf"]], atol=2e-3)
    assert [label[-3:] for label in fit.summary().smooths.index[1:]] == ["[b]", "[c]"]
    assert_allclose(*(gl.gam("y ~ g + s(x, k=8, by=g)", data).fittedvalues for data in (rows, sim)))


@pytest.mark.parametrize("options", ["k=6", "bs='ps', k=9, m=c(4, 2)", "knots=c(0.2, 0.4, 0.5, 0.8)"])
def test_a_smooth_of_many_distinct_values_is_centred(options):
    x = np.random.default_rng(0).random(45_000)
    columns = gl.gam(f"y ~ s(x, {options})", {"x": x, "y": np.sin(40 * x)}).model_matrix()
    assert np.abs(columns.iloc[:, 1:].mean()).max() < 1e-13
