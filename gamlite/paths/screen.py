"""Which columns of a wide matrix may enter the lasso, without reading it all at every lam.

The strong rule (Tibshirani and others 2012) guesses, and then every column is checked. Both read a copy rounded
to one byte a value, which stays in cache. Rounding by e moves a gradient by at most |e||r|, and any column that
this leaves in doubt is checked exactly.
"""

import numpy as np

from gamlite.arrays import Array, dot, kernel

# The residual is rounded too, to two bytes a value, at this length.
_RESIDUAL_LENGTH = 2**15 - 1


class Screen:
    """`gradient` estimates each column's, at the residual that was last checked."""

    def __init__(self, x: Array, gradient: Array) -> None:
        self.x, self.gradient, self._bytes = x, np.abs(gradient), np.empty(x.shape, np.int8)
        self._units, errors = _round(x, self._bytes)
        # A rounded column is at most 33 √n units long, and the residual's rounding errors √n / 2.
        self._errors = errors + 33 * x.shape[1] / 2 / _RESIDUAL_LENGTH * self._units

    def missed(self, residual: Array, l1: Array, is_candidate: Array) -> Array:
        """The other columns whose gradient exceeds their penalty."""
        length = np.sqrt(residual @ residual) + 1e-300
        products = _products(self._bytes, np.rint(residual / length * _RESIDUAL_LENGTH).astype(np.int16))
        self.gradient = products * self._units * (length / _RESIDUAL_LENGTH)
        doubtful = np.flatnonzero((self.gradient + self._errors * length > l1) & ~is_candidate)
        return doubtful[np.abs(self.x[doubtful] @ residual) > l1[doubtful]]


@kernel
def _round(x: Array, out: Array) -> tuple[Array, Array]:
    """Fill `out`, and give each column's unit and the length of its error. Values beyond 4 sd are clipped."""
    units, errors, error = np.empty(len(x)), np.empty(len(x)), np.empty(x.shape[1])
    for j in range(len(x)):
        column, target = x[j], out[j]
        unit = 4 / 127 * np.sqrt(dot(column, column) / len(column)) + 1e-300
        for i in range(len(column)):
            rounded = min(max(np.rint(column[i] * (1 / unit)), -127.0), 127.0)
            target[i], error[i] = np.int32(rounded), column[i] - rounded * unit
        units[j], errors[j] = unit, np.sqrt(dot(error, error))
    return units, errors


@kernel
def _products(matrix: Array, vector: Array) -> Array:
    """In integers of 32 bits, which hold these sums for millions of rows."""
    out = np.empty(len(matrix))
    for j in range(len(matrix)):
        total = np.int32(0)
        for i in range(len(vector)):
            total = np.int32(total + np.int32(matrix[j, i]) * np.int32(vector[i]))
        out[j] = abs(total)
    return out
