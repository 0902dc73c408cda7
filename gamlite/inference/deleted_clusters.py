"""HC2 and HC3 for clusters: each one's residuals are multiplied by (I - H)^-power, for its block H of the hat matrix.

A half gives Bell and McCaffrey's (2002) errors, and 1 the jackknife. With V = RR' and Z = XR, the same power of
I - Z'WZ acts on the cluster's score. That matrix is as large as V, but its rank is at most the cluster's rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gamlite.arrays import Array
from gamlite.data.source import Source
from gamlite.data.table import Table
from gamlite.inference.clusters import Clusters
from gamlite.linalg.dense import square_root
from gamlite.results.model import Model
from gamlite.runtime import total
from gamlite.settings import check_memory

_FLOATS_AT_A_TIME = 2**21


class _Rows(NamedTuple):
    """Each row's cluster, its rows of Z and WZ, and its score. The last three have an axis for the predictors next."""

    codes: Array
    z: Array
    weighted: Array
    score: Array


def deleted_cluster_meat(model: Model, source: Source, clusters: Clusters, power: float) -> Array:
    """Σ u u' over the clusters' corrected scores u, in working coordinates."""
    solution = model.solved("robust()")
    coordinates, size = solution.coordinates, solution.coordinates.size
    in_rows, in_squares = model.n * max(len(model.family.parts), 1), len(clusters) * size
    what = f"HC2 or HC3 for {len(clusters):,} clusters and {size:,} coefficients"
    check_memory(5.0 * size * max(min(in_rows, in_squares), size), what, "Use robust('HC1', cluster=)")
    root = square_root(solution.covariance.whole())
    raw_root = coordinates.raw(root).T

    def rows_of(table: Table) -> _Rows:
        y, prior = model.response.observe(table)
        eta = model.predictor.eta(table)
        _, score, weight, _ = model.family.working(y, eta, prior, model.family.has_observed_errors)
        score = np.atleast_2d(score)
        z = np.ascontiguousarray(
            coordinates.extend(solution.spec.rows(table)).times(raw_root).reshape(size, *score.shape).T
        )
        weighted = np.einsum("jkn,nkp->njp", weight.reshape(len(score), *score.shape), z)
        return _Rows(clusters.codes(table), z, weighted, score.T)

    by_cluster = _from_rows if in_rows < in_squares else _from_sums
    # V⁻¹R undoes R'.
    corrected = by_cluster(source, rows_of, len(clusters), size, power)
    corrected = corrected @ (solution.gram @ root + solution.penalty[:, None] * root).T
    return corrected.T @ corrected


def _from_sums(source: Source, rows_of: Callable[[Table], _Rows], count: int, size: int, power: float) -> Array:
    """For large clusters, whose Z'WZ are sums over chunks."""

    def sums(table: Table) -> tuple[Array, Array]:
        codes, z, weighted, score = rows_of(table)
        members = sparse.csr_array((np.ones(table.n), (codes, np.arange(table.n))), (count, table.n))
        grams = [members @ np.einsum("nkp,nk->np", z, column) for column in np.moveaxis(weighted, 2, 0)]
        return members @ np.einsum("nkp,nk->np", z, score), np.stack(grams, axis=1)

    return _corrected(*total(source.map(sums, max(_FLOATS_AT_A_TIME // size, 1))), power)


def _from_rows(source: Source, rows_of: Callable[[Table], _Rows], count: int, size: int, power: float) -> Array:
    """For small clusters: in the span of each one's own rows, and for all of one size at once."""
    codes, z, weighted, score = map(np.concatenate, zip(*source.map(rows_of), strict=True))
    order, sizes, out = codes.argsort(kind="stable"), np.bincount(codes), np.empty((count, size))
    for rows in np.unique(sizes).tolist():
        alike = np.flatnonzero(sizes == rows)
        own = order[(sizes.cumsum() - sizes)[alike, None] + np.arange(rows)]
        span, triangle = np.linalg.qr(z[own].reshape(len(alike), -1, size).mT)
        grams = triangle @ (weighted[own].reshape(len(alike), -1, size) @ span)
        scores = np.einsum("gij,gj->gi", triangle, score[own].reshape(len(alike), -1))
        out[alike] = np.einsum("gij,gj->gi", span, _corrected(scores, grams, power))
    return out


def _corrected(scores: Array, grams: Array, power: float) -> Array:
    leverages, axes = np.linalg.eigh(grams)
    # A direction that one cluster alone determines has no residual.
    gains = np.where(leverages < 1 - 1e-9, 1 - leverages, np.inf) ** -power
    return np.einsum("gij,gj->gi", axes, gains * np.einsum("gij,gi->gj", axes, scores))
