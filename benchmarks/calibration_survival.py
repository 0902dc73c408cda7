"""Size, power and coverage in Cox and quantile fits: `python benchmarks/calibration_survival.py`."""

import argparse
import warnings

import numpy as np
import pandas as pd
from calibration import GRID, TRUTHS, Rates, covers, report
from scipy.special import ndtri

import gamlite as gl

SITES = 30
FOLLOW_UP = ("exact times", "tied times", "late entry")
# The quantile, and by how much the log of the errors' sd rises along x.
QUANTILES = {"median": (0.5, 0), "0.9": (0.9, 0), "0.9, fanning out": (0.9, 1.5)}


def followed(rng: np.random.Generator, kind: str, eta: np.ndarray) -> dict[str, np.ndarray]:
    """At a constant hazard, with about a third of the rows censored."""
    start = rng.uniform(0, 0.5, len(eta)) * (kind == "late entry")
    time, end = start + rng.exponential(np.exp(-eta)), start + rng.exponential(2, len(eta))
    stop = np.minimum(time, end)
    return {"start": start, "stop": np.ceil(10 * stop) / 10 if kind == "tied times" else stop, "event": time < end}


def hazards(rng: np.random.Generator, kind: str, n: int) -> Rates:
    (x, z), arm, rates = rng.uniform(size=(2, n)), np.arange(n) % 2, {}
    left, wavy = "Surv(start, stop, event)", TRUTHS["wavy"]
    for name, effect in (("size", 0), ("power", 0.4)):
        data = {"x": x, "z": z, "arm": arm, **followed(rng, kind, wavy(x) + effect * (arm + np.sin(6 * z)))}
        fit = gl.gam(f"{left} ~ s(x) + s(z) + arm", data, family="cox")
        rates[f"{name}, a coefficient"] = fit.pvalues["arm"] < 0.05
        rates[f"{name}, a smooth in `summary`"] = fit.summary().smooths["pvalue"].iloc[1] < 0.05
        rates[f"{name}, a smooth in `anova`"] = gl.anova(fit.update(". ~ . - s(z)"), fit)["pvalue"].iloc[1] < 0.05
    rates["size, proportional hazards"] = fit.proportional_hazards()["pvalue"].iloc[-1] < 0.05
    rates["coverage, a smooth"] = covers(fit.partial("x", GRID), wavy(GRID) - wavy(x).mean()).mean()
    band = fit.predict_survival_interval({"x": GRID, "z": 0 * GRID + 0.5, "arm": 0 * GRID}, [0.5])
    rates["coverage, survival"] = covers(band, np.exp(-0.5 * np.exp(wavy(GRID) + effect * np.sin(3)))).mean()

    site = rng.integers(SITES, size=n)
    data = {"x": x, "site": site, "arm": site % 2, **followed(rng, kind, x - 0.5 + rng.normal(0, 0.5, SITES)[site])}
    frail, plain = (gl.glm(f"{left} ~ x + arm{more}", data, family="cox") for more in (" + (1 | site)", ""))
    rates["size, beside a frailty"] = frail.pvalues["arm"] < 0.05
    rates["size, with clustered errors"] = plain.robust(cluster=site).pvalues["arm"] < 0.05
    rates["coverage, the frailty's sd"] = covers(frail.variance_components, np.array([0.5])).all()
    return rates


def quantiles(rng: np.random.Generator, kind: str, n: int) -> Rates:
    (probability, rise), (x, z), arm, rates = QUANTILES[kind], rng.uniform(size=(2, n)), np.arange(n) % 2, {}
    family, wavy = gl.Quantile(probability), TRUTHS["wavy"]
    for name, effect in (("size", 0), ("power", 0.5)):
        y = wavy(x) + effect * (arm + np.sin(6 * z)) + np.exp(rise * (x - 0.5)) * rng.normal(size=n)
        data = {"x": x, "z": z, "arm": arm, "y": y}
        exact = gl.glm("y ~ ns(x, df=4) + ns(z, df=3) + arm", data, family=family)
        smooth = gl.gam("y ~ s(x) + s(z) + arm", data, family=family)
        pvalues = {
            "a coefficient, exact": exact.pvalues["arm"],
            "three coefficients, exact": exact.anova(kind="II")["pvalue"].iloc[1],
            "a coefficient, smoothed": smooth.pvalues["arm"],
            "a smooth in `summary`": smooth.summary().smooths["pvalue"].iloc[1],
            "a smooth in `anova`": gl.anova(smooth.update(". ~ . - s(z)"), smooth)["pvalue"].iloc[1],
        }
        # A missing p-value counts against us.
        rates |= {f"{name}, {test}": p < 0.05 if effect else not p >= 0.05 for test, p in pvalues.items()}
    new = pd.DataFrame({"x": GRID, "z": rng.permutation(GRID), "arm": 0})
    truth = wavy(GRID) + effect * np.sin(6 * new["z"].to_numpy()) + np.exp(rise * (GRID - 0.5)) * ndtri(probability)
    for name, fit in (("exact", exact), ("smoothed", smooth)):
        rates[f"coverage, the quantile, {name}"] = covers(fit.predict_interval(new), truth).mean()
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--rows", type=int, default=500)
    options = parser.parse_args()
    warnings.simplefilter("ignore", gl.GamliteWarning)
    report("Cox models", hazards, options.runs, options.rows, FOLLOW_UP)
    report("Quantiles", quantiles, options.runs, options.rows, QUANTILES)


if __name__ == "__main__":
    main()
