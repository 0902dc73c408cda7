"""A fit of several linear predictors is a whole fit: with each other feature, at its limits, and on bad input."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import gamlite as gl

KINDS = {
    "ordinal": ("grade", {"family": "ordinal"}),
    "multinomial": ("grade", {"family": "multinomial"}),
    "variance": ("fan", {"dispersion": "~ z + g"}),
    "gamma": ("amount", {"family": "gamma", "link": "log", "dispersion": "~ z"}),
    "t": ("wild", {"family": "student_t", "dispersion": "~ z"}),
    "zero": ("count", {"family": "negative_binomial", "zero": "~ z"}),
}
each = pytest.mark.parametrize("kind", KINDS)


def draw(n=600, seed=0):
    rng = np.random.default_rng(seed)
    x, z, g, site = rng.random(n), rng.random(n), rng.choice(list("abc"), n), rng.integers(45, size=n)
    signal = np.sin(5 * x) + 0.5 * (g == "b") + 0.5 * rng.normal(size=45)[site]
    grade = np.digitize(signal + rng.logistic(size=n), [-1, 0.5])
    columns = {
        "grade": pd.Categorical.from_codes(grade, ["low", "mid", "high"], ordered=True),
        "fan": signal + np.exp(z - 1) * rng.normal(size=n),
        "amount": np.exp(signal) * rng.gamma(4, 0.25, n),
        "wild": signal + np.exp(z - 1) * rng.standard_t(3, n),
        "count": rng.poisson(np.exp(1.5 + signal) * rng.gamma(5, 0.2, n)) * (rng.random(n) > z / 2),
    }
    return pd.DataFrame({"x": x, "z": z, "g": g, "site": site, "w": 1.0 + np.arange(n) % 3, **columns})


D = draw()


def fit_of(kind, right, data=D, **more):
    left, arguments = KINDS[kind]
    return (gl.gam if "s(" in right.replace("ns(", "") else gl.glm)(f"{left} ~ {right}", data, **arguments | more)


@each
@pytest.mark.parametrize(
    "right", ["x * g + offset(z)", "g + s(x, by=g, k=5) + s(site, bs='re')", "s(x, by=g, k=5) + g + (x | site)"]
)
def test_every_method_works_and_outlasts_the_rows(kind, right, tmp_path):
    fit = fit_of(kind, right, D.assign(site=D.site.astype(str).radd("s")), weights="w")
    fit.save(tmp_path / "fit.gamlite")
    loaded, new = gl.load(tmp_path / "fit.gamlite"), D[:5].assign(site=["s1", "s2", "s3", "s4", "s5"])
    for ask in (
        lambda f: f.predict(new),
        lambda f: f.predict_interval(new),
        lambda f: f.predict_interval(new, scale="link"),
        lambda f: f.predict_terms(new),
        lambda f: f.partial("x"),
        lambda f: f.difference("x", "b", "a", [0.2, 0.6]),
        lambda f: f.means("g"),
        lambda f: f.contrasts("g", scale="response"),
        lambda f: f.slopes("x", by="g", over="grid"),
        lambda f: f.anova(kind="wald"),
        lambda f: f.conf_int(),
        lambda f: [f.aic, f.null_deviance, f.rsquared, f.loocv],
    ):
        assert not np.isnan(np.asarray(ask(fit), float)).any()
        assert_allclose(ask(loaded), ask(fit), rtol=1e-9, atol=1e-12)
    assert str(loaded.summary()) == str(fit.summary()) and fit.params.index[1] in str(gl.table(fit))
    assert fit.anova().shape[0] > 1 and fit.anova(kind="drop").shape[0] and fit.anova(kind="III").shape[0]
    assert fit.simulate(2).shape == (len(D), 2) and np.isfinite(fit.residuals()).all()
    assert fit.hatvalues.sum() == pytest.approx(fit.edf.sum(), rel=1e-3)
    assert 0.5 < (fit.robust(cluster=D.site).bse / fit.bse).median() < 2.5


@each
def test_pictures(kind):
    fit = fit_of(kind, "s(x, k=5) + g + (1 | site)")
    assert len(fit.plot(residuals=True).axes) >= 3 and len(fit.plot(scale="response").axes) >= 2 and fit.check().axes
    if not fit.family.has_levels:
        assert len(fit.plot_centiles("x").axes[0].lines) == 5


@each
def test_effects_are_averages_of_predictions(kind):
    fit, step = fit_of(kind, "ns(x, df=3) * g + z"), 1e-5

    def average(**values):
        return np.atleast_1d(fit.predict(D.assign(**values)).mean())

    assert_allclose(fit.means("g", over="rows")["estimate"], np.concatenate([average(g=g) for g in "abc"]))
    slopes = fit.slopes("z")
    assert_allclose(slopes["estimate"], (average(z=D.z + step) - average(z=D.z - step)) / (2 * step), rtol=1e-6)
    at = {"g": "b", "x": 0.4}
    for over in ("rows", "grid"):
        near = fit.contrasts("z", at=at | {"z": [0.5 - step, 0.5 + step]}, scale="response", over=over)
        slope = fit.slopes("z", at=at | {"z": 0.5}, over=over)
        assert_allclose(slope[["estimate", "se"]], near[["estimate", "se"]] / (2 * step), rtol=1e-5)
    band = fit.predict_interval(pd.DataFrame([at | {"z": D.z.mean()}]))
    assert_allclose(fit.means("g", at=at).to_numpy().T.ravel(), band.iloc[0], rtol=1e-8)


@each
def test_sources_units_and_aliases_change_nothing(kind, tmp_path):
    import dask.dataframe as dd

    want = fit_of(kind, "x + I(x^2) + g")
    D.to_parquet(tmp_path / "d.parquet", row_group_size=170)
    enum = pl.from_pandas(D).with_columns(pl.col("grade").cast(pl.String).cast(pl.Enum(["low", "mid", "high"])))
    for source in (tmp_path / "d.parquet", dd.from_pandas(D, 3), enum):
        assert_allclose(fit_of(kind, "x + I(x^2) + g", source).bse, want.bse, rtol=1e-6)
    with pytest.warns(gl.GamliteWarning, match="twice"):
        far = fit_of(kind, "x + I(x^2) + g + twice", D.assign(x=D.x + 2000, twice=2 * D.x))
    assert far.llf == pytest.approx(want.llf, abs=1e-5)
    assert_allclose(far.predict_interval(), want.predict_interval(), rtol=1e-4, atol=1e-6)
    assert_allclose(
        far.robust("HC1", cluster=D.site).contrasts("g"),
        want.robust("HC1", cluster=D.site).contrasts("g"),
        rtol=1e-4,
        atol=1e-6,
    )


@pytest.mark.parametrize("kind", ["ordinal", "multinomial", "t", "zero"])
def test_weights_repeat_rows(kind):
    weighted, repeated = fit_of(kind, "x + g", weights="w"), fit_of(kind, "x + g", D.loc[D.index.repeat(D.w)])
    assert_allclose(
        [*weighted.params, *weighted.bse, weighted.llf], [*repeated.params, *repeated.bse, repeated.llf], rtol=1e-5
    )


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize("kind", ["variance", "t"])
def test_the_unit_of_the_response(kind, unit):
    left = KINDS[kind][0]
    want, got = (
        fit_of(kind, "s(x, k=8)", D.assign(**{left: (D[left] + 1e4) * u}), dispersion="~ s(z, k=5)") for u in (1, unit)
    )
    assert_allclose(got.predict_quantiles() / unit, want.predict_quantiles(), atol=2e-3, rtol=0)


@pytest.mark.parametrize("kind", ["variance", "gamma"])
@pytest.mark.parametrize("unit", [1e-6, 1e12])
def test_the_unit_of_weights_of_precision(kind, unit):
    want, got = (fit_of(kind, "x", weights=weights) for weights in (D.w, D.w * unit))
    assert_allclose([got.rsquared, got.llf, got.params["x"]], [want.rsquared, want.llf, want.params["x"]], 1e-7)


@pytest.mark.parametrize("weights", [None, 10 * D.w])
def test_a_plain_gamma_fit_is_tested_as_one_of_constant_dispersion(weights):
    plain, constant, varying = (fit_of("gamma", "x", weights=weights, dispersion=text) for text in (None, "~ 1", "~ z"))
    assert gl.anova(plain, varying)["statistic"][1] == pytest.approx(2 * (varying.llf - constant.llf), abs=1e-6)


def test_a_smooth_fit_is_compared_with_a_constant_however_that_is_written():
    want, got = (fit_of("variance", right).null_deviance for right in ("g + s(x)", "0 + g + s(x)"))
    assert got == pytest.approx(want)


def test_a_constant_dispersion_is_the_plain_fit():
    plain, constant, varying = (gl.glm("fan ~ x", D, weights="w", dispersion=text) for text in (None, "~ 1", "~ z"))
    assert_allclose([*constant.params[:2], constant.aic, constant.rsquared > 0], [*plain.params, plain.aic, True])
    table = gl.anova(plain, varying)
    assert_allclose(table.iloc[1][["df", "statistic"]], [1, 2 * (varying.llf - plain.llf)])
    with pytest.raises(gl.DataError, match="not nested"):
        gl.anova(varying, gl.glm("fan ~ x", D, weights="w", dispersion="~ g"))


@pytest.mark.parametrize("seed", [0, 2, 3])
def test_a_dispersion_beside_effects_of_one_or_two_rows(seed):
    """There Laplace's determinant has most of the curvature, and plain steps overshoot for ever."""
    thin = draw(70, seed)
    fit = gl.glm("fan ~ x + (1 | site)", thin, dispersion="~ 1")
    assert_allclose(fit.llf, gl.lm("fan ~ x + (1 | site)", thin, criterion="ML").llf, atol=1e-3)


