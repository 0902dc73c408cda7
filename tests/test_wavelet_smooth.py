"""`wavelet_smooth`, against PyWavelets' own transforms and against a known truth."""

import pickle

import numpy as np
import pandas as pd
import pytest
import pywt
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import gamlite as gl
from gamlite.signals.thresholding import sure_threshold

TRUTH = pywt.data.demo_signal("Doppler", 1024) * 24


@pytest.fixture
def data(rng):
    return pd.DataFrame({"t": np.arange(1024), "y": TRUTH + rng.normal(size=1024)})


def smoothed(y, **arguments):
    return gl.wavelet_smooth("y ~ t", {"t": np.arange(len(y)), "y": y}, **arguments).fittedvalues.to_numpy()


@pytest.mark.parametrize("mode", ["hard", "soft"])
@pytest.mark.parametrize("name", ["haar", "db3", "sym8", "bior2.2"])
def test_both_transforms_are_pywavelets(data, name, mode):
    y, arguments = data["y"].to_numpy(copy=True), {"wavelet": name, "level": 5, "threshold": 3, "mode": mode}

    def shrunk(coefficients):
        return [coefficients[0], *(pywt.threshold(details, 3, mode) for details in coefficients[1:])]

    mirrored = pywt.swt(np.append(y, y[::-1]), name, 5, trim_approx=True)
    assert_allclose(smoothed(y, **arguments), pywt.iswt(shrunk(mirrored), name)[:1024], atol=1e-9)
    expected = pywt.waverec(shrunk(pywt.wavedec(y, name, level=5)), name)
    assert_allclose(smoothed(y, invariant=False, **arguments), expected, atol=1e-9)


@pytest.mark.parametrize("threshold, mode", [("universal", "hard"), ("sure", "hard"), ("sure", "soft")])
def test_a_rule_is_nearly_as_good_as_the_best_threshold_in_hindsight(data, threshold, mode):
    def error(threshold):
        return np.mean((smoothed(data["y"], threshold=threshold, mode=mode) - TRUTH) ** 2)

    assert error(threshold) < 1.25 * min(map(error, np.arange(0.5, 6, 0.25))) < 0.3


@pytest.mark.parametrize("invariant", [True, False])
@pytest.mark.parametrize("name", ["sym8", "bior3.5"])
def test_thresholds_follow_the_noise_of_each_level(rng, name, invariant):
    y = rng.normal(0, 3, 2**15)
    fit = gl.wavelet_smooth("y ~ t", {"t": np.arange(2**15), "y": y}, wavelet=name, level=4, invariant=invariant)
    spreads = [details.std() for details in pywt.swt(y, name, 4, trim_approx=True)[:0:-1]]
    assert_allclose(fit.noise, 3, rtol=0.03)
    assert_allclose(fit.levels["threshold"] / np.sqrt(2 * np.log(2**15)), spreads, rtol=0.05)


@pytest.mark.parametrize("mode", ["hard", "soft"])
def test_sure_nearly_minimises_the_true_loss(rng, mode):
    means = rng.normal(0, 4, 20_000) * (rng.uniform(size=20_000) < 0.2)
    values = means + rng.normal(size=20_000)

    def loss(threshold):
        return np.mean((pywt.threshold(values, threshold, mode) - means) ** 2)

    assert loss(sure_threshold(np.abs(values), 20_000, 20_000, mode)) < 1.02 * min(map(loss, np.arange(0.1, 5, 0.1)))


@given(st.integers(4, 300), st.booleans(), st.sampled_from(["universal", "sure"]))
def test_any_length_order_and_units(n, invariant, threshold):
    random = np.random.default_rng(n)
    data = pd.DataFrame({"t": np.arange(n), "y": 5 * np.sin(np.arange(n) / 9) + random.normal(size=n)})
    other = data.assign(t=1e9 + data["t"] / 7, y=1e-12 * (data["y"] + 1e6)).iloc[random.permutation(n)]
    first, second = (gl.wavelet_smooth("y ~ t", d, invariant=invariant, threshold=threshold) for d in (data, other))
    assert second.fittedvalues.index.equals(other.index)
    assert_allclose(second.fittedvalues.sort_index() * 1e12 - 1e6, first.fittedvalues, atol=1e-7)
    assert_allclose(smoothed(data["y"], invariant=invariant, threshold=0), data["y"])


def test_shifting_the_signal_shifts_the_fit(data):
    y = data["y"].to_numpy()
    assert_allclose(*(smoothed(y[i:], threshold=3, level=3)[200 - i : 800 - i] for i in (0, 1)), atol=1e-9)


def test_a_trend_is_not_wrapped_round(rng):
    line = np.linspace(0, 100, 1000)
    assert np.abs(smoothed(line + rng.normal(size=1000)) - line).max() < 1.5


@pytest.mark.parametrize("x", [pd.date_range("1930", periods=1024, freq="MS"), (np.arange(1024) / 30).round(3)])
def test_months_and_rounded_values_count_as_even(data, x):
    assert_allclose(gl.wavelet_smooth("y ~ t", data.assign(t=x)).fittedvalues, smoothed(data["y"]))


