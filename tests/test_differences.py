"""The deliberate differences from R that docs/coming-from-r.md lists, where no other test pins them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gamlite as gl


def test_knots_come_from_the_fitted_rows(sim):
    holed = sim.assign(y=sim.y.mask(sim.x > 0.7))
    fit, complete = (gl.lm("y ~ ns(x, df=4)", data) for data in (holed, holed.dropna(subset="y")))
    assert_allclose(fit.params, complete.params)
    assert_allclose(fit.model_matrix().iloc[:, 1:], gl.ns(holed.dropna(subset="y").x, df=4), atol=1e-12)


def test_summaries_are_frozen(sim):
    matrix = gl.lm("y ~ I(x - mean(x))", sim).model_matrix({"x": [5.0, 7.0]})
    assert_allclose(matrix.iloc[:, 1], np.array([5, 7]) - sim.x.mean())


def test_levels_sort_by_code_point(sim):
    fit = gl.lm("y ~ 0 + g", sim.assign(g=np.resize(["apple", "Pear", "fig"], len(sim))))
    assert list(fit.params.index) == ["g[Pear]", "g[apple]", "g[fig]"]


def test_ordered_factors_get_treatment_coding(sim):
    levels = ["low", "middle", "high"]
    data = sim.assign(g=pd.Categorical(np.resize(levels, len(sim)), levels, ordered=True))
    means = data.groupby("g", observed=True).y.mean().to_numpy()
    assert_allclose(gl.lm("y ~ g", data).params, [means[0], *(means[1:] - means[0])])
    assert_allclose(gl.lm("y ~ C(g, Poly)", data).params.iloc[1], (means[2] - means[0]) / np.sqrt(2))


def test_numbers_as_text_are_refused(sim):
    data = sim.assign(k=np.resize([*"123456789", "?"], len(sim)))
    with pytest.raises(gl.DataError, match="numbers as text"):
        gl.lm("y ~ k", data)
    with pytest.warns(gl.GamliteWarning, match="missing value"):
        assert len(gl.lm("y ~ factor(k)", data).params) == 10


def test_a_transform_never_drops_rows(sim):
    for term in ("log(x - 0.5)", "cut(x, c(0, 0.5))"):
        with pytest.raises(gl.DataError):
            gl.lm(f"y ~ {term}", sim)


def test_confidence_intervals_are_walds(sim):
    fit = gl.glm("hit ~ x", sim, family="binomial")
    assert_allclose(fit.conf_int()["upper"], fit.params + stats.norm.ppf(0.975) * fit.bse)


def test_predictions_and_resid_are_on_the_response_scale(sim):
    fit = gl.glm("count ~ x", sim, family="poisson")
    assert_allclose(fit.predict(sim), np.exp(fit.predict(sim, scale="link")))
    assert_allclose(fit.resid, sim["count"] - fit.predict(sim))


def test_anova_refuses_what_is_not_nested(sim):
    for other in (gl.lm("y ~ z + u", sim), gl.lm("y ~ x + z", sim.assign(y=sim.y**2))):
        with pytest.raises(gl.DataError, match=r"not nested|different responses"):
            gl.anova(gl.lm("y ~ x", sim), other)


def test_anova_of_a_smooth_has_at_least_one_df(rng):
    x = np.linspace(0, 1, 200)
    noise = np.resize([0.1, -0.1], 200) + rng.normal(0, 0.01, 200)
    line, curve = (gl.gam(formula, {"x": x, "y": x + noise}) for formula in ("y ~ x", "y ~ s(x)"))
    assert curve.edf["s(x)"] < 1.1
    row = gl.anova(line, curve).iloc[1]
    assert row["df"] == 1
    assert row["pvalue"] > 0.5


def test_smoothness_is_by_reml(sim):
    default, reml, gcv = (
        gl.gam("y ~ s(x, k=10)", sim, **given).lam for given in ({}, {"criterion": "REML"}, {"criterion": "GCV"})
    )
    assert default.equals(reml)
    assert not np.allclose(default, gcv)


def test_a_tensors_lam_is_in_the_units_of_its_variables(sim):
    plain, stretched = (gl.gam("y ~ te(x, z, k=4)", data).lam for data in (sim, sim.assign(x=10 * sim.x)))
    assert_allclose(stretched / plain, [1000, 1], rtol=1e-3)


def test_an_unseen_random_level_gets_the_population_mean(sim):
    fit = gl.gam("y ~ s(site, bs='re')", sim)
    with pytest.warns(gl.GamliteWarning, match="elsewhere"):
        assert fit.predict({"site": ["elsewhere"]}).item() == pytest.approx(fit.params["Intercept"])


def standardised(sim):
    x = sim[["x", "z", "u"]]
    return (x - x.mean()) / x.std(ddof=0)


@pytest.mark.parametrize("unpenalized", [[], ["z"]])
def test_lam_is_that_of_the_equation(sim, unpenalized):
    x, y = standardised(sim), 100 * sim.y
    path = gl.ridge("y ~ .", x.assign(y=y), lam=0.5, unpenalized=unpenalized, cv=None)
    penalty = np.diag(0.5 * ~x.columns.isin(unpenalized))
    assert_allclose(path.coefs.iloc[0, 1:], np.linalg.solve(x.T @ x / len(x) + penalty, x.T @ y / len(x)))


def test_held_out_probabilities_are_not_clipped(rng):
    x = rng.normal(size=200)
    data = pd.DataFrame({"x": x, "y": rng.logistic(size=200) < 2 * x})
    data.loc[0] = 12.0, False
    folds = np.arange(200) % 2
    deviance = 0
    for fold in (0, 1):
        test = data[folds == fold]
        fit = gl.lasso("y ~ x", data[folds != fold], family="binomial", lam=0.001, cv=None).at(0.001)
        losses = 2 * np.logaddexp(0, np.where(test.y, -1, 1) * fit.predict(test, scale="link"))
        assert (losses.max() > -2 * np.log(1e-5)) == (fold == 0)
        deviance += losses.sum()
    path = gl.lasso("y ~ x", data, family="binomial", lam=0.001, cv=folds)
    assert path.table["cv_error"].item() == pytest.approx(deviance / 200, rel=1e-4)


def test_subsets_keep_factors_whole(wage):
    by_term, by_column = (
        gl.best_subset("wage ~ age + education", wage, unit=unit, cv=None) for unit in ("term", "column")
    )
    assert list(by_term.table["df"]) == [1, 5, 6]
    assert list(by_column.table["df"]) == [1, 2, 3, 4, 5, 6]
    assert gl.best_subset("wage ~ age + education", wage, cv=None).table.equals(by_term.table)


def test_pcr_standardises(sim):
    plain, stretched = (gl.pcr("y ~ x + z + u", data, cv=None) for data in (sim, sim.assign(x=1000 * sim.x)))
    assert_allclose(plain.table["deviance"], stretched.table["deviance"])


def test_the_scale_of_tweedie_weights_changes_no_fit(sim):
    one, ten = (gl.gam("claim ~ s(x, k=10)", sim, family=gl.Tweedie(1.5), weights=k * sim.w) for k in (1, 10))
    assert_allclose(one.edf, ten.edf, rtol=1e-4)


def test_a_reference_is_a_level_and_not_a_place():
    fit = gl.lm("y ~ relevel(factor(g), ref=2)", {"g": [0, 1, 2] * 2, "y": [0, 10, 20, 2, 12, 22]})
    assert fit.params["Intercept"] == pytest.approx(21)
