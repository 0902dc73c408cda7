"""Distinct values and exact quantiles of a column that is never held whole.

A sketch keeps the distinct values whose hashes are least (a bottom-k sample: Cohen and Kaplan, 2007). Which
those are depends on the values alone, so no split or order of the rows can change it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gamlite.arrays import Array

MOST_DISTINCT = 2**16

_MULTIPLIER = 0x9E3779B97F4A7C15
_INVERSE = pow(_MULTIPLIER, -1, 2**64)

# One pass: the sum, over runs of the column, of a function of their values.
Total = Callable[[Callable[[Array], Any]], Any]


def _scrambled(bits: Array, multiplier: int) -> Array:
    """A one-to-one hash, which the multiplier's inverse undoes."""
    bits = bits ^ (bits >> 32)
    for _ in range(3):
        bits *= np.uint64(multiplier)
        bits ^= bits >> 32
    return bits


def _run_starts(ordered: Array) -> Array:
    is_new = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
    return np.flatnonzero(is_new)


def _compact(counts: Array) -> Array:
    """Most are 1, and they travel between machines."""
    return counts.astype(np.min_scalar_type(-1 - int(counts.max(initial=0))))


@dataclass(frozen=True, eq=False)
class Sketch:
    """The least hashes in order, and the rows of each; with the number of all the rows, and their range."""

    hashes: Array
    counts: Array
    n: int
    low: float
    high: float

    @classmethod
    def of(cls, values: Array) -> "Sketch":
        # Adding zero makes -0.0 and 0.0 one value.
        hashes = np.sort(_scrambled((values + 0.0).view(np.uint64), _MULTIPLIER))
        starts = np.append(_run_starts(hashes), len(hashes))[: MOST_DISTINCT + 1]
        low, high = values.min(initial=np.inf), values.max(initial=-np.inf)
        return cls(hashes[starts[:-1]], _compact(np.diff(starts)), len(values), low, high)

    def __add__(self, other: "Sketch") -> "Sketch":
        is_full = len(self.hashes) == MOST_DISTINCT
        useful = other.hashes.searchsorted(self.hashes[-1], "right") if is_full else None
        hashes = np.concatenate([self.hashes, other.hashes[:useful]])
        order = hashes.argsort(kind="stable")
        hashes, counts = hashes[order], np.concatenate([self.counts, other.counts[:useful]])[order]
        starts = _run_starts(hashes)
        return Sketch(
            hashes[starts[:MOST_DISTINCT]],
            _compact(np.add.reduceat(counts, starts, dtype=np.int64)[:MOST_DISTINCT]),
            self.n + other.n,
            min(self.low, other.low),
            max(self.high, other.high),
        )

    @property
    def is_complete(self) -> bool:
        return bool(self.counts.sum() == self.n)

    def values(self) -> Array:
        return _scrambled(self.hashes, _INVERSE).view(float)

    def distinct(self) -> Array:
        """In order, and always with the least and the greatest."""
        return np.union1d(self.values(), [self.low, self.high])


@dataclass(frozen=True, eq=False)
class PointSketch:
    """The distinct points whose hashes are least, as columns."""

    hashes: Array
    points: Array

    @classmethod
    def of(cls, points: Array) -> "PointSketch":
        hashes = np.zeros(points.shape[1], np.uint64)
        for coordinate in points + 0.0:
            hashes = _scrambled(hashes ^ coordinate.view(np.uint64), _MULTIPLIER)
        return cls._least(hashes, points)

    def __add__(self, other: "PointSketch") -> "PointSketch":
        return self._least(np.concatenate([self.hashes, other.hashes]), np.hstack([self.points, other.points]))

    @classmethod
    def _least(cls, hashes: Array, points: Array) -> "PointSketch":
        order = hashes.argsort(kind="stable")
        kept = order[_run_starts(hashes[order])[:MOST_DISTINCT]]
        return cls(hashes[kept], points[:, kept])


def quantiles(total: Total, probabilities: Array) -> Array:
    """R's type 7 quantiles, exactly. They take one pass if the sketch is complete, and else usually three."""
    sketch = total(Sketch.of)
    position = probabilities * (sketch.n - 1)
    below = position.astype(np.intp)
    ranks, places = np.unique([below, np.minimum(below + 1, sketch.n - 1)], return_inverse=True)
    # With fewer ranks than bins, each round must leave values out.
    batches = np.array_split(ranks, 1 + 8 * len(ranks) // MOST_DISTINCT)
    low, high = np.concatenate([_at_ranks(total, sketch, batch) for batch in batches])[places.reshape(2, -1)]
    return low + (position - below) * (high - low)


def _at_ranks(total: Total, sketch: Sketch, ranks: Array) -> Array:
    """Count the rows between the sketch's values, and search again in only the bins that hold the ranks."""
    if sketch.is_complete:
        values = sketch.values()
        order = values.argsort()
        return values[order][sketch.counts[order].cumsum(dtype=np.int64).searchsorted(ranks, "right")]
    edges = np.append(sketch.distinct(), np.inf)
    before = total(partial(_count_below, edges))
    bins, own = np.unique(before.searchsorted(ranks, "right") - 1, return_inverse=True)
    sizes = before[bins + 1] - before[bins]
    bounds = np.column_stack([edges[bins], edges[bins + 1]]).ravel()

    def within(function: Callable[[Array], Any]) -> Any:
        return total(lambda values: function(values[bounds.searchsorted(values, "right") % 2 == 1]))

    return _at_ranks(within, within(Sketch.of), ranks - (before[bins] - sizes.cumsum() + sizes)[own])


def _count_below(edges: Array, values: Array) -> Array:
    return np.sort(values).searchsorted(edges)
