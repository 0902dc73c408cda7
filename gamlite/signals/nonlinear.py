"""`nls`: non-linear least squares from a formula."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.errors import (
    DataError,
    check_choice,
    check_level,
    listing,
)
from gamlite.fits.base import Fit
from gamlite.fits.inference import WithCriteria, WithErrors
from gamlite.formula.algebra import updated
from gamlite.formula.scope import Scope, caller_scope
from gamlite.formula.syntax import names_in
from gamlite.inference.summary import Summary
from gamlite.results.model import Model
from gamlite.runtime import computation
from gamlite.settings import check_memory
from gamlite.signals.background import Background, learn_background
from gamlite.signals.background_growth import fit_growing
from gamlite.signals.common import check_enough_rows, rows_in_memory
from gamlite.signals.curve_fitting import (
    Estimate,
    Observations,
    Projected,
    fit_curve,
    fit_over,
    read_family,
)
from gamlite.signals.curve_profiles import curve_profile_ends
from gamlite.signals.curve_request import (
    check_whole_columns,
    default_starts,
    first_parameters,
    frozen_curve,
    parse_curve,
    read_curve_request,
)
from gamlite.signals.formula_predictor import FormulaCurve, FormulaPredictor
from gamlite.signals.parameters import (
    Parameters,
    bound_remarks,
    read_bounds,
    read_fixed,
    read_start,
)
from gamlite.signals.summaries import summarise_curve
from gamlite.spellings import explains_arguments

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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

    @property
    def _predictor(self) -> FormulaPredictor:
        assert isinstance(self._model.predictor, FormulaPredictor)
        return self._model.predictor

    @computation()
    def conf_int(self, *, level: float = 0.95, method: str = "wald") -> pd.DataFrame:
        """Confidence intervals for the parameters.

        Parameters
        ----------
        level : float, default 0.95
            The coverage.
        method : str, default "wald"
            "wald" is the estimate plus and minus a multiple of its standard error. "profile" is R's `confint`: it
            holds each parameter in turn and fits the others again, and so follows the curvature of the model.

        Returns
        -------
        DataFrame
            The columns `lower` and `upper`. A profile interval stops at a parameter's bound, and is infinite on a
            side where the data set no limit.

        Examples
        --------
        >>> decay = {"t": [0, 1, 2, 3, 4, 5], "y": [8.1, 4.8, 3.0, 1.7, 1.1, 0.7]}
        >>> fit = gl.nls("y ~ a * exp(-t / tau)", decay, start={"a": 5, "tau": 1})
        >>> fit.conf_int(method="profile").loc["tau"].round(1).tolist()
        [1.9, 2.1]
        """
        check_level(level)
        check_choice("method", method, ("wald", "profile"))
        if method == "wald":
            return WithErrors.conf_int(self, level=level)
        ends = curve_profile_ends(self._model, self._predictor, level)
        return pd.DataFrame(ends, self._model.coefficient_index, ["lower", "upper"])

    def update(
        self,
        formula: str,
        data: Any = None,
        *,
        weights: Any = None,
        subset: Any = None,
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
        subset : str or array, optional
            The rows of new `data` to fit; by default, by this fit's condition.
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
        used = names_in(parse_curve(updated(recipe.formula, formula)).terms[0][0])

        def is_used(key: str) -> bool:
            return key in used or key.partition("[")[0] in used

        arguments = dict(recipe.arguments)
        for key, new in (("start", read_start(start)), ("bounds", bounds or {})):
            arguments[key] = {name: value for name, value in arguments[key].items() if is_used(name)} | dict(new)
        if "fixed" in arguments:
            arguments["fixed"] = tuple(filter(is_used, arguments["fixed"]))
        scope = {**caller_scope(env), **recipe.env} if env is None else env
        fit = Fit(replace(self._model, recipe=replace(recipe, arguments=arguments)))
        return fit.update(formula, data, weights=weights, subset=subset, env=scope)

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
        return summarise_curve(self._model, self._predictor.background)

    @computation()
    def plot(self, x: str | None = None, *, level: float = 0.95, ax: Any = None) -> "Figure":
        """Draw the data, the curve with its confidence band, and the residuals below. Each group has its own curve.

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

        groups = names_in(*(entry.args[1] for entry, _ in self._predictor.groupings))
        return plot_curve(self._model, x, level, ax, groups, self._predictor.whole_columns)


