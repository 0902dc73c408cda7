"""A natural cubic smoothing spline in time linear in its knots: min Σ w (y - f(x))² + lam ∫f''², for x in [0, 1].

Of the B-splines' coefficients, f'' = 0 at the ends fixes the second and the last but one, which leaves one for each
knot. They are the heights of the control polygon, whose changes of slope give f'' at the knots (de Boor,
*A Practical Guide to Splines*, chapter 10). So X'WX and the penalty are both banded.
"""

from dataclasses import dataclass
from math import exp, log
from typing import NamedTuple

import numpy as np

from gamlite.arrays import Array, kernel
from gamlite.linalg import banded
from gamlite.linalg.blocks import Block

# The search for the lam of a given trace ends within this of it, which is about its rounding.
_TRACE_TOLERANCE, _MOST_STEPS = 1e-10, 30
# No step in log lam is longer.
_LONGEST_STEP = 8.0


class Smoother(NamedTuple):
    """At one lam: the `factors` of X'WX + S, the band of their `inverse`, and the trace of the hat matrix."""

    factors: Array
    inverse: Array
    trace: float


@dataclass(frozen=True, eq=False)
class BandedSpline:
    """Row i of X holds `rows[i]` from column `starts[i]` on. `root` is that of X'WX, and `penalty` that of S.

    `ends` has the share of the next coefficient inwards in each of the two that are fixed.
    """

    starts: Array
    rows: Array
    weights: Array
    gram: Array
    root: Array
    penalty: Array
    ends: tuple[float, float]

    @classmethod
    def of(cls, knots: Array, block: Block, weights: Array) -> "BandedSpline | None":
        """From the rows' B-splines. None if rounding leaves X'WX singular."""
        assert block.starts is not None
        starts, rows = block.starts[0].copy(), block.values[0].copy()
        gaps = (knots[1:] - knots[:-1]) / (knots[-1] - knots[0])
        ends = gaps[0] / (2 * gaps[0] + gaps[1]), gaps[-1] / (2 * gaps[-1] + gaps[-2])
        _make_natural(len(knots), *ends, starts, rows)
        gram, penalty = np.zeros((2, len(knots) + banded.PADDING, 4))
        banded.add_gram(starts, rows, weights, gram)
        _penalty_root(gaps, penalty)
        root = gram.copy()
        return cls(starts, rows, weights, gram, root, penalty, ends) if banded.cholesky(root) else None

    @property
    def size(self) -> int:
        return len(self.gram) - banded.PADDING

    def at(self, lam: float) -> Smoother:
        factors, inverse = np.zeros(self.gram.shape), np.zeros(self.gram.shape)
        banded.factorise(self.root, self.penalty, lam, factors)
        banded.invert(factors, inverse)
        # Rounding may leave a line with a trace just under 2.
        return Smoother(factors, inverse, max(banded.trace(self.gram, inverse), 2.0))

    def right(self, y: Array) -> Array:
        """X'Wy."""
        right = np.zeros(len(self.gram))
        banded.add_right(self.starts, self.rows, self.weights, y, right)
        return right

    def curve(self, smoother: Smoother, y: Array) -> Array:
        """The coefficients of the B-splines in the fit to y."""
        heights = self.right(y)
        banded.solve(smoother.factors, heights)
        heights, coefficients = heights[: self.size], np.empty(self.size + 2)
        coefficients[2:-2] = heights[1:-1]
        for end, inwards, share in zip((0, -1), (1, -1), self.ends, strict=True):
            coefficients[end] = heights[end]
            coefficients[end + inwards] = heights[end] + share * (heights[end + inwards] - heights[end])
        return coefficients

    def guess(self, trace: float) -> float:
        """Of log lam. For evenly spread rows, the trace is about 1 + (Σw / 64 lam)^¼."""
        return log(self.weights.sum() / 64 / (trace - 1) ** 4)

    def lam_for(self, trace: float) -> float | None:
        """By secants of log (trace - 2) in log lam, which is nearly a line of a slope between -1 and -¼."""
        if not 2 < trace < self.size:
            return None
        rho, slope, last = self.guess(trace), -0.3, None
        for _ in range(_MOST_STEPS):
            found = self.at(exp(rho)).trace
            if abs(found - trace) < _TRACE_TOLERANCE:
                return exp(rho)
            if not found > 2:
                break
            miss = log((found - 2) / (trace - 2))
            if last is not None:
                slope = min((miss - last[1]) / (rho - last[0]), -1e-6)
            last, rho = (rho, miss), rho + min(max(-miss / slope, -_LONGEST_STEP), _LONGEST_STEP)
        return None


@kernel
def _make_natural(size: int, first_share: float, last_share: float, starts: Array, rows: Array) -> None:
    """In place, from the B-splines to the natural ones. The two that go are shared between their neighbours."""
    for i in range(len(rows)):
        start, a, b, c, d = starts[i], rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3]
        if start == size - 2:
            b, c, d = b + last_share * c, d + (1 - last_share) * c, 0.0
        elif start == size - 3:
            c, d = c + last_share * d, (1 - last_share) * d
        if start == 0:
            a, b, c, d = a + (1 - first_share) * b, c + first_share * b, d, 0.0
        elif start == 1:
            a, b = (1 - first_share) * a, b + first_share * a
        starts[i] = max(start - 1, 0)
        rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3] = a, b, c, d


@kernel
def _penalty_root(gaps: Array, out: Array) -> None:
    """∫f''² is γ'Mγ for f'' at the inner knots and a tridiagonal M. With M = LL', the rows are those of L'γ."""
    inner, pivot = len(gaps) - 1, 1.0
    for i in range(inner):
        # The sides of the control polygon about its corner i + 1. Those at the ends each join two.
        earlier, later = gaps[i - 1] if i else gaps[0], gaps[i + 2] if i + 1 < inner else gaps[inner]
        span = gaps[i] + gaps[i + 1]
        left, right = 6 / (span * (earlier + span)), 6 / (span * (span + later))
        above = gaps[i] / 6 / pivot if i else 0.0
        pivot = np.sqrt(span / 3 - above**2)
        for k, value in enumerate((left, -left - right, right)):
            out[i, k] = pivot * value
            if i:
                out[i - 1, k + 1] += above * value
