"""`nls`: non-linear least squares from a formula."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.columns import read_column
from gamlite.data.table import Table
from gamlite.errors import DataError, FormulaError, listing, suggestion
from gamlite.families import as_family
from gamlite.fits.base import Fit
from gamlite.fits.inference import WithCriteria, WithErrors
from gamlite.fitting.request import Request, read_request
from gamlite.formula.algebra import Formula, read_response, updated
from gamlite.formula.derivatives import Differentiator, value_or_nan
from gamlite.formula.evaluate import evaluate, numbers
from gamlite.formula.scope import Scope, caller_scope
from gamlite.formula.syntax import Call, Constant, Name, Node, Reader, names_in, walk
from gamlite.inference.summary import Summary
from gamlite.results.model import Model
from gamlite.runtime import computation
from gamlite.settings import check_memory
from gamlite.signals.common import CurvePredictor, check_enough_rows, root_weights, rows_in_memory
from gamlite.signals.least_squares import (
    Bounds,
    CovarianceRoot,
    Iterate,
    LeastSquares,
    covariance_root,
    minimise,
    upper_triangle,
)
from gamlite.signals.summaries import summarise_curve
from gamlite.state import Record, State

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The tolerance on the Jacobian's rank, where it comes from the chain rule and where from differences.
_EXACT_RANK, _DIFFERENCED_RANK = 1e-11, 1e-7


@dataclass(frozen=True, eq=False)
class FormulaPredictor(CurvePredictor):
    """`root` is R with RR' the covariance. `steps` are those of any differences in the Jacobian."""

    kind = "predictor.formula"
    curve: Node
    estimates: dict[str, float]
    root: Array
    steps: dict[str, float]

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(name for name in names_in(self.curve) if name not in self.estimates)

    @property
    def names(self) -> list[str]:
        return list(self.estimates)

    @property
    def coefficients(self) -> Array:
        return np.array(list(self.estimates.values()))

    @property
    def edf(self) -> dict[str, float]:
        return dict.fromkeys(self.estimates, 1.0)

    @property
    def parameters(self) -> dict[str, float]:
        return self.estimates

    def covariance(self) -> Array:
        return self.root @ self.root.T

    def matrix(self, table: Table) -> Array:
        values = {**table.columns, **dict(zip(self.names, self.coefficients, strict=True))}
        return Differentiator(values, self.names, self.steps).jacobian(self.curve, table.n).T

    def eta(self, table: Table) -> Array:
        return _curve_values(self.curve, self.estimates, table)

    def prediction_root(self, table: Table) -> Array:
        return (self.matrix(table) @ self.root).T

    def state(self) -> State:
        return {"curve": self.curve, "estimates": self.estimates, "root": self.root, "steps": self.steps}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        estimates = saved.mapping("estimates", float)
        return cls(
            saved.take("curve", Node),
            estimates,
            saved.array("root", len(estimates), None),
            saved.mapping("steps", float),
        )


def _curve_values(curve: Node, parameters: Mapping[str, float], table: Table) -> Array:
    """A finite value for each row, or an error that names a row without one."""

    def filled(node: Node) -> Node:
        if isinstance(node, Call):
            keywords = tuple((key, filled(arg)) for key, arg in node.keywords)
            return replace(node, args=tuple(map(filled, node.args)), keywords=keywords)
        is_parameter = isinstance(node, Name) and node.name in parameters
        return Constant(np.float64(parameters[names_in(node)[0]]), node.text) if is_parameter else node

    node = filled(curve)
    return numbers(node if names_in(node) else Constant(value_or_nan(node, {}), node.text), table)


class _Residuals(LeastSquares):
    most_evaluations = 2000

    def __init__(self, curve: Node, names: list[str], table: Table, y: Array) -> None:
        self._curve, self._names, self._table, self._y, self._roots = curve, names, table, y, root_weights(table)
        self.df, self.magnitude = table.n - len(names), float(np.linalg.norm(y * self._roots))
        self.steps: dict[str, float] = {}

    def _values(self, theta: Array) -> dict[str, Any]:
        return {**self._table.columns, **dict(zip(self._names, theta, strict=True))}

    def residuals(self, theta: Array) -> Array:
        return (value_or_nan(self._curve, self._values(theta)) - self._y) * self._roots

    def triangle(self, theta: Array) -> Array:
        differentiator = Differentiator(self._values(theta), self._names, self.steps, tuned=True)
        slopes = differentiator.jacobian(self._curve, self._table.n) * self._roots
        # A parameter without a finite slope stays where it is, and is reported as having no effect.
        slopes[~np.isfinite(slopes).all(axis=1)] = 0
        return upper_triangle(np.vstack([self.residuals(theta), slopes]))

    @property
    def rank_tolerance(self) -> float:
        return _EXACT_RANK if set(self.steps) <= set(self._names) else _DIFFERENCED_RANK


