"""A Dask DataFrame as a Store. Functions go to the partitions, and only their results come back."""

import glob
import inspect
import io
import os
import pickle
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial, reduce
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from uuid import uuid4

import cloudpickle
import dask
import pandas as pd
from dask.callbacks import Callback
from dask.dataframe.dask_expr.io.parquet import ReadParquet
from dask.optimization import cull

from gamlite.data.parquet import SUFFIXES, check_agreement, list_files, read_footer, refuse_table_formats
from gamlite.data.source import Source
from gamlite.data.store import Result, Store, Work
from gamlite.errors import DataError, GamliteWarning, listing
from gamlite.progress import progress, progress_bar
from gamlite.runtime import computing, warn

# Results are merged on the workers, a few at a time, until no more than this many are left.
_MOST_RESULTS = 16
_MERGED_AT_ONCE = 4
_DESCRIPTION = "Reading partitions"


class DaskStore(Store):
    """`stamps` has the size and time of the local Parquet files behind the frame, by which errors name them."""

    def __init__(self, frame: Any, stamps: dict[Path, Any] | None = None, origin: "DaskStore | None" = None) -> None:
        self.frame, self.origin = frame, origin
        self.stamps = stamps or {}

    def __getstate__(self) -> dict[str, Any]:
        """A graph may hold lambdas, and is unpacked only if the rows are asked for again."""
        packed = vars(self).get("_packed") or cloudpickle.dumps(self.frame)
        # The columns that the fit did not use stay out of its pickle.
        return {"stamps": self.stamps, "origin": None, "_packed": packed}

    @property
    def unselected(self) -> "DaskStore":
        return self.origin or self

    @cached_property
    def frame(self) -> Any:
        return pickle.loads(vars(self)["_packed"])

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(map(str, self.frame.columns))

    def select(self, names: Sequence[str]) -> "DaskStore":
        headers = dict(zip(self.names, self.frame.columns, strict=True))
        frame = self.frame[[headers[name] for name in names]]
        stamps: dict[Path, Any] = {}
        for read in frame.simplify().expr.find_operations(ReadParquet):
            files = [read_footer(path) for path in _local_files(read.path)]
            # Dask fills a column that a file lacks with missing values, and its rows would be left out.
            check_agreement(files, read.columns)
            stamps |= {file.path: _stamp(file.path) for file in files}
        return DaskStore(frame, stamps, self.unselected)

    @cached_property
    def _graph(self) -> tuple[dict[Any, Any], list[Any]]:
        """The frame's tasks, and the key of each partition."""
        # Partitions keep the sizes and numbers that the user gave them.
        settings: dict[str, Any] = {"optimization.tune.active": False}
        if not _is_cluster(self._scheduler()):
            # The default shuffle of one machine gives the rows in another order each time.
            settings["dataframe.shuffle.method"] = "tasks"
        with dask.config.set(settings):
            frame = self.frame.optimize()
            return dict(frame.__dask_graph__()), frame.__dask_keys__()

    @cached_property
    def _futures(self) -> list[Any]:
        """The partitions that a cluster holds, if the frame was persisted there."""
        distributed = sys.modules.get("distributed")
        return distributed.futures_of(self._graph[0]) if distributed else []

    @property
    def is_temporary(self) -> bool:
        return bool(self._futures)

    def places(self) -> list[str]:
        return [f"partition {number} of the Dask frame" for number in range(len(self._graph[1]))]

    def run(
        self,
        work: Work[Result],
        arguments: Mapping[int, Any],
        *,
        merge: Callable[[Result, Result], Result] | None = None,
        needed: Sequence[str] | None = None,
        labelled: bool = False,
    ) -> Iterator[Result]:
        if any(future.client is None or future.client.status != "running" for future in self._futures):
            raise DataError(
                "This needs the fitted rows, which were persisted on a Dask cluster whose client has closed. Ask for "
                "it while the client is open, or fit to a frame that can be computed again, as from read_parquet."
            )
        parcel, name = _packed(work), f"gamlite-{uuid4().hex}"
        frame_graph, partitions = self._graph
        # A partition is made inside the task that uses it, so that it never moves between workers.
        graph: dict[Any, Any] = {
            (name, i): (partial(_work_on, parcel, arguments[i]), frame_graph[partitions[i]]) for i in arguments
        }
        keys = list(graph)
        while merge is not None and len(keys) > _MOST_RESULTS:
            name, firsts = f"merge-{name}", range(0, len(keys), _MERGED_AT_ONCE)
            graph |= {(name, i): (partial(_merged, merge), keys[i : i + _MERGED_AT_ONCE]) for i in firsts}
            keys = [(name, i) for i in firsts]
        with self._naming_files():
            for result, notes in self._computed(cull(frame_graph | graph, keys)[0], keys):
                for note in notes:
                    warn(note)
                yield result

    def _computed(self, graph: dict[Any, Any], keys: list[Any]) -> Iterator[Any]:
        get = self._scheduler()
        if not _is_cluster(get):
            wanted = set(keys)
            with progress_bar(_DESCRIPTION, len(keys), "piece") as advance:
                # Dask's hooks are start, start_state, pretask, posttask and finish.
                hooks = None, None, None, lambda key, *_: advance(key in wanted), None
                results = get(graph, keys, callbacks=[*Callback.active, hooks])
            yield from results
            return
        futures = get(graph, keys, sync=False)
        try:
            for future in progress(futures, _DESCRIPTION, unit="piece"):
                yield future.result()
        finally:
            for future in futures:
                future.release()

    def _scheduler(self) -> Callable[..., Any]:
        return dask.base.get_scheduler(collections=[self.frame])

    @contextmanager
    def _naming_files(self) -> Iterator[None]:
        """Dask's errors do not say which file was at fault."""
        try:
            yield
        except Exception as error:
            if changed := [path for path, stamp in self.stamps.items() if _stamp(path) != stamp]:
                raise DataError(
                    f"{listing(changed)} has changed since it was first read. Fit again once it stays the same."
                ) from error
            raise

    def disagreement(self) -> str | None:
        files = [read_footer(path) for path in reversed(self.stamps)]
        for name in self.names:
            holders = {file.types[name]: file.path for file in files if name in file.types}
            if len(holders) > 1:
                return f"In the files, {name!r} is {' and '.join(f'{t} in {path}' for t, path in holders.items())}."
        return None

    def apply(self, function: Callable[[pd.DataFrame], Any], empty: pd.Series | pd.DataFrame) -> Any:
        """The result is a Dask collection, and nothing is computed yet."""
        meta = empty.set_axis(self.frame._meta.index)
        return self.frame.map_partitions(partial(_apply, _packed(function)), meta=meta, enforce_metadata=False)


