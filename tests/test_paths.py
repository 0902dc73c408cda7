"""What a Path and a Comparison offer, and what they refuse."""

import pickle
from concurrent.futures import CancelledError
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold, KFold, RepeatedKFold, TimeSeriesSplit

import gamlite as gl
from gamlite.paths.watch import Watch

METHODS = [gl.best_subset, gl.stepwise, gl.ridge, gl.lasso, gl.elastic_net, gl.lars, gl.pcr, gl.pls]
every_method = pytest.mark.parametrize("method", METHODS)
FORMULA = "y ~ ns(x, 3) + g + z + offset(z / 4)"


@pytest.fixture
def d(rng):
    x, g = rng.uniform(size=120), rng.choice(["east", "north", "west"], 120)
    y = np.sin(5 * x) + (g == "north") + rng.normal(0, 0.3, 120)
    return pd.DataFrame({"x": x, "z": rng.normal(size=120), "g": g, "y": y}, index=np.arange(120)[::-1] * 2)


@every_method
def test_each_fit_agrees_with_its_row_of_the_table(d, method):
    path = pickle.loads(pickle.dumps(method(FORMULA, d, weights=1 + d.x)))
    index = path.table.index[len(path.table) // 2]
    fit, row = pickle.loads(pickle.dumps(path.at(index))), path.table.loc[index]
    assert_allclose(fit.params.reindex(path.coefs.columns, fill_value=0), path.coefs.loc[index], atol=1e-10)
    assert (1 + d.x) @ (d.y - fit.predict(d.drop(columns="y"))) ** 2 == pytest.approx(row["deviance"])
    assert fit.edf.sum() == pytest.approx(row["df"])
    for name in {"aic", "bic", "rsquared_adj"} & set(row.index):
        assert getattr(fit, name) == pytest.approx(row[name])
    assert_allclose(fit.predict_terms().mean(), 0, atol=1e-12)
    assert "Best by" in str(path.summary())
    assert len(path.plot().axes) == 2


@pytest.mark.parametrize("method", [gl.stepwise, gl.lasso, gl.ridge])
def test_counts_out_of_trials_equal_their_rows(rng, method):
    grouped = pd.DataFrame({"x": rng.normal(size=30), "z": rng.normal(size=30), "n": rng.integers(1, 6, 30)})
    grouped["hits"] = rng.binomial(grouped.n, 1 / (1 + np.exp(-grouped.x)))
    rows = grouped.loc[grouped.index.repeat(grouped.n)]
    rows = rows.assign(hit=rows.groupby(level=0).cumcount() < rows.hits)
    path = method("cbind(hits, n - hits) ~ x + z", grouped, family="binomial", cv=None)
    options = {} if method is gl.stepwise else {"lam": path.table.index}
    assert_allclose(path.coefs, method("hit ~ x + z", rows, family="binomial", cv=None, **options).coefs, atol=1e-5)
    assert path.best("aic").aic == pytest.approx(path.table["aic"].min())


@every_method
def test_an_empty_model_and_a_constant_response(d, method):
    empty = method("y ~ 1", d)
    assert_allclose(empty.coefs, [[d.y.mean()]])
    assert_allclose(empty.best().predict(d[:2]), d.y.mean())
    assert empty.selected.tolist() == [()]
    assert "Best by" in str(empty.summary())
    empty.plot().canvas.draw()
    assert_allclose(method("y ~ x + g", d.assign(y=0.1)).best("cv_1se").predict(d[:2]), 0.1)


@every_method
def test_without_an_intercept_the_path_ends_at_least_squares(d, method):
    options = {"lam": 0} if method in (gl.ridge, gl.lasso, gl.elastic_net) else {}
    assert_allclose(method("y ~ 0 + g + x", d, **options).coefs.iloc[-1], gl.lm("y ~ 0 + g + x", d).params)


@pytest.mark.parametrize("method", [gl.best_subset, gl.lasso, gl.pls, partial(gl.lasso, family="binomial")])
def test_threads_do_not_change_the_bits(d, method):
    tables = []
    for threads in (1, 3):
        with gl.options(threads=threads):
            tables.append(method("I(y > 0) ~ x + z + g", d).table)
    assert_array_equal(*tables)


def test_chunks_give_the_fit_of_the_whole(rng):
    d = pd.DataFrame(rng.normal(size=(70_000, 3)), columns=["x", "z", "y"]).assign(copy=lambda d: d.x)
    folds = np.arange(len(d)) // 25_000
    want = gl.cross_validate("y ~ x + z", d, cv=folds)["cv_error"].item()
    for formula in ("y ~ x + z", "y ~ x + z + copy"):
        assert gl.stepwise(formula, d, cv=folds).table["cv_error"].iloc[-1] == pytest.approx(want, rel=1e-12)


def test_a_lam_off_the_grid_is_fitted(d):
    path = gl.lasso(FORMULA, d, lam=[0.5, 0.001])
    assert_allclose(path.at(0.05).params, gl.lasso(FORMULA, d, lam=0.05, cv=None).coefs.iloc[0])
    assert_allclose(path.at(0).params, gl.lm(FORMULA, d).params)
    assert_allclose(path.at(0.05).update(". ~ . - g").params, gl.lasso(FORMULA + " - g", d).at(0.05).params)


def test_a_shrunken_fit_claims_no_inference(d):
    fit = gl.lasso(FORMULA, d).best()
    assert list(fit.summary().coefficients) == ["estimate"]
    for name in ("pvalues", "predict_interval"):
        with pytest.raises(AttributeError, match="claims no"):
            getattr(fit, name)
    with pytest.raises(ValueError, match="claims no"):
        gl.anova(gl.lm("y ~ offset(z / 4)", d), fit)
    curve = fit.partial("x")
    assert curve["fit"].notna().all()
    assert curve["se"].isna().all()


def test_a_subset_is_an_ordinary_fit_that_admits_the_search(d):
    fit = gl.best_subset("y ~ ns(x, 3) + z + g", d).at(2)
    assert fit.formula == "y ~ ns(x, 3) + g"
    assert_allclose(fit.pvalues, gl.lm(fit.formula, d).pvalues)
    assert_allclose(fit.update(". ~ . - g").params, gl.lm("y ~ ns(x, 3)", d).params)
    assert "ignore the search" in str(fit.summary())
    by_column = gl.best_subset("y ~ z + g", d, unit="column")
    assert by_column.selected[1] == ("g[T.north]",)
    assert_allclose(by_column.at(1).bse, gl.lm("y ~ I(g == 'north')", d).bse)


def test_fold_labels_follow_their_rows(d):
    labels = pd.Series(np.arange(120) % 4, d.index).map("abcd".__getitem__)
    gappy = d.assign(x=d.x.mask(d.z > 1))
    kept = gappy.x.notna()
    want = gl.lasso("y ~ x + g", gappy[kept], cv=labels[kept].tolist()).table
    for data, cv in [
        (gappy, labels),
        (gappy, labels.sort_values()),
        (gappy.set_axis([0] * 120), labels.to_numpy()),
        (gappy.to_dict("list"), labels.tolist()),
        (gappy.to_dict("series"), labels.tolist()),
    ]:
        assert_allclose(gl.lasso("y ~ x + g", data, cv=cv).table, want)


@pytest.mark.parametrize(
    "splitter", [KFold(4), TimeSeriesSplit(3), RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)]
)
def test_splitters(d, splitter):
    errors = [
        d.y.iloc[test] - gl.lm("y ~ x", d.iloc[training]).predict(d.iloc[test]) for training, test in splitter.split(d)
    ]
    want = np.mean(np.concatenate(errors) ** 2)
    assert gl.stepwise("y ~ x", d, cv=splitter).table["cv_error"][1] == pytest.approx(want)
    assert gl.cross_validate(["y ~ x"], d, cv=splitter)["cv_error"].item() == pytest.approx(want)


