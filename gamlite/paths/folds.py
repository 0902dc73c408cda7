"""Folds for cross-validation, and the error and its standard error over them (as glmnet defines both)."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.source import Snapshot, Source
from gamlite.errors import DataError, check_whole
from gamlite.settings import check_memory
from gamlite.terms.response import Response

_TRAINS, _TESTS = 1, 2
# Drawn folds repeat after about this many rows, so that they take no memory by row and are cheap to send.
_PERIOD = 2**16

ONE_OUTCOME = (
    "The training rows of a fold have only one outcome, so there is nothing to fit. "
    "Pass as cv folds that share the rare outcome out, such as scikit-learn's StratifiedKFold"
)


@dataclass(frozen=True, eq=False)
class Folds:
    """Each fitted row lies in a cell, and each fold trains on some cells and tests on others.

    Without `roles`, fold k tests on cell k and trains on the rest. A splitter's folds may overlap or leave
    rows out, and then `roles` has each cell's part in each fold. `pattern` has the first rows' cells, and repeats.
    """

    pattern: Array
    cell_count: int
    count: int
    roles: Array | None = None

    def cells(self, start: int, rows: int) -> Array:
        """The cells of a run of rows."""
        return self.pattern[np.arange(start, start + rows) % len(self.pattern)]

    def counts(self, n: int) -> Array:
        """The rows in each cell."""
        repeats, rest = divmod(n, len(self.pattern))
        whole, part = (np.bincount(cells, minlength=self.cell_count) for cells in (self.pattern, self.pattern[:rest]))
        return repeats * whole + part

    def split(self, fold: int, cells: Array) -> tuple[Array, Array]:
        """The positions, among rows in these cells, of the fold's training rows and of its test rows."""
        if self.roles is None:
            return np.flatnonzero(cells != fold), np.flatnonzero(cells == fold)
        roles = self.roles[fold, cells]
        return np.flatnonzero(roles == _TRAINS), np.flatnonzero(roles == _TESTS)


def no_folds(n: int) -> Folds:
    return Folds(np.zeros(min(n, _PERIOD), np.uint8), 1, 0)


def read_folds(cv: Any, seed: int, data: Any, source: Source, response: Response) -> Folds:
    """`data` is the user's: labels may be given for the rows that were left out, too."""
    n = source.summary.n
    is_count = isinstance(cv, Integral) and not isinstance(cv, bool)
    check_whole("seed", seed)
    if seed and not is_count:
        raise ValueError("seed draws the folds, so it has no effect unless cv is a number of folds.")
    if cv is None:
        return no_folds(n)
    if n < 3:
        raise DataError(f"Cross-validation needs at least 3 rows, and there are {n}.")
    if is_count:
        return _drawn(int(cv), int(seed), n)
    if hasattr(cv, "get_n_splits"):
        return _from_splitter(cv, source, response)
    if np.ndim(cv) != 1:
        raise ValueError(
            "cv must be a number of folds, a fold label for each row (such as data['site']), "
            f"a scikit-learn splitter, or None, not {cv!r:.40}."
        )
    cells, labels = pd.factorize(_fitted_labels(cv, data, source))
    if cells.min() < 0:
        raise DataError(f"cv has no fold label for row {source.index()[cells.argmin()]}. Give every row one.")
    if len(labels) < 2:
        raise DataError("cv puts all the fitted rows in one fold. Give at least two different labels.")
    return Folds(cells, len(labels), len(labels))


def _drawn(count: int, seed: int, n: int) -> Folds:
    if count < 2:
        raise ValueError(f"cv={count} is too few folds. Give at least 2, or cv=None for no cross-validation.")
    count = min(count, n)
    cells = np.tile(np.arange(count, dtype=np.min_scalar_type(count)), -(-min(n, _PERIOD) // count))[:n]
    np.random.default_rng(seed).shuffle(cells)
    return Folds(cells, count, count)


def _fitted_labels(cv: Any, data: Any, source: Source) -> Array:
    """A Series is matched by its index, and anything else by position."""
    summary, is_pandas = source.summary, isinstance(data, pd.DataFrame)
    if is_pandas and isinstance(cv, pd.Series) and not cv.index.equals(data.index):
        if not (cv.index.is_unique and data.index.is_unique):
            raise DataError("cv's index differs from the data's, and has repeats. Pass an array in the rows' order.")
        return cv.reindex(source.index()).to_numpy()
    labels, is_kept = pd.Series(cv).to_numpy(), source.is_kept if isinstance(source, Snapshot) else None
    given = summary.n + summary.incomplete + summary.weightless if is_kept is None else len(is_kept)
    if len(labels) == summary.n:
        return labels
    if len(labels) != given and (is_kept is not None or summary.subset is None):
        raise DataError(f"cv has {len(labels):,} fold labels, but the data has {given:,} rows.")
    if is_kept is None:
        raise DataError(
            f"{len(labels) - summary.n:,} rows were left out, and outside memory cv cannot be matched to the others. "
            f"Give a label for each of the {summary.n:,} complete rows, or a number of folds."
        )
    return labels[is_kept]


def _from_splitter(splitter: Any, source: Source, response: Response) -> Folds:
    y = np.concatenate(list(source.map(lambda table: response.observe(table).y)))
    roles: list[Array] = []
    try:
        for training, test in splitter.split(np.zeros((len(y), 1)), y):
            check_memory((len(roles) + 1) * len(y) / 2, "These folds", "Pass a number of folds as cv")
            role = np.zeros(len(y), np.int8)
            role[training], role[test] = _TRAINS, _TESTS
            counts = np.bincount(role, minlength=3)
            if not 0 < counts[_TRAINS] == len(training) or not 0 < counts[_TESTS] == len(test):
                raise ValueError("a fold is empty, or uses a row twice")
            roles.append(role)
    except ValueError as error:
        raise DataError(
            f"{type(splitter).__name__} cannot split these rows: {str(error).rstrip('.')}. "
            "To keep groups together, pass their labels as cv."
        ) from error
    if not roles:
        raise DataError(f"{type(splitter).__name__} gives no folds.")
    cells = np.zeros(len(y), np.intp)
    for role in roles:
        cells = pd.factorize(3 * cells + role)[0]
    first_rows = np.unique(cells, return_index=True)[1]
    return Folds(cells, len(first_rows), len(roles), np.array([role[first_rows] for role in roles]))


def pooled_error(deviances: Array, weights: Array) -> tuple[Array, Array]:
    """The mean held-out deviance and its standard error, from each fold's deviances and total weight."""
    shares, means = weights / weights.sum(), deviances / weights[:, None]
    error = shares @ means
    # Relative to the error, so that squares of squares cannot overflow.
    spread = shares @ np.where(error > 0, means / error - 1, 0) ** 2
    return error, error * np.sqrt(spread / (len(weights) - 1))


def within_one_se(table: pd.DataFrame) -> Array:
    """Which models have an error within one standard error of the least."""
    errors = table["cv_error"].to_numpy()
    best = np.nanargmin(errors)
    return errors <= errors[best] + np.nan_to_num(table["cv_se"].iloc[best])
