"""An expression's derivatives in its parameters: by the chain rule, and by differences where no rule is known.

The chain rule runs in reverse (Griewank and Walther 2008). Each part of the expression is handed its *adjoint*, the
derivative of each row's result in that part's values, and adds its share to the Jacobian. As rows do not affect each
other, one sweep serves all rows and all parameters.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from gamlite.arrays import EPSILON, Array
from gamlite.data.lists import Lists, run_sums
from gamlite.errors import DataError, FormulaError
from gamlite.formula.evaluate import Vector, evaluate, flattened
from gamlite.formula.natural_spline import slope_in_x, slopes_in_values
from gamlite.formula.syntax import Call, Constant, Name, Node, names_in, walk

# For each argument, the derivative as a function of the result and the arguments.
_RULES: dict[str, tuple[Callable[..., Any], ...]] = {
    "+": (lambda f, a, b: 1.0, lambda f, a, b: 1.0),
    "-": (lambda f, a, b: 1.0, lambda f, a, b: -1.0),
    "*": (lambda f, a, b: b, lambda f, a, b: a),
    "/": (lambda f, a, b: 1 / b, lambda f, a, b: -f / b),
    "^": (lambda f, a, b: b * a ** (b - 1), lambda f, a, b: special.xlogy(f, a)),
    "pmax": (lambda f, a, b: 1.0 * (a > b), lambda f, a, b: 1.0 * (a <= b)),
    "pmin": (lambda f, a, b: 1.0 * (a < b), lambda f, a, b: 1.0 * (a >= b)),
    "ifelse": (lambda f, c, a, b: 0.0, lambda f, c, a, b: 1.0 * (c != 0), lambda f, c, a, b: 1.0 * (c == 0)),
    "I": (lambda f, a: 1.0,),
    "positive": (lambda f, a: 1.0,),
    "negative": (lambda f, a: -1.0,),
    "abs": (lambda f, a: np.sign(a),),
    "sqrt": (lambda f, a: 0.5 / f,),
    "exp": (lambda f, a: f,),
    "expm1": (lambda f, a: np.exp(a),),
    "log": (lambda f, a: 1 / a,),
    "log1p": (lambda f, a: 1 / (1 + a),),
    "log10": (lambda f, a: 1 / (a * np.log(10)),),
    "sin": (lambda f, a: np.cos(a),),
    "cos": (lambda f, a: -np.sin(a),),
    "tan": (lambda f, a: 1 + f * f,),
    "atan": (lambda f, a: 1 / (1 + a * a),),
    "tanh": (lambda f, a: np.cosh(a) ** -2,),
    "plogis": (lambda f, a: f * special.expit(-a),),
}
_LOGICAL = {"<", "<=", ">", ">=", "==", "!=", "%in%", "&", "|", "!"}
_STEPPED = _LOGICAL | {"%/%", "sign", "floor", "ceiling", "round", "trunc"}
_SYNONYMS = {"maximum": "pmax", "minimum": "pmin", "where": "ifelse", "arctan": "atan", "power": "^"}
# A difference is good if the second difference, and the rounding error, are at most these shares of it.
_MOST_BEND = 1e-4
_MOST_ROUNDING = 1e-9
# A step changes by up to 1e3 a try, so these span any scale that floating point can resolve.
_MOST_TRIES = 12
# Where noise in a function's values sets a floor on the bend, a step that bends by less than this is still usable.
_MOST_NOISY_BEND = 0.05


def value_or_nan(node: Node, values: Mapping[str, Any]) -> Array:
    """The numbers of an expression, end to end. A function that refuses a trial parameter is undefined there."""
    try:
        return _flat(evaluate(node, values))
    except (FormulaError, DataError, ArithmeticError):
        return np.array(np.nan)


def _flat(value: Any) -> Array:
    return value.values if isinstance(value, Lists) else np.asarray(value, float)


class Entry(NamedTuple):
    """One number among the parameters. `place` is None unless it is in a vector."""

    name: str
    place: int | None

    @property
    def label(self) -> str:
        return self.name if self.place is None else f"{self.name}[{self.place}]"

    def of(self, values: Mapping[str, Any]) -> float:
        return values[self.name] if self.place is None else values[self.name].entries[self.place]

    def moved(self, values: Mapping[str, Any], step: float) -> dict[str, Any]:
        if self.place is None:
            return {**values, self.name: values[self.name] + step}
        entries = values[self.name].entries.copy()
        entries[self.place] += step
        return {**values, self.name: Vector(entries)}


def entries_of(name: str, value: Any) -> list[Entry]:
    return [Entry(name, i) for i in range(len(value.entries))] if isinstance(value, Vector) else [Entry(name, None)]


class _Part(NamedTuple):
    """An expression with its value, and with its arguments if the chain rule goes on into them."""

    node: Node
    value: Any
    varies: bool
    args: tuple["_Part", ...] = ()


class _Difference(NamedTuple):
    """A second-order difference; and as shares of it, the second difference and the rounding error."""

    step: float
    slope: Array
    bend: float
    rounding: float

    @property
    def error(self) -> float:
        return self.bend**2 + self.rounding


@dataclass(frozen=True)
class Differentiator:
    """`values` has the columns and parameters. `steps` has the step of each difference; if they are `tuned`,
    it is updated with better ones. The entries whose labels are `fixed` are left out."""

    values: Mapping[str, Any]
    parameters: Collection[str]
    steps: dict[str, float]
    tuned: bool = False
    fixed: Collection[str] = ()

    @cached_property
    def _entries(self) -> list[Entry]:
        return [entry for name in self.parameters for entry in entries_of(name, self.values[name])]

    @cached_property
    def _first_rows(self) -> dict[str, int]:
        return {entry.name: row for row, entry in enumerate(self._entries) if not entry.place}

    def jacobian(self, node: Node, n: int) -> Array:
        """A row for each entry of each parameter."""
        whole, out = self._forward(node), np.zeros((len(self._entries), n))
        self._backward(whole, np.array(1.0), out)
        is_free = np.array([entry.label not in self.fixed for entry in self._entries])
        for row in np.flatnonzero(is_free & ~np.isfinite(out).all(axis=1)):
            # The chain rule met zero times infinity, as in sqrt(a * x) at x = 0.
            repaired = self._difference(node, self._entries[row], _flat(whole.value), is_repair=True)
            out[row] = np.where(np.isfinite(out[row]), out[row], repaired)
        return out if is_free.all() else out[is_free]

    def _forward(self, node: Node) -> _Part:
        if not (isinstance(node, Call) and _has_rule(node)):
            varies = _rule_name(node) not in _STEPPED and any(name in self._first_rows for name in names_in(node))
            return _Part(node, evaluate(node, self.values), varies)
        args = tuple(map(self._forward, node.args))
        # Calls stand in by names for their values, so that nothing is evaluated twice.
        known = {f"<{i}>": arg.value for i, arg in enumerate(args)}
        names = (
            Name(name, arg.text) if isinstance(arg, Call) else arg for name, arg in zip(known, node.args, strict=True)
        )
        value = evaluate(Call(node.name, tuple(names), (), node.text), {**self.values, **known})
        return _Part(node, value, any(arg.varies for arg in args), args)

    def _backward(self, part: _Part, adjoint: Array, out: Array) -> None:
        """`adjoint` has a value for each of the part's numbers, or for each row, or one for all."""
        node = part.node
        if not part.varies or isinstance(node, Constant):
            return
        if isinstance(node, Name):
            out[self._first_rows[node.name]] += adjoint
        elif not part.args:
            for row, entry in self._differenced(node):
                out[row] += _summed(adjoint * self._difference(node, entry, _flat(part.value)), part.value, None)
        elif node.name == "<entry>":
            places = _flat(part.args[1].value).astype(int)
            out[self._first_rows[names_in(node)[0]] + places, np.arange(out.shape[1])] += adjoint
        elif node.name == "total":
            lists = part.args[0].value
            lengths = np.diff(lists.offsets[-1])
            self._backward(part.args[0], np.repeat(np.broadcast_to(adjoint, len(lengths)), lengths), out)
        elif node.name == "spline":
            self._through_spline(part, adjoint, out)
        else:
            _, args = flattened(node, [arg.value for arg in part.args], self.values)
            for rule, arg in zip(_RULES[_rule_name(node)], part.args, strict=True):
                if arg.varies:
                    slope = rule(_flat(part.value), *map(_flat, args))
                    self._backward(arg, _summed(adjoint * slope, part.value, arg.value), out)

    def _through_spline(self, part: _Part, adjoint: Array, out: Array) -> None:
        x, knots, values = part.args
        if x.varies:
            self._backward(x, adjoint * slope_in_x(_flat(x.value), knots.value, values.value), out)
        if values.varies:
            edges = x.value.edges() if isinstance(x.value, Lists) else np.arange(out.shape[1] + 1)
            places, weights = (np.broadcast_to(each, edges[-1]) for each in (_flat(x.value), adjoint))
            first = self._first_rows[names_in(values.node)[0]]
            out[first : first + len(knots.value)] += slopes_in_values(places, knots.value, weights, edges)

    def _differenced(self, node: Call) -> Iterator[tuple[int, Entry]]:
        used = {part.name for part in walk(node) if isinstance(part, Name)}
        for row, entry in enumerate(self._entries):
            if entry.name in used and entry.label not in self.fixed:
                yield row, entry

    def _difference(self, node: Node, entry: Entry, value: Array, is_repair: bool = False) -> Array:
        """The step is judged by its effect, as a parameter's size says nothing of its scale: a time of 1.7e9
        may place a peak that is 1 wide. Repairs are keyed by the entry alone."""
        key, at = entry.label if is_repair else f"{entry.label} in {node.text}", entry.of(self.values)
        first, least = self.steps.get(key, 1e-6 * (abs(at) or 1)), 4 * np.spacing(abs(at))

        def with_step(step: float) -> _Difference:
            return self._stencil(node, entry, value, (at + max(step, least)) - at)

        if not self.tuned:
            return with_step(first).slope
        best = _tuned(with_step, first, least)
        if best.error > _MOST_BEND**2 + _MOST_ROUNDING:
            best = _above_noise(with_step, first, best)
        self.steps[key] = float(best.step)
        return best.slope

    def _stencil(self, node: Node, entry: Entry, value: Array, step: float) -> _Difference:
        def change(count: int) -> Array:
            return value_or_nan(node, entry.moved(self.values, count * step)) - value

        # Rows where this part is undefined may lie in the other branch of an ifelse.
        counts = np.isfinite(value)

        def size(values: Array) -> float:
            return float(np.abs(np.where(counts, values, 0)).max(initial=0))

        above, below = change(1), change(-1)
        first, second = (above - below) / 2, above + below
        if not np.isfinite(size(first)):
            # At the edge of the function's domain, both points lie on one side.
            side, near = (1, above) if np.isfinite(size(above)) else (-1, below)
            far = change(2 * side)
            first, second = side * (2 * near - far / 2), far - 2 * near
        if not np.isfinite(moved := size(first) + size(second)):
            return _Difference(step, first / step, bend=np.inf, rounding=0.0)
        if not moved:
            return _Difference(step, first / step, bend=0.0, rounding=np.inf)
        return _Difference(step, first / step, bend=size(second) / moved, rounding=EPSILON * size(value) / moved)


