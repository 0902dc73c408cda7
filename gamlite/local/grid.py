"""Local regression at the nodes of a grid, with cubic interpolation between them.

The grid starts from the span, and is refined wherever the interpolant misses the definition at test points.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import NamedTuple, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.linalg.blocks import Block, product
from gamlite.linalg.bsplines import count_below
from gamlite.linalg.rows import DesignRows
from gamlite.local.cloud import Cloud, Window
from gamlite.local.kernels import interpolation_weights
from gamlite.state import checked_order, require

# The first nodes across one neighbourhood, by the number of predictors.
_NODES_ACROSS = (16, 10, 7, 5)
_MOST_ROUNDS = 30
_SURFACE_PROBES = 300


@dataclass(frozen=True, eq=False)
class Grid:
    """All combinations of the axes' values, the first axis running fastest."""

    axes: tuple[Array, ...]

    @classmethod
    def checked(cls, axes: tuple[Array, ...], window: Window) -> Self:
        require(len(axes) == len(window.inputs))
        return cls(tuple(checked_order(axis, 4) for axis in axes))

    @classmethod
    def over(cls, cloud: Cloud, most: int) -> "Grid":
        """Spread by rank and by position alike, with at most about `most` nodes."""
        dimension = len(cloud.points)
        count = _NODES_ACROSS[dimension - 1] / min(cloud.window.span, 1) ** (1 / dimension) + 1
        count = max(int(min(count, most ** (1 / dimension))), 4)
        return cls(tuple(_axis(rows if axis == 0 else np.sort(rows), count) for axis, rows in enumerate(cloud.rows)))

    @property
    def size(self) -> int:
        return prod(len(axis) for axis in self.axes)

    def nodes(self) -> Array:
        return np.array([values.ravel() for values in np.meshgrid(*self.axes[::-1], indexing="ij")[::-1]])

    def contains(self, points: Array) -> Array:
        return np.all([(axis[0] <= x) & (x <= axis[-1]) for axis, x in zip(self.axes, points, strict=True)], axis=0)

    def block(self, points: Array) -> Block:
        """The weight of each node's value at each point."""
        blocks = []
        for axis, x in zip(self.axes, points, strict=True):
            starts, weights = count_below(axis, x), np.empty((len(x), 4))
            interpolation_weights(axis, np.ascontiguousarray(x), starts, weights)
            blocks.append(Block(weights[None], starts[None], len(axis)))
        return product(blocks)

    def interpolate(self, values: Array, points: Array) -> Array:
        return DesignRows.join([self.block(points)], points.shape[1]).times(values)

    def split_at(self, points: Array) -> "Grid":
        """With each cell that holds one of the points halved."""
        axes = []
        for axis, x in zip(self.axes, points, strict=True):
            cells = count_below(axis, x[~np.isin(x, axis)]).clip(1, len(axis) - 1)
            axes.append(np.union1d(axis, (axis[cells - 1] + axis[cells]) / 2))
        return Grid(tuple(axes))


def _axis(rows: Array, count: int) -> Array:
    sample = rows[np.linspace(0, len(rows) - 1, min(len(rows), 50 * count)).astype(int)]
    values = np.unique(sample)
    if len(values) <= count:
        return padded_axis(values)
    ranks = (sample.searchsorted(values) / len(sample), (values - values[0]) / (values[-1] - values[0]))
    progress = 2 * ranks[0] + ranks[1]
    return np.interp(np.linspace(0, progress[-1], count), progress, values)


def padded_axis(values: Array) -> Array:
    """These values, and midpoints until there are the four that a cubic needs."""
    return values if len(values) >= 4 else padded_axis(np.union1d(values, (values[1:] + values[:-1]) / 2))


class Refined(NamedTuple):
    """`values` has a row for each quantity. `miss` is the worst error that is left, in tolerances."""

    grid: Grid
    values: Array
    miss: float


def refine(
    grid: Grid, cloud: Cloud, exact: Callable[[Array], Array], tolerances: Callable[[Array], Array], most: int
) -> Refined:
    """Split cells until what `exact` gives interpolates within its tolerances, or up to `most` nodes."""
    remembered = _Memo(exact)
    for round_ in range(_MOST_ROUNDS + 1):
        nodes, probes = grid.nodes(), _probes(grid, cloud)
        values, truth = np.split(remembered(np.concatenate([nodes, probes], axis=1)), [grid.size], axis=1)
        misses = (np.abs(grid.interpolate(values, probes) - truth) / tolerances(truth)[:, None]).max(axis=0)
        # The worst first, if there is no room for all.
        failed = np.argsort(-misses)[: np.count_nonzero(misses > 1)]
        while len(failed) and (finer := grid.split_at(probes[:, failed])).size > most:
            failed = failed[: len(failed) // 2]
        if not len(failed) or finer.size == grid.size or round_ == _MOST_ROUNDS:
            break
        grid = finer
    return Refined(grid, values, float(misses[_among_rows(grid, cloud, probes)].max(initial=0)))


def _probes(grid: Grid, cloud: Cloud) -> Array:
    """On a line, the middle of every cell. On a surface, where most cells are empty, some of the points."""
    if len(grid.axes) == 1:
        return (grid.axes[0][None, 1:] + grid.axes[0][None, :-1]) / 2
    chosen = np.random.default_rng(0).choice(cloud.size, min(cloud.size, _SURFACE_PROBES), replace=False)
    return cloud.points[:, np.concatenate([chosen, cloud.points.argmin(axis=1), cloud.points.argmax(axis=1)])]


def _among_rows(grid: Grid, cloud: Cloud, probes: Array) -> Array:
    """Which probes stand for fitted rows. In a gap between them the definition may jump, and no grid follows that."""
    if len(grid.axes) > 1:
        return np.ones(probes.shape[1], bool)
    (axis,), (x,) = grid.axes, cloud.points
    return x.searchsorted(axis[1:], "left") > x.searchsorted(axis[:-1], "right")


class _Memo:
    def __init__(self, function: Callable[[Array], Array]) -> None:
        self._function = function
        self._places: dict[tuple[float, ...], int] = {}
        self._values: list[Array] = []

    def __call__(self, points: Array) -> Array:
        known, before = self._places, len(self._places)
        places = [known.setdefault(point, len(known)) for point in zip(*points.tolist(), strict=True)]
        if len(known) > before:
            new = np.empty((len(points), len(known)))
            new[:, places] = points
            self._values.append(self._function(new[:, before:]))
        return np.concatenate(self._values, axis=1)[:, places]
