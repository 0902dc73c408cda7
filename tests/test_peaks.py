"""`fit_peaks`, against R, against `nls` and against a known truth."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gamlite as gl

X = np.linspace(0, 30, 600)
OWN = {
    "gaussian": {},
    "lorentzian": {},
    "pseudo_voigt": {"eta": 0.3},
    "voigt": {"ratio": 0.6},
    "pearson4": {"m": 1.6, "skew": 0.8},
    "pearson7": {"m": 1.5},
    "beta": {"a": 3, "b": 5},
}


def signal(centers, widths, areas, shape="gaussian", x=X, noise=0.01, seed=0):
    y = gl.profile(x[:, None], centers, widths, shape, **OWN[shape]) @ np.array(areas, float) + 1 + 0.01 * x
    return pd.DataFrame({"x": x, "y": y + np.random.default_rng(seed).normal(0, noise, len(x))})


@pytest.fixture
def pair():
    return signal([12, 15], [1.5, 2.5], [3, 4], "pseudo_voigt")


@pytest.fixture
def fit(pair):
    return gl.fit_peaks("y ~ peaks(x, [11.6, 15.5], 'pseudo_voigt') + x", pair)


@pytest.mark.parametrize("shape", ["gaussian", "lorentzian", "pseudo_voigt", "pearson7"])
def test_a_weighted_fit_is_minpacks(r, shape):
    answers = r("signals")["peaks"][shape]
    data = {"x": r("signals")["x"], "y": answers["y"]}
    fit = gl.fit_peaks("y ~ peaks(x, [7.5, 11.8], shape) + x", data, weights=r("signals")["weights"])
    for own, suffix, name in ((fit.params, "", "params"), (fit.bse, "_se", "bse")):
        columns = [fit.peaks[column + suffix] for column in ("height", "center", "fwhm", *OWN[shape])]
        assert_allclose(np.concatenate([*columns[:3], own.iloc[:2], *columns[3:]]), answers[name], rtol=1e-5)
    assert_allclose([fit.deviance, fit.aic], [answers["deviance"], answers["aic"]], rtol=1e-9)


@pytest.mark.parametrize("shape", OWN)
def test_each_shape_is_recovered_from_rough_centres(shape):
    truth = {"center": [9, 12.5, 20], "fwhm": [1.2, 3, 2], "area": [2, 4, -3]}
    peaks = gl.fit_peaks("y ~ peaks(x, [8.6, 13.4, 19], shape) + x", signal(*truth.values(), shape)).peaks
    for name, values in (truth | OWN[shape]).items():
        assert (np.abs(peaks[name] - values) < 4 * peaks[f"{name}_se"]).all(), name
    assert (peaks["center_se"] < 0.03).all()


@pytest.mark.parametrize("shape", ["voigt", "pearson4", "beta"])
def test_errors_and_intervals_are_those_of_nls(shape):
    data = signal([12], [4], [6], shape)
    fit = gl.fit_peaks("y ~ peaks(x, [11], shape) + x", data)
    own = "".join(f", {name}={name}" for name in OWN[shape])
    start = {"b0": 1, "b1": 0, "A": 6, "c": 12, "w": 4} | OWN[shape]
    other = gl.nls(f"y ~ b0 + b1 * x + A * profile(x, c, w, shape{own})", data, start=start)
    assert_allclose(fit.params, other.params, rtol=1e-6)
    assert_allclose(fit.cov_params(), other.cov_params(), rtol=1e-3, atol=1e-12)
    assert_allclose(fit.predict_interval(), other.predict_interval(), rtol=1e-5)
    assert_allclose(fit.model_matrix(), other.model_matrix(), atol=1e-5)


def test_intervals_cover_the_truth():
    tables = [gl.fit_peaks("y ~ peaks(x, [11]) + x", signal([12], [3], [1], seed=seed)).peaks for seed in range(60)]
    table = pd.concat(tables)
    for name, value in {"center": 12, "fwhm": 3, "area": 1, "height": gl.profile(0, 0, 3)}.items():
        assert 0.75 < ((table[name] - value) / table[f"{name}_se"]).std() < 1.25, name


@pytest.mark.parametrize("origin, step, size, level", [(1.7e9, 1, 1, 0), (0, 1e-9, 1e-20, 0), (0, 1e14, -1e9, 1e7)])
def test_units_and_origins_change_nothing(pair, fit, origin, step, size, level):
    data = {"x": origin + step * pair["x"], "y": size * (pair["y"] + level)}
    env = {"centers": origin + step * np.array([11.6, 15.5])}
    peaks = gl.fit_peaks("y ~ peaks(x, centers, 'pseudo_voigt') + x", data, env=env).peaks
    found = [(peaks["center"] - origin) / step, peaks["area"] / step / size, peaks["fwhm_se"] / step, peaks["eta"]]
    assert_allclose(found, fit.peaks[["center", "area", "fwhm_se", "eta"]].T, rtol=1e-5)


def test_dates_shuffled_and_missing_rows(pair, fit):
    first = pd.Timestamp("2024-03-01", tz="Asia/Tokyo")
    data = pair.assign(x=first + pd.to_timedelta(pair["x"], "D")).reindex(range(605)).sample(frac=1, random_state=0)
    dated = gl.fit_peaks("y ~ peaks(x, ['2024-03-12', '2024-03-17'], 'pseudo_voigt') + x", data)
    assert_allclose((dated.peaks["center"] - first) / pd.Timedelta("1D"), fit.peaks["center"], rtol=1e-7)
    assert_allclose(dated.fittedvalues.sort_index(), fit.fittedvalues, rtol=1e-7)
    assert "2024-03-1" in str(dated.summary())
    assert len(dated.plot().axes) == 2


def test_threads_do_not_change_the_bits():
    data, found = signal([12, 15], [1.5, 2.5], [3, 4], x=np.linspace(0, 30, 40_000)), []
    for threads in (1, 2):
        with gl.options(threads=threads):
            found.append(gl.fit_peaks("y ~ peaks(x, [11.6, 15.5]) + x", data).params)
    assert_array_equal(*found)


@pytest.mark.parametrize(
    "truth, centers, expected",
    [
        (([15, 15.3], [8, 0.3], [10, 0.3]), [14, 15.4], [15, 15.3]),
        (([12], [0.6], [1]), [14.5], [12]),
        (([8, 20], [1, 1], [1, 6]), [8.2], [8]),
        (([8, 20], [1, 1], [1, 6]), [20.3, 7.8], [20, 8]),
    ],
    ids=["narrow on broad", "far from the start", "beside a larger peak that is not fitted", "in the order given"],
)
@pytest.mark.filterwarnings("ignore:Peak 0 cannot be told apart")
def test_the_search_finds_the_peaks_meant(truth, centers, expected):
    assert_allclose(gl.fit_peaks("y ~ peaks(x, centers) + x", signal(*truth)).peaks["center"], expected, atol=0.05)


def test_narrow_lines_in_a_long_scan():
    data = signal([5, 20, 20.01], [0.002, 0.004, 0.003], [0.01] * 3, x=np.linspace(0, 30, 100_000), noise=0.05)
    fit = gl.fit_peaks("y ~ peaks(x, [5.001, 20.001, 20.009]) + x", data)
    assert_allclose(fit.peaks["fwhm"], [0.002, 0.004, 0.003], rtol=0.05)


def test_fixed_peaks_are_rbf(pair):
    fit = gl.fit_peaks("y ~ peaks(x, [12, 15], fwhm=[1.5, 2.5], fixed=['center', 'fwhm']) + x", pair)
    linear = gl.lm("y ~ rbf(x, [12, 15], [1.5, 2.5]) + x", pair)
    assert_allclose(fit.peaks[["height", "height_se"]].T, [linear.params.iloc[1:3], linear.bse.iloc[1:3]])
    assert_allclose(fit.predict_terms(), linear.predict_terms(), atol=1e-10)
    assert fit.peaks["center_se"].isna().all()


def test_shared_parameters_can_be_tested(fit):
    tied = fit.update(". ~ peaks(x, [11.6, 15.5], 'pseudo_voigt', shared='eta') + x")
    assert tied.peaks["eta"].nunique() == 1 and "eta[0-1]" in tied.params
    test = gl.anova(tied, fit).iloc[1]
    contrast = np.array([1, -1])
    wald = (contrast @ fit.params.iloc[-2:]) ** 2 / (contrast @ fit.cov_params().iloc[-2:, -2:] @ contrast)
    assert test["df"] == 1
    assert_allclose(test["statistic"], wald, rtol=0.02)


def test_any_linear_background_and_several_shapes(pair):
    data = pair.assign(g=["a", "b"] * 300)
    formula = "y ~ peaks(x, [12], 'lorentzian') + peaks(x, [15], 'voigt') + bs(x, df=4) + g + x + offset(x^2 / 900)"
    with pytest.warns(gl.GamliteWarning, match="Aliased"):
        fit = pickle.loads(pickle.dumps(gl.fit_peaks(formula, data)))
    assert fit.params.isna().equals(fit.bse.isna()) and fit.params.isna().sum() == 1
    assert list(fit.peaks["ratio"].isna()) == [True, False]
    assert_allclose(fit.components().sum(axis=1), fit.fittedvalues)
    assert_allclose([fit.hatvalues.sum(), np.square(fit.resid).sum()], [600 - fit.df_resid, fit.deviance])
    assert_allclose(fit.model_matrix().T @ fit.resid, 0, atol=1e-6)


def test_a_shape_at_the_end_of_its_range_is_noted():
    fit = gl.fit_peaks("y ~ peaks(x, [12], 'pseudo_voigt') + x", signal([12], [3], [5], "beta"))
    assert fit.peaks["eta"][0] == 0
    assert "eta[0] is at the end of its range" in str(fit.summary())


@pytest.mark.parametrize("seed", range(6))
def test_a_peak_that_is_not_there_is_named(seed):
    # The project's settings turn the warning into an error too.
    with pytest.raises((gl.DataError, gl.GamliteWarning), match=r"[Pp]eak [01]"):
        gl.fit_peaks("y ~ peaks(x, [12, 22]) + x", signal([12], [2], [3], seed=seed))


@pytest.mark.parametrize(
    "right, message",
    [
        ("x", "needs a term such as peaks"),
        ("peaks(x, [80])", "outside the range"),
        ("peaks(x, [12, 12])", "cannot be told apart"),
        ("peaks(x, [12], fwhm=1e4)", "out of scale"),
        ("peaks(x, [12], fixed='fwhm')", "needs its value"),
        ("peaks(x, [12], shared='eta')", "not one of"),
        ("peaks(x, [12]):x", "interaction"),
        ("peaks(x, [12]) + lo(x)", "cannot hold lo"),
        ("peaks(x, [12]) + peaks(sqrt(x), 4)", "one variable"),
        ("peaks(x, [12]) + I(2 * y)", "background alone"),
        ("peaks(x, [12], fwhm=2, fixed=['center', 'fwhm']) + rbf(x, [12], 2)", r"told apart: area\[0\]"),
    ],
)
def test_bad_requests_are_refused(pair, right, message):
    with pytest.raises((gl.FormulaError, gl.DataError), match=message):
        gl.fit_peaks(f"y ~ {right}", pair)


def test_the_plot_has_the_fit_its_parts_and_the_difference(fit):
    top, below = fit.plot().axes
    assert len(top.lines) == 4
    x, y = top.lines[-1].get_data()
    assert_allclose(y, fit.predict({"x": x}))
    assert_allclose(below.collections[0].get_offsets()[:, 1], fit.resid)


def test_a_centre_among_brief_durations_keeps_its_digits():
    data = signal([12.3], [2], [5], x=np.arange(0, 30, 0.125))
    data["t"], start = pd.to_timedelta((1000 * data.x).astype(int), "ns"), 12e-6 / 86_400
    fit = gl.fit_peaks("y ~ peaks(t, centers=[start]) + x", data, env={"start": start})
    microseconds = gl.fit_peaks("y ~ peaks(x, centers=[12]) + x", data).peaks.center[0]
    assert fit.peaks.center[0] == pd.Timedelta(round(1000 * microseconds), "ns")
    assert str(fit.peaks.center[0]) in str(fit.summary())


def test_a_centre_may_lie_in_the_hour_that_repeats_when_clocks_go_back():
    data, first = signal([12.5], [2], [5]), pd.Timestamp("2020-10-24 12:00", tz="UTC")
    data["t"] = (first + pd.to_timedelta(data.x, "h")).dt.tz_convert("Europe/Paris")
    fit = gl.fit_peaks("y ~ peaks(t, centers=[start]) + x", data, env={"start": first.timestamp() / 86_400 + 0.5})
    assert re.search(r"2020-10-25 02:(29|30):\d\d\+02:00", str(fit.summary()))
