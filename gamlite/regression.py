"""`lm`, `glm` and `gam`: thin entries to one engine."""

from dataclasses import replace
from typing import Any

from gamlite.errors import FormulaError, IdleArgumentError, check_choice
from gamlite.families import as_family
from gamlite.families.base import Family
from gamlite.families.continuous import Gaussian
from gamlite.families.cox import Cox
from gamlite.families.distributional import with_parts
from gamlite.families.quantile import Quantile
from gamlite.fits.quantile import QuantileFit
from gamlite.fits.regression import AdditiveFit, RegressionFit
from gamlite.fits.survival import SurvivalFit
from gamlite.fitting.firth import check_firth
from gamlite.fitting.growth import solve_growing
from gamlite.fitting.options import DEFAULT_OPTIONS, FitOptions
from gamlite.fitting.parts import given_parts, learn_terms
from gamlite.fitting.refit import design_for
from gamlite.fitting.request import Request, read_request
from gamlite.fitting.sweeps import fit_by_sweeps
from gamlite.formula.scope import Scope, caller_scope
from gamlite.inference.summary import summarise
from gamlite.results.model import Model
from gamlite.results.recipe import Recipe
from gamlite.results.solution import Solution
from gamlite.results.solved_predictor import SolvedPredictor
from gamlite.results.variance_components import boundary_remarks
from gamlite.runtime import computation, muted
from gamlite.spellings import explains_arguments
from gamlite.terms.local import is_local
from gamlite.terms.random import check_replicated
from gamlite.terms.series import AR1, columns_of
from gamlite.terms.spec import Spec

# The families whose fits have methods and a title of their own.
_OWN_RESULTS: dict[type[Family], tuple[type[AdditiveFit], str]] = {
    Cox: (SurvivalFit, "Proportional hazards model"),
    Quantile: (QuantileFit, "Quantile regression"),
}


@explains_arguments
def lm(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    env: Scope | None = None,
    criterion: str = "REML",
    correlation: AR1 | None = None,
) -> RegressionFit:
    """Fit a linear model by least squares; or with random effects or correlated errors, by REML.

    Parameters
    ----------
    formula : str
        R's notation, such as `"wage ~ ns(age, df=4) + education"`, with any of lme4's terms, such as `(1 + x |
        subject)`.
    data : DataFrame or other table
        A pandas, polars or Arrow table or a dict of columns; the path of a Parquet file or folder; or a Dask frame.
        Rows with a missing value in a column that the formula uses are left out.
    weights : str or array_like, optional
        Inverse variances, up to a factor: a column's name, an array, or a Series matched by index.
    subset : str or array_like, optional
        The rows to fit: a condition such as `"age > 30"`, or True or False for each row.
    offset : str or array_like, optional
        A known part of the linear predictor: a column's name, an expression such as `"log(exposure)"`, or a number
        for each row. It joins the formula as `offset()`, so predictions use it; an array, as a column named "offset".
    env : dict, optional
        The constants and functions that the formula names; by default, the caller's.
    criterion : {"REML", "ML"}
        How the variances of random effects, and a correlation of the errors, are estimated.
    correlation : AR1, optional
        Errors that are correlated in time, as in `gl.AR1("day", by="station")`.

    Returns
    -------
    RegressionFit
        With its `summary()`, predictions, effects and plots.

    Examples
    --------
    >>> wage = gl.load_dataset("Wage")
    >>> fit = gl.lm("wage ~ age + jobclass", wage)
    >>> fit.params.round(2).tolist()
    [76.63, 0.64, 15.92]
    >>> mixed = gl.lm("wage ~ age + (1 | education)", wage)
    >>> mixed.variance_components["estimate"].round(1).tolist()
    [25.3, 35.9]
    """
    scope = caller_scope(env)
    check_choice("criterion", criterion, ("REML", "ML"))
    options = FitOptions(criterion=criterion, correlation=correlation)
    with computation() as notes:
        request = read_request(formula, data, weights, scope, columns_of(correlation), subset=subset, offset=offset)
        request.refuse_smooths(lm, takes_groups=True)
        is_marginal = request.is_grouped or correlation is not None
        if not is_marginal and criterion != "REML":
            reason = f"{formula!r} has no random effect and its errors no correlation"
            raise IdleArgumentError(f"criterion={criterion!r} has no effect, as {reason}.", "criterion")
        title = "Linear mixed model" if request.is_grouped else "Linear model"
        recipe = request.recipe(lm, **({"criterion": criterion, "correlation": correlation} if is_marginal else {}))
        return RegressionFit(fit_terms(title, request, recipe, Gaussian(), notes, options, is_marginal))


