"""Whatever holds the user's columns, as a pandas frame. polars and Arrow tables come through narwhals."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_list_like

from gamlite.data.layout import no_such_column
from gamlite.errors import DataError


def as_frame(data: Any, names: Collection[str] | None = None) -> pd.DataFrame:
    """The data as a pandas frame. Given `names`, other columns are not converted, and may be left out."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series):
        return _of_series(data, names)
    if _is_records(data):
        return pd.DataFrame(data)
    present = column_names(data)
    if lacking := set(names or ()).difference(present):
        raise DataError(no_such_column(min(lacking), present))
    # With no column to read, the first still gives the number of rows.
    wanted = set(present if names is None else names or present[:1])
    if isinstance(data, Mapping):
        return _of_columns({name: values for name, values in data.items() if str(name) in wanted})
    table = _table(data)
    return pd.DataFrame({name: _converted(table.get_column(name)) for name in present if name in wanted}, copy=False)


def column_names(data: Any) -> tuple[str, ...]:
    if isinstance(data, pd.Series) or _is_records(data):
        data = as_frame(data)
    if isinstance(data, pd.DataFrame):
        return tuple(map(str, np.asarray(data.columns, object)))
    if isinstance(data, Mapping):
        return tuple(map(str, data))
    # Arrow keeps a pandas index as a column of this name.
    return tuple(name for name in _table(data).columns if not name.startswith("__index_level_"))


def _is_records(data: Any) -> bool:
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    return isinstance(data, Sequence) and len(data) > 0 and isinstance(data[0], Mapping)


def _of_series(series: pd.Series, names: Collection[str] | None) -> pd.DataFrame:
    """`frame["x"]` is a column, and `frame.iloc[0]` a row. Both may have a name, and text for their labels."""
    is_column = names is not None and set(names) == {str(series.name)} and series.name not in series.index
    return series.to_frame() if is_column or infer_dtype(series.index) != "string" else series.to_frame().T


def _of_columns(columns: dict[Any, Any]) -> pd.DataFrame:
    """A single value stands for every row, or for one row if all are single."""
    for name, values in columns.items():
        if isinstance(values, np.ndarray | pd.DataFrame) and values.ndim > 1:
            columns[name] = _row_by_row(values)
        elif not isinstance(values, pd.Series):
            wrapped = nw.from_native(values, allow_series=True, pass_through=True)
            columns[name] = _converted(wrapped).array if isinstance(wrapped, nw.Series) else values
    try:
        return pd.DataFrame(columns if any(map(is_list_like, columns.values())) else [columns])
    except (ValueError, TypeError) as error:
        raise DataError(
            f"The columns of the data do not form a table: {error}. Give each one value for every row."
        ) from error


def _row_by_row(matrix: Any) -> Any:
    """A matrix as a column of lists. A frame keeps its index."""
    rows = np.fromiter(matrix if np.ma.isMA(matrix) else np.asarray(matrix), object, len(matrix))
    return pd.Series(rows, matrix.index) if isinstance(matrix, pd.DataFrame) else rows


def _table(data: Any) -> "nw.DataFrame[Any]":
    table = nw.from_native(data, pass_through=True)
    if isinstance(table, nw.DataFrame):
        return table
    if isinstance(table, nw.LazyFrame):
        remedy = "Load its rows first, as with .collect()."
    elif isinstance(data, str | os.PathLike):
        remedy = "Read the file first, as with pd.read_csv."
    else:
        remedy = "Name its columns, as in {'x': values}."
    raise DataError(
        f"The data must be a pandas, polars or Arrow table, or a dict of columns, not {type(data).__name__}. {remedy}"
    )


def _converted(column: "nw.Series[Any]") -> pd.Series:
    if column.implementation.is_pyarrow():
        # narwhals goes through NumPy, which loses a dictionary's nulls and order, and time zones.
        return column.to_native().to_pandas(date_as_object=False)
    series = column.to_pandas()
    if column.implementation.is_polars() and column.dtype == nw.Categorical:
        # These come in order of appearance, which would let the order of the rows choose the baseline.
        return series.cat.reorder_categories(sorted(series.cat.categories))
    return series
