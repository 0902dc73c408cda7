"""Paths against their definitions, on awkward data."""

from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

import gamlite as gl

pytestmark = pytest.mark.filterwarnings("ignore::gamlite.GamliteWarning")

METHODS = {
    "best_subset": gl.best_subset,
    "forward": gl.stepwise,
    "backward": partial(gl.stepwise, direction="backward"),
    "both": partial(gl.stepwise, direction="both"),
    "ridge": gl.ridge,
    "lasso": gl.lasso,
    "lars": partial(gl.lars, lasso=True),
    "pcr": gl.pcr,
    "pls": gl.pls,
}
every_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
seeds = st.integers(0, 2**32 - 1)


def frame(x, y):
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def awkward(rng, n, p):
    """Correlated columns in any units, perhaps with a constant, a copy, a sum and a rare dummy among them."""
    x = rng.normal(size=(n, p)) + rng.choice([0, 1, 30]) * rng.normal(size=(n, 1))
    eta = (x[:, :2] / x[:, :2].std(axis=0)) @ rng.normal(0, 0.7, 2)
    for column in (np.full(n, 0.1), -x[:, 0], x[:, 0] + x[:, 1], np.arange(n) == 0):
        if rng.random() < 0.5:
            x[:, rng.integers(2, p)] = column
    return x * 10.0 ** rng.integers(-2, 3, p), eta


def least_squares(x, y):
    x = np.column_stack([np.ones(len(y)), x])
    x /= np.linalg.norm(x, axis=0) + 1e-300
    return np.square(y - x @ np.linalg.lstsq(x, y, rcond=1e-11)[0]).sum()


@example(863786, (400, 12), "poisson", 1, False)
@example(146583, (25, 70), "binomial", 0.3, True)
@example(0, (25, 70), "binomial", 0, False)
@given(
    seeds,
    st.sampled_from([(60, 6), (400, 12), (25, 70), (20, 20)]),
    st.sampled_from(["gaussian", "binomial", "poisson"]),
    st.sampled_from([0, 0.3, 1, 1]),
    st.booleans(),
)
def test_shrinkage_meets_its_optimality_conditions(seed, shape, family, l1_ratio, standardize):
    rng, n = np.random.default_rng(seed), shape[0]
    x, eta = awkward(rng, *shape)
    mean = {"gaussian": np.positive, "binomial": expit, "poisson": np.exp}[family]
    y = {"gaussian": rng.normal, "binomial": partial(rng.binomial, 1), "poisson": rng.poisson}[family](mean(eta))
    y[:2], w, offset = (0, 1), rng.integers(1, 4, n), rng.normal(0, 0.3, n)
    options = {"family": family, "l1_ratio": l1_ratio, "standardize": standardize, "weights": w, "cv": None}
    path = gl.elastic_net("y ~ . - o + offset(o)", frame(x, y).assign(o=offset), unpenalized="x1", **options)
    assert not any("converge" in note for note in path._notes)

    w = w / w.sum()
    centred = x - w @ x
    sd = np.where(np.ptp(x, axis=0) > 0, np.sqrt(w @ centred**2), np.inf)
    factors = np.where(np.arange(shape[1]) == 1, 0, 1 if standardize else 1 / sd)
    tolerance = 1e-9 if family == "gaussian" else 1e-5 * max(y.std(), 1)
    for lam, (intercept, *slopes) in zip(path.coefs.index, path.coefs.to_numpy(), strict=True):
        residuals, b = w * (y - mean(intercept + x @ slopes + offset)), slopes * np.where(sd < np.inf, sd, 1)
        gradient, l1 = residuals @ centred / sd - lam * (1 - l1_ratio) * factors**2 * b, lam * l1_ratio * factors
        assert abs(residuals.sum()) < tolerance
        assert np.where(b != 0, np.abs(gradient - l1 * np.sign(b)), np.abs(gradient) - l1).max() < tolerance
        assert not b[sd == np.inf].any()


def test_on_orthonormal_columns_the_three_rules_are_exact(rng):
    n, b = 64, np.array([3, -2, 1, -0.4, 0.1])
    q = np.linalg.qr(np.column_stack([np.ones(n), rng.normal(size=(n, 6))]))[0][:, 1:] * np.sqrt(n)
    d = frame(q[:, :5], 7 + q @ [*b, 1])
    assert_allclose(gl.ridge("y ~ .", d, lam=0.5, cv=None).coefs, [[7, *b / 1.5]])
    assert_allclose(gl.lasso("y ~ .", d, lam=0.5, cv=None).coefs, [[7, 2.5, -1.5, 0.5, 0, 0]])
    assert_allclose(gl.best_subset("y ~ .", d, cv=None).coefs.loc[3], [7, 3, -2, 1, 0, 0])
    assert_allclose(gl.pls("y ~ .", d, cv=None).coefs.loc[1:], [[7, *b]] * 5)


