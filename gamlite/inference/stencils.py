"""Five-point differences in one variable, which are exact for the cubic pieces of a spline."""

from collections.abc import Callable, Iterable

import numpy as np

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.formula.evaluate import evaluate
from gamlite.formula.syntax import Call, Node, names_in
from gamlite.runtime import muted

_SHIFTS = range(-2, 3)
# By derivative: twelve times each point's weight, and the longest step as a share of the variable's range.
_WEIGHTS = {1: (1, -8, 0, 8, -1), 2: (-1, 16, -30, 16, -1)}
_LONGEST = {1: 2.0**-17, 2: 2.0**-13}
_MOST_HALVINGS = 30


def differenced(
    matrix: Callable[[Table], Array],
    inputs: Iterable[Node],
    table: Table,
    name: str,
    ends: tuple[float, float],
    derivative: int,
) -> Array:
    """The derivative in the column `name`, whose range is `ends`, of a matrix that is made from the `inputs`."""
    steps = _steps(inputs, table, name, ends, derivative)
    with muted():
        shifted = [matrix(_shifted(table, name, shift * steps)) for shift in _SHIFTS]
    change = sum(weight * rows for weight, rows in zip(_WEIGHTS[derivative], shifted, strict=True))
    return change / (12 * steps[:, None] ** derivative)


def stencil(inputs: Iterable[Node], table: Table, name: str, ends: tuple[float, float]) -> list[tuple[Table, Array]]:
    """For a first derivative that is summed over rows: the shifted rows, and the weight of each."""
    steps = _steps(inputs, table, name, ends, 1)
    pairs = zip(_SHIFTS, _WEIGHTS[1], strict=True)
    return [(_shifted(table, name, shift * steps), weight / (12 * steps)) for shift, weight in pairs if weight]


def _shifted(table: Table, name: str, by: Array) -> Table:
    return Table(table.columns | {name: np.asarray(table.columns[name]) + by}, table.n)


def _steps(inputs: Iterable[Node], table: Table, name: str, ends: tuple[float, float], derivative: int) -> Array:
    x = np.asarray(table.columns[name])
    steps = np.full(table.n, (ends[1] - ends[0]) * _LONGEST[derivative])
    if ends[0] > 0:
        # Short enough to stay on one side of zero, where log and sqrt end.
        steps = np.where(x > 0, np.minimum(steps, x / 256), steps)
    # A power of two is added without rounding, even to a timestamp.
    steps = 2 ** np.floor(np.log2(np.maximum(steps, np.spacing(np.abs(x)))))
    with muted():
        for node in inputs:
            if isinstance(node, Call) and name in names_in(node):
                steps = _shortened(steps, node, table, name, ends)
    return steps


def _shortened(steps: Array, node: Call, table: Table, name: str, ends: tuple[float, float]) -> Array:
    """Halved until the expression is defined and nearly cubic across them, which log1p(x) is not near zero."""
    x = np.asarray(table.columns[name])

    def at(values: Array) -> Array:
        return np.asarray(evaluate(node, table.columns | {name: values}), float).reshape(table.n, -1)

    # An error that is nothing beside the whole curve is left, or a corner would shrink the step for ever.
    across = np.nan_to_num([at(np.full(table.n, value)) for value in np.linspace(*ends, 3)], posinf=0, neginf=0)
    negligible = 1e-10 * np.abs(across).max(axis=0)
    for _ in range(_MOST_HALVINGS):
        values = np.array([at(x + shift * steps) for shift in _SHIFTS])
        is_cubic = np.abs(np.diff(values, 4, axis=0)[0]) <= 1e-6 * np.ptp(values, axis=0) + negligible
        # Still shorter steps would measure the rounding of x.
        is_long = ~(is_cubic & np.isfinite(values).all(axis=0)).all(axis=1) & (steps > 2.0**-20 * np.abs(x))
        if not is_long.any():
            break
        steps = np.where(is_long, steps / 2, steps)
    return steps
