"""What stands in for the rows of a fit that was saved without them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.data.levels import Levels
from gamlite.data.source import CHUNK_ROWS, DataSummary, Result, Source
from gamlite.data.table import Table
from gamlite.errors import DataError
from gamlite.state import Record, State


def refuse_without_rows(what: str = "This") -> NoReturn:
    raise DataError(
        f"{what} needs the fitted rows, and the fit was saved without them. "
        "Pass data, where the method takes any, or save the original fit with save(path, rows=True)."
    )


@dataclass(frozen=True, eq=False)
class Outline(Source):
    """The `ranges` of the numeric predictors, and for each factor the rows of each of its `levels`.

    `means` are those of the parts of terms, by which an effect averages over the other variables.
    """

    kind = "data.outline"
    has_rows: ClassVar[bool] = False
    summary: DataSummary
    ranges: dict[str, tuple[float, float]]
    levels: dict[str, dict[Hashable, int]]
    means: dict[str, Array]

    def recall(self, kind: str, subject: Any, compute: Callable[[], Result]) -> Any:
        if kind == "range" and subject in self.ranges:
            return self.ranges[subject]
        if kind == "levels" and subject in self.levels:
            return Levels(self.levels[subject], declared=True)
        if kind == "means" and subject in self.means:
            return self.means[subject]
        return compute()

    def map(self, function: Callable[[Table], Result], rows: int = CHUNK_ROWS) -> NoReturn:
        refuse_without_rows()

    def index(self) -> NoReturn:
        refuse_without_rows()

    def sample(self, most: int) -> NoReturn:
        refuse_without_rows()

    def quantiles(self, numbers: Callable[[Table], Array], probabilities: Array) -> NoReturn:
        refuse_without_rows()

    def distinct(self, numbers: Callable[[Table], Array]) -> NoReturn:
        refuse_without_rows()

    def state(self) -> State:
        return self.summary.state() | {"ranges": self.ranges, "levels": self.levels, "means": self.means}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        ranges, levels = saved.mapping("ranges", tuple), saved.mapping("levels", dict)
        return cls(DataSummary.restore(saved), ranges, levels, saved.mapping("means", np.ndarray))
