import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gamlite as gl


def by_definition(x, y, at, span, degree=2):
    """The weight of each row in the fit at one point, by least squares on the neighbourhood."""
    distance = np.abs(x - at)
    radius = np.partition(distance, int(len(x) * span) - 1)[int(len(x) * span) - 1]
    roots = np.maximum(1 - (distance / radius) ** 3, 0) ** 1.5
    return np.linalg.pinv(roots[:, None] * np.vander((x - at) / radius, degree + 1))[-1] * roots


@pytest.mark.parametrize("case", range(13))
def test_equals_r(r, sim, case):
    want, new = r("smoothers")["loess"][case], pd.DataFrame(r("smoothers")["new"])
    weights = "w" if want["weighted"] else None
    fit = gl.loess(want["formula"], sim, weights=weights, **{key: want[key] for key in ("span", "degree", "robust")})
    band = fit.predict_interval(new)
    assert_allclose(fit.fittedvalues[::20], want["fitted"], atol=1e-7)
    assert_allclose(band["fit"], want["predicted"], rtol=1e-6)
    assert_allclose([fit.edf.sum(), fit.hatvalues.sum(), fit.df_resid], [want["trace"], want["trace"], want["delta"]])
    assert_allclose(band["se"] / np.sqrt(fit.dispersion), np.divide(want["se"], want["sigma"]), rtol=1e-6)
    assert_allclose(np.sqrt(fit.dispersion), want["sigma"], rtol=1e-6)


def test_anova_between_spans(r, sim):
    row = gl.anova(gl.loess("y ~ x", sim, span=0.9), gl.loess("y ~ x", sim, span=0.3)).iloc[1]
    assert_allclose(row["statistic"], r("smoothers")["spans"]["statistic"])
    # R takes its two df from a further approximation.
    assert_allclose(row["pvalue"], r("smoothers")["spans"]["pvalue"], atol=0.005)
    assert gl.anova(gl.lm("y ~ x", sim), gl.loess("y ~ x", sim))["pvalue"].iloc[1] < 1e-20
    with pytest.raises(gl.DataError, match="nested"):
        gl.anova(gl.loess("y ~ z", sim), gl.loess("y ~ x", sim, span=0.3))


@pytest.mark.parametrize("shape", ["uniform", "skewed", "two clusters", "an atom"])
def test_large_fits_follow_the_definition(rng, shape):
    n = 30_000
    x = {
        "uniform": rng.uniform(0, 10, n),
        "skewed": rng.lognormal(0, 1.2, n),
        "two clusters": rng.normal(size=n) + 25 * (rng.random(n) < 0.4),
        "an atom": rng.normal(size=n) * (rng.random(n) < 0.9),
    }[shape]
    y = np.sin(x) + rng.normal(size=n)
    tracemalloc.start()
    fit = gl.loess("y ~ x", {"x": x, "y": y}, span=0.25)
    at = np.concatenate([x[:25], [x.min(), x.max(), x.max() + 1]])
    band = fit.predict_interval({"x": at})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    rows = np.array([by_definition(x, y, point, 0.25) for point in at])
    assert_allclose(band["fit"], rows @ y, atol=1e-3 * np.ptp(fit.fittedvalues))
    assert_allclose(band["se"], np.sqrt(fit.dispersion * (rows**2).sum(axis=1)), rtol=0.01)
    assert_allclose(band["fit"][:25], fit.fittedvalues[:25], atol=1e-12)
    assert peak < n * n * 8 / 50


def test_a_large_surface_follows_the_definition(rng):
    rows = pd.DataFrame(rng.uniform(size=(8000, 2)), columns=["x", "z"])
    rows["y"] = np.sin(4 * rows.x) * rows.z + rng.normal(0, 0.3, len(rows))
    fit = gl.loess("y ~ x + z", rows, span=0.5, degree=1)
    points = rows[["x", "z"]].to_numpy()
    points = points / np.sort(points, axis=0)[800:-800].std(axis=0)
    for row in range(10):
        distance = np.linalg.norm(points - points[row], axis=1)
        roots = np.maximum(1 - (distance / np.sort(distance)[3999]) ** 3, 0) ** 1.5
        design = roots[:, None] * np.column_stack([np.ones(len(rows)), points - points[row]])
        assert_allclose(fit.fittedvalues[row], np.linalg.lstsq(design, roots * rows.y)[0][0], atol=1e-3)


