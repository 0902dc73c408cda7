"""`lo`: local regression as a term.

Its curve is held by its values at the nodes of a grid. As in R's gam, the polynomial of its degree has
coefficients of its own, fitted with the parametric terms, and the smoother supplies the rest.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.formula.variable import variable
from gamlite.linalg.blocks import Block, Storage
from gamlite.local.cloud import Cloud, Polynomials, Window
from gamlite.local.grid import Grid, padded_axis, refine
from gamlite.state import Record, State
from gamlite.terms.base import Basis, Smooth, Term, check_width, numbered
from gamlite.terms.penalised import raw_sums
from gamlite.terms.smooths import SmoothBuilder

# Up to this many distinct values of one variable are all nodes, which makes the fitted values exact.
_EXACT_VALUES = 250
# Refinement holds a test curve within this share of its range, and stops at this many nodes.
_TOLERANCE, _MOST_NODES = 3e-3, 700


@dataclass(frozen=True, eq=False)
class Local(Basis):
    """Interpolation between the grid's nodes."""

    kind = "basis.local"
    storage: ClassVar[Storage] = Storage.QUADS
    window: Window
    grid: Grid

    @property
    def size(self) -> int:
        return self.grid.size

    @property
    def nonzeros(self) -> int:
        return 4 ** len(self.inputs)

    def block(self, table: Table) -> Block:
        return self.grid.block(self.window.points(table))

    def state(self) -> State:
        return {"window": self.window, "axes": self.grid.axes}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        window = saved.take("window", Window)
        return cls(window.inputs, window, Grid.checked(saved.many("axes", np.ndarray), window))


def lo(builder: SmoothBuilder, *args: Any, span: Any = 0.5, degree: Any = 1) -> Term:
    window = Window.learn([variable("each unnamed argument", arg) for arg in args], span, degree)
    cloud, _ = Cloud.of(window, builder.source.sample(builder.source.summary.n))
    basis = Local(window.inputs, window, _grid(cloud))
    label = builder.call.text

    # Each column is centred by a constant, which equal values at all nodes give.
    means = raw_sums((basis,), builder.source) / builder.source.summary.n
    nodes = basis.grid.nodes()
    nodes = nodes - (nodes @ means)[:, None]
    polynomials = np.array([nodes[list(axes)].prod(axis=0) for axes in window.monomials[1:]]).reshape(-1, basis.size)
    transform = np.concatenate([polynomials.T, np.eye(basis.size)], axis=1)
    transform -= means @ transform
    width = transform.shape[1]
    is_curved = np.arange(width) >= len(polynomials)
    # Its df is known only at the final weights. Until then it is as stiff as its polynomial.
    smooth = Smooth(label, 0, np.eye(width), is_curved[None].astype(float), np.empty(0), np.array([np.inf]))
    return Term(label, (builder.call,), (basis,), transform, tuple(label + s for s in numbered(width)), (smooth,))


def is_local(term: Term) -> bool:
    return isinstance(term.bases[0], Local)


def _basis(term: Term) -> Local:
    assert isinstance(term.bases[0], Local)
    return term.bases[0]


def cloud_of(term: Term, table: Table) -> tuple[Cloud, Array]:
    return Cloud.of(_basis(term).window, table)


def local_fits(term: Term, cloud: Cloud, codes: Array, weights: Array) -> tuple[Polynomials, float]:
    """The polynomials at the term's nodes for rows of these weights, and the trace of its smoother."""
    grid, sums = _basis(term).grid, cloud.sums(codes, weights, weights)
    polynomials, estimates = cloud.fit(sums, grid.nodes())
    self_weights = np.exp(grid.interpolate(np.log(estimates.self_weight), cloud.points))
    return polynomials, float(np.minimum(self_weights * sums[0], 1).sum())


def polynomial_part(term: Term) -> Term:
    """The term without what its smoother supplies. It has the same raw columns."""
    assert term.transform is not None
    count = len(term.names) - term.size
    smooth = Smooth(term.label, 0, np.eye(count), np.empty((0, count)), np.empty(0))
    return replace(term, transform=term.transform[:, :count], names=term.names[:count], smooths=(smooth,))


def _grid(cloud: Cloud) -> Grid:
    """Fine enough for a noisy wave about as quick as the span can follow. So it does not depend on the response."""
    dimension, window = len(cloud.points), cloud.window
    if dimension == 1 and cloud.size <= _EXACT_VALUES:
        grid = Grid((padded_axis(cloud.points[0]),))
    else:
        grid = Grid.over(cloud, cloud.size if dimension == 1 else _MOST_NODES)
    check_width("With so small a span, the term", grid.size)

    ranks = sum(np.sort(rows).searchsorted(x) for rows, x in zip(cloud.rows, cloud.points, strict=True))
    wave = np.sin(2 * ranks / cloud.rows.shape[1] / min(window.span, 1) ** (1 / dimension) / dimension)
    noise = np.random.default_rng(0).normal(size=cloud.size) * np.sqrt(cloud.counts)
    sums = np.array([cloud.counts, cloud.counts * wave + noise / 2, cloud.counts])

    def exact(targets: Array) -> Array:
        return cloud.fit(sums, targets)[1].fit[None]

    return refine(grid, cloud, exact, lambda values: _TOLERANCE * np.ptp(values, axis=1) + 1e-9, _MOST_NODES).grid
