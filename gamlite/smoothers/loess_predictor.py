"""The predictor of a loess fit, which has a curve and no coefficients."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gamlite.arrays import Array
from gamlite.data.outline import refuse_without_rows
from gamlite.data.table import Table
from gamlite.errors import DataError
from gamlite.formula.syntax import Node
from gamlite.linalg.blocks import Block, dense_block
from gamlite.local.surface import Surface
from gamlite.local.tracing import Tracing
from gamlite.results.predictor import Combination, TermPredictor
from gamlite.state import Record, State
from gamlite.terms.base import Basis, Smooth, Term
from gamlite.terms.spec import INTERCEPT, Spec


@dataclass(frozen=True, eq=False)
class FittedCurve(Basis):
    """The fit itself, as one column."""

    predictor: "LoessPredictor"

    @property
    def size(self) -> int:
        return 1

    def block(self, table: Table) -> Block:
        return dense_block((self.predictor.eta(table) - self.predictor.level)[None])


@dataclass(frozen=True, eq=False)
class LoessPredictor(TermPredictor):
    """The fit is `level` plus `surface`, whose mean over the rows is `mean`.

    A robust fit also has `linear`, the fit without robustness weights. As in R, that one gives the leverages,
    and the smoother matrix L of which `trace` is tr L and `squares` is tr L'L.
    Without its rows, a fit has a Tracing of the surface's value and variance.
    """

    kind = "predictor.loess"
    label: str
    factors: tuple[Node, ...]
    level: float
    mean: float
    surface: Surface | Tracing
    linear: Surface | None
    trace: float
    squares: float

    @cached_property
    def spec(self) -> Spec:
        basis = FittedCurve(self.surface.window.inputs, self)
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

    def combine(self, columns: Array, rows: Array) -> Combination:
        raise ValueError(
            "A loess fit has pointwise bands only. For derivatives or simultaneous bands, use gam() with lo()."
        )

    def _fit_and_variance(self, points: Array) -> Array:
        if isinstance(self.surface, Tracing):
            return self.surface.at(points)
        return self.surface.at(points)[[0, 2 if self.linear is None else 3]]

    def eta(self, table: Table) -> Array:
        surface, points = self.surface, self.surface.window.points(table)
        return self.level + (surface.at(points) if isinstance(surface, Tracing) else surface.at(points, 1))[0]

    def eta_and_variance(self, table: Table) -> tuple[Array, Array]:
        fit, variance = self._fit_and_variance(self.surface.window.points(table))
        return self.level + fit, variance

    def leverages(self, table: Table, weights: Array) -> Array:
        if isinstance(surface := self.linear or self.surface, Tracing):
            refuse_without_rows()
        return weights * surface.at(surface.window.points(table), 2)[1]

    def without_rows(self) -> "LoessPredictor":
        surface = self.surface
        if isinstance(surface, Tracing):
            return self
        if len(surface.window.inputs) > 1:
            raise DataError(
                "A loess of several predictors makes each prediction from its rows, so it can only be saved with "
                "them: pass rows=True. A gam() with lo(x, z) needs none."
            )
        return replace(self, surface=Tracing.of(surface.window, self._fit_and_variance, surface.breaks()), linear=None)

    def contribution(self, term: Term, table: Table) -> Array:
        return self.eta(table) - self.level - self.mean

    def pointwise(self, points: Table, centred: bool) -> tuple[Array, Array]:
        eta, variance = self.eta_and_variance(points)
        return (eta - (self.level + self.mean) if centred else eta), variance

    def state(self) -> State:
        return {
            "label": self.label,
            "factors": self.factors,
            "level": self.level,
            "mean": self.mean,
            "surface": self.surface,
            "linear": self.linear,
            "trace": self.trace,
            "squares": self.squares,
        }

    @classmethod
    def restore(cls, saved: Record) -> Self:
        level, mean, trace, squares = (saved.take(key, float) for key in ("level", "mean", "trace", "squares"))
        surfaces = saved.take("surface", Surface | Tracing), saved.take("linear", Surface, None)
        return cls(saved.take("label", str), saved.many("factors", Node), level, mean, *surfaces, trace, squares)
