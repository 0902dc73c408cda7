"""Data as it comes: each kind gives the clean result, or a message with the column, the value and the remedy."""

import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gamlite as gl

LEVELS = ["east", "north", "west"]
NUMBER_DTYPES = ["int8", "uint8", "int64", "Int16", "float16", "float32", "Float64", "object", "int32[pyarrow]"]
TEXT_DTYPES = ["object", "string", "string[pyarrow]", "category", pd.ArrowDtype(pa.large_string())]

seeds = st.integers(0, 2**32 - 1)
terms = st.sampled_from(["x", "poly(x, 3)", "ns(x, df=4)", "bs(x, df=5)", "I(scale(x)^2)", "s(x, k=8)", "s(x, df=4)"])
formulas = st.builds("y ~ {} + {}".format, terms, st.sampled_from(["g", "g * z", "z:g", "C(g, Sum) + offset(z)"]))


def draw(seed):
    rng = np.random.default_rng(seed)
    x, g = rng.integers(0, 120, 150).astype(float), rng.choice(LEVELS, 150)
    y = 5 + np.sin(x / 20) + (g == "north") + rng.normal(0, 0.3, 150)
    return pd.DataFrame({"y": y, "x": x, "z": rng.normal(size=150), "g": g, "w": rng.uniform(1, 3, 150)})


@pytest.fixture
def d():
    return draw(0)


@pytest.fixture
def fit(d):
    return gl.lm("y ~ x + g", d)


def assert_same(first, second, tolerance=1e-7):
    assert_allclose(first.fittedvalues, second.fittedvalues, atol=tolerance)
    assert_allclose(first.df_resid, second.df_resid, atol=100 * tolerance)


# Properties


@given(seeds, formulas)
def test_row_order_does_not_matter(seed, formula):
    d = draw(seed)
    shuffled = gl.gam(formula, d.sample(frac=1, random_state=seed), weights=d.w)
    assert_allclose(shuffled.fittedvalues.sort_index(), gl.gam(formula, d, weights="w").fittedvalues, atol=1e-7)


@given(seeds, terms, st.integers(-12, 12), st.integers(-12, 12), st.integers(-12, 12), st.integers(-(10**6), 10**6))
def test_units_do_not_matter(seed, term, x_power, y_power, w_power, shift):
    d = draw(seed)
    other = d.assign(x=(d.x + shift) * 10.0**x_power, y=d.y * 10.0**y_power, w=d.w * 10.0**w_power)
    first, second = (gl.gam(f"y ~ {term} + g", frame, weights="w") for frame in (d, other))
    assert_allclose(second.fittedvalues / 10.0**y_power, first.fittedvalues, atol=1e-5)


@given(seeds, formulas, st.sampled_from(NUMBER_DTYPES), st.sampled_from(TEXT_DTYPES))
def test_dtypes_do_not_matter(seed, formula, numbers, text):
    d = draw(seed)
    other = d.astype({"x": numbers, "g": text})
    fit = gl.gam(formula, d)
    assert_same(gl.gam(formula, other), fit, 0)
    assert_allclose(fit.predict(other), fit.fittedvalues)


@given(seeds, formulas, st.permutations([*LEVELS, "unused"]), st.booleans())
def test_level_order_does_not_matter(seed, formula, order, ordered):
    d = draw(seed)
    other = gl.gam(formula, d.astype({"g": pd.CategoricalDtype(order, ordered)}))
    assert_same(other, gl.gam(formula, d))
    assert_allclose(other.predict(d), other.fittedvalues)


@given(seeds, formulas, st.lists(st.integers(0, 149), min_size=1, max_size=8))
def test_fitted_rows_predict_their_fitted_values(seed, formula, rows):
    d = draw(seed)
    fit = gl.gam(formula, d)
    pd.testing.assert_frame_equal(fit.predict_interval(d.iloc[rows]), fit.predict_interval().iloc[rows], rtol=1e-9)


