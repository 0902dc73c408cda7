"""`subset=` and `offset=` give the fit of the chosen rows, and of the formula with `offset()`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gamlite as gl


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    x, t = np.arange(120) / 120, rng.uniform(1, 3, 120)
    y = np.sin(3 * x) + 2 * gl.profile(x, 0.6, 0.1) + np.log(t) + rng.normal(0, 0.1, 120)
    z = np.where(np.arange(120) % 7, rng.random(120), np.nan)
    return pd.DataFrame({"x": x, "t": t, "z": z, "y": y, "g": rng.choice(list("abc"), 120)}, index=np.arange(120) + 5)


SMOOTHERS = [(gl.loess, "y ~ x", {}), (gl.wavelet_smooth, "y ~ x", {})]
WITH_TERMS = [
    *((each, "y ~ x + g", {}) for each in (gl.lm, gl.glm, gl.best_subset, gl.stepwise, gl.lars, gl.pcr, gl.pls)),
    *((each, "y ~ x + g", {"lam": [0.01]}) for each in (gl.lasso, gl.ridge, gl.elastic_net)),
    (gl.gam, "y ~ s(x, k=6)", {}),
    (gl.smooth_spline, "y ~ x", {"df": 5}),
    (gl.fit_peaks, "y ~ peaks(x, [0.6]) + x", {}),
]


def fitted(result):
    return (result.best() if isinstance(result, gl.Path) else result).fittedvalues


@pytest.mark.parametrize(
    ("function", "formula", "more"), [*WITH_TERMS, *SMOOTHERS, (gl.nls, "y ~ a * x", {"start": {"a": 1}})]
)
def test_a_subset_is_the_fit_of_those_rows(rows, function, formula, more):
    want = fitted(function(formula, rows[rows.x > 0.3], **more))
    for subset in ("x > 0.3", rows.x[::-1] > 0.3, rows.x.to_numpy() > 0.3):
        pd.testing.assert_series_equal(fitted(function(formula, rows, subset=subset, **more)), want)


@pytest.mark.parametrize(("function", "formula", "more"), WITH_TERMS)
def test_an_offset_is_the_term(rows, function, formula, more):
    want = fitted(function(f"{formula} + offset(log(t))", rows, **more))
    for offset in ("log(t)", "log t", np.log(rows.t)[::-1], np.log(rows.t.to_numpy())):
        assert_allclose(
            fitted(function(formula, rows.assign(**{"log t": np.log(rows.t)}), offset=offset, **more)), want
        )


def test_an_offset_adds_to_a_curve(rows):
    want = gl.nls("y ~ a * x + log(t)", rows, start={"a": 1})
    for offset in ("log(t)", np.log(rows.t)):
        assert_allclose(gl.nls("y ~ a * x", rows, start={"a": 1}, offset=offset).params, want.params)


@pytest.mark.parametrize(
    ("subset", "want"),
    [
        ("z > 0.5 | x > 0.5", lambda d: (d.z > 0.5) | (d.x > 0.5)),
        ("!(z > 0.5)", lambda d: d.z <= 0.5),
        ("!(z > 0.5 & x > 0.5)", lambda d: (d.z <= 0.5) | (d.x <= 0.5)),
        ("!is.na(z) & g %in% c('a', 'b')", lambda d: d.z.notna() & (d.g != "c")),
        ("!(round(z) %in% c(1, 2))", lambda d: ~(d.z > 0.5)),
        ("x > mean(x) & g != 'a'", lambda d: (d.x > d.x.mean()) & (d.g != "a")),
    ],
)
@pytest.mark.parametrize("source", ["pandas", "polars", "parquet", "dask"])
def test_conditions_follow_r_from_each_source(rows, tmp_path, subset, want, source):
    data = rows
    if source == "polars":
        data = pytest.importorskip("polars").from_pandas(rows)
    elif source == "dask":
        data = pytest.importorskip("dask.dataframe").from_pandas(rows, npartitions=4)
    elif source == "parquet":
        rows.to_parquet(data := tmp_path / "rows.parquet", row_group_size=30)
    got, want = gl.lm("y ~ t + g", data, subset=subset, offset="x"), gl.lm("y ~ t + g + offset(x)", rows[want(rows)])
    pd.testing.assert_series_equal(got.params, want.params)
    assert_allclose(got.resid, want.resid, atol=1e-10)


def test_both_outlast_updates_and_files(rows, tmp_path):
    least = 0.3  # noqa: F841
    fit = gl.lm("y ~ x", rows, subset="x > least", offset="log(t)", weights=rows.t.name)
    want = gl.lm("y ~ x + g + offset(log(t))", rows[rows.x > 0.3], weights="t")
    fit.update(". ~ . + I(x^2)").save(tmp_path / "fit.gamlite")
    for start in (fit, pickle.loads(pickle.dumps(fit)), gl.load(tmp_path / "fit.gamlite")):
        assert_allclose(start.update(". ~ . - I(x^2) + g", rows, env={}).params, want.params)
        assert "Subset:  x > least" in str(start.summary())
    assert gl.anova(fit, want)["df"].iloc[1] == 2
    assert fit.update(". ~ .", rows, subset="TRUE").nobs == len(rows)
    with pytest.raises(gl.DataError, match="subset came as an array"):
        gl.lm("y ~ x", rows, subset=rows.x > 0.3).update(". ~ . + g", rows)


@pytest.mark.parametrize("function", [gl.lm, gl.glm, gl.gam])
def test_offset_outlasts_a_new_right_side(rows, function, tmp_path):
    want = function("y ~ x + offset(log(t))", rows).params
    by_text, by_array = (function("y ~ x + g", rows, offset=offset) for offset in ("log(t)", np.log(rows.t)))
    for fit in (by_text, by_array):
        assert_allclose(fit.update(". ~ . - g").update("y ~ x").params, want)
    by_text.save(tmp_path / "fit.gamlite")
    assert_allclose(gl.load(tmp_path / "fit.gamlite").update(". ~ x", rows).params, want)
    assert by_text.update(". ~ . - g - offset(log(t))").update(". ~ .").formula == "y ~ x"


def test_folds_weights_and_offsets_are_given_for_all_the_rows(rows):
    folds, weights, kept, formulas = np.arange(120) % 4, rows.t.to_numpy(), rows.x > 0.3, ["y ~ x", "y ~ x + z"]
    got = gl.cross_validate(formulas, rows, cv=folds, weights=weights, subset="x > 0.3", offset=weights)
    want = gl.cross_validate([f"{f} + offset(t)" for f in formulas], rows[kept], cv=folds[kept], weights="t")
    assert_allclose(got, want)


def test_rows_outside_the_subset_are_not_read(rows):
    assert gl.lm("y ~ t", rows.assign(t=rows.t.where(rows.x > 0.3, np.inf)), subset="x > 0.3").nobs == 83


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"subset": "x"}, "true or false"),
        ({"subset": "x > 5"}, "true in none"),
        ({"subset": [1, 2, 3]}, "iloc"),
        ({"subset": [True, False]}, "120 rows"),
        ({"subset": "age > 3"}, "no column 'age'"),
        ({"offset": "t) + (x"}, "one expression"),
        ({"offset": [1.0, 2.0]}, "120 rows"),
    ],
)
def test_bad_arguments_are_named(rows, more, message):
    with pytest.raises((gl.FormulaError, gl.DataError), match=message):
        gl.lm("y ~ x", rows, **more)
