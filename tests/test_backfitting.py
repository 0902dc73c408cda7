import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gamlite as gl
from gamlite.engine.gauss_seidel import GaussSeidel
from gamlite.fitting import backfit
from gamlite.linalg.gram import DenseGram


@pytest.mark.parametrize("case", range(5))
def test_equals_r(r, sim, case):
    """R interpolates its local fits on a coarse tree, which is the whole difference."""
    want = r("smoothers")["additive"][case]
    fit = gl.gam(want["formula"], sim, family=want["family"], weights="w" if want["weighted"] else None)
    assert_allclose(fit.predict(scale="link")[::20], want["eta"], atol=0.015 * np.ptp(want["eta"]))
    assert_allclose(fit.deviance, want["deviance"], rtol=0.003)
    assert_allclose(fit.df_resid, want["df_resid"], atol=0.7)
    assert_allclose(fit.summary().smooths["pvalue_nonlinear"], want["nonlinear"], atol=0.05)


def test_each_curve_is_the_loess_of_its_partial_residuals(sim):
    rows = sim.iloc[:200]
    fit = gl.gam("y ~ lo(x, span=0.3) + lo(skewed, span=0.6, degree=2) + s(u) + g", rows, weights="w")
    for name, span, degree in (("x", 0.3, 1), ("skewed", 0.6, 2)):
        curve = fit.partial(name, at=rows[name])["fit"].to_numpy()
        smoothed = gl.loess(f"p ~ {name}", rows.assign(p=curve + fit.resid), weights="w", span=span, degree=degree)
        # They may differ by the polynomial, which least squares fits.
        gap = gl.lm(f"gap ~ poly({name}, {degree})", rows.assign(gap=curve - smoothed.fittedvalues))
        assert np.abs(gap.resid).max() < 1e-5
        assert_allclose(curve.mean(), 0, atol=1e-12)


def test_standard_errors_and_leverages_are_those_of_the_linear_map(sim):
    rows = sim.iloc[:40].assign(z=lambda d: d.x + 0.3 * d.z)
    formula, new = "y ~ lo(x, span=0.6) + lo(z, span=0.7) + g", sim.iloc[40:46].assign(z=lambda d: d.x + 0.15)
    units = [gl.gam(formula, rows.assign(y=unit), weights="w") for unit in np.eye(len(rows))]
    fit = gl.gam(formula, rows, weights="w")
    shares = np.array([unit.predict(new) for unit in units]).T
    assert_allclose(fit.predict_interval(new)["se"] ** 2, fit.dispersion * shares**2 @ (1 / rows.w), rtol=1e-6)
    assert_allclose(fit.hatvalues, [unit.fittedvalues[i] for i, unit in enumerate(units)], rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ s(x) + s(z, df=3) + g + s(site, bs='re')", "gaussian"),
        ("y ~ s(x, df=6) + s(twin, df=6)", "gaussian"),
        ("hit ~ s(x) + te(z, u) + g", "binomial"),
    ],
)
def test_sweeps_reach_the_direct_answer(sim, formula, family):
    rows = sim.assign(twin=sim.x + 0.01 * sim.u)
    direct, swept = (gl.gam(formula, rows, family=family, solver=solver) for solver in ("direct", "backfit"))
    assert swept.converged
    assert_allclose(swept.predict_terms(), direct.predict_terms(), atol=1e-6)
    assert_allclose(swept.predict_interval(), direct.predict_interval(), atol=1e-7)


