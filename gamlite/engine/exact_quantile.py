"""An exact regression quantile of many rows, and its covariance.

Only the side of the fit on which a row lies matters. So a sample gives a guess, the rows far from it enter by their
sums alone, and the result is exact if none of those has changed sides (Portnoy and Koenker 1997).

The covariance is the sandwich τ(1 - τ) H⁻¹ X'W²X H⁻¹. H = X'WFX holds each row's density at its quantile, from the
distance between the fits at τ ± h (Hendricks and Koenker 1992). That distance is noisy, with a relative variance of
v = leverage / 2h, so its inverse is too large on average, and vast where the fits happen to meet. A 5% test then
rejects one true null in five. So it is widened by v / 2, and kept above half the sd of the median distance.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.linalg import LinAlgError
from scipy import special

from gamlite.arrays import EPSILON, Array
from gamlite.engine.interior_point import EXACT, Programme, typical_size
from gamlite.engine.objective import Batch, Objective
from gamlite.engine.problem import Estimate, Problem
from gamlite.engine.rank import Identified
from gamlite.errors import DataError
from gamlite.families.check_loss import CheckLoss
from gamlite.linalg.covariance import DenseCovariance
from gamlite.linalg.gram import Gram
from gamlite.linalg.rows import DesignRows
from gamlite.runtime import ordered_map, warn

# A band that reaches so many standard errors of a guess to each side leaves few rows on the wrong one.
_REACH = 2.5
# A guess needs only a μ that is small beside its sampling error.
_ROUGH = 1e-3
# A smaller band or sample saves nothing.
_LEAST_ROWS = 1000
# The golden ratio's multiples are spread more evenly than random numbers, and follow no period in the data.
_GOLDEN = (np.sqrt(5) - 1) / 2


@dataclass(frozen=True, eq=False)
class _Rows:
    """The fitted rows, in memory. `batch_at` gives those at some places."""

    objective: Objective
    identified: Identified
    batch_at: Callable[[Array], Batch]

    def each(self, function: Callable[[Batch], Array]) -> Array:
        return np.concatenate(self.objective.total(self.identified.coordinates, lambda batch: [function(batch)]))

    def _own(self, by_row: Array, batch: Batch) -> Array:
        return by_row[batch.table.start : batch.table.start + batch.table.n]

    def sums(self, by_row: Array) -> Array:
        """X'v."""
        coordinates = self.identified.coordinates
        sums = self.objective.total(coordinates, lambda batch: batch.rows.transpose_times(self._own(by_row, batch)))
        return coordinates.gather(sums)

    def raw_gram(self, by_row: Array) -> Gram:
        return self.objective.total(
            self.identified.coordinates, lambda batch: batch.rows.gram(self._own(by_row, batch))
        )

    def residuals(self, coefficients: Array) -> Array:
        raw = self.identified.coordinates.raw(coefficients)
        return self.each(lambda batch: batch.y - batch.eta(raw))

    @cached_property
    def weights(self) -> Array:
        return np.concatenate([batch.full_weights() for batch in self.objective.passes(lambda batch: batch)])

    @cached_property
    def spreads(self) -> Array:
        """In proportion to each fitted value's standard error."""
        coordinates, gram = self.identified.coordinates, self.identified.initial.model.gram
        matrix = coordinates.raw_covariance(gram, gram.factor(np.zeros(coordinates.size)).covariance)
        return self.each(lambda batch: np.sqrt(batch.rows.quadratic_forms(matrix).clip(1e-300)))

    def programme(self, places: Array, guess: Array, probability: float, repeats: Array | float = 1.0) -> Programme:
        """Of these rows alone."""
        coordinates, batch = self.identified.coordinates, self.batch_at(places)
        assert isinstance(batch.rows, DesignRows)
        rows, weights = coordinates.extend(batch.rows), batch.full_weights() * repeats
        return Programme(
            rows=rows,
            coordinates=coordinates,
            residuals=batch.y - batch._replace(rows=rows).eta(coordinates.raw(guess)),
            weights=weights,
            target=(1 - probability) * coordinates.gather(rows.transpose_times(weights)),
        )

    def from_sample(self, guess: Array, probability: float, size: int) -> Array:
        """Rows of high leverage, such as those of a rare level, are the likelier to be in it."""
        leverages = self.weights * self.spreads**2
        chances = np.minimum(leverages * (size / leverages.sum()), 1)
        places = np.flatnonzero(np.modf(np.arange(len(chances)) * _GOLDEN)[0] < chances)
        change = self.programme(places, guess, probability, 1 / chances[places]).solve(_ROUGH)
        return guess if change is None else guess + change

    def from_band(self, guess: Array, residuals: Array, probability: float, size: float) -> tuple[Array, Array]:
        """The exact coefficients and their residuals, starting with about so many rows."""
        n = len(residuals)
        is_wrong, has_narrowed = np.zeros(n, bool), False
        while (size := max(size, _LEAST_ROWS)) < n / 2:
            distances = np.abs(residuals) / self.spreads
            is_near = (distances <= np.partition(distances, int(size))[int(size)]) | is_wrong
            programme = self.programme(np.flatnonzero(is_near), guess, probability)
            pull = self.sums(self.weights * ~is_near * (probability - (residuals < 0)))
            size *= 2
            if (change := replace(programme, target=programme.target - pull).solve()) is None:
                continue
            moved = self.residuals(guess + change)
            is_wrong = ~is_near & (np.sign(moved) == -np.sign(residuals))
            if not is_wrong.any():
                return guess + change, moved
            if np.count_nonzero(is_wrong) < size / 20:
                # So few leave the new guess far better than the last.
                guess, residuals = guess + change, moved
                if not has_narrowed:
                    size, has_narrowed = size / 8, True
        if (change := self.programme(np.arange(n), guess, probability).solve(EXACT)) is None:
            raise DataError("The quantile was not found, as the values or weights differ too much in size.")
        return guess + change, self.residuals(guess + change)