@explains_arguments
def nls(
    formula: str,
    data: Any,
    *,
    start: Mapping[str, Any] | None = None,
    weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    env: Scope | None = None,
    bounds: Mapping[str, Any] | None = None,
    fixed: Iterable[str] | None = None,
    background: str | None = None,
    family: str = "gaussian",
    whole_columns: bool = False,
) -> NonlinearFit:
    """Fit a curve by non-linear least squares.

    Parameters
    ----------
    formula : str
        Its right side is plain arithmetic on columns and parameters, such as `"y ~ a * exp(-x / tau)"`.
        It may call `profile`, the functions in the notes, and your own. `a[g]` has a parameter for each level of `g`.
    data : DataFrame or dict of columns
        The rows, which must fit in memory.
    start : dict, optional
        Each parameter's starting value, in the order of the results. A list makes a vector, with the entries
        `a[0]`, `a[1]` and so on. One number may start all of `a[g]`. A self-starting model needs none.
        Otherwise, as in R, each name that is no column or constant then starts at 1, with a warning.
    weights : str or array, optional
        A column's name, or a weight for each row: 1 / variance, up to a constant.
    subset : str or array_like, optional
        As in `lm`.
    offset : str or array_like, optional
        As in `lm`. It is added to the right side of the formula.
    env : dict, optional
        The constants and functions that the formula names. By default, the caller's variables.
    bounds : dict, optional
        `{name: (lower, upper)}` for any of the parameters, with None for no bound.
    fixed : list of str, optional
        Parameters or entries, such as `"a[0]"`, that are held at their starts and left out of `params`.
    background : str, optional
        Linear terms to add, such as `"~ bs(x, df=8)"`, with an intercept as in `lm`. They need no starts.
    family : str, default "gaussian"
        With "poisson" the formula is the expected count, and is fitted by maximum likelihood.
    whole_columns : bool, default False
        Whether your functions get whole columns, in the order given, at the fit and at each prediction.
        They may then look across rows, as a convolution or a differential equation does.

    Returns
    -------
    NonlinearFit

    Raises
    ------
    DataError
        If the fit does not converge, or its parameters cannot be told apart. It names them.

    Notes
    -----
    `spline(x, knots, values)` is the natural cubic spline through those points, and is straight beyond them. The
    knots are increasing constants. `values` may be a vector parameter, and `x` may depend on parameters.

    `total(x)` is the sum over the innermost lists. Arithmetic and functions act on each number of a list, or of a
    list of lists, and a column of plain numbers is the same throughout its row. Both have exact derivatives.

    These are R's self-starting models:

    - `SSlogis(x, Asym, xmid, scal)` is `Asym / (1 + exp((xmid - x) / scal))`.
    - `SSfpl(x, A, B, xmid, scal)` is `A + (B - A) / (1 + exp((xmid - x) / scal))`.
    - `SSmicmen(x, Vm, K)` is `Vm * x / (K + x)`.
    - `SSasymp(x, Asym, R0, lrc)` is `Asym + (R0 - Asym) * exp(-exp(lrc) * x)`.
    - `SSasympOff(x, Asym, lrc, c0)` is `Asym * (1 - exp(-exp(lrc) * (x - c0)))`, and `SSasympOrig` has no `c0`.
    - `SSbiexp(x, A1, lrc1, A2, lrc2)` is `A1 * exp(-exp(lrc1) * x) + A2 * exp(-exp(lrc2) * x)`, the faster first.
    - `SSfol(Dose, x, lKe, lKa, lCl)` is `Dose * Ke * Ka * (exp(-Ke * x) - exp(-Ka * x)) / (Cl * (Ka - Ke))`, where
      `Ke` is `exp(lKe)`, and so on.
    - `SSgompertz(x, Asym, b2, b3)` is `Asym * exp(-b2 * b3^x)`.
    - `SSweibull(x, Asym, Drop, lrc, pwr)` is `Asym - Drop * exp(-exp(lrc) * x^pwr)`.

    Arithmetic, the common functions, `spline` and `total` are differentiated exactly, and your own functions by
    differences. If those are as rough as a solver's tolerance, the fit counts as converged within a tenth of a standard
    error. A profile interval stops at a bound, and is infinite on a side where the data set no limit.

    Examples
    --------
    >>> decay = {"t": [0, 1, 2, 3, 4, 5], "y": [8.1, 4.8, 3.0, 1.7, 1.1, 0.7]}
    >>> fit = gl.nls("y ~ a * exp(-t / tau)", decay, start={"a": 5, "tau": 1})
    >>> fit.params.round(2).to_dict()
    {'a': 8.08, 'tau': 1.98}

    A curve from its sums over lists:

    >>> cells = {"r": [[1], [2, 3], [1, 3], [1, 2, 3]], "energy": [4.0, -1.0, 4.0, 3.0]}
    >>> fit = gl.nls("energy ~ total(spline(r, c(1, 2, 3), v))", cells, start={"v": [0, 0, 0]}, fixed=["v[2]"])
    >>> fit.params.round(2).to_dict()
    {'v[0]': 4.0, 'v[1]': -1.0}
    """
    scope, distribution = caller_scope(env), read_family(family)
    starts, limits, held = read_start(start), read_bounds(bounds, "k"), read_fixed(fixed)
    check_choice("whole_columns", whole_columns, (False, True))
    with computation() as notes:
        starts = default_starts(formula, data, scope) if start is None else starts
        request, linear = read_curve_request(formula, background, data, weights, subset, offset, scope, starts)
        source, response = rows_in_memory(request, nls, "gam(), or lm() on a basis"), request.response(distribution)
        table, written = source.table, request.formula.terms[0][0]
        observed = Observations.of(*response.observe(table), distribution)
        freezer = replace(request.learner().freezer, whole_columns=whole_columns)
        first = first_parameters(written, starts, limits, freezer, table, observed).holding(held)
        spec = None if linear is None else learn_background(request, linear)
        size = len(first.free) + (spec.layout.size if spec else 0)
        check_enough_rows(table.n, size)
        check_memory(6 * table.n * size, f"The Jacobian of {table.n:,} rows", "Use fewer rows")
        node = frozen_curve(written, first, freezer, table)
        if whole_columns:
            check_whole_columns(node, source.summary.incomplete + source.summary.weightless)

        curve, box = FormulaCurve(node, first, table), first.bounds(limits, node)
        if Projected(curve, observed).norm(first.theta) == np.inf:
            raise DataError(f"At the start, {first}, the residuals overflow. Try other starting values.")
        if spec is None:
            found, terms = fit_curve(curve, observed, first.theta, box), None
        else:
            terms = Background.fitted(spec, source, response.label, observed.y, observed.first_weights)
            over = partial(fit_over, curve, observed, first.theta, box)
            found, _, terms = fit_growing(over, terms, observed, request.learner())
        estimates, root = first.at(found.theta), found.errors.root
        if not found.succeeded:
            raise DataError(_failure(found, estimates))
        # A start of zero may have hidden that one of the caller's functions looks across rows.
        replace(freezer, parameters=estimates.marked).check_row_by_row(node)

        predictor = FormulaPredictor(
            curve=node,
            estimates=estimates,
            root=root,
            steps=curve.steps,
            background=None if terms is None else terms.predictor(found.coefficients, root[len(found.theta) :]),
            whole_columns=whole_columns,
        )
        options: dict[str, Any] = {"fixed": held, "background": background, "whole_columns": whole_columns}
        given = {key: value for key, value in options.items() if value}
        if observed.are_counts:
            given["family"] = family
        model = Model(
            title="Non-linear Poisson regression" if observed.are_counts else "Non-linear least squares",
            recipe=request.recipe(nls, start=starts, bounds=limits, **given),
            source=source,
            response=response,
            family=observed.family,
            predictor=predictor,
            deviance=found.deviance,
            notes=tuple(notes),
            remarks=(*bound_remarks(estimates.labels, found.theta, box), *_remarks(predictor)),
        )
        return NonlinearFit(model)


