"""The functions that make a Path from a formula."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np

from gamlite.errors import FormulaError, check_choice, check_whole
from gamlite.families import as_family
from gamlite.families.base import Family
from gamlite.fitting.request import Request, read_request
from gamlite.formula.scope import Scope, caller_scope
from gamlite.formula.syntax import Call
from gamlite.paths.components import Components
from gamlite.paths.folds import read_folds
from gamlite.paths.help import with_shared_help
from gamlite.paths.least_angle import LeastAngle
from gamlite.paths.method import Method
from gamlite.paths.path import Path
from gamlite.paths.penalties import PenaltyOptions
from gamlite.paths.subsets import Subsets
from gamlite.paths.task import Task
from gamlite.runtime import computation
from gamlite.spellings import explains_arguments
from gamlite.terms.response import Response, learn_response
from gamlite.terms.spec import Spec

_FAMILIES = ("gaussian", "binomial", "poisson", "quasibinomial", "quasipoisson")
_DIRECTIONS = {"forward": "Forward selection", "backward": "Backward selection", "both": "Stepwise selection"}


@explains_arguments
@with_shared_help
def best_subset(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    env: Scope | None = None,
    max_size: int | None = None,
    unit: str = "term",
    cv: Any = 10,
    seed: int = 0,
) -> Path:
    """Find the least-squares subset of each size, exactly, by branch and bound.

    Parameters
    ----------
    <formula and data>
    <weights and env>
    <subsets>
    <cv and seed>

    Returns
    -------
    Path
        The best model of each `size`.

    Examples
    --------
    >>> hitters = gl.load_dataset("Hitters")
    >>> path = gl.best_subset("Salary ~ Hits + Walks + Years + Errors", hitters)
    >>> path.selected[2]
    ('Hits', 'Years')
    """
    arguments = {"max_size": max_size, "unit": unit}
    method = _subsets("Best subsets", "all", max_size, unit)
    return _path(best_subset, method, arguments, formula, data, weights, subset, offset, caller_scope(env), cv, seed)


@explains_arguments
@with_shared_help
def stepwise(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    env: Scope | None = None,
    direction: str = "forward",
    family: str | Family = "gaussian",
    max_size: int | None = None,
    unit: str = "term",
    cv: Any = 10,
    seed: int = 0,
) -> Path:
    """Find a subset of each size, by the steps that leave the least deviance.

    Parameters
    ----------
    <formula and data>
    <weights and env>
    direction : {"forward", "backward", "both"}
        "both" drops units after each addition, for as long as that gives the best model yet met at its size.
    <family>
    <subsets>
    <cv and seed>

    Returns
    -------
    Path
        A model of each `size`.

    Examples
    --------
    >>> hitters = gl.load_dataset("Hitters")
    >>> path = gl.stepwise("Salary ~ Hits + Walks + Years + Errors", hitters, direction="backward")
    >>> path.best("bic").formula
    'Salary ~ Hits + Walks + Years'
    """
    check_choice("direction", direction, _DIRECTIONS)
    arguments = {"direction": direction, "family": _family(family), "max_size": max_size, "unit": unit}
    method = _subsets(_DIRECTIONS[direction], direction, max_size, unit)
    return _path(stepwise, method, arguments, formula, data, weights, subset, offset, caller_scope(env), cv, seed)


@explains_arguments
@with_shared_help
def elastic_net(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    env: Scope | None = None,
    l1_ratio: float = 0.5,
    family: str | Family = "gaussian",
    lam: Any = None,
    standardize: bool = True,
    unpenalized: str | Sequence[str] = (),
    penalties: Mapping[str, float] | None = None,
    nonnegative: bool = False,
    unit: str = "column",
    cv: Any = 10,
    seed: int = 0,
) -> Path:
    """Shrink and select by a mixture of the lasso and ridge penalties.

    The fit minimises `deviance / 2n + lam * (l1_ratio * |b|_1 + (1 - l1_ratio) / 2 * |b|^2)`.

    Parameters
    ----------
    <formula and data>
    <weights and env>
    l1_ratio : float, default 0.5
        From 0, which is ridge, to 1, which is the lasso.
    <family>
    <shrinkage>
    <groups>
    <cv and seed>

    Returns
    -------
    Path
        A model for each `lam`, from the largest down.

    Examples
    --------
    >>> hitters = gl.load_dataset("Hitters")
    >>> path = gl.elastic_net("Salary ~ Hits + Walks + Years + Errors", hitters, l1_ratio=0.9, lam=[300, 10])
    >>> path.table["nonzero"].tolist()
    [0, 4]
    """
    if isinstance(l1_ratio, bool) or not (isinstance(l1_ratio, Real) and 0 <= l1_ratio <= 1):
        raise ValueError(f"l1_ratio={l1_ratio!r} must lie between 0 (ridge) and 1 (lasso).")
    options = PenaltyOptions(
        title=f"Elastic net (l1_ratio = {l1_ratio:g})",
        l1_ratio=l1_ratio,
        lam=lam,
        standardize=standardize,
        unpenalized=unpenalized,
        penalties=penalties,
        nonnegative=nonnegative,
        unit=unit,
    )
    arguments = {"family": _family(family), **options.arguments()}
    arguments["l1_ratio"] = float(l1_ratio)
    return _path(
        elastic_net, options.method, arguments, formula, data, weights, subset, offset, caller_scope(env), cv, seed
    )


@explains_arguments
@with_shared_help
def lasso(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    env: Scope | None = None,
    family: str | Family = "gaussian",
    lam: Any = None,
    standardize: bool = True,
    unpenalized: str | Sequence[str] = (),
    penalties: Mapping[str, float] | None = None,
    nonnegative: bool = False,
    unit: str = "column",
    cv: Any = 10,
    seed: int = 0,
) -> Path:
    """Shrink the slopes, and set some to zero, by minimising `deviance / 2n + lam * |b|_1`.

    Parameters
    ----------
    <formula and data>
    <weights and env>
    <family>
    <shrinkage>
    <groups>
    <cv and seed>

    Returns
    -------
    Path
        A model for each `lam`, from the largest down.

    Examples
    --------
    >>> hitters = gl.load_dataset("Hitters")
    >>> path = gl.lasso("Salary ~ Hits + Walks + Years + Errors", hitters)
    >>> float(path.at(50).params["Errors"])
    0.0
    >>> groups = gl.lasso("wage ~ ns(age, 4) + education + race", gl.load_dataset("Wage"), unit="term")
    >>> bool(groups.at(4).params.filter(like="race").any())
    False
    """
    options = PenaltyOptions(
        title="Lasso",
        l1_ratio=1,
        lam=lam,
        standardize=standardize,
        unpenalized=unpenalized,
        penalties=penalties,
        nonnegative=nonnegative,
        unit=unit,
    )
    arguments = {"family": _family(family), **options.arguments()}
    return _path(lasso, options.method, arguments, formula, data, weights, subset, offset, caller_scope(env), cv, seed)


@explains_arguments
@with_shared_help
def ridge(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    env: Scope | None = None,
    family: str | Family = "gaussian",
    lam: Any = None,
    standardize: bool = True,
    unpenalized: str | Sequence[str] = (),
    penalties: Mapping[str, float] | None = None,
    nonnegative: bool = False,
    cv: Any = 10,
    seed: int = 0,
) -> Path:
    """Shrink the slopes by minimising `deviance / 2n + lam / 2 * |b|^2`.

    Parameters
    ----------
    <formula and data>
    <weights and env>
    <family>
    <shrinkage>
    <cv and seed>

    Returns
    -------
    Path
        A model for each `lam`, from the largest down.

    Examples
    --------
    >>> hitters = gl.load_dataset("Hitters")
    >>> path = gl.ridge("Salary ~ Hits + Walks + Years + Errors", hitters, lam=[1, 0])
    >>> path.table["df"].round(1).tolist()
    [2.9, 5.0]
    """
    options = PenaltyOptions(
        title="Ridge regression",
        l1_ratio=0,
        lam=lam,
        standardize=standardize,
        unpenalized=unpenalized,
        penalties=penalties,
        nonnegative=nonnegative,
    )
    arguments = {"family": _family(family), **options.arguments()}
    return _path(ridge, options.method, arguments, formula, data, weights, subset, offset, caller_scope(env), cv, seed)


@explains_arguments
@with_shared_help
def lars(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    env: Scope | None = None,
    lasso: bool = False,
    cv: Any = 10,
    seed: int = 0,
) -> Path:
    """Least angle regression: columns enter one at a time, and stay equally correlated with the residuals.

    Parameters
    ----------
    <formula and data>
    <weights and env>
    lasso : bool, default False
        Whether a column leaves when its coefficient reaches zero. The steps are then the corners of the
        lasso's path, at the table's `lam`.
    <cv and seed>

    Returns
    -------
    Path
        A model for each `step`.

    Examples
    --------
    >>> hitters = gl.load_dataset("Hitters")
    >>> gl.lars("Salary ~ Hits + Walks + Years + Errors", hitters).selected[1]
    ('Walks',)
    """
    check_choice("lasso", lasso, (False, True))
    method = LeastAngle("Least angle regression (lasso)" if lasso else "Least angle regression", lasso)
    return _path(
        lars, lambda _: method, {"lasso": lasso}, formula, data, weights, subset, offset, caller_scope(env), cv, seed
    )


@explains_arguments
@with_shared_help
def pcr(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    env: Scope | None = None,
    max_components: int | None = None,
    standardize: bool = True,
    cv: Any = 10,
    seed: int = 0,
) -> Path:
    """Regress on the first principal components of the columns.

    `cbind(y1, y2) ~ ...` fits several responses.

    Parameters
    ----------
    <formula and data>
    <weights and env>
    <components>
    <cv and seed>

    Returns
    -------
    Path
        A model for each number of `components`, with their `scores` and `loadings`.

    Examples
    --------
    >>> hitters = gl.load_dataset("Hitters")
    >>> path = gl.pcr("Salary ~ Hits + Walks + Years + Errors", hitters, max_components=2)
    >>> path.table["x_variance"].round(2).tolist()
    [0.0, 0.42, 0.71]
    """
    method, arguments = _components("Principal components regression", False, max_components, standardize)
    return _path(pcr, method, arguments, formula, data, weights, subset, offset, caller_scope(env), cv, seed)


@explains_arguments
@with_shared_help
def pls(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    env: Scope | None = None,
    max_components: int | None = None,
    standardize: bool = True,
    cv: Any = 10,
    seed: int = 0,
) -> Path:
    """Partial least squares: regress on the directions that covary most with the response.

    `cbind(y1, y2) ~ ...` fits several responses, on the same components.

    Parameters
    ----------
    <formula and data>
    <weights and env>
    <components>
    <cv and seed>

    Returns
    -------
    Path
        A model for each number of `components`, with their `scores` and `loadings`.

    Examples
    --------
    >>> hitters = gl.load_dataset("Hitters")
    >>> path = gl.pls("Salary ~ Hits + Walks + Years + Errors", hitters, max_components=2)
    >>> path.scores.shape
    (263, 2)
    """
    method, arguments = _components("Partial least squares", True, max_components, standardize)
    return _path(pls, method, arguments, formula, data, weights, subset, offset, caller_scope(env), cv, seed)


MethodMaker = Callable[[Spec], Method]


def _path(
    function: Callable[..., Path],
    make: MethodMaker,
    arguments: dict[str, Any],
    formula: str,
    data: Any,
    weights: Any,
    subset: Any,
    offset: Any,
    scope: Scope,
    cv: Any,
    seed: int,
) -> Path:
    family = arguments.get("family", as_family("gaussian"))
    with computation() as notes:
        request = read_request(formula, data, weights, scope, subset=subset, offset=offset)
        request.refuse_smooths(function)
        responses = _responses(request, family, takes_several=function in (pls, pcr))
        response, spec = responses[0], request.learner().spec(request.formula)
        method, folds = make(spec), read_folds(cv, seed, data, request.source, response)
        if isinstance(method, Subsets):
            method.check_effort(response.n, family.is_least_squares, folds.count)
        task = Task(request.recipe(function, **arguments, cv=None), request.source, responses, family, spec, method)
        return Path(task, task.run(folds), tuple(notes))


def _responses(request: Request, family: Family, takes_several: bool) -> tuple[Response, ...]:
    left = request.formula.response
    if not (takes_several and isinstance(left, Call) and left.name == "cbind"):
        return (request.response(family),)
    if left.keywords or len(set(left.args)) < max(len(left.args), 1):
        raise FormulaError(f"{left.text}: give each response once, without names, as in cbind(y1, y2).")
    return tuple(learn_response(node, request.learner().freezer, family) for node in left.args)


def _family(family: Any) -> Family:
    chosen = as_family(family)
    if chosen.name not in _FAMILIES or not chosen.is_canonical:
        raise ValueError(
            f"Paths take the gaussian, binomial and poisson families with their usual links, not {chosen.name} "
            f"with the {chosen.link} link. To compare such models, use cross_validate()."
        )
    return chosen


def _subsets(title: str, direction: str, max_size: int | None, unit: str) -> MethodMaker:
    check_choice("unit", unit, ("term", "column"))
    if max_size is not None:
        check_whole("max_size", max_size)

    def make(spec: Spec) -> Method:
        widths = [len(term.names) for term in spec.terms]
        edges = np.cumsum([0, *widths]) if unit == "term" else np.arange(sum(widths) + 1)
        margins = np.array(_margins(spec) if unit == "term" else [], np.intp).reshape(-1, 2)
        most = len(edges) - 1 if max_size is None else min(int(max_size), len(edges) - 1)
        return Subsets(f"{title} of {unit}s", direction=direction, unit=unit, most=most, edges=edges, margins=margins)

    return make


def _margins(spec: Spec) -> list[tuple[int, int]]:
    """The place of each interaction, with that of each term inside it."""
    places = {frozenset(term.factors): place for place, term in enumerate(spec.terms)}
    return [
        (place, places[frozenset(part)])
        for place, term in enumerate(spec.terms)
        for size in range(1, len(term.factors))
        for part in combinations(term.factors, size)
        if frozenset(part) in places
    ]


def _components(
    title: str, is_supervised: bool, most: int | None, standardize: bool
) -> tuple[MethodMaker, dict[str, Any]]:
    check_choice("standardize", standardize, (False, True))
    if most is not None:
        check_whole("max_components", most)
    method = Components(title, is_supervised, None if most is None else int(most), standardize)
    return lambda _: method, {"max_components": most, "standardize": standardize}
