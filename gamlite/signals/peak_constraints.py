"""Ties and bounds on peaks, and the sum of the peaks as a curve in the parameters that remain free.

The *whole* vector has the areas and then a PeakSet's parameters. θ is the part of it that no tie determines.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.errors import DataError, FormulaError, listing, suggestion
from gamlite.formula.derivatives import Differentiator, value_or_nan
from gamlite.formula.evaluate import evaluate
from gamlite.formula.freeze import Freezer
from gamlite.formula.scope import Scope, resolve
from gamlite.formula.syntax import Call, Constant, Name, Node, names_in, parse_expression, substituted
from gamlite.profiles import SHAPES
from gamlite.signals.curve_fitting import Curve
from gamlite.signals.least_squares import Bounds
from gamlite.signals.parameters import Limits
from gamlite.signals.peak_set import PeakSet
from gamlite.signals.projection import Signal, is_plausible, solve_areas


def _places(peak_set: PeakSet) -> dict[str, int]:
    """Where `area[0]`, `fwhm[2]` and so on are in the whole vector. Peaks that share a parameter have one place."""
    places = {f"area[{peak}]": peak for peak in range(peak_set.count)}
    for place, (kind, owners) in enumerate(zip(peak_set.kinds(), peak_set.owners(), strict=True), peak_set.count):
        places |= {f"{kind}[{peak}]": place for peak in owners}
    return places | {name: place for place, name in enumerate(peak_set.names())}


def _fixed_values(peak_set: PeakSet) -> dict[str, float]:
    return {
        f"{kind}[{span.start + i}]": float(value)
        for group, span in zip(peak_set.groups, peak_set.spans, strict=True)
        for kind in group.fixed
        for i, value in enumerate(group.values[group.names.index(kind)])
    }


def _place(argument: str, key: str, peak_set: PeakSet) -> int:
    if key in (places := _places(peak_set)):
        return places[key]
    if key in _fixed_values(peak_set):
        raise FormulaError(f"{argument} has {key!r}, which peaks() holds fixed. Leave out one or the other.")
    raise FormulaError(
        f"{argument} has {key!r}, which is not a parameter of the peaks.{suggestion(key, places)} "
        f"They are {listing(peak_set.names(), 12)}."
    )


@dataclass(frozen=True, eq=False)
class Ties:
    """`rules` has an expression in the free parameters for each tied place. `env` has their constants."""

    names: list[str]
    rules: dict[int, Node]
    env: dict[str, Any]

    @classmethod
    def read(cls, ties: Mapping[str, str | float], peak_set: PeakSet, freezer: Freezer, scope: Scope) -> "Ties":
        names, fixed, written = peak_set.names(), _fixed_values(peak_set), {}
        kinds = {"area", "height", *(kind for group in peak_set.groups for kind in group.names)}
        for key, rule in ties.items():
            if (place := _place("ties", key, peak_set)) in written:
                raise FormulaError(
                    f"ties gives {names[place]} twice. A shared parameter takes one tie for all its peaks."
                )
            written[place] = parse_expression(rule) if isinstance(rule, str) else Constant(rule, repr(rule))

        def in_free_parameters(place: int, chain: tuple[int, ...]) -> Node:
            if place in chain:
                raise FormulaError(
                    f"The ties of {listing(names[i] for i in chain)} go round in a circle. Leave one out."
                )

            def parameter(node: Node) -> Node | None:
                if isinstance(node, Name) and node.name in kinds:
                    raise FormulaError(
                        f"In the tie of {names[place]}, {node.text} needs a peak's number, as in {node.text}[0]."
                    )
                if not (isinstance(node, Call) and node.name == "["):
                    return None
                if node.text in fixed:
                    return Constant(fixed[node.text], node.text)
                other = _place(f"The tie of {names[place]}", node.text, peak_set)
                return in_free_parameters(other, (*chain, place)) if other in written else Name(names[other], node.text)

            return substituted(written[place], parameter)

        # In brackets, a lone name may be one of the caller's constants.
        nodes = {place: in_free_parameters(place, ()) for place in written}
        nodes = {place: Call("I", (node,), (), node.text) for place, node in nodes.items()}
        try:
            env = resolve(nodes.values(), names, scope)[1]
        except FormulaError as error:
            raise FormulaError(f"A tie may use the peaks' parameters and your constants. {error}") from None
        freezer = replace(freezer, scope=env, parameters=dict.fromkeys(names, 1.0))
        rules = {place: freezer.freeze(node) for place, node in nodes.items()}
        for place, frozen in rules.items():
            if columns := [name for name in names_in(frozen) if name not in names]:
                raise FormulaError(
                    f"The tie of {names[place]} cannot use the column {columns[0]}, which varies by row."
                )
            if np.ndim(value := evaluate(frozen, dict.fromkeys(names, np.float64(1)))) or isinstance(value, str):
                raise FormulaError(f"The tie of {names[place]} must give one number.")
        if len(rules) == len(names):
            raise FormulaError("ties determines every parameter of the peaks, which leaves nothing to fit.")
        return cls(names, rules, env)

    @cached_property
    def is_free(self) -> Array:
        return ~np.isin(np.arange(len(self.names)), list(self.rules))

    @cached_property
    def _affine(self) -> tuple[Array, Array] | None:
        """The whole vector at θ = 0 and its Jacobian, if no tie is curved. Most are not, and then these say all."""
        if not all(map(_is_affine, self.rules.values())):
            return None
        origin = self._evaluated(np.zeros(np.count_nonzero(self.is_free)))
        return origin, self._differentiated(origin)

    def whole(self, theta: Array) -> Array:
        if not self.rules:
            return theta.copy()
        return self._evaluated(theta) if self._affine is None else self._affine[0] + self._affine[1] @ theta

    def jacobian(self, whole: Array) -> Array:
        """The derivatives of the whole vector, with a column for each entry of θ."""
        return self._differentiated(whole) if self._affine is None else self._affine[1]

    def _evaluated(self, theta: Array) -> Array:
        whole = np.zeros(len(self.names))
        whole[self.is_free] = theta
        values = dict(zip(self.names, whole, strict=True))
        whole[list(self.rules)] = [value_or_nan(rule, values) for rule in self.rules.values()]
        return whole

    def _differentiated(self, whole: Array) -> Array:
        out, values = np.eye(len(whole)), dict(zip(self.names, whole, strict=True))
        for place, rule in self.rules.items():
            if used := names_in(rule):
                slopes = Differentiator(values, used, {}, tuned=True).jacobian(rule, 1)
                out[place, [self.names.index(name) for name in used]] = slopes[:, 0]
        return out[:, self.is_free]


def _is_affine(node: Node) -> bool:
    match node:
        case Call(name="+" | "-" | "I" | "negative" | "positive"):
            return all(map(_is_affine, node.args))
        case Call(name="*", args=(Constant(), other)) | Call(name="*" | "/", args=(other, Constant())):
            return _is_affine(other)
    return not isinstance(node, Call)


def read_ties(ties: Any) -> dict[str, str | float]:
    if ties is None:
        return {}
    if not isinstance(ties, Mapping) or not all(isinstance(rule, str | Real) for rule in ties.values()):
        raise FormulaError("ties must give expressions by name, as in ties={'area[1]': 'area[0] / 2'}.")
    return {str(key): rule if isinstance(rule, str) else float(rule) for key, rule in ties.items()}


def given_bounds(limits: Limits, peak_set: PeakSet, ties: Ties) -> Array:
    """The lower and upper rows for the whole vector, with NaN where none is given. One peak's replace those of all."""
    kinds = np.array(["area"] * peak_set.count + peak_set.kinds())
    bounds = np.full((2, len(kinds)), np.nan)
    for key in sorted(limits, key=lambda key: "[" in key):
        places = np.flatnonzero(kinds == key) if key in kinds else [_place("bounds", key, peak_set)]
        if not ties.is_free[places].any():
            raise FormulaError(f"{key} is tied, so it cannot have bounds. Give them to the parameter that it follows.")
        bounds[:, places] = np.array(limits[key])[:, None]
    return bounds


