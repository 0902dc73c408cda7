"""The way from frozen terms to their solution, for a first fit and for those that tests and folds need."""

from collections.abc import Iterable
from dataclasses import replace

from gamlite.data.source import Source
from gamlite.families.base import Family
from gamlite.fitting.backfit import backfit
from gamlite.fitting.basis_terms import solve_design
from gamlite.fitting.options import FitOptions
from gamlite.results.model import Model
from gamlite.results.predictor import SolvedPredictor
from gamlite.results.solution import Solution
from gamlite.runtime import muted
from gamlite.terms.base import Term
from gamlite.terms.design import Design
from gamlite.terms.local import is_local
from gamlite.terms.response import Response
from gamlite.terms.spec import Spec


def design_for(spec: Spec, response: Response, family: Family, source: Source, options: FitOptions) -> Design:
    # Cross-validation and backfitting need the whole of X'WX.
    is_dense = options.criterion != "REML" or options.solver == "backfit" or any(map(is_local, spec.terms))
    return Design.prepare(spec if is_dense else spec.with_elimination(), response, family, source)


def solve_any(design: Design, options: FitOptions) -> Solution:
    if any(map(is_local, design.spec.terms)):
        return backfit(design, FitOptions(criterion=options.criterion))
    return solve_design(design, options)


def refitted(model: Model, terms: Iterable[Term]) -> Model:
    """The fit of other frozen terms to the same rows, at the same theta. Its warnings are dropped."""
    spec = model.additive("A refit").spec.with_terms(terms)
    options = FitOptions(criterion=model.criterion, firth=model.is_firth)
    with muted():
        design = design_for(spec, model.response, model.family.with_extra_held(), model.source, options)
        solution = solve_any(design, options)
    return replace(model, predictor=SolvedPredictor(solution), deviance=solution.deviance)
