"""Ordinal and multinomial responses, dispersion formulas and excess zeros: their mathematics, and R's numbers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import gamlite as gl
from gamlite.families import FAMILIES, as_family
from gamlite.families.densities import SPREADS
from gamlite.families.distributional import with_parts
from gamlite.families.stirling import stirling

EVERY = {
    f"{name}-{link}": FAMILIES[name](link=link, levels=tuple("abcd"))
    for name in ("ordinal", "multinomial")
    for link in FAMILIES[name].links
}
for name, parts in [*((name, (1, 0)) for name in SPREADS), ("poisson", (0, 1)), ("negative_binomial", (1, 1))]:
    EVERY |= {f"{name}-{link}-{parts}": with_parts(as_family(name, link), *parts) for link in FAMILIES[name].links}
EVERY["known theta"] = with_parts(gl.NegativeBinomial(theta=3), False, True)
every = pytest.mark.parametrize("family", EVERY.values(), ids=EVERY)
WEIGHTS = np.array([10.0, 2, 10, 4])


def rows_of(family):
    """Responses, and values of the predictors that suit them."""
    y = np.array([0.0, 3, 1, 2]) if family.is_discrete else np.array([0.1, 0.5, 0.9, 0.25])
    eta = np.arange(len(family.parts))[:, None] + np.array([0.1, -0.3, 0.4, 0.2])
    eta[0] = family.functions.link(np.array([0.3, 0.2, 0.7, 0.6]))
    return y, eta


def slopes_of(function, eta, step=1e-6):
    moves = step * np.eye(len(eta))[:, :, None]
    return np.array([(function(eta + move) - function(eta - move)) / (2 * step) for move in moves])


@every
def test_derivatives_are_finite_differences(family):
    y, eta = rows_of(family)
    found = family.working(y, eta, WEIGHTS, True, True)
    root = np.random.default_rng(0).normal(size=found.weight.shape)
    forms = np.einsum("ikn,jkn->ijn", root, root)

    def at(name):
        return lambda eta: getattr(family.working(y, eta, WEIGHTS, True), name)

    assert_allclose(found.score, -slopes_of(at("deviance"), eta) / 2, rtol=1e-6, atol=1e-7)
    assert_allclose(found.weight, -slopes_of(at("score"), eta), rtol=1e-6, atol=1e-7)
    expected = np.einsum("mjkn,jkn->mn", slopes_of(at("weight"), eta), forms)
    assert_allclose(found.trace_slopes(forms), expected, rtol=2e-4, atol=1e-4)
    assert (np.linalg.eigvalsh(family.working(y, eta, WEIGHTS).weight.T) > -1e-12).all()
    for outcome in filter(None, map(family.outcome, ("link", "response"))):
        assert_allclose(outcome.slopes(eta), slopes_of(outcome.values, eta).swapaxes(0, 1), atol=1e-8)


@every
def test_the_distribution_has_the_likelihood_and_the_moments(family):
    (y, eta), ones = rows_of(family), np.ones(4)
    family = family.with_constants(family.own_parameters.transform(family.own_parameters.rows @ eta[:, 0]))
    eta[[part.is_constant for part in family.parts]] = eta[[part.is_constant for part in family.parts], :1]
    given = family.conditional(eta, 1.0)
    lower, upper = given.cumulative(y, ones)
    density = upper - lower if family.is_discrete else (given.cumulative(y + 1e-7, ones)[1] - upper) / 1e-7
    assert_allclose(np.exp(family.log_likelihoods(y, eta, ones, 1.0)), density, rtol=1e-5, atol=1e-15)
    many = family.conditional(eta.repeat(20_000, axis=1), 1.0)
    draws, (mean, variance) = many.draw(np.random.default_rng(0), np.ones(80_000)), family.mean_and_variance(eta)
    assert_allclose(draws.reshape(4, -1).mean(axis=1), mean, atol=0.03)
    if family.name != "student_t":
        assert_allclose(draws.reshape(4, -1).var(axis=1), variance, rtol=0.15)


@every
def test_extreme_predictors_are_usable_or_plainly_not(family):
    extremes = np.array([-1e8, -800, -100, -40, -1e-9, 7, 40, 100, 800, 1e8])
    y, eta = (each.repeat(len(extremes), axis=-1) for each in rows_of(family))
    for part in range(len(eta)):
        moved = eta.copy()
        moved[part] = np.tile(extremes, 4)
        with np.errstate(all="ignore"):
            deviance, score, weight, _ = family.working(y, moved, None, True)
        usable = deviance < 1e100
        assert usable.any() and (deviance[usable] > (-1e-12 if family.is_discrete else -1e3)).all()
        assert np.isfinite(score[:, usable]).all() and np.isfinite(weight[:, :, usable]).all()


def test_stirlings_remainder():
    x = np.geomspace(1e-6, 40, 200)
    s, first, second = stirling(x)
    assert_allclose(s + (x - 0.5) * np.log(x) - x + np.log(2 * np.pi) / 2, special.gammaln(x), atol=1e-13)
    assert_allclose(first + np.log(x) - 0.5 / x, special.digamma(x), rtol=1e-13, atol=1e-14)
    assert_allclose(second + 1 / x + 0.5 / x**2, special.polygamma(1, x), rtol=1e-13)


def test_a_vast_theta_keeps_its_digits():
    family, y = with_parts(as_family("negative_binomial"), True, False), np.array([0.0, 3, 9])
    found = family.working(y, np.log([[4.0] * 3, [1e11] * 3]), None, True)
    assert_allclose(found.deviance, -2 * stats.poisson.logpmf(y, 4), rtol=1e-9)
    assert_allclose(found.score[1], (y - (y - 4) ** 2) / 2e11, rtol=1e-3)


@pytest.fixture
def d(sim):
    grade = pd.cut(sim.y, [-9, -0.3, 0.6, 1.4, 9], labels=False) + 1
    return sim.assign(
        grade=grade, sparse=sim["count"] * sim.hit, share=sim.amount / (sim.amount + 4), wild=sim.y + sim.u**3 / 4
    )


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_ordinal_is_clm(r, d, link):
    want = r("several")[f"ordinal {link}"]
    fit = gl.glm("grade ~ x * h + g + offset(z)", d, weights="trials", family="ordinal", link=link)
    assert_allclose(
        [*fit.thresholds, *fit.params, fit.llf], [*want["thresholds"], *want["params"], want["llf"]], rtol=1e-6
    )
    assert_allclose(fit.bse, want["se"][3:], rtol=1e-6)
    band = fit.predict_interval(d[:6])
    for ours, theirs in {"fit": "fit", "se": "se.fit", "lower": "lwr", "upper": "upr"}.items():
        assert_allclose(band[ours], want["band"][theirs], rtol=1e-5)
    below = fit.family.functions.mean(fit.thresholds.to_numpy() - fit.predict(scale="link").to_numpy()[:, None])
    assert_allclose(fit.predict().cumsum(axis=1).iloc[:, :3], below, rtol=1e-9)
    matrix = fit.model_matrix(d[:6])
    assert_allclose(
        fit.predict_interval(d[:6], scale="link").se ** 2, ((matrix @ fit.cov_params()) * matrix).sum(axis=1)
    )


def test_ordinal_effects(r, d):
    want, fit = r("several")["ordinal effects"], gl.glm("grade ~ x + h + g", d, family="ordinal")
    assert_allclose(fit.anova(kind="drop")["statistic"][1:], want["drop"], rtol=1e-6)
    assert_allclose(fit.conf_int(method="profile"), want["profile"], atol=2e-4)
    assert_allclose(fit.robust("HC0").bse, want["robust"], rtol=1e-4)
    assert_allclose(fit.contrasts("h", scale="ratio")["estimate"], np.exp(fit.params.iloc[1]))
    by_h = pd.concat([fit.means("g", at={"h": h})["estimate"] for h in ("no", "yes")], axis=1)
    assert_allclose(by_h.mean(axis=1), pd.DataFrame(want["means"])["prob"], rtol=1e-6)


def test_ordinal_with_a_random_effect_is_clmm(r, d):
    want, fit = r("several")["ordinal mixed"], gl.glm("grade ~ x + g + (1 | site)", d, family="ordinal")
    assert_allclose([*fit.params, fit.variance_components.estimate.iloc[0]], [*want["params"], want["sd"]], atol=2e-3)
    assert fit.llf == pytest.approx(want["llf"], abs=1e-3)
    # clmm's errors allow for that of the variance too.
    assert_allclose(fit.bse, want["se"], rtol=0.05)


def test_multinomial_is_nnets(r, d):
    want, fit = r("several")["multinomial"], gl.glm("grade ~ x + h + g", d, family="multinomial")
    assert list(fit.params.index[4:7]) == ["2:g[T.c]", "3:Intercept", "3:x"]
    assert_allclose([*fit.params, *fit.bse, fit.aic], [*want["params"], *want["se"], want["aic"]], atol=1e-5)
    table = fit.anova(kind="II")
    assert list(table.index) == ["x", "h", "g"] and table["df"].tolist() == [3, 3, 6]
    assert_allclose(table["statistic"], want["anova"], rtol=1e-6)
    means = fit.means("h", over="rows").swaplevel().sort_index()
    assert_allclose(means[["estimate", "se"]], pd.DataFrame(want["means"]), rtol=1e-4)
    assert_allclose(fit.slopes("x")[["estimate", "se"]], pd.DataFrame(want["slopes"]), rtol=2e-3)


# glmmTMB's dispersion is the log of a standard deviation, and for gamma of the shape.
TMB = {
    "gaussian": ("y ~ x + g", {}, 2),
    "gaussian mixed": ("y ~ x + g + (x | site)", {}, 2),
    "gamma": ("amount ~ x + g", {"family": "gamma", "link": "log"}, -1),
    "beta": ("share ~ x + g", {"family": "beta", "link": "probit"}, 1),
    "student_t": ("wild ~ x + g", {"family": "student_t"}, 2),
    "negative_binomial": ("count ~ x + g + offset(log(w))", {"family": "negative_binomial"}, 1),
    "poisson zero": (
        "sparse ~ x + g + (1 | site)",
        {"family": "poisson", "dispersion": None, "zero": "~ x + (1 | hour)"},
        1,
    ),
    "all three": ("sparse ~ x + g", {"family": "negative_binomial", "dispersion": "~ h", "zero": "~ x"}, 1),
}


@pytest.mark.parametrize("name", TMB)
def test_dispersion_and_zeros_are_glmmtmbs(r, d, name):
    want, (formula, arguments, factor) = r("several")[name], TMB[name]
    fit = gl.glm(formula, d, **{"dispersion": "~ w + h"} | arguments)
    assert_allclose(fit.params, [*want["mean"], *np.multiply(want["dispersion"], factor), *want["zero"]], atol=2e-3)
    assert_allclose([fit.llf, fit.aic], [want["llf"], want["aic"]], atol=2e-3)
    # With random effects, glmmTMB's errors allow for those of the variances too.
    assert_allclose(fit.bse[:4], want["se"], rtol=0.05 if "|" in formula else 1e-3)
    band = fit.predict_interval(d[:6])
    assert_allclose(band["fit"], want["band"]["fit"], rtol=2e-3, atol=1e-3)
    assert_allclose(band["se"], want["band"]["se.fit"], rtol=0.15 if "|" in formula else 1e-3)


def test_effects_and_robust_errors_beside_excess_zeros(r, d):
    want, fit = r("several")["zero effects"], gl.glm("sparse ~ x + g", d, family="poisson", zero="~ x")
    assert_allclose(fit.means("g")[["estimate", "se"]], pd.DataFrame(want["means"]), rtol=1e-4)
    assert_allclose(fit.residuals("pearson")[:6], want["pearson"], rtol=1e-4)
    assert_allclose(fit.robust("HC0").bse, want["robust"], rtol=1e-4)
    assert_allclose(fit.robust("HC0", cluster=d.site).bse, want["clustered"], rtol=1e-4)
    assert_allclose(fit.robust("HC3", cluster=np.arange(len(d))).bse, fit.robust("HC3").bse, rtol=1e-7)


def test_smooth_location_and_scale_are_mgcvs(r, d):
    want, fit = r("several")["smooths"], gl.gam("y ~ s(x, k=8) + g", d, dispersion="~ s(w, k=6)")
    smooths = fit.summary().smooths
    assert list(smooths.index) == ["s(x, k=8)", "dispersion:s(w, k=6)"]
    assert_allclose(smooths["edf"], want["edf"], atol=0.01)
    assert_allclose(smooths["statistic"], want["chi"], rtol=0.03)
    errors = [fit.predict_interval(d[:6], scale="link", part=part).se for part in (None, "dispersion")]
    assert_allclose(np.transpose(errors) / [1, 2], want["se"], rtol=0.01)
