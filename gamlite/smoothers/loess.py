"""`loess`: local regression."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.errors import check_choice
from gamlite.families.continuous import Gaussian
from gamlite.fits.inference import WithCriteria, WithIntervals
from gamlite.fits.terms import WithTerms
from gamlite.fitting.request import read_request
from gamlite.formula.scope import Scope, caller_scope
from gamlite.local.cloud import Cloud, Window, span_error
from gamlite.local.surface import Surface
from gamlite.results.model import Model
from gamlite.results.rowless import restore_model
from gamlite.runtime import computation
from gamlite.smoothers.loess_predictor import LoessPredictor
from gamlite.smoothers.predictors import plain_predictors
from gamlite.spellings import explains_arguments
from gamlite.state import Record, require

# As in R's loess: the plain fit, and three with robustness weights.
_ROBUST_FITS = 4


@dataclass(frozen=True, eq=False, repr=False)
class LoessFit(WithIntervals, WithTerms, WithCriteria):
    """The result of `loess`. It has a curve with pointwise bands, but no coefficients.

    Examples
    --------
    >>> fit = gl.loess("wage ~ age", gl.load_dataset("Wage"))
    >>> fit.predict_interval({"age": [40]}).round(1).to_numpy().tolist()
    [[119.2, 1.4, 116.5, 121.9]]
    """

    kind = "fit.loess"
    _explanation = "It has a curve and no coefficients. For those, use gam() with a lo() term."

    @classmethod
    def restore(cls, saved: Record) -> Self:
        model = restore_model(saved)
        assert isinstance(model.predictor, LoessPredictor)
        surfaces = [each for each in (model.predictor.surface, model.predictor.linear) if isinstance(each, Surface)]
        require(all(surface.cloud.counts.sum() == model.source.summary.n for surface in surfaces))
        return cls(model)


@explains_arguments
def loess(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    env: Scope | None = None,
    span: float = 0.75,
    degree: int = 2,
    robust: bool = False,
) -> LoessFit:
    """Fit a local regression.

    Parameters
    ----------
    formula : str
        One to four predictors, as in `"y ~ x + z"`.
    data : DataFrame or other table
        As in `lm`.
    weights : str or array_like, optional
        As in `lm`.
    subset : str or array_like, optional
        As in `lm`.
    offset : str or array_like, optional
        Refused, as the curve has no other terms: subtract it on the left, as in `"I(y - z) ~ x"`.
    env : dict, optional
        As in `lm`.
    span : float
        The share of the rows in each neighbourhood.
    degree : int
        Of the local polynomial: 0, 1 or 2.
    robust : bool
        Whether to refit with bisquare weights, so that outliers count little (R's "symmetric").

    Returns
    -------
    LoessFit
        The curve or surface.

    Notes
    -----
    A neighbourhood is the nearest floor(n * span) rows, tied or not, with tricube weights. It must hold two more rows
    than the polynomial has terms. A span above 1 stretches the distance to the farthest row by its square root. Several
    predictors are each scaled by their sd after trimming 10% from each end. Where tied neighbours cannot determine the
    polynomial, its highest terms are left out. Beyond the data, the local polynomial is extrapolated.

    A robust fit is four fits in all, with bisquare weights at six times the median absolute residual, and its
    dispersion comes from pseudo-values. With L the smoother matrix, `edf` is tr L and `df_resid` is tr (I - L)'(I - L).

    Up to about 15 million pairs of a distinct point and a neighbour, which is 4,500 rows at the default span, every fit
    and prediction is exact. Larger fits are exact at the nodes of a grid, and cubic between them. The grid is refined
    until, at test points, the fit is within 0.02% of its range of the definition and the variance within 0.5%. If that
    cannot be reached, a fit of up to 60,000 distinct points is computed exactly after all, and a larger one warns of
    any error above 1%.

    Examples
    --------
    >>> fit = gl.loess("wage ~ age", gl.load_dataset("Wage"), span=0.5)
    >>> fit.predict({"age": [30, 50]}).round(1).tolist()
    [102.3, 116.8]
    """
    scope, family = caller_scope(env), Gaussian()
    check_choice("robust", robust, (False, True))
    with computation() as notes:
        request = read_request(formula, data, weights, scope, subset=subset, offset=offset)
        nodes = plain_predictors(request.formula, loess, most=4)
        window = Window.learn([request.learner().freezer.variable(node) for node in nodes], span, degree)
        response, table = request.response(family), request.source.sample(request.source.summary.n)
        cloud, codes = Cloud.of(window, table)
        y, prior = response.observe(table)
        y = y - response.mean

        sums = cloud.sums(codes, prior, y)
        surface = linear = Surface.fit(cloud, sums)
        fitted, self_weights, _, squares = linear.at_points()
        trace, squares = float(self_weights @ sums[0]), float(squares @ cloud.counts)
        if (df_resid := table.n - 2 * trace + squares) < 1e-6 * table.n:
            raise span_error(window, table.n, "the fit passes through every row")
        prior = np.ones(table.n) if prior is None else prior
        dispersion = None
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
        model = Model(
            title=title,
            recipe=recipe,
            source=request.source,
            response=response,
            family=family,
            predictor=predictor,
            deviance=deviance,
            notes=tuple(notes),
            remarks=remarks,
            own_dispersion=dispersion,
        )
        return LoessFit(model)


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
