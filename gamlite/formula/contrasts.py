"""Contrast matrices: formulaic's, under patsy's and R's names."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np
from formulaic.transforms.contrasts import ContrastsRegistry

from gamlite.arrays import Array
from gamlite.errors import FormulaError, suggestion
from gamlite.state import Record, Saved, State

_SCHEMES = ("treatment", "sum", "helmert", "poly", "diff", "SAS")
CONTRAST_NAMES = {name: scheme for scheme in _SCHEMES for name in (scheme.title(), f"contr.{scheme}")}
# As in C(g, helmert). These give way to the caller's constants, and are not calls.
R_SHORT_NAMES = ("treatment", "sum", "helmert", "poly", "SAS")


@dataclass(frozen=True)
class Contrast(Saved):
    """A coding scheme. `reference` is the baseline level of treatment coding. `count` keeps the first columns."""

    kind = "contrast"
    scheme: str = "treatment"
    reference: Hashable = None
    count: int | None = None

    def coding(self, levels: tuple[Hashable, ...]) -> tuple[Array, list[str]]:
        """The matrix from levels to columns, and the suffix of each column's name."""
        matrix, suffixes = self._whole_coding(levels)
        return matrix[:, : self.count], suffixes[: self.count]

    @property
    def has_baseline(self) -> bool:
        """Whether every level but one has a dummy."""
        return self.scheme == "treatment" and self.count is None

    def _whole_coding(self, levels: tuple[Hashable, ...]) -> tuple[Array, list[str]]:
        if self.scheme == "treatment":
            # The usual case is built here, as formulaic's frame costs a tenth of a small fit.
            base = self.baseline(levels)
            others = [i for i in range(len(levels)) if i != base]
            return np.eye(len(levels)).take(others, axis=1), [f"[T.{levels[i]}]" for i in others]
        scheme = getattr(ContrastsRegistry, self.scheme)()
        matrix = scheme.get_coding_matrix(list(levels))
        template = scheme.get_factor_format(levels)
        return matrix.to_numpy(dtype=float), [template.format(name="", field=f) for f in matrix.columns]

    def baseline(self, levels: tuple[Hashable, ...]) -> int:
        if self.reference is None:
            return 0
        if self.reference in levels:
            return levels.index(self.reference)
        # patsy takes a number that is no level for a position.
        if isinstance(self.reference, float) and self.reference in range(-len(levels), len(levels)):
            return int(self.reference) % len(levels)
        hint = suggestion(self.reference, levels)
        raise FormulaError(f"the reference {self.reference!r} is not a level of the fitted rows.{hint}")

    def state(self) -> State:
        return {"scheme": self.scheme, "reference": self.reference, "count": self.count}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        return cls(saved.take("scheme", str), saved.take("reference", Hashable, None), saved.take("count", int, None))