def test_leaving_one_out_is_loocv_and_the_seed_draws_the_folds(d):
    assert gl.pcr("y ~ x + z", d, cv=120).table["cv_error"][2] == pytest.approx(gl.lm("y ~ x + z", d).loocv)
    first, again, other = (gl.pcr("y ~ x", d, seed=seed).table["cv_error"][1] for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: gl.lasso("y ~ s(x)", d), "smooth term"),
        (lambda d: gl.lasso("y ~ x", d, lam=-1), "lam=-1"),
        (lambda d: gl.lasso("y ~ x", d, lam=[]), "lam="),
        (lambda d: gl.lasso("y ~ x", d, family="gamma"), "Paths take"),
        (lambda d: gl.lasso("y ~ x + g", d, unpenalized="z"), "not a term"),
        (lambda d: gl.lasso("y ~ x", d, unpenalized="x"), "nothing to shrink"),
        (lambda d: gl.lasso("y ~ x", d, cv=1), "too few"),
        (lambda d: gl.lasso("y ~ x", d, cv="g"), "cv must be"),
        (lambda d: gl.lasso("y ~ x", d, cv=[1, 2]), "2 fold labels"),
        (lambda d: gl.lasso("y ~ x", d, cv=np.ones(120)), "one fold"),
        (lambda d: gl.lasso("y ~ x", d, cv=d.g.where(d.z < 1)), "no fold label"),
        (lambda d: gl.lasso("y ~ x", d, cv=GroupKFold()), "pass their labels"),
        (lambda d: gl.lasso("y ~ x", d, cv=None, seed=1), "no effect"),
        (lambda d: gl.lasso("y ~ x", d, cv=None).best(), "cv=None"),
        (lambda d: gl.lasso("y ~ I(x * 1e200)", d), "other units"),
        (lambda d: gl.lasso("I(y == max(y)) ~ x", d, family="binomial"), "one outcome"),
        (lambda d: gl.lasso("y ~ x", d).scores, "no components"),
        (lambda d: gl.elastic_net("y ~ x", d, l1_ratio=2), "between 0"),
        (lambda d: gl.pls("y ~ x", d).best("aic"), "does not apply"),
        (lambda d: gl.pls("y ~ x", d).at(2), "from 0 to 1"),
        (lambda d: gl.pcr("y ~ x", d, max_components=1.5), "whole number"),
        (lambda d: gl.stepwise("y ~ x + z + g", d[:5], direction="backward"), "more rows"),
        (lambda d: gl.cross_validate(["y ~ x", "z ~ x"], d), "different responses"),
        (lambda d: gl.cross_validate([], d), "at least one"),
        (lambda d: gl.cross_validate(["y ~ x"], d, cv=None), "needs folds"),
        (lambda d: gl.cross_validate(["I(y == max(y)) ~ x"], d, family="binomial"), "one outcome"),
    ],
)
def test_refusals(d, call, message):
    with pytest.raises(ValueError, match=message):
        call(d)


