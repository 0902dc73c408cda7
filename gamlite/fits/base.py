"""`Fit`: what the result of every fitting function has."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

import pandas as pd

from gamlite.errors import DataError, check_choice, without_idle
from gamlite.families.base import Family
from gamlite.fitting.rows import EarlierOffset
from gamlite.formula.algebra import tidied, updated
from gamlite.formula.scope import Scope, caller_scope
from gamlite.inference import predictions
from gamlite.inference.residuals import residuals
from gamlite.inference.rowless import without_rows
from gamlite.inference.summary import Summary, summarise
from gamlite.results.model import Model
from gamlite.results.predictor import TermPredictor
from gamlite.results.rowless import restore_model
from gamlite.runtime import computation, muted
from gamlite.saving.files import write_fit
from gamlite.spellings import attribute_hint, explains_methods
from gamlite.state import Record, Saved, State

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@explains_methods
@dataclass(frozen=True, eq=False, repr=False)
class Fit(Saved):
    """A fitted model: immutable and picklable.

    Per-row results are indexed like the rows used. Predictions are indexed like `new`, with NaN where an
    input is missing. The names are statsmodels', and the values are R's.

    Examples
    --------
    >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
    >>> isinstance(fit, gl.Fit), fit.nobs
    (True, 3000)
    """

    _model: Model
    # Why this kind lacks what others have.
    _explanation: ClassVar[str] = ""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        explains_methods(cls)

    def _lacking(self, name: str) -> NoReturn:
        if name.startswith("_") or not any(name in vars(kind) for kind in _subclasses(Fit)):
            message = f"{type(self).__name__!r} object has no attribute {name!r}{attribute_hint(name)}"
            raise AttributeError(message, name=name, obj=self)
        raise AttributeError(f"{self._model.meaningless(name)} {self._explanation}".strip())

    if not TYPE_CHECKING:
        # Hidden from type checkers, which would else accept any name.
        __getattr__ = _lacking

    def __repr__(self) -> str:
        model = self._model
        return f"<Fit by {model.recipe.function.__name__}: {self.formula}; {model.family}, {model.n:,} rows>"

    @property
    def formula(self) -> str:
        """The formula, as text.

        Returns
        -------
        str

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> fit.formula
        'wage ~ age + jobclass'
        """
        return self._model.recipe.formula.text

    @property
    def family(self) -> Family:
        """Has `name` and `link`, and `theta`, `power`, `precision`, `df` or `scale` where they apply.

        Returns
        -------
        Family

        Examples
        --------
        >>> fit = gl.glm("I(wage > 150) ~ age + jobclass", gl.load_dataset("Wage"), family="binomial")
        >>> fit.family.name, fit.family.link
        ('binomial', 'logit')
        """
        return self._model.family

    @property
    def nobs(self) -> int:
        """The rows used: complete, and of positive weight.

        Returns
        -------
        int

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> fit.nobs
        3000
        """
        return self._model.n

    @property
    def df_resid(self) -> float:
        """The residual degrees of freedom: the rows, less what the fit used.

        Returns
        -------
        float

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> round(fit.df_resid)
        2997
        """
        return self._model.df_resid

    @property
    def deviance(self) -> float:
        """For a Gaussian fit, the weighted residual sum of squares.

        Returns
        -------
        float

        Examples
        --------
        >>> fit = gl.glm("I(wage > 150) ~ age + jobclass", gl.load_dataset("Wage"), family="binomial")
        >>> round(fit.deviance)
        2053
        """
        return self._model.deviance

    @property
    def converged(self) -> bool:
        """Whether the iterations met their tolerance.

        Returns
        -------
        bool

        Notes
        -----
        It is False after complete separation, and if the optimum lies at the edge of the link's range.

        Examples
        --------
        >>> fit = gl.glm("I(wage > 150) ~ age + jobclass", gl.load_dataset("Wage"), family="binomial")
        >>> print(fit.converged)
        True
        """
        return self._model.converged

    @property
    @computation()
    def null_deviance(self) -> float:
        """The deviance of the intercept and offsets alone.

        Returns
        -------
        float

        Notes
        -----
        With smooths the null model always has an intercept, as in mgcv.

        Examples
        --------
        >>> fit = gl.glm("I(wage > 150) ~ age + jobclass", gl.load_dataset("Wage"), family="binomial")
        >>> round(fit.null_deviance)
        2133
        """
        return self._model.null_deviance

    @property
    @computation()
    def dispersion(self) -> float:
        """The residual variance of a Gaussian fit; 1 for binomial, Poisson and negative binomial ones.

        Returns
        -------
        float

        Notes
        -----
        In the other families it is Pearson's estimate. With `dispersion=` or `zero=` it is 1, a mere multiplier of the
        covariance. Each row's own dispersion is then `predict(part="dispersion")`.

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> round(fit.dispersion)
        1613
        """
        return self._model.dispersion

    @property
    @computation()
    def llf(self) -> float:
        """The log-likelihood; NaN for quasi families.

        Returns
        -------
        float

        Notes
        -----
        With smooths it is `glm`'s likelihood at the fitted means. A Tweedie fit's is taken at its best dispersion.

        Examples
        --------
        >>> fit = gl.glm("I(wage > 150) ~ age + jobclass", gl.load_dataset("Wage"), family="binomial")
        >>> round(fit.llf)
        -1027
        """
        return self._model.log_likelihood

    @property
    @computation()
    def rsquared(self) -> float:
        """The share of the null deviance that the fit explains.

        Returns
        -------
        float

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> print(round(fit.rsquared, 4))
        0.0744
        """
        return self._model.rsquared

    @property
    @computation()
    def rsquared_adj(self) -> float:
        """As `lm`'s; with smooths or another family as mgcv's, from the response residuals.

        Returns
        -------
        float

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> print(round(fit.rsquared_adj, 4))
        0.0737
        """
        return self._model.rsquared_adj

    @property
    def edf(self) -> pd.Series:
        """The effective degrees of freedom of each term, with the intercept.

        Returns
        -------
        Series
            By the term's label.

        Examples
        --------
        >>> fit = gl.gam("wage ~ s(age, k=6) + year", gl.load_dataset("Wage"))
        >>> fit.edf.round(1).to_dict()
        {'Intercept': 1.0, 's(age, k=6)': 4.5, 'year': 1.0}
        """
        return pd.Series(self._model.predictor.edf, dtype=float)

    @property
    def fittedvalues(self) -> pd.Series:
        """The mean of each fitted row.

        Returns
        -------
        Series
            Indexed like the rows used.

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> fit.fittedvalues.head(3).round(1).tolist()
        [88.2, 108.0, 105.6]
        """
        return self.predict()

    @property
    def resid(self) -> pd.Series:
        """The response less its fitted mean.

        Returns
        -------
        Series
            Indexed like the rows used.

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> fit.resid.head(3).round(1).tolist()
        [-13.2, -37.5, 25.3]
        """
        return self.residuals("response")

    @computation()
    def residuals(self, kind: str = "deviance") -> pd.Series:
        """Each fitted row's residual.

        Parameters
        ----------
        kind : {"deviance", "pearson", "response", "working"}, default "deviance"
            As in R. The first two allow for the weights and the family's variance, and the last is on the link
            scale.

        Returns
        -------
        Series
            Indexed like the rows used.

        Examples
        --------
        >>> fit = gl.glm("I(wage > 150) ~ age + jobclass", gl.load_dataset("Wage"), family="binomial")
        >>> fit.residuals("pearson").head(3).round(2).tolist()
        [-0.21, -0.35, -0.28]
        """
        return residuals(self._model, kind)

    @computation()
    def predict(self, new: Any = None, *, scale: str = "response") -> pd.Series:
        """The mean for each row.

        Parameters
        ----------
        new : table, optional
            The rows to use, with the formula's predictors; by default the fitted ones.
        scale : {"response", "link"}, default "response"
            The mean, or the linear predictor.

        Returns
        -------
        Series
            Indexed like `new`, with NaN where an input is missing. For a Dask frame it is a lazy Dask Series.

        Examples
        --------
        >>> fit = gl.glm("I(wage > 150) ~ age + jobclass", gl.load_dataset("Wage"), family="binomial")
        >>> fit.predict({"age": [30, 50], "jobclass": ["1. Industrial"] * 2}).round(3).tolist()
        [0.054, 0.083]
        """
        return predictions.predict(self._model, new, scale)

    @computation()
    def summary(self) -> Summary:
        """Prints like R's, renders in notebooks, and holds the tables `coefficients` and `smooths`.

        Returns
        -------
        Summary

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> fit.summary().coefficients["estimate"].round(1).tolist()
        [76.6, 0.6, 15.9]
        """
        return summarise(self._model)

    def update(
        self, formula: str, data: Any = None, *, weights: Any = None, subset: Any = None, env: Scope | None = None
    ) -> "Fit":
        """Fit again, with a changed formula or other rows.

        Parameters
        ----------
        formula : str
            A dot stands for that side of this fit's formula.
        data : table, optional
            By default the fit's own rows, which hold only the columns that it used.
        weights : str, array or Series, optional
            Weights for new `data`; by default the column that this fit used.
        subset : str or array, optional
            The rows of new `data` to fit; by default, by this fit's condition.
        env : dict, optional
            Further constants and functions; by default, the caller's.

        Returns
        -------
        Fit
            By the same function, with the same arguments.

        Examples
        --------
        >>> wage = gl.load_dataset("Wage")
        >>> gl.lm("wage ~ age", wage).update(". ~ . + year", wage).formula
        'wage ~ age + year'
        """
        recipe = self._model.recipe
        if data is None and weights is not None:
            raise DataError("New weights need the data too: pass both.")
        if data is None and subset is not None:
            raise DataError("A new subset needs the data too: pass both.")
        subset = self._model.source.summary.subset if subset is None else subset
        if data is None:
            data, weights = self._model.source, recipe.weights or None
        elif weights is None and recipe.weights is True:
            raise DataError("This fit's weights came as an array. Pass weights= for the new data too.")
        elif weights is None and recipe.weights:
            weights = recipe.weights
        scope = {**caller_scope(env), **recipe.env} if env is None else {**recipe.env, **env}
        text = updated(recipe.formula, formula)
        if isinstance(self._model.predictor, TermPredictor):
            text = tidied(text, recipe.formula)
        arguments = dict(recipe.arguments)
        # As in R, offset= outlasts a new right side. A change that writes an offset() decides for itself.
        if (offset := arguments.pop("offset", None)) and "offset(" not in formula.replace(" ", ""):
            arguments["offset"] = EarlierOffset(offset)
        fit = without_idle(recipe.function, text, data, weights=weights, subset=subset, env=scope, **arguments)
        return self._like(fit)

    def _like(self, other: Any) -> Any:
        """The result of an update, with whatever was done to this fit after it was made."""
        return other

    @computation()
    def save(self, path: str | os.PathLike[str], *, rows: bool = False) -> None:
        """Write the fit as JSON and arrays, for `gl.load`. A failed save leaves an earlier file as it was.

        Parameters
        ----------
        path : str or path
            The file, by convention ending in ".gamlite".
        rows : bool, default False
            Whether to include the fitted rows, which residuals, diagnostics and refits need. A `loess` of
            several predictors cannot be saved without them.

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> fit.save("wage.gamlite")
        >>> gl.load("wage.gamlite").formula
        'wage ~ age + jobclass'
        """
        check_choice("rows", rows, (False, True))
        # Any warning here is one that the fit gave already.
        with muted():
            fit = self if rows else replace(self, _model=without_rows(self._model))
            write_fit(fit, fit._model, path, rows)

    @computation()
    def check(self) -> "Figure":
        """A QQ plot, the residuals and the response against the fit, the size of each basis, and the leverages.

        The three most extreme rows are named. Beyond 5,000 rows a sample is shown, without names.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> fit.check().axes[0].get_xlabel()
        'normal quantile'
        """
        from gamlite.plots.check import plot_checks

        return plot_checks(self._model)

    def state(self) -> State:
        return self._model.state()

    @classmethod
    def restore(cls, saved: Record) -> Self:
        return cls(restore_model(saved))


def _subclasses(kind: type[Fit]) -> Iterator[type[Fit]]:
    for child in kind.__subclasses__():
        yield child
        yield from _subclasses(child)
