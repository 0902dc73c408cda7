"""Shrinkage smooths ("cs", "ts"): the penalty's zero eigenvalues are raised, so one lam can remove the whole term.

Marra and Wood (2011), *Practical variable selection for generalized additive models*. The constant is then penalised
too, so centring restricts the penalties, where in other smooths it only shifts the columns.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import Source
from gamlite.errors import DataError, FormulaError
from gamlite.formula.variable import Variable
from gamlite.linalg.dense import complement, right_singular
from gamlite.terms import cubic, penalised, thinplate
from gamlite.terms.penalised import Penalised, Spectrum

# mgcv's share of the least positive eigenvalue.
_SHARE = 0.1


def shrunken_cubic(x: Variable, distinct: Array, k: int, knots: Any = None) -> Penalised:
    """One line gets a tenth of the least eigenvalue, and the line that is zero at the first knot a hundredth.

    mgcv has the same two lines, and leaves it to rounding which of them gets which.
    """
    curve = cubic.natural(x, distinct, k, knots)
    if not len(curve.root):
        raise DataError(f"{x.label!r} has only two distinct values, which is too few for a shrinkage smooth.")
    at_first = curve.null[0] / np.linalg.norm(curve.null[0])
    lines = curve.null @ np.column_stack([at_first, complement(at_first)])
    return _with_penalised(curve, lines * np.sqrt([_SHARE, _SHARE**2]))


def shrunken_thin_plate(xs: list[Variable], k: int, m: Any = None, knots: Any = None) -> Penalised:
    plate = thinplate.with_mgcv_columns(thinplate.thin_plate(xs, k, m, knots), xs[0].source)
    return _with_penalised(plate, plate.null * np.sqrt(_SHARE))


def _with_penalised(margin: Penalised, directions: Array) -> Penalised:
    least = right_singular(margin.root)[0][-1]
    return replace(margin, root=np.vstack([margin.root, least * directions.T]), null=margin.null[:, :0])


def centred_margin(margin: Penalised, source: Source) -> Penalised:
    if margin.null.size:
        return penalised.centred_margin(margin, source)
    inside = complement(penalised.raw_sums((margin.basis,), source) @ margin.transform)
    root = np.linalg.qr(margin.root @ inside)[1]
    return replace(margin, transform=margin.transform @ inside, root=root, null=margin.null[1:])


def centred(spectrum: Spectrum, raw_sums: Array) -> Spectrum:
    """The functions that sum to zero. Two restricted penalties are made diagonal together by a generalised SVD."""
    transform, rotation, penalties = spectrum
    if not penalties.any(axis=0).all():
        return penalised.centred(spectrum, raw_sums)
    inside = complement(raw_sums @ transform)
    used = np.flatnonzero(penalties.any(axis=1))
    roots = np.sqrt(penalties[used])[:, :, None] * np.linalg.solve(rotation, inside)
    if len(roots) > 2:
        raise FormulaError("te() takes a shrinkage basis with at most two margins. ti() takes it with any number.")
    if len(roots) == 1:
        rotation = np.linalg.svd(roots[0])[2].T
    else:
        orthogonal, triangle = np.linalg.qr(np.vstack([root / np.linalg.norm(root) for root in roots]))
        rotation = np.linalg.solve(triangle, np.linalg.svd(orthogonal[: len(rotation)])[2].T)
        rotation /= np.linalg.norm(rotation, axis=0)
    eigenvalues = np.zeros((len(penalties), len(rotation)))
    eigenvalues[used] = np.square(roots @ rotation).sum(axis=1)
    # What a penalty leaves free comes back as the square of rounding error.
    eigenvalues[eigenvalues < 1e-22 * eigenvalues.max(axis=1, keepdims=True)] = 0
    return Spectrum(transform @ inside, rotation, eigenvalues)
