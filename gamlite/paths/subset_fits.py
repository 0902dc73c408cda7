"""Unpenalised fits to a changing subset of units, each of which is a run of columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gamlite.arrays import Array
from gamlite.engine.newton import Ending, Newton
from gamlite.paths.likelihood import CanonicalLoss
from gamlite.paths.rows import Sample, compressed
from gamlite.paths.triangle import Triangle

# A decrement of this share of the deviance is rounding.
_TOLERANCE = 1e-13


class Subset(NamedTuple):
    """`coefficients` are for the intercept and every column. `pivots` are the columns that are not aliased."""

    units: tuple[int, ...]
    deviance: float
    coefficients: Array
    pivots: Array


class Fitter(ABC):
    """Unit u has the columns from `edges[u]` to `edges[u + 1]`. Deviances are per unit of weight."""

    def __init__(self, x: Array, y: Array, edges: Array) -> None:
        self.edges, self.triangle, self.converged = edges, Triangle(x, y), True

    def columns(self, units: tuple[int, ...]) -> Array:
        edges = self.edges
        return np.array([column for unit in units for column in range(edges[unit], edges[unit + 1])], np.intp)

    @abstractmethod
    def fit(self, units: tuple[int, ...]) -> Subset: ...

    @abstractmethod
    def best_change(self, subset: Subset, candidates: Array, adding: bool) -> Subset:
        """The best subset with one of the candidates more, or one fewer."""

    def _changes(self, subset: Subset, candidates: Array, adding: bool) -> Array:
        """Each candidate's effect on the RSS, or -1 where it leaves the rank alone."""
        self.triangle.choose(self.columns(subset.units))
        return (self.triangle.gains if adding else self.triangle.costs)(self.edges, candidates)


def changed(subset: Subset, unit: int) -> tuple[int, ...]:
    others = tuple(other for other in subset.units if other != unit)
    return others if unit in subset.units else (*others, int(unit))


class SquaresFitter(Fitter):
    def fit(self, units: tuple[int, ...]) -> Subset:
        triangle = self.triangle.choose(self.columns(units))
        return Subset(units, triangle.rss, np.append(0.0, triangle.coefficients()), triangle.pivots)

    def best_change(self, subset: Subset, candidates: Array, adding: bool) -> Subset:
        changes = self._changes(subset, candidates, adding)
        # Of units that tie, the one that is written first is added first, and dropped last.
        best = changes.max() if adding else changes.min()
        tied = candidates[np.abs(changes - best) <= 1e-12 * abs(best)]
        return self.fit(changed(subset, tied.min() if adding else tied.max()))


class LikelihoodFitter(Fitter):
    """Each step takes the candidate whose fit has the least deviance, but few are fitted to the end.

    One Newton step gives means m that satisfy the score equations. No fit can then improve on the present means
    μ by more than the deviance D(m, μ), which is the dual bound. That disposes of most candidates.
    """

    def __init__(self, sample: Sample, edges: Array, pause: Callable[[], None]) -> None:
        self.sample, self.pause, self.likelihood = sample, pause, CanonicalLoss.of(sample)
        x = compressed(sample.x * np.sqrt(sample.weights))
        super().__init__(x, np.zeros(x.shape[1]), edges)
        self._known: dict[frozenset[int], Subset] = {}

    def fit(self, units: tuple[int, ...]) -> Subset:
        start = self.likelihood.start()
        subset = self._fit(units, start, *self._curvature(start), np.inf)
        assert subset is not None
        return subset

    def best_change(self, subset: Subset, candidates: Array, adding: bool) -> Subset:
        is_idle = self._changes(subset, candidates, adding) < 0
        if is_idle.all() if adding else is_idle.any():
            return self.fit(changed(subset, candidates[is_idle].min() if adding else candidates[is_idle].max()))
        candidates, (weights, root) = candidates[~is_idle], self._curvature(subset.coefficients)

        # The score or Wald statistics put the likely winner first.
        x, places = self.likelihood.x, np.append(0, 1 + subset.pivots)
        if adding:
            score = self.likelihood.evaluate(x, subset.coefficients[None])[1][0]
            target = np.linalg.lstsq(root, score)[0]
        else:
            target = subset.coefficients @ root
        model = Triangle(root / (np.linalg.norm(root, axis=1, keepdims=True) + 1e-300), target).add(places)
        guesses = -model.gains(self.edges + 1, candidates) if adding else model.costs(self.edges + 1, candidates)

        best = None
        for unit in candidates[np.argsort(guesses, kind="stable")]:
            ceiling = np.inf if best is None else best.deviance * (1 - 1e-10)
            found = self._fit(changed(subset, unit), subset.coefficients, weights, root, ceiling)
            best = found if found is not None and found.deviance < ceiling else best
        assert best is not None
        return best

    def _curvature(self, coefficients: Array, places: Array | slice = slice(None)) -> tuple[Array, Array]:
        x = self.likelihood.x[places]
        weights = self.likelihood.working_weights(x, coefficients)
        return weights, compressed(x * np.sqrt(weights))

    def _fit(self, units: tuple[int, ...], near: Array, weights: Array, root: Array, ceiling: float) -> Subset | None:
        """Start from the coefficients `near`, and their weights' triangle. None if the deviance must top `ceiling`."""
        if (known := self._known.get(frozenset(units))) is not None:
            return known
        self.pause()
        sample, likelihood = self.sample, self.likelihood
        pivots = self.triangle.choose(self.columns(units)).pivots
        places = np.append(0, 1 + pivots)[1 - sample.intercept :]
        x, model = likelihood.x[places], _Hessian(root[places])
        coefficients = near[places]
        if np.count_nonzero(near) > np.count_nonzero(coefficients):
            # The best stand-in for the dropped columns, unless doing without any is better.
            starts = [model.solve(root[places] @ (near @ root)), likelihood.start()[places]]
            coefficients = min(starts, key=lambda start: np.nan_to_num(likelihood.half_deviance(x, start), nan=np.inf))

        newton = _SubsetNewton(likelihood, x, ceiling, weights, model)
        outcome = newton.run(newton.evaluate(coefficients))
        if outcome.ending is Ending.INTERRUPTED:
            return None
        self.converged &= outcome.converged
        point, whole = outcome.step.point, np.zeros(len(near))
        whole[places] = point.coefficients + outcome.step.delta if outcome.converged else point.coefficients
        return self._known.setdefault(frozenset(units), Subset(units, point.deviance, whole, pivots))


