"""What every term is made of.

A basis gives *raw* columns, which are cheap to hold: B-splines, or a dummy for each level. A term is a
product of bases, with a small matrix that turns its raw columns into those of the model matrix.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import prod
from typing import ClassVar, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.formula.grouped import is_grouped
from gamlite.formula.syntax import Node, names_in
from gamlite.linalg.blocks import Block, Storage, product, product_order
from gamlite.linalg.rows import DesignRows
from gamlite.settings import check_memory
from gamlite.state import Record, Saved, State, checked_order, require

# About this many p × p matrices are alive at once during a fit.
SQUARE_MATRICES = 8
_REMEMBERED_ROWS, _REMEMBERED_FLOATS = 2**13, 2**19

Coding = tuple[Array | None, list[str]]


@dataclass(frozen=True, eq=False)
class Basis(Saved, ABC):
    """Frozen functions of the expressions in `inputs`."""

    storage: ClassVar[Storage] = Storage.DENSE
    # Whether evaluating it costs little more than writing its values down.
    is_quick: ClassVar[bool] = True
    # Whether its raw columns add up to 1 in every fitted row.
    sums_to_one: ClassVar[bool] = False
    # Whether it is a fixed factor that is eliminated.
    is_absorbed: ClassVar[bool] = False
    # Whether it is the intercept of a further linear predictor.
    is_constant: ClassVar[bool] = False
    inputs: tuple[Node, ...]

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of raw columns."""

    @abstractmethod
    def block(self, table: Table) -> Block:
        """The raw columns for these rows."""

    @property
    def nonzeros(self) -> int:
        """The values held for each row."""
        return self.size

    @property
    def is_grouping(self) -> bool:
        """Whether it has the levels of a random effect. A row of a level that the fit never met is then all zeros."""
        return False

    def coding(self, full: bool) -> Coding:
        """The matrix from raw columns to the model's (None if they are the same), and each name's suffix.

        `full` asks a factor for all its dummies in place of contrasts.
        """
        return None, numbered(self.size)


def numbered(count: int, first: int = 1) -> list[str]:
    return [f"[{i}]" for i in range(first, first + count)]


@dataclass(frozen=True, eq=False)
class Smooth:
    """Some columns of a term, and their penalties.

    `rotation` has the coefficients of each eigenfunction of the penalties (None for an identity), and
    `penalties` the eigenvalues, a row for each smoothing parameter. `lam` and `df` fix the smoothness;
    with neither it is estimated. A user's lam is ours times `units`. Smooths of one `id` share their lam.
    """

    label: str
    start: int
    rotation: Array | None
    penalties: Array
    units: Array
    lam: Array | None = None
    df: float | None = None
    constraints: Array | None = None
    id: str | None = None

    @property
    def width(self) -> int:
        return self.penalties.shape[1]

    @property
    def is_estimated(self) -> bool:
        return self.lam is None and self.df is None and len(self.penalties) > 0

    def state(self) -> State:
        return {
            "label": self.label,
            "rotation": self.rotation,
            "penalties": self.penalties,
            "units": self.units,
            "lam": self.lam,
            "df": self.df,
            "constraints": self.constraints,
            "id": self.id,
        }

    @classmethod
    def restore(cls, saved: Record, start: int) -> Self:
        penalties, units = saved.array("penalties", None, None), saved.array("units", None)
        count, width = penalties.shape
        lam = saved.array("lam", count, optional=True)
        # A lo() term has no lam to report.
        require(len(units) == count or (lam is not None and not len(units)))
        return cls(
            label=saved.take("label", str),
            start=start,
            rotation=saved.array("rotation", width, width, optional=True),
            penalties=penalties,
            units=units,
            lam=lam,
            id=saved.take("id", str, None),
            df=saved.take("df", float, None),
            constraints=saved.array("constraints", None, width, optional=True),
        )


@dataclass(frozen=True, eq=False)
class BasisDimension:
    """How fine a smooth's basis is: it has `size` functions, and its data could carry `most`.

    If it `grows`, the fit enlarges it as needed. `edges` has, for each of its variables, the edges of
    fine bins in which to look for what the basis missed.
    """

    size: int
    most: float
    edges: tuple[tuple[Node, Array], ...]
    grows: bool = False

    @property
    def can_grow(self) -> bool:
        return self.grows and self.size < self.most

    def state(self) -> State:
        variables, edges = zip(*self.edges, strict=True)
        return {"size": self.size, "most": self.most, "variables": variables, "edges": edges, "grows": self.grows}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        edges = zip(saved.many("variables", Node), saved.many("edges", np.ndarray), strict=True)
        ordered = tuple((node, checked_order(values, 1)) for node, values in edges)
        return cls(saved.take("size", int), saved.take("most", float), ordered, saved.take("grows", bool))


