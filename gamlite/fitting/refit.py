"""The way from frozen terms to their solution, for a first fit and for those that tests and folds need."""

from collections.abc import Iterable
from dataclasses import replace

from gamlite.data.source import Source
from gamlite.errors import FormulaError
from gamlite.families.base import Family
from gamlite.fitting.autocorrelation import solve_correlated
from gamlite.fitting.backfit import backfit
from gamlite.fitting.basis_terms import solve_design
from gamlite.fitting.options import FitOptions
from gamlite.results.model import Model
from gamlite.results.solution import Solution
from gamlite.results.solved_predictor import SolvedPredictor
from gamlite.runtime import muted
from gamlite.terms.base import Term
from gamlite.terms.design import Design
from gamlite.terms.elimination import must_eliminate, with_elimination
from gamlite.terms.local import is_local
from gamlite.terms.response import Response
from gamlite.terms.series import Series
from gamlite.terms.spec import Spec


def design_for(spec: Spec, response: Response, family: Family, source: Source, options: FitOptions) -> Design:
    series = None if options.correlation is None else Series.of(options.correlation, source)
    local = [term for term in spec.terms if is_local(term)]
    # Cross-validation and backfitting need the whole of X'WX, and neither allows for correlated errors.
    if options.is_by_likelihood and not local:
        spec = with_elimination(spec, source, series, family.has_follow_up)
    elif series or any(map(must_eliminate, spec.terms)):
        what = next((term.label for term in spec.terms if must_eliminate(term)), "correlation=")
        remedy = f"Use s() in place of {local[0].label}" if local else "Use criterion='REML' and the direct solver"
        raise FormulaError(f"{what} is fitted by REML or ML, without backfitting. {remedy}.")
    return replace(Design.prepare(spec, response, family, source, keep=series is None), series=series)


def solve_any(design: Design, options: FitOptions) -> Solution:
    if any(map(is_local, design.spec.terms)):
        return backfit(design, FitOptions(criterion=options.criterion, gamma=options.gamma))
    return (solve_correlated if design.series else solve_design)(design, options)


def refitted(model: Model, terms: Iterable[Term], criterion: str | None = None) -> Model:
    """The fit of other frozen terms to the same rows. Its warnings are dropped.

    It keeps theta, unless a `criterion` is given, by which everything is then estimated anew.
    """
    spec, errors = model.additive("A refit").spec.with_terms(terms), model.autocorrelation
    options = FitOptions(
        criterion=criterion or model.criterion,
        gamma=1 if criterion else model.recipe.arguments.get("gamma", 1),
        firth=model.is_firth,
        correlation=errors and errors.given,
        laplace=(criterion == "ML" or model.is_marginal) and not model.family.is_least_squares,
    )
    family = model.family if criterion else model.family.with_extra_held()
    with muted():
        solution = solve_any(design_for(spec, model.response, family, model.source, options), options)
    # The own parameters of several predictors are coefficients, and so are never held.
    family = solution.family if criterion or family.parts else model.family
    predictor = SolvedPredictor(solution)
    return replace(model, family=family, predictor=predictor, deviance=solution.deviance, criterion=options.criterion)
