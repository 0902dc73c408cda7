"""Cox models: R's numbers, the derivatives of the partial likelihood, and each other feature beside them."""

import numpy as np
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


@pytest.mark.parametrize(
    ("case", "right"), [("smooth", "h + s(x, k=8) + s(z, k=6)"), ("frailty", "h + x + s(site, bs='re')")]
)
def test_smooths_and_frailties_are_mgcvs(case, right, d, r):
    fit, want = cox(f"Surv(time, event) ~ {right}", d), r("survival")[case]
    assert_allclose((eta := fit.predict(scale="link"))[ROWS] - eta.mean(), want["eta"], atol=2e-3)
    assert_allclose([fit.edf.sum(), fit.bse.iloc[0]], [want["edf"], want["se"]], rtol=3e-3)
