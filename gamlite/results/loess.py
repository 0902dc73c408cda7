"""The predictor of a loess fit, which has a curve and no coefficients."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.design.blocks import Block, dense_block
from gamlite.formula.syntax import Node
from gamlite.local.surface import Surface
from gamlite.results.predictor import TermPredictor
from gamlite.terms.base import Basis, Smooth, Term
from gamlite.terms.spec import INTERCEPT, Spec


@dataclass(frozen=True, eq=False)
class FittedCurve(Basis):
    """The fit itself, as one column."""

    surface: Surface

    @property
    def size(self) -> int:
        return 1

    def block(self, table: Table) -> Block:
        return dense_block(self.surface.at(self.surface.cloud.window.points(table), 1))


@dataclass(frozen=True, eq=False)
class LoessPredictor(TermPredictor):
    """The fit is `level` plus `surface`, whose mean over the rows is `mean`.

    A robust fit also has `linear`, the fit without robustness weights. As in R, that one gives the leverages,
    and the smoother matrix L of which `trace` is tr L and `squares` is tr L'L.
    """

    label: str
    factors: tuple[Node, ...]
    level: float
    mean: float
    surface: Surface
    linear: Surface | None
    trace: float
    squares: float

    @cached_property
    def spec(self) -> Spec:
        basis = FittedCurve(self.surface.cloud.window.inputs, self.surface)
        smooth = Smooth(self.label, 0, np.eye(1), np.ones((1, 1)), np.empty(0), df=self.trace - 1)
        return Spec((Term(self.label, self.factors, (basis,), np.eye(1), (self.label,), (smooth,)),))

    @property
    def raw_means(self) -> Array:
        return np.array([1, self.mean])

    @property
    def names(self) -> list[str]:
        return []

    @property
    def coefficients(self) -> Array:
        return np.empty(0)

    @property
    def edf(self) -> dict[str, float]:
        return {INTERCEPT: 1.0, self.label: self.trace - 1}

    @property
    def used_df(self) -> float:
        return 2 * self.trace - self.squares

    def covariance(self) -> Array:
        return np.empty((0, 0))

    def matrix(self, table: Table) -> Array:
        raise ValueError("A loess fit has no model matrix. For one, use gam() with a lo() term.")

    def combine(self, columns: Array, rows: Array) -> tuple[Array, Array]:
        raise ValueError(
            "A loess fit has pointwise bands only. For derivatives or simultaneous bands, use gam() with lo()."
        )

    def _points(self, table: Table) -> Array:
        return self.surface.cloud.window.points(table)

    def eta(self, table: Table) -> Array:
        return self.level + self.surface.at(self._points(table), 1)[0]

    def eta_and_variance(self, table: Table) -> tuple[Array, Array]:
        fit, _, variance, squares = self.surface.at(self._points(table))
        return self.level + fit, variance if self.linear is None else squares

    def leverages(self, table: Table, weights: Array) -> Array:
        return weights * (self.linear or self.surface).at(self._points(table), 2)[1]

    def contribution(self, term: Term, table: Table) -> Array:
        return self.eta(table) - self.level - self.mean

    def pointwise(self, table: Table, centred: bool) -> tuple[Array, Array]:
        eta, variance = self.eta_and_variance(table)
        return eta - centred * (self.level + self.mean), variance
