"""Formulas against R's `terms`, `model.matrix` and `update`, and against formulaic and patsy."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gamlite as gl

R = json.loads((Path(__file__).parent / "reference/formulas.json").read_text())
# Many of these designs are aliased, tied or extrapolated on purpose.
pytestmark = pytest.mark.filterwarnings("ignore::gamlite.GamliteWarning")


@pytest.fixture
def d(sim):
    return sim.assign(tied=sim.hour.clip(8, 18))


def assert_columns(matrix, expected):
    values = np.asarray(matrix, float)
    size = np.maximum(np.abs(values).max(axis=0), 1e-3)
    assert_allclose(np.sin(np.arange(1, len(values) + 1)) @ values / size, expected / size, atol=1e-9)


def bare(names):
    """What R's and formulaic's names have in common."""
    return [re.sub(r"\[T\.|[][() '\"]", "", name).lower() for name in names]


@pytest.mark.parametrize(
    "group, right", [(group, right) for group in ("algebra", "dots", "crossed", "cuts") for right in R[group]]
)
def test_design_is_rs(d, group, right):
    fit, expected = gl.lm(f"y ~ {right}", d[["y", "x", "g", "h"]] if group == "dots" else d), R[group][right]
    assert bare(fit.edf.index.drop("Intercept", errors="ignore")) == bare(expected["labels"])
    assert bare(fit.params.index) == bare(expected["names"])
    assert_columns(fit.model_matrix(), expected["columns"])


@pytest.mark.parametrize("right", R["contrasts"])
def test_contrasts_are_rs(d, right):
    assert_columns(gl.lm(f"y ~ {right}", d).model_matrix(), R["contrasts"][right]["columns"])


@pytest.mark.parametrize("text", R["expressions"])
def test_expression_is_rs_and_frozen(d, text):
    fit = gl.lm(f"y ~ 0 + I(1 * ({text}))", d)
    assert_columns(fit.model_matrix(), R["expressions"][text])
    assert_allclose(fit.model_matrix(d.iloc[[3]]), fit.model_matrix().iloc[[3]], rtol=1e-14)


@pytest.mark.parametrize("text", R["bases"])
def test_basis_is_rs_inside_and_outside_the_range(d, text):
    fit, new = gl.lm(f"y ~ {text}", d), d[:6].assign(x=[-0.5, d.x.min(), 0.3, 0.5, d.x.max(), 1.4])
    assert_columns(fit.model_matrix(), R["bases"][text]["columns"])
    assert_columns(fit.model_matrix(new), R["bases"][text]["new"])


@pytest.mark.parametrize("old, change", [(old, change) for old in R["updates"] for change in R["updates"][old]])
def test_update_is_rs(d, old, change):
    fit = gl.lm(old, d).update(change, d)
    assert_allclose([fit.edf.sum(), fit.deviance], R["updates"][old][change], rtol=1e-9)


@pytest.mark.parametrize("contrast", ["contr.treatment(3)", "contr.treatment(base=2)"])
def test_a_number_in_contr_treatment_is_not_read_as_a_level(contrast):
    with pytest.raises(gl.FormulaError, match="relevel"):
        gl.lm(f"y ~ C(g, {contrast})", {"g": [1, 2, 3, 1, 2, 3], "y": [1, 2, 4, 2, 2, 5]})


@pytest.mark.parametrize("name", ["treatment", "sum", "helmert", "poly", "SAS"])
def test_contrasts_by_their_short_names_in_r(sim, name):
    short, full = (gl.lm(f"y ~ C(g, {prefix}{name})", sim).model_matrix() for prefix in ("", "contr."))
    assert (short.to_numpy() == full.to_numpy()).all()
