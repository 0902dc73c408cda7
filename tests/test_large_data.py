"""Parquet and Dask, against the same rows in memory."""

import pickle
import subprocess
import sys
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal

import gamlite as gl
from gamlite.data import parquet, streamed
from gamlite.fitting.request import read_request


@pytest.fixture
def rows(rng):
    """Sorted by x, so that one level comes last and no file has the whole range."""
    n = 3000
    x = np.sort(rng.uniform(size=n))
    frame = pd.DataFrame({"x": x, "z": rng.normal(size=n), "g": np.where(x > 0.95, "aa", rng.choice(["c", "b"], n))})
    frame["size"] = pd.Categorical(rng.choice(["small", "mid", "big"], n), ["small", "mid", "unused", "big"])
    frame["day"] = pd.Timestamp("2020-01-01", tz="Europe/Paris") + pd.to_timedelta(rng.integers(0, 90, n), "D")
    frame["flag"], frame["k"], frame["w"] = rng.random(n) < 0.3, (4 * x).astype(int), rng.integers(0, 4, n)
    frame["y"] = np.sin(6 * x) + 0.3 * frame.z + rng.normal(size=n)
    frame["count"] = rng.negative_binomial(3, 3 / (3 + np.exp(x)))
    frame.loc[::50, "z"] = np.nan
    frame.loc[7::90, "g"] = None
    return frame


def write(frame, folder, files=3, **options):
    folder.mkdir(exist_ok=True)
    for i, part in enumerate(np.array_split(np.arange(len(frame)), files)):
        frame.iloc[part].to_parquet(folder / f"part{i}.parquet", **options)
    return folder


@pytest.fixture
def folder(rows, tmp_path):
    return write(rows, tmp_path / "data", row_group_size=400)


@pytest.fixture(params=["parquet", "dask"])
def outside(request):
    """Turns a path into the data to fit."""
    return str if request.param == "parquet" else dd.read_parquet


@pytest.fixture
def passes(monkeypatch):
    """The columns read by each pass over Parquet files."""
    seen, run = [], parquet.ParquetStore.run

    def counted(store, work, arguments, **options):
        seen.append(options.get("needed", store.columns))
        return run(store, work, arguments, **options)

    monkeypatch.setattr(parquet.ParquetStore, "run", counted)
    return seen


def assert_same_fit(there, here, rtol=1e-7):
    assert there.nobs == here.nobs
    assert_series_equal(there.params, here.params, rtol=rtol, atol=rtol)
    assert_allclose([*there.bse, there.deviance], [*here.bse, here.deviance], rtol=rtol)


@pytest.mark.parametrize(
    ("function", "formula", "options"),
    [
        (gl.lm, "y ~ ns(x, 4) + poly(z, 2) + g + size + flag + day", {"weights": "w"}),
        (gl.lm, "y ~ bs(x, df=5, boundary_knots=[0, 1]) + cut(z, 3) + scale(w) + I(z > median(z))", {}),
        (gl.lm, "y ~ factor(k) + relevel(g, 'c') + C(size, Sum)", {}),
        (gl.lm, "y ~ .", {}),
        (gl.glm, "flag ~ log(x) * z", {"family": "binomial"}),
        (gl.glm, "count ~ x + offset(z / 10)", {"family": "negative_binomial"}),
        (gl.gam, "I(y > 0) ~ s(x) + s(z, k=5) + s(g, bs='re')", {"family": "binomial"}),
        (gl.gam, "y ~ te(x, z) + s(day, 3)", {"criterion": "GCV"}),
    ],
)
def test_same_fit(rows, folder, outside, function, formula, options):
    assert_same_fit(function(formula, outside(folder), **options), function(formula, rows, **options), 1e-6)


@pytest.mark.parametrize("function", [gl.lasso, gl.best_subset, gl.pls])
def test_same_path_and_folds(rows, folder, outside, function):
    here, there = (function("y ~ x + z + g + flag", data, weights="w") for data in (rows, outside(folder)))
    assert_allclose(there.coefs, here.coefs, atol=1e-8)
    assert_allclose(there.table["cv_error"], here.table["cv_error"], rtol=1e-8)


