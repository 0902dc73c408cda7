"""Keeping what follows from the knots alone. Simulations, bootstraps and refits meet the same knots again and again."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import TypeVar

import numpy as np

from gamlite.arrays import Array

Result = TypeVar("Result")


def remembered(most_values: int) -> Callable[[Callable[[Array], Result]], Callable[[Array], Result]]:
    """For a function of one array of floats, while that is so small. Its results are shared, so must not be changed."""

    def decorate(function: Callable[[Array], Result]) -> Callable[[Array], Result]:
        @lru_cache(maxsize=64)
        def by_content(content: bytes, shape: tuple[int, ...]) -> Result:
            return function(np.frombuffer(content).reshape(shape).copy())

        @wraps(function)
        def call(values: Array) -> Result:
            return function(values) if values.size > most_values else by_content(values.tobytes(), values.shape)

        return call

    return decorate