@dataclass(frozen=True, eq=False)
class Term(Saved):
    """`factors` are its parts as the formula wrote them. `names` are its coefficients'.

    `part` says which of several linear predictors it is in.
    """

    kind = "term"
    label: str
    factors: tuple[Node, ...]
    bases: tuple[Basis, ...]
    transform: Array | None
    names: tuple[str, ...]
    smooths: tuple[Smooth, ...] = ()
    dimension: BasisDimension | None = None
    part: int = 0

    @property
    def size(self) -> int:
        return prod([basis.size for basis in self.bases])

    @property
    def nonzeros(self) -> int:
        return prod([basis.nonzeros for basis in self.bases])

    @property
    def storage(self) -> Storage:
        return max([basis.storage for basis in self.bases])

    @property
    def inputs(self) -> tuple[Node, ...]:
        return tuple(node for basis in self.bases for node in basis.inputs)

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns of the data that it reads."""
        return names_in(*self.inputs)

    @property
    def is_random(self) -> bool:
        return bool(self.smooths) and self.smooths[0].rotation is None

    @property
    def is_grouped(self) -> bool:
        """Whether it is one of lme4's terms, whose effects are not listed among the coefficients."""
        return self.is_random and is_grouped(self.factors[0])

    @property
    def is_factor_smooth(self) -> bool:
        return self.is_random and self.nonzeros > 1 and not self.is_grouped

    @property
    def is_absorbed(self) -> bool:
        return self.bases[0].is_absorbed

    @property
    def is_constant(self) -> bool:
        return self.bases[0].is_constant

    def block(self, table: Table) -> Block:
        return product_block(self.bases, table)

    def rows(self, table: Table) -> DesignRows:
        return DesignRows.join([self.block(table)], table.n)

    def matrix(self, table: Table) -> Array:
        """Its columns of the model matrix."""
        if self.transform is None and self.storage == Storage.DENSE:
            return self.block(table).values.T
        transform = np.eye(self.size) if self.transform is None else self.transform
        return self.rows(table).times(transform.T).T

    def state(self) -> State:
        return {
            "label": self.label,
            "factors": self.factors,
            "bases": self.bases,
            "transform": self.transform,
            "names": self.names,
            "smooths": tuple(smooth.state() for smooth in self.smooths),
            "dimension": self.dimension and self.dimension.state(),
            "part": self.part or None,
        }

    @classmethod
    def restore(cls, saved: Record) -> Self:
        bases, names = saved.many("bases", Basis), saved.many("names", str)
        require(bases and all((basis.inputs or basis.is_constant) and basis.size > 0 for basis in bases))
        size = prod(basis.size for basis in bases)
        transform = saved.array("transform", size, len(names), optional=size == len(names))
        smooths: list[Smooth] = []
        for section in saved.sections("smooths"):
            smooths.append(Smooth.restore(section, start=smooths[-1].start + smooths[-1].width if smooths else 0))
        require(not smooths or sum(smooth.width for smooth in smooths) == len(names))
        dimension = BasisDimension.restore(saved.section("dimension")) if "dimension" in saved else None
        label, factors = saved.take("label", str), saved.many("factors", Node)
        return cls(label, factors, bases, transform, names, tuple(smooths), dimension, saved.take("part", int, 0))


def is_remembered(bases: tuple[Basis, ...], rows: int) -> bool:
    if all(basis.storage != Storage.DENSE for basis in bases):
        return rows <= _REMEMBERED_ROWS
    is_slow = not all(basis.is_quick for basis in bases)
    return is_slow and rows * prod(basis.nonzeros for basis in bases) <= _REMEMBERED_FLOATS


def product_block(bases: tuple[Basis, ...], table: Table) -> Block:
    """A small fit meets its rows again and again, so blocks that are compact or slow to make are kept with them."""
    if bases in table.memo:
        return table.memo[bases]
    block = product([basis.block(table) for basis in bases])
    if not table.start and is_remembered(bases, table.n):
        table.memo[bases] = block
    return block


def check_width(label: str, columns: float) -> None:
    check_memory(SQUARE_MATRICES * columns**2, f"{label}, with {int(columns):,} columns,")


def product_transform(bases: tuple[Basis, ...], transforms: list[Array | None]) -> Array | None:
    """The transform of a product of bases. Its columns are in R's order: the first basis runs fastest."""
    if len(bases) == 1:
        return transforms[0]
    order = product_order([basis.storage for basis in bases])
    if all(transform is None for transform in transforms) and order == sorted(order):
        return None
    whole: Array = np.ones((1, 1))
    for basis, transform in zip(bases, transforms, strict=True):
        whole = np.kron(np.eye(basis.size) if transform is None else transform, whole)
    last = len(bases) - 1
    by_basis = whole.reshape(*(basis.size for basis in reversed(bases)), -1)
    return by_basis.transpose(*(last - i for i in reversed(order)), last + 1).reshape(whole.shape)
