"""An expression's derivatives in its parameters: by the chain rule, and by differences where no rule is known."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from gamlite.arrays import EPSILON, Array
from gamlite.errors import DataError, FormulaError
from gamlite.formula.evaluate import evaluate
from gamlite.formula.syntax import Call, Name, Node, names_in

Slopes = dict[str, Any]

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
_MOST_TRIES = 12


def value_or_nan(node: Node, values: Mapping[str, Any]) -> Array:
    """A function that refuses a trial value of a parameter is undefined there."""
    try:
        return np.asarray(evaluate(node, values), float)
    except (FormulaError, DataError, ArithmeticError):
        return np.array(np.nan)


@dataclass(frozen=True)
class Differentiator:
    """`values` has the columns and parameters. `steps` has the step of each difference; if they are `tuned`,
    it is updated with better ones."""

    values: Mapping[str, Any]
    parameters: Collection[str]
    steps: dict[str, float]
    tuned: bool = False

    def jacobian(self, node: Node, n: int) -> Array:
        """A row for each parameter."""
        value, slopes = self._forward(node)
        out = np.empty((len(self.parameters), n))
        for row, name in zip(out, self.parameters, strict=True):
            row[:] = slopes.get(name, 0.0)
            if not (is_finite := np.isfinite(row)).all():
                # The chain rule met zero times infinity, as in sqrt(a * x) at x = 0.
                row[:] = np.where(is_finite, row, self._difference(node, name, value, is_repair=True))
        return out

    def _forward(self, node: Node) -> tuple[Any, Slopes]:
        if not isinstance(node, Call):
            is_parameter = isinstance(node, Name) and node.name in self.parameters
            return evaluate(node, self.values), dict.fromkeys(names_in(node) if is_parameter else (), 1.0)
        name = node.name.removeprefix("np.") if node.function is None else ""
        rules = _RULES.get(_SYNONYMS.get(name, name), ())
        if node.keywords or len(rules) != len(node.args):
            value = evaluate(node, self.values)
            own = [] if name in _STEPPED else [part for part in names_in(node) if part in self.parameters]
            return value, {part: self._difference(node, part, value) for part in own}

        args, inner = zip(*map(self._forward, node.args), strict=True)
        places = tuple(Name(str(i), arg.text) for i, arg in enumerate(node.args))
        value = evaluate(Call(node.name, places, (), node.text), {str(i): arg for i, arg in enumerate(args)})
        slopes: Slopes = {}
        for rule, own_slopes in zip(rules, inner, strict=True):
            if own_slopes:
                outer = rule(value, *(np.asarray(arg, float) for arg in args))
                for part, slope in own_slopes.items():
                    slopes[part] = slopes[part] + outer * slope if part in slopes else outer * slope
        return value, slopes

    def _difference(self, node: Node, name: str, value: Any, is_repair: bool = False) -> Array:
        """The step is judged by its effect, as a parameter's size says nothing of its scale: a time of 1.7e9
        may place a peak that is 1 wide. Repairs are keyed by name alone."""
        key, at = name if is_repair else f"{name} in {node.text}", self.values[name]
        value = np.asarray(value, float)
        step, least = self.steps.get(key, 1e-6 * (abs(at) or 1)), 4 * np.spacing(abs(at))
        best: tuple[float, float, Array] = (np.inf, step, np.full(value.shape, np.nan))
        was_flat = False
        for _ in range(_MOST_TRIES if self.tuned else 1):
            step = (at + max(step, least)) - at
            slope, bend, rounding = self._stencil(node, name, value, step)
            if was_flat and rounding < 10 * _MOST_ROUNDING:
                # Too much for a slope that rounding hid: the step has reached a corner beyond a flat stretch.
                break
            was_flat = rounding == np.inf
            if (error := bend**2 + rounding) < best[0] or (np.isinf(best[0]) and not np.isfinite(best[2]).all()):
                best = error, step, slope
            if bend > _MOST_BEND and bend > 100 * rounding and step > 2 * least:
                step *= max(_MOST_BEND / bend / 4, 1e-4)
            elif rounding > _MOST_ROUNDING and bend < max(_MOST_BEND / 4, 100 * rounding):
                step *= min(4 * rounding / _MOST_ROUNDING, 1e3)
            else:
                break
        if self.tuned:
            self.steps[key] = float(best[1])
        return best[2]

    def _stencil(self, node: Node, name: str, value: Array, step: float) -> tuple[Array, float, float]:
        """A second-order difference; and as shares of it, the second difference and the rounding error."""

        def change(count: int) -> Array:
            return value_or_nan(node, {**self.values, name: self.values[name] + count * step}) - value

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
            return first / step, np.inf, 0.0
        if not moved:
            return first / step, 0.0, np.inf
        return first / step, size(second) / moved, EPSILON * size(value) / moved
