"""The array type, and what kernels are made with."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

EPSILON = float(np.finfo(float).eps)


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. Kernels release the GIL, so that threads can share rows."""
    compile_ = numba.njit(cache=True, nogil=True, error_model="numpy")
    return compile_(function)


def summing_kernel(function: Function) -> Function:
    """A kernel whose sums may be regrouped into vector lanes. The grouping is fixed, so results repeat."""
    return numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})(function)


@summing_kernel
def dot(left: Array, right: Array) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total
