"""A subset of each size: forward, backward, floating (Pudil, Novovičová and Kittler 1994), or the best of all."""

from dataclasses import dataclass
from math import comb

import numpy as np

from gamlite.arrays import Array
from gamlite.errors import DataError
from gamlite.paths.exhaustive import search_all
from gamlite.paths.method import Method, Trace
from gamlite.paths.rows import Sample
from gamlite.paths.subset_fits import Fitter, LikelihoodFitter, SquaresFitter, Subset
from gamlite.paths.watch import Tick
from gamlite.runtime import warn
from gamlite.settings import check_memory, settings

# Counts of multiplications that take about a minute, and about ten minutes.
_MOST_ENUMERATED = 3e10
_MOST_STEPWISE = 1e12


@dataclass(frozen=True, eq=False)
class Subsets(Method):
    """Unit u has the columns from `edges[u]` to `edges[u + 1]`. Each row of `margins` has a unit and one it needs.

    `direction` is "forward", "backward", "both" or "all". The detail `members` marks each size's units.
    """

    index_name = "size"
    direction: str
    unit: str
    most: int
    edges: Array
    margins: Array

    @property
    def count(self) -> int:
        return len(self.edges) - 1

    def check_effort(self, n: int, is_least_squares: bool, folds: int) -> None:
        """Refuse a search that would not end."""
        count, columns, most = self.count, int(self.edges[-1]), min(self.most, n)
        rows, searches = min(n, columns), folds + 1
        if self.direction == "backward" and columns + 1 >= n:
            raise DataError(
                f"Backward selection starts from all {columns:,} columns, and needs more rows than that, not {n:,}. "
                "Use direction='forward', or lasso()."
            )
        if self.direction == "all":
            # Bounds cut nothing while the candidates can fit the training rows exactly.
            is_bounded = columns + 1 < n - (n / folds if folds > 1 else 0)
            limit = settings().max_subset // (1 if is_bounded else 2)
            is_short = most < min(count, 12) and searches * self._enumeration_cost(rows, most) < _MOST_ENUMERATED
            if count > limit and not is_short:
                raise DataError(
                    f"best_subset would search {count:,} candidates, and the limit is {limit}"
                    f"{'' if is_bounded else ' with so few rows'}: the time grows exponentially. "
                    "Give a smaller max_size, or use stepwise() or lasso(); or raise gl.options(max_subset=)."
                )
            check_memory(
                most * (columns + 1) * (rows + 2) * settings().threads, "This search", "Give a smaller max_size"
            )
            return
        steps = count if self.direction == "backward" else most
        step = columns * rows if is_least_squares else count * n * (200 + columns * steps / max(count, 1))
        if searches * steps * (step + (self.direction != "forward") * min(steps, rows) ** 3 / 50) > _MOST_STEPWISE:
            raise DataError(
                f"A stepwise search of {steps:,} steps among {count:,} candidates, on {n:,} rows, would take too long. "
                "Go forward with a smaller max_size, pass cv=None, or use lasso()."
            )

    def _enumeration_cost(self, rows: int, most: int) -> float:
        """The multiplications of a search in which bounds cut nothing, at about three for each subset and row.

        A node's triangle has a row for each free column, and those at depth d have about 2 / (d + 1) of them all.
        """
        columns = int(self.edges[-1])
        by_size = (comb(self.count, size) * min(rows, 2 * columns / (size + 1)) for size in range(1, most + 1))
        return 3 * sum(by_size) * (columns / self.count) ** 2

    def trace(self, sample: Sample, tick: Tick, whole: Trace | None = None) -> Trace:
        search = _Search(self, sample, tick, self.most if whole is None else len(whole.index) - 1)
        if self.direction == "backward":
            search.backward()
        else:
            search.forward(floating=False)
        if self.direction == "both":
            search.forward(floating=True)
        if self.direction == "all":
            search.exhaust()
        subsets = search.path()
        members, column_df = np.zeros((len(subsets), self.count), bool), np.zeros((len(subsets), len(sample.x)))
        for size, subset in enumerate(subsets):
            members[size, list(subset.units)], column_df[size, subset.pivots] = True, 1
        coefficients = np.array([subset.coefficients for subset in subsets])
        details = {"members": members}
        return Trace(np.arange(len(subsets)), coefficients, column_df, {}, details, search.fitter.converged)


