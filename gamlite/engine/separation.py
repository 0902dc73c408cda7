"""Separation: some rows are fitted better and better as coefficients run to infinity.

The deviance then converges while the steps do not shrink, so the last step shows which rows and terms run.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigh

from gamlite.arrays import Array
from gamlite.engine.coordinates import Coordinates
from gamlite.engine.criteria import Trial
from gamlite.engine.problem import Batch, Problem, Survey
from gamlite.engine.solution import RUNNING, Divergence
from gamlite.errors import counted, listing
from gamlite.formula.syntax import label_of
from gamlite.runtime import warn
from gamlite.terms.base import Term
from gamlite.terms.plain import Factor

# A direction with less than this share of its length in the finite rows is one that they do not determine.
_LEAST_SHARE = 1e-8


class Separation(NamedTuple):
    """`raw_means` are those of the finite rows, or None if there are none."""

    divergence: Divergence
    raw_means: Array | None


def is_running(problem: Problem, survey: Survey, trial: Trial) -> bool:
    """Whether the last step was long by the first weights, though short by the present ones."""
    if problem.family.is_linear or not problem.family.allows(np.zeros(1)).all():
        return False
    length = trial.step @ (survey.quadratic.gram @ trial.step)
    return bool(length > 1e3 * abs(trial.decrement))


def report_separation(problem: Problem, coordinates: Coordinates, survey: Survey, trial: Trial) -> Separation | None:
    """Warn if there is separation, and find the directions in which the estimates run."""
    step = coordinates.raw(trial.step)
    cells = [term for term in problem.spec.terms if _is_cells(term)]

    def count(batch: Batch) -> tuple[Array, ...]:
        runs = np.abs(batch.rows.times(step)) > RUNNING
        counts = [np.array([runs.sum(), len(runs)])]
        for term in cells:
            codes = term.block(batch.table).entries()[1][0]
            counts.append(np.array([np.bincount(codes[rows], minlength=term.size) for rows in (runs, ~runs)]))
        return tuple(counts)

    (running, n), *by_cell = problem.total(coordinates, count)
    if not running:
        return None
    causes, explained = [], 0
    for term, (runs, stays) in zip(cells, by_cell, strict=True):
        if explained < running and len(whole := np.flatnonzero((runs > 0) & (stays == 0))):
            causes.append(f"where {listing(_cell_name(term, cell) for cell in whole.tolist())}")
            explained += runs[whole].sum()
    if explained < running or running == n:
        causes = [f"by {listing(_running_terms(problem, coordinates, survey, trial))}", *causes[: int(running < n)]]
    warn(
        f"Separation: {problem.response.label} is predicted perfectly in {counted(running, 'row')}, "
        f"{', and '.join(causes)}. The coefficients involved are infinite, and have no standard errors or Wald "
        "tests. The rest of the fit holds, and so does anova(). Merge or drop those levels or terms, or use ridge."
    )
    return _separation(problem, coordinates, trial)


def _separation(problem: Problem, coordinates: Coordinates, trial: Trial) -> Separation:
    step = coordinates.raw(trial.step)

    def sums(batch: Batch) -> tuple[Any, ...]:
        is_finite = 1.0 * (np.abs(batch.rows.times(step)) <= RUNNING)
        return (
            batch.rows.gram(is_finite),
            batch.rows.gram(np.ones(len(is_finite))),
            batch.rows.transpose_times(is_finite),
        )

    *grams, raw_sums = problem.total(coordinates, sums)
    free = np.flatnonzero(trial.penalty == 0)
    finite, whole = (gram.transformed(coordinates.to_raw).head[np.ix_(free, free)] for gram in grams)
    # A little more on the diagonal keeps the second matrix positive definite.
    shares, directions = eigh(finite, whole + np.diag(1e-13 * whole.diagonal()))
    directions = directions[:, shares < _LEAST_SHARE]
    information, axes = np.linalg.eigh(directions.T @ trial.model.gram.head[np.ix_(free, free)] @ directions)
    root = np.zeros((len(trial.step), len(information)))
    root[free] = directions @ axes / np.sqrt(np.abs(information) + 1e-300)
    raw_sums = raw_sums[len(coordinates.extra) :]
    return Separation(Divergence(trial.step, root), raw_sums / raw_sums[0] if raw_sums[0] else None)


def _is_cells(term: Term) -> bool:
    return not term.smooths and all(isinstance(basis, Factor) for basis in term.bases)


def _cell_name(term: Term, cell: int) -> str:
    parts = []
    for basis in term.bases:
        assert isinstance(basis, Factor)
        cell, level = divmod(cell, basis.size)
        parts.append(f"{label_of(basis.inputs[0])} is {basis.levels[level]!r}")
    return " and ".join(parts)


def _running_terms(problem: Problem, coordinates: Coordinates, survey: Survey, trial: Trial) -> list[str]:
    """The terms that the last step moves most, as the spread of each one's share of it."""
    spec, raw_gram = problem.spec, survey.quadratic.raw_gram.head
    gram = raw_gram[len(coordinates.extra) :, len(coordinates.extra) :]
    step = coordinates.user(trial.step)
    spreads = {}
    for term in spec.terms:
        if term is not spec.tail_term:
            raw, own = spec.layout.raw[term], step[spec.layout.coefficients[term]]
            own = own if term.transform is None else term.transform @ own
            spreads[term.label] = own @ gram[raw, raw] @ own - (gram[0, raw] @ own) ** 2 / gram[0, 0]
    most = max(spreads.values(), default=0)
    return sorted((label for label in spreads if spreads[label] >= 1e-3 * most), key=lambda label: -spreads[label])