@dataclass(frozen=True, eq=False, repr=False)
class NonlinearFit(WithErrors, WithCriteria):
    """The result of `nls`. Its `model_matrix` is the Jacobian, and its bands come from the delta method.

    Examples
    --------
    >>> decay = {"t": [0, 1, 2, 3, 4, 5], "y": [8.1, 4.8, 3.0, 1.7, 1.1, 0.7]}
    >>> fit = gl.nls("y ~ a * exp(-t / tau)", decay, start={"a": 5, "tau": 1})
    >>> fit.bse.round(2).to_dict()
    {'a': 0.06, 'tau': 0.03}
    """

    kind = "fit.nonlinear"
    _explanation = "Its curve is no sum of terms. For robust errors, use cov_params(kind=)."

    def update(
        self,
        formula: str,
        data: Any = None,
        *,
        weights: Any = None,
        env: Scope | None = None,
        start: Mapping[str, Any] | None = None,
        bounds: Mapping[str, Any] | None = None,
    ) -> Fit:
        """Fit again with a changed formula or other rows. The parameters that remain keep their starts and bounds.

        Parameters
        ----------
        formula : str
            A dot stands for that side of this fit's formula.
        data : DataFrame or dict of columns, optional
            By default the fit's own rows, which hold only the columns that it used.
        weights : str or array, optional
            Weights for new `data`.
        env : dict, optional
            Further constants and functions.
        start, bounds : dict, optional
            As in `nls`, for new parameters or to replace earlier values.

        Returns
        -------
        NonlinearFit

        Examples
        --------
        >>> decay = {"t": [0, 1, 2, 3, 4, 5], "y": [8.1, 4.8, 3.0, 1.7, 1.1, 0.7]}
        >>> fit = gl.nls("y ~ a * exp(-t / tau)", decay, start={"a": 5, "tau": 1})
        >>> fit.update(". ~ . + floor", start={"floor": 0}).params.index.tolist()
        ['a', 'tau', 'floor']
        """
        recipe = self._model.recipe
        used = names_in(_parse(updated(recipe.formula, formula)).terms[0][0])
        arguments = {
            key: {name: value for name, value in recipe.arguments[key].items() if name in used} | dict(new)
            for key, new in (("start", {} if start is None else _read_start(start)), ("bounds", bounds or {}))
        }
        scope = {**caller_scope(env), **recipe.env} if env is None else env
        fit = Fit(replace(self._model, recipe=replace(recipe, arguments=arguments)))
        return fit.update(formula, data, weights=weights, env=scope)

    @computation()
    def summary(self) -> Summary:
        """The parameters, each to the precision of its standard error, and the fit's statistics.

        Returns
        -------
        Summary

        Examples
        --------
        >>> decay = {"t": [0, 1, 2, 3, 4, 5], "y": [8.1, 4.8, 3.0, 1.7, 1.1, 0.7]}
        >>> fit = gl.nls("y ~ a * exp(-t / tau)", decay, start={"a": 5, "tau": 1})
        >>> print(fit.summary())
        Non-linear least squares...Parameters:...tau...
        """
        return summarise_curve(self._model)

    @computation()
    def plot(self, x: str | None = None, *, level: float = 0.95, ax: Any = None) -> "Figure":
        """Draw the data, the curve with its confidence band, and the residuals below.

        Parameters
        ----------
        x : str, optional
            The column along the axis. A formula of several numeric columns is shown at the fitted rows, and by
            default against its fitted values.
        level : float, default 0.95
            The band's coverage.
        ax : Axes or pair of Axes, optional
            Where to draw: one, or a second for the residuals.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> decay = {"t": [0, 1, 2, 3, 4, 5], "y": [8.1, 4.8, 3.0, 1.7, 1.1, 0.7]}
        >>> fit = gl.nls("y ~ a * exp(-t / tau)", decay, start={"a": 5, "tau": 1})
        >>> fit.plot().axes[1].get_xlabel()
        't'
        """
        from gamlite.plots.signals import plot_curve

        return plot_curve(self._model, x, level, ax)


