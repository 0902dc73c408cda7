"""What a table of fits shows besides their coefficients."""

from numpy.testing import assert_allclose

import gamlite as gl


def test_a_table_tells_families_and_random_effects_apart(sim):
    mixed = gl.glm("count ~ x + (1 | site)", sim, family="poisson")
    smooth = gl.gam("count ~ s(x, k=5) + (1 | site)", sim, family="negative_binomial")
    rows = {
        label.strip(): cells
        for _, label, *cells in (line.split("|") for line in gl.table(mixed, smooth).to_markdown().splitlines()[:-2])
    }
    assert_allclose(float(rows["site: sd(Intercept)"][0]), mixed.variance_components["estimate"].iloc[0], rtol=1e-3)
    assert "poisson, log" in rows["Family"][0] and "negative" in rows["Family"][1]
    assert not rows["AIC"][1].strip() and not rows["AIC (conditional)"][0].strip()