@explains_arguments
def glm(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    env: Scope | None = None,
    family: str | Family = "gaussian",
    link: str | None = None,
    dispersion: str | None = None,
    zero: str | None = None,
    firth: bool = False,
) -> RegressionFit:
    """Fit a generalised linear model; or with random effects, a mixed one by Laplace's approximation.

    Parameters
    ----------
    formula : str
        As in `lm`.
    data : DataFrame or other table
        As in `lm`.
    weights : str or array_like, optional
        As in `lm`.
    subset : str or array_like, optional
        As in `lm`.
    offset : str or array_like, optional
        As in `lm`.
    env : dict, optional
        As in `lm`.
    family : str or family
        "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "quasibinomial", "quasipoisson",
        "negative_binomial", "tweedie", "beta" (shares), "student_t" (numbers with outliers), "ordinal",
        "multinomial" or "cox" (for `Surv(time, event)`); or one with a known parameter, such as
        `gl.Tweedie(power=1.5)` or `gl.Quantile(0.9)`.
    link : str, optional
        By default, R's for the family. One that takes "sqrt" takes any positive power, as in "power(1/3)".
    dispersion : str, optional
        A formula such as `"~ x"` for the log of the family's own parameter: the Gaussian's variance, gamma's φ, the
        negative binomial's θ, beta's precision, or t's squared scale.
    zero : str, optional
        A formula for the log odds of an excess zero, in the Poisson or negative binomial family.
    firth : bool
        Whether to add Firth's penalty, which keeps logistic and Poisson estimates finite under separation.

    Returns
    -------
    RegressionFit
        With its `summary()`, predictions, effects and plots.

    Examples
    --------
    >>> wage = gl.load_dataset("Wage")
    >>> fit = gl.glm("I(wage > 150) ~ age", wage, family="binomial")
    >>> fit.predict({"age": [30, 50]}).round(3).tolist()
    [0.084, 0.131]
    """
    scope, chosen, options = caller_scope(env), as_family(family, link), FitOptions(firth=firth)
    parts = given_parts(dispersion=dispersion, zero=zero)
    whole = with_parts(chosen, "dispersion" in parts, "zero" in parts)
    if firth:
        check_firth(whole)
    with computation() as notes:
        request = read_request(formula, data, weights, scope, subset=subset, offset=offset, parts=parts)
        request.refuse_smooths(glm, takes_groups=True)
        recipe = request.recipe(glm, family=chosen, **parts, **({"firth": True} if firth else {}))
        # A quantile has no likelihood to integrate, so its random effects are penalties, as in gam.
        is_marginal = request.is_grouped and not isinstance(whole, Quantile)
        if is_marginal:
            options = replace(options, criterion="ML", laplace=not whole.is_least_squares)
        title = "Generalised linear mixed model" if request.is_grouped else "Generalised linear model"
        result, title = _OWN_RESULTS.get(type(whole), (RegressionFit, title))
        whole = whole.with_smooth_loss(request.is_grouped)
        return result(fit_terms(title, request, recipe, whole, notes, options, is_marginal))


