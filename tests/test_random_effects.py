"""Random effects against the analysis of variance, which is exact for balanced Gaussian designs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gamlite as gl


def trial(rng, sd=1.0, groups=12):
    """Groups of six rows. `arm` differs between groups, and `visit` within them."""
    index = np.repeat(np.arange(groups), 6)
    y = (sd * rng.normal(size=groups))[index] + rng.normal(size=len(index))
    arm, visit = np.array([*"abc"])[index % 3], np.tile([*"uv"], 3 * groups)
    return pd.DataFrame({"y": y, "unit": pd.Categorical(index), "arm": arm, "visit": visit})


@pytest.mark.parametrize("groups", [12, 60])
def test_fixed_terms_are_tested_in_their_own_strata(rng, groups):
    rows = trial(rng, groups=groups)
    fit = gl.gam("y ~ arm + visit + s(unit, bs='re')", rows)
    means = rows.groupby(["unit", "arm"], observed=True)["y"].mean().reset_index()
    between, within = gl.lm("y ~ arm", means), gl.lm("y ~ unit + visit", rows)
    exact = pd.DataFrame([between.anova().loc["arm"], within.anova().loc["visit"]])[
        ["df_resid", "df", "statistic", "pvalue"]
    ]
    compared = [gl.anova(fit.update(f". ~ . - {term}"), fit).iloc[1].rename(term) for term in exact.index]
    for table in (fit.anova(), fit.anova(kind="drop"), pd.DataFrame(compared)):
        assert_allclose(table.loc[exact.index, exact.columns], exact, rtol=2e-3)
    assert_allclose(fit.pvalues[1:4], [*between.pvalues[1:], within.pvalues.iloc[-1]], rtol=2e-3)
    assert_allclose(fit.conf_int()[1:3], between.conf_int()[1:], rtol=2e-3)


def test_an_outer_effect_is_found_beside_a_nested_one(rng):
    school, room = np.arange(480) // 24, np.arange(480) // 6
    y = rng.normal(0, 1.5, 20)[school] + rng.normal(size=80)[room] + rng.normal(size=480)
    fit = gl.gam("y ~ s(factor(school), bs='re') + s(factor(room), bs='re')", {"school": school, "room": room, "y": y})
    assert fit.anova(kind="drop")["pvalue"].max() < 1e-4
    assert gl.anova(fit.update(". ~ s(factor(room), bs='re')"), fit)["pvalue"].iloc[1] < 1e-4


@pytest.mark.parametrize("groups", [12, 60])
@pytest.mark.parametrize("sd", [3, 1e3, 1e5])
def test_groups_may_lie_far_apart(rng, sd, groups):
    rows = trial(rng, sd, groups)
    fit, by_unit = gl.gam("y ~ s(unit, bs='re')", rows), rows.groupby("unit", observed=True)["y"]
    assert_allclose([fit.bse.iloc[0], fit.dispersion], [by_unit.mean().sem(), by_unit.var().mean()], rtol=1e-3)


def test_a_variance_beyond_floating_point_is_reported(rng):
    with pytest.warns(gl.GamliteWarning, match="cannot resolve"):
        assert not gl.gam("y ~ s(unit, bs='re')", trial(rng, 1e9)).converged


@pytest.mark.parametrize("slope", [1e4, 1e8])
def test_selection_beside_a_strong_line(sim, slope):
    weak, strong = (
        gl.gam("y ~ s(x, k=10) + s(u, k=8)", sim.assign(y=sim.y + b * sim.u), select=True) for b in (10, slope)
    )
    assert_allclose([strong.edf.iloc[1], strong.dispersion], [weak.edf.iloc[1], weak.dispersion], rtol=0.01)


def test_each_level_of_by_has_its_own_variance(rng):
    rows = trial(rng, np.tile([1, 8, 3], 20), 60)
    fit = gl.gam("y ~ 0 + arm + s(unit, bs='re', by=arm)", rows)
    means = rows.groupby(["arm", "unit"], observed=True)["y"].mean()
    assert_allclose(fit.bse[:3], means.groupby("arm").sem(), rtol=1e-3)
    assert list(fit.summary().smooths["pvalue"] < 0.01) == [True] * 3


def test_one_gaussian_row_for_each_level_is_refused(rng):
    rows = {"y": rng.poisson(rng.gamma(2, 3, 50)), "unit": pd.Categorical(range(50))}
    with pytest.raises(gl.DataError, match="only one row"):
        gl.gam("y ~ s(unit, bs='re')", rows, weights=np.full(50, 2))
    assert gl.gam("y ~ s(unit, bs='re')", rows, family="poisson").converged
    assert gl.gam("y ~ s(unit, bs='re')", rows, weights=rng.lognormal(size=50)).converged


@pytest.mark.filterwarnings("ignore:.*never met")
def test_a_new_group_has_the_variance_of_its_intercept_and_slope(rng):
    rows = trial(rng, 3, 60).assign(x=rng.normal(size=360))
    rows["y"] += rows.x * np.repeat(rng.normal(size=60), 6)
    fit = gl.gam("y ~ x + s(unit, bs='re') + s(x, unit, bs='re')", rows)
    row = fit.predict_interval({"unit": ["new"], "x": 4}, kind="prediction").iloc[0]
    variance = row.se**2 + fit.dispersion * (1 + 1 / fit.lam.iloc[0] + 16 / fit.lam.iloc[1])
    assert_allclose(row.upper - row.fit, stats.t.ppf(0.975, fit.df_resid) * np.sqrt(variance))


@pytest.mark.filterwarnings("ignore:.*never met")
@pytest.mark.parametrize(("family", "draw"), [("poisson", "poisson"), ("gamma", "exponential")])
def test_a_new_group_is_covered_in_other_families(rng, family, draw):
    def responses(groups, rows):
        return getattr(rng, draw)(np.repeat(rng.lognormal(4, 1, groups), rows))

    rows = {"unit": pd.Categorical(np.arange(2000) // 5), "y": responses(400, 5)}
    fit = gl.gam("y ~ s(unit, bs='re')", rows, family=family, link="log")
    row, new = fit.predict_interval({"unit": ["new"]}, kind="prediction", level=0.9).iloc[0], responses(20_000, 1)
    assert_allclose([np.mean(new < row.lower), np.mean(new > row.upper)], 0.05, atol=0.02)
