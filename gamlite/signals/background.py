"""Linear terms beneath a non-linear curve, and their removal by projection.

With weighted columns B and a diagonal penalty S, the least of |v - Bb|² + b'Sb over b is |Mv|², where
M² = I - B(B'B + S)⁻¹B'. Without a penalty M is the usual projection on what B cannot fit.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import qr, solve_triangular

from gamlite.arrays import Array
from gamlite.data.source import Snapshot, snapshot_of
from gamlite.data.table import NUMBER, Table
from gamlite.errors import FormulaError
from gamlite.families import as_family
from gamlite.fitting.adequacy import SIGNIFICANT, residual_patterns
from gamlite.fitting.basis_terms import solve_design
from gamlite.fitting.request import Request
from gamlite.formula.algebra import Formula
from gamlite.formula.syntax import Call, Name
from gamlite.linalg.covariance import DenseCovariance
from gamlite.results.solution import Solution
from gamlite.results.solved_predictor import SolvedPredictor
from gamlite.runtime import muted
from gamlite.terms.base import Term
from gamlite.terms.design import Design
from gamlite.terms.response import Response
from gamlite.terms.spec import Spec

# A smooth starts with at most this many degrees of freedom: enough for a hump or two, and too few to follow a peak.
_FIRST_EDF = 8
_REST = "<rest>"


def working_columns(solution: Solution, table: Table) -> Array:
    """A row for each working coefficient of the background. They are well conditioned, and none is aliased."""
    coordinates = solution.coordinates
    return coordinates.extend(solution.spec.rows(table)).times(coordinates.to_raw.dense().T)


def learn_background(request: Request, formula: Formula) -> Spec:
    is_local = any(isinstance(node, Call) and node.name == "lo" for node in formula.expressions())
    spec = request.learner().spec(formula)
    if is_local or any(term.is_random or smooth.constraints is not None for term, smooth, _ in spec.smooths()):
        raise FormulaError(
            "A background cannot hold lo(), a random effect or a shape constraint. Use s(x), or a factor."
        )
    return spec


def _design(spec: Spec, source: Snapshot, label: str, y: Array, weights: Array) -> Design:
    table = Table({**source.table.columns, _REST: y}, len(y), weights)
    total = float(weights.sum())
    response = Response(label, (Name(_REST, label),), n=len(y), mean=float(weights @ y) / total, total_weight=total)
    rows = snapshot_of(table, source.summary.types | {_REST: NUMBER})
    return Design.prepare(spec, response, as_family("gaussian"), rows)


@dataclass(frozen=True, eq=False)
class Background:
    """The terms of a `solution` on the fitted rows, with its smoothing parameters. `label` is the response's."""

    solution: Solution
    source: Snapshot
    label: str

    @classmethod
    def fitted(cls, spec: Spec, source: Snapshot, label: str, y: Array, weights: Array) -> "Background":
        """By weighted least squares, with any smoothness chosen by REML."""
        return cls(solve_design(_design(spec, source, label, y, weights)), source, label)

    def refitted(self, y: Array, weights: Array) -> "Background":
        # Any warning here is one that the first fit gave.
        with muted():
            return self.fitted(self.solution.spec, self.source, self.label, y, weights)

    def too_coarse(self, terms: list[Term], y: Array, weights: Array) -> list[Term]:
        """Those of these smooths that leave a pattern in y along their variable."""
        design = _design(self.solution.spec, self.source, self.label, y, weights)
        with muted():
            patterns = residual_patterns(design, solve_design(design), terms)
        return [term for term, pattern in zip(terms, patterns, strict=True) if pattern.pvalue < SIGNIFICANT]

    def stiffened(self) -> "Background":
        """Fitted alone, a smooth follows the curve too. This one leaves the curve something to find."""
        solution = self.solution
        if not solution.estimates_smoothness:
            return self
        gram, lam = solution.gram.block(slice(0, solution.coordinates.size)), solution.lam.copy()
        is_estimated = solution.penalties.is_estimated
        is_curved = solution.penalties.eigenvalues[is_estimated].any(axis=0)
        while True:
            edf = np.linalg.solve(gram + np.diag(solution.penalties.at(lam).diagonal), gram).diagonal()
            if not edf[is_curved].sum() > _FIRST_EDF * is_estimated.sum():
                return replace(self, solution=replace(solution, lam=lam))
            lam[is_estimated] *= 4

    @cached_property
    def columns(self) -> Array:
        return working_columns(self.solution, self.source.table)

    @property
    def offset(self) -> Array | float:
        offset = self.solution.spec.offset(self.source.table)
        return 0.0 if offset is None else offset

    def predictor(self, coefficients: Array, root: Array) -> SolvedPredictor:
        """`root` has these coefficients' rows of the whole fit's covariance root, from which a smooth's edf follow."""
        solution = replace(self.solution, coefficients=coefficients)
        if solution.penalty.any():
            solution = replace(solution, covariance=DenseCovariance(root @ root.T))
        return SolvedPredictor(solution)


@dataclass(frozen=True, eq=False)
class Projector:
    """M, for a row of `columns` and an entry of `penalty` for each coefficient."""

    columns: Array
    penalty: Array

    @property
    def is_penalised(self) -> bool:
        return bool(self.penalty.any())

    def unpenalised(self) -> "Projector":
        is_free = self.penalty == 0
        return Projector(self.columns[is_free], self.penalty[is_free])

    @cached_property
    def _factors(self) -> tuple[Array, Array]:
        q, r = qr(np.hstack([self.columns, penalty_rows(self.penalty)]).T, mode="economic")
        return np.ascontiguousarray(q[: self.columns.shape[1]].T), r

    @property
    def basis(self) -> Array:
        """Q', for which M² = I - QQ'."""
        return self._factors[0]

    @cached_property
    def _removed(self) -> Array:
        """K, for which M = I - QK. It is Q' itself without a penalty."""
        if not self.is_penalised:
            return self.basis
        squares, axes = np.linalg.eigh(self.basis @ self.basis.T)
        # Directions without a penalty have exactly 1 here, and the root would magnify their rounding errors.
        left = np.where(squares > 1 - 1e-13, 0, 1 - squares)
        return (axes / (1 + np.sqrt(left))) @ axes.T @ self.basis

    def residualised(self, rows: Array) -> Array:
        return rows - (rows @ self.basis.T) @ self._removed if len(self.columns) else rows

    def coefficients(self, y: Array) -> Array:
        return solve_triangular(self._factors[1], self.basis @ y) if len(self.columns) else np.empty(0)


def penalty_rows(penalty: Array) -> Array:
    """√S without its columns of zeros: the further observations that stand for a penalty."""
    return np.diag(np.sqrt(penalty))[:, penalty > 0]
