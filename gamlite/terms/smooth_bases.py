"""The bases that `bs` names, and the size that each is given."""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import Source
from gamlite.errors import FormulaError, check_choice
from gamlite.formula.variable import Variable, constant_error, number, whole
from gamlite.linalg.dense import right_singular
from gamlite.runtime import warn
from gamlite.spellings import refuse_r_basis
from gamlite.terms import adaptive, cubic, kernels, penalised, psplines, shrinkage, thinplate
from gamlite.terms.base import BasisDimension, check_width
from gamlite.terms.margins import Margin
from gamlite.terms.penalised import Penalised
from gamlite.terms.splines import Spline

Builder = tuple[Callable[..., Penalised], tuple[str, ...]]

# The bases of one variable, each with the options that it takes. Each is given x, its distinct values and k.
CURVES: dict[str, Builder] = {
    "cr": (cubic.natural, ("knots",)),
    "cs": (shrinkage.shrunken_cubic, ("knots",)),
    "cc": (cubic.cyclic, ("knots", "period")),
    "ps": (psplines.p_spline, ("m", "knots")),
    "cp": (psplines.cyclic_p_spline, ("m", "knots", "period")),
    "bs": (psplines.b_spline, ("m", "knots")),
    "ad": (adaptive.adaptive, ("m", "knots")),
}
# Those of any number of variables. Each is given the variables and k.
SURFACES: dict[str, Builder] = {
    "tp": (thinplate.thin_plate, ("m", "knots")),
    "ts": (shrinkage.shrunken_thin_plate, ("m", "knots")),
    "ds": (kernels.duchon, ("m", "knots")),
    "gp": (kernels.gaussian_process, ("m", "knots")),
    "sos": (kernels.sphere, ("knots",)),
}
# mgcv's k for a number of variables and an m, where it is not that of the thin plate.
_DEFAULT_SIZES: dict[str, Callable[[int, Any], int]] = {
    "ds": kernels.duchon_size,
    "gp": kernels.process_size,
    "sos": lambda *_: 50,
}
# The coefficients of these are their values at the knots, and those of the others need no value under each knot.
_BY_VALUES, _EVEN = ("cr", "cs", "cc"), ("ps", "cp", "bs", "ad")

# The knots that a growing basis starts with, where its smoothness is estimated and where it is given.
FIRST_KNOTS, SPLINE_KNOTS = 20, 100
# The size of a basis in noise that the model does not allow for, or may not: mgcv's default.
SAFE_KNOTS = 10
# Up to this many values, as of hours or ages, leave too few frequencies for the residuals to show what noise there is.
_FEW_VALUES = 24
_FINE_BINS = 1024


def check_kind(kind: Any, *others: str) -> None:
    refuse_r_basis(kind)
    check_choice("bs", kind, (*CURVES, *SURFACES, *others), FormulaError)


def build_bases(margins: list[Margin], per_variable: int | None = None) -> tuple[list[Penalised], BasisDimension]:
    """Each margin's basis. Without k, it has `per_variable` functions for each variable, or mgcv's default for `s`."""
    curves, whole_size, distincts = [], 1, list[Array]()
    for margin in margins:
        xs, kind, options = margin.xs, margin.kind, margin.options
        if len(xs) > 1 and kind not in SURFACES:
            raise FormulaError(f"bs={kind!r} takes one variable. For more, there are other smooths: te(), or bs='tp'.")
        build, takes = (CURVES | SURFACES)[kind]
        if "m" in options and kind in _BY_VALUES and np.isin(options["m"], (0, 2)).all():
            # R's scripts write 2, which a cubic spline's order is, or fill a margin's place with 0 or nothing.
            options = {key: value for key, value in options.items() if key != "m"}
        if unused := [key for key in options if key not in takes]:
            raise FormulaError(f"a {kind!r} smooth takes no {unused[0]}.")
        distincts += map(_distinct, xs)
        size = _size(margin, len(distincts[-1]), per_variable)
        curves.append(build(xs, size, **options) if kind in SURFACES else build(xs[0], distincts[-1], size, **options))
        # A cyclic spline's last knot repeats its first.
        whole_size *= curves[-1].transform.shape[1] + (kind == "cc")
    return curves, _dimension(whole_size, [x for margin in margins for x in margin.xs], distincts)


def margin_bases(margins: list[Margin]) -> tuple[list[Penalised], BasisDimension]:
    for margin in margins:
        if margin.kind in ("ad", "re", "fs"):
            raise FormulaError(f"bs={margin.kind!r} is for s() alone, and cannot be a margin of a tensor product.")
        check_kind(margin.kind)
    return build_bases(margins, per_variable=5)


def tensor_bases(
    margins: list[Margin], centres: list[bool], is_free: list[bool], source: Source
) -> tuple[list[Penalised], BasisDimension]:
    """Those of `te` and `ti`. The lists say which margins sum to zero, and which are unpenalised."""
    curves, dimension = margin_bases(margins)
    for place, (margin, curve) in enumerate(zip(margins, curves, strict=True)):
        if margin.kind == "tp" and len(margin.xs) > 1:
            curve = thinplate.with_mgcv_columns(curve, source)
        elif margin.kind == "ds":
            curve = kernels.unscaled(curve)
        if centres[place]:
            curve = shrinkage.centred_margin(curve, source)
        if len(margin.xs) == 1 and margin.kind not in _BY_VALUES and not _spans_cycle(curve, margin.xs[0]):
            curve = penalised.by_values(curve, margin.xs[0])
        curves[place] = _unpenalised(curve) if is_free[place] else curve
    return curves, dimension


def spline_knots(x: Variable, start: int | None, df: Any, lam: Array | None) -> tuple[Array, BasisDimension]:
    """Those of a smoothing spline. `start` replaces the first size of a basis that grows."""
    distinct = _distinct(x)
    if df is None and lam is None and (start or 0) < SPLINE_KNOTS:
        size = min(start or _first_size(distinct), len(distinct))
    else:
        wanted = start or SPLINE_KNOTS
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


def _size(margin: Margin, distinct: int, per_variable: int | None) -> int:
    xs, kind, knots = margin.xs, margin.kind, margin.options.get("knots")
    if margin.k is not None:
        size = whole("k", margin.k, least=3)
        if kind in _BY_VALUES and knots is not None and np.size(knots) > 2 and np.size(knots) != size:
            raise FormulaError("k must be the number of knots. Give only one of them.")
    elif per_variable:
        size = per_variable ** len(xs)
    elif kind in SURFACES:
        size = _DEFAULT_SIZES.get(kind, thinplate.default_size)(len(xs), margin.options.get("m"))
    else:
        size = adaptive.DEFAULT_SIZE if kind == "ad" else 10
    check_width("The smooth", size)
    # A period adds its own ends to the values.
    if size <= distinct or len(xs) > 1 or kind in _EVEN or margin.options.keys() & {"period", "knots"}:
        return size
    if margin.k is not None:
        warn(f"{xs[0].label!r} has {distinct} distinct values, so k={size} was lowered to that.")
    return distinct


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


def _spans_cycle(curve: Penalised, x: Variable) -> bool:
    """Evenly spaced points over such a range may coincide in the cycle, so their values cannot be coefficients."""
    basis = curve.basis
    return isinstance(basis, Spline) and basis.cyclic and np.ptp(x.range()) > 0.999 * np.ptp(basis.bsplines.ends)


def _unpenalised(curve: Penalised) -> Penalised:
    return replace(curve, root=curve.root[:0], null=np.hstack([curve.null, right_singular(curve.root)[1]]))
