"""The file itself: a zip of one JSON document, and for each type of number one flat array."""

import hashlib
import io
import json
import os
import shutil
import uuid
import zipfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from gamlite.arrays import Array

DOCUMENT = "fit.json"
NUMBER_KINDS = "biuf"


class Packer:
    """Lays arrays end to end. Equal ones share a place, and a symmetric one gives only its upper triangle."""

    def __init__(self) -> None:
        self._parts: dict[str, list[Array]] = {}
        self._ends: Counter[str] = Counter()
        self._starts: dict[tuple[str, bytes], int] = {}

    def add(self, array: Array) -> list[Any]:
        """Its type, start, shape and layout."""
        if array.ndim == 2 and len(array) > 2 and np.array_equal(array, array.T):
            layout, flat = "symmetric", array[~np.tri(len(array), k=-1, dtype=bool)]
        elif np.isfortran(array):
            layout, flat = "columns", array.ravel("F")
        else:
            layout, flat = "rows", array.ravel()
        dtype = array.dtype.name
        if (key := (dtype, hashlib.sha256(flat.data).digest())) not in self._starts:
            self._parts.setdefault(dtype, []).append(flat)
            self._starts[key] = self._ends[dtype]
            self._ends[dtype] += len(flat)
        return [dtype, self._starts[key], list(array.shape), layout]

    def pools(self) -> dict[str, Array]:
        return {dtype: np.concatenate(parts) for dtype, parts in self._parts.items()}


def unpack(pools: Mapping[str, Array], dtype: str, start: int, shape: list[int], layout: str) -> Array:
    """The array that `Packer.add` described."""
    count = shape[0] * (shape[0] + 1) // 2 if layout == "symmetric" else int(np.prod(shape, dtype=object))
    if min([start, *shape]) < 0 or start + count > len(pools[dtype]):
        raise ValueError(f"an array lies beyond the end of {dtype}.npy")
    flat = pools[dtype][start : start + count].copy()
    if layout != "symmetric":
        return flat.reshape(shape, order="F" if layout == "columns" else "C")
    array, is_upper = np.empty((shape[0], shape[0]), flat.dtype), ~np.tri(shape[0], k=-1, dtype=bool)
    array[is_upper] = array.T[is_upper] = flat
    return array.reshape(shape)


def write_archive(path: Path, document: dict[str, Any], pools: Mapping[str, Array]) -> None:
    """Written beside its place and then renamed, so that no failure spoils an earlier file."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise FileExistsError(f"{str(path)!r} is a folder, pipe or device. Give the name of a file.")
    draft = target.with_name(f".{uuid.uuid4().hex}.gamlite")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            _fill(file, document, pools)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        if draft.exists():
            draft.unlink()


def _fill(file: BinaryIO, document: dict[str, Any], pools: Mapping[str, Array]) -> None:
    # A ZipInfo has a fixed date, so one fit always gives the same bytes.
    with zipfile.ZipFile(file, "w") as archive:
        text = json.dumps(document, allow_nan=False, separators=(",", ":"))
        archive.writestr(zipfile.ZipInfo(DOCUMENT), text, zipfile.ZIP_DEFLATED)
        for dtype, pool in pools.items():
            buffer = io.BytesIO()
            np.save(buffer, pool, allow_pickle=False)
            # More effort gains little on the digits of measurements.
            archive.writestr(zipfile.ZipInfo(f"{dtype}.npy"), buffer.getvalue(), zipfile.ZIP_DEFLATED, compresslevel=1)


def read_document(archive: zipfile.ZipFile) -> Any:
    return json.loads(archive.read(DOCUMENT))


def read_pools(archive: zipfile.ZipFile) -> dict[str, Array]:
    pools = {}
    for name in archive.namelist():
        if name.endswith(".npy"):
            # Reading a member whole verifies its CRC.
            pool = np.lib.format.read_array(io.BytesIO(archive.read(name)), allow_pickle=False)
            if pool.ndim != 1 or pool.dtype.kind not in NUMBER_KINDS or name != f"{pool.dtype.name}.npy":
                raise ValueError(f"{name} is not a flat array of that type")
            pools[pool.dtype.name] = pool.astype(pool.dtype.name, copy=False)
    return pools
