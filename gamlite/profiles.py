"""Line shapes, each of unit area and unit full width at half maximum, with its maximum at zero.

    profile(x) = density((x - center) / fwhm) / fwhm

Where a shape's width has no closed form it is solved for, so that `fwhm` means the same for all.
"""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from gamlite.arrays import Array
from gamlite.errors import check_choice, listing, suggestion

_LOG2 = float(np.log(2))
# Bisection to 2⁻²⁸, after which linear interpolation errs by its square: less than rounding.
_HALVINGS = 28


def _gaussian(u: Array) -> Array:
    return 2 * np.sqrt(_LOG2 / np.pi) * np.exp(-4 * _LOG2 * u * u)


def _lorentzian(u: Array) -> Array:
    return (0.5 / np.pi) / (0.25 + u * u)


def _pseudo_voigt(u: Array, eta: Array) -> Array:
    return eta * _lorentzian(u) + (1 - eta) * _gaussian(u)


def _voigt_parts(ratio: Array) -> tuple[Array, Array, Array]:
    """σ and γ of a Voigt whose Gaussian and Lorentzian widths add up to 1, and its own width."""
    # The half width of the whole is then at most 1/2.
    sigma, gamma = 1 / (1 + ratio) / np.sqrt(8 * _LOG2), ratio / (1 + ratio) / 2
    top = special.voigt_profile(0, sigma, gamma)
    width = 2 * _half_way(lambda z: np.log(special.voigt_profile(z, sigma, gamma) / top), 0, 1)
    return sigma, gamma, width


def _voigt(u: Array, ratio: Array) -> Array:
    sigma, gamma, width = _voigt_parts(ratio)
    return width * special.voigt_profile(width * u, sigma, gamma)


def _voigt_widths(ratio: Array) -> dict[str, Array]:
    gaussian = 1 / (1 + ratio) / _voigt_parts(ratio)[2]
    return {"fwhm_gaussian": gaussian, "fwhm_lorentzian": ratio * gaussian}


def _pearson7(u: Array, m: Array) -> Array:
    width = 2 * np.sqrt(np.expm1(_LOG2 / m))
    return width / special.beta(m - 0.5, 0.5) * np.exp(-m * np.log1p(np.square(width * u)))


def _pearson4(u: Array, m: Array, skew: Array) -> Array:
    """(1 + z²)⁻ᵐ exp(-skew · atan z), in which a positive skew lengthens the left tail."""

    def log_curve(z: Array) -> Array:
        return -m * np.log1p(z * z) - skew * np.arctan(z)

    mode = -skew / (2 * m)
    top = log_curve(mode)
    left, right = (
        np.tan(_half_way(lambda angle: log_curve(np.tan(angle)) - top, np.arctan(mode), end))
        for end in (-np.pi / 2, np.pi / 2)
    )
    log_area = special.betaln(m - 0.5, 0.5) - 2 * (special.loggamma(m + 0.5j * skew).real - special.gammaln(m))
    return (right - left) * np.exp(log_curve(mode + (right - left) * u) - log_area)


def _beta(u: Array, a: Array, b: Array) -> Array:
    def log_curve(z: Array) -> Array:
        return (a - 1) * np.log(z) + (b - 1) * np.log1p(-z)

    mode = (a - 1) / (a + b - 2)
    top = log_curve(mode)
    left, right = (_half_way(lambda z: log_curve(z) - top, mode, end) for end in (0, 1))
    return (right - left) * np.exp(log_curve(np.clip(mode + (right - left) * u, 0, 1)) - special.betaln(a, b))


def _half_way(log_share: Callable[[Array], Array], inside: Any, outside: Any) -> Array:
    """Where a curve falls to half its height, by bisection between its mode and a point beyond."""
    step = outside - inside
    for _ in range(_HALVINGS):
        step = step / 2
        inside = inside + step * (log_share(inside + step) > -_LOG2)
    # Over so short a bracket the curve is straight to rounding error.
    near, far = log_share(inside), log_share(inside + step)
    return inside + step * np.where(near > far, (near + _LOG2) / (near - far), 0)


class Parameter(NamedTuple):
    """Its values lie between `low` and `high`, or at them if it `has_ends`. A fit stays within `searched`."""

    default: float
    low: float
    high: float
    searched: tuple[float, float]
    has_ends: bool = False


class Shape(NamedTuple):
    """`is_solved` says that each call of `density` solves for the width.

    `part_widths` gives, from the shape's parameters, the widths of its parts as shares of `fwhm`.
    """

    density: Callable[..., Array]
    parameters: dict[str, Parameter]
    is_solved: bool = False
    part_widths: Callable[..., dict[str, Array]] = lambda *parameters: {}