def test_uneven_spacing_points_to_a_spline(data):
    for uneven, cause in [
        (data.assign(t=data["t"] ** 1.01), "steps run from"),
        (data.assign(t=data["t"] // 2), "repeated"),
        (data.assign(y=data["y"].mask(data["t"] == 9)), "1 row left out"),
    ]:
        with pytest.raises(gl.DataError, match=rf"{cause}.*s\(t\)"):
            gl.wavelet_smooth("y ~ t", uneven)


def test_predictions_updates_and_reports(data):
    fit = pickle.loads(pickle.dumps(gl.wavelet_smooth("y ~ t", data, wavelet="db4")))
    values = fit.fittedvalues
    assert_allclose(fit.predict({"t": [700.5, 3, np.nan]}), [values[700:702].mean(), values[3], np.nan])
    assert_allclose(fit.update("2 * y ~ .").fittedvalues, 2 * values)
    assert_allclose(fit.deviance, np.square(fit.resid).sum())
    assert "db4, hard universal threshold" in str(fit.summary())
    assert_allclose(fit.plot().axes[0].lines[0].get_ydata(), values)
    with pytest.raises(gl.DataError, match="beyond the fitted range"):
        fit.predict({"t": [2000]})


def test_the_plot_of_a_long_signal_keeps_a_spike(rng):
    y = rng.normal(size=50_001) + 40 * (np.arange(50_001) == 31_234)
    top = gl.wavelet_smooth("y ~ t", {"t": np.arange(50_001), "y": y}).plot().axes[0]
    assert top.lines[0].get_ydata().max() > 35 and len(top.lines[0].get_ydata()) < 13_000


@pytest.mark.parametrize("name", ["params", "bse", "aic", "hatvalues", "predict_interval", "anova", "model_matrix"])
def test_a_method_without_meaning_says_so(data, name):
    with pytest.raises(AttributeError, match="no meaning for a fit by wavelet_smooth"):
        getattr(gl.wavelet_smooth("y ~ t", data), name)()


def test_a_signal_without_noise_is_noted():
    with pytest.warns(gl.GamliteWarning, match="no noise was found"):
        assert_allclose(smoothed(np.arange(256) // 100), np.arange(256) // 100, atol=1e-9)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"formula": "y ~ t + I(t^2)"}, "one variable"),
        ({"weights": np.arange(1, 1025)}, "no weights"),
        ({"wavelet": "morl"}, "not a discrete wavelet"),
        ({"level": 11}, "from 1 to 10"),
        ({"threshold": -1}, "at least 0"),
        ({"threshold": "SURE"}, "Did you mean 'sure'"),
        ({"mode": "firm"}, "not one of"),
    ],
)
def test_bad_requests_are_refused(data, arguments, message):
    with pytest.raises(ValueError, match=message):
        gl.wavelet_smooth(**{"formula": "y ~ t", "data": data} | arguments)


NOISES = {
    "autoregressive": lambda white: lfilter([1], [1, -0.7], white),
    "apodised": lambda white: np.convolve(white, np.hanning(9), "same"),
    "zero-filled": lambda white: np.fft.irfft(np.fft.rfft(white)[: len(white) // 4], len(white)),
}


@pytest.mark.parametrize("invariant", [True, False])
@pytest.mark.parametrize("kind", NOISES)
def test_correlated_noise_is_removed(kind, invariant, rng):
    x, noise = np.arange(8192), NOISES[kind](rng.normal(size=8192))
    truth = 12 * np.exp(-(((x - 2000) / 150) ** 2)) + 8 * (x > 5000)
    fit = gl.wavelet_smooth("y ~ x", {"x": x, "y": truth + noise / noise.std()}, invariant=invariant)
    assert np.std(fit.fittedvalues - truth) < 0.4
    assert fit.noise == pytest.approx(1, rel=0.15)


@pytest.mark.parametrize("n", [512, 4096])
@pytest.mark.parametrize("kind", NOISES)
def test_a_dense_signal_is_not_taken_for_correlated_noise(kind, n, rng):
    x, noise = np.arange(n), NOISES[kind](rng.normal(size=n))
    for truth in (np.sin(x / 5.2), sum(1 / (1 + ((x - centre) / 6) ** 2) for centre in rng.uniform(0, n, n // 100))):
        for size in (1e-4, 0.15):
            y = truth + size * truth.std() * noise / noise.std()
            assert np.std(gl.wavelet_smooth("y ~ x", {"x": x, "y": y}).fittedvalues - truth) < 1.1 * np.std(y - truth)


@pytest.mark.parametrize("blank", [np.zeros(1500), np.full(1500, 3.7), np.linspace(-2, 0, 1500)])
def test_a_blank_stretch_does_not_hide_the_noise(blank, rng):
    y = np.append(blank, 5 * np.sin(np.linspace(0, 6, 1000)) + rng.normal(0, 0.4, 1000))
    assert gl.wavelet_smooth("y ~ x", {"x": np.arange(2500), "y": y}).noise == pytest.approx(0.4, rel=0.15)
