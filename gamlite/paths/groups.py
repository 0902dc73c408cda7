"""The group lasso (Yuan and Lin 2006): minimise deviance / 2n + lam Σ √Kⱼ (a |θⱼ| + (1 - a) |θⱼ|² / 2).

Term j has the rank Kⱼ, and θⱼ are its coefficients on orthonormal columns. So |θⱼ| is the standard deviation of what
the term adds to the linear predictor, whatever its coding (Simon and Tibshirani 2012; Breheny and Huang 2015).
"""

from dataclasses import dataclass, replace

import numpy as np

from gamlite.arrays import Array
from gamlite.linalg.dense import row_squares
from gamlite.paths.group_descent import by_width, group_norms
from gamlite.paths.kernels import ALIASED
from gamlite.paths.method import Trace
from gamlite.paths.norms import GroupNorm
from gamlite.paths.rows import Sample
from gamlite.paths.shrinkage import Shrinkage
from gamlite.paths.solvers import Penalty, Solver
from gamlite.paths.watch import Tick


@dataclass(frozen=True, eq=False)
class GroupShrinkage(Shrinkage):
    """Term j has the columns from `edges[j]` to `edges[j + 1]`. Unless it standardises, θ are in the data's units."""

    edges: Array

    def trace(self, sample: Sample, tick: Tick, whole: Trace | None = None) -> Trace:
        x, ranks = np.empty(sample.x.shape), np.empty(len(sample.x))
        changes = []
        for columns in by_width(self.edges):
            change, rank = self._change_of_basis(sample, columns)
            x[columns], ranks[columns] = change @ sample.x[columns], rank[:, None]
            changes.append((columns, change))
        weights = self.shares * np.sqrt(np.maximum(ranks, 1))
        penalty = Penalty(l1_ratio=self.l1_ratio, weights=weights, factors=np.sqrt(weights), norm=GroupNorm(self.edges))
        trace = self._follow(replace(sample, x=x), penalty, tick, whole)
        slopes = trace.coefficients[:, 1:]
        for columns, change in changes:
            slopes[:, columns] = (slopes[:, columns].swapaxes(0, 1) @ change).swapaxes(0, 1)
        return replace(trace, columns={"nonzero": np.count_nonzero(slopes, axis=1)})

    def _change_of_basis(self, sample: Sample, columns: Array) -> tuple[Array, Array]:
        """For each group, the matrix that gives the columns of θ, and their rank. Aliased directions become zero."""
        x = sample.x[columns] * (1 if sample.family.is_least_squares else np.sqrt(sample.weights))
        _, values, axes = np.linalg.svd(np.linalg.qr(x.swapaxes(1, 2), mode="r"))
        values = np.pad(values, [(0, 0), (0, columns.shape[1] - values.shape[1])])
        is_kept = values > ALIASED * np.maximum(values[:, :1], 1)
        if not self.standardize:
            return np.eye(columns.shape[1]) * sample.scales[columns][:, None], is_kept.sum(axis=1)
        inverses = np.divide(1, values, out=np.zeros(values.shape), where=is_kept)
        return inverses[:, :, None] * axes * np.any(x, axis=2, keepdims=True).swapaxes(1, 2), is_kept.sum(axis=1)

    def _column_df(self, solver: Solver, lam: float, step: Array) -> Array:
        """Yuan and Lin's estimate: a group's length counts as one, and each other direction by how little it shrinks.

        It is the divergence of the fit where groups are orthogonal. A group's df is spread evenly over its columns.
        """
        firsts, widths = self.edges[:-1], np.diff(self.edges)
        norms = group_norms(step[1:], self.edges)
        active, squares = np.flatnonzero(norms), np.zeros(len(norms))
        squares[active] = row_squares(solver.weighted(active))
        ranks = np.add.reduceat(squares > 0, firsts, dtype=int)
        curvature = np.add.reduceat(squares, firsts) / ranks
        along = curvature + lam * solver.l2[firsts]
        across = along + lam * solver.l1[firsts] / norms[firsts]
        df = np.where(ranks > 0, curvature / along + (ranks - 1) * curvature / across, 0)
        # With more columns than rows the groups overlap, and no fit can use more than the rows hold.
        df /= max(df.sum() / max(solver.sample.n - solver.sample.intercept, 1), 1)
        return np.repeat(df / widths, widths)
