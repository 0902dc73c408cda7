"""The meat of a sandwich for correlated rows: Σ c u u', where each u sums the scores of a set of rows.

The sets are clusters (Liang and Zeger 1986). With two groupings, their intersections count negatively (Cameron,
Gelbach and Miller 2011). For Newey and West's (1987) errors the sets are all runs of lags + 1 rows, which gives
Bartlett's weights.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from gamlite.arrays import Array
from gamlite.data.source import Source
from gamlite.data.table import Table
from gamlite.inference.clusters import Clusters
from gamlite.linalg.gram import BorderedGram, DenseGram
from gamlite.linalg.maps import Rotation
from gamlite.linalg.sandwich import Meat
from gamlite.results.solution import Solution
from gamlite.runtime import total

Scores = Callable[[Table], Array]
# A factor c, and sums u with a row for each set: of the extra and leading raw columns, and of the eliminated ones.
Sums = tuple[float, tuple[Any, Any]]

_FLOATS_AT_A_TIME = 2**21
# Sums are kept dense, which is far quicker, unless they then take this many times the room of what is summed.
_MOST_SPARE_ROOM = 4


def _scored_entries(solution: Solution, scores: Scores, table: Table, sets: Array, count: int) -> tuple[Any, Any]:
    """Each row times its score, in the row of its set: sparse arrays whose repeated entries are yet to be added."""
    spec, extra, layout = solution.spec, solution.coordinates.extra, solution.spec.layout
    # A row for each linear predictor.
    by_part = np.atleast_2d(scores(table))
    first = by_part[:1]
    if len(extra):
        shares = spec.rows(table).leading_times(extra).reshape(len(extra), *by_part.shape)
        first = np.concatenate([(shares * by_part).sum(axis=1), first])
    leading, size = [(first, np.arange(len(first))[:, None])], layout.raw_size - layout.eliminated
    eliminated: list[tuple[Array, Array]] = []
    for term, own in layout.raw.items():
        entries, places = term.block(table).entries()
        runs, start = (leading, len(extra) + own.start) if own.start < size else (eliminated, own.start - size)
        runs.append((entries * by_part[term.part], places + start))
    return _in_sets(leading, sets, (count, len(extra) + size)), _in_sets(eliminated, sets, (count, layout.eliminated))


def _in_sets(runs: list[tuple[Array, Array]], sets: Array, shape: tuple[int, int]) -> Any:
    if not runs:
        return sparse.coo_array(shape)
    values = np.concatenate([entries for entries, _ in runs])
    columns = np.concatenate([np.broadcast_to(places, entries.shape) for entries, places in runs], dtype=np.int32)
    return sparse.coo_array((values.ravel(), (np.tile(sets.astype(np.int32), len(values)), columns.ravel())), shape)


def _added(entries: Any) -> Any:
    is_small = prod(entries.shape) <= min(_MOST_SPARE_ROOM * entries.nnz, _FLOATS_AT_A_TIME)
    return entries.toarray() if is_small else entries.tocsr()


def cluster_sums(solution: Solution, source: Source, scores: Scores, clusters: Clusters) -> tuple[Any, Any]:
    def sums(table: Table) -> tuple[Any, Any]:
        leading, eliminated = _scored_entries(solution, scores, table, clusters.codes(table), len(clusters))
        return _added(leading), _added(eliminated)

    # Adding up the chunks' sums costs as much as they hold, so chunks are longer where clusters are many.
    longest = _FLOATS_AT_A_TIME // solution.spec.floats_per_row
    return total(source.map(sums, max(solution.spec.chunk_rows, min(8 * len(clusters), longest))))


def window_sums(solution: Solution, source: Source, scores: Scores, lags: int) -> Iterator[Sums]:
    """The runs that end in each chunk, and last those that overhang the end."""

    def scored_rows(table: Table) -> Any:
        return sparse.hstack(_scored_entries(solution, scores, table, np.arange(table.n), table.n), format="csr")

    shape = lags, len(solution.coordinates.extra) + solution.spec.layout.raw_size
    earlier, size = sparse.csr_array(shape), shape[1] - solution.spec.layout.eliminated
    overhang = [sparse.csr_array(shape)] if lags else []
    for chunk in chain(source.map(scored_rows, solution.spec.chunk_rows), overhang):
        rows, n = sparse.vstack([earlier, chunk], format="csr"), chunk.shape[0]
        step = max(_FLOATS_AT_A_TIME // (lags + 1), 1)
        for first in range(0, n, step):
            places = np.arange(first, min(first + step, n))[:, None] + np.arange(lags + 1)
            entries = np.ones(places.size), places.ravel(), np.arange(0, places.size + 1, lags + 1)
            sums = sparse.csr_array(entries, (len(places), n + lags)) @ rows
            yield 1 / (lags + 1), (sums[:, :size], sums[:, size:])
        earlier = rows[n:]


def _sparse_rotation(rotation: Rotation | None, size: int) -> Any:
    if rotation is None:
        return None
    blocks, end = [], 0
    for start, (levels, axes) in sorted(rotation.axes.items()):
        blocks += [sparse.eye_array(start - end), sparse.kron(sparse.eye_array(levels), axes)]
        end = start + levels * len(axes)
    return sparse.block_diag([*blocks, sparse.eye_array(size - end)], format="csr")


def meat_of(solution: Solution, parts: Iterable[Sums], unit: float) -> Meat:
    """In working coordinates, over `unit`. Only the leading columns of the sums are ever dense."""
    to_raw, eliminated = solution.coordinates.to_raw.matrix, solution.spec.layout.eliminated
    (raw_size, size), turn = to_raw.shape, _sparse_rotation(solution.coordinates.to_raw.rotation, eliminated)
    head, border, tails, factors = np.zeros((size, size)), np.zeros((eliminated, size)), [], []
    for factor, (sums, of_eliminated) in parts:
        step = max(_FLOATS_AT_A_TIME // raw_size, 1)
        for first in range(0, sums.shape[0], step):
            some = sums[first : first + step]
            leading = (some.toarray() if sparse.issparse(some) else some) @ to_raw
            head += factor / unit * (leading.T @ leading)
            if eliminated:
                tail = sparse.csr_array(of_eliminated[first : first + step])
                tails.append(tail if turn is None else tail @ turn)
                factors.append(np.full(len(leading), factor / unit))
                border += factor / unit * (tails[-1].T @ leading)
    if not eliminated:
        return Meat(DenseGram(head))
    gram = BorderedGram(head, border, np.zeros(eliminated))
    return Meat(gram, sparse.vstack(tails, format="csr"), np.concatenate(factors))
