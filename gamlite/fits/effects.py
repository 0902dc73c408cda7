"""The methods that turn coefficients into answers, and the table that they give."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gamlite.fits.base import Fit
from gamlite.inference import effects, hypotheses
from gamlite.inference.effects import Effects
from gamlite.results.render import PrintedFrame
from gamlite.runtime import computation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Names = str | Sequence[str] | None
At = Mapping[str, Any] | None


class EffectTable(PrintedFrame):
    """A DataFrame of estimates that prints what was held or averaged, and plots itself."""

    _metadata = [*PrintedFrame._metadata, "_effects"]  # noqa: RUF012
    _most_rows = 60
    _effects: Effects

    @classmethod
    def _of(cls, found: Effects) -> "EffectTable":
        letter = "t" if found.has_finite_df else "z"
        headers = ["Estimate", "Std. Error", "Lower", "Upper", f"{letter} value", f"Pr(>|{letter}|)"]
        table = cls(found.table).captioned(found.title, headers[: found.table.shape[1]], found.notes, missing="NA")
        table._effects = found
        return table

    @computation()
    def plot(self, *, ax: Any = None) -> "Figure":
        """Points with intervals for levels, or a curve with its band for a number. Ratios have a log axis.

        Parameters
        ----------
        ax : Axes, optional
            Matplotlib axes to draw on.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from gamlite.plots.effects import plot_effects

        return plot_effects(pd.DataFrame(self), self._effects, ax)


