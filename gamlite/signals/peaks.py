"""`fit_peaks`: overlapping peaks over a linear background."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from gamlite.arrays import EPSILON, Array
from gamlite.data.table import Table
from gamlite.errors import DataError, FormulaError, listing
from gamlite.families import as_family
from gamlite.fits.inference import WithCriteria, WithErrors
from gamlite.fitting.basis_terms import solve_design
from gamlite.fitting.request import Request, read_request
from gamlite.formula.algebra import term_label
from gamlite.formula.evaluate import numbers
from gamlite.formula.scope import Scope, caller_scope
from gamlite.formula.syntax import Call
from gamlite.formula.variable import Variable
from gamlite.inference.predictions import on_rows
from gamlite.inference.summary import Summary
from gamlite.profiles import SHAPES
from gamlite.results.model import Model
from gamlite.results.predictor import SolvedPredictor
from gamlite.results.solution import Solution
from gamlite.runtime import computation, warn
from gamlite.settings import check_memory
from gamlite.signals.common import check_enough_rows, root_weights, rows_in_memory
from gamlite.signals.least_squares import covariance_root, upper_triangle
from gamlite.signals.peak_predictor import PeakPredictor, working_columns
from gamlite.signals.peak_search import find_peaks, strays
from gamlite.signals.peak_set import PeakSet, peaks
from gamlite.signals.projection import Signal, project
from gamlite.signals.summaries import summarise_peaks
from gamlite.terms.design import Design

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RANK_TOLERANCE = 1e-8


@dataclass(frozen=True, eq=False, repr=False)
class PeakFit(WithErrors, WithCriteria):
    """The result of `fit_peaks`. Peaks are numbered from 0, in the order of the centres given."""

    kind = "fit.peaks"
    _explanation = "See components() for each peak, and cov_params(kind=) for robust errors."

    @property
    def _predictor(self) -> PeakPredictor:
        assert isinstance(self._model.predictor, PeakPredictor)
        return self._model.predictor

    @property
    @computation()
    def peaks(self) -> pd.DataFrame:
        """A row for each peak: `center, fwhm, height, area`, the shape's parameters, and each with `_se`.

        A dip has a negative height and area. Over dates, the centre is a date and lengths are in days.
        """
        table = self._predictor.table(self._model.dispersion)
        type_ = Variable(self._predictor.pattern.groups[0].x, self._model.source).type
        return table.assign(center=type_.restore(table["center"].to_numpy()))

    @computation()
    def components(self, new: Any = None) -> pd.DataFrame:
        """The columns `background`, `peak 0`, `peak 1` and so on, which add up to the prediction."""
        names = ["background", *(f"peak {i}" for i in range(self._predictor.pattern.count))]
        return on_rows(self._model, new, self._predictor.components, names)

    @computation()
    def predict_terms(self, new: Any = None) -> pd.DataFrame:
        """Each term's centred share of the prediction. For each peak by itself, see `components`."""
        model, predictor = self._model, self._predictor
        labels = [*predictor.labels, *(term.label for term in predictor.background.spec.terms)]
        return on_rows(model, new, predictor.contributions, labels)

    @computation()
    def summary(self) -> Summary:
        """As any fit's summary, with the table of peaks."""
        return summarise_peaks(self._model, self.peaks, len(self._predictor.background.names))

    @computation()
    def plot(self, *, ax: Any = None) -> "Figure":
        """The data, the fit, the background and each peak on it, and the difference below.

        Args:
            ax: Matplotlib axes to draw on: one, or a second for the difference.
        """
        from gamlite.plots.signals import plot_peaks

        predictor = self._predictor
        return plot_peaks(self._model, predictor.pattern.groups[0].x, predictor.components, ax)


def fit_peaks(formula: str, data: Any, *, weights: Any = None, env: Scope | None = None) -> PeakFit:
    """Fit peaks or dips over a linear background, from rough centres. The other arguments are those of `lm`.

    Args:
        formula: Such as `"counts ~ peaks(angle, centers=[28.4, 28.6], shape='pseudo_voigt') + poly(angle, 2)"`.
            `peaks(x, centers, shape="gaussian", fwhm=None, shared=(), fixed=(), **shape_parameters)` takes the
            shapes of `profile`. Its values are starts, except those named in `fixed`; its peaks have one value
            of each parameter named in `shared`. All other terms make up the background.

    Raises:
        DataError: If the fit does not converge, or its parameters cannot be told apart. It names them.
    """
    scope, family = caller_scope(env), as_family("gaussian")
    with computation() as notes:
        request = read_request(formula, data, weights, scope)
        table = rows_in_memory(request, fit_peaks, "lm() with rbf(), which has fixed centres and widths")
        request.refuse_smooths(fit_peaks)
        calls, given = _read_peaks(request)
        response = request.response(family)
        linear = replace(request.formula, terms=tuple(term for term in request.formula.terms if term[0] not in calls))
        spec = request.learner().spec(linear)
        size = spec.layout.size + given.count + len(given.slots)
        check_enough_rows(table.n, size)
        check_memory(4 * table.n * size, f"The Jacobian of {table.n:,} rows", "Fit part of the range at a time")

        background = solve_design(Design.prepare(spec, response, family, request.source))
        signal = _signal(given, background, table, response.observe(table).y)
        predictor, deviance = _fit(signal, given, background, tuple(call.text for call in calls))
        _warn_of_doubtful(predictor, signal, deviance)
        recipe, remarks = request.recipe(fit_peaks), tuple(_remarks(predictor.pattern, given))
        title = "Peaks over a linear background"
        return PeakFit(
            Model(title, recipe, request.source, response, family, predictor, deviance, True, tuple(notes), remarks)
        )