@given(seeds, terms, st.lists(st.tuples(st.integers(0, 149), st.sampled_from("yxgw")), max_size=12))
def test_missing_values_drop_their_rows(seed, term, cells):
    d = draw(seed).assign(z=np.nan)
    for row, name in cells:
        d.loc[row, name] = None
    fit, complete = gl.gam(f"y ~ {term} + g", d, weights="w"), d.dropna(subset=list("yxgw"))
    assert_same(fit, gl.gam(f"y ~ {term} + g", complete, weights="w"), 0)
    assert fit.resid.index.equals(complete.index)
    assert fit.predict(d.assign(x=d.x.clip(*complete.x.agg(["min", "max"])))).isna().equals(d.x.isna() | d.g.isna())


@given(seeds, formulas, st.sampled_from(["float64", "Float64", "object"]), st.sampled_from(["category", "object"]))
def test_the_fit_and_the_frame_are_independent(seed, formula, numbers, text):
    d = draw(seed).astype({"x": numbers, "g": text})
    before, weights = d.copy(deep=True), d.w.to_numpy(copy=True)
    fit = gl.gam(formula, d, weights=weights)
    wanted = fit.residuals("pearson").to_numpy(copy=True)
    fit.predict_interval(d)
    pd.testing.assert_frame_equal(d, before)
    d.loc[:50, ["x", "y", "z"]], d.loc[:50, "g"], weights[:] = 0.0, "east", 9
    assert_allclose(fit.residuals("pearson"), wanted, rtol=0)


# Containers


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda d: pl.from_pandas(d).cast({"g": pl.Categorical, "x": pl.Int8}),
        lambda d: pl.from_pandas(d).to_dict(),
        pa.Table.from_pandas,
        lambda d: d.to_dict("list"),
        lambda d: d.to_dict("records"),
        lambda d: d.to_records(index=False),
    ],
)
def test_other_tables(d, convert):
    d = d.assign(x=d.x.mask(d.index == 3), g=d.g.mask(d.index == 5)).sample(frac=1, random_state=1)
    wanted, fit = gl.lm("y ~ . - w", d, weights="w"), gl.lm("y ~ . - w", convert(d), weights="w")
    pd.testing.assert_series_equal(fit.params, wanted.params)
    assert_allclose(fit.predict(convert(d)), wanted.predict(d))


def test_an_enum_keeps_its_order(d):
    fit = gl.lm("y ~ g", pl.from_pandas(d).cast({"g": pl.Enum(LEVELS[::-1])}))
    assert list(fit.params.index) == ["Intercept", "g[T.north]", "g[T.east]"]


def test_unused_columns_are_never_converted(d, fit):
    # pandas has no dtype for a union, and no frame holds columns of different lengths.
    union = pa.UnionArray.from_sparse(pa.array([0] * 150, pa.int8()), [pa.array(d.z)])
    for data in (pa.Table.from_pandas(d).append_column("odd", union), {**d, "odd": [1, 2]}):
        assert_allclose(gl.lm("y ~ x + g", data).predict(data), fit.fittedvalues)


def test_rows_and_columns_as_new(d, fit):
    wanted = fit.fittedvalues.iloc[[3]]
    pd.testing.assert_series_equal(fit.predict(d.iloc[3]), wanted, check_index_type=False)
    assert_allclose(fit.predict(d.iloc[3].to_dict()), wanted)
    assert_allclose(fit.predict({"x": [d.x[3]] * 2, "g": d.g[3]}), [wanted[3]] * 2)
    assert fit.predict({"x": None, "g": "east"}).isna().all() and fit.predict(d.iloc[:0]).empty
    named = d.set_axis([f"row {i}" for i in d.index])
    line = gl.lm("y ~ x", named)
    pd.testing.assert_series_equal(line.predict(named.x), line.fittedvalues)


