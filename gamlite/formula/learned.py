"""Functions that look at all the fitted rows. Each becomes a constant, or a row-by-row expression."""

from collections.abc import Callable, Hashable
from itertools import pairwise
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.errors import DataError, FormulaError, counted, listing, suggestion
from gamlite.formula.evaluate import numbers
from gamlite.formula.functions import time_names
from gamlite.formula.syntax import Call, Constant, Node, names_in
from gamlite.formula.variable import Variable, constants, flag, number, variable, whole
from gamlite.runtime import total

MAX_SEQUENCE = 10**6
MAX_INTERVALS = 10**5


def _apply(name: str, x: Node, *values: Any) -> Call:
    return Call(name, (x, *(Constant(value, "") for value in values)), (), x.text)


def _listed(x: Any, least: int = 1) -> Array:
    if len(values := constants("x", x)) < least:
        raise FormulaError(f"it needs a column, or at least {counted(least, 'number')}.")
    return values


def _summary(of_rows: Callable[[Variable], Any], of_list: Callable[[Array], Any], least: int = 1) -> Callable[..., Any]:
    def summarise(x: Any, *, na_rm: bool = True) -> Any:
        # Missing rows are gone already, so R's na.rm holds either way.
        return of_rows(x) if isinstance(x, Variable) else of_list(_listed(x, least))

    return summarise


def _extreme(pick: Callable[..., float], end: int) -> Callable[..., float]:
    def extreme(x: Any, *others: Any, na_rm: bool = True) -> float:
        return pick(v.range()[end] if isinstance(v, Variable) else pick(_listed(v)) for v in (x, *others))

    return extreme


def _quantile(x: Any, probs: Any = (0, 0.25, 0.5, 0.75, 1), *, na_rm: bool = True) -> Any:
    shares = constants("probs", probs)
    if ((shares < 0) | (shares > 1)).any():
        raise FormulaError("probs must lie between 0 and 1.")
    found = x.quantiles(shares) if isinstance(x, Variable) else np.quantile(_listed(x), shares)
    return found if np.ndim(probs) else found[0]


def _combine(*parts: Any) -> Any:
    if any(isinstance(part, Variable) for part in parts):
        raise FormulaError("a list holds constants, not columns.")
    items = [item for part in parts for item in np.atleast_1d(np.array(part, object))]
    return np.array(items, object if any(isinstance(item, str) for item in items) else float)


def _is_in(x: Any, values: Any) -> Node:
    if isinstance(values, Variable):
        raise FormulaError(f"the right side must be constants, but {values.label!r} varies by row. Use == instead.")
    return _apply("%in%", variable("the left side", x).node, values)


def _sequence(*args: Any, **keywords: Any) -> Array:
    """R's `seq(from, to, by, length.out)`; `from` cannot be a parameter's name in Python."""
    if len(args) == 1 and not keywords:
        args = (1.0, *args)
    if "length" in keywords:
        keywords["length_out"] = keywords.pop("length")
    names = [name for name in ("from", "to", "by", "length_out") if name not in keywords]
    given = {key: number(key, value) for key, value in (dict(zip(names, args, strict=False)) | keywords).items()}
    if set(given) == {"from", "to", "length_out"}:
        return np.linspace(given["from"], given["to"], whole("length.out", given["length_out"]))
    if set(given) == {"from", "by", "length_out"}:
        return given["from"] + given["by"] * np.arange(whole("length.out", given["length_out"]))
    if set(given) - {"by"} != {"from", "to"}:
        raise FormulaError("seq takes from and to, and by or length.out.")
    span = given["to"] - given["from"]
    step = given.get("by", 1.0 if span >= 0 else -1.0)
    if step == 0 or not 0 <= span / step < MAX_SEQUENCE:
        raise FormulaError(f"steps of {step:g} do not reach the end within {MAX_SEQUENCE:,} values.")
    return given["from"] + step * np.arange(int(span / step + 1e-10) + 1)


def _rescaled(x: Variable, shift: float, spread: float) -> Node:
    if not spread > 0:
        raise DataError(f"{x.label!r} is constant, so it cannot be scaled.")
    return _apply("/", _apply("-", x.node, shift), spread)