def _failure(found: Estimate, reached: Parameters) -> str:
    def named(flags: Array) -> str:
        own = [label for label, flag in zip(reached.labels, flags, strict=False) if flag]
        if flags[len(reached.free) :].any():
            own.append("the background")
        return listing(own, 20)

    if found.errors.has_no_effect.any():
        return (
            f"The curve does not change with {named(found.errors.has_no_effect)} at {reached}, so nls cannot "
            "estimate that. Start nearer the data, name it in fixed=, or take it out of the formula."
        )
    if found.errors.is_collinear.any():
        return (
            f"The parameters {named(found.errors.is_collinear)} cannot be told apart at {reached}: a change in one "
            "can be undone by the others. Name one in fixed=, or try other starting values."
        )
    return (
        f"nls did not converge: {named(found.is_moving)} had not settled at {reached}. Try other starting "
        "values, or give bounds= to a parameter that runs away or reaches the edge of the formula's domain."
    )


def _remarks(predictor: FormulaPredictor) -> list[str]:
    """What the entries of each group stand for, and what was held."""
    remarks, own = [], predictor.estimates
    for entry, levels in predictor.groupings:
        pairs = (f"[{i}] is {level!r}" for i, level in enumerate(levels))
        remarks.append(f"In {entry.text}, {listing(pairs, 30)}.")
    held = [f"{entry.label} = {entry.of(own.marked):.6g}" for entry in own.entries if entry.label in own.fixed]
    return [*dict.fromkeys(remarks), *([f"Fixed: {listing(held, 30)}."] if held else [])]
