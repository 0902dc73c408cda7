import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline, make_smoothing_spline

import gamlite as gl


@pytest.mark.parametrize("case", range(8))
def test_equals_r(r, sim, case):
    want, new = r("smoothers")["splines"][case], pd.DataFrame(r("smoothers")["new"])
    fit = gl.smooth_spline(f"y ~ {want['x']}", sim, **want["arguments"])
    assert_allclose(fit.predict(new), want["predicted"], atol=2e-3 * np.ptp(want["predicted"]))
    assert_allclose(fit.edf.sum(), want["df"], atol=0.005)


@pytest.mark.parametrize("n", [5, 60, 400])
def test_no_penalty_interpolates(sim, n):
    rows = sim.iloc[:n].sort_values("x")
    fit, grid = gl.smooth_spline("y ~ x", rows, lam=0), np.linspace(rows.x.min(), rows.x.max(), 777)
    want = CubicSpline(rows.x, rows.y, bc_type="natural")(grid)
    assert_allclose(fit.predict({"x": grid}), want, atol=1e-7 * np.ptp(want))


@pytest.mark.parametrize("arguments", [{"lam": 1e12}, {"lam": 1e300}, {"df": 2}])
def test_a_huge_penalty_gives_the_line(sim, arguments):
    fit = gl.smooth_spline("y ~ x", sim, weights="w", **arguments)
    assert_allclose(fit.fittedvalues, gl.lm("y ~ x", sim, weights="w").fittedvalues, atol=1e-8)
    assert_allclose(fit.edf.sum(), 2)


def test_lam_is_in_the_units_of_x_with_ties_and_weights(sim):
    means = sim.assign(wy=sim.w * sim.y).groupby("hour")[["w", "wy"]].sum()
    want = make_smoothing_spline(means.index, means.wy / means.w, means.w, lam=30)
    fit = gl.smooth_spline("y ~ hour", sim, weights="w", lam=30)
    assert_allclose(fit.fittedvalues, want(sim.hour), atol=1e-9)
    chosen = gl.smooth_spline("y ~ hour", sim)
    assert_allclose(gl.smooth_spline("y ~ hour", sim, lam=chosen.lam.iloc[0]).fittedvalues, chosen.fittedvalues)


def test_loocv_leaves_out_one_row_and_is_minimised(sim):
    rows = sim.iloc[:80]
    fit = gl.smooth_spline("y ~ hour", rows)
    lam = fit.lam.iloc[0]
    errors = [
        rows.y[i] - gl.smooth_spline("y ~ hour", rows.drop(i), lam=lam).predict(rows.loc[[i]])[i] for i in rows.index
    ]
    assert_allclose(fit.loocv, np.mean(np.square(errors)), rtol=1e-9)
    assert all(
        fit.loocv <= gl.smooth_spline("y ~ hour", rows, lam=lam * 1.5**step).loocv for step in range(-12, 13) if step
    )


def test_many_wiggles_get_enough_knots(rng):
    x = rng.uniform(size=6000)
    fit = gl.smooth_spline("y ~ x", {"x": x, "y": np.sin(300 * x) + rng.normal(0, 0.2, 6000)}, criterion="GCV")
    assert np.std(fit.fittedvalues - np.sin(300 * x)) < 0.06


@pytest.mark.parametrize(
    ("formula", "arguments", "words"),
    [
        ("y ~ x + z", {}, "one predictor"),
        ("y ~ x", {"df": 5, "lam": 1}, "only one"),
        ("y ~ x", {"df": 5, "criterion": "GCV"}, "only one"),
        ("y ~ x", {"df": 1}, "at least 2"),
        ("y ~ x", {"lam": -1}, "negative"),
        ("y ~ hour", {"df": 30}, "need 30 distinct"),
        ("y ~ I(0 * x)", {}, "constant"),
    ],
)
def test_clear_errors(sim, formula, arguments, words):
    with pytest.raises(ValueError, match=words):
        gl.smooth_spline(formula, sim, **arguments)


def test_loocv_finds_the_lower_of_two_minima_on_skewed_data():
    rng = np.random.default_rng(3)
    x = rng.lognormal(0, 2, 400)
    rows = {"x": x, "y": np.sin(3 * np.log(x)) + rng.normal(0, 0.5, 400)}
    fit = gl.smooth_spline("y ~ x", rows)
    others = [gl.smooth_spline("y ~ x", rows, lam=fit.lam.iloc[0] * 10.0**step) for step in (1, 2, 4, 6)]
    errors = [np.std(each.fittedvalues - np.sin(3 * np.log(x))) for each in (fit, *others)]
    assert errors[0] < min(errors[1:])


@pytest.mark.parametrize("far", [1.5, 5, 100, 1e6])
def test_one_far_row_does_not_decide_the_smoothness(far, rng):
    x = rng.random(400)
    rows = pd.DataFrame({"x": np.append(far, x[1:]), "y": np.sin(8 * x) + rng.normal(0, 0.3, 400)})
    assert_allclose(gl.smooth_spline("y ~ x", rows).fittedvalues[1:], np.sin(8 * x[1:]), atol=0.2)


@pytest.mark.parametrize("n", [15, 60])
def test_gcv_interpolates_exact_data_and_never_noise(n, rng):
    for _ in range(40):
        x = rng.random(n)
        noisy = gl.smooth_spline("y ~ x", {"x": x, "y": np.sin(6 * x) + rng.normal(0, 0.7, n)}, criterion="GCV")
        assert noisy.edf.sum() < 0.8 * n
    assert gl.smooth_spline("y ~ x", {"x": x, "y": np.sin(6 * x)}, criterion="GCV").resid.abs().max() < 1e-2
