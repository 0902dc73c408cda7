"""The warning of separation, which names the cells or terms that cause it."""

import numpy as np

from gamlite.arrays import Array
from gamlite.engine.objective import Batch
from gamlite.errors import counted, listing
from gamlite.families.several import Several
from gamlite.fitting.firth import suits_firth
from gamlite.formula.syntax import label_of
from gamlite.results.solution import Solution
from gamlite.runtime import warn
from gamlite.terms.base import Term
from gamlite.terms.design import Design
from gamlite.terms.plain import Factor
from gamlite.terms.spec import Spec


def warn_of_separation(design: Design, solution: Solution, first_gram: Array) -> None:
    """`first_gram` is X'WX of the raw columns, before any weights had vanished."""
    divergence, coordinates = solution.divergence, solution.coordinates
    assert divergence is not None
    family = solution.family
    is_separated = _warn_of_limits(design, solution)
    if not is_separated.any():
        return
    cells = [term for term in design.spec.terms if _is_cells(term)]

    def count(batch: Batch) -> tuple[Array, ...]:
        by_part = np.atleast_2d(divergence.diverging_rows(family, coordinates, batch.rows))
        diverges = by_part[is_separated].sum(axis=0) > 0
        counts = [np.array([diverges.sum(), len(diverges)])]
        for term in cells:
            codes = term.block(batch.table).entries()[1][0]
            counts.append(np.array([np.bincount(codes[rows], minlength=term.size) for rows in (diverges, ~diverges)]))
        return tuple(counts)

    (diverging, n), *by_cell = design.objective.total(coordinates, count)
    causes, explained = [], 0
    for term, (diverges, stays) in zip(cells, by_cell, strict=True):
        if explained < diverging and len(whole := np.flatnonzero((diverges > 0) & (stays == 0))):
            causes.append(f"where {listing(_cell_name(term, cell) for cell in whole.tolist())}")
            explained += diverges[whole].sum()
    if explained < diverging or diverging == n:
        terms = _diverging_terms(design.spec, first_gram, coordinates.user(divergence.step))
        first_cells = causes[:1] if diverging < n else []
        causes = [f"by {listing(terms)}", *first_cells]
    warn(
        f"Separation: {design.response.label} is predicted perfectly in {counted(diverging, 'row')}, "
        f"{', and '.join(causes)}. The coefficients involved are infinite, and have no standard errors or Wald "
        f"tests. The rest of the fit holds, and so does anova(). Merge or drop those levels or terms, or use "
        f"{_remedy(solution)}."
    )


def _remedy(solution: Solution) -> str:
    family = solution.family
    if family.parts or family.has_follow_up:
        return "a random effect"
    return "glm(..., firth=True)" if suits_firth(family) and not len(solution.lam) else "ridge"


def _warn_of_limits(design: Design, solution: Solution) -> Array:
    """Warn of each predictor that runs to a limit of the family. Gives which predictors diverge otherwise."""
    family, coordinates = solution.family, solution.coordinates
    if not isinstance(family, Several) or solution.divergence is None:
        return np.ones(1, bool)
    step, signs = coordinates.raw(solution.divergence.step), (-1, 1)

    def count(batch: Batch) -> Array:
        move = batch.rows.times(step)
        return np.array([(family.diverges(move) & (sign * move > 0)).sum(axis=1) for sign in signs])

    counts = design.objective.total(coordinates, count)
    for side, part in np.argwhere(counts).tolist():
        where = "" if counts[side, part] == design.source.summary.n else f" in {counted(counts[side, part], 'row')}"
        if message := family.limit_message(part, signs[side], where):
            warn(message)
            counts[side, part] = 0
    return counts.sum(axis=0) > 0


def _is_cells(term: Term) -> bool:
    return not term.smooths and all(isinstance(basis, Factor) for basis in term.bases)


def _cell_name(term: Term, cell: int) -> str:
    parts = []
    for basis in term.bases:
        assert isinstance(basis, Factor)
        cell, level = divmod(cell, basis.size)
        parts.append(f"{label_of(basis.inputs[0])} is {basis.levels[level]!r}")
    return " and ".join(parts)


def _diverging_terms(spec: Spec, gram: Array, step: Array) -> list[str]:
    """The terms that the last step moves most, as the spread of each one's share of it."""
    spreads = {}
    for term in spec.terms:
        if term not in spec.eliminated and not term.is_constant:
            raw, own = spec.layout.raw[term], step[spec.layout.coefficients[term]]
            own = own if term.transform is None else term.transform @ own
            spreads[term.label] = own @ gram[raw, raw] @ own - (gram[0, raw] @ own) ** 2 / gram[0, 0]
    most = max(spreads.values(), default=0)
    return sorted((label for label in spreads if spreads[label] >= 1e-3 * most), key=lambda label: -spreads[label])
