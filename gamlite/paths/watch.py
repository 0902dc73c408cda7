"""Long work on several threads, with a progress bar, that Ctrl-C still stops.

Only the main thread hears Ctrl-C, and `ordered_map` lets running items finish. So the work runs beside the
caller, who watches it; and it reports often, which is where it learns that it should stop.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from gamlite.progress import progress

Result = TypeVar("Result")

# Is told what share of one path is done.
Tick = Callable[[float], None]


def watched(work: Callable[[list[Tick]], Result], parts: int, description: str) -> Result:
    """Run `work`, which is given a Tick for each of its parts."""
    shares, stop = [0.0] * parts, threading.Event()

    def tick(part: int, share: float) -> None:
        if stop.is_set():
            raise CancelledError
        shares[part] = share

    def percents(future: Future[Any]) -> Iterator[int]:
        shown = 0
        while not wait([future], timeout=0.1).done:
            yield from range(shown, shown := max(shown, int(100 * sum(shares) / parts)))

    with ThreadPoolExecutor(1) as pool:
        try:
            future = pool.submit(copy_context().run, partial(work, [partial(tick, part) for part in range(parts)]))
            for _ in progress(percents(future), description, 100, "%"):
                pass
            return future.result()
        finally:
            stop.set()
