"""The values of a frozen expression, in which every name is a column."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.data.table import Categorical, Column, Table
from gamlite.data.text import why_not_numbers
from gamlite.errors import DataError, FormulaError, suggestion
from gamlite.formula.functions import ON_ANYTHING, ON_NUMBERS, as_column
from gamlite.formula.syntax import Call, Constant, Name, Node, label_of, names_in
from gamlite.profiles import profile

# The names of `profile` in a formula. A caller's own function of that name comes first.
PROFILE = ("profile", "gl.profile", "gamlite.profile")


def evaluate(node: Node, columns: Mapping[str, Any]) -> Any:
    """The expression's value, unchecked: it may be a constant, or hold NaN."""
    if isinstance(node, Name):
        return columns[node.name]
    if isinstance(node, Constant):
        return node.value
    if node.function is not None:
        function, read = node.function, _for_caller
    elif node.name in ON_NUMBERS:
        function, read = ON_NUMBERS[node.name], as_numbers
    elif node.name in PROFILE:
        function, read = profile, _text_or_numbers
    else:
        function, read = ON_ANYTHING[node.name], _unchanged
    args = [read(arg, evaluate(arg, columns)) for arg in node.args]
    keywords = {key: read(arg, evaluate(arg, columns)) for key, arg in node.keywords}
    if isinstance(function, np.ufunc) and (keywords or len(args) != function.nin):
        # A further argument would be an array to overwrite.
        raise FormulaError(f"{node.text}: {node.name} takes {function.nin} unnamed argument(s).")
    return as_column(node.text, call(node, function, args, keywords))


def call(node: Call, function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Call a formula's function, and put the call's text before any complaint."""
    try:
        return function(*args, **keywords)
    except (FormulaError, DataError) as error:
        if str(error).startswith(node.text):
            raise
        raise type(error)(f"{node.text}: {error}") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise FormulaError(f"{node.text}: {_misuse(function, args, keywords) or error}") from error


def _misuse(function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> str | None:
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return None
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **keywords)
    except TypeError as error:
        unknown = [key for key in keywords if key not in signature.parameters]
        hint = suggestion(unknown[0], signature.parameters) if unknown else ""
        return f"{error}.{hint} Its arguments are {', '.join(signature.parameters)}."
    return None


def _unchanged(node: Node, value: Any) -> Any:
    return value


def _text_or_numbers(node: Node, value: Any) -> Any:
    return value if isinstance(value, str) else as_numbers(node, value)


def _for_caller(node: Node, value: Any) -> Any:
    """Copies, as the caller's function may write to its arguments; and whole constants as ints."""
    if isinstance(value, Categorical):
        return value.objects()
    if isinstance(node, Constant) and isinstance(value, float) and node.text.isdigit():
        return int(value)
    return value.copy() if isinstance(value, np.ndarray) else value


def as_numbers(node: Node, value: Any) -> Array:
    if isinstance(value, Categorical):
        present = [level for level, count in zip(value.levels, value.counts(), strict=True) if count]
        raise DataError(why_not_numbers(label_of(node), present))
    try:
        if value is not None and not isinstance(value, str):
            return np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        pass
    raise FormulaError(f"{node.text} is not a number.")


def column(node: Node, table: Table) -> Column:
    """A finite value for each row, or a matrix with a row for each."""
    if isinstance(node, Name):
        return table.columns[node.name]
    values = evaluate(node, table.columns)
    if isinstance(node, Constant) and np.ndim(values) == 0:
        values = np.full(table.n, as_numbers(node, values))
    shape = values.codes.shape if isinstance(values, Categorical) else np.shape(values)
    if shape[:1] != (table.n,) or len(shape) > 2:
        raise FormulaError(f"{node.text} must give one value for each row.")
    if not isinstance(values, Categorical) and not np.isfinite(values).all():
        raise DataError(_why_not_finite(node, table, values))
    return values


def numbers(node: Node, table: Table) -> Array:
    """One finite float64 for each row."""
    values = as_numbers(node, column(node, table))
    if values.ndim != 1:
        raise FormulaError(f"{node.text} gives several columns where one is needed.")
    return values


def _why_not_finite(node: Node, table: Table, values: Array) -> str:
    place = tuple(np.argwhere(~np.isfinite(values))[0])
    row = table[np.array(place[:1])].columns
    inputs = {name: _for_caller(node, row[name]).tolist()[0] for name in names_in(node)}
    where = " and ".join(f"{name} = {value!r}" for name, value in inputs.items())
    return (
        f"{node.text} is {values[place]}{f' where {where}' if where else ''}. "
        "Leave such rows out, or use a transform that is defined for them."
    )
