"""`s`, `te` and `ti`: from a call's arguments to a penalised term."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import Source
from gamlite.errors import DataError, FormulaError, check_choice
from gamlite.formula.syntax import Call
from gamlite.formula.variable import Variable, constant_error, constants, flag, number, variable, whole
from gamlite.runtime import warn
from gamlite.terms import cubic, penalised, thinplate
from gamlite.terms.base import Basis, BasisDimension, Smooth, Term, check_width, numbered
from gamlite.terms.grouped import factor_smooth
from gamlite.terms.penalised import Penalised
from gamlite.terms.plain import Factor, Numeric, factor
from gamlite.terms.psplines import p_spline
from gamlite.terms.random import random_effect
from gamlite.terms.shapes import shape_constraints

# The bases of one variable, each with the options that it takes. Each is given x, its distinct values and k.
CURVES: dict[str, tuple[Callable[..., Penalised], tuple[str, ...]]] = {
    "cr": (cubic.natural, ("knots",)),
    "cc": (cubic.cyclic, ("knots", "period")),
    "ps": (p_spline, ("m",)),
    "tp": (lambda x, distinct, k, m=None: thinplate.thin_plate([x], k, m), ("m",)),
}

# The knots that a growing basis starts with, where its smoothness is estimated and where it is given.
FIRST_KNOTS, SPLINE_KNOTS = 20, 100
# The size of a basis in noise that the model does not allow for, or may not: mgcv's default.
SAFE_KNOTS = 10
# Up to this many values, as of hours or ages, leave too few frequencies for the residuals to show what noise there is.
_FEW_VALUES = 24
_FINE_BINS = 1024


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
        by: Any = None,
        fx: Any = False,
        constraint: Any = None,
        knots: Any = None,
        period: Any = None,
        m: Any = None,
        id: Any = None,
    ) -> Term:
        if df is None and len(args) == 2 and not isinstance(args[1], Variable):
            df, args = args[1], args[:1]
        xs = _variables(args)
        lam = _fixed_lam(lam, fx, 1)
        options = {key: value for key, value in {"knots": knots, "period": period, "m": m}.items() if value is not None}
        kind = ("cc" if period is not None else "cr" if len(xs) == 1 else "tp") if bs is None else bs
        check_choice("bs", kind, (*CURVES, "re", "fs"), FormulaError)
        if df is not None and (lam is not None or kind != "cr" or by is not None):
            raise FormulaError("df sets the smoothness of a plain cubic spline. It cannot go with lam, by or bs.")
        if kind == "re":
            if options or any(given is not None for given in (k, constraint)):
                raise FormulaError("a random effect takes only its variables, by and lam.")
            return _linked(random_effect(self.call, xs, None if by is None else variable("by", by), lam), id)
        if kind == "fs":
            if len(xs) != 2 or any(given is not None for given in (by, constraint, lam, id)) or m is not None:
                raise FormulaError("a factor smooth takes a number and a factor, and only k, knots or period.")
            x, group = xs[::-1] if xs[0].is_factor() else xs
            (curve,), _ = _curves([x], k, "cr" if period is None else "cc", 10, **options)
            return factor_smooth(self.call, curve, x, group)
        if unused := [key for key in options if key not in CURVES[kind][1]]:
            raise FormulaError(f"{unused[0]} has no effect on a {kind!r} smooth.")

        if len(xs) > 1:
            if kind != "tp":
                raise FormulaError(f"a {kind!r} smooth has one variable. For more, use te() or bs='tp'.")
            size = thinplate.default_size(len(xs), m) if k is None else whole("k", k)
            margin = thinplate.thin_plate(xs, size, m)
            dimension = _dimension(size, xs, [x.distinct() for x in xs])
        elif k is None and bs is None and not options:
            places, dimension = self.spline_knots(xs[0], df, lam)
            margin = cubic.natural_on(xs[0], places)
        else:
            if k is not None and knots is not None and np.size(knots) > 2 and np.size(knots) != k:
                raise FormulaError("k must be the number of knots. Give only one of them.")
            default_k = thinplate.default_size(1, m) if kind == "tp" else 10
            (margin,), dimension = _curves(xs, k, kind, default_k, **options)
        if df is not None and (df := number("df", df, least=1)) > len(margin.root) + 1:
            raise DataError(
                f"so many df need {np.ceil(df) + 1:.0f} distinct values or knots, not {len(margin.root) + 2}."
            )
        return _linked(self._term([margin], dimension, by, lam, df=df, constraint=constraint), id)

    def te(
        self,
        *args: Any,
        k: Any = None,
        bs: Any = "cr",
        by: Any = None,
        lam: Any = None,
        fx: Any = False,
        period: Any = None,
        id: Any = None,
    ) -> Term:
        margins, dimension = _margins(_variables(args), k, bs, period)
        return _linked(self._term(margins, dimension, by, _fixed_lam(lam, fx, len(margins))), id)

    def ti(
        self,
        *args: Any,
        k: Any = None,
        bs: Any = "cr",
        by: Any = None,
        lam: Any = None,
        fx: Any = False,
        period: Any = None,
        id: Any = None,
    ) -> Term:
        margins, dimension = _margins(_variables(args), k, bs, period, centre=True)
        return _linked(self._term(margins, dimension, by, _fixed_lam(lam, fx, len(margins)), centre=False), id)

    def spline_knots(self, x: Variable, df: Any, lam: Array | None) -> tuple[Array, BasisDimension]:
        """Those of a smoothing spline."""
        distinct = _distinct(x)
        if len(distinct) == 2:
            warn(f"{x.label!r} has only two distinct values, so {self.call.text} is a straight line.")
        if df is None and lam is None and (self.knots or 0) < SPLINE_KNOTS:
            size = min(self.knots or _first_size(distinct), len(distinct))
        else:
            wanted = self.knots or SPLINE_KNOTS
            if df is not None:
                df = number("df", df)
                wanted = max(wanted, int(min(10 * df, 3 * df + 300)))
            elif lam is not None and not lam.any():
                wanted = len(distinct)
            # With not many more values than that, each gets a knot, and the spline is exact.
            size = len(distinct) if len(distinct) <= wanted + SPLINE_KNOTS else wanted
        check_width(f"The spline of {x.label!r}", size)
        knots = distinct if size == len(distinct) else cubic.spread_knots(distinct, size)
        return knots, _dimension(size, [x], [distinct], grows=df is None)

    def _term(
        self,
        margins: list[Penalised],
        dimension: BasisDimension,
        by: Any,
        lam: Array | None,
        df: float | None = None,
        constraint: Any = None,
        centre: bool = True,
    ) -> Term:
        label = self.call.text
        # As in mgcv, the last margin's index runs fastest.
        margins = margins[::-1]
        bases: tuple[Basis, ...] = tuple(margin.basis for margin in margins)
        multiplier = None if by is None else _multiplier(variable("by", by))
        check_width(label, prod(basis.size for basis in bases) * (multiplier.size if multiplier else 1))
        spectrum = penalised.spectrum_of(margins)
        if centre and self.centres and not isinstance(multiplier, Numeric):
            sums = margins[0].sums if len(margins) == 1 else None
            spectrum = penalised.centred(spectrum, penalised.raw_sums(bases, self.source) if sums is None else sums)
        units = np.array([margin.units for margin in margins[::-1]])
        spectrum = spectrum._replace(penalties=spectrum.penalties[::-1])
        if self.select and lam is None and df is None:
            spectrum = penalised.with_null_penalty(spectrum)
            units = np.append(units, 1.0)[: len(spectrum.penalties)]
        transform, rotation, penalties = spectrum
        # A margin with two knots is a straight line, with nothing to penalise.
        if not (is_used := penalties.any(axis=1)).all():
            penalties, units, lam = penalties[is_used], units[is_used], None if lam is None else lam[is_used]
        constraints = None if constraint is None else shape_constraints(constraint, bases) @ transform

        labels = [label]
        if isinstance(multiplier, Factor):
            # As in mgcv, the levels of an ordered factor are then differences from the first.
            first = int(self.has_common_curve and by.type.is_ordered and multiplier.size > 1)
            labels = [f"{label}[{level}]" for level in multiplier.levels[first:]]
            transform = np.kron(np.eye(multiplier.size)[:, first:], transform)
        width = len(rotation)
        smooths = tuple(
            Smooth(name, i * width, rotation, penalties, units, None if lam is None else lam / units, df, constraints)
            for i, name in enumerate(labels)
        )
        names = tuple(name + suffix for name in labels for suffix in numbered(width))
        bases += () if multiplier is None else (multiplier,)
        return Term(label, (self.call,), bases, transform, names, smooths, dimension)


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


def _fixed_lam(lam: Any, fx: Any, count: int) -> Array | None:
    if flag("fx", fx):
        if lam is not None:
            raise FormulaError("fx=True means lam=0. Give only one of them.")
        return np.zeros(count)
    if lam is None:
        return None
    values = constants("lam", lam)
    if len(values) not in (1, count) or (values < 0).any():
        raise FormulaError(f"lam must be a number that is not negative{', or one for each margin' * (count > 1)}.")
    return np.resize(values, count)


def _distinct(x: Variable) -> Array:
    distinct = x.distinct()
    if len(distinct) == 1:
        raise constant_error(x)
    return distinct


def _first_size(distinct: Array) -> int:
    """A few even steps each get a knot. Between uneven ones, a spline through noisy means would swing wildly."""
    if len(distinct) > _FEW_VALUES:
        return FIRST_KNOTS
    gaps = np.diff(distinct)
    return len(distinct) if gaps.max() < 3 * gaps.min() else SAFE_KNOTS


def _dimension(size: int, xs: list[Variable], distincts: list[Array], grows: bool = False) -> BasisDimension:
    edges = []
    for x, distinct in zip(xs, distincts, strict=True):
        bins = min(2 ** (_FINE_BINS.bit_length() // len(xs)), _FINE_BINS, len(distinct))
        edges.append((x.node, distinct[np.arange(bins) * len(distinct) // bins]))
    return BasisDimension(size, prod(float(len(distinct)) for distinct in distincts), tuple(edges), grows)


def _curves(
    xs: list[Variable], k: Any, bs: Any, default_k: int, **options: Any
) -> tuple[list[Penalised], BasisDimension]:
    """A basis of one variable for each of `xs`. `k` and `bs` are each one value, or one for each."""
    for kind in (kinds := _each("bs", bs, xs)):
        check_choice("bs", kind, CURVES, FormulaError)
    curves, whole_size, distincts = [], 1, [_distinct(x) for x in xs]
    for x, distinct, given, kind in zip(xs, distincts, _each("k", k, xs), kinds, strict=True):
        build, takes = CURVES[kind]
        own = {key: value for key, value in options.items() if key in takes}
        size = default_k if given is None else whole("k", given, least=3)
        check_width("The smooth", size)
        # P-splines need no value under each knot, and a period adds its own ends.
        if size > len(distinct) and kind != "ps" and not own.keys() & {"period", "knots"}:
            if given is not None:
                warn(f"{x.label!r} has {len(distinct)} distinct values, so k={size} was lowered to that.")
            size = len(distinct)
        curves.append(build(x, distinct, size, **own))
        # A cyclic spline's last knot repeats its first.
        whole_size *= curves[-1].transform.shape[1] + (kind == "cc")
    return curves, _dimension(whole_size, xs, distincts)


def _each(name: str, value: Any, xs: list[Variable]) -> list[Any]:
    if not isinstance(value, np.ndarray):
        return [value] * len(xs)
    if value.shape not in ((1,), (len(xs),)):
        raise FormulaError(f"{name} must be one value, or one for each variable.")
    return np.resize(value, len(xs)).tolist()


def _margins(
    xs: list[Variable], k: Any, bs: Any, period: Any, centre: bool = False
) -> tuple[list[Penalised], BasisDimension]:
    if period is not None and _each("bs", bs, xs).count("cc") != 1:
        raise FormulaError("period is that of the one cyclic margin, as in bs=c('cc', 'cr').")
    curves, dimension = _curves(xs, k, bs, default_k=5, **({} if period is None else {"period": period}))
    if centre:
        curves = [penalised.centred_margin(curve, x.source) for curve, x in zip(curves, xs, strict=True)]
    margins = [
        curve if kind in ("cr", "cc") else penalised.by_values(curve, x)
        for curve, x, kind in zip(curves, xs, _each("bs", bs, xs), strict=True)
    ]
    return margins, dimension


def _multiplier(by: Variable) -> Basis:
    return factor(by) if by.is_factor() else Numeric((by.node,))
