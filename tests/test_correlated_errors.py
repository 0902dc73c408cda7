"""Clustered and Newey-West errors."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gamlite as gl
from gamlite.terms import absorbed, elimination


@pytest.mark.parametrize("kind", ["HC0", "HC1", "HC2", "HC3"])
def test_clustered_errors_are_those_of_sandwich(r, sim, kind):
    want, fit = r("effects"), gl.lm("y ~ x + g", sim)
    assert_allclose(fit.robust(kind, cluster=sim.site).bse, want["clustered"][kind], 1e-8)
    assert_allclose(fit.robust(kind, cluster=[sim.site, sim.hour.to_numpy()]).bse, want["two_way"][kind], 1e-8)


def test_other_families_are_those_of_sandwich(r, sim):
    counts = gl.glm("count ~ g * h + x + offset(log(trials))", sim, family="poisson")
    assert_allclose(counts.robust("HC0", cluster=sim.site).bse, r("effects")["clustered_counts"], 1e-6)
    logistic = gl.glm("hit ~ g * x + h + ns(z, df=2)", sim, family="binomial")
    assert_allclose(logistic.robust(lags=5).bse, r("effects")["newey_west"], 1e-6)


def test_weighted_hc3_is_the_jackknife(sim):
    fit = gl.lm("y ~ x + I(x^2) + g", sim, weights="w")
    changes = np.array(
        [fit.update(". ~ .", sim[sim.trials != left]).params - fit.params for left in sim.trials.unique()]
    )
    assert_allclose(fit.robust(cluster=sim.trials).cov_params(), changes.T @ changes, 1e-6)


def test_every_source_gives_the_same_errors(sim, tmp_path):
    d = sim.assign(x=sim.x.mask(sim.index % 17 == 0))
    d.to_parquet(tmp_path / "d.parquet", row_group_size=64)
    want = gl.lm("y ~ x + g", d, weights="w")
    for source in (tmp_path / "d.parquet", dd.from_pandas(d, npartitions=90)):
        fit = gl.lm("y ~ x + g", source, weights="w")
        clustered = want.robust("HC1", cluster=[d.site.sample(frac=1, random_state=0), d.hour])
        assert_allclose(fit.robust("HC1", cluster=["site", "hour"]).bse, clustered.bse)
        assert_allclose(fit.robust(lags=7).bse, want.robust(lags=7).bse)


@pytest.mark.parametrize(
    "arguments", [{"kind": "HC1"}, {"kind": "HC1", "cluster": "g"}, {"cluster": "site"}, {"lags": 2}]
)
def test_elimination_changes_no_error(sim, monkeypatch, tmp_path, arguments):
    def robust(least):
        monkeypatch.setattr(elimination, "_LEAST_ELIMINATED", least)
        return gl.gam("y ~ g + s(x, k=5) + s(site, bs='re')", sim).robust(**arguments)

    dense, eliminated = robust(10**6), robust(2)
    eliminated.save(tmp_path / "fit.gamlite")
    for fit in (eliminated, gl.load(tmp_path / "fit.gamlite")):
        assert_allclose(fit.bse, dense.bse, 1e-4)
        assert_allclose(fit.cov_params(), dense.cov_params(), 1e-3, 1e-6)
        assert_allclose(fit.predict_interval(sim.head()), dense.predict_interval(sim.head()), 1e-3)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_absorbing_a_factor_changes_no_answer(sim, monkeypatch, family):
    def answers(least):
        monkeypatch.setattr(absorbed, "LEAST_ABSORBED", least)
        fit = gl.glm("count ~ x + g + site", sim, family=family)
        clustered = fit.robust("HC1", cluster=sim.hour)
        effects = [
            clustered.means("g"),
            fit.means("site", over="rows"),
            fit.slopes("x"),
            fit.estimate("x / `site[T.s16]`"),
        ]
        return [*effects, clustered.bse, fit.robust(lags=3).bse, fit.anova(kind="II"), fit.anova(kind="wald")]

    for got, want in zip(answers(10), answers(10**6), strict=True):
        assert_allclose(got, want, 1e-5)


def test_clusters_of_one_row_give_whites_errors_beside_random_slopes(sim):
    fit = gl.lm("y ~ x + (1 + u | site) + (1 | hour)", sim.assign(y=sim.y + sim.u * (sim.site < "s20")))
    want = fit.robust("HC0").cov_params()
    assert_allclose(fit.robust(lags=0).cov_params(), want, 1e-7)
    assert_allclose(fit.robust("HC0", cluster=np.arange(400)).cov_params(), want, 5e-3)


def test_clusters_reach_every_band_and_outlast_an_update(sim):
    fit = gl.glm("hit ~ x + u", sim, family="binomial").robust("HC1", cluster=sim.hour)
    band = fit.predict_interval({"x": [0], "u": [0]}, scale="link")
    assert_allclose(band[["lower", "upper"]], fit.conf_int().iloc[:1])
    assert "24 clusters" in str(fit.summary()) and "t value" in str(fit.summary())
    assert_allclose(
        fit.update(". ~ x").bse, gl.glm("hit ~ x", sim, family="binomial").robust("HC1", cluster=sim.hour).bse
    )


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"cluster": np.ones(400)}, "single cluster"),
        ({"cluster": "site"}, r"cluster=data\['site'\]"),
        ({"cluster": np.arange(7)}, "400 rows"),
        ({"cluster": pd.Series([1, 2, None, 4] * 100)}, "missing in 100 fitted rows"),
        ({"cluster": pd.Series([1, 2])}, "no entry for row 2"),
        ({"cluster": ["g", "x", "y"]}, "one or two"),
        ({"cluster": "g", "lags": 1}, "not both"),
        ({"lags": 1.5}, "whole number"),
        ({"lags": 400}, "fewer than"),
    ],
)
def test_mistakes_are_named(sim, arguments, complaint):
    with pytest.raises(ValueError, match=complaint):
        gl.lm("y ~ x + g", sim).robust(**arguments)


def test_clusters_for_each_row_of_the_data_lose_the_rows_that_the_fit_dropped():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=60), "y": rng.normal(size=60), "site": np.arange(60) // 5})
    data.loc[[3, 20], "x"] = np.nan
    fit = gl.lm("y ~ x", data, subset="site != 2")
    assert_allclose(fit.robust(cluster=data.site.to_numpy()).bse, fit.robust(cluster=data.site).bse)


@pytest.mark.parametrize("kind", ["HC2", "HC3"])
@pytest.mark.parametrize("most_rows", [3, 40])
def test_small_and_large_clusters_follow_the_definition(kind, most_rows):
    rng = np.random.default_rng(1)
    site = rng.permutation(np.arange(30).repeat(rng.integers(1, most_rows + 1, 30)))
    data = pd.DataFrame(rng.normal(size=(len(site), 6)), columns=list("abcdey"))
    fit = gl.lm("y ~ .", data)
    x, residuals = fit.model_matrix().to_numpy(), fit.residuals().to_numpy()
    pulls, bread = [], np.linalg.inv(x.T @ x)
    for own in site == np.arange(30)[:, None]:
        slacks, axes = np.linalg.eigh(np.eye(own.sum()) - x[own] @ bread @ x[own].T)
        pulls.append(bread @ x[own].T @ axes @ (residuals[own] @ axes / slacks ** (1 if kind == "HC3" else 0.5)))
    assert_allclose(fit.robust(kind, cluster=site).bse, np.linalg.norm(pulls, axis=0))
