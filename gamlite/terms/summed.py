"""Smooths of lists: a row's term is Σⱼ wⱼ f(xⱼ), over the numbers in its cell.

This is the summation convention of Wood, *Generalized Additive Models* (2nd ed.), 7.11. The smooth f is built in the
usual way, on a table that has a row for each number. Its columns are then summed over each cell.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, wraps
from math import prod
from typing import Any, Self

import numpy as np
from scipy.linalg import null_space

from gamlite.arrays import Array, kernel
from gamlite.data.lists import run_sums
from gamlite.data.source import Source
from gamlite.data.table import Table
from gamlite.errors import DataError, FormulaError
from gamlite.formula.syntax import Constant, Node, label_of, names_in
from gamlite.formula.unnested import Unnested, unnested
from gamlite.formula.variable import Variable, aligned_numbers
from gamlite.linalg.blocks import Block, dense_block, product
from gamlite.runtime import total
from gamlite.state import Record, State, require
from gamlite.terms.base import Basis, Term, numbered
from gamlite.terms.plain import Numeric
from gamlite.terms.smooths import SmoothBuilder

# The values of the bases for a run of numbers then stay in cache until they are summed.
_FLOATS_AT_A_TIME = 2**17
# More than other smooths start with, as residuals cannot show a curve that is too fine for the basis to see at all.
_FIRST_KNOTS = 50
# Sums of weights that differ by this share of their size are equal, but for rounding to single precision.
_EQUAL_SUMS = 1e-6
# A function with this share of the columns' squares is rounding error in their cross-products.
_UNSEEN = 1e-14
# A few rows usually show that the data determine every function, which saves a pass over them all.
_PROBE_ROWS = 64


@dataclass(frozen=True, eq=False)
class Summed(Basis):
    """The product of some `bases`, times any `weight`, summed over each row's lists.

    The bases read each of the `inputs` as a plain column, under its label.
    """

    kind = "basis.summed"
    is_quick = False
    bases: tuple[Basis, ...]
    weight: Node | None = None

    @property
    def size(self) -> int:
        return prod(basis.size for basis in self.bases)

    def block(self, table: Table) -> Block:
        nodes = self.inputs if self.weight is None else (*self.inputs, self.weight)
        if not set(names_in(*nodes)) <= table.columns.keys():
            raise DataError(
                f"The mean response depends on a whole list of {label_of(self.inputs[0])}, and not on one value, so "
                "this smooth has no curve on the response scale. Use scale='link', or predict() for whole lists."
            )
        numbers, edges = unnested(nodes, table)
        rows = np.repeat(np.arange(table.n), np.diff(edges))
        weights = np.ones(numbers.n) if self.weight is None else numbers.columns[label_of(self.weight)]
        sums = np.zeros((table.n, self.size))
        run = max(_FLOATS_AT_A_TIME // prod(basis.nonzeros for basis in self.bases), 1)
        for first in range(0, numbers.n, run):
            part = slice(first, first + run)
            values, starts, _ = product([basis.block(numbers[part]) for basis in self.bases])
            if starts is None:
                values, starts = values.T[None], np.zeros((1, values.shape[1]), np.int32)
            _add_to_rows(sums, rows[part], weights[part], np.ascontiguousarray(np.atleast_3d(values)), starts)
        return dense_block(np.ascontiguousarray(sums.T))

    def state(self) -> State:
        return {"inputs": self.inputs, "bases": self.bases, "weight": self.weight}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        require(bases := saved.many("bases", Basis))
        return cls(saved.many("inputs", Node), bases, saved.take("weight", Node, None))


@kernel
def _add_to_rows(sums: Array, rows: Array, weights: Array, values: Array, starts: Array) -> None:
    """`values[run, i]` lies in the columns from `starts[run, i]` on."""
    for run in range(len(values)):
        for i in range(len(rows)):
            for lane in range(values.shape[2]):
                sums[rows[i], starts[run, i] + lane] += weights[i] * values[run, i, lane]


@dataclass(frozen=True, eq=False)
class SummedBy(Numeric):
    """Takes the place of a `by` in a term, so that curves know which variable to hold at 1. `Summed` applies it."""

    kind = "basis.summed_by"

    def block(self, table: Table) -> Block:
        return dense_block(np.ones((1, table.n)))


def is_summed(term: Term) -> bool:
    return isinstance(term.bases[0], Summed)


@cache
def summing(make: Callable[..., Term]) -> Callable[..., Term]:
    """`s`, `te`, `ti` or `lo`, made to sum over the cell if any of its variables holds lists."""

    @wraps(make)
    def make_term(builder: SmoothBuilder, /, *args: Any, **keywords: Any) -> Term:
        return _term(make, builder, args, keywords)

    return make_term


def _term(make: Callable[..., Term], builder: SmoothBuilder, args: tuple[Any, ...], keywords: dict[str, Any]) -> Term:
    xs, by = [arg for arg in args if isinstance(arg, Variable)], keywords.get("by")
    weight = by if isinstance(by, Variable) and by.is_lists() else None
    if not xs or (weight is None and not any(x.is_lists() for x in xs)):
        return make(builder, *args, **keywords)
    if (
        builder.call.name == "lo"
        or any(x.is_factor() for x in xs)
        or np.isin(keywords.get("bs", ""), ["re", "fs"]).any()
    ):
        raise FormulaError("only s(), te() and ti() of numbers can be summed over lists. total() sums a list itself.")
    if "df" in keywords or len(xs) < len(args):
        raise FormulaError("df is for a plain cubic spline. For a smooth of lists, give k or lam.")
    variables = xs if weight is None else [*xs, weight]
    source = Unnested.of(variables)
    if weight is not None:
        del keywords["by"]
    builder = replace(builder, source=source, centres=_needs_centring(variables, weight, builder.has_intercept))
    if builder.knots is None and not keywords.keys() & {"lam", "sp", "fx"}:
        builder = replace(builder, knots=_FIRST_KNOTS)
    term = make(builder, *map(source.variable, xs), **keywords)
    # A by that has one value in each row multiplies the whole sum.
    count = len(term.bases) if keywords.get("by") is None else len(term.bases) - 1
    summed = Summed(tuple(x.node for x in xs), term.bases[:count], None if weight is None else weight.node)
    outer = term.bases[count:] if weight is None else (SummedBy((weight.node,)),)
    # A row has many places, so its residual belongs to none. All share one bin, and the basis grows by its edf.
    grows = term.dimension is not None and term.dimension.grows
    one_bin = ((Constant(0.0, "0"), np.zeros(1)),)
    dimension = replace(term.dimension, edges=one_bin) if term.dimension and grows else None
    return _identified(replace(term, bases=(summed, *outer), dimension=dimension), xs[0].source)


def _identified(term: Term, source: Source) -> Term:
    """Without the unpenalised functions that sum to zero in every row.

    In a distributed lag `te(x, lag)`, where all rows have the same lags, the line in `lag` is one.
    """
    smooth, transform = term.smooths[0], term.transform
    if smooth.rotation is None or transform is None or smooth.constraints is not None:
        return term
    free, penalised = np.split(smooth.rotation, [np.count_nonzero(~smooth.penalties.any(axis=0))], axis=1)

    def gram(table: Table) -> Array:
        """The levels of a by factor are pooled."""
        columns = term.matrix(table).reshape(-1, smooth.width)
        return columns.T @ columns

    def unseen(gram: Array) -> Array:
        values, vectors = np.linalg.eigh(free.T @ gram @ free)
        return vectors[:, values <= _UNSEEN * gram.trace()]

    if not unseen(gram(source.sample(_PROBE_ROWS))).size:
        return term
    lost = unseen(total(source.map(gram, _PROBE_ROWS * 16)))
    if not 0 < lost.shape[1] < smooth.width:
        return term
    inside = null_space((free @ lost).T)
    rotation = inside.T @ np.hstack([free @ null_space(lost.T), penalised])
    width, penalties = len(rotation), smooth.penalties[:, lost.shape[1] :]
    smooths = tuple(
        replace(own, start=i * width, rotation=rotation, penalties=penalties) for i, own in enumerate(term.smooths)
    )
    names = tuple(own.label + suffix for own in smooths for suffix in numbered(width))
    return replace(term, transform=transform @ np.kron(np.eye(len(smooths)), inside), names=names, smooths=smooths)


def _needs_centring(variables: list[Variable], weight: Variable | None, has_intercept: bool) -> bool:
    """Whether the data leave the level of f open: a constant f adds the same to each row, as an intercept would."""
    nodes = [x.node for x in variables]

    def extremes(table: Table) -> list[tuple[float, float, float]]:
        values, lists = aligned_numbers(nodes, table)
        assert lists is not None
        weights = np.ones(len(values[0])) if weight is None else values[-1]
        sums, sizes = run_sums(weights, lists.edges()), run_sums(np.abs(weights), lists.edges())
        return [(sums.min(), sums.max(), sizes.max())]

    found = np.array(total(variables[0].source.narrowed(names_in(*nodes)).map(extremes)))
    least, most, noise = found[:, 0].min(), found[:, 1].max(), _EQUAL_SUMS * found[:, 2].max()
    return bool(most - least <= noise and (has_intercept or abs(most) <= noise))
