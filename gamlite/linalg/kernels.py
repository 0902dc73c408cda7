"""Products with the compact columns X of a design: Xb, X'v, X'WX and diag(XVX').

Row i holds `quads[r, i, :]` in the four columns from `starts[r, i]`, and `singles[s, i]` in column
`places[s, i]`. A square matrix is given by its leading columns (see `gram.py`). Its further rows belong to the
singles after the first `leading` ones, whose products with each other are left out. Results are added to `out`.

A processor stalls when it reads four values of which it has just written only some. So sums of quads are kept apart by
their starts, and added to `out` at the end.
"""

import numpy as np

from gamlite.arrays import Array, kernel
from gamlite.linalg.quads import add_outer, lane, lane_sum, load, multiply_add, scaled, spread, store

# With fewer rows for each pair of starts, clearing and adding up the pairs' sums costs more than it saves.
_ROWS_PER_PAIR = 6
# The floats in a cache line.
_LINE = 8


@kernel
def times(starts: Array, quads: Array, places: Array, singles: Array, vectors: Array, out: Array) -> None:
    count, size = vectors.shape
    n = out.shape[1]
    for v in range(count):
        for i in range(n):
            lanes = spread(0.0)
            for r in range(len(quads)):
                row = load(quads, 4 * (r * n + i))
                lanes = multiply_add(row, load(vectors, v * size + starts[r, i]), lanes)
            result = lane_sum(lanes)
            for s in range(len(singles)):
                result += singles[s, i] * vectors[v, places[s, i]]
            out[v, i] += result


@kernel
def transpose_times(starts: Array, quads: Array, places: Array, singles: Array, vectors: Array, out: Array) -> None:
    count, n = vectors.shape
    size = out.shape[1]
    by_start = np.empty(4 * size if len(quads) else 0)
    for v in range(count):
        for at in range(len(by_start)):
            by_start[at] = 0.0
        for r in range(len(quads)):
            for i in range(n):
                at, row = 4 * starts[r, i], load(quads, 4 * (r * n + i))
                store(by_start, at, multiply_add(spread(vectors[v, i]), row, load(by_start, at)))
        for s in range(len(singles)):
            for i in range(n):
                out[v, np.uintp(places[s, i])] += vectors[v, i] * singles[s, i]
        for start in range(len(by_start) // 4 - 3):
            for k in range(4):
                out[v, start + k] += by_start[4 * start + k]


@kernel
def half_gram(
    starts: Array,
    quads: Array,
    places: Array,
    singles: Array,
    leading: int,
    weights: Array,
    out: Array,
    diagonal: Array,
) -> None:
    """X'WX is `out`, plus its transpose, plus `diagonal`."""
    n, size = len(weights), out.shape[1]
    _quads_with_quads(starts, quads, weights, out)
    for s in range(len(singles)):
        for t in range(len(quads)):
            for i in range(n):
                at, value = places[s, i] * size + starts[t, i], weights[i] * singles[s, i]
                store(out, at, multiply_add(spread(value), load(quads, 4 * (t * n + i)), load(out, at)))
        for t in range(min(s, leading)):
            for i in range(n):
                out[np.uintp(places[s, i]), np.uintp(places[t, i])] += weights[i] * singles[s, i] * singles[t, i]
        for i in range(n):
            diagonal[np.uintp(places[s, i])] += weights[i] * singles[s, i] ** 2


@kernel
def _quads_with_quads(starts: Array, quads: Array, weights: Array, out: Array) -> None:
    """Two runs' products are summed by their pair of starts, if such pairs are few beside the rows."""
    n, size = len(weights), out.shape[1]
    firsts, spans = np.empty(len(quads), np.intp), np.empty(len(quads), np.intp)
    for r in range(len(quads)):
        least, most = size, 0
        for i in range(n):
            least, most = min(least, starts[r, i]), max(most, starts[r, i])
        firsts[r], spans[r] = least, most - least + 1
    by_starts = np.empty(16 * (n // _ROWS_PER_PAIR) + _LINE)
    # The sums begin on a cache line.
    origin = -(np.intp(by_starts.ctypes.data) // 8) % _LINE
    for t in range(len(quads)):
        for r in range(t, len(quads)):
            share, pairs = 0.5 if r == t else 1.0, spans[r] * spans[t]
            if pairs > n // _ROWS_PER_PAIR:
                for i in range(n):
                    row = scaled(share * weights[i], load(quads, 4 * (t * n + i)))
                    corner, factors = starts[r, i] * size + starts[t, i], load(quads, 4 * (r * n + i))
                    for k in range(4):
                        at = corner + k * size
                        store(out, at, multiply_add(spread(lane(factors, k)), row, load(out, at)))
                continue
            for at in range(origin, origin + 16 * pairs):
                by_starts[at] = 0.0
            down, base = 16 * spans[t], origin - 16 * (firsts[r] * spans[t] + firsts[t])
            for i in range(n):
                row = scaled(weights[i], load(quads, 4 * (t * n + i)))
                add_outer(by_starts, base + starts[r, i] * down + 16 * starts[t, i], load(quads, 4 * (r * n + i)), row)
            for start in range(firsts[r], firsts[r] + spans[r]):
                for column in range(firsts[t], firsts[t] + spans[t]):
                    for k in range(4):
                        at, sums = (
                            (start + k) * size + column,
                            load(by_starts, base + start * down + 16 * column + 4 * k),
                        )
                        store(out, at, multiply_add(spread(share), sums, load(out, at)))


@kernel
def quadratic_forms(
    starts: Array, quads: Array, places: Array, singles: Array, leading: int, matrix: Array, diagonal: Array, out: Array
) -> None:
    n, size = len(out), matrix.shape[1]
    for i in range(n):
        lanes = spread(0.0)
        for r in range(len(quads)):
            column, product = starts[r, i], spread(0.0)
            for t in range(r + 1):
                corner, pair = starts[t, i] * size + column, spread(0.0)
                for k in range(4):
                    pair = multiply_add(spread(quads[t, i, k]), load(matrix, corner + k * size), pair)
                product = multiply_add(spread(1.0 if t == r else 2.0), pair, product)
            for s in range(len(singles)):
                across = load(matrix, places[s, i] * size + column)
                product = multiply_add(spread(2 * singles[s, i]), across, product)
            lanes = multiply_add(load(quads, 4 * (r * n + i)), product, lanes)
        result = lane_sum(lanes)
        for s in range(len(singles)):
            place = places[s, i]
            inner = diagonal[place] * singles[s, i]
            for t in range(min(s, leading)):
                inner += 2 * matrix[place, places[t, i]] * singles[t, i]
            result += inner * singles[s, i]
        out[i] += result