def _rule_name(node: Node) -> str:
    name = node.name.removeprefix("np.") if isinstance(node, Call) and node.function is None else ""
    return _SYNONYMS.get(name, name)


def _has_rule(node: Call) -> bool:
    name = _rule_name(node)
    return not node.keywords and (
        name in ("<entry>", "total", "spline") or len(_RULES.get(name, ())) == len(node.args) > 0
    )


def _summed(values: Array, whole: Any, part: Any) -> Array:
    """A value for each number of `whole`, added up to one for each number of `part`, which was spread over it."""
    depth = part.depth if isinstance(part, Lists) else 0
    if not isinstance(whole, Lists) or whole.depth == depth:
        return values
    return run_sums(np.broadcast_to(values, whole.values.shape), whole.edges(depth))


def _tuned(with_step: Callable[[float], _Difference], step: float, least: float) -> _Difference:
    """Shorten a step that bends, and lengthen one that is lost in rounding."""
    best, was_flat = None, False
    for _ in range(_MOST_TRIES):
        step, _, bend, rounding = found = with_step(step)
        if was_flat and rounding < 10 * _MOST_ROUNDING:
            # Too much for a slope that rounding hid: the step has reached a corner beyond a flat stretch.
            break
        was_flat = rounding == np.inf
        if best is None or found.error < best.error or (np.isinf(best.error) and not np.isfinite(best.slope).all()):
            best = found
        if bend > _MOST_BEND and bend > 100 * rounding and step > 2 * least:
            step *= max(_MOST_BEND / bend / 4, 1e-4)
        elif rounding > _MOST_ROUNDING and bend < max(_MOST_BEND / 4, 100 * rounding):
            step *= min(4 * rounding / _MOST_ROUNDING, 1e3)
        else:
            break
    assert best is not None
    return best


def _above_noise(with_step: Callable[[float], _Difference], step: float, best: _Difference) -> _Difference:
    """A solver's values jump by its tolerance. Unlike a curve's, their bend falls as the step grows."""
    last = np.inf
    for factor in 10.0 ** np.arange(6):
        found = with_step(step * factor)
        if found.bend < _MOST_NOISY_BEND and found.error < best.error:
            best = found
        elif last < _MOST_NOISY_BEND**2:
            break
        last = found.error
    return best
