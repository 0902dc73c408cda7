"""On hundreds of small and unbalanced designs, the likelihood is never worse than lme4's."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gamlite as gl

FORMULAS = [
    "y ~ x + (x | a)",
    "y ~ x + (x || a)",
    "y ~ x + z + (x + z | a)",
    "y ~ x + (1 | a) + (1 | b)",
    "y ~ x + (1 | a / b)",
    "y ~ x + (x | a) + (z | b)",
]
FIRST_SEEDS = {"REML": 1, "ML": 301, "poisson": 451}


def design(seed):
    """As in reference/designs.R."""
    n, state, draws = [40, 70, 150][seed // 6 % 3], seed * 7919 + 1, []
    for _ in range(8 * n + 10):
        state = 16807 * state % 2147483647
        draws.append(state / 2147483647)
    u = np.reshape(draws[10:], (8, n))
    a, b, e = (u[0] ** 1.5 * (4 + seed % 7)).astype(int), (u[1] * (3 + seed % 4)).astype(int), stats.norm.ppf(u)
    sds = np.array([0, 0.3, 1, 3])[(4 * u[7, :4]).astype(int)]
    eta = e[2] / 2 + sds[0] * e[5, a] + (sds[1] * e[5, a + 10] + sds[2] * e[5, a] / 2) * e[2] + sds[3] * e[6, b]
    count = stats.poisson.ppf(u[4], np.exp(np.minimum(eta / 2, 4)))
    return pd.DataFrame({"a": a, "b": b, "x": e[2] + seed % 3, "z": e[3], "y": eta + e[4], "count": count})


def fitted(seed, kind):
    if kind == "poisson":
        return gl.glm(FORMULAS[seed % 6].replace("y", "count"), design(seed), family="poisson")
    return gl.lm(FORMULAS[seed % 6], design(seed), criterion=kind)


@pytest.mark.parametrize("kind", FIRST_SEEDS)
def test_never_worse_than_lme4(r, kind):
    theirs = {seed: value for seed, value in enumerate(r("designs")[kind], FIRST_SEEDS[kind]) if value is not None}
    gains = pd.Series({seed: fitted(seed, kind).llf - value for seed, value in theirs.items()})
    assert gains[gains < -0.01].empty
    assert gains.abs().median() < 1e-3
