"""What must always hold, for each kind of model crossed with each family, source and method.

To cover a new kind of model, add it to MODELS or FAMILIES.
"""

from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import gamlite as gl

RANDOM = "s(site, bs='re')"
# Each right side, with the variables or terms whose effects it shows.
MODELS = {
    "x * g + z": ["x", "g", "x:g"],
    "ns(x, 3) * g + z * h": ["x", "g", "z", "h"],
    "g * h * z + x": ["g", "z", "g:h", "x"],
    "x + I(x^2) + x:z + g": ["x", "x:z"],
    "x + z + I(x * z) + g": ["x", "z"],
    "0 + g / x + z": ["g", "z", "g:x"],
    "g + s(x, by=g, k=5) + z": ["x", "g", "z"],
    "g * z + s(x, k=6) + offset(exposure)": ["x", "g", "z"],
    "s(x, k=5) + s(z, k=5) + ti(x, z, k=3) + g": ["x", "z", "g"],
    "te(x, z, k=3, by=h) + h + g": ["h", "g"],
    "s(x, k=5) + s(x, by=z, k=4) + g": ["x", "g"],
    f"g * x + s(z, k=5) + {RANDOM}": ["x", "g", "z"],
    "g * x + s(z, k=5) + (z | site) + (1 | site:g)": ["x", "g", "z"],
    "g + s(x, k=5) + z + s(x, site, bs='fs', k=3)": ["g", "z"],
}
# Each family's arguments, a draw of its response, and the inverse of its link.
FAMILIES = {
    "gaussian": ({}, lambda rng, eta: rng.normal(eta), lambda eta: eta),
    "weighted": ({"weights": "w"}, lambda rng, eta: rng.normal(eta, WEIGHTS**-0.5), lambda eta: eta),
    "binomial": ({"family": "binomial"}, lambda rng, eta: rng.binomial(1, expit(eta)), expit),
    "poisson": ({"family": "poisson"}, lambda rng, eta: rng.poisson(np.exp(eta)), np.exp),
    "gamma": ({"family": "gamma", "link": "log"}, lambda rng, eta: rng.gamma(3, np.exp(eta) / 3), np.exp),
    "negative_binomial": (
        {"family": "negative_binomial"},
        lambda rng, eta: rng.poisson(rng.gamma(2, np.exp(eta) / 2)),
        np.exp,
    ),
    "tweedie": (
        {"family": gl.Tweedie(1.5)},
        lambda rng, eta: rng.gamma(rng.poisson(2 * np.exp(eta / 2)), np.exp(eta / 2) / 2),
        np.exp,
    ),
    "tweedie_power": (
        {"family": "tweedie"},
        lambda rng, eta: rng.gamma(rng.poisson(2 * np.exp(eta / 2)), np.exp(eta / 2) / 2),
        np.exp,
    ),
    "beta": ({"family": "beta"}, lambda rng, eta: rng.beta(8 * expit(eta), 8 * expit(-eta)), expit),
    "student_t": ({"family": "student_t"}, lambda rng, eta: eta + rng.standard_t(4, len(eta)), lambda eta: eta),
}
N = 300
WEIGHTS = 1.0 + np.arange(N) % 4


def draw(family, seed=0, effect=1.0, site_sd=0.0):
    """Rows and their true linear predictor. `h` has this effect, and is the same within each of 20 sites."""
    rng = np.random.default_rng(seed)
    x, z, site = rng.random(N), rng.random(N), np.arange(N) % 20
    g = np.where(rng.random(N) < x / 2, "c", rng.choice(["a", "b"], N))
    rows = pd.DataFrame({"x": x, "z": z, "g": g, "h": np.where(site % 2, "yes", "no"), "w": WEIGHTS})
    eta = 0.5 * x + 0.5 * (g == "b") - 0.4 * z + effect * (site % 2 - 0.5)
    y = FAMILIES[family][1](rng, eta + site_sd * rng.normal(size=20)[site])
    return rows.assign(site=[f"s{i:02}" for i in site], exposure=rng.normal(0, 0.01, N), y=y), eta


