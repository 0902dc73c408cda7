"""Does a basis limit its smooth? If so, the residuals keep a pattern in the smooth's variables.

Scores are summed in bins, from about the basis's own resolution to much finer ones. Without a pattern, their
squares over their variances add to a chi-squared on the number of bins, less the smooth's edf.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.engine.objective import Batch
from gamlite.fitting.spectrum import Spectrum
from gamlite.formula.evaluate import numbers
from gamlite.linalg.bsplines import count_below
from gamlite.results.solution import Solution
from gamlite.terms.base import Term
from gamlite.terms.design import Design
from gamlite.terms.plain import Factor, Numeric

SIGNIFICANT = 1e-3
# A fit that leaves this share of the variation is exact for any purpose.
_EXACT = 1e-10


class ResidualPattern(NamedTuple):
    """The strongest pattern in the residuals: the bins that show it, and its p-value allowing for the search."""

    bins: int
    pvalue: float


def is_exact(solution: Solution) -> bool:
    if solution.family.parts:
        # The deviance is then -2 log L, whose zero means nothing.
        return False
    varying = solution.coefficients.copy()
    varying[: solution.spec.intercept] = 0
    return bool(solution.deviance <= _EXACT * (varying @ (solution.gram @ varying)))


def residual_patterns(design: Design, solution: Solution, terms: Sequence[Term]) -> list[ResidualPattern]:
    if not terms or is_exact(solution):
        return [ResidualPattern(0, 1.0)] * len(terms)
    dispersion, binned = _binned_scores(design, solution, terms)
    return [_strongest(cells, dispersion, term, solution) for cells, term in zip(binned, terms, strict=True)]


def residual_spectra(design: Design, solution: Solution, terms: Sequence[Term]) -> list[Spectrum]:
    """For smooths of one variable."""
    if not terms:
        return []
    pearson, binned = _binned_scores(design, solution, terms)
    dispersion = pearson if solution.family.estimates_dispersion else 1.0
    sizes = [term.dimension.size for term in terms if term.dimension]
    return [Spectrum.of(cells[0], dispersion * cells[2], size) for cells, size in zip(binned, sizes, strict=True)]


def _binned_scores(design: Design, solution: Solution, terms: Sequence[Term]) -> tuple[float, list[Array]]:
    """Pearson's estimate of the dispersion, and each term's sums by bin."""
    family, by_row = solution.family, design.objective.by_row(solution.coordinates, solution.coefficients)

    def sums(batch: Batch) -> tuple[Any, ...]:
        _, score, weight, _ = by_row(batch)
        # A row for each linear predictor.
        score, weight = np.atleast_2d(score, np.einsum("kkn->kn", weight) if family.parts else weight)
        pearson = np.divide(score**2, weight, out=np.zeros(score.shape), where=weight > 0).sum() / len(score)
        return pearson, *(_binned(term, batch.table, score[term.part], weight[term.part]) for term in terms)

    pearson, *binned = design.objective.total(solution.coordinates, sums)
    return pearson / max(design.response.n - solution.total_edf, 1), binned


def _binned(term: Term, table: Table, score: Array, weight: Array) -> Array:
    """The sums of the scores, of their squares and of the weights, by level of any `by` and by fine bin."""
    assert term.dimension is not None
    cell, shape = np.zeros(table.n, np.intp), [1]
    if isinstance(by := term.bases[-1], Factor | Numeric):
        (values,), (level,) = by.block(table).entries()
        cell, shape = cell + level, [by.size]
        score, weight = score * values, weight * values**2
    for node, edges in term.dimension.edges:
        cell = cell * len(edges) + count_below(edges[1:], numbers(node, table))
        shape.append(len(edges))
    return np.array([np.bincount(cell, v, prod(shape)).reshape(shape) for v in (score, score**2, weight)])


def _strongest(cells: Array, dispersion: float, term: Term, solution: Solution) -> ResidualPattern:
    assert term.dimension is not None
    patterns = []
    while (bins := cells[0, 0].size) > max(term.dimension.size / 2, 1):
        score, squares, weight = cells[:, cells[2] > 0]
        # The larger of two estimates of the variance guards against outliers and against rare events.
        statistic = np.sum(score**2 / np.maximum(np.maximum(squares, dispersion * weight), 1e-300))
        if (df := len(score) - solution.term_edf[term] - len(term.smooths)) >= 1:
            patterns.append(((statistic - df) / np.sqrt(df), bins, special.chdtrc(df, statistic)))
        for axis in range(2, cells.ndim):
            cells = np.add.reduceat(cells, np.arange(0, cells.shape[axis], 2), axis)
    if not patterns:
        return ResidualPattern(0, 1.0)
    _, bins, pvalue = max(patterns)
    return ResidualPattern(bins, min(float(pvalue) * len(patterns), 1.0))


def spectrum_of_rows(term: Term, table: Table, score: Array, weight: Array) -> Spectrum:
    """As `residual_spectra`, for rows in memory whose weights allow for the dispersion."""
    assert term.dimension is not None
    cells = _binned(term, table, score, weight)
    return Spectrum.of(cells[0], cells[2], term.dimension.size)
