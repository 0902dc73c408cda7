"""Smooths made of a kernel of distance: Gaussian processes ("gp"), Duchon splines ("ds") and the sphere's ("sos").

Each is Σ δᵢ K(distance from centre i) plus a polynomial, with the penalty δ'Kδ, and with δ confined to K's leading
eigenvectors. See Kammann and Wand (2003), *Geoadditive models*; Duchon (1977), *Splines minimizing rotation-invariant
semi-norms in Sobolev spaces*; and Wendelberger (1981), *Smoothing noisy data with multidimensional splines*.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import comb
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.errors import DataError, FormulaError
from gamlite.formula.evaluate import numbers
from gamlite.formula.syntax import Node
from gamlite.formula.variable import Variable, constants, whole
from gamlite.linalg.blocks import Block, dense_block
from gamlite.linalg.dense import cholesky
from gamlite.state import Record, State, require
from gamlite.terms.base import Basis
from gamlite.terms.centres import (
    DISTANCES_AT_A_TIME,
    MAX_CENTRES,
    choose_centres,
    leading_eigen,
    monomials,
    null_space,
    powers_below,
)
from gamlite.terms.penalised import Penalised

# mgcv's default k is the number of polynomials and one of these, for one, two, and more variables.
_RADIAL_SIZES = (10, 30, 100)


def _duchon(r: Array, power: float) -> Array:
    return (-1) ** (1 + power // 2) * (r**power if power % 2 else special.xlogy(r**power, r))


def _on_sphere(chord: Array, _: float) -> Array:
    """The Green's function of the squared Laplacian. SciPy's `spence(z)` is the dilogarithm of 1 - z."""
    return (1 - np.pi**2 / 6 + special.spence(chord**2 / 4)) / (4 * np.pi)


# Of a distance and a power. The first five are in the order of mgcv's m.
KERNELS: dict[str, Callable[[Array, float], Array]] = {
    "spherical": lambda r, _: (1 - 1.5 * r + 0.5 * r**3) * (r < 1),
    "power exponential": lambda r, power: np.exp(-(r**power)),
    "Matern 3/2": lambda r, _: np.exp(-r) * (1 + r),
    "Matern 5/2": lambda r, _: np.exp(-r) * (1 + r + r**2 / 3),
    "Matern 7/2": lambda r, _: np.exp(-r) * (1 + r + 0.4 * r**2 + r**3 / 15),
    "Duchon": _duchon,
    "sphere": _on_sphere,
}


@dataclass(frozen=True, eq=False)
class Kernel(Basis):
    """Distances are in units of `reach`. `weights` has each column's δ, and monomials about `origin` follow those."""

    kind = "basis.kernel"
    is_quick: ClassVar[bool] = False
    name: str
    power: float
    reach: float
    origin: Array
    centres: Array
    weights: Array
    powers: Array

    @property
    def size(self) -> int:
        return self.weights.shape[1] + len(self.powers)

    @property
    def is_spline(self) -> bool:
        return self.name in ("Duchon", "sphere")

    def values(self, points: Array) -> Array:
        """The kernel, with a row for each point and a column for each centre."""
        from scipy.spatial.distance import cdist

        ends = (_unit_vectors(*own) if self.name == "sphere" else own.T for own in (points, self.centres))
        return KERNELS[self.name](cdist(*ends) / self.reach, self.power)

    def polynomials(self, points: Array) -> Array:
        return monomials(points - self.origin[:, None], self.powers)

    def block(self, table: Table) -> Block:
        points = np.array([numbers(node, table) for node in self.inputs])
        out, step = np.empty((self.size, table.n)), DISTANCES_AT_A_TIME // len(self.weights)
        radial = self.weights.shape[1]
        for start in range(0, table.n, step):
            out[:radial, start : start + step] = (self.values(points[:, start : start + step]) @ self.weights).T
        out[radial:] = self.polynomials(points)
        return dense_block(out)

    def state(self) -> State:
        names = ("inputs", "name", "power", "reach", "origin", "centres", "weights", "powers")
        return {name: getattr(self, name) for name in names}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        inputs, name = saved.many("inputs", Node), saved.take("name", str)
        origin, centres = saved.array("origin", len(inputs)), saved.array("centres", len(inputs), None)
        require(name in KERNELS and (name != "sphere" or len(inputs) == 2) and 0 < centres.shape[1] <= MAX_CENTRES)
        weights = saved.array("weights", centres.shape[1], None)
        powers = saved.array("powers", None, len(inputs), kinds="i")
        power, reach = saved.take("power", float), saved.take("reach", float)
        return cls(inputs, name, power, reach, origin, centres, weights, powers)


def _unit_vectors(latitude: Array, longitude: Array) -> Array:
    if (farthest := np.abs(latitude).max()) > 90:
        raise DataError(f"bs='sos' takes the latitude and then the longitude, in degrees. No latitude is {farthest:g}.")
    up, around = np.radians([latitude, longitude])
    return np.column_stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)])


