"""The default `s(x)` finds fine curves, and does not follow noise."""

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import expit

import gamlite as gl

GRID = np.linspace(0.01, 0.99, 300)


def series(noise):
    x = np.linspace(0, 1, len(noise))
    return {"x": x, "y": np.sin(5 * x) + noise}, {}


def repeated(rng, groups, rows):
    x = np.repeat(rng.random(groups), rows)
    return {"x": x, "y": np.sin(5 * x) + np.repeat(rng.normal(0, 0.5, groups), rows) + rng.normal(0, 0.3, len(x))}, {}


def counts(rng):
    x = rng.random(300)
    return {"x": x, "y": rng.poisson(50 * np.exp(np.sin(5 * x)) * rng.gamma(2, 0.5, 300))}, {"family": "poisson"}


def shares(rng):
    x, trials = rng.random(300), rng.integers(100, 2000, 300)
    chance = rng.beta(30 * expit(np.sin(5 * x)), 30 * expit(-np.sin(5 * x)))
    return {"x": x, "y": rng.binomial(trials, chance) / trials}, {"family": "binomial", "weights": trials}


def autoregressive(rng, rho):
    return 0.5 * np.sqrt(1 - rho**2) * lfilter([1], [1, -rho], rng.normal(size=1000))


NOISY = {
    "overdispersed counts": counts,
    "overdispersed shares": shares,
    "many groups": lambda rng: repeated(rng, 300, 10),
    "few groups": lambda rng: repeated(rng, 22, 20),
    "sampling weights": lambda rng: (series(rng.normal(0, 0.5, 500))[0], {"weights": rng.lognormal(0, 2, 500)}),
    "autocorrelated": lambda rng: series(autoregressive(rng, 0.7)),
    "measured with error": lambda rng: series(autoregressive(rng, 0.9) + rng.normal(0, 0.4, 1000)),
    "moving average": lambda rng: series(np.convolve(rng.normal(0, 0.2, 1000), np.ones(7), "valid")),
    "days of hours": lambda rng: series(np.repeat(rng.normal(0, 0.5, 100), 24) + rng.normal(0, 0.3, 2400)),
}


@pytest.mark.parametrize("kind", NOISY)
def test_in_noise_it_does_as_well_as_ten_knots(kind, rng):
    ratios = []
    for _ in range(8):
        data, arguments = NOISY[kind](rng)
        fits = (gl.gam(f"y ~ {term}", data, **arguments) for term in ("s(x)", "s(x, k=10)"))
        default, small = (np.std(fit.predict({"x": GRID}, scale="link") - np.sin(5 * GRID)) for fit in fits)
        ratios.append(default / small)
    assert np.median(ratios) < 1.1 and max(ratios) < 2


FINE = {
    "wave": lambda x: np.sin(150 * x),
    "chirp": lambda x: np.sin(100 * x**2),
    "bump": lambda x: 2 * np.exp(-(((x - 0.4) / 0.01) ** 2)),
}


@pytest.mark.parametrize("kind", FINE)
def test_a_fine_curve_is_found(kind, rng):
    x, truth = rng.random(2000), FINE[kind]
    fit = gl.gam("y ~ s(x)", {"x": x, "y": truth(x) + rng.normal(0, 0.3, 2000)})
    assert np.std(fit.predict({"x": GRID}) - truth(GRID)) < 0.09


def test_a_fine_curve_is_found_in_correlated_noise(rng):
    x = np.linspace(0, 1, 1000)
    fit = gl.gam("y ~ s(x)", {"x": x, "y": np.sin(40 * x) + 0.6 * autoregressive(rng, 0.6)})
    assert np.std(fit.fittedvalues - np.sin(40 * x)) < 0.17


def test_a_trend_leaves_the_season_alone(rng):
    t = np.arange(1826)
    y = t / 1000 + 2 * np.cos(2 * np.pi * t / 365) + lfilter([1], [1, -0.5], rng.normal(size=len(t)))
    fit = gl.gam("y ~ s(t) + s(day, period=365)", {"t": t, "day": t % 365, "y": y})
    assert fit.partial("day", [0])["fit"].iloc[0] == pytest.approx(2, abs=0.4)


def test_daily_counts_get_a_plain_curve():
    days = gl.load_dataset("Bikeshare").groupby("day").agg({"bikers": "sum", "temp": "mean"})
    fit = gl.gam("bikers ~ s(temp)", days, family="poisson")
    assert len(fit.params) == 10


def test_a_pattern_that_looks_like_noise_is_noted(rng):
    (note,) = gl.gam("y ~ s(x)", series(autoregressive(rng, 0.7))[0]).summary().notes
    assert "standard errors may be too small" in note
