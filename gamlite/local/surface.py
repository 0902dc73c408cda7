"""A fitted loess: the definition itself where that is affordable, and else its checked interpolant."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.local.cloud import Cloud, Estimates, Window
from gamlite.local.grid import Grid, refine
from gamlite.runtime import warn
from gamlite.state import Record, Saved, State, checked_order, require

# The interpolant is held within this share of the fit's range, and this share of each variance.
FIT_TOLERANCE, VARIANCE_TOLERANCE = 2e-4, 5e-3
# The definition is used outright up to this many pairs of a point and a neighbour, or this many neighbours.
_EXACT_PAIRS, _EXACT_NEIGHBOURS = 1.5e7, 300
_MOST_SURFACE_NODES = 30_000
_VALUES_AT_A_TIME = 2**17


@dataclass(frozen=True, eq=False)
class Surface(Saved):
    """`values` has the Estimates at the grid's nodes, all but the fit as logs; or, with no grid, at the points."""

    kind = "local.surface"
    cloud: Cloud
    sums: Array
    grid: Grid | None
    values: Array

    @classmethod
    def fit(cls, cloud: Cloud, sums: Array) -> "Surface":
        def exact(targets: Array) -> Array:
            return _logged(cloud.fit(sums, targets)[1])

        def tolerances(values: Array) -> Array:
            floor = 1e-12 * np.abs(values[0]).max() + 1e-300
            return np.array([FIT_TOLERANCE * np.ptp(values[0]) + floor, *[VARIANCE_TOLERANCE] * 3])

        is_line, neighbours = len(cloud.points) == 1, min(cloud.neighbours, cloud.size)
        most = cloud.size // 2 if is_line else min(cloud.size // 2, _MOST_SURFACE_NODES)
        is_cheap = cloud.size * neighbours <= _EXACT_PAIRS or (is_line and neighbours <= _EXACT_NEIGHBOURS)
        # Beyond this size the definition's quadratic time is no way out, however rough the fit.
        is_large = cloud.size > 2 * _MOST_SURFACE_NODES
        if not is_cheap and ((grid := Grid.over(cloud, most)).size <= most / 3 or is_large):
            grid, values, miss = refine(grid, cloud, exact, tolerances, most)
            if miss <= 2 or is_large:
                _warn_of_miss(miss)
                return cls(cloud, sums, grid, values)
        return cls(cloud, sums, None, exact(cloud.points))

    @property
    def window(self) -> Window:
        return self.cloud.window

    def breaks(self) -> Array:
        """On a line, the places between which it is smooth."""
        return self.cloud.kinks() if self.grid is None else self.grid.axes[0]

    def at_points(self, count: int = 4) -> Array:
        """The first `count` Estimates at the cloud's own points."""
        return _unlogged(self.values[:count].copy()) if self.grid is None else self.at(self.cloud.points, count)

    def at(self, points: Array, count: int = 4) -> Array:
        """The first `count` Estimates. Beyond the grid, or with none, they are the definition's."""
        if self.grid is None:
            return _unlogged(self._exact(points)[:count])
        step, out = _VALUES_AT_A_TIME // 4 ** len(points), np.empty((count, points.shape[1]))
        for start in range(0, points.shape[1], step):
            out[:, start : start + step] = self.grid.interpolate(self.values[:count], points[:, start : start + step])
        if len(outside := np.flatnonzero(~self.grid.contains(points))):
            out[:, outside] = _logged(self.cloud.fit(self.sums, points[:, outside])[1])[:count]
        return _unlogged(out)

    def _exact(self, points: Array) -> Array:
        """Each distinct point is fitted once, and the cloud's own are known already."""
        if len(points) == 1:
            # The fitted rows are the usual request, and on a line a search finds them.
            places = self.cloud.points[0, :-1].searchsorted(points[0])
            if (self.cloud.points[0, places] == points[0]).all():
                return self.values.take(places, axis=1)
        size, both = self.cloud.size, np.concatenate([self.cloud.points, points], axis=1)
        codes = np.zeros(both.shape[1], np.int64)
        for x in both:
            along, values = pd.factorize(x)
            codes = pd.factorize(codes * len(values) + along)[0]
        distinct = np.empty((len(both), codes.max() + 1))
        distinct[:, codes] = both
        new = _logged(self.cloud.fit(self.sums, distinct[:, size:])[1])
        return np.concatenate([self.values, new], axis=1)[:, codes[size:]]

    def state(self) -> State:
        rows = {
            "window": self.cloud.window,
            "points": self.cloud.points,
            "counts": self.cloud.counts,
            "sums": self.sums,
        }
        return rows | {"axes": self.grid and self.grid.axes, "values": self.values}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        window = saved.take("window", Window)
        points = saved.array("points", len(window.inputs), None)
        cloud = Cloud(window, points, saved.array("counts", len(checked_order(points[0], 1)), kinds="i"))
        require(np.isfinite(points).all() and cloud.counts.min() > 0, "a point is impossible")
        grid = Grid.checked(saved.many("axes", np.ndarray), window) if "axes" in saved else None
        return cls(cloud, saved.array("sums", 3, cloud.size), grid, saved.array("values", 4, (grid or cloud).size))


def _logged(estimates: Estimates) -> Array:
    """Variances span orders of magnitude near an edge, and their logs interpolate better."""
    return np.array([estimates.fit, *np.log(estimates[1:])])


def _unlogged(values: Array) -> Array:
    np.exp(values[1:], out=values[1:])
    return values


def _warn_of_miss(miss: float) -> None:
    if miss > 50:
        warn(
            f"With this many rows the fit is interpolated, and it may be off by {miss * FIT_TOLERANCE:.1%} of its "
            "range where rows are sparse or tied. A larger span, or fewer predictors, would make it closer."
        )
