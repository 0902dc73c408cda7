"""`poly` and `piecewise`: polynomials over the whole range, or between knots.

Orthonormal polynomials follow Stieltjes's recurrence over the fitted rows, as R's do:
    norm[j] p[j+1](x) = (x - shift[j]) p[j](x) - norm[j-1] p[j-1](x).
"""

from dataclasses import dataclass, replace
from functools import partial
from math import comb
from typing import Any, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import Source
from gamlite.data.table import Table
from gamlite.errors import DataError, FormulaError
from gamlite.formula.evaluate import numbers
from gamlite.formula.syntax import Call, Constant, Node
from gamlite.formula.variable import Variable, constants, flag, variable, whole
from gamlite.linalg.blocks import Block, dense_block
from gamlite.runtime import warn
from gamlite.state import Record, State, require
from gamlite.terms.base import Basis, Coding, check_width

MAX_DEGREE = 100
# Up to this degree, rounding cannot spoil the recurrence.
_SAFE_DEGREE = 6
# If lower powers leave a smaller share of the highest, rounding has taken too many of its digits.
_LEAST_SHARE = 1e-10


@dataclass(frozen=True, eq=False)
class Recurrence:
    """The polynomials of one variable, in z = (x - centre) / spread. `constant` is p[0]."""

    centre: float
    spread: float
    constant: float
    shifts: tuple[float, ...]
    norms: tuple[float, ...]

    def values(self, x: Array) -> Array:
        """A row for each degree, from 0."""
        z = (x - self.centre) / self.spread
        out = np.empty((len(self.shifts) + 1, len(x)))
        out[0] = self.constant
        for j, (shift, norm) in enumerate(zip(self.shifts, self.norms, strict=True)):
            out[j + 1] = ((z - shift) * out[j] - (self.norms[j - 1] * out[j - 1] if j else 0)) / norm
        return out

    def state(self) -> State:
        return {
            "centre": self.centre,
            "spread": self.spread,
            "constant": self.constant,
            "shifts": self.shifts,
            "norms": self.norms,
        }

    @classmethod
    def restore(cls, saved: Record) -> Self:
        centre, spread, constant = (saved.take(key, float) for key in ("centre", "spread", "constant"))
        return cls(centre, spread, constant, saved.many("shifts", float), saved.many("norms", float))


def _orthonormal(x: Variable, degree: int) -> Recurrence:
    low, high = x.range()
    start = Recurrence((low + high) / 2, (high - low) / 2 or 1.0, x.source.summary.n**-0.5, (), ())
    extend = partial(Recurrence, start.centre, start.spread, start.constant)
    found = start
    for _ in range(degree):
        shift = float(x.total(partial(_first_moment, found)))
        unscaled = extend((*found.shifts, shift), (*found.norms, 1.0))
        norm = float(np.sqrt(x.total(partial(_last_squares, unscaled))))
        if norm < 1e-4 and (distinct := len(x.distinct())) <= degree:
            raise DataError(f"degree {degree} needs {degree + 1} distinct values, and {x.label!r} has {distinct}.")
        found = extend(unscaled.shifts, (*found.norms, norm))
    if degree > _SAFE_DEGREE:
        errors = np.abs(x.total(partial(_products, found)) - np.eye(degree + 1))
        if len(spoilt := np.flatnonzero(~(np.tril(errors) < 1e-4).all(axis=1))):
            raise DataError(
                f"{x.label!r} is spread so unevenly that rounding spoils its polynomials from degree {spoilt[0]} on. "
                "Use a lower degree, or ns()."
            )
    return found


def _first_moment(recurrence: Recurrence, x: Array) -> float:
    return (x - recurrence.centre) @ recurrence.values(x)[-1] ** 2 / recurrence.spread


def _products(recurrence: Recurrence, x: Array) -> Array:
    values = recurrence.values(x)
    return values @ values.T


def _last_squares(recurrence: Recurrence, x: Array) -> float:
    return np.square(recurrence.values(x)[-1]).sum()


@dataclass(frozen=True, eq=False)
class Polynomial(Basis):
    """A column for each row of `degrees`. With no recurrences, the powers are raw."""

    kind = "basis.polynomial"
    degrees: Array
    recurrences: tuple[Recurrence, ...]

    @property
    def size(self) -> int:
        return len(self.degrees)

    def block(self, table: Table) -> Block:
        out = None
        for i, node in enumerate(self.inputs):
            x, degrees = numbers(node, table), self.degrees[:, i]
            if self.recurrences:
                values = self.recurrences[i].values(x)
                values[0] = 1
            else:
                values = np.array([x ** int(power) for power in range(degrees.max() + 1)])
            out = values[degrees] if out is None else out * values[degrees]
        assert out is not None
        return dense_block(out)

    def coding(self, full: bool) -> Coding:
        return None, [f"[{'.'.join(map(str, row))}]" for row in self.degrees.tolist()]

    def state(self) -> State:
        return {
            "inputs": self.inputs,
            "degrees": self.degrees,
            "recurrences": tuple(each.state() for each in self.recurrences),
        }

    @classmethod
    def restore(cls, saved: Record) -> Self:
        inputs, recurrences = saved.many("inputs", Node), tuple(map(Recurrence.restore, saved.sections("recurrences")))
        degrees = saved.array("degrees", None, len(inputs), kinds="i")
        require(len(recurrences) in (0, len(inputs)) and degrees.min() >= 0)
        return cls(inputs, degrees, recurrences)


