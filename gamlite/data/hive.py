"""Columns that are held in the names of folders, as in `year=2020/`. Arrow would infer only integers and text."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

_MISSING = "__HIVE_DEFAULT_PARTITION__"
_TIMES = [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")]
_TYPES = (pa.int64(), pa.float64(), pa.bool_(), pa.date32(), *_TIMES)


def folder_keys(folder: Path, stored: Collection[str]) -> dict[str, str | None]:
    """The text of each key that is not among the `stored` columns."""
    pairs = [map(unquote, part.split("=", 1)) for part in folder.parts if "=" in part]
    return {name: None if text == _MISSING else text for name, text in pairs if name not in stored}


def typed_keys(texts: list[str | None], is_text: bool) -> list[Any]:
    """One key's values, as the first type that holds them all."""
    for type_ in () if is_text else _TYPES:
        with suppress(pa.ArrowInvalid):
            return pa.array(texts, pa.string()).cast(type_).to_pylist()
    return texts
