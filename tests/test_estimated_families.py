"""The beta, t and Tweedie families, whose own parameters are estimated, and quantiles of any family."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import gamlite as gl
from gamlite.inference.dispersion import parameter_errors

RESPONSES = {"beta": "share", "student_t": "wild", "tweedie": "claim"}
each = pytest.mark.parametrize("family", RESPONSES)


@pytest.fixture
def data(sim):
    return sim.assign(share=sim.amount / (sim.amount + 8), wild=sim.y + sim.u**3 / 3, repeats=sim.w.round() + 1)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_beta_is_betaregs(r, data, link):
    fit = gl.glm("share ~ x * g + offset(z / 2)", data, family="beta", link=link, weights="repeats")
    want = r("families")["betareg"][link]
    found = {"precision": fit.family.precision, "precision_se": parameter_errors(fit._model)["precision"]}
    found["quantiles"] = fit.predict_quantiles(None, [0.1, 0.9])[::25]
    for name, value in want.items():
        assert_allclose(found[name] if name in found else getattr(fit, name), value, rtol=1e-5, atol=1e-6, err_msg=name)


@each
def test_smooths_are_mgcvs(r, data, family):
    fit = gl.gam(f"{RESPONSES[family]} ~ s(x, k=8) + g + offset(z / 2)", data, family=family)
    want, band = r("families")[family], fit.predict_interval(scale="link")[::25]
    assert_allclose(list(fit.family.shape.values()), want["shape"], rtol=1e-3)
    assert_allclose(band["fit"], want["eta"], atol=1e-3)
    assert_allclose(band["se"], want["se"], rtol=0.05)


def test_t_maximises_scipys_likelihood(data):
    fit = gl.glm("wild ~ x", data, family="student_t", weights="repeats")

    def loss(p):
        return -data.repeats @ stats.t.logpdf(data.wild, p[2], p[0] + p[1] * data.x, p[3])

    found = np.array([*fit.params, fit.family.df, fit.family.scale])
    assert_allclose(fit.llf, -loss(found))
    assert_allclose(optimize.minimize(loss, found * 1.01).x, found, rtol=1e-4)


@each
def test_extra_derivatives_are_finite_differences(data, family):
    fit = gl.glm(f"{RESPONSES[family]} ~ x", data, family=family)
    y, eta, weights = (np.asarray(column) for column in (data[RESPONSES[family]], fit.predict(scale="link"), data.w))
    at = fit.family.extra + 0.3

    def value(extra):
        moved = fit.family.with_extra(extra)
        return moved.log_density(y, moved.mean(eta), weights, moved.extra_dispersion()[0]).sum()

    def derivatives(extra):
        return fit.family.with_extra(extra).extra_derivatives(y, eta, weights)

    for function, expected in zip((value, lambda extra: derivatives(extra)[0]), derivatives(at), strict=True):
        slopes = [(function(at + step) - function(at - step)) / 2e-4 for step in 1e-4 * np.eye(len(at))]
        assert_allclose(slopes, expected, rtol=1e-4)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize("family, name", [("student_t", "df"), ("tweedie", "power")])
def test_the_unit_changes_nothing(data, family, name, unit):
    y = data[RESPONSES[family]]
    plain, scaled = (gl.gam("y ~ s(x, k=8) + g", data.assign(y=y * k), family=family) for k in (1, unit))
    assert_allclose(scaled.family.shape[name], plain.family.shape[name], rtol=1e-3)
    assert_allclose(scaled.fittedvalues / unit, plain.fittedvalues, atol=2e-3)


def test_a_gross_outlier_hardly_moves_a_t_fit(data):
    plain = gl.gam("wild ~ s(x, k=8)", data, family="student_t")
    with pytest.warns(gl.GamliteWarning, match="least value, 2"):
        spoilt = plain.update(". ~ .", data.assign(wild=np.r_[np.full(8, 1e9), data.wild[8:]]))
    assert spoilt.converged and np.abs(spoilt.fittedvalues - plain.fittedvalues).max() < 0.2


@pytest.mark.parametrize("right", ["x", "s(x, k=6)"])
def test_light_tails_have_infinite_df(rng, tmp_path, right):
    x = rng.random(300)
    rows = pd.DataFrame({"x": x, "y": np.sin(3 * x) + rng.uniform(-1, 1, 300)})
    with pytest.warns(gl.GamliteWarning, match="df is infinite"):
        fit = gl.gam(f"y ~ {right}", rows, family="student_t")
    normal = gl.gam(f"y ~ {right}", rows)
    assert fit.converged and fit.family.df == np.inf and "Df: infinite\n" in str(fit.summary())
    assert_allclose(fit.fittedvalues, normal.fittedvalues, atol=1e-3)
    assert np.isfinite(fit.predict_quantiles()).all(axis=None) and np.isfinite(fit.simulate(2)).all(axis=None)
    fit.save(tmp_path / "fit.gamlite")
    assert gl.load(tmp_path / "fit.gamlite").family == fit.family


def test_a_t_converges_where_the_errors_have_two_humps(rng):
    x = rng.random(400)
    rows = pd.DataFrame({"x": x, "y": np.sin(5 * x) + rng.standard_t(2, 400) / 10})
    assert gl.glm("y ~ x", rows, family="student_t").converged


@each
@pytest.mark.filterwarnings("ignore::gamlite.GamliteWarning")
def test_an_exact_fit_is_pointed_out(family):
    fit = gl.glm("y ~ x", {"x": np.arange(30), "y": np.full(30, 0.3)}, family=family)
    assert any("exactly" in note for note in fit.summary().notes)


@pytest.mark.parametrize("value", [0, 1, 40])
def test_a_share_out_of_range_is_named_with_the_remedy(value):
    with pytest.raises(gl.DataError, match=f"share holds {value}, .*quasibinomial"):
        gl.glm("share ~ 1", {"share": [0.2, 0.5, value]}, family="beta")


@each
def test_anova_is_a_likelihood_ratio(data, family):
    small, large = (gl.glm(f"{RESPONSES[family]} ~ {right}", data, family=family) for right in ("x", "x + u"))
    law = stats.f(1, large.df_resid) if family == "tweedie" else stats.chi2(1)
    assert_allclose(gl.anova(small, large)["pvalue"].iloc[1], law.sf(2 * (large.llf - small.llf)))


@pytest.mark.filterwarnings("ignore:.*never met")
@each
def test_a_whole_analysis(data, tmp_path, family):
    formula = f"{RESPONSES[family]} ~ s(x, k=6) + g + offset(z / 2)"
    fit = gl.gam(f"{formula} + (1 | site)", data, family=family, weights="repeats")
    assert fit.converged and str(fit.summary()).count("standard error") >= 1
    assert fit.plot().axes and fit.check().axes and np.isfinite(fit.contrasts("g")["se"]).all()
    assert fit.anova(kind="drop")["pvalue"].notna().any() and np.isfinite(fit.simulate(2)).all(axis=None)
    fit.save(tmp_path / "fit.gamlite")
    assert str(gl.load(tmp_path / "fit.gamlite").summary()) == str(fit.summary())
    known, unseen = (fit.predict_quantiles(data[:3].assign(site=site), weights=1) for site in ("s32", "new"))
    assert (np.diff(known) >= 0).all() and (np.diff(unseen) >= 0).all()

    data.to_parquet(tmp_path / "rows.parquet", row_group_size=150)
    held, streamed = (gl.gam(formula, rows, family=family) for rows in (data, tmp_path / "rows.parquet"))
    assert_allclose(streamed.llf, held.llf, atol=0.05)
    band = held.predict_interval(kind="prediction", level=0.9)
    assert 0.87 < data[RESPONSES[family]].between(band.lower, band.upper).mean() < 0.97
    assert np.isfinite(gl.cross_validate([formula], data, family=family, cv=3).iloc[0, :2].astype(float)).all()


def test_quantiles_are_the_fitted_distributions(data):
    normal, counts = gl.lm("y ~ x", data), gl.glm("count ~ x", data, family="poisson")
    probabilities = [0.03, 0.5, 0.97]
    found = normal.predict_quantiles(data, probabilities, weights=4)
    law = stats.norm(normal.predict().to_numpy()[:, None], normal.dispersion**0.5 / 2)
    assert found.columns.tolist() == probabilities
    assert_allclose(found, law.ppf(probabilities), atol=1e-7)
    law = stats.poisson(counts.predict().to_numpy()[:, None])
    assert_allclose(counts.predict_quantiles(data, probabilities), law.ppf(probabilities))


@pytest.mark.parametrize("probabilities", [[0, 0.5], [97], [], ["a"], [np.nan]])
def test_bad_probabilities_are_named(data, probabilities):
    with pytest.raises(ValueError, match="strictly between 0 and 1"):
        gl.lm("y ~ x", data).predict_quantiles(data, probabilities)


@pytest.mark.parametrize("family", ["negative_binomial", "student_t", "beta", "tweedie"])
def test_own_parameters_are_those_of_the_constrained_fit(rng, family):
    """A falling curve through rising data is a constant."""
    x = rng.normal(size=1000)
    y = rng.poisson(np.exp(1 + x / 2) * rng.gamma(5, 0.2, len(x))) * 1.0
    rows = {"x": x, "y": {"beta": (y + 1) / (y + 5), "tweedie": y * rng.gamma(5, 0.2, len(x))}.get(family, y)}
    flat, constant = (gl.gam(f"y ~ {right}", rows, family=family) for right in ("s(x, constraint='decreasing')", "1"))
    assert flat.converged
    assert flat.family.shape == pytest.approx(constant.family.shape, rel=0.03)
