"""The model matrix as the path methods hold it, and the standardised samples that they are fitted to.

Least squares sees rows only through their cross-products. So each cell's rows are replaced by a triangle R with
R'R = [1 X y]'W[1 X y], summed over chunks, and every method treats a triangle as it would treat rows. Folds join
triangles, and never subtract them; sums of squares always come from residuals.
"""

from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from numpy.linalg import LinAlgError
from scipy.linalg import qr

from gamlite.arrays import Array
from gamlite.data.source import Source
from gamlite.data.table import Table
from gamlite.errors import DataError
from gamlite.families.base import Family
from gamlite.linalg.dense import cholesky, row_squares, triangular_inverse
from gamlite.paths.folds import Folds
from gamlite.paths.kernels import gather, standardise
from gamlite.runtime import total
from gamlite.settings import check_memory, settings
from gamlite.terms.response import Response
from gamlite.terms.spec import Spec

# The most by which a Cholesky factor may magnify rounding errors. Beyond it, QR takes over.
_MOST_GROWTH = 1e5
# A residual sum of squares below this share of the response's is rounding error: about (500 eps)².
_EXACT = 1e-26
# Enough rows for a rough median, and an odd number so that it is one of the values.
_SHIFT_ROWS = 101
# The squares of values up to this can be summed over any number of rows without overflow.
_SQUARABLE = 1e140


@dataclass(frozen=True, eq=False)
class Sample:
    """Training rows. `x` has a row for each column, the intercept's aside, centred and of unit variance.

    For least squares, x and y are centred and carry the roots of weights that sum to 1, so that xx' is the
    correlation matrix; `level` is the mean that y lost. Other families keep such `weights`, and `offset`, apart.
    With several responses, `y` and `level` have an entry for each, and so has each step of the coefficients.
    """

    family: Family
    intercept: bool
    n: int
    x: Array
    y: Array
    centres: Array
    scales: Array
    level: Array | float = 0.0
    weights: Array = field(default_factory=lambda: np.empty(0))
    offset: Array | float = 0.0

    def unscaled(self, coefficients: Array) -> Array:
        """Rows of coefficients, each with its intercept first, for the columns as they were before."""
        slopes = coefficients[..., 1:] / self.scales
        return with_intercepts(coefficients[..., 0] + self.level - slopes @ self.centres, slopes)


def with_intercepts(intercepts: Array, slopes: Array) -> Array:
    return np.concatenate([intercepts[..., None], slopes], axis=-1)


class Score(NamedTuple):
    """The deviance of each step (and of each of several responses) on some rows, and their total weight."""

    deviances: Array
    weight: float


