"""formulaic's own table of transforms, which is all that statsmodels' formulas can see when they predict."""

from collections.abc import Callable
from typing import Any

from formulaic.transforms import TRANSFORMS


def register(name: str, value: Any) -> None:
    TRANSFORMS.setdefault(name, value)


def registered(name: str) -> Callable[..., Any] | None:
    return TRANSFORMS.get(name)
