"""The rows of one basis in compact form, and the row-wise products that make interactions."""

from collections.abc import Sequence
from enum import IntEnum
from functools import reduce
from typing import NamedTuple

import numpy as np

from gamlite.arrays import Array


class Storage(IntEnum):
    """How a basis holds its rows. A product takes the highest storage among its factors."""

    DENSE = 0  # every column: values[column, row]
    SINGLES = 1  # values[run, row] lies in column starts[run, row]
    QUADS = 2  # values[run, row, :] lies in the four columns from starts[run, row]


class Block(NamedTuple):
    """`size` is the number of columns. Dense blocks have no `starts`."""

    values: Array
    starts: Array | None
    size: int

    @property
    def storage(self) -> Storage:
        if self.starts is None:
            return Storage.DENSE
        return Storage.SINGLES if self.values.ndim == 2 else Storage.QUADS

    def entries(self) -> tuple[Array, Array]:
        """The values and their columns, one run for each non-zero of a row."""
        if self.starts is None:
            return self.values, np.arange(self.size, dtype=np.int32)[:, None]
        if self.values.ndim == 2:
            return self.values, self.starts
        shape = (4 * len(self.values), self.starts.shape[1])
        columns = self.starts[:, None, :] + np.arange(4, dtype=np.int32)[:, None]
        return self.values.transpose(0, 2, 1).reshape(shape), columns.reshape(shape)

    def dense(self) -> Array:
        """Every column, with a row for each row."""
        if self.starts is None:
            return self.values.T
        values, columns = self.entries()
        out = np.zeros((values.shape[1], self.size))
        for run, places in zip(values, columns, strict=True):
            out[np.arange(len(out)), places] += run
        return out


def dense_block(values: Array) -> Block:
    return Block(values, None, len(values))


def indicator_block(codes: Array, size: int, values: Array | None = None) -> Block:
    values = np.ones(len(codes)) if values is None else values
    return Block(values[None], codes.astype(np.int32, copy=False)[None], size)


def product_order(storages: Sequence[Storage]) -> list[int]:
    """The factors of a product, from the one whose index runs fastest. Quads must stay side by side."""
    return sorted(range(len(storages)), key=lambda i: storages[i] != Storage.QUADS)


def product(blocks: Sequence[Block]) -> Block:
    """Each row is the Kronecker product of the blocks' rows, in `product_order`."""
    if len(blocks) == 1:
        return blocks[0]
    return reduce(_times, [blocks[i] for i in product_order([block.storage for block in blocks])])


def _times(fast: Block, slow: Block) -> Block:
    factors, columns = slow.entries()
    runs, n = len(factors) * len(fast.values), factors.shape[1]
    lanes = fast.values.shape[2:]
    spread = factors.reshape(len(factors), 1, n, *(1 for _ in lanes))
    values = np.multiply(spread, fast.values, order="C").reshape(runs, n, *lanes)
    if fast.starts is None and slow.starts is None:
        return dense_block(values)
    within = fast.entries()[1] if fast.starts is None else fast.starts
    starts = np.add(columns[:, None, :] * np.int32(fast.size), within, order="C").reshape(runs, n)
    return Block(values, starts, fast.size * slow.size)
