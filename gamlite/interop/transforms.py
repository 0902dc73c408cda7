"""Bases as the "stateful transforms" of patsy and formulaic, which statsmodels' formulas run on.

A basis keeps what it learns in a dict, `_state`, so that new rows meet the knots of the fitted ones.
"""

import sys
import traceback
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar, cast

import pandas as pd

from gamlite.errors import FormulaError
from gamlite.formula.registry import registered

Function = TypeVar("Function", bound=Callable[..., Any])

_EVALUATORS = ("patsy.eval", "formulaic.utils.stateful_transforms")


def stateful(function: Function) -> Function:
    """Let both engines hand the function its `_state`."""
    # statsmodels predicts with formulaic's own bs and poly, whatever fitted: so those must fit too.
    theirs = registered(function.__name__)

    @wraps(function)
    def transform(*args: Any, _spec: Any = None, _context: Any = None, _metadata: Any = None, **keywords: Any) -> Any:
        if _spec is not None and theirs is not None:
            return theirs(*args, _spec=_spec, _context=_context, _metadata=_metadata, **keywords)
        if _spec is not None and _spec.structure and not keywords["_state"]:
            raise FormulaError(f"This model was fitted with another {function.__name__}() than gamlite's.")
        return function(*args, **keywords)

    vars(transform).update(
        __is_stateful_transform__=True,
        get_required_variables=lambda *args, **keywords: (),
        __patsy_stateful_transform__=partial(_PatsyTransform, function),
    )
    return cast(Function, transform)


class _PatsyTransform:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._chunks: list[pd.Series] = []
        self._state: dict[str, Any] = {}

    def memorize_chunk(self, x: Any, *args: Any, **keywords: Any) -> None:
        self._chunks.append(pd.Series(x))
        self._arguments = args, keywords

    def memorize_finish(self) -> None:
        args, keywords = self._arguments
        self.transform(pd.concat(self._chunks), *args, **keywords)
        self._chunks.clear()

    def transform(self, x: Any, *args: Any, **keywords: Any) -> Any:
        return self._function(x, *args, _state=self._state, **keywords)


def refuse_to_relearn(name: str) -> None:
    """A basis that an engine reaches without giving it a state would learn afresh from each set of new rows."""
    if any(frame.f_globals.get("__name__") in _EVALUATORS for frame, _ in traceback.walk_stack(sys._getframe())):
        raise FormulaError(
            f"Called this way, {name}() would learn again from the rows to predict, and give wrong predictions. "
            f"Write `from gamlite import {name}`, and call {name}(...) in the formula by that plain name."
        )
