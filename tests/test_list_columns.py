"""Columns with a list in each cell: reading them from every container, and selecting their rows."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gamlite as gl
from gamlite.data.containers import as_frame
from gamlite.data.frames import read_rows
from gamlite.data.outside import open_store
from gamlite.data.streamed import stream
from gamlite.data.table import joined

FLAT = [[1.0, 2.0], [], None, [3.0], [4.0, None], [5.0, 6.0, 7.0]]
NESTED = [[[1.0], []], [], None, [[2.0, 3.0], [4.0]], [[5.0], None], [[], [6.0]]]
cells = st.lists(st.lists(st.lists(st.integers(-9, 9), max_size=3), max_size=3), max_size=6)


def plain(cells):
    return [plain(cell) if np.ndim(cell) else cell for cell in cells]


def read(data, **more):
    return read_rows(as_frame(data), ["r"], **more)


@pytest.mark.parametrize("cells", [FLAT, NESTED])
@pytest.mark.parametrize(
    "container",
    [dict, pd.DataFrame, pl.DataFrame, pa.table, lambda d: pa.table(d).to_pandas(types_mapper=pd.ArrowDtype)],
)
def test_every_container_gives_the_complete_rows(container, cells):
    rows = read(container({"r": cells}))
    assert plain(rows.table.columns["r"].objects()) == [cells[i] for i in (0, 1, 3, 5)]
    assert rows.missing == {"r": 2}


@pytest.mark.parametrize("cells", [FLAT, NESTED])
def test_parquet_and_dask(cells, tmp_path):
    pq.write_table(pa.table({"r": cells}), path := tmp_path / "r.parquet", row_group_size=4)
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_pandas(pd.DataFrame({"r": cells}), npartitions=2)
    for data in (path, frame):
        source = stream(open_store(data), ["r"], None)
        assert plain(source.sample(9).columns["r"].objects()) == [cells[i] for i in (0, 1, 3, 5)]


def test_an_error_names_the_row_of_a_parquet_file(tmp_path):
    cells = [[i, i + 0.5] for i in range(100)]
    table = pa.table({"y": np.arange(100.0), "r": cells, "w": [*cells[:97], [1], *cells[98:]]})
    pq.write_table(table, path := tmp_path / "r.parquet", row_group_size=25)
    with pytest.raises(gl.DataError, match=r"In row 97 of .*r\.parquet"):
        gl.gam("y ~ s(r, by=w)", path)


def test_matrices_are_lists_of_one_length():
    matrix = np.arange(6).reshape(3, 2)
    for given_as in (matrix, np.asfortranarray(matrix), pd.DataFrame(matrix), pl.Series(matrix)):
        assert (read({"r": given_as}).table.columns["r"].matrix(2, "r") == matrix).all()
    assert read({"r": np.ma.masked_equal(matrix, 2)}).kept.tolist() == [0, 2]


@given(cells, st.data())
def test_selecting_joining_and_summing_rows(cells, data):
    cells = [*cells, [[1]]]
    table = read({"r": cells}).table
    picks = data.draw(st.lists(st.integers(0, len(cells) - 1), max_size=8))
    part = data.draw(st.slices(len(cells)))
    both = joined([table[np.array(picks, int)], table[part]]).columns["r"]
    expected = [cells[i] for i in picks] + cells[part]
    assert plain(both.objects()) == expected
    assert both.total().total().tolist() == [sum(map(sum, cell)) for cell in expected]
    assert len(set(both.hashes())) == len(set(map(str, expected)))


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ([[1], 2.5], "row b has 2.5 where a list"),
        ([[1], [2, "x"]], "row b has 'x' where a number"),
        ([[1], [[2]]], r"row b has \[2\] where a number"),
        ([[[1]], [2]], "row b has 2 where a list"),
        ([[], [1, np.inf]], "row b has inf where a finite"),
        (["[1. 2. 3.]", "[4.0, 5.0]"], "lists as text"),
    ],
)
def test_errors_name_the_row(cells, words):
    with pytest.raises(gl.DataError, match=f"'r'.*{words}"):
        read(pd.DataFrame({"r": cells}, index=["a", "b"]))


def test_mismatched_lengths_name_the_row_after_others_are_dropped():
    frame = pd.DataFrame({"r": [None, [[1]], [[1], [2]]], "q": [[], [[1]], [[1], [2, 3]]]}, index=list("abc"))
    r, q = read_rows(frame, ["r", "q"]).table.columns.values()
    with pytest.raises(gl.DataError, match="In row c, r has a list of 1 and q one of 2"):
        r.check_matches(q, "r", "q")


def test_new_rows_take_the_depth_of_the_fit():
    types = read({"r": NESTED}).types
    assert plain(read({"r": [1.5, 2]}, expected=types).table.columns["r"].objects()) == [[[1.5]], [[2]]]
    assert read({"r": [[], []]}, expected=types).table.columns["r"].depth == 2
    with pytest.raises(gl.DataError, match="lists of numbers, where lists of lists of numbers"):
        read({"r": [[1.0]]}, expected=types)
