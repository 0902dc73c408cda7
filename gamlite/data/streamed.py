"""A Source whose rows stay in a Store. Each pass reads them again, and checks that they are the same."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import accumulate, chain, zip_longest
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data import sketch
from gamlite.data.outside import in_use
from gamlite.data.source import CHUNK_ROWS, DataSummary, Result, Source, sample_positions, why_no_rows
from gamlite.data.store import Store
from gamlite.data.table import Categorical, Column, Table, joined
from gamlite.data.tally import MOST_LEVELS, checksums, read_at, take_tally
from gamlite.errors import DataError, counted, listing
from gamlite.runtime import Parts, add, total

_MOST_CELLS_KEPT = 2**22

# Is given the usable rows of a frame and their labels, and gives any number of results.
Visit = Callable[[Table, pd.Index], list[Any]]
Merge = Callable[[list[Any], list[Any]], list[Any]]


class Piece(NamedTuple):
    """As the first pass found it. `start` counts the fitted rows before it; `picks` are those that a sample wants."""

    place: str
    start: int
    checksums: Array
    picks: Array | None = None


@dataclass(frozen=True, eq=False)
class PieceReader:
    """Turns a piece's frames into tables, in which every factor has the levels of the whole source."""

    names: tuple[str, ...]
    weights: str | None
    levels: dict[str, tuple[tuple[Hashable, ...], bool]]

    def visit(self, visit: Visit, merge: Merge, frames: Iterator[pd.DataFrame], piece: Piece) -> list[Any]:
        return reduce(merge, (visit(*found) for found in self._tables(frames, piece)), [])

    def _tables(self, frames: Iterator[pd.DataFrame], piece: Piece) -> Iterator[tuple[Table, pd.Index]]:
        start = piece.start
        for frame, expected in zip_longest(frames, piece.checksums):
            rows = None if frame is None else read_at(piece.place, frame, self.names, self.weights)
            if rows is None or not np.array_equal(checksums(rows.table), expected):
                raise DataError(
                    f"The data has changed since it was first read: {piece.place} holds other rows now. Every pass "
                    "must find the same rows in the same order, so fit again, to a copy that stays the same."
                )
            table = rows.table
            if piece.picks is not None:
                table = table[piece.picks[slice(*piece.picks.searchsorted([start, start + table.n]))] - start]
            if table.n:
                columns = {name: self._recoded(name, values) for name, values in table.columns.items()}
                labels = frame.index if rows.kept is None else frame.index[rows.kept]
                yield replace(table, columns=columns, start=start), labels
            start += rows.table.n

    def _recoded(self, name: str, values: Column) -> Column:
        if not isinstance(values, Categorical):
            return values
        levels, declared = self.levels[name]
        if values.levels == levels:
            return Categorical(values.codes, levels, declared)
        positions = {level: position for position, level in enumerate(levels)}
        return Categorical(
            np.array([positions[level] for level in values.levels], np.int32)[values.codes], levels, declared
        )


