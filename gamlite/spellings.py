"""Errors that give gamlite's spelling of R's arguments, families, bases and functions.

A hint names what gives the same model or result. Where nothing does, it says so.
"""

import inspect
import re
from collections.abc import Callable, Collection, Sequence
from functools import wraps
from typing import Any, NoReturn, TypeVar, cast

from gamlite import r_names
from gamlite.errors import FormulaError, suggestion

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

# As in mgcv::nb(theta = 2). It gives the name, and whatever is in the brackets.
_R_CALL = re.compile(r"\s*(?:\w+::)?([\w.]+)\s*(?:\((.*)\))?\s*", re.DOTALL)


def explains_arguments(function: Function) -> Function:
    """Refuse an argument that the function lacks with an error that says what to write."""
    parameters = inspect.signature(function).parameters
    kinds = {name: parameter.kind for name, parameter in parameters.items()}
    by_place = [name for name, kind in kinds.items() if kind == inspect.Parameter.POSITIONAL_OR_KEYWORD]
    by_name = [name for name, kind in kinds.items() if kind == inspect.Parameter.KEYWORD_ONLY]
    known = frozenset([*by_place, *by_name])
    takes_any, takes_many = (
        kind in kinds.values() for kind in (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
    )
    name, shown = function.__name__, [each for each in by_place if each != "self"]

    @wraps(function)
    def checked(*args: Any, **keywords: Any) -> Any:
        if not (takes_any or known.issuperset(keywords)):
            key = next(key for key in keywords if key not in known)
            listed = f"Its arguments are {', '.join([*shown, *by_name])}." if shown or by_name else "It takes none."
            raise TypeError(
                f"{name}() has no argument {key!r}. {r_argument(name, key, keywords[key], known) or listed}"
            )
        if len(args) > len(by_place) and not takes_many:
            call = ", ".join([*shown, *(f"{each}=..." for each in by_name)])
            raise TypeError(f"{name}() was given too many arguments by position. Write it as {name}({call}).")
        if len(args) < 2 and by_place[1:] == ["data"] and "data" not in keywords:
            raise TypeError(f"{name}() needs data: a formula's columns come from a table, such as {{'x': x, 'y': y}}.")
        return function(*args, **keywords)

    return cast(Function, checked)


def explains_methods(owner: Class) -> Class:
    """Apply `explains_arguments` to each public method that the class defines."""
    for name, member in list(vars(owner).items()):
        if inspect.isfunction(member) and not name.startswith("_") and name != "state":
            setattr(owner, name, explains_arguments(member))
    return owner


def r_argument(function: str, key: str, value: Any, known: Collection[str]) -> str:
    """What to write in place of R's `key=value`, in a function that has the `known` arguments; or nothing."""
    key = key.replace(".", "_").rstrip("_")
    for rule in r_names.ARGUMENTS:
        applies = function in rule.functions.split() if rule.functions else not rule.ours or rule.ours in known
        if not (applies and key in rule.names.split()):
            continue
        is_plain = isinstance(value, str | int | float)
        if is_plain and value in rule.values:
            return rule.values[value]
        if rule.hint:
            return rule.hint
        return f"Write {rule.ours}={value!r}." if is_plain else f"Write {rule.ours}=."
    return ""


def attribute_hint(name: str) -> str:
    """A sentence on what stands for R's function or component of this name, or nothing."""
    return f". Write fit.{r_names.ATTRIBUTES[name]}." if name in r_names.ATTRIBUTES else ""


def package_hint(name: str) -> str:
    """A sentence on what stands for R's function of this name, or nothing."""
    return f". For R's {name}, use {r_names.FUNCTIONS[name]}." if name in r_names.FUNCTIONS else ""


def function_hint(name: str, known: Collection[str]) -> str:
    """On a function that a formula cannot call."""
    return f" {r_names.TERMS[name]}" if name in r_names.TERMS else suggestion(name, known)


def refuse_r_basis(kind: Any) -> None:
    """Raise if this is one of mgcv's bases that gamlite lacks."""
    if isinstance(kind, str) and kind in r_names.BASES:
        raise FormulaError(f"gamlite lacks mgcv's bs={kind!r}, {r_names.BASES[kind]}")


def refuse_xt(text: str, kinds: Sequence[Any]) -> NoReturn:
    """For the smooth of this text and these bases, which has mgcv's argument xt."""
    for kind in kinds:
        refuse_r_basis(kind)
    closest = next((r_names.EXTRAS[kind] for kind in kinds if kind in r_names.EXTRAS), "Leave it out.")
    raise FormulaError(f"{text}: gamlite has no counterpart of mgcv's xt. {closest}")


def refuse_r_family(family: Any) -> None:
    """Raise if this is R's way to ask for a family: a call as text, or one of mgcv's names."""
    found = _R_CALL.fullmatch(family) if isinstance(family, str) else None
    if found is None:
        return
    name, inside = found[1], found[2]
    if name in r_names.LACKING_FAMILIES:
        raise ValueError(
            f"gamlite lacks R's family {name}. The closest is another model: {r_names.LACKING_FAMILIES[name]}."
        )
    if name in r_names.FAMILIES and (inside is not None or r_names.FAMILIES[name].spelling != f"family={name!r}"):
        raise ValueError(f"family={family!r} is R's spelling. {_family_hint(r_names.FAMILIES[name], inside or '')}")


def _family_hint(family: r_names.Family, inside: str) -> str:
    """Every argument of R's call must find a place in the hint, or the model would change."""
    given, places = {}, iter(family.arguments.split())
    for part in filter(str.strip, re.split(r",(?![^(]*\))", inside)):
        key, value = part.split("=", 1) if re.match(r"[\s\w.]+=", part) else ("", part)
        given[key.strip() or next(places, "its further argument")] = value.strip().strip("'\"")
    link, spelling = given.pop("link", family.link), family.spelling
    if "variance" in family.arguments:
        spelling = r_names.VARIANCES.get(given.pop("variance", "constant").replace(" ", ""), "")
    if "theta" in given and spelling == r_names.FAMILIES["nb"].spelling and not given["theta"].startswith("-"):
        spelling = r_names.FAMILIES["negbin"].spelling
    if "{" in spelling:
        spelling = spelling.format(given.pop(family.arguments.split()[0], "..."))
    lost = [key for key in given if key not in family.idle.split()]
    if not spelling:
        return "gamlite has no counterpart of its variance. For a power of the mean, there is gl.Tweedie(power=)."
    spelling += f", link={link!r}" if link else ""
    if lost:
        return f"gamlite has no counterpart of its {lost[0]}. Without that, the model is {spelling}."
    return f"Write {spelling}."
