"""`rbf`: profiles of height 1 at fixed centres."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.errors import DataError, FormulaError
from gamlite.formula.evaluate import numbers
from gamlite.formula.syntax import Node
from gamlite.formula.variable import constants, variable, whole
from gamlite.linalg.blocks import Block, dense_block
from gamlite.profiles import SHAPES, check_parameters, check_widths, shape_parameters
from gamlite.state import Record, State, require
from gamlite.terms.base import Basis, check_width


@dataclass(frozen=True, eq=False)
class Radial(Basis):
    """`values` has a column for each profile: its centre, its width, then the shape's parameters."""

    kind = "basis.radial"
    is_quick: ClassVar[bool] = False
    shape: str
    values: Array

    @property
    def size(self) -> int:
        return self.values.shape[1]

    def block(self, table: Table) -> Block:
        center, fwhm, *own = self.values[:, :, None]
        density = SHAPES[self.shape].density
        return dense_block(density((numbers(self.inputs[0], table) - center) / fwhm, *own) / density(0.0, *own))

    def state(self) -> State:
        return {"inputs": self.inputs, "shape": self.shape, "values": self.values}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        require((shape := saved.take("shape", str)) in SHAPES, "the shape is unknown")
        values = saved.array("values", 2 + len(SHAPES[shape].parameters), None)
        return cls(saved.many("inputs", Node), shape, values)


def profile_values(centers: Array, fwhm: Any, shape: str, given: dict[str, Any]) -> Array:
    """A column for each centre, from arguments that have one value or one for each."""
    check_parameters(shape, given)
    arguments = {name: constants(name, value) for name, value in ({"fwhm": fwhm} | given).items()}
    if not len(centers):
        raise FormulaError("centers is empty.")
    for name, values in arguments.items():
        if len(values) not in (1, len(centers)):
            raise FormulaError(f"{name} has {len(values)} values. Give one, or one for each centre: {len(centers)}.")
    check_widths(widths := arguments.pop("fwhm"))
    return np.array(np.broadcast_arrays(centers, widths, *shape_parameters(shape, arguments).values()))


def rbf(x: Any, centers: Any, fwhm: Any = None, shape: Any = "gaussian", **parameters: Any) -> Radial:
    """A count spreads the centres evenly over the range. The default width is twice their mean gap."""
    x = variable("x", x)
    low, high = x.range()
    places = constants("centers", centers)
    if np.ndim(centers) == 0:
        if not (places[0].is_integer() and places[0] > 0):
            raise FormulaError(f"centers is a count or a list. For one centre, write [{places[0]:g}].")
        if low == high:
            raise DataError(f"{x.label!r} is constant, so centres cannot be spread over it.")
        count = whole("centers", centers)
        places = np.linspace(low, high, count) if count > 1 else np.array([(low + high) / 2])
    check_width("The basis", len(places))
    if fwhm is None:
        if len(places) < 2:
            raise FormulaError("give fwhm, the full width at half maximum.")
        fwhm = 2 * np.ptp(places) / (len(places) - 1)
    return Radial((x.node,), shape, profile_values(places, fwhm, shape, parameters))
