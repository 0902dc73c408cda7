"""The banded fit of a smoothing spline, against the engine's dense one."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gamlite as gl
from gamlite.results.raw_predictor import RawPredictor
from gamlite.smoothers import banded_fit, spline

SHAPES = {
    "even": lambda rng: rng.uniform(size=60),
    "five": lambda rng: rng.integers(5, size=40) * 1.0,
    "tail": lambda rng: rng.lognormal(0, 1.5, 80),
    "close": lambda rng: rng.integers(12, size=70) + rng.normal(0, 1e-4, 70),
    "more values than knots": lambda rng: 2000 + rng.uniform(size=300),
}


def rows_of(shape, seed=0):
    rng = np.random.default_rng(seed)
    x = SHAPES[shape](rng)
    y = np.sin(5 * pd.Series(x).rank(pct=True)) + rng.normal(0, 0.3, len(x))
    return pd.DataFrame({"x": x, "y": y, "w": rng.lognormal(size=len(x)), "z": rng.normal(0, 0.1, len(x))})


def both_ways(monkeypatch, *args, **keywords):
    banded = gl.smooth_spline(*args, **keywords)
    with monkeypatch.context() as patch:
        patch.setattr(spline, "fit_banded", lambda *_: None)
        return banded, gl.smooth_spline(*args, **keywords)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("given", [{"df": 2.01}, {"df": 4.5}, {"lam": 1e-4}, {"lam": 1e20}])
def test_a_given_smoothness_gives_the_engines_fit(monkeypatch, shape, given):
    rows = rows_of(shape)
    given = {"lam": given["lam"] * np.ptp(rows.x) ** 3} if "lam" in given else given
    banded, dense = both_ways(monkeypatch, "y ~ x + offset(z)", rows, weights="w", **given)
    assert isinstance(banded._model.predictor, RawPredictor)
    new = {"x": np.linspace(rows.x.min() - 1, rows.x.max() + 1, 50), "z": np.zeros(50)}
    assert_allclose(banded.predict_interval(new), dense.predict_interval(new), rtol=1e-7, atol=1e-8)
    assert_allclose([banded.deviance, *banded.edf, *banded.lam], [dense.deviance, *dense.edf, *dense.lam], rtol=1e-7)
    assert banded.edf.index.equals(dense.edf.index)


@pytest.mark.parametrize("shape", ["even", "five", "more values than knots"])
@pytest.mark.parametrize("criterion", ["GCV", "LOOCV"])
def test_cross_validation_finds_the_engines_minimum(monkeypatch, shape, criterion):
    def score(fit):
        leverage = weights * fit.predict_interval(rows)["se"] ** 2 * fit.df_resid / fit.deviance
        slack = 1 - (leverage if criterion == "LOOCV" else leverage.mean())
        return weights @ ((rows.y - fit.fittedvalues) / slack) ** 2

    rows = rows_of(shape)
    weights = rows.w**0.1
    banded, dense = both_ways(monkeypatch, "y ~ x", rows, weights=weights, criterion=criterion)
    assert isinstance(banded._model.predictor, RawPredictor)
    # The engine stops when a step gains less than 1e-5 in log-likelihood, so it is the less exact of the two.
    assert 0 <= np.log(score(dense) / score(banded)) * len(rows) / 2 + 1e-9 < 1e-5
    held = gl.smooth_spline("y ~ x", rows, weights=weights, lam=dense.lam.iloc[0])
    assert_allclose(held.predict_interval(rows), dense.predict_interval(rows), atol=1e-8)
    assert_allclose(banded.model_matrix() @ banded.params, banded.fittedvalues, atol=1e-9)
    assert_allclose(banded.summary().smooths, dense.summary().smooths, rtol=2e-3, atol=1e-12)
    assert str(banded.summary()).splitlines()[0] == str(dense.summary()).splitlines()[0]


@pytest.mark.parametrize("seed", range(12))
def test_faint_curves_and_rival_minima_end_as_in_the_engine(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=40)
    rows = {"x": x, "y": seed % 3 * np.sin(4 * x) / 2 + rng.normal(size=40)}
    banded, dense = both_ways(monkeypatch, "y ~ x", rows, criterion="GCV")
    assert_allclose(banded.fittedvalues, dense.fittedvalues, atol=2e-4)


@pytest.mark.parametrize(("frequency", "is_left"), [(10, False), (120, True), (520, True)])
def test_a_curve_too_fine_for_the_knots_is_left_to_the_engine(monkeypatch, frequency, is_left):
    x = np.linspace(0, 1, 1200)
    rows = {"x": x, "y": np.sin(frequency * x) + np.random.default_rng(0).normal(0, 0.3, len(x))}
    stand_in = gl.smooth_spline("y ~ x", rows, df=3)._model
    monkeypatch.setattr(spline, "fit_terms", lambda *_: stand_in)
    assert (gl.smooth_spline("y ~ x", rows, criterion="GCV")._model is stand_in) == is_left


def test_the_dense_solution_is_made_once_and_only_on_request(monkeypatch):
    calls, solve = [], banded_fit.solve_design
    monkeypatch.setattr(banded_fit, "solve_design", lambda *args: calls.append(1) or solve(*args))
    fit = gl.smooth_spline("y ~ x", rows_of("even"), df=5)
    assert len(fit.fittedvalues) == len(fit.resid) == round(fit.df_resid + fit.edf.sum())
    assert np.isfinite([fit.predict({"x": [0.5]})[0], fit.deviance]).all() and not calls
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: fit.bse.sum(), range(4)))) == len(calls) == 1


def test_copies_predict_the_same_to_the_bit(tmp_path):
    rows = rows_of("tail")
    gl.smooth_spline("y ~ x", rows, df=5).save(tmp_path / "fit")
    fresh = [gl.smooth_spline("y ~ x", rows, df=5) for _ in range(3)]
    for other in (gl.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fresh[0])), copy.deepcopy(fresh[1])):
        assert_array_equal(other.predict_interval(rows), fresh[2].predict_interval(rows))


@pytest.mark.parametrize(("seed", "n", "criterion"), [(120, 40, "LOOCV"), (159, 20, "GCV"), (164, 40, "GCV")])
def test_level_criteria_end_as_in_the_engine(monkeypatch, seed, n, criterion):
    """Simulation found these, where REML or the criterion is so level that two searches could part."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=n) if seed == 120 else np.arange(n)
    y = rng.choice([0, 0.3, 1, 5]) * np.sin(rng.choice([2, 7, 25]) * pd.Series(x).rank(pct=True)) + rng.normal(size=n)
    weights = rng.lognormal(size=n) if seed % 3 == 0 else None
    banded, dense = both_ways(monkeypatch, "y ~ x", {"x": x, "y": y}, weights=weights, criterion=criterion)
    assert_allclose(banded.fittedvalues, dense.fittedvalues, atol=2e-4)
