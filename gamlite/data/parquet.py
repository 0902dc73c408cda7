"""A Parquet file, or a folder of them, as a Store."""

import base64
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import pandas as pd

from gamlite.data.store import Result, Store, Work, check_room, naming
from gamlite.errors import DataError, listing
from gamlite.progress import progress
from gamlite.runtime import ordered_map

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError as error:
    raise ImportError("Reading Parquet needs pyarrow. Install it with: pip install pyarrow") from error

from gamlite.data.hive import folder_keys, typed_keys

SUFFIXES = (".parquet", ".parq", ".pq")
_TABLE_FORMATS = {"Delta": "_delta_log/*", "Iceberg": "metadata/*.metadata.json", "Hudi": ".hoodie/*"}

# The most that a thread decodes at once.
FRAME_ROWS = 2**17
_FRAME_CELLS = 2**22
_BUFFER_BYTES = 2**16


@dataclass(frozen=True)
class File:
    """What a footer says. `index` is pandas' own: the names of stored columns, or a range.

    `keys` are the columns that the file's folders give, as in `year=2020/`. `written` has each column's kind
    before it was stored, by pandas' name for it, where the footer tells.
    """

    path: Path
    types: dict[str, str]
    group_rows: tuple[int, ...]
    index: tuple[str, ...] | range
    written: dict[str, str]
    keys: dict[str, Any] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [*(name for name in self.types if isinstance(self.index, range) or name not in self.index), *self.keys]


class _Piece(NamedTuple):
    """One large row group, or a run of small ones. `start` counts the rows before it, in all files."""

    file: File
    groups: list[int]
    start: int
    rows: int

    @property
    def place(self) -> str:
        is_whole = len(self.groups) == len(self.file.group_rows)
        return f"{self.file.path}{'' if is_whole else f' (from row group {self.groups[0]})'}"


