"""Rank and conditioning: Gram-Schmidt with reorthogonalisation, on the columns that need it.

X'WX squares the condition number, so it cannot tell a nearly aliased column from an aliased one. Such a column
is replaced by its residual on the earlier ones, computed from the rows, and X'WX is formed again. This
repeats until each column is either sound or shown to be aliased, which gives the accuracy of a QR.
Only unpenalised columns matter: a penalty identifies the others.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from gamlite.arrays import EPSILON, Array
from gamlite.engine.coordinates import Coordinates
from gamlite.engine.objective import InitialPass
from gamlite.engine.problem import Problem
from gamlite.linalg.dense import cholesky, row_squares, triangular_inverse

# A column is aliased if this share of its centred length is all that earlier columns leave of it.
_TOLERANCE = 1e-11
# The most by which a sound column may magnify rounding errors in X'WX.
SOUND_INFLATION = 1e7
# Each round resolves several more digits of a chain of columns, so this many is never reached.
_MOST_ROUNDS = 12
# Columns are orthogonalised in panels of this many, so that most of the work is in BLAS.
_PANEL = 64


class Alias(NamedTuple):
    """A column that was left out, and those that determine it, by their places among the user's coefficients."""

    place: int
    causes: Array


class Identified(NamedTuple):
    """Coordinates without aliased or ill-conditioned columns, and the initial pass in them."""

    coordinates: Coordinates
    initial: InitialPass
    aliases: tuple[Alias, ...] = ()

    def resolves_extra_columns(self) -> bool:
        """Whether each is more than the rounding of the raw columns that it is made from."""
        extra = self.coordinates.extra
        lengths = np.sqrt(self.initial.model.raw_gram.diagonal()[: sum(extra.shape)])
        return bool((lengths[: len(extra)] > _TOLERANCE * np.abs(extra) @ lengths[len(extra) :]).all())


class _Orthogonalised(NamedTuple):
    """Column j of `combinations` leaves the residual of column j on the sound columns before it."""

    is_sound: Array
    combinations: Array
    residuals: Array


@dataclass(frozen=True)
class _Columns:
    """The unpenalised columns as they first were: their places, lengths, and lengths after centring."""

    places: Array
    lengths: Array
    centred: Array


def identify(problem: Problem, initial: InitialPass) -> Identified:
    """`initial` is the pass in the problem's own coordinates."""
    objective, first = problem.objective, problem.coordinates
    free = np.flatnonzero(problem.penalties.is_free()[: first.size - problem.penalties.eliminated])
    gram, lengths = _free_gram(first, initial, free)
    if _all_sound(gram, lengths):
        return Identified(first, initial)

    with_constant = initial.model.raw_gram.columns(slice(0, 1))[:, 0]
    total_weight = with_constant[0]
    along_constant = first.gather(with_constant)[free] ** 2 / total_weight if objective.has_intercept else 0.0
    columns = _Columns(free, lengths, np.sqrt(np.maximum(gram.diagonal() - along_constant, 0)))
    # Column j of `mix` gives the present column j in terms of the first ones.
    mix, is_kept = np.eye(len(free)), np.ones(len(free), bool)
    coordinates = first
    for _ in range(_MOST_ROUNDS):
        kept = np.flatnonzero(is_kept)
        floors = np.maximum(_TOLERANCE * columns.centred, 16 * EPSILON * (columns.lengths @ np.abs(mix)))[kept]
        is_sound, combinations, residuals = _orthogonalise(gram, lengths, floors)
        is_aliased = np.where(is_sound, residuals, np.sqrt(np.abs(gram.diagonal()))) <= floors
        is_aliased |= ~is_sound & (residuals == 0)
        is_aliased |= ~is_sound & (is_sound.sum() >= objective.n)
        mix[:, kept[~is_sound]] = mix[:, kept] @ combinations[:, ~is_sound]
        is_kept[kept[is_aliased]] = False
        if is_sound.all():
            break
        coordinates = _remixed(first, columns, mix, is_kept, total_weight)
        initial = objective.initial_pass(coordinates)
        gram, lengths = _free_gram(coordinates, initial, coordinates.kept.searchsorted(free[is_kept]))
    return Identified(coordinates, initial, tuple(_alias(columns, mix, j) for j in np.flatnonzero(~is_kept).tolist()))


