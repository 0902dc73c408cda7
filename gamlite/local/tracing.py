"""A loess of one predictor without its rows: the curve itself, as polynomial pieces that match it to rounding.

The definition is smooth wherever the same rows are near and the same one is farthest. So Chebyshev
interpolation between the places where that changes converges fast.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.polynomial import chebyshev

from gamlite.arrays import Array
from gamlite.errors import DataError
from gamlite.local.cloud import Window
from gamlite.settings import check_memory
from gamlite.state import Record, Saved, State, checked_order, require

ORDER = 10
_NODES = chebyshev.chebpts1(ORDER)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, ORDER - 1))
_TOLERANCE = 1e-13
# Where rounding in the definition exceeds the tolerance, halving would go on for ever.
_MOST_HALVINGS = 12
# Beyond the data, pieces double in length up to this many times its range.
REACH = 1024


@dataclass(frozen=True, eq=False)
class Tracing(Saved):
    """Some quantities at each of the `edges`, and their Chebyshev coefficients [degree, quantity, piece] between."""

    kind = "local.curve"
    window: Window
    edges: Array
    at_edges: Array
    coefficients: Array

    @classmethod
    def of(cls, window: Window, function: Callable[[Array], Array], breaks: Array) -> "Tracing":
        """`function` gives a row for each quantity, and is smooth between the sorted `breaks`."""
        check_memory(100 * len(breaks) * ORDER, "Saving this curve without its rows", "Pass rows=True")
        beyond = (breaks[-1] - breaks[0]) * REACH / 2.0 ** np.arange(20)
        edges = np.unique(np.concatenate([breaks[0] - beyond, breaks, breaks[-1] + beyond]))
        sizes = np.abs(function(breaks[None])).max(axis=1, keepdims=True)
        lows, highs, before = edges[:-1], edges[1:], np.full(len(edges) - 1, np.inf)
        starts, pieces = [], []
        for halvings in range(_MOST_HALVINGS + 1):
            middles = (lows + highs) / 2
            nodes = middles[:, None] + (highs - middles)[:, None] * _NODES
            found = np.moveaxis(function(nodes.reshape(1, -1)).reshape(-1, *nodes.shape) @ _TO_COEFFICIENTS.T, 2, 0)
            misses = (np.abs(found[-2:]).sum(axis=0) / (np.maximum(sizes, np.abs(found[0])) + 1e-300)).max(axis=0)
            is_rounding = (misses < 1e-8) & (misses > before / 8)
            is_done = (misses <= _TOLERANCE) | is_rounding | (middles <= lows) | (middles >= highs)
            is_done |= halvings == _MOST_HALVINGS
            starts.append(lows[is_done])
            pieces.append(found[:, :, is_done])
            lows, highs = (np.concatenate([a[~is_done], b[~is_done]]) for a, b in ((lows, middles), (middles, highs)))
            before = np.tile(misses[~is_done], 2)
            if not len(lows):
                break
        order = np.concatenate(starts).argsort()
        edges = np.append(np.concatenate(starts)[order], edges[-1])
        return cls(window, edges, function(edges[None]), np.concatenate(pieces, axis=2)[:, :, order])

    def at(self, points: Array) -> Array:
        (x,), edges = points, self.edges
        if len(x) and (x.min() < edges[0] or x.max() >= edges[-1]):
            raise DataError(
                f"A loess saved without its rows predicts up to {REACH:,} times their range away, and these values lie "
                "further out. Check their units, or save the fit with rows=True."
            )
        piece = edges.searchsorted(x, side="right") - 1
        middles = (edges[piece] + edges[piece + 1]) / 2
        t = (x - middles) / np.maximum(edges[piece + 1] - middles, 1e-300)
        between = chebyshev.chebval(t, self.coefficients[:, :, piece], tensor=False)
        # A neighbourhood of ties can make the curve jump at a row.
        return np.where(x == edges[piece], self.at_edges[:, piece], between)

    def state(self) -> State:
        return {
            "window": self.window,
            "edges": self.edges,
            "at_edges": self.at_edges,
            "coefficients": self.coefficients,
        }

    @classmethod
    def restore(cls, saved: Record) -> Self:
        window, edges = saved.take("window", Window), checked_order(saved.array("edges", None), 2)
        require(len(window.inputs) == 1)
        at_edges = saved.array("at_edges", 2, len(edges))
        coefficients = saved.array("coefficients", ORDER, 2, len(edges) - 1)
        return cls(window, edges, at_edges, coefficients)