def _scale(x: Any, center: Any = True, scale: Any = True) -> Node:
    x = variable("x", x)
    shift = (x.mean() if center else 0.0) if isinstance(center, bool) else number("center", center)
    if not isinstance(scale, bool):
        return _rescaled(x, shift, number("scale", scale))
    # Without centring, R divides by the root mean square.
    return _rescaled(x, shift, np.sqrt(x.squares(shift) / max(x.source.summary.n - 1, 1)) if scale else 1.0)


def _standardize(x: Any, center: Any = True, rescale: Any = True, ddof: Any = 0.0) -> Node:
    x = variable("x", x)
    spread = x.sd(number("ddof", ddof)) if flag("rescale", rescale) else 1.0
    return _rescaled(x, x.mean() if flag("center", center) else 0.0, spread)


def _as_level(value: Any, levels: list[Hashable]) -> Any:
    """R's levels are all text, so '2' names the level 2."""
    if isinstance(value, str) and value not in levels:
        return next((level for level in levels if str(level) == value), value)
    return value


def _texts(labels: Any) -> tuple[str, ...]:
    if isinstance(labels, Variable):
        raise FormulaError(f"labels must be constants, but {labels.label!r} comes from a column of the data.")
    return tuple(f"{label:.15g}" if isinstance(label, float) else str(label) for label in np.atleast_1d(labels))


def _with_levels(x: Variable, levels: tuple[Hashable, ...]) -> Node:
    """Dates and durations are named as such, unless they lie too close together for their names to differ."""
    node, kind, zone = _apply("<factor>", x.node, levels), x.type.kind, x.type.zone
    if x.type.is_time and len(set(time_names(levels, kind, zone))) == len(levels):
        return _apply("<dated>", node, kind, zone)
    return node


def as_factor(x: Any, levels: Any = None, labels: Any = None, *, ordered: Any = False) -> Node:
    """R's `factor`: equal labels merge their levels, and a single label is numbered."""
    if flag("ordered", ordered):
        return _ordered(x, levels, labels)
    x = variable("x", x)
    present = list(Variable(_apply("<factor>", x.node), x.source).levels().counts)
    wanted = tuple(present)
    if levels is not None:
        wanted = tuple(_as_level(level, present) for level in np.atleast_1d(levels).tolist())
        if unlisted := set(present).difference(wanted):
            raise DataError(f"levels= lacks {listing(repr(level) for level in present if level in unlisted)}.")
    if labels is None:
        return _with_levels(x, wanted)
    if len(set(wanted)) < len(wanted):
        raise FormulaError("levels= names a level twice.")
    names = _texts(labels)
    if len(names) == 1 and len(wanted) > 1:
        names = tuple(f"{names[0]}{i + 1}" for i in range(len(wanted)))
    if len(names) != len(wanted):
        raise FormulaError(
            f"labels has {len(names)} names, for {counted(len(wanted), 'level')}: {listing(map(repr, wanted))}. "
            "Give one for each, and levels= to say which is which."
        )
    return _apply("<labelled>", _apply("<factor>", x.node, wanted), names)


def _ordered(x: Any, levels: Any = None, labels: Any = None) -> Node:
    return _apply("<ordered>", as_factor(x, levels, labels))


def _interaction(*factors: Any, sep: Any = ".", lex_order: Any = False, drop: Any = True) -> Node:
    """R's `interaction`: a level for each combination that occurs. The first factor varies fastest, or else slowest."""
    xs = [variable("each unnamed argument", x) for x in factors or [None]]
    if not isinstance(sep, str):
        raise FormulaError("sep must be text.")
    parts = [Variable(as_factor(x), x.source) for x in xs]
    levels, source = [tuple(part.levels().counts) for part in parts], xs[0].source
    codes = [_apply("<codes>", part.node, own) for part, own in zip(parts, levels, strict=True)]
    found = total(
        source.narrowed(names_in(*codes)).map(
            lambda table: np.unique([numbers(node, table) for node in codes], axis=1).astype(int).T.tolist()
        )
    )
    step = 1 if flag("lex.order", lex_order) else -1
    cells = sorted(set(map(tuple, found)), key=lambda cell: cell[::step])
    names = tuple(sep.join(str(own[code]) for own, code in zip(levels, cell, strict=True)) for cell in cells)
    if len(set(names)) < len(names):
        raise DataError(f"joined by {sep!r}, two combinations get the same name. Give another sep=, such as '|'.")
    joined = Call("<joined>", (Constant(sep, ""), *(part.node for part in parts)), (), xs[0].node.text)
    return _apply("<factor>", joined, names)