@dataclass(frozen=True, eq=False, repr=False)
class WithEffects(Fit):
    """A fit whose coefficients and covariance answer questions about its variables."""

    @computation()
    def means(
        self, variables: Names, *, at: At = None, over: str = "grid", scale: str = "response", level: float = 0.95
    ) -> EffectTable:
        """Adjusted means, for each combination of some variables. Random effects are left out.

        Parameters
        ----------
        variables : str or list of str
            The variables. The first varies slowest.
        at : dict, optional
            The values of any variables, such as `{"age": [30, 50]}`. A variable that is named and has none
            takes its levels, or a grid. One that is not named is averaged over its values.
        over : {"grid", "rows"}, default "grid"
            On the grid, other numbers are at their means, other factors are averaged equally on the link scale,
            and an offset is left out. Over the rows, every fitted row is given the values, and the results are
            averaged.
        scale : {"response", "link"}, default "response"
            The mean, or the linear predictor.
        level : float, default 0.95
            The coverage.

        Returns
        -------
        DataFrame
            `estimate, se, lower, upper`, indexed by the variables. It prints what was held or averaged, and has
            `plot()`. What the data cannot determine is NaN.

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> fit.means("jobclass", at={"age": 40})["estimate"].round(1).to_dict()
        {'1. Industrial': 102.4, '2. Information': 118.3}
        """
        return EffectTable._of(effects.means(self._model, variables, at, over, scale, level))

    @computation()
    def contrasts(
        self,
        variable: str,
        *,
        by: Names = None,
        at: At = None,
        reference: Hashable = None,
        over: str = "grid",
        scale: str = "link",
        adjust: str = "auto",
        level: float = 0.95,
    ) -> EffectTable:
        """Differences of adjusted means: each later level less each earlier one, or each value less a reference.

        Parameters
        ----------
        variable : str
            The variable whose values are compared.
        by : str or list of str, optional
            Variables for each of whose values it is found again.
        at : dict, optional
            The values of any variables, such as `{"age": [30, 50]}`. A variable that is named and has none
            takes its levels, or a grid. One that is not named is averaged over its values.
        reference : level or number, optional
            The value to compare the others with. By default all pairs are compared.
        over : {"grid", "rows"}, default "grid"
            On the grid, other numbers are at their means, other factors are averaged equally on the link scale,
            and an offset is left out. Over the rows, every fitted row is given the values, and the results are
            averaged.
        scale : {"link", "response", "ratio"}, default "link"
            "ratio" is the exponential of the difference on the link scale: an odds, rate or hazard ratio.
        adjust : {"auto", "holm", "bonferroni", "none"}, default "auto"
            How p-values and intervals allow for the number of comparisons, within each value of `by`. "auto" is
            Tukey's method for pairs, Dunnett's for levels against a reference, and none for a number. Holm's
            method has Bonferroni's intervals.
        level : float, default 0.95
            The coverage.

        Returns
        -------
        DataFrame
            `estimate, se, lower, upper, statistic, pvalue`, indexed by the comparison and `by`. It prints what
            was held or averaged, and has `plot()`. What the data cannot determine is NaN.

        Examples
        --------
        >>> fit = gl.glm("I(wage > 150) ~ age + jobclass", gl.load_dataset("Wage"), family="binomial")
        >>> fit.contrasts("age", at={"age": [50, 60]}, reference=40, scale="ratio")["estimate"].round(2).to_dict()
        {50: 1.26, 60: 1.58}
        """
        return EffectTable._of(effects.contrasts(self._model, variable, by, at, reference, over, scale, adjust, level))

    @computation()
    def slopes(
        self,
        variable: str,
        *,
        by: Names = None,
        at: At = None,
        over: str = "rows",
        scale: str = "response",
        level: float = 0.95,
    ) -> EffectTable:
        """The average derivative of the mean in a number: its marginal effect.

        Parameters
        ----------
        variable : str
            The number. For a date or a duration, the slope is per day.
        by : str or list of str, optional
            Variables for each of whose values it is found again.
        at : dict, optional
            The values of any variables, such as `{"age": [30, 50]}`. A variable that is named and has none
            takes its levels, or a grid. One that is not named is averaged over its values.
        over : {"grid", "rows"}, default "rows"
            On the grid, other numbers are at their means, other factors are averaged equally on the link scale,
            and an offset is left out. Over the rows, every fitted row is given the values, and the results are
            averaged.
        scale : {"response", "link"}, default "response"
            The mean, or the linear predictor.
        level : float, default 0.95
            The coverage.

        Returns
        -------
        DataFrame
            `estimate, se, lower, upper, statistic, pvalue`, indexed by the values of `by`, after any that `at`
            gives the variable. It prints what was held or averaged, and has `plot()`. What the data cannot
            determine is NaN.

        Examples
        --------
        >>> fit = gl.glm("I(wage > 150) ~ age + jobclass", gl.load_dataset("Wage"), family="binomial")
        >>> fit.slopes("age", by="jobclass")["estimate"].round(4).to_dict()
        {'1. Industrial': 0.0015, '2. Information': 0.003}
        """
        return EffectTable._of(effects.slopes(self._model, variable, by, at, over, scale, level))

    @computation()
    def estimate(self, *expressions: str, level: float = 0.95) -> EffectTable:
        """Any expressions in the coefficients, with errors by the delta method.

        Parameters
        ----------
        *expressions : str
            Arithmetic on the coefficients' names. A name with brackets, colons or spaces goes in backticks.
        level : float, default 0.95
            The coverage.

        Returns
        -------
        DataFrame
            `estimate, se, lower, upper, statistic, pvalue`, with a row for each expression. It has `plot()`.

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> fit.estimate("`jobclass[T.2. Information]` / age").iloc[0, :2].round(1).to_dict()
        {'estimate': 24.7, 'se': 3.5}
        """
        return EffectTable._of(hypotheses.estimate(self._model, expressions, level))

    @computation()
    def wald_test(self, hypothesis: Any) -> pd.DataFrame:
        """Test that several equations in the coefficients all hold.

        Parameters
        ----------
        hypothesis : str or matrix
            Equations between commas, such as `"x = 2 * z, w = 0"`. Or a matrix with a column for each
            coefficient, whose product with them is to be zero.

        Returns
        -------
        DataFrame
            One row of `statistic, df, df_resid, pvalue`. The statistic is F, or chi-squared where `df_resid` is
            infinite.

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> fit.wald_test("age = 0.5, Intercept = 80").iloc[0].round(3).to_dict()
        {'statistic': 5.864, 'df': 2.0, 'df_resid': 2997.0, 'pvalue': 0.003}
        """
        test = hypotheses.wald_test(self._model, hypothesis)
        names = ("F", "Pr(>F)") if np.isfinite(test.df_resid) else ("Chisq", "Pr(>Chi)")
        heading = f"Wald test of {hypothesis}" if isinstance(hypothesis, str) else "Wald test"
        table = PrintedFrame([list(test)], columns=list(test._fields), dtype=float)
        return table.captioned(heading, [names[0], "Df", "Res.Df", names[1]], [])
