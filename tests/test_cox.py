"""Cox models: R's numbers, the derivatives of the partial likelihood, and each other feature beside them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gamlite as gl

TIMES, ROWS = [2, 4, 7], slice(None, None, 25)
CASES = {
    "plain": ("Surv(time, event) ~ ns(x, df=3) + z + g", None),
    "tied": ("Surv(months, event) ~ x * g + z + strata(h)", None),
    "weighted": ("Surv(months, event) ~ x + g + offset(z / 2)", "w"),
    "entering": ("Surv(entry, months, event) ~ x + z + strata(h, g)", "repeats"),
}
each = pytest.mark.parametrize("case", CASES)


@pytest.fixture
def d(sim):
    d = sim.assign(time=sim.amount, months=np.ceil(2 * sim.amount), event=1 * (sim.u > -0.6), repeats=sim.w.round() + 1)
    return d.assign(entry=np.where(d.hour % 2 == 0, 0, np.floor(d.months * d.hour / 24)))


def cox(formula, data, **more):
    return (gl.gam if " s(" in formula or " te(" in formula else gl.glm)(formula, data, family="cox", **more)


def fit_of(case, d):
    return cox(CASES[case][0], d, weights=CASES[case][1])


@each
def test_estimates_and_likelihoods_are_rs(case, d, r):
    fit, want = fit_of(case, d), r("survival")[case]
    assert_allclose(fit.params, want["params"], atol=1e-7)
    assert_allclose(fit.bse, want["bse"], rtol=1e-6)
    assert_allclose([-fit.null_deviance / 2, fit.llf, fit.aic, fit.bic], [*want["llf"], want["aic"], want["bic"]], 1e-9)
    assert fit.concordance == pytest.approx(want["concordance"], abs=1e-9)


@each
def test_residuals_and_robust_errors_are_rs(case, d, r):
    fit, want = fit_of(case, d), r("survival")[case]
    for kind in ("martingale", "deviance", "dfbeta"):
        assert_allclose(fit.residuals(kind)[ROWS], want[kind], atol=1e-6)
    assert_allclose(np.square(fit.residuals("schoenfeld")).sum(), want["schoenfeld"], rtol=1e-6)
    assert_allclose(fit.robust().bse, want["robust"], rtol=1e-6)
    # As in sandwich::vcovCL, and unlike in coxph, there is a factor for the number of clusters.
    count = d.site.nunique()
    assert_allclose(fit.robust(cluster=d.site).bse * np.sqrt(1 - 1 / count), want["clustered"], rtol=1e-6)


@each
def test_tests_of_proportional_hazards_are_rs(case, d, r):
    fit = fit_of(case, d)
    for transform, want in r("survival")[case]["tests"].items():
        assert_allclose(fit.proportional_hazards(transform), want, rtol=1e-5)


@each
def test_survival_curves_are_rs(case, d, r):
    fit, new, want = fit_of(case, d), d.iloc[[2, 49, 221]], np.array(r("survival")[case]["curves"])
    assert_allclose(fit.predict_survival(new, TIMES).to_numpy().ravel(), want[:, 0], atol=1e-7)
    assert_allclose(fit.predict_survival_interval(new, TIMES), want, atol=1e-6)


def test_terms_in_order_are_rs(d, r):
    table = cox("Surv(months, event) ~ x + g + z", d).anova()
    assert_allclose(table["statistic"][1:], r("survival")["sequential"], rtol=1e-7)
    assert table.index[0] == "<none>"


@pytest.mark.parametrize(
    ("case", "right"), [("smooth", "h + s(x, k=8) + s(z, k=6)"), ("frailty", "h + x + s(site, bs='re')")]
)
def test_smooths_and_frailties_are_mgcvs(case, right, d, r):
    fit, want = cox(f"Surv(time, event) ~ {right}", d), r("survival")[case]
    assert_allclose((eta := fit.predict(scale="link"))[ROWS] - eta.mean(), want["eta"], atol=2e-3)
    assert_allclose([fit.edf.sum(), fit.bse.iloc[0]], [want["edf"], want["se"]], rtol=3e-3)


def draw(n=300, seed=0, sites=12):
    rng = np.random.default_rng(seed)
    x, z, g, site = rng.random(n), rng.random(n), rng.choice(list("abc"), n), rng.integers(sites, size=n)
    time = rng.exponential(np.exp(-np.sin(5 * x) - 0.5 * (g == "b") - 0.7 * rng.normal(size=sites)[site]))
    columns = {"time": time, "event": rng.random(n) < 0.75, "w": 1.0 + np.arange(n) % 3, "sex": 1 + np.arange(n) % 2}
    return pd.DataFrame({"x": x, "z": z, "g": g, "site": [f"s{i}" for i in site], **columns})


D, LEFT = draw(), "Surv(time, event) ~ "


def efron(eta, start, stop, event, stratum, weights):
    """The log partial likelihood, from its definition."""
    total, risks = weights[event] @ eta[event], weights * np.exp(eta)
    for own, time in set(zip(stratum[event], stop[event], strict=True)):
        tied, at_risk = event & (stratum == own) & (stop == time), (stratum == own) & (start < time) & (time <= stop)
        sums = risks[at_risk].sum() - np.arange(tied.sum()) / tied.sum() * risks[tied].sum()
        total -= weights[tied].mean() * np.log(sums).sum()
    return total


@pytest.mark.parametrize("right", ["s(x, k=5) + g", "x + (z | site)"])
def test_the_expansion_has_the_partial_likelihoods_derivatives(right, rng):
    data = D[:120].assign(start=np.floor(3 * D.time * D.z), stop=np.ceil(3 * D.time))
    model = cox(f"Surv(start, stop, event) ~ {right} + strata(sex)", data, weights="w")._model
    design = model.solution.design(model.response, model.source)
    objective, coordinates = design.objective, design.problem().coordinates
    first, (at, way) = objective.initial_pass(coordinates).model, rng.normal(0, 0.1, (2, coordinates.size))
    matrix = first.gram.selected(first.gram.factor(np.ones(coordinates.size)).covariance)
    here, up, down = (objective.expand(at + step * way, first, trace_matrix=matrix) for step in (0, 1e-5, -1e-5))

    eta = model.solution.spec.rows(model.source.table).times(coordinates.raw(at))
    want = efron(eta, *(data[name].to_numpy() for name in ("start", "stop", "event", "sex", "w")))
    assert here.deviance - objective.shift == pytest.approx(-2 * want, rel=1e-12)
    assert (up.deviance - down.deviance) / 2e-5 == pytest.approx(-2 * here.score @ way, rel=1e-6)
    # The intercept has an information that the likelihood does not give it.
    centre = here.gram @ np.eye(coordinates.size)[0]
    assert_allclose((down.score - up.score) / 2e-5, here.gram @ way - centre * (centre @ way) / centre[0], atol=1e-6)
    whole = slice(0, coordinates.size)
    traces = [np.vdot(matrix.columns(whole), each.gram.columns(whole)) for each in (up, down)]
    assert (traces[0] - traces[1]) / 2e-5 == pytest.approx(here.trace_gradient @ way, rel=1e-5)


def test_a_frailtys_likelihood_is_laplaces_approximation():
    fit, columns = cox(LEFT + "x + (1 | site)", D), pd.get_dummies(D.site).to_numpy(float)
    sd, effects = fit.variance_components["estimate"].iloc[0], fit.random_effects["site"].iloc[:, 0].to_numpy()
    time, event, ones = D.time.to_numpy(), D.event.to_numpy(), np.ones(len(D))
    eta = fit.params["x"] * D.x.to_numpy() + columns @ effects
    shares = np.exp(eta) * (time >= time[event, None])
    shares /= shares.sum(axis=1, keepdims=True)
    information = columns.T @ (np.diag(shares.sum(axis=0)) - shares.T @ shares) @ columns
    penalty = effects @ effects / sd**2 + np.linalg.slogdet(np.eye(len(effects)) + sd**2 * information)[1]
    assert fit.llf == pytest.approx(efron(eta, 0 * ones, time, event, ones, ones) - penalty / 2, abs=1e-3)


@pytest.mark.parametrize("term", ["(1 | site)", "(x | site)"])
def test_very_many_frailties_leave_the_errors_right(term, monkeypatch):
    data = draw(1500, sites=40).assign(arm=lambda d: d.site.str[1:].astype(int) % 2)
    exact = cox(f"{LEFT} x + arm + {term}", data)
    monkeypatch.setattr("gamlite.terms.elimination.MOST_JOINED", 0)
    near = cox(f"{LEFT} x + arm + {term}", data)
    assert near.converged and near.llf != exact.llf
    assert_allclose(near.bse, exact.bse, rtol=0.02)
    assert (np.abs(near.params - exact.params) < 0.05 * exact.bse).all()


@pytest.mark.parametrize(
    "right", ["x * g + offset(z) + strata(sex)", "g + s(x, by=g, k=5) + s(site, bs='re')", "x + g + (z | site)"]
)
def test_every_method_works_and_outlasts_the_rows(right, tmp_path):
    fit = cox(LEFT + right, D, weights="w", subset="z > 0.05")
    fit.save(tmp_path / "fit.gamlite")
    loaded = gl.load(tmp_path / "fit.gamlite")
    for ask in (
        lambda f: f.predict_interval(D[:5]),
        lambda f: f.predict_survival(D[:5], [0.5, 1]),
        lambda f: f.predict_quantiles(D[:5], [0.2]),
        lambda f: f.partial("x"),
        lambda f: f.means("g"),
        lambda f: f.contrasts("g", scale="ratio"),
        lambda f: f.slopes("x", by="g", over="grid"),
        lambda f: f.anova(kind="wald")["pvalue"],
        lambda f: [f.aic, f.bic, f.null_deviance, f.rsquared, f.concordance],
        lambda f: f.plot_survival("g", at={"z": 0.5} if "offset" in right else None).axes[0].lines[1].get_ydata(),
    ):
        assert np.isfinite(np.asarray(ask(fit), float)).all()
        assert_allclose(ask(loaded), ask(fit), rtol=1e-9, atol=1e-12)
    assert str(loaded.summary()) == str(fit.summary()) and "Hazard ratio" in str(fit.summary())
    assert "Concordance" in str(gl.table(fit)) and "Intercept" not in [*fit.params.index, *fit.edf.index]
    assert all(fit.anova(kind=kind)["pvalue"].min() < 1e-3 for kind in ("sequential", "II", "III"))
    assert gl.anova(fit.update(". ~ . - g - x:g"), fit)["pvalue"].iloc[1] < 0.05
    assert 0.5 < (fit.robust(cluster=D.site).bse / fit.bse).median() < 3
    assert fit.plot(residuals=True).axes and "proportional hazards" in fit.check().axes[0].get_title("right")


def test_the_population_keeps_the_whole_fits_baseline():
    fit = cox(LEFT + "x + (1 | site)", D)
    own, population = (fit.predict_survival_interval(D[:3], [1], random=random)["fit"] for random in (True, False))
    assert_allclose(np.log(own) / np.log(population), np.exp(fit.random_effects["site"].iloc[:, 0][D.site[:3]]))
    assert_allclose(fit.predict_survival(D[:3][["x"]], 1, random=False)[1], population)


def test_simulated_times_and_their_quantiles_follow_the_survival_curves():
    fit = cox(LEFT + "x + strata(sex)", D)
    draws, survival = fit.simulate(400), fit.predict_survival(times=[0.7])[0.7]
    assert np.abs((draws > 0.7).mean(axis=1) - survival).max() < 0.1
    (median,) = fit.predict_quantiles(D[:1], [0.5])[0.5]
    before, then = fit.predict_survival(D[:1], [median - 1e-9, median]).iloc[0]
    assert before > 0.5 >= then


def test_a_changing_effect_is_found():
    data = D.assign(time=np.where(D.sex == 1, D.time, D.time**3))
    pvalues = cox(LEFT + "s(x) + sex", data).proportional_hazards()["pvalue"]
    assert pvalues["sex"] < 1e-4 < pvalues["s(x)"]


def test_split_follow_up_changes_nothing():
    halves = D.assign(start=0.0, stop=D.time / 2, event=False), D.assign(start=D.time / 2, stop=D.time)
    whole, split = cox(LEFT + "x + g", D), cox("Surv(start, stop, event) ~ x + g", both := pd.concat(halves))
    assert_allclose([split.params, split.bse], [whole.params, whole.bse], rtol=1e-8)
    clustered = split.robust(cluster=both.index.to_numpy())
    assert_allclose(clustered.bse * np.sqrt(1 - 1 / len(D)), whole.robust().bse, rtol=1e-7)


def test_cross_validation_scores_what_each_fold_adds():
    folds, want = np.arange(len(D)) % 3, 0
    table = gl.cross_validate([LEFT + "x", LEFT + "s(x)"], D, family="cox", cv=folds)
    for fold in range(3):
        fit = cox(LEFT + "x", D[folds != fold])
        want += cox(LEFT + "offset(eta)", D.assign(eta=fit.params["x"] * D.x)).deviance - fit.deviance
    assert table["cv_error"].iloc[0] == pytest.approx(want / len(D)) and table["df"].iloc[0] == 1
    assert table.best_index() == LEFT + "s(x)"


def test_a_profile_interval_ends_where_the_likelihood_has_fallen():
    fit = cox(LEFT + "x + g", D, weights=D.w / 10)
    for end in fit.conf_int(method="profile").loc["x"]:
        held = cox(LEFT + "g + offset(eta)", D.assign(eta=end * D.x), weights=D.w / 10)
        assert held.deviance - fit.deviance == pytest.approx(3.841459, abs=1e-4)


@pytest.mark.parametrize(
    ("changed", "name", "limit", "cause"),
    [
        ({"event": D.event & (D.g != "c")}, "g[T.c]", -np.inf, "where g is 'c'"),
        ({"z": 1 * (D.time < 0.3)}, "z", np.inf, "by z"),
        ({"z": D.time}, "z", -np.inf, "by z"),
    ],
)
def test_a_monotone_likelihood_is_separation(changed, name, limit, cause):
    with pytest.warns(gl.GamliteWarning, match=f"Separation.*{cause}"):
        fit = cox(LEFT + "x + z + g", D.assign(**changed))
    assert fit.converged and fit.params[name] == limit and np.isnan(fit.bse[name])


def test_the_rest_of_a_separated_fit_is_that_of_the_other_rows():
    with pytest.warns(gl.GamliteWarning, match="Separation"):
        fit = cox(LEFT + "x + g", D.assign(event=D.event & (D.g != "c")))
    rest = cox(LEFT + "x + g", D, subset="g != 'c'")
    assert_allclose([fit.params[:2], fit.bse[:2]], [rest.params, rest.bse], rtol=1e-5)
    assert_allclose(fit.predict_survival(D[D.g != "c"], [1]), rest.predict_survival(times=[1]), atol=1e-6)


def test_a_wild_value_is_no_separation():
    is_first = D.time == D.time[D.event].min()
    assert_allclose(cox(LEFT + "x", D.assign(x=D.x.mask(is_first, -5000))).params, cox(LEFT + "x", D[~is_first]).params)


def test_codings_and_origins_change_nothing():
    want, day = cox(LEFT + "x", D), pd.Timestamp("2020-01-01")
    data = D.assign(entry=day, exit=day + pd.to_timedelta(100 * D.time, unit="D"), status=D.event + 1)
    for left in ("time, status", "time=time, event=1 * event", "entry, exit, event", "exit - entry, event"):
        assert_allclose(cox(f"Surv({left}) ~ I(x + 1e8)", data).bse, want.bse, rtol=1e-6)
    assert_allclose(cox("Surv(time) ~ 0 + g", D).params, cox("Surv(time, time > 0) ~ g", D).params)


def test_a_fit_without_terms_gives_nelson_and_aalens_curve():
    fit, ordered = cox(LEFT + "1", D), D.sort_values("time")
    want = np.exp(-(ordered.event / np.arange(len(D), 0, -1))[ordered.time <= 1].sum())
    assert fit.predict_survival(D[:1], 1).iloc[0, 0] == pytest.approx(want)
    assert fit.check().axes and len(cox(LEFT + "strata(g)", D).plot_survival().axes[0].lines) == 3


def test_many_rows_with_few_events(rng):
    data = {"x": rng.normal(size=60_000), "time": rng.random(60_000), "event": np.arange(60_000) % 12_000 == 7}
    assert 0.3 < cox(LEFT + "x", data).bse["x"] < 0.6


@pytest.mark.parametrize(
    ("formula", "arguments", "message"),
    [
        ("Surv(z, time, event) ~ x", {}, "time must be after z.*the start 0.* and the stop"),
        ("Surv(time, x > 2) ~ x", {}, "no events"),
        ("Surv(time, w) ~ x", {}, "holds 1, 2, 3.*w == 3"),
        ("Surv(event, time) ~ x", {}, "the times come first"),
        ("Surv(time, g) ~ x", {}, "g == 'c'"),
        ("time ~ x", {}, r"needs Surv\(time, event\)"),
        (LEFT + "x * strata(g)", {}, "x:g"),
        (LEFT + "x", {"family": "gamma"}, "family='cox'"),
        ("time ~ x + strata(g)", {"family": "gamma"}, "is for a Cox model"),
        (LEFT + "frailty(site)", {}, "random effect"),
        (LEFT + "lo(x)", {}, "backfitting"),
        (LEFT + "s(x)", {"criterion": "LOOCV"}, "REML or ML"),
        (LEFT + "x", {"dispersion": "~ x"}, "cox family has none"),
    ],
)
def test_bad_requests(formula, arguments, message):
    with pytest.raises(ValueError, match=message):
        gl.gam(formula, D, **{"family": "cox"} | arguments)


def test_what_has_no_meaning_is_refused(tmp_path):
    fit = cox(LEFT + "x + strata(g)", D)
    D.to_parquet(tmp_path / "d.parquet")
    for ask, message in (
        (lambda: cox(LEFT + "x", tmp_path / "d.parquet"), "in memory"),
        (lambda: fit.hatvalues, "dfbeta"),
        (lambda: fit.loocv, "cross_validate"),
        (lambda: fit.robust("HC3"), "HC0"),
        (lambda: fit.robust(lags=2), "cluster="),
        (lambda: fit.predict_interval(D, kind="prediction"), "predict_survival"),
        (lambda: fit.predict_survival({"x": [0.5], "g": ["q"]}, [1]), "never met"),
        (lambda: gl.anova(fit, cox(LEFT + "x + z", D)), "strata"),
        (lambda: gl.anova(fit, cox("Surv(z, event) ~ x + strata(g)", D)), "different responses"),
        (lambda: gl.cross_validate([fit.formula, LEFT + "x"], D, family="cox"), "different strata"),
    ):
        with pytest.raises(ValueError, match=message):
            ask()
    with pytest.warns(gl.GamliteWarning, match="where follow-up ends"):
        fit.predict_survival(D[:1], [1e3])


def test_a_drawn_curve_keeps_its_late_steps():
    fit = cox(LEFT + "1", draw(3000))
    times, drawn = fit.plot_survival().axes[0].lines[0].get_data()
    between = (times[1:] + times[:-1]) / 2
    assert len(times) < 210 and np.abs(fit.predict_survival(D[:1], between).iloc[0] - drawn[:-1]).max() < 0.005


def test_a_lone_stratum_lends_its_baseline_to_no_other(rng):
    rows = pd.DataFrame({"time": rng.exponential(size=60), "x": rng.normal(size=60), "sex": ["f", "m"] * 30})
    fit, plain = (cox(f"Surv(time) ~ {right}", rows, subset="sex == 'f'") for right in ("x + strata(sex)", "x"))
    new = {"x": [0.0], "sex": ["f"]}
    assert_allclose(fit.predict_survival(new, [1.0]), plain.predict_survival(new, [1.0]))
    with pytest.raises(gl.DataError, match="never met"):
        fit.predict_survival(new | {"sex": ["m"]}, [1.0])
