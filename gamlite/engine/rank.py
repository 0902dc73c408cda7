"""Rank and conditioning: Gram-Schmidt with reorthogonalisation, on the columns that need it.

X'WX squares the condition number, so it cannot tell a nearly aliased column from an aliased one. Such a column
is replaced by its residual on the earlier ones, computed from the rows, and X'WX is formed again. This
repeats until each column is either sound or shown to be nothing, which gives the accuracy of a QR.
Only unpenalised columns matter: a penalty identifies the others.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.linalg import LinAlgError
from scipy import sparse

from gamlite.arrays import EPSILON, Array
from gamlite.design.bordered import Matrix, dense
from gamlite.engine.coordinates import Coordinates
from gamlite.engine.problem import Problem, Survey
from gamlite.errors import DataError, counted, listing
from gamlite.linalg import cholesky, row_squares, triangular_inverse
from gamlite.runtime import warn
from gamlite.terms.spec import INTERCEPT, Spec

# A column is aliased if this share of its centred length is all that earlier columns leave of it.
TOLERANCE = 1e-11
# The most by which a sound column may magnify rounding errors in X'WX.
MOST_GROWTH = 1e7
_MOST_ROUNDS = 12
_PANEL = 64
# A sum of squares below this has lost digits to underflow, or soon will.
_LEAST_SQUARE = 1e-280
_SMOOTH_PART = "the unpenalised part of "


class Sifted(NamedTuple):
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


def identify(problem: Problem, first: Coordinates, is_free: Array) -> tuple[Coordinates, Survey]:
    """Coordinates without aliased or ill-conditioned columns, and the survey in them."""
    survey = problem.survey(first)
    _check_magnitudes(problem, survey)
    free = np.flatnonzero(is_free)
    gram, lengths = _free_gram(first, survey, free)
    if _all_sound(gram, lengths):
        return first, survey

    raw_gram = survey.quadratic.raw_gram.head
    along_constant = (raw_gram[0] @ first.to_raw)[free] ** 2 / raw_gram[0, 0] * problem.spec.intercept
    columns = _Columns(free, lengths, np.sqrt(np.maximum(gram.diagonal() - along_constant, 0)))
    # Column j of `mix` gives the present column j in terms of the first ones.
    mix, alive = np.eye(len(free)), np.ones(len(free), bool)
    coordinates = first
    for _ in range(_MOST_ROUNDS):
        living = np.flatnonzero(alive)
        floors = np.maximum(TOLERANCE * columns.centred, 16 * EPSILON * (columns.lengths @ np.abs(mix)))[living]
        is_sound, combinations, residuals = _sift(gram, lengths, floors)
        is_nothing = np.where(is_sound, residuals, np.sqrt(np.abs(gram.diagonal()))) <= floors
        is_nothing |= ~is_sound & (residuals == 0)
        is_nothing |= ~is_sound & (is_sound.sum() >= problem.response.n)
        mix[:, living[~is_sound]] = mix[:, living] @ combinations[:, ~is_sound]
        alive[living[is_nothing]] = False
        if is_sound.all():
            break
        coordinates = _remixed(first, columns, mix, alive, raw_gram[0, 0])
        survey = problem.survey(coordinates)
        gram, lengths = _free_gram(coordinates, survey, coordinates.kept.searchsorted(free[alive]))
    _report(problem, columns, mix, alive)
    return coordinates, survey


def _free_gram(coordinates: Coordinates, survey: Survey, free: Array) -> tuple[Array, Array]:
    """X'WX of these columns, and the length that each would have without cancellation."""
    raw_lengths = np.sqrt(survey.quadratic.raw_gram.head.diagonal())
    return survey.quadratic.gram.head.take(free, 0).take(free, 1), (raw_lengths @ abs(coordinates.to_raw))[free]


def _all_sound(gram: Array, lengths: Array) -> bool:
    try:
        inverse = triangular_inverse(cholesky(gram))
    except LinAlgError:
        return False
    return bool(row_squares(inverse.T * lengths).max(initial=0) < MOST_GROWTH)


def _sift(gram: Array, lengths: Array, floors: Array) -> Sifted:
    """Cholesky's method in order, stepping over each column that it cannot resolve or that is too short."""
    size = len(gram)
    found = Sifted(np.zeros(size, bool), np.eye(size), np.zeros(size))
    for start in range(0, size, _PANEL):
        stop = min(start + _PANEL, size)
        sound = np.flatnonzero(found.is_sound)
        basis = found.combinations[:start, sound] / found.residuals[sound]
        vectors = found.combinations[:stop, start:stop]
        vectors[:start] = -basis @ (basis.T @ gram[:start, start:stop])
        products = vectors.T @ gram[:stop, :stop] @ vectors
        for j in range(stop - start):
            pivot = products[j, j]
            if not pivot * MOST_GROWTH > np.square(vectors[:, j] * lengths[:stop]).sum():
                found.residuals[start + j] = np.nan
            elif pivot > floors[start + j] ** 2:
                found.is_sound[start + j], found.residuals[start + j] = True, np.sqrt(pivot)
                shares = products[j, j + 1 :] / pivot
                vectors[:, j + 1 :] -= vectors[:, j, None] * shares
                products[j + 1 :, j + 1 :] -= products[j + 1 :, j, None] * shares
    return found