def fit_of(right, family, data):
    return gl.gam(f"y ~ {right}", data, **FAMILIES[family][0])


@cache
def fitted(right, family):
    data = draw(family, site_sd=0.3)[0]
    return fit_of(right, family, data), data


def effects(fit, right):
    return [fit.partial(name, scale=scale) for name in MODELS[right] for scale in ("link", "response")]


@pytest.mark.filterwarnings("ignore:.*never met")
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("right", MODELS)
def test_each_display_is_an_average_of_predictions(right, family):
    fit, data = fitted(right, family)
    # Effects are the population's, and rates.
    data = data.assign(site="new", exposure=0.0)
    coefficients, covariance = fit.params.to_numpy(), fit.cov_params().to_numpy()
    overall = fit.model_matrix(data).mean().to_numpy()
    for name in MODELS[right]:
        means, centred = fit.partial(name, scale="response"), fit.partial(name)
        for place in np.linspace(0, len(means) - 1, 3).astype(int):
            rows = data.assign(**means.index.to_frame().iloc[place])
            eta, row = fit.predict(rows, scale="link").mean(), fit.model_matrix(rows).mean().to_numpy() - overall
            assert_allclose(means["fit"].iloc[place], FAMILIES[family][2](eta), rtol=1e-8, atol=1e-10)
            assert_allclose(centred.iloc[place, :2], [row @ coefficients, np.sqrt(row @ covariance @ row)], atol=1e-8)


@pytest.mark.parametrize("scale", ["link", "response"])
@pytest.mark.parametrize("right", MODELS)
def test_each_panel_draws_its_table(right, scale):
    fit = fitted(right, "poisson")[0]
    assert fit.plot(scale=scale).axes
    for name in MODELS[right]:
        table = fit.partial(name, scale=scale)["fit"]
        if sum(level.dtype.kind == "f" for level in table.index.to_frame().to_dict("series").values()) < 2:
            lines = [line for line in fit.plot(name, scale=scale).axes[0].lines if line.get_zorder() >= 3]
            heights = [line.get_ydata() for line in lines if not np.isnan(line.get_ydata()).any()]
            assert_allclose(np.transpose(heights).ravel(), table)


