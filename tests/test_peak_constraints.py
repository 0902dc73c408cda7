"""`fit_peaks` with ties, bounds, found centres, smooth backgrounds and counts, against `nls` and the truth."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import gamlite as gl

X = np.linspace(0, 40, 600)
DOUBLET = "y ~ peaks(x, [19.8, 21.3]) + x"


def lines(centers, areas, fwhm=1.5, shape="gaussian", **own):
    return gl.profile(X[:, None], centers, fwhm, shape, **own) @ areas


def measured(mean, sd=0.05, seed=0):
    return pd.DataFrame({"x": X, "y": mean + np.random.default_rng(seed).normal(0, sd, len(X))})


@pytest.fixture
def doublet():
    return measured(lines([20, 21], [6, 3]) + 1 + 0.01 * X)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_ties_are_the_formula_written_out(doublet, family, tmp_path):
    if family == "poisson":
        doublet["y"] = np.random.default_rng(0).poisson(5 * doublet.y)
    gap = 1.0
    ties = {
        "center[1]": "center[0] + gap",
        "area[1]": "area[0] / 2",
        "fwhm[1]": "fwhm[0] * sqrt(center[1] / center[0])",
    }
    fit = gl.fit_peaks(DOUBLET, doublet, ties=ties, family=family)
    formula = "y ~ b0 + b1 * x + a * (profile(x, c, w) + profile(x, c + gap, w * sqrt((c + gap) / c)) / 2)"
    written = gl.nls(formula, doublet, start={"b0": 1, "b1": 0, "a": 5, "c": 20, "w": 1}, family=family)
    assert list(fit.params.index) == ["Intercept", "x", "area[0]", "center[0]", "fwhm[0]"]
    for read in (
        lambda f: f.params,
        lambda f: f.bse,
        lambda f: f.aic,
        lambda f: f.predict_interval(),
        lambda f: f.model_matrix(),
    ):
        assert_allclose(read(fit), read(written), rtol=1e-5, atol=1e-6)
    assert fit.peaks.center[1] == pytest.approx(fit.peaks.center[0] + gap)
    assert fit.peaks.area_se[1] == pytest.approx(fit.peaks.area_se[0] / 2)
    fit.save(tmp_path / "fit.gamlite", rows=True)
    loaded = gl.load(tmp_path / "fit.gamlite")
    assert str(loaded.summary()) == str(fit.summary())
    assert_allclose(loaded.update(". ~ .", env={}).params, fit.params)


def test_straight_ties_equal_the_same_ones_written_as_curves(doublet):
    straight = {"center[1]": "1 + center[0]", "area[1]": "(area[0] - 1) / 2 + fwhm[0]", "fwhm[1]": 1.5}
    curved = {key: f"exp(log({rule}))" for key, rule in straight.items()}
    first, second = (gl.fit_peaks(DOUBLET, doublet, ties=ties).peaks for ties in (straight, curved))
    assert_allclose(first, second, rtol=1e-6)


def test_bounds_hold_for_all_peaks_or_for_one():
    doublet = measured(lines([19.5, 21.5], [6, 3]))
    fit = gl.fit_peaks(DOUBLET, doublet, bounds={"fwhm": (0.5, 1.3), "fwhm[1]": (2, 3)})
    held = gl.fit_peaks("y ~ peaks(x, [19.8, 21.3], fwhm=[1.3, 2], fixed='fwhm') + x", doublet)
    assert_allclose(fit.peaks[["fwhm", "center", "area"]], held.peaks[["fwhm", "center", "area"]], rtol=1e-6)
    assert "fwhm[0] is at its bound, 1.3" in str(fit.summary())


def test_a_peak_keeps_its_sign_unless_bounds_free_it():
    data = measured(lines([20], [10], 4) - lines([21], [2], 3), sd=0.002)
    formula = "y ~ peaks(x, [20, 21], fwhm=[4, 3], fixed='fwhm')"
    assert_allclose(gl.fit_peaks(formula, data, bounds={"area": (None, None)}).peaks.area, [10, -2], rtol=0.02)
    with pytest.warns(gl.GamliteWarning, match="Peak 1 keeps the sign"):
        assert (gl.fit_peaks(formula, data).peaks.area > 0).all()
    # A clearly narrower line starts as the dip that it is.
    data = measured(lines([20], [10], 4) - lines([21], [1], 2), sd=0.002)
    assert gl.fit_peaks("y ~ peaks(x, [20, 21], fwhm=[4, 2])", data).peaks.area[1] == pytest.approx(-1, rel=0.02)


def test_a_narrow_dip_in_a_broad_peak_is_a_dip():
    data = measured(lines([20], [30], 8) - lines([21], [1], 0.8))
    assert_allclose(gl.fit_peaks("y ~ peaks(x, [19.5, 21.1])", data).peaks.area, [30, -1], rtol=0.05)


@pytest.mark.parametrize(
    "terms, centers, areas, fwhm",
    [
        ("peaks(x, 3)", [8, 20, 21.2], [1, 6, 3], 1.5),
        ("peaks(x, 3, shared='fwhm')", [8, 20, 21.2], [1, 6, 3], 1.5),
        ("peaks(x, 3)", [8, 20, 30], [-2, 20, 0.5], [1, 6, 0.4]),
        ("peaks(x, [8.2]) + peaks(x, 2)", [8, 20, 30], [5, 1, 2], 1.5),
        ("peaks(x, 8.0)", [8], [5], 1.5),
    ],
)
def test_centres_are_found(terms, centers, areas, fwhm):
    table = gl.fit_peaks(f"y ~ {terms} + x", measured(lines(centers, areas, fwhm) + 0.02 * X)).peaks
    assert (np.abs(table.center - centers) < 4 * table.center_se).all()
    assert (np.abs(table.area - areas) < 4 * table.area_se).all()


def test_neither_gaps_nor_humps_are_taken_for_peaks():
    centers = [5.4, 9.1, 11.7, 15.2, 17.5, 28.4]
    mean = lines(centers, [4, 5, 8, 6, 4, 2], [0.7, 0.9, 0.8, 0.5, 1, 0.6]) + 5 * np.exp(-(((X - 16) / 8) ** 2))
    assert_allclose(gl.fit_peaks("y ~ peaks(x, 6) + s(x)", measured(mean, 0.1)).peaks.center, centers, atol=0.05)


def test_a_smooth_background_gives_honest_errors(tmp_path):
    mean, scores = lines([12, 26], [3, 2], 1) + 3 * np.sin(X / 4), []
    for seed in range(12):
        fit = gl.fit_peaks("y ~ peaks(x, 2) + s(x)", measured(mean, 0.1, seed))
        scores += list((fit.peaks.area - [3, 2]) / fit.peaks.area_se)
    assert abs(np.mean(scores)) < 0.6 and 0.6 < np.std(scores) < 1.4
    assert np.abs(fit.components()["background"] - 3 * np.sin(X / 4)).max() < 0.1
    assert fit.hatvalues.sum() == pytest.approx(len(X) - fit.df_resid)
    fit.save(tmp_path / "fit.gamlite")
    assert str(gl.load(tmp_path / "fit.gamlite").summary()) == str(fit.summary())
    assert "effective degrees of freedom" in str(fit.summary())


@pytest.mark.parametrize("background", [0.3, 0])
def test_few_counts_solve_the_score_equations(background):
    data = {"x": X, "y": np.random.default_rng(1).poisson(lines([20], [8], 3) + background)}
    fit = gl.fit_peaks(f"y ~ peaks(x, [19]) + {int(background > 0)}", data, family="poisson")
    scores = fit.model_matrix().T @ (data["y"] / fit.fittedvalues - 1)
    assert np.abs(scores * fit.bse).max() < 1e-5 and np.isfinite(fit.aic)


def test_a_background_of_zero_changes_nothing():
    data = {"x": X, "y": np.random.default_rng(1).poisson(lines([20], [80], 1))}
    bare, fit = (gl.fit_peaks(f"y ~ peaks(x, 1) + {terms}", data, family="poisson") for terms in ("0", "x"))
    assert_allclose(fit.peaks, bare.peaks, rtol=0.02)
    assert fit.hatvalues.sum() == pytest.approx(5)


@pytest.mark.parametrize("function", ["fit_peaks", "nls"])
def test_a_smooth_background_grows_to_follow_fringes(function):
    fringes = np.sin(2.2 * X)
    data = measured(lines([20], [3], 0.3) + fringes)
    if function == "nls":
        fit = gl.nls("y ~ a * profile(x, c, w)", data, start={"a": 2, "c": 20, "w": 0.4}, background="~ s(x)")
    else:
        fit = gl.fit_peaks("y ~ peaks(x, [20]) + s(x)", data)
    assert np.std(fit.fittedvalues - lines([20], [3], 0.3) - fringes) < 0.025


def test_a_voigt_reports_both_widths():
    data = measured(5 * special.voigt_profile(X - 20, 1.2 / np.sqrt(8 * np.log(2)), 0.8 / 2), sd=0.01)
    peak = gl.fit_peaks("y ~ 0 + peaks(x, [20], 'voigt')", data).peaks.iloc[0]
    env = {"voigt": lambda x, g, lor: special.voigt_profile(x, g / np.sqrt(8 * np.log(2)), lor / 2)}
    written = gl.nls("y ~ a * voigt(x - c, g, lor)", data, start={"g": 1, "lor": 1, "a": 4, "c": 20}, env=env)
    assert_allclose(peak[["fwhm_gaussian", "fwhm_lorentzian"]], written.params[:2], rtol=1e-6)
    assert_allclose(peak[["fwhm_gaussian_se", "fwhm_lorentzian_se"]], written.bse[:2], rtol=1e-4)


@pytest.mark.parametrize(
    "formula, arguments, message",
    [
        (DOUBLET, {"ties": {"centre[1]": "center[0]"}}, "not a parameter of the peaks"),
        (DOUBLET, {"ties": {"area[1]": "area[2]"}}, "not a parameter of the peaks"),
        (DOUBLET, {"ties": {"area[1]": "area / 2"}}, "needs a peak's number"),
        (DOUBLET, {"ties": {"area[1]": "area[0]", "area[0]": "area[1]"}}, "circle"),
        (DOUBLET, {"ties": {"area[1]": "area[0] * x"}}, "parameters and your constants"),
        (DOUBLET, {"ties": {"fwhm[1]": "-fwhm[0]"}}, "At the start"),
        (DOUBLET, {"ties": {"area[1]": 3}, "bounds": {"area[1]": (0, 1)}}, "is tied"),
        (DOUBLET, {"ties": {"fwhm[1]": 1.5}, "bounds": {"fwhm": (1, 1.45)}}, "outside its bounds"),
        (DOUBLET, {"ties": ["area[1]"]}, "expressions by name"),
        (DOUBLET, {"bounds": {"eta": (0, 1)}}, "not a parameter of the peaks"),
        (DOUBLET, {"bounds": {"fwhm": (-2, -1)}}, "no room"),
        ("y ~ peaks(x, 20) + x", {}, r"of the 20 peaks.*peaks\(x, \[20\]\)"),
        ("y ~ peaks(x, 0)", {}, "count of peaks"),
    ],
)
def test_bad_requests_are_refused(formula, arguments, message, doublet):
    with pytest.raises((gl.FormulaError, gl.DataError), match=message):
        gl.fit_peaks(formula, doublet, **arguments)
