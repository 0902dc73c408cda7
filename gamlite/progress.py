"""Progress bars for long runs. Short runs show nothing."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from math import inf
from time import monotonic
from typing import TypeVar

from numba.core import event

from gamlite.runtime import seconds_running
from gamlite.settings import settings

Item = TypeVar("Item")

QUIET_SECONDS = 1.0


class _Compiles(event.Listener):
    """Notes when numba last finished compiling, which makes only a first run long."""

    ended = -inf

    def on_start(self, happening: object) -> None:
        pass

    def on_end(self, happening: object) -> None:
        self.ended = monotonic()


_compiles = _Compiles()
event.register("numba:compile", _compiles)


@contextmanager
def progress_bar(description: str, total: int | None = None, unit: str = "step") -> Iterator[Callable[[int], object]]:
    """Gives a function that advances a bar on stderr, which is erased at the end.

    The bar appears once the user's call has worked for a second, so that many short stages show too.
    """
    began, done, bar = monotonic() - seconds_running(), 0, None

    def advance(steps: int) -> None:
        nonlocal done, bar
        done += steps
        if bar is not None:
            bar.update(steps)
        elif settings().progress and monotonic() - max(began, _compiles.ended) >= QUIET_SECONDS:
            from tqdm import tqdm

            bar = tqdm(None, description, total, leave=False, unit=unit, initial=done)

    try:
        advance(0)
        yield advance
    finally:
        if bar is not None:
            bar.close()


def progress(items: Iterable[Item], description: str, total: int | None = None, unit: str = "step") -> Iterator[Item]:
    """The items, with a bar that counts them."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    with progress_bar(description, total, unit) as advance:
        for item in items:
            yield item
            advance(1)