def _remixed(first: Coordinates, columns: _Columns, mix: Array, alive: Array, total_weight: float) -> Coordinates:
    free, size = columns.places, first.to_raw.shape[1]
    is_changed = np.count_nonzero(mix, axis=0) > 1
    keep = np.ones(first.size, bool)
    keep[free[~alive]] = False
    replaced = free[alive & is_changed]

    def mixed(matrix: Matrix, chosen: Array) -> Array:
        return matrix[:, free] @ mix[:, chosen]

    def edited(matrix: Matrix, replacements: Array) -> Matrix:
        """The matrix with the replaced columns changed, and the aliased ones gone."""
        source = np.arange(size)
        source[replaced] = size + np.arange(len(replaced))
        if isinstance(matrix, np.ndarray):
            return np.concatenate([matrix, replacements], axis=1)[:, source[keep[:size]]]
        return sparse.hstack([matrix, sparse.csr_array(replacements)], format="csr")[:, source[keep[:size]]]

    extra = mixed(first.to_raw, alive & is_changed).T
    padding = (len(extra), size)
    if isinstance(first.to_raw, np.ndarray):
        padded = np.concatenate([np.zeros(padding), first.to_raw])
    else:
        padded = sparse.vstack([sparse.csr_array(padding), first.to_raw], format="csr")
    to_raw = edited(padded, np.eye(padded.shape[0], len(extra)))
    to_user = edited(first.to_user, mixed(first.to_user, alive & is_changed))
    typical = (columns.lengths @ np.abs(mix[:, ~alive])) / np.sqrt(total_weight)
    aliases = dense(mixed(first.to_raw, ~alive)) / np.where(typical > 0, 1e-7 * typical, 1e-12)
    return Coordinates(extra, to_raw, to_user, np.flatnonzero(keep), aliases.T)


def _check_magnitudes(problem: Problem, survey: Survey) -> None:
    squares = survey.quadratic.raw_gram.head.diagonal()
    if squares.min() < _LEAST_SQUARE:
        for term, raw in problem.spec.layout.raw.items():
            if term is not problem.spec.tail_term and squares[raw].max() < _LEAST_SQUARE and survey.raw_sums[raw].any():
                label = term.label if squares[0] > 1e-100 else f"{problem.response.label} or the weights"
                raise DataError(f"The values of {label} are too small to square in floating point. Use other units.")
    if np.isfinite(squares.sum()) and np.isfinite(survey.quadratic.deviance):
        return
    culprits = [t.label for t, raw in problem.spec.layout.raw.items() if not np.isfinite(squares[raw].sum())]
    label = culprits[0] if culprits and np.isfinite(squares[0]) else f"{problem.response.label} or the weights"
    raise DataError(f"The values of {label} are too large to square in floating point. Use other units.")


def _report(problem: Problem, columns: _Columns, mix: Array, alive: Array) -> None:
    if alive.all():
        return
    names = _free_names(problem.spec, columns.places)
    n, reasons = problem.response.n, []
    for j in np.flatnonzero(~alive):
        shares = np.abs(mix[:j, j]) * np.maximum(columns.centred[:j], 1e-6 * columns.lengths[:j])
        causes = [names[i] for i in np.flatnonzero(shares > 1e-7 * shares.max(initial=0))]
        if names[j].startswith(_SMOOTH_PART) and causes not in ([], [INTERCEPT]) and len(alive) <= n:
            # Smooths that overlap, as in s(x) + te(x, z), are an ordinary model.
            continue
        if not causes:
            reasons.append(f"{names[j]} (zero in every row)")
        else:
            reasons.append(
                f"{names[j]} ({'constant' if causes == [INTERCEPT] else 'determined by ' + listing(causes)})"
            )
    if not reasons:
        return
    cause = f" The fit has only {counted(n, 'row')}: consider ridge or lasso." if len(alive) > n else ""
    warn(f"Aliased columns were left out: {listing(reasons, 20)}.{cause}")


def _free_names(spec: Spec, places: Array) -> list[str]:
    names = spec.names
    for _, smooth, own in spec.smooths():
        names[own] = [_SMOOTH_PART + smooth.label] * smooth.width
    return [names[place] for place in places]
