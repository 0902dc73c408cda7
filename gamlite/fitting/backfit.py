"""Backfitting with local scoring, for models with `lo` terms (Hastie and Tibshirani 1990, chapters 5 and 6).

All basis terms, with each `lo` term's polynomial, form one block, which the direct solver fits with the rest as
an offset. Each `lo` term's curve g must equal Q A (its partial residuals), where A gives the local fits at its
nodes and Q removes their polynomial. Each round moves all the curves at once to where that would hold, allowing
for the block's response. So correlated covariates cost no extra rounds, and least squares takes one.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag, lapack, lu_solve

from gamlite.arrays import Array
from gamlite.engine.coordinates import Coordinates
from gamlite.engine.divergence import Divergence
from gamlite.engine.newton import Damping
from gamlite.engine.objective import Batch
from gamlite.errors import DataError, listing
from gamlite.families.base import Family
from gamlite.fitting.basis_terms import solve_design
from gamlite.fitting.options import FitOptions
from gamlite.linalg.covariance import DenseCovariance
from gamlite.linalg.gram import DenseGram
from gamlite.linalg.maps import LinearMap
from gamlite.local.cloud import Polynomials
from gamlite.results.solution import LocalLeverage, Solution
from gamlite.runtime import muted, total, warn
from gamlite.terms.base import Term
from gamlite.terms.design import Design, batch_of
from gamlite.terms.local import cloud_of, is_local, local_fits, polynomial_part
from gamlite.terms.penalties import penalties_of
from gamlite.terms.spec import Spec

MOST_ROUNDS = 60
# A round that moves the fit by less than this squared share of a standard error is the last.
_TOLERANCE = 1e-9
# The same, once a round no longer halves that.
_STALLED_TOLERANCE = 1e-5
_INFLUENCES_AT_A_TIME = 2**18


class Smoothers(NamedTuple):
    """All `lo` terms' A, stacked, at one set of weights: A X by raw column, A W⁻¹ A', and A times the working
    residuals of the raw coefficients `at`. `traces` has each term's tr S."""

    polynomials: tuple[Polynomials, ...]
    on_columns: Array
    covariance: Array
    on_residuals: Array
    at: Array
    traces: tuple[float, ...]


class Linearised(NamedTuple):
    """The curves' next `step`, from their equations' Jacobian, whose LU `factors` these are.

    Q is I less the product of the two `removal` matrices. The block moves by `response` times the step.
    """

    step: Array
    factors: tuple[Array, Array]
    removal: tuple[Array, Array]
    response: Array
    on_block: Array

    def gain(self) -> Array:
        """The curves' errors are this times A's."""
        return lu_solve(self.factors, np.eye(len(self.step)) - self.removal[0] @ self.removal[1], check_finite=False)


def backfit(design: Design, options: FitOptions) -> Solution:
    fitter = _Backfitter(design)
    curves, damping, before = np.zeros(len(fitter.nodes)), Damping(1, np.inf), np.inf
    direction = np.ones(len(curves))
    for round_ in range(1, MOST_ROUNDS + 1):
        with muted() as notes:
            block = solve_design(fitter.block_design(curves), options)
        if round_ == 1 or not block.family.is_least_squares:
            smoothers = fitter.smoothers(block, curves)
        linearised = fitter.linearise(block, smoothers, curves)
        size = fitter.length(block, linearised.step)
        unit = block.deviance / design.response.n if block.family.estimates_dispersion else 1.0
        # Smoothness is chosen afresh in each round, to a tolerance of its own that the curves cannot beat.
        tolerance = _STALLED_TOLERANCE if size > before / 2 else _TOLERANCE
        rounding = 1e-26 * fitter.length(block, curves)
        converged = size <= unit * tolerance + rounding
        if converged or round_ == MOST_ROUNDS:
            break
        # The whole step is one coordinate: its length, which is negative if it turns back along `direction`.
        length = np.copysign(np.sqrt(size), linearised.step @ direction)
        direction = linearised.step / length
        curves = curves + damping.limited(np.array([length])) * direction
        before = size
    for note in notes:
        warn(note)
    if not converged:
        warn(f"Backfitting did not converge in {MOST_ROUNDS} rounds. Use a larger span, or fewer lo terms.")
    return fitter.solution(replace(block, converged=block.converged and converged), smoothers, linearised, curves)


