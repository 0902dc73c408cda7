"""The limits and switches that `gl.options` moves."""

import os
from dataclasses import dataclass, replace
from numbers import Real

from gamlite.errors import DataError


def _usable_cores() -> int:
    """Schedulers and process pools share the cores out with OMP_NUM_THREADS, which may be a list by nesting level."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    allowed = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(allowed) or cores) if allowed.isdecimal() else cores


@dataclass(frozen=True)
class Settings:
    max_bytes: int = 4 * 2**30
    max_subset: int = 50
    threads: int = _usable_cores()
    progress: bool = True


_current = Settings()


def settings() -> Settings:
    return _current


class options:
    """Change limits for the whole process: for good, or inside a `with` block.

    Parameters
    ----------
    max_bytes : float, optional
        The most working memory that one request may need (4 GiB).
    max_subset : int, optional
        The most candidates that `best_subset` searches (50).
    threads : int, optional
        The threads that share the rows (one per core, up to OMP_NUM_THREADS). Results do not depend on it.
    progress : bool, optional
        Whether long runs show a progress bar, on a terminal or in a notebook (True).

    Examples
    --------
    >>> with gl.options(threads=1):
    ...     fit = gl.lm("wage ~ age", gl.load_dataset("Wage"))
    """

    def __init__(
        self,
        *,
        max_bytes: float | None = None,
        max_subset: int | None = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        global _current
        self._before = _current
        _current = replace(
            _current,
            max_bytes=_positive("max_bytes", max_bytes, _current.max_bytes),
            max_subset=_positive("max_subset", max_subset, _current.max_subset),
            threads=_positive("threads", threads, _current.threads),
            progress=_current.progress if progress is None else bool(progress),
        )

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        global _current
        _current = self._before

    def __repr__(self) -> str:
        return repr(_current)


def _positive(name: str, value: float | None, unchanged: int) -> int:
    if value is None:
        return unchanged
    if not (isinstance(value, Real) and 1 <= value < float("inf")):
        raise ValueError(f"{name}={value!r} must be a finite number of at least 1.")
    return int(value)


def _in_units(size: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1024
    return f"{size:.3g} TiB"


def check_memory(floats: float, what: str, remedy: str = "Use a smaller model") -> None:
    """Refuse, before it starts, a job that would hold this many float64 values."""
    if 8 * floats > _current.max_bytes:
        raise DataError(
            f"{what} would need about {_in_units(8 * floats)} of memory, and the limit is "
            f"{_in_units(_current.max_bytes)}. {remedy}, or raise gl.options(max_bytes=)."
        )