@pytest.mark.parametrize("family", ["weighted", "binomial", "gamma"])
@pytest.mark.parametrize("right", MODELS)
def test_nothing_depends_on_the_coding_the_origin_or_the_unit(right, family):
    fit, data = fitted(right, family)
    # Where a product's margins are absent or can be dropped, the model itself depends on the origin.
    shift = 0 if any(product in right for product in ("x:z", "by=z", "I(x * z)")) else 2000
    other = data.assign(g=pd.Categorical(data.g, [*"cab"]), x=7 * data.x + shift, z=(data.z + shift) / 50)
    recoded = right.replace("g *", "C(g, Helmert) *").replace("* g", "* C(g, Sum)")
    again = fit_of(recoded, family, other)
    assert_allclose(again.predict_interval(), fit.predict_interval(), rtol=2e-3, atol=1e-4)
    assert_allclose(again.anova(kind="drop")["pvalue"], fit.anova(kind="drop")["pvalue"], rtol=0.01)
    for name in (name for name in MODELS[right] if ":" not in name):
        for scale in ("link", "response"):
            want, got = (each.partial(name, scale=scale).reset_index() for each in (fit, again))
            got = got.sort_values(list(got.columns[:-4]), key=lambda column: np.asarray(column).tolist())
            assert_allclose(got.iloc[:, -4:], want.iloc[:, -4:], rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize("source", ["polars", "arrow", "parquet", "dask", "saved with rows"])
@pytest.mark.parametrize("right", MODELS)
def test_every_source_gives_the_same(right, source, tmp_path):
    fit, data = fitted(right, "weighted")
    if source == "saved with rows":
        fit.save(tmp_path / "fit.gamlite", rows=True)
        other = gl.load(tmp_path / "fit.gamlite")
    else:
        data.to_parquet(tmp_path / "rows.parquet", row_group_size=128)
        sources = {"polars": pl.from_pandas, "arrow": pa.table, "dask": lambda rows: dd.from_pandas(rows, 2)}
        other = fit_of(right, "weighted", tmp_path if source == "parquet" else sources[source](data))

    def answers(each):
        clustered = each.robust("HC1", cluster="x")
        return [*effects(each, right), each.anova(kind="drop"), each.contrasts("g"), each.slopes("x"), clustered.bse]

    for got, want in zip(answers(other), answers(fit), strict=True):
        assert_allclose(got, want, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("right", MODELS)
def test_effects_outlast_the_rows(right, tmp_path):
    fit = fitted(right, "poisson")[0]
    fit.save(tmp_path / "fit.gamlite")
    loaded = gl.load(tmp_path / "fit.gamlite")
    if "I(x * z)" in right:
        with pytest.raises(gl.DataError, match="rows=True"):
            loaded.partial("x")
        with pytest.warns(gl.GamliteWarning, match="rows=True"):
            assert loaded.plot().axes
    else:
        for got, want in zip(effects(loaded, right), effects(fit, right), strict=True):
            assert_allclose(got, want, atol=1e-10)


@pytest.mark.filterwarnings("ignore:.*never met")
@pytest.mark.parametrize("family", ["weighted", "binomial"])
@pytest.mark.parametrize("right", MODELS)
def test_means_and_slopes_are_averages_of_predictions(right, family, tmp_path):
    fit, data = fitted(right, family)
    data = data.assign(site="new")
    assert_allclose(fit.means("g", over="rows")["estimate"], [fit.predict(data.assign(g=g)).mean() for g in "abc"])
    change = fit.predict(data.assign(x=data.x + 1e-6)) - fit.predict(data.assign(x=data.x - 1e-6))
    assert_allclose(fit.slopes("x")["estimate"], change.mean() / 2e-6, 1e-5)

    grid = pd.DataFrame({"h": ["no", "yes"], "g": "b", "x": data.x.mean(), "z": data.z.mean()})
    grid = grid.assign(site="new", exposure=0.0)
    row = fit.model_matrix(grid).mean()
    want = [fit.predict(grid, scale="link").mean(), np.sqrt(row @ fit.cov_params() @ row)]
    fit.save(tmp_path / "fit.gamlite")
    for each in (fit, gl.load(tmp_path / "fit.gamlite")):
        assert_allclose(each.means("g", scale="link").loc["b", ["estimate", "se"]], want, atol=1e-9)


def pvalues_of_h(fit):
    tables = fit.anova(), fit.anova(kind="drop"), fit.anova(kind="wald")
    between = gl.anova(fit.update(". ~ . - h"), fit)["pvalue"].iloc[1]
    return [fit.summary().coefficients["pvalue"]["h[T.yes]"], *(table["pvalue"]["h"] for table in tables), between]


@pytest.mark.parametrize("family", ["gaussian", "weighted", "binomial", "poisson", "gamma"])
@pytest.mark.parametrize(
    "right", ["x * g + z + h", "g + s(x, by=g, k=4) + z + h", f"x + g + z + h + {RANDOM}", "x + g + z + h + (1 | site)"]
)
def test_tests_hold_their_size_and_have_power_and_intervals_cover(right, family):
    site_sd, rejections, coverage = 0.5 * ("site" in right), {0.0: [], 1.6: []}, []
    for effect, runs in ((0.0, 80), (1.6, 15)):
        for seed in range(runs):
            data, eta = draw(family, seed, effect, site_sd)
            fit = fit_of(right, family, data)
            rejections[effect].append(np.array(pvalues_of_h(fit)) < 0.05)
            band = fit.partial("z", [0.1, 0.9], scale="response")
            truth = FAMILIES[family][2]((eta + 0.4 * data.z).mean() - 0.4 * band.index.to_numpy())
            coverage.append(band["lower"].le(truth) & band["upper"].ge(truth))
    # A test of size 5% rejects in more than 11 of 80 runs once in 1,500 seeds.
    assert np.sum(rejections[0.0], axis=0).max() <= 11
    assert np.mean(rejections[1.6], axis=0).min() > 0.85
    assert np.mean(coverage) > 0.88
