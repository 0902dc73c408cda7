"""Distinct values, quantiles and levels of columns that come in parts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gamlite.data import sketch
from gamlite.data.levels import LevelCounts
from gamlite.data.source import sorted_quantiles
from gamlite.data.table import Categorical
from gamlite.runtime import Parts, total

columns = st.lists(st.floats(-1e300, 1e300) | st.integers(-3, 3).map(float), min_size=1, max_size=300).map(np.array)


def in_parts(values, count, passes=None):
    def one_pass(function):
        if passes is not None:
            passes.append(function)
        return total(map(function, np.array_split(values, count)))

    return one_pass


@given(columns, st.integers(1, 9), st.lists(st.floats(0, 1), min_size=1, max_size=12).map(np.array))
def test_quantiles_are_exact_however_small_the_sketch(values, parts, shares):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sketch, "MOST_DISTINCT", 16)
        assert_array_equal(sketch.quantiles(in_parts(values, parts), shares), sorted_quantiles(np.sort(values), shares))


@pytest.mark.parametrize(("digits", "expected"), [(2, 1), (15, 3)])
def test_passes_of_quantiles(rng, digits, expected):
    values, shares, passes = rng.lognormal(size=400_000).round(digits), np.linspace(0, 1, 12), []
    found = sketch.quantiles(in_parts(values, 5, passes), shares)
    np.testing.assert_allclose(found, np.quantile(values, shares), rtol=1e-15)
    assert len(passes) == expected


@given(columns, st.integers(1, 9))
def test_few_distinct_values_are_exact(values, parts):
    assert_array_equal(in_parts(values, parts)(sketch.Sketch.of).distinct(), np.unique(values))


@pytest.mark.parametrize("kind", ["normal", "whole", "grid", "single precision", "days"])
def test_many_distinct_values_are_a_fair_sample_whatever_the_split(rng, kind):
    n = 300_000
    values = {
        "normal": rng.normal(size=n),
        "whole": np.arange(n, dtype=float),
        "grid": np.linspace(0, 1, n),
        "single precision": rng.uniform(size=n).astype(np.float32).astype(float),
        "days": 18_000 + np.arange(n) / 1440,
    }[kind]
    found, every = in_parts(np.sort(values), 7)(sketch.Sketch.of).distinct(), np.unique(values)
    assert_array_equal(found, in_parts(rng.permutation(np.tile(values, 2)), 3)(sketch.Sketch.of).distinct())
    assert (found[0], found[-1]) == (every[0], every[-1])
    # Kolmogorov's bound at the 0.1% level.
    gaps = every.searchsorted(found) / len(every) - np.arange(len(found)) / len(found)
    assert np.abs(gaps).max() < 1.95 / np.sqrt(sketch.MOST_DISTINCT)


@pytest.mark.parametrize("side", [30, 400])
def test_distinct_points_depend_on_no_split_or_order(rng, side):
    grid = np.indices((side, side), float).reshape(2, -1)
    repeated = rng.permutation(np.tile(grid, 2), axis=1)
    found, again = (total(map(sketch.PointSketch.of, np.array_split(p, 5, axis=1))).points for p in (grid, repeated))
    assert_array_equal(found, again)
    assert np.unique(found, axis=1).shape == (2, min(side**2, sketch.MOST_DISTINCT))
    assert np.abs(found.mean(axis=1) - grid.mean()).max() < 0.005 * side


@pytest.mark.parametrize(
    ("orders", "expected"),
    [
        (["lmh", "lmh"], "lmh"),
        (["l", "h", "lmh", "mh"], "lmh"),
        (["lmh", "hml"], "hlm"),
        (["lm", "mh"], "hlm"),
    ],
)
def test_declared_order_survives_unless_contradicted(orders, expected):
    parts = [LevelCounts.of(Categorical(np.arange(len(order)), tuple(order), True), "g", 10) for order in orders]
    assert total(parts).order() == total(parts[::-1]).order() == tuple(expected)


def test_total_takes_subtotals_only_of_untouched_parts():
    assert total(Parts(iter([1, 2, 3]), iter([30, 30]))) == 60
    parts = Parts(iter([1, 2, 3]), iter([30, 30]))
    assert (next(parts), total(parts)) == (1, 5)
