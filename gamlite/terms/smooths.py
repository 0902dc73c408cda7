"""`s`, `te`, `ti` and `t2`: from a call's arguments to a penalised term."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from math import prod
from typing import Any, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import Source
from gamlite.data.table import Table
from gamlite.errors import DataError, FormulaError, counted
from gamlite.formula.syntax import Call, Name
from gamlite.formula.variable import Variable, constants, flag, number, variable
from gamlite.linalg.rows import DesignRows
from gamlite.runtime import warn
from gamlite.terms import adaptive, cubic, penalised, shrinkage, thinplate
from gamlite.terms.base import Basis, BasisDimension, Smooth, Term, check_width, numbered, product_block
from gamlite.terms.blockwise import blockwise_spectrum
from gamlite.terms.grouped import factor_smooth
from gamlite.terms.margins import Margin, flags, given, read_margins
from gamlite.terms.mgcv_units import lam_per_sp, squared_norm
from gamlite.terms.penalised import Penalised, Spectrum
from gamlite.terms.plain import Factor, Numeric, factor_or_number
from gamlite.terms.random import random_effect
from gamlite.terms.shapes import shape_constraints
from gamlite.terms.smooth_bases import build_bases, check_kind, margin_bases, spline_knots, tensor_bases


@dataclass(frozen=True)
class Smoothness:
    """Smoothing parameters that are given: in the units of the data, or in mgcv's if `is_sp`."""

    values: Array
    is_sp: bool = False

    @classmethod
    def read(cls, lam: Any, sp: Any, fx: bool) -> Self | None:
        if len(found := given(lam=lam, sp=sp, fx=0.0 if fx else None)) > 1:
            raise FormulaError("lam and sp each fix the penalty, and fx=True means lam=0. Give only one of them.")
        for name, value in found.items():
            if ((values := constants(name, value)) < 0).any():
                raise FormulaError(f"{name} must not be negative: a term's penalties are all fixed, or all estimated.")
            return cls(values, name == "sp")
        return None

    def each(self, count: int) -> Array:
        if len(self.values) not in (1, count):
            name = "sp" if self.is_sp else "lam"
            several = f", or one for each of {count} penalties" if count > 1 else ""
            raise FormulaError(f"{name} must be one number{several}.")
        return np.resize(self.values, count)


