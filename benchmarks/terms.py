"""Time each kind of smooth and each family beside mgcv, at 3,000 and 300,000 rows.

    python benchmarks/terms.py [--rows N ...] [--only WORD] [--cpu]

mgcv's time is that of its faster call for the same model, without binning: `gam` or `bam` for few rows, and `bam`
for many, where `gam` takes minutes. R is found through $RSCRIPT or PATH; without it, only gamlite is timed.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import gamlite as gl

MOST_ROWS_FOR_GAM = 20_000
CURVES = "s(x, bs='cr', k=10) + s(z, bs='cr', k=10)"


class Case(NamedTuple):
    formula: str
    family: Any = "gaussian"
    link: str | None = None
    r_family: str = "gaussian()"
    select: bool = False


CASES = {
    "cubic": Case(f"y ~ {CURVES}"),
    "cyclic": Case("y ~ s(x, bs='cc', k=10) + s(z, bs='cc', k=10)"),
    "P-spline": Case("y ~ s(x, bs='ps', k=20) + s(z, bs='ps', k=20)"),
    "thin plate, 1 variable": Case("y ~ s(x, bs='tp')"),
    "thin plate, 2 variables": Case("y ~ s(x, z)"),
    "thin plate, 3 variables": Case("y ~ s(x, z, u)"),
    "te": Case("y ~ te(x, z)"),
    "ti": Case(f"y ~ {CURVES} + ti(x, z)"),
    "by a factor": Case("y ~ g + s(x, bs='cr', k=10, by=g)"),
    "by a number": Case("y ~ s(x, bs='cr', k=10) + s(z, bs='cr', k=10, by=u)"),
    "random effect": Case("y ~ s(x, bs='cr', k=10) + s(site, bs='re')"),
    "select": Case(f"y ~ {CURVES} + s(u, bs='cr', k=10)", select=True),
    "gamma": Case(f"amount ~ {CURVES}", "gamma", "log", "Gamma('log')"),
    "inverse Gaussian": Case(f"amount ~ {CURVES}", "inverse_gaussian", "log", "inverse.gaussian('log')"),
    "quasi-binomial": Case(f"share ~ {CURVES}", "quasibinomial", r_family="quasibinomial()"),
    "quasi-Poisson": Case(f"count ~ {CURVES}", "quasipoisson", r_family="quasipoisson()"),
    "negative binomial": Case(f"count ~ {CURVES}", "negative_binomial", r_family="nb()"),
    "Tweedie": Case(f"claim ~ {CURVES}", gl.Tweedie(power=1.5), r_family="Tweedie(1.5, 'log')"),
}

R_TIMER = """
suppressMessages(library(mgcv))
d <- read.csv(commandArgs(TRUE), stringsAsFactors = TRUE)
best <- function(fit, clock, repeats) min(replicate(repeats, system.time(suppressWarnings(fit()))[[clock]]))
"""


def simulate(n: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x, z, u = rng.uniform(size=(3, n))
    g, site = rng.integers(4, size=n), rng.integers(100, size=n)
    eta = np.sin(2 * np.pi * x) * (0.5 + 0.1 * g) + 2 * (z - 0.5) ** 2 + x * z * u + rng.normal(0, 0.2, 100)[site]
    mu = np.exp(eta)
    columns = {
        "g": pd.Categorical.from_codes(g, list("abcd")),
        "site": pd.Categorical.from_codes(site, [f"s{i:02}" for i in range(100)]),
        "y": eta + rng.normal(size=n),
        "amount": rng.gamma(5, mu / 5),
        "share": rng.beta(4 * mu / (1 + mu), 4 / (1 + mu)),
        "count": rng.negative_binomial(3, 3 / (3 + 2 * mu)),
        "claim": rng.gamma(rng.poisson(np.sqrt(mu)), np.sqrt(mu)),
    }
    return pd.DataFrame({"x": x, "z": z, "u": u} | columns)


def time_gamlite(case: Case, data: pd.DataFrame, repeats: int, clock: Callable[[], float]) -> float:
    def seconds(rows: pd.DataFrame) -> float:
        start = clock()
        gl.gam(case.formula, rows, family=case.family, link=case.link, select=case.select)
        return clock() - start

    seconds(data.head(1000))  # Loads the compiled kernels.
    return min(seconds(data) for _ in range(repeats))


def time_mgcv(cases: list[Case], data: pd.DataFrame, repeats: int, clock: str) -> list[float]:
    rscript = os.environ.get("RSCRIPT") or shutil.which("Rscript")
    if rscript is None:
        return [np.nan] * len(cases)
    methods = {"bam": "fREML"} | ({"gam": "REML"} if len(data) <= MOST_ROWS_FOR_GAM else {})
    lines = [R_TIMER]
    for case in cases:
        arguments = f"{case.formula}, {case.r_family}, d, select = {str(case.select).upper()}"
        calls = [f"function() {name}({arguments}, method = '{method}')" for name, method in methods.items()]
        lines.append(f"cat(min(sapply(c({', '.join(calls)}), best, '{clock}', {repeats})), '')")
    with tempfile.TemporaryDirectory() as folder:
        script, rows = Path(folder, "time.R"), Path(folder, "rows.csv")
        script.write_text("\n".join(lines))
        data.to_csv(rows, index=False)
        output = subprocess.run([rscript, script, rows], check=True, stdout=subprocess.PIPE, text=True).stdout
    return [float(seconds) for seconds in output.split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[3000, 300_000])
    parser.add_argument("--only", default="", help="time the cases with this in their name")
    parser.add_argument("--cpu", action="store_true", help="count CPU time on one thread, for a busy machine")
    options = parser.parse_args()
    if options.cpu:
        gl.options(threads=1)
    clock, r_clock = (time.process_time, "user.self") if options.cpu else (time.perf_counter, "elapsed")
    cases = {name: case for name, case in CASES.items() if options.only in name}

    print("| model | rows | gamlite (ms) | mgcv (ms) | mgcv / gamlite |\n|---|--:|--:|--:|--:|")
    for n in options.rows:
        data, repeats = simulate(n), 3 if n <= MOST_ROWS_FOR_GAM else 1
        peers = time_mgcv(list(cases.values()), data, repeats, r_clock)
        for (name, case), theirs in zip(cases.items(), peers, strict=True):
            ours = time_gamlite(case, data, repeats, clock)
            print(f"| {name} | {n:,} | {1e3 * ours:.1f} | {1e3 * theirs:.0f} | {theirs / ours:.1f} |", flush=True)


if __name__ == "__main__":
    main()