def solve_exactly(
    problem: Problem, identified: Identified, family: CheckLoss, batch_at: Callable[[Array], Batch]
) -> Estimate:
    objective, coordinates, initial = problem.objective, identified.coordinates, identified.initial
    rows, probability, n = _Rows(objective, identified, batch_at), family.probability, objective.n
    # That of least squares.
    guess = initial.model.at + initial.model.gram.factor(np.zeros(coordinates.size)).solve(initial.model.score)
    # A sample of m rows needs a band of this many over √m. Their sum is least where the band is twice the sample.
    need = 2 * _REACH * n * np.sqrt(probability * (1 - probability) * coordinates.size)
    sample = max((need / 2) ** (2 / 3), _LEAST_ROWS, 2 * coordinates.size / min(probability, 1 - probability))
    if sample < n / 4:
        guess = rows.from_sample(guess, probability, int(sample))
    coefficients, residuals = rows.from_band(guess, rows.residuals(guess), probability, 2 * sample)

    raw_gram = _density_gram(rows, probability, coefficients, residuals)
    if raw_gram is None:
        warn(
            f"The quantiles about {probability:g} coincide for many rows, as when the response has few distinct values "
            "or too few rows lie beyond them. The estimates hold, but they have no standard errors."
        )
    gram = (raw_gram or initial.model.raw_gram).transformed(coordinates.to_raw)
    covariance = gram.factor(np.zeros(coordinates.size)).covariance
    # The first pass had the weights times the variance of the score.
    meat = initial.model.gram
    if (rows.weights != 1).any():
        meat = rows.raw_gram(family.score_variance * rows.weights**2).transformed(coordinates.to_raw)
    penalties = problem.penalties.restricted(coordinates)
    return Estimate(
        coordinates=coordinates,
        coefficients=coefficients,
        covariance=covariance if raw_gram else DenseCovariance(np.nan * covariance.whole()),
        gram=gram,
        penalties=penalties,
        lam=penalties.given,
        raw_gram=coordinates.raw_block(raw_gram or initial.model.raw_gram),
        raw_means=initial.raw_sums / initial.raw_sums[0],
        score=np.zeros(coordinates.size),
        deviance=2 * float(rows.weights @ family.check_loss(residuals)),
        converged=True,
        meat=meat,
    )


def hall_sheather(probability: float, n: int) -> float:
    """The h that is best for 95% intervals (Hall and Sheather 1988), halved until τ ± h are probabilities."""
    z = special.ndtri(probability)
    h = (special.ndtri(0.975) ** 2 * 1.5 * np.exp(-(z**2)) / (2 * np.pi * (2 * z**2 + 1) * n)) ** (1 / 3)
    while h >= min(probability, 1 - probability):
        h /= 2
    return float(h)


def _density_gram(rows: _Rows, probability: float, coefficients: Array, residuals: Array) -> Gram | None:
    """H in the raw columns. Where the two fits meet in too many rows, they move apart as far as they can."""
    n, coordinates, h = len(residuals), rows.identified.coordinates, hall_sheather(probability, len(residuals))
    rounding = np.sqrt(EPSILON) * (typical_size(residuals) or np.inf)
    leverages = rows.spreads**2 * probability * (1 - probability) * (rows.weights @ rows.weights) / rows.weights.sum()
    while h < min(probability, 1 - probability):
        # Some rows' densities are lower than most, and the fits have their own noise.
        size = 4 * h * n + 2 * _REACH * np.sqrt(coordinates.size * h * n)

        def beside(side: float, size: float = size) -> Array:
            return rows.from_band(coefficients, residuals, probability + side, size)[1]

        lower, upper = (ordered_map if n > 10 * _LEAST_ROWS else map)(beside, (-h, h))
        gaps = lower - upper
        noise = leverages / (2 * h)
        gaps = np.maximum(gaps * (1 + noise / 2), np.median(gaps[:: n // _LEAST_ROWS + 1]) * np.sqrt(noise) / 2)
        raw_gram = rows.raw_gram(rows.weights * np.where(gaps > rounding, 2 * h / gaps, 0))
        if _is_regular(raw_gram.transformed(coordinates.to_raw), rows.identified.initial.model.gram):
            return raw_gram
        h *= 2
    return None


def _is_regular(gram: Gram, first: Gram) -> bool:
    """Whether no variance is inflated by many orders of magnitude more than in least squares."""
    try:
        own, usual = (
            each.factor(np.zeros(each.sizes[0])).covariance.diagonal() * each.diagonal() for each in (gram, first)
        )
    except LinAlgError:
        return False
    return bool((own < 1e8 * usual).all())
