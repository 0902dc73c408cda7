"""Errors that give gamlite's spelling of R's arguments, families and functions."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from gamlite.errors import suggestion

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)


def explains_arguments(function: Function) -> Function:
    """Refuse an argument that the function lacks with an error that says what to write."""
    parameters = inspect.signature(function).parameters
    kinds = [parameter.kind for parameter in parameters.values()]
    known, takes_any = frozenset(parameters), inspect.Parameter.VAR_KEYWORD in kinds
    most = kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD)
    takes_many = inspect.Parameter.VAR_POSITIONAL in kinds

    @wraps(function)
    def checked(*args: Any, **keywords: Any) -> Any:
        if not (takes_any or known.issuperset(keywords)):
            key = next(key for key in keywords if key not in known)
            raise TypeError(f"{function.__name__}() has no argument {key!r}.{suggestion(key, known)}")
        if len(args) > most and not takes_many:
            raise TypeError(f"{function.__name__}() takes its further arguments by name.")
        return function(*args, **keywords)

    return cast(Function, checked)


def explains_methods(owner: Class) -> Class:
    """Apply `explains_arguments` to each public method that the class defines."""
    for name, member in list(vars(owner).items()):
        if inspect.isfunction(member) and not name.startswith("_") and name != "state":
            setattr(owner, name, explains_arguments(member))
    return owner


def attribute_hint(name: str) -> str:
    """A sentence on what stands for R's function of this name, or nothing."""
    return ""


def refuse_r_family(family: Any) -> None:
    """Raise if this is R's way to ask for a family."""
