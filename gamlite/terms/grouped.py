"""lme4's terms, such as `(x | g)`, and factor smooths: a few random effects for each level of a grouping."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from numpy.linalg import LinAlgError

from gamlite.arrays import Array
from gamlite.data.source import Source
from gamlite.data.table import Table
from gamlite.errors import DataError, listing
from gamlite.formula.syntax import Call, Node, label_of, names_in
from gamlite.formula.variable import Variable
from gamlite.linalg.blocks import Block, Storage, dense_block, indicator_block
from gamlite.linalg.dense import cholesky, complement, triangular_inverse
from gamlite.runtime import total, warn
from gamlite.settings import check_memory
from gamlite.state import Record, State, require
from gamlite.terms.base import Basis, Smooth, Term, numbered
from gamlite.terms.penalised import Penalised, spectrum_of
from gamlite.terms.plain import Factor, Numeric, factor
from gamlite.terms.spec import INTERCEPT, Spec

# An effect with less than this share of its spread left, once the others are taken out, repeats them.
_LEAST_SHARE = 1e-7


@dataclass(frozen=True, eq=False)
class Effects(Basis):
    """What multiplies a level's effects: the columns of `spec`, less their `centres`, times `mixing`.

    These are orthonormal over the fitted rows, so that no result depends on a variable's origin or unit.
    """

    kind = "basis.effects"
    spec: Spec
    centres: Array
    mixing: Array

    @property
    def size(self) -> int:
        return len(self.mixing)

    @property
    def to_user(self) -> Array:
        """From its effects to those of the columns as the formula wrote them."""
        to_user = self.mixing.copy()
        to_user[0] -= self.centres @ self.mixing
        return to_user

    def block(self, table: Table) -> Block:
        return dense_block(self.mixing.T @ (self.spec.matrix(table) - self.centres).T)

    def state(self) -> State:
        return {"spec": self.spec, "centres": self.centres, "mixing": self.mixing}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        spec = saved.take("spec", Spec)
        size = spec.layout.size
        return cls(_inputs(spec), spec, saved.array("centres", size), saved.array("mixing", size, size))


@dataclass(frozen=True, eq=False)
class Cells(Basis):
    """A dummy for each combination of the `factors`' levels that the fit met. `codes` has a column for each."""

    kind = "basis.cells"
    storage: ClassVar[Storage] = Storage.SINGLES
    factors: tuple[Factor, ...]
    codes: Array

    @property
    def size(self) -> int:
        return self.codes.shape[1]

    @property
    def nonzeros(self) -> int:
        return 1

    @property
    def is_grouping(self) -> bool:
        return True

    @cached_property
    def levels(self) -> tuple[str, ...]:
        parts = (
            [str(own.levels[code]) for code in codes.tolist()]
            for own, codes in zip(self.factors, self.codes, strict=True)
        )
        return tuple(map(":".join, zip(*parts, strict=True)))

    @cached_property
    def _keys(self) -> Array:
        return np.ravel_multi_index(tuple(self.codes), [own.size for own in self.factors])

    def block(self, table: Table) -> Block:
        keys, is_known = _cell_keys(self.factors, table)
        places = self._keys.searchsorted(keys).clip(max=self.size - 1)
        is_met = self._keys[places] == keys
        if (is_known & ~is_met).any():
            label = ":".join(map(label_of, self.inputs))
            warn(f"{label!r} has combinations that the fit never met. They get the population mean.")
        return indicator_block(places, self.size, 1.0 * (is_known & is_met))

    def state(self) -> State:
        return {"factors": self.factors, "codes": self.codes}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        factors = saved.many("factors", Factor)
        codes = saved.array("codes", len(factors), None, kinds="i")
        cells = cls(tuple(own.inputs[0] for own in factors), factors, codes)
        require((np.diff(cells._keys) > 0).all(), "levels are out of order")
        return cells


def _cell_keys(factors: tuple[Factor, ...], table: Table) -> tuple[Array, Array]:
    """A number for each row's combination, and whether the fit met each of its levels."""
    values, codes = zip(*(own.block(table).entries() for own in factors), strict=True)
    keys = np.ravel_multi_index(tuple(np.concatenate(codes)), [own.size for own in factors])
    return keys, np.concatenate(values).min(axis=0) > 0


def crossed(xs: list[Variable]) -> Factor | Cells:
    """Each variable is a factor, whatever its type."""
    factors = tuple(factor(x, random=True) for x in xs)
    if len(factors) == 1:
        return factors[0]
    inputs = tuple(x.node for x in xs)
    rows = xs[0].source.narrowed(names_in(*inputs))
    keys = np.unique(np.concatenate(list(rows.map(lambda table: np.unique(_cell_keys(factors, table)[0])))))
    return Cells(inputs, factors, np.array(np.unravel_index(keys, [own.size for own in factors])))


