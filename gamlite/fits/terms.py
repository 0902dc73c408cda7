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
        """Each term's centred share of the linear predictor."""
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
