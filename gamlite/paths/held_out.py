"""The prediction of each fitted row by the folds that test it."""

from dataclasses import dataclass

import numpy as np

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.families.base import Family
from gamlite.paths.folds import Folds
from gamlite.terms.spec import Spec


@dataclass(frozen=True, eq=False)
class HeldOut:
    """`coefficients` has those of each fold, by step, and then by response if there are several."""

    spec: Spec
    family: Family
    folds: Folds
    coefficients: list[Array]
    scale: str

    def __call__(self, table: Table) -> Array:
        """A row for each response and step, the steps running fastest."""
        x, offset = self.spec.matrix(table), self.spec.offset(table)
        cells = self.folds.cells(table.start, table.n)
        sums, tests = np.zeros((*self.coefficients[0].shape[:-1], table.n)), np.zeros(table.n)
        for fold, coefficients in enumerate(self.coefficients):
            rows = self.folds.split(fold, cells)[1]
            eta = coefficients @ x[rows].T + (0 if offset is None else offset[rows])
            sums[..., rows] += eta if self.scale == "link" else self.family.mean(eta.ravel()).reshape(eta.shape)
            tests[rows] += 1
        return np.moveaxis(sums / np.where(tests, tests, np.nan), 0, -2).reshape(-1, table.n)
