"""A model's penalties in working coordinates, and the smoothing parameters that are not estimated."""

from dataclasses import dataclass

import numpy as np

from gamlite.arrays import Array
from gamlite.design.bordered import Bordered
from gamlite.engine.coordinates import Coordinates
from gamlite.linalg import solve
from gamlite.terms.base import Smooth, Term
from gamlite.terms.spec import Spec

# Large enough to leave a straight line, and small enough to square.
_HEAVIEST = 1e100


@dataclass(frozen=True, eq=False)
class Penalties:
    """The penalty is diagonal, `lam @ matrix`. `rows` has each smooth's rows of the matrix."""

    matrix: Array
    rows: tuple[slice, ...]
    is_estimated: Array
    given: Array

    @classmethod
    def of(cls, spec: Spec) -> "Penalties":
        smooths = list(spec.smooths())
        count = sum(len(smooth.penalties) for _, smooth, _ in smooths)
        matrix, is_estimated, given = (np.zeros((count, spec.layout.size)), np.zeros(count, bool), np.ones(count))
        rows, end = [], 0
        for _, smooth, columns in smooths:
            own = slice(end, end + len(smooth.penalties))
            rows.append(own)
            end = own.stop
            matrix[own, columns], is_estimated[own] = smooth.penalties, smooth.is_estimated
            if smooth.lam is not None:
                given[own] = np.minimum(smooth.lam, _HEAVIEST)
        return cls(matrix, tuple(rows), is_estimated, given)

    def is_free(self) -> Array:
        return self.given @ self.matrix == 0

    def restricted(self, coordinates: Coordinates) -> "Penalties":
        return Penalties(self.matrix[:, coordinates.kept], self.rows, self.is_estimated, self.given)

    def with_fixed_df(self, lam: Array, spec: Spec, raw_gram: Bordered) -> Array:
        """`lam`, with that of each smooth of fixed df set for these weights."""
        lam = lam.copy()
        extra = len(raw_gram.head) + len(raw_gram.tail) - spec.layout.raw_size
        for (term, smooth, _), rows in zip(spec.smooths(), self.rows, strict=True):
            if smooth.df is not None and len(smooth.penalties):
                own = spec.layout.raw[term]
                lam[rows] = _lam_for_df(term, smooth, raw_gram.head[extra:, extra:][own, own])
        return lam


def _lam_for_df(term: Term, smooth: Smooth, raw_gram: Array) -> float:
    """The smoother of the term alone has the trace 2 + Σ e / (e + lam), over its eigenvalues e."""
    assert term.transform is not None and smooth.rotation is not None and smooth.df is not None
    # B-splines sum to one, which restores the constant that centring took.
    columns = np.column_stack([np.ones(term.size), term.transform @ smooth.rotation])
    gram = columns.T @ raw_gram @ columns
    curved = gram[2:, 2:] - gram[2:, :2] @ solve(gram[:2, :2], gram[:2, 2:])
    scales = smooth.penalties[0, 1:] ** -0.5
    values = np.linalg.eigvalsh(curved * scales * scales[:, None], UPLO="U").clip(0)
    if smooth.df - 1 >= len(values):
        return 0.0
    if smooth.df == 1:
        return _HEAVIEST
    # The trace is convex and falling in lam, so Newton's method climbs to the root from below.
    lam = values[values > 0][0] * 1e-9
    for _ in range(500):
        shares = values / (values + lam)
        step = (shares.sum() - (smooth.df - 1)) / (shares @ (1 - shares))
        if not step > 1e-11:
            break
        lam *= 1 + step
    return lam
