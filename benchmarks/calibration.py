"""How often do 5% tests reject a true null, and 95% intervals cover the truth? A seeded simulation.

    python benchmarks/calibration.py [--runs 1000] [--rows 300]

It prints the tables of docs/calibration.md. Every fit has the default settings.
"""

import argparse
import warnings
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
from scipy.special import expit

import gamlite as gl

Rates = dict[str, float]

FAMILIES: dict[str, Callable[[np.random.Generator, np.ndarray], np.ndarray]] = {
    "gaussian": lambda rng, eta: rng.normal(eta),
    "binomial": lambda rng, eta: rng.binomial(1, expit(eta)),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
}
TRUTHS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "wavy": lambda x: np.sin(5 * x),
    "nearly straight": lambda x: x + 1.5 * (x - 0.5) ** 2,
    "straight": lambda x: 1.5 * (x - 0.5),
    "flat": lambda x: 0 * x,
}
GRID = np.linspace(0.02, 0.98, 49)


def sizes(rng: np.random.Generator, family: str, n: int) -> Rates:
    """The truth is wavy in x and straight in u. Neither z nor the 20 sites have any effect."""
    x, z, u = rng.uniform(size=(3, n))
    y = FAMILIES[family](rng, TRUTHS["wavy"](x) + TRUTHS["straight"](u))
    data = pd.DataFrame({"x": x, "z": z, "u": u, "site": pd.Categorical(rng.integers(20, size=n)), "y": y})
    true = gl.gam("y ~ s(x) + u", data, family=family)
    pvalues = {"`anova`: `u` against `s(u)`": gl.anova(true, true.update("y ~ s(x) + s(u)"))["pvalue"].iloc[1]}
    for term in ("s(z)", "s(z, bs='cc')", "s(site, bs='re')", "ti(x, z)"):
        larger = true.update(f". ~ . + {term}", data)
        pvalues[f"`summary`: `{term}`"] = larger.summary().smooths["pvalue"].iloc[-1]
        pvalues[f"`anova`: adding `{term}`"] = gl.anova(true, larger)["pvalue"].iloc[1]
    # A missing p-value counts against us.
    return {name: not pvalues[name] >= 0.05 for name in sorted(pvalues, key=lambda name: "anova" in name)}


def coverages(rng: np.random.Generator, family: str, n: int) -> Rates:
    """Each truth in z, beside a wavy one in x."""
    rates = {}
    for name, truth in TRUTHS.items():
        x, z = rng.uniform(size=(2, n))
        eta = TRUTHS["wavy"](x) + truth(z)
        fit = gl.gam("y ~ s(x) + s(z)", {"x": x, "z": z, "y": FAMILIES[family](rng, eta)}, family=family)
        curve, slope = truth(GRID) - truth(z).mean(), (truth(GRID + 1e-6) - truth(GRID - 1e-6)) / 2e-6
        rates[f"mean, {name}"] = covers(fit.predict_interval(scale="link"), eta).mean()
        rates[f"curve, {name}"] = covers(fit.partial("z", GRID), curve).mean()
        rates[f"slope, {name}"] = covers(fit.partial("z", GRID, derivative=1), slope).mean()
        rates[f"whole curve, {name}"] = covers(fit.partial("z", GRID, simultaneous=True), curve).all()
    return dict(sorted(rates.items(), key=lambda item: item[0].split(",")[0]))


def clusters(rng: np.random.Generator, family: str, n: int) -> Rates:
    """A trial of 20 clusters, whose effects have sd 0.7. Half of them are treated."""
    rates, site, x = {}, np.arange(n) % 20, rng.uniform(size=n)
    for name, effect in (("size", 0), ("power", 1.5)):
        eta = TRUTHS["wavy"](x) + effect * (site % 2 - 0.5) + rng.normal(0, 0.7, 20)[site]
        data = {"x": x, "site": pd.Categorical(site), "arm": site % 2, "y": FAMILIES[family](rng, eta)}
        fit = gl.gam("y ~ s(x) + arm + s(site, bs='re')", data, family=family)
        rates[f"{name}, `summary`"] = fit.summary().coefficients["pvalue"]["arm"] < 0.05
        rates[f"{name}, `anova`"] = fit.anova(kind="drop")["pvalue"]["arm"] < 0.05
    with warnings.catch_warnings(action="ignore", category=gl.GamliteWarning):
        band = fit.predict_interval({"x": GRID, "arm": 1, "site": "new"}, kind="prediction")
    new = FAMILIES[family](rng, TRUTHS["wavy"](GRID) + effect / 2 + rng.normal(0, 0.7, len(GRID)))
    return rates | {"coverage, a row of a new cluster": covers(band, new).mean()}


def covers(band: pd.DataFrame, truth: np.ndarray) -> np.ndarray:
    return (band["lower"].to_numpy() <= truth) & (truth <= band["upper"].to_numpy())


def report(
    title: str,
    experiment: Callable[[np.random.Generator, str, int], Rates],
    runs: int,
    n: int,
    kinds: Iterable[str] = FAMILIES,
) -> None:
    columns = {}
    for number, family in enumerate(kinds):
        outcomes = [experiment(np.random.default_rng([number, run]), family, n) for run in range(runs)]
        columns[family] = pd.DataFrame(outcomes).mean()
    print(f"| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, rates in pd.DataFrame(columns).iterrows():
        print(f"| {name} | {' | '.join(f'{rate:.1%}' for rate in rates)} |")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=300)
    options = parser.parse_args()
    report("5% test of a true null", sizes, options.runs, options.rows)
    report("95% interval, truth", coverages, options.runs, options.rows)
    report("Beside a random effect", clusters, options.runs, options.rows)


if __name__ == "__main__":
    main()
