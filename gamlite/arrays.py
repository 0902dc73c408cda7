"""The array type, and what kernels are made with."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import numba
import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
Function = TypeVar("Function", bound=Callable[..., Any])

EPSILON = float(np.finfo(float).eps)


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. Kernels release the GIL, so that threads can share rows."""
    return _compiled(function, fastmath=False)


def summing_kernel(function: Function) -> Function:
    """A kernel whose sums may be regrouped into vector lanes. The grouping is fixed, so results repeat."""
    return _compiled(function, fastmath={"reassoc", "contract"})


def _compiled(function: Any, fastmath: bool | set[str]) -> Any:
    # numba names the cache's files after the function, and watches only the function's own file for changes.
    function.__qualname__ += f"_{_imports_checksum(function):08x}"
    # No kernel is called from C, and the wrapper for that is a seventh of the time to compile.
    compiled = numba.njit(nogil=True, error_model="numpy", fastmath=fastmath, no_cfunc_wrapper=True)(function)
    # Where no folder can be written, each process compiles for itself.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


def _imports_checksum(function: FunctionType) -> int:
    """Of all that is compiled in from elsewhere: these options, and the kernels and constants of its module."""
    parts = [str(_file_checksum(__file__))]
    for name, value in function.__globals__.items():
        if type(value) in (int, float):
            parts.append(f"{name}={value}")
        elif type(value).__module__.startswith("numba") and (inner := getattr(value, "__wrapped__", None)):
            # Another kernel's name holds the checksum of its own imports.
            parts.append(f"{inner.__qualname__}={_file_checksum(inner.__code__.co_filename)}")
    return zlib.crc32(" ".join(parts).encode())


@cache
def _file_checksum(path: str) -> int:
    return zlib.crc32(Path(path).read_bytes()) if Path(path).is_file() else 0


@summing_kernel
def dot(left: Array, right: Array) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total
