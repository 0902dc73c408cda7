"""Holding BLAS to one thread: its own would compete with ours, and make the last bits depend on their number.

OpenBLAS on pthreads has one limit for the process. MKL, and OpenBLAS on OpenMP, have one for each calling thread.
"""

import threading
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the controller looks for it)
from threadpoolctl import ThreadpoolController


class _Hold:
    """Counts those who hold some libraries to one thread. The last to leave restores their limits."""

    def __init__(self) -> None:
        self._users = 0
        self._before: list[int] = []

    def take(self, libraries: list[Any]) -> None:
        if not self._users:
            self._before = [library.get_num_threads() for library in libraries]
            _set_threads(libraries, [1] * len(libraries))
        self._users += 1

    def release(self, libraries: list[Any]) -> None:
        self._users -= 1
        if not self._users:
            _set_threads(libraries, self._before)


class _ThreadHold(_Hold, threading.local):
    """A separate count in each thread."""


class _SerialBlas:
    def __init__(self) -> None:
        self._lock, self._process, self._thread = threading.Lock(), _Hold(), _ThreadHold()

    def __enter__(self) -> None:
        with self._lock:
            shared, own = _libraries()
            self._process.take(shared)
        if own:
            self._thread.take(own)

    def __exit__(self, *exception: object) -> None:
        shared, own = _libraries()
        if own:
            self._thread.release(own)
        with self._lock:
            self._process.release(shared)


def _set_threads(libraries: list[Any], counts: list[int]) -> None:
    for library, count in zip(libraries, counts, strict=True):
        library.set_num_threads(count)
        # OpenBLAS's controller would ignore every other thread from now on, and the next call may be another's.
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


@cache
def _libraries() -> tuple[list[Any], list[Any]]:
    """Those with one limit for the process, and those with one for each thread."""
    shared: list[Any] = []
    own: list[Any] = []
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        scope = library.info(debugging_info=True)["thread_limit_scope"]
        (own if scope == "current_thread" else shared).append(library)
        _set_threads([library], [library.get_num_threads()])
    return shared, own


serial_blas = _SerialBlas()