def searched_bounds(given: Array, peak_set: PeakSet, signs: Array) -> Array:
    """`given`, within the range of each shape's parameters. An area without bounds keeps its sign."""
    own = [(0.0, np.inf) if sign > 0 else (-np.inf, 0.0) for sign in signs]
    for slot, kind in zip(peak_set.slots, peak_set.kinds(), strict=True):
        parameter = SHAPES[peak_set.groups[slot.group].shape].parameters.get(kind)
        own.append(parameter.searched if parameter else (0.0 if kind == "fwhm" else -np.inf, np.inf))
    low, high = np.array(own).T
    is_free_of_sign = ~np.isnan(given[0]) & (np.arange(len(low)) < peak_set.count)
    low[is_free_of_sign], high[is_free_of_sign] = -np.inf, np.inf
    bounds = np.array([np.fmax(low, given[0]), np.fmin(high, given[1])])
    for place in np.flatnonzero(bounds[0] >= bounds[1]):
        name = peak_set.names()[place]
        raise FormulaError(f"The bounds of {name} leave no room within its range, {low[place]:g} to {high[place]:g}.")
    return bounds


class PeakCurve(Curve):
    """The sum of the peaks at `x`."""

    # Its starts are close, so a descent that needs more is lost.
    most_evaluations = 100

    def __init__(self, x: Array, peak_set: PeakSet, ties: Ties) -> None:
        self._x, self._peak_set, self.ties = x, peak_set, ties
        self._range = x.min(), x.max()
        self._last: tuple[Array, Array, PeakSet, Array] | None = None

    @property
    def rank_tolerance(self) -> float:
        # The slopes are central differences, good to about ten digits.
        return 1e-8

    def at(self, theta: Array) -> tuple[Array, PeakSet, Array]:
        """The whole vector, its peaks, and their profiles."""
        if self._last is None or not np.array_equal(self._last[0], theta):
            whole = self.ties.whole(theta)
            peak_set = self._peak_set.with_free(whole[self._peak_set.count :])
            self._last = theta.copy(), whole, peak_set, peak_set.columns(self._x)
        return self._last[1:]

    def values(self, theta: Array) -> Array:
        whole, peak_set, profiles = self.at(theta)
        if not is_plausible(peak_set.row(0), peak_set.row(1), *self._range):
            return np.full(len(self._x), np.nan)
        return whole[: peak_set.count] @ profiles

    def jacobian(self, theta: Array) -> Array:
        whole, peak_set, profiles = self.at(theta)
        slopes = np.vstack([profiles, peak_set.slopes(self._x, profiles, whole[: peak_set.count])])
        return self.ties.jacobian(whole).T @ slopes if self.ties.rules else slopes

    def scalings(self, start: Array) -> list[Array | None]:
        """A centre moves by half its peak's width as readily as any other parameter changes by half."""
        whole, peak_set, _ = self.at(start)
        sizes, count = np.maximum(np.abs(whole), 1), peak_set.count
        sizes[:count] = np.abs(whole[:count]).max() or 1
        for place, (kind, owners) in enumerate(zip(peak_set.kinds(), peak_set.owners(), strict=True), count):
            if kind in ("center", "fwhm"):
                sizes[place] = peak_set.row(1)[owners].min()
        return [sizes[self.ties.is_free] / 2, None]

    def start(self, signal: Signal, peak_set: PeakSet, bounds: Bounds) -> Array:
        """These peaks brought within the bounds and the ties, with the areas that then fit best."""
        count, is_free = peak_set.count, self.ties.is_free
        theta = np.append(np.ones(count), peak_set.free())[is_free].clip(*bounds)
        whole, free_areas = self.ties.whole(theta), np.count_nonzero(is_free[:count])
        tied = peak_set.with_free(whole[count:])
        if not (np.isfinite(whole).all() and is_plausible(tied.row(0), tied.row(1), *self._range)):
            values = (f"{self.ties.names[place]} = {whole[place]:.6g}" for place in self.ties.rules)
            raise DataError(f"At the start, the ties and bounds give no peaks near the data. {listing(values, 12)}")
        if free_areas:
            columns = self.ties.jacobian(whole)[:count, :free_areas].T @ tied.columns(signal.x)
            areas = solve_areas(signal, columns).areas
            allowed = areas.clip(bounds[0][:free_areas], bounds[1][:free_areas])
            # At zero area a peak's place has no effect, so one of the wrong sign starts small instead.
            theta[:free_areas] = np.where(allowed == 0, -0.1 * areas, allowed)
        return theta.clip(*bounds)
