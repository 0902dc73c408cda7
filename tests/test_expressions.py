"""What a formula may say and reach, what it is called, and how it is refused."""

import contextlib
import pickle

import formulaic
import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gamlite as gl
from gamlite.formula.algebra import parse_formula

RNG = np.random.default_rng(0)
SMALL = pd.DataFrame(RNG.uniform(size=(80, 3)), columns=["y", "x", "z"]).assign(
    g=RNG.choice(list("abc"), 80), h=RNG.choice(list("pq"), 80)
)
ignore_warnings = pytest.mark.filterwarnings("ignore::gamlite.GamliteWarning")


def columns(right, **env):
    return gl.lm(f"y ~ 0 + {right}", SMALL, env=env).model_matrix().to_numpy()


@pytest.mark.parametrize(
    "right",
    [
        "x * g * h",
        "0 + g + g:x",
        "np.log(x) + I(z ** 2) + center(z) + scale(x)",
        "poly(x, 3) + bs(z, df=5)",
        "C(g) + `unit price`",
        "Q('unit price')",
        *(f"C(g, contr.{scheme})" for scheme in ("treatment", "sum", "helmert", "poly", "diff", "SAS")),
        "C(g, Treatment('b'))",
    ],
)
@ignore_warnings
def test_names_are_formulaics(right):
    frame = SMALL.assign(**{"unit price": SMALL.z})
    assert list(gl.lm(f"y ~ {right}", frame).params.index) == list(formulaic.model_matrix(right, frame).columns)


# Bare variables crossed and nested at random: R and patsy code these differently, but span the same columns.
NAMES = st.sampled_from("xzgh")
SUMS = st.lists(st.lists(NAMES, min_size=1, max_size=3), min_size=1, max_size=3)


@ignore_warnings
@given(SUMS, st.sampled_from("*/"), st.sampled_from(["", " - 1"]))
def test_column_space_is_patsys(terms, operator, ending):
    right = " + ".join(operator.join(term) for term in terms) + ending
    ours, theirs = gl.lm(f"y ~ {right}", SMALL).model_matrix(), np.asarray(patsy.dmatrix(right, SMALL))
    assert len({np.linalg.matrix_rank(matrix) for matrix in (ours, theirs, np.hstack([ours, theirs]))}) == 1


@pytest.mark.parametrize(
    "python, r",
    [
        ("I(x ** 2)", "I(x^2)"),
        ("np.log(x) + np.maximum(x, z)", "log(x) + pmax(x, z)"),
        ("np.where(x > 0.5 and not z > 0.5, x, np.pi)", "ifelse(x > 0.5 & !z > 0.5, x, pi)"),
        ("I(g in ('a', 'b'))", "I(g %in% c('a', 'b'))"),
        ("I(9 * x % 2) + I(9 * x // 2)", "I((9 * x) %% 2) + I((9 * x) %/% 2)"),
        ("ns(x, knots=[0.5], boundary_knots=[0, 1])", "ns(x, knots=0.5, Boundary.knots=c(0, 1))"),
        ("bs(x, df=5, include_intercept=True, lower_bound=0, upper_bound=1)", "bs(x, 5, NULL, 3, TRUE, 0:1)"),
        ("standardize(x, ddof=1) + center(z)", "scale(x) + I(z - mean(z))"),
        ("piecewise(x, [0.5], degree=2, continuity=0)", "x + I(x^2) + pmax(x - 0.5, 0) + I(pmax(x - 0.5, 0)^2)"),
        ("piecewise(x, [0.5], degree=0)", "as.numeric(x >= 0.5)"),
    ],
)
def test_spellings_agree(python, r):
    assert_allclose(columns(python), columns(r), atol=1e-14)


def cubed(values, shift=0):
    return (values - shift) ** 3


def test_the_callers_names_are_kept_with_the_fit():
    knots, power = [0.3, 0.6], 2  # noqa: F841
    fit = gl.lm("y ~ ns(x, knots=knots) + I(z^power) + cubed(z, mean(z))", SMALL)
    knots[0] = 0.1
    written = gl.lm("y ~ ns(x, knots=c(0.3, 0.6)) + I(z^2) + I((z - mean(z))^3)", SMALL)
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(SMALL[:3]), written.fittedvalues[:3])
    assert_allclose(fit.update(". ~ .").params, written.params)


def test_env_replaces_the_callers_scope_and_columns_come_first():
    assert_allclose(columns("I(k * x)", k=2, x=100), columns("I(2 * x)"))
    with pytest.raises(gl.FormulaError, match="no function 'cubed'"):
        columns("cubed(x)")


