"""`spline(x, knots, values)`: the natural cubic spline through given points, straight beyond them.

The curve is linear in its values, f(x) = Σ values[k] cₖ(x), where the cardinal spline cₖ is 1 at knot k and 0 at
the others. Each is held as polynomial pieces, from which come the curve and its exact derivatives in x and in values.
"""

from functools import lru_cache

import numpy as np

from gamlite.arrays import Array, kernel
from gamlite.errors import FormulaError

# The cardinal splines take memory in step with the square of this.
MOST_KNOTS = 1000


@lru_cache(maxsize=32)
def _cardinal_pieces(knots: tuple[float, ...]) -> Array:
    """Indexed by piece, power and knot. Piece i is in powers of x - knots[max(i - 1, 0)]."""
    from scipy.interpolate import CubicSpline

    if not (2 <= len(knots) <= MOST_KNOTS and np.isfinite(knots).all() and (np.diff(knots) > 0).all()):
        raise FormulaError(f"knots must be from 2 to {MOST_KNOTS:,} finite numbers, in increasing order.")
    cardinal = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    pieces = np.zeros((len(knots) + 1, 4, len(knots)))
    pieces[1:-1] = cardinal.c[::-1].transpose(1, 0, 2)
    for end in (0, -1):
        pieces[end, :2] = cardinal(knots[end]), cardinal(knots[end], 1)
    return pieces


def _pieces(knots: Array) -> Array:
    return _cardinal_pieces(tuple(np.ravel(knots).tolist()))


def spline(x: Array, knots: Array, values: Array) -> Array:
    return _at(x, knots, _polynomials(knots, values))


def slope_in_x(x: Array, knots: Array, values: Array) -> Array:
    return _at(x, knots, np.roll(_polynomials(knots, values) * np.arange(4), -1, axis=1))


def slopes_in_values(x: Array, knots: Array, weights: Array, edges: Array) -> Array:
    """A row for each knot k, with the sum of weights · cₖ(x) over each run of x from one edge to the next."""
    out = np.zeros((len(edges) - 1, len(knots)))
    _add_cardinal(np.array(x, float), np.array(knots, float), _pieces(knots), np.array(weights, float), edges, out)
    return out.T


def _polynomials(knots: Array, values: Array) -> Array:
    pieces = _pieces(knots)
    if np.shape(values) != np.shape(knots):
        raise FormulaError(f"it needs a value for each of its {np.size(knots)} knots, and has {np.size(values)}.")
    return pieces @ values


def _at(x: Array, knots: Array, polynomials: Array) -> Array:
    out = np.array(x, float, order="C")
    _evaluate(out.reshape(-1), np.array(knots, float), polynomials)
    return out


@kernel
def _evaluate(x: Array, knots: Array, polynomials: Array) -> None:
    """Overwrite x with the curve."""
    for i in range(len(x)):
        piece = np.searchsorted(knots, x[i])
        u, c = x[i] - knots[max(piece - 1, 0)], polynomials[piece]
        x[i] = c[0] + u * (c[1] + u * (c[2] + u * c[3]))


@kernel
def _add_cardinal(x: Array, knots: Array, pieces: Array, weights: Array, edges: Array, out: Array) -> None:
    for row in range(len(out)):
        for i in range(edges[row], edges[row + 1]):
            piece = np.searchsorted(knots, x[i])
            u, c = x[i] - knots[max(piece - 1, 0)], pieces[piece]
            for k in range(len(knots)):
                out[row, k] += weights[i] * (c[0, k] + u * (c[1, k] + u * (c[2, k] + u * c[3, k])))
