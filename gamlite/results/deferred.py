"""Parts of a fit that cost far more than its predictions, and so are made when first asked for."""

from collections.abc import Callable
from threading import Lock
from typing import Any, TypeVar, cast

from gamlite.runtime import computing

Value = TypeVar("Value")


class _Pending:
    """Threads that share a pass over the rows may all ask at once, and only one does the work."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make: Callable[[], Any] | None = make
        self._lock = Lock()

    def value(self) -> Any:
        with self._lock:
            if self._make is not None:
                with computing():
                    self._value, self._make = self._make(), None
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        """It is copied and pickled as its value."""
        return _same, (self.value(),)


def _same(value: Value) -> Value:
    return value


def later(make: Callable[[], Value]) -> Value:
    """Stands for the function's result in a `deferrable` field. Any warnings that it gives are dropped."""
    return cast(Value, _Pending(make))


class _Deferrable:
    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, record: Any, value: Any) -> None:
        vars(record)[self._name] = value

    def __get__(self, record: Any, owner: type) -> Any:
        if record is None:
            return self
        value = vars(record)[self._name]
        return value.value() if isinstance(value, _Pending) else value


def deferrable() -> Any:
    """In a subclass of a dataclass, lets an inherited field be given as `later(...)`."""
    return _Deferrable()