_EXPONENT = Parameter(2, 0.5, np.inf, (0.51, 1000))
_POWER = Parameter(3, 1, np.inf, (1.01, 1000))
SHAPES = {
    "gaussian": Shape(_gaussian, {}),
    "lorentzian": Shape(_lorentzian, {}),
    "pseudo_voigt": Shape(_pseudo_voigt, {"eta": Parameter(0.5, 0, 1, (0, 1), has_ends=True)}),
    "voigt": Shape(
        _voigt, {"ratio": Parameter(1, 0, np.inf, (0, 100), has_ends=True)}, is_solved=True, part_widths=_voigt_widths
    ),
    "pearson4": Shape(_pearson4, {"m": _EXPONENT, "skew": Parameter(0, -np.inf, np.inf, (-100, 100))}, is_solved=True),
    "pearson7": Shape(_pearson7, {"m": _EXPONENT}),
    "beta": Shape(_beta, {"a": _POWER, "b": _POWER}, is_solved=True),
}


def check_parameters(shape: str, names: Collection[str]) -> None:
    check_choice("shape", shape, SHAPES)
    known = SHAPES[shape].parameters
    for name in names:
        if name not in known:
            takes = f"It takes {listing(known)}." if known else "It has none beyond its centre and width."
            raise ValueError(f"The {shape} shape has no parameter {name!r}.{suggestion(name, known)} {takes}")


def shape_parameters(shape: str, given: dict[str, Any]) -> dict[str, Array]:
    """All of the shape's parameters in order, checked, with defaults for those not given."""
    check_parameters(shape, given)
    found = {}
    for name, (default, low, high, _, has_ends) in SHAPES[shape].parameters.items():
        found[name] = values = np.asarray(given.get(name, default), float)
        is_allowed = (values >= low) & (values <= high) if has_ends else (values > low) & (values < high)
        if len(wrong := values[~(is_allowed & np.isfinite(values))]):
            above = f"{'at least' if has_ends else 'above'} {low:g}" if np.isfinite(low) else "finite"
            below = f" and at most {high:g}" if np.isfinite(high) else ""
            raise ValueError(f"{name} must be {above}{below}, not {wrong[0]:g}.")
    return found


def check_widths(fwhm: Array) -> None:
    if len(wrong := fwhm[~((fwhm > 0) & (fwhm < np.inf))]):
        raise ValueError(f"fwhm must be positive and finite, not {wrong[0]:g}.")


@np.errstate(all="ignore")
def profile(x: Any, center: Any, fwhm: Any, shape: str = "gaussian", **parameters: Any) -> Array:
    """A peak of unit area, with its maximum at `center`. The arguments broadcast against each other.

    Parameters
    ----------
    x : array_like
        Where to evaluate it.
    center : array_like
        The place of the maximum.
    fwhm : array_like
        The full width at half maximum.
    shape : str, default "gaussian"
        Or "lorentzian", "pseudo_voigt", "voigt", "pearson4", "pearson7" or "beta".
    **parameters : array_like
        The shape's own. `eta=0.5` is a pseudo-Voigt's Lorentzian share of the area, and `ratio=1` a Voigt's
        Lorentzian width over its Gaussian one. Pearson's shapes have the exponent `m=2`, and type IV `skew=0`,
        which when positive lengthens the left tail. A beta shape has `a=3` and `b=3`.

    Returns
    -------
    ndarray
        The height at each `x`.

    Notes
    -----
    With z the scaled distance, Pearson's type VII is `(1 + z²)^-m`, type IV is that times `exp(-skew*atan(z))`, and the
    beta shape is `z^(a-1) * (1-z)^(b-1)`. `m` must be above 0.5, and `a` and `b` above 1.

    `fit_peaks` and `nls` keep `eta` between 0 and 1, `ratio` between 0 and 100, `m` between 0.51 and 1000, `skew`
    between -100 and 100, and `a` and `b` between 1.01 and 1000.

    Examples
    --------
    >>> gl.profile([4, 5, 6], center=5, fwhm=2, shape="lorentzian").round(3).tolist()
    [0.159, 0.318, 0.159]
    """
    values = shape_parameters(shape, parameters)
    if any(np.asarray(value).dtype.kind in "mM" for value in (x, center, fwhm)):
        raise ValueError("profile takes numbers. Give dates and durations in days, or in any other one unit.")
    x, center, fwhm = (np.asarray(value, float) for value in (x, center, fwhm))
    check_widths(fwhm)
    return SHAPES[shape].density((x - center) / fwhm, **values) / fwhm