def is_sound(problem: Problem, initial: InitialPass) -> bool:
    """Whether no column is aliased or ill conditioned, in the coordinates of this pass."""
    coordinates = initial.model.coordinates
    is_free = problem.penalties.is_free()[coordinates.kept[: coordinates.size - problem.penalties.eliminated]]
    return _all_sound(*_free_gram(coordinates, initial, np.flatnonzero(is_free)))


def _free_gram(coordinates: Coordinates, initial: InitialPass, free: Array) -> tuple[Array, Array]:
    """X'WX of these columns, and the length that each would have without cancellation."""
    raw_lengths = np.sqrt(initial.model.raw_gram.diagonal())
    return initial.model.gram.block(free), (abs(coordinates.to_raw).T @ raw_lengths)[free]


def _all_sound(gram: Array, lengths: Array) -> bool:
    try:
        inverse = triangular_inverse(cholesky(gram))
    except LinAlgError:
        return False
    return bool(row_squares(inverse.T * lengths).max(initial=0) < SOUND_INFLATION)


def _orthogonalise(gram: Array, lengths: Array, floors: Array) -> _Orthogonalised:
    """Cholesky's method in order, stepping over each column that it cannot resolve or that is too short."""
    size = len(gram)
    found = _Orthogonalised(np.zeros(size, bool), np.eye(size), np.zeros(size))
    for start in range(0, size, _PANEL):
        stop = min(start + _PANEL, size)
        sound = np.flatnonzero(found.is_sound)
        basis = found.combinations[:start, sound] / found.residuals[sound]
        vectors = found.combinations[:stop, start:stop]
        vectors[:start] = -basis @ (basis.T @ gram[:start, start:stop])
        products = vectors.T @ gram[:stop, :stop] @ vectors
        for j in range(stop - start):
            pivot = products[j, j]
            if not pivot * SOUND_INFLATION > np.square(vectors[:, j] * lengths[:stop]).sum():
                found.residuals[start + j] = np.nan
            elif pivot > floors[start + j] ** 2:
                found.is_sound[start + j], found.residuals[start + j] = True, np.sqrt(pivot)
                shares = products[j, j + 1 :] / pivot
                vectors[:, j + 1 :] -= vectors[:, j, None] * shares
                products[j + 1 :, j + 1 :] -= products[j + 1 :, j, None] * shares
    return found


def _remixed(first: Coordinates, columns: _Columns, mix: Array, is_kept: Array, total_weight: float) -> Coordinates:
    """Each changed column becomes an extra one, and the aliased ones go."""
    free, is_replaced = columns.places, is_kept & (np.count_nonzero(mix, axis=0) > 1)
    replaced, dropped = free[is_replaced], free[~is_kept]
    extra = first.to_raw.combined_columns(free, mix[:, is_replaced]).T
    to_raw = first.to_raw.below_zeros(len(extra)).edited(replaced, np.eye(sum(extra.shape), len(extra)), dropped)
    to_user = first.to_user.edited(replaced, first.to_user.combined_columns(free, mix[:, is_replaced]), dropped)
    # A new row breaks a relation if it leaves 1e-7 of a typical row's size: far above rounding, and below any data.
    typical = (columns.lengths @ np.abs(mix[:, ~is_kept])) / np.sqrt(total_weight)
    aliases = first.to_raw.combined_columns(free, mix[:, ~is_kept]) / np.where(typical > 0, 1e-7 * typical, 1e-12)
    return Coordinates(extra, to_raw, to_user, np.delete(first.kept, dropped), aliases.T)


def _alias(columns: _Columns, mix: Array, j: int) -> Alias:
    shares = np.abs(mix[:j, j]) * np.maximum(columns.centred[:j], 1e-6 * columns.lengths[:j])
    return Alias(columns.places[j], columns.places[:j][shares > 1e-7 * shares.max(initial=0)])