class _Point(NamedTuple):
    """It `is_stale` if the Hessian in use served badly on the way here."""

    coefficients: Array
    deviance: float
    residuals: Array
    eta: Array
    is_stale: bool


class _Step(NamedTuple):
    point: _Point
    delta: Array
    decrement: float


@dataclass
class _SubsetNewton(Newton[_Point, _Step]):
    """Keeps its Hessian while the steps shrink quickly, and gives up once the deviance must exceed `ceiling`."""

    loss: CanonicalLoss
    x: Array
    ceiling: float
    weights: Array
    hessian: "_Hessian"

    def evaluate(self, coefficients: Array, is_stale: bool = False) -> _Point:
        sample, eta = self.loss.sample, coefficients @ self.x + self.loss.offset
        rows = sample.family.working(sample.y, eta, sample.weights)
        return _Point(coefficients, float(rows.deviance.sum()), rows.score, eta, is_stale)

    def solve(self, point: _Point) -> _Step:
        if point.is_stale:
            self.weights = self.loss.working_weights(self.x, point.coefficients)
            self.hessian = _Hessian(compressed(self.x * np.sqrt(self.weights)))
        score = self.x @ point.residuals
        delta = self.hessian.solve(score)
        return _Step(point, delta, delta @ score)

    def ending(self, step: _Step, previous: _Step | None) -> Ending | None:
        point, sample = step.point, self.loss.sample
        if step.decrement <= _TOLERANCE * (point.deviance + 0.01):
            return Ending.CONVERGED
        if point.deviance - step.decrement <= self.ceiling or self.hessian.rank < len(self.x):
            return None
        means = sample.y + (self.weights * (step.delta @ self.x) - point.residuals) / np.maximum(sample.weights, 1e-300)
        if not sample.family.allows(means).all():
            return None
        dual_bound = point.deviance - sample.family.working(means, point.eta, sample.weights).deviance.sum()
        return Ending.INTERRUPTED if dual_bound > self.ceiling else None

    def along(self, step: _Step, previous: _Step | None) -> Callable[[float], _Point | None]:
        is_slow = previous is not None and step.decrement > 0.01 * previous.decrement

        def moved(share: float) -> _Point | None:
            point = self.evaluate(step.point.coefficients + share * step.delta, is_stale=is_slow or share < 1)
            return point if point.deviance <= step.point.deviance + self.loss.noise else None

        return moved


class _Hessian:
    """Solves with the cross-products of some columns. Those that vanishing weights have aliased do not move."""

    def __init__(self, root: Array) -> None:
        self._lengths = np.linalg.norm(root, axis=1) + 1e-300
        self._triangle = Triangle(root / self._lengths[:, None], np.zeros(root.shape[1])).add(np.arange(len(root)))
        self.rank = self._triangle.rank

    def solve(self, right: Array) -> Array:
        triangle, out = self._triangle, np.zeros(len(right))
        out[triangle.pivots] = triangle.solve(triangle.solve((right / self._lengths)[triangle.pivots], transposed=True))
        return out / self._lengths
