"""Size, power and coverage in mixed models and beside AR(1) errors: `python benchmarks/calibration_mixed.py`."""

import argparse
import warnings

import numpy as np
import pandas as pd
from calibration import FAMILIES, GRID, Rates, covers, report
from scipy.signal import lfilter

import gamlite as gl

SUBJECTS, SDS = 30, np.array([0.7, 0.5])


def growth(rng: np.random.Generator, family: str, n: int) -> Rates:
    """Subjects with their own lines, of whom half are treated; and 8 raters that are crossed with them."""
    subject, rater, time = rng.integers(SUBJECTS, size=n), rng.integers(8, size=n), rng.uniform(-1, 1, n)
    fitter, rates = gl.lm if family == "gaussian" else lambda *given: gl.glm(*given, family=family), {}
    for name, effect in (("size", 0), ("power", 1.2)):
        own = rng.normal(size=(SUBJECTS, 2)) * SDS
        eta = (
            own[subject, 0]
            + (0.5 + own[subject, 1]) * time
            + effect * (subject % 2 - 0.5)
            + rng.normal(0, 0.3, 8)[rater]
        )
        data = {"subject": subject, "rater": rater, "time": time, "arm": subject % 2, "y": FAMILIES[family](rng, eta)}
        fit = fitter("y ~ time + arm + (time | subject) + (1 | rater)", data)
        rates[f"{name}, Wald"] = fit.pvalues["arm"] < 0.05
        rates[f"{name}, likelihood ratio"] = gl.anova(fit.update(". ~ . - arm"), fit)["pvalue"].iloc[1] < 0.05
    new = pd.DataFrame({"time": 2 * GRID - 1, "arm": 1})
    eta = 0.5 * new["time"].to_numpy() + effect / 2
    rates["coverage, the population's line"] = covers(fit.predict_interval(new, scale="link", random=False), eta).mean()
    rates["coverage, the subjects' sd"] = covers(fit.variance_components.iloc[:1], SDS[:1]).all()
    eta += (rng.normal(size=(len(new), 2)) * SDS * new.assign(one=1)[["one", "time"]]).sum(axis=1).to_numpy()
    band = fit.predict_interval(new, kind="prediction", random=False)
    return rates | {"coverage, a new subject": covers(band, FAMILIES[family](rng, rng.normal(eta, 0.3))).mean()}


def series(rng: np.random.Generator, n: int) -> Rates:
    """A wavy trend and a slowly varying covariate, under errors with rho = 0.6."""
    time, rates = np.linspace(0, 1, n), {}
    x, errors = lfilter([1], [1, -0.6], rng.normal(size=(2, n + 50)))[:, 50:]
    for name, effect in (("size", 0), ("power", 0.08)):
        data = {"time": time, "x": x, "y": np.sin(5 * time) + effect * x + 0.3 * errors}
        fit = gl.gam("y ~ s(time) + x", data, correlation=gl.AR1())
        rates[name] = fit.pvalues["x"] < 0.05
    return rates | {"coverage, the mean": covers(fit.predict_interval(), np.sin(5 * time) + effect * x).mean()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=300)
    options = parser.parse_args()
    warnings.simplefilter("ignore", gl.GamliteWarning)
    report("Mixed models", growth, options.runs, options.rows)
    rates = pd.DataFrame([series(np.random.default_rng(run), options.rows) for run in range(options.runs)]).mean()
    print(
        "| AR(1) errors | gaussian |\n|---|--:|",
        *(f"| {name} | {rate:.1%} |" for name, rate in rates.items()),
        sep="\n",
    )


if __name__ == "__main__":
    main()
