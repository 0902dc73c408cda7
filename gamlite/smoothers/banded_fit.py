"""`smooth_spline` in time linear in its knots."""

from dataclasses import replace
from functools import partial

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import Source
from gamlite.data.table import Table
from gamlite.families.continuous import Gaussian
from gamlite.fitting.adequacy import spectrum_of_rows
from gamlite.fitting.basis_terms import solve_design
from gamlite.fitting.growth import MOST_USED_IF_EXACT
from gamlite.fitting.options import FitOptions
from gamlite.fitting.raw_terms import Centred, RawSpline, is_safe, table_of
from gamlite.fitting.request import Request
from gamlite.formula.syntax import Call
from gamlite.results.deferred import later
from gamlite.results.model import Model
from gamlite.results.raw_predictor import RawPredictor
from gamlite.results.recipe import Recipe
from gamlite.results.solution import Solution
from gamlite.smoothers.banded_search import cross_validated_lam
from gamlite.terms.design import Design
from gamlite.terms.penalties import penalties_of
from gamlite.terms.response import Response
from gamlite.terms.spec import Spec

# With more rows, the passes over them cost more than the dense algebra, and the engine shares them among threads.
_MOST_ROWS = 100_000


def fit_banded(title: str, request: Request, recipe: Recipe, notes: list[str], options: FitOptions) -> Model | None:
    """The request's one term is an `s`, with any `df` or `lam`. None if the engine must fit it."""
    learner, ((call,),) = request.learner(knots=options.knots), request.formula.terms
    assert isinstance(call, Call)
    if (table := table_of(request.source, _MOST_ROWS)) is None or options.criterion not in ("GCV", "LOOCV"):
        return None
    response = request.response(Gaussian())
    if (wanted := RawSpline.of(call, learner)) is None:
        return None
    spec = Spec((wanted.term,), offsets=tuple(map(learner.freezer.freeze, request.formula.offsets)))
    if (rows := Centred.of(response, spec, table)) is None or (spline := wanted.banded(table, rows.weights)) is None:
        return None

    lam = wanted.lam if wanted.df is None else spline.lam_for(wanted.df + 1)
    is_estimated = wanted.df is None and wanted.lam is None
    if is_estimated:
        lam = cross_validated_lam(spline, rows.y, options.criterion)
        title += f", smoothness by {options.criterion}"
    if lam is None or not is_safe(lam):
        return None
    smoother = spline.at(lam)
    curve, edf = spline.curve(smoother, rows.y), smoother.trace - 1
    fitted = wanted.term.rows(table).times(curve)
    if (deviance := rows.deviance(fitted)) is None:
        return None
    dispersion = deviance / (table.n - smoother.trace) if is_estimated else None
    if _needs_more_knots(wanted, edf, table, rows.y - fitted, rows.weights, dispersion):
        return None

    solution = later(partial(_solution, wanted, lam, spec, response, request.source))
    return Model(
        title=title,
        recipe=recipe,
        source=request.source,
        response=response,
        family=Gaussian(),
        predictor=RawPredictor(solution, spec, np.concatenate([[rows.level], curve]), np.array([edf])),
        deviance=deviance,
        notes=tuple(notes),
        criterion=options.criterion,
    )


def _needs_more_knots(
    wanted: RawSpline, edf: float, table: Table, residuals: Array, weights: Array, dispersion: float | None
) -> bool:
    """Given a `dispersion`, the residuals are searched for a finer curve too."""
    dimension = wanted.term.dimension
    if dimension is None or not dimension.can_grow:
        return False
    if edf > MOST_USED_IF_EXACT * dimension.size:
        return True
    if dispersion is None:
        return False
    spectrum = spectrum_of_rows(wanted.term, table, weights * residuals, dispersion * weights)
    return spectrum.is_loud() and spectrum.crossing() is not None


def _solution(wanted: RawSpline, lam: float, raw_spec: Spec, response: Response, source: Source) -> Solution:
    """The engine's, held at the same lam, and then read as that of the term which was asked for."""
    term = wanted.penalised()
    held = replace(term, smooths=(replace(term.smooths[0], lam=np.array([lam]), df=None),))
    solution = solve_design(Design.prepare(raw_spec.with_terms([held]), response, Gaussian(), source))
    spec = raw_spec.with_terms([term])
    return replace(solution, spec=spec, penalties=penalties_of(spec).restricted(solution.coordinates))
