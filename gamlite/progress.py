"""Progress bars for long runs. Short runs show nothing."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import TypeVar

from gamlite.runtime import seconds_running
from gamlite.settings import settings

Item = TypeVar("Item")

QUIET_SECONDS = 1.0


@contextmanager
def progress_bar(description: str, total: int | None = None, unit: str = "step") -> Iterator[Callable[[int], object]]:
    """Gives a function that advances a bar on stderr, which is erased at the end.

    The bar appears once the user's call has run for a second, so that many short stages show too.
    """
    if not settings().progress:
        yield lambda steps: None
        return
    from tqdm import tqdm

    with tqdm(None, description, total, leave=False, unit=unit, delay=max(QUIET_SECONDS - seconds_running(), 0)) as bar:
        yield bar.update


def progress(items: Iterable[Item], description: str, total: int | None = None, unit: str = "step") -> Iterator[Item]:
    """The items, with a bar that counts them."""
    with progress_bar(
        description, len(items) if total is None and isinstance(items, Sized) else total, unit
    ) as advance:
        for item in items:
            yield item
            advance(1)
