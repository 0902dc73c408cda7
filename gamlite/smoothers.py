"""`smooth_spline` and `loess`: scatterplot smoothers."""

from dataclasses import replace
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.engine.criteria import CRITERIA
from gamlite.errors import FormulaError, check_choice
from gamlite.families.continuous import Gaussian
from gamlite.fit import Fit
from gamlite.formula.algebra import Formula
from gamlite.formula.scope import Scope, caller_scope
from gamlite.formula.syntax import Call, Constant, Node
from gamlite.formula.variable import number
from gamlite.local.cloud import Cloud, Window, span_error
from gamlite.local.surface import Surface
from gamlite.regression import fit_terms
from gamlite.request import read_request
from gamlite.results.loess import LoessPredictor
from gamlite.results.model import Model
from gamlite.runtime import computation

_ROBUST_FITS = 4
# More than R's smooth.spline has for up to a thousand rows, as some of these go to the tails.
_FIRST_KNOTS = 150


def smooth_spline(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    env: Scope | None = None,
    df: float | None = None,
    lam: float | None = None,
    criterion: str = "LOOCV",
) -> Fit:
    """Fit a natural cubic smoothing spline, `"y ~ x"`. The first four arguments are those of `lm`.

    Args:
        df: The trace of the smoother, as in R: 2 is a straight line.
        lam: The penalty in `RSS + lam * ∫f''²`, in the units of `x`. Zero interpolates.
        criterion: How to choose the smoothness if neither is given: "LOOCV", "GCV" or "REML".
    """
    scope = caller_scope(env)
    check_choice("criterion", criterion, CRITERIA)
    if (df is not None) + (lam is not None) + (criterion != "LOOCV") > 1:
        raise ValueError("df, lam and criterion each set the smoothness. Give only one of them.")
    with computation() as notes:
        request = read_request(formula, data, weights, scope)
        recipe = request.recipe(smooth_spline, df=df, lam=lam, criterion=criterion)
        (x,) = _predictors(request.formula, smooth_spline, most=1)
        given = {"lam": lam} if df is None else {"df": number("df", df, least=2) - 1}
        keywords = tuple((key, Constant(value, "")) for key, value in given.items() if value is not None)
        smooth = replace(request.formula, terms=((Call("s", (x,), keywords, f"s({x.text})"),),))
        request = replace(request, formula=smooth)
        return fit_terms("Smoothing spline", request, recipe, Gaussian(), notes, knots=_FIRST_KNOTS)


def loess(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    env: Scope | None = None,
    span: float = 0.75,
    degree: int = 2,
    robust: bool = False,
) -> Fit:
    """Fit a local regression on one to four predictors, `"y ~ x + z"`. The first four arguments are those of `lm`.

    Args:
        span: The share of the rows in each neighbourhood.
        degree: Of the local polynomial: 0, 1 or 2.
        robust: Whether to refit with bisquare weights, so that outliers count little (R's "symmetric").
    """
    scope, family = caller_scope(env), Gaussian()
    check_choice("robust", robust, (False, True))
    with computation() as notes:
        request = read_request(formula, data, weights, scope)
        nodes = _predictors(request.formula, loess, most=4)
        window = Window.learn([request.learner().freezer.variable(node) for node in nodes], span, degree)
        response, table = request.response(family), request.source.sample(request.source.census.n)
        cloud, codes = Cloud.of(window, table)
        y, prior = response.observe(table)
        y = y - response.mean

        surface = linear = Surface.fit(cloud, sums := cloud.sums(codes, prior, y))
        fitted, self_weights, _, squares = linear.at_points()
        trace, squares = float(self_weights @ sums[0]), float(squares @ cloud.counts)
        if (df_resid := table.n - 2 * trace + squares) < 1e-6 * table.n:
            raise span_error(window, table.n, "the fit passes through every row")
        prior, dispersion = np.ones(table.n) if prior is None else prior, None
        if robust:
            surface, fitted, pseudo_residuals = _robustly(cloud, codes, y, prior, fitted)
            dispersion = float(prior @ pseudo_residuals**2 / df_resid)

        label = f"lo({', '.join(node.text for node in nodes)})"
        mean = float(fitted @ cloud.counts / table.n)
        predictor = LoessPredictor(
            label, nodes, response.mean, mean, surface, linear if robust else None, trace, squares
        )
        title = f"{'Robust local' if robust else 'Local'} regression, span {window.span:g}, degree {window.degree}"
        recipe = request.recipe(loess, span=span, degree=degree, robust=robust)
        deviance = float(prior @ np.square(y - fitted[codes]))
        remarks = (f"The smoother has {trace:.2f} effective degrees of freedom (its trace).",)
        model = Model(title, recipe, request.source, response, family, predictor, deviance, True, tuple(notes), remarks)
        return Fit(replace(model, own_dispersion=dispersion))


def _predictors(formula: Formula, function: Any, most: int) -> tuple[Node, ...]:
    """The variables of the right side. As in R's loess, x + z and x * z mean the same surface."""
    nodes = tuple(dict.fromkeys(node for term in formula.terms for node in term))
    if formula.offsets or not formula.intercept or not 1 <= len(nodes) <= most:
        shape = "one predictor, as in 'y ~ x'" if most == 1 else f"one to {most} predictors, as in 'y ~ x + z'"
        raise FormulaError(f"{function.__name__}() takes {shape}, and nothing else. For {formula.text!r}, use gam().")
    return nodes


def _robustly(cloud: Cloud, codes: Array, y: Array, prior: Array, fitted: Array) -> tuple[Surface, Array, Array]:
    """Bisquare refits. The residuals of their pseudo-values give a dispersion that outliers do not inflate."""
    for _ in range(_ROBUST_FITS - 1):
        residuals = y - fitted[codes]
        reach = max(6 * np.median(np.abs(residuals)), 1e-12 * np.abs(y).max(), 1e-300)
        robustness = np.maximum(1 - (residuals / reach) ** 2, 0) ** 2
        # Never quite zero, so that a neighbourhood of outliers still has a fit.
        weights = prior * np.maximum(robustness, 1e-16)
        sums = cloud.sums(codes, weights, y)
        # This makes the surface's sums of squares its variances, as a row's variance is 1 / prior.
        sums[2] = np.bincount(codes, weights**2 / prior)
        surface = Surface.fit(cloud, sums)
        fitted = surface.at_points(1)[0]
    residuals = y - fitted[codes]
    scaled = np.abs(residuals) * np.sqrt(prior)
    slopes = np.sqrt(robustness) * (1 - 5 * (scaled / max(6 * np.median(scaled), 1e-12 * reach)) ** 2)
    pseudo = fitted[codes] + robustness * residuals / slopes.mean()
    return surface, fitted, pseudo - Surface.fit(cloud, cloud.sums(codes, prior, pseudo)).at_points(1)[0][codes]
