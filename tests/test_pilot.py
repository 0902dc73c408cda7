"""A fit to a sample saves passes over many rows, and changes no answer."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gamlite as gl
from gamlite.engine import solve


def draw(n=6000):
    rng = np.random.default_rng(0)
    x, z, g = rng.normal(size=n), rng.random(n), rng.choice(list("abc"), n)
    mean = np.exp(x / 2 + np.sin(4 * z))
    data = pd.DataFrame({"x": x, "z": z, "g": g, "far": x, "rare": g, "w": 1 + rng.integers(3, size=n)})
    data.loc[7, "far"], data.loc[[5, 6, 9], "rare"] = 900, "d"
    hit = rng.random(n) < mean / (1 + mean)
    return data.assign(count=rng.poisson(mean), amount=rng.gamma(2, mean), hit=hit, sure=hit | (g == "a"))


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("count ~ x + s(z) + offset(log(w))", "poisson"),
        ("count ~ far + z", "poisson"),
        ("count ~ x + I(2 * x) + rare", "poisson"),
        ("hit ~ I(z + 2000) + I((z + 2000)^2) + I((z + 2000)^3)", "binomial"),
        ("sure ~ x + g", "binomial"),
        ("count ~ x + g", "negative_binomial"),
        ("g ~ x + z", "multinomial"),
        ("Surv(amount, hit) ~ x + s(z)", "cox"),
    ],
)
def test_a_pilot_changes_nothing(formula, family, monkeypatch):
    def fitted():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            return gl.gam(formula, draw(), family=family, weights="w"), [str(each.message) for each in caught]

    plain, notes = fitted()
    monkeypatch.setattr(solve, "_PILOT_FROM", 1000)
    fit, own_notes = fitted()
    assert own_notes == notes
    assert_allclose(fit.params, plain.params, rtol=1e-4, atol=1e-5)
    assert_allclose(fit.bse, plain.bse, rtol=1e-4)
