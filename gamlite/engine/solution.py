"""What the engine hands back: coefficients, their covariance, and how flexible the fit was."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gamlite.arrays import Array
from gamlite.design.bordered import Bordered
from gamlite.design.rows import DesignRows
from gamlite.engine.coordinates import Coordinates
from gamlite.engine.covariance import Covariance
from gamlite.engine.penalties import Penalties
from gamlite.families.base import Family
from gamlite.linalg import row_squares
from gamlite.local.cloud import Polynomials
from gamlite.terms.base import Smooth, Term
from gamlite.terms.spec import Spec

# A converged step moves no row's linear predictor by as much as this.
RUNNING = 1e-3


@dataclass(frozen=True, eq=False)
class LocalLeverage:
    """In a backfitted model, a row x of weight w has the leverage w x'(`direct` x + `local` a), where a has
    its influence on each node of the `polynomials`."""

    polynomials: tuple[Polynomials, ...]
    direct: Array
    local: Array


@dataclass(frozen=True, eq=False)
class Divergence:
    """Under separation: the last `step`, and `root`, with RR' the part of the covariance that grows without bound."""

    step: Array
    root: Array

    def moves(self, coordinates: Coordinates, rows: DesignRows) -> Array:
        """Which rows have a linear predictor that is running to infinity."""
        return np.abs(rows.times(coordinates.raw(self.step))) > RUNNING


@dataclass(frozen=True, eq=False)
class Solution:
    """In working coordinates. `gram` is X'WX at the final Fisher weights; `covariance` omits the dispersion.

    `raw_gram` and `raw_means` (unweighted, of the rows that are not separated) are the raw columns'.
    `score` is X'W times the working residuals.
    `rho_hessian`, in the estimated log lam, and `reml_dispersion` are REML's. `influence` is the edf matrix F
    where it is not (X'WX + S)⁻¹X'WX: under constraints, or backfitting.
    """

    spec: Spec
    family: Family
    coordinates: Coordinates
    coefficients: Array
    covariance: Covariance
    gram: Bordered
    penalties: Penalties
    lam: Array
    raw_gram: Array
    raw_means: Array
    score: Array
    deviance: float
    converged: bool
    rho_hessian: Array | None = None
    reml_dispersion: float | None = None
    influence: Array | None = None
    local: LocalLeverage | None = None
    divergence: Divergence | None = None

    def limits(self, columns: Array, rows: Array) -> Array:
        """For combinations of these coefficients: 0 if finite, ±inf if they diverge, NaN if they could be anything."""
        if self.divergence is None:
            return np.zeros(len(rows))
        variances = np.einsum("ij,ij->i", rows @ self.covariance.head[np.ix_(columns, columns)], rows)
        diverges = row_squares(rows @ self.divergence.root[columns]) > variances / 100
        step = self.divergence.step[columns]
        # Two levels that both run to minus infinity leave a difference that the step does not move.
        length = abs(self.divergence.step @ (self.gram @ self.divergence.step))
        has_direction = (rows @ step) ** 2 > 1e-6 * variances * length
        return np.where(diverges, np.where(has_direction, np.copysign(np.inf, rows @ step), np.nan), 0.0)

    @cached_property
    def penalty(self) -> Array:
        return self.lam @ self.penalties.matrix

    @cached_property
    def edf(self) -> Array:
        """The diagonal of F."""
        if self.influence is not None:
            return self.influence.diagonal()
        return 1 - self.penalty * self.covariance.diagonal()

    @cached_property
    def reference_df(self) -> Array:
        """The diagonal of 2F - F²."""
        if self.influence is not None:
            return 2 * self.edf - np.einsum("ij,ji->i", self.influence, self.influence)
        return 1 - self.penalty * self.covariance.squared_times(self.penalty[None])[0]

    def smooth_edf(self, smooth: Smooth, columns: slice) -> float:
        """A smooth of fixed df counts that df, as in R's gam, less any part of it that is aliased."""
        own = self.edf[self.coordinates.within(columns)].tolist()
        if smooth.df is None or smooth.constraints is not None:
            return sum(own)
        return smooth.df - (smooth.width - len(own))

    @cached_property
    def term_edf(self) -> dict[Term, float]:
        edf = dict.fromkeys(self.spec.terms, 0.0)
        for term, smooth, columns in self.spec.smooths():
            edf[term] += self.smooth_edf(smooth, columns)
        for term, columns in self.spec.layout.coefficients.items():
            if not term.smooths:
                own = self.coordinates.within(columns)
                edf[term] = float(own.stop - own.start)
        return edf

    @cached_property
    def total_edf(self) -> float:
        if not len(self.lam):
            return float(self.coordinates.size)
        return self.spec.intercept + sum(self.term_edf.values())

    @property
    def estimates_smoothness(self) -> bool:
        return bool(self.penalties.is_estimated.any())

    @property
    def is_curved(self) -> Array:
        """Which working coefficients belong to a smooth, beyond its straight line."""
        return self.penalties.matrix.sum(axis=0) > 0

    @property
    def lam_by_label(self) -> dict[str, float]:
        """In the units of the data. A smooth with several penalties numbers them."""
        found: dict[str, float] = {}
        for (_, smooth, _), rows in zip(self.spec.smooths(), self.penalties.rows, strict=True):
            values = self.lam[rows] * smooth.units if smooth.lam is None else smooth.lam * smooth.units
            labels = [smooth.label] if len(values) == 1 else [f"{smooth.label} {i + 1}" for i in range(len(values))]
            found |= dict(zip(labels, values.tolist(), strict=True))
        return found
