"""`nls` with groups, vectors, backgrounds, counts, self-starting models, lists and solvers."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline

import gamlite as gl

GROUPED = "grouped ~ a[g] * exp(-x / tau)"


@pytest.fixture
def d(r):
    return pd.DataFrame(r("curves")["data"])


@pytest.fixture
def grouped(d):
    return gl.nls(GROUPED, d, start={"a": 1, "tau": 1}, background="~ x", weights="w")


def assert_as_r(fit, answer):
    assert_allclose(fit.params, answer["params"], rtol=2e-5)
    assert_allclose(fit.bse, answer["bse"], rtol=1e-4)
    assert_allclose(fit.aic, answer["aic"], rtol=1e-7)
    # R interpolates its profiles, to a few thousandths of a standard error.
    assert (np.abs(fit.conf_int(method="profile") - np.array(answer["profile"])).max(axis=1) < 0.01 * fit.bse).all()


def reloaded(fit, tmp_path, rows=False, **env):
    fit.save(tmp_path / "fit.gamlite", rows=rows)
    return gl.load(tmp_path / "fit.gamlite", env=env)


def test_groups_and_a_background_equal_r(grouped, r):
    assert list(grouped.params.index) == ["a[0]", "a[1]", "a[2]", "tau", "Intercept", "x"]
    assert_as_r(grouped, r("curves")["grouped"])
    assert "[2] is 'c'" in str(grouped.summary())


def test_a_background_is_the_same_terms_written_out(grouped, d):
    plain = gl.nls(
        f"{GROUPED} + b0 + b1 * x", pl.from_pandas(d), start={"a": 1, "tau": 1, "b0": 0, "b1": 0}, weights="w"
    )
    for read in (lambda f: f.predict_interval(d[:5]), lambda f: f.model_matrix(), lambda f: f.cov_params("HC3")):
        assert_allclose(read(grouped), read(plain), rtol=1e-5, atol=1e-9)


def test_groups_survive_saving_and_updating(grouped, d, tmp_path):
    assert_allclose(reloaded(grouped, tmp_path).predict_interval(d), grouped.predict_interval(d))
    assert_allclose(
        reloaded(grouped, tmp_path, rows=True).conf_int(method="profile"), grouped.conf_int(method="profile")
    )
    assert len(grouped.update(". ~ .", d[d.g != "a"]).params) == 5
    assert_allclose(grouped.update(". ~ .", start=grouped.params[:4]).params, grouped.params, rtol=1e-5)
    with pytest.raises(gl.DataError, match="never met the level 'z'"):
        grouped.predict({"x": [1], "g": ["z"]})


@pytest.mark.parametrize("numbered", [False, True])
def test_a_grouped_fit_has_a_curve_for_each_group(d, numbered):
    d = d.assign(g=d.g.map({"a": 10, "b": 20, "c": 30})) if numbered else d
    fit = gl.nls(GROUPED, d, start={"a": 1, "tau": 1})
    top = fit.plot().axes[0]
    assert [text.get_text() for text in top.get_legend().get_texts()] == list(map(str, d.g[:3]))
    for line, level in zip(top.lines, d.g[:3], strict=True):
        assert_allclose(line.get_ydata(), fit.predict(pd.DataFrame({"x": line.get_xdata(), "g": level})))


def test_a_fixed_entry_is_a_constant(d):
    held = gl.nls(GROUPED, d, start={"a": [2, 1, 1], "tau": 1}, fixed=["a[0]"], bounds={"a": (0, 4), "a[1]": (0, 9)})
    formula = "grouped ~ ifelse(g == 'a', 2, ifelse(g == 'b', b, c)) * exp(-x / tau)"
    written = gl.nls(formula, d, start={"b": 1, "c": 1, "tau": 1}, bounds={"c": (0, 4)})
    assert list(held.params.index) == ["a[1]", "a[2]", "tau"] and held.params["a[2]"] == 4
    assert_allclose(held.bse, written.bse, rtol=1e-6)
    assert held.conf_int(method="profile").loc["a[2]", "upper"] == 4


@pytest.mark.parametrize("name", ["SSlogis", "SSfpl", "SSmicmen", "SSasymp", "SSgompertz"])
def test_self_starting_models_equal_r(name, d, r):
    answer = r("curves")["starters"][name]
    fit = gl.nls(answer["formula"], d)
    assert_as_r(fit, answer)
    assert_allclose(gl.nls(answer["formula"], d.assign(x=d.x * 1e3)).deviance, fit.deviance)


def test_a_self_starting_model_takes_groups_and_starts(d):
    fit = gl.nls("micmen ~ SSmicmen(x, Vm[g], K) + b", d, start={"b": 0})
    assert_allclose(fit.params[["Vm[0]", "Vm[2]", "K"]], [6, 6, 2], rtol=0.15)


def test_counts_equal_r(d, r):
    counts = {"family": "poisson", "background": "~ 1"}
    fit = gl.nls("counts ~ a * exp(-x / tau)", d, start={"a": 5, "tau": 2}, fixed="tau", **counts)
    assert_as_r(fit, r("curves")["counts"])
    free, answer = gl.nls("counts ~ a * exp(-x / tau)", d, start={"a": 5, "tau": 1}, **counts), r("curves")["decay"]
    assert_allclose([free.params["tau"], free.deviance], [answer["tau"], answer["deviance"]], rtol=1e-6)
    assert gl.anova(fit, free)["df"][1] == 1


def test_sparse_counts_keep_their_total():
    t = np.linspace(0, 30, 300)
    data = {"t": t, "y": np.random.default_rng(0).poisson(8 * np.exp(-t / 2))}
    fit = gl.nls("y ~ a * exp(-t / tau)", data, start={"a": 1, "tau": 5}, family="poisson")
    assert fit.fittedvalues.sum() == pytest.approx(data["y"].sum())


@pytest.mark.parametrize(
    ("curve", "more"),
    [("a * t / (k + t)", {}), ("a * pmax(t - k, 0)", {}), ("a * exp(-k * t)", {"background": "~ 1"})],
)
def test_counts_whose_mean_reaches_zero(curve, more):
    t = np.linspace(0, 20, 200)
    env = {"t": t, "exp": np.exp, "pmax": np.maximum}
    y = np.random.default_rng(0).poisson(eval(curve, env | {"a": 50, "k": 3}))
    fit = gl.nls(f"y ~ {curve}", {"t": t, "y": y}, start={"a": 30, "k": 2}, family="poisson", **more)

    def deviance(theta):
        mean = eval(curve, env | {"a": theta[0], "k": theta[1]})
        return 2 * special.kl_div(y, mean).sum()

    best = optimize.minimize(deviance, [50, 3], method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-10})
    assert np.abs((fit.params[:2] - best.x) / fit.bse[:2]).max() < 0.01
    assert fit.hatvalues.sum() == pytest.approx(len(fit.params))
    assert np.square(fit.residuals("deviance")).sum() == pytest.approx(fit.deviance)
    assert np.isfinite([*fit.residuals("pearson"), *fit.cov_params(kind="HC0").to_numpy().ravel(), fit.aic]).all()


def test_a_function_that_fails_on_shuffled_rows_is_told_of_whole_columns():
    def decay(t, k):
        return integrate.solve_ivp(lambda _, y: -k * y, (0, t[-1]), [1], t_eval=t).y[0]

    with pytest.raises(gl.FormulaError, match="whole_columns=True"):
        gl.nls("y ~ decay(t, k)", {"t": [1, 2, 3, 4], "y": [0.6, 0.4, 0.2, 0.1]}, start={"k": 1})


def test_a_profile_that_levels_off_is_unbounded():
    data = {"x": [1, 2, 3, 4, 5], "y": [1.2, 1.7, 3.3, 3.5, 4.6]}
    ends = gl.nls("y ~ SSmicmen(x, Vm, K)", data).conf_int(method="profile")
    assert np.isinf(ends["upper"]).all() and (ends["lower"] > 0).all()


def test_spline_equals_r_and_is_a_natural_basis(d, r):
    knots = [1, 3, 4, 8]
    known = gl.lm("logis ~ 0 + spline(x, knots, [2, -1, 0.5, 1])", d)
    assert_allclose(known.model_matrix().iloc[:, 0], r("curves")["spline"], rtol=1e-9)
    fit = gl.nls("logis ~ spline(x, values=v, knots=knots)", d, start={"v": np.zeros(len(knots))})
    basis = gl.lm("logis ~ ns(x, knots=[3, 4], Boundary.knots=[1, 8])", d)
    assert_allclose(fit.predict_interval(), basis.predict_interval(), rtol=1e-7)


@pytest.mark.parametrize("name", ["spline", "total", "SSlogis"])
def test_a_callers_function_of_the_same_name_comes_first(name, d):
    fit = gl.nls(f"micmen ~ {name}(x, a)", d, start={"a": 1}, env={name: lambda x, a: a * x})
    assert fit.params["a"] == pytest.approx(gl.lm("micmen ~ 0 + x", d).params["x"])


def test_nested_lists_have_exact_derivatives(tmp_path):
    rng, knots = np.random.default_rng(0), np.array([0.0, 1, 2, 3])
    cells = [[rng.uniform(0, 3, rng.integers(0, 4)) for _ in range(rng.integers(1, 4))] for _ in range(80)]
    data = pd.DataFrame({"r": cells, "q": [rng.uniform(1, 2, len(cell)) for cell in cells], "g": ["a", "b"] * 40})

    def energy(theta):
        curve, (a, b, k, c) = CubicSpline(knots, [1, *theta[:3]], bc_type="natural"), theta[3:]
        return np.array(
            [
                sum(
                    np.tanh(k * (curve(r) * q + c).sum()) + {"a": a, "b": b}[g] * (r**k).sum()
                    for r, q in zip(rs, qs, strict=True)
                )
                for rs, qs, g in data.to_numpy()[:, :3]
            ]
        )

    truth = np.array([0.5, 0.2, 0.4, 0.3, 0.6, 0.5, 0.1])
    data["y"] = energy(truth) + rng.normal(0, 1e-3, 80)
    formula = "y ~ total(tanh(k * total(spline(r, knots, v) * q + c)) + total(a[g] * power(r, k)))"
    start, env = {"v": [1, 0.4, 0.3, 0.3], "a": 0.5, "k": 0.6, "c": 0}, {"knots": knots, "power": lambda r, k: r**k}
    fit = gl.nls(formula, data, start=start, fixed=["v[0]"], env=env)
    theta = fit.params.to_numpy()
    assert (np.abs(theta - truth) < 4 * fit.bse).all()
    slopes = [(energy(theta + step) - energy(theta - step)) / 2e-6 for step in 1e-6 * np.eye(7)]
    assert_allclose(fit.model_matrix(), np.transpose(slopes), atol=1e-6)
    assert_allclose(reloaded(fit, tmp_path, rows=True, **env).predict(data[::-1]), energy(theta)[::-1])
    assert fit.plot().axes[1].get_xlabel() == "fitted value"
    assert_allclose(gl.lm("y ~ total(q^2)", data).model_matrix().iloc[:, 1], [q @ q for q in data.q])
    with pytest.raises(gl.FormulaError, match="gives a list for each row"):
        gl.nls("y ~ a * total(r)", data, start={"a": 1})
    with pytest.raises(gl.DataError, match=r"In row 0.*same lengths"):
        gl.nls("y ~ a * total(total(r * q))", data.assign(q=[np.ones(9)] * 80), start={"a": 1})


def test_a_convolution_gets_whole_columns(tmp_path):
    def blurred(t, shape):
        return np.convolve(shape[0] * np.exp(-t / shape[1]), np.ones(20) / 20)[: len(t)]

    t = np.linspace(0, 10, 70_000)
    data = {"t": t, "y": blurred(t, [3, 2]) + np.random.default_rng(0).normal(0, 0.1, len(t))}
    with pytest.raises(gl.FormulaError, match="whole_columns=True"):
        gl.nls("y ~ blurred(t, p)", data, start={"p": [1, 1]})
    fit = gl.nls("y ~ blurred(t, p)", data, start={"p": [1, 1]}, whole_columns=True)
    expected = blurred(t, fit.params.to_numpy())
    assert_allclose(fit.params, [3, 2], rtol=0.01)
    assert_allclose(fit.fittedvalues, expected)
    assert_allclose(reloaded(fit, tmp_path, blurred=blurred).predict(data), expected)
    assert fit.plot().axes[0].lines[0].get_ydata()[0] == pytest.approx(expected[0])
    pd.DataFrame(data).to_parquet(tmp_path / "d.parquet")
    for apart in (lambda: fit.predict(tmp_path / "d.parquet"), lambda: fit.means("t"), lambda: fit.slopes("t")):
        with pytest.raises(gl.DataError, match="whole columns"):
            apart()


def _by_solver(t, k):
    times, places = np.unique(t, return_inverse=True)
    return solve_ivp(lambda _, y: -k * y, (0, times[-1]), [1], t_eval=times).y[0, places]


@pytest.mark.parametrize(
    "decay",
    [
        _by_solver,
        lambda t, k: np.exp(-k * t).round(5),
        lambda t, k: np.exp(-k * t).astype(np.float32),
        lambda t, k: np.exp(-k * t) + 1e-5 * np.sin(1e12 * k * t),
    ],
)
def test_a_solvers_noise_is_not_refused(decay, d):
    exact = gl.nls("asymp ~ b + a * exp(-k * x)", d, start={"a": 1, "k": 1, "b": 0})
    fit = gl.nls("asymp ~ b + a * decay(x, k)", d, start={"a": 1, "k": 1, "b": 0})
    assert (np.abs(fit.params - exact.params) < 0.15 * exact.bse).all()
    assert_allclose(fit.bse, exact.bse, rtol=0.02)


@pytest.mark.parametrize(
    "right, arguments, message",
    [
        ("a[g] * x", {"start": {"a": [1, 2]}}, "3 levels, and a has 2 starts"),
        ("a[2] * x", {"start": {"a": [1, 2]}}, "numbered from 0 to 1"),
        ("a[0] * x", {}, "only a vector parameter"),
        ("a * x[0]", {}, "only a vector parameter"),
        ("a", {"start": {"a": [1, 2]}}, "a is a vector"),
        ("2 * x", {"start": None}, "start must give"),
        ("a * x", {"fixed": ["b"]}, "fixed has 'b'"),
        ("a * x", {"fixed": ["a"]}, "nothing to fit"),
        ("a * x", {"fixed": {"a": 1}}, "list of names"),
        ("a * x", {"background": "y ~ x"}, "right side of a formula"),
        ("a * x", {"background": "~ I(a * w)"}, "cannot hold the parameter a"),
        ("a * x", {"background": "~ x"}, "a, the background cannot be told apart"),
        ("a * x", {"whole_columns": True}, "no effect"),
        ("a * x", {"family": "gamma"}, "family"),
        ("a * (x - 5)", {"family": "poisson"}, "expected count"),
        ("a * total(x)", {}, "there is none here"),
        ("spline(x, [3, 1], a)", {"start": {"a": [1, 2]}}, "increasing order"),
        ("spline(x, [1, 2, 3], a)", {"start": {"a": [1, 2]}}, "each of its 3 knots"),
        ("SSlogis(x, a, b)", {}, r"SSlogis\(input, Asym, xmid, scal\)"),
    ],
)
def test_bad_requests_are_refused(right, arguments, message, d):
    with pytest.raises(ValueError, match=message):
        gl.nls(f"counts ~ {right}", d, **{"start": {"a": 1}} | arguments)
