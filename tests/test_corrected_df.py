import numpy as np
import pytest
from numpy.testing import assert_allclose

from gamlite.results.corrected_df import _factor_changes


@pytest.mark.parametrize("below", [0, 3, 30])
def test_running_sums_match_the_change_of_the_factor_in_each_direction(below):
    rng = np.random.default_rng(below)
    root, shares, half = np.triu(rng.normal(size=(25, 30)), -below), rng.normal(size=(4, 25)), rng.normal(size=(30, 30))
    gram, expected = half @ half.T, 0
    for direction in shares:
        change = np.triu(root.T @ (direction[:, None] * root))
        change[np.diag_indices(30)] /= 2
        expected += np.trace(change.T @ gram @ change)
    assert_allclose(_factor_changes(root, gram, shares), expected, rtol=1e-12)