@pytest.mark.parametrize(
    "new, words",
    [
        ([1.0, 2.0], "not list.*Name its columns"),
        (pl.LazyFrame({"x": [1]}), "collect"),
        ({"x": [1, 2], "g": LEVELS}, "one value for every row"),
        (pl.DataFrame({"X": [1], "g": ["east"]}), "no column 'x'.*'X'"),
        ({"x": "1,5", "g": "east"}, "'x'.*'1,5'.*decimal"),
        ({"x": 1, "g": "East "}, "'g'.*'East '.*'east'.*case"),
        ({"x": 1, "g": ""}, "'g'.*''.*None"),
        ({"x": pd.Timestamp("2020"), "g": "east"}, "'x' holds dates.*2020.*numbers"),
    ],
)
def test_bad_new_rows(fit, new, words):
    with pytest.raises(gl.DataError, match=words):
        fit.predict(new)


def test_labels_of_rows_and_columns(d, fit):
    nested = d.set_index([d.g, d.index])
    weighted = gl.lm("y ~ x", nested, weights=nested.w.iloc[::-1])
    assert weighted.resid.index.equals(nested.index)
    assert_same(weighted, gl.lm("y ~ x", d, weights="w"))
    assert_same(gl.lm("`0` ~ `1` + `3`", d.set_axis(range(5), axis=1)), fit)
    with pytest.raises(gl.FormulaError, match="several levels"):
        gl.lm("y ~ x", pd.concat({"a": d}, axis=1))
    with pytest.raises(gl.FormulaError, match="reset_index"):
        gl.lm("y ~ g", d.set_index("g"))
    with pytest.raises(gl.DataError, match="more than one column named 'x'"):
        gl.lm("y ~ x", d.rename(columns={"z": "x"}))


# Weights


def test_masked_missing_and_zero_weights_leave_rows_out(d):
    low = d.w < 1.5
    for weights in (np.ma.array(d.w, mask=low), d.w.mask(low).astype("Float64"), d.w.mask(low, 0), list(d.w * ~low)):
        assert_same(gl.lm("y ~ ns(x, 3)", d, weights=weights), gl.lm("y ~ ns(x, 3)", d[~low], weights="w"))


@pytest.mark.parametrize(
    "weights, words",
    [
        (np.ones(3), "150 rows"),
        (-np.ones(150), "row 0 has -1"),
        (np.full(150, np.inf), "inf"),
        (pd.Series(1.0, range(1, 151)), "no entry for row 0"),
        (pd.Series(1.0, [0] * 150), "repeated labels"),
        ("g", "'g' holds text"),
    ],
)
def test_bad_weights(d, weights, words):
    with pytest.raises(gl.DataError, match=words):
        gl.lm("y ~ x", d, weights=weights)


def test_a_dot_names_what_it_should_not_take(d):
    with pytest.warns(gl.GamliteWarning, match="weights 'w'"):
        gl.lm("y ~ .", d, weights="w")
    saved = pd.read_csv(io.StringIO(d.to_csv()))
    with pytest.warns(gl.GamliteWarning, match="Unnamed: 0.*index_col"):
        gl.lm("y ~ .", saved)
    assert_same(gl.lm("y ~ . + w - `Unnamed: 0`", saved, weights="w"), gl.lm("y ~ x + z + g + w", d, weights="w"))


# Dtypes


def test_decimals_sparse_columns_and_booleans(d, fit):
    for x in (d.x.map(Decimal), d.x.astype("Sparse[float]")):
        assert_same(gl.lm("y ~ x + g", d.assign(x=x)), fit)
    assert_allclose(fit.predict(d.astype({"x": "category"})), fit.fittedvalues)
    flag = d.z > 0
    wanted = gl.lm("y ~ z", d.assign(z=flag * 1.0))
    for dtype in ("bool", "boolean", "object", "bool[pyarrow]", "category"):
        found = gl.lm("y ~ z", d.assign(z=flag.astype(dtype)))
        assert_allclose(found.predict(d.assign(z=flag * 1)), wanted.fittedvalues)


