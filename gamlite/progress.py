"""One progress bar for a long call, on a terminal or in a notebook. Short calls show nothing."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from math import inf
from time import monotonic
from typing import Any, TypeVar

from numba.core import event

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


class Meter:
    """The bar of one public call. It counts on from stage to stage, as from one pass over the rows to the next.

    Only a first stage knows its end. A stage within another is not counted.
    """

    def __init__(self) -> None:
        self._began, self._lock = monotonic(), threading.Lock()
        self._stages = self._depth = self._done = 0
        self._bar: Any = None

    @contextmanager
    def stage(self, description: str, total: int | None, unit: str) -> Iterator[Callable[[int], None]]:
        with self._lock:
            is_counted = not self._depth
            self._depth += 1
            if is_counted:
                self._stages += 1
                self._look = {"desc": description, "total": total if self._stages == 1 else None, "unit": unit}
        try:
            self._advance(0)
            yield lambda steps: self._advance(steps if is_counted else 0)
        finally:
            with self._lock:
                self._depth -= 1

    def _advance(self, steps: int) -> None:
        with self._lock:
            self._done += steps
            if self._bar is not None:
                vars(self._bar).update(self._look)
                self._bar.update(steps)
            elif monotonic() - max(self._began, _compiles.ended) >= QUIET_SECONDS and _is_watched():
                from tqdm import tqdm

                self._bar = tqdm(**self._look, leave=False, initial=self._done)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


running_meter: ContextVar[Meter | None] = ContextVar("meter", default=None)


def _is_watched() -> bool:
    """Whether a person sees stderr. It may be a log, or closed, or absent."""
    stream = sys.stderr
    if not settings().progress or stream is None or getattr(stream, "closed", False):
        return False
    return type(stream).__module__.startswith("ipykernel") or (hasattr(stream, "isatty") and stream.isatty())


@contextmanager
def progress_bar(description: str, total: int | None = None, unit: str = "step") -> Iterator[Callable[[int], object]]:
    """Gives a function that advances the running call's bar."""
    if (meter := running_meter.get()) is None:
        yield lambda steps: None
        return
    with meter.stage(description, total, unit) as advance:
        yield advance


def progress(items: Iterable[Item], description: str, total: int | None = None, unit: str = "step") -> Iterator[Item]:
    """The items, with a bar that counts them."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    with progress_bar(description, total, unit) as advance:
        for item in items:
            yield item
            advance(1)
