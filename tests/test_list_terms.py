"""Lists as terms, and smooths summed over them, against lm, pls and mgcv's summation convention."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import gamlite as gl

FORMULAS = {
    "summed": "y ~ s(x, k=8) + z",
    "signal": "y ~ s(lag, by=signal, k=8) + s(z, k=5)",
    "shares": "y ~ s(lag, by=shares, bs='ps', k=8)",
    "ragged": "y ~ s(ragged, knots=seq(0, 1, length=8))",
    "lagged": "y ~ te(x, lag, k=c(5, 4))",
    "thin_plate": "y ~ s(x, bs='tp', k=8)",
    "poisson": "count ~ s(lag, by=signal, k=8) + offset(log(w))",
}
ARGUMENTS = {"signal": {"weights": "w"}, "poisson": {"family": "poisson"}}


@pytest.fixture
def d():
    """The numbers of reference/lists.R."""
    rows = np.arange(1, 151)
    i, lag = np.meshgrid(rows, np.arange(12), indexing="ij")
    x = (i * 0.7548776662 + lag**2 * 0.5698402910 + i * lag * 0.3183098862 + i**2 * lag**2 * 0.0123456789) % 1
    signal, is_in, z = np.sin(i * 1.7 + lag * (i % 5)) + x, lag < 3 + i % 10, rows * 0.4142135624 % 1
    parts = np.sin(5 * x) * is_in / 2 + signal * np.cos(lag / 2) / 3 + np.sin(4 * x) * np.exp(-lag / 4)
    y = parts.sum(axis=1) + z + 0.3 * np.sin(rows**2)
    lists = {"x": x, "lag": lag, "signal": signal, "shares": x / x.sum(axis=1, keepdims=True)}
    lists["ragged"] = [row[kept] for row, kept in zip(x, is_in, strict=True)]
    plain = {"y": y, "count": np.exp(y / 3).round(), "z": z, "w": 1 + rows % 3, "g": np.where(rows % 2, "a", "b")}
    return pd.DataFrame({name: list(values) for name, values in lists.items()} | plain)


def fitted(name, data):
    return gl.gam(FORMULAS[name], data, **ARGUMENTS.get(name, {}))


@pytest.mark.parametrize("name", FORMULAS)
def test_summed_smooths_are_mgcvs(r, d, name):
    want, fit = r("lists")[name], fitted(name, d)
    band = fit.predict_interval(d[:20], scale="link")
    assert_allclose(band["fit"], want["eta"], atol=2e-3)
    assert_allclose(band["se"], want["se"], rtol=5e-3)
    assert fit.edf.sum() == pytest.approx(want["edf"], abs=0.02)
    if "curve" in want:
        assert_allclose(fit.partial("lag", at=np.arange(12))[["fit", "se"]], want["curve"], atol=2e-3, rtol=5e-3)
    assert fit.summary().smooths["pvalue"].notna().all()


def test_a_list_is_a_term(r, d):
    fit = gl.lm("y ~ x + z", d, weights="w")
    assert_allclose(np.column_stack([fit.params, fit.bse]), r("lists")["lm"], rtol=1e-7)
    assert list(fit.params.index[1:3]) == ["x[0]", "x[1]"]
    wide = {"y": d.y, "signal": np.stack(d.signal)}
    assert_allclose(gl.pls("y ~ signal", wide).at(3).predict(wide)[:20], r("lists")["pls"], rtol=1e-7)


def test_a_list_in_interactions_and_paths(d):
    columns = pd.DataFrame(np.stack(d.x)).add_prefix("x").join(d[["y", "g"]])
    every = f"cbind({', '.join(columns.columns[:12])})"
    assert_allclose(gl.lm("y ~ x * g", d).params, gl.lm(f"y ~ {every} * g", columns).params)
    assert_allclose(gl.lasso("y ~ x + g", d).table, gl.lasso("y ~ .", columns).table)
    assert gl.best_subset("y ~ x", d, unit="column", max_size=2).best().params.size == 3
    assert gl.ridge("y ~ x", d).best().plot().axes[0].get_ylabel() == "coefficient"


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ s(ragged) + g", "y ~ te(x, lag, by=signal, k=4)"])
def test_every_source_gives_the_same(d, formula, tmp_path):
    d.loc[3, ["x", "ragged"]] = None
    d.at[5, "ragged"] = np.empty(0)
    d.to_parquet(path := tmp_path / "d.parquet", row_group_size=40)
    want = gl.gam(formula, d).predict(d)
    assert want.isna().tolist() == [row == 3 for row in d.index]
    for data in (pl.read_parquet(path), pa.Table.from_pandas(d), path, dd.read_parquet(path)):
        assert_allclose(np.asarray(gl.gam(formula, data).predict(data)), want, rtol=1e-6)


def test_a_row_is_the_sum_of_its_numbers(d):
    fit = gl.gam("y ~ 0 + s(ragged, by=g, k=6) + te(ragged, z, k=3, by=w)", d)
    row = d.iloc[7]
    singly = fit.predict({"ragged": row.ragged, "g": row.g, "z": row.z, "w": row.w})
    assert singly.sum() == pytest.approx(fit.fittedvalues[7])
    assert fit.predict({"ragged": [[]], "g": "a", "z": 0.5, "w": 1}).item() == 0
    nested = d.assign(ragged=[[cell[:2], [], cell[2:]] for cell in d.ragged])
    assert_allclose(fit.update(". ~ .", nested).fittedvalues, fit.fittedvalues)


def test_the_default_basis_grows_to_the_curve(rng):
    cells = [rng.uniform(size=rng.integers(1, 6)) for _ in range(600)]
    fit = gl.gam("y ~ 0 + s(r)", {"r": cells, "y": [np.sin(110 * r).sum() + rng.normal(0, 0.1) for r in cells]})
    at = np.linspace(0.05, 0.95, 50)
    assert_allclose(fit.partial("r", at=at)["fit"], np.sin(110 * at), atol=0.1)


def test_distributed_lags_by_a_factor(d):
    twice = pd.concat([d.assign(g="a"), d.assign(g="b", y=-d.y)])
    both = gl.gam("y ~ g + te(x, lag, by=g, k=4, lam=0.1)", twice)
    alone = gl.gam("y ~ te(x, lag, k=4, lam=0.1)", d)
    assert_allclose(both.fittedvalues, np.r_[alone.fittedvalues, -alone.fittedvalues])


def test_spectra_that_sum_to_zero_leave_the_level_out(d):
    d["centred"] = [cell - cell.mean() for cell in d.signal]
    assert gl.gam("y ~ s(lag, by=centred, k=8)", d).params.notna().sum() == 8


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ ragged", r"In row \d+, ragged has \d+ numbers where \d+ are needed.*s\(ragged\)"),
        ("y ~ s(lag, by=ragged)", "In row 0, lag has a list of 12 and ragged one of 4"),
        ("y ~ s(x, df=4)", "give k or lam"),
        ("y ~ lo(x)", "only s"),
        ("y ~ s(g, bs='re', by=x)", "only s"),
        ("y ~ s(x, kk=4)", "Its arguments are.* k, bs"),
        ("y ~ factor(x)", "list"),
    ],
)
def test_what_has_no_meaning_is_refused(d, formula, words):
    with pytest.raises(ValueError, match=words):
        gl.gam(formula, d)


@pytest.mark.parametrize(
    "terms", ["x", "s(ragged, by=g)", "s(lag, by=signal)", "te(ragged, z, k=4)", "s(x, k=5) + ti(x, lag, k=4)"]
)
def test_fits_of_lists_plot_and_save(d, terms, tmp_path):
    fit = gl.gam(f"y ~ {terms} + g", d)
    assert fit.plot(residuals=True).axes and fit.check().axes
    for rows in (False, True):
        fit.save(tmp_path / "fit.gamlite", rows=rows)
        loaded = gl.load(tmp_path / "fit.gamlite")
        assert_allclose(loaded.predict(d), fit.fittedvalues)
        assert len(loaded.plot().axes) == len(fit.plot().axes)


def test_the_curve_of_a_list_term_is_its_coefficients(d):
    fit = gl.lm("y ~ x + z", d)
    assert_allclose(fit.partial("x")[["lower", "upper"]], fit.conf_int()[1:13])
    assert fit.plot().axes[0].get_xlabel() == "place in x"


@pytest.mark.parametrize(("formula", "column"), [("y ~ s(r)", "ragged"), ("y ~ 0 + s(r)", "x")])
def test_the_level_of_a_curve_is_found_where_the_data_determine_it(d, rng, formula, column):
    data = {"r": d[column], "y": [(2 + np.sin(5 * r)).sum() + rng.normal(0, 0.01) for r in d[column]]}
    at = np.linspace(0.1, 0.9, 9)
    assert_allclose(gl.gam(formula, data).partial("r", at=at)["fit"], 2 + np.sin(5 * at), atol=0.02)


def test_means_average_over_the_lists_of_the_rows(d):
    fit = gl.gam("y ~ s(ragged) + g", d)
    assert fit.means("g", over="rows").iloc[0, 0] == pytest.approx(fit.predict(d.assign(g="a")).mean())
    with pytest.raises(gl.DataError, match="over='rows'"):
        fit.means("g")
