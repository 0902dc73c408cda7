"""P-splines ("ps"): B-splines on even knots, with a penalty on differences of their coefficients.

Eilers and Marx (1996), *Flexible smoothing with B-splines and penalties*.
"""

from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.errors import FormulaError
from gamlite.formula.variable import Variable, whole
from gamlite.linalg.bsplines import BSplines
from gamlite.terms.penalised import Penalised
from gamlite.terms.splines import Spline


def p_spline(x: Variable, distinct: Array, k: int, m: Any = 2) -> Penalised:
    """As in mgcv, `m` is the degree less one, then the order of the differences; one number sets both."""
    if np.size(m) not in (1, 2):
        raise FormulaError("m must be one or two numbers.")
    smoothness, order = np.broadcast_to(m, 2)
    degree, order = whole("m", smoothness, least=0, most=6) + 1, whole("m", order, most=6)
    if k <= max(degree, order):
        raise FormulaError(f"this P-spline needs k of at least {max(degree, order) + 1}.")
    margin = (distinct[-1] - distinct[0]) / 1000
    low, high = distinct[0] - margin, distinct[-1] + margin
    bsplines = BSplines(low + (high - low) / (k - degree) * np.arange(-degree, k + 1), degree)
    transform = np.eye(bsplines.size, k)
    null = np.linalg.qr(np.vander(np.linspace(-1, 1, k), order, increasing=True))[0]
    return Penalised(Spline((x.node,), bsplines, transform), transform, np.diff(np.eye(k), order, axis=0), null)
