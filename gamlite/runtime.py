"""What surrounds every computation: threads, the progress bar, and the warnings raised on the way."""

import os
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial, reduce
from types import FrameType
from typing import Any, TypeVar

import numpy as np

from gamlite.blas import serial_blas
from gamlite.errors import GamliteWarning
from gamlite.progress import Meter, running_meter
from gamlite.settings import settings

Item = TypeVar("Item")
Result = TypeVar("Result")

# glibc keeps freed memory for reuse only up to the size of the largest block freed so far. Without this one, which
# is never touched, each chunk's temporary arrays can be fresh pages, and a pass then takes up to four times as long.
np.empty(31 * 2**20, np.uint8)

_PACKAGE = os.path.dirname(__file__) + os.sep
_notes: ContextVar[list[str] | None] = ContextVar("notes", default=None)
# On a worker: the `ended` of each ordered_map that it works for.
_endings: ContextVar[tuple[threading.Event, ...]] = ContextVar("endings", default=())


def ordered_map(
    function: Callable[[Item], Result], items: Sequence[Item], ended: threading.Event | None = None
) -> Iterator[Result]:
    """Apply `function` on several threads. Results come in order, and few wait at a time.

    `ended` is set when no more results are wanted, so that a long call can give up. A map within such a
    call gives up by itself, as Ctrl-C reaches only the main thread.
    """
    threads, outer = min(settings().threads, len(items)), _endings.get()
    if threads <= 1:
        yield from map(partial(_unless_ended, outer, function) if outer else function, items)
        return
    ended = ended or threading.Event()
    pool = ThreadPoolExecutor(threads - 1)
    waiting: deque[tuple[Future[Result], Callable[[], Result]]] = deque()
    try:
        for item in items:
            task = partial(copy_context().run, _work, (*outer, ended), function, item)
            waiting.append((pool.submit(task), task))
            if len(waiting) > 3 * threads:
                yield _first_result(waiting)
        while waiting:
            yield _first_result(waiting)
    finally:
        ended.set()
        pool.shutdown(cancel_futures=True)


def _work(endings: tuple[threading.Event, ...], function: Callable[[Item], Result], item: Item) -> Result:
    _endings.set(endings)
    with serial_blas:
        return _unless_ended(endings, function, item)


def _unless_ended(endings: tuple[threading.Event, ...], function: Callable[[Item], Result], item: Item) -> Result:
    if any(ended.is_set() for ended in endings):
        raise CancelledError
    return function(item)


def _first_result(waiting: deque[tuple[Future[Result], Callable[[], Result]]]) -> Result:
    """Until it is ready, this thread takes on tasks that have not begun: waking a sleeping thread is slow."""
    while not waiting[0][0].done():
        place = next((place for place, (future, _) in enumerate(waiting) if future.cancel()), None)
        if place is None:
            # In short spells: with the signal handler that polars installs, Ctrl-C does not end a wait.
            wait([waiting[0][0]], timeout=0.2)
            continue
        future, task = Future[Result](), waiting[place][1]
        waiting[place] = future, task
        try:
            future.set_result(task())
        except Exception as error:
            future.set_exception(error)
    return waiting.popleft()[0].result()


class Parts(Iterator[Result]):
    """Results that are made far away. `total` takes their `subtotals` in their place, so that less travels.

    Both iterators are lazy, and only one is ever run.
    """

    def __init__(self, each: Iterator[Result], subtotals: Iterator[Result]) -> None:
        self._each, self.subtotals = each, subtotals

    def __next__(self) -> Result:
        self.subtotals = self._each
        return next(self._each)


def total(parts: Iterable[Result]) -> Result:
    """Add results in order, so that the bits do not depend on the threads. Tuples add by field."""
    return reduce(add, parts.subtotals if isinstance(parts, Parts) else parts)


def add(left: Any, right: Any) -> Any:
    if isinstance(left, tuple):
        sums = map(add, left, right)
        return type(left)(*sums) if hasattr(left, "_fields") else tuple(sums)
    return None if left is None else left + right


def warn(message: str) -> None:
    """Warn once when the running computation ends, or now if there is none."""
    notes = _notes.get()
    if notes is None:
        warnings.warn(message, GamliteWarning, stacklevel=_depth_of_user())
    elif message not in notes:
        notes.append(message)


@contextmanager
def muted() -> Iterator[list[str]]:
    """Collect the warnings of a trial fit, without showing them."""
    notes: list[str] = []
    token = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(token)


@contextmanager
def computing() -> Iterator[list[str]]:
    """A computation whose warnings are only collected, as on a worker."""
    with muted() as notes, serial_blas, np.errstate(all="ignore"):
        yield notes


@contextmanager
def computation() -> Iterator[list[str]]:
    """Run a public call: collect its warnings, and show them at the user's line when it succeeds.

    NumPy's floating-point warnings are off, because results are checked for NaN where it matters.
    """
    outer = running_meter.get()
    meter = outer or Meter()
    token = running_meter.set(meter)
    try:
        with computing() as notes:
            yield notes
    finally:
        running_meter.reset(token)
        if outer is None:
            meter.close()
    for note in notes:
        warn(note)


def _depth_of_user() -> int:
    frame: FrameType | None = sys._getframe(1)
    depth = 1
    while frame and (
        frame.f_code.co_filename.startswith(_PACKAGE) or frame.f_globals.get("__name__") in ("contextlib", "functools")
    ):
        frame, depth = frame.f_back, depth + 1
    return depth