@pytest.mark.parametrize(
    ("formula", "arguments"),
    [
        ("y ~ lo(x) + lo(twin)", {}),
        ("y ~ lo(x) + s(twin) + s(site, bs='re')", {"solver": "backfit"}),
        ("y ~ x + lo(x, degree=0) + s(u, constraint='increasing')", {}),
        ("y ~ 0 + g + lo(x, z) + s(u)", {"criterion": "GCV"}),
        ("hit ~ lo(x, span=0.2) + lo(twin) + s(u)", {"family": "binomial"}),
        ("cbind(successes, trials - successes) ~ lo(x) + g", {"family": "binomial", "link": "probit"}),
        ("count ~ lo(x) + s(u) + offset(log(w))", {"family": "negative_binomial"}),
        ("amount ~ lo(x) + lo(skewed)", {"family": "gamma"}),
    ],
)
def test_converges_beside_any_term_and_has_every_method(sim, formula, arguments):
    rows = sim.assign(twin=sim.x + 0.02 * sim.u)
    fit = gl.gam(formula, rows, **arguments)
    assert fit.converged
    assert fit.deviance < 0.9 * fit.null_deviance
    band = pickle.loads(pickle.dumps(fit)).predict_interval(rows)
    assert_allclose(band["fit"], fit.fittedvalues)
    assert (band["se"] > 0).all()
    assert np.isfinite([fit.aic, fit.loocv, *fit.summary().smooths["pvalue"]]).all()
    assert_allclose(fit.anova()["deviance"].iloc[-1], fit.deviance)
    assert (
        sum(ax.has_data() for ax in fit.plot(list(fit.edf.index.drop("Intercept", errors="ignore"))).axes)
        >= len(fit.edf) - 1
    )


def test_a_fit_that_does_not_converge_says_so(sim, monkeypatch):
    monkeypatch.setattr(backfit, "MOST_ROUNDS", 2)
    with pytest.warns(gl.GamliteWarning, match="did not converge"):
        fit = gl.gam("hit ~ lo(x) + lo(z)", sim, family="binomial")
    assert not fit.converged
    assert "did not converge" in str(fit.summary())


def test_tests_keep_their_size(rng):
    needed, curved = [], []
    for _ in range(150):
        rows = pd.DataFrame(rng.uniform(size=(120, 2)), columns=["x", "z"])
        smooths = gl.gam("y ~ lo(x) + lo(z)", rows.assign(y=rows.x + rng.normal(0, 0.3, 120))).summary().smooths
        needed.append(smooths["pvalue"].iloc[1] < 0.05)
        curved.append(smooths["pvalue_nonlinear"].iloc[0] < 0.05)
    assert np.mean(needed) <= 0.08
    assert np.mean(curved) <= 0.08


def test_anova_between_a_line_and_two_spans(sim):
    fits = [gl.gam(f"y ~ {term} + g", sim) for term in ("x", "lo(x, span=0.9)", "lo(x, span=0.3)")]
    table = gl.anova(*fits)
    assert_allclose(table["df_resid"], [fit.df_resid for fit in fits])
    assert (table["pvalue"][1:] < 1e-4).all()


@pytest.mark.parametrize(
    ("formula", "arguments", "words"),
    [
        ("y ~ lo(x, span=0.002)", {}, "too small"),
        ("y ~ lo(I(0 * x))", {}, "constant"),
        ("y ~ lo(x):g", {}, "interaction"),
        ("y ~ lo(x)", {"solver": "direct"}, "backfitting"),
        ("y ~ lo(x)", {"criterion": "GCV"}, "no effect"),
        ("y ~ lo(hour, span=0.02) + lo(I(-hour), span=0.02)", {}, "told apart"),
    ],
)
def test_clear_errors(sim, formula, arguments, words):
    with pytest.raises((gl.DataError, gl.FormulaError), match=words):
        gl.gam(formula, sim, **arguments)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_backfitting_inverts_nothing_until_it_has_its_answer(sim, family, monkeypatch):
    events = []

    def logged(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: events.append(name) or original(*args))

    logged(GaussSeidel, "solve")
    logged(DenseGram, "factor")
    gl.gam("I(y > 0) ~ s(x, 4) + s(z, 3)", sim, family=family, solver="backfit")
    assert len(events) > 2 and events == ["solve"] * (len(events) - 1) + ["factor"]
