"""Size, power and coverage for the further kinds of response: `python benchmarks/calibration_responses.py`."""

import argparse
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from calibration import Rates, covers
from scipy.special import expit, softmax

import gamlite as gl

EFFECT, CUTS = 0.5, np.array([-0.7, 0.8])


class Kind(NamedTuple):
    """`draw` and `mean` take the linear predictor and `v`, which drives any further part. Levels have a mean each."""

    arguments: dict[str, Any]
    draw: Callable[[np.random.Generator, np.ndarray, np.ndarray], Any]
    mean: Callable[[np.ndarray, np.ndarray], np.ndarray]


def graded(eta: np.ndarray, v: np.ndarray) -> np.ndarray:
    return np.diff(expit(CUTS - eta[:, None]), prepend=0, append=1)


def chosen(eta: np.ndarray, v: np.ndarray) -> np.ndarray:
    return softmax(eta[:, None] * [0, 1, -1], axis=1)


def levels(rng: np.random.Generator, probabilities: np.ndarray) -> pd.Categorical:
    return pd.Categorical.from_codes(rng.multinomial(1, probabilities).argmax(axis=1), list("abc"), ordered=True)


def compound(rng: np.random.Generator, mean: np.ndarray) -> np.ndarray:
    """Tweedie's of power 1.5 and dispersion 1."""
    return rng.gamma(rng.poisson(2 * np.sqrt(mean)), np.sqrt(mean) / 2)


KINDS = {
    "ordinal": Kind({"family": "ordinal"}, lambda rng, eta, v: levels(rng, graded(eta, v)), graded),
    "multinomial": Kind({"family": "multinomial"}, lambda rng, eta, v: levels(rng, chosen(eta, v)), chosen),
    "beta": Kind(
        {"family": "beta"}, lambda rng, eta, v: rng.beta(6 * expit(eta), 6 * expit(-eta)), lambda eta, v: expit(eta)
    ),
    "Student's t": Kind(
        {"family": "student_t"}, lambda rng, eta, v: eta + rng.standard_t(4, len(eta)), lambda eta, v: eta
    ),
    "Tweedie": Kind({"family": "tweedie"}, lambda rng, eta, v: compound(rng, np.exp(eta)), lambda eta, v: np.exp(eta)),
    "changing spread": Kind(
        {"dispersion": "~ s(v)"}, lambda rng, eta, v: rng.normal(eta, np.exp(v - 0.5)), lambda eta, v: eta
    ),
    "excess zeros": Kind(
        {"family": "poisson", "zero": "~ v"},
        lambda rng, eta, v: rng.poisson(np.exp(eta + 1)) * (rng.random(len(v)) < expit(2 - 2 * v)),
        lambda eta, v: np.exp(eta + 1) * expit(2 - 2 * v),
    ),
}


def experiment(rng: np.random.Generator, kind: Kind, n: int) -> Rates:
    """The truth is wavy in x, and the treatment has an effect. Neither u nor z has any."""
    x, z, u, v = rng.uniform(size=(4, n))
    arm = np.arange(n) % 2
    eta = np.sin(5 * x) + EFFECT * arm
    data = {"x": x, "z": z, "u": u, "v": v, "arm": arm, "y": kind.draw(rng, eta, v)}
    fit = gl.gam("y ~ s(x) + s(z) + u + arm", data, **kind.arguments)
    tests, own = fit.anova(kind="wald")["pvalue"], next(name for name in fit.params.index if name.endswith("arm"))
    return {
        "size, `u`": tests["u"] < 0.05,
        "size, `s(z)`": tests.filter(like="s(z)").iloc[0] < 0.05,
        "power": tests["arm"] < 0.05,
        "coverage, effect": covers(fit.conf_int().loc[[own]], np.array([EFFECT])).all(),
        "coverage, mean": covers(fit.predict_interval(), kind.mean(eta, v)).mean(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=300)
    options = parser.parse_args()
    warnings.simplefilter("ignore", gl.GamliteWarning)
    for number, (name, kind) in enumerate(KINDS.items()):
        runs = [experiment(np.random.default_rng([number, run]), kind, options.rows) for run in range(options.runs)]
        rates = pd.DataFrame(runs).mean()
        if not number:
            print(f"| Response | {' | '.join(rates.index)} |\n|---|{'--:|' * len(rates)}")
        print(f"| {name} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)


if __name__ == "__main__":
    main()
