"""R's self-starting models: each stands for plain arithmetic, and finds its own starting values.

Each is linear in some parameters. The others are tried on a grid, with the linear ones solved for at each point.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from gamlite.arrays import Array
from gamlite.errors import DataError
from gamlite.formula.derivatives import value_or_nan
from gamlite.formula.syntax import Call, Name, Node, parse_expression, positional, substituted, walk

# A start needs only the outline of the data.
_MOST_ROWS = 500


class SelfStarter(NamedTuple):
    """The first `inputs` of the `arguments` are data, and the rest parameters.

    `grid` gives, for the last input's values, trials of the parameters that are not `linear`. For those that are,
    `of_multiplier` gives the value at which their part of the curve is multiplied by a number.
    """

    arguments: tuple[str, ...]
    curve: str
    linear: tuple[str, ...]
    grid: Callable[[Array], Iterator[tuple[float, ...]]]
    inputs: int = 1
    of_multiplier: Callable[[float], float] = float


def _sigmoids(x: Array) -> Iterator[tuple[float, float]]:
    """Midpoints across the data, with rises and falls from a fiftieth of the range to a half."""
    scales = np.ptp(x) * np.geomspace(0.02, 0.5, 5)
    return product(np.linspace(x.min(), x.max(), 9), [*scales, *-scales])


def _four_parameter(x: Array) -> Iterator[tuple[float, float]]:
    """Two asymptotes can make a fall, so the scale stays positive."""
    return (trial for trial in _sigmoids(x) if trial[1] > 0)


def _gompertz(x: Array) -> Iterator[tuple[float, float]]:
    return ((np.exp(middle / scale), np.exp(-1 / scale)) for middle, scale in _sigmoids(x))


def _sizes(x: Array) -> Array:
    return np.abs(x).max() * np.geomspace(1e-4, 10, 26)


def _log_rates(x: Array) -> Array:
    return -np.log(_sizes(x))


def _delayed(x: Array) -> Iterator[tuple[float, float]]:
    """Curves that cross zero before the data or among them."""
    reaches = np.ptp(x) * np.geomspace(0.01, 1, 6)
    return product(_log_rates(x), x.min() + np.concatenate([-reaches, [0], reaches]))


def _weibull(x: Array) -> Iterator[tuple[float, float]]:
    return ((power * log_rate, power) for log_rate, power in product(_log_rates(x), np.geomspace(0.25, 8, 11)))


SELF_STARTERS = {
    "SSlogis": SelfStarter(
        ("input", "Asym", "xmid", "scal"), "Asym * plogis((input - xmid) / scal)", ("Asym",), _sigmoids
    ),
    "SSfpl": SelfStarter(
        ("input", "A", "B", "xmid", "scal"), "A + (B - A) * plogis((input - xmid) / scal)", ("A", "B"), _four_parameter
    ),
    "SSmicmen": SelfStarter(("input", "Vm", "K"), "Vm * input / (K + input)", ("Vm",), lambda x: product(_sizes(x))),
    "SSasymp": SelfStarter(
        ("input", "Asym", "R0", "lrc"),
        "Asym + (R0 - Asym) * exp(-exp(lrc) * input)",
        ("Asym", "R0"),
        lambda x: product(_log_rates(x)),
    ),
    "SSasympOff": SelfStarter(
        ("input", "Asym", "lrc", "c0"), "Asym * (1 - exp(-exp(lrc) * (input - c0)))", ("Asym",), _delayed
    ),
    "SSasympOrig": SelfStarter(
        ("input", "Asym", "lrc"), "Asym * (1 - exp(-exp(lrc) * input))", ("Asym",), lambda x: product(_log_rates(x))
    ),
    # As in R, the faster decay comes first.
    "SSbiexp": SelfStarter(
        ("input", "A1", "lrc1", "A2", "lrc2"),
        "A1 * exp(-exp(lrc1) * input) + A2 * exp(-exp(lrc2) * input)",
        ("A1", "A2"),
        lambda x: combinations(_log_rates(x), 2),
    ),
    # As in R, absorption is taken to be faster than elimination.
    "SSfol": SelfStarter(
        ("Dose", "input", "lKe", "lKa", "lCl"),
        "Dose * exp(lKe + lKa - lCl) * (exp(-exp(lKe) * input) - exp(-exp(lKa) * input)) / (exp(lKa) - exp(lKe))",
        ("lCl",),
        lambda x: combinations(_log_rates(x)[::-1], 2),
        inputs=2,
        of_multiplier=lambda multiplier: -np.log(multiplier) if multiplier > 0 else np.nan,
    ),
    "SSweibull": SelfStarter(
        ("x", "Asym", "Drop", "lrc", "pwr"), "Asym - Drop * exp(-exp(lrc) * x^pwr)", ("Asym", "Drop"), _weibull
    ),
    "SSgompertz": SelfStarter(("x", "Asym", "b2", "b3"), "Asym * exp(-b2 * b3^x)", ("Asym",), _gompertz),
}


def _is_self_starting(node: Node, scope: Mapping[str, Any]) -> bool:
    """A caller's own function of such a name comes first."""
    return isinstance(node, Call) and node.name in SELF_STARTERS and not callable(scope.get(node.name))