@given(st.integers(0, 2), st.floats(0.2, 3), st.integers(0, 100))
def test_polynomials_of_its_degree_are_reproduced(degree, span, seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(size=60)
    y = np.polyval(rng.normal(size=degree + 1), x)
    assert_allclose(gl.loess("y ~ x", {"x": x, "y": y}, span=span, degree=degree).fittedvalues, y, atol=1e-7)


@pytest.mark.parametrize(("shift", "factor"), [(1.7e9, 3600), (0, 1e-150), (-5, -1e150)])
def test_units_and_row_order_do_not_matter(sim, shift, factor):
    moved = sim.assign(x=shift + factor * sim.x).sample(frac=1, random_state=0)
    for formula in ("y ~ x", "y ~ x + hour"):
        assert_allclose(
            gl.loess(formula, moved).fittedvalues.sort_index(), gl.loess(formula, sim).fittedvalues, atol=1e-6
        )


def test_a_neighbourhood_of_ties_gives_their_mean(sim):
    tied = sim.assign(x=sim.x.where(sim.x > 0.6, 0))
    fit = gl.loess("y ~ x", tied, span=0.3)
    assert_allclose(fit.fittedvalues[tied.x == 0], tied.y[tied.x == 0].mean())
    assert np.isfinite(fit.predict_interval({"x": np.linspace(-1, 2, 301)})).all(axis=None)


def test_a_robust_fit_ignores_outliers(sim):
    spoilt = sim.assign(y=sim.y.mask(sim.index < 8, 1000))
    clean, robust = gl.loess("y ~ x", sim), gl.loess("y ~ x", spoilt, robust=True)
    assert np.abs(robust.fittedvalues - clean.fittedvalues).max() < 0.1
    assert robust.dispersion < 1.5 * clean.dispersion


def test_it_is_a_fit_like_any_other(sim):
    fit = gl.loess("y ~ x", sim, span=0.4)
    band = fit.predict_interval(sim)
    assert_allclose(fit.partial("x", at=sim.x)["fit"], band["fit"] - band["fit"].mean(), atol=1e-12)
    assert_allclose(fit.partial("x", at=sim.x)["se"], band["se"])
    assert_allclose(fit.predict_terms().iloc[:, 0], band["fit"] - band["fit"].mean(), atol=1e-12)
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict_interval(sim), band)
    assert_allclose(fit.update(". ~ z", sim).deviance, gl.loess("y ~ z", sim, span=0.4).deviance)
    assert "span 0.4" in str(fit.summary())
    assert fit.plot().axes[0].has_data()
    assert gl.loess("y ~ x + z", sim).plot().axes[0].has_data()
    with pytest.raises(ValueError, match="pointwise"):
        fit.partial("x", derivative=1)


@pytest.mark.parametrize(
    ("formula", "rows", "arguments", "words"),
    [
        ("y ~ x", 400, {"span": 0.005}, "span=0.005 is too small"),
        ("y ~ x", 4, {}, "too small"),
        ("y ~ x", 0, {}, "empty"),
        ("y ~ x", 400, {"span": -1}, "positive"),
        ("y ~ x", 400, {"degree": 3}, "degree"),
        ("y ~ I(0 * x)", 400, {}, "constant"),
        ("y ~ g", 400, {}, "text"),
        ("y ~ x + z + u + w + hour", 400, {}, "one to 4"),
        ("y ~ x + offset(z)", 400, {}, "gam"),
    ],
)
def test_clear_errors(sim, formula, rows, arguments, words):
    with pytest.raises((gl.DataError, gl.FormulaError), match=words):
        gl.loess(formula, sim.iloc[:rows], **arguments)