@dataclass(frozen=True)
class SmoothBuilder:
    """Builds the term of one call. `knots` replaces the first size of a basis that grows.

    `has_common_curve` says that the formula has a smooth of the same variables without `by`.
    """

    call: Call
    source: Source
    select: bool = False
    knots: int | None = None
    has_common_curve: bool = False
    has_intercept: bool = True
    # False for a sum over lists, if the data determine its level.
    centres: bool = True

    def s(
        self,
        *args: Any,
        df: Any = None,
        lam: Any = None,
        k: Any = None,
        bs: Any = None,
        sp: Any = None,
        by: Any = None,
        fx: Any = False,
        constraint: Any = None,
        knots: Any = None,
        period: Any = None,
        m: Any = None,
        pc: Any = None,
        id: Any = None,
    ) -> Term:
        if df is None and len(args) == 2 and not isinstance(args[1], Variable):
            df, args = args[1], args[:1]
        xs, k, options = _variables(args), _unless_default(k), given(knots=knots, period=period, m=m)
        smoothness = Smoothness.read(lam, _unless_default(sp), flag("fx", fx))
        # Only R's scripts have m or sp without bs, and mgcv's basis is then the thin plate.
        is_plate = (len(xs) > 1 and not np.array_equal(bs, "fs")) or m is not None or sp is not None
        usual = "tp" if is_plate else "cr"
        if period is not None:
            usual = "cc"
        kind = usual if bs is None else bs
        check_kind(kind, "re", "fs")
        if df is not None and (smoothness or kind != "cr" or by is not None or pc is not None):
            raise FormulaError(
                "df sets the smoothness of a plain cubic spline. It cannot go with lam, sp, by, pc or bs."
            )
        if kind == "re":
            if options or given(k=k, constraint=constraint, pc=pc):
                raise FormulaError("a random effect takes only its variables, by, and lam or sp.")
            return _linked(self._random_effect(xs, by, smoothness), id)
        if kind == "fs":
            if len(xs) != 2 or smoothness or given(by=by, constraint=constraint, id=id, pc=pc):
                raise FormulaError("a factor smooth takes a number and a factor, and only k, m, knots or period.")
            x, group = xs[::-1] if xs[0].is_factor() else xs
            (curve,), _ = build_bases([Margin([x], usual, k, options)])
            return factor_smooth(self.call, curve, x, group)

        # mgcv's m=c(2, 0) asks for a thin plate without its polynomials.
        is_radial = kind == "tp" and np.size(m) == 2 and m[1] == 0
        if is_radial:
            options["m"] = m[0]
        if k is None and bs is None and kind == "cr" and not options:
            places, dimension = self.spline_knots(xs[0], df, None if smoothness is None else smoothness.values)
            curve = cubic.natural_on(xs[0], places)
        else:
            (curve,), dimension = build_bases([Margin(xs, kind, k, options)])
        curve = penalised.with_sums(curve, xs[0])
        if is_radial or (kind == "tp" and sp is not None):
            curve = thinplate.with_mgcv_columns(curve, self.source)
        if is_radial:
            curve = thinplate.without_polynomials(curve, penalised.raw_sums((curve.basis,), self.source))
        if df is not None and (df := number("df", df, least=1)) > len(curve.root) + 1:
            raise DataError(
                f"so many df need {np.ceil(df) + 1:.0f} distinct values or knots, not {len(curve.root) + 2}."
            )
        term = self._term([curve], dimension, by, smoothness, df=df, constraint=constraint, centre=not is_radial, pc=pc)
        return _linked(term, id)

    def te(
        self,
        *args: Any,
        k: Any = None,
        bs: Any = None,
        d: Any = None,
        m: Any = None,
        by: Any = None,
        lam: Any = None,
        sp: Any = None,
        fx: Any = False,
        knots: Any = None,
        period: Any = None,
        pc: Any = None,
        id: Any = None,
    ) -> Term:
        margins = read_margins(_variables(args), d=d, k=k, bs=bs, m=m, knots=knots, period=period)
        smoothness, is_free = _tensor_smoothness(lam, sp, flags("fx", fx, len(margins)))
        curves, dimension = tensor_bases(margins, [False] * len(margins), is_free, self.source)
        return _linked(self._term(curves, dimension, by, smoothness, pc=pc), id)

    def ti(
        self,
        *args: Any,
        k: Any = None,
        bs: Any = None,
        d: Any = None,
        m: Any = None,
        mc: Any = True,
        by: Any = None,
        lam: Any = None,
        sp: Any = None,
        fx: Any = False,
        knots: Any = None,
        period: Any = None,
        id: Any = None,
    ) -> Term:
        margins = read_margins(_variables(args), d=d, k=k, bs=bs, m=m, knots=knots, period=period)
        smoothness, is_free = _tensor_smoothness(lam, sp, flags("fx", fx, len(margins)))
        curves, dimension = tensor_bases(margins, flags("mc", mc, len(margins)), is_free, self.source)
        return _linked(self._term(curves, dimension, by, smoothness, centre=False), id)

    def t2(
        self,
        *args: Any,
        k: Any = None,
        bs: Any = None,
        d: Any = None,
        m: Any = None,
        by: Any = None,
        full: Any = False,
        knots: Any = None,
        period: Any = None,
    ) -> Term:
        margins = read_margins(_variables(args), d=d, k=k, bs=bs, m=m, knots=knots, period=period)
        curves, dimension = margin_bases(margins)
        # A block's penalty has no units of the data.
        curves = [replace(curve, units=1.0) for curve in curves]
        split = partial(blockwise_spectrum, full=flag("full", full))
        return self._term(curves, dimension, by, None, spectrum_of=split)

    def _random_effect(self, xs: list[Variable], by: Any, smoothness: Smoothness | None) -> Term:
        lam = None if smoothness is None else smoothness.each(1)
        if lam is not None and smoothness and smoothness.is_sp:
            slopes = [(Numeric((x.node,)), np.eye(1)) for x in xs if not x.is_factor()]
            lam = lam * (squared_norm(slopes, self.source) if slopes else 1)
        return random_effect(self.call, xs, None if by is None else variable("by", by), lam)

    def spline_knots(self, x: Variable, df: Any, lam: Array | None) -> tuple[Array, BasisDimension]:
        """Those of a smoothing spline."""
        knots, dimension = spline_knots(x, self.knots, df, lam)
        if len(knots) == 2:
            warn(f"{x.label!r} has only two distinct values, so {self.call.text} is a straight line.")
        return knots, dimension

    def _term(
        self,
        margins: list[Penalised],
        dimension: BasisDimension,
        by: Any,
        smoothness: Smoothness | None,
        *,
        df: float | None = None,
        constraint: Any = None,
        centre: bool = True,
        pc: Any = None,
        spectrum_of: Callable[[list[Penalised]], Spectrum] | None = None,
    ) -> Term:
        label = self.call.text
        # As in mgcv, the last margin's index runs fastest.
        bases: tuple[Basis, ...] = tuple(margin.basis for margin in margins[::-1])
        multiplier = None if by is None else factor_or_number(variable("by", by))
        check_width(label, prod(basis.size for basis in bases) * (multiplier.size if multiplier else 1))
        spectrum = (spectrum_of or _spectrum)(margins)
        if pc is not None:
            spectrum = shrinkage.centred(spectrum, _raw_row(margins, pc))
        elif centre and self.centres and not isinstance(multiplier, Numeric):
            sums = margins[0].sums if len(margins) == 1 else None
            spectrum = shrinkage.centred(spectrum, penalised.raw_sums(bases, self.source) if sums is None else sums)
        units = np.fromiter(cycle(margin.units for margin in margins), float, len(spectrum.penalties))
        lam = None if smoothness is None else smoothness.each(len(units))
        if lam is not None and smoothness and smoothness.is_sp:
            lam = lam * lam_per_sp(margins, self.source)
        if self.select and lam is None and df is None:
            spectrum = penalised.with_null_penalty(spectrum)
            units = np.append(units, 1.0)[: len(spectrum.penalties)]
        transform, rotation, penalties = spectrum
        # A margin with two knots is a straight line, with nothing to penalise.
        if not (is_used := penalties.any(axis=1)).all():
            penalties, units = penalties[is_used], units[is_used]
            lam = None if lam is None else lam[is_used]
        constraints = None if constraint is None else shape_constraints(constraint, bases) @ transform

        labels = [label]
        if isinstance(multiplier, Factor):
            # As in mgcv, the first level of an ordered factor has no curve. A column may be ordered for other ends, so
            # it loses that curve only to a common one; ordered() in the formula always asks for it.
            is_asked = self.has_common_curve or not isinstance(by.node, Name)
            first = int(is_asked and by.type.is_ordered and multiplier.size > 1)
            labels = [f"{label}[{level}]" for level in multiplier.levels[first:]]
            transform = np.kron(np.eye(multiplier.size)[:, first:], transform)
        width = len(rotation)
        smooths = tuple(
            Smooth(name, i * width, rotation, penalties, units, None if lam is None else lam / units, df, constraints)
            for i, name in enumerate(labels)
        )
        names = tuple(name + suffix for name in labels for suffix in numbered(width))
        if multiplier is not None:
            bases += (multiplier,)
        return Term(label, (self.call,), bases, transform, names, smooths, dimension)


