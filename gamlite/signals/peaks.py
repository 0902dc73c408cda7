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

# The slopes are central differences, good to about ten digits.
_RANK_TOLERANCE = 1e-8


@dataclass(frozen=True, eq=False, repr=False)
class PeakFit(WithErrors, WithCriteria):
    """The result of `fit_peaks`. Peaks are numbered from 0, in the order of the centres given.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.linspace(0, 10, 200)
    >>> y = 1 + 3 * gl.profile(x, 4, 1) + np.random.default_rng(0).normal(0, 0.01, 200)
    >>> fit = gl.fit_peaks("y ~ peaks(x, centers=[4.2])", {"x": x, "y": y})
    >>> fit.predict({"x": [0, 4]}).round(1).tolist()
    [1.0, 3.8]
    """

    kind = "fit.peaks"
    _explanation = "See components() for each peak, and cov_params(kind=) for robust errors."

    @property
    def _predictor(self) -> PeakPredictor:
        assert isinstance(self._model.predictor, PeakPredictor)
        return self._model.predictor

    @property
    @computation()
    def peaks(self) -> pd.DataFrame:
        """The table of peaks. A dip has a negative height and area.

        Returns
        -------
        DataFrame
            A row for each peak: `center, fwhm, height, area`, the shape's parameters, and each with `_se`.
            Over dates, the centre is a date and lengths are in days.

        Examples
        --------
        >>> import numpy as np
        >>> x = np.linspace(0, 10, 200)
        >>> y = 1 + 3 * gl.profile(x, 4, 1) + np.random.default_rng(0).normal(0, 0.01, 200)
        >>> fit = gl.fit_peaks("y ~ peaks(x, centers=[4.2])", {"x": x, "y": y})
        >>> fit.peaks.loc[0, ["center", "height"]].round(1).tolist()
        [4.0, 2.8]
        """
        table = self._predictor.table(self._model.dispersion)
        type_ = Variable(self._predictor.peak_set.groups[0].x, self._model.source).type
        return table.assign(center=type_.restore(table["center"].to_numpy()))

    @computation()
    def components(self, new: Any = None) -> pd.DataFrame:
        """The background and each peak, which add up to the prediction.

        Parameters
        ----------
        new : DataFrame or dict of columns, optional
            The rows to predict; by default the fitted ones.

        Returns
        -------
        DataFrame
            The columns `background`, `peak 0`, `peak 1` and so on.

        Examples
        --------
        >>> import numpy as np
        >>> x = np.linspace(0, 10, 200)
        >>> y = 1 + 3 * gl.profile(x, 4, 1) + np.random.default_rng(0).normal(0, 0.01, 200)
        >>> fit = gl.fit_peaks("y ~ peaks(x, centers=[4.2])", {"x": x, "y": y})
        >>> fit.components({"x": [4]}).round(1).to_dict("records")
        [{'background': 1.0, 'peak 0': 2.8}]
        """
        names = ["background", *(f"peak {i}" for i in range(self._predictor.peak_set.count))]
        return on_rows(self._model, new, self._predictor.components, names)

    @computation()
    def predict_terms(self, new: Any = None) -> pd.DataFrame:
        """Each term's centred share of the prediction. For each peak by itself, see `components`.

        Parameters
        ----------
        new : DataFrame or dict of columns, optional
            The rows to predict; by default the fitted ones.

        Returns
        -------
        DataFrame
            A column for each `peaks()` term, and then for each term of the background.

        Examples
        --------
        >>> import numpy as np
        >>> x = np.linspace(0, 10, 200)
        >>> y = 1 + 3 * gl.profile(x, 4, 1) + np.random.default_rng(0).normal(0, 0.01, 200)
        >>> fit = gl.fit_peaks("y ~ peaks(x, centers=[4.2])", {"x": x, "y": y})
        >>> fit.predict_terms().columns.tolist()
        ['peaks(x, centers=[4.2])']
        """
        model, predictor = self._model, self._predictor
        labels = [*predictor.labels, *(term.label for term in predictor.background.spec.terms)]
        return on_rows(model, new, predictor.contributions, labels)

    @computation()
    def summary(self) -> Summary:
        """The table of peaks, the background's coefficients, and the fit's statistics.

        Returns
        -------
        Summary

        Examples
        --------
        >>> import numpy as np
        >>> x = np.linspace(0, 10, 200)
        >>> y = 1 + 3 * gl.profile(x, 4, 1) + np.random.default_rng(0).normal(0, 0.01, 200)
        >>> fit = gl.fit_peaks("y ~ peaks(x, centers=[4.2])", {"x": x, "y": y})
        >>> print(fit.summary())
        Peaks over...peak 0...Background:...
        """
        return summarise_peaks(self._model, self.peaks, len(self._predictor.background.names))

    @computation()
    def plot(self, *, ax: Any = None) -> "Figure":
        """Draw the data, the fit, the background with each peak on it, and the difference below.

        Parameters
        ----------
        ax : Axes or pair of Axes, optional
            Where to draw: one, or a second for the difference.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import numpy as np
        >>> x = np.linspace(0, 10, 200)
        >>> y = 1 + 3 * gl.profile(x, 4, 1) + np.random.default_rng(0).normal(0, 0.01, 200)
        >>> fit = gl.fit_peaks("y ~ peaks(x, centers=[4.2])", {"x": x, "y": y})
        >>> fit.plot().axes[1].get_ylabel()
        'residual'
        """
        from gamlite.plots.signals import plot_peaks

        predictor = self._predictor
        return plot_peaks(self._model, predictor.peak_set.groups[0].x, predictor.components, ax)


