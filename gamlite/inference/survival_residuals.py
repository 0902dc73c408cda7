"""A Cox fit's residuals by coefficient, and its concordance (Therneau and Grambsch 2000, chapters 4 and 7)."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gamlite.arrays import Array, kernel
from gamlite.engine.partial_likelihood import Hazards
from gamlite.inference.clusters import Clusters
from gamlite.results.baseline import AtRisk, at_risk
from gamlite.results.model import Model
from gamlite.settings import check_memory

CONCORDANCE = "concordance"


def schoenfeld(hazards: Hazards, column: Array) -> Array:
    """For each event, its row's value less the mean of those at risk."""
    sets = hazards.sets
    leaders = np.flatnonzero(sets.fraction == 0)
    ties = np.diff(leaders, append=len(sets.events))
    return column[sets.events] - np.repeat(np.add.reduceat(hazards.means(column), leaders) / ties, ties)


def schoenfeld_residuals(model: Model) -> pd.DataFrame:
    """By stratum, and in order of time."""
    fitted = at_risk(model)
    check_memory(2.0 * model.n * len(model.coefficient_index), "Schoenfeld's residuals of all the coefficients")
    columns, events = model.predictor.matrix(fitted.table).T[model.shown], fitted.hazards.sets.events
    values = np.array([schoenfeld(fitted.hazards, column) for column in columns]).reshape(-1, len(events))
    order = np.lexsort([events, fitted.times.stop[events], fitted.times.stratum[events]])
    return pd.DataFrame(values.T[order], model.source.index()[events[order]], model.coefficient_index)


def score_residuals(model: Model, fitted: AtRisk) -> Iterator[Array]:
    """For each working coefficient in turn, each row's share of its score."""
    solution, hazards = model.solved("A score residual"), fitted.hazards
    coordinates, events, expected = solution.coordinates, hazards.sets.events, hazards.expected()
    rows = coordinates.extend(solution.spec.rows(fitted.table))
    for place in range(coordinates.size):
        column = rows.times(coordinates.raw(1.0 * (np.arange(coordinates.size) == place)))
        residuals = hazards.expected(hazards.means(column)) - expected * column
        residuals[events] += hazards.events[events] * schoenfeld(hazards, column)
        yield residuals


def score_products(model: Model, clusters: Clusters | None = None) -> Array:
    """The meat of Lin and Wei's (1989) sandwich, in working coordinates: Σ u u' over the rows or the clusters."""
    fitted, size = at_risk(model), model.solved("robust()").coordinates.size
    count = model.n if clusters is None else len(clusters)
    check_memory(float(count) * size, f"Robust errors of {size:,} coefficients from {count:,} rows or clusters")
    sums, codes = np.empty((size, count)), None if clusters is None else clusters.codes(fitted.table)
    for own, residuals in zip(sums, score_residuals(model, fitted), strict=True):
        own[:] = residuals if codes is None else np.bincount(codes, residuals, count)
    return sums @ sums.T


def dfbeta(model: Model) -> pd.DataFrame:
    """About how much each row adds to each coefficient."""
    solution = model.solved("dfbeta")
    check_memory(3.0 * model.n * solution.coordinates.size, "The influence of every row on every coefficient")
    changes = solution.coordinates.user(solution.covariance @ np.array(list(score_residuals(model, at_risk(model)))))
    is_known = np.isfinite(model.predictor.coefficients + model.predictor.limits)
    values = np.where(is_known, changes[: len(is_known)].T, np.nan)
    return pd.DataFrame(values[:, model.shown], model.source.index(), model.coefficient_index)


def concordance(model: Model) -> float:
    """Harrell's: of the pairs in which one row's event came first, the share in which it had the higher hazard."""

    def find() -> Array:
        fitted = at_risk(model)
        sets, weights = fitted.hazards.sets, model.response.observe(fitted.table).full_weights()
        ranks = np.unique(fitted.eta, return_inverse=True)[1] + 1
        agreeing, pairs = _count_pairs(sets.rows, sets.signs, sets.events, sets.before, ranks, weights)
        return np.array([np.divide(agreeing, pairs)])

    return float(model.remembered(CONCORDANCE, find)[0])


@kernel
def _count_pairs(
    rows: Array, signs: Array, events: Array, before: Array, ranks: Array, weights: Array
) -> tuple[float, float]:
    """A Fenwick tree holds the weight at risk by rank. A node that an earlier stratum wrote counts as empty."""
    tree, written = np.zeros(ranks.max() + 1), np.zeros(ranks.max() + 1, np.int64)
    move = stratum = 0
    agreeing = pairs = at_risk = 0.0
    for j in range(len(events)):
        while move <= before[j]:
            if signs[move] == 0:
                stratum, at_risk = stratum + 1, 0.0
            node, change = ranks[rows[move]], signs[move] * weights[rows[move]]
            while node < len(tree):
                tree[node], written[node] = tree[node] * (written[node] == stratum) + change, stratum
                node += node & -node
            at_risk, move = at_risk + change, move + 1
        # Equal hazards count a half.
        for node in (ranks[events[j]] - 1, ranks[events[j]]):
            while node:
                agreeing += weights[events[j]] * tree[node] * (written[node] == stratum) / 2
                node -= node & -node
        pairs += weights[events[j]] * at_risk
    return agreeing, pairs