def test_results_of_a_fit(rows, folder, outside):
    here, there = (gl.gam("y ~ s(x) + z + g", data, weights="w") for data in (rows, outside(folder)))
    assert str(there.summary()) == str(here.summary())
    assert_allclose(there.resid, here.resid, atol=1e-8)
    assert_array_equal(there.hatvalues.index, here.hatvalues.index)
    assert_frame_equal(there.partial("x"), here.partial("x"))
    assert_frame_equal(there.anova(kind="drop"), here.anova(kind="drop"))
    assert_frame_equal(gl.anova(there.update(". ~ . - g"), there), gl.anova(here.update(". ~ . - g"), here))
    assert len(there.plot().axes) == len(here.plot().axes)
    assert len(there.check().axes) == len(here.check().axes)


def test_chunks_and_samples_are_those_of_a_snapshot(rows, folder, outside, monkeypatch):
    monkeypatch.setattr(parquet, "FRAME_ROWS", 150)
    here, there = (read_request("y ~ z + g", data, "w", {}).source for data in (rows, outside(folder)))
    assert there.summary == here.summary
    for chunk in there.map(lambda table: table, 40):
        assert chunk.n <= 40
        assert_array_equal(chunk.columns["y"], here.table.columns["y"][chunk.start : chunk.start + chunk.n])
    for size in (1, 64, 10**6):
        assert_array_equal(there.sample(size).weights, here.sample(size).weights)
        assert_array_equal(there.sample(size).columns["g"].objects(), here.sample(size).columns["g"].objects())


def test_knots_of_many_values_depend_on_no_split_or_order(rng, tmp_path):
    frame = pd.DataFrame({"x": rng.lognormal(size=100_000)})
    frame["y"] = np.log(frame.x) + rng.normal(size=len(frame))
    sources = write(frame, tmp_path / "one", 1), write(frame.sort_values("x"), tmp_path / "sorted", 12)
    assert_same_fit(*(gl.gam("y ~ s(x, k=8)", source) for source in sources))
    assert_same_fit(gl.lm("y ~ ns(x, 5)", sources[1]), gl.lm("y ~ ns(x, 5)", frame))


def test_shuffled_dask_frame(rows):
    shuffled = dd.from_pandas(rows, npartitions=5).shuffle("count")
    assert_same_fit(gl.lm("y ~ x + g", shuffled), gl.lm("y ~ x + g", rows))


def test_threads_leave_the_bits_alone(folder):
    def params(threads):
        with gl.options(threads=threads):
            return gl.glm("flag ~ ns(x, 3) + g", folder, family="binomial").params

    assert_array_equal(params(1), params(3))


def test_empty_and_all_missing_files_change_nothing(rows, folder):
    before = gl.lm("y ~ x + g", folder)
    rows.iloc[:0].to_parquet(folder / "a.parquet")
    pd.DataFrame().to_parquet(folder / "b.parquet")
    pd.DataFrame(None, range(9), rows.columns).to_parquet(folder / "c.parquet")
    pd.DataFrame(np.nan, range(9), rows.columns).to_parquet(folder / "z.parquet")
    (folder / "_SUCCESS").touch()
    (folder / "README.md").write_text("Notes")
    assert_same_fit(gl.lm("y ~ x + g", folder), before)


def test_empty_and_all_missing_partitions_change_nothing(rows):
    rows.loc[1000:1999, "g"] = None
    frame = dd.from_pandas(rows, npartitions=6)
    assert_same_fit(gl.lm("y ~ x + g", frame[frame.x > 0.2]), gl.lm("y ~ x + g", rows[rows.x > 0.2]))


def test_no_rows(rows, tmp_path, outside):
    with pytest.raises(gl.DataError, match="no rows"):
        gl.lm("y ~ x", outside(write(rows.iloc[:0], tmp_path / "empty", 1)))
    with pytest.raises(gl.DataError, match="'x' is missing in 3,000"):
        gl.lm("y ~ x", outside(write(rows.assign(x=np.nan), tmp_path / "missing")))


