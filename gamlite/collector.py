"""Sparing the garbage collector's work while the package is imported."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_objects() -> Iterator[None]:
    """For code that makes many objects and little garbage.

    The collector would look through them again and again, which is a quarter of the time to a first summary.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # This puts them in the oldest generation. It would also undo a freeze of the program's own.
        if not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
