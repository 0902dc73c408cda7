"""The constants and functions that a formula takes from its caller."""

import datetime
import inspect
import sys
from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping
from numbers import Real
from types import FrameType
from typing import Any

import numpy as np
import pandas as pd

from gamlite import spellings
from gamlite.data.columns import read_column
from gamlite.data.layout import no_such_column
from gamlite.data.table import Categorical
from gamlite.errors import FormulaError
from gamlite.formula.contrasts import CONTRAST_NAMES, R_SHORT_NAMES, Contrast
from gamlite.formula.functions import CONSTANTS
from gamlite.formula.syntax import Call, Constant, Name, Node, walk

Scope = Mapping[str, Any]

_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")
_DATES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)
_LISTS = (list, tuple, range, np.ndarray, pd.Series, pd.Index)


def caller_scope(env: Scope | None) -> Scope:
    """`env`, or else the variables of whoever called the function that calls this one."""
    if env is not None:
        if not isinstance(env, Mapping):
            raise FormulaError(f"env must be a dict of constants and functions, not {type(env).__name__}.")
        return env
    frame: FrameType = sys._getframe(2)
    while frame.f_globals.get("__name__") == spellings.__name__ and frame.f_back:
        frame = frame.f_back
    layers = [frame.f_locals]
    while frame.f_code.co_name in _COMPREHENSIONS and frame.f_back:
        frame = frame.f_back
        layers.append(frame.f_locals)
    return ChainMap(*layers, frame.f_globals)


def resolve(
    nodes: Iterable[Node], columns: Collection[str], scope: Scope, has_index: bool = False
) -> tuple[list[str], dict[str, Any]]:
    """The columns that the expressions use, and copies of what they take from the scope."""
    known = set(columns)
    used: dict[str, None] = {}
    kept: dict[str, Any] = {}
    for root in nodes:
        for node in walk(root):
            if isinstance(node, Call) and node.keywords:
                _refuse_xt(node)
            if isinstance(node, Name) and node.name in known:
                used[node.name] = None
            elif isinstance(node, Name):
                kept[node.name] = _constant(node.name, node is root, list(columns), scope, has_index)
            elif (name := getattr(node, "name", "")) and _is_function(scope.get(name)):
                kept[name] = scope[name]
    return list(used), kept


def _refuse_xt(call: Call) -> None:
    """What mgcv's xt holds could not be read, and that error would hide the one that says so."""
    options = dict(call.keywords)
    if call.name in ("s", "te", "ti", "t2") and "xt" in options:
        kinds = (
            [node.value for node in walk(options["bs"]) if isinstance(node, Constant)] if "bs" in options else ["tp"]
        )
        spellings.refuse_xt(call.text, kinds)


def _is_function(value: Any) -> bool:
    # Python's own builtins stay out of reach under any name.
    return callable(value) and getattr(value, "__module__", None) not in ("builtins", "io", "_io")


def is_constant(name: str, scope: Scope) -> bool:
    """Whether the name is a number or the like, of the caller's or built in."""
    return name in CONSTANTS or (name in scope and _is_plain(scope[name]))


def is_own_function(value: Any) -> bool:
    """Whether the user wrote it, rather than imported it from a library."""
    return inspect.isfunction(value) and value.__module__ == "__main__"


def _constant(name: str, is_term: bool, columns: list[str], scope: Scope, has_index: bool) -> Any:
    if not is_term and name in CONTRAST_NAMES:
        return Contrast(CONTRAST_NAMES[name])
    if not is_term and name in scope and _is_plain(scope[name]):
        return _copied(name, scope[name])
    if not is_term and name in CONSTANTS:
        return CONSTANTS[name]
    if not is_term and name in R_SHORT_NAMES:
        return Contrast(name)
    outside = isinstance(scope.get(name), _LISTS)
    raise FormulaError(
        no_such_column(name, columns, has_index) + (" Values that vary by row must be in the data." if outside else "")
    )


def _is_plain(value: Any) -> bool:
    return value is None or isinstance(value, (str, Real, np.bool_, *_DATES, *_LISTS))


def _copied(name: str, value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if not isinstance(value, _LISTS):
        return float(_copied(name, [value])[0])
    if isinstance(value, list | tuple) and len({np.shape(entry) for entry in value}) > 1:
        return tuple(_copied(name, entry) for entry in value)
    if np.ndim(np.array(value, object)) != 1 or pd.Series(value).dtype.kind == "f":
        return np.array(value, dtype=float)
    values = read_column(name, pd.Series(value)).values
    return values.objects() if isinstance(values, Categorical) else values
