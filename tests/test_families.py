"""One suite over every family and link."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import gamlite as gl
from gamlite.families import FAMILIES
from gamlite.families.base import Conditional
from gamlite.families.centiles import quantile

# Those of several linear predictors are in test_several_predictors.py, and Cox's is in test_cox.py.
KINDS = [kind for kind in FAMILIES.values() if kind.has_density and not kind.has_levels]
OWN_ARGUMENTS = {gl.NegativeBinomial: {"theta": 3.0}, FAMILIES["student_t"]: {"df": 4.0, "scale": 0.2}}
EVERY = {f"{k.name}-{link}": k(link=link, **OWN_ARGUMENTS.get(k, {})) for k in KINDS for link in k.links}
every = pytest.mark.parametrize("family", EVERY.values(), ids=EVERY)

Y = np.array([0.1, 0.5, 0.9, 0.25])
MU = np.array([0.3, 0.2, 0.7, 0.6])
WEIGHTS = np.array([10.0, 2, 10, 4])


def slope_of(function, x, step=1e-6):
    return (function(x + step) - function(x - step)) / (2 * step)


@every
def test_link_inverts_its_mean(family):
    link = family.functions
    eta = link.link(MU)
    assert_allclose(family.mean(eta), MU, rtol=1e-13)
    assert_allclose(link.one_minus_mu(eta, MU), 1 - MU, rtol=1e-13)
    assert_allclose(link.mu_eta(eta, MU), slope_of(link.mean, eta), rtol=1e-7)


@every
def test_derivatives_are_finite_differences(family):
    eta = family.functions.link(MU)

    def part(name, observed=True, y=Y):
        return lambda at: getattr(family.working(y, at, WEIGHTS, observed, slope=True), name)

    assert_allclose(part("score")(eta), -slope_of(part("deviance"), eta) / 2, rtol=1e-6)
    assert_allclose(part("weight")(eta), -slope_of(part("score"), eta), rtol=1e-6, atol=1e-7)
    if family.is_fitted_by_mean:
        assert_allclose(part("weight", observed=False)(eta), part("weight", y=MU)(eta), rtol=1e-12)
    else:

        def weighted(y):
            y = np.full(len(MU), y)
            return part("weight", y=y)(eta) * np.exp(family.log_density(y, MU, 1.0, 1.0))

        assert_allclose(part("weight", observed=False)(eta), integrate.quad_vec(weighted, *family.range)[0], rtol=1e-7)
    for observed in (True, False):
        expected = slope_of(part("weight", observed), eta)
        assert_allclose(part("weight_slope", observed)(eta), expected, rtol=1e-6, atol=1e-6)


@every
def test_deviance_is_twice_the_shortfall_in_likelihood(family):
    y = np.array([1.0, 4, 2, 7]) if family.support == "zero or more" else Y
    # A share is likeliest at a mean a little nearer to a half.
    best = family.first_mean(y, WEIGHTS, 0.5) if family.name == "beta" else y
    shortfall = family.log_density(y, best, WEIGHTS, 1.0) - family.log_density(y, MU, WEIGHTS, 1.0)
    expected = np.nan if family.name.startswith("quasi") else WEIGHTS * family.unit_deviance(y, MU) / 2
    assert_allclose(shortfall, expected, rtol=1e-10)


@every
def test_extreme_predictors_are_usable_or_plainly_not(family):
    """The loop halves a step whose deviance is not finite, so a finite one must come with finite derivatives."""
    eta = np.array([-1e8, -800, -100, -40, -1e-9, 0, 1e-9, 7, 40, 100, 800, 1e8])
    for y in filter(lambda value: family.allows(np.array([value]))[0], (0.0, 0.4, 1.0)):
        with np.errstate(all="ignore"):
            deviance, score, weight, _ = family.working(np.full(len(eta), y), eta, None)
        usable = deviance < 1e100
        assert usable.any() and (deviance[usable] >= 0).all()
        assert np.isfinite(score[usable]).all() and (weight[usable] >= 0).all()


@pytest.mark.parametrize("link, eta, log_tail", [("logit", 300, -300), ("probit", 30, stats.norm.logsf(30))])
def test_binomial_tails_keep_their_digits(link, eta, log_tail):
    rows = EVERY[f"binomial-{link}"].working(np.array([0.0, 1]), np.array([eta, -eta], float), None)
    assert_allclose(rows.deviance, -2 * log_tail, rtol=1e-12)


@pytest.mark.parametrize(
    "family, value",
    [(family, -1) for family in ("binomial", "quasibinomial", "poisson", "quasipoisson", "negative_binomial")]
    + [("binomial", 2), ("tweedie", -1), ("gamma", 0), ("inverse_gaussian", 0), (gl.Tweedie(1.3), -1)],
)
def test_response_out_of_range_is_named(family, value):
    with pytest.raises(gl.DataError, match=f"cost holds {value}, but the"):
        gl.glm("cost ~ 1", {"cost": [1, 1, value]}, family=family)


def test_fractional_counts_are_pointed_out_but_fractional_repeats_are_not(sim):
    with pytest.warns(gl.GamliteWarning, match="whole number"):
        gl.glm("amount ~ x", sim, family="poisson")
    plain = gl.glm("cbind(successes, trials - successes) ~ x", sim, family="binomial")
    (note,) = plain.update(". ~ .", sim, weights="w").summary().notes
    assert "overdispersed" in note


@pytest.mark.parametrize(
    "name, mu, weight, dispersion, law",
    [
        ("binomial-logit", 0.3, 12, 1, stats.binom(12, 0.3)),
        ("binomial-logit", 0.99, 1, 1, stats.binom(1, 0.99)),
        ("poisson-log", 0.05, 1, 1, stats.poisson(0.05)),
        ("poisson-log", 4e4, 3, 1, stats.poisson(12e4)),
        ("quasipoisson-log", 6, 1, 3, stats.nbinom(3, 1 / 3)),
        ("negative_binomial-log", 7, 1, 1, stats.nbinom(3, 0.3)),
        ("gamma-log", 5, 2, 0.5, stats.gamma(4, scale=2.5)),
        ("inverse_gaussian-log", 5, 1, 0.1, stats.invgauss(0.5, scale=10)),
        ("beta-logit", 0.3, 1, 1, stats.beta(3, 7)),
        ("student_t-identity", -2, 1, 1, stats.t(4, -2, 0.2)),
        ("quasibinomial-logit", 0.25, 1, 0.2, stats.beta(1, 3)),
    ],
)
def test_distributions_and_quantiles_are_scipys(name, mu, weight, dispersion, law):
    """`law` is that of the response times its weight."""
    given = [np.array([value], float) for value in (mu, weight, dispersion)]
    for probability in (0.001, 0.025, 0.5, 0.975):
        total = law.ppf(probability)
        with np.errstate(all="ignore"):
            assert_allclose(EVERY[name].distribution(total / given[1], *given), law.cdf(total), rtol=1e-8)
            assert_allclose(
                quantile(Conditional(EVERY[name], given[0], given[2]), probability, given[1]), total / weight, rtol=1e-7
            )


def test_tweedie_density_is_mgcvs(r):
    for y, mu, power, dispersion, expected in r("linear")["tweedie"]:
        found = gl.Tweedie(power).log_density(np.array([y], float), np.array([mu], float), np.ones(1), dispersion)
        assert_allclose(found, expected, rtol=1e-9, atol=1e-8)


@pytest.mark.parametrize("power", [1.1, 1.5, 1.9])
@pytest.mark.parametrize("dispersion", [2.0, 0.01, 1e-6, 1e-8])
def test_tweedie_distribution_integrates_its_density(power, dispersion):
    family, one = gl.Tweedie(power), np.ones(1)
    ends = 1 + np.array([-0.5, 1]) * dispersion**0.5
    mass = integrate.quad(lambda y: np.exp(family.log_density(y * one, one, one, dispersion))[0], *ends)[0]
    assert_allclose(np.diff(family.distribution(ends, np.ones(2), np.ones(2), np.full(2, dispersion))), mass, rtol=1e-5)


# Each draws responses of a given mean and prior weight.
DRAWS = {
    "gaussian": lambda rng, mu, w: rng.normal(mu, w**-0.5),
    "gamma": lambda rng, mu, w: rng.gamma(3 * w, mu / (3 * w)),
    "inverse_gaussian": lambda rng, mu, w: rng.wald(mu, 200 * w),
    "binomial": lambda rng, mu, w: rng.binomial(40 * w, mu / 100) / (40 * w),
    "poisson": lambda rng, mu, w: rng.poisson(mu),
    "quasipoisson": lambda rng, mu, w: rng.negative_binomial(mu / 2, 1 / 3),
    "negative_binomial": lambda rng, mu, w: rng.negative_binomial(4, 4 / (4 + mu)),
    gl.Tweedie(1.5): lambda rng, mu, w: rng.gamma(rng.poisson(2 * w * mu**0.5), mu**0.5 / (2 * w)),
}


@pytest.mark.parametrize("family", DRAWS, ids=str)
def test_prediction_intervals_cover(rng, family):
    covered = []
    for _ in range(40):
        x, w = rng.uniform(size=160), rng.integers(1, 2 if "poisson" in str(family) or "neg" in str(family) else 4, 160)
        frame = pd.DataFrame(
            {"x": x, "y": DRAWS[family](rng, np.exp(3 + x), w), "w": w * (40 if family == "binomial" else 1)}
        )
        fit, new = gl.glm("y ~ x", frame[:60], family=family, link="log", weights="w"), frame[60:]
        band = fit.predict_interval(new, kind="prediction", level=0.9, weights="w")
        covered += list(new.y.between(band.lower, band.upper))
    # Whole counts can only cover more than was asked.
    assert 0.88 < np.mean(covered) < (0.94 if fit.family.is_discrete else 0.92)
