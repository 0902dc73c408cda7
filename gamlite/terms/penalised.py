"""Penalised bases, and the steps that all smooths share: tensor products, centring, `by` and selection.

Every penalty is made diagonal, so that the engine sees eigenvalues alone. The margins of a tensor product
share their eigenvectors, and centring only shifts columns by unpenalised ones, so both keep that form.
See Wood, *Generalized Additive Models* (2nd ed.), chapter 5.
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import Source
from gamlite.data.table import Table
from gamlite.formula.syntax import Name, names_in
from gamlite.formula.variable import Variable
from gamlite.linalg.dense import complement, right_singular
from gamlite.linalg.rows import DesignRows
from gamlite.runtime import total
from gamlite.terms.base import Basis, product_block, product_transform
from gamlite.terms.remembered import remembered
from gamlite.terms.splines import Spline

# With fewer, a pass over the rows is quicker than a loop over the pieces.
_LEAST_ROWS_PER_PIECE = 3000


@dataclass(frozen=True, eq=False)
class Penalised:
    """A basis with the penalty |root @ coefficients|², which the columns of `null` escape.

    `transform` maps coefficients to raw columns. `null` is orthonormal, and `root` has full row rank.
    The penalty in the units of the data is this one divided by `units`. A basis may give the `sums` of
    its raw columns over the fitted rows, if it has a quicker way to them than evaluating the columns.
    """

    basis: Basis
    transform: Array
    root: Array
    null: Array
    units: float = 1.0
    sums: Array | None = None


class Spectrum(NamedTuple):
    """A smooth's raw columns per coefficient, its coefficients per eigenfunction, and the eigenvalues.

    The eigenfunctions that no penalty reaches come first.
    """

    transform: Array
    rotation: Array
    penalties: Array


def line_space(positions: Array) -> Array:
    """An orthonormal basis of the constant and the straight line."""
    slope = (positions - positions[0]) / (positions[-1] - positions[0])
    slope -= np.add.reduce(slope) / len(slope)
    basis = np.full((len(slope), 2), len(slope) ** -0.5)
    basis[:, 1] = slope * slope.dot(slope) ** -0.5
    return basis


def raw_sums(bases: tuple[Basis, ...], source: Source) -> Array:
    """The sum over the fitted rows of each raw column of a product of bases."""

    def sums(table: Table) -> Array:
        rows = DesignRows.join([product_block(bases, table)], table.n)
        return rows.transpose_times(np.ones(table.n))

    return total(source.narrowed(names_in(*(node for basis in bases for node in basis.inputs))).map(sums))


def with_sums(curve: Penalised, x: Variable) -> Penalised:
    """Where no value repeats, the distinct ones are all the rows in order, and give a spline's sums without a pass."""
    basis, n = curve.basis, x.source.summary.n
    if not isinstance(basis, Spline) or basis.cyclic or n < _LEAST_ROWS_PER_PIECE * basis.size or len(x.distinct()) < n:
        return curve
    return replace(curve, sums=basis.bsplines.sums(x.distinct()))


def centred_margin(margin: Penalised, source: Source) -> Penalised:
    sums = raw_sums((margin.basis,), source) @ margin.transform
    inside = complement(sums)
    null = inside.T @ margin.null @ complement(sums @ margin.null)
    return replace(margin, transform=margin.transform @ inside, root=margin.root @ inside, null=null)


def by_values(margin: Penalised, x: Variable) -> Penalised:
    """With its values at evenly spaced points as coefficients, so that a tensor's penalties are comparable."""
    basis = replace(margin.basis, inputs=(Name("x", "x"),))
    count = margin.transform.shape[1]
    grid = Table({"x": np.linspace(*x.range(), count)}, count)
    values = DesignRows.join([basis.block(grid)], count).times(margin.transform.T).T
    inverse = np.linalg.inv(values)
    null = np.linalg.qr(values @ margin.null)[0]
    return replace(margin, transform=margin.transform @ inverse, root=margin.root @ inverse, null=null)


_penalised_axes = remembered(most_values=50**2)(right_singular)


def spectrum_of(margins: list[Penalised]) -> Spectrum:
    """The tensor product of the margins, the first running fastest, with a penalty for each."""
    rotations, eigenvalues = [], []
    for margin in margins:
        values, vectors = _penalised_axes(margin.root)
        rotations.append(np.concatenate([margin.null, vectors], axis=1))
        eigenvalues.append(np.concatenate([np.zeros(margin.null.shape[1]), values**2]))
    if len(margins) == 1:
        return Spectrum(margins[0].transform, rotations[0], eigenvalues[0][None])
    transform = product_transform(tuple(m.basis for m in margins), [m.transform for m in margins])
    assert transform is not None
    grids = np.meshgrid(*eigenvalues[::-1], indexing="ij")[::-1]
    penalties = np.array([grid.ravel() for grid in grids])
    free_first = np.argsort(penalties.any(axis=0), kind="stable")
    return Spectrum(transform, reduce(np.kron, rotations[::-1])[:, free_first], penalties[:, free_first])


def centred(spectrum: Spectrum, raw_sums: Array) -> Spectrum:
    """The functions that sum to zero over the fitted rows. The free ones stay orthonormal."""
    transform, rotation, penalties = spectrum
    sums = raw_sums @ transform
    count = len(sums) - np.count_nonzero(penalties.sum(axis=0))
    free, totals = rotation[:, :count], sums @ rotation
    shift = free @ (totals[:count] / (totals[:count] @ totals[:count]))
    rotation = rotation[:, 1:] - shift[:, None] * totals[1:]
    rotation[:, : count - 1] = free @ _summing_to_zero(totals[:count])
    inside = complement(sums)
    return Spectrum(transform @ inside, inside.T @ rotation, penalties[:, 1:])


def _summing_to_zero(sums: Array) -> Array:
    """Orthonormal combinations of a constant and further functions, which they take up one at a time.

    So where another term has the same line, the column that is aliased is that line's own.
    """
    if len(sums) <= 2:
        return complement(sums)
    return np.linalg.qr(np.vstack([-sums[1:] / sums[0], np.eye(len(sums) - 1)]))[0]


def with_null_penalty(spectrum: Spectrum) -> Spectrum:
    """One more penalty, on what the others leave free, so that the whole term can shrink to nothing."""
    is_free = ~spectrum.penalties.any(axis=0)
    return spectrum._replace(penalties=np.vstack([spectrum.penalties, is_free])) if is_free.any() else spectrum
