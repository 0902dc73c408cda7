"""What every way of making a path provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from gamlite.arrays import Array
from gamlite.paths.rows import Sample, with_intercepts
from gamlite.paths.watch import Tick


@dataclass(frozen=True, eq=False)
class Trace:
    """A row for each step: `coefficients` of the sample's columns, after an intercept.

    `column_df` has each column's degrees of freedom. `columns` are for the table, and `details` for the method's
    own use. A fold's trace needs only its coefficients.
    """

    index: Array
    coefficients: Array
    column_df: Array = field(default_factory=lambda: np.empty((0, 0)))
    columns: dict[str, Array] = field(default_factory=dict)
    details: dict[str, Array] = field(default_factory=dict)
    converged: bool = True


@dataclass(frozen=True, eq=False)
class Method(ABC):
    """`by_sd` says that columns are scaled by their sd even where no intercept centres them."""

    index_name: ClassVar[str]
    by_sd: ClassVar[bool] = False
    title: str

    @property
    def has_true_df(self) -> bool:
        """Whether the degrees of freedom are fit for Cp, AIC and BIC."""
        return True

    def prolonged(self, index: Array, errors: Array) -> "Method | None":
        """The method for a longer path, if this one's default end came while its held-out errors were still falling."""
        return None

    @abstractmethod
    def trace(self, sample: Sample, tick: Tick, whole: Trace | None = None) -> Trace:
        """The path. A fold is given the trace of the `whole` data, and need not go beyond its last step."""


def after_zero(slopes: Array) -> Array:
    """Least squares on centred rows has no intercept to find."""
    return with_intercepts(np.zeros(slopes.shape[:-1]), slopes)
