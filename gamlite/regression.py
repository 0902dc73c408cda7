"""`lm`, `glm` and `gam`: thin entries to one engine."""

from typing import Any

from gamlite.errors import FormulaError, IdleArgumentError
from gamlite.families import as_family
from gamlite.families.base import Family
from gamlite.fits.regression import AdditiveFit, RegressionFit
from gamlite.fitting.firth import check_firth
from gamlite.fitting.growth import solve_growing
from gamlite.fitting.options import DEFAULT_OPTIONS, FitOptions
from gamlite.fitting.refit import design_for
from gamlite.fitting.request import Request, read_request
from gamlite.formula.scope import Scope, caller_scope
from gamlite.inference.summary import summarise
from gamlite.results.model import Model, Recipe
from gamlite.results.predictor import SolvedPredictor
from gamlite.runtime import computation, muted
from gamlite.terms.local import is_local
from gamlite.terms.random import check_replicated
from gamlite.terms.spec import Spec


def lm(formula: str, data: Any, *, weights: Any = None, env: Scope | None = None) -> RegressionFit:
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
        return RegressionFit(fit_terms("Linear model", request, request.recipe(lm), as_family("gaussian"), notes))


def glm(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    env: Scope | None = None,
    family: str | Family = "gaussian",
    link: str | None = None,
    firth: bool = False,
) -> RegressionFit:
    """Fit a generalised linear model. The first four arguments are those of `lm`.

    Args:
        family: "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "quasibinomial",
            "quasipoisson", "negative_binomial" or `gl.Tweedie(power=)`.
        link: By default, R's for the family.
        firth: Whether to add Firth's penalty, which keeps logistic and Poisson estimates finite under separation.
    """
    scope, chosen, options = caller_scope(env), as_family(family, link), FitOptions(firth=firth)
    if firth:
        check_firth(chosen)
    with computation() as notes:
        request = read_request(formula, data, weights, scope)
        request.refuse_smooths(glm)
        recipe = request.recipe(glm, family=chosen, **({"firth": True} if firth else {}))
        return RegressionFit(fit_terms("Generalised linear model", request, recipe, chosen, notes, options))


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
) -> AdditiveFit:
    """Fit a generalised additive model: a `glm` whose formula may hold `s`, `te`, `ti` and `lo` terms.

    Args:
        criterion: How smoothness is chosen: "REML", "GCV" (UBRE where the dispersion is known) or "LOOCV".
        solver: "direct", "backfit", or "auto", which backfits only where there is a `lo` term.
        select: Whether each estimated smooth may shrink to nothing, and not just to a line.
    """
    scope, chosen = caller_scope(env), as_family(family, link)
    options = FitOptions(criterion=criterion, solver=solver, select=select)
    with computation() as notes:
        request = read_request(formula, data, weights, scope)
        recipe = request.recipe(gam, family=chosen, criterion=criterion, solver=solver, select=select)
        return AdditiveFit(fit_terms("Generalised additive model", request, recipe, chosen, notes, options))


def fit_terms(
    title: str,
    request: Request,
    recipe: Recipe,
    family: Family,
    notes: list[str],
    options: FitOptions = DEFAULT_OPTIONS,
) -> Model:
    """Learn the request's terms and fit them."""
    learner, response = request.learner(options.select, options.knots), request.response(family)
    spec = learner.spec(request.formula)
    local = [term for term in spec.terms if is_local(term)]
    if local and options.solver == "direct":
        raise FormulaError(f"{local[0].label} can only be fitted by backfitting. Leave solver at 'auto'.")
    if recipe.function is gam:
        _refuse_idle(spec, recipe, options)
    for term in spec.terms:
        if term.is_random and family.is_least_squares:
            check_replicated(term, request.source)
    solution = solve_growing(design_for(spec, response, family, request.source, options), learner, options)
    if local or options.solver == "backfit":
        title += ", by backfitting"
    if options.firth:
        title += ", with Firth's penalty"
    if solution.estimates_smoothness:
        title += f", smoothness by {options.criterion}"
    model = Model(
        title=title,
        recipe=recipe,
        source=request.source,
        response=response,
        family=solution.family,
        predictor=SolvedPredictor(solution),
        deviance=solution.deviance,
        converged=solution.converged,
        notes=tuple(notes),
        criterion=options.criterion,
    )
    if request.source.is_temporary:
        # Its statistics are kept, and so outlast the rows.
        with muted():
            summarise(model)
    return model


def _refuse_idle(spec: Spec, recipe: Recipe, options: FitOptions) -> None:
    if not any(smooth.is_estimated for _, smooth, _ in spec.smooths()):
        for name in ("criterion", "select"):
            if (value := getattr(options, name)) != getattr(DEFAULT_OPTIONS, name):
                reason = f"{recipe.formula.text!r} has no smooth whose smoothness is estimated"
                raise IdleArgumentError(f"{name}={value!r} has no effect, as {reason}.", name)
