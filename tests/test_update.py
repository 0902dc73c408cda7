import pytest
from numpy.testing import assert_allclose

import gamlite as gl


def test_the_weights_column_is_remembered(sim):
    again = gl.lm("y ~ x", sim, weights="w").update(". ~ 1").update(". ~ z", sim)
    assert_allclose(again.params, gl.lm("y ~ z", sim, weights="w").params)


def test_arguments_that_the_new_formula_ignores_are_dropped(sim):
    fit = gl.gam("y ~ s(x)", sim, criterion="GCV", select=True)
    assert_allclose(fit.update(". ~ x", sim).params, gl.lm("y ~ x", sim).params)
    with pytest.raises(gl.FormulaError, match="no effect"):
        gl.gam("y ~ x", sim, select=True)


def test_non_linear_fits_of_one_size_are_not_nested(sim):
    fits = [gl.nls(f"amount ~ {curve}", sim, start={"a": 1, "b": 1}) for curve in ("a * exp(b * x)", "a + b * z")]
    with pytest.raises(gl.DataError, match="not nested"):
        gl.anova(*fits)


def test_a_dropped_term_leaves_the_formula_and_a_misspelt_one_is_refused(sim):
    fit = gl.lm("y ~ x * g + offset(z)", sim)
    assert fit.update(". ~ . - x:g").formula == "y ~ x + g + offset(z)"
    assert fit.update(". ~ . - offset(z) - 1").formula == "y ~ 0 + x + g + x:g"
    with pytest.raises(gl.FormulaError, match="gg"):
        fit.update(". ~ . - gg", sim)


def test_fits_of_one_formula_are_told_apart_in_anova(sim):
    assert "span 0.3" in str(gl.anova(gl.loess("y ~ x", sim), gl.loess("y ~ x", sim, span=0.3)))


def test_cross_validation_takes_arguments_that_only_some_formulas_use(sim):
    both = gl.cross_validate(["y ~ x", "y ~ s(x)"], sim, cv=3, criterion="GCV")
    alone = [gl.cross_validate("y ~ x", sim, cv=3), gl.cross_validate("y ~ s(x)", sim, cv=3, criterion="GCV")]
    assert_allclose(both["cv_error"], [table["cv_error"].iloc[0] for table in alone])
    with pytest.raises(gl.FormulaError, match="no effect"):
        gl.cross_validate(["y ~ x", "y ~ z"], sim, cv=3, criterion="GCV")
