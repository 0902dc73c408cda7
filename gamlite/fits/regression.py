"""The results of `lm`, `glm`, `gam` and `smooth_spline`."""

from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd

from gamlite.fits.inference import WithCriteria, WithErrors
from gamlite.fits.terms import WithTerms
from gamlite.inference import diagnostics
from gamlite.inference.robust import made_robust, robust_kind
from gamlite.runtime import computation


@dataclass(frozen=True, eq=False, repr=False)
class RegressionFit(WithErrors, WithTerms, WithCriteria):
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
    def robust(self, kind: str = "HC3") -> Self:
        """The same fit, with standard errors, tests and intervals that hold whatever each row's variance is.

        Parameters
        ----------
        kind : {"HC0", "HC1", "HC2", "HC3"}, default "HC3"
            "HC0" is White's sandwich. The others correct it for small samples.

        Returns
        -------
        RegressionFit

        Examples
        --------
        >>> fit = gl.lm("wage ~ age + jobclass", gl.load_dataset("Wage"))
        >>> fit.robust().bse.round(2).tolist()
        [2.58, 0.06, 1.48]
        """
        return replace(self, _model=made_robust(self._model, kind))

    def _like(self, other: Any) -> Any:
        kind = robust_kind(self._model)
        return other.robust(kind) if kind and isinstance(other, RegressionFit) else other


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