def test_a_function_that_looks_across_rows_is_refused():
    with pytest.raises(gl.FormulaError, match="from that row alone"):
        columns("demean(x)", demean=lambda values: values - values.mean())


@pytest.mark.parametrize(
    "right",
    [
        "len(x)",
        "eval('x')",
        "I(x.T)",
        "x.sum()",
        "np.sort(x)",
        "np.add(x, z, x)",
        "np.log(x, out=z)",
        "table.x",
        "f(x)",
    ],
)
def test_builtins_and_attributes_are_out_of_reach(right):
    with pytest.raises(gl.FormulaError):
        columns(right, table=SMALL, f=sorted)


@pytest.mark.parametrize(
    "right, message",
    [
        ("x^2", r"Write I\(x\^2\)"),
        ("2 * x", "A constant is not a term"),
        ("x + -z", "Two operators"),
        ("1 | g", "random effect"),
        ("x + y", "also on the right"),
        (". - zz", "no column 'zz'"),
        ("offset(x):g", "no interaction"),
        ("I(0 < x < 1)", "cannot be chained"),
        ("I(x %in% z)", "varies by row"),
        ("I(x * c(1, 2))", "list of values"),
        ("I(g == 1)", "text with a number"),
        ("I(log(x - 0.5) > 0)", "NaN"),
        ("ifelse(g, 1, 0)", "true or false"),
        ("as.numeric(factor(x))", "levels"),
        ("I(x * sd(1))", "at least 2 numbers"),
        ("lg(x)", "Did you mean 'log'"),
        ("cut(x, c(0, 0.5))", "none of the intervals"),
        ("relevel(g, 'B')", "Did you mean 'b'"),
        ("factor(g, levels=c('a', 'b'))", "lacks 'c'"),
        ("poly(round(x), 2)", "3 distinct values"),
        ("poly(1 / x, 25)", "rounding spoils"),
        ("ns(x, knots=2)", "not inside"),
        ("bs(x, df=6, knots=0.5)", "needs 3 knots"),
        ("piecewise(x, [0.5], continuity=3)", "below the degree"),
        ("s(x)", r"Use gam\(\)"),
    ],
)
def test_mistakes_are_explained(right, message):
    with pytest.raises((gl.FormulaError, gl.DataError), match=message):
        columns(right)


def test_an_error_points_at_its_place():
    with pytest.raises(gl.FormulaError, match=r"\n    y ~ x \+ ns\(z\n {14}\^$"):
        gl.lm("y ~ x + ns(z", SMALL)


@pytest.mark.parametrize(
    "change, formula",
    [(". ~ . + z", "y ~ x + z"), ("~ . * g", "y ~ (x) * g"), ("log(.) ~ .", "log(y) ~ x"), (". + z", "y ~ x + z")],
)
def test_updated_formulas_read_well(change, formula):
    assert gl.lm("y ~ x", SMALL).update(change, SMALL).formula == formula


def test_update_can_remove_an_offset():
    assert_allclose(gl.lm("y ~ x + offset(z)", SMALL).update("~ . - offset(z)").params, gl.lm("y ~ x", SMALL).params)


PIECES = [*"xzg012.+-*/:^~(),[]`'|!=<", "%in%", "I(", "c(", "ns(", " "]


@settings(max_examples=300)
@given(st.text(max_size=20) | st.lists(st.sampled_from(PIECES), max_size=10).map(lambda parts: "y ~" + "".join(parts)))
def test_any_string_parses_or_is_a_formula_error(text):
    with contextlib.suppress(gl.FormulaError):
        assert parse_formula(text, ("y", "x")).text == text


FUNCTIONS = "I log round ifelse pmin c seq mean max sd quantile scale factor relevel C cut poly bs ns piecewise offset"
VALUES = st.sampled_from(
    ["x", "z", "g", "0", "1", "3", "0.5", "-1", "1e300", "Inf", "'a'", "TRUE", "NULL", "c()", "Sum"]
)
CALLS = st.recursive(
    VALUES,
    lambda inner: (
        st.builds("{}({})".format, st.sampled_from(FUNCTIONS.split()), st.lists(inner, max_size=3).map(", ".join))
        | st.builds("({} {} {})".format, inner, st.sampled_from(["+", "^", ">", "==", "&", ":", "%in%"]), inner)
    ),
    max_leaves=5,
)


