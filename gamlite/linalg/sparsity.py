"""Where Z'WZ has entries, for terms that give each level of a factor a few columns, and the order of elimination.

The term with the most columns goes first, and then each one whose levels are unions of the last one's. That causes no
fill among them. Terms that are crossed with these end in one dense block, as in Bates and others' MixedModels.jl.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from math import prod
from typing import NamedTuple, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.state import Record, Saved, State, checked_array, require

# Two terms by their places, the later first.
Pair = tuple[int, int]


class Compressed(NamedTuple):
    """The lower triangle by columns, in the order of elimination. Each column starts with its diagonal entry.

    `order` has the columns in that order, of which the first `sparse` are factorised sparsely. `sources` has each
    entry's place among the blocks' values laid end to end, and `places` each such value's entry.
    """

    order: Array
    sparse: int
    starts: Array
    rows: Array
    sources: Array
    places: Array


@dataclass(frozen=True, eq=False)
class Sparsity(Saved):
    """Each term has so many `levels`, with `widths` columns side by side for each.

    A matrix has a block for each level with itself. It has another for each two levels that some row joins:
    `meetings` lists these for each pair of terms, by their sorted `keys`.
    """

    kind = "sparsity"
    levels: tuple[int, ...]
    widths: tuple[int, ...]
    meetings: dict[Pair, Array]

    @cached_property
    def starts(self) -> list[int]:
        """The first column of each term, and the end of the last."""
        return [0, *np.cumsum(np.multiply(self.levels, self.widths)).tolist()]

    def keys(self, pair: Pair, later: Array, earlier: Array) -> Array:
        return later.astype(np.int64) * self.levels[pair[1]] + earlier

    @cached_property
    def block_levels(self) -> list[tuple[Pair, Array, Array]]:
        """For each array of blocks, its terms and the levels of each. Those on the diagonal come first."""
        own = [((term, term), np.arange(count), np.arange(count)) for term, count in enumerate(self.levels)]
        return own + [(pair, *np.divmod(keys, self.levels[pair[1]])) for pair, keys in self.meetings.items()]

    @cached_property
    def shapes(self) -> list[tuple[int, int, int]]:
        return [(len(later), self.widths[t], self.widths[u]) for (t, u), later, _ in self.block_levels]

    def columns(self, term: int, levels: Array) -> Array:
        """A row for each level."""
        return self.starts[term] + self.widths[term] * levels[:, None] + np.arange(self.widths[term])

    @cached_property
    def _spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(accumulate(map(prod, self.shapes), initial=0))]

    def split(self, values: Array) -> tuple[Array, ...]:
        """The arrays of blocks, from their values laid end to end."""
        return tuple(values[span].reshape(shape) for span, shape in zip(self._spans, self.shapes, strict=True))

    def _is_within(self, fine: int, coarse: int) -> bool:
        """Whether no level of the first term meets two of the second."""
        pair = max(fine, coarse), min(fine, coarse)
        later, earlier = np.divmod(self.meetings[pair], self.levels[pair[1]])
        return bool(np.bincount(earlier if fine < coarse else later).max(initial=0) <= 1)

    @cached_property
    def _nested(self) -> list[int]:
        """The terms that are eliminated sparsely, from the finest."""
        # Errors that are correlated across its levels join them, so such a term is not block diagonal.
        terms = [term for term in range(len(self.levels)) if (term, term) not in self.meetings]
        if not terms:
            return []
        largest = max(terms, key=lambda term: self.levels[term] * self.widths[term])
        terms = sorted(terms, key=lambda term: -self.levels[term])
        finer = [term for term in terms if term != largest and self._is_within(term, largest)]
        chain = [*finer[:1], largest]
        for term in terms:
            if term not in chain and self._is_within(chain[-1], term):
                chain.append(term)
        return chain

    @property
    def dense_size(self) -> int:
        return self.starts[-1] - sum(self.levels[term] * self.widths[term] for term in self._nested)

    @cached_property
    def compressed(self) -> Compressed:
        size = self.starts[-1]
        terms = self._nested + [term for term in range(len(self.levels)) if term not in self._nested]
        order = np.concatenate([np.arange(self.starts[term], self.starts[term + 1]) for term in terms])
        rank, keys = np.empty(size, np.int64), []
        rank[order] = np.arange(size)
        for (t, u), later, earlier in self.block_levels:
            down, across = rank[self.columns(t, later)][:, :, None], rank[self.columns(u, earlier)][:, None, :]
            keys.append((np.minimum(down, across) * size + np.maximum(down, across)).ravel())
        entries, sources, places = np.unique(np.concatenate(keys), return_index=True, return_inverse=True)
        starts = entries.searchsorted(np.arange(size + 1) * size)
        return Compressed(order, size - self.dense_size, starts, entries % size, sources, places)

    def state(self) -> State:
        return {"levels": self.levels, "widths": self.widths, "meetings": self.meetings}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        levels, widths, meetings = saved.many("levels", int), saved.many("widths", int), saved.take("meetings", dict)
        require(len(levels) == len(widths) and min(*levels, *widths) > 0)
        require(all((t, u) in meetings for t in range(len(levels)) for u in range(t)), "a pair of terms is missing")
        for (t, u), keys in meetings.items():
            bounded = np.diff(checked_array(keys, None, kinds="i"), prepend=-1, append=levels[t] * levels[u])
            require(t >= u >= 0 and (bounded > 0).all(), "levels are out of order")
        return cls(levels, widths, meetings)