def test_two_levels_are_a_logistic_regression():
    data = D.assign(high=D.grade == "high")
    want = gl.gam("high ~ s(x, k=8) + g", data, family="binomial")
    assert_allclose(gl.gam("high ~ s(x, k=8) + g", data, family="multinomial").bse, want.bse, rtol=1e-3)
    want = gl.glm("high ~ x + g", data, family="binomial")
    assert_allclose(gl.glm("high ~ 0 + x + g", data, family="ordinal").params, want.params[1:], rtol=1e-6)


@pytest.mark.filterwarnings("ignore:.*never met")
@pytest.mark.parametrize("kind", ["variance", "gamma", "t", "zero"])
def test_centiles_and_prediction_intervals_cover(kind):
    train, test = (data.assign(site=data.site + shift) for data, shift in ((draw(1500), 0), (draw(3000, 1), 100)))
    fit, y = fit_of(kind, "s(x, k=8) + g + (1 | site)", train), test[KINDS[kind][0]]
    band = fit.predict_interval(test[:500], kind="prediction", level=0.8)
    assert 0.74 < y[:500].between(band.lower, band.upper).mean() < 0.95
    assert np.mean(train[y.name] <= fit.predict_quantiles(None, [0.8])[0.8]) == pytest.approx(0.81, abs=0.03)


