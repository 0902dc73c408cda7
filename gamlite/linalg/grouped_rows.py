"""The eliminated terms' part of a chunk of the model matrix, where their block of X'WX is sparse."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import prod
from typing import NamedTuple

import numpy as np

from gamlite.arrays import Array, kernel
from gamlite.linalg.blocks import Block
from gamlite.linalg.gram import Gram
from gamlite.linalg.sparse_gram import SparseGram
from gamlite.linalg.sparsity import Pair, Sparsity


class Run(NamedTuple):
    """Each row has the `values[:, row]` in the columns of one level of a term."""

    term: int
    levels: Array
    values: Array


class _Meeting(NamedTuple):
    """Some `rows` join two runs, at these `places` in one array of blocks. The place is -1 off the pattern."""

    array: int
    rows: Array | slice
    places: Array
    later: Run
    earlier: Run


def runs_of(blocks: Sequence[Block]) -> tuple[Run, ...]:
    """From each term's block, in which a level's columns lie side by side."""
    entries = (block.entries() for block in blocks)
    return tuple(Run(term, columns[0] // len(values), values) for term, (values, columns) in enumerate(entries))


def joined_levels(runs: tuple[Run, ...]) -> Iterator[tuple[Pair, Array | slice, Run, Run]]:
    """For each two runs, the later term first, the rows in which they join two different levels."""
    for first, second in combinations(runs, 2):
        if first.term != second.term:
            later, earlier = (first, second) if first.term > second.term else (second, first)
            yield (later.term, earlier.term), slice(None), later, earlier
        else:
            for later, earlier in ((first, second), (second, first)):
                if len(rows := np.flatnonzero(later.levels > earlier.levels)):
                    yield (later.term, earlier.term), rows, later, earlier


@dataclass(frozen=True, eq=False)
class GroupedRows:
    """A term has one run; or two, where each row has had a share of the one before taken off.

    Where there are several linear predictors, `parts` has each term's, and a row's weights and forms are matrices.
    """

    runs: tuple[Run, ...]
    sparsity: Sparsity
    parts: tuple[int, ...] = ()

    def _between(self, by_row: Array, one: Run, other: Run) -> Array:
        return by_row[self.parts[one.term], self.parts[other.term]] if self.parts else by_row

    @cached_property
    def _meetings(self) -> list[_Meeting]:
        sparsity, found = self.sparsity, []
        for later in self.runs:
            for earlier in (run for run in self.runs if run.term == later.term):
                rows: Array | slice = (
                    slice(None) if later is earlier else np.flatnonzero(later.levels == earlier.levels)
                )
                found.append(_Meeting(later.term, rows, later.levels[rows].astype(np.intp), later, earlier))
        for pair, rows, later, earlier in joined_levels(self.runs):
            known, keys = sparsity.meetings[pair], sparsity.keys(pair, later.levels[rows], earlier.levels[rows])
            places = known.searchsorted(keys).clip(max=len(known) - 1)
            array = len(sparsity.levels) + list(sparsity.meetings).index(pair)
            found.append(_Meeting(array, rows, np.where(known[places] == keys, places, -1), later, earlier))
        return found

    def gram(self, weights: Array) -> Array:
        """The blocks of Z'WZ laid end to end, for fitted rows."""
        values = np.zeros(sum(map(prod, self.sparsity.shapes)))
        blocks = self.sparsity.split(values)
        for array, rows, places, later, earlier in self._meetings:
            own = self._between(weights, later, earlier)[rows]
            _add_products(places, *_values(rows, later, earlier), own, blocks[array])
        return values

    def quadratic_forms(self, matrix: Gram, out: Array) -> None:
        """Add diag(ZVZ')."""
        assert isinstance(matrix, SparseGram)
        for array, rows, places, later, earlier in self._meetings:
            left, right = _values(rows, later, earlier)
            forms = np.zeros(len(places))
            _bilinear_forms(places, left, right, matrix.blocks[array], forms)
            if len(unmet := np.flatnonzero((places < 0) & left.any(axis=0) & right.any(axis=0))):
                entries = self._entries(matrix, later, earlier, np.arange(out.shape[-1])[rows][unmet])
                forms[unmet] = np.einsum("ak,kab,bk->k", left[:, unmet], entries, right[:, unmet])
            self._between(out, later, earlier)[rows] += forms
            # A block off the diagonal stands for its transpose too.
            if array >= len(self.sparsity.levels):
                self._between(out, earlier, later)[rows] += forms

    def _entries(self, matrix: SparseGram, later: Run, earlier: Run, rows: Array) -> Array:
        """The blocks of two levels that no fitted row joined."""
        assert matrix.source is not None
        size = matrix.source.sizes[0] - self.sparsity.starts[-1]
        down, across = (size + self.sparsity.columns(run.term, run.levels[rows]) for run in (later, earlier))
        down, across = np.broadcast_arrays(down[:, :, None], across[:, None, :])
        return matrix.source.entries(down.ravel(), across.ravel()).reshape(down.shape)


def _values(rows: Array | slice, later: Run, earlier: Run) -> tuple[Array, Array]:
    return np.ascontiguousarray(later.values[:, rows]), np.ascontiguousarray(earlier.values[:, rows])


@kernel
def _add_products(places: Array, left: Array, right: Array, weights: Array, blocks: Array) -> None:
    for i in range(len(places)):
        if places[i] >= 0:
            for a in range(len(left)):
                for b in range(len(right)):
                    blocks[places[i], a, b] += weights[i] * left[a, i] * right[b, i]


@kernel
def _bilinear_forms(places: Array, left: Array, right: Array, blocks: Array, out: Array) -> None:
    for i in range(len(places)):
        if places[i] >= 0:
            for a in range(len(left)):
                for b in range(len(right)):
                    out[i] += left[a, i] * blocks[places[i], a, b] * right[b, i]
