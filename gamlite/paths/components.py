"""Regression on derived directions: principal components, and partial least squares (Wold's NIPALS).

With X = UDV', both work on the diagonal D and on U'y. Columns are scaled by their sample sd, as in R's pls.
Several responses share their components, and are not scaled.
"""

from dataclasses import dataclass

import numpy as np

from gamlite.arrays import Array
from gamlite.linalg.dense import row_squares
from gamlite.paths.method import Method, Trace, after_zero
from gamlite.paths.rows import Sample
from gamlite.paths.solvers import principal_axes
from gamlite.paths.watch import Tick


@dataclass(frozen=True, eq=False)
class Components(Method):
    """Its details are the `loadings`, and the `projection` that takes the data's centred columns to scores."""

    index_name = "components"
    by_sd = True
    is_supervised: bool
    most: int | None
    standardize: bool

    @property
    def has_true_df(self) -> bool:
        # A direction that was chosen by the response uses more than one.
        return not self.is_supervised

    def trace(self, sample: Sample, tick: Tick, whole: Trace | None = None) -> Trace:
        scales = np.full(len(sample.x), np.sqrt(1 - 1 / sample.n)) if self.standardize else sample.scales
        axes, values, left = principal_axes(sample.x, scales)
        tick(0.5)
        count = min(len(values), len(values) if self.most is None else self.most)
        along = left @ sample.y.T
        if self.is_supervised:
            directions, scores, lengths = _partial_least_squares(
                values, along.reshape(len(values), sample.y.size // left.shape[1]), count, tick
            )
        else:
            scores = np.eye(count, len(values))
            signs = np.sign(axes[np.abs(axes[:, :count]).argmax(axis=0), np.arange(count)]) if count else np.empty(0)
            directions, scores, lengths = scores * signs[:, None], scores * signs[:, None], values[:count]
        projection, loadings = directions @ axes.T, scores * values / lengths[:, None] @ axes.T

        # What each component adds to the slopes, for each response if there are several.
        increments = np.einsum("kj,k,k...->k...j", projection, 1 / lengths, scores @ along)

        def running(steps: Array) -> Array:
            return np.concatenate([np.zeros((1, *steps.shape[1:])), steps.cumsum(axis=0)])

        return Trace(
            np.arange(count + 1),
            after_zero(running(increments) * scales),
            running(projection * loadings),
            {"x_variance": running(row_squares(scores * values) / (values @ values))},
            {"loadings": loadings, "projection": projection * scales / sample.scales},
        )


def _partial_least_squares(values: Array, along: Array, count: int, tick: Tick) -> tuple[Array, Array, Array]:
    """For X = diag(values): each direction r, the unit vector of its scores Xr, and their length.

    `along` has a column for each response. Each weight is the first left singular vector of what is left of X'Y.
    The weights are orthonormal, and so are the scores. Once the fit is that of least squares, the gradient is
    only rounding error; the remaining components then take up what is left of X, and leave the fit alone.
    """
    weights, scores = np.zeros((2, count, len(values)))
    for k in range(count):
        tick(0.5 + k / count / 2)
        gradient = _leading(values * _orthogonal(along.T, scores[:k]))
        weight = _orthogonal(gradient, weights[:k])
        if not np.linalg.norm(weight) > max(
            0.1 * np.linalg.norm(gradient), 1e-15 * np.abs(values * along.T).max(axis=0).min()
        ):
            spare = values * (1 - np.square(weights[:k]).sum(axis=0) > 0.5 / len(values))
            weight = _orthogonal(np.eye(1, len(values), spare.argmax())[0], weights[:k])
        weights[k] = weight / np.linalg.norm(weight)
        score = _orthogonal(values * weights[k], scores[:k])
        scores[k] = score / np.linalg.norm(score)
    lengths = np.einsum("ij,ij->i", scores, values * weights)
    return scores * lengths[:, None] / values, scores, lengths


def _leading(gradients: Array) -> Array:
    """The longest combination of these rows by a unit vector, signed to agree with the row that counts most in it."""
    if len(gradients) == 1:
        return gradients[0]
    combination = np.linalg.eigh(gradients @ gradients.T)[1][:, -1]
    return np.sign(combination[np.abs(combination).argmax()]) * combination @ gradients


def _orthogonal(vector: Array, basis: Array) -> Array:
    """Gram-Schmidt, twice."""
    for _ in range(2):
        vector = vector - (vector @ basis.T) @ basis
    return vector