@each
def test_cross_validation_finds_the_curve(kind):
    left, arguments = KINDS[kind]
    assert gl.cross_validate([f"{left} ~ x", f"{left} ~ s(x, k=6)"], D, cv=3, **arguments).best_index().endswith("k=6)")


def test_a_basis_of_any_part_grows():
    rng = np.random.default_rng(0)
    x = rng.random(6000)
    fit = gl.gam("y ~ 1", {"x": x, "y": np.exp(np.sin(60 * x)) * rng.normal(size=len(x))}, dispersion="~ s(x)")
    assert np.std(fit.predict(scale="link", part="dispersion") - 2 * np.sin(60 * x)) < 0.2


@each
def test_many_rows_start_from_a_sample(kind):
    data = draw(52_000)
    whole, half = fit_of(kind, "x + g", data), fit_of(kind, "x + g", data[:26_000])
    assert whole.converged and (np.abs(whole.params - half.params) < 4 * whole.bse).all()


@pytest.mark.parametrize("kind", ["ordinal", "multinomial"])
def test_separation(kind):
    with pytest.warns(gl.GamliteWarning, match="Separation.*g is 'c'"):
        fit = fit_of(kind, "x + g", D.assign(grade=D.grade.mask(D.g == "c", "high")))
    rest = fit_of(kind, "x + g", D[D.g != "c"])
    assert fit.params.iloc[-1] == np.inf and np.isnan(fit.bse.iloc[-1])
    assert_allclose([fit.params[rest.params.index], fit.bse[rest.params.index]], [rest.params, rest.bse], rtol=1e-4)


def test_a_level_that_one_group_lacks():
    with pytest.warns(gl.GamliteWarning, match="Separation"):
        fit = fit_of("multinomial", "x + g", D[(D.g != "c") | (D.grade != "mid")])
    assert fit.params["mid:g[T.c]"] == -np.inf and np.isfinite(fit.bse.drop("mid:g[T.c]")).all()


@pytest.mark.parametrize("zero", ["~ 1", "~ z"])
def test_a_zero_part_that_vanishes(zero):
    data = D.assign(count=np.random.default_rng(0).binomial(8, 0.2 + 0.3 * D.x) + (D.index % 2))
    data.loc[data["count"] == 0, "count"] = 1
    with pytest.warns(gl.GamliteWarning, match="zero part vanishes"):
        fit = gl.glm("count ~ x", data, family="poisson", zero=zero)
    plain = gl.glm("count ~ x", data, family="poisson")
    assert fit.converged and fit.params["zero:Intercept"] == -np.inf
    assert_allclose([*fit.params[:2], *fit.bse[:2], fit.llf], [*plain.params, *plain.bse, plain.llf], rtol=1e-5)