@explains_arguments
def gam(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    env: Scope | None = None,
    family: str | Family = "gaussian",
    link: str | None = None,
    dispersion: str | None = None,
    zero: str | None = None,
    criterion: str = "REML",
    gamma: float = 1.0,
    solver: str = "auto",
    select: bool = False,
    correlation: AR1 | None = None,
) -> AdditiveFit:
    """Fit a generalised additive model: a `glm` whose formula may hold `s`, `te`, `ti` and `lo` terms.

    Parameters
    ----------
    formula : str
        As in `lm`.
    data : DataFrame or other table
        As in `lm`.
    weights : str or array_like, optional
        As in `lm`.
    subset : str or array_like, optional
        As in `lm`.
    offset : str or array_like, optional
        As in `lm`.
    env : dict, optional
        As in `lm`.
    family : str or family
        As in `glm`.
    link : str, optional
        As in `glm`.
    dispersion, zero : str, optional
        As in `glm`, and they may hold smooths too.
    criterion : str
        How smoothness is chosen: "REML", "ML", "GCV" (UBRE where the dispersion is known) or "LOOCV".
    gamma : float
        What each degree of freedom costs in GCV. Above 1, as at the usual 1.4, it gives smoother curves.
    solver : str
        "direct", "backfit", or "auto", which backfits only where there is a `lo` term.
    select : bool
        Whether each estimated smooth may shrink to nothing, and not just to a line.
    correlation : AR1, optional
        As in `lm`, for the Gaussian family.

    Returns
    -------
    AdditiveFit
        With its `summary()`, predictions, effects and plots.

    Notes
    -----
    `s(x)` is a cubic smoothing spline whose basis grows where the curve needs it, and `s(x, z)` a thin plate.
    Their arguments are:

    - `df`: A fixed smoothness, as in R's gam, where 1 is a straight line. `s(x, 4)` means the same.
    - `lam`: A fixed penalty, in `RSS + lam * ∫f''²` and the units of `x`. `fx=True` means none.
    - `sp`: A fixed penalty in mgcv's units, which gives mgcv's fit for the same `bs` and `k`.
    - `k`: The size of the basis, which then does not grow.
    - `bs`: "cr" (cubic), "cc" (cyclic), "ps" (P-spline), "cp" (cyclic P-spline), "tp" (thin plate), "cs" and "ts" (a
      cubic and a thin plate that may shrink to nothing), "ad" (adaptive: its smoothness varies along `x`), "bs"
      (B-spline), "gp" (Gaussian process), "ds" (Duchon), "sos" (on the sphere, of latitude and longitude in degrees),
      "re" (a random effect), or for `s(x, g, bs="fs")`, a curve for each level that is shrunk to zero.
    - `by`: A factor or `interaction(g, h)`, for a curve at each level; or a number that multiplies the curve.
    - `id`: A name or number. Smooths that have the same one share their `lam`, and each keeps its own knots.
    - `constraint`: "increasing", "decreasing", "convex" or "concave", or a list of two. It is for "cr" and "ps".
    - `knots`: The knots of a cubic spline.
    - `period`: The length of a cycle, or its two ends.
    - `m`: For a P-spline, its degree less one and the order of its differences; for a thin plate, the order of its
      penalty; for "ad", the number of penalties; and for "gp" and "ds", the kernel, as in mgcv.
    - `pc`: The point at which the curve is zero, in place of summing to zero.

    `te(x, z)` is a tensor product and `ti(x, z)` its pure interaction. They take `k`, `bs`, `by`, `m`, `lam`,
    `sp`, `fx`, `id` and `period`, which may have a pair of ends for each margin. `d=[2, 1]` groups the variables
    into margins, and in `ti`, `mc` says which margins are centred. `t2(x, z)` is mgcv's tensor product with a penalty
    for each block, and `lo(x, span=0.5, degree=1)` is a local regression.

    Examples
    --------
    >>> wage = gl.load_dataset("Wage")
    >>> fit = gl.gam("wage ~ s(age) + s(year, df=3) + education", wage)
    >>> fit.edf.round(1).tolist()
    [1.0, 5.3, 3.0, 4.0]
    """
    scope, chosen = caller_scope(env), as_family(family, link)
    options = FitOptions(criterion=criterion, gamma=gamma, solver=solver, select=select, correlation=correlation)
    parts = given_parts(dispersion=dispersion, zero=zero)
    whole = with_parts(chosen, "dispersion" in parts, "zero" in parts)
    if correlation is not None and not whole.is_least_squares:
        raise ValueError(
            "correlation= is for the Gaussian family with the identity link and one variance. In other families, give "
            "each time a random effect or a smooth, or use robust(lags=)."
        )
    with computation() as notes:
        request = read_request(
            formula, data, weights, scope, columns_of(correlation), subset=subset, offset=offset, parts=parts
        )
        given: dict[str, Any] = parts | ({} if correlation is None else {"correlation": correlation})
        given |= {} if gamma == 1 else {"gamma": float(gamma)}
        recipe = request.recipe(gam, family=chosen, criterion=criterion, solver=solver, select=select, **given)
        result, title = _OWN_RESULTS.get(type(whole), (AdditiveFit, "Generalised additive model"))
        swept = fit_by_sweeps(title, request, recipe, whole, notes) if options == DEFAULT_OPTIONS else None
        return result(swept or fit_terms(title, request, recipe, whole.with_smooth_loss(True), notes, options))