def test_a_search_that_cannot_end_is_refused_but_a_short_one_runs(rng):
    wide = pd.DataFrame(rng.normal(size=(200, 120))).add_prefix("x").assign(y=lambda d: d.x7 - d.x90 + d.x0 / 9)
    with pytest.raises(gl.DataError, match=r"stepwise\(\) or lasso\(\)"):
        gl.best_subset("y ~ .", wide)
    assert gl.best_subset("y ~ .", wide, max_size=2).selected[2] == ("x7", "x90")
    with gl.options(max_subset=5), pytest.raises(gl.DataError, match="the limit is 5"):
        gl.best_subset("y ~ .", wide.iloc[:, -7:])
    with pytest.raises(gl.DataError, match="so few rows"):
        gl.best_subset("y ~ .", wide.iloc[:42, -41:])
    with gl.options(max_bytes=1e5), pytest.raises(gl.DataError, match="memory"):
        gl.lasso("y ~ .", wide)


def test_an_exact_fit_is_not_padded_with_terms_that_fit_rounding_error(d):
    path = gl.best_subset("I(2 * x + 1) ~ z + x + g + y", d)
    assert path.best_index("bic") == path.best_index("cv") == 1


def test_huge_counts_converge(d, rng):
    d["count"] = rng.poisson(1e9 * np.exp(d.x))
    want = gl.glm("count ~ x + z", d, family="poisson").params
    assert_allclose(gl.stepwise("count ~ x + z", d, family="poisson").coefs.iloc[-1], want, rtol=1e-6)
    assert_allclose(gl.lasso("count ~ x + z", d, family="poisson", lam=0).coefs.iloc[-1], want, rtol=1e-6)


def test_separation_is_reported(d):
    with pytest.warns(gl.GamliteWarning, match="separates"):
        assert len(gl.stepwise("I(x > 0.5) ~ x + z", d, family="binomial").table) == 2
    with pytest.warns(gl.GamliteWarning) as caught:
        gl.lasso("I(x > 0.5) ~ x + z", d, family="binomial", unpenalized="x", cv=None)
    assert "separate" in str(caught[0].message)


