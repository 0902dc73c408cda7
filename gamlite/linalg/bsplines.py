"""B-splines as polynomial pieces: a row is one look-up and Horner's rule on four values at once.

The pieces come from the Cox-de Boor recurrence (de Boor, *A Practical Guide to Splines*).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gamlite.arrays import Array, kernel
from gamlite.linalg.blocks import Block
from gamlite.linalg.quads import load, multiply_add, spread, store


class _Pieces(NamedTuple):
    """Piece 0 lies left of the first break, and piece j starts at break j - 1.

    On it, B-spline `firsts[j] + b` is the sum of `table[j, power, b] * t**power`, where
    `t = (x - origins[j]) * scales[j]`.
    """

    breaks: Array
    origins: Array
    scales: Array
    firsts: Array
    table: Array


@dataclass(frozen=True, eq=False)
class BSplines:
    """The B-splines on a full knot sequence. Outside it they go on as lines, or as their end polynomials."""

    knots: Array
    degree: int = 3
    linear_outside: bool = True

    @classmethod
    def clamped(cls, knots: Array, degree: int = 3, linear_outside: bool = True) -> "BSplines":
        """From the two boundary knots and those between them."""
        return cls(knots.take(np.arange(-degree, len(knots) + degree), mode="clip"), degree, linear_outside)

    @property
    def count(self) -> int:
        return len(self.knots) - self.degree - 1

    @property
    def lanes(self) -> int:
        """The values held for each row: those that are not zero, padded to whole quads."""
        return 4 * (self.degree // 4 + 1)

    @property
    def size(self) -> int:
        """The columns of a block: the B-splines, and then the padding."""
        return self.count + self.lanes - self.degree - 1

    @property
    def ends(self) -> tuple[float, float]:
        return self.knots[self.degree], self.knots[self.count]

    @cached_property
    def _pieces(self) -> _Pieces:
        knots, degree = self.knots, self.degree
        (spans,) = (knots[degree + 1 : self.count + 1] > knots[degree : self.count]).nonzero()
        firsts = spans.take(np.arange(-1, len(spans) + 1), mode="clip")
        origins = knots[firsts + degree]
        widths = knots[firsts + degree + 1] - origins
        origins[-1] = knots[self.count]
        table = np.zeros((len(firsts), degree + 1, self.lanes))
        _expand(knots, firsts, origins, widths, table)
        if self.linear_outside:
            table[0, 2:] = table[-1, 2:] = 0
        return _Pieces(_padded(origins[1:]), origins, 1 / widths, firsts, table)

    def block(self, x: Array) -> Block:
        runs = self.lanes // 4
        starts, values = np.empty((runs, len(x)), np.int32), np.empty((runs, len(x), 4))
        breaks, origins, scales, firsts, table = self._pieces
        x = np.ascontiguousarray(x)
        _search(breaks, x, starts[0])
        _evaluate(origins, scales, firsts, table, x, starts, values)
        return Block(values, starts, self.size)

    def sums(self, x: Array) -> Array:
        """Of each column over sorted values. A piece's are one run, so only their powers need adding."""
        breaks, origins, scales, firsts, table = self._pieces
        out, runs = np.zeros(self.size), np.split(x, x.searchsorted(breaks[: len(origins) - 1]))
        for piece, run in enumerate(runs):
            power = t = (run - origins[piece]) * scales[piece]
            totals = [len(run), t.sum()]
            for exponent in range(2, self.degree + 1):
                totals.append(power @ t)
                power = power * t if exponent < self.degree else power
            out[firsts[piece] : firsts[piece] + self.lanes] += totals[: self.degree + 1] @ table[piece]
        return out

    def at_breaks(self, derivative: int = 0) -> Array:
        """A derivative at each distinct knot from end to end, for x in units of the whole range."""
        _, origins, scales, firsts, table = self._pieces
        out = np.zeros((len(origins) - 1, self.size))
        _differentiate(scales * (origins[-1] - origins[0]), firsts, table, derivative, out)
        return out