@given(seeds, st.sampled_from([7, 12, 50]))
def test_best_subset_is_the_best_of_all(seed, n):
    rng = np.random.default_rng(seed)
    x, eta = awkward(rng, n, 8)
    y = eta + rng.normal(size=n)
    best = gl.best_subset("y ~ .", frame(x, y), cv=None).table["deviance"]
    every = [min(least_squares(x[:, c], y) for c in combinations(range(8), size)) for size in range(len(best))]
    assert_allclose(best, every, rtol=1e-7)
    assert len(best) == n - 1 or best.iloc[-1] == pytest.approx(least_squares(x, y))
    forward, both = (gl.stepwise("y ~ .", frame(x, y), direction=way, cv=None).table for way in ("forward", "both"))
    assert (best <= both["deviance"] * (1 + 1e-9)).all()
    assert (both["deviance"] <= forward["deviance"] * (1 + 1e-9)).all()


@pytest.mark.parametrize("seed", range(4))
def test_searches_by_term_keep_margins_and_allow_for_aliasing(seed):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"g": rng.choice(list("abcd"), 40), "h": rng.choice(list("uvw"), 40), "x": rng.normal(size=40)})
    d = d[(d.g != "b") | (d.h != "v")].assign(k=lambda d: d.g == "c", z=lambda d: d.x**2)
    d["y"] = d.x * (d.g == "a") + rng.normal(size=len(d))
    terms = ["g", "h", "x", "k", "poly(z, 2)", "z", "g:h", "g:x"]
    allowed = [
        c for size in range(9) for c in combinations(terms, size) if set(":".join(c).split(":")) - {""} <= set(c)
    ]
    rss = {frozenset(c): gl.lm(f"y ~ {' + '.join(['1', *c])}", d).deviance for c in allowed}

    path = gl.best_subset(f"y ~ {' + '.join(terms)}", d, cv=None)
    for size, deviance in path.table["deviance"].items():
        assert deviance == pytest.approx(min(value for c, value in rss.items() if len(c) == size))
        assert deviance == pytest.approx(rss[frozenset(path.selected[size])])
    backward = gl.stepwise(f"y ~ {' + '.join(terms)}", d, direction="backward", cv=None)
    assert backward.table["deviance"].iloc[-1] == pytest.approx(min(rss.values()))
    for size, chosen in backward.selected[1:].items():
        least = min(value for c, value in rss.items() if len(c) == size - 1 and c < set(chosen))
        assert backward.table["deviance"][size - 1] == pytest.approx(least)


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_each_likelihood_step_is_the_best_one(rng, family, direction):
    x, eta = awkward(rng, 150, 7)
    d = frame(x, rng.binomial(1, expit(eta)) if family == "binomial" else rng.poisson(np.exp(eta)))
    path, names = gl.stepwise("y ~ .", d, family=family, direction=direction, cv=None), set(d.columns[:-1])
    for size, chosen in path.selected[1:].items():
        before = set(path.selected[size - 1])
        tried = (
            [before | {x} for x in names - before] if direction == "forward" else [set(chosen) - {x} for x in chosen]
        )
        least = min(gl.glm(f"y ~ {' + '.join(['1', *sorted(terms)])}", d, family=family).deviance for terms in tried)
        assert path.table["deviance"][size - (direction == "backward")] == pytest.approx(least)


@given(seeds, st.sampled_from([(40, 8), (12, 30)]))
def test_the_corners_of_lars_are_lasso_fits(seed, shape):
    rng = np.random.default_rng(seed)
    x, eta = awkward(rng, *shape)
    d = frame(x, eta + rng.normal(size=len(x)))
    table = gl.lars("y ~ .", d, lasso=True, cv=None).table
    lasso = gl.lasso("y ~ .", d, lam=table["lam"], cv=None).table
    assert_allclose(lasso["deviance"][table["lam"]], table["deviance"], rtol=1e-6, atol=1e-9)
    assert table["deviance"].iloc[-1] == pytest.approx(least_squares(x, d.y), abs=1e-9)


@every_method
@pytest.mark.parametrize("n", [40, 300])
def test_cross_validation_is_refitting_without_each_fold(rng, method, n):
    """The rare level is absent from one fold's training rows. 300 rows are held as triangles."""
    x = rng.normal(size=(n, 3))
    d = frame(x, x @ [1, 0.5, 0] + rng.normal(size=n)).assign(rare=1.0 * (np.arange(n) == 3))
    w, folds = rng.uniform(0.5, 2, n), np.arange(n) % 4
    options = {"lam": [0.3, 0.01]} if method in (gl.ridge, gl.lasso) else {}
    table = method("y ~ .", d, weights=w, cv=folds, **options).table
    errors = np.zeros(len(table))
    for fold in range(4):
        held = folds == fold
        coefs = method("y ~ .", d[~held], weights=w[~held], cv=None, **options).coefs.to_numpy()
        coefs = coefs.take(range(len(table)), axis=0, mode="clip")
        errors += (coefs[:, :1] + coefs[:, 1:] @ d[held].drop(columns="y").to_numpy().T - d.y[held].values) ** 2 @ w[
            held
        ]
    assert_allclose(table["cv_error"], errors / w.sum(), rtol=1e-8)