@dataclass(frozen=True, eq=False)
class Streamed(Source):
    """`gaps` are the columns with missing values. `known` keeps what has cost a pass, by kind and subject."""

    most_levels: ClassVar[float] = MOST_LEVELS
    store: Store
    reader: PieceReader
    pieces: tuple[Piece, ...]
    summary: DataSummary
    gaps: frozenset[str]
    known: dict[tuple[str, Hashable], Any] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        """A pickled fit holds none of the rows."""
        return vars(self) | {"known": {key: v for key, v in self.known.items() if key[0] in ("range", "levels")}}

    def recall(self, kind: str, subject: Hashable, compute: Callable[[], Result]) -> Result:
        if (kind, subject) not in self.known:
            self.known[kind, subject] = compute()
        return self.known[kind, subject]

    @property
    def is_temporary(self) -> bool:
        return self.store.is_temporary

    def narrowed(self, names: Collection[str]) -> "Streamed":
        # The columns with gaps decide which rows are used.
        used = [i for i, name in enumerate(self.reader.names) if name in names or name in self.gaps]
        reader = replace(self.reader, names=tuple(self.reader.names[i] for i in used))
        checked = [0, 1, *(2 + i for i in used)]
        pieces = tuple(piece._replace(checksums=piece.checksums[:, checked]) for piece in self.pieces)
        return replace(self, reader=reader, pieces=pieces, known={})

    def widened(self, names: Sequence[str]) -> "Streamed":
        """The same rows with these further columns, which must have no gaps in them."""
        # This pass finds any change to the data, which a new reading would take as it is.
        total(self.map(lambda table: table.n))
        wanted, weights = list(dict.fromkeys([*self.reader.names, *names])), self.reader.weights
        wide = stream(in_use(self.store.unselected, wanted, weights), wanted, weights)
        if lost := self.summary.n - wide.summary.n:
            raise DataError(
                f"{listing(map(repr, names))} is missing in {counted(lost, 'fitted row')}. Fit again without those."
            )
        return wide

    def map(self, function: Callable[[Table], Result], rows: int = CHUNK_ROWS) -> Iterator[Result]:
        return Parts(
            self._pass(lambda table, _: [function(chunk) for chunk in table.chunks(rows)]),
            self._pass(lambda table, _: [total(map(function, table.chunks(rows)))], summed=True),
        )

    def index(self) -> pd.Index:
        first, *rest = self.narrowed(())._pass(lambda _, labels: [labels], labelled=True)
        return first.append(rest)

    def sample(self, most: int) -> Table:
        most = min(most, self.summary.n)
        if most * len(self.reader.names) > _MOST_CELLS_KEPT:
            return self._sample(most)
        return self.recall("sample", most, partial(self._sample, most))

    def quantiles(self, numbers: Callable[[Table], Array], probabilities: Array) -> Array:
        return sketch.quantiles(partial(self._total, numbers), probabilities)

    def distinct(self, numbers: Callable[[Table], Array]) -> Array:
        return self._total(numbers, sketch.Sketch.of).distinct()

    def _total(self, numbers: Callable[[Table], Array], function: Callable[[Array], Any]) -> Any:
        return total(self._pass(lambda table, _: [function(numbers(table))], summed=True))

    def _sample(self, most: int) -> Table:
        positions = sample_positions(self.summary.n, most)
        picks = np.split(positions, positions.searchsorted([piece.start for piece in self.pieces[1:]]))
        pieces = {i: self.pieces[i]._replace(picks=own) for i, own in enumerate(picks) if len(own)}
        return joined(list(self._pass(lambda table, _: [table], pieces=pieces)))

    def _pass(
        self, visit: Visit, summed: bool = False, labelled: bool = False, pieces: dict[int, Piece] | None = None
    ) -> Iterator[Any]:
        """The visits' results in order. If they are to be `summed`, some come added up already."""
        reader = self.reader
        yield from chain.from_iterable(
            self.store.run(
                partial(reader.visit, visit, _added if summed else add),
                pieces or dict(enumerate(self.pieces)),
                merge=_added if summed else None,
                needed=_with_weights(reader.names, reader.weights),
                labelled=labelled,
            )
        )


def _added(left: list[Any], right: list[Any]) -> list[Any]:
    """Each is one sum, or none if it had no rows."""
    return [add(left[0], right[0])] if left and right else left + right


def _with_weights(names: Sequence[str], weights: str | None) -> list[str]:
    return [*names, weights] if weights is not None and weights not in names else [*names]


def stream(store: Store, names: Sequence[str], weights: str | None, sketched: Collection[str] = ()) -> Streamed:
    """The complete rows of a store with the columns in use. The first pass also finds the values of `sketched`."""
    tally = take_tally(store, names, weights, sketched)
    rows, n, weightless, missing = tally.counts
    if not n:
        raise DataError(why_no_rows(rows, missing))
    known: dict[tuple[str, Hashable], Any] = {}
    levels = {}
    for column in tally.columns:
        if column.levels is not None:
            known["levels", column.name] = column.levels.levels()
            levels[column.name] = column.levels.order(), column.levels.declared
        if column.range is not None:
            known["range", column.name] = column.range
        if column.sketch is not None:
            known["distinct", column.name] = column.sketch.distinct()
    starts = accumulate((int(sums[:, 0].sum()) for sums in tally.checksums), initial=0)
    pieces = tuple(map(Piece, store.places(), starts, tally.checksums))
    summary = DataSummary({column.name: column.type for column in tally.columns}, n, rows - n - weightless, weightless)
    return Streamed(store, PieceReader(tuple(names), weights, levels), pieces, summary, frozenset(missing), known)