def test_a_zero_part_that_is_only_very_low_in_places():
    bikes = gl.load_dataset("Bikeshare").astype({"hr": int})
    fit = gl.gam("casual ~ s(temp, k=10)", bikes, family="negative_binomial", zero="~ s(hr, period=24)")
    night, noon = fit.predict({"hr": [4, 14], "temp": 0.5}, part="zero")
    assert 0.3 < night < 0.5 and 0 < noon < 1e-6
    assert np.isfinite(fit.bse).all()


def test_parameters_that_run_to_infinity():
    rng = np.random.default_rng(1)
    data = D.assign(even=D.x + rng.random(len(D)), count=rng.binomial(12, 0.5, len(D)) * (rng.random(len(D)) < 0.7))
    with pytest.warns(gl.GamliteWarning, match="df is infinite"):
        fit = gl.glm("even ~ x", data, family="student_t", dispersion="~ z")
    assert fit.family.df == np.inf and fit.llf == pytest.approx(
        gl.glm("even ~ x", data, dispersion="~ z").llf, abs=1e-4
    )
    assert np.isfinite(fit.predict_quantiles()).all(axis=None) and np.isfinite(fit.bse).all()
    with pytest.warns(gl.GamliteWarning, match="theta is infinite"):
        fit = gl.glm("count ~ x", data, family="negative_binomial", zero="~ 1")
    assert fit.family.theta == np.inf
    assert_allclose(fit.bse, gl.glm("count ~ x", data, family="poisson", zero="~ 1").bse, rtol=1e-5)


@pytest.mark.parametrize("family", ["gaussian", "student_t", "gamma", "beta"])
def test_a_variance_that_collapses(family):
    data = D.assign(y=D.amount / (1 + D.amount))
    for changed in (
        {"g": D.g.mask(D.index == 0, "alone")},
        {"y": data.y.mask(D.g == "c", 0.3)},
        {"y": 0.2 + (D.g == "a") / 4},
    ):
        with pytest.raises(gl.DataError, match="exactly"):
            gl.glm("y ~ g", data.assign(**changed), family=family, dispersion="~ g")


def test_an_unused_level_is_dropped_and_an_order_can_be_written():
    want = fit_of("ordinal", "x")
    assert_allclose(
        fit_of("ordinal", "x", D.assign(grade=D.grade.cat.add_categories("top"))).thresholds, want.thresholds
    )
    written = gl.glm("factor(grade, levels=['low', 'mid', 'high']) ~ x", D.astype({"grade": str}), family="ordinal")
    assert list(written.thresholds.index) == ["low|mid", "mid|high"]


@pytest.mark.parametrize(
    "formula, arguments, message",
    [
        ("g ~ x", {"family": "ordinal"}, "no order"),
        ("factor(g) ~ x", {"family": "ordinal"}, "no order"),
        ("unordered ~ x", {"family": "ordinal"}, "no order"),
        ("fan ~ x", {"family": "multinomial"}, "2 to 50 levels"),
        ("I(w > 0) ~ x", {"family": "ordinal"}, "2 to 50 levels"),
        ("count ~ x", {"family": "poisson", "dispersion": "~ z"}, "negative_binomial"),
        ("count ~ x", {"family": gl.NegativeBinomial(theta=2), "dispersion": "~ z"}, "theta cannot be given"),
        ("fan ~ x", {"zero": "~ z"}, "for counts"),
        ("grade ~ x", {"family": "ordinal", "dispersion": "~ z"}, "ordinal"),
        ("fan ~ x", {"dispersion": "z"}, "without a response"),
        ("fan ~ x", {"dispersion": "~ zz"}, "zz"),
        ("fan ~ x", {"dispersion": "~ 0"}, "no term"),
        ("fan ~ lo(x)", {"dispersion": "~ z"}, "backfitting"),
        ("grade ~ s(x)", {"family": "ordinal", "criterion": "GCV"}, "GCV"),
        ("fan ~ x", {"dispersion": "~ z", "correlation": gl.AR1()}, "one variance"),
    ],
)
def test_refusals(formula, arguments, message):
    with pytest.raises(ValueError, match=message):
        gl.gam(formula, D.assign(unordered=D.g.astype("category")), **arguments)


@pytest.mark.parametrize("kind", ["ordinal", "multinomial", "zero"])
def test_firth_is_refused_by_name(kind):
    with pytest.raises(ValueError, match="firth=True is for the binomial"):
        fit_of(kind, "x", firth=True)


def test_a_fits_family_is_not_taken_without_its_formulas():
    with pytest.raises(ValueError, match="does not hold its formulas"):
        gl.glm("count ~ x", D, family=fit_of("zero", "x").family)


@pytest.mark.parametrize("function", [gl.lasso, gl.ridge, gl.stepwise])
def test_paths_refuse_levels(function):
    with pytest.raises(ValueError, match="multinomial"):
        function("grade ~ x + z", D, family="multinomial")
