"""The least check loss Σ w ρ(y - Xβ), as a linear programme (Portnoy and Koenker 1997).

Its dual has a share a between 0 and 1 for each row, with X'Wa = (1 - τ) X'w. At the optimum a is 1 for the rows above
the fit and 0 for those below. With each residual split as above - below, Mehrotra's (1992) predictor and corrector
follow the path a · below = (1 - a) · above = μ down to μ = 0. Each step is one weighted least squares fit.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.linalg import LinAlgError
from scipy.linalg import lapack

from gamlite.arrays import Array, kernel, summing_kernel
from gamlite.engine.coordinates import Coordinates
from gamlite.linalg.dense import cholesky, symmetric_inverse
from gamlite.linalg.gram import Gram
from gamlite.linalg.rows import DesignRows

# The μ, as a share of a typical residual, at which the fit is exact for any purpose.
EXACT = 1e-12
# The share of the way to the boundary that a step may go, as in Portnoy and Koenker.
_REACH = 0.99995
# Ordinary problems take 10 to 30 steps, and extreme quantiles of many rows up to 100.
_MOST_STEPS = 300
# Where μ rises so far above its start, the loss has no minimum.
_UNBOUNDED = 1e6
# A residual below this share of a typical one belongs to a row that the fit passes through.
_ON_FIT = 1e-8
# A fit whose residuals are this share of the guess's is made once more, from where it ended.
_MUCH_NEARER = 1e-2


@dataclass(frozen=True, eq=False, kw_only=True)
class Programme:
    """Some rows, with their `residuals` from a guess. X'Wa must reach the `target`, in working coordinates."""

    rows: DesignRows
    coordinates: Coordinates
    residuals: Array
    weights: Array
    target: Array

    def solve(self, tolerance: float = EXACT) -> Array | None:
        """What to add to the guess. None if there is no minimum, as there need not be for a part of the rows."""
        typical = typical_size(self.residuals) or 1.0
        if (change := self._followed(tolerance, typical)) is None:
            return None
        # The tolerance is a share of the guess's residuals, which an outlier may have made far larger than the fit's.
        nearer = replace(self, residuals=self.residuals - self.rows.times(self.coordinates.raw(change)))
        if 0 < (left := typical_size(nearer.residuals)) < _MUCH_NEARER * typical:
            further = nearer._followed(tolerance, max(left, tolerance * typical))
            return change if further is None else change + further
        return change

    def _followed(self, tolerance: float, typical: float) -> Array | None:
        change = np.zeros(self.coordinates.size)
        point, moves = _on_path(self.residuals / typical), np.zeros((3, len(self.residuals)))
        mu, infeasible, total_weight = 1.0, 1.0, 2 * self.weights.sum()
        for _ in range(_MOST_STEPS):
            share_slopes = _share_slopes(point)
            moves[:] = 0
            root = _root(self.rows.gram(self.weights * share_slopes).transformed(self.coordinates.to_raw))
            _, lengths = self._direction(point, share_slopes, root, 0.0, moves)
            reached = _gap(point, moves, self.weights, *lengths) / total_weight
            step, lengths = self._direction(point, share_slopes, root, mu * min(reached / mu, 1) ** 3, moves)
            mu = _gap(point, moves, self.weights, *lengths) / total_weight
            _advance(point, moves, *lengths)
            of_shares, of_residuals = lengths
            change = change + typical * of_residuals * step
            infeasible *= 1 - of_shares
            if not mu < _UNBOUNDED:
                break
            if max(mu, infeasible) < tolerance:
                return change if tolerance > EXACT else self._at_vertex(change, typical)
        return None

    def _direction(
        self, point: Array, share_slopes: Array, root: Array, mu: float, moves: Array
    ) -> tuple[Array, tuple[float, float]]:
        """Newton's step in β towards this μ, allowing for the products of the last `moves`, which it replaces.

        Also how far the shares, and the residuals, may go.
        """
        pulls, weighted = _pulls(point, moves, mu, share_slopes, self.weights)
        step = lapack.dpotrs(root, self.coordinates.gather(self.rows.transpose_times(weighted)) - self.target)[0]
        return step, _moves(point, pulls, share_slopes, self.rows.times(self.coordinates.raw(step)), moves)

    def _at_vertex(self, change: Array, typical: float) -> Array:
        """Through the rows that it all but meets."""
        left = self.residuals - self.rows.times(self.coordinates.raw(change))
        is_met = 1.0 * (np.abs(left) < _ON_FIT * typical)
        gram = self.rows.gram(is_met).transformed(self.coordinates.to_raw)
        pull = self.coordinates.gather(self.rows.transpose_times(is_met * left))
        move = symmetric_inverse(gram.leading_columns()) @ pull
        return (
            change + move if np.abs(self.rows.times(self.coordinates.raw(move))).max() < _ON_FIT * typical else change
        )


