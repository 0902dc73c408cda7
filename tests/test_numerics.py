"""Rank, conditioning, degenerate fits, separation and threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

import gamlite as gl

MODELS = [
    ("y", "gaussian", None),
    ("amount", "gaussian", "log"),
    ("amount", "gamma", None),
    ("amount", "inverse_gaussian", None),
    ("count", "quasipoisson", None),
    ("claim", gl.Tweedie(1.5), None),
]
ignore_warnings = pytest.mark.filterwarnings("ignore::gamlite.GamliteWarning")


def use_everything(fit):
    assert "Formula" in str(fit.summary()) and "Formula" in fit.summary()._repr_html_()
    assert len(fit.anova()) >= len(fit.anova(kind="drop")) >= 1
    for table in (fit.predict_interval(), fit.predict_interval(kind="prediction"), fit.predict_terms(), fit.hatvalues):
        assert len(table) == fit.nobs


@pytest.mark.parametrize("response, family, link", MODELS)
def test_units_change_no_test(sim, response, family, link):
    def tests(frame):
        fit = gl.glm(f"{response} ~ x * g + u", frame, family=family, link=link, weights="w")
        return [*fit.tvalues[1:], *fit.anova().statistic[1:], fit.rsquared]

    changes = [{name: sim[name] * factor} for name in ("x", response, "w") for factor in (1e-40, 1e-7, 1e40)]
    for change in [*changes, {"u": sim.u + 1e8}]:
        assert_allclose(tests(sim.assign(**change)), tests(sim), rtol=1e-5)


def test_a_shift_of_the_response_or_a_scale_of_trials_changes_nothing(sim):
    assert_allclose(gl.lm("I(y + 1e9) ~ x + g", sim).tvalues[1:], gl.lm("y ~ x + g", sim).tvalues[1:], rtol=1e-5)
    heavy, light = (gl.glm("hit ~ x", sim, family="quasibinomial", weights=sim.w * size) for size in (1e30, 1))
    assert_allclose(heavy.tvalues, light.tvalues, rtol=1e-6)


@pytest.mark.parametrize("factor, word", [(1e-200, "small"), (1e-160, "small"), (1e200, "large")])
@pytest.mark.parametrize("name", ["x", "amount"])
@pytest.mark.parametrize("family", ["gaussian", "quasipoisson"])
def test_values_beyond_floating_point_are_refused(sim, family, name, factor, word):
    with pytest.raises(gl.DataError, match=f"values of {name} .*too {word}"):
        gl.glm("amount ~ x", sim.assign(**{name: sim[name] * factor}), family=family)


@pytest.mark.parametrize("link", ["inverse", "log", "identity"])
def test_means_of_very_different_sizes(sim, link):
    sim["amount"] *= sim.g.map({"a": 1e-3, "b": 1, "c": 1e3})
    fit = gl.glm("amount ~ g", sim, family="gamma", link=link)
    assert_allclose(fit.fittedvalues, sim.groupby("g").amount.transform("mean"), rtol=1e-6)


def test_raw_powers_fit_as_orthogonal_ones(wage):
    raw, orthogonal = (gl.lm(f"wage ~ poly(age + 100, 6, raw={raw})", wage) for raw in (True, False))
    assert_allclose(raw.predict_interval(), orthogonal.predict_interval(), rtol=1e-6)
    assert_allclose(raw.anova(), orthogonal.anova(), rtol=1e-6)


@ignore_warnings
@given(st.integers(2, 30), st.integers(1, 6), st.integers(1, 90), st.integers(0, 99))
def test_rank_and_fit_of_dependent_columns_in_any_units(n, rank, columns, seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(n, rank)) @ rng.integers(-2, 3, (rank, columns)), rng.normal(size=n)
    fit = gl.lm("y ~ .", pd.DataFrame(x * 10.0 ** rng.integers(-9, 9, columns)).add_prefix("x").assign(y=y))
    matrix = np.column_stack([np.ones(n), x])
    coefficients, _, expected, _ = np.linalg.lstsq(matrix, y, rcond=1e-11)
    assert fit.params.notna().sum() == expected == n - fit.df_resid
    assert_allclose(fit.fittedvalues, matrix @ coefficients, atol=1e-7)


@pytest.mark.parametrize(
    "right, reason",
    [
        ("x + z + u + I(x - z)", r"I\(x - z\) \(determined by x, z\)"),
        ("x + I(0 * x + 0.1)", r"\(constant\)"),
        ("x + I(x > 2)", r"\(zero in every row\)"),
    ],
)
def test_aliased_columns_are_explained(sim, right, reason):
    with pytest.warns(gl.GamliteWarning, match=reason):
        assert np.isnan(gl.lm(f"y ~ {right}", sim).params.iloc[-1])


def test_an_empty_cell_is_not_predicted_in_silence(sim):
    is_empty = (sim.g == "c") & (sim.h == "yes")
    with pytest.warns(gl.GamliteWarning, match=r"g\[T.c\]:h\[T.yes\]"):
        fit = gl.lm("y ~ g * h", sim[~is_empty])
    assert_allclose(fit.fittedvalues, sim[~is_empty].groupby(["g", "h"]).y.transform("mean"))
    with pytest.warns(gl.GamliteWarning, match="empty cell"):
        fit.predict(sim[is_empty])


@ignore_warnings
@pytest.mark.parametrize("family", ["gaussian", "gamma"])
@pytest.mark.parametrize("rows", [1, 2, 3])
def test_no_residual_df_gives_no_tests(sim, rows, family):
    fit = gl.glm("amount ~ x + z", sim[:rows], family=family)
    assert_allclose(fit.fittedvalues, sim.amount[:rows])
    assert fit.aic == -np.inf
    assert fit.df_resid == 0 and fit.pvalues.isna().all() and fit.anova(kind="drop").pvalue.isna().all()
    use_everything(fit)


@pytest.mark.parametrize("family", ["gaussian", "gamma", "quasipoisson", gl.Tweedie(1.5)], ids=str)
def test_exact_fits_find_no_effect_in_rounding(sim, family):
    response, link = ("I(2 * x + 1)", None) if family == "gaussian" else ("exp(2 * x + 1)", "log")
    fit = gl.glm(f"{response} ~ x + z + g", sim, family=family, link=link)
    assert_allclose(fit.params, [1, 2, 0, 0, 0], atol=1e-13)
    assert (fit.pvalues[2:] > 0.01).all() and (fit.bse < 1e-14).all()
    band = fit.predict_interval(kind="prediction")
    assert_allclose(band.upper, band.fit, rtol=1e-9)
    use_everything(fit)


@pytest.mark.parametrize("family", ["gaussian", "gamma", "inverse_gaussian", "quasipoisson"])
def test_a_constant_response_has_nothing_to_explain(sim, family):
    fit = gl.glm("y ~ x", sim.assign(y=3.3), family=family)
    assert_allclose(fit.fittedvalues, 3.3)
    assert np.isnan(fit.rsquared) and not fit.pvalues["x"] < 0.05
    use_everything(fit)


@pytest.mark.parametrize(
    "right, mean", [("1", lambda d: d.y.mean()), ("0", lambda d: 0), ("0 + offset(x)", lambda d: d.x)]
)
def test_models_without_terms(sim, right, mean):
    fit = gl.lm(f"y ~ {right}", sim)
    assert_allclose([fit.deviance, fit.null_deviance], np.square(sim.y - mean(sim)).sum())
    use_everything(fit)


def test_anova_goes_on_where_the_empty_model_has_no_valid_mean(sim):
    fit = gl.glm("amount ~ 0 + h + x", sim, family="gamma")
    assert_allclose(fit.anova().loc["x"], gl.glm("amount ~ h + x", sim, family="gamma").anova().loc["x"], rtol=1e-6)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
@pytest.mark.parametrize("formula, cause", [("I(x > 0.5) ~ x + z", "x"), ("I(g == 'a') ~ g + z", "g")])
def test_complete_separation(sim, formula, cause, link):
    with pytest.warns(gl.GamliteWarning, match=f"Separation.*400 rows, by {cause}"):
        fit = gl.glm(formula, sim, family="binomial", link=link)
    assert not fit.converged and fit.deviance < 1e-4
    use_everything(fit)


@pytest.mark.parametrize("level", ["a", "b"])
@pytest.mark.parametrize(
    "response, family, link",
    [("hit", "binomial", link) for link in ("logit", "probit", "cloglog", "cauchit")]
    + [("count", "poisson", "log"), ("count", "negative_binomial", "log")],
)
def test_partial_separation_leaves_the_rest_right(sim, response, family, link, level):
    formula, others = f"I({response} * (g != '{level}')) ~ g + x", sim[sim.g != level]
    with pytest.warns(gl.GamliteWarning, match=f"Separation.*where g is '{level}'"):
        fit = gl.glm(formula, sim, family=family, link=link)
    rest = gl.glm(formula, others, family=family, link=link)
    assert_allclose(fit.predict_interval(others), rest.predict_interval(), rtol=1e-4)


def test_quasi_complete_separation_names_the_term(sim):
    with pytest.warns(gl.GamliteWarning, match=f"Separation.* {(sim.hour != 12).sum()} rows, by hour"):
        fit = gl.glm("ifelse(hour == 12, hit, hour > 12) ~ hour + u", sim, family="binomial")
    assert_allclose(fit.params["u"], gl.glm("hit ~ u", sim[sim.hour == 12], family="binomial").params["u"], rtol=1e-5)


@ignore_warnings
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_separation_is_reported_just_when_it_exists(sim, link):
    """It exists when some direction moves no row away from its outcome, and some row towards it."""
    found, expected = [], []
    for start in range(0, 400, 25):
        rows = sim[start : start + 25]
        fit = gl.glm("hit ~ x * g", rows, family="binomial", link=link)
        away = fit.model_matrix().mul(1 - 2 * rows.hit, axis=0)
        expected.append(linprog(away.sum(), away, np.zeros(25), bounds=(-1, 1)).fun < -1e-7)
        found.append("Separation" in " ".join(fit.summary().notes))
    assert found == expected and 0 < sum(found) < len(found)


def test_a_steep_curve_with_one_wild_outcome_is_not_separation(sim):
    frame = pd.concat([sim.assign(hit=sim.u + sim.y / 9 > 0)] * 20 + [sim[:1].assign(hit=False, u=4)])
    fit = gl.glm("hit ~ u", frame, family="binomial")
    assert fit.converged and fit.fittedvalues.iloc[-1] == 1 and np.isfinite(fit.aic)


def numbers_of(frame, family):
    fit = gl.glm("hit ~ ns(x, 4) * g + poly(z, 2) + I(u + 1e6)", frame, family=family, weights="trials")
    return np.concatenate([fit.params, fit.bse, [fit.aic, fit.loocv], fit.predict_interval(frame).upper])


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_bits_do_not_depend_on_threads(sim, family):
    frame, results = sim.sample(70_000, replace=True, random_state=0), []
    for threads in (1, 2, 5):
        with gl.options(threads=threads):
            results.append(numbers_of(frame, family))
    assert_array_equal(results[1:], [results[0]] * 2)


def test_fits_from_several_threads_at_once(sim):
    frames, families = [sim[start:] for start in range(24)], ["gaussian", "binomial", "poisson"] * 8
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(numbers_of, frames, families))
    for found, alone in zip(together, map(numbers_of, frames, families), strict=True):
        assert_array_equal(found, alone)


@pytest.mark.parametrize("right", ["large", "I(!large)"])
@pytest.mark.parametrize(
    ("family", "link", "ratio"),
    [
        *(("gaussian", "log", 1e5), ("gaussian", "log", 1e9), ("gaussian", "inverse", 1e5), ("gaussian", "sqrt", 1e10)),
        *(("quasipoisson", "log", 1e16), ("quasipoisson", "sqrt", 1e14), ("inverse_gaussian", "log", 1e16)),
        *(("gamma", "inverse", 1e10), ("gamma", "identity", 1e10)),
    ],
)
def test_small_means_beside_large_ones(rng, right, family, link, ratio):
    large = np.arange(300) % 2 == 1
    y = np.where(large, ratio, 1) * rng.gamma(9, 1 / 9, 300)
    fit = gl.glm(f"y ~ {right}", {"large": large, "y": y}, family=family, link=link)
    assert_allclose(fit.predict({"large": [False, True]}), [y[~large].mean(), y[large].mean()], rtol=1e-6)


def test_means_too_far_apart_for_floating_point_are_refused(rng):
    large = np.arange(300) % 2 == 1
    with pytest.raises(gl.DataError, match="floating point loses"):
        gl.glm("y ~ large", {"large": large, "y": np.where(large, 1e14, 1) * rng.gamma(9, 1, 300)}, link="log")


@pytest.mark.filterwarnings("ignore:Separation")
@pytest.mark.parametrize(("link", "smooth"), [("logit", "x"), ("probit", "s(x, k=6)"), ("cloglog", "lo(x)")])
def test_an_infinite_effect_is_shown_as_such(sim, link, smooth):
    rows = sim.assign(hit=sim.hit * (sim.g != "a"))
    fit, finite = (
        gl.gam(f"hit ~ g + u + {smooth}", d, family="binomial", link=link) for d in (rows, rows[sim.g != "a"])
    )
    table = fit.summary().coefficients
    assert table["estimate"][:3].tolist() == [-np.inf, np.inf, np.inf] == fit.params[:3].tolist()
    assert table[["se", "pvalue"]][:3].isna().all(axis=None) and fit.conf_int()[:3].isna().all(axis=None)
    assert_allclose(table.loc["u"], finite.summary().coefficients.loc["u"], rtol=0.1)
    assert_allclose(
        fit.partial("g", scale="response")["fit"], [0, *finite.partial("g", scale="response")["fit"]], atol=0.01
    )
    assert_allclose(*(each.partial("u", [0.0], scale="response") for each in (fit, finite)), atol=0.01)


@pytest.mark.filterwarnings("ignore:Separation")
def test_the_difference_of_two_infinite_levels_is_unknown(sim):
    fit = gl.glm("I(count * (g == 'c')) ~ g", sim, family="poisson")
    np.testing.assert_array_equal(fit.params, [-np.inf, np.nan, np.inf])


@pytest.mark.parametrize("family", ["gaussian", "gamma", "inverse_gaussian", gl.Tweedie(1.5)], ids=str)
def test_a_line_and_a_smooth_have_one_likelihood(rng, family):
    x, w = np.tile(np.arange(5.0), 60), np.repeat(rng.integers(1, 20, 60), 5)
    # Every x has the same errors, so the smooth finds no curve.
    rows = {"x": x, "w": w, "y": np.exp(x / 4) * np.repeat(rng.gamma(5, 1, 60), 5)}
    line, smooth = (gl.gam(f"y ~ {term}", rows, family=family, link="log", weights="w") for term in ("x", "s(x)"))
    assert smooth.aic == pytest.approx(line.aic, abs=0.01)