class _Search:
    """`best` has the best subset met at each size."""

    def __init__(self, method: Subsets, sample: Sample, tick: Tick, most: int) -> None:
        self.method, self.sample, self.tick, self.most = method, sample, tick, most
        self.progress = 0.0
        self.fitter: Fitter
        if sample.family.is_least_squares:
            self.fitter = SquaresFitter(sample.x, sample.y, method.edges)
        else:
            self.fitter = LikelihoodFitter(sample, method.edges, lambda: tick(self.progress))
        self.best = {0: self.fitter.fit(())}
        # A fit keeps at least one residual degree of freedom.
        self.most_rank = sample.n - 1 - sample.intercept

    def forward(self, floating: bool) -> None:
        subset = self.best[0]
        while len(subset.units) < self.most and len(subset.pivots) < self.most_rank and not self._separates(subset):
            subset = self._step(subset, adding=True)
            self._record(subset)
            while floating and len(subset.units) > 2:
                smaller = self._step(subset, adding=False)
                if not self._record(smaller):
                    break
                subset = smaller

    def backward(self) -> None:
        subset = self.fitter.fit(tuple(range(self.method.count)))
        self._record(subset)
        while len(subset.units) > 1:
            subset = self._step(subset, adding=False)
            self._record(subset)

    def exhaust(self) -> None:
        """Forward selection's subsets are the first records to beat."""
        method, sizes = self.method, range(len(self.best))
        records = np.array([self.best[size].deviance for size in sizes])
        members = np.zeros((len(sizes), method.count), bool)
        search_all(self.sample.x, self.sample.y, method.edges, method.margins, records, members, self.tick)
        for size in np.flatnonzero(members.any(axis=1)).tolist():
            self.best[size] = self.fitter.fit(tuple(np.flatnonzero(members[size]).tolist()))

    def path(self) -> list[Subset]:
        """It ends when more units would add only aliased columns, or leave nothing to learn from."""
        subsets = [self.best[size] for size in range(min(len(self.best), self.most + 1))]
        ranks = [rank if (rank := len(subset.pivots)) <= self.most_rank else 0 for subset in subsets]
        subsets = subsets[: ranks.index(max(ranks)) + 1]
        for size, subset in enumerate(subsets):
            if self._separates(subset):
                warn("On all the rows or in a fold, a subset separates the outcomes, so that search ended there.")
                return subsets[: size + 1]
        return subsets

    def _separates(self, subset: Subset) -> bool:
        return not self.sample.family.is_least_squares and subset.deviance < 1e-9 * self.best[0].deviance

    def _step(self, subset: Subset, adding: bool) -> Subset:
        size = len(subset.units)
        is_backward = self.method.direction == "backward"
        self.progress = 1 - size / self.method.count if is_backward else size / max(self.most, 1)
        self.tick(0 if self.method.direction == "all" else self.progress)
        is_member = np.zeros(self.method.count, bool)
        is_member[list(subset.units)] = True
        units, needed = self.method.margins.T
        is_candidate = is_member != adding
        is_candidate[units[~is_member[needed]] if adding else needed[is_member[units]]] = False
        return self.fitter.best_change(subset, np.flatnonzero(is_candidate), adding)

    def _record(self, subset: Subset) -> bool:
        """Keep the subset if it is the best of its size so far, and say whether it is."""
        record = self.best.get(len(subset.units))
        noise = 1e-24 * self.best[0].deviance
        if is_better := record is None or subset.deviance < record.deviance * (1 - 1e-10) - noise:
            self.best[len(subset.units)] = subset
        return is_better
