"""Backfitting on the rows, against the engine's solution of the same equations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gamlite as gl
from gamlite import regression
from gamlite.results.raw_predictor import RawPredictor


def rows_of(n, seed=0):
    rng = np.random.default_rng(seed)
    x, z, u = rng.uniform(size=(3, n))
    rows = pd.DataFrame({"x": x, "z": 2000 + 30 * z, "near": x + u / 5, "ties": rng.integers(12, size=n)})
    rows = rows.assign(g=rng.choice(list("abc"), n), w=rng.lognormal(size=n), u=u)
    return rows.assign(y=50 + np.sin(6 * x) + z**2 + rng.normal(0, 0.3, n))


@pytest.mark.parametrize(
    ("formula", "n"),
    [
        ("y ~ lo(x)", 60),
        ("y ~ s(x, df=5) + g + lo(z, span=0.3) + offset(u)", 120),
        ("y ~ lo(x, degree=2) + lo(near, degree=0) + s(ties, 3)", 150),
        ("y ~ lo(x, z, span=0.6) + g * u + bs(ties, df=4)", 100),
        ("y ~ lo(ties, span=0.7) + s(z, df=8) + s(log(w), df=2.5)", 600),
    ],
)
@pytest.mark.parametrize("weights", [None, "w"])
def test_sweeps_give_the_engines_fit(monkeypatch, formula, n, weights):
    rows, new = rows_of(n), rows_of(30, seed=1)
    swept = gl.gam(formula, rows, weights=weights)
    monkeypatch.setattr(regression, "fit_by_sweeps", lambda *_: None)
    direct = gl.gam(formula, rows, weights=weights)
    assert isinstance(swept._model.predictor, RawPredictor)
    assert_allclose(swept.fittedvalues, direct.fittedvalues, atol=1e-8, rtol=0)
    assert_allclose([swept.deviance, swept.df_resid, *swept.edf], [direct.deviance, direct.df_resid, *direct.edf])
    new = new.assign(ties=new.ties.clip(rows.ties.min(), rows.ties.max()))
    assert_allclose(swept.predict_interval(new), direct.predict_interval(new), atol=1e-7, rtol=0)
    assert str(swept.summary()) == str(direct.summary())


def test_a_saved_fit_predicts_the_same_to_the_bit(tmp_path):
    rows = rows_of(50)
    fit = gl.gam("y ~ lo(x) + u + s(z, df=3) + g", rows)
    fit.save(tmp_path / "fit")
    loaded = gl.load(tmp_path / "fit")
    assert_array_equal(loaded.predict_interval(rows), fit.predict_interval(rows))
    assert loaded.edf.equals(fit.edf)


def test_an_aliased_column_is_still_reported():
    with pytest.warns(gl.GamliteWarning, match="Aliased"):
        gl.gam("y ~ lo(x) + u + I(2 * u)", rows_of(50))
