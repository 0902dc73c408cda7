"""`peaks`: profiles whose centres, widths and shapes are to be fitted, and their derivatives."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.errors import DataError, FormulaError, check_choice
from gamlite.formula.syntax import Node
from gamlite.formula.variable import constants, variable
from gamlite.profiles import SHAPES
from gamlite.state import Record, State, require
from gamlite.terms.radial import profile_values

# Every shape varies on a scale of 1, in its argument and its parameters, so one step serves all differences.
_DIFFERENCE_STEP = 2.0**-17
# Smaller values change no sum, and their products are subnormal numbers, which are slow.
_NEGLIGIBLE = 1e-60
# A centre may start this share of the range beyond the data, for a peak of which one flank is seen.
_OVERHANG = 0.1
# Finding peaks refits all those so far, at a cost that grows as the cube of their number.
_MOST_FOUND = 100


@dataclass(frozen=True, eq=False)
class Peaks:
    """Peaks of one shape. `values` has a column for each, and a row for each of `names`.

    A centre or a width of NaN is yet to be guessed.
    """

    x: Node
    shape: str
    values: Array
    shared: tuple[str, ...] = ()
    fixed: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return ("center", "fwhm", *SHAPES[self.shape].parameters)

    @property
    def count(self) -> int:
        return self.values.shape[1]

    def columns(self, x: Array) -> Array:
        """A row for each peak: its profile of unit area."""
        center, fwhm, *own = self.values[:, :, None]
        return _flushed(SHAPES[self.shape].density((x - center) / fwhm, *own)) / fwhm

    def slopes(self, x: Array, columns: Array) -> Iterator[Array]:
        """The derivatives of `columns` in each parameter that is not fixed."""
        center, fwhm, *own = self.values[:, :, None]
        density, u = SHAPES[self.shape].density, (x - center) / fwhm
        if not {"center", "fwhm"} <= set(self.fixed):
            along = _flushed(density(u - _DIFFERENCE_STEP, *own) - density(u + _DIFFERENCE_STEP, *own)) / (
                2 * _DIFFERENCE_STEP * fwhm**2
            )
        if "center" not in self.fixed:
            yield along
        if "fwhm" not in self.fixed:
            yield u * along - columns / fwhm
        for i, (name, parameter) in enumerate(SHAPES[self.shape].parameters.items()):
            if name not in self.fixed:
                step = _DIFFERENCE_STEP * (1 + np.abs(own[i]))
                ends = np.maximum(own[i] - step, parameter.low), own[i] + step
                below, above = (density(u, *own[:i], end, *own[i + 1 :]) for end in ends)
                yield _flushed(above - below) / ((ends[1] - ends[0]) * fwhm)

    def state(self) -> State:
        return {"x": self.x, "shape": self.shape, "values": self.values, "shared": self.shared, "fixed": self.fixed}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        require((shape := saved.take("shape", str)) in SHAPES, "the shape is unknown")
        values = saved.array("values", 2 + len(SHAPES[shape].parameters), None)
        return cls(saved.take("x", Node), shape, values, saved.many("shared", str), saved.many("fixed", str))


def _flushed(values: Array) -> Array:
    values += _NEGLIGIBLE
    values -= _NEGLIGIBLE
    return values


def peaks(
    x: Any,
    centers: Any,
    shape: Any = "gaussian",
    fwhm: Any = None,
    shared: Any = (),
    fixed: Any = (),
    **parameters: Any,
) -> Peaks:
    """All values are starts, unless named in `fixed`. The peaks have one value of each parameter in `shared`."""
    x, places = variable("x", x), constants("centers", centers)
    low, high = x.range()
    # A date is a whole number too, of days.
    is_date = x.type.kind == "date" and places.size == 1 and places[0] > _MOST_FOUND
    is_count = np.ndim(centers) == 0 and places[0].is_integer() and not is_date
    if is_count:
        if not 1 <= places[0] <= _MOST_FOUND:
            raise FormulaError(
                f"a whole number is a count of peaks to find, from 1 to {_MOST_FOUND}. "
                f"For one peak at that place, write [{places[0]:g}]."
            )
        places = np.linspace(low, high, int(places[0]))
    values = profile_values(places, 1.0 if fwhm is None else fwhm, shape, parameters)
    found = Peaks(x.node, shape, values, *(tuple(np.atleast_1d(names).tolist()) for names in (shared, fixed)))
    for name in found.fixed:
        check_choice("fixed", name, found.names, FormulaError)
    for name in found.shared:
        check_choice("shared", name, found.names, FormulaError)
        if name in found.fixed or np.ptp(values[found.names.index(name)]):
            raise FormulaError(f"a shared {name} is fitted, from one starting value for all the peaks.")
    if "fwhm" in found.fixed and fwhm is None:
        raise FormulaError("a fixed fwhm needs its value, as in fwhm=0.5.")
    if is_count and {"center"} & {*found.fixed, *found.shared}:
        raise FormulaError("centres that are to be found cannot be fixed or shared. Give them, as in centers=[3, 5].")

    if len(outside := places[np.abs(places - (low + high) / 2) > (0.5 + _OVERHANG) * (high - low)]):
        centre, first, last = x.type.restore(np.array([outside[0], low, high]))
        raise DataError(f"the centre {centre} is outside the range of {x.label!r}, {first} to {last}.")
    if fwhm is not None and len(odd := values[1][(values[1] > 10 * (high - low)) | (values[1] < 1e-12 * (high - low))]):
        raise DataError(f"a fwhm of {odd[0]:g} is out of scale with the range of {x.label!r}, {high - low:g} long.")
    distinct, counts = np.unique(values, axis=1, return_counts=True)
    if counts.max() > 1:
        raise FormulaError(
            f"two peaks start at {x.type.restore(distinct[0])[counts.argmax()]}, and so cannot be told apart. "
            "Give each its own centre, or its own width as in fwhm=[1, 5]."
        )
    if fwhm is None:
        values[1] = np.nan
    if is_count:
        values[0] = np.nan
    return found


class Slot(NamedTuple):
    """A free parameter: its row in a group's values, and the peaks of the group that have it."""

    group: int
    row: int
    members: slice