def test_levels_written_by_polars(tmp_path):
    frame = pl.DataFrame({"y": [1.0, 2, 4, 3, 7, 5], "g": list("zmazma")})
    kinds = {"found": pl.col("g").cast(pl.Categorical), "declared": pl.col("g").cast(pl.Enum(list("mza")))}
    frame.with_columns(**kinds).write_parquet(tmp_path / "rows.parquet")
    assert list(gl.lm("y ~ found", tmp_path).params.index[1:]) == ["found[T.m]", "found[T.z]"]
    assert list(gl.lm("y ~ declared", tmp_path).params.index[1:]) == ["declared[T.z]", "declared[T.a]"]


def test_last_row_of_a_file_is_not_taken_for_totals(tmp_path):
    rows = pd.DataFrame({"y": [0, 1, 0, 1] * 2 + [0, 0, 1, 0], "ages": ["young", "young", "all", "all"] * 3})
    assert gl.lm("y ~ ages", write(rows, tmp_path)).nobs == 12


def test_columns_from_folder_names(rows, tmp_path):
    rows = rows.dropna()
    rows.to_parquet(tmp_path, partition_cols=["g", "k"])
    fit = gl.lm("y ~ x + g + k", tmp_path)
    assert_same_fit(fit, gl.lm("y ~ x + g + k", rows))
    assert_allclose(fit.fittedvalues.sort_index(), fit.predict(rows))


@pytest.mark.parametrize("index", [None, "label", "range"])
def test_rows_keep_their_labels(rows, tmp_path, index):
    labels = {
        None: rows.index,
        "label": pd.Index([f"r{i}" for i in rows.index], name="id"),
        "range": 5 + 2 * rows.index,
    }
    rows = rows[["x", "z", "y"]].set_axis(labels[index])
    path = write(rows, tmp_path, 1 if index == "range" else 12)
    assert_series_equal(gl.lm("y ~ .", path).resid, gl.lm("y ~ .", rows).resid)


def test_predict_from_a_path(rows, folder):
    fit = gl.lm("y ~ ns(x, 3) + z + g", rows, weights="w")
    assert_series_equal(fit.predict(folder), fit.predict(rows))
    options = {"kind": "prediction", "weights": "w"}
    assert_frame_equal(fit.predict_interval(folder, **options), fit.predict_interval(rows, **options))
    with gl.options(max_bytes=1000), pytest.raises(gl.DataError, match="Dask frame, which is lazy"):
        fit.predict(folder)
    with pytest.raises(gl.DataError, match=r"part2.*'aa', which the fit never met"):
        gl.lm("y ~ g", rows[rows.g != "aa"]).predict(folder)


def test_predict_from_dask_is_lazy(rows):
    fit, read = gl.lm("y ~ ns(x, 3) + z + g", rows), []
    frame = dd.from_pandas(rows, npartitions=4).map_partitions(lambda part: read.append(1) or part, meta=rows.iloc[:0])
    means, bands = fit.predict(frame), fit.predict_interval(frame)
    assert not read
    assert_series_equal(means.compute(), fit.predict(rows))
    assert_frame_equal(bands.compute(), fit.predict_interval(rows))
    assert_allclose(frame.assign(mean=means)["mean"].compute(), fit.predict(rows))
    assert_allclose(gl.lm("y ~ 1", frame).predict(frame).compute(), rows.y.mean())
    with pytest.raises(gl.DataError, match="no column 'z'"):
        fit.predict(frame[["x", "g"]])


def test_pickled_fit_holds_no_rows_and_finds_them_again(rows, folder, outside):
    data = outside(folder)
    fit = gl.gam("y ~ s(x) + g", data if isinstance(data, str) else data.map_partitions(lambda part: part))
    resid, curve, _ = fit.resid, fit.partial("x"), fit.check()
    saved = pickle.dumps(fit)
    assert rows.y.to_numpy()[1].tobytes() not in saved
    assert_series_equal(pickle.loads(saved).resid, resid)
    folder.rename(folder.with_name("moved"))
    assert_series_equal(pickle.loads(saved).predict(rows), fit.predict(rows))
    assert_frame_equal(pickle.loads(saved).partial("x"), curve)


