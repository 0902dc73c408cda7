"""Backfitting on the rows themselves, for least squares with `lo` terms and splines of a given df.

Each smoother in turn is fitted to the partial residuals, and keeps what lies beyond its polynomial. The polynomials
are fitted with the parametric terms (Buja, Hastie and Tibshirani 1989, the modified algorithm). This solves the
equations of `backfit.py` without any square matrix of knots or nodes, and so leaves the covariance for later.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import Source
from gamlite.data.table import Table
from gamlite.engine.gauss_seidel import NotConvergedError, fixed_point
from gamlite.families.base import Family
from gamlite.fitting.backfit import backfit
from gamlite.fitting.options import DEFAULT_OPTIONS
from gamlite.fitting.raw_terms import Centred, RawSpline, is_safe, table_of
from gamlite.fitting.request import Request
from gamlite.formula.syntax import Call
from gamlite.linalg.dense import row_squares, triangular_inverse
from gamlite.linalg.rows import DesignRows
from gamlite.results.deferred import later
from gamlite.results.model import Model
from gamlite.results.raw_predictor import RawPredictor
from gamlite.results.recipe import Recipe
from gamlite.results.solution import Solution
from gamlite.terms.base import Term
from gamlite.terms.design import Design
from gamlite.terms.learn import is_smooth
from gamlite.terms.local import cloud_of, is_local, local_fits, polynomial_part
from gamlite.terms.response import Response
from gamlite.terms.spec import Spec

# With more rows, or more floats in the dense columns and the influences, the engine's few passes are the cheaper way.
_MOST_ROWS, _MOST_FLOATS = 10_000, 2**22
# A column of which the others leave less than this share may be aliased, which the engine must decide.
_LEAST_SHARE = 1e-4
_TOLERANCE, _MOST_SWEEPS = 1e-10, 60


class _Smoother(NamedTuple):
    """`fit` takes values at the rows to the coefficients of the term's raw columns, which are its `rows`.

    `polynomials` has such coefficients in each of its rows, without the constant.
    """

    fit: Callable[[Array], Array]
    rows: DesignRows
    polynomials: Array
    edf: float


def fit_by_sweeps(title: str, request: Request, recipe: Recipe, family: Family, notes: list[str]) -> Model | None:
    """None if the engine must fit the model."""
    table = table_of(request.source, _MOST_ROWS)
    if table is None or not family.is_least_squares or not _is_for_sweeps(request):
        return None
    response = request.response(family)
    if (learned := _learn(request)) is None:
        return None
    spec, splines = learned
    dense_columns = sum(term.size for term in spec.terms if term not in splines)
    if table.n * dense_columns > _MOST_FLOATS or (rows := Centred.of(response, spec, table)) is None:
        return None

    found = {term: _spline(spline, table, rows.weights) for term, spline in splines.items()}
    found |= {term: _local(term, table, rows.weights) for term in spec.terms if is_local(term)}
    if len(smoothers := {term: smoother for term, smoother in found.items() if smoother}) < len(found):
        return None
    if (raw := _coefficients(spec, smoothers, table, rows)) is None:
        return None
    if (deviance := rows.deviance(spec.rows(table).times(raw))) is None:
        return None
    raw[0] += rows.level
    edf = np.array([smoothers[term].edf if term in smoothers else len(term.names) for term in spec.terms], float)
    solution = later(partial(_solution, spec, splines, response, family, request.source))
    return Model(
        title=f"{title}, by backfitting",
        recipe=recipe,
        source=request.source,
        response=response,
        family=family,
        predictor=RawPredictor(solution, spec, raw, edf),
        deviance=deviance,
        notes=tuple(notes),
    )


def _is_for_sweeps(request: Request) -> bool:
    smooths = {node.name for node in request.expressions() if isinstance(node, Call) and is_smooth(node)}
    return request.formula.intercept and not request.is_grouped and smooths - {"s"} == {"lo"}


def _learn(request: Request) -> tuple[Spec, dict[Term, RawSpline]] | None:
    """The terms, with each spline's in raw form. None unless those all have a given df."""
    learner, formula, splines = request.learner(absorbs=True), request.formula, {}
    for product in formula.terms:
        if len(product) == 1 and isinstance(call := product[0], Call) and call.name == "s":
            if (spline := RawSpline.of(call, learner)) is None or spline.df is None:
                return None
            splines[product] = spline
    others = learner.spec(replace(formula, terms=tuple(each for each in formula.terms if each not in splines)))
    if any(term.is_absorbed for term in others.terms):
        return None
    rest = iter(others.terms)
    spec = others.with_terms(splines[each].term if each in splines else next(rest) for each in formula.terms)
    return spec, {spline.term: spline for spline in splines.values()}