def gaussian_process(xs: list[Variable], k: int, m: Any = 3, knots: Any = None) -> Penalised:
    """As in mgcv, `m` is the kernel's number, negative for no linear trend; then its range; then its power."""
    from scipy.spatial.distance import pdist

    if len(given := constants("m", m)) > 3 or abs(given[0]) not in range(1, 6):
        raise FormulaError("m is the kernel's number, from 1 to 5 or its negative; then its range; then its power.")
    number = given[0]
    reach = float(given[1]) if len(given) > 1 else 0.0
    power = float(given[2]) if len(given) > 2 else 1.0
    if not 0 < power <= 2:
        raise FormulaError("the power, which is the third number of m, must be above 0 and at most 2.")
    basis = _centred(xs, k, knots, list(KERNELS)[abs(int(number)) - 1], power, order=2 if number > 0 else 1)
    basis = replace(basis, reach=reach if reach > 0 else float(pdist(basis.centres.T).max()))
    values, vectors = leading_eigen(basis.values(basis.centres).dot, len(basis.weights), k - len(basis.powers))
    return _penalised(basis, vectors, np.diag(values))


def duchon(xs: list[Variable], k: int, m: Any = (2, 0), knots: Any = None) -> Penalised:
    """`m` is the order of the derivatives, then the power of the frequency that weights them."""
    if len(given := constants("m", m)) > 2:
        raise FormulaError("m must be one or two numbers.")
    order = whole("m", given[0], most=6)
    frequency = float(given[1]) if len(given) > 1 else 0.0
    half = len(xs) / 2
    if frequency % 0.5 or abs(frequency) >= half or order + frequency <= half:
        raise FormulaError(
            f"in m=c(m, s), s must be a multiple of 0.5, less than {half:g} in size, and m + s above {half:g}."
        )
    curve = _spline(_centred(xs, k, knots, "Duchon", 2 * (order + frequency - half), order), k)
    # The columns are powers of the data's units, whose sizes may be too far apart to mix.
    basis = curve.basis
    assert isinstance(basis, Kernel)
    columns = np.hstack([basis.values(basis.centres) @ basis.weights, basis.polynomials(basis.centres).T])
    sizes = np.sqrt(np.square(columns).mean(axis=0))
    return replace(curve, transform=np.diag(1 / sizes), root=curve.root / sizes)


def unscaled(curve: Penalised) -> Penalised:
    """A Duchon spline in mgcv's columns, on which the penalties of a tensor product depend."""
    return replace(curve, transform=np.eye(len(curve.transform)), root=curve.root / curve.transform.diagonal())


def sphere(xs: list[Variable], k: int, knots: Any = None) -> Penalised:
    if len(xs) != 2:
        raise FormulaError("a spline on the sphere takes a latitude and a longitude, in degrees.")
    return _spline(_centred(xs, k, knots, "sphere", 0.0, order=1), k)


def process_size(dimension: int, m: Any) -> int:
    return dimension + 1 + _RADIAL_SIZES[min(dimension, 3) - 1]


def duchon_size(dimension: int, m: Any) -> int:
    order = 2 if m is None else whole("m", constants("m", m)[0], most=6)
    return comb(order + dimension - 1, dimension) + _RADIAL_SIZES[min(dimension, 3) - 1]


def _centred(xs: list[Variable], k: int, knots: Any, name: str, power: float, order: int) -> Kernel:
    """A basis with its centres and polynomials, and as yet no weights."""
    if len(xs) > 6:
        raise FormulaError("this smooth takes at most six variables.")
    powers = powers_below(order, len(xs))
    if not len(powers) < k <= MAX_CENTRES:
        raise FormulaError(f"k must be from {len(powers) + 1} to {MAX_CENTRES} for this smooth.")
    centres, origin = choose_centres(xs, k, knots), np.array([x.mean() for x in xs])
    return Kernel(tuple(x.node for x in xs), name, power, 1.0, origin, centres, np.empty((centres.shape[1], 0)), powers)


def _spline(basis: Kernel, k: int) -> Penalised:
    """A spline's kernel is positive only for weights that are orthogonal to its polynomials."""
    values, vectors = leading_eigen(basis.values(basis.centres).dot, len(basis.weights), k)
    conditions = basis.polynomials(basis.centres) @ vectors
    allowed = null_space(conditions / np.linalg.norm(conditions, axis=1, keepdims=True))
    return _penalised(basis, vectors @ allowed, allowed.T * values @ allowed)


def _penalised(basis: Kernel, weights: Array, penalty: Array) -> Penalised:
    try:
        root = cholesky(penalty)
    except np.linalg.LinAlgError:
        raise DataError("the kernel tells too few of these points apart. Lower k, or choose a rougher m.") from None
    basis, free = replace(basis, weights=weights), len(basis.powers)
    null = np.eye(basis.size, free, -len(root))
    return Penalised(basis, np.eye(basis.size), np.pad(root, [(0, 0), (0, free)]), null)
