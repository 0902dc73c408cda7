"""The result of a fit with `family="cox"`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from gamlite.errors import check_choice
from gamlite.fits.regression import AdditiveFit
from gamlite.inference import survival_curves, survival_residuals
from gamlite.inference.new_responses import read_probabilities
from gamlite.inference.proportional_hazards import TimeTrends
from gamlite.inference.residuals import residuals
from gamlite.runtime import computation
from gamlite.terms.spec import INTERCEPT

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class SurvivalFit(AdditiveFit):
    """The result of `glm` and `gam` with `family="cox"`.

    Its coefficients are log hazard ratios, and `predict` gives the hazard relative to the average fitted row's.
    `simulate` gives times of events, which are infinite where none comes before follow-up ends.

    Examples
    --------
    >>> rows = {"time": [2, 3, 5, 7, 8, 11, 12, 15], "died": [1, 1, 1, 0, 1, 1, 0, 1], "dose": [1, 0, 2, 1, 1, 3, 2, 2]}
    >>> fit = gl.glm("Surv(time, died) ~ dose", rows, family="cox")
    >>> fit.summary(exponentiate=True).coefficients["estimate"].round(2).tolist()
    [0.42]
    """

    kind = "fit.survival"

    @property
    def edf(self) -> pd.Series:
        """The effective degrees of freedom of each term.

        Returns
        -------
        Series
            By the term's label.

        Examples
        --------
        >>> gl.glm("Surv(wage) ~ age + race", gl.load_dataset("Wage"), family="cox").edf.to_dict()
        {'age': 1.0, 'race': 3.0}
        """
        return super().edf.drop(INTERCEPT)

    @property
    @computation()
    def concordance(self) -> float:
        """Harrell's C: of the pairs in which one row's event came first, the share where it had the higher hazard.

        Returns
        -------
        float

        Examples
        --------
        >>> round(gl.glm("Surv(wage) ~ age", gl.load_dataset("Wage"), family="cox").concordance, 2)
        0.58
        """
        return survival_residuals.concordance(self._model)

    @computation()
    def predict_survival(self, new: Any = None, times: Any = None, *, random: bool = True) -> pd.DataFrame:
        """The probability that each row has had no event by each time.

        Parameters
        ----------
        new : table, optional
            The rows to use, with the formula's predictors and strata; by default the fitted ones.
        times : sequence
            In the units of the response.
        random : bool, default True
            False leaves the random effects out.

        Returns
        -------
        DataFrame
            Indexed like `new`, with a column for each time.

        Examples
        --------
        >>> fit = gl.glm("Surv(wage) ~ age", gl.load_dataset("Wage"), family="cox")
        >>> fit.predict_survival({"age": [30]}, [100, 150]).iloc[0].round(2).to_dict()
        {100: 0.46, 150: 0.05}
        """
        return survival_curves.predict_survival(self._model, self._chosen(random), new, times)

    @computation()
    def predict_survival_interval(
        self, new: Any = None, times: Any = None, *, level: float = 0.95, random: bool = True
    ) -> pd.DataFrame:
        """Survival probabilities with their intervals, which are found on the log scale, as in R's `survfit`.

        Parameters
        ----------
        new, times, random
            As in `predict_survival`.
        level : float, default 0.95
            The coverage.

        Returns
        -------
        DataFrame
            `fit, se, lower, upper`, by row and time.

        Examples
        --------
        >>> fit = gl.glm("Surv(wage) ~ age", gl.load_dataset("Wage"), family="cox")
        >>> fit.predict_survival_interval({"age": [30]}, [100]).iloc[0].round(2).tolist()
        [0.46, 0.01, 0.44, 0.49]
        """
        return survival_curves.survival_interval(self._model, self._chosen(random), new, times, level)

    @computation()
    def predict_quantiles(
        self, new: Any = None, probabilities: Any = (0.25, 0.5, 0.75), *, weights: Any = None
    ) -> pd.DataFrame:
        """The times by which these shares have had their event: at 0.5, the median survival time.

        Parameters
        ----------
        new : table, optional
            As in `predict_survival`.
        probabilities : sequence of float, default (0.25, 0.5, 0.75)
            Each strictly between 0 and 1.
        weights : None
            A row's weight does not change its survival.

        Returns
        -------
        DataFrame
            A column for each probability. A time beyond the last event is NaN.

        Examples
        --------
        >>> fit = gl.glm("Surv(wage) ~ age", gl.load_dataset("Wage"), family="cox")
        >>> fit.predict_quantiles({"age": [30, 60]}, [0.5])[0.5].round().tolist()
        [100.0, 117.0]
        """
        if weights is not None:
            raise ValueError("weights have no effect on a row's survival. Leave them out.")
        return survival_curves.time_quantiles(self._model, new, read_probabilities(probabilities))

    @computation()
    def residuals(self, kind: str = "deviance") -> Any:
        """Each fitted row's residual, or each event's.

        Parameters
        ----------
        kind : {"deviance", "martingale", "pearson", "schoenfeld", "dfbeta"}, default "deviance"
            A martingale residual, which "response" and "working" give too, is a row's event less its expected number.
            Schoenfeld's are an event's columns less their means over the rows then at risk. "dfbeta" is about how
            much a row adds to each coefficient.

        Returns
        -------
        Series or DataFrame
            The last two have a column for each coefficient.

        Examples
        --------
        >>> fit = gl.glm("Surv(wage, year < 2008) ~ age", gl.load_dataset("Wage"), family="cox")
        >>> fit.residuals("martingale").shape, fit.residuals("schoenfeld").shape
        ((3000,), (2223, 1))
        """
        kinds = ("deviance", "martingale", "pearson", "schoenfeld", "dfbeta", "response", "working")
        check_choice("kind", kind, kinds)
        if kind == "schoenfeld":
            return survival_residuals.schoenfeld_residuals(self._model)
        if kind == "dfbeta":
            return survival_residuals.dfbeta(self._model)
        return residuals(self._model, "response" if kind == "martingale" else kind)

    @computation()
    def proportional_hazards(self, transform: str = "km") -> pd.DataFrame:
        """Test whether each term's effect stays the same over time, as R's `cox.zph` does.

        Parameters
        ----------
        transform : {"km", "rank", "identity", "log"}, default "km"
            The scale of time along which a change is looked for. The first is the share who have had their event.

        Returns
        -------
        DataFrame
            `statistic, df, pvalue` by term, and for all of them as "GLOBAL". A small p-value shows a change.

        Examples
        --------
        >>> fit = gl.glm("Surv(wage) ~ age + jobclass", gl.load_dataset("Wage"), family="cox")
        >>> fit.proportional_hazards().index.tolist()
        ['age', 'jobclass', 'GLOBAL']
        """
        return TimeTrends.of(self._model).table(transform)

    @computation()
    def plot_survival(
        self, variable: str | None = None, *, at: Any = None, level: float = 0.95, ax: Any = None
    ) -> "Figure":
        """Survival curves with their bands, for some values of a variable and for each stratum.

        Parameters
        ----------
        variable : str, optional
            A factor has a curve for each level, and a number for three values in its range.
        at : dict, optional
            Values for any variables, with a curve for each combination. By default a number is held at its mean,
            and a factor at its commonest level. Random effects are left out.
        level : float, default 0.95
            The coverage of the bands, which are drawn for up to four curves if the fit has its rows.
        ax : Axes, optional
            Matplotlib axes to draw on.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> fit = gl.glm("Surv(wage) ~ age + jobclass", gl.load_dataset("Wage"), family="cox")
        >>> len(fit.plot_survival("jobclass", at={"age": 40}).axes[0].lines)
        2
        """
        from gamlite.plots.survival import plot_survival

        return plot_survival(self._model, variable, at, level, ax)

    @computation()
    def check(self) -> "Figure":
        """Each term's effect over time, by Schoenfeld's residuals and with its test; and the rows' own residuals.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> fit = gl.glm("Surv(wage) ~ age", gl.load_dataset("Wage"), family="cox")
        >>> fit.check().axes[0].get_ylabel()
        'coefficient of age'
        """
        from gamlite.plots.survival import plot_hazard_checks

        return plot_hazard_checks(self._model)
