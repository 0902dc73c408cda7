"""The call that made a fit, kept so that it can be made again."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from gamlite.formula.algebra import Formula
from gamlite.state import Record, State, require


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to fit again: `function(formula, data, weights=weights, env=env, **arguments)`.

    `weights` is a column's name, or True if they came as an array.
    """

    function: Callable[..., Any]
    formula: Formula
    env: Mapping[str, Any]
    weights: str | bool
    arguments: Mapping[str, Any]

    def state(self) -> State:
        constants = {name: value for name, value in self.env.items() if not callable(value)}
        call = {"method": self.function.__name__, "formula": self.formula, "constants": constants}
        return call | {"weights": self.weights, "arguments": self.arguments}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        require((method := saved.take("method", str)) in saved.functions.methods, "the method is unknown")
        formula, env = saved.take("formula", Formula), saved.mapping("constants", object) | dict(saved.functions.own)
        weights, arguments = saved.take("weights", str | bool), saved.mapping("arguments", object)
        return cls(saved.functions.methods[method], formula, env, weights, arguments)
