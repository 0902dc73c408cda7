"""lme4's terms and factor smooths, against R and against the dense algebra."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import gamlite as gl

ROWS = [0, 1, 199, 399]
CROSSED = "y ~ u + g + (u | site) + (1 | shift) + (1 | site:h)"


@pytest.fixture
def d(sim):
    """As in reference/mixed.R."""
    y = sim.y + sim.u * np.cos(sim.site.str[1:].astype(int)) / 2
    series = y + lfilter([1], [1, -0.7], sim.skewed - 1.6) / 2
    return sim.assign(shift=sim.hour // 3, y=y, time=(1 + (sim.hour % 5 == 0)).cumsum(), series=series)


@pytest.mark.parametrize("case", range(5))
def test_lm_is_lmer(r, d, case):
    want = r("mixed")["linear"][case]
    fit = gl.lm(
        want["formula"], d, weights="w" if want["weighted"] else None, criterion="REML" if want["REML"] else "ML"
    )
    estimates, errors, _, _, pvalues = np.transpose(want["coefficients"])
    assert_allclose(fit.params, estimates, atol=1e-5)
    assert_allclose(fit.bse, errors, rtol=1e-4)
    assert_allclose(np.log(fit.pvalues), np.log(pvalues), rtol=2e-3, atol=1e-4)
    assert_allclose([fit.llf, fit.aic, fit.bic], want["likelihood"], atol=1e-5)
    assert_allclose(np.sort(fit.variance_components["estimate"]), want["components"], atol=2e-4)
    assert_allclose(fit.fittedvalues.iloc[ROWS], want["fitted"], atol=1e-4)
    assert_allclose(fit.predict(d.iloc[ROWS].drop(columns="site"), random=False), want["population"], atol=1e-4)
    assert_allclose(fit.random_effects["site"].iloc[:3].squeeze(), want["first"], atol=1e-4)
    for kind, tests in want["tests"].items():
        assert_allclose(fit.anova(kind=kind)[["df", "df_resid", "statistic"]], tests, rtol=2e-3)


@pytest.mark.parametrize("case", range(5))
def test_glm_is_laplaces_approximation(r, d, case):
    want = r("mixed")["general"][case]
    fit = gl.glm(want["formula"], d, family=want["family"], link="log" if want["family"] == "gamma" else None)
    estimates, errors = np.transpose(want["coefficients"])
    assert_allclose(fit.params, estimates, atol=1e-3)
    # glmmTMB's also allow for the uncertainty of the variances.
    assert_allclose(fit.bse, errors, rtol=0.04)
    assert_allclose([fit.llf, fit.aic], want["likelihood"], atol=2e-3)
    sds = fit.variance_components["estimate"].filter(like="sd(")
    assert_allclose(np.sort(sds), want["sds"], atol=1e-3)


def test_likelihood_ratios_refit_as_they_must(r, d):
    small, slopes, large = (gl.lm(f"y ~ u + {right}", d) for right in ("(1 | site)", "(u | site)", "g + (u | site)"))
    columns = ["statistic", "df", "pvalue"]
    assert_allclose(gl.anova(slopes, large)[columns].iloc[1], r("mixed")["fixed_ratio"], rtol=1e-3)
    assert_allclose(gl.anova(small, slopes)[columns].iloc[1], r("mixed")["random_ratio"], rtol=1e-3)
    plain = gl.anova(gl.lm("y ~ u", d), small).iloc[1]
    gain = gl.lm(small.formula, d, criterion="ML").llf - gl.lm("y ~ u", d).llf
    assert_allclose(plain[["df", "statistic"]], [1, 2 * gain])
    with pytest.raises(gl.DataError, match="not nested"):
        gl.anova(slopes, gl.lm("y ~ u + g + (1 | site)", d))


def test_intervals_of_the_variance_components(r, d):
    assert_allclose(gl.lm("y ~ u + (u | site)", d).variance_components, r("mixed")["intervals"], atol=3e-3)


def test_factor_smooths_and_ml_are_mgcvs(r, d):
    fits = {
        "factor_smooth": gl.gam("y ~ s(z, k=6) + s(x, site, bs='fs', k=5)", d),
        "by_ml": gl.gam("count ~ s(x, k=8) + (1 | site) + g", d, family="poisson", criterion="ML"),
    }
    for name, fit in fits.items():
        assert_allclose(fit.fittedvalues.iloc[ROWS], r("mixed")[name]["fitted"], rtol=2e-3)
        assert fit.edf.sum() == pytest.approx(r("mixed")[name]["edf"], abs=0.05)


def test_both_spellings_of_a_random_effect_agree(d):
    one = gl.gam("y ~ s(x, k=6) + s(site, bs='re') + s(site, u, bs='re') + s(factor(shift), bs='re')", d)
    other = gl.gam("y ~ s(x, k=6) + (u || site) + (1 | shift)", d)
    assert_allclose(one.predict_interval(), other.predict_interval(), atol=1e-3)
    assert_allclose(one.variance_components, other.variance_components, rtol=5e-3)


def test_predictions_are_those_of_the_dense_equations(d):
    """Also for combinations of levels that no fitted row has, and for new levels."""
    fitted = d[(d["shift"] + d.site.str[1:].astype(int)) % 3 > 0]
    fit = gl.lm(CROSSED, fitted)
    new = d[d.site.isin(fitted.site) & (d.site + ":" + d.h).isin(fitted.site + ":" + fitted.h)]
    sd = fit.variance_components["estimate"]

    def columns(rows):
        sites = np.equal.outer(rows.site.to_numpy(), fitted.site.unique())
        cells = np.equal.outer((rows.site + rows.h).to_numpy(), (fitted.site + fitted.h).unique())
        (first, second, correlation), shifts = sd["site"], np.equal.outer(rows["shift"].to_numpy(), range(8))
        u = rows.u.to_numpy()[:, None]
        slopes = [sites * (first + second * correlation * u), sites * u * second * np.sqrt(1 - correlation**2)]
        return np.hstack([fit.model_matrix(rows), *slopes, shifts * sd["shift"].item(), cells * sd["site:h"].item()])

    x, z = columns(fitted), columns(new)
    covariance = np.linalg.inv(x.T @ x / fit.dispersion + np.diag(np.arange(x.shape[1]) >= len(fit.params)))
    found = fit.predict_interval(new)
    assert_allclose(found["fit"], z @ covariance @ x.T @ fitted.y / fit.dispersion, atol=1e-4)
    assert_allclose(found["se"] ** 2, np.einsum("ij,jk,ik->i", z, covariance, z), rtol=1e-4)


def test_a_new_group_has_the_variance_between_groups(d):
    fit, new = gl.lm("y ~ u + (u | site)", d), pd.DataFrame({"u": [2.0], "site": "new"})
    first, second, correlation, residual = fit.variance_components["estimate"]
    population = fit.predict_interval(new[["u"]], random=False).iloc[0]
    variance = first**2 + 4 * second**2 + 4 * correlation * first * second + residual**2 + population["se"] ** 2
    with pytest.warns(gl.GamliteWarning, match="never met"):
        unseen = fit.predict_interval(new, kind="prediction")
    assert_allclose(unseen, fit.predict_interval(new[["u"]], kind="prediction", random=False))
    assert (unseen["upper"] - unseen["fit"]).item() == pytest.approx(1.967 * np.sqrt(variance), rel=2e-3)
    assert_allclose(fit.predict_interval({"u": [0]}, random=False)[["lower", "upper"]].iloc[0], fit.conf_int().iloc[0])


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_origin_and_unit_of_a_slope_change_nothing(d, family):
    formula = "count ~ u + (u | site) + (1 | shift)"
    want, got = (gl.glm(formula, d.assign(u=u), family=family) for u in (d.u, 1.7e9 + 3600 * d.u))
    assert_allclose(got.predict_interval(), want.predict_interval(), rtol=1e-4)
    assert got.llf == pytest.approx(want.llf)


def test_the_boundary_is_a_result(rng):
    g, x = np.repeat(np.arange(12), 4), np.tile([0.0, 1, 2, 3], 12)
    noise = np.tile([1.0, -1, -1, 1], 12) * np.repeat(rng.normal(size=12), 4)
    flat = gl.lm("y ~ x + (x | g)", {"g": g, "x": x, "y": noise})
    assert flat.converged and (flat.variance_components["estimate"].iloc[:2] == 0).all()
    assert "estimated as zero" in flat.summary().notes[0]
    fan = gl.lm("y ~ x + (x | g)", {"g": g, "x": x, "y": noise - np.sin(g) * (5 - x)})
    assert fan.converged and fan.variance_components["estimate"].iloc[2] == pytest.approx(-1)
    assert "perfectly correlated" in fan.summary().notes[0]


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("(1 | row)", "one row"),
        ("(1 | site) + (1 | row)", "one row"),
        ("(second | pair)", "cannot be told apart from the residuals"),
        ("(1 | site) + (1 | twin)", r"\(1 \| twin\) cannot be told apart from \(1 \| site\)"),
        ("(arm | site)", "cannot be told apart from each other"),
        ("site + (1 | site)", "fixed or random"),
        ("(u + I(2 * u) | site)", "follows from the others"),
        ("(1 | one)", "only one level"),
        ("u:(1 | site)", "interaction"),
        ("(0 | site)", "needs effects"),
        ("(s(x) | site)", "bs='fs'"),
        ("1 | site", "brackets"),
        ("(1 | sight)", "sight"),
    ],
)
def test_refusals(d, right, message):
    d = d.assign(
        row=range(len(d)), twin=d.site + "!", arm=d.site > "s20", one="only", pair=d.index // 2, second=d.index % 2
    )
    with pytest.raises(ValueError, match=message):
        gl.lm(f"y ~ {right}", d)


def test_other_refusals(d):
    with pytest.raises(gl.FormulaError, match="REML or ML"):
        gl.gam("y ~ s(x) + (1 | site)", d, criterion="GCV")
    with pytest.raises(gl.FormulaError, match="only lm"):
        gl.lasso("y ~ x + (1 | site)", d)
    with pytest.raises(gl.FormulaError, match="no effect"):
        gl.lm("y ~ x", d, criterion="ML")
    with gl.options(max_bytes=2e6), pytest.raises(gl.DataError, match="Crossing"):
        gl.lm("y ~ (1 | a) + (1 | b)", {"a": np.arange(3000) % 301, "b": np.arange(3000) % 300, "y": np.arange(3000)})


def test_the_algebra_of_grouped_terms(d):
    nested = gl.lm("y ~ u + (1 | site/h)", d)
    assert nested.edf.index.tolist() == ["Intercept", "u", "(1 | site)", "(1 | site:h)"]
    assert nested.update(". ~ . - (1 | site:h)").llf == pytest.approx(gl.lm("y ~ u + (1|site)", d).llf)
    assert gl.lm("y ~ (1 + u | site)", d).llf == gl.lm("y ~ (u | site)", d).llf
    assert gl.lm("y ~ 0 + u + (1 | site)", d).params.index.tolist() == ["u"]


def test_each_source_and_a_file_give_the_same(d, tmp_path):
    import dask.dataframe as dd

    d.to_parquet(tmp_path / "d.parquet", row_group_size=70)
    want = gl.lm(CROSSED, d, weights="w")
    want.save(tmp_path / "fit.gamlite")
    sources = (tmp_path / "d.parquet", dd.from_pandas(d, npartitions=3))
    for got in (*(gl.lm(CROSSED, source, weights="w") for source in sources), gl.load(tmp_path / "fit.gamlite")):
        assert_allclose(got.predict_interval(d), want.predict_interval(d), rtol=1e-6)
        assert_allclose(got.variance_components, want.variance_components, rtol=1e-4)
        assert_allclose(got.pvalues, want.pvalues, rtol=1e-4)


def test_smooths_of_one_id_share_their_lam(d):
    fit = gl.gam("y ~ s(x, k=8, id=1) + s(I(10 * z), k=8, id=1) + s(u, k=5)", d)
    first, second, third = fit.lam
    assert first == second != third
    fixed = gl.gam(f"y ~ s(x, k=8, lam={first}) + s(I(10 * z), k=8, lam={first}) + s(u, k=5, lam={third})", d)
    assert_allclose(fit.fittedvalues, fixed.fittedvalues, atol=1e-8)


# AR(1) errors


@pytest.mark.parametrize(
    ("case", "formula", "arguments"),
    [
        ("gaps", "series ~ u + g", {"correlation": gl.AR1("time")}),
        ("weighted", "series ~ u", {"correlation": gl.AR1(by="g"), "weights": "w", "criterion": "ML"}),
        ("within", "series ~ u + (u | shift)", {"correlation": gl.AR1(by="shift")}),
    ],
)
def test_ar1_is_nlmes(r, d, case, formula, arguments):
    want, fit = r("mixed")[case], gl.lm(formula, d, **arguments)
    assert_allclose(np.transpose([fit.params, fit.bse]), want["coefficients"], atol=2e-3)
    assert_allclose([fit.rho, np.sqrt(fit.dispersion)], [want["rho"], want["sigma"]], atol=1e-3)
    assert_allclose([fit.llf, fit.aic], want["likelihood"], atol=0.01)


def test_ar1_across_the_levels_of_a_random_effect(d):
    """Generalised least squares, at the estimated variances."""
    fit = gl.lm("series ~ bs(x, df=4) + g + offset(z) + (1 | site) + (1 | shift)", d, correlation=gl.AR1("time"))
    by_site, by_shift, residual = fit.variance_components["estimate"] ** 2
    covariance = residual * fit.rho ** np.abs(np.subtract.outer(*[d.time.to_numpy()] * 2))
    covariance += by_site * np.equal.outer(*[d.site.to_numpy()] * 2) + by_shift * np.equal.outer(
        *[d["shift"].to_numpy()] * 2
    )
    x = fit.model_matrix().to_numpy()
    weighted = np.linalg.solve(covariance, x).T
    assert_allclose(fit.cov_params(), np.linalg.inv(weighted @ x), rtol=1e-4)
    assert_allclose(fit.params, np.linalg.solve(weighted @ x, weighted @ (d.series - d.z)), atol=1e-5)


@pytest.mark.parametrize("unit", ["months", "days", "hours", "seconds"])
def test_ar1_counts_the_steps_of_dates(d, unit):
    start = pd.Timestamp("2001-01-01", tz="Europe/Paris")
    offset = (
        (lambda t: pd.Timedelta(**{unit: t})) if unit in ("hours", "seconds") else lambda t: pd.DateOffset(**{unit: t})
    )
    dated = d.assign(time=[start + offset(t) for t in d.time]).sample(frac=1, random_state=0)
    want, got = (gl.lm("series ~ u", rows, correlation=gl.AR1("time")) for rows in (d, dated))
    assert got.rho == pytest.approx(want.rho)


def test_ar1_without_an_intercept_has_a_whitened_null_deviance(d):
    y = d.series.to_numpy()
    squares = y[0] ** 2 + np.square(y[1:] - 0.7 * y[:-1]).sum() / (1 - 0.7**2)
    assert gl.lm("series ~ 0 + u", d, correlation=gl.AR1(rho=0.7)).null_deviance == pytest.approx(squares)


@pytest.mark.parametrize("family", ["gamma", "inverse_gaussian", gl.Tweedie(1.6)])
@pytest.mark.parametrize("unit", [1, 20])
def test_a_variance_of_zero_gains_no_likelihood(rng, family, unit):
    """Each group has the same rows, so the mixed fit is the plain one."""
    x, w = rng.random(40), rng.uniform(0.5, 2, 40)
    group = pd.DataFrame({"x": x, "w": unit * w, "y": rng.gamma(w, np.exp(x) / w) + 0.05})
    d = pd.concat([group.assign(g=level) for level in "abcde"], ignore_index=True)
    plain, mixed = (gl.glm(text, d, family=family, link="log", weights="w") for text in ("y ~ x", "y ~ x + (1 | g)"))
    assert_allclose(*gl.anova(plain, mixed).iloc[:, 1], atol=1e-3)


def test_ar1_beside_a_constraint_that_binds_has_no_unit(rng):
    x = rng.random(400)
    y = np.sin(5 * x) + lfilter([1], [1, -0.6], rng.normal(size=400)) / 2
    formula = "y ~ s(x, k=8, constraint='increasing')"
    small, large = (gl.gam(formula, {"x": x, "y": y * unit}, correlation=gl.AR1()).rho for unit in (1e-3, 1e3))
    assert small == pytest.approx(large, abs=1e-3)


def test_ar1_in_many_chunks(rng, tmp_path):
    n = 70_000
    d = pd.DataFrame({"x": rng.random(n), "t": np.arange(n), "g": np.arange(n) // 9000})
    d["y"] = d.x + lfilter([1], [1, 0.4], rng.normal(size=n))
    d.to_parquet(tmp_path / "d.parquet", row_group_size=25_000)
    want, got = (gl.lm("y ~ x", rows, correlation=gl.AR1("t", "g", -0.4)) for rows in (d[::-1], tmp_path / "d.parquet"))
    is_first, scale = d.t % 9000 == 0, np.sqrt(1 - 0.4**2)
    columns = d.assign(one=1.0)[["y", "x", "one"]]
    whitened = ((columns + 0.4 * columns.shift()) / scale).where(~is_first, columns, axis=0)
    assert_allclose([want.bse, got.bse], [gl.lm("y ~ 0 + one + x", whitened).bse] * 2, rtol=1e-9)


def test_ar1_refusals(d, tmp_path):
    d[::-1].to_parquet(path := tmp_path / "d.parquet")
    for rows, errors, message in [
        (d, gl.AR1("hour", by="g"), "same hour"),
        (d, gl.AR1("x"), "whole steps"),
        (d, gl.AR1("g"), "numbers or dates"),
        (d, gl.AR1("tiem"), "Did you mean 'time'"),
        (d, gl.AR1(by="time"), "only one row"),
        (path, gl.AR1("time"), "in the order of time"),
        (path, gl.AR1(by="g"), "lie together"),
    ]:
        with pytest.raises(ValueError, match=message):
            gl.lm("y ~ u", rows, correlation=errors)
    with pytest.raises(ValueError, match="Gaussian"):
        gl.gam("count ~ s(x)", d, family="poisson", correlation=gl.AR1())
    fit = gl.lm("y ~ u", d, correlation=gl.AR1())
    for ask in (lambda: fit.hatvalues, lambda: fit.loocv, fit.robust, fit.influence):
        with pytest.raises(ValueError, match="correlated"):
            ask()


# A fixed factor of many levels


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("right", ["g + s(x, k=5) + site", "0 + site + u", "u + C(site, Treatment('s07'))"])
def test_an_eliminated_factor_changes_no_result(d, monkeypatch, family, right):
    def results():
        fit = gl.gam(f"count ~ {right}", d, family=family, weights="w")
        name = "x" if "x" in right else "u"
        tables = fit.predict_interval(), fit.partial(name, scale="response"), fit.anova(), fit.anova(kind="drop")
        effects = fit.means(name), fit.slopes(name), fit.partial("site")
        return fit, [
            fit.params.sort_index(),
            fit.robust("HC1", cluster="site").bse.sort_index(),
            fit.aic,
            *tables,
            *effects,
        ]

    _, want = results()
    monkeypatch.setattr("gamlite.terms.absorbed.LEAST_ABSORBED", 40)
    fit, got = results()
    assert "s02" not in str(fit.summary())
    for found, expected in zip(got, want, strict=True):
        assert_allclose(found, expected, rtol=5e-3, atol=1e-5)


@pytest.mark.parametrize("empty", ["s01", "s05"])
def test_levels_without_events_in_an_eliminated_factor(d, monkeypatch, empty):
    def results():
        with pytest.warns(gl.GamliteWarning, match="Separation"):
            fit = gl.glm("count ~ u + site", d.assign(count=d["count"] * (d.site != empty)), family="poisson")
        return fit.params, fit.bse

    want = results()
    monkeypatch.setattr("gamlite.terms.absorbed.LEAST_ABSORBED", 40)
    assert_allclose(results(), want, rtol=1e-5)


def test_a_column_that_an_eliminated_factor_determines(rng):
    firm = np.arange(4000) // 2
    with pytest.raises(gl.DataError, match=r"size is determined by factor\(firm\)"):
        gl.lm("y ~ size + factor(firm)", {"firm": firm, "size": np.sin(firm), "y": rng.normal(size=4000)})
