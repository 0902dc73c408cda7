"""Fitting with bases that grow where the curve needs it, and never to follow noise."""

from collections.abc import Sequence
from dataclasses import replace

from gamlite.fitting.adequacy import is_exact, residual_spectra
from gamlite.fitting.options import FitOptions
from gamlite.fitting.refit import design_for, solve_any
from gamlite.formula.syntax import Call
from gamlite.results.solution import Solution
from gamlite.runtime import muted, warn
from gamlite.terms.base import Term
from gamlite.terms.design import Design
from gamlite.terms.learn import Learner
from gamlite.terms.smooth_bases import SAFE_KNOTS

# A basis stops growing when it has at least this many knots.
MOST_KNOTS = 1280
# A basis is enlarged when its curve uses more than this share of it. A given lam, or smooth_spline, promises the
# exact spline, which takes more knots than a good fit does.
_MOST_USED, MOST_USED_IF_EXACT = 0.65, 0.3


def solve_growing(design: Design, learner: Learner, options: FitOptions, others: Sequence[Learner] = ()) -> Solution:
    """Only the last fit's warnings are kept. `others` learned the terms of any further linear predictors."""
    is_spline = learner.knots is not None
    resized: set[str] = set()
    while True:
        with muted() as notes:
            solution = solve_any(design, options)
        rebuilt = {}
        for term, knots in _wanted_knots(design, solution, is_spline, resized).items():
            (call,) = term.factors
            assert term.dimension is not None and isinstance(call, Call)
            resized.add(term.label)
            if knots < term.dimension.size or term.dimension.size * len(term.smooths) < MOST_KNOTS:
                own = replace((learner, *others)[term.part], knots=min(knots, MOST_KNOTS))
                rebuilt[term] = design.spec.renewed(term, own.smooth(call))
            else:
                notes.append(
                    f"{term.label} stopped growing at {term.dimension.size:,} knots, and may need more. Give k."
                )
        if not rebuilt:
            break
        spec = design.spec.with_terms(rebuilt.get(term, term) for term in design.spec.terms)
        # The old design goes before the new one is built.
        response, source = design.response, design.source
        del design
        design = design_for(spec, response, solution.family, source, options)
    for note in notes:
        warn(note)
    return solution


def _wanted_knots(design: Design, solution: Solution, is_spline: bool, resized: set[str]) -> dict[Term, int]:
    """The terms that need a basis of another size, and that size. One that was `resized` before can only grow.

    Where the residuals are as the model says, the criterion can be trusted with a larger basis. Where they are
    louder, it would follow them, so the basis is small unless their spectrum shows a finer curve.
    """
    sizes = {term: term.dimension.size for term in design.spec.terms if term.dimension and term.dimension.can_grow}
    if not sizes or is_exact(solution):
        return {}
    if solution.spec is not design.spec or design.series:
        design = solution.design(design.response, design.source)
    wanted = {}
    for term, smooth, columns in design.spec.smooths():
        most_used = _MOST_USED if smooth.is_estimated and not is_spline else MOST_USED_IF_EXACT
        if term in sizes and solution.smooth_edf(smooth, columns) > most_used * sizes[term]:
            wanted[term] = 2 * sizes[term]
    # Under a shape constraint, what is left in the residuals is the constraint's doing.
    free = [term for term in sizes if term.smooths[0].is_estimated and term.smooths[0].constraints is None]
    for term, spectrum in zip(free, residual_spectra(design, solution, free), strict=True):
        if not spectrum.is_loud():
            continue
        if crossing := spectrum.crossing():
            wanted[term] = max(2 * sizes[term], int(2 * crossing))
        elif not is_spline:
            wanted.pop(term, None)
            if term.label not in resized and sizes[term] > SAFE_KNOTS:
                wanted[term] = SAFE_KNOTS
    return wanted
