"""Line shapes, and the terms fourier, rbf and wavelet."""

import numpy as np
import pandas as pd
import pytest
import pywt
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

import gamlite as gl

SHAPES = [
    ("gaussian", {}),
    ("lorentzian", {}),
    ("pseudo_voigt", {"eta": 0.2}),
    ("voigt", {"ratio": 0}),
    ("voigt", {"ratio": 7}),
    ("pearson4", {"m": 1.3, "skew": 2.5}),
    ("pearson4", {"m": 40, "skew": -30}),
    ("pearson7", {"m": 0.9}),
    ("beta", {"a": 1.5, "b": 9}),
]


@pytest.mark.parametrize("shape, own", SHAPES)
def test_a_profile_has_its_area_centre_and_width(shape, own):
    from scipy.optimize import brentq

    def curve(x):
        return float(gl.profile(x, 3, 2, shape, **own))

    edges = [-np.inf, 0, 3, 6, np.inf]
    assert_allclose(sum(integrate.quad(curve, *edges[i : i + 2], limit=200)[0] for i in range(4)), 1, rtol=1e-6)
    assert curve(3) > max(curve(3 - 1e-5), curve(3 + 1e-5))
    left, right = (brentq(lambda x: curve(x) - curve(3) / 2, *ends, xtol=1e-13) for ends in ((1, 3), (3, 5)))
    assert_allclose(right - left, 2, rtol=1e-10)


def test_profiles_agree_with_known_densities():
    x = np.linspace(-6, 6, 41)
    normal, cauchy = stats.norm.pdf(x, 1, 2 / np.sqrt(8 * np.log(2))), stats.cauchy.pdf(x, 1, 1)
    assert_allclose(gl.profile(x, 1, 2), normal)
    assert_allclose(gl.profile(x, 1, 2, "pearson7", m=1), cauchy)
    assert_allclose(gl.profile(x, 1, 2, "pseudo_voigt", eta=0.3), 0.3 * cauchy + 0.7 * normal)
    assert_allclose(gl.profile(x, 1, 2, "voigt", ratio=1e7), cauchy, rtol=1e-6)
    assert_allclose(gl.profile(x, 1, 2, "pearson4", m=3), gl.profile(x, 1, 2, "pearson7", m=3))
    assert gl.profile(-3, 0, 1, "pearson4", skew=1) > gl.profile(3, 0, 1, "pearson4", skew=1)


@given(st.floats(1.1, 50), st.floats(1.1, 50))
def test_profiles_broadcast_over_every_argument(a, b):
    x = np.linspace(-2, 2, 9)
    both = gl.profile(x[:, None], [0, 1], [1, 2], "beta", a=[a, b], b=b)
    assert_allclose(both.T, [gl.profile(x, 0, 1, "beta", a=a, b=b), gl.profile(x, 1, 2, "beta", a=b, b=b)], 1e-9)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"fwhm": 0}, "fwhm must be positive"),
        ({"shape": "lorenzian"}, "Did you mean 'lorentzian'"),
        ({"eta": 0.5}, "no parameter 'eta'"),
        ({"shape": "pseudo_voigt", "eta": [0, 1.5]}, "at most 1, not 1.5"),
        ({"shape": "pearson7", "m": 0.5}, "above 0.5"),
        ({"center": np.datetime64("2020-01-01")}, "takes numbers"),
    ],
)
def test_bad_profiles_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        gl.profile(**{"x": 0, "center": 0, "fwhm": 1} | arguments)


def test_fourier_has_sin_and_cos_for_each_harmonic(sim):
    matrix = gl.lm("y ~ 0 + fourier(hour, 24, 3)", sim).model_matrix()
    angle = 2 * np.pi * sim["hour"] / 24
    assert_allclose(matrix.T, [wave(k * angle) for k in (1, 2, 3) for wave in (np.sin, np.cos)], atol=1e-13)
    assert matrix.columns[3] == "fourier(hour, 24, 3)[cos2]"


@pytest.mark.parametrize("step", [1, 0.1])
def test_a_wave_sampled_at_its_zeros_is_aliased(rng, step):
    data = {"x": step * np.arange(120), "y": rng.normal(size=120)}
    with pytest.warns(gl.GamliteWarning, match=r"sin6\] \(zero in every row"):
        assert gl.lm("y ~ fourier(x, 12 * step, 6)", data).df_resid == 108


