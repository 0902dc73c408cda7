"""The levels of a factor, counted chunk by chunk."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from gamlite.data.table import Column, as_categorical, sorted_levels
from gamlite.errors import DataError

# Chunks that list their levels in more ways than this follow no order of the user's.
_MOST_ORDERS = 64

Order = tuple[Hashable, ...]


class Levels(NamedTuple):
    """The rows of each level that occurs, in the levels' order."""

    counts: dict[Hashable, int]
    declared: bool


@dataclass(frozen=True, eq=False)
class LevelCounts:
    """`orders` has each order in which a chunk declared its levels, or is None if one declared none."""

    counts: dict[Hashable, int]
    declared: bool
    orders: frozenset[Order] | None
    label: str
    most: float

    @classmethod
    def of(cls, values: Column, label: str, most: float) -> "LevelCounts":
        labels = as_categorical(values)
        counts = dict(zip(labels.levels, labels.counts().tolist(), strict=True))
        orders = frozenset([labels.levels]) if labels is values and labels.declared else None
        return cls(counts, labels.declared, orders, label, most)

    def __add__(self, other: "LevelCounts") -> "LevelCounts":
        counts = self.counts | {level: self.counts.get(level, 0) + rows for level, rows in other.counts.items()}
        if len(counts) > self.most:
            raise DataError(
                f"{self.label!r} has more than {self.most:,} levels, too many for a factor. "
                "Leave it out of the formula, or store it as numbers if that is what it holds."
            )
        orders = self.orders and other.orders and self.orders | other.orders
        is_ordered = orders and len(orders) <= _MOST_ORDERS
        return LevelCounts(
            counts, self.declared and other.declared, orders if is_ordered else None, self.label, self.most
        )

    def order(self) -> Order:
        """All the levels: as declared, if one chunk lists them all and none contradicts it, and else sorted."""
        if self.orders:
            longest = max(self.orders, key=len)
            if all(_follows(order, longest) for order in self.orders if order is not longest):
                return longest
        return sorted_levels(self.counts)

    def levels(self) -> Levels:
        return Levels({level: rows for level in self.order() if (rows := self.counts[level])}, self.declared)


def _follows(part: Order, whole: Order) -> bool:
    remaining = iter(whole)
    return all(level in remaining for level in part)