def _read_peaks(request: Request) -> tuple[list[Call], PeakSet]:
    calls = []
    for term in request.formula.terms:
        own = [node for node in term if isinstance(node, Call) and node.name == "peaks"]
        if own and len(term) > 1:
            raise FormulaError(f"{term_label(term)}: peaks() cannot be in an interaction. Fit each group by itself.")
        calls += own
    if not calls:
        raise FormulaError("fit_peaks() needs a term such as peaks(x, centers=[3, 5]). For a linear model use lm().")
    groups = tuple(request.learner().freezer.apply(call, peaks) for call in calls)
    if len(axes := {group.x.text: None for group in groups}) > 1:
        raise FormulaError(f"All peaks() terms must lie along one variable, but these have {listing(axes)}.")
    return calls, PeakSet(groups)


def _signal(given: PeakSet, background: Solution, table: Table, y: Array) -> Signal:
    node, offset, roots = given.groups[0].x, background.spec.offset(table), root_weights(table)
    x = numbers(node, table)
    order = np.argsort(x, kind="stable")
    if (count := 1 + np.count_nonzero(np.diff(x[order]))) < max(given.count + len(given.slots), 3):
        raise DataError(f"{node.text} has too few distinct values, {count}, to tell the peaks' parameters apart.")
    y = (y if offset is None else y - offset) * roots
    signal = Signal(x[order], y[order], roots[order], (working_columns(background, table) * roots)[:, order])
    if np.linalg.norm(signal.target) <= 4 * EPSILON * np.linalg.norm(y):
        raise DataError("The background alone fits the data exactly, so there are no peaks to fit.")
    return signal


def _fit(signal: Signal, given: PeakSet, background: Solution, labels: tuple[str, ...]) -> tuple[PeakPredictor, float]:
    pattern, is_moving = find_peaks(signal, given)
    found = project(signal, pattern)
    slopes = pattern.slopes(signal.x, found.profiles, found.areas)
    jacobian = np.vstack([signal.background, found.profiles * signal.roots, slopes * signal.roots])
    errors = covariance_root(upper_triangle(jacobian), _RANK_TOLERANCE)
    is_lost = (errors.is_idle | errors.is_tied)[len(signal.background) :]
    if not errors.is_sound:
        raise DataError(_failure("These parameters cannot be told apart", is_lost, pattern, given))
    if is_moving.any():
        is_moving = np.append(np.zeros(pattern.count, bool), is_moving)
        raise DataError(_failure("The fit did not converge, as these had not settled", is_moving, pattern, given))
    basis, triangle = signal.factors
    coefficients = solve_triangular(triangle, basis @ (signal.y - found.areas @ found.profiles * signal.roots))
    fitted = SolvedPredictor(replace(background, coefficients=coefficients))
    return PeakPredictor(fitted, pattern, labels, found.areas, found.profiles.mean(axis=1), errors.root), found.squares


def _failure(problem: str, is_named: Array, pattern: PeakSet, given: PeakSet) -> str:
    owners = [*([peak] for peak in range(pattern.count)), *pattern.owners()]
    involved = sorted({peak for i in np.flatnonzero(is_named) for peak in owners[i]})
    moves = (
        f"peak {i} went from {given.row(0)[i]:.8g} to {pattern.row(0)[i]:.8g} with fwhm {pattern.row(1)[i]:.3g}"
        for i in involved
    )
    return (
        f"{problem}: {listing(np.array(pattern.names())[is_named], 12)} ({listing(moves, 4)}). The data may have no "
        "such peak, or the background may stand in for it. Leave it out, give a nearer centre or a starting fwhm=, "
        "or tie the peaks with shared= or fixed=."
    )


def _warn_of_doubtful(predictor: PeakPredictor, signal: Signal, deviance: float) -> None:
    df = len(signal.x) - len(predictor.root)
    table = predictor.table(deviance / df if df else np.nan)
    # The search finds the largest bump in the noise, which is about this many standard errors high.
    least = np.sqrt(2 * np.log(len(signal.x)))
    if len(weak := table.index[table["height"].abs() < least * table["height_se"]]):
        warn(
            f"{listing(f'Peak {i}' if i == weak[0] else f'peak {i}' for i in weak)} cannot be told apart from noise, "
            f"the background or a neighbour: the height is within {least:.1f} standard errors of zero. Fit fewer "
            "peaks, or tie them with shared= or fixed=."
        )


def _remarks(pattern: PeakSet, given: PeakSet) -> list[str]:
    remarks = []
    for slot, kind, name, value in zip(
        pattern.slots, pattern.kinds(), pattern.names()[pattern.count :], pattern.free(), strict=True
    ):
        parameter = SHAPES[pattern.groups[slot.group].shape].parameters.get(kind)
        if parameter is not None and value in parameter.searched:
            remarks.append(f"{name} is at the end of its range, {value:g}. A simpler shape may fit as well.")
    shifts = np.abs(pattern.row(0) - given.row(0)) / pattern.row(1)
    return remarks + [
        f"Peak {i} lies {shifts[i]:.1f} widths from the centre given." for i in np.flatnonzero(strays(pattern, given))
    ]
