"""Fitting with bases that grow until they no longer limit their smooths."""

from dataclasses import replace

from gamlite.engine.adequacy import SIGNIFICANT, is_exact, residual_patterns
from gamlite.engine.problem import Problem
from gamlite.engine.solution import Solution
from gamlite.engine.solvers import solve_any
from gamlite.formula.syntax import Call
from gamlite.runtime import muted, warn
from gamlite.terms.base import Term
from gamlite.terms.learn import Learner

# A basis stops growing when it has at least this many knots.
MOST_KNOTS = 1280


def solve_growing(problem: Problem, learner: Learner, criterion: str) -> Solution:
    """Only the last fit's warnings are kept."""
    while True:
        with muted() as notes:
            solution = solve_any(problem, criterion)
        wanted = _wanted_knots(problem, solution, is_spline=learner.knots is not None)
        grown = {}
        for term, knots in wanted.items():
            (call,) = term.factors
            assert term.resolution is not None and isinstance(call, Call)
            if term.resolution.size * len(term.smooths) < MOST_KNOTS:
                grown[term] = replace(learner, knots=min(knots, MOST_KNOTS)).smooth(call)
            else:
                notes.append(
                    f"{term.label} stopped growing at {term.resolution.size:,} knots, and may need more. Give k."
                )
        if not grown:
            break
        spec = replace(problem.spec, terms=tuple(grown.get(term, term) for term in problem.spec.terms))
        # The old design goes before the new one is built.
        response, family, source = problem.response, problem.family, problem.source
        del problem
        problem = Problem.prepare(spec, response, family, source)
    for note in notes:
        warn(note)
    return solution


def _wanted_knots(problem: Problem, solution: Solution, is_spline: bool) -> dict[Term, int]:
    """The terms that need a larger basis, and its size."""
    sizes = {t: r.size for t in problem.spec.terms if (r := t.resolution) and r.grows and r.size < r.most}
    if not sizes or is_exact(solution):
        return {}
    wanted = {}
    for term, smooth, columns in problem.spec.smooths():
        # A given lam, or smooth_spline, promises the exact spline, which takes more knots than a good fit does.
        most_used = 0.65 if smooth.is_estimated and not is_spline else 0.3
        if term in sizes and solution.smooth_edf(smooth, columns) > most_used * sizes[term]:
            wanted[term] = 2 * sizes[term]
    # Under a shape constraint, a pattern is the constraint's doing.
    free = [term for term in sizes if term.smooths[0].is_estimated and term.smooths[0].constraints is None]
    for term, pattern in zip(free, residual_patterns(problem, solution, free), strict=True):
        if pattern.pvalue < SIGNIFICANT and pattern.bins > sizes[term] / 2:
            wanted[term] = max(2 * sizes[term], min(pattern.bins, 4 * sizes[term]))
    return wanted