def test_fourier_counts_dates_in_days(rng):
    data = pd.DataFrame({"day": pd.date_range("2021", periods=70), "i": np.arange(70), "y": rng.normal(size=70)})
    week = pd.Timedelta("7D")
    fit = gl.lm("y ~ fourier(day, week, 2)", data, env={"week": week})
    assert_allclose(fit.fittedvalues, gl.lm("y ~ fourier(i, 7, 2)", data).fittedvalues)


@pytest.mark.parametrize("shape, own", SHAPES)
def test_rbf_is_the_profile_at_height_one(sim, shape, own):
    arguments = "".join(f", {name}={value}" for name, value in own.items())
    matrix = gl.lm(f"y ~ 0 + rbf(x, 4, 0.3, shape{arguments})", sim).model_matrix()
    centers = np.linspace(sim["x"].min(), sim["x"].max(), 4)
    expected = gl.profile(sim[["x"]], centers, 0.3, shape, **own) / gl.profile(0, 0, 0.3, shape, **own)
    assert_allclose(matrix, expected, atol=1e-12)


@pytest.mark.parametrize("term", ["fourier(x, 1.3, 2)", "rbf(x, 5)", "wavelet(x, 'db2', 2)"])
def test_a_basis_works_wherever_others_do(sim, term):
    fit = gl.gam(f"count ~ {term} * h + s(z)", sim, family="poisson")
    assert_allclose(fit.predict(sim.iloc[:7]), fit.fittedvalues.iloc[:7])
    assert np.isfinite(fit.partial("x")).all().all()


@pytest.mark.parametrize("name", ["haar", "db4", "sym8"])
def test_wavelets_on_a_dyadic_grid_are_the_discrete_transform(rng, name):
    y = rng.normal(size=64)
    fit = gl.lm("y ~ wavelet(x, name, 4)", {"x": 1e6 + np.arange(64) / 4, "y": y})
    assert_allclose(fit.model_matrix().T @ fit.model_matrix(), 64 * np.eye(16), atol=1e-8)
    expected = []
    for _ in range(6):
        y, details = pywt.dwt(y, name, "periodization")
        expected = [*details, *expected]
    assert_allclose(8 * fit.params.iloc[1:], expected[:15], atol=1e-9)


def test_the_lasso_finds_a_jump_among_wavelets(rng):
    x = rng.uniform(size=600)
    truth = 2.0 * (x > 0.3) - 3 * (x > 0.65)
    fit = gl.lasso("y ~ wavelet(x, 'haar', 7)", {"x": x, "y": truth + rng.normal(0, 0.3, 600)}).best("cv_1se")
    assert np.median(np.abs(fit.fittedvalues - truth)) < 0.15
    assert np.count_nonzero(fit.params) < 64


def test_wavelets_stay_flat_beyond_the_data(sim):
    fit = gl.lm("y ~ wavelet(x, 'db3', 3)", sim)
    with pytest.warns(gl.GamliteWarning, match="beyond the fitted range"):
        assert_allclose(*fit.predict({"x": [sim["x"].max(), 7]}))


@pytest.mark.parametrize(
    "term, message",
    [
        ("fourier(x, 0)", "period must be positive"),
        ("fourier(x, 1, 1.5)", "whole number"),
        ("rbf(x, 0.5, 1)", r"write \[0.5\]"),
        ("rbf(x, [0.5])", "give fwhm"),
        ("rbf(x, 3, [1, 2])", "one for each centre"),
        ("rbf(x, 3, -1)", "positive"),
        ("wavelet(x, 'sim8')", "Did you mean 'sym8'"),
        ("wavelet(x, 'haar', 20)", "memory"),
        ("peaks(x, [0.5])", r"fit_peaks\(\)"),
        ("I(2 * peaks(x, [0.5]))", r"fit_peaks\(\)"),
    ],
)
def test_bad_terms_are_refused(sim, term, message):
    with pytest.raises((gl.FormulaError, gl.DataError), match=message):
        gl.lm(f"y ~ {term}", sim)