@pytest.mark.parametrize("dtype", ["int64", "uint64", "Int64", "object"])
def test_long_ids_are_never_merged(d, dtype):
    ids = d.assign(g=(d.g.map(LEVELS.index) + 2**60).astype(dtype))
    for term in ("g", "factor(g)"):
        with pytest.raises(gl.DataError, match=f"'g'.*{2**60 + 1}.*category"):
            gl.lm(f"y ~ {term}", ids)
    assert_allclose(gl.lm("y ~ g", ids.astype({"g": "category"})).predict(ids), gl.lm("y ~ g", d).fittedvalues)


@pytest.mark.parametrize(
    "levels",
    [
        [10, 2, 33],
        [0.1, 2.0, 3.5],
        pd.date_range("2020", periods=3, tz="UTC"),
        [datetime.date(2020, 1, day) for day in (1, 2, 3)],
        pd.period_range("2020", periods=3, freq="M"),
        pd.interval_range(0, 3),
        pd.to_timedelta([1, 2, 3], unit="h"),
    ],
)
def test_categoricals_of_anything_are_factors(d, fit, levels):
    plain = d.assign(g=pd.Index(levels).take(d.g.map(LEVELS.index)))
    assert_allclose(gl.lm("y ~ x + g", plain.astype({"g": "category"})).predict(plain), fit.fittedvalues)


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: t.astype("datetime64[s]"),
        lambda t: t.astype("datetime64[ns]"),
        lambda t: t.astype("date32[pyarrow]"),
        lambda t: t.dt.date,
        lambda t: t.dt.to_period("D"),
        lambda t: t - pd.Timestamp("2019"),
    ],
)
def test_dates_and_durations_count_days(d, fit, convert):
    dates = convert(pd.Timestamp("2020") + pd.to_timedelta(d.x, unit="D"))
    assert_allclose(gl.lm("y ~ x + g", d.assign(x=dates)).params[1:], fit.params[1:])


@pytest.mark.parametrize(
    "zone", ["Europe/Paris", "dateutil/Europe/Paris", datetime.timezone(datetime.timedelta(hours=1))]
)
def test_time_zones(d, zone):
    times = (pd.Timestamp("2020", tz="UTC") + pd.to_timedelta(d.x, unit="h")).dt.tz_convert(zone)
    fit = gl.gam("y ~ s(x)", d.assign(x=times))
    assert_allclose(fit.predict({"x": times.dt.tz_convert("Asia/Tokyo")}), fit.fittedvalues)
    assert fit.partial("x").index[0].isoformat() == times.min().isoformat()
    with pytest.raises(gl.DataError, match=r"without a time zone.*tz_localize"):
        fit.predict({"x": times.dt.tz_localize(None)})


@pytest.mark.parametrize(
    "column, words",
    [
        (lambda x: x.astype(object).mask(x.index == 4, "?"), r"'\?'.*na_values"),
        (lambda x: x.astype(str) + " kg", " kg'.*to_numeric"),
        (lambda x: "$" + x.astype(str), r"'\$.*to_numeric"),
        (lambda x: x.map(lambda v: f"{v // 60:.0f}:{v % 60:02.0f}"), "times as text.*to_timedelta"),
        (lambda x: x.map(lambda v: f"{v % 28 + 1:.0f}/02/2024").mask(x < 3, "soon"), "to_datetime.*'soon'"),
        (lambda x: x.mask(x.index == 4, np.inf), "inf at position 4"),
        (lambda x: x + 1j, "complex"),
        (lambda x: x.map(lambda v: {v}), "containers"),
        (lambda x: pd.Timestamp("2024") + pd.to_timedelta(x, unit="ns"), "too close.*durations"),
    ],
)
def test_columns_that_are_not_numbers(d, column, words):
    with pytest.raises(gl.DataError, match=f"'x'.*{words}"):
        gl.lm("y ~ x", d.assign(x=column(d.x)))


