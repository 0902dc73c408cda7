"""Products with the compact columns X of a design: Xb, X'v, X'WX and diag(XVX').

Row i holds `quads[r, i, :]` in the four columns from `starts[r, i]`, and `singles[s, i]` in column
`places[s, i]`. A square matrix is given by its leading columns (see `gram.py`). Its further rows belong to the
singles after the first `leading` ones, whose products with each other are left out. Results are added to `out`.
"""

from gamlite.arrays import Array, kernel
from gamlite.linalg.quads import lane, lane_sum, load, multiply_add, scaled, spread, store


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
    for v in range(count):
        for i in range(n):
            value = vectors[v, i]
            for r in range(len(quads)):
                at = v * size + starts[r, i]
                store(out, at, multiply_add(spread(value), load(quads, 4 * (r * n + i)), load(out, at)))
            for s in range(len(singles)):
                out[v, places[s, i]] += value * singles[s, i]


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
    for i in range(n):
        for t in range(len(quads)):
            column, row = starts[t, i], scaled(weights[i], load(quads, 4 * (t * n + i)))
            for r in range(t, len(quads)):
                share = scaled(0.5, row) if r == t else row
                corner, factors = starts[r, i] * size + column, load(quads, 4 * (r * n + i))
                for k in range(4):
                    at = corner + k * size
                    store(out, at, multiply_add(spread(lane(factors, k)), share, load(out, at)))
            for s in range(len(singles)):
                at = places[s, i] * size + column
                store(out, at, multiply_add(spread(singles[s, i]), row, load(out, at)))
        for s in range(len(singles)):
            place, value = places[s, i], weights[i] * singles[s, i]
            for t in range(min(s, leading)):
                out[place, places[t, i]] += value * singles[t, i]
            diagonal[place] += value * singles[s, i]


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
