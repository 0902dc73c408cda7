"""A Cox fit's baseline hazard: Breslow's (1972) step function, with Efron's allowance for ties as in the fit."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.table import Table, joined
from gamlite.engine.partial_likelihood import Hazards
from gamlite.linalg.risk_sets import RiskSets, Times, rounded
from gamlite.results.model import Model
from gamlite.runtime import muted, ordered_map
from gamlite.state import checked_array
from gamlite.terms.follow_up import FollowUp

BASELINE = "baseline hazard"


class AtRisk(NamedTuple):
    """All the fitted rows, with their times, their linear predictor and their risk sets."""

    table: Table
    times: Times
    eta: Array
    hazards: Hazards


def follow_up_of(model: Model) -> FollowUp:
    assert model.response.follow_up is not None
    return model.response.follow_up


def at_risk(model: Model) -> AtRisk:
    return _at_risk(model, model.source.sample(model.source.summary.n))


def _at_risk(model: Model, table: Table) -> AtRisk:
    with muted():
        times = follow_up_of(model).times(table)
        eta = np.concatenate(list(ordered_map(model.predictor.eta, table.chunks(model.predictor.chunk_rows))))
    return AtRisk(table, times, eta, Hazards.at(RiskSets.of(times, table.weights), times.event, eta, table.weights))


def added_deviance(model: Model, training: Table, test: Table) -> float:
    """What the test rows add to that of the others, as a few have no risk sets (Verweij and van Houwelingen 1993)."""
    return _at_risk(model, joined([training, test])).hazards.deviance - _at_risk(model, training).hazards.deviance


@dataclass(frozen=True, eq=False)
class Baseline:
    """For a row whose linear predictor is zero. It has a step for each stratum's times of events, in order.

    A stratum's first step is at minus infinity, and its last at the end of its follow-up.
    A row whose own event is at a step is `spared` a part of it, if that has ties.
    """

    strata: Array
    times: Array
    cumulative: Array
    spared: Array

    @cached_property
    def _keys(self) -> Array:
        return _in_order(self.strata, rounded(self.times.clip(-1e300)))

    def steps(self, strata: Array, times: Array) -> Array:
        """The place of the last step at or before each time."""
        return self._keys.searchsorted(_in_order(strata, rounded(times.clip(-1e300, 1e300))), side="right") - 1

    def at(self, strata: Array, times: Array) -> Array:
        return self.cumulative[self.steps(strata, times)]

    def ends(self, strata: Array) -> Array:
        return self.times[self.steps(strata, np.array(np.inf))]

    def exposure(self, times: Times) -> Array:
        """The cumulative hazard over each fitted row's time at risk."""
        steps = self.steps(times.stratum, times.stop)
        entry = 0 if times.start is None else self.at(times.stratum, times.start)
        return self.cumulative[steps] - times.event * self.spared[steps] - entry

    def reached(self, strata: Array, cumulative: Array) -> Array:
        """The first time at which it is as high, which is infinite if it never is."""
        steps = _in_order(self.strata, self.cumulative).searchsorted(_in_order(strata, cumulative.clip(1e-300, 1e300)))
        return np.where(np.append(self.strata, -1)[steps] == strata, np.append(self.times, np.inf)[steps], np.inf)


def _in_order(strata: Array, values: Array) -> Array:
    """NumPy sorts complex numbers by their real parts, and then by their imaginary ones."""
    return strata + 1j * values


def baseline_steps(model: Model) -> Array:
    return model.remembered(BASELINE, lambda: _steps(at_risk(model)))


def baseline_of(model: Model) -> Baseline:
    return Baseline(*checked_array(baseline_steps(model), 4, None))


def _steps(fitted: AtRisk) -> Array:
    """The rows of a Baseline, with a column for each step."""
    times, hazards, sets = fitted.times, fitted.hazards, fitted.hazards.sets
    # The first of each set of tied events.
    leaders = np.flatnonzero(sets.fraction == 0)
    rows = sets.events[leaders]
    increments = hazards.increments * np.exp(-hazards.top)
    by_time = (np.add.reduceat(each, leaders) for each in (increments, increments * sets.fraction))
    events = np.array([times.stratum[rows], times.stop[rows], *by_time])

    ends = pd.Series(times.stop).groupby(times.stratum).max()
    first, last = (np.array(np.broadcast_arrays(ends.index, when, 0, 0)) for when in (-np.inf, ends.to_numpy()))
    is_later = ~np.isin(_in_order(last[0], rounded(last[1])), _in_order(events[0], rounded(events[1])))
    steps = np.hstack([first, events, last[:, is_later]])
    steps = steps[:, np.lexsort((steps[1], steps[0]))]
    steps[2] = pd.Series(steps[2]).groupby(steps[0]).cumsum()
    return steps


def residuals_by_row(model: Model, table: Table, kind: str) -> Array:
    """Those of a Poisson count, of each row's event about its expected number. On the response's scale, martingale."""
    times, weights = follow_up_of(model).times(table), model.response.observe(table).full_weights()
    expected = baseline_of(model).exposure(times) * np.exp(model.predictor.eta(table))
    martingale = times.event - expected
    if kind == "deviance":
        squares = -2 * (martingale + np.log(np.where(times.event, expected, 1)))
        return np.sign(martingale) * np.sqrt(weights * squares.clip(0))
    if kind == "pearson":
        return martingale * np.sqrt(weights / np.where(expected > 0, expected, np.inf))
    return martingale
