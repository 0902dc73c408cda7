"""Functions of the coefficients, with their errors by the delta method: J V J' for the Jacobian J.

Means, contrasts, slopes and Wald tests are all of this one kind.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from gamlite.arrays import Array
from gamlite.errors import check_level
from gamlite.results import satterthwaite
from gamlite.results.model import Model

# A correlation matrix with a smaller eigenvalue than this is singular but for rounding.
SINGULAR = 1e-12
NOT_ESTIMABLE = (
    "The fitted data do not determine some of these values, which are NaN: they rest on an empty cell, "
    "or on columns that are aliased with others."
)


class WaldTest(NamedTuple):
    """The statistic is F, or chi-squared where `df_resid` is infinite."""

    statistic: float
    df: float
    df_resid: float
    pvalue: float

    @classmethod
    def of(cls, chi_squared: float, df: float, df_resid: float) -> Self:
        if not df:
            return cls(np.nan, 0, df_resid, np.nan)
        if np.isinf(df_resid):
            return cls(chi_squared, df, df_resid, special.chdtrc(df, chi_squared))
        return cls(chi_squared / df, df, df_resid, special.fdtrc(df, df_resid, chi_squared / df))


def combination_df(model: Model, columns: Array, rows: Array) -> Array:
    """The degrees of freedom of each row, a combination of these working coefficients."""
    df = np.full(len(rows), model.test_df, float)
    if not model.has_satterthwaite_df:
        return df
    return np.where(rows.any(axis=1), satterthwaite.combination_df(model.solved("A test"), columns, rows), df)


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimates:
    """`rows` is the Jacobian of the `values` in the working coefficients at `columns`.

    A value that `diverges` under separation has no error.
    """

    model: Model
    values: Array
    columns: Array
    rows: Array
    diverges: Array

    @classmethod
    def of(cls, model: Model, values: Array, columns: Array, rows: Array, is_linear: bool = False) -> Self:
        """A linear function of diverging coefficients is infinite. Any other keeps the value given."""
        limits = np.zeros(len(rows)) if model.solution is None else model.solution.limits(columns, rows)
        values = values + limits if is_linear else values
        return cls(model=model, values=values, columns=columns, rows=rows, diverges=limits != 0)

    def __getitem__(self, places: Array | slice) -> Self:
        return replace(self, values=self.values[places], rows=self.rows[places], diverges=self.diverges[places])

    @cached_property
    def _spread(self) -> Array:
        return self.model.dispersion * self.model.predictor.times_covariance(self.columns, self.rows)

    @property
    def covariance(self) -> Array:
        return self._spread @ self.rows.T

    @cached_property
    def errors(self) -> Array:
        variances = np.einsum("ij,ij->i", self._spread, self.rows)
        # Two-way clustering can give a variance that is negative by more than rounding.
        rounding = 1e-10 * np.einsum("ij,ij->i", np.abs(self._spread), np.abs(self.rows))
        is_known = np.isfinite(self.values) & ~self.diverges & (variances >= -rounding)
        return np.where(is_known, np.sqrt(variances.clip(0)), np.nan)

    @cached_property
    def df(self) -> Array:
        return combination_df(self.model, self.columns, self.rows)

    @property
    def statistics(self) -> Array:
        return self.values / self.errors

    @property
    def pvalues(self) -> Array:
        return 2 * special.stdtr(self.df, -np.abs(self.statistics))

    def critical(self, level: float) -> Array:
        check_level(level)
        return -special.stdtrit(self.df, (1 - level) / 2)

    def tested(self, critical: Array, pvalues: Array) -> dict[str, Array]:
        """The columns of a table."""
        reach = critical * self.errors
        bounds = {"lower": self.values - reach, "upper": self.values + reach}
        return {"estimate": self.values, "se": self.errors, **bounds, "statistic": self.statistics, "pvalue": pvalues}

    def wald_test(self) -> WaldTest:
        """That all are zero. The statistic is NaN if their covariance is singular."""
        count, errors = len(self.values), self.errors
        if count and (errors > 0).all():
            sizes, axes = np.linalg.eigh(self.covariance / errors / errors[:, None])
            if sizes[0] > SINGULAR:
                df = combination_df(self.model, self.columns, (axes.T / errors) @ self.rows)
                return WaldTest.of(float(np.square(self.statistics @ axes) @ (1 / sizes)), count, _pooled(df))
        return WaldTest.of(np.nan, count, self.model.test_df)


def _pooled(df: Array) -> float:
    """The df of the F whose mean is that of these independent squared t's (Fai and Cornelius 1996)."""
    if df.min() == df.max() or df.min() <= 2:
        return float(df.min())
    mean = np.mean(df / (df - 2))
    return float(2 * mean / (mean - 1))
