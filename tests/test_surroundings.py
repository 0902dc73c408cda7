"""The machine around a fit: caches, threads, terminals and notebooks."""

import io
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import matplotlib.pyplot as plt
import numpy as np
import pytest
from threadpoolctl import threadpool_info

import gamlite as gl
from gamlite import progress


def python(code, folder=None, **variables):
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name} | variables
    run = subprocess.run(
        [sys.executable, "-B", "-c", code], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return run.stdout.strip()


def write_kernel(path, body, imports=""):
    path.write_text(f"from gamlite.arrays import kernel\n{imports}\n@kernel\ndef {path.stem}():\n    return {body}\n")


def test_a_cached_kernel_follows_those_that_it_calls(tmp_path):
    write_kernel(tmp_path / "outer.py", "middle()", "from middle import middle")
    write_kernel(tmp_path / "middle.py", "inner()", "from inner import inner")
    code, found = "from outer import outer; print(outer(), len(outer.stats.cache_hits))", []
    for value in (1, 1, 2):
        write_kernel(tmp_path / "inner.py", value)
        found.append(python(code, tmp_path))
    assert found == ["1 0", "1 1", "2 0"]


def test_kernels_need_no_cache_folder(tmp_path):
    write_kernel(tmp_path / "alone.py", 7)
    # Modes do not stop root, so a file stands where each folder would go.
    for name in ("__pycache__", "home"):
        (tmp_path / name).touch()
    assert python("from alone import alone; print(alone())", tmp_path, HOME=str(tmp_path / "home")) == "7"


def test_threads_follow_omp_num_threads():
    assert "threads=1," in python("import gamlite as gl; print(gl.options())", OMP_NUM_THREADS="1,4")


def blas_threads():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


def test_blas_is_held_in_the_threads_that_share_the_rows():
    def spy(x):
        seen.update(blas_threads())
        return x

    seen, x = set(), np.arange(300_000.0)
    with gl.options(threads=3):
        gl.lm("y ~ spy(x)", {"x": x, "y": np.cos(x)}, env={"spy": spy})
    assert seen <= {1}


def test_overlapping_fits_leave_no_limit_behind():
    def run(_):
        def spy(x):
            if not seen:
                together.wait(30)
            seen.append(max(blas_threads(), default=1))
            return x

        seen, before = [], blas_threads()
        together.wait(30)
        gl.lm("y ~ spy(x)", {"x": [1, 2, 4], "y": [1, 3, 2]}, env={"spy": spy})
        together.wait(30)
        return max(seen) == 1 and blas_threads() == before

    together = Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(run, range(2)))


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def long_fit(sim, tmp_path, monkeypatch):
    """Runs a fit of several passes with a given stderr."""
    sim.to_parquet(tmp_path / "rows.parquet")
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)

    def run(stream):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", stream)
            return gl.glm("hit ~ x", tmp_path / "rows.parquet", family="binomial")

    return run


def test_a_fit_has_one_bar(long_fit):
    long_fit(terminal := Terminal())
    assert terminal.getvalue().count("0/1") == 1
    with gl.options(progress=False):
        long_fit(terminal := Terminal())
    assert not terminal.getvalue()


def test_no_bar_goes_to_a_log(long_fit):
    long_fit(log := io.StringIO())
    assert not log.getvalue()
    log.close()
    assert long_fit(log).converged and long_fit(None).converged


def test_a_figure_that_a_notebook_shows_as_a_result_is_not_shown_again(sim, monkeypatch):
    figure = gl.lm("y ~ x", sim).plot()
    figure._repr_mimebundle_()
    assert plt.get_fignums()
    monkeypatch.setattr(plt, "get_backend", lambda: "module://matplotlib_inline.backend_inline")
    figure._repr_mimebundle_()
    assert not plt.get_fignums()


@pytest.mark.parametrize("before", ["", "gc.disable(); gc.freeze()"])
def test_importing_leaves_the_collector_as_it_was(before):
    state = "(gc.isenabled(), gc.get_freeze_count() > 0)"
    code = f"import gc\n{before}\nwas = {state}\nimport gamlite\nassert {state} == was"
    subprocess.run([sys.executable, "-c", code], check=True)