@every_method
def test_units_origins_and_idle_columns_change_nothing(rng, method):
    x = rng.integers(-999, 999, size=(300, 4)) / 64
    d, w = frame(x, (x @ [1, 0.5, 0, 0] + 9 * rng.normal(size=300)).round()), rng.uniform(0.5, 2, 300)
    moved = frame(x * [1e-30, 1, 1e30, 1] + [0, 1e12, 0, -1e9], (d.y + 1e12) * 2.0**70).assign(constant=0.3)
    before, after = method("y ~ .", d, weights=w), method("y ~ .", moved, weights=w * 1e-20)
    assert_allclose(after.table["cv_error"], before.table["cv_error"] * 4.0**70, rtol=1e-9)
    assert_allclose(after.coefs.iloc[:, 1:5] * [1e-30, 1, 1e30, 1], before.coefs.iloc[:, 1:] * 2.0**70, 1e-7, 1e9)
    assert not after.coefs["constant"].any()


@every_method
def test_whole_weights_repeat_rows(rng, method):
    x, w = rng.normal(size=(30, 4)), rng.integers(1, 4, 30)
    d = frame(x, x[:, 0] + rng.normal(size=30))
    weighted, repeated = method("y ~ .", d, weights=w, cv=None), method("y ~ .", d.loc[d.index.repeat(w)], cv=None)
    assert_allclose(weighted.coefs, repeated.coefs, rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("method", [gl.best_subset, gl.lars, gl.pcr, gl.pls, partial(gl.ridge, lam=0)])
def test_ill_conditioned_and_nearly_exact_fits_end_at_least_squares(rng, method):
    x = rng.uniform(1, 2, 400)
    d = pd.DataFrame({"x": x, "y": np.polyval(np.ones(7), x) + 1e-7 * rng.normal(size=400)})
    formula = "y ~ " + " + ".join(f"I(x^{power})" for power in range(1, 7))
    assert method(formula, d).table["deviance"].iloc[-1] == pytest.approx(gl.lm(formula, d).deviance, rel=1e-4, abs=0)


def test_the_lasso_takes_one_of_two_copies_and_ridge_shares(rng):
    x = rng.normal(size=(50, 2))
    d = frame(x[:, [0, 1, 0]] * [1, 1, 3], x[:, 0] + rng.normal(size=50))
    assert not gl.lasso("y ~ .", d).coefs["x2"].any()
    assert not gl.lars("y ~ .", d).coefs["x2"].any()
    coefs = gl.ridge("y ~ .", d).coefs
    assert_allclose(coefs["x0"], 3 * coefs["x2"])


def test_elastic_net_counts_the_trace_and_its_grid_allows_for_units(rng):
    x = rng.normal(size=(80, 6))
    d = frame(x, x[:, :3].sum(axis=1) + rng.normal(size=80))
    path = gl.elastic_net("y ~ .", d, lam=0.3, cv=None)
    gram = np.corrcoef(x[:, path.coefs.iloc[0, 1:] != 0].T)
    assert path.table["df"].item() == pytest.approx(
        1 + np.trace(np.linalg.solve(gram + 0.15 * np.eye(len(gram)), gram))
    )
    assert gl.elastic_net("I(1e8 * y) ~ .", d).best().rsquared > 0.95 * gl.lm("y ~ .", d).rsquared


@pytest.mark.parametrize("unit", ["column", "term"])
@pytest.mark.parametrize(
    ("family", "level", "shared"),
    [("binomial", -1, 0.5), ("binomial", 0, 300), ("poisson", 1, 0.5), ("poisson", 14, 0.5)],
)
def test_single_precision_keeps_the_accuracy_of_a_large_path(rng, monkeypatch, family, level, shared, unit):
    """Huge counts and nearly aliased columns need double precision, and the path must find that out."""
    x = rng.normal(size=(5000, 30)) + shared * rng.normal(size=(5000, 1))
    eta = level + x[:, :4] @ [0.5, -0.5, 0.3, -0.3]
    data = frame(x, rng.poisson(np.exp(eta)) if family == "poisson" else rng.binomial(1, expit(eta))).assign(x5=0.0)
    fit = partial(gl.lasso, "y ~ .", data, family=family, unit=unit, cv=None)
    found = fit()
    monkeypatch.setattr("gamlite.paths.newton._LEAST_SINGLE", np.inf)
    monkeypatch.setattr("gamlite.paths.newton._TOLERANCE", 1e-16)
    exact = fit()
    assert_allclose((found.coefs - exact.coefs).to_numpy()[:, 1:] @ x.T, 0, atol=2e-5)
    assert found.table["nonzero"].tolist() == exact.table["nonzero"].tolist()
