"""The objective of several linear predictors, which need a start of their own and steps of limited length."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.engine.coordinates import Coordinates
from gamlite.engine.objective import Batch, InitialPass, Objective, WorkingModel

# A share of the diagonal that is well above the rounding of X'WX.
_RIDGE = 1e-9
# From zero, a step takes a log or a logit at most this far. From further out, it may double it too.
_LONGEST_MOVE = 3.0


@dataclass(frozen=True, eq=False, kw_only=True)
class PartedObjective(Objective):
    """That of several linear predictors, whose first values in a batch are its `first_eta`."""

    first_eta: Callable[[Batch], Array]
    levelling: tuple[int, ...]

    def longest_share(self, model: WorkingModel, delta: Array) -> float:
        """Far out in a predictor that is `levelling`, the loss is so flat that no step would find its way back."""
        if not self.levelling:
            return 1.0
        raw = np.array([model.coordinates.raw(model.at), model.coordinates.raw(delta)])

        def longest(batch: Batch) -> list[float]:
            eta, move = np.abs(batch.rows.times(raw)[:, self.levelling])
            return [(move / (eta + _LONGEST_MOVE)).max()]

        return 1 / max(1.0, *self.total(model.coordinates, longest))

    def initial_pass(self, coordinates: Coordinates) -> InitialPass:
        """The expansion about `first_eta`, at the coefficients that come nearest to that."""
        likelihood, at = self.likelihood, np.zeros(coordinates.size)
        if self.has_intercept:
            at[0] = likelihood.constant_eta(self.mean)
        raw = coordinates.raw(at)

        def sums(batch: Batch) -> tuple[Any, ...]:
            rows, eta = batch.rows, self.first_eta(batch)
            deviance, score, weight, _ = likelihood.working(batch.y, eta, batch.weights)
            weighted_gap = np.einsum("jkn,kn->jn", weight, eta - batch.eta(raw))
            return deviance.sum(), rows.gram(weight), *map(rows.transpose_times, (score, weighted_gap, np.ones(rows.n)))

        deviance, raw_gram, score, weighted_gap, column_sums = self.total(coordinates, sums)
        gram = raw_gram.transformed(coordinates.to_raw)
        weighted_gap = coordinates.gather(weighted_gap)
        # Columns may still be aliased.
        move = gram.factor(_RIDGE * gram.diagonal() + 1e-290).solve(weighted_gap)
        score = coordinates.gather(score) + weighted_gap - gram @ move
        deviance += self.shift
        model = WorkingModel(coordinates, at + move, deviance, score, gram, raw_gram, self.n)
        return InitialPass(model, deviance, column_sums[len(coordinates.extra) :], np.inf)
