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
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | variables)
    return time.perf_counter() - start


def peak_megabytes():
    rows, formula = curves(10**6, "binomial"), "y ~ s(x0, k=20) + s(x1, k=20) + s(x2, k=20) + s(x3, k=20) + g"
    gl.gam(formula, rows[:5000], family="binomial")
    tracemalloc.start()
    fit = gl.gam(formula, rows, family="binomial")
    _ = fit.bse, fit.fittedvalues
    return tracemalloc.get_traced_memory()[1] / 1e6


if __name__ == "__main__":
    print("| Measure | Value |\n|---|--:|")
    with tempfile.TemporaryDirectory() as cache:
        print(f"| First run ever: import, compile, Wage GAM, summary | {seconds(OURS, NUMBA_CACHE_DIR=cache):.2f} s |")
        rivals = {"Any later process": OURS}
        if importlib.util.find_spec("statsmodels"):
            rivals["statsmodels: import, OLS, summary"] = THEIRS
        # In turn, so that a slow spell of the machine meets both.
        rounds = [[seconds(code, NUMBA_CACHE_DIR=cache) for code in rivals.values()] for _ in range(15)]
    for name, times in zip(rivals, zip(*rounds, strict=True), strict=True):
        print(f"| {name} | {statistics.median(times):.2f} s |")
    print(f"| Logistic GAM on 10⁶ rows: peak memory above its data | {peak_megabytes():.0f} MB |")