@pytest.mark.parametrize("levels", [["10 mg", "20 mg"], [f"{i}{c}" for i in range(9) for c in "abc"], ["<18", "18-64"]])
def test_labels_with_digits_stay_factors(d, levels):
    assert len(gl.lm("y ~ g", d.assign(g=np.resize(levels, 150))).params) == len(levels)


@pytest.mark.parametrize(
    "levels, words",
    [
        (["a", "A ", "b"], "'A ' and 'a'"),
        ([1, "1", "a", "b", "c"], "1 and '1'"),
        (["caf\u00e9", "cafe\u0301"], "kept apart"),
        (["a", "a\u200b"], "kept apart"),
        (["a", "b", " "], "' '.*na_values"),
    ],
)
def test_doubtful_levels(d, levels, words):
    with pytest.warns(gl.GamliteWarning, match=words):
        gl.lm("y ~ g", d.assign(g=np.resize(np.array(levels, object), 150)))


def test_respelt_levels_are_not_taken_for_others(d):
    with pytest.raises(gl.DataError, match=r"'East'.*'east'"):
        gl.gam("y ~ s(g, bs='re')", d).predict({"g": "East"})
    with pytest.warns(gl.GamliteWarning, match="'East '"):
        gl.lm("y ~ I(g == 'east')", d.assign(g=d.g.mask(d.index < 9, "East ")))


@pytest.mark.parametrize("no, yes", [("false", "TRUE"), ("no", "Yes"), ("no", " yes")])
def test_spelling_cannot_turn_success_into_failure(d, no, yes):
    with pytest.raises(gl.DataError, match=f"'y'.*{no!r}.*lower"):
        gl.glm("y ~ x", d.assign(y=np.where(d.z > 0, yes, no)), family="binomial")


# Files as people save them


def saved(d, **options):
    return d.round(3).to_csv(index=False, lineterminator="\n", **options)


@pytest.mark.parametrize(
    "write, words",
    [
        (lambda d: saved(d, sep=";"), "single column.*sep=';'"),
        (lambda d: saved(d, decimal=","), "'y'.*comma.*decimal=','"),
        (lambda d: saved(d) + saved(d), "'y' holds its own header.*skiprows"),
        (lambda d: "Survey of 2024,,,,\n" + saved(d), "Survey of 2024.*skiprows"),
        (lambda d: "Survey of 2024\n" + saved(d), "Survey of 2024.*skiprows"),
        (lambda d: saved(d, header=False), "no header.*names="),
        (lambda d: saved(d).replace(",", ", "), "' x'.*strip"),
        (lambda d: saved(d.rename(columns=str.upper)), "Did you mean 'Y'"),
        (lambda d: saved(d) + f"{d.y.sum():.0f},{d.x.sum()},,Total,\n,,,,\n", "'Total'.*'y'.*skipfooter"),
    ],
)
def test_files_that_need_other_options(d, write, words):
    with pytest.raises((gl.DataError, gl.FormulaError), match=words):
        gl.lm("y ~ x", pd.read_csv(io.StringIO(write(d))))


def test_empty_rows_are_left_out(d):
    text = saved(d).replace("\n", "\n,,,,\n\n", 3)
    assert_same(gl.lm("y ~ x + g", pd.read_csv(io.StringIO(text))), gl.lm("y ~ x + g", d.round(3)))


def test_totals_without_a_label_are_pointed_out(d):
    with pytest.warns(gl.GamliteWarning, match="totals.*'y'"):
        gl.lm("y ~ x", pd.concat([d, d[["x", "y"]].sum().to_frame().T]))
    assert gl.lm("y ~ x", {"x": range(5), "y": [1, 0, 2, 3, 6]}).nobs == 5


def test_a_separator_at_the_end_of_each_row_is_pointed_out(d):
    header, rows = saved(d).split("\n", 1)
    shifted = pd.read_csv(io.StringIO(header + "\n" + rows.replace("\n", ",\n")))
    with pytest.warns(gl.GamliteWarning, match="'w'.*index_col=False"):
        gl.lm("y ~ x", shifted)


