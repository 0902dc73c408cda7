"""`rcs`: the restricted cubic spline of Harrell, *Regression Modeling Strategies*, 2.4.5 and 2.4.6.

It spans the natural splines on its knots t. The columns are x, and for each knot j but the last two,
[(x - tⱼ)₊³ - (x - tₖ₋₁)₊³ (tₖ - tⱼ) / (tₖ - tₖ₋₁) + (x - tₖ)₊³ (tₖ₋₁ - tⱼ) / (tₖ - tₖ₋₁)] / (tₖ - t₁)².
"""

from dataclasses import replace
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.errors import DataError, FormulaError
from gamlite.formula.variable import Variable, constants, variable, whole
from gamlite.runtime import warn
from gamlite.terms.base import check_width
from gamlite.terms.cubic import natural_on
from gamlite.terms.splines import Spline

# With fewer rows than this, Harrell's outer knots are the fifth smallest and the fifth largest values.
_FEW_ROWS = 100
# Harrell's share of the rows beyond each outer knot, by the number of knots; and for more knots than these.
_OUTER_SHARES = {3: 0.1, 4: 0.05, 5: 0.05, 6: 0.05}
_LEAST_OUTER_SHARE = 0.025


def rcs(x: Any, parms: Any = 5) -> Spline:
    """`parms` is the number of knots, or the knots."""
    x = variable("x", x)
    if np.size(parms) == 1:
        knots = _default_knots(x, whole("the number of knots", parms, least=3))
    elif len(knots := np.unique(constants("the knots", parms))) < 3:
        raise FormulaError("give a number of knots, or at least three different knots.")
    check_width("The spline", len(knots))
    basis = natural_on(x, knots).basis
    assert isinstance(basis, Spline)
    knots = np.unique(basis.bsplines.knots)
    cubes = np.maximum(knots[:, None] - knots, 0) ** 3 / (knots[-1] - knots[0]) ** 2
    curves = cubes[:, :-2] - cubes[:, -2:-1] * (knots[-1] - knots[:-2]) / (knots[-1] - knots[-2])
    return replace(basis, transform=basis.transform @ np.column_stack([knots, curves]))


def _default_knots(x: Variable, count: int) -> Array:
    check_width("The spline", count)
    n, outer = x.count(), _OUTER_SHARES.get(count, _LEAST_OUTER_SHARE)
    shares = np.linspace(outer, 1 - outer, count)
    if 10 <= n < _FEW_ROWS:
        shares[[0, -1]] = 4 / (n - 1), 1 - 4 / (n - 1)
    knots = np.unique(x.quantiles(shares))
    if len(knots) < 3:
        raise DataError(f"{x.label!r} has too many ties for three different knots. Give the knots, or use factor().")
    if len(knots) < count:
        warn(f"{x.label!r} has so many ties that rcs() found {len(knots)} different knots, and not {count}.")
    return knots
