"""Records and their values as JSON, and back. docs/saving.md lists the forms."""

import datetime
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gamlite.arrays import Array
from gamlite.formula.syntax import Call
from gamlite.saving.archive import NUMBER_KINDS, Packer, unpack
from gamlite.saving.row_labels import index_from, index_parts
from gamlite.state import Functions, Saved, State, restored


class Encoder:
    """`records` has each record once, after all those that it holds. `calls` are those of the caller's functions."""

    def __init__(self, has_rows: bool) -> None:
        self.records: list[Any] = []
        self.calls: list[Call] = []
        self.packer = Packer()
        self._has_rows = has_rows
        # Each record is kept beside its place, so that its id is not used again.
        self._places: dict[int, tuple[int, Any]] = {}

    def encode(self, value: Any) -> Any:
        match value:
            case Saved():
                return {"record": self._place(value)}
            case np.bool_() | np.integer() | np.floating():
                return {"scalar": self.encode(float(value) if isinstance(value, np.floating) else value.item())}
            case None | str() | bool() | int():
                return value
            case float():
                return value if math.isfinite(value) else {"float": repr(value)}
            case tuple():
                return list(map(self.encode, value))
            case list():
                return {"list": self.encode(tuple(value))}
            case Mapping() if all(type(key) is str for key in value):
                return {"fields": {key: self.encode(item) for key, item in value.items()}}
            case Mapping():
                return {"dict": self.encode((tuple(value), tuple(value.values())))}
            case np.ndarray() if value.dtype.kind in NUMBER_KINDS:
                return {"array": self.packer.add(value)}
            case np.ndarray() if value.dtype.kind in "OU":
                return {"objects": self.encode((tuple(value.ravel().tolist()), value.shape, value.dtype.kind == "U"))}
            case sparse.sparray():
                rows = value.tocsr()
                return {"sparse": self.encode((rows.data, rows.indices, rows.indptr, rows.shape))}
            case pd.Index():
                return {"index": self.encode(index_parts(value))}
            case datetime.date() if type(value) is datetime.date:
                return {"date": value.isoformat()}
        remedy = " If it labels the rows, fit to data.reset_index(drop=True)." if self._has_rows else ""
        raise ValueError(f"This fit holds a {type(value).__name__}, which cannot be saved.{remedy}")

    def _place(self, record: Saved) -> int:
        if id(record) not in self._places:
            # A subclass would come back as its parent, which computes something else.
            state = record.state() if "kind" in vars(type(record)) else Saved.state(record)
            values = {key: self.encode(value) for key, value in state.items() if value is not None}
            self._places[id(record)] = len(self.records), record
            self.records.append([record.kind, values])
            if isinstance(record, Call) and record.function is not None:
                self.calls.append(record)
        return self._places[id(record)][0]


class Decoder:
    """Builds only the kinds of the format, and checks each record before another can hold it."""

    def __init__(self, records: list[Any], pools: Mapping[str, Array], functions: Functions) -> None:
        self.functions, self._pools = functions, pools
        self._built: list[Any] = []
        for kind, values in records:
            self._built.append(self.build(kind, {key: self.decode(value) for key, value in values.items()}))

    def build(self, kind: str, values: State) -> Any:
        return restored(kind, values, self.functions)

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(self.decode, value))
        if not isinstance(value, dict):
            return value
        ((form, content),) = value.items()
        if form == "fields":
            return {key: self.decode(item) for key, item in content.items()}
        match form, self.decode(content):
            case "record", int(place) if 0 <= place < len(self._built):
                return self._built[place]
            case "scalar", int(number) | float(number):
                return np.array(number)[()]
            case "float", "nan" | "inf" | "-inf":
                return float(content)
            case "list", tuple(items):
                return list(items)
            case "dict", (keys, items):
                return dict(zip(keys, items, strict=True))
            case "array", _:
                return unpack(self._pools, *content)
            case "objects", (items, shape, is_text):
                return np.fromiter(items, object, len(items)).reshape(shape).astype(str if is_text else object)
            case "sparse", (entries, columns, starts, shape):
                matrix = sparse.csr_array((entries, columns, starts), shape)
                # SciPy's products have no bounds checks either.
                matrix.check_format(full_check=True)
                if (np.diff(matrix.indptr) < 0).any():
                    raise ValueError("the rows of a sparse matrix are out of order")
                return matrix
            case "index", parts:
                return index_from(*parts)
            case "date", text:
                return datetime.date.fromisoformat(text)
        raise ValueError(f"{value!r:.60} is no known value")
