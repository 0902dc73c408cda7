"""`wavelet`: the periodic wavelets ψ(2ʲu - k), for j < level and k < 2ʲ, with the range of x mapped to 0 < u < 1.

They are tabulated by PyWavelets' inverse transform, and interpolated (Wand and Ormerod 2011, "Penalized wavelets").
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import Snapshot
from gamlite.data.table import Table
from gamlite.errors import DataError, suggestion
from gamlite.formula.evaluate import numbers
from gamlite.formula.syntax import Node, label_of
from gamlite.formula.variable import variable, whole
from gamlite.linalg.blocks import Block, dense_block
from gamlite.runtime import warn
from gamlite.state import Record, State
from gamlite.terms.base import Basis, Coding, check_width

_MOST_DEFAULT_LEVEL = 7
_LEAST_TABLE_LEVEL = 12


def named_wavelet(name: Any) -> Any:
    import pywt

    known = pywt.wavelist(kind="discrete")
    if not (isinstance(name, str) and name in known):
        raise ValueError(
            f"{name!r} is not a discrete wavelet.{suggestion(name, known)} "
            "Use a name from pywt.wavelist(kind='discrete'), such as 'haar', 'db4' or 'sym8'."
        )
    return pywt.Wavelet(name)


@dataclass(frozen=True, eq=False)
class Wavelets(Basis):
    """`tables` has the first wavelet of each level, at the middles of equal cells that reach `margin` beyond
    the fitted range. Haar's wavelets are `stepped`, and so not interpolated."""

    kind = "basis.wavelets"
    is_quick: ClassVar[bool] = False
    low: float
    high: float
    margin: float
    tables: Array
    stepped: bool

    @property
    def size(self) -> int:
        return 2 ** len(self.tables) - 1

    def block(self, table: Table) -> Block:
        x, cells = numbers(self.inputs[0], table), self.tables.shape[1]
        if ((x < self.low) | (x > self.high)).any():
            warn(f"Some values of {label_of(self.inputs[0])} lie beyond the fitted range, where wavelets stay flat.")
        shares = (x.clip(self.low, self.high) - self.low + self.margin) / (self.high - self.low + 2 * self.margin)
        places = shares * cells - 0.5
        below = np.floor(places + 0.5 * self.stepped).astype(np.intp)
        out = np.empty((self.size, table.n))
        for level, values in enumerate(self.tables):
            positions = (below - np.arange(0, cells, cells >> level)[:, None]) & (cells - 1)
            rows = values.take(positions, out=out[2**level - 1 : 2 ** (level + 1) - 1])
            if not self.stepped:
                rows += (places - below) * np.diff(values, append=values[0]).take(positions)
        return dense_block(out)

    def coding(self, full: bool) -> Coding:
        return None, [f"[{level + 1}.{k + 1}]" for level in range(len(self.tables)) for k in range(2**level)]

    def state(self) -> State:
        return {
            "inputs": self.inputs,
            "low": self.low,
            "high": self.high,
            "margin": self.margin,
            "tables": self.tables,
            "stepped": self.stepped,
        }

    @classmethod
    def restore(cls, saved: Record) -> Self:
        low, high, margin = (saved.take(key, float) for key in ("low", "high", "margin"))
        return cls(
            saved.many("inputs", Node),
            low,
            high,
            margin,
            saved.array("tables", None, None),
            saved.take("stepped", bool),
        )


def wavelet(x: Any, name: Any = "sym8", level: Any = None) -> Wavelets:
    """2^level - 1 columns, from the coarsest to the finest, each of mean square 1."""
    import pywt

    x, filters = variable("x", x), named_wavelet(name)
    if not isinstance(x.source, Snapshot):
        raise DataError("wavelets need all their rows in memory. For larger data, use gam() with s(x).")
    values = x.distinct()
    if (count := len(values)) < 2:
        raise DataError(f"{x.label!r} is constant, so it cannot carry wavelets.")
    depth = count.bit_length() - 1
    level = int(np.clip(depth - 1, 1, _MOST_DEFAULT_LEVEL)) if level is None else whole("level", level, most=20)
    check_width("The basis", 2**level)
    step = (values[-1] - values[0]) / (count - 1)
    # On 2ᵏ even steps the columns can be those of the discrete transform, which are exactly orthogonal.
    if not (count == 2**depth and level <= depth <= 16 and np.allclose(np.diff(values), step, rtol=1e-3, atol=0)):
        depth = max(level + 4, _LEAST_TABLE_LEVEL)
    tables = np.empty((level, 2**depth))
    for j in range(level):
        coefficients = [np.zeros(2**j), np.eye(1, 2**j)[0], *[None] * (depth - j - 1)]
        tables[j] = pywt.waverec(coefficients, filters, mode="periodization")
    tables /= np.sqrt(np.square(tables).mean(axis=1, keepdims=True))
    return Wavelets((x.node,), float(values[0]), float(values[-1]), float(step / 2), tables, filters.dec_len == 2)