@dataclass(frozen=True, eq=False)
class ParquetStore(Store):
    root: Path
    files: tuple[File, ...]
    columns: tuple[str, ...]
    origin: "ParquetStore | None" = None

    @property
    def unselected(self) -> "ParquetStore":
        return self.origin or self

    @property
    def names(self) -> tuple[str, ...]:
        return self.columns

    def select(self, names: Sequence[str]) -> "ParquetStore":
        check_agreement(self.files, names)
        return replace(self, columns=tuple(names), origin=self.unselected)

    @property
    def _frame_rows(self) -> int:
        return max(min(FRAME_ROWS, _FRAME_CELLS // max(len(self.columns), 1)), 1)

    @cached_property
    def _pieces(self) -> list[_Piece]:
        runs: list[tuple[File, list[int]]] = []
        sizes: list[int] = []
        for file in self.files:
            for group, rows in enumerate(file.group_rows):
                if group and sizes[-1] + rows <= self._frame_rows:
                    runs[-1][1].append(group)
                    sizes[-1] += rows
                else:
                    runs.append((file, [group]))
                    sizes.append(rows)
        starts = accumulate(sizes, initial=0)
        return [_Piece(*run, start, rows) for run, start, rows in zip(runs, starts, sizes, strict=False) if rows]

    def places(self) -> list[str]:
        return [piece.place for piece in self._pieces]

    def run(
        self,
        work: Work[Result],
        arguments: Mapping[int, Any],
        *,
        merge: Callable[[Result, Result], Result] | None = None,
        needed: Sequence[str] | None = None,
        labelled: bool = False,
    ) -> Iterator[Result]:
        self._check_listing()
        names = [*(self.columns if needed is None else needed), *(self._stored_index if labelled else ())]
        pieces, footer, abandoned = self._pieces, lru_cache(8)(pq.read_metadata), Event()

        def frames(piece: _Piece) -> Iterator[pd.DataFrame]:
            start = piece.start
            with _reading(piece.file.path):
                for frame in _read(piece, footer(piece.file.path), names, self._frame_rows):
                    # A row group can be so large that Ctrl-C must not wait for its end.
                    if abandoned.is_set():
                        raise CancelledError
                    yield self._labelled(frame, start) if labelled else frame
                    start += len(frame)

        results = ordered_map(lambda i: work(frames(pieces[i]), arguments[i]), list(arguments), abandoned)
        yield from progress(results, f"Reading {self.root.name}", len(arguments), "piece")

    def apply(self, function: Callable[[pd.DataFrame], Any], empty: pd.Series | pd.DataFrame) -> Any:
        def work(frames: Iterator[pd.DataFrame], place: str) -> list[Any]:
            return list(map(naming(place)(function), frames))

        check_room(sum(piece.rows for piece in self._pieces), 1 if empty.ndim == 1 else empty.shape[1])
        pieces = self.run(work, dict(enumerate(self.places())), labelled=True)
        return pd.concat([part for piece in pieces for part in piece] or [empty])

    def _check_listing(self) -> None:
        before, now = {file.path for file in self.files}, set(list_files(self.root))
        gone, new = sorted(before - now), sorted(now - before)
        if gone or new:
            what = f"{listing(gone)} is gone" if gone else f"{listing(new)} is new"
            raise DataError(f"The data has changed since it was first read: {what}. Fit again once it stays the same.")

    @cached_property
    def _stored_index(self) -> tuple[str, ...]:
        indexes = {file.index for file in self.files if any(file.group_rows)}
        return index if len(indexes) == 1 and isinstance(index := indexes.pop(), tuple) else ()

    def _labelled(self, frame: pd.DataFrame, start: int) -> pd.DataFrame:
        """With the index that pandas stored, if all files have it, and else with the rows' positions."""
        if stored := self._stored_index:
            names = [None if re.fullmatch(r"__\w*index\w*__", name) else name for name in stored]
            return frame.set_index(list(stored)).rename_axis(names)
        stop, own = start + len(frame), self.files[0].index
        return frame.set_axis(own[start:stop] if len(self.files) == 1 and own else range(start, stop))


def _read(piece: _Piece, footer: Any, names: Sequence[str], most: int) -> Iterator[pd.DataFrame]:
    file = piece.file
    stored = [name for name in names if name not in file.keys]
    with pq.ParquetFile(
        file.path,
        metadata=footer,
        buffer_size=_BUFFER_BYTES,
        pre_buffer=False,
        page_checksum_verification=True,
        # Spark's timestamps may lie outside the years that nanoseconds reach, 1677 to 2262.
        coerce_int96_timestamp_unit="us",
    ) as reader:
        if footer.num_rows != sum(file.group_rows) or footer.num_row_groups != len(file.group_rows):
            raise DataError(f"{file.path} has changed since it was first read. Fit again once it stays the same.")
        if piece.rows <= most:
            batches = [reader.read_row_groups(piece.groups, stored, use_threads=False)]
        else:
            batches = reader.iter_batches(most, piece.groups, stored, use_threads=False)
        first = sum(file.group_rows[: piece.groups[0]])
        for batch in batches:
            frame = batch.to_pandas(ignore_metadata=True, date_as_object=False, split_blocks=True, use_threads=False)
            # An error names a row by its place in the file.
            frame.index = pd.RangeIndex(first, first + len(frame))
            first += len(frame)
            for name in file.keys.keys() & names:
                frame[name] = file.keys[name]
            # Arrow restores only dictionaries of text.
            for name in names:
                if file.written.get(name) == "categorical":
                    frame[name] = frame[name].astype("category")
            yield _with_sorted_categories(frame) if footer.created_by.startswith("Polars") else frame


def _with_sorted_categories(frame: pd.DataFrame) -> pd.DataFrame:
    """polars lists them as they appear, which would let the order of the rows choose the baseline."""
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered:
            frame[name] = frame[name].cat.reorder_categories(sorted(dtype.categories))
    return frame


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise DataError(
            f"{path} cannot be read as Parquet: it is truncated, damaged or of another format ({str(error).strip()}) "
            "Write it again; or read another format with pandas or Dask, and pass the frame."
        ) from error


def open_parquet(path: str) -> ParquetStore:
    if "://" in path:
        raise DataError(f"{path} is not a local path. Pass dask.dataframe.read_parquet({path!r}) in its place.")
    root = Path(path).expanduser().absolute()
    if not root.exists():
        raise DataError(
            f"There is no file or folder {root}. Text given as data must be the path of a Parquet file or folder. "
            "For a pattern or a list of files, pass dask.dataframe.read_parquet(files)."
        )
    refuse_table_formats(root)
    files = [read_footer(path) for path in list_files(root)]
    if not files:
        raise DataError(f"The folder {root} holds no Parquet files. Read other formats with pandas or Dask.")
    if root.is_dir() and any("=" in str(file.path.parent.relative_to(root)) for file in files):
        files = _with_keys(root, files)
    filled = [file for file in files if any(file.group_rows)] or files
    return ParquetStore(root, tuple(files), tuple({name: None for file in filled for name in file.names}))


def refuse_table_formats(root: Path) -> None:
    """These keep the files of deleted and rewritten rows, and only their log says which are current."""
    if not root.is_dir():
        return
    for folder in (root, *root.parents):
        for name, marker in _TABLE_FORMATS.items():
            if any(folder.glob(marker)):
                raise DataError(
                    f"{folder} is a table in the {name} format, whose Parquet files may hold rows that were deleted "
                    f"or replaced. Read it with a {name} library and pass the frame, or write it to plain Parquet."
                )


def list_files(root: Path) -> list[Path]:
    """The Parquet files at or under a path, with part2 before part10. Names that start with . or _ are not data."""
    if not root.is_dir():
        return [root] if root.exists() else []
    found = []
    for path in root.iterdir():
        if not path.name.startswith((".", "_")):
            if path.is_dir():
                found += list_files(path)
            elif _is_parquet(path):
                found.append(path)
    return sorted(found, key=_natural_order)


def _natural_order(path: Path) -> list[int | str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(path)))]


