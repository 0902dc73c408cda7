"""`Fit`, the result of every fitting function, and `anova` between fits."""

import os
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from gamlite.arrays import Array
from gamlite.errors import DataError, check_level, without_idle
from gamlite.families.base import Family
from gamlite.formula.algebra import tidied, updated
from gamlite.formula.scope import Scope, caller_scope
from gamlite.results import anova as tables
from gamlite.results import curves, diagnostics, predictions
from gamlite.results.model import Model
from gamlite.results.predictor import TermPredictor
from gamlite.results.robust import made_robust, robust_covariance, robust_kind
from gamlite.results.summary import Summary, summarise
from gamlite.runtime import computation

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model: immutable and picklable.

    Per-row results are indexed like the rows used. Predictions are indexed like `new`, with NaN where an
    input is missing. The names are statsmodels', and the values are R's.
    """

    _model: Model

    def __repr__(self) -> str:
        model = self._model
        return f"<Fit by {model.recipe.function.__name__}: {self.formula}; {model.family}, {model.n:,} rows>"

    @property
    def formula(self) -> str:
        """The formula, as text."""
        return self._model.recipe.formula.text

    @property
    def family(self) -> Family:
        """Has `name` and `link`, and `theta` or `power` where they apply."""
        return self._model.family

    @property
    def nobs(self) -> int:
        """The rows used: complete, and of positive weight."""
        return self._model.n

    @property
    def df_resid(self) -> float:
        """The residual degrees of freedom: the rows, less what the fit used."""
        return self._model.df_resid

    @property
    def deviance(self) -> float:
        """For a Gaussian fit, the weighted residual sum of squares."""
        return self._model.deviance

    @property
    def converged(self) -> bool:
        """Whether the iterations met their tolerance."""
        return self._model.converged

    @property
    @computation()
    def null_deviance(self) -> float:
        """The deviance of the intercept and offsets alone."""
        return self._model.null_deviance

    @property
    @computation()
    def dispersion(self) -> float:
        """The residual variance of a Gaussian fit; 1 for binomial, Poisson and negative binomial ones."""
        return self._model.dispersion

    @property
    @computation()
    def llf(self) -> float:
        """The log-likelihood; NaN for quasi families."""
        return self._model.log_likelihood

    @property
    @computation()
    def aic(self) -> float:
        """Akaike's criterion. As in mgcv, it allows for smoothness that was estimated."""
        return self._model.information(2)

    @property
    @computation()
    def bic(self) -> float:
        """As `aic`, with each degree of freedom costing log n."""
        return self._model.information(np.log(self.nobs))

    @property
    @computation()
    def rsquared(self) -> float:
        """The share of the null deviance that the fit explains."""
        return self._model.rsquared

    @property
    @computation()
    def rsquared_adj(self) -> float:
        """As `lm`'s; with smooths or another family as mgcv's, from the response residuals."""
        return self._model.rsquared_adj

    @property
    @computation()
    def loocv(self) -> float:
        """The leave-one-out mean squared error, or mean deviance, from the leverages."""
        return self._model.loocv

    def _by_coefficient(self, values: Array) -> pd.Series:
        return pd.Series(values, self._model.coefficient_index, copy=True)

    def _errors(self) -> Array:
        return np.sqrt(self._model.dispersion * self._model.predictor.variances())

    @property
    def params(self) -> pd.Series:
        """The coefficients. An aliased one is NaN, and under separation some are infinite."""
        return self._by_coefficient(self._model.predictor.coefficients + self._model.predictor.limits)

    @property
    @computation()
    def bse(self) -> pd.Series:
        """The coefficients' standard errors."""
        return self._by_coefficient(self._errors())

    @property
    @computation()
    def tvalues(self) -> pd.Series:
        """Each coefficient over its standard error."""
        return self._by_coefficient(self._model.predictor.coefficients / self._errors())

    @property
    @computation()
    def pvalues(self) -> pd.Series:
        """Two-sided: from t where the dispersion is estimated, and else from the normal."""
        return self._by_coefficient(predictions.two_sided(self._model, self.tvalues.to_numpy()))

    @computation()
    def robust(self, kind: str = "HC3") -> "Fit":
        """The same fit, with standard errors, tests and intervals that hold whatever each row's variance is.

        Args:
            kind: "HC0" is White's sandwich. "HC1", "HC2" and "HC3" correct it for small samples.
        """
        return replace(self, _model=made_robust(self._model, kind))

    @computation()
    def cov_params(self, kind: str | None = None) -> pd.DataFrame:
        """The coefficients' covariance: for smooths the Bayesian one, as in mgcv. `kind` is as in `robust`."""
        model = self._model
        covariance = model.dispersion * model.predictor.covariance() if kind is None else robust_covariance(model, kind)
        return pd.DataFrame(covariance, *[model.coefficient_index] * 2)

    @computation()
    def conf_int(self, *, level: float = 0.95) -> pd.DataFrame:
        """Wald intervals for the coefficients: `lower` and `upper`."""
        check_level(level)
        reach = -special.stdtrit(self._model.coefficient_df, (1 - level) / 2) * self.bse
        return pd.DataFrame({"lower": self.params - reach, "upper": self.params + reach})

    @property
    def edf(self) -> pd.Series:
        """The effective degrees of freedom of each term, with the intercept."""
        return pd.Series(self._model.predictor.edf, dtype=float)

    @property
    def lam(self) -> pd.Series:
        """Each smoothing parameter, in the units of `s(x, lam=)`."""
        solution = self._model.solution
        return pd.Series(solution.lam_by_label if solution else {}, dtype=float)

    @property
    def fittedvalues(self) -> pd.Series:
        """The mean of each fitted row."""
        return self.predict()

    @property
    def resid(self) -> pd.Series:
        """The response less its fitted mean."""
        return self.residuals("response")

    @computation()
    def residuals(self, kind: str = "deviance") -> pd.Series:
        """Residuals of the kind "deviance", "pearson", "response" or "working"."""
        return predictions.residuals(self._model, kind)

    @property
    @computation()
    def hatvalues(self) -> pd.Series:
        """Each row's leverage: the diagonal of the hat or smoother matrix."""
        model = self._model
        return predictions.on_rows(model, None, lambda table: predictions.leverages_of(model, table))

    @computation()
    def model_matrix(self, new: Any = None) -> pd.DataFrame:
        """The dense model matrix, of the fitted rows or of `new`."""
        return predictions.model_matrix(self._model, new)

    @computation()
    def predict(self, new: Any = None, *, scale: str = "response") -> pd.Series:
        """The mean for each row of `new`; or with `scale="link"` the linear predictor."""
        return predictions.predict(self._model, new, scale)

    @computation()
    def predict_terms(self, new: Any = None) -> pd.DataFrame:
        """Each term's centred share of the linear predictor."""
        return predictions.predict_terms(self._model, new)

    @computation()
    def predict_interval(
        self,
        new: Any = None,
        *,
        kind: str = "confidence",
        level: float = 0.95,
        scale: str = "response",
        weights: Any = None,
    ) -> pd.DataFrame:
        """Columns `fit, se, lower, upper`, where `se` is that of the fitted mean.

        Args:
            new: The rows to predict; by default the fitted ones.
            kind: "confidence" bounds the mean: on the link scale, then mapped back. "prediction" bounds a
                new response, by quantiles of the family's distribution.
            level: The coverage.
            scale: "response" or "link".
            weights: The new rows' weights or trials, for a prediction interval: one for each, or one for all.
        """
        return predictions.predict_interval(self._model, new, kind, level, scale, weights)

    @computation()
    def partial(
        self,
        term: str,
        at: Any = None,
        *,
        derivative: int = 0,
        simultaneous: bool = False,
        level: float = 0.95,
        scale: str = "link",
    ) -> pd.DataFrame:
        """A variable's effect, or one term's curve: `fit, se, lower, upper`, indexed by its variable.

        The variable is set in every fitted row, and the linear predictor is averaged over them.
        `se` is mgcv's. For a nearly straight or constrained smooth, the bounds also allow for curvature that
        was smoothed away.

        Args:
            term: A variable's name, or a term's label. On the link scale a label gives that term's own share.
            at: The variable's values, or a table for several variables; by default a grid over the data.
            derivative: 1 or 2 for the curve's slope or curvature, in the variable named, or else the term's first.
            simultaneous: Whether the band covers the whole curve at once, and not each point by itself.
            level: The coverage.
            scale: "link" is centred. "response" maps it back, without offsets or random effects.
        """
        return curves.partial(self._model, term, at, derivative, simultaneous, level, scale)

    @computation()
    def difference(
        self,
        term: str,
        first: Hashable,
        second: Hashable,
        at: Any = None,
        *,
        simultaneous: bool = False,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The curve of level `first` less that of `second`, for a term such as `s(x, by=g)`, on the link scale.

        All that differs between the levels is included, averaged over the fitted rows.
        The other arguments are those of `partial`.
        """
        return curves.difference(self._model, term, first, second, at, simultaneous, level)

    @computation()
    def summary(self) -> Summary:
        """Prints like R's, renders in notebooks, and holds the tables `coefficients` and `smooths`."""
        return summarise(self._model)

    @computation()
    def anova(self, *others: "Fit", kind: str = "sequential") -> pd.DataFrame:
        """Add the terms in order; drop each in turn (`kind="drop"`); or compare with other, nested fits."""
        if others and kind != "sequential":
            raise ValueError("kind is for the terms of one fit, and has no effect between fits.")
        return anova(self, *others) if others else tables.by_term(_for_anova(self), kind)

    @computation()
    def concurvity(self) -> pd.DataFrame:
        """How much of each smooth the other terms could stand in for, from 0 to 1.

        The columns are mgcv's: the `worst` case, the `observed` curve, and an `estimate` over the basis.
        """
        return diagnostics.concurvity(self._model)

    def update(self, formula: str, data: Any = None, *, weights: Any = None, env: Scope | None = None) -> "Fit":
        """Fit again, where a dot stands for that side of this formula: `fit.update(". ~ . + z", data)`.

        Without `data` the fit's own rows are used, and these hold only the columns that it used.
        """
        recipe = self._model.recipe
        if data is None and weights is not None:
            raise DataError("New weights need the data too: pass both.")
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
        fit = without_idle(recipe.function, text, data, weights=weights, env=scope, **recipe.arguments)
        return self._with_like_errors(fit) if isinstance(fit, Fit) else fit

    @computation()
    def save(self, path: str | os.PathLike[str], *, rows: bool = False) -> None:
        """Write the fit as JSON and arrays, for `gl.load`. A failed save leaves an earlier file as it was.

        Args:
            path: The file, by convention ending in ".gamlite".
            rows: Whether to include the fitted rows, which residuals, diagnostics and refits need.
                A `loess` of several predictors cannot be saved without them.
        """
        from gamlite.saving.files import save

        save(self, path, rows)

    def _with_like_errors(self, other: "Fit") -> "Fit":
        return other.robust(kind) if (kind := robust_kind(self._model)) else other

    @computation()
    def plot(
        self,
        terms: str | list[str] | None = None,
        *,
        scale: str = "link",
        residuals: bool = False,
        level: float = 0.95,
        simultaneous: bool = False,
        ax: Any = None,
    ) -> "Figure":
        """A panel for each variable or combination of them, as `partial` gives it.

        Args:
            terms: The labels or variables to show; by default all terms.
            scale: "link" shows centred effects; "response" the mean.
            residuals: Whether to add partial residuals.
            level: The bands' coverage.
            simultaneous: Whether each band covers its whole curve at once.
            ax: Matplotlib axes to draw on, one for each panel.
        """
        from gamlite.plots.terms import Style, plot_terms

        return plot_terms(self._model, terms, Style(scale, residuals, level, simultaneous), ax)

    @computation()
    def check(self) -> "Figure":
        """A QQ plot, the residuals and the response against the fit, and whether each basis is large enough."""
        from gamlite.plots.check import plot_checks

        return plot_checks(self._model)


@computation()
def anova(*fits: Fit) -> pd.DataFrame:
    """Compare nested fits to the same rows, each with the one before; or, given one fit, add its terms in order.

    The columns are `df_resid, deviance, df, delta_deviance, statistic, pvalue`. The test is F where the
    dispersion is estimated, and else chi-squared.
    """
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise TypeError("anova takes fits, as in gl.anova(small, large). For a list, write gl.anova(*fits).")
    return fits[0].anova() if len(fits) == 1 else tables.compare([_for_anova(fit) for fit in fits])


def _for_anova(fit: Fit) -> Model:
    if kind := robust_kind(fit._model):
        raise ValueError(
            f"anova compares deviances, so robust({kind!r}) would have no effect on it. "
            "Pass the plain fit, or read the robust tests in summary()."
        )
    return fit._model
