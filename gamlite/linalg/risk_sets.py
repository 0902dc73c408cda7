"""Sums over the rows at risk at each event, with Efron's (1977) allowance for ties.

They are products with a matrix A that has a row for each event and a column for each row of the data. An entry is 1
if the row is at risk: start < time <= stop, in the event's stratum. Of d tied events, the l-th counts the tied rows
as 1 - l/d. A is never formed: a sweep back through time adds each row at its stop, and takes it away at its start.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from gamlite.arrays import Array, kernel
from gamlite.linalg.rows import DesignRows

# Times that agree to 40 bits, or 12 digits, are tied: 0.1 + 0.2 is meant to be 0.3.
_SPLITTER = 2.0**13 + 1
# A block of so many floats stays in a second-level cache.
_BLOCK_FLOATS = 2**16


class Times(NamedTuple):
    """Each row's time at risk, whether an event ends it, and the number of its stratum."""

    start: Array | None
    stop: Array
    event: Array
    stratum: Array


def rounded(times: Array) -> Array:
    """By Veltkamp's splitting."""
    scaled = _SPLITTER * times
    return scaled - (scaled - times)


@dataclass(frozen=True, eq=False, kw_only=True)
class RiskSets:
    """The sweep's moves add `rows` with their `signs`. A sign of zero starts a stratum.

    The `events` are rows, by stratum and from the latest to the earliest. Each has the moves `before` and `after` its
    ties were added, its l/d as `fraction`, and the mean of those ties' prior `weights`.
    """

    n: int
    rows: Array
    signs: Array
    events: Array
    before: Array
    after: Array
    fraction: Array
    weights: Array

    @classmethod
    def of(cls, times: Times, weights: Array | None) -> Self:
        n = len(times.stop)
        # At one time: the rows that start then, the censored ones, and last the events.
        when, phase, stratum = rounded(times.stop), 1 + times.event.astype(np.int8), times.stratum
        if times.start is not None:
            when, phase = np.append(when, rounded(times.start)), np.append(phase, np.zeros(n, np.int8))
            stratum = np.tile(stratum, 2)
        order = np.argsort(-when)
        ranks = np.cumsum(np.diff(when[order], prepend=np.inf) != 0)
        keys = 3 * (stratum[order] * np.int64(len(order) + 1) + ranks) + phase[order]
        within = np.argsort(keys, kind="stable")
        order, keys = order[within], keys[within]

        firsts = np.flatnonzero(np.diff(stratum[order], prepend=-1))
        moves, signs = np.insert(order, firsts, 0), np.insert(np.where(order < n, 1.0, -1.0), firsts, 0)
        places = np.flatnonzero(np.insert(phase[order] == 2, firsts, False))
        leaders = np.flatnonzero(np.diff(keys[phase[order] == 2], prepend=-1))
        ties, events = np.diff(leaders, append=len(places)), moves[places]
        before, tied = np.repeat(places[leaders] - 1, ties), np.repeat(ties, ties)
        shared = np.ones(len(ties)) if weights is None else np.add.reduceat(weights[events], leaders) / ties
        return cls(
            n=n,
            rows=np.where(moves < n, moves, moves - n),
            signs=signs,
            events=events,
            before=before,
            after=before + tied,
            fraction=(places - before - 1) / tied,
            weights=np.repeat(shared, ties),
        )

    def in_order(self) -> tuple[Array, Self]:
        """The order in which the sweep meets the rows, and the same sets for rows in that order, which is faster."""
        order, places = self.rows[self.signs > 0], np.empty(self.n, np.intp)
        places[order] = np.arange(self.n)
        return order, replace(self, rows=places[self.rows], events=places[self.events])

    @property
    def _sweep(self) -> tuple[Array, Array, Array, Array, Array]:
        return self.rows, self.signs, self.before, self.after, self.fraction

    def sums(self, by_row: Array) -> Array:
        """Av: for each event, the sum over the rows at risk."""
        out = np.empty(len(self.events))
        _sums(*self._sweep, np.ascontiguousarray(by_row), out)
        return out

    def accumulated(self, by_event: Array) -> Array:
        """A'u: for each row, the sum over the events at which it is at risk."""
        out = np.zeros(self.n)
        _accumulated(*self._sweep, np.ascontiguousarray(by_event), out)
        return out

    def column_sums(self, rows: DesignRows, risks: Array, scales: Array) -> Iterator[Array]:
        """diag(scales) A diag(risks) X, a few events at a time."""
        width, move = len(rows.dense) + rows.compact, 0
        state, step = np.zeros((3, width)), max(_BLOCK_FLOATS // width, width)
        for first in range(0, len(self.events), step):
            out = np.empty((min(step, len(self.events) - first), width))
            move = _column_sums(*self._sweep, rows.dense, *rows.arrays, risks, scales, first, move, state, out)
            yield out


@kernel
def _two_sum(left: float, right: float) -> tuple[float, float]:
    """The sum and its rounding error (Knuth). Without that, a row of vast risk would leave noise behind it."""
    total = left + right
    part = total - left
    return total, (left - (total - part)) + (right - part)


@kernel
def _sums(rows: Array, signs: Array, before: Array, after: Array, fraction: Array, values: Array, out: Array) -> None:
    running, total, lost = np.empty(len(rows)), 0.0, 0.0
    for move in range(len(rows)):
        if signs[move] == 0:
            total = lost = 0.0
        else:
            total, error = _two_sum(total, signs[move] * values[rows[move]])
            lost += error
        running[move] = total + lost
    for j in range(len(out)):
        out[j] = (1 - fraction[j]) * running[after[j]] + fraction[j] * running[before[j]]


@kernel
def _accumulated(
    rows: Array, signs: Array, before: Array, after: Array, fraction: Array, values: Array, out: Array
) -> None:
    by_move, errors, total, lost = np.zeros(len(rows)), np.zeros(len(out)), 0.0, 0.0
    for j in range(len(values)):
        by_move[after[j]] += (1 - fraction[j]) * values[j]
        by_move[before[j]] += fraction[j] * values[j]
    for move in range(len(rows) - 1, -1, -1):
        if signs[move] == 0:
            total = lost = 0.0
        else:
            total, error = _two_sum(total, by_move[move])
            lost += error
            out[rows[move]] += signs[move] * total
            errors[rows[move]] += signs[move] * lost
    out += errors


@kernel
def _column_sums(
    rows: Array,
    signs: Array,
    before: Array,
    after: Array,
    fraction: Array,
    dense: Array,
    starts: Array,
    quads: Array,
    places: Array,
    singles: Array,
    risks: Array,
    scales: Array,
    first: int,
    move: int,
    state: Array,
    out: Array,
) -> int:
    """Goes on from this `move` and this `first` event, and gives the next move."""
    totals, lost, without_ties, split = state[0], state[1], state[2], len(dense)
    for j in range(first, first + len(out)):
        while move <= after[j]:
            if move == before[j] + 1 and move < after[j]:
                for column in range(len(totals)):
                    without_ties[column] = totals[column] + lost[column]
            i, risk = rows[move], signs[move] * risks[rows[move]]
            if signs[move] == 0:
                state[:] = 0
            for column in range(split):
                totals[column], error = _two_sum(totals[column], risk * dense[column, i])
                lost[column] += error
            for r in range(len(quads)):
                for k in range(4):
                    column = split + starts[r, i] + k
                    totals[column], error = _two_sum(totals[column], risk * quads[r, i, k])
                    lost[column] += error
            for s in range(len(singles)):
                column = split + places[s, i]
                totals[column], error = _two_sum(totals[column], risk * singles[s, i])
                lost[column] += error
            move += 1
        with_ties, without = scales[j] * (1 - fraction[j]), scales[j] * fraction[j]
        for column in range(len(totals)):
            out[j - first, column] = with_ties * (totals[column] + lost[column]) + without * without_ties[column]
    return move