def _is_parquet(path: Path) -> bool:
    if path.suffix.lower() in SUFFIXES:
        return True
    with _reading(path), path.open("rb") as file:
        return file.read(4) == b"PAR1"


def read_footer(path: Path) -> File:
    with _reading(path), pq.ParquetFile(path) as reader:
        footer, schema = reader.metadata, reader.schema_arrow
    rows = tuple(footer.row_group(group).num_rows for group in range(footer.num_row_groups))
    described = (schema.pandas_metadata or {}).get("index_columns", [])
    index: tuple[str, ...] | range = tuple(name for name in described if name in schema.names)
    for part in described:
        if isinstance(part, dict) and len(steps := range(part["start"], part["stop"], part["step"])) == sum(rows):
            index = steps
    return File(path, {column.name: str(column.type) for column in schema}, rows, index, _written(footer))


def _written(footer: Any) -> dict[str, str]:
    notes = footer.metadata or {}
    columns = json.loads(notes[b"pandas"])["columns"] if b"pandas" in notes else []
    kinds = {column.get("field_name") or column["name"]: column["pandas_type"] for column in columns}
    if b"ARROW:schema" in notes:
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(notes[b"ARROW:schema"])))
        kinds |= {column.name: "categorical" for column in schema if pa.types.is_dictionary(column.type)}
    return kinds


def _with_keys(root: Path, files: list[File]) -> list[File]:
    """polars keeps the keys in the files too, and those are then used."""
    texts = [folder_keys(file.path.parent.relative_to(root), file.types) for file in files]
    columns = {}
    for name in dict.fromkeys(name for own in texts for name in own):
        is_text = any(file.written.get(name) == "unicode" for file in files)
        columns[name] = typed_keys([own.get(name) for own in texts], is_text)
    return [replace(file, keys={name: columns[name][i] for name in texts[i]}) for i, file in enumerate(files)]


def check_agreement(files: Sequence[File], names: Sequence[str]) -> None:
    """A file that lacks a column must not pass for one whose values are missing."""
    columns = {file.path: set(file.names) for file in files if any(file.group_rows)}
    for name in names:
        lacking = [path for path, own in columns.items() if name not in own]
        if lacking and len(lacking) < len(columns):
            having = next(path for path, own in columns.items() if name in own)
            raise DataError(
                f"The files disagree: the column {name!r} is in {having}, but not in {listing(lacking)}. "
                "Give all files the same columns, or leave that one out of the formula."
            )
