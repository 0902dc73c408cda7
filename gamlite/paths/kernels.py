"""Loops over columns that the path methods share. A matrix here has a row for each column of the design."""

from typing import Any

import numpy as np

from gamlite.arrays import EPSILON, Array, dot, kernel

# A column is aliased, or constant, if this share of its length is all that is left of it.
ALIASED = 1e-11
# numba would compile a kernel once more for each argument that is a literal, or a counter that starts as one.
ZERO: Any = np.intp(0)


@kernel
def add_multiple(target: Array, factor: float, source: Array) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]


@kernel
def gather(columns: Array, picks: Array, shifts: Array, roots: Array, out: Array) -> None:
    """The picked rows of each column, less its shift, times `roots`."""
    for j in range(len(columns)):
        column, target, shift = columns[j], out[j], shifts[j]
        for i in range(len(picks)):
            target[i] = (column[picks[i]] - shift) * roots[i]


@kernel
def standardise(
    columns: Array, picks: Array, shifts: Array, constant: Array, weights: Array, centre: bool, by_sd: bool, out: Array
) -> tuple[Array, Array]:
    """Fill `out` with the picked rows, centred if asked, and scaled. Gives the centres and scales.

    Means and variances are taken with `weights`, in which the `constant` column has length 1. A column with
    nothing but rounding error in it becomes zero. Without `by_sd`, an uncentred column is scaled by its length.
    """
    centres, scales = np.zeros(len(columns)), np.ones(len(columns))
    weighted_constant, weighted = weights * constant, np.empty(len(picks))
    for j in range(len(columns)):
        column, target = columns[j], out[j]
        for i in range(len(picks)):
            target[i] = column[picks[i]]
        mean = dot(target, weighted_constant)
        add_multiple(target, -mean, constant)
        for i in range(len(picks)):
            weighted[i] = weights[i] * target[i]
        scale = np.sqrt(dot(weighted, target))
        if scale <= ALIASED * abs(mean) + 16 * EPSILON * abs(shifts[j]):
            scale = 0.0
        if centre:
            centres[j] = mean
        else:
            add_multiple(target, mean, constant)
            scale = scale if by_sd and scale else np.hypot(scale, mean)
        scales[j], factor = (scale, 1 / scale) if scale else (1.0, 0.0)
        for i in range(len(picks)):
            target[i] *= factor
    return centres, scales


@kernel
def eliminate(matrix: Array, column: int, rank: int, rows: int, first: int, last: int, floor: float) -> int:
    """Reflect columns `first` to `last`, so that `column` ends at row `rank`. Gives the new rank.

    Only `rows` rows count. If no more than `floor` of the column lies beyond the rank, it is aliased, and that goes.
    """
    pivot = matrix[column]
    while rows > rank and pivot[rows - 1] == 0:
        rows -= 1
    normal = pivot[rank:rows]
    length = np.sqrt(dot(normal, normal))
    if length <= floor:
        normal[:] = 0
        return rank
    if len(normal) > 1:
        end = -np.copysign(length, normal[0])
        normal[0] -= end
        factor = 1 / (end * normal[0])
        for j in range(first, last):
            if j != column:
                other = matrix[j, rank:rows]
                add_multiple(other, factor * dot(normal, other), normal)
        normal[:] = 0
        normal[0] = end
    return rank + 1


@kernel
def gain(matrix: Array, start: int, stop: int, target: Array, rank: int, rows: int, floor: float) -> float:
    """The squares of `target` that a run of columns explains beyond the rank, or -1 if all are aliased."""
    rest = target[rank:rows]
    if stop - start == 1:
        column = matrix[start, rank:rows]
        squares = dot(column, column)
        return dot(column, rest) ** 2 / squares if squares > floor**2 else -1.0
    width, found = stop - start, ZERO
    block = np.empty((width + 1, rows - rank))
    for j in range(width + 1):
        source = matrix[start + j, rank:rows] if j < width else rest
        for i in range(rows - rank):
            block[j, i] = source[i]
    for j in range(width):
        found = eliminate(block, j, found, rows - rank, j, width + 1, floor)
    return dot(block[width, :found], block[width, :found]) if found else -1.0


@kernel
def gains(matrix: Array, edges: Array, units: Array, rank: int, floor: float) -> Array:
    """`gain` for each of these runs of columns. The last column is the target."""
    out = np.empty(len(units))
    for i, unit in enumerate(units):
        out[i] = gain(matrix, edges[unit], edges[unit + 1], matrix[-1], rank, matrix.shape[1], floor)
    return out


@kernel
def triangulate(matrix: Array, columns: Array, rank: int, floor: float) -> Array:
    """Eliminate these columns in turn. Gives which of them were not aliased."""
    is_pivot = np.zeros(len(columns), np.bool_)
    for i, column in enumerate(columns):
        is_pivot[i] = eliminate(matrix, column, rank, matrix.shape[1], ZERO, len(matrix), floor) > rank
        rank += is_pivot[i]
    return is_pivot