@pytest.mark.parametrize("keep", [0, 0.5])
def test_truncated_file_is_named(folder, outside, keep):
    data, path = outside(folder), folder / "part1.parquet"
    path.write_bytes(path.read_bytes()[: int(keep * path.stat().st_size)])
    with pytest.raises(gl.DataError, match=r"part1\.parquet cannot be read"):
        gl.lm("y ~ x", data)


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("part0.parquet", lambda f: f.assign(z="many")),
        ("part2.parquet", lambda f: f.assign(z="many")),
        ("part1.parquet", lambda f: f.rename(columns={"z": "Z"})),
    ],
)
def test_files_that_disagree_are_named(rows, folder, outside, name, spoil):
    spoil(pd.read_parquet(folder / name)).to_parquet(folder / name)
    with pytest.raises(gl.DataError, match=name):
        gl.lm("y ~ x + z", outside(folder))


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f.assign(y=f.y.where(f.index != f.index[5], 0.0)),
        lambda f: f.assign(g=f.g.replace("b", "d")),
        lambda f: f.iloc[::-1],
        lambda f: f.iloc[1:],
        lambda f: pd.concat([f, f]),
        lambda f: f.drop(columns="x"),
    ],
)
def test_changed_file_is_named(folder, outside, change):
    fit, path = gl.lm("y ~ x + g", outside(folder)), folder / "part1.parquet"
    change(pd.read_parquet(path)).to_parquet(path, row_group_size=400)
    with pytest.raises(gl.DataError, match=r"part1\.parquet"):
        _ = fit.resid


def test_new_and_lost_files_are_named(rows, folder):
    fit = gl.lm("y ~ x", folder)
    rows.to_parquet(folder / "more.parquet")
    with pytest.raises(gl.DataError, match=r"more\.parquet is new"):
        _ = fit.resid
    (folder / "part0.parquet").unlink()
    with pytest.raises(gl.DataError, match=r"part0\.parquet is gone"):
        _ = fit.resid


def test_frame_that_differs_in_each_pass(rows):
    frame = dd.from_pandas(rows, npartitions=2)
    noisy = frame.map_partitions(lambda part: part.assign(y=np.random.default_rng().normal(size=len(part))))
    with pytest.raises(gl.DataError, match=r"changed since it was first read: partition \d"):
        gl.lm("y ~ x", noisy)


def test_anova_sees_a_difference_outside_its_sample(rows, tmp_path, monkeypatch):
    monkeypatch.setattr("gamlite.inference.nesting._MOST_ROWS_READ", 10)
    small = gl.lm("y ~ 1", write(rows, tmp_path / "a"))
    rows.loc[1, "y"] += 1
    with pytest.raises(gl.DataError, match="different responses"):
        gl.anova(small, gl.lm("y ~ x", write(rows, tmp_path / "b")))


def test_refusals(rows, folder, tmp_path, monkeypatch):
    rows.to_csv(tmp_path / "rows.csv")
    (tmp_path / "nothing").mkdir()
    for data, message in [
        (tmp_path / "absent", "no file or folder"),
        (tmp_path / "nothing", "holds no Parquet files"),
        (tmp_path / "rows.csv", "another format"),
        ("memory://rows.parquet", "dask.dataframe.read_parquet"),
        (write(rows.assign(x=np.where(rows.index == 1500, np.inf, 1)), tmp_path / "inf"), "part1.*holds inf"),
    ]:
        with pytest.raises(gl.DataError, match=message):
            gl.lm("y ~ x", data)
    with pytest.raises(gl.DataError, match="weights must be in a column"):
        gl.lm("y ~ x", folder, weights=rows.w)
    with pytest.raises(gl.DataError, match="no column 'weight'"):
        gl.lm("y ~ x", folder, weights="weight")
    monkeypatch.setattr(streamed.Streamed, "most_levels", 100)
    with pytest.raises(gl.DataError, match="more than 100 levels"):
        gl.lm("y ~ factor(x)", folder)


