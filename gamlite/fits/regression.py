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
    """The result of `lm` and `glm`."""

    kind = "fit.regression"

    @property
    def lam(self) -> pd.Series:
        """Each smoothing parameter, in the units of `s(x, lam=)`."""
        return pd.Series(self._model.solved("lam").lam_by_label, dtype=float)

    @computation()
    def robust(self, kind: str = "HC3") -> Self:
        """The same fit, with standard errors, tests and intervals that hold whatever each row's variance is.

        Args:
            kind: "HC0" is White's sandwich. "HC1", "HC2" and "HC3" correct it for small samples.
        """
        return replace(self, _model=made_robust(self._model, kind))

    def _like(self, other: Any) -> Any:
        kind = robust_kind(self._model)
        return other.robust(kind) if kind and isinstance(other, RegressionFit) else other


@dataclass(frozen=True, eq=False, repr=False)
class AdditiveFit(RegressionFit):
    """The result of `gam` and `smooth_spline`."""

    kind = "fit.additive"

    @computation()
    def concurvity(self) -> pd.DataFrame:
        """How much of each smooth the other terms could stand in for, from 0 to 1.

        The columns are mgcv's: the `worst` case, the `observed` curve, and an `estimate` over the basis.
        """
        return diagnostics.concurvity(self._model)
