"""Type II and III tables, profiles, Firth's regression, theta, influence and simulation."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gamlite as gl

TEST = ["df", "statistic", "pvalue"]
COUNTS = "count ~ g * h + x + offset(log(trials))"
PARTED = "I(hit * (g != 'b')) ~ g + x"


@pytest.fixture
def fits(sim):
    return {
        "linear": gl.lm("y ~ g * h + ns(x, df=3) + u:g", sim, weights="w"),
        "logistic": gl.glm("hit ~ g * x + h + ns(z, df=2)", sim, family="binomial"),
        "counts": gl.glm(COUNTS, sim, family="poisson"),
        "amounts": gl.glm("amount ~ g + x + u", sim, family="gamma", link="log"),
    }


@pytest.mark.parametrize("g", ["g", "C(g, Helmert)", "C(g, Treatment('c'))"])
def test_types_two_and_three_are_those_of_car_in_any_coding(r, sim, g):
    want, fit = r("effects"), gl.lm(f"y ~ {g} * h + {g} * u", sim)
    assert_allclose(fit.anova(kind="II")[TEST], want["type_two"], 1e-7)
    assert_allclose(fit.anova(kind="wald")[TEST], want["type_two"], 1e-7)
    assert_allclose(fit.anova(kind="III")[TEST], want["type_three"], 1e-7)
    assert_allclose(fit.robust().anova(kind="III")[TEST], want["type_three_robust"], 1e-7)


@pytest.mark.parametrize(("kind", "key"), [("II", "type_two"), ("III", "type_three"), ("wald", "wald")])
def test_tables_of_counts_are_those_of_car(r, fits, kind, key):
    assert_allclose(fits["counts"].anova(kind=kind)[TEST], r("effects")[f"{key}_counts"], 1e-5)


def test_dropped_terms_have_the_aic_of_drop1(r, sim, fits):
    fits["linear"] = gl.lm("y ~ x + g", sim)
    for name, want in r("effects")["aic"].items():
        assert_allclose(fits[name].anova(kind="drop")["aic"], want, 1e-7)


def test_profile_intervals_are_those_of_confint(r, fits):
    for name, want in r("effects")["profile"].items():
        assert_allclose(fits[name].conf_int(method="profile"), want, atol=2e-5)
    assert_allclose(fits["linear"].conf_int(method="profile"), fits["linear"].conf_int())
    with pytest.raises(ValueError, match="no effect"):
        fits["counts"].robust().conf_int(method="profile")


def test_a_profile_under_separation_is_one_sided(sim):
    with pytest.warns(gl.GamliteWarning, match="Separation"):
        fit = gl.glm(PARTED, sim, family="binomial")
    lower, upper = fit.conf_int(method="profile").loc["g[T.b]"]
    rest = sim.assign(others=sim.g.replace({"b": "a"}), held=upper * (sim.g == "b"))
    held = gl.glm("I(hit * (g != 'b')) ~ others + x + offset(held)", rest, family="binomial")
    assert lower == -np.inf and held.deviance - fit.deviance == pytest.approx(stats.chi2.ppf(0.95, 1), 1e-5)


def test_complete_separation_bounds_only_the_term_that_separates(sim):
    with pytest.warns(gl.GamliteWarning, match="Separation"):
        fit = gl.glm("I(u > 0) ~ u + x + g", sim.iloc[::13], family="binomial")
    bounds = fit.conf_int(method="profile")
    assert 0 < bounds.loc["u", "lower"] < bounds.loc["u", "upper"] == np.inf
    assert np.isinf(bounds.drop("u")).all(axis=None)


def test_firth_is_logistf(r, sim, tmp_path):
    want, fit = r("effects"), gl.glm(PARTED, sim, family="binomial", firth=True)
    assert_allclose(np.column_stack([fit.params, fit.conf_int(method="profile")]), want["firth"], atol=1e-5)
    assert_allclose(fit.anova(kind="II")[["statistic", "df", "pvalue"]], want["firth_tests"], 1e-5, 1e-12)
    fit.save(tmp_path / "fit.gamlite", rows=True)
    assert_allclose(gl.load(tmp_path / "fit.gamlite").update(". ~ .").params, fit.params)


def test_firth_adds_a_half_to_each_cell_and_has_fishers_errors():
    cells = {"g": ["a", "b"], "yes": [0, 7], "no": [5, 2]}
    fit = gl.glm("cbind(yes, no) ~ 0 + g", cells, family="binomial", firth=True)
    shares = np.array([0.5 / 6, 7.5 / 10])
    assert_allclose(fit.fittedvalues, shares)
    assert_allclose(fit.bse, 1 / np.sqrt([5, 9] * shares * (1 - shares)))
    assert_allclose(gl.glm("yes ~ g", cells, family="poisson", firth=True).fittedvalues, [0.5, 7.5])
    with pytest.raises(ValueError, match="firth=True is for"):
        gl.glm("yes ~ g", cells, firth=True)


def test_a_poisson_fit_is_compared_with_its_negative_binomial(r, sim, tmp_path):
    theta, error, statistic = r("effects")["theta"]
    poisson, wide = (gl.glm("count ~ x + g", sim, family=family) for family in ("poisson", "negative_binomial"))
    assert_allclose([wide.family.theta, wide.theta_se], [theta, error], 1e-4)
    assert_allclose(gl.anova(poisson, wide)[TEST].iloc[1], [1, statistic, stats.chi2.sf(statistic, 1) / 2], 1e-5)
    with pytest.raises(gl.DataError, match="not nested"):
        gl.anova(poisson, wide.update(". ~ x"))
    wide.save(tmp_path / "fit.gamlite")
    assert gl.load(tmp_path / "fit.gamlite").theta_se == wide.theta_se


def test_only_clear_overdispersion_is_noted(rng):
    def notes(formula, family, **columns):
        return " ".join(gl.glm(formula, columns, family=family).summary().notes)

    shares = rng.beta(3, 3, 200)
    assert "negative_binomial" in notes("y ~ 1", "poisson", y=rng.poisson(10 * shares))
    assert "quasibinomial" in notes("cbind(y, 20 - y) ~ 1", "binomial", y=rng.binomial(20, shares))
    assert not notes("y ~ x", "poisson", x=shares, y=rng.poisson(np.exp(8 * shares - 6)))
    assert not notes("cbind(9 * y, 9 - 9 * y) ~ 1", "binomial", y=rng.binomial(1, shares))


def test_influence_and_vif_are_rs(r, fits):
    for name, want in r("effects")["influence"].items():
        assert_allclose(fits[name].influence().iloc[[0, 1, 199, 399]], want, 1e-5)
    assert_allclose(fits["amounts"].vif(), r("effects")["vif"])


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("y", "gaussian"),
        ("cbind(successes, trials - successes)", "binomial"),
        ("count", "poisson"),
        ("count", "negative_binomial"),
        ("amount", "gamma"),
        ("amount", "inverse_gaussian"),
        ("claim", gl.Tweedie(power=1.5)),
    ],
)
def test_simulated_responses_have_the_familys_mean_and_variance(sim, response, family):
    fit = gl.glm(f"{response} ~ h", sim, family=family)
    mu, trials = fit.fittedvalues.to_numpy(), sim.trials if family == "binomial" else 1
    scaled = fit.simulate(300).sub(mu, axis=0).div(np.sqrt(fit.dispersion * fit.family.variance(mu) / trials), axis=0)
    assert_allclose([scaled.to_numpy().mean(), scaled.to_numpy().var()], [0, 1], atol=0.04)
    assert fit.simulate(2, seed=1).equals(fit.simulate(2, seed=1))


def test_a_quasi_family_cannot_be_simulated(sim):
    with pytest.raises(ValueError, match="no distribution"):
        gl.glm("count ~ x", sim, family="quasipoisson").simulate(1)


def test_check_names_the_most_extreme_rows(sim):
    d = sim.assign(y=sim.y + 30 * (sim.index == 7)).rename(index="row {}".format)
    axes = gl.lm("y ~ x", d).check().axes
    assert axes[4].get_xlabel() == "leverage"
    assert all("row 7" in [text.get_text() for text in axes[place].texts] for place in (0, 1, 4))


def test_response_panels_share_a_scale_and_show_two_values_as_points(sim):
    fit = gl.gam("count ~ s(x, k=5) + hit + offset(log(trials))", sim, family="poisson")
    curve, points = fit.plot(scale="response").axes
    assert curve.get_ylim() == points.get_ylim() and curve.get_ylabel() == points.get_ylabel() == "count (rate)"
    assert [label.get_text() for label in points.get_xticklabels()] == ["0", "1"] and not points.collections


def test_long_tick_labels_do_not_collide(sim):
    figure = gl.lm("y ~ a + b + z", sim.assign(a=900_000 * sim.x, b=-0.0009 * sim.u)).plot()
    figure.canvas.draw()
    for ax in figure.axes:
        boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
        assert all(right.x0 - left.x1 > 3 for left, right in pairwise(boxes))
