"""The result of a fit with `family=gl.Quantile(...)`."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from gamlite.fits.regression import AdditiveFit
from gamlite.inference.other_quantiles import fitted_quantiles
from gamlite.runtime import computation

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class QuantileFit(AdditiveFit):
    """The result of `glm` and `gam` with `family=gl.Quantile(...)`. Its "mean" is that quantile of the response.

    Examples
    --------
    >>> fit = gl.glm("wage ~ age", gl.load_dataset("Wage"), family=gl.Quantile(0.9))
    >>> fit.predict({"age": [30, 50]}).round().tolist()
    [140.0, 165.0]
    """

    kind = "fit.quantile"

    @computation()
    def predict_quantiles(self, new: Any = None, probabilities: Any = None, *, weights: Any = None) -> pd.DataFrame:
        """Several quantiles, each by a fit of its own with the same terms. Such fits may cross.

        Parameters
        ----------
        new : table, optional
            The rows to use, with the formula's predictors; by default the fitted ones.
        probabilities : sequence of float, optional
            Each strictly between 0 and 1. By default, the fit's own.
        weights : None
            A row's weight does not change its quantiles.

        Returns
        -------
        DataFrame
            A column for each probability.

        Examples
        --------
        >>> fit = gl.glm("wage ~ age", gl.load_dataset("Wage"), family=gl.Quantile(0.9))
        >>> fit.predict_quantiles({"age": [40]}, [0.1, 0.9]).iloc[0].round().to_dict()
        {0.1: 70.0, 0.9: 153.0}
        """
        if weights is not None:
            raise ValueError("weights have no effect on a row's quantiles. Leave them out.")
        return fitted_quantiles(self._model, probabilities, new)

    @computation()
    def plot_centiles(self, variable: str, probabilities: Any = None, *, at: Any = None, ax: Any = None) -> "Figure":
        """The fitted quantile over the data; or several, each by a fit of its own.

        Parameters
        ----------
        variable : str
            The number along which they run.
        probabilities : sequence of float, optional
            One curve for each. By default, the fit's own.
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
        >>> fit = gl.glm("wage ~ ns(age, df=3)", gl.load_dataset("Wage"), family=gl.Quantile(0.5))
        >>> len(fit.plot_centiles("age", [0.1, 0.5, 0.9]).axes[0].lines)
        3
        """
        from gamlite.plots.centiles import plot_centiles

        centiles = partial(fitted_quantiles, self._model, probabilities, random=False)
        return plot_centiles(self._model.population(), variable, centiles, at, ax)

    @computation()
    def check(self) -> "Figure":
        """The share of rows below the fit, along the fit and along each variable; and the residuals.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> fit = gl.glm("wage ~ age", gl.load_dataset("Wage"), family=gl.Quantile(0.9))
        >>> fit.check().axes[1].get_ylabel()
        'share below the fit'
        """
        from gamlite.plots.quantile import plot_quantile_checks

        return plot_quantile_checks(self._model)
