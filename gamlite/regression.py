"""`lm`, `glm` and `gam`: thin entries to one engine."""

from dataclasses import replace
from typing import Any

from gamlite.engine.criteria import CRITERIA
from gamlite.engine.growth import solve_growing
from gamlite.engine.problem import Problem
from gamlite.engine.sweeps import by_sweeps
from gamlite.errors import FormulaError, IdleArgumentError, check_choice
from gamlite.families import as_family
from gamlite.families.base import Family
from gamlite.fit import Fit
from gamlite.formula.scope import Scope, caller_scope
from gamlite.request import Request, read_request
from gamlite.results.model import Model, Recipe
from gamlite.results.predictor import SolvedPredictor
from gamlite.runtime import computation, muted
from gamlite.terms.local import is_local
from gamlite.terms.random import check_replicated
from gamlite.terms.spec import Spec


def lm(formula: str, data: Any, *, weights: Any = None, env: Scope | None = None) -> Fit:
    """Fit a linear model by least squares.

    Args:
        formula: R's notation, such as `"wage ~ ns(age, df=4) + education"`.
        data: A table. Rows with a missing value in a column that the formula uses are left out.
        weights: Inverse variances, up to a factor: a column's name, an array, or a Series matched by index.
        env: The constants and functions that the formula names; by default, the caller's.
    """
    scope = caller_scope(env)
    with computation() as notes:
        request = read_request(formula, data, weights, scope)
        request.refuse_smooths(lm)
        return fit_terms("Linear model", request, request.recipe(lm), as_family("gaussian"), notes)


def glm(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    env: Scope | None = None,
    family: str | Family = "gaussian",
    link: str | None = None,
) -> Fit:
    """Fit a generalised linear model. The first four arguments are those of `lm`.

    Args:
        family: "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "quasibinomial",
            "quasipoisson", "negative_binomial" or `gl.Tweedie(power=)`.
        link: By default, R's for the family.
    """
    scope, chosen = caller_scope(env), as_family(family, link)
    with computation() as notes:
        request = read_request(formula, data, weights, scope)
        request.refuse_smooths(glm)
        return fit_terms("Generalised linear model", request, request.recipe(glm, family=chosen), chosen, notes)


def gam(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    env: Scope | None = None,
    family: str | Family = "gaussian",
    link: str | None = None,
    criterion: str = "REML",
    solver: str = "auto",
    select: bool = False,
) -> Fit:
    """Fit a generalised additive model: a `glm` whose formula may hold `s`, `te`, `ti` and `lo` terms.

    Args:
        criterion: How smoothness is chosen: "REML", "GCV" (UBRE where the dispersion is known) or "LOOCV".
        solver: "direct", "backfit", or "auto", which backfits only where there is a `lo` term.
        select: Whether each estimated smooth may shrink to nothing, and not just to a line.
    """
    scope, chosen = caller_scope(env), as_family(family, link)
    check_choice("criterion", criterion, CRITERIA)
    check_choice("solver", solver, ("auto", "direct", "backfit"))
    check_choice("select", select, (False, True))
    with computation() as notes:
        request = read_request(formula, data, weights, scope)
        recipe = request.recipe(gam, family=chosen, criterion=criterion, solver=solver, select=select)
        return fit_terms("Generalised additive model", request, recipe, chosen, notes)


def fit_terms(
    title: str, request: Request, recipe: Recipe, family: Family, notes: list[str], knots: int | None = None
) -> Fit:
    """Learn the request's terms and fit them. `knots` is the first size of a basis that grows."""
    criterion = recipe.arguments.get("criterion", "REML")
    solver, select = recipe.arguments.get("solver", "auto"), recipe.arguments.get("select", False)
    learner, response = request.learner(select, knots), request.response(family)
    spec = learner.spec(request.formula)
    _check_arguments(spec, recipe)
    for term in spec.terms:
        if term.is_random and family.is_linear:
            check_replicated(term, request.source)
    has_local = any(map(is_local, spec.terms))
    if criterion != "REML" or solver == "backfit" or has_local:
        spec = replace(spec, eliminate=False)
    solution = solve_growing(Problem.prepare(spec, response, family, request.source), learner, criterion)
    if solver == "backfit" and not has_local:
        solution = by_sweeps(solution)
    if solver == "backfit" or has_local:
        title += ", by backfitting"
    if solution.estimates_smoothness:
        title += f", smoothness by {criterion}"
    predictor = SolvedPredictor(solution)
    model = Model(
        title,
        recipe,
        request.source,
        response,
        solution.family,
        predictor,
        solution.deviance,
        solution.converged,
        tuple(notes),
    )
    fit = Fit(model)
    if request.source.is_temporary:
        # Its statistics are kept, and so outlast the rows.
        with muted():
            fit.summary()
    return fit


def _check_arguments(spec: Spec, recipe: Recipe) -> None:
    if recipe.arguments.get("solver") == "direct" and (local := next(filter(is_local, spec.terms), None)):
        raise FormulaError(f"{local.label} can only be fitted by backfitting. Leave solver at 'auto'.")
    if recipe.function is gam and not any(smooth.is_estimated for _, smooth, _ in spec.smooths()):
        for name, default in (("criterion", "REML"), ("select", False)):
            if recipe.arguments[name] != default:
                reason = f"{recipe.formula.text!r} has no smooth whose smoothness is estimated"
                raise IdleArgumentError(f"{name}={recipe.arguments[name]!r} has no effect, as {reason}.", name)