def test_missing_extra_gives_the_install_command(folder):
    code = f"import sys; sys.modules['pyarrow'] = None; import gamlite; gamlite.lm('y ~ x', {str(folder)!r})"
    assert "pip install pyarrow" in subprocess.run([sys.executable, "-c", code], capture_output=True).stderr.decode()


def test_passes_are_few_and_read_only_what_they_need(folder, passes):
    fit = gl.lm("y ~ x + g + size", folder)
    assert [sorted(names) for names in passes] == [["g", "size", "x", "y"]] * 4
    fit.partial("x")
    assert len(passes) == 4
    gl.lm("y ~ ns(x, 3) + size", folder)
    assert passes[4:].count(["x"]) == 1


def test_memory_is_flat(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "FRAME_ROWS", 10_000)

    def peak(n):
        pq.write_table(pa.table({"x": rng.integers(0, 500, n), "y": rng.normal(size=n)}), tmp_path / "one.parquet")
        tracemalloc.start()
        gl.gam("y ~ s(x, k=5)", tmp_path / "one.parquet")
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    _, small, large = map(peak, (1000, 30_000, 600_000))
    assert large < 1.5 * small


@pytest.mark.parametrize("writer", ["polars", "pandas", "arrow"])
@pytest.mark.parametrize("key", ["text", "whole", "flag", "share", "day", "hour", "gaps"])
def test_keys_in_folder_names_keep_their_type(rng, tmp_path, writer, key):
    k = np.arange(90) % 3
    start = pd.Timestamp("2024-01-01")
    keys = {
        "text": np.array(["a b", "c/d=é", "e"])[k],
        "whole": 2020 + k**2,
        "flag": k > 0,
        "share": k**2 / 4,
        "day": (start + pd.to_timedelta(k**2, "D")).date,
        "hour": start + pd.to_timedelta(k**2, "h"),
        "gaps": np.array(["a", "b", None])[k],
    }
    frame = pd.DataFrame({"y": rng.normal(size=90), "key": keys[key]})
    if writer == "polars":
        pl.from_pandas(frame).write_parquet(tmp_path, partition_by="key")
    elif writer == "pandas":
        frame.to_parquet(tmp_path, partition_cols=["key"])
    else:
        pq.write_to_dataset(pa.table(dict(frame.items())), tmp_path, ["key"])
    assert_same_fit(gl.lm("y ~ key", tmp_path), gl.lm("y ~ key", frame), rtol=1e-6)


@pytest.mark.parametrize("writer", ["pandas", "arrow", "folders"])
def test_numbered_categories_stay_a_factor(rows, tmp_path, writer):
    frame = rows[["y", "k"]].astype({"k": "category"})
    if writer == "arrow":
        pq.write_table(pa.Table.from_pandas(frame).replace_schema_metadata(), tmp_path / "rows.parquet")
    else:
        frame.to_parquet(tmp_path / "rows.parquet", partition_cols=["k"] if writer == "folders" else None)
    assert_same_fit(gl.lm("y ~ k", tmp_path), gl.lm("y ~ k", frame))


def test_far_dates_from_spark(tmp_path):
    dates = np.array(["1500-01-01", "2020-06-01", "2021-01-01", "9999-12-31"], "datetime64[us]")
    table = pa.table({"when": dates, "y": [1.0, 2, 4, 3]})
    pq.write_table(table, tmp_path / "rows.parquet", flavor="spark", store_schema=False)
    assert_same_fit(gl.lm("y ~ when", tmp_path), gl.lm("y ~ when", table))


@pytest.mark.parametrize("log", ["_delta_log/00000.json", "metadata/v1.metadata.json", ".hoodie/hoodie.properties"])
def test_tables_with_a_log_are_refused(rows, folder, outside, log):
    (path := folder.parent / log).parent.mkdir()
    path.touch()
    with pytest.raises(gl.DataError, match="deleted or replaced"):
        gl.lm("y ~ x", outside(folder))
