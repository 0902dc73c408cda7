"""The choice of smoothness and of basis size, on data that make it hard."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import gamlite as gl

CRITERIA = ["REML", "GCV", "LOOCV"]
THREE = "y ~ s(x, k=10) + s(z, k=10) + s(u, k=10)"


def with_lam(lam):
    return "y ~ " + " + ".join(f"s({name}, k=10, lam={value})" for name, value in zip("xzu", lam, strict=False))


def draw(kind, seed):
    """A small problem, and its family."""
    rng = np.random.default_rng(seed)
    n = 25 if kind == "wide" else rng.integers(50, 300)
    x, z, u = rng.uniform(size=(3, n))
    eta = np.sin(5 * x) + 2 * (z - 0.5) ** 2
    family, y = {
        "binary": ("binomial", rng.random(n) < expit(2 * eta)),
        "rare": ("binomial", (rng.random(n) < expit(eta - 3)) | (np.arange(n) < 4)),
        "separated": ("binomial", eta > 0.3),
        "zeros": ("poisson", rng.poisson(np.exp(3 * eta - 2))),
        "overdispersed": ("negative_binomial", rng.negative_binomial(1, expit(-1 - eta))),
        "noise": ("gaussian", rng.normal(size=n)),
    }.get(kind, ("gaussian", eta + rng.normal(0, 0.5, n)))
    x = {"skewed": np.exp(8 * x), "tied": np.round(12 * x)}.get(kind, x)
    return pd.DataFrame({"x": x, "z": z, "u": u, "y": y}), family


@pytest.mark.parametrize("kind", ["binary", "rare", "zeros", "overdispersed", "noise", "skewed", "tied", "wide"])
def test_hard_problems_converge(kind):
    for seed in range(15):
        data, family = draw(kind, seed)
        fit = gl.gam(THREE, data, family=family)
        assert fit.converged
        assert np.isfinite(fit.predict_interval(scale="link")).all(axis=None)
        assert fit.summary().smooths["pvalue"].between(0, 1).all()


def test_separation_is_named():
    for seed in range(3):
        data, family = draw("separated", seed)
        with pytest.warns(gl.GamliteWarning, match="Separation"):
            gl.gam(THREE, data, family=family).summary()


def restricted_likelihood(fit):
    """Twice the negative Gaussian REML of a fit with given lam, up to a constant, from its public results."""
    shrunk = fit.deviance + fit.fittedvalues @ fit.resid
    log_determinant = -np.linalg.slogdet(fit.cov_params() / fit.dispersion)[1]
    return (fit.nobs - 1 - len(fit.lam)) * np.log(shrunk) + log_determinant - 8 * np.log(fit.lam).sum()


@pytest.mark.parametrize("seed", range(8))
def test_reml_finds_the_best_of_several_minima(seed):
    data, _ = draw("skewed", seed)
    (lam,) = gl.gam("y ~ s(x, k=10)", data).lam
    scan = [restricted_likelihood(gl.gam(with_lam([value]), data)) for value in [lam, *np.logspace(-3, 11, 20)]]
    assert scan[0] < min(scan) + 0.4


def test_loocv_is_the_minimum_of_brute_force(sim):
    data = sim[:40]
    fit = gl.gam("y ~ s(x, k=10) + s(z, k=10)", data, criterion="LOOCV", weights="w")

    def brute_force(lam):
        """Each row is left out by a weight that is next to nothing, so that the knots stay."""
        fits = (gl.gam(with_lam(lam), data, weights=data.w.mask(data.index == i, 1e-12)) for i in data.index)
        return np.average([one.resid[i] ** 2 for i, one in enumerate(fits)], weights=data.w)

    assert_allclose(fit.loocv, brute_force(fit.lam), rtol=1e-7)
    for change in ([2, 1], [0.5, 1], [1, 2], [1, 0.5]):
        assert fit.loocv <= gl.gam(with_lam(fit.lam * change), data, weights="w").loocv * (1 + 1e-5)


@pytest.mark.parametrize(("response", "family"), [("hit", "binomial"), ("count", "poisson")])
def test_loocv_is_a_minimum_in_other_families(response, family, sim):
    data = sim.assign(y=sim[response])
    fit = gl.gam("y ~ s(x, k=10) + s(z, k=10)", data, family=family, criterion="LOOCV")
    for change in ([2, 1], [0.5, 1], [1, 2], [1, 0.5]):
        assert fit.loocv <= gl.gam(with_lam(fit.lam * change), data, family=family).loocv * (1 + 1e-4)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("slope", [0, 2])
def test_an_exact_line_stays_a_line(criterion, slope, sim):
    fit = gl.gam("y ~ s(x) + s(z)", sim.assign(y=1 + slope * sim.x), criterion=criterion)
    assert_allclose(fit.edf, 1, atol=0.01)
    assert not fit.summary().notes


@pytest.mark.parametrize("criterion", CRITERIA)
def test_a_curve_without_noise_is_recovered(criterion, sim):
    fit = gl.gam("y ~ s(x)", sim.assign(y=np.sin(6 * sim.x)), criterion=criterion)
    x = np.linspace(0.02, 0.98, 200)
    assert_allclose(fit.predict({"x": x}), np.sin(6 * x), atol=1e-4)


def test_interpolation_is_remarked_on(sim):
    assert "pass through every row" in gl.gam("y ~ te(x, z)", sim[:8]).summary().notes[0]


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_basis_grows_to_fit(family, rng):
    x = rng.uniform(size=2000)
    eta = np.sin(120 * x)
    y = rng.normal(eta, 0.3) if family == "gaussian" else rng.poisson(np.exp(2 + eta))
    error = gl.gam("y ~ s(x)", {"x": x, "y": y}, family=family).predict(scale="link") - eta
    assert error.std() < 0.12


def test_a_far_outlier_costs_no_resolution(sim):
    near, far = gl.gam("y ~ s(x)", sim[1:]), gl.gam("y ~ s(x)", sim.assign(x=sim.x.mask(sim.index == 0, 1e9)))
    assert_allclose(far.fittedvalues[1:], near.fittedvalues, atol=0.03)


def test_a_limiting_k_is_reported(rng):
    x = rng.uniform(size=1000)
    data = {"x": x, "y": np.sin(20 * x) + rng.normal(size=1000)}
    with warnings.catch_warnings(action="error"):
        small, ample = (gl.gam(f"y ~ s(x, k={k})", data).summary().notes for k in (5, 25))
    assert "k = 5" in small[0]
    assert not ample


def test_select_removes_a_useless_term(sim):
    fit = gl.gam("y ~ s(x) + s(skewed)", sim, select=True)
    assert fit.edf["s(skewed)"] < 0.5 < 4 < fit.edf["s(x)"]


def test_poisson_counts_have_no_theta(rng):
    x = rng.uniform(size=300)
    with pytest.warns(gl.GamliteWarning, match="no finite estimate"):
        gl.gam("y ~ s(x)", {"x": x, "y": rng.binomial(6, expit(np.sin(5 * x)))}, family="negative_binomial")