def test_running_folds_stop_when_the_caller_has_gone():
    steps = []
    watch = Watch(2, steps.append)
    watch.tick(0, 0.5)
    watch.tick(1, 1)
    assert sum(steps) == 75
    watch.ended.set()
    with pytest.raises(CancelledError):
        watch.tick(0, 1)


def test_names_stay_text(d):
    path = gl.best_subset("y ~ .", d.rename(columns={"x": "<b>$\\bad{$"}))
    assert "<b>" not in path.summary()._repr_html_()
    path.plot().canvas.draw()


def test_cross_validate_uses_the_rows_complete_for_all_and_picks_the_simplest(d):
    gappy, formulas = d.assign(z=d.z.mask(d.z > 1)), ["y ~ s(x) + g + z", "y ~ ns(x, 4) + g", "y ~ x", "y ~ ."]
    table = gl.cross_validate(formulas, gappy)
    assert_allclose(table, gl.cross_validate(formulas, gappy.dropna()))
    assert table.best_index("cv_1se") == formulas[1]
    assert pickle.loads(pickle.dumps(table)).best().nobs == gappy.z.count()
    assert [label.get_text() for label in table.plot().axes[0].get_xticklabels()][2] == "x"


def test_cross_validate_estimates_smoothness_in_each_fold(d):
    d, folds = d.assign(hit=d.y > d.z, w=np.arange(120) % 2 + 1), np.arange(120) % 3
    # On this grid every fold has the same distinct values, and so the same knots.
    d["x"] = (d.x * 5).round()
    formula, total = "hit ~ s(x, k=5) + g", 0
    for fold in range(3):
        test = d[folds == fold]
        p = gl.gam(formula, d[folds != fold], family="binomial", weights="w").predict(test)
        total -= 2 * test.w @ np.log(np.where(test.hit, p, 1 - p))
    table = gl.cross_validate([formula], d, cv=folds, family="binomial", weights="w")
    assert table["cv_error"].item() == pytest.approx(total / d.w.sum(), rel=1e-4)


def test_cross_validate_allows_a_level_that_a_fold_lacks(d):
    d.iloc[0, d.columns.get_loc("g")] = "zenith"
    assert np.isfinite(gl.cross_validate(["y ~ g", "y ~ s(g, bs='re')"], d).to_numpy()).all()


def test_cross_validate_backfits_local_terms(d):
    # Every fold has the same values of x, so that neither side interpolates between nodes.
    d["x"] = np.repeat(np.sort(d.x)[::3], 3)
    formula, folds = "y ~ lo(x, span=0.4) + g", np.arange(120) % 3
    errors = [d.y[folds == k] - gl.gam(formula, d[folds != k]).predict(d[folds == k]) for k in range(3)]
    want = np.mean(np.concatenate(errors) ** 2)
    assert gl.cross_validate(formula, d, cv=folds)["cv_error"].item() == pytest.approx(want, rel=1e-6)


@pytest.mark.parametrize("method", [gl.stepwise, gl.lars, gl.pcr])
@pytest.mark.parametrize("rule", ["aic", "bic"])
def test_no_criterion_chooses_an_interpolation(method, rule, rng):
    wide = pd.DataFrame(rng.normal(size=(30, 50))).add_prefix("x").assign(y=lambda d: 2 * d.x0 + rng.normal(size=30))
    path = method("y ~ .", wide)
    with pytest.raises(gl.DataError, match="Choose by 'cv'"):
        path.best(rule)
    assert f"{rule}:" not in str(path.summary())
    assert gl.stepwise("y ~ .", wide, max_size=3).best_index(rule) <= 3


@pytest.mark.parametrize("method", [gl.ridge, gl.lasso])
def test_the_grid_goes_on_while_the_error_falls(method, rng):
    shares, folds = rng.random((28, 3)), np.arange(28) % 7
    bands = np.exp(-(((np.linspace(0, 1, 120) - np.array([[0.45], [0.5], [0.55]])) / 0.2) ** 2))
    spectra = pd.DataFrame(shares @ bands + rng.normal(0, 1e-4, (28, 120))).add_prefix("x").assign(y=shares[:, 1])
    path, short = method("y ~ .", spectra, cv=folds), method("y ~ .", spectra, cv=None)
    longest = method("y ~ .", spectra, cv=folds, lam=np.geomspace(10, 1e-8, 100))
    assert path.table["cv_error"].min() < 1.25 * longest.table["cv_error"].min()
    assert_allclose(path.table.index[: len(short.table)], short.table.index)