def poly(*args: Any, degree: Any = None, raw: Any = False) -> Polynomial:
    """`poly(x, 3)` or `poly(x, z, degree=2)`."""
    if degree is None and len(args) > 1 and not isinstance(args[-1], Variable):
        *rest, degree = args
        args = tuple(rest)
    xs = [variable("x", arg) for arg in args or [None]]
    degree = 1 if degree is None else whole("degree", degree, most=MAX_DEGREE)
    check_width("The polynomial", min(comb(len(xs) + degree, degree), 10**30))
    rows: list[tuple[int, ...]] = [()]
    for _ in xs:
        rows = [(*row, power) for power in range(degree + 1) for row in rows if sum(row) + power <= degree]
    recurrences = () if flag("raw", raw) else tuple(_orthonormal(x, degree) for x in xs)
    return Polynomial(tuple(x.node for x in xs), np.array(rows[1:]), recurrences)


@dataclass(frozen=True, eq=False)
class Piecewise(Basis):
    """The truncated power basis."""

    kind = "basis.piecewise"
    knots: Array
    degree: int
    continuity: int

    @property
    def size(self) -> int:
        return self.degree + len(self.knots) * (self.degree - self.continuity)

    def block(self, table: Table) -> Block:
        x = numbers(self.inputs[0], table)
        columns = [x**power for power in range(1, self.degree + 1)]
        for knot in self.knots:
            beyond = np.maximum(x - knot, 0)
            powers = range(self.continuity + 1, self.degree + 1)
            columns += [beyond**power if power else x >= knot for power in powers]
        return dense_block(np.array(columns, float))

    def state(self) -> State:
        return {"inputs": self.inputs, "knots": self.knots, "degree": self.degree, "continuity": self.continuity}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        degree, continuity = saved.take("degree", int), saved.take("continuity", int)
        require(-1 <= continuity < degree, "the continuity is impossible")
        return cls(saved.many("inputs", Node), saved.array("knots", None), degree, continuity)


def piecewise(x: Any, knots: Any, degree: Any = 3, continuity: Any = None) -> Piecewise:
    x, degree = variable("x", x), whole("degree", degree, least=0, most=MAX_DEGREE)
    continuity = degree - 1 if continuity is None else whole("continuity", continuity, least=-1)
    if continuity >= degree:
        raise FormulaError(f"continuity must be below the degree, {degree}, or the knots would do nothing.")
    knots = np.sort(constants("knots", knots))
    low, high = x.range()
    if len(outside := knots[(knots <= low) | (knots > high)]):
        raise DataError(f"the knot {outside[0]:g} is not inside the range of {x.label!r}, {low:g} to {high:g}.")
    if not degree + len(knots):
        raise FormulaError("degree 0 needs at least one knot.")
    basis = Piecewise((x.node,), knots, degree, continuity)
    check_width("The basis", basis.size)
    return basis


def about_near_origin(basis: Polynomial | Piecewise, source: Source) -> Basis:
    """Raw powers of values far from zero, such as timestamps, are taken about a round number near them.

    With the constant these span the same polynomials, and no float64 coefficients of the plain powers could.
    """
    if isinstance(basis, Polynomial) and basis.recurrences:
        return basis
    degree = basis.degree if isinstance(basis, Piecewise) else int(basis.degrees.max())
    for i, node in enumerate(basis.inputs if degree > 1 else ()):
        x = Variable(node, source)
        low, high = x.range()
        width, distance = high - low, max(low, -high)
        if not 0 < width < distance or (width / distance / 4) ** degree > _LEAST_SHARE:
            continue
        origin = round(low, -int(np.floor(np.log10(width))))
        moved = Call("-", (node, Constant(origin, "")), (), node.text)
        basis = replace(basis, inputs=(*basis.inputs[:i], moved, *basis.inputs[i + 1 :]))
        if isinstance(basis, Piecewise):
            basis = replace(basis, knots=basis.knots - origin)
        warn(
            f"{x.label!r} lies so far from zero that rounding would spoil its powers. The coefficients are those "
            f"of the powers of ({x.label} {'-' if origin > 0 else '+'} {abs(origin):.15g}), which give the same curve."
        )
    return basis
