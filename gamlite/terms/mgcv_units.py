"""`sp=`: mgcv scales each penalty so that its 1-norm is the square of the basis's largest absolute row sum."""

from collections.abc import Sequence

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import Source
from gamlite.data.table import Table
from gamlite.errors import FormulaError
from gamlite.formula.syntax import names_in
from gamlite.linalg.rows import DesignRows
from gamlite.terms.adaptive import Adaptive
from gamlite.terms.base import Basis
from gamlite.terms.kernels import Kernel
from gamlite.terms.penalised import Penalised


def lam_per_sp(margins: Sequence[Penalised], source: Source) -> Array:
    """For each penalty of a product of margins, the lam in the data's units at which sp is 1."""
    if any(isinstance(margin.basis, Kernel) and margin.basis.is_spline for margin in margins):
        raise FormulaError("sp is in the units of mgcv's columns, and 'ds' and 'sos' have others here. Give lam.")
    size = squared_norm([(margin.basis, margin.transform) for margin in margins], source)
    norms = [
        np.linalg.norm(margin.root.T * weights @ margin.root, 1) / margin.units
        for margin in margins
        for weights in (margin.weights if isinstance(margin, Adaptive) else [1])
    ]
    return size / np.where(norms, norms, np.inf)


def squared_norm(parts: Sequence[tuple[Basis, Array]], source: Source) -> float:
    """The square of the ∞-norm of a product of bases, each with its transform."""

    def largest(table: Table) -> float:
        columns = (DesignRows.join([basis.block(table)], table.n).times(transform.T) for basis, transform in parts)
        return float(np.prod([np.abs(own).sum(axis=0) for own in columns], axis=0).max())

    return max(source.narrowed(names_in(*(node for basis, _ in parts for node in basis.inputs))).map(largest)) ** 2