@kernel
def _differentiate(scales: Array, firsts: Array, table: Array, derivative: int, out: Array) -> None:
    for row in range(len(out)):
        # The outer piece may have been straightened, so curvature at the last knot comes from the piece before.
        piece, t = (row, 1.0) if derivative > 1 and row == len(out) - 1 else (row + 1, 0.0)
        for b in range(table.shape[2]):
            value = 0.0
            for power in range(table.shape[1] - 1, derivative - 1, -1):
                term = table[piece, power, b]
                for taken in range(derivative):
                    term *= power - taken
                value = value * t + term
            # What cancels there is exactly zero, and its sign would decide that of a natural spline's column.
            if t and abs(value) < 1e-13:
                continue
            for _ in range(derivative):
                value *= scales[piece]
            out[row, firsts[piece] + b] = value


@kernel
def _expand(knots: Array, firsts: Array, origins: Array, widths: Array, table: Array) -> None:
    degree = table.shape[1] - 1
    for piece in range(len(table)):
        span, origin, width = firsts[piece] + degree, origins[piece], widths[piece]
        table[piece, 0, 0] = 1.0
        for order in range(1, degree + 1):
            # Each B-spline gives a rising share of itself to its right neighbour, and keeps the rest.
            for b in range(order - 1, -1, -1):
                left, right = knots[span - order + 1 + b], knots[span + 1 + b]
                for power in range(order, -1, -1):
                    same = table[piece, power, b] / (right - left)
                    lower = table[piece, power - 1, b] * width / (right - left) if power else 0.0
                    table[piece, power, b + 1] += same * (origin - left) + lower
                    table[piece, power, b] = same * (right - origin) - lower


def _padded(breaks: Array) -> Array:
    padded = np.full(max(2 ** len(breaks).bit_length(), 4), np.inf)
    padded[: len(breaks)] = breaks
    return padded


def count_below(breaks: Array, x: Array) -> Array:
    """For each x, how many of the sorted breaks do not exceed it. A faster `searchsorted`."""
    counts = np.empty(len(x), np.int32)
    _search(_padded(breaks), np.ascontiguousarray(x), counts)
    return counts


@kernel
def _search(breaks: Array, x: Array, counts: Array) -> None:
    """A search of all rows in step, which has no branch to mispredict.

    Up to 32 evenly spread breaks are each compared, in vectors, and a binary search does the rest.
    """
    stride = max(len(breaks) // 32, 1)
    for i in range(len(x)):
        counts[i] = 0
    for at in range(stride - 1, len(breaks), 4 * stride):
        a, b, c, d = breaks[at], breaks[at + stride], breaks[at + 2 * stride], breaks[at + 3 * stride]
        if a == np.inf:
            break
        for i in range(len(x)):
            counts[i] += stride * ((a <= x[i]) + (b <= x[i]) + (c <= x[i]) + (d <= x[i]))
    step = stride // 2
    while step:
        for i in range(len(x)):
            counts[i] += step * (breaks[np.uint32(counts[i] + step - 1)] <= x[i])
        step //= 2


@kernel
def _evaluate(
    origins: Array, scales: Array, firsts: Array, table: Array, x: Array, starts: Array, values: Array
) -> None:
    """`starts[0]` comes in holding each row's piece, and so is overwritten last."""
    _, powers, lanes = table.shape
    n = len(x)
    for run in range(lanes // 4 - 1, -1, -1):
        for i in range(n):
            piece = np.uint32(starts[0, i])
            t, row = spread((x[i] - origins[piece]) * scales[piece]), spread(0.0)
            if powers == 4:
                # With its length known, the compiler unrolls the usual case.
                for power in range(3, -1, -1):
                    row = multiply_add(row, t, load(table, 16 * piece + 4 * power))
            else:
                for power in range(powers - 1, -1, -1):
                    row = multiply_add(row, t, load(table, (piece * powers + power) * lanes + 4 * run))
            store(values, 4 * (run * n + i), row)
            starts[run, i] = firsts[piece] + 4 * run
