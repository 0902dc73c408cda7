"""The parameters of `nls`: their starts and bounds as given, and the vector θ of those that are free."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.columns import read_column
from gamlite.errors import FormulaError, listing, suggestion
from gamlite.formula.derivatives import Entry, entries_of
from gamlite.formula.evaluate import PROFILE, Vector
from gamlite.formula.syntax import Call, Constant, Name, Node, names_in, walk
from gamlite.profiles import SHAPES
from gamlite.signals.least_squares import Bounds

Limits = dict[str, tuple[float, float]]


@dataclass(frozen=True, eq=False)
class Parameters:
    """Each of `values` is a number or an array. `fixed` has the labels of the entries that are not fitted."""

    values: dict[str, Any]
    fixed: tuple[str, ...] = ()

    @cached_property
    def marked(self) -> dict[str, Any]:
        """As `evaluate` takes them."""
        return {name: Vector(value) if np.ndim(value) else np.float64(value) for name, value in self.values.items()}

    @cached_property
    def entries(self) -> list[Entry]:
        return [entry for name, value in self.marked.items() for entry in entries_of(name, value)]

    @cached_property
    def _is_free(self) -> Array:
        return np.array([entry.label not in self.fixed for entry in self.entries])

    @property
    def free(self) -> list[Entry]:
        return [entry for entry, is_free in zip(self.entries, self._is_free, strict=True) if is_free]

    @property
    def labels(self) -> list[str]:
        return [entry.label for entry in self.free]

    @property
    def theta(self) -> Array:
        return np.hstack(list(self.values.values()))[self._is_free]

    def at(self, theta: Array) -> "Parameters":
        whole, values, first = np.hstack(list(self.values.values())), {}, 0
        whole[self._is_free] = theta
        for name, value in self.values.items():
            values[name] = whole[first : first + len(value)] if np.ndim(value) else float(whole[first])
            first += np.size(value)
        return replace(self, values=values)

    def named(self, argument: str, key: str) -> list[str]:
        """The labels of the entries that `a` or `a[0]` stands for."""
        if found := [entry.label for entry in self.entries if key in (entry.name, entry.label)]:
            return found
        known = dict.fromkeys([*self.values, *(entry.label for entry in self.entries)])
        raise FormulaError(f"{argument} has {key!r}, which is not a parameter in start.{suggestion(key, known)}")

    def holding(self, fixed: Iterable[str]) -> "Parameters":
        held = replace(self, fixed=tuple({label: None for key in fixed for label in self.named("fixed", key)}))
        if not held.free:
            raise FormulaError("fixed names every parameter, which leaves nls nothing to fit.")
        return held

    def bounds(self, limits: Limits, curve: Node) -> Bounds:
        """An entry's own limits replace its vector's. Both are kept within those of the line shapes."""
        given: Limits = {}
        for key in sorted(limits, key=lambda key: key not in self.values):
            entries = self.named("bounds", key)
            if set(entries) <= set(self.fixed):
                raise FormulaError(f"{key} is fixed, so its bounds would have no effect. Leave out one or the other.")
            given |= dict.fromkeys(entries, limits[key])
        low, high = np.array([given.get(label, (-np.inf, np.inf)) for label in self.labels]).T
        theta, labels = self.theta, np.array(self.labels)
        for i in np.flatnonzero((theta < low) | (theta > high)):
            raise FormulaError(
                f"The start of {labels[i]}, {theta[i]:g}, is outside its bounds, {low[i]:g} to {high[i]:g}."
            )
        for key, (least, most) in _shape_limits(curve, self.values):
            own = np.isin(labels, self.named("profile", key))
            low[own] = np.maximum(low, np.minimum(least, theta))[own]
            high[own] = np.minimum(high, np.maximum(most, theta))[own]
        return low, high

    def __str__(self) -> str:
        return listing((f"{label} = {value:.6g}" for label, value in zip(self.labels, self.theta, strict=True)), 12)


def _shape_limits(curve: Node, parameters: Mapping[str, Any]) -> Iterable[tuple[str, tuple[float, float]]]:
    """The parameters that `profile` is given as a shape's own, such as eta, with the range of each."""
    for call in walk(curve):
        if not (isinstance(call, Call) and call.name in PROFILE and call.function is None):
            continue
        keywords = dict(call.keywords)
        shape = call.args[3] if len(call.args) > 3 else keywords.get("shape")
        for role, own in SHAPES[shape.value].parameters.items() if isinstance(shape, Constant) else ():
            arg = keywords.get(role)
            if isinstance(arg, Name) and arg.name in parameters:
                yield arg.name, own.searched
            elif isinstance(arg, Call) and arg.name == "<entry>":
                name, index = names_in(arg)[0], arg.args[1]
                yield f"{name}[{index.value:.0f}]" if isinstance(index, Constant) else name, own.searched


