"""Working coordinates: the engine's own parametrisation of a model. docs/architecture.md explains all three.

In them every penalty is diagonal, no column is aliased, and X'WX is well conditioned. A column that is nearly
determined by earlier ones is replaced by what is left of it, computed row by row as an *extra* dense column.
"""

from dataclasses import dataclass

import numpy as np

from gamlite.arrays import Array
from gamlite.linalg.covariance import Covariance
from gamlite.linalg.gram import Gram
from gamlite.linalg.maps import LinearMap
from gamlite.linalg.rows import DesignRows


@dataclass(frozen=True, eq=False)
class Coordinates:
    """`to_raw` maps working coefficients to those of the extra and raw columns, and `to_user` to the model matrix's.

    `extra` has the raw weights of each extra column. `kept` has each working coefficient's own place among the
    user's. Each row of `aliases` is a combination of raw columns that is within 1 of zero on the fitted rows, by a
    wide margin. Eliminated terms are the same in all coordinates, and have no columns in `extra` or `aliases`.
    """

    extra: Array
    to_raw: LinearMap
    to_user: LinearMap
    kept: Array
    aliases: Array

    @property
    def size(self) -> int:
        return len(self.kept)

    def extend(self, rows: DesignRows) -> DesignRows:
        return rows.extended(self.extra)

    def raw(self, coefficients: Array) -> Array:
        return self.to_raw @ coefficients

    def user(self, coefficients: Array) -> Array:
        return self.to_user @ coefficients

    def gather(self, raw_sums: Array) -> Array:
        """X'v in working coordinates, from the same for the extra and raw columns."""
        return self.to_raw.T @ raw_sums

    def raw_matrix(self, matrix: Gram) -> Gram:
        """A covariance of working coefficients, as one of raw coefficients."""
        return matrix.transformed(self.to_raw.T)

    def raw_covariance(self, gram: Gram, covariance: Covariance) -> Gram:
        """The entries that a row's variance needs, which are those that X'WX has, for the raw coefficients."""
        return self.raw_matrix(gram.selected(covariance))

    def raw_block(self, raw_gram: Gram, columns: slice | None = None) -> Array:
        """Of X'WX for the extra and raw columns, the square of these raw ones: by default all but the eliminated."""
        count, size = self.extra.shape
        columns = columns or slice(0, size)
        return raw_gram.block(slice(count + columns.start, count + columns.stop))

    def without_extra(self, raw: Array) -> Array:
        """Coefficients of the extra and raw columns, as those of the raw columns alone."""
        count, size = self.extra.shape
        plain = raw[count:].copy()
        plain[:size] += self.extra.T @ raw[:count]
        return plain

    def converted(self, coefficients: Array, old: "Coordinates") -> Array:
        """The same fit's coefficients, from other coordinates that keep the same columns."""
        new_map, old_map = self.to_user.dense(), old.to_user.dense()
        kept = self.kept[: new_map.shape[1]]
        return LinearMap(np.linalg.solve(new_map[kept], old_map[kept])) @ coefficients

    def within(self, columns: slice) -> slice:
        """The working coefficients of a run of the user's."""
        if not len(self.aliases):
            return columns
        start, stop = self.kept.searchsorted((columns.start, columns.stop))
        return slice(int(start), int(stop))
