"""Rows that stay outside memory, in pieces that are read one at a time and again in each pass."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import pandas as pd

from gamlite.errors import DataError
from gamlite.settings import check_memory

Result = TypeVar("Result")

# Is given the frames of one piece, in order, and that piece's own argument.
Work = Callable[[Iterator[pd.DataFrame], Any], Result]


class Store(ABC):
    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """The names of the columns."""

    @abstractmethod
    def select(self, names: Sequence[str]) -> "Store":
        """The same rows with only these columns, which every piece must have."""

    @property
    @abstractmethod
    def unselected(self) -> "Store":
        """The same rows with all the columns that they had at first."""

    @abstractmethod
    def places(self) -> list[str]:
        """What an error calls each piece."""

    @abstractmethod
    def run(
        self,
        work: Work[Result],
        arguments: Mapping[int, Any],
        *,
        merge: Callable[[Result, Result], Result] | None = None,
        needed: Sequence[str] | None = None,
        labelled: bool = False,
    ) -> Iterator[Result]:
        """One pass: the result of each piece that has an argument, in order.

        `merge` may join the results of neighbouring pieces before they come back. `needed` are the columns that the
        frames must have, if not all; they hold the same rows whatever it is. `labelled` says that their index matters.
        """

    @abstractmethod
    def apply(self, function: Callable[[pd.DataFrame], Any], empty: pd.Series | pd.DataFrame) -> Any:
        """The function's results for all the frames, end to end. Each looks like `empty`."""

    @property
    def is_temporary(self) -> bool:
        """Whether the rows last only as long as a cluster does."""
        return False

    def disagreement(self) -> str | None:
        """A sentence on files whose types differ, if there are any and `places` cannot name them."""
        return None


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Say where the rows were that an error complains of."""
    try:
        yield
    except DataError as error:
        raise DataError(f"In {place}: {error}") from None


def check_room(rows: int, width: int) -> None:
    """Refuse results by row that memory cannot hold. They are held twice while they are joined."""
    check_memory(
        2 * rows * (width + 1),
        f"A result for each of {rows:,} rows",
        "Predict from a Dask frame, which is lazy, and write the result with .to_parquet()",
    )
