"""Which cluster each fitted row is in, from a column's name, a Series or an array."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.source import Snapshot, Source
from gamlite.data.streamed import Streamed
from gamlite.data.table import Categorical, Table
from gamlite.errors import DataError, counted, listing, suggestion

Keys = Callable[[Table], Array]

# A longer list holds the rows' labels.
_MOST_MEANT_AS_WAYS = 4
# Each chunk may list most clusters again, so the fewer the better.
_LONG_CHUNK = 2**19


@dataclass(frozen=True, eq=False)
class Clusters:
    """`keys` gives each row a number that stands for its cluster, and `distinct` has all those numbers."""

    keys: Keys
    distinct: pd.Index

    @classmethod
    def of(cls, source: Source, keys: Keys) -> Self:
        found = source.map(lambda table: pd.unique(keys(table)), _LONG_CHUNK)
        distinct = pd.Index(np.unique(np.concatenate(list(found))))
        # Its hash table is built now, and not by several threads at once.
        distinct.get_indexer(distinct[:1])
        return cls(keys, distinct)

    def __len__(self) -> int:
        return len(self.distinct)

    def codes(self, table: Table) -> Array:
        return self.distinct.get_indexer(self.keys(table))

    def crossed(self, source: Source, other: "Clusters") -> "Clusters":
        return Clusters.of(source, lambda table: self.codes(table) * len(other) + other.codes(table))


def as_groupings(cluster: Any) -> tuple[Any, ...]:
    """One or two ways to cluster. A list of labels is one."""
    if isinstance(cluster, pd.DataFrame):
        cluster = [column for _, column in cluster.items()]
    is_several = isinstance(cluster, list | tuple) and len(cluster) <= _MOST_MEANT_AS_WAYS
    if is_several and not 0 < len(cluster) <= 2:
        raise ValueError(f"cluster takes one or two groupings, and this has {len(cluster)}.")
    return tuple(cluster) if is_several else (cluster,)


def read_clusters(source: Source, groupings: tuple[Any, ...]) -> tuple[Source, list[Clusters]]:
    """The source comes back with any further columns that the clusters need."""
    if names := [each for each in groupings if isinstance(each, str) and each not in source.summary.types]:
        if not isinstance(source, Streamed):
            known = list(source.summary.types)
            raise DataError(
                f"The fit keeps only the columns that it used, which are {listing(known, 12)}."
                f"{suggestion(names[0], known)} Pass any other as a Series: cluster=data[{names[0]!r}]."
            )
        source = source.widened(names)
    found = []
    for each in groupings:
        keys = partial(_from_column, each) if isinstance(each, str) else partial(_from_array, _aligned(source, each))
        found.append(Clusters.of(source.narrowed([each] if isinstance(each, str) else []), keys))
        if len(found[-1]) < 2:
            raise DataError("All the fitted rows are in a single cluster. Clustered errors need at least two.")
    return source, found


def _from_column(name: str, table: Table) -> Array:
    column = table.columns[name]
    return column.codes if isinstance(column, Categorical) else column + 0.0


def _from_array(codes: Array, table: Table) -> Array:
    return codes[table.start : table.start + table.n]


def _aligned(source: Source, given: Any) -> Array:
    """The code of each fitted row's label."""
    n = source.summary.n
    if isinstance(given, pd.Series) and not given.index.equals(labels := source.index()):
        if not given.index.is_unique:
            raise DataError("The clusters' index repeats labels, so it cannot be matched with the fitted rows.")
        if ((places := given.index.get_indexer(labels)) < 0).any():
            raise DataError(
                f"The clusters have no entry for row {labels[places.argmin()]}. Give them the data's index."
            )
        given = given.iloc[places]
    elif isinstance(source, Snapshot) and source.is_kept is not None and np.shape(given) == source.is_kept.shape:
        given = np.asarray(given)[source.is_kept]
    elif np.shape(given) != (n,):
        raise DataError(
            f"cluster has the shape {np.shape(given)}, and the fit used {counted(n, 'row')}. Pass a label for each "
            "row of the data, or a Series with the data's index."
        )
    codes, _ = pd.factorize(given if isinstance(given, pd.Series) else np.asarray(given))
    if missing := int((codes < 0).sum()):
        raise DataError(f"The cluster is missing in {counted(missing, 'fitted row')}. Fit again without those.")
    return codes