def fit_peaks(formula: str, data: Any, *, weights: Any = None, env: Scope | None = None) -> PeakFit:
    """Fit peaks or dips over a linear background, from rough centres.

    Parameters
    ----------
    formula : str
        Such as `"counts ~ peaks(angle, centers=[28.4, 28.6], shape='pseudo_voigt') + poly(angle, 2)"`.
        `peaks(x, centers, shape="gaussian", fwhm=None, shared=(), fixed=(), **shape_parameters)` takes the
        shapes of `profile`. Its values are starts, except those named in `fixed`; its peaks have one value
        of each parameter named in `shared`. All other terms make up the background.
    data : DataFrame or dict of columns
        The rows, which must fit in memory.
    weights : str or array, optional
        A column's name, or a weight for each row: 1 / variance, up to a constant.
    env : dict, optional
        The constants and functions that the formula names. By default, the caller's variables.

    Returns
    -------
    PeakFit

    Raises
    ------
    DataError
        If the fit does not converge, or its parameters cannot be told apart. It names them.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.linspace(0, 10, 200)
    >>> y = 1 + 3 * gl.profile(x, 4, 1) + np.random.default_rng(0).normal(0, 0.01, 200)
    >>> fit = gl.fit_peaks("y ~ peaks(x, centers=[4.2])", {"x": x, "y": y})
    >>> fit.params.round(1).to_dict()
    {'Intercept': 1.0, 'area[0]': 3.0, 'center[0]': 4.0, 'fwhm[0]': 1.0}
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
        recipe, remarks = request.recipe(fit_peaks), tuple(_remarks(predictor.peak_set, given))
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
    peak_set, is_moving = find_peaks(signal, given)
    found = project(signal, peak_set)
    slopes = peak_set.slopes(signal.x, found.profiles, found.areas)
    jacobian = np.vstack([signal.background, found.profiles * signal.root_weights, slopes * signal.root_weights])
    errors = covariance_root(upper_triangle(jacobian), _RANK_TOLERANCE)
    is_lost = (errors.has_no_effect | errors.is_collinear)[len(signal.background) :]
    if not errors.has_full_rank:
        raise DataError(_failure("These parameters cannot be told apart", is_lost, peak_set, given))
    if is_moving.any():
        is_moving = np.append(np.zeros(peak_set.count, bool), is_moving)
        raise DataError(_failure("The fit did not converge, as these had not settled", is_moving, peak_set, given))
    basis, triangle = signal.factors
    coefficients = solve_triangular(triangle, basis @ (signal.y - found.areas @ found.profiles * signal.root_weights))
    fitted = SolvedPredictor(replace(background, coefficients=coefficients))
    return PeakPredictor(fitted, peak_set, labels, found.areas, found.profiles.mean(axis=1), errors.root), found.squares


def _failure(complaint: str, is_named: Array, peak_set: PeakSet, given: PeakSet) -> str:
    owners = [*([peak] for peak in range(peak_set.count)), *peak_set.owners()]
    involved = sorted({peak for i in np.flatnonzero(is_named) for peak in owners[i]})
    moves = (
        f"peak {i} went from {given.row(0)[i]:.8g} to {peak_set.row(0)[i]:.8g} with fwhm {peak_set.row(1)[i]:.3g}"
        for i in involved
    )
    return (
        f"{complaint}: {listing(np.array(peak_set.names())[is_named], 12)} ({listing(moves, 4)}). The data may have no "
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


def _remarks(peak_set: PeakSet, given: PeakSet) -> list[str]:
    remarks = []
    for slot, kind, name, value in zip(
        peak_set.slots, peak_set.kinds(), peak_set.names()[peak_set.count :], peak_set.free(), strict=True
    ):
        parameter = SHAPES[peak_set.groups[slot.group].shape].parameters.get(kind)
        if parameter is not None and value in parameter.searched:
            remarks.append(f"{name} is at the end of its range, {value:g}. A simpler shape may fit as well.")
    shifts = np.abs(peak_set.row(0) - given.row(0)) / peak_set.row(1)
    return remarks + [
        f"Peak {i} lies {shifts[i]:.1f} widths from the centre given." for i in np.flatnonzero(strays(peak_set, given))
    ]
