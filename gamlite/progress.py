"""Progress bars for long runs. Short runs show nothing."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from gamlite.settings import settings

Item = TypeVar("Item")

QUIET_SECONDS = 1.0


def progress(items: Iterable[Item], description: str, total: int | None = None, unit: str = "step") -> Iterator[Item]:
    """The items, with a bar on stderr that appears after a second and is erased at the end."""
    if not settings().progress:
        yield from items
        return
    from tqdm import tqdm

    with tqdm(items, description, total, leave=False, unit=unit, delay=QUIET_SECONDS) as bar:
        yield from bar
