"""Working coordinates: the engine's own parametrisation of a Spec.

In it every penalty is diagonal, no column is aliased, and X'WX is well conditioned. A column that is nearly
determined by earlier ones is replaced by what is left of it, computed row by row as an *extra* dense column.
"""

from dataclasses import dataclass

import numpy as np

from gamlite.arrays import Array
from gamlite.design.bordered import Bordered, Matrix, assemble, on_head
from gamlite.design.rows import DesignRows
from gamlite.terms.spec import Spec


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The matrices act on the head of a vector. A tail is the same in all coordinates.

    `extra` has the raw weights of each extra column, `to_raw` maps working coefficients to the extra and
    raw columns, and `to_user` to the model matrix's. `kept` has each working coefficient's own place among
    the user's. Each row of `aliases` is a combination of raw columns that is within 1 of zero on the
    fitted rows, by a wide margin.
    """

    extra: Array
    to_raw: Matrix
    to_user: Matrix
    kept: Array
    aliases: Array

    @property
    def size(self) -> int:
        return len(self.kept)

    def extend(self, rows: DesignRows) -> DesignRows:
        return rows.extended(self.extra)

    def raw(self, coefficients: Array) -> Array:
        return on_head(self.to_raw, coefficients)

    def user(self, coefficients: Array) -> Array:
        return on_head(self.to_user, coefficients)

    def gather(self, raw_sums: Array) -> Array:
        """X'v in working coordinates, from the same for the extra and raw columns."""
        return on_head(self.to_raw.T, raw_sums)

    def raw_matrix(self, matrix: Bordered) -> Bordered:
        """A covariance of working coefficients, as one of raw coefficients."""
        return matrix.transformed(self.to_raw.T)

    def within(self, columns: slice) -> slice:
        """The working coefficients of a run of the user's."""
        if not len(self.aliases):
            return columns
        start, stop = self.kept.searchsorted((columns.start, columns.stop))
        return slice(int(start), int(stop))


def first_coordinates(spec: Spec) -> Coordinates:
    """The user's coefficients, with each smooth's turned to the eigenvectors of its penalties."""
    layout = spec.layout
    constant = [(slice(0, 1), slice(0, 1), None)] * spec.intercept
    to_raw: list[tuple[slice, slice, Array | None]] = [*constant]
    to_user: list[tuple[slice, slice, Array | None]] = [*constant]
    for term, columns in layout.coefficients.items():
        if term is spec.tail_term:
            continue
        if term.transform is None or not term.smooths or term.is_random:
            to_raw.append((layout.raw[term], columns, term.transform))
            to_user.append((columns, columns, None))
            continue
        for smooth in term.smooths:
            own = slice(columns.start + smooth.start, columns.start + smooth.start + smooth.width)
            transform = term.transform[:, smooth.start : smooth.start + smooth.width]
            to_raw.append((layout.raw[term], own, transform @ smooth.rotation))
            to_user.append((own, own, smooth.rotation))
    raw_size, size = layout.raw_size - layout.tail, layout.size - layout.tail
    none = np.empty((0, raw_size))
    return Coordinates(
        none, assemble((raw_size, size), to_raw), assemble((size, size), to_user), np.arange(layout.size), none
    )
