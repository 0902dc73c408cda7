"""`cross_validate`: the held-out error of several formulas, on the same rows and folds."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gamlite.data.source import snapshot_of
from gamlite.data.table import Table
from gamlite.errors import DataError, FormulaError, check_choice, without_idle
from gamlite.families.base import Family
from gamlite.fits.base import Fit
from gamlite.fitting.parts import given_parts
from gamlite.fitting.refit import refitted
from gamlite.fitting.request import Request, read_request
from gamlite.formula.scope import Scope, caller_scope
from gamlite.formula.syntax import Node
from gamlite.paths.folds import ONE_OUTCOME, pooled_error, read_folds, within_one_se
from gamlite.paths.help import with_shared_help
from gamlite.progress import progress
from gamlite.regression import gam
from gamlite.results.baseline import added_deviance
from gamlite.results.model import Model
from gamlite.runtime import computation, muted, warn
from gamlite.settings import check_memory
from gamlite.spellings import explains_arguments

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Comparison(pd.DataFrame):
    """What `cross_validate` gives: a DataFrame with a row for each formula, and `df`, `cv_error` and `cv_se`.

    Attributes
    ----------
    fits : dict
        Each formula's fit to all the rows.

    Examples
    --------
    >>> errors = gl.cross_validate(["wage ~ age", "wage ~ ns(age, 4)"], gl.load_dataset("Wage"))
    >>> len(errors.fits["wage ~ age"].params)
    2
    """

    _metadata = ["fits"]  # noqa: RUF012
    fits: dict[str, Fit]

    def best(self, by: str = "cv") -> Fit:
        """The fit that a rule chooses.

        Parameters
        ----------
        by : {"cv", "cv_1se"}
            "cv" takes the least error, and "cv_1se" the fewest df within one standard error of that.

        Returns
        -------
        Fit
            The chosen formula's fit to all the rows.

        Examples
        --------
        >>> errors = gl.cross_validate(["wage ~ age", "wage ~ ns(age, 4)"], gl.load_dataset("Wage"))
        >>> errors.best().formula
        'wage ~ ns(age, 4)'
        """
        return self.fits[self.best_index(by)]

    def best_index(self, by: str = "cv") -> str:
        """The formula that a rule chooses.

        Parameters
        ----------
        by : {"cv", "cv_1se"}
            "cv" takes the least error, and "cv_1se" the fewest df within one standard error of that.

        Returns
        -------
        str
            The formula, as it was given.

        Examples
        --------
        >>> errors = gl.cross_validate(["wage ~ age", "wage ~ ns(age, 4)"], gl.load_dataset("Wage"))
        >>> errors.best_index()
        'wage ~ ns(age, 4)'
        """
        check_choice("by", by, ("cv", "cv_1se"))
        return self["cv_error"].idxmin() if by == "cv" else self["df"][within_one_se(self)].idxmin()

    def plot(self, *, ax: Any = None) -> "Figure":
        """Draw the error of each formula with its standard error, and mark the two choices.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw. By default, a new figure.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> errors = gl.cross_validate(["wage ~ age", "wage ~ ns(age, 4)"], gl.load_dataset("Wage"))
        >>> len(errors.plot().axes)
        1
        """
        from gamlite.plots.paths import plot_comparison

        chosen = {rule: self.best_index(rule) for rule in ("cv", "cv_1se")}
        return plot_comparison(self, chosen, self.best().family, ax)


@explains_arguments
@with_shared_help
def cross_validate(
    formulas: str | Iterable[str],
    data: Any,
    *,
    cv: Any = 10,
    seed: int = 0,
    weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    env: Scope | None = None,
    **fit_arguments: Any,
) -> Comparison:
    """Compare formulas by their mean held-out deviance, on the rows that are complete for all of them.

    Knots, breaks and levels are learned once. Coefficients and smoothness are estimated again in each fold.

    Parameters
    ----------
    formulas : str or iterable of str
        Formulas with the same response, as `gam` takes them.
    data : DataFrame, dict, polars or Arrow table, or Parquet or Dask source
        The rows. The columns in use must fit in memory.
    cv : int, array-like or scikit-learn splitter, default 10
        A number of folds, a fold label for each row, or a splitter.
    seed : int, default 0
        Draws the folds, when `cv` is a number.
    <weights and env>
    **fit_arguments
        Passed to `gam`, such as `family="binomial"`.

    Returns
    -------
    Comparison
        A DataFrame of `df`, `cv_error` and `cv_se` by formula, which also has `best` and `plot`.

    Examples
    --------
    >>> errors = gl.cross_validate(["wage ~ age", "wage ~ ns(age, 4)"], gl.load_dataset("Wage"))
    >>> errors["df"].round().tolist()
    [2.0, 5.0]
    """
    scope, texts = caller_scope(env), [formulas] if isinstance(formulas, str) else list(formulas)
    if cv is None:
        raise ValueError("cross_validate needs folds: give cv a number of them, their labels, or a splitter.")
    with computation():
        fits = _common_fits(
            texts, partial(read_request, data=data, weights=weights, subset=subset, offset=offset), scope, fit_arguments
        )
        models = [fit._model for fit in fits.values()]
        source, response = models[0].source, models[0].response
        if len(set(map(_strata_of, models))) > 1:
            raise FormulaError("These formulas have different strata, so their partial likelihoods do not compare.")
        folds = read_folds(cv, seed, data, source, response)
        check_memory(2 * source.summary.n * len(source.summary.types), "Cross-validation of these rows", "Use a sample")
        # Deviances compare only at one theta. The largest is that of the model that leaves least unexplained.
        family = max((model.family for model in models), key=lambda family: tuple(family.shape.values()))
        family = family.with_smooth_loss(False)
        table, deviances, totals = source.sample(source.summary.n), np.zeros((folds.count, len(models))), []
        for fold in progress(range(folds.count), "cross_validate", unit="fold"):
            training, test = (table[rows] for rows in folds.split(fold, folds.cells(0, table.n)))
            deviances[fold] = [_held_out(model, training, test, family) for model in models]
            totals.append(response.observe(test).full_weights().sum())
        error, se = pooled_error(deviances, np.array(totals))
    columns = {
        # A partial likelihood has no intercept.
        "df": [model.predictor.used_df - int(family.has_follow_up) for model in models],
        "cv_error": error,
        "cv_se": se,
    }
    comparison = Comparison(columns, pd.Index(list(fits), name="formula"))
    comparison.fits = fits
    return comparison


def _strata_of(model: Model) -> tuple[Node, ...]:
    follow_up = model.response.follow_up
    return follow_up.strata.inputs if follow_up and follow_up.strata else ()


def _common_fits(
    texts: list[str], read: Callable[..., Request], scope: Scope, arguments: dict[str, Any]
) -> dict[str, Fit]:
    if not texts:
        raise FormulaError("cross_validate needs at least one formula.")
    formulas, names = [], list[str]()
    parts = given_parts(dispersion=arguments.get("dispersion"), zero=arguments.get("zero"))
    for text in texts:
        request = read(text, scope=scope, parts=parts)
        formulas.append(request.formula)
        names += request.source.summary.types
        if texts.count(text) > 1:
            raise FormulaError(f"{text!r} is given twice. Give each formula once.")
        if request.formula.response != formulas[0].response:
            raise FormulaError(f"{texts[0]!r} and {text!r} have different responses, so their errors do not compare.")
    source = read(texts[0], scope=scope, others=names).source
    # Written out, a dot still stands for the data's columns.
    written = [f"{formula.response.text} ~ {formula.right_side()}" for formula in formulas]
    fits = [without_idle(gam, text, source, env=scope, **arguments) for text in written]
    for name, value in arguments.items():
        if name in ("criterion", "select") and all(fit._model.recipe.arguments[name] != value for fit in fits):
            raise FormulaError(f"{name}={value!r} has no effect, as no formula estimates a smooth's smoothness.")
    return dict(zip(texts, fits, strict=True))


def _held_out(model: Model, training: Table, test: Table, family: Family) -> float:
    """The test rows' deviance, when the model's frozen terms are fitted to the training rows."""
    observed, text = model.response.observe(training), model.recipe.formula.text
    weights = observed.full_weights()
    mean = float(weights @ observed.y / weights.sum())
    is_constant = not mean if family.has_follow_up else np.ptp(observed.y[weights > 0]) == 0
    if is_constant and not family.is_least_squares:
        raise DataError(f"{ONE_OUTCOME}.")
    response = replace(model.response, n=int(np.count_nonzero(weights)), mean=mean, total_weight=float(weights.sum()))
    within = replace(model, source=snapshot_of(training, model.source.summary.types), response=response)
    fitted = refitted(within, model.additive("cross_validate()").spec.terms)
    # A level that the training rows lack is predicted as its aliased coefficient of zero says.
    with muted():
        if family.has_follow_up:
            deviance = added_deviance(fitted, training, test)
        else:
            y, prior = response.observe(test)
            deviance = float(family.working(y, fitted.predictor.eta(test), prior).deviance.sum())
    if fitted.solution is not None and not fitted.solution.converged:
        warn(f"{text!r} did not converge in some folds, so its error may be too large.")
    if np.isnan(deviance):
        warn(f"{text!r} predicts means outside the {family.name} family's range in some folds: its error is infinite.")
    return np.inf if np.isnan(deviance) else deviance