def grouping(xs: list[Variable]) -> Factor | Cells:
    """The levels of a random effect."""
    found = crossed(xs)
    if found.size < 2:
        label = ":".join(x.label for x in xs)
        raise DataError(
            f"{label!r} has only one level in the fitted rows, so its effects have no variance to estimate."
        )
    return found


def grouped_term(label: str, call: Call, effects: Spec, groups: Factor | Cells, source: Source) -> Term:
    """Each level's effects have one covariance matrix, which is estimated whole."""
    width = effects.layout.size
    _check_size(label, width, groups.size)
    bases = (_orthonormal(label, effects, source), groups) if effects.terms else (groups,)
    smooth = Smooth(label, 0, None, np.tile(np.eye(width), groups.size), np.ones(width))
    return Term(label, (call,), bases, None, ("",) * smooth.width, (smooth,))


def _check_size(label: str, width: int, levels: int) -> None:
    """Each level has a square block: in about 20 working arrays, and once more for each penalty."""
    check_memory((20 + width) * width**2 * levels, f"{label}, with {levels:,} levels,")


def _orthonormal(label: str, spec: Spec, source: Source) -> Effects:
    inputs = _inputs(spec)
    rows, n = source.narrowed(names_in(*inputs)), source.summary.n
    centres = np.zeros(spec.layout.size)
    if spec.intercept:
        centres[1:] = total(rows.map(lambda table: spec.matrix(table).sum(axis=0)))[1:] / n
    squares = _cross_products(spec, rows, centres) / n
    spreads = np.sqrt(squares.diagonal())
    try:
        root = cholesky(squares / spreads / spreads[:, None])
        is_distinct = root.diagonal().min() > _LEAST_SHARE and (spreads > 1e-13 * np.abs(centres)).all()
    except LinAlgError:
        is_distinct = False
    if not is_distinct:
        raise DataError(f"{label}: of {listing(spec.names)}, one is constant or follows from the others. Leave it out.")
    return Effects(inputs, spec, centres, triangular_inverse(root) / spreads[:, None])


def _cross_products(spec: Spec, rows: Source, centres: Array) -> Array:
    def products(table: Table) -> Array:
        centred = spec.matrix(table) - centres
        return centred.T @ centred

    return total(rows.map(products))


def factor_smooth(call: Call, curve: Penalised, x: Variable, by: Variable) -> Term:
    """`s(x, g, bs="fs")`. As in mgcv, each function that the curve's penalty leaves free has a variance of its own."""
    groups, label = grouping([by]), call.text
    transform, rotation, (eigenvalues,) = spectrum_of([curve])
    width, free = len(rotation), curve.null.shape[1]
    _check_size(label, width, groups.size)
    one_curve = Term(x.label, (x.node,), (curve.basis,), transform @ rotation, tuple(numbered(width)))
    spec = Spec((one_curve,), intercept=False)
    # The curves are made orthogonal to the free functions, over the rows. Of those, the first is the nearest to the
    # spline of the first knot, as mgcv's is, and the rest are orthogonal to it.
    mixing = np.eye(width)
    squares = _cross_products(spec, x.rows, np.zeros(width))
    projection = np.linalg.solve(squares[:free, :free], squares[:free])
    first = projection @ np.linalg.solve(rotation, np.eye(width)[0])
    mixing[:free, :free] = np.column_stack([first / np.linalg.norm(first), complement(squares[:free, :free] @ first)])
    mixing[:free, free:] = -projection[:, free:]
    penalties = np.tile(np.vstack([eigenvalues, np.eye(free, width)]), groups.size)
    units = np.append(curve.units, np.ones(free))
    names = tuple(f"{label}[{level}]{suffix}" for level in groups.levels for suffix in numbered(width))
    bases = (Effects(curve.basis.inputs, spec, np.zeros(width), mixing), groups)
    return Term(label, (call,), bases, None, names, (Smooth(label, 0, None, penalties, units),))


def _inputs(spec: Spec) -> tuple[Node, ...]:
    return tuple(node for term in spec.terms for node in term.inputs)


def along_axes(term: Term, axes: Array) -> Term:
    """The term whose effects are these orthogonal combinations of its own."""
    effects, groups = term.bases
    assert isinstance(effects, Effects)
    return replace(term, bases=(replace(effects, mixing=effects.mixing @ axes), groups))


def effect_names(term: Term) -> list[str]:
    """Of each level's effects, in any random term."""
    if isinstance(first := term.bases[0], Effects):
        return first.spec.names
    return [":".join(label_of(basis.inputs[0]) for basis in term.bases if isinstance(basis, Numeric)) or INTERCEPT]
