"""How an object states what a saved file must hold of it, and reads that back.

The keys of `state` are the format, which docs/saving.md lists. They stay when a class is changed, moved or renamed.
"""

from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse

State = dict[str, Any]

KINDS: dict[str, type["Saved"]] = {}
_REQUIRED: Any = object()
_SCALARS: dict[Any, Any] = {float: Real, int: Integral, bool: (bool, np.bool_)}


class UnknownContentError(Exception):
    """A file has a kind of record, or a key, that this release does not know."""


class Saved:
    """A subclass joins the format by setting `kind`. A key whose value is None is left out of the file."""

    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    def state(self) -> State:
        raise ValueError(f"This fit holds a {type(self).__name__}, which cannot be saved.")

    @classmethod
    def restore(cls, saved: "Record") -> Self:
        """The kernels check no bounds, so this must refuse any sizes that disagree."""
        raise NotImplementedError


class Functions(NamedTuple):
    """What a file holds only by name: the caller's `own` functions, and gamlite's fitting `methods`."""

    own: Mapping[str, Callable[..., Any]]
    methods: Mapping[str, Callable[..., Any]]


class Record:
    """The values of one saved state. Each is checked as it is taken, and a wrong one raises ValueError."""

    def __init__(self, values: Mapping[str, Any], functions: Functions) -> None:
        self.functions = functions
        self._left = {key: value for key, value in values.items() if value is not None}
        self._sections: list[Record] = []

    def __contains__(self, key: str) -> bool:
        return key in self._left

    def take(self, key: str, type_: Any, default: Any = _REQUIRED) -> Any:
        if key not in self._left:
            require(default is not _REQUIRED, f"{key} is missing")
            return default
        return _checked(key, self._left.pop(key), type_)

    def many(self, key: str, type_: Any) -> tuple[Any, ...]:
        return tuple(_checked(key, item, type_) for item in self.take(key, tuple))

    def mapping(self, key: str, type_: Any) -> dict[str, Any]:
        return {_checked(key, name, str): _checked(key, item, type_) for name, item in self.take(key, dict).items()}

    def array(self, key: str, *shape: int | None, kinds: str = "f", optional: bool = False) -> Any:
        """None stands for any length. `kinds` are NumPy's letters."""
        if optional and key not in self:
            return None
        return checked_array(self.take(key, object), *shape, kinds=kinds)

    def square(self, key: str) -> Any:
        matrix = self.array(key, None, None)
        return checked_array(matrix, len(matrix), len(matrix))

    def section(self, key: str) -> "Record":
        return self._nested(self.take(key, dict))

    def sections(self, key: str) -> list["Record"]:
        return [self._nested(values) for values in self.many(key, dict)]

    def _nested(self, values: State) -> "Record":
        self._sections.append(Record(values, self.functions))
        return self._sections[-1]

    def unread(self) -> list[str]:
        return [*self._left, *(key for section in self._sections for key in section.unread())]


def restored(kind: str, values: State, functions: Functions) -> Any:
    if kind not in KINDS:
        raise UnknownContentError(f"a record of the kind {kind!r:.60}")
    saved = Record(values, functions)
    try:
        found = KINDS[kind].restore(saved)
    except ValueError as error:
        raise ValueError(f"in a {kind} record, {error}") from None
    # To ignore a key might give other numbers than the fit's own.
    if unread := saved.unread():
        raise UnknownContentError(f"{unread[0]!r:.60} in a {kind} record")
    return found


def require(holds: Any, complaint: str = "the sizes disagree") -> None:
    if not holds:
        raise ValueError(complaint)


def _checked(key: str, value: Any, type_: Any) -> Any:
    require(isinstance(value, _SCALARS.get(type_, type_)), f"{key} has the wrong type")
    return value


def checked_array(array: Any, *shape: int | None, kinds: str = "f") -> Any:
    require(isinstance(array, np.ndarray | sparse.sparray), "an array is missing")
    kind = array.dtype.kind
    require(kind in kinds and (kind != "f" or array.dtype == np.float64), f"an array holds {array.dtype}")
    agrees = array.ndim == len(shape) and all(size in (None, own) for size, own in zip(shape, array.shape, strict=True))
    require(agrees, f"an array has the shape {array.shape}, where {shape} is needed")
    return array


def checked_order(values: Any, least: int) -> Any:
    """A vector of at least so many finite values, which never fall."""
    require(len(checked_array(values, None)) >= least)
    require(np.isfinite(values).all() and (values[1:] >= values[:-1]).all(), "places are out of order")
    return values
