"""A solved model: its coefficients and their covariance, and how flexible each term came out."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import Source
from gamlite.engine.coordinates import Coordinates
from gamlite.engine.divergence import Divergence
from gamlite.engine.problem import Estimate
from gamlite.families.base import Family
from gamlite.linalg.covariance import Covariance
from gamlite.linalg.dense import row_squares
from gamlite.linalg.gram import Gram
from gamlite.linalg.maps import LinearMap
from gamlite.local.cloud import Polynomials
from gamlite.state import Record, Saved, State, require
from gamlite.terms.base import Smooth, Term
from gamlite.terms.design import Design
from gamlite.terms.penalties import penalties_of
from gamlite.terms.response import Response
from gamlite.terms.series import AR1, Series
from gamlite.terms.spec import Spec


@dataclass(frozen=True, eq=False)
class LocalLeverage:
    """In a backfitted model, a row x of weight w has the leverage w x'(`direct` x + `local` a), where a has
    its influence on each node of the `polynomials`."""

    polynomials: tuple[Polynomials, ...]
    direct: Array
    local: Array

    def state(self) -> State:
        return {"polynomials": self.polynomials, "direct": self.direct, "local": self.local}

    @classmethod
    def restore(cls, saved: Record, size: int) -> Self:
        polynomials = saved.many("polynomials", Polynomials)
        # Without the rows, it only marks the fit as backfitted.
        size = size if polynomials else 0
        nodes = sum(len(found.targets) for found in polynomials)
        return cls(polynomials, saved.array("direct", size, size), saved.array("local", size, nodes))


class Autocorrelation(NamedTuple):
    """The errors' structure as it was `given`, their correlation over one step, and their matrix's log determinant."""

    given: AR1
    rho: float
    log_determinant: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Solution(Estimate, Saved):
    """An Estimate, read in the terms of its Spec."""

    kind = "solution"
    spec: Spec
    family: Family
    local: LocalLeverage | None = None
    autocorrelation: Autocorrelation | None = None

    def design(self, response: Response, source: Source, spec: Spec | None = None) -> Design:
        """For a pass over the fitted rows, with these terms or its own, and with its family and errors held."""
        design = Design.prepare(spec or self.spec, response, self.family.with_extra_held(), source, keep=False)
        errors = self.autocorrelation
        return design.correlated(Series.of(errors.given, source), errors.rho) if errors else design

    @property
    def roughness(self) -> float:
        """β'Sβ."""
        return float(self.penalty @ self.coefficients**2)

    def limits(self, columns: Array, rows: Array) -> Array:
        """For combinations of these coefficients: 0 if finite, ±inf if they diverge, NaN if they could be anything."""
        if self.divergence is None:
            return np.zeros(len(rows))
        variances = np.einsum("ij,ij->i", self.covariance.after(columns, rows), rows)
        # Where a combination is finite, the diverging directions have next to none of its variance.
        diverges = row_squares(rows @ self.divergence.root[columns]) > variances / 100
        step = self.divergence.step[columns]
        # Two levels that both run to minus infinity leave a difference that the step does not move.
        length = abs(self.divergence.step @ (self.gram @ self.divergence.step))
        has_direction = (rows @ step) ** 2 > 1e-6 * variances * length
        return np.where(diverges, np.where(has_direction, np.copysign(np.inf, rows @ step), np.nan), 0.0)

    @cached_property
    def edf(self) -> Array:
        """The diagonal of F."""
        if self.edf_matrix is not None:
            return self.edf_matrix.diagonal()
        return 1 - self.penalty * self.covariance.diagonal()

    @cached_property
    def reference_df(self) -> Array:
        """The diagonal of 2F - F²."""
        if self.edf_matrix is not None:
            return 2 * self.edf - np.einsum("ij,ji->i", self.edf_matrix, self.edf_matrix)
        return 1 - self.penalty * self.covariance.squared_times(self.penalty[None])[0]

    def smooth_edf(self, smooth: Smooth, columns: slice) -> float:
        """A smooth of fixed df counts that df, as in R's gam, less any part of it that is aliased."""
        own = self.edf[self.coordinates.within(columns)]
        if smooth.df is None or smooth.constraints is not None:
            return float(own.sum())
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
        return self.penalties.eigenvalues.sum(axis=0) > 0

    @property
    def lam_by_label(self) -> dict[str, float]:
        """In the units of the data. A smooth with several penalties numbers them."""
        found: dict[str, float] = {}
        for term, smooth, _ in self.spec.smooths():
            if term.is_grouped:
                continue
            rows = self.spec.penalty_rows[smooth]
            values = self.lam[rows] * smooth.units if smooth.lam is None else smooth.lam * smooth.units
            labels = [smooth.label] if len(values) == 1 else [f"{smooth.label} {i + 1}" for i in range(len(values))]
            found |= dict(zip(labels, values.tolist(), strict=True))
        return found

    def without_rows(self) -> Self:
        local = self.local and LocalLeverage((), np.empty((0, 0)), np.empty((0, 0)))
        return replace(self, spec=self.spec.without_rows(), local=local)

    def state(self) -> State:
        coordinates, extra = self.coordinates, len(self.coordinates.extra)
        order = self.spec.file_order[: coordinates.extra.shape[1]]
        return {
            "spec": self.spec,
            "family": self.family,
            "kept": coordinates.kept,
            "extra": coordinates.extra[:, order],
            "aliases": coordinates.aliases[:, order],
            "to_raw": coordinates.to_raw.matrix[np.r_[:extra, extra + order]],
            "to_user": coordinates.to_user.matrix,
            "coefficients": self.coefficients,
            "covariance": self.covariance,
            "gram": self.gram,
            "score": self.score,
            "raw_gram": self.raw_gram[np.ix_(order, order)],
            "raw_means": self.raw_means[self.spec.file_order],
            "lam": self.lam,
            "deviance": self.deviance,
            "converged": self.converged,
            "rho_hessian": self.rho_hessian,
            "reml_dispersion": self.reml_dispersion,
            "determinants": self.determinants,
            "autocorrelation": self.autocorrelation and self.autocorrelation._asdict(),
            "edf_matrix": self.edf_matrix,
            "meat": self.meat,
            "divergence": self.divergence and {"step": self.divergence.step, "root": self.divergence.root},
            "local": self.local and self.local.state(),
        }

    @classmethod
    def restore(cls, saved: Record) -> Self:
        spec = saved.take("spec", Spec)
        covariance, gram = saved.take("covariance", Covariance), saved.take("gram", Gram)
        coordinates = _restored_coordinates(saved, spec)
        size, places = coordinates.size, spec.file_order.argsort()
        require(covariance.sizes == gram.sizes == (size, spec.layout.eliminated))
        meat = saved.take("meat", Gram, None)
        require(meat is None or meat.sizes == gram.sizes)
        leading = places[: coordinates.extra.shape[1]]
        penalties = penalties_of(spec).restricted(coordinates)
        parameters = penalties.is_estimated.sum() + penalties.shears
        divergence = None
        if "divergence" in saved:
            section = saved.section("divergence")
            divergence = Divergence(section.array("step", size), section.array("root", size, None))
        autocorrelation = None
        if "autocorrelation" in saved:
            section = saved.section("autocorrelation")
            numbers = section.take("rho", float), section.take("log_determinant", float)
            autocorrelation = Autocorrelation(section.take("given", AR1), *numbers)
        return cls(
            autocorrelation=autocorrelation,
            determinants=saved.take("determinants", float, None),
            spec=spec,
            family=saved.take("family", Family),
            coordinates=coordinates,
            coefficients=saved.array("coefficients", size),
            covariance=covariance,
            gram=gram,
            score=saved.array("score", size),
            raw_gram=saved.array("raw_gram", len(leading), len(leading))[np.ix_(leading, leading)],
            raw_means=saved.array("raw_means", len(places))[places],
            penalties=penalties,
            lam=saved.array("lam", len(penalties.given)),
            deviance=saved.take("deviance", float),
            converged=saved.take("converged", bool),
            rho_hessian=saved.array("rho_hessian", parameters, parameters, optional=True),
            reml_dispersion=saved.take("reml_dispersion", float, None),
            edf_matrix=saved.array("edf_matrix", size, size, optional=True),
            divergence=divergence,
            meat=meat,
            local=LocalLeverage.restore(saved.section("local"), size) if "local" in saved else None,
        )


def _restored_coordinates(saved: Record, spec: Spec) -> Coordinates:
    layout, kept = spec.layout, saved.array("kept", None, kinds="i")
    require((np.diff(kept, prepend=-1, append=layout.size) > 0).all())
    size, raw_size = len(kept) - layout.eliminated, layout.raw_size - layout.eliminated
    places, extra = spec.file_order.argsort()[:raw_size], saved.array("extra", None, raw_size)
    to_raw = saved.array("to_raw", len(extra) + raw_size, size)
    return Coordinates(
        extra=extra[:, places],
        to_raw=LinearMap(to_raw[np.r_[: len(extra), len(extra) + places]]),
        to_user=LinearMap(saved.array("to_user", layout.size - layout.eliminated, size)),
        kept=kept,
        aliases=saved.array("aliases", None, raw_size)[:, places],
    )