def _tensor_smoothness(lam: Any, sp: Any, fx: list[bool]) -> tuple[Smoothness | None, list[bool]]:
    """Also the margins that lose their penalty, where others keep theirs."""
    if any(fx) and given(lam=lam, sp=sp):
        raise FormulaError("fx=True means lam=0. Give only one of them.")
    return Smoothness.read(lam, _unless_default(sp), all(fx)), [False] * len(fx) if all(fx) else fx


def _linked(term: Term, id: Any) -> Term:
    """With an id, the penalties are in the units of the data, so that one lam means the same in each smooth."""
    if id is None:
        return term
    if not isinstance(id, str | float) or not all(smooth.is_estimated for smooth in term.smooths):
        raise FormulaError("id is a number or a name, for smooths whose smoothness is estimated.")
    name = id if isinstance(id, str) else f"{id:g}"
    smooths = (
        replace(smooth, penalties=smooth.penalties / smooth.units[:, None], units=np.ones(len(smooth.units)), id=name)
        for smooth in term.smooths
    )
    return replace(term, smooths=tuple(smooths))


def _variables(args: tuple[Any, ...]) -> list[Variable]:
    xs = [variable("each unnamed argument", arg) for arg in args or [None]]
    if len({x.label for x in xs}) < len(xs):
        raise FormulaError("a variable is given twice.")
    return xs


def _unless_default(value: Any) -> Any:
    """mgcv writes -1 for a k or sp that is left to it."""
    if isinstance(value, np.ndarray) and value.dtype == float:
        return None if (value == -1).all() else value
    return None if isinstance(value, float) and value == -1 else value


def _spectrum(margins: list[Penalised]) -> Spectrum:
    """The penalties are in the margins' order."""
    if isinstance(margins[0], adaptive.Adaptive):
        return margins[0].spectrum()
    spectrum = penalised.spectrum_of(margins[::-1])
    return spectrum._replace(penalties=spectrum.penalties[::-1])


def _raw_row(margins: list[Penalised], point: Any) -> Array:
    """The raw columns at one point, which has a number for each variable."""
    values = constants("pc", point)
    if len(values) != (count := sum(len(margin.basis.inputs) for margin in margins)):
        raise FormulaError(f"pc is the point at which the smooth is zero, so it needs {counted(count, 'number')}.")
    table = Table({str(place): values[place : place + 1] for place in range(count)}, 1)
    names = (Name(name, name) for name in table.columns)
    bases = [replace(margin.basis, inputs=tuple(islice(names, len(margin.basis.inputs)))) for margin in margins]
    return DesignRows.join([product_block(tuple(bases[::-1]), table)], 1).transpose_times(np.ones(1))
