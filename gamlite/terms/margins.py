"""The arguments of `te` and `ti`, shared out among their margins."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gamlite.errors import FormulaError
from gamlite.formula.variable import Variable, flag, whole

CYCLIC = ("cc", "cp")
# As in mgcv, a margin of several variables is a thin plate, even where one of these is asked for.
_ONLY_CURVES = ("cr", "cs", "ps", "cp")


@dataclass(frozen=True)
class Margin:
    """What is asked of one basis: `kind` is its `bs`, and `options` are those of `m`, `knots` and `period` it got."""

    xs: list[Variable]
    kind: Any
    k: Any
    options: dict[str, Any]


def given(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def read_margins(xs: list[Variable], *, d: Any, k: Any, bs: Any, m: Any, knots: Any, period: Any) -> list[Margin]:
    counts = [1] * len(xs) if d is None else [whole("d", count) for count in np.atleast_1d(d)]
    if sum(counts) != len(xs):
        raise FormulaError(f"d counts the variables of each margin, so it must add up to {len(xs)}.")
    groups = [xs[end - count : end] for count, end in zip(counts, np.cumsum(counts), strict=True)]
    if bs is None and _is_nested(period):
        kinds = ["cr" if own is None else "cc" for own in each("period", period, len(groups))]
    else:
        kinds = each("bs", "cr" if bs is None else bs, len(groups))
    kinds = ["tp" if count > 1 and kind in _ONLY_CURVES else kind for kind, count in zip(kinds, counts, strict=True)]
    if knots is not None and not _is_nested(knots):
        raise FormulaError("knots needs an entry for each margin, as in knots=list(c(0, 1, 5), NULL).")
    shares = (each(name, value, len(groups)) for name, value in (("k", k), ("m", m), ("knots", knots)))
    return [
        Margin(group, kind, size, given(m=order, knots=places, period=cycle))
        for group, kind, size, order, places, cycle in zip(groups, kinds, *shares, _periods(period, kinds), strict=True)
    ]


def each(name: str, value: Any, count: int) -> list[Any]:
    """One value for all the margins, or one for each."""
    if not isinstance(value, np.ndarray | tuple):
        return [value] * count
    if len(value) not in (1, count):
        raise FormulaError(f"{name} must be one value, or one for each margin.")
    values = value.tolist() if isinstance(value, np.ndarray) and value.ndim == 1 else list(value)
    return values * (count // len(values))


def flags(name: str, value: Any, count: int) -> list[bool]:
    return [flag(name, own) for own in each(name, value, count)]


def _is_nested(value: Any) -> bool:
    return isinstance(value, tuple) or np.ndim(value) > 1


def _periods(period: Any, kinds: list[Any]) -> list[Any]:
    """An entry for each margin, or for each cyclic one. A lone cyclic margin needs no list."""
    cyclic = sum(kind in CYCLIC for kind in kinds)
    if period is None or (_is_nested(period) and len(period) == len(kinds)):
        return each("period", period, len(kinds))
    if not cyclic:
        raise FormulaError("period is that of a cyclic margin, as in bs=c('cc', 'cr').")
    if not _is_nested(period) and np.size(period) > 1:
        if cyclic > 1:
            raise FormulaError(
                "these numbers could be the ends of one period, or a length for each cyclic margin. "
                "Write period=[[0, 24], [0, 12]], or period=list(24, 12)."
            )
        period = (period,)
    periods = iter(each("period", period, cyclic))
    return [next(periods) if kind in CYCLIC else None for kind in kinds]
