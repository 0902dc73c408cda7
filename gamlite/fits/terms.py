"""The methods of a fit that is a sum of terms."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from gamlite.fits.base import Fit
from gamlite.inference import curves, predictions
from gamlite.runtime import computation

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class WithTerms(Fit):
    """A fit whose terms can be shown one by one."""

    @computation()
    def predict_terms(self, new: Any = None) -> pd.DataFrame:
        """Each term's centred share of the linear predictor.

        Parameters
        ----------
        new : table, optional
            The rows to use, with the formula's predictors; by default the fitted ones.

        Returns
        -------
        DataFrame
            A column for each term.

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> fit.predict_terms({"age": [30, 50], "jobclass": ["1. Industrial"] * 2})["age"].round(1).tolist()
        [-8.0, 4.9]
        """
        return predictions.predict_terms(self._model, new)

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
        part: Hashable = None,
    ) -> pd.DataFrame:
        """A variable's effect, or one term's curve, with its band.

        The variable is set in every fitted row, and the linear predictor is averaged over them.
        `se` is mgcv's. For a nearly straight or constrained smooth, the bounds also allow for curvature that
        was smoothed away.

        Parameters
        ----------
        term : str
            A variable's name, or a term's label. On the link scale a label gives that term's own share.
        at : array or table, optional
            The variable's values, or a table for several variables; by default a grid over the data.
        derivative : {0, 1, 2}, default 0
            1 or 2 for the curve's slope or curvature, in the variable named, or else the term's first.
        simultaneous : bool, default False
            Whether the band covers the whole curve at once, and not each point by itself.
        level : float, default 0.95
            The coverage.
        scale : {"link", "response"}, default "link"
            "link" is centred. "response" maps it back, without offsets or random effects.
        part : str, optional
            "dispersion" or "zero" for that formula's part, or "count" for the mean beside `zero`; for a multinomial
            fit, a level.

        Returns
        -------
        DataFrame
            `fit, se, lower, upper`, indexed by the variables.

        Notes
        -----
        Rows that separation has made infinite are left out of the average, and a thin plate spline that has the
        variable and others is averaged over at most 5,000 rows. A variable that occurs only beside others, as in `s(x,
        by=g)`, is given together with them. The share of a smooth by a number is its curve where that number is 1.

        Examples
        --------
        >>> fit = gl.gam("wage ~ s(age, k=6) + year", gl.load_dataset("Wage"))
        >>> fit.partial("age", [25, 45])["fit"].round().tolist()
        [-25.0, 8.0]
        """
        return curves.by_part(
            self._model, part, scale, lambda own: curves.partial(own, term, at, derivative, simultaneous, level, scale)
        )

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
        part: Hashable = None,
    ) -> pd.DataFrame:
        """The curve of level `first` less that of `second`, for a term such as `s(x, by=g)`, on the link scale.

        All that differs between the levels is included, averaged over the fitted rows.

        Parameters
        ----------
        term : str
            The term's label, or its numeric variable.
        first, second : level
            The two levels of its factor.
        at : array or table, optional
            The variable's values, or a table for several variables; by default a grid over the data.
        simultaneous : bool, default False
            Whether the band covers the whole curve at once, and not each point by itself.
        level : float, default 0.95
            The coverage.
        part : str, optional
            "dispersion" or "zero" for that formula's part, or "count" for the mean beside `zero`; for a multinomial
            fit, a level.

        Returns
        -------
        DataFrame
            `fit, se, lower, upper`, indexed by the variables.

        Examples
        --------
        >>> fit = gl.lm("wage ~ age * jobclass", gl.load_dataset("Wage"))
        >>> fit.difference("age", "2. Information", "1. Industrial", [25, 45])["fit"].round(1).tolist()
        [18.7, 15.5]
        """
        return curves.by_part(
            self._model, part, "link", lambda own: curves.difference(own, term, first, second, at, simultaneous, level)
        )

    @computation()
    def plot(
        self,
        terms: str | list[str] | None = None,
        *,
        scale: str = "link",
        residuals: bool = False,
        level: float = 0.95,
        simultaneous: bool = False,
        part: Hashable = None,
        ax: Any = None,
    ) -> "Figure":
        """A panel for each variable or combination of them, as `partial` gives it.

        Parameters
        ----------
        terms : str or list of str, optional
            The labels or variables to show; by default all terms.
        scale : {"link", "response"}, default "link"
            "link" shows centred effects; "response" the mean.
        residuals : bool, default False
            Whether to add partial residuals.
        level : float, default 0.95
            The coverage.
        simultaneous : bool, default False
            Whether the band covers the whole curve at once, and not each point by itself.
        ax : Axes or list of Axes, optional
            Matplotlib axes to draw on, one for each panel.
        part : str, optional
            "dispersion" or "zero" for that formula's part, or "count" for the mean beside `zero`; for a multinomial
            fit, a level.

        Returns
        -------
        matplotlib.figure.Figure

        Notes
        -----
        A curve has its band and a rug. A factor, or a number with only two values, has points with intervals, and a
        triangle at the edge marks a level that separation has made infinite. A surface has contours, which are blank
        far from the data, with any third variable held at its middle. Panels on the response scale share their axis.

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> [ax.get_xlabel() for ax in fit.plot().axes]
        ['age', 'jobclass']
        """
        from gamlite.plots.term_panel import Style
        from gamlite.plots.terms import plot_terms

        return plot_terms(self._model, terms, Style(scale, residuals, level, simultaneous), ax, part)
