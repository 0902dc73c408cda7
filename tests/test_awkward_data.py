"""Awkward data gives the clean result through every kind of fitting function, and so do extreme magnitudes."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gamlite as gl


def on_path(method, by="cv", **arguments):
    return lambda data, **more: method("y ~ ns(x, 4) + z", data, cv=4, **arguments, **more).best(by)


FITTERS = {
    "loess": partial(gl.loess, "y ~ x", span=0.4),
    "loess surface": partial(gl.loess, "y ~ x + z"),
    "robust loess": partial(gl.loess, "y ~ x", robust=True),
    "spline": partial(gl.smooth_spline, "y ~ x"),
    "spline by df": partial(gl.smooth_spline, "y ~ x", df=6),
    "lo": partial(gl.gam, "y ~ lo(x) + z"),
    "lo surface": partial(gl.gam, "y ~ lo(x, z)"),
    "lo and s": partial(gl.gam, "y ~ lo(x, degree=2) + s(z, 3)"),
    "te": partial(gl.gam, "y ~ te(x, z, k=4)"),
    "best_subset": on_path(gl.best_subset, unit="column"),
    "stepwise": on_path(gl.stepwise, unit="column"),
    "lasso": on_path(gl.lasso),
    "lars": on_path(gl.lars),
    "pcr": on_path(gl.pcr),
    "pls": on_path(gl.pls),
}
UNSCALED = {
    "ridge": on_path(gl.ridge),
    "nls": partial(gl.nls, "y ~ a + b * exp(-((x - m) / 20)^2)", start={"a": 5, "b": 2, "m": 50}),
    "fit_peaks": partial(gl.fit_peaks, "y ~ peaks(x, [55])"),
}
every = pytest.mark.parametrize("fit", (FITTERS | UNSCALED).values(), ids=FITTERS | UNSCALED)
scalable = pytest.mark.parametrize("fit", FITTERS.values(), ids=FITTERS)


@pytest.fixture
def d(rng):
    x, z = rng.integers(0, 120, 150).astype(float), rng.normal(size=150)
    y = 5 + 2 * np.exp(-(((x - 60) / 20) ** 2)) + z / 4 + rng.normal(0, 0.3, 150)
    return pd.DataFrame({"y": y, "x": x, "z": z, "w": rng.uniform(1, 3, 150)})


@every
def test_missing_rows_zero_weights_and_duplicate_labels(d, fit):
    clean = fit(d, weights="w")
    spoilt = d.head(4).assign(x=[np.nan, 3, 1e4, 7], y=[1, np.nan, 1e4, 2], w=[1, 1, 0, np.nan])
    dirty = fit(pd.concat([spoilt, d]), weights="w")
    pd.testing.assert_series_equal(dirty.fittedvalues, clean.fittedvalues, check_index_type=False)
    new = pd.concat([spoilt.head(1), d.head(2)])
    assert_allclose(dirty.predict(new), [np.nan, *clean.fittedvalues[:2]], rtol=1e-7)


@every
def test_weights_follow_their_labels(d, fit):
    assert_allclose(fit(d, weights=d.w[::-1]).fittedvalues, fit(d, weights="w").fittedvalues)
    for weights in (d.w[1:], d.w.to_numpy()[1:], -d.w, 0 * d.w):
        with pytest.raises(gl.DataError, match=r"(?i)weight"):
            fit(d, weights=weights)


@every
def test_dtypes(d, fit):
    other = d.astype({"x": "uint8", "y": "Float64", "z": object})
    assert_allclose(fit(other).predict(d.astype({"x": "Int16"})), fit(d).fittedvalues, rtol=1e-7)


@scalable
def test_dates(d, fit):
    dated = d.assign(x=pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(d.x, unit="D"))
    assert_allclose(fit(dated).predict(dated), fit(d).fittedvalues, rtol=1e-6)


@scalable
@pytest.mark.parametrize(
    ("x_unit", "x_shift", "y_unit", "y_shift", "w_unit"),
    [(1e-40, 0, 1e30, 0, 1e-20), (1e40, 0, 1e-30, 0, 1e20), (1, 1.7e12, 1, 1e7, 1)],
)
def test_units_and_offsets(d, fit, x_unit, x_shift, y_unit, y_shift, w_unit):
    moved = d.assign(x=d.x * x_unit + x_shift, y=d.y * y_unit + y_shift, w=d.w * w_unit)
    found, expected = fit(moved, weights="w"), fit(d, weights="w")
    assert_allclose((found.fittedvalues - y_shift) / y_unit, expected.fittedvalues, atol=1e-4)


@every
@pytest.mark.filterwarnings("ignore::gamlite.GamliteWarning")
@pytest.mark.parametrize(
    "change",
    [
        *(lambda d, n=n: d.head(n) for n in (0, 1, 2, 3, 5, 9)),
        *(lambda d, k=k: d.assign(x=d.x % k) for k in (1, 2, 3, 5)),
        lambda d: d.assign(x=d.x.clip(lower=110)),
        lambda d: d.assign(y=3.0),
    ],
)
def test_few_rows_and_ties_get_a_fit_or_a_reason(d, fit, change):
    d = change(d)
    try:
        found = fit(d)
    except (gl.DataError, gl.FormulaError):
        return
    assert np.abs(found.resid).max() <= np.ptp(d.y) + 1e-9
    assert_allclose(found.predict(d), found.fittedvalues, atol=1e-7)
    assert "Formula" in str(found.summary())


@pytest.mark.parametrize("shift", [1.7e9, -1.7e12])
@pytest.mark.parametrize(
    "terms",
    ["poly(x, 4, raw=TRUE)", "piecewise(x, knot)", "g * piecewise(x, knot, 2, -1)", "0 + g + poly(x, 3, raw=T)"],
)
def test_raw_powers_of_timestamps(d, terms, shift):
    d["g"], moved = d.z > 0, d.assign(x=d.x + shift, g=d.z > 0)
    expected = gl.lm(f"y ~ {terms}", d, env={"knot": 60})
    with pytest.warns(gl.GamliteWarning, match=r"powers of \(x [-+] 17000+\)"):
        found = gl.lm(f"y ~ {terms}", moved, env={"knot": 60 + shift})
    assert_allclose(found.params, expected.params, rtol=1e-8)
    assert_allclose(found.predict_interval(moved), expected.predict_interval(d), rtol=1e-8)


def test_raw_powers_stay_raw_where_the_origin_matters(d):
    d["x"] += 1e8
    assert_allclose(gl.lm("y ~ 0 + poly(x, 2, raw=T)", d).model_matrix(), gl.poly(d.x, 2, raw=True))


@pytest.mark.parametrize("family", ["quasipoisson", "poisson", "inverse_gaussian", gl.Tweedie(power=1.2)])
@pytest.mark.parametrize("ratio", [1e10, 1e-10, 1e12])
def test_means_far_apart(rng, family, ratio):
    g = np.arange(200) % 2
    d = pd.DataFrame({"g": g > 0, "y": np.ceil(rng.gamma(5, size=200) * ratio**g / min(ratio, 1))})
    fit = gl.glm("y ~ g", d, family=family, link="log")
    assert fit.converged and all("overdispersed" in note for note in fit.summary().notes)
    assert_allclose(fit.fittedvalues, d.groupby("g").y.transform("mean"), rtol=1e-4)
