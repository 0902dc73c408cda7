"""The groups of methods that rest on a likelihood, on coefficients, or on their covariance."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from gamlite.arrays import Array
from gamlite.errors import check_choice, check_level
from gamlite.fits.base import Fit
from gamlite.fits.effects import WithEffects
from gamlite.inference import new_responses, predictions
from gamlite.inference.anova import by_term
from gamlite.inference.anova_between import compare
from gamlite.inference.influence import INFLUENCE, influence_of
from gamlite.inference.profile_likelihood import profile_intervals
from gamlite.inference.residuals import leverages_of
from gamlite.inference.robust import robust_covariance
from gamlite.inference.simulation import simulate
from gamlite.runtime import computation
from gamlite.spellings import explains_arguments


@dataclass(frozen=True, eq=False, repr=False)
class WithCriteria(Fit):
    """A fit whose degrees of freedom can be counted."""

    @property
    @computation()
    def aic(self) -> float:
        """Akaike's criterion. As in mgcv, it allows for smoothness that was estimated.

        Returns
        -------
        float

        Examples
        --------
        >>> fit = gl.glm("I(wage > 150) ~ age + jobclass", gl.load_dataset("Wage"), family="binomial")
        >>> round(fit.aic)
        2059
        """
        return self._model.information(2)

    @property
    @computation()
    def bic(self) -> float:
        """As `aic`, with each degree of freedom costing log n.

        Returns
        -------
        float

        Examples
        --------
        >>> fit = gl.glm("I(wage > 150) ~ age + jobclass", gl.load_dataset("Wage"), family="binomial")
        >>> round(fit.bic)
        2077
        """
        return self._model.bic


@dataclass(frozen=True, eq=False, repr=False)
class WithCoefficients(Fit):
    """A fit that has coefficients."""

    def _by_coefficient(self, values: Array) -> pd.Series:
        return pd.Series(values[self._model.shown], self._model.coefficient_index, copy=True)

    @property
    def params(self) -> pd.Series:
        """The coefficients. An aliased one is NaN, and under separation some are infinite.

        Returns
        -------
        Series
            By the coefficient's name.

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> fit.params.round(2).to_dict()
        {'Intercept': 76.63, 'age': 0.64, 'jobclass[T.2. Information]': 15.92}
        """
        return self._by_coefficient(self._model.predictor.coefficients + self._model.predictor.limits)

    @computation()
    def model_matrix(self, new: Any = None) -> pd.DataFrame:
        """The dense model matrix, of the fitted rows or of `new`.

        Parameters
        ----------
        new : table, optional
            The rows to use, with the formula's predictors; by default the fitted ones.

        Returns
        -------
        DataFrame
            A column for each coefficient.

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> fit.model_matrix({"age": [30, 50], "jobclass": ["1. Industrial"] * 2}).to_numpy().tolist()
        [[1.0, 30.0, 0.0], [1.0, 50.0, 0.0]]
        """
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
        """Predictions with their intervals.

        Parameters
        ----------
        new : table, optional
            The rows to use, with the formula's predictors; by default the fitted ones.
        kind : {"confidence", "prediction"}, default "confidence"
            The first bounds the mean: on the link scale, then mapped back. The second bounds a new response, by
            quantiles of the family's distribution.
        level : float, default 0.95
            The coverage.
        scale : {"response", "link"}, default "response"
            The mean, or the linear predictor.
        weights : float, str or array, optional
            The new rows' weights or trials, for a prediction interval: one for each, or one for all.

        Returns
        -------
        DataFrame
            `fit, se, lower, upper`, where `se` is that of the fitted mean.

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> new = {"age": [30, 50], "jobclass": ["1. Industrial"] * 2}
        >>> fit.predict_interval(new).iloc[0].round(1).to_dict()
        {'fit': 96.0, 'se': 1.3, 'lower': 93.5, 'upper': 98.4}
        """
        return new_responses.predict_interval(self._model, new, kind, level, scale, weights)

    @computation()
    def predict_quantiles(
        self, new: Any = None, probabilities: Any = (0.025, 0.5, 0.975), *, weights: Any = None
    ) -> pd.DataFrame:
        """Centiles of the fitted distribution. Unlike a prediction interval, they take the estimates as known.

        Parameters
        ----------
        new : table, optional
            The rows to use, with the formula's predictors; by default the fitted ones.
        probabilities : sequence of float, default (0.025, 0.5, 0.975)
            Each strictly between 0 and 1.
        weights : float, str or array, optional
            The new rows' weights or trials: one for each, or one for all.

        Returns
        -------
        DataFrame
            A column for each probability.

        Notes
        -----
        A group that the fit never met gets the centiles over all groups.

        Examples
        --------
        >>> fit = gl.glm("wage ~ age", gl.load_dataset("Wage"), family="gamma", link="log")
        >>> fit.predict_quantiles({"age": [40]}, [0.1, 0.9]).iloc[0].round().to_dict()
        {0.1: 63.0, 0.9: 163.0}
        """
        return new_responses.predict_quantiles(self._model, new, probabilities, weights)

    @property
    @computation()
    def hatvalues(self) -> pd.Series:
        """Each row's leverage: the diagonal of the hat or smoother matrix.

        Returns
        -------
        Series
            Indexed like the rows used.

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> round(fit.hatvalues.sum())
        3
        """
        model = self._model
        return predictions.on_rows(model, None, lambda table: leverages_of(model, table))

    @property
    @computation()
    def loocv(self) -> float:
        """The leave-one-out mean squared error, or mean deviance, from the leverages.

        Returns
        -------
        float

        Notes
        -----
        It is exact for least squares, and otherwise takes one Newton step.

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> round(fit.loocv)
        1614
        """
        return self._model.loocv

    @computation()
    def influence(self) -> pd.DataFrame:
        """How unusual each fitted row is, and how much the fit would change without it.

        Returns
        -------
        DataFrame
            By row: `leverage`, the `standardized` and `studentized` deviance residuals, and `cooks_distance`.

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> fit.influence().max().round(3).to_dict()
        {'leverage': 0.004, 'standardized': 4.914, 'studentized': 4.933, 'cooks_distance': 0.012}
        """
        return predictions.on_rows(self._model, None, partial(influence_of, self._model), INFLUENCE)

    @computation()
    def simulate(self, n: int, *, seed: int | np.random.Generator | None = 0) -> pd.DataFrame:
        """New responses for the fitted rows, drawn from the family at the fitted means.

        lme4's terms get new effects in each, and AR(1) errors keep their correlation.

        Parameters
        ----------
        n : int
            How many responses to draw for each row.
        seed : int, Generator or None, default 0
            The same seed gives the same draws.

        Returns
        -------
        DataFrame
            A column for each draw. A binomial response is the share of successes.

        Examples
        --------
        >>> fit = gl.glm("I(wage > 150) ~ age + jobclass", gl.load_dataset("Wage"), family="binomial")
        >>> fit.simulate(5).shape
        (3000, 5)
        """
        return simulate(self._model, n, seed)

    @computation()
    def anova(self, *others: "Fit", kind: str = "sequential") -> pd.DataFrame:
        """Test the terms of this fit, or compare it with others.

        Parameters
        ----------
        *others : Fit
            Nested fits to compare this one with, as in `gl.anova`.
        kind : {"sequential", "drop", "II", "III", "wald"}, default "sequential"
            Add the terms in order, or drop each that no interaction contains. Type II tests each term after all
            but the interactions that contain it. Type III tests it after all the others, with factors coded to
            sum to zero. "wald" is Type II by Wald's test. A robust fit, or one with random effects, has Wald's
            tests for both types.

        Returns
        -------
        DataFrame
            `df_resid, df, statistic, pvalue`. Tests by deviance also have `delta_deviance`, the first two kinds
            have `deviance`, and "drop" has R's `aic`.

        Notes
        -----
        The `aic` of "drop" for a linear model lacks a constant that `fit.aic` has, as R's does. Random effects stay in
        every fit that is compared, and count as error.

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> fit.anova(kind="II")["statistic"].round(1).to_dict()
        {'age': 102.1, 'jobclass': 116.8}
        """
        if others and kind != "sequential":
            raise ValueError("kind is for the terms of one fit, and has no effect between fits.")
        return anova(self, *others) if others else by_term(self._model, kind)


@dataclass(frozen=True, eq=False, repr=False)
class WithErrors(WithCoefficients, WithIntervals, WithEffects):
    """A fit that knows the covariance of its coefficients."""

    def _errors(self) -> Array:
        return np.sqrt(self._model.dispersion * self._model.predictor.variances())

    @property
    @computation()
    def bse(self) -> pd.Series:
        """The coefficients' standard errors.

        Returns
        -------
        Series
            By the coefficient's name.

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> fit.bse.round(2).tolist()
        [2.83, 0.06, 1.47]
        """
        return self._by_coefficient(self._errors())

    @property
    @computation()
    def tvalues(self) -> pd.Series:
        """Each coefficient over its standard error.

        Returns
        -------
        Series
            By the coefficient's name.

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> fit.tvalues.round(1).tolist()
        [27.1, 10.1, 10.8]
        """
        return self._by_coefficient(self._model.predictor.coefficients / self._errors())

    @property
    @computation()
    def pvalues(self) -> pd.Series:
        """Two-sided: from t where the dispersion is estimated, and else from the normal.

        Returns
        -------
        Series
            By the coefficient's name.

        Examples
        --------
        >>> fit = gl.glm("I(wage > 150) ~ age + jobclass", gl.load_dataset("Wage"), family="binomial")
        >>> (fit.pvalues < 0.001).tolist()
        [True, True, True]
        """
        return self._by_coefficient(
            predictions.two_sided(self._model, self._model.predictor.coefficients / self._errors())
        )

    @computation()
    def cov_params(self, kind: str | None = None) -> pd.DataFrame:
        """The coefficients' covariance: for smooths the Bayesian one, as in mgcv.

        Parameters
        ----------
        kind : {"HC0", "HC1", "HC2", "HC3"}, optional
            A sandwich, as in `robust`, in place of the fit's own covariance.

        Returns
        -------
        DataFrame
            A row and a column for each coefficient.

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> print(round(fit.cov_params().loc["age", "age"], 5))
        0.00407
        """
        model = self._model
        covariance = model.dispersion * model.predictor.covariance() if kind is None else robust_covariance(model, kind)
        return pd.DataFrame(covariance[model.shown][:, model.shown], *[model.coefficient_index] * 2)

    @computation()
    def conf_int(self, *, level: float = 0.95, method: str = "wald") -> pd.DataFrame:
        """Intervals for the coefficients.

        Parameters
        ----------
        level : float, default 0.95
            The coverage.
        method : {"wald", "profile"}, default "wald"
            Wald's are the estimate plus or minus a multiple of its error. A profile follows the likelihood,
            with Firth's penalty if the fit has it. Under separation it has one infinite end.

        Returns
        -------
        DataFrame
            `lower` and `upper`, by coefficient.

        Examples
        --------
        >>> fit = gl.glm("I(wage > 150) ~ age + jobclass", gl.load_dataset("Wage"), family="binomial")
        >>> fit.conf_int(method="profile").loc["age"].round(4).to_dict()
        {'lower': 0.0129, 'upper': 0.0328}
        """
        check_level(level)
        check_choice("method", method, ("wald", "profile"))
        if method == "profile":
            return pd.DataFrame(
                profile_intervals(self._model, level), self._model.coefficient_index, ["lower", "upper"]
            )
        reach = -special.stdtrit(self._model.coefficient_df[self._model.shown], (1 - level) / 2) * self.bse
        return pd.DataFrame({"lower": self.params - reach, "upper": self.params + reach})


@explains_arguments
@computation()
def anova(*fits: Fit) -> pd.DataFrame:
    """Compare nested fits, each with the one before; or, given one fit, add its terms in order.

    Parameters
    ----------
    *fits : Fit
        Fits of one response to the same rows.

    Returns
    -------
    DataFrame
        `df_resid, deviance, df, delta_deviance, statistic, pvalue`. The test is F where the dispersion is
        estimated, and else chi-squared.

    Notes
    -----
    The same rows in another order are accepted. Two estimated smooths of the same variables count as nested, and where
    a fit estimates smoothness the test has at least 1 df. Fits whose families have estimated parameters, such as θ, are
    compared by their likelihoods.

    Examples
    --------
    >>> wage = gl.load_dataset("Wage")
    >>> line, curve = gl.lm("wage ~ age", wage), gl.lm("wage ~ poly(age, 2)", wage)
    >>> print(gl.anova(line, curve)["statistic"].round(1).iloc[1])
    143.0
    """
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise TypeError("anova takes fits, as in gl.anova(small, large). For a list, write gl.anova(*fits).")
    models = [fit._model for fit in fits]
    return by_term(models[0], "sequential") if len(fits) == 1 else compare(models)