def nls(
    formula: str,
    data: Any,
    *,
    start: Mapping[str, Any],
    weights: Any = None,
    env: Scope | None = None,
    bounds: Mapping[str, Any] | None = None,
) -> NonlinearFit:
    """Fit a curve by non-linear least squares.

    Parameters
    ----------
    formula : str
        Its right side is plain arithmetic on columns and parameters, such as `"y ~ a * exp(-x / tau)"`.
        It may call `profile` and your own functions.
    data : DataFrame or dict of columns
        The rows, which must fit in memory.
    start : dict
        Each parameter's starting value, in the order of the results.
    weights : str or array, optional
        A column's name, or a weight for each row: 1 / variance, up to a constant.
    env : dict, optional
        The constants and functions that the formula names. By default, the caller's variables.
    bounds : dict, optional
        `{name: (lower, upper)}` for any of the parameters, with None for no bound.

    Returns
    -------
    NonlinearFit

    Raises
    ------
    DataError
        If the fit does not converge, or its parameters cannot be told apart. It names them.

    Examples
    --------
    >>> decay = {"t": [0, 1, 2, 3, 4, 5], "y": [8.1, 4.8, 3.0, 1.7, 1.1, 0.7]}
    >>> fit = gl.nls("y ~ a * exp(-t / tau)", decay, start={"a": 5, "tau": 1})
    >>> fit.params.round(2).to_dict()
    {'a': 8.08, 'tau': 1.98}
    """
    scope, starts = caller_scope(env), _read_start(start)
    limits = _read_bounds({} if bounds is None else bounds, starts)
    with computation() as notes:
        request = _read_request(formula, data, weights, scope, starts)
        table, family = rows_in_memory(request, nls, "gam(), or lm() on a basis"), as_family("gaussian")
        response, names = request.response(family), list(starts)
        check_enough_rows(table.n, len(names))
        check_memory(6 * table.n * len(names), f"The Jacobian of {table.n:,} rows", "Use fewer rows")
        freezer = replace(request.learner().freezer, parameters={k: np.float64(v) for k, v in starts.items()})
        curve = freezer.freeze(request.formula.terms[0][0])
        # Faults that no other start would mend come first.
        evaluate(curve, {**table.columns, **freezer.parameters})
        try:
            _curve_values(curve, starts, table)
        except DataError as error:
            raise DataError(f"At the start, {_described(starts)}: {error} Other starting values may help.") from None

        problem = _Residuals(curve, names, table, response.observe(table).y)
        low, high = np.array([limits.get(name, (-np.inf, np.inf)) for name in names]).T
        point, root = _solve(problem, starts, (low, high))
        estimates = dict(zip(names, point.theta.tolist(), strict=True))
        # A start of zero may have hidden that one of the caller's functions looks across rows.
        freezer = replace(freezer, parameters=dict(zip(names, point.theta, strict=True)))
        freezer.check_row_by_row(curve)
        remarks = tuple(
            f"{name} is at its bound, {value:g}, where its standard error and p-value do not have their usual meaning."
            for name, value in estimates.items()
            if value in limits.get(name, ())
        )
        model = Model(
            "Non-linear least squares",
            request.recipe(nls, start=starts, bounds=limits),
            request.source,
            response,
            family,
            FormulaPredictor(curve, estimates, root, problem.steps),
            float(np.square(problem.residuals(point.theta)).sum()),
            notes=tuple(notes),
            remarks=remarks,
        )
        return NonlinearFit(model)


def _solve(problem: _Residuals, starts: dict[str, float], bounds: Bounds) -> tuple[Iterate, Array]:
    """Steps are measured first by their effect on the fit; and if that fails, by the sizes of the starts."""
    start = np.array(list(starts.values()))
    failures: list[tuple[Iterate, CovarianceRoot]] = []
    if problem.norm(start) == np.inf:
        raise DataError(f"At the start, {_described(starts)}, the residuals overflow. Try other starting values.")
    for scales in (None, np.where(start == 0, 1, np.abs(start)) / 2):
        point = minimise(problem, start, bounds, scales)
        found = covariance_root(point.triangle[:, 1:], problem.rank_tolerance)
        is_beaten = any(other.norm < point.norm * (1 - 1e-6) - point.rounding for other, _ in failures)
        if point.converged and found.has_full_rank and not is_beaten:
            return point, found.root
        failures.append((point, found))

    point, found = min(failures, key=lambda failure: failure[0].norm)
    names, reached = np.array(list(starts)), _described(dict(zip(starts, point.theta, strict=True)))
    if found.has_no_effect.any():
        raise DataError(
            f"The curve does not change with {listing(names[found.has_no_effect], 20)} at {reached}, so nls cannot "
            "estimate that. Start nearer the data, or take it out of the formula."
        )
    if found.is_collinear.any():
        raise DataError(
            f"The parameters {listing(names[found.is_collinear], 20)} cannot be told apart at {reached}: a change in one "
            "can be undone by the others. Replace one with a constant, or try other starting values."
        )
    raise DataError(
        f"nls did not converge: {listing(names[point.is_moving], 20)} had not settled at {reached}. Try other starting "
        "values, or give bounds= to a parameter that runs away or reaches the edge of the formula's domain."
    )


