"""The rows that `subset=` keeps, in memory or outside it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import pandas as pd

from gamlite.arrays import Array
from gamlite.data.store import Result, Store, Work
from gamlite.state import Record, State

# Says which rows of a frame to keep.
Condition = Callable[[pd.DataFrame], Array]


@dataclass(frozen=True, eq=False)
class Subset:
    """How a fit's rows were chosen: by the condition `text` with what it took from the caller, or else by an array."""

    text: str | None
    env: Mapping[str, Any]

    def __str__(self) -> str:
        return "as given" if self.text is None else " ".join(self.text.split())

    def state(self) -> State:
        return {"text": self.text, "constants": {name: v for name, v in self.env.items() if not callable(v)}}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        return cls(saved.take("text", str, None), saved.mapping("constants", object))


@dataclass(frozen=True, eq=False)
class FilteredStore(Store):
    """The rows of a store that meet a condition on its `columns`."""

    whole: Store
    condition: Condition
    columns: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return self.whole.names

    def select(self, names: Sequence[str]) -> Store:
        return replace(self, whole=self.whole.select(self._with_own(names)))

    @property
    def unselected(self) -> Store:
        return replace(self, whole=self.whole.unselected)

    def places(self) -> list[str]:
        return self.whole.places()

    def run(
        self,
        work: Work[Result],
        arguments: Mapping[int, Any],
        *,
        merge: Callable[[Result, Result], Result] | None = None,
        needed: Sequence[str] | None = None,
        labelled: bool = False,
    ) -> Iterator[Result]:
        needed = None if needed is None else self._with_own(needed)
        filtered = partial(_on_kept_rows, work, self.condition)
        return self.whole.run(filtered, arguments, merge=merge, needed=needed, labelled=labelled)

    def apply(self, function: Callable[[pd.DataFrame], Any], empty: pd.Series | pd.DataFrame) -> Any:
        condition = self.condition
        return self.whole.apply(lambda frame: function(frame[condition(frame)]), empty)

    @property
    def is_temporary(self) -> bool:
        return self.whole.is_temporary

    def disagreement(self) -> str | None:
        return self.whole.disagreement()

    def _with_own(self, names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys([*names, *self.columns]))


def _on_kept_rows(work: Work[Result], condition: Condition, frames: Iterator[pd.DataFrame], argument: Any) -> Result:
    return work((frame[condition(frame)] for frame in frames), argument)
