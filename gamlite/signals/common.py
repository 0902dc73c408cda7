"""What the signal fits share."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import Snapshot
from gamlite.data.table import Table
from gamlite.errors import DataError, counted
from gamlite.fitting.request import Request
from gamlite.results.predictor import Predictor


class CurvePredictor(Predictor):
    """A curve that is non-linear in its coefficients. Its variances come from the delta method."""

    @abstractmethod
    def prediction_root(self, table: Table) -> Array:
        """S, with a column for each row, such that S'S is the covariance of the fitted values."""

    def eta_and_variance(self, table: Table) -> tuple[Array, Array]:
        return self.eta(table), np.square(self.prediction_root(table)).sum(axis=0)


def rows_in_memory(request: Request, function: Callable[..., Any], alternative: str) -> Snapshot:
    if not isinstance(request.source, Snapshot):
        raise DataError(
            f"{function.__name__}() needs all its rows in memory. Read the columns that it uses first, with "
            f"pd.read_parquet(path, columns=) or .compute(); or for larger data use {alternative}."
        )
    return request.source


def check_enough_rows(n: int, parameters: int) -> None:
    if n < parameters:
        raise DataError(
            f"{counted(parameters, 'parameter')} cannot be told apart on {counted(n, 'row')}. "
            "Fit fewer, or give more rows."
        )
