"""R's arguments and families get an error with gamlite's spelling, and that spelling exists."""

import inspect
import re

import pytest

import gamlite as gl
from gamlite import r_names


@pytest.fixture
def fit(sim):
    return gl.lm("y ~ x", sim)


@pytest.mark.parametrize(
    ("function", "arguments", "hint"),
    [
        (gl.gam, {"method": "GCV.Cp"}, "criterion='GCV'"),
        (gl.gam, {"min.sp": 1.4}, "closest is to fix it"),
        (gl.gam, {"method": "GACV.Cp"}, "closest is criterion='GCV'"),
        (gl.nls, {"algorithm": "plinear"}, "y ~ a * f"),
        (gl.gam, {"na.action": "na.omit"}, "always left out"),
        (gl.lm, {"REML": False}, "criterion='ML'"),
        (gl.lm, {"family": "poisson"}, "glm()"),
        (gl.lm, {"dispersion": "~ x"}, "glm(dispersion="),
        (gl.glm, {"ziformula": "~ z"}, "zero='~ z'"),
        (gl.glm, {"tau": 0.9}, "gl.Quantile"),
        (gl.glm, {"nAGQ": 5}, "Laplace"),
        (gl.lasso, {"lambda_": 0.1}, "lam=0.1"),
        (gl.lasso, {"nfolds": 5}, "cv=5"),
        (gl.pls, {"ncomp": 2}, "max_components=2"),
        (gl.loess, {"family": "symmetric"}, "robust=True"),
        (gl.cross_validate, {"method": "REML"}, "criterion='REML'"),
        (gl.loess, {"spam": 1}, "Its arguments are formula, data, weights"),
    ],
)
def test_fitting_functions(sim, function, arguments, hint):
    with pytest.raises(TypeError, match=re.escape(hint)):
        function("y ~ x", sim, **arguments)


@pytest.mark.parametrize(
    ("method", "arguments", "hint"),
    [
        ("predict", {"type": "link"}, "scale='link'"),
        ("predict", {"type": "terms"}, "predict_terms"),
        ("predict", {"newdata": {"x": [1]}}, "new="),
        ("predict", {"se.fit": True}, "predict_interval"),
        ("predict", {"interval": "prediction"}, "kind='prediction'"),
        ("residuals", {"type": "pearson"}, "kind='pearson'"),
        ("anova", {"type": 3}, "kind='III'"),
        ("robust", {"type": "HC1"}, "kind='HC1'"),
        ("check", {"pch": 1}, "takes none"),
    ],
)
def test_methods(fit, method, arguments, hint):
    with pytest.raises(TypeError, match=re.escape(hint)):
        getattr(fit, method)(**arguments)


@pytest.mark.parametrize(
    ("family", "hint"),
    [
        ("binomial(link='probit')", "Write family='binomial', link='probit'."),
        ("Gamma(log)", "Write family='gamma', link='log'."),
        ("poisson()", "Write family='poisson'."),
        ("nb", "Write family='negative_binomial'."),
        ("nb(theta=3)", "Write family=gl.NegativeBinomial(theta=3)."),
        ("Tweedie(p = 1.5)", "Write family=gl.Tweedie(power=1.5)."),
        ("quasi(variance='mu(1-mu)', link='logit')", "Write family='quasibinomial', link='logit'."),
        ("quasi(variance='mu')", "Write family='quasipoisson', link='identity'."),
        ("Tweedie(1.25, power(0.1))", "Write family=gl.Tweedie(power=1.25), link='power(0.1)'."),
        ("poisson(link = power(lambda = 1/3))", "link='power(lambda = 1/3)'"),
        ("mvn(d=2)", "another model: a separate fit"),
        ("betar(theta=3)", "its theta. Without that, the model is family='beta'."),
        ("ziP()", "hurdle"),
    ],
)
def test_families(sim, family, hint):
    with pytest.raises(ValueError, match=re.escape(hint)):
        gl.glm("count ~ x", sim, family=family)


def test_calls_in_rs_shape(sim, fit):
    with pytest.raises(TypeError, match=r"family=\.\.\."):
        gl.glm("hit ~ x", "binomial", sim)
    with pytest.raises(TypeError, match="needs data"):
        gl.lm("y ~ x")
    with pytest.raises(AttributeError, match=r"fit\.params"):
        fit.coef  # noqa: B018


@pytest.mark.parametrize(
    ("formula", "hint"),
    [
        ("count ~ x | z", "zero="),
        ("y ~ d$x", "write x"),
        ("y ~ ns(x, , 0.5)", "left empty"),
        ("y ~ ns(x, df=x[1])", "R counts from 1"),
        ("cbind(y, z) ~ x", "fit each one apart.*pls"),
        (["y ~ x", "~ z"], "dispersion="),
    ],
)
def test_formulas_in_rs_shape(sim, formula, hint):
    with pytest.raises(gl.FormulaError, match=hint):
        gl.glm(formula, sim)


def test_a_smooth_lists_only_arguments_that_can_be_written(sim):
    with pytest.raises(gl.FormulaError, match="Its arguments are its variables, df, "):
        gl.gam("y ~ s(x, spam=1)", sim)


def test_only_a_frame_with_an_index_is_told_of_it(sim, fit):
    for data in (sim, dict(sim)):
        with pytest.raises(gl.FormulaError) as error:
            gl.lm("y ~ elevation", data)
        assert "index" not in str(error.value)
    with pytest.raises(gl.DataError, match="reset_index"):
        fit.predict(sim.set_index("x"))


def test_a_function_may_name_its_r_package(sim):
    fit = gl.lm("y ~ splines::ns(x, 3) + z", sim)
    assert fit.params.equals(gl.lm("y ~ ns(x, 3) + z", sim).params)
    assert fit.update(". ~ . - splines::ns(x, 3)", sim).params.size == 2


def test_rs_fitting_functions_are_pointed_to_ours():
    with pytest.raises(AttributeError, match=r"gl\.lm\("):
        gl.lmer  # noqa: B018


def test_the_tables_name_what_exists():
    members = [getattr(gl, name) for name in gl.__all__]
    members += [member for kind in (gl.AdditiveFit, gl.Path) for _, member in inspect.getmembers(kind)]
    arguments = {name for each in members if inspect.isfunction(each) for name in inspect.signature(each).parameters}
    assert {rule.ours for rule in r_names.ARGUMENTS} <= {"", *arguments}
    assert all(hasattr(gl.AdditiveFit, re.match(r"\w+", ours)[0]) for ours in r_names.ATTRIBUTES.values())
