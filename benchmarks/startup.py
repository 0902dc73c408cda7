"""Time a fresh process, and measure the peak memory of a large fit. Prints a Markdown table.

python benchmarks/startup.py
"""

import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from importlib.resources import files

from peers import curves

import gamlite as gl

OURS = "import gamlite as gl; str(gl.gam('wage ~ s(year) + s(age) + education', gl.load_dataset('Wage')).summary())"
THEIRS = (
    "import pandas as pd, statsmodels.formula.api as smf;"
    f"str(smf.ols('wage ~ year + age + education', pd.read_csv({str(files('gamlite.datasets') / 'Wage.csv.gz')!r}))"
    ".fit().summary())"
)


def seconds(code, **variables):
    """Until the summary is printed, and until the process has ended."""
    start = time.perf_counter()
    command = [sys.executable, "-c", f"{code}; print(flush=True)"]
    with subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE) as process:
        if not process.stdout.readline():
            sys.exit("The timed process failed.")
        printed = time.perf_counter()
    return printed - start, time.perf_counter() - start


def row(name, times):
    return f"| {name} | {' | '.join(f'{statistics.median(each):.2f} s' for each in zip(*times, strict=True))} |"


def peak_megabytes():
    rows, formula = curves(10**6, "binomial"), "y ~ s(x0, k=20) + s(x1, k=20) + s(x2, k=20) + s(x3, k=20) + g"
    gl.gam(formula, rows[:5000], family="binomial")
    tracemalloc.start()
    fit = gl.gam(formula, rows, family="binomial")
    _ = fit.bse, fit.fittedvalues
    return tracemalloc.get_traced_memory()[1] / 1e6


if __name__ == "__main__":
    print("| Process | To its summary | To its end |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as cache:
        print(row("First run ever: import, compile, Wage GAM", [seconds(OURS, NUMBA_CACHE_DIR=cache)]))
        rivals = {"Any later process": OURS}
        if importlib.util.find_spec("statsmodels"):
            rivals["statsmodels: import and OLS"] = THEIRS
        # In turn, so that a slow spell of the machine meets both.
        rounds = [[seconds(code, NUMBA_CACHE_DIR=cache) for code in rivals.values()] for _ in range(15)]
    for name, times in zip(rivals, zip(*rounds, strict=True), strict=True):
        print(row(name, times))
    print(f"\nA logistic GAM on 10⁶ rows takes at most {peak_megabytes():.0f} MB above its data.")
