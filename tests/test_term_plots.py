"""What `plot()` and `check()` draw."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gamlite as gl


@pytest.fixture
def data(sim):
    return sim.assign(
        when=pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + pd.to_timedelta(900 * sim.x, "D"),
        wait=pd.to_timedelta(50 * sim.z, "h"),
        price=sim.g.map({"a": "_free", "b": r"$5 \to $10", "c": "long " * 30}),
        flag=sim.h == "yes",
    )


@pytest.mark.parametrize("options", [{"residuals": True}, {"scale": "response", "simultaneous": True}], ids=str)
@pytest.mark.parametrize(
    ("terms", "labels"),
    [
        ("s(when) + s(wait) + flag + site", ["when", "wait (days)", "flag", "site"]),
        ("s(x, by=price) + s(z, by=u) + s(site, bs='re')", ["x", "z", "normal quantile"]),
        ("te(when, wait) + te(hour, u, by=h, k=3)", ["when", "hour", "hour"]),
        ("price * h + cut(x, 3) + g:u", ["price", "h", "x", "price", "u"]),
    ],
)
def test_every_kind_of_panel_renders(terms, labels, options, data):
    figure = gl.gam(f"y ~ {terms}", data).plot(**options)
    figure.canvas.draw()
    assert [ax.get_xlabel() for ax in figure.axes] == labels


def test_a_curve_is_drawn_with_its_band_and_partial_residuals(sim):
    fit = gl.gam("y ~ s(x) + u", sim)
    _, ax = plt.subplots()
    fit.plot("x", residuals=True, ax=ax)
    curve, (band, points) = fit.partial("x"), ax.collections
    assert ax.get_ylabel() == f"s(x), edf {fit.edf['s(x)']:.2f}"
    assert_allclose(ax.lines[0].get_ydata(), curve["fit"])
    assert_allclose(band.get_paths()[0].vertices[:, 1].max(), curve["upper"].max())
    assert_allclose(points.get_offsets()[:, 1], fit.resid + fit.predict_terms()["s(x)"])


def test_an_interaction_is_drawn_with_its_margins(sim):
    ax = gl.lm("y ~ g * h", sim).plot().axes[-1]
    points = np.array([line.get_ydata() for line in ax.lines if line.get_marker() == "o"]).T
    assert_allclose(points, sim.pivot_table("y", "g", "h") - sim.y.mean())


def test_the_legend_names_every_level(data):
    legend = gl.gam("y ~ s(x, by=price)", data).plot().axes[0].get_legend()
    assert len(legend.get_texts()) == 3


@pytest.mark.parametrize(("scale", "most"), [("link", 15), ("response", 0.7)])
def test_a_separated_level_does_not_flatten_the_panels(scale, most, wage):
    with pytest.warns(gl.GamliteWarning, match="Separation"):
        fit = gl.gam("I(wage > 250) ~ s(age) + education", wage, family="binomial")
    figure = fit.plot(scale=scale)
    assert all(np.ptp(ax.get_ylim()) < most for ax in figure.axes)
    assert [line.get_marker() for line in figure.axes[1].lines].count("v") == 1


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "negative_binomial", "gamma", gl.Tweedie(1.5)])
def test_check_residuals_are_normal_if_the_family_is_right(family, rng):
    x = rng.uniform(size=1500)
    mu = np.exp(np.sin(5 * x))
    y = {
        "gaussian": rng.normal(mu),
        "binomial": rng.binomial(1, mu / (1 + mu)),
        "poisson": rng.poisson(mu),
        "negative_binomial": rng.negative_binomial(2, 2 / (2 + mu)),
        "gamma": rng.gamma(3, mu / 3),
    }.get(family, rng.gamma(rng.poisson(np.sqrt(mu)), np.sqrt(mu)))
    figure = gl.gam("y ~ s(x)", {"x": x, "y": y}, family=family).check()
    assert stats.kstest(figure.axes[0].lines[-1].get_ydata(), "norm").pvalue > 0.01


def test_check_marks_a_basis_that_is_too_small(sim):
    figure = gl.gam("y ~ s(x, k=3) + s(z) + u", sim.assign(y=sim.y + np.sin(20 * sim.x))).check()
    assert [text.get_text() for text in figure.axes[3].texts] == [
        "s(x, k=3): pattern left: raise k",
        "s(z): no pattern left",
    ]


def test_the_terms_of_one_variable_share_a_panel(wage):
    (panel,) = gl.lm("wage ~ age + I(age^2)", wage).plot().axes
    assert_allclose(panel.lines[0].get_ydata(), gl.lm("wage ~ poly(age, 2)", wage).partial("age")["fit"])


def test_partial_residuals_lie_about_an_averaged_curve(sim):
    for formula in ("y ~ x * g", "y ~ x + I(x * z)"):
        fit = gl.lm(formula, sim)
        points = fit.plot("x", residuals=True).axes[0].collections[-1].get_offsets()
        assert_allclose(points[:, 1], fit.resid + fit.partial("x", sim.x)["fit"].to_numpy(), atol=1e-9)


def test_many_points_keep_their_middle_and_their_spikes(rng):
    x = np.linspace(0, 10, 50_000)
    y = x + rng.normal(size=len(x)) + 30 * (np.arange(len(x)) == 777)
    drawn = gl.nls("y ~ a * x", {"x": x, "y": y}, start={"a": 1}).plot().axes[1].collections[0].get_offsets()[:, 1]
    assert np.mean(np.abs(drawn) < 1) == pytest.approx(0.68, abs=0.03) and drawn.max() > 25


def test_autocorrelations_are_of_centred_residuals(wage):
    fit = gl.glm("wage ~ age", wage, family="student_t")
    residuals = fit.residuals("pearson").to_numpy()
    assert residuals.mean() > 0.1
    residuals = residuals - residuals.mean()
    expected = [residuals[lag:] @ residuals[:-lag] / (residuals @ residuals) for lag in (1, 2, 3)]
    assert [bar.get_height() for bar in fit.check().axes[-1].containers[0][:3]] == pytest.approx(expected)


def test_the_legend_of_points_stands_beside_them(wage):
    figure = gl.lm("wage ~ jobclass * education", wage).means(["jobclass", "education"]).plot()
    figure.canvas.draw()
    (ax,) = figure.axes
    assert ax.bbox.x1 <= ax.get_legend().get_window_extent().x0 < figure.bbox.x1


def test_a_probability_names_the_level_that_it_is_of(wage):
    fit = gl.glm("health_ins ~ age", wage, family="binomial")
    assert fit.plot(scale="response").axes[0].get_ylabel() == "P(health_ins = 2. No)"


def test_the_labels_of_centiles_that_meet_stand_apart(rng):
    x = rng.uniform(size=300)
    (ax,) = gl.glm("y ~ x", {"x": x, "y": rng.poisson(np.exp(2 - 3 * x))}, family="poisson").plot_centiles("x").axes
    assert [text.get_text() for text in ax.texts] == ["3%", "10%", "50%", "90%", "97%"]
    assert np.diff([text.xy[1] for text in ax.texts]).min() > 0.03 * np.ptp(ax.get_ylim())
    (ax,) = gl.lm("y ~ x", {"x": x, "y": rng.normal(50 + x)}).plot_centiles("x").axes
    assert_allclose([text.xy[1] for text in ax.texts], [line.get_ydata()[-1] for line in ax.lines])
