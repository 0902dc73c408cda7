"""Fits on a cluster of worker processes."""

import os
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from pandas.testing import assert_series_equal

import gamlite as gl
from gamlite.data import partitions


@pytest.fixture(scope="module")
def client():
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        yield client


@pytest.fixture
def rows(rng):
    x = np.sort(rng.uniform(size=40_000))
    g = np.where(x > 0.95, "late", rng.choice(["a", "b"], len(x)))
    return pd.DataFrame({"x": x, "g": g, "y": np.sin(6 * x) + rng.normal(size=len(x))})


@pytest.fixture
def frame(client, rows, tmp_path):
    for i in range(4):
        rows.iloc[10_000 * i : 10_000 * (i + 1)].to_parquet(tmp_path / f"part{i}.parquet")
    return dd.read_parquet(tmp_path)


def test_same_fit_and_lazy_predictions(rows, frame, monkeypatch):
    monkeypatch.setattr(partitions, "_MOST_RESULTS", 1)
    here, there = (gl.gam("I(y > 0) ~ s(x) + g", data, family="binomial") for data in (rows, frame))
    assert_series_equal(there.params, here.params, rtol=1e-6)
    assert str(there.summary()) == str(here.summary())
    np.testing.assert_allclose(there.predict(frame).compute(), here.fittedvalues, rtol=1e-6)


def test_rows_do_not_travel(client, rows, frame, monkeypatch):
    sent, pack = [], partitions._packed
    monkeypatch.setattr(partitions, "_packed", lambda function: sent.append(pack(function)) or sent[-1])

    def moved():
        return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())

    before = moved()
    fit = gl.glm("I(y > 0) ~ x + g", frame, family="binomial")
    assert 0 < moved() - before < rows.x.nbytes
    _ = fit.resid, gl.lm("y ~ x", rows).predict(frame)
    assert max(map(len, sent)) < rows.x.nbytes / 10


def test_warnings_and_errors_reach_the_user(rows, frame):
    with pytest.warns(gl.GamliteWarning, match="outside the range"):
        fit = gl.lm("y ~ bs(x, df=4, boundary_knots=[0, 0.9])", frame)
    with pytest.warns(gl.GamliteWarning, match="outside the range") as caught:
        fit.predict(frame).compute()
        # The client hears of it by a message of its own.
        for _ in range(500):
            time.sleep(0.01 * (not caught))
    with pytest.raises(gl.DataError, match=r"log\(y\) is nan"):
        gl.lm("log(y) ~ x", frame)


def test_changed_file_is_named(rows, frame, tmp_path):
    fit = gl.lm("y ~ x", frame)
    rows.iloc[:10_000].to_parquet(tmp_path / "part2.parquet")
    with pytest.raises(gl.DataError, match=r"part2\.parquet has changed"):
        _ = fit.resid


def test_killed_worker_leaves_the_answer_unchanged(frame, tmp_path):
    calls, killed = tmp_path / "_calls", tmp_path / "_killed"

    def dying(part):
        """Ends its own worker, once, in the third pass."""
        with calls.open("ab") as file:
            file.write(b".")
        if calls.stat().st_size > 10 and not killed.exists():
            killed.touch()
            os._exit(1)
        return part

    before = gl.glm("I(y > 0) ~ x + g", frame, family="binomial")
    after = gl.glm("I(y > 0) ~ x + g", frame.map_partitions(dying, meta=frame._meta), family="binomial")
    assert killed.exists()
    assert_series_equal(after.params, before.params, check_exact=True)


def test_a_fit_to_a_persisted_frame_outlasts_its_client(rows):
    with Client(n_workers=1, host="127.0.0.1", dashboard_address=None):
        fit = gl.gam("I(y > 0) ~ s(x) + g", dd.from_pandas(rows, npartitions=2).persist(), family="binomial")
    assert str(fit.summary()) == str(gl.gam("I(y > 0) ~ s(x) + g", rows, family="binomial").summary())
    with pytest.raises(gl.DataError, match="client has closed"):
        _ = fit.resid
