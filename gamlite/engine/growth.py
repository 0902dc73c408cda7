"""Fitting with bases that grow where the curve needs it, and never to follow noise."""

from dataclasses import replace

from gamlite.engine.adequacy import is_exact, residual_spectra
from gamlite.engine.problem import Problem
from gamlite.engine.solution import Solution
from gamlite.engine.solvers import solve_any
from gamlite.formula.syntax import Call
from gamlite.runtime import muted, warn
from gamlite.terms.base import Term
from gamlite.terms.learn import Learner
from gamlite.terms.smooths import SAFE_KNOTS

# A basis stops growing when it has at least this many knots.
MOST_KNOTS = 1280
# A basis is enlarged when its curve uses more than this share of it. A given lam, or smooth_spline, promises the
# exact spline, which takes more knots than a good fit does.
_MOST_USED, _MOST_USED_IF_EXACT = 0.65, 0.3


def solve_growing(problem: Problem, learner: Learner, criterion: str) -> Solution:
    """Only the last fit's warnings are kept."""
    is_spline, resized = learner.knots is not None, set[str]()
    while True:
        with muted() as notes:
            solution = solve_any(problem, criterion)
        rebuilt = {}
        for term, knots in _wanted_knots(problem, solution, is_spline, resized).items():
            (call,) = term.factors
            assert term.resolution is not None and isinstance(call, Call)
            resized.add(term.label)
            if knots < term.resolution.size or term.resolution.size * len(term.smooths) < MOST_KNOTS:
                rebuilt[term] = replace(learner, knots=min(knots, MOST_KNOTS)).smooth(call)
            else:
                notes.append(
                    f"{term.label} stopped growing at {term.resolution.size:,} knots, and may need more. Give k."
                )
        if not rebuilt:
            break
        spec = replace(problem.spec, terms=tuple(rebuilt.get(term, term) for term in problem.spec.terms))
        # The old design goes before the new one is built.
        response, family, source = problem.response, problem.family, problem.source
        del problem
        problem = Problem.prepare(spec, response, family, source)
    for note in notes:
        warn(note)
    return solution


def _wanted_knots(problem: Problem, solution: Solution, is_spline: bool, resized: set[str]) -> dict[Term, int]:
    """The terms that need a basis of another size, and that size. One that was `resized` before can only grow.

    Where the residuals are as the model says, the criterion can be trusted with a larger basis. Where they are
    louder, it would follow them, so the basis is small unless their spectrum shows a finer curve.
    """
    sizes = {t: r.size for t in problem.spec.terms if (r := t.resolution) and r.grows and r.size < r.most}
    if not sizes or is_exact(solution):
        return {}
    wanted = {}
    for term, smooth, columns in problem.spec.smooths():
        most_used = _MOST_USED if smooth.is_estimated and not is_spline else _MOST_USED_IF_EXACT
        if term in sizes and solution.smooth_edf(smooth, columns) > most_used * sizes[term]:
            wanted[term] = 2 * sizes[term]
    # Under a shape constraint, what is left in the residuals is the constraint's doing.
    free = [term for term in sizes if term.smooths[0].is_estimated and term.smooths[0].constraints is None]
    for term, spectrum in zip(free, residual_spectra(problem, solution, free), strict=True):
        if not spectrum.is_loud():
            continue
        if crossing := spectrum.crossing():
            wanted[term] = max(2 * sizes[term], int(2 * crossing))
        elif not is_spline:
            wanted.pop(term, None)
            if term.label not in resized and sizes[term] > SAFE_KNOTS:
                wanted[term] = SAFE_KNOTS
    return wanted