@dataclass(frozen=True, eq=False)
class FoldedRows:
    """`matrix` has a row for the constant, each column, and each response, all less their `shifts`.

    For least squares it carries the roots of the weights, and the response is less its offset. `cells` has the
    cell of each row held, and `counts` the true number of rows in each cell.
    """

    family: Family
    intercept: bool
    matrix: Array
    shifts: Array
    cells: Array
    counts: Array
    weights: Array | None = None
    offset: Array | None = None
    response_count: int = 1

    @property
    def columns(self) -> slice:
        """The rows of `matrix` that hold the columns."""
        return slice(1, -self.response_count)

    @property
    def responses(self) -> int | slice:
        """The row of the response; or those of several, which then keep their axis."""
        return -1 if self.response_count == 1 else slice(-self.response_count, None)

    def sample(self, picks: Array, by_sd: bool) -> Sample:
        matrix, n = self.matrix, int(self.counts[np.unique(self.cells[picks])].sum())
        if self.weights is not None:
            weights = self.weights[picks] / self.weights[picks].sum()
            x, centres, scales = self._standardised(matrix, picks, np.ones(len(picks)), weights, by_sd)
            offset = 0.0 if self.offset is None else self.offset[picks]
            return Sample(self.family, self.intercept, n, x, matrix[-1, picks], centres, scales, 0, weights, offset)
        if len(picks) > len(matrix):
            matrix, picks = self._triangle(picks), np.arange(len(matrix))
        root = float(np.linalg.norm(matrix[0, picks]))
        constant, y = matrix[0, picks] / root, matrix[self.responses, picks] / root
        x, centres, scales = self._standardised(matrix, picks, constant, np.ones(len(picks)), by_sd, root)
        level = y @ constant * self.intercept
        return Sample(self.family, self.intercept, n, x, y - np.multiply.outer(level, constant), centres, scales, level)

    def _triangle(self, picks: Array) -> Array:
        """Of some whole cells. Their cross-products serve every fold, if they take little more room than the rows."""
        size, held = self.matrix.shape
        if len(self.counts) * size <= 2 * held:
            root = sound_root(reduce(np.add, (self._grams[cell] for cell in np.unique(self.cells[picks]))))
            if root is not None:
                return root
        return compressed(self.matrix.take(picks, axis=1))

    @cached_property
    def _grams(self) -> list[Array]:
        blocks = (self.matrix.compress(self.cells == cell, axis=1) for cell in range(len(self.counts)))
        return [block @ block.T for block in blocks]

    def _standardised(
        self, matrix: Array, picks: Array, constant: Array, weights: Array, by_sd: bool, root: float = 1
    ) -> tuple[Array, Array, Array]:
        columns, shifts = matrix[self.columns], self.shifts[self.columns] * root
        x = np.empty((len(columns), len(picks)))
        centres, scales = standardise(columns, picks, shifts, constant, weights, self.intercept, by_sd, x)
        return x, centres / root, scales / root

    def score(self, coefficients: Array, picks: Array) -> Score:
        """`coefficients` are as `Sample.unscaled` gives them."""
        shape, coefficients = coefficients.shape[:-1], coefficients.reshape(-1, coefficients.shape[-1])
        used = np.flatnonzero(coefficients.any(axis=0))
        coefficients, deviances = coefficients[:, used], np.zeros(shape)
        for part in np.array_split(picks, -(-len(picks) // 1024)):
            eta, y = coefficients @ self.matrix[np.ix_(used, part)], self.matrix[self.responses, part]
            if self.weights is None:
                residuals = eta.reshape(*shape, -1) - y
                deviances += np.einsum("...i,...i", residuals, residuals)
                continue
            eta = self.family.functions.clipped(eta if self.offset is None else eta + self.offset[part]).ravel()
            by_row = self.family.moments(np.tile(y, len(deviances)), eta, self.family.mean(eta)).deviance
            deviances += by_row.reshape(-1, len(part)) @ self.weights[part]
        if self.weights is None:
            # Exact fits tie, so that the simplest of them is chosen.
            deviances[deviances < _EXACT * np.square(self.matrix[self.responses, picks]).sum(axis=-1)] = 0
        return Score(deviances, (self.matrix[0, picks] ** 2 if self.weights is None else self.weights[picks]).sum())

    def unshifted(self, coefficients: Array) -> Array:
        """In the data's units, and without the first column if there is no intercept."""
        slopes = coefficients[..., 1:]
        intercepts = coefficients[..., 0] + self.shifts[self.responses] - slopes @ self.shifts[self.columns]
        return with_intercepts(intercepts, slopes)[..., 1 - self.intercept :]


def compressed(matrix: Array) -> Array:
    """The same cross-products, from no more rows than there are columns."""
    if matrix.shape[1] <= len(matrix):
        return matrix
    triangle = sound_root(matrix @ matrix.T)
    return _by_qr(matrix) if triangle is None else triangle


def sound_root(gram: Array, most_growth: float = _MOST_GROWTH) -> Array | None:
    """A lower triangle with these cross-products, unless they are too ill-conditioned."""
    try:
        root = cholesky(gram)
    except LinAlgError:
        return None
    growth = row_squares(triangular_inverse(root / np.sqrt(gram.diagonal()))).max(initial=0)
    return np.ascontiguousarray(root.T) if growth < most_growth else None


def _by_qr(matrix: Array) -> Array:
    if matrix.shape[1] <= len(matrix):
        return matrix
    return np.ascontiguousarray(qr(matrix.T, mode="raw", check_finite=False)[1].T)


def read_matrix(
    spec: Spec, responses: tuple[Response, ...], family: Family, source: Source, folds: Folds
) -> FoldedRows:
    reader = _Reader(spec, responses, family, folds, _shifts(spec, responses, family, source))
    n, size = source.summary.n, len(reader.shifts)
    counts = folds.counts(n)
    is_summed = family.is_least_squares and n > 2 * folds.cell_count * size
    # Each thread has a standardised copy and a working one.
    held = folds.cell_count * size if is_summed else n
    check_memory(
        (2 + 2 * min(settings().threads, folds.count + 1)) * held * size,
        f"A path on {n:,} rows and {spec.layout.size:,} columns",
        "Use fewer rows or columns",
    )
    if is_summed:
        parts = reader.triangles(source, folds.cell_count)
        matrix, cells = np.hstack(parts), np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
        rows = FoldedRows(family, spec.intercept, matrix, reader.shifts, cells, counts, response_count=len(responses))
    else:
        table = source.sample(n)
        weights = None if family.is_least_squares else responses[0].observe(table).full_weights()
        (matrix,) = reader.blocks(table, [np.arange(n)])
        rows = FoldedRows(
            family,
            spec.intercept,
            matrix,
            reader.shifts,
            folds.cells(0, n),
            counts,
            weights,
            spec.offset(table),
            len(responses),
        )
    _check_squarable(spec, responses, np.isfinite(row_squares(rows.matrix)))
    return rows


@dataclass(frozen=True, eq=False)
class _Reader:
    spec: Spec
    responses: tuple[Response, ...]
    family: Family
    folds: Folds
    shifts: Array

    def blocks(self, table: Table, groups: list[Array]) -> list[Array]:
        """The matrix of each group of the table's rows."""
        x, y = _columns(self.spec, self.responses, self.family, table)
        is_weighted = self.family.is_least_squares and table.weights is not None
        roots = np.sqrt(table.weights) if is_weighted else np.ones(table.n)  # type: ignore[arg-type]
        blocks = [np.empty((len(self.shifts), len(picks))) for picks in groups]
        for picks, block in zip(groups, blocks, strict=True):
            block[0] = roots[picks]
            gather(x, picks, self.shifts[1 : -len(y)], block[0], block[1 : -len(y)])
            block[-len(y) :] = (y[:, picks] - self.shifts[-len(y) :, None]) * block[0]
        return blocks

    def triangles(self, source: Source, count: int) -> list[Array]:
        """One pass sums the cross-products. If a cell's are ill-conditioned, a second pass takes its QR."""
        chunk_rows = max(self.spec.chunk_rows, 2 * count * len(self.shifts))

        def by_cell(table: Table, wanted: range | list[int]) -> list[Array]:
            cells = self.folds.cells(table.start, table.n)
            order = np.argsort(cells, kind="stable")
            groups = np.split(order, cells[order].searchsorted(np.arange(1, count)))
            return self.blocks(table, [groups[cell] for cell in wanted])

        grams = total(source.map(lambda t: tuple(b @ b.T for b in by_cell(t, range(count))), chunk_rows))
        _check_squarable(self.spec, self.responses, np.isfinite(sum(gram.diagonal() for gram in grams)))
        sound = {cell: root for cell, gram in enumerate(grams) if (root := sound_root(gram)) is not None}
        rest = {cell: np.empty((len(self.shifts), 0)) for cell in range(count) if cell not in sound}
        if wanted := list(rest):
            for parts in source.map(lambda table: list(map(_by_qr, by_cell(table, wanted))), 4 * chunk_rows):
                rest = {cell: _by_qr(np.hstack([rest[cell], part])) for cell, part in zip(wanted, parts, strict=True)}
        return [sound[cell] if cell in sound else rest[cell] for cell in range(count)]


def _columns(spec: Spec, responses: tuple[Response, ...], family: Family, table: Table) -> tuple[Array, Array]:
    y, offset = np.array([response.observe(table).y for response in responses]), spec.offset(table)
    if family.is_least_squares and offset is not None:
        y = y - offset
    return spec.matrix(table).T[int(spec.intercept) :], y


def _shifts(spec: Spec, responses: tuple[Response, ...], family: Family, source: Source) -> Array:
    """A typical value of each column. Less that, its cross-products do not cancel, wherever its origin is."""
    x, y = _columns(spec, responses, family, source.sample(_SHIFT_ROWS))
    values = np.sort(np.vstack([np.zeros(y.shape[1]), x, y * family.is_least_squares]), axis=1)
    sizes = np.maximum(-values[:, 0], values[:, -1])
    _check_squarable(spec, responses, (sizes == 0) | ((sizes > 1 / _SQUARABLE) & (sizes < _SQUARABLE)))
    return values[:, y.shape[1] // 2] * spec.intercept


def _check_squarable(spec: Spec, responses: tuple[Response, ...], is_fine: Array) -> None:
    if not is_fine.all():
        labels = ["the weights", *spec.names[spec.intercept :], *(response.label for response in responses)]
        label = labels[is_fine.argmin()]
        raise DataError(f"The values of {label} are too large or small to square in floating point. Use other units.")