@ignore_warnings
@settings(max_examples=300)
@given(st.sampled_from(FUNCTIONS.split()), st.lists(CALLS, min_size=1, max_size=3))
def test_any_call_fits_or_is_explained(function, arguments):
    with contextlib.suppress(gl.FormulaError, gl.DataError):
        fit = gl.lm(f"y ~ {function}({', '.join(arguments)})", SMALL, env={})
        assert_allclose(fit.predict(SMALL[:1]), fit.fittedvalues[:1], rtol=1e-6)


@pytest.mark.parametrize(
    "right, message",
    [
        ("(" * 60 + "x" + ")" * 60, "50 deep"),
        ("I(" + "-" * 5000 + "x)", "200 operators"),
        ("I(" + "x^" * 5000 + "x)", "200 operators"),
        ("I" + "(" * 20 + "x" + ("+1" * 150 + ")") * 20, "200 operators"),
        ("*".join(f"x{i}" for i in range(40)), "limit is 20,000"),
        (f"({'+'.join(f'x{i}' for i in range(40))})^40", "limit is 20,000"),
        ("I(x * sum(1:1e12))", "1,000,000 values"),
        ("bs(x, df=1e6)", "GiB"),
    ],
    ids=range(8),
)
def test_oversized_formulas_are_refused(right, message):
    with pytest.raises((gl.FormulaError, gl.DataError), match=message):
        columns(right)


def test_the_deepest_expression_allowed_fits_and_pickles():
    fit = gl.lm(f"y ~ I(x{' + z' * 190})", SMALL)
    assert_allclose(pickle.loads(pickle.dumps(fit)).params, gl.lm("y ~ I(x + 190 * z)", SMALL).params)


def test_long_formulas():
    names = tuple(f"x{i}" for i in range(4000))
    added, left = (
        parse_formula(f"y ~ {' + '.join(names)}", ()),
        parse_formula(f"y ~ . - {' - '.join(names[1:])}", names),
    )
    assert len(added.terms) == 4000 and left.right_side() == "x0"


def test_bases_on_arrays_are_those_of_formulas():
    for function, right in [(gl.poly, "poly(x, 4)"), (gl.bs, "bs(x, 4)"), (gl.ns, "ns(x, 4)")]:
        found = function([np.nan, *SMALL.x], 4)
        assert np.isnan(found[0]).all()
        assert_allclose(found[1:], columns(right))
    assert list(gl.cut([0, 5, 10], 2)) == ["(-0.01,5]", "(-0.01,5]", "(5,10]"]


def test_round_breaks_near_ties_as_r_does():
    data = {"x": [0.15, 0.25, 0.35, 0.45, 0.65, -1.15], "y": np.arange(6.0)}
    assert_allclose(gl.lm("y ~ round(x, 1)", data).model_matrix().iloc[:, 1], [0.1, 0.2, 0.3, 0.4, 0.7, -1.1])


ACROSS_ROWS = [lambda x: x / x.max(), lambda x: x - x.min(), lambda x: x - np.median(x), np.cumsum, np.sort]


@pytest.mark.parametrize("function", ACROSS_ROWS)
@pytest.mark.parametrize("n", [4, 101, 50_001])
def test_looking_across_rows_is_refused_in_any_order(function, n):
    for x in (np.linspace(20, 80, n), np.linspace(80, 20, n), 1.0 + (np.arange(n) == n // 3)):
        with pytest.raises(gl.FormulaError, match="from that row alone"):
            gl.lm("y ~ f(x)", {"x": x, "y": np.cos(np.arange(n))}, env={"f": function})


def test_a_start_of_zero_does_not_hide_a_look_across_rows(sim):
    with pytest.raises(gl.FormulaError, match="from that row alone"):
        gl.nls("y ~ c + f(x, a)", sim, start={"c": 0, "a": 0}, env={"f": lambda x, a: a * x / x.max()})


@pytest.mark.parametrize(
    "term", ["I(x / T)", "exp(F * x)", "I(x > T)", "I(x * log(T))", "f(x, T)", "ifelse(x > 0.5, T, z)"]
)
def test_t_and_f_are_no_numbers(term, sim):
    with pytest.raises(gl.FormulaError, match=r"no column '[TF]'"):
        gl.lm(f"y ~ {term}", sim, env={"f": np.add})


@pytest.mark.parametrize("term", ["poly(x, 2, raw=T)", "scale(x, T, F)", "ifelse(x > 0.5, T, F)", "I((x > 0.5) == F)"])
def test_t_and_f_are_logical_values(term, sim):
    spelt_out = term.replace("T", "TRUE").replace("F", "FALSE")
    assert gl.lm(f"y ~ {term}", sim).deviance == gl.lm(f"y ~ {spelt_out}", sim).deviance