def test_wide_frames_are_read_like_narrow_ones(rng):
    wide = pd.DataFrame(rng.normal(size=(60, 30))).astype({3: "float32"}).rename(columns={0: "y"})
    wide.iloc[5, 7] = np.nan
    complete = wide.dropna().to_numpy(float)
    wanted = np.linalg.lstsq(np.column_stack([np.ones(59), complete[:, 1:]]), complete[:, 0])[0]
    fit = gl.lm("y ~ .", wide)
    assert_allclose(fit.params, wanted)
    assert_allclose(fit.predict(wide.iloc[:, ::-1]).dropna(), fit.fittedvalues)
    with pytest.raises(gl.DataError, match="more than one column named '2'"):
        fit.predict(wide.iloc[:, [*range(30), 2]])


def test_a_column_of_very_many_levels_is_judged_by_its_rows():
    numbers = [str(i) for i in range(60_000)]
    with pytest.raises(gl.DataError, match="has 'oops' among the numbers"):
        gl.lm("y ~ g", {"y": np.arange(60_001.0), "g": [*numbers, "oops"]})
    rows = np.arange(130_000.0)
    panel = pd.DataFrame({"y": rows, "x": np.sin(rows), "g": numbers + ["other"] * 70_000})
    with pytest.raises(ValueError, match="with 60,001 levels"):
        gl.lm("y ~ g * x", panel)
    assert_allclose(gl.lm("y ~ g", panel).fittedvalues, panel.groupby("g")["y"].transform("mean"), atol=1e-9)


@pytest.mark.parametrize("unit", ["ns", "us", "s", "D"])
def test_durations_of_any_length_keep_their_names_as_levels(unit):
    waits = pd.to_timedelta([1, 2, 3, 1, 2, 3], unit=unit)
    fit = gl.lm("y ~ 0 + factor(wait)", {"y": [1.0, 2, 3, 2, 3, 5], "wait": waits})
    assert [pd.Timedelta(name.partition("[")[2][:-1]) for name in fit.params.index] == list(waits[:3])


def test_an_arrow_table_is_its_frame(rng):
    frame = pd.DataFrame(
        {
            "g": pd.Categorical(rng.choice(["west", "east", None], 60), ["west", "east"]),
            "dose": pd.Categorical(10 * (np.arange(60) % 3)),
            "when": pd.date_range("2020-03-01", periods=60, tz="Asia/Tokyo"),
            "outcome": pd.Categorical(rng.choice(["case", "control"], 60), ["control", "case"]),
        }
    )
    table = pa.Table.from_pandas(frame)
    want, *others = (
        gl.glm("outcome ~ g + dose + when", data, family="binomial")
        for data in (frame, table, dict(zip(table.column_names, table.columns, strict=True)))
    )
    for got in others:
        pd.testing.assert_series_equal(got.params, want.params)
        pd.testing.assert_frame_equal(got.partial("when"), want.partial("when"))


@pytest.mark.parametrize("zone", ["+01:00", "-03:30", datetime.timezone(datetime.timedelta(hours=1), "Winter")])
def test_fixed_offsets_are_time_zones(zone, tmp_path):
    when = pd.date_range("2020-03-01", periods=30, tz=zone)
    frame = pd.DataFrame({"when": when, "y": np.cos(np.arange(30))}, index=when)
    frame.to_parquet(tmp_path / "rows.parquet")
    gl.lm("y ~ when", frame).save(tmp_path / "fit.gamlite", rows=True)
    for fit in (gl.load(tmp_path / "fit.gamlite"), gl.lm("y ~ when", tmp_path / "rows.parquet")):
        first = fit.partial("when").index[0]
        assert (first, first.utcoffset()) == (when[0], when[0].utcoffset())
        assert fit.plot().axes
