"""`fit_peaks`: overlapping peaks over a linear background."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gamlite.errors import DataError, FormulaError, listing
from gamlite.fits.inference import WithCriteria, WithErrors
from gamlite.fitting.request import Request, read_request
from gamlite.formula.algebra import term_label
from gamlite.formula.evaluate import numbers
from gamlite.formula.scope import Scope, caller_scope
from gamlite.formula.syntax import Call, Constant, Node
from gamlite.formula.variable import Variable
from gamlite.inference.predictions import on_rows
from gamlite.inference.summary import Summary
from gamlite.results.model import Model
from gamlite.runtime import computation
from gamlite.settings import check_memory
from gamlite.signals.background import Background, learn_background
from gamlite.signals.background_growth import fit_growing
from gamlite.signals.common import check_enough_rows, rows_in_memory
from gamlite.signals.curve_fitting import Observations, read_family
from gamlite.signals.parameters import read_bounds
from gamlite.signals.peak_checks import check_success, peak_remarks, warn_of_doubtful
from gamlite.signals.peak_constraints import Ties, given_bounds, read_ties
from gamlite.signals.peak_fitting import FittedPeaks, PeakFitter
from gamlite.signals.peak_predictor import PeakPredictor
from gamlite.signals.peak_set import PeakSet, peaks
from gamlite.signals.summaries import summarise_peaks
from gamlite.spellings import explains_arguments

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
            A Voigt also has `fwhm_gaussian` and `fwhm_lorentzian`.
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
        return summarise_peaks(self._model, self.peaks, self._predictor.background)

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


@explains_arguments
def fit_peaks(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    env: Scope | None = None,
    ties: Mapping[str, str | float] | None = None,
    bounds: Mapping[str, Any] | None = None,
    family: str = "gaussian",
) -> PeakFit:
    """Fit peaks or dips over a background, from rough centres or from their number.

    Parameters
    ----------
    formula : str
        Such as `"counts ~ peaks(angle, centers=[28.4, 28.6], shape='pseudo_voigt') + poly(angle, 2)"`.
        `peaks(x, centers, shape="gaussian", fwhm=None, shared=(), fixed=(), **shape_parameters)` takes the
        shapes of `profile`. Its values are starts, except those named in `fixed`; its peaks have one value
        of each parameter named in `shared`. A whole number in place of the centres, as in `peaks(x, 3)`, finds
        that many. All other terms make up the background, in which `s(x)` is a smooth.
    data : DataFrame or dict of columns
        The rows, which must fit in memory.
    weights : str or array, optional
        A column's name, or a weight for each row: 1 / variance, up to a constant.
    subset : str or array_like, optional
        As in `lm`.
    offset : str or array_like, optional
        As in `lm`: a known part of the background.
    env : dict, optional
        The constants and functions that the formula names. By default, the caller's variables.
    ties : dict, optional
        Parameters that follow from others, as in `{"center[1]": "center[0] + 0.07", "area[1]": "area[0] / 2"}`.
        They are left out of `params`, and `peaks` gives them with their errors.
    bounds : dict, optional
        `(lower, upper)` for all peaks or for one, as in `{"area": (0, None), "fwhm[0]": (0.1, 0.3)}`.
        An area without bounds keeps the sign that it starts with.
    family : str, default "gaussian"
        With "poisson" the response is a count, and is fitted by maximum likelihood.

    Returns
    -------
    PeakFit

    Raises
    ------
    DataError
        If the fit does not converge, or its parameters cannot be told apart. It names them.

    Notes
    -----
    One peak at 12 is `centers=[12]`, and a centre that is a date is text, such as `'2024-03-01'`. `fwhm` and the
    shape's parameters take one start, or one for each peak. `params` has the background's coefficients, and then
    `area[0]`, `center[0]` and so on. The background may not hold random effects, shape constraints or `lo()`.

    The areas and the background are solved for at each step, by variable projection. The summary notes a peak that ends
    more than two widths from its given centre, and a shape's parameter at the end of its range. A peak whose height is
    within sqrt(2 log n) standard errors of zero gets a warning.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.linspace(0, 10, 200)
    >>> y = 1 + 3 * gl.profile(x, 4, 1) + np.random.default_rng(0).normal(0, 0.01, 200)
    >>> fit = gl.fit_peaks("y ~ peaks(x, centers=[4.2])", {"x": x, "y": y})
    >>> fit.params.round(1).to_dict()
    {'Intercept': 1.0, 'area[0]': 3.0, 'center[0]': 4.0, 'fwhm[0]': 1.0}
    """
    scope, distribution = caller_scope(env), read_family(family)
    rules, limits = read_ties(ties), read_bounds(bounds, "area")
    with computation() as notes:
        request = read_request(formula, data, weights, scope, subset=subset, offset=offset)
        source = rows_in_memory(request, fit_peaks, "lm() with rbf(), which has fixed centres and widths")
        calls, given = _read_peaks(request)
        tied = Ties.read(rules, given, request.learner().freezer, scope)
        response, table = request.response(distribution), source.table
        linear = replace(request.formula, terms=tuple(term for term in request.formula.terms if term[0] not in calls))
        spec, unknowns = learn_background(request, linear), int(tied.is_free.sum())
        size = spec.layout.size + unknowns
        check_enough_rows(table.n, size)
        check_memory(4 * table.n * size, f"The Jacobian of {table.n:,} rows", "Fit part of the range at a time")
        axis = given.groups[0].x
        x = numbers(axis, table)
        if (count := len(np.unique(x))) < max(unknowns, 3):
            raise DataError(f"{axis.text} has too few distinct values, {count}, to tell the peaks' parameters apart.")

        observed = Observations.of(*response.observe(table), distribution)
        fitter = PeakFitter(x, observed, given, tied, given_bounds(limits, given, tied))
        first = Background.fitted(spec, source, response.label, observed.y, observed.first_weights)
        fitted = fit_growing(fitter.fit, first, observed, request.learner())
        check_success(fitted, fitter.limits)
        predictor, deviance = _predictor(fitted, tuple(call.text for call in calls)), fitted.estimate.deviance
        df = table.n - predictor.used_df
        warn_of_doubtful(predictor, table.n, 1.0 if observed.are_counts else deviance / df if df else np.nan)
        options = {"ties": rules, "bounds": limits, "family": family if observed.are_counts else None}
        options = {key: value for key, value in options.items() if value}
        recipe = replace(request, env=tied.env | request.env).recipe(fit_peaks, **options)
        model = Model(
            title=f"Peaks over a {'smooth' if any(term.smooths for term in spec.terms) else 'linear'} background",
            recipe=recipe,
            source=source,
            response=response,
            family=observed.family,
            predictor=predictor,
            deviance=deviance,
            notes=tuple(notes),
            remarks=(*peak_remarks(fitted, fitter), *(f"Tied: {key} = {rule}." for key, rule in rules.items())),
        )
        return PeakFit(model)


def _read_peaks(request: Request) -> tuple[list[Call], PeakSet]:
    calls = []
    for term in request.formula.terms:
        own = [node for node in term if isinstance(node, Call) and node.name == "peaks"]
        if own and len(term) > 1:
            raise FormulaError(f"{term_label(term)}: peaks() cannot be in an interaction. Fit each group by itself.")
        calls += own
    if not calls:
        raise FormulaError("fit_peaks() needs a term such as peaks(x, centers=[3, 5]). For a linear model use lm().")
    groups = tuple(request.learner().freezer.apply(_with_listed_centre(call), peaks) for call in calls)
    if len(axes := {group.x.text: None for group in groups}) > 1:
        raise FormulaError(f"All peaks() terms must lie along one variable, but these have {listing(axes)}.")
    return calls, PeakSet(groups)


def _with_listed_centre(call: Call) -> Call:
    """Written with a decimal point, as in peaks(x, 12.0), a whole number is a centre and not a count."""

    def listed(node: Node) -> Node:
        is_decimal = isinstance(node, Constant) and isinstance(node.value, float) and "." in node.text
        return Call("c", (node,), (), node.text) if is_decimal else node

    args = tuple(listed(arg) if place == 1 else arg for place, arg in enumerate(call.args))
    keywords = tuple((key, listed(arg) if key == "centers" else arg) for key, arg in call.keywords)
    return replace(call, args=args, keywords=keywords)


def _predictor(fitted: FittedPeaks, labels: tuple[str, ...]) -> PeakPredictor:
    estimate, ties = fitted.estimate, fitted.curve.ties
    whole, peak_set, profiles = fitted.curve.at(estimate.theta)
    of_peaks, of_background = np.split(estimate.errors.root, [len(estimate.theta)])
    tie_slopes = ties.jacobian(whole) if ties.rules else None
    return PeakPredictor(
        background=fitted.background.predictor(estimate.coefficients, of_background),
        peak_set=peak_set,
        labels=labels,
        areas=whole[: peak_set.count],
        means=profiles.mean(axis=1),
        root=np.vstack([of_background, of_peaks if tie_slopes is None else tie_slopes @ of_peaks]),
        free=None if tie_slopes is None else np.flatnonzero(ties.is_free),
        tie_slopes=tie_slopes,
    )
