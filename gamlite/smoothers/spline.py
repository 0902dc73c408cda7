"""`smooth_spline`."""

from dataclasses import replace
from typing import Any

from gamlite.families.continuous import Gaussian
from gamlite.fits.regression import AdditiveFit
from gamlite.fitting.options import FitOptions
from gamlite.fitting.request import read_request
from gamlite.formula.scope import Scope, caller_scope
from gamlite.formula.syntax import Call, Constant
from gamlite.formula.variable import number
from gamlite.regression import fit_terms
from gamlite.runtime import computation
from gamlite.smoothers.banded_fit import fit_banded
from gamlite.smoothers.predictors import plain_predictors
from gamlite.spellings import explains_arguments

# More than R's smooth.spline has for up to a thousand rows, as some of these go to the tails.
_FIRST_KNOTS = 150
_TITLE = "Smoothing spline"


@explains_arguments
def smooth_spline(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    env: Scope | None = None,
    df: float | None = None,
    lam: float | None = None,
    criterion: str = "LOOCV",
) -> AdditiveFit:
    """Fit a natural cubic smoothing spline.

    Parameters
    ----------
    formula : str
        One predictor, as in `"y ~ x"`.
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
    df : float, optional
        The trace of the smoother, as in R: 2 is a straight line.
    lam : float, optional
        The penalty in `RSS + lam * ∫f''²`, in the units of `x`. Zero interpolates.
    criterion : str
        How to choose the smoothness if neither is given: "LOOCV", "GCV" or "REML".

    Returns
    -------
    AdditiveFit
        With one smooth.

    Examples
    --------
    >>> fit = gl.smooth_spline("wage ~ age", gl.load_dataset("Wage"), df=5)
    >>> fit.predict({"age": [30, 50]}).round(1).tolist()
    [101.9, 119.0]
    """
    scope = caller_scope(env)
    options = FitOptions(criterion=criterion, knots=_FIRST_KNOTS)
    if (df is not None) + (lam is not None) + (criterion != "LOOCV") > 1:
        raise ValueError("df, lam and criterion each set the smoothness. Give only one of them.")
    with computation() as notes:
        request = read_request(formula, data, weights, scope, subset=subset, offset=offset)
        recipe = request.recipe(smooth_spline, df=df, lam=lam, criterion=criterion)
        (x,) = plain_predictors(request.formula, smooth_spline, most=1, takes_offsets=True)
        given = {"lam": lam} if df is None else {"df": number("df", df, least=2) - 1}
        keywords = tuple((key, Constant(value, "")) for key, value in given.items() if value is not None)
        smooth = replace(request.formula, terms=((Call("s", (x,), keywords, f"s({x.text})"),),))
        request = replace(request, formula=smooth)
        model = fit_banded(_TITLE, request, recipe, notes, options)
        return AdditiveFit(model or fit_terms(_TITLE, request, recipe, Gaussian(), notes, options))
