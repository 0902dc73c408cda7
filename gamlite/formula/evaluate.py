"""The values of a frozen expression, in which every name is a column."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.data.lists import Lists
from gamlite.data.table import Categorical, Table
from gamlite.data.text import why_not_numbers
from gamlite.errors import DataError, FormulaError, suggestion
from gamlite.formula.functions import ON_ANYTHING, ON_NUMBERS, as_column
from gamlite.formula.syntax import Call, Constant, Name, Node, label_of, names_in
from gamlite.profiles import profile
from gamlite.spellings import r_argument

# The names of `profile` in a formula.
PROFILE = ("profile", "gl.profile", "gamlite.profile")


@dataclass(frozen=True, eq=False)
class Vector:
    """A vector parameter among the columns, marked so that it is not taken for one of them."""

    entries: Array


def evaluate(node: Node, columns: Mapping[str, Any]) -> Any:
    """The expression's value, unchecked: it may be a constant, or hold NaN."""
    if isinstance(node, Name):
        return value.entries if isinstance(value := columns[node.name], Vector) else value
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
    if isinstance(function, np.ufunc) and (node.keywords or len(node.args) != function.nin):
        # A further argument would be an array to overwrite.
        raise FormulaError(f"{node.text}: {node.name} takes {function.nin} unnamed argument(s).")
    values = [evaluate(arg, columns) for arg in node.children]
    lists = None
    if node.function is not None or node.name != "total":
        lists, values = flattened(node, values, columns)
    values = [read(arg, value) for arg, value in zip(node.children, values, strict=True)]
    keywords = {key: value for (key, _), value in zip(node.keywords, values[len(node.args) :], strict=True)}
    result = as_column(node.text, call(node, function, values[: len(node.args)], keywords))
    if lists is None:
        return result
    if isinstance(result, Categorical) or np.shape(result) != lists.values.shape:
        raise FormulaError(f"{node.text} must give a number for each number in the lists. To sum a list, use total().")
    return lists.with_values(np.asarray(result, float))


def flattened(node: Call, values: list[Any], columns: Mapping[str, Any]) -> tuple[Lists | None, list[Any]]:
    """The deepest lists among a call's arguments, and the arguments with a value for each number in those."""
    listed = [(arg, value) for arg, value in zip(node.children, values, strict=True) if isinstance(value, Lists)]
    if not listed:
        return None, values
    deepest_arg, deepest = max(listed, key=lambda pair: pair[1].depth)
    for arg, value in listed:
        deepest.check_matches(value, deepest_arg.text, arg.text)

    def spread(arg: Node, value: Any) -> Any:
        if isinstance(value, Categorical):
            return value[deepest.spread(np.arange(len(value)))]
        is_vector = isinstance(arg, Constant) or (isinstance(arg, Name) and isinstance(columns[arg.name], Vector))
        return deepest.spread(value) if isinstance(value, Lists) or (np.ndim(value) and not is_vector) else value

    return deepest, [spread(arg, value) for arg, value in zip(node.children, values, strict=True)]


def call(node: Call, function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Call a formula's function, and put the call's text before any complaint."""
    try:
        return function(*args, **keywords)
    except (FormulaError, DataError) as error:
        if str(error).startswith(node.text):
            raise
        raise type(error)(f"{node.text}: {error}") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise FormulaError(f"{node.text}: {_misuse(node, function, args, keywords) or error}") from error


def _misuse(node: Call, function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> str | None:
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return None
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **keywords)
    except TypeError as error:
        unknown = [key for key in keywords if key not in signature.parameters]
        if unknown and (rule := r_argument(node.name, unknown[0], keywords[unknown[0]], signature.parameters)):
            return f"{error}. {rule}"
        own = signature.parameters.values()
        named = [each.name for each in own if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        listed = ["its variables"] * any(each.kind == each.VAR_POSITIONAL for each in own) + named
        hint = suggestion(unknown[0], named) if unknown else ""
        return f"{error}.{hint} Its arguments are {', '.join(listed)}."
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
    if isinstance(value, Lists):
        # As from a matrix of one column.
        if value.depth == 1 and (value.lengths == 1).all():
            return value.values
        raise DataError(f"{label_of(node)} has a list in each row, where one number is needed. total() sums a list.")
    try:
        if value is not None and not isinstance(value, str):
            return np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        pass
    raise FormulaError(f"{node.text} is not a number.")


def column(node: Node, table: Table) -> Any:
    """A finite value for each row, a matrix with a row for each, or lists."""
    if isinstance(node, Name):
        return table.columns[node.name]
    values = evaluate(node, table.columns)
    if isinstance(node, Constant) and np.ndim(values) == 0:
        values = np.full(table.n, as_numbers(node, values))
    if isinstance(values, Lists):
        if not (is_finite := np.isfinite(values.values)).all():
            place = int(is_finite.argmin())
            raise DataError(
                f"{node.text} is {values.values[place]} in {values.row_name(place, values.depth)}. "
                "Leave such rows out, or use a transform that is defined for them."
            )
        return values
    shape = values.codes.shape if isinstance(values, Categorical) else np.shape(values)
    if shape[:1] != (table.n,) or len(shape) > 2:
        raise FormulaError(f"{node.text} must give one value for each row.")
    if not isinstance(values, Categorical) and not np.isfinite(values).all():
        raise DataError(why_not_finite(node, table, values))
    return values


def numbers(node: Node, table: Table) -> Array:
    """One finite float64 for each row."""
    return as_one_column(node, column(node, table))


def as_one_column(node: Node, value: Any) -> Array:
    values = as_numbers(node, value)
    if values.ndim != 1:
        raise FormulaError(f"{node.text} gives several columns where one is needed.")
    return values


def why_not_finite(node: Node, table: Table, values: Array) -> str:
    place = tuple(np.argwhere(~np.isfinite(values))[0])
    row = table[np.array(place[:1])].columns
    plain = [name for name in names_in(node) if name in row and not isinstance(row[name], Lists)]
    inputs = {name: _for_caller(node, row[name]).tolist()[0] for name in plain}
    where = " and ".join(f"{name} = {value!r}" for name, value in inputs.items())
    if lists := [column for column in row.values() if isinstance(column, Lists) and column.labels is not None]:
        where = " and ".join(filter(None, [where, f"the lists are those of {lists[0].row_name(0)}"]))
    return (
        f"{node.text} is {values[place]}{f' where {where}' if where else ''}. "
        "Leave such rows out, or use a transform that is defined for them."
    )