@dataclass(frozen=True, eq=False)
class PeakSet:
    """All the peaks of a formula, numbered from 0 in its order."""

    groups: tuple[Peaks, ...]

    @property
    def count(self) -> int:
        return sum(group.count for group in self.groups)

    @cached_property
    def spans(self) -> list[slice]:
        """The numbers of each group's peaks."""
        ends = np.cumsum([group.count for group in self.groups]).tolist()
        return [slice(end - group.count, end) for group, end in zip(self.groups, ends, strict=True)]

    @cached_property
    def slots(self) -> list[Slot]:
        return [
            Slot(g, row, members)
            for g, group in enumerate(self.groups)
            for row, name in enumerate(group.names)
            if name not in group.fixed
            for members in (
                [slice(0, group.count)] if name in group.shared else [slice(i, i + 1) for i in range(group.count)]
            )
        ]

    def kinds(self) -> list[str]:
        return [self.groups[slot.group].names[slot.row] for slot in self.slots]

    def owners(self) -> list[range]:
        """The numbers of the peaks that have each free parameter."""
        return [range(self.count)[self.spans[slot.group]][slot.members] for slot in self.slots]

    def names(self) -> list[str]:
        """The areas', then the free parameters'."""
        names = [f"area[{i}]" for i in range(self.count)]
        for kind, peaks in zip(self.kinds(), self.owners(), strict=True):
            names.append(f"{kind}[{peaks[0]}-{peaks[-1]}]" if len(peaks) > 1 else f"{kind}[{peaks[0]}]")
        return names

    def row(self, row: int) -> Array:
        """Every peak's centre (row 0) or width (row 1)."""
        return np.concatenate([group.values[row] for group in self.groups])

    def free(self) -> Array:
        return np.array([self.groups[g].values[row, members.start] for g, row, members in self.slots])

    def with_free(self, free: Array) -> "PeakSet":
        values = [group.values.copy() for group in self.groups]
        for (g, row, members), value in zip(self.slots, free, strict=True):
            values[g][row, members] = value
        return self.with_values(values)

    def with_values(self, values: list[Array]) -> "PeakSet":
        return PeakSet(tuple(replace(group, values=own) for group, own in zip(self.groups, values, strict=True)))

    def columns(self, x: Array) -> Array:
        parts = [group.columns(x) for group in self.groups]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def slopes(self, x: Array, columns: Array, areas: Array) -> Array:
        """A row for each free parameter: the derivative of the peaks' sum."""
        rows = [np.empty((0, len(x)))]
        for group, span in zip(self.groups, self.spans, strict=True):
            names = [name for name in group.names if name not in group.fixed]
            for name, slopes in zip(names, group.slopes(x, columns[span]), strict=True):
                rows.append(areas[None, span] @ slopes if name in group.shared else areas[span, None] * slopes)
        return np.concatenate(rows)