class _Backfitter:
    """`nodes` has the raw column of each curve value, `own` each term's stretch of them, and `centring` maps
    the curves to raw coefficients."""

    def __init__(self, design: Design) -> None:
        self.design, spec = design, design.spec
        self.terms = [term for term in spec.terms if is_local(term)]
        self.block_spec = spec.with_terms(polynomial_part(t) if is_local(t) else t for t in spec.terms)
        self.nodes = np.concatenate([np.r_[spec.layout.raw[term]] for term in self.terms])
        ends = np.cumsum([term.size for term in self.terms]).tolist()
        self.own = [slice(end - term.size, end) for term, end in zip(self.terms, ends, strict=True)]
        self.centring = np.zeros((spec.layout.raw_size, len(self.nodes)))
        self.centring[self.nodes] = block_diag(*(_transform(term)[:, -term.size :] for term in self.terms))
        table = design.source.sample(design.source.summary.n)
        self.clouds = [cloud_of(term, table) for term in self.terms]

    def block_design(self, curves: Array) -> Design:
        raw, objective = self.centring @ curves, self.design.objective

        def with_offset(function: Callable[[Batch], Any]) -> Any:
            return objective.passes(lambda batch: function(batch._replace(offset=batch.eta(raw))))

        shifted = replace(objective, passes=with_offset) if curves.any() else objective
        return replace(self.design, spec=self.block_spec, objective=shifted)

    def _to_raw(self, block: Solution) -> Array:
        """From the block's working coefficients to raw ones, with any extra columns written out."""
        return block.coordinates.without_extra(block.coordinates.to_raw.dense())

    def smoothers(self, block: Solution, curves: Array) -> Smoothers:
        family, at = block.family, self._to_raw(block) @ block.coefficients + self.centring @ curves

        def working(batch: Batch) -> tuple[Array, Array]:
            _, score, weight, _ = family.working(batch.y, batch.eta(at), batch.weights)
            return score, weight

        # Where the weights underflow, a neighbourhood must still have a fit.
        weights = np.concatenate(list(self.design.objective.passes(lambda batch: working(batch)[1])))
        least = 1e-100 * weights.max()
        fits = (
            local_fits(term, *cloud, np.maximum(weights, least))
            for term, cloud in zip(self.terms, self.clouds, strict=True)
        )
        polynomials, traces = zip(*fits, strict=True)

        def products(batch: Batch) -> tuple[Array, Array, Array]:
            score, weight = working(batch)
            roots = np.sqrt(np.maximum(weight, least))
            influences = np.concatenate([found.influences(batch.table) for found in polynomials])
            on_residuals = influences @ score
            influences *= roots
            covariance = influences @ influences.T
            influences *= roots
            return batch.rows.transpose_times(influences), covariance, on_residuals

        rows = max(_INFLUENCES_AT_A_TIME // len(self.nodes), 1024)
        spec, response = self.design.spec, self.design.response
        parts = self.design.source.map(lambda table: products(batch_of(spec, response, table)), rows)
        on_columns, covariance, on_residuals = total(parts)
        return Smoothers(polynomials, on_columns, covariance, on_residuals, at, traces)

    def linearise(self, block: Solution, smoothers: Smoothers, curves: Array) -> Linearised:
        to_raw, gram = self._to_raw(block), block.raw_gram
        raws = [self.design.spec.layout.raw[term] for term in self.terms]
        parts = [_polynomial_fit(term, gram[raw, raw]) for term, raw in zip(self.terms, raws, strict=True)]
        columns, fitter = (block_diag(*matrices) for matrices in zip(*parts, strict=True))
        on_block, on_others = smoothers.on_columns @ to_raw, self._on_curves(smoothers.on_columns)
        response = -(block.covariance @ self._on_curves(to_raw.T @ gram))
        moved = to_raw @ block.coefficients + self.centring @ curves - smoothers.at
        fits = smoothers.on_residuals - smoothers.on_columns @ moved
        for own in self.own:
            # A term's partial residuals include its own curve.
            fits[own] += on_others[own, own] @ curves[own]
            on_others[own, own] = 0
        on_others += on_block @ response
        jacobian = np.eye(len(curves)) + on_others - columns @ (fitter @ on_others)
        factors = lapack.dgetrf(jacobian)[:2]
        if not lapack.dgecon(factors[0], 1.0)[0] > 1e-10:
            raise DataError(
                f"{listing(term.label for term in self.terms)} cannot be told apart from each other, or from the other "
                "terms: they can fit the same curve. Drop one, or use a larger span."
            )
        step = lu_solve(factors, fits - columns @ (fitter @ fits) - curves, check_finite=False)
        return Linearised(step, factors, (columns, fitter), response, on_block)

    def _on_curves(self, matrix: Array) -> Array:
        """The matrix times `centring`, each of whose blocks is an identity less one row repeated."""
        out, raw = matrix[:, self.nodes], self.design.spec.layout.raw
        for term, own in zip(self.terms, self.own, strict=True):
            means = np.eye(1, term.size)[0] - self.centring[raw[term].start, own]
            out[:, own] -= np.outer(out[:, own].sum(axis=1), means)
        return out

    def length(self, block: Solution, curves: Array) -> float:
        """The weighted sum of squares of these curves over the rows."""
        raw = self.centring @ curves
        return float(raw @ block.raw_gram @ raw)

    def solution(self, block: Solution, smoothers: Smoothers, linearised: Linearised, curves: Array) -> Solution:
        """The block's coefficients and then the curves, sorted into the order of the whole model's."""
        spec = self._final_spec(smoothers)
        places = _places(self.block_spec, spec)
        kept = np.concatenate([places[block.coordinates.kept], np.setdiff1d(np.arange(spec.layout.size), places)])
        order, size = kept.argsort(), len(block.coefficients)
        square = np.ix_(order, order)

        # The curves' errors are uncorrelated with those that the block would have if the curves were known.
        gain, on_block, known = linearised.gain(), linearised.on_block, block.covariance.whole()
        spread = np.concatenate([linearised.response @ gain, gain])
        covariance = spread @ (smoothers.covariance - on_block @ known @ on_block.T) @ spread.T
        covariance[:size, :size] += known
        through_block = np.concatenate([known, np.zeros((len(curves), size))]) - spread @ (on_block @ known)

        extra, to_raw = block.coordinates.extra, np.concatenate([self._to_raw(block), self.centring], axis=1)
        to_user = np.zeros((spec.layout.size, len(kept)))
        to_user[places, :size] = block.coordinates.to_user.dense()
        to_user[kept[size:], np.arange(size, len(kept))] = 1
        with_extra = np.concatenate(
            [block.coordinates.to_raw.dense(), np.pad(self.centring, [(len(extra), 0), (0, 0)])], axis=1
        )
        coordinates = Coordinates(
            extra, LinearMap(with_extra[:, order]), LinearMap(to_user[:, order]), kept[order], block.coordinates.aliases
        )

        on_curves = self._on_curves(block.raw_gram)
        across = to_raw[:, :size].T @ on_curves
        block_gram = block.gram.block(slice(0, size))
        gram = np.block([[block_gram, across], [across.T, self._on_curves(on_curves.T)]])
        coefficients = np.concatenate([block.coefficients, curves])
        penalties = penalties_of(spec).restricted(coordinates)
        lam = np.zeros(len(penalties.given))
        for rows, block_rows in zip(spec.penalty_rows.values(), block.spec.penalty_rows.values(), strict=True):
            lam[rows][: block_rows.stop - block_rows.start] = block.lam[block_rows]
        edf_matrix = known @ block_gram if block.edf_matrix is None else block.edf_matrix
        return replace(
            block,
            spec=spec,
            coordinates=coordinates,
            coefficients=coefficients[order],
            covariance=DenseCovariance(covariance[square]),
            gram=DenseGram(gram[square]),
            penalties=penalties,
            lam=lam,
            score=np.concatenate([block.score, self._curve_scores(block.family, to_raw @ coefficients)])[order],
            rho_hessian=None,
            divergence=block.divergence and _padded(block.divergence, order),
            edf_matrix=np.pad(edf_matrix, (0, len(curves)))[square],
            local=LocalLeverage(
                smoothers.polynomials, np.pad(through_block, [(0, 0), (0, len(curves))])[square], spread[order]
            ),
        )

    def _curve_scores(self, family: Family, raw: Array) -> Array:
        def scores(batch: Batch) -> Array:
            return batch.rows.transpose_times(family.working(batch.y, batch.eta(raw), batch.weights).score)

        return total(self.design.objective.passes(scores)) @ self.centring

    def _final_spec(self, smoothers: Smoothers) -> Spec:
        """As in R's gam, a term counts the trace of its own smoother, less one for the constant."""
        final = {
            term: replace(term, smooths=(replace(term.smooths[0], df=trace - 1),))
            for term, trace in zip(self.terms, smoothers.traces, strict=True)
        }
        return self.design.spec.with_terms(final.get(term, term) for term in self.design.spec.terms)


def _padded(divergence: Divergence, order: Array) -> Divergence:
    """With zeros for the curves, in the order of the whole model's coefficients."""
    curves = (0, len(order) - len(divergence.step))
    return Divergence(np.pad(divergence.step, curves)[order], np.pad(divergence.root, [curves, (0, 0)])[order])


def _transform(term: Term) -> Array:
    assert term.transform is not None
    return term.transform


def _polynomial_fit(term: Term, gram: Array) -> tuple[Array, Array]:
    """The polynomials at the nodes, and what gives the weighted least-squares coefficients of any node values."""
    columns = np.column_stack([np.ones(term.size), _transform(term)[:, : -term.size]])
    columns /= np.sqrt(np.abs(np.einsum("ij,ij->j", columns, gram @ columns))) + 1e-150
    return columns, np.linalg.pinv(columns.T @ gram @ columns, 1e-12) @ (columns.T @ gram)


def _places(block_spec: Spec, spec: Spec) -> Array:
    """Where each of the block's coefficients lies among the whole model's."""
    places = np.arange(block_spec.layout.size)
    for part, whole in zip(block_spec.terms, spec.terms, strict=True):
        own = block_spec.layout.coefficients[part]
        places[own] += spec.layout.coefficients[whole].start - own.start
    return places
