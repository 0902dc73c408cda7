"""A column with a list of numbers in each cell, or a list of such lists, laid out as in Arrow.

All the numbers lie end to end in one array, so ragged lists take memory only for what they hold.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.errors import DataError, counted
from gamlite.state import Record, Saved, State, checked_array, require

# Far beyond any data, so that a list which holds itself is refused.
MOST_DEPTH = 32


@dataclass(frozen=True, eq=False)
class Lists(Saved):
    """`offsets` has an array for each depth, from the rows inwards, and each starts at zero.

    List i at one depth holds the entries `offsets[i]` to `offsets[i + 1]` of the next depth, or at last of `values`.
    `labels` are the rows' own, and `place` is their file or partition. Both serve only to name a row in an error.
    """

    kind = "column.lists"
    values: Array
    offsets: tuple[Array, ...]
    labels: Array | None = None
    place: str = ""

    @property
    def depth(self) -> int:
        return len(self.offsets)

    @property
    def lengths(self) -> Array:
        """The length of each row's outermost list."""
        return np.diff(self.offsets[0])

    def __len__(self) -> int:
        return len(self.offsets[0]) - 1

    def __getitem__(self, rows: slice | Array) -> "Lists":
        """The rows of a slice, which share these numbers, or copies of those at some positions."""
        entries: slice | Array = rows if isinstance(rows, slice) and rows.step is None else np.arange(len(self))[rows]
        offsets = []
        for edges in self.offsets:
            starts = edges[:-1][entries]
            lengths = edges[1:][entries] - starts
            own = offsets_of(lengths)
            offsets.append(own)
            if isinstance(entries, slice):
                first = starts[0] if len(starts) else 0
                entries = slice(first, first + own[-1])
            else:
                entries = np.repeat(starts - own[:-1], lengths) + np.arange(own[-1])
        return Lists(
            self.values[entries], tuple(offsets), None if self.labels is None else self.labels[rows], self.place
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """All the numbers, as for a rug. A formula refuses lists where it needs one number for each row."""
        values = np.asarray(self.values, dtype)
        return values.copy() if copy else values

    def with_values(self, values: Array) -> "Lists":
        """The same lists, holding other numbers."""
        return replace(self, values=values)

    def edges(self, depth: int = 0, inner: int | None = None) -> Array:
        """Where each entry at `depth` starts among those at `inner`. Depth 0 is the rows; by default, the numbers."""
        edges = self.offsets[depth]
        for offsets in self.offsets[depth + 1 : inner]:
            edges = offsets[edges]
        return edges

    def spread(self, outer: "Array | Lists") -> Array:
        """A value for each number, from one for each row or from lists that match these as deep as they go."""
        depth, values = (outer.depth, outer.values) if isinstance(outer, Lists) else (0, outer)
        return values if depth == self.depth else np.repeat(values, np.diff(self.edges(depth)), axis=0)

    def total(self) -> "Array | Lists":
        """The sum of each innermost list."""
        sums = run_sums(self.values, self.offsets[-1])
        return sums if self.depth == 1 else replace(self, values=sums, offsets=self.offsets[:-1])

    def row_name(self, position: int, depth: int = 0) -> str:
        """What an error calls the row that holds this entry. The numbers are at the depth `self.depth`."""
        row = int(self.edges(0, depth).searchsorted(position, "right")) - 1 if depth else position
        return f"row {row if self.labels is None else self.labels[row]}{f' of {self.place}' if self.place else ''}"

    def check_matches(self, other: "Lists", name: str, other_name: str) -> None:
        """Refuse lists whose lengths differ, at any depth that both have."""
        for depth, (own, theirs) in enumerate(zip(self.offsets, other.offsets, strict=False)):
            if own is not theirs and not np.array_equal(own, theirs):
                first = int((own != theirs).argmax()) - 1
                raise DataError(
                    f"In {self.row_name(first, depth)}, {name} has a list of {own[first + 1] - own[first]:,} and "
                    f"{other_name} one of {theirs[first + 1] - theirs[first]:,}. "
                    "Lists that are used together must have the same lengths."
                )

    def matrix(self, width: int, name: str) -> Array:
        """The numbers with a row for each list, all of which must have this length."""
        if (is_other := self.lengths != width).any():
            row = int(is_other.argmax())
            raise DataError(
                f"In {self.row_name(row)}, {name} has {counted(int(self.lengths[row]), 'number')} where {width:,} are "
                f"needed. As a term, lists must all have one length. To sum a curve over them, write s({name})."
            )
        return self.values.reshape(len(self), width)

    def objects(self) -> Array:
        """Each row as an array, or as an array of arrays."""
        entries = self.values.copy()
        for edges in reversed(self.offsets):
            cells = (entries[start:stop] for start, stop in pairwise(edges))
            entries = np.fromiter(cells, object, len(edges) - 1)
        return entries

    def hashes(self) -> Array:
        """A hash of each row, which depends on the order of its numbers and on how they are nested."""
        hashes = pd.util.hash_array(self.values + 0.0)
        for edges in reversed(self.offsets):
            places = np.arange(edges[-1]) - np.repeat(edges[:-1], np.diff(edges))
            hashes = pd.util.hash_array(run_sums(hashes * (2 * places + 1).astype(np.uint64), edges) + np.uint64(1))
        return hashes

    def state(self) -> State:
        return {"values": self.values, "offsets": self.offsets}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        values = saved.array("values", None)
        offsets = tuple(checked_array(edges, None, kinds="i") for edges in saved.many("offsets", np.ndarray))
        require(offsets and all(map(len, offsets)))
        counts = [*(len(edges) - 1 for edges in offsets[1:]), len(values)]
        for edges, count in zip(offsets, counts, strict=True):
            require(edges[0] == 0 and edges[-1] == count and (edges[1:] >= edges[:-1]).all())
        return cls(values, offsets)


def offsets_of(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def run_sums(values: Array, edges: Array) -> Array:
    """The sum of each run of `values` along the first axis, from one edge to the next. An empty run gives zero."""
    sums = np.zeros((len(edges) - 1, *values.shape[1:]), np.int64 if values.dtype == bool else values.dtype)
    is_filled = edges[1:] > edges[:-1]
    sums[is_filled] = np.add.reduceat(values, edges[:-1][is_filled], axis=0, dtype=sums.dtype)
    return sums


def joined_lists(parts: Sequence[Lists]) -> Lists:
    """Rows end to end."""
    by_depth = zip(*(part.offsets for part in parts), strict=True)
    offsets = tuple(offsets_of(np.concatenate([np.diff(edges) for edges in own])) for own in by_depth)
    names = [f"{label}{f' of {part.place}' if part.place else ''}" for part in parts for label in _labels(part)]
    return Lists(np.concatenate([part.values for part in parts]), offsets, np.array(names, object))


def _labels(lists: Lists) -> Array:
    return np.arange(len(lists)) if lists.labels is None else lists.labels
