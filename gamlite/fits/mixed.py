"""The methods of a fit that may have random effects or correlated errors."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from gamlite.errors import check_choice
from gamlite.fits.inference import WithErrors
from gamlite.inference import new_responses, predictions
from gamlite.results import variance_components as components
from gamlite.results.model import Model
from gamlite.results.parts import on_scale
from gamlite.results.solution import Solution
from gamlite.runtime import computation


@dataclass(frozen=True, eq=False, repr=False)
class WithGroups(WithErrors):
    """A fit whose rows may be grouped or correlated."""

    @property
    @computation()
    def variance_components(self) -> pd.DataFrame:
        """For each random term its standard deviations and then its correlations; last, the residuals' sd.

        Returns
        -------
        DataFrame
            `estimate` and its 95% interval `lower, upper`, indexed by grouping and parameter.

        Examples
        --------
        >>> wage = gl.load_dataset("Wage")
        >>> fit = gl.lm("wage ~ age + (1 | education)", wage)
        >>> fit.variance_components.round(1).to_numpy().tolist()
        [[25.3, 12.6, 50.8], [35.9, 35.0, 36.9]]
        """
        return components.variance_components(self._with_random_terms("variance_components"), self._model.dispersion)

    @property
    @computation()
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """The predicted effects of each level, which are shrunk towards zero.

        Returns
        -------
        dict of DataFrame
            By grouping, a row for each level and a column for each effect.

        Examples
        --------
        >>> wage = gl.load_dataset("Wage")
        >>> fit = gl.lm("wage ~ age + (1 | education)", wage)
        >>> fit.random_effects["education"]["Intercept"].round().tolist()
        [-28.0, -17.0, -4.0, 12.0, 37.0]
        """
        return components.random_effects(self._with_random_terms("random_effects"))

    @property
    def rho(self) -> float:
        """The correlation of errors that are one step apart.

        Returns
        -------
        float
            As it was estimated, or given in `gl.AR1`.

        Examples
        --------
        >>> round(gl.lm("y ~ 1", {"y": [1, 2, 4, 3, 5, 4, 2, 1, 2]}, correlation=gl.AR1()).rho, 2)
        0.61
        """
        if (errors := self._model.autocorrelation) is None:
            raise AttributeError("rho")
        return errors.rho

    def _with_random_terms(self, name: str) -> Solution:
        solution = self._model.solved(name)
        if not any(term.is_random for term in solution.spec.terms):
            raise AttributeError(name)
        return solution

    def _chosen(self, random: bool, keeps_slopes: bool = False) -> Model:
        """The model, or that of the population."""
        check_choice("random", random, (False, True))
        model = self._model
        if random:
            return model
        if not any(term.is_random for term in model.solved("random=False").spec.terms):
            raise ValueError("random=False has no effect, as the fit has no random effect.")
        return model.population(keeps_slopes)

    @computation()
    def predict(self, new: Any = None, *, scale: str = "response", random: bool = True, part: Hashable = None) -> Any:
        """The mean for each row.

        Parameters
        ----------
        new : table, optional
            The rows to predict; by default the fitted ones.
        scale : {"response", "link"}
            The mean, or the linear predictor.
        random : bool
            Whether to include the random effects. Without them it is the population's curve, and `new` needs no
            grouping column.
        part : str, optional
            "dispersion" or "zero" for that formula's part, or "count" for the mean beside `zero`; for a multinomial
            fit, a level.

        Returns
        -------
        Series
            Indexed like the rows, with NaN where an input is missing.

        Examples
        --------
        >>> wage = gl.load_dataset("Wage")
        >>> fit = gl.lm("wage ~ age + (1 | education)", wage)
        >>> fit.predict({"age": [30, 50]}, random=False).round(1).tolist()
        [105.5, 116.9]
        """
        return predictions.predict(on_scale(self._chosen(random), scale, part), new, scale)

    @computation()
    def predict_interval(
        self,
        new: Any = None,
        *,
        kind: str = "confidence",
        level: float = 0.95,
        scale: str = "response",
        weights: Any = None,
        random: bool = True,
        part: Hashable = None,
    ) -> pd.DataFrame:
        """The mean for each row, with an interval for that mean or for a new response.

        Parameters
        ----------
        new : table, optional
            The rows to predict; by default the fitted ones.
        kind : {"confidence", "prediction"}
            "confidence" bounds the mean: on the link scale, then mapped back. "prediction" bounds a new response;
            in a new group, or with `random=False`, that includes the variance between groups.
        level : float
            The coverage.
        scale : {"response", "link"}
            The mean, or the linear predictor.
        weights : float or array_like, optional
            The new rows' weights or trials, for a prediction interval.
        random : bool
            Whether to include the random effects. Without them it is the population's curve, and `new` needs no
            grouping column.
        part : str, optional
            "dispersion" or "zero" for that formula's part, or "count" for the mean beside `zero`; for a multinomial
            fit, a level.

        Returns
        -------
        DataFrame
            `fit, se, lower, upper`, where `se` is that of the fitted mean.

        Examples
        --------
        >>> wage = gl.load_dataset("Wage")
        >>> fit = gl.lm("wage ~ age + (1 | education)", wage)
        >>> fit.predict_interval({"age": [30]}, random=False).round(1).to_numpy().tolist()
        [[105.5, 11.4, 74.0, 137.0]]
        """
        model = self._chosen(random, keeps_slopes=kind == "prediction")
        return new_responses.predict_interval(model, new, kind, level, scale, weights, part)
