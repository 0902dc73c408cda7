"""Means, contrasts, slopes and hypotheses: against R, against predictions, and where they must refuse."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gamlite as gl

BOUNDS = ["estimate", "se", "lower", "upper"]


@pytest.fixture
def linear(sim):
    return gl.lm("y ~ g * h + ns(x, df=3) + u:g", sim, weights="w")


@pytest.fixture
def logistic(sim):
    return gl.glm("hit ~ g * x + h + ns(z, df=2)", sim, family="binomial")


@pytest.fixture
def counts(sim):
    return gl.glm("count ~ g * h + x + offset(log(trials))", sim, family="poisson")


def test_means_are_those_of_emmeans(r, linear, logistic, counts):
    want = r("effects")
    assert_allclose(linear.means("g"), want["means"], 1e-7)
    assert_allclose(logistic.means("g", at={"x": [0.2, 0.9]}), want["means_at"], 1e-6)
    assert_allclose(counts.means("h"), want["rates"], 1e-6)
    assert_allclose(logistic.slopes("x", by="g", at={"h": "yes"}, over="grid")[BOUNDS[:2]], want["trends"], 1e-4)


def test_contrasts_are_those_of_emmeans(r, linear, logistic, counts):
    want = r("effects")
    assert_allclose(linear.contrasts("g")[[*BOUNDS, "pvalue"]], want["tukey"], 1e-4, 1e-9)
    assert_allclose(linear.contrasts("g", adjust="holm")["pvalue"], want["holm"], 1e-6)
    assert_allclose(logistic.contrasts("g", scale="response")[BOUNDS[:2]], want["response_differences"], 1e-6)
    assert_allclose(
        counts.contrasts("g", reference="a", scale="ratio")[[*BOUNDS, "pvalue"]], want["dunnett"], 1e-3, 1e-3
    )


def test_averages_over_rows_are_those_of_marginaleffects(r, logistic, counts):
    want = r("effects")
    assert_allclose(counts.means("g", over="rows")[BOUNDS[:2]], want["over_rows"], 1e-3)
    found = logistic.contrasts("g", reference="a", over="rows", scale="response")
    assert_allclose(found[BOUNDS[:2]], want["comparisons"], 1e-3)


@pytest.mark.parametrize(("levels", "each"), [(3, 2), (8, 5), (20, 3)])
def test_adjusted_pvalues_are_those_of_scipy(rng, levels, each):
    samples = rng.normal(size=(levels, each)) + np.linspace(0, 3, levels)[:, None]
    fit = gl.lm("y ~ factor(g)", {"y": samples.ravel(), "g": np.arange(levels).repeat(each)})
    pairs = fit.contrasts("g").iloc[::11]
    want = stats.studentized_range.sf(np.abs(pairs["statistic"]) * np.sqrt(2), levels, fit.df_resid)
    assert_allclose(pairs["pvalue"], want, 1e-4, 1e-9)
    dunnett = stats.dunnett(*samples[1:], control=samples[0], rng=0)
    assert_allclose(fit.contrasts("g", reference=0)["pvalue"], dunnett.pvalue, atol=2e-3)


def test_an_average_slope_has_the_value_and_error_of_differenced_predictions(sim):
    fit = gl.glm("count ~ log(skewed) * g + I(skewed * x) + offset(log(trials))", sim, family="poisson")
    up, down = (sim.assign(skewed=sim.skewed * factor) for factor in (1 + 1e-5, 1 - 1e-5))
    steps = (up.skewed - down.skewed).to_numpy()
    slope = np.mean((fit.predict(up) - fit.predict(down)) / steps)
    gradient = np.subtract(*(fit.predict(new).to_numpy() / steps @ fit.model_matrix(new) for new in (up, down))) / len(
        sim
    )
    assert_allclose(fit.slopes("skewed").iloc[0, :2], [slope, np.sqrt(gradient @ fit.cov_params() @ gradient)], 1e-6)


def test_a_slope_on_the_grid_is_the_derivative_of_the_curve(sim):
    fit, x = gl.gam("y ~ s(x, k=8) + g", sim), [0.2, 0.5]
    assert_allclose(
        fit.slopes("x", at={"x": x}, over="grid")[BOUNDS[:2]], fit.partial("x", x, derivative=1)[["fit", "se"]], 1e-6
    )


def test_a_number_with_two_values_is_held_at_its_mean(sim):
    fit = gl.lm("y ~ h + hit", sim)
    assert_allclose(fit.means("h")["estimate"], fit.predict({"h": ["no", "yes"], "hit": sim.hit.mean()}))
    assert_allclose(fit.contrasts("hit")["estimate"], [fit.params["hit"]])


def test_a_nonlinear_fit_has_effects(sim):
    fit = gl.nls("amount ~ a * exp(b * x) + c * z", sim, start={"a": 1, "b": 1, "c": 0})
    assert_allclose(fit.means("x", at={"x": [0.3]}), fit.predict_interval({"x": [0.3], "z": [sim.z.mean()]}))
    assert_allclose(fit.slopes("z").iloc[0, :2], [fit.params["c"], fit.bse["c"]], 1e-7)
    assert_allclose(fit.slopes("x", at={"x": 0}), fit.estimate("a * b"), 1e-6)


def test_expressions_and_hypotheses_are_those_of_car(r, sim, logistic):
    want = r("effects")
    test = logistic.wald_test("x = 2 * `h[T.yes]`, `g[T.b]` = 0.1")
    assert_allclose(test[["df", "statistic", "pvalue"]].iloc[0], want["hypothesis"], 1e-5)
    amounts = gl.glm("amount ~ g + x + u", sim, family="gamma", link="log")
    assert_allclose(amounts.estimate("exp(x) / u")[BOUNDS[:2]], want["delta"], 1e-5)
    assert_allclose(amounts.wald_test(np.eye(len(amounts.params))[-2:]), amounts.wald_test("x = 0, u"))


def test_an_expression_takes_brackets_and_names_as_typed(sim):
    fit = gl.lm("y ~ x + I(x^2)", sim)
    _, b, c = fit.params
    gradient = np.array([0, -1 / (2 * c), b / (2 * c**2)])
    want = [-b / (2 * c), np.sqrt(gradient @ fit.cov_params() @ gradient)]
    assert_allclose(fit.estimate("-x / (2 * `I(x^2)`)").iloc[0, :2], want, 1e-10)


def test_effects_use_a_robust_covariance_and_its_df(sim):
    fit = gl.glm("hit ~ h + x", sim, family="binomial").robust("HC1", cluster=sim.hour)
    want = fit.summary().coefficients.loc[["h[T.yes]"]]
    assert_allclose(fit.contrasts("h")[want.columns], want)
    assert fit.wald_test("x = 0")["df_resid"].item() == sim.hour.nunique() - 1


def test_beside_random_effects_a_contrast_has_the_df_of_its_coefficient(sim):
    fit = gl.gam("y ~ h + x + s(site, bs='re')", sim)
    assert_allclose(fit.contrasts("h")["pvalue"], fit.pvalues["h[T.yes]"])
    assert_allclose(fit.anova(kind="II").loc["h", "pvalue"], fit.pvalues["h[T.yes]"])
    assert "Random effects are left out" in str(fit.means("h"))


def test_what_the_data_cannot_determine_is_nan(sim):
    with pytest.warns(gl.GamliteWarning):
        fit = gl.glm("hit ~ g * h + x", sim.query("not (g == 'b' and h == 'no')"), family="binomial")
    for over in ("grid", "rows"):
        with pytest.warns(gl.GamliteWarning, match="do not determine"):
            means, slopes = fit.means("g", over=over)["estimate"], fit.slopes("x", by="g", over=over)["estimate"]
        assert list(means.index[means.isna()]) == list(slopes.index[slopes.isna()]) == ["b"]
    assert fit.slopes("x", scale="link", over="grid")["estimate"].item() == pytest.approx(fit.params["x"])


def test_a_separated_level_has_a_mean_of_zero_and_no_error(sim):
    with pytest.warns(gl.GamliteWarning, match="firth=True"):
        fit = gl.glm("I(hit * (g != 'b')) ~ g + x", sim, family="binomial")
    for over in ("grid", "rows"):
        means = fit.means("g", over=over)
        assert means.loc["b", "estimate"] < 1e-6 and list(means.index[means["se"].isna()]) == ["b"]
    assert fit.contrasts("g", reference="a").loc["b", "estimate"] == -np.inf


def test_a_loaded_fit_has_its_grid(sim, tmp_path):
    d = sim.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(sim.hour, unit="D"), flag=sim.u > 0)
    fit = gl.gam("y ~ s(x, k=5) + g * hit + day + flag + factor(trials)", d)
    fit.save(tmp_path / "fit.gamlite")
    loaded = gl.load(tmp_path / "fit.gamlite")
    for ask in (
        lambda f: f.means(["flag", "day"]),
        lambda f: f.contrasts("hit", by="g"),
        lambda f: f.slopes("x", over="grid"),
    ):
        assert str(ask(loaded)) == str(ask(fit))
    with pytest.raises(gl.DataError, match="needs the fitted rows"):
        loaded.slopes("x")


@pytest.mark.parametrize(
    ("ask", "complaint"),
    [
        (lambda f: f.means("gg"), "no variable 'gg'"),
        (lambda f: f.means("trials"), "only in an offset"),
        (lambda f: f.means("g", at={"h": "Yes"}), "no level 'Yes'. Did you mean 'yes'"),
        (lambda f: f.means("g", at={"x": [np.nan]}), "none missing"),
        (lambda f: f.contrasts("g", reference="q"), "no level 'q'"),
        (lambda f: f.contrasts("g", by="g"), "named twice"),
        (lambda f: f.contrasts("x"), "Give a reference"),
        (lambda f: f.contrasts("x", at={"x": np.arange(10**5)}), "memory"),
        (lambda f: f.slopes("g"), "no slope"),
        (lambda f: f.estimate("xx"), "no coefficient 'xx'"),
        (lambda f: f.estimate("g[T.b]"), "backticks"),
        (lambda f: f.estimate("open(x)"), "no arithmetic"),
        (lambda f: f.wald_test("x = 0, 2 * x = 0"), "singular"),
        (lambda f: f.wald_test([[1, 0]]), "a column for each"),
    ],
)
def test_mistakes_are_named(counts, ask, complaint):
    with pytest.raises(ValueError, match=complaint):
        ask(counts)


def test_a_ratio_needs_a_log(linear):
    for ask in (lambda: linear.contrasts("g", scale="ratio"), lambda: linear.summary(exponentiate=True)):
        with pytest.raises(ValueError, match="identity link"):
            ask()


def test_a_table_says_what_was_held_and_plots_itself(sim, logistic, counts):
    text = str(counts.means("g"))
    assert f"Held at x = {sim.x.mean():.6g}" in text and "the levels of h" in text and "a rate" in text
    (ax,) = logistic.contrasts("z", reference=0.5, scale="ratio").plot().axes
    assert ax.get_yscale() == "log" and len(ax.lines[0].get_xdata()) == 100
    (ax,) = logistic.means(["g", "h"]).plot().axes
    assert [label.get_text() for label in ax.get_yticklabels()] == sorted(sim.g.unique())
    assert type(counts.means("g").round(2)) is pd.DataFrame


def test_ratios_in_the_summary_and_side_by_side(sim, logistic):
    ratios = logistic.summary(exponentiate=True).coefficients
    assert_allclose(ratios[["lower", "upper"]], np.exp(logistic.conf_int()))
    table = gl.table(logistic, gl.gam("hit ~ s(x, k=5) + h", sim, family="binomial"), exponentiate=True)
    assert f"{ratios.loc['h[T.yes]', 'estimate']:.2f}" in str(table) and "edf" in str(table)


def test_levels_stay_text_in_every_format(sim):
    table = gl.table(gl.lm("y ~ g", sim.assign(g=sim.g.replace({"b": "z<i>$5 & 10% a_b|c\\"}))))
    assert "<i>" not in table.to_html() + table.to_markdown()
    assert r"\$5 \& 10\% a\_b\textbar{}c\textbackslash{}" in table.to_latex()
    assert r"a\_b\|c\\" in table.to_markdown()


def test_a_table_keeps_statistics_that_do_not_compare_on_their_own_rows(sim):
    fits = gl.lm("y ~ x", sim), gl.lm("y ~ x + (1 | g)", sim), gl.glm("y ~ x", sim, dispersion="~ x")
    cells = {
        label: len(rest.split())
        for label, _, rest in (line.partition("  ") for line in str(gl.table(*fits)).splitlines())
    }
    assert [cells[label] for label in ("R²", "Cox-Snell R²", "AIC", "AIC (REML)")] == [2, 1, 2, 1]


@pytest.mark.parametrize("response", ["log(w, 10)", "log(w, base=2)", "log(w) / log(2)", "log10(w)"])
def test_only_a_natural_log_gives_ratios(sim, response):
    fit = gl.lm(f"{response} ~ g", sim)
    with pytest.raises(ValueError, match="natural log"):
        fit.contrasts("g", scale="ratio")
    with pytest.raises(ValueError, match="natural log"):
        fit.summary(exponentiate=True)


def test_an_ordinal_ratio_is_the_inverse_of_the_hazard_ratio(sim):
    ratios = gl.glm("factor(hit) ~ g", sim, family="ordinal", link="cloglog").contrasts("g", scale="ratio")
    hazards = gl.glm("I(hit == 0) ~ g", sim, family="binomial", link="cloglog").contrasts("g", scale="ratio")
    assert_allclose(ratios["estimate"], 1 / hazards["estimate"], rtol=1e-5)
    assert repr(ratios).startswith("Inverse hazard ratios")


@pytest.mark.parametrize(
    ("response", "label"),
    [("I(w > 1)", "P(w > 1)"), ("I(w > 1) | I(y > 0)", "P(I(w > 1) | I(y > 0))"), ("cbind(count, trials)", "P(count)")],
)
def test_a_probability_is_named_by_its_event(sim, response, label):
    assert repr(gl.glm(f"{response} ~ g", sim, family="binomial").means("g")).startswith(f"Means of {label} by g")


def test_long_numbers_keep_their_digits_in_labels(linear):
    assert list(linear.contrasts("u", at={"u": [1234567.0, 1234568.0]}).index) == ["1234568 - 1234567"]


def test_a_table_of_tests_names_the_whole_family(sim):
    fit = gl.glm("I(count * hit) ~ x", sim, family="poisson", zero="~ 1")
    assert "(zero-inflated poisson, log link)" in repr(fit.anova(kind="wald"))
    assert "Rate ratio" not in repr(fit.summary(exponentiate=True))