def fit_terms(
    title: str,
    request: Request,
    recipe: Recipe,
    family: Family,
    notes: list[str],
    options: FitOptions = DEFAULT_OPTIONS,
    is_marginal: bool = False,
) -> Model:
    """Learn the request's terms and fit them."""
    response = request.response(family)
    family = family.with_levels(response.levels) if response.levels else family
    spec, (learner, *others) = learn_terms(request, family, options)
    local = [term for term in spec.terms if is_local(term)]
    if local and options.solver == "direct":
        raise FormulaError(f"{local[0].label} can only be fitted by backfitting. Leave solver at 'auto'.")
    if recipe.function is gam:
        _refuse_idle(spec, recipe, options)
    for term in spec.terms:
        if term.is_random and family.is_least_squares and not options.correlation:
            check_replicated(term, request.source)
    solution = solve_growing(design_for(spec, response, family, request.source, options), learner, options, others)
    model = Model(
        title=title + _method_in_words(solution, options, is_marginal),
        recipe=recipe,
        source=request.source,
        response=response,
        family=solution.family,
        predictor=SolvedPredictor(solution),
        deviance=solution.deviance,
        converged=solution.converged,
        notes=tuple(notes),
        remarks=tuple(boundary_remarks(solution)),
        criterion=options.criterion,
        is_marginal=is_marginal,
    )
    if request.source.is_temporary:
        # Its statistics are kept, and so outlast the rows.
        with muted():
            summarise(model)
    return model


def _method_in_words(solution: Solution, options: FitOptions, is_marginal: bool) -> str:
    """What follows the kind of model in a fit's title."""
    words = ""
    if solution.local is not None or options.solver == "backfit":
        words += ", by backfitting"
    if options.firth:
        words += ", with Firth's penalty"
    if options.correlation:
        words += " with AR(1) errors"
    if is_marginal:
        words += f", by {options.criterion}"
        if options.laplace:
            words += " (Laplace)"
    elif solution.estimates_smoothness:
        words += f", smoothness by {options.criterion}"
        if options.gamma != 1:
            words += f" (gamma = {options.gamma:g})"
    return words


def _refuse_idle(spec: Spec, recipe: Recipe, options: FitOptions) -> None:
    if not any(smooth.is_estimated for _, smooth, _ in spec.smooths()):
        for name in ("gamma", "criterion", "select"):
            is_used = name == "criterion" and options.correlation is not None
            if (value := getattr(options, name)) != getattr(DEFAULT_OPTIONS, name) and not is_used:
                reason = f"{recipe.formula.text!r} has no smooth whose smoothness is estimated"
                raise IdleArgumentError(f"{name}={value!r} has no effect, as {reason}.", name)
