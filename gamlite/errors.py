"""The errors and warnings that users see, and the phrases that they share."""

import difflib
from collections.abc import Callable, Collection, Iterable
from numbers import Integral, Real
from typing import Any


class FormulaError(ValueError):
    """The formula cannot be read, or asks for something impossible.

    Examples
    --------
    >>> try:
    ...     gl.lm("y ~ x + 2", {"x": [1, 2], "y": [3, 4]})
    ... except gl.FormulaError as error:
    ...     print(str(error).partition(".")[0])
    A constant is not a term
    """


class DataError(ValueError):
    """The data cannot give the fit or prediction that was asked for.

    Examples
    --------
    >>> try:
    ...     gl.lm("y ~ x", {"x": [], "y": []})
    ... except gl.DataError as error:
    ...     print(str(error).partition(".")[0])
    The data is empty: it has no rows
    """


class IdleArgumentError(FormulaError):
    """The argument `name` would have no effect on this formula."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


class GamliteWarning(UserWarning):
    """The result needs care. A fit's warnings also stay in its summary.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=gl.GamliteWarning):
    ...     fit = gl.lm("y ~ x + I(2 * x)", {"x": [1, 2, 3], "y": [1, 3, 2]})
    >>> print(*fit.summary().notes)
    Aliased columns were left out: I(2 * x) (determined by x).
    """


def listing(items: Iterable[object], most: int = 6) -> str:
    """The first few items, and how many more there are."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def suggestion(word: object, choices: Iterable[object]) -> str:
    """A sentence that offers the nearest choice, or nothing if none is near."""
    folded = {str(choice).strip().casefold(): choice for choice in choices}
    near = difflib.get_close_matches(str(word).strip().casefold(), folded, n=1, cutoff=0.7)
    return f" Did you mean {folded[near[0]]!r}?" if near else ""


def check_choice(name: str, value: Any, choices: Collection[Any], error: type[ValueError] = ValueError) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        options = ", ".join(map(repr, choices))
        raise error(f"{name}={value!r} is not one of {options}.{suggestion(value, choices)}")


def check_level(level: float) -> None:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"level={level!r} must lie between 0 and 1, such as 0.95.")


def check_whole(name: str, value: Any, least: int = 0) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name}={value!r} must be a whole number, {least} or more.")


def without_idle(function: Callable[..., Any], *args: Any, **arguments: Any) -> Any:
    """Call a fitting function with arguments that were given for other formulas, less those that this one ignores."""
    try:
        return function(*args, **arguments)
    except IdleArgumentError as error:
        del arguments[error.name]
    return without_idle(function, *args, **arguments)
