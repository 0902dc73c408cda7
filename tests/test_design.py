"""The compact kernels against dense NumPy, and B-splines against SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline

from gamlite.linalg.blocks import dense_block, indicator_block, product, product_order
from gamlite.linalg.bsplines import BSplines, count_below
from gamlite.linalg.covariance import DenseCovariance
from gamlite.linalg.maps import LinearMap
from gamlite.linalg.rows import DesignRows

KINDS = ("dense", "factor", "cubic", "quintic")


def basis(kind, n, rng):
    """A block, and the matrix that it stands for."""
    if kind == "dense":
        values = rng.normal(size=(3, n))
        return dense_block(values), values.T
    if kind == "factor":
        codes = rng.integers(4, size=n)
        return indicator_block(codes, 4), np.eye(4)[codes]
    splines, x = BSplines.clamped(np.array([0, 0.4, 1]), 3 if kind == "cubic" else 5), rng.uniform(size=n)
    matrix = BSpline.design_matrix(x, splines.knots, splines.degree).toarray()
    return splines.block(x), np.pad(matrix, [(0, 0), (0, splines.size - splines.count)])


def term(kinds, n, rng):
    blocks, matrices = zip(*(basis(kind, n, rng) for kind in kinds), strict=True)
    matrix = np.ones((n, 1))
    for i in product_order([block.storage for block in blocks]):
        matrix = (matrices[i][:, :, None] * matrix[:, None]).reshape(n, -1)
    return product(blocks), matrix


def assert_acts_as(rows, matrix, rng):
    n, size = matrix.shape
    b, v, weights = rng.normal(size=(2, size)), rng.normal(size=(2, n)), rng.uniform(rng.choice([-1, 0]), 1, n)
    assert_allclose(rows.times(b), b @ matrix.T, atol=1e-11)
    assert_allclose(rows.transpose_times(v), v @ matrix, atol=1e-11)
    assert_allclose(rows.gram(weights) @ np.eye(size), matrix.T * weights @ matrix, atol=1e-11)
    middle = b.T @ b
    bordered = rows.gram(np.ones(rows.n)).selected(DenseCovariance(middle))
    assert_allclose(rows.quadratic_forms(bordered), np.square(matrix @ b.T).sum(axis=1), atol=1e-9)


@pytest.mark.parametrize("second", KINDS)
@pytest.mark.parametrize("first", KINDS)
def test_a_product_alone(rng, first, second):
    block, matrix = term([first, second], 9, rng)
    assert_acts_as(DesignRows.join([block], 9), matrix, rng)


@given(
    st.lists(st.lists(st.sampled_from(KINDS[:3]), min_size=1, max_size=3), min_size=1, max_size=4),
    st.sampled_from([1, 2, 30]),
    st.booleans(),
)
def test_terms_side_by_side(terms, n, has_tail):
    rng = np.random.default_rng(0)
    terms = sorted(terms, key=lambda kinds: set(kinds) != {"dense"}) + [["factor"]] * has_tail
    blocks, matrices = zip(*(term(kinds, n, rng) for kinds in terms), strict=True)
    assert_acts_as(DesignRows.join(blocks, n, 4 * has_tail), np.hstack(matrices), rng)


@pytest.mark.parametrize("degree", [1, 2, 3, 4, 8])
def test_bsplines_on_and_beyond_their_knots(degree):
    splines = BSplines.clamped(np.array([0, 1e-3, 0.5, 0.5, 2]), degree, linear_outside=False)
    x = np.array([-1e-4, 0, 1e-3, 0.2, 0.5, 1.9, 2, 2.5])
    found = DesignRows.join([splines.block(x)], len(x)).times(np.eye(splines.count, splines.size))
    assert_allclose(found.T, BSpline(splines.knots, np.eye(splines.count), degree)(x), atol=1e-11)


@given(st.lists(st.integers(-5, 5), max_size=20))
def test_count_below_is_searchsorted(breaks):
    breaks, x = np.sort(np.array(breaks, float)), np.arange(-6, 6, 0.5)
    assert_array_equal(count_below(breaks, x), breaks.searchsorted(x, "right"))


@pytest.mark.parametrize("size", [6, 400])
def test_assembly_is_the_same_dense_or_sparse(rng, size):
    block, expected = rng.normal(size=(2, 3)), np.zeros((size, size))
    expected[:3, :3], expected[4:6, 3:6] = np.eye(3), block
    found = LinearMap.assemble((size, size), [(slice(0, 3), slice(0, 3), None), (slice(4, 6), slice(3, 6), block)])
    assert_array_equal(found.dense(), expected)
