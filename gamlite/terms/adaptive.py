"""Adaptive smooths ("ad"): P-splines whose penalty is Σᵢ ωᵢ (Dβ)ᵢ², with weights ω = V lam that vary along x.

V is itself a small B-spline basis (Wood 2011, *Fast stable restricted maximum likelihood...*, 5.1). With the second
differences Dβ as coordinates, every one of the penalties is diagonal.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.errors import FormulaError
from gamlite.formula.variable import Variable, whole
from gamlite.linalg.rows import DesignRows
from gamlite.terms.penalised import Penalised, Spectrum
from gamlite.terms.psplines import even_bsplines, p_spline

# mgcv's default k.
DEFAULT_SIZE = 40


@dataclass(frozen=True, eq=False, kw_only=True)
class Adaptive(Penalised):
    """Each row of `weights` makes one penalty, by weighting the squares of `root @ coefficients`."""

    weights: Array

    def spectrum(self) -> Spectrum:
        rotation = np.hstack([self.null, np.linalg.pinv(self.root)])
        return Spectrum(self.transform, rotation, np.pad(self.weights, [(0, 0), (self.null.shape[1], 0)]))


def adaptive(x: Variable, distinct: Array, k: int, m: Any = 5, knots: Any = None) -> Adaptive:
    """`m` is the number of penalties."""
    curve, count = p_spline(x, distinct, k, knots=knots), whole("m", m)
    if count >= k - 2:
        raise FormulaError(f"an adaptive smooth with m={count} penalties needs k of at least {count + 3}.")
    places = np.arange(1.0, k - 1)
    if count <= 2:
        weights = np.array([np.ones(k - 2), places / k])[:count]
    else:
        bsplines = even_bsplines(places, count, degree=min(count - 1, 3))
        weights = DesignRows.join([bsplines.block(places)], k - 2).times(np.eye(count, bsplines.size))
    return Adaptive(curve.basis, curve.transform, curve.root, curve.null, weights=weights.clip(0))
