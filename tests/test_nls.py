"""`nls`, against R and against mathematics."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gamlite as gl
from gamlite.formula.derivatives import Differentiator
from gamlite.formula.evaluate import evaluate
from gamlite.formula.syntax import parse_expression

DECAY, START = "y ~ a * exp(-t / tau) + b", {"a": 1, "tau": 1, "b": 0}


@pytest.fixture
def decay(r):
    return pd.DataFrame(r("signals")["decay"])


@pytest.fixture
def fit(decay):
    return gl.nls(DECAY, decay, start=START, weights="w")


def falling(t, a, tau):
    return a * np.exp(-t / tau)


def assert_as_r(fit, answers):
    for name in ("params", "bse", "deviance", "aic", "bic"):
        assert_allclose(getattr(fit, name), answers[name], rtol=2e-6, err_msg=name)
    assert_allclose(np.log(fit.pvalues), np.log(answers["pvalues"]), rtol=1e-5)


def test_a_weighted_fit_is_rs(fit, r):
    assert_as_r(fit, r("signals")["large"])


def test_the_callers_function_gives_the_same_fit(decay, r):
    fit = gl.nls("y ~ falling(t, a, tau=tau) + b", decay, start=START, weights="w")
    assert_as_r(fit, r("signals")["large"])
    assert_allclose(fit.predict_interval({"t": [0, 3, 12]})["se"], r("signals")["curve_se"], rtol=1e-6)


def test_parameters_may_differ_by_level(decay, r):
    fit = gl.nls("y ~ a * exp(-t / tau) + ifelse(g == 'a', b, c)", decay, start=START | {"c": 0})
    assert_as_r(fit, r("signals")["grouped"])


@pytest.mark.parametrize("tau", [1, 2])
def test_a_bound_is_met_exactly_and_noted(decay, r, tau):
    fit = gl.nls(DECAY, decay, start=START | {"tau": tau}, bounds={"tau": (None, 2)})
    assert_as_r(fit, r("signals")["bounded"])
    assert fit.params["tau"] == 2
    assert "tau is at its bound" in str(fit.summary())


def test_update_and_anova(decay, fit, r):
    small = fit.update(". ~ a * exp(-t / tau)", decay)
    assert_as_r(small, r("signals")["small"])
    assert_allclose(small.update(". ~ . + b", start=fit.params).params, fit.params, rtol=1e-7)
    with pytest.raises(gl.DataError, match=r"'c'.*start="):
        small.update(". ~ . + c")
    test = gl.anova(small, fit).iloc[1]
    assert_allclose(test[["statistic", "pvalue"]], list(r("signals")["anova"].values()), rtol=1e-6)


def test_intervals_come_from_the_delta_method(fit, r):
    band = pickle.loads(pickle.dumps(fit)).predict_interval({"t": [0, 3, 12, np.nan]})
    assert_allclose(band["se"], [*r("signals")["curve_se"], np.nan], rtol=1e-6)


def test_a_linear_formula_gives_lm(decay):
    fit, linear = (
        gl.nls("y ~ a + b * t", decay, start={"a": 0, "b": 0}, weights="w"),
        gl.lm("y ~ t", decay, weights="w"),
    )
    for name in ("params", "bse", "hatvalues", "loocv", "rsquared", "llf", "resid"):
        assert_allclose(getattr(fit, name), getattr(linear, name), rtol=1e-9, err_msg=name)
    assert_allclose(fit.predict_interval(kind="prediction"), linear.predict_interval(kind="prediction"))


@pytest.mark.parametrize(
    "text",
    [
        "a * x^b - x / b + (+a)^2",
        "sqrt(a * x) + log(b + x) + log1p(a * x) + log10(a + x) + expm1(-b * x)",
        "sin(a * x) * cos(b) + tan(a * x / 9) + atan(b * x) + tanh(a - x) + plogis(b * x)",
        "abs(x - a) + pmax(x, a, b) + np.minimum(x, b) + pmax(a * x, 1) + ifelse(x > 0, a * log(x), b)",
        "pnorm(a * x) + log(b + x, 2) + (x > a) * (x - a) + profile(x, a, b, 'voigt')",
    ],
)
def test_derivatives_are_those_of_differences(text):
    node, values = parse_expression(text), {"x": np.linspace(0, 3, 12), "a": np.float64(1.23), "b": np.float64(0.71)}
    with np.errstate(all="ignore"):
        found = Differentiator(values, ["a", "b"], {}, tuned=True).jacobian(node, 12)
        for row, name in zip(found, "ab", strict=True):
            above, below = (evaluate(node, values | {name: values[name] + step}) for step in (1e-6, -1e-6))
            assert_allclose(row, (above - below) / 2e-6, rtol=1e-6, atol=1e-8)


@given(st.integers(-30, 30), st.integers(-30, 30), st.sampled_from([0, 1e4, 1e9]))
def test_units_and_origins_change_nothing(x_power, y_power, origin):
    x = np.linspace(0, 10, 80)
    y = 5 * gl.profile(x, 4, 1.5, "lorentzian") + np.random.default_rng(0).normal(0, 0.05, 80)

    def fitted(step, size, origin):
        units, shift = np.array([step * size, step, step, size]), np.array([0, origin, 0, origin / 100])
        start = dict(zip("Acwb", units * (np.array([1, 3, 1, 0]) + shift), strict=True))
        data = {"x": step * (x + origin), "y": size * (y + origin / 100)}
        fit = gl.nls("y ~ A * profile(x, c, w, 'lorentzian') + b", data, start=start)
        return [fit.params / units - shift, fit.bse / units]

    assert_allclose(fitted(10.0**x_power, 10.0**y_power, origin), fitted(1, 1, 0), rtol=1e-4, atol=1e-6)


def test_dates_shuffled_and_missing_rows(decay, fit):
    first = pd.Timestamp("2024-03-01")
    data = decay.assign(day=first + pd.to_timedelta(decay["t"], "D")).reindex(range(63)).sample(frac=1, random_state=0)
    dated = gl.nls("y ~ exp(-(day - t0) / tau) + b", data, start={"t0": first, "tau": 1, "b": 0}, weights="w")
    assert_allclose(dated.fittedvalues.sort_index(), fit.fittedvalues, rtol=1e-7)
    assert_allclose(dated.bse["tau"], fit.bse["tau"], rtol=1e-6)


def test_data_without_noise_converge(decay):
    assert_allclose(gl.nls(DECAY, decay.assign(y=falling(decay["t"], 3, 2)), start=START).params, [3, 2, 0], atol=1e-12)


@pytest.mark.parametrize("seed", range(12))
def test_a_broken_stick_may_end_on_a_corner(seed):
    x = np.arange(20.0)
    data = {"x": x, "y": np.maximum(x - 8, 0) + np.random.default_rng(seed).normal(size=20)}
    fit = gl.nls("y ~ a + b * pmax(x - c, 0)", data, start={"a": 1, "b": 1, "c": 5.5})
    for shift in (-1e-3, 1e-3):
        assert fit.deviance < gl.lm("y ~ pmax(x - c, 0)", data, env={"c": fit.params["c"] + shift}).deviance


@pytest.mark.parametrize(
    "curve, start, message",
    [
        ("a * b * exp(-t / tau)", START | {"b": 1}, "a, b cannot be told apart"),
        ("falling(t - b, a, tau)", START, "a, b cannot be told apart"),
        ("a * exp(-(t - c)^2)", {"a": 1, "c": 500}, "does not change with a, c"),
        ("a + b * (t > c)", {"a": 1, "b": 1, "c": 3}, "does not change with c"),
        ("a * log(t - b)", {"a": 1, "b": 5}, "At the start, a = 1, b = 5.* is nan where t ="),
    ],
)
def test_a_failed_fit_names_its_parameters(decay, curve, start, message):
    with pytest.raises(gl.DataError, match=message):
        gl.nls(f"y ~ {curve}", decay, start=start)


def test_a_parameter_at_the_edge_of_the_domain_needs_a_bound():
    x = np.linspace(0, 10, 100)
    data, start = {"x": x, "y": gl.profile(x, 4, 1.5, "pearson7", m=0.7)}, {"A": 1, "w": 1, "share": 0.5}
    formula = "y ~ A * profile(x, 4, w, 'pseudo_voigt', eta=share / 2)"
    with pytest.raises(gl.DataError, match=r"did not converge.*share.*bounds="):
        gl.nls(formula, data, start=start)
    assert gl.nls(formula, data, start=start, bounds={"share": (0, 2)}).params["share"] == 2
    # Given as it is, a shape's parameter has known limits.
    fit = gl.nls(formula.replace(" / 2", ""), data, start=start)
    assert fit.params["share"] == 1 and "at its bound" in str(fit.summary())


@pytest.mark.parametrize(
    "formula, arguments, message",
    [
        (DECAY, {"start": {"a": 1, "tau": 1}}, "'b'.*start="),
        (DECAY, {"start": START | {"c": 1}}, "'c', which the formula does not use"),
        (DECAY, {"start": [1, 1, 0]}, "start must give"),
        (DECAY, {"start": START | {"a": np.nan}}, "finite"),
        (DECAY, {"start": START | {"a": [1, 2]}}, "a is a vector"),
        (DECAY, {"start": START | {"a": "1"}}, "one number"),
        (DECAY, {"bounds": {"tao": (0, 1)}}, "not a parameter"),
        (DECAY, {"bounds": {"tau": (2, 3)}}, "outside its bounds"),
        (DECAY, {"bounds": {"tau": (1, 1)}}, "below its upper"),
        (DECAY, {"bounds": (0, 1)}, "pairs by name"),
        ("y ~ w * t", {"start": {"w": 1}}, "both a parameter and a column"),
        ("y - b ~ a * t / tau", {}, "in the response"),
        ("y ~ mean(a * t) + b * tau", {}, "cannot hold a"),
        ("y ~ running(a * t) + b * tau", {}, "from that row alone"),
        ("y ~ a * peaks(t, tau) + b", {}, "fit_peaks"),
    ],
)
def test_bad_requests_are_refused(decay, formula, arguments, message):
    with pytest.raises(gl.FormulaError, match=message):
        gl.nls(formula, decay, env={"running": np.cumsum}, **{"start": START} | arguments)


def test_rows_outside_memory_are_refused(decay, tmp_path):
    decay.to_parquet(path := tmp_path / "decay.parquet")
    for function, formula, arguments in [
        (gl.nls, DECAY, {"start": START}),
        (gl.fit_peaks, "y ~ peaks(t, [3])", {}),
        (gl.wavelet_smooth, "y ~ t", {}),
    ]:
        with pytest.raises(gl.DataError, match=r"in memory.*read_parquet"):
            function(formula, path, **arguments)


def test_the_summary_shows_every_digit_that_is_known(rng):
    fit = gl.nls("y ~ a", {"y": 4.156826 + np.array([-1e-6, 1e-6] * 8)}, start={"a": 1})
    assert "4.1568260" in str(fit.summary())
    with pytest.raises(ValueError, match=r"no meaning for a fit by nls"):
        fit.anova()


def test_the_plot_has_the_curve_and_residuals(decay, fit):
    top, below = fit.plot().axes
    x, y = top.lines[0].get_data()
    assert_allclose(y, fit.predict({"t": x}))
    assert_allclose(np.sort(below.collections[0].get_offsets()[:, 1]), np.sort(fit.residuals("pearson")))
    two = gl.nls(f"{DECAY} * w", decay, start=START)
    assert two.plot(ax=plt.subplot(label="own")).axes[-1].get_xlabel() == "fitted value"
    assert two.plot("t").axes[1].get_xlabel() == "t"


def test_durations_are_drawn_in_days():
    days = np.arange(64.0)
    rows = {"t": pd.to_timedelta(days, "D"), "y": gl.profile(days, 30, 8) + np.sin(9 * days) / 1000}
    fits = (
        gl.nls("y ~ a * profile(t, 30, 8)", rows, start={"a": 2}),
        gl.fit_peaks("y ~ peaks(t, [30])", rows),
        gl.wavelet_smooth("y ~ t", rows),
    )
    for fit in fits:
        curve, residuals = fit.plot().axes
        assert residuals.get_xlabel() == "t (days)"
        assert curve.lines[-1].get_xdata().max() == 63