def self_starting_calls(curve: Node, scope: Mapping[str, Any]) -> list[Call]:
    return [node for node in walk(curve) if isinstance(node, Call) and _is_self_starting(node, scope)]


def arguments_of(call: Call) -> dict[str, Node]:
    names = SELF_STARTERS[call.name].arguments
    return dict(zip(names, positional(call, names), strict=True))


def inputs_of(call: Call) -> list[Node]:
    return list(arguments_of(call).values())[: SELF_STARTERS[call.name].inputs]


def parameters_of(call: Call) -> dict[str, str]:
    """For each argument that is a name, alone or indexed, that name."""
    rest = list(arguments_of(call).items())[SELF_STARTERS[call.name].inputs :]
    nodes = {role: node.args[0] if isinstance(node, Call) and node.name == "[" else node for role, node in rest}
    return {role: node.name for role, node in nodes.items() if isinstance(node, Name)}


def written_out(curve: Node, scope: Mapping[str, Any]) -> Node:
    def arithmetic(node: Node) -> Node | None:
        if not (isinstance(node, Call) and _is_self_starting(node, scope)):
            return None
        given = {role: written_out(arg, scope) for role, arg in arguments_of(node).items()}
        template = parse_expression(SELF_STARTERS[node.name].curve)
        return replace(
            substituted(template, lambda part: given[part.name] if isinstance(part, Name) else None), text=node.text
        )

    return substituted(curve, arithmetic)


def find_starts(call: Call, inputs: list[Array], y: Array, weights: Array) -> dict[str, float]:
    model = SELF_STARTERS[call.name]
    curve, roles = parse_expression(model.curve), model.arguments[model.inputs :]
    rows = np.argsort(inputs[-1])[:: -(-len(y) // _MOST_ROWS)]
    data = {name: x[rows] for name, x in zip(model.arguments, inputs, strict=False)}
    x, y, root_weights = inputs[-1][rows], y[rows], np.sqrt(weights[rows])
    units = [{other: model.of_multiplier(other == role) for other in model.linear} for role in model.linear]
    best: tuple[float, dict[str, float]] = np.inf, {}
    for trial in model.grid(x):
        values = dict(zip([role for role in roles if role not in model.linear], trial, strict=True))
        columns = np.array([value_or_nan(curve, {**data, **values, **unit}) for unit in units]) * root_weights
        if np.isfinite(columns).all() and np.isfinite(trial).all():
            linear = np.linalg.lstsq(columns.T, y * root_weights, rcond=None)[0]
            squares, found = np.square(y * root_weights - linear @ columns).sum(), [*map(model.of_multiplier, linear)]
            if squares < best[0] and np.isfinite(found).all():
                best = squares, values | dict(zip(model.linear, found, strict=True))
    if not best[1]:
        raise DataError(f"{call.text} found no starting values, as the data lack its shape. Give them in start=.")
    return {name: float(best[1][role]) for role, name in parameters_of(call).items()}
