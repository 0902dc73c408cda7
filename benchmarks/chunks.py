"""A logistic GAM with four smooths on Parquet files: its memory and time, and how it scales over Dask workers.

    python benchmarks/chunks.py [rows] [--formula FORMULA]
    python benchmarks/chunks.py [rows] --counts

The files (about 35 bytes a row) go to a temporary folder, which is removed. Each fit has a process of its own, and
follows a small one that is not timed. The bases have a fixed size, so that every row count fits the same model.
`--counts` takes no times: on a tenth of the rows, it counts the passes of several fits and the bytes that they move.
"""

import argparse
import multiprocessing
import pickle
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import gamlite as gl

FORMULA = "y ~ s(x0, k=20) + s(x1, k=20) + s(x2, k=20) + s(x3, k=20)"
FILES, TENTH = 40, 4


def simulate(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(4, rows))
    eta = np.sin(6 * x[0]) + np.exp(x[1]) - 2 + 4 * (x[2] - 0.5) ** 2 + np.cos(9 * x[3]) / 2
    columns = {f"x{i}": values for i, values in enumerate(x)}
    return pd.DataFrame(columns | {"y": (rng.logistic(size=rows) < eta).astype(np.int8)})


def write(folder, rows):
    """The first tenth of the files has a folder of its own, inside that of all."""
    (folder / "a-tenth").mkdir()
    paths = [folder / ("a-tenth" if i < TENTH else "") / f"part{i}.parquet" for i in range(FILES)]
    for seed, path in enumerate(paths):
        simulate(rows // FILES, seed).to_parquet(path)
    return paths


def timed(formula, data, small):
    """Rows, seconds, and the process's peak memory in GB."""
    gl.options(progress=False)
    gl.gam(formula, small, family="binomial")
    start = time.perf_counter()
    fit = gl.gam(formula, data, family="binomial")
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return fit.nobs, seconds, peak / 1e9


def in_memory(formula, path, small):
    """The better of two runs, as the first also pays for fresh memory."""
    rows, warm_up = pd.read_parquet(path), pd.read_parquet(small)
    return min(timed(formula, rows, warm_up) for _ in range(2))


def on_workers(formula, paths, small, workers):
    import dask
    import dask.dataframe as dd
    from distributed import Client

    # As docs/large-data.md advises.
    dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None})
    with Client(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        warm_up = dd.from_pandas(pd.read_parquet(small), npartitions=4)
        return *timed(formula, dd.read_parquet(list(map(str, paths))), warm_up)[:2], None


def apart(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def report_times(formula, folder, paths, small):
    runs = {
        "pandas, in memory": (in_memory, formula, folder / "a-tenth", small),
        "Parquet, a tenth": (timed, formula, folder / "a-tenth", small),
        "Parquet, all": (timed, formula, folder, small),
        "Dask, 1 worker": (on_workers, formula, paths, small, 1),
        "Dask, 2 workers": (on_workers, formula, paths, small, 2),
    }
    print(
        f"`{formula}`, binomial\n\n| Data | Rows | Seconds | µs per row | Peak memory, GB |\n|---|---:|---:|---:|---:|"
    )
    per_row, peaks = [], []
    for name, run in runs.items():
        rows, seconds, peak = apart(*run)
        per_row.append(1e6 * seconds / rows)
        peaks.append(peak)
        memory = "" if peak is None else f"{peak:.2f}"
        print(f"| {name} | {rows:,} | {seconds:.1f} | {per_row[-1]:.2f} | {memory} |", flush=True)
    memory, tenth, whole, one, two = per_row
    print("\n| Ratio | Value |\n|---|---:|")
    print(f"| Peak memory, all rows over a tenth | {peaks[2] / peaks[1]:.2f} |")
    print(f"| Time per row, all rows over a tenth | {whole / tenth:.2f} |")
    print(f"| Time per row, Parquet over memory | {whole / memory:.2f} |")
    print(f"| Speed, two workers over one | {one / two:.2f} |")


def report_counts(formula, paths):
    """Each task's function and result are pickled, as they would be on a cluster."""
    import dask
    import dask.dataframe as dd

    from gamlite.data import partitions

    work_on, sizes = partitions._work_on, []

    def counted(parcel, argument, frame):
        result = work_on(parcel, argument, frame)
        sizes.append((len(parcel) + len(pickle.dumps(argument)), len(pickle.dumps(result))))
        return result

    frame = dd.read_parquet(list(map(str, paths)))
    fits = [
        (gl.lm, "y ~ x0 + x1 + x2 + x3", {}),
        (gl.lm, "y ~ ns(x0, df=5) + x1 + x2 + x3", {}),
        (gl.lasso, "y ~ x0 + x1 + x2 + x3", {}),
        (gl.glm, "y ~ x0 + x1 + x2 + x3", {"family": "binomial"}),
        (gl.gam, formula, {}),
        (gl.gam, formula, {"family": "binomial"}),
        (gl.gam, "y ~ s(x0) + s(x1) + s(x2) + s(x3)", {"family": "binomial"}),
    ]
    print(f"{len(frame):,} rows in {len(paths)} partitions\n")
    print("| Fit | Passes | kB sent per partition | kB returned per partition |\n|---|---:|---:|---:|")
    gl.options(progress=False)
    with dask.config.set(scheduler="sync"), mock.patch.object(partitions, "_work_on", counted):
        for function, text, options in fits:
            sizes.clear()
            function(text, frame, **options)
            sent, returned = np.sum(sizes, axis=0) / len(paths) / 1e3
            name = f"`{function.__name__}`{', binomial' * bool(options)}: `{text}`"
            print(f"| {name} | {len(sizes) / len(paths):.0f} | {sent:,.0f} | {returned:,.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="?", type=float, default=3e7)
    parser.add_argument("--formula", default=FORMULA)
    parser.add_argument("--counts", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="gamlite-") as scratch:
        folder, small = Path(scratch, "rows"), Path(scratch, "small.parquet")
        folder.mkdir()
        # A child's peak memory starts from its parent's, so this process never holds many rows.
        paths = apart(write, folder, int(options.rows))
        if options.counts:
            report_counts(options.formula, paths[:TENTH])
        else:
            simulate(60_000, FILES).to_parquet(small)
            report_times(options.formula, folder, paths, small)


if __name__ == "__main__":
    main()
