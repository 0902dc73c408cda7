"""The groups of methods that rest on a likelihood, on coefficients, or on their covariance."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from gamlite.arrays import Array
from gamlite.errors import check_level
from gamlite.fits.base import Fit
from gamlite.inference import predictions
from gamlite.inference.anova import by_term, compare
from gamlite.inference.robust import robust_covariance, robust_kind
from gamlite.results.model import Model
from gamlite.runtime import computation


@dataclass(frozen=True, eq=False, repr=False)
class WithCriteria(Fit):
    """A fit whose degrees of freedom can be counted."""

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


@dataclass(frozen=True, eq=False, repr=False)
class WithCoefficients(Fit):
    """A fit that has coefficients."""

    def _by_coefficient(self, values: Array) -> pd.Series:
        return pd.Series(values, self._model.coefficient_index, copy=True)

    @property
    def params(self) -> pd.Series:
        """The coefficients. An aliased one is NaN, and under separation some are infinite."""
        return self._by_coefficient(self._model.predictor.coefficients + self._model.predictor.limits)

    @computation()
    def model_matrix(self, new: Any = None) -> pd.DataFrame:
        """The dense model matrix, of the fitted rows or of `new`."""
        return predictions.model_matrix(self._model, new)


@dataclass(frozen=True, eq=False, repr=False)
class WithIntervals(Fit):
    """A fit that knows the variance of its predictions."""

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

    @property
    @computation()
    def hatvalues(self) -> pd.Series:
        """Each row's leverage: the diagonal of the hat or smoother matrix."""
        model = self._model
        return predictions.on_rows(model, None, lambda table: predictions.leverages_of(model, table))

    @property
    @computation()
    def loocv(self) -> float:
        """The leave-one-out mean squared error, or mean deviance, from the leverages."""
        return self._model.loocv

    @computation()
    def anova(self, *others: "Fit", kind: str = "sequential") -> pd.DataFrame:
        """Add the terms in order; drop each in turn (`kind="drop"`); or compare with other, nested fits."""
        if others and kind != "sequential":
            raise ValueError("kind is for the terms of one fit, and has no effect between fits.")
        return anova(self, *others) if others else by_term(_for_anova(self), kind)


@dataclass(frozen=True, eq=False, repr=False)
class WithErrors(WithCoefficients, WithIntervals):
    """A fit that knows the covariance of its coefficients."""

    def _errors(self) -> Array:
        return np.sqrt(self._model.dispersion * self._model.predictor.variances())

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


@computation()
def anova(*fits: Fit) -> pd.DataFrame:
    """Compare nested fits to the same rows, each with the one before; or, given one fit, add its terms in order.

    The columns are `df_resid, deviance, df, delta_deviance, statistic, pvalue`. The test is F where the
    dispersion is estimated, and else chi-squared.
    """
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise TypeError("anova takes fits, as in gl.anova(small, large). For a list, write gl.anova(*fits).")
    models = [_for_anova(fit) for fit in fits]
    return by_term(models[0], "sequential") if len(fits) == 1 else compare(models)


def _for_anova(fit: Fit) -> Model:
    if kind := robust_kind(fit._model):
        raise ValueError(
            f"anova compares deviances, so robust({kind!r}) would have no effect on it. "
            "Pass the plain fit, or read the robust tests in summary()."
        )
    return fit._model
