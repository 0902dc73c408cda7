"""The results of `lm`, `glm`, `gam` and `smooth_spline`."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from gamlite.errors import check_choice
from gamlite.families.levels import Ordinal
from gamlite.fits.inference import WithCriteria
from gamlite.fits.mixed import WithGroups
from gamlite.fits.terms import WithTerms
from gamlite.inference import diagnostics, influence
from gamlite.inference.dispersion import theta_error
from gamlite.inference.new_responses import predict_quantiles
from gamlite.inference.robust import Errors, made_robust, with_errors_of
from gamlite.inference.summary import Summary, summarise
from gamlite.runtime import computation

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class RegressionFit(WithGroups, WithTerms, WithCriteria):
    """The result of `lm` and `glm`.

    Examples
    --------
    >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
    >>> print(round(fit.params["age"], 2), round(fit.bse["age"], 2))
    0.64 0.06
    """

    kind = "fit.regression"

    @property
    def lam(self) -> pd.Series:
        """Each smoothing parameter, in the units of `s(x, lam=)`.

        Returns
        -------
        Series
            By the smooth's label.

        Examples
        --------
        >>> gl.gam("wage ~ s(age, lam=100)", gl.load_dataset("Wage")).lam.round().tolist()
        [100.0]
        """
        return pd.Series(self._model.solved("lam").lam_by_label, dtype=float)

    @computation()
    def robust(self, kind: str | None = None, *, cluster: Any = None, lags: int | None = None) -> Self:
        """The same fit, with standard errors, tests and intervals that hold whatever each row's variance is.

        Parameters
        ----------
        kind : {"HC0", "HC1", "HC2", "HC3"}, optional
            "HC0" is White's sandwich, and the others correct it for small samples. The default is "HC3", which
            with clusters is the jackknife; with `lags`, and for Cox and quantile fits, it is "HC0".
        cluster : str, Series, array, or a list of two, optional
            Groups within which rows may be correlated. A name is that of a column which the fit used, or for
            Parquet and Dask data of any column. Tests then use t on one fewer df than there are clusters.
        lags : int, optional
            Newey and West's errors, for rows in time order that may be correlated up to this far apart.

        Returns
        -------
        RegressionFit

        Notes
        -----
        Each squared score is multiplied by 1 for "HC0", n / `df_resid` for "HC1", 1 / (1 - leverage) for "HC2", and the
        square of that for "HC3". With smooths the covariance is V(X'ΩX + φS)V, where V is the inverse of the penalised
        information, Ω holds the squared scores and S is the penalty.

        A Series of clusters is matched by index. `update` keeps the errors, but with new data the clusters must have
        been given by name. A prediction interval still takes a new row's own variance from the family.

        Examples
        --------
        >>> wage = gl.load_dataset("Wage")
        >>> fit = gl.lm("wage ~ age", wage)
        >>> fit.robust().bse.round(2).tolist()
        [2.6, 0.06]
        >>> fit.robust("HC1", cluster=wage.year).bse.round(2).tolist()
        [3.1, 0.07]
        """
        return replace(
            self, _model=made_robust(self._model, Errors.read(kind, cluster, lags, self._model.family.has_density))
        )

    @computation()
    def summary(self, *, exponentiate: bool = False) -> Summary:
        """Prints like R's, renders in notebooks, and holds the tables `coefficients` and `smooths`.

        Parameters
        ----------
        exponentiate : bool, default False
            Whether to show ratios, such as odds ratios. Their `se` stays that of the log.

        Returns
        -------
        Summary

        Examples
        --------
        >>> fit = gl.glm("I(wage > 150) ~ age + jobclass", gl.load_dataset("Wage"), family="binomial")
        >>> fit.summary(exponentiate=True).coefficients["estimate"].round(2).tolist()
        [0.03, 1.02, 2.39]
        """
        check_choice("exponentiate", exponentiate, (False, True))
        return summarise(self._model, exponentiate)

    @computation()
    def vif(self) -> pd.DataFrame:
        """By how much the other terms inflate the variance of each term that is not smooth.

        Smooths, random effects and a factor of 1,000 levels or more have no row, and are taken as given.

        Returns
        -------
        DataFrame
            By term: `gvif`, which for one coefficient is the usual variance inflation factor, and `df`.

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> fit.vif()["gvif"].round(2).to_dict()
        {'age': 1.01, 'jobclass': 1.01}
        """
        return influence.vif(self._model)

    @property
    @computation()
    def theta_se(self) -> float:
        """The standard error of a negative binomial's `family.theta`; NaN if no theta was estimated.

        Returns
        -------
        float

        Examples
        --------
        >>> fit = gl.glm("bikers ~ temp", gl.load_dataset("Bikeshare"), family="negative_binomial")
        >>> print(round(fit.family.theta, 2), round(fit.theta_se, 3))
        1.02 0.014
        """
        return theta_error(self._model)

    @property
    def thresholds(self) -> pd.Series:
        """An ordinal fit's cut points: P(Y <= k) is the inverse link of threshold k less the linear predictor.

        Returns
        -------
        Series
            By the two levels that each lies between. `summary()` gives their errors.

        Examples
        --------
        >>> fit = gl.glm("cut(wage, [0, 80, 120, 400]) ~ age", gl.load_dataset("Wage"), family="ordinal")
        >>> fit.thresholds.round(2).tolist()
        [0.03, 2.35]
        """
        family = self._model.family
        if not isinstance(family, Ordinal):
            raise AttributeError("thresholds")
        return pd.Series(family.constants, family.own_parameters.names)

    @computation()
    def plot_centiles(
        self, variable: str, probabilities: Any = (0.03, 0.1, 0.5, 0.9, 0.97), *, at: Any = None, ax: Any = None
    ) -> "Figure":
        """Curves of the fitted distribution's centiles, over the data.

        Parameters
        ----------
        variable : str
            The number along which they run.
        probabilities : sequence of float
            One curve for each.
        at : dict, optional
            A value for other variables. By default a number is held at its mean, and a factor at its commonest
            level. Only the rows of those levels are drawn.
        ax : Axes, optional
            Matplotlib axes to draw on.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> fit = gl.gam("wage ~ s(age)", gl.load_dataset("Wage"), family="gamma", link="log", dispersion="~ age")
        >>> len(fit.plot_centiles("age").axes[0].lines)
        5
        """
        from gamlite.plots.centiles import plot_centiles

        model = self._model.population(keeps_slopes=True)
        if model.family.has_follow_up:
            raise ValueError("Centiles are drawn over a response that is never censored. Use plot_survival().")
        return plot_centiles(model, variable, lambda new: predict_quantiles(model, new, probabilities, None), at, ax)

    def _like(self, other: Any) -> Any:
        if not isinstance(other, RegressionFit):
            return other
        with computation():
            return replace(other, _model=with_errors_of(self._model, other._model))


@dataclass(frozen=True, eq=False, repr=False)
class AdditiveFit(RegressionFit):
    """The result of `gam` and `smooth_spline`.

    Examples
    --------
    >>> fit = gl.gam("wage ~ s(age, k=6) + year", gl.load_dataset("Wage"))
    >>> fit.summary().smooths["edf"].round(1).tolist()
    [4.5]
    """

    kind = "fit.additive"

    @computation()
    def concurvity(self) -> pd.DataFrame:
        """How much of each smooth the other terms could stand in for, from 0 to 1.

        Returns
        -------
        DataFrame
            A row for each smooth. The columns are mgcv's: the `worst` case, the `observed` curve, and an
            `estimate` over the basis.

        Examples
        --------
        >>> fit = gl.gam("wage ~ s(age, k=6) + year", gl.load_dataset("Wage"))
        >>> print(fit.concurvity()["worst"].iloc[-1] < 0.1)
        True
        """
        return diagnostics.concurvity(self._model)