def typical_size(residuals: Array) -> float:
    """The median, of those that are not zero."""
    sizes = np.abs(residuals[:: len(residuals) // 1000 + 1])
    return float(np.median(sizes[sizes > 0])) if sizes.any() else float(np.abs(residuals).max())


def _root(gram: Gram) -> Array:
    """Where the minimum is not unique, the weights of the last steps leave some directions undetermined."""
    for ridge in (0, 1e-14, 1e-11):
        try:
            return cholesky((gram.with_ridge(ridge) if ridge else gram).leading_columns())
        except LinAlgError:
            continue
    return cholesky(gram.with_ridge(1e-6).leading_columns())


def _on_path(residuals: Array) -> Array:
    """The point at μ = 1: rows of a, 1 - a, below and above. Both a and 1 - a are kept, as either may be tiny."""
    smaller = 1 + 1 / (np.abs(residuals) / 2 + np.hypot(residuals / 2, 1))
    below, above = smaller + np.maximum(-residuals, 0), smaller + np.maximum(residuals, 0)
    return np.array([1 / below, 1 / above, below, above])


@summing_kernel
def _share_slopes(point: Array) -> Array:
    """How far each share moves with its residual."""
    share, rest, below, above = point[0], point[1], point[2], point[3]
    return share * rest / (below * rest + above * share)


@summing_kernel
def _pulls(point: Array, moves: Array, mu: float, share_slopes: Array, weights: Array) -> tuple[Array, Array]:
    """The moves of below and above if the shares stayed; and Wa once the shares have made up for those."""
    pulls, weighted = np.empty((2, len(share_slopes))), np.empty(len(share_slopes))
    for i in range(len(share_slopes)):
        pulls[0, i] = (mu - moves[0, i] * moves[1, i]) / point[0, i] - point[2, i]
        pulls[1, i] = (mu + moves[0, i] * moves[2, i]) / point[1, i] - point[3, i]
        weighted[i] = weights[i] * (point[0, i] + share_slopes[i] * (pulls[0, i] - pulls[1, i]))
    return pulls, weighted


@kernel
def _moves(point: Array, pulls: Array, share_slopes: Array, fitted: Array, moves: Array) -> tuple[float, float]:
    """Fills in the moves of a, below and above, and gives the lengths of step that keep them all in range."""
    of_shares = of_residuals = _REACH
    for i in range(len(share_slopes)):
        move = share_slopes[i] * (pulls[0, i] - pulls[1, i] - fitted[i])
        rise, fall = move / point[0, i], move / point[1, i]
        below, above = pulls[0, i] - point[2, i] * rise, pulls[1, i] + point[3, i] * fall
        moves[0, i], moves[1, i], moves[2, i] = move, below, above
        of_shares = max(of_shares, max(-rise, fall))
        if -below > of_residuals * point[2, i] or -above > of_residuals * point[3, i]:
            of_residuals = max(-below / point[2, i], -above / point[3, i])
    return _REACH / of_shares, _REACH / of_residuals


@summing_kernel
def _gap(point: Array, moves: Array, weights: Array, of_shares: float, of_residuals: float) -> float:
    """Between the loss and its dual, after steps of these lengths."""
    gap = 0.0
    for i in range(len(weights)):
        move = of_shares * moves[0, i]
        below, above = point[2, i] + of_residuals * moves[1, i], point[3, i] + of_residuals * moves[2, i]
        gap += weights[i] * ((point[0, i] + move) * below + (point[1, i] - move) * above)
    return gap


@kernel
def _advance(point: Array, moves: Array, of_shares: float, of_residuals: float) -> None:
    for i in range(point.shape[1]):
        point[0, i] += of_shares * moves[0, i]
        point[1, i] -= of_shares * moves[0, i]
        point[2, i] += of_residuals * moves[1, i]
        point[3, i] += of_residuals * moves[2, i]