def _colon(first: Any, last: Any) -> Any:
    """As in R, two factors are crossed, and two numbers give the whole numbers between."""
    if all(isinstance(x, Variable) and x.is_factor() for x in (first, last)):
        return _interaction(first, last, sep=":", lex_order=True)
    return _sequence(first, last)


def _list(*parts: Any) -> tuple[Any, ...]:
    """An entry for each margin of a tensor product."""
    if any(isinstance(part, Variable) for part in parts):
        raise FormulaError("a list holds constants, not columns.")
    return parts


def _relevel(x: Any, ref: Any) -> Node:
    x = variable("x", x)
    levels = list(x.levels().counts)
    ref = _as_level(ref, levels)
    if np.ndim(ref) or ref not in levels:
        raise FormulaError(f"{ref!r} is not a level of the fitted rows.{suggestion(ref, levels)}")
    return _with_levels(x, tuple(sorted(levels, key=lambda level: level != ref)))


def cut(
    x: Any, breaks: Any, labels: Any = None, include_lowest: Any = False, right: Any = True, dig_lab: Any = 3
) -> Node:
    """R's `cut`. A count of intervals splits the range evenly, and widens its ends by 0.1%."""
    x = variable("x", x)
    low, high = x.range()
    edges = np.sort(constants("breaks", breaks, finite=False))
    if len(edges) == 1:
        if low == high:
            raise DataError(f"{x.label!r} is constant, so it cannot be cut.")
        edges = np.linspace(low, high, whole("breaks", edges[0], least=2, most=MAX_INTERVALS) + 1)
        edges[[0, -1]] = low - (high - low) / 1000, high + (high - low) / 1000
    if len(edges) < 2 or (edges[1:] == edges[:-1]).any():
        raise FormulaError("breaks must be two or more different numbers.")
    right, closed = flag("right", right), flag("include_lowest", include_lowest)
    if labels is None or labels is False:
        names = _interval_names(_edge_names(x, edges, whole("dig_lab", dig_lab, most=17)), right, closed)
    else:
        names = _texts(labels)
    if not len(set(names)) == len(names) == len(edges) - 1:
        raise FormulaError(f"labels must be {len(edges) - 1} different names, one for each interval.")
    intervals = _apply("<intervals>", _apply("positive", x.node), edges, names, right, closed)
    return _apply("<positions>", intervals) if labels is False else intervals


def _edge_names(x: Variable, edges: Array, digits: int) -> list[str]:
    if x.type.kind == "date" and np.isfinite(edges).all():
        return list(x.type.restore(edges).astype(str))
    while len(set(names := [f"{edge:.{digits}g}".replace("inf", "Inf") for edge in edges])) < len(edges):
        digits += 1
    return names


def _interval_names(edges: list[str], right: bool, closed: bool) -> tuple[str, ...]:
    names = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in pairwise(edges)]
    if closed:
        end = 0 if right else -1
        names[end] = f"[{names[end][1:-1]}]"
    return tuple(names)


LEARNED: dict[str, Callable[..., Any]] = {
    "c": _combine,
    "list": _list,
    "seq": _sequence,
    "%in%": _is_in,
    ":": _colon,
    "mean": _summary(Variable.mean, np.mean),
    "median": _summary(lambda x: x.quantiles(np.array([0.5]))[0], np.median),
    "sd": _summary(Variable.sd, lambda x: np.std(x, ddof=1), least=2),
    "var": _summary(lambda x: x.sd() ** 2, lambda x: np.var(x, ddof=1), least=2),
    "sum": _summary(lambda x: x.total(np.sum), np.sum),
    "min": _extreme(min, 0),
    "max": _extreme(max, 1),
    "range": _summary(lambda x: np.array(x.range()), lambda x: np.array([x.min(), x.max()])),
    "quantile": _quantile,
    "scale": _scale,
    "center": lambda x: _scale(x, scale=False),
    "standardize": _standardize,
    "factor": as_factor,
    "as.factor": as_factor,
    "ordered": _ordered,
    "as.ordered": _ordered,
    "interaction": _interaction,
    "C": as_factor,
    "relevel": _relevel,
    "cut": cut,
}