def _spline(wanted: RawSpline, table: Table, weights: Array) -> _Smoother | None:
    assert wanted.df is not None
    if (spline := wanted.banded(table, weights)) is None or (lam := spline.lam_for(wanted.df + 1)) is None:
        return None
    # The B-splines sum to x where each is weighted by the mean of its three inner knots.
    knots = np.pad(wanted.knots - wanted.knots[0], 2, mode="edge")
    line = (knots[:-2] + knots[1:-1] + knots[2:]) / (3 * knots[-1])
    return _Smoother(partial(spline.curve, spline.at(lam)), wanted.term.rows(table), line[None], wanted.df)


def _local(term: Term, table: Table, weights: Array) -> _Smoother | None:
    cloud, codes = cloud_of(term, table)
    polynomials, trace = local_fits(term, cloud, codes, weights)
    # A smoother that nearly interpolates can fit the same curve as another term, which the engine must decide.
    if trace > cloud.size / 2:
        return None
    influences, transform = polynomials.influences(table), polynomial_part(term).transform
    assert transform is not None
    return _Smoother(lambda y: influences @ (weights * y), term.rows(table), transform.T, trace - 1)


def _coefficients(spec: Spec, smoothers: dict[Term, _Smoother], table: Table, rows: Centred) -> Array | None:
    """Of the raw columns. The block has the parametric terms, and the polynomials of the others."""
    in_block = {term: smoothers[term].polynomials if term in smoothers else _transform(term).T for term in spec.terms}
    columns = {term: term.rows(table).times(own) for term, own in in_block.items()}
    block = _Projection(list(columns.values()), rows.weights)
    if not block.is_resolved:
        return None
    polynomials = [_Projection([columns[term]], rows.weights) for term in smoothers]
    raw = np.zeros(spec.layout.raw_size)

    def sweep(y: Array | float, curves: Array) -> Array:
        """The next curves at the rows, end to end. Their coefficients are left in `raw`."""
        curves = curves.reshape(len(smoothers), -1).copy()
        residuals = y - curves.sum(axis=0)
        residuals -= block.fitter @ residuals @ block.columns
        for curve, (term, smoother), own in zip(curves, smoothers.items(), polynomials, strict=True):
            residuals += curve
            fitted = smoother.rows.times(coefficients := smoother.fit(residuals))
            polynomial = own.fitter @ fitted
            curve[:] = fitted - polynomial @ own.columns
            raw[spec.layout.raw[term]] = coefficients - polynomial[0] - polynomial[1:] @ smoother.polynomials
            residuals -= curve
        return curves.ravel()

    first = sweep(rows.y, np.zeros(len(smoothers) * table.n))
    try:
        curves = sweep(rows.y, fixed_point(lambda curves: curves - sweep(0.0, curves), first, _TOLERANCE, _MOST_SWEEPS))
    except NotConvergedError:
        return None
    raw[0], *rest = block.fitter @ (rows.y - curves.reshape(len(smoothers), -1).sum(axis=0))
    for term, own in in_block.items():
        raw[spec.layout.raw[term]] += rest[: len(own)] @ own
        rest = rest[len(own) :]
    return raw


class _Projection:
    """Weighted least squares on the constant and some `columns`, held as rows. `fitter` gives the coefficients."""

    def __init__(self, columns: list[Array], weights: Array) -> None:
        self.columns, roots = np.concatenate([np.ones((1, len(weights))), *columns]), np.sqrt(weights)
        lengths = np.sqrt(row_squares(weighted := self.columns * roots))
        self.is_resolved = len(lengths) < len(weights) and all(map(is_safe, lengths))
        if self.is_resolved:
            q, r = np.linalg.qr(weighted.T)
            self.is_resolved = bool((np.abs(r.diagonal()) > _LEAST_SHARE * lengths).all())
            self.fitter = triangular_inverse(r) @ (q.T * roots)


def _transform(term: Term) -> Array:
    return np.eye(term.size) if term.transform is None else term.transform


def _solution(
    raw_spec: Spec, splines: dict[Term, RawSpline], response: Response, family: Family, source: Source
) -> Solution:
    spec = raw_spec.with_terms(splines[term].penalised() if term in splines else term for term in raw_spec.terms)
    return backfit(Design.prepare(spec, response, family, source), DEFAULT_OPTIONS)
