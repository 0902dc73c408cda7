"""Data that stays outside memory: the path of Parquet data, or a Dask DataFrame."""

import os
import sys
from collections.abc import Sequence
from typing import Any

from gamlite.data.layout import no_such_column
from gamlite.data.store import Store
from gamlite.errors import DataError


def is_dask(data: Any) -> bool:
    # Nobody has a Dask frame without having imported Dask.
    return isinstance(data, getattr(sys.modules.get("dask.dataframe"), "DataFrame", ()))


def open_store(data: Any) -> Store | None:
    """None for data that is in memory."""
    if isinstance(data, str | os.PathLike):
        from gamlite.data.parquet import open_parquet

        return open_parquet(os.fspath(data))
    if is_dask(data):
        from gamlite.data.partitions import DaskStore

        return DaskStore(data)
    return None


def in_use(store: Store, names: Sequence[str], weights: Any) -> Store:
    """The store with only the named columns and the weights."""
    if not isinstance(weights, str | None):
        raise DataError("With Parquet or Dask data, the weights must be in a column. Pass its name, as in weights='w'.")
    wanted, present = list(dict.fromkeys(names if weights is None else [*names, weights])), store.names
    for name in wanted:
        if name not in present:
            raise DataError(no_such_column(name, present))
    return store.select(wanted)