def as_number(what: str, value: Any) -> float:
    """Dates and durations count days, as in the data."""
    if isinstance(value, float):
        return float(value)
    if np.ndim(value) == 0 and value is not None and not isinstance(value, str | Mapping):
        values, _, type_ = read_column(what, pd.Series([value[()] if isinstance(value, np.ndarray) else value]))
        if type_.kind != "text":
            return float(np.asarray(values)[0])
    raise FormulaError(f"{what} must be one number, not {value!r}.")


def read_start(start: Any) -> dict[str, Any]:
    if start is None:
        return {}
    if not isinstance(start, Mapping | pd.Series):
        raise FormulaError(NEEDS_START)
    starts: dict[str, Any] = {}
    for name, value in start.items():
        what = f"The start of {name}"
        if isinstance(value, list | tuple | range | pd.Series | pd.Index) or np.ndim(value):
            found: Any = np.array([as_number(f"Each start of {name}", each) for each in value])
        else:
            found = as_number(what, value)
        if not (np.size(found) and np.isfinite(found).all()):
            raise FormulaError(f"{what} must be finite, not {found}.")
        starts[str(name)] = found
    return _gathered(starts)


def _gathered(starts: dict[str, Any]) -> dict[str, Any]:
    """`a[0]`, `a[1]` and so on make up the vector `a`, so that one fit's params can start another."""
    found: dict[str, Any] = {}
    for key, value in starts.items():
        name, _, place = key.partition("[")
        if name not in starts and place == f"{len(found.get(name, ()))}]" and not np.ndim(value):
            found[name] = np.append(found.get(name, []), value)
        else:
            found[key] = value
    return found


NEEDS_START = "start must give each parameter a starting value, as in start={'a': 1, 'k': 0.1}."


def read_fixed(fixed: Any) -> tuple[str, ...]:
    if fixed is None:
        return ()
    names = (fixed,) if isinstance(fixed, str) else fixed
    if (
        isinstance(names, Mapping)
        or not isinstance(names, Iterable)
        or not all(isinstance(name, str) for name in names)
    ):
        raise FormulaError("fixed must be a list of names, as in fixed=['a[0]', 'k']. Their values go in start.")
    return tuple(names)


def read_bounds(bounds: Any, example: str) -> Limits:
    if bounds is None:
        return {}
    if not isinstance(bounds, Mapping) or any(np.shape(pair) != (2,) for pair in bounds.values()):
        raise FormulaError(f"bounds must give pairs by name, as in bounds={{{example!r}: (0, None)}}.")
    limits = {}
    for name, pair in bounds.items():
        low, high = (
            side * np.inf if end is None else as_number(f"A bound of {name}", end)
            for side, end in zip((-1, 1), pair, strict=True)
        )
        if not low < high:
            raise FormulaError(f"The lower bound of {name} must be below its upper one. To hold it, use fixed.")
        limits[str(name)] = low, high
    return limits


def bound_remarks(labels: Iterable[str], theta: Array, bounds: Bounds) -> list[str]:
    return [
        f"{label} is at its bound, {value:g}, where its standard error and p-value do not have their usual meaning."
        for label, value, low, high in zip(labels, theta, *bounds, strict=True)
        if value in (low, high)
    ]
