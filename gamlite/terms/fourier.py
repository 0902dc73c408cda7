"""`fourier`: sin(2πkx / period) and cos(2πkx / period), for each harmonic k in turn."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from gamlite.arrays import EPSILON
from gamlite.data.table import Table
from gamlite.errors import FormulaError
from gamlite.formula.evaluate import numbers
from gamlite.formula.syntax import Node
from gamlite.formula.variable import number, variable, whole
from gamlite.linalg.blocks import Block, dense_block
from gamlite.state import Record, State, require
from gamlite.terms.base import Basis, Coding, check_width


@dataclass(frozen=True, eq=False)
class Fourier(Basis):
    kind = "basis.fourier"
    is_quick: ClassVar[bool] = False
    period: float
    harmonics: int

    @property
    def size(self) -> int:
        return 2 * self.harmonics

    def block(self, table: Table) -> Block:
        x = numbers(self.inputs[0], table)
        first = np.exp(2j * np.pi / self.period * np.mod(x, self.period))
        rounding = 4 * np.pi * EPSILON * (1 + np.abs(x) / self.period)
        out, wave = np.empty((self.harmonics, 2, table.n)), first
        for harmonic, pair in enumerate(out, 1):
            pair[0], pair[1] = wave.imag, wave.real
            wave = wave * first
            # A wave sampled only at its zeros must be aliased, and not fitted as a column of rounding errors.
            pair *= np.abs(pair) > harmonic * rounding
        return dense_block(out.reshape(self.size, table.n))

    def coding(self, full: bool) -> Coding:
        return None, [f"[{wave}{k}]" for k in range(1, self.harmonics + 1) for wave in ("sin", "cos")]

    def state(self) -> State:
        return {"inputs": self.inputs, "period": self.period, "harmonics": self.harmonics}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        require((period := saved.take("period", float)) > 0, "the period is impossible")
        return cls(saved.many("inputs", Node), period, saved.take("harmonics", int))


def fourier(x: Any, period: Any, harmonics: Any = 1) -> Fourier:
    """For dates, the period is in days."""
    x, period, harmonics = variable("x", x), number("period", period), whole("harmonics", harmonics)
    if period <= 0:
        raise FormulaError(f"period must be positive, not {period:g}.")
    check_width("The basis", 2 * harmonics)
    return Fourier((x.node,), period, harmonics)
