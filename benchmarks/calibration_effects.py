"""The error rates of contrasts, tests of terms, profiles, and errors for correlated rows. A seeded simulation.

    python benchmarks/calibration_effects.py [--runs 1000] [--rows 300]

It prints the tables at the end of docs/effects.md.
"""

import argparse

import numpy as np
import pandas as pd
from calibration import FAMILIES, Rates, covers, report
from scipy.signal import lfilter

import gamlite as gl


def independent(rng: np.random.Generator, family: str, n: int) -> Rates:
    """Only x has an effect. The five levels of g, and the two of h, are of unequal sizes."""
    x, g, h = rng.uniform(size=n), rng.choice([*"abcde"], n, p=[0.3, 0.2, 0.2, 0.15, 0.15]), rng.random(n) < 0.4
    data = pd.DataFrame({"x": x, "g": g, "h": h, "y": FAMILIES[family](rng, x - 0.5)})
    fit, crossed = (gl.glm(f"y ~ x + g {sign} h", data, family=family) for sign in "+*")
    pvalues = {
        "any pair, by Tukey": fit.contrasts("g")["pvalue"].min(),
        "any level, by Dunnett": fit.contrasts("g", reference="a")["pvalue"].min(),
        **{f"`anova`, {kind}": crossed.anova(kind=kind)["pvalue"]["g"] for kind in ("II", "III", "wald")},
    }
    mean = fit.family.mean
    intervals = {
        "`means`": (fit.means("g"), mean(np.array(x.mean() - 0.5))),
        "`slopes`": (fit.slopes("x"), np.mean(mean(x - 0.5 + 1e-6) - mean(x - 0.5 - 1e-6)) / 2e-6),
        "profile": (gl.glm("y ~ x", data[:40], family=family).conf_int(method="profile")[1:], 1),
    }
    rates = {f"size, {name}": not pvalue >= 0.05 for name, pvalue in pvalues.items()}
    return rates | {f"coverage, {name}": covers(*pair).mean() for name, pair in intervals.items()}


def correlated(rng: np.random.Generator, family: str, n: int) -> Rates:
    """Neither the arm of 20 clusters nor a wandering x has any effect."""
    site = np.arange(n) % 20
    y = FAMILIES[family](rng, rng.normal(0, 0.7, 20)[site])
    trial = gl.glm("y ~ arm", {"arm": site % 2, "y": y}, family=family)
    x, drift = lfilter([1], [1, -0.5], rng.normal(size=(2, n)))
    series = gl.glm("y ~ x", {"x": x, "y": FAMILIES[family](rng, 0.5 * drift)}, family=family)
    fits = {f"clustered, {kind}": trial.robust(kind, cluster=site) for kind in ("HC1", "HC3")}
    fits["Newey-West"] = series.robust(lags=5)
    return {f"size, {name}": not fit.pvalues.iloc[1] >= 0.05 for name, fit in fits.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=300)
    options = parser.parse_args()
    report("Independent rows", independent, options.runs, options.rows)
    report("Correlated rows", correlated, options.runs, options.rows)


if __name__ == "__main__":
    main()