def _described(values: Mapping[str, float]) -> str:
    return listing((f"{name} = {value:.6g}" for name, value in values.items()), 12)


def _parse(text: str) -> Formula:
    """The right side is one term, so that `update` can put it in place of a dot."""
    if not isinstance(text, str):
        raise FormulaError(f"The formula must be text, such as 'y ~ a * exp(-k * x)', not {type(text).__name__}.")
    reader = Reader(text)
    response, curve = read_response(reader), reader.expression()
    reader.expect("")
    return Formula(text, response, intercept=True, terms=((curve,),), offsets=(), removed=())


def _read_request(text: str, data: Any, weights: Any, scope: Scope, starts: dict[str, float]) -> Request:
    formula = _parse(text)
    curve = formula.terms[0][0]
    for name in starts:
        if name in names_in(formula.response):
            raise FormulaError(f"The parameter {name!r} is in the response. Move it to the right side.")
        if name not in names_in(curve):
            raise FormulaError(
                f"start has {name!r}, which the formula does not use.{suggestion(name, names_in(curve))}"
            )
    if any(isinstance(node, Call) and node.name == "offset" for node in walk(curve)):
        raise FormulaError("The right side of nls is plain arithmetic: add an offset without offset().")
    try:
        # As one linear term in which the parameters are constants, it names the same columns.
        linear = f"{formula.response.text} ~ I({curve.text})"
        request = read_request(linear, data, weights, ChainMap(starts, dict(scope)))
    except (FormulaError, DataError) as error:
        if str(error).startswith("The data has no column"):
            raise type(error)(f"{error} If it is a parameter, give it a value in start=.") from None
        raise
    if both := [name for name in starts if name in request.source.summary.types]:
        raise FormulaError(f"{both[0]!r} is both a parameter and a column of the data. Rename the parameter.")
    return replace(request, formula=formula, env={k: v for k, v in request.env.items() if k not in starts})


def _as_number(what: str, value: Any) -> float:
    """Dates and durations count days, as in the data."""
    if isinstance(value, float):
        return float(value)
    if np.ndim(value) == 0 and value is not None and not isinstance(value, str | Mapping):
        values, _, type_ = read_column(what, pd.Series([value[()] if isinstance(value, np.ndarray) else value]))
        if type_.kind != "text":
            return float(np.asarray(values)[0])
    raise FormulaError(f"{what} must be one number, not {value!r}.")


def _read_start(start: Any) -> dict[str, float]:
    if not (isinstance(start, Mapping | pd.Series) and len(start)):
        raise FormulaError("start must give each parameter a starting value, as in start={'a': 1, 'k': 0.1}.")
    starts = {str(name): _as_number(f"The start of {name}", value) for name, value in start.items()}
    for name, value in starts.items():
        if not np.isfinite(value):
            raise FormulaError(f"The start of {name} must be finite, not {value}.")
    return starts


def _read_bounds(bounds: Any, starts: dict[str, float]) -> dict[str, tuple[float, float]]:
    if not isinstance(bounds, Mapping) or any(np.shape(pair) != (2,) for pair in bounds.values()):
        raise FormulaError("bounds must give pairs by name, as in bounds={'k': (0, None)}.")
    limits = {}
    for name, pair in bounds.items():
        if name not in starts:
            raise FormulaError(f"bounds has {name!r}, which is not a parameter in start.{suggestion(name, starts)}")
        low, high = (
            side * np.inf if end is None else _as_number(f"A bound of {name}", end)
            for side, end in zip((-1, 1), pair, strict=True)
        )
        if not low < high:
            raise FormulaError(f"The lower bound of {name} must be below its upper one. To fix it, write a constant.")
        if not low <= starts[name] <= high:
            raise FormulaError(f"The start of {name}, {starts[name]:g}, is outside its bounds, {low:g} to {high:g}.")
        limits[name] = low, high
    return limits