def _is_cluster(get: Callable[..., Any]) -> bool:
    """Dask's own schedulers are functions, and a cluster's is a method of its client."""
    return inspect.ismethod(get)


def _work_on(parcel: bytes, argument: Any, frame: pd.DataFrame) -> tuple[Any, list[str]]:
    with computing() as notes:
        return pickle.loads(parcel)(iter([frame]), argument), notes


def _merged(merge: Callable[[Any, Any], Any], parts: list[tuple[Any, list[str]]]) -> tuple[Any, list[str]]:
    with computing():
        return reduce(merge, (result for result, _ in parts)), list({n: None for _, notes in parts for n in notes})


def _apply(parcel: bytes, frame: pd.DataFrame) -> Any:
    with computing() as notes:
        result = pickle.loads(parcel)(frame)
    for note in notes:
        # On a cluster's worker, this warns the client.
        sys.modules.get("distributed", warnings).warn(note, GamliteWarning)
    return result


class _Packer(cloudpickle.Pickler):
    """Functions often hold their whole fit. Its rows stay behind."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Source):
            return SimpleNamespace, (), {"summary": value.summary}
        return super().reducer_override(value)


def _packed(function: Callable[..., Any]) -> bytes:
    buffer = io.BytesIO()
    _Packer(buffer).dump(function)
    return buffer.getvalue()


def _local_files(given: Any) -> list[Path]:
    patterns = map(os.fspath, given if isinstance(given, list | tuple) else [given])
    roots = [Path(path).absolute() for pattern in patterns for path in sorted(glob.glob(pattern))]
    for root in roots:
        refuse_table_formats(root)
    return [path for root in roots for path in list_files(root) if path.suffix in SUFFIXES or path == root]


def _stamp(path: Path) -> tuple[int, int] | None:
    if not path.exists():
        return None
    status = path.stat()
    return status.st_size, status.st_mtime_ns
