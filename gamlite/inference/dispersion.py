"""Whether counts vary more than their family allows, and how well a family's own parameters are known."""

import numpy as np
from scipy import special

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.families.several import Several
from gamlite.inference.robust import robust_kind
from gamlite.linalg.gram import Gram
from gamlite.results.model import Model
from gamlite.results.own_parameters import own_parameter_table
from gamlite.terms.response import Observed

# Overdispersion is clear when it has this p-value, and makes the errors at least a tenth too small.
_CLEAR_PVALUE, _CLEAR_RATIO = 1e-3, 1.25
_EXTRA_ERRORS = "errors of the family's parameters"


def overdispersion_remarks(model: Model) -> list[str]:
    """By Farrington's (1996) form of Pearson's statistic, whose variance is at most 2n however small the means are."""
    family = model.family
    if family.estimates_dispersion or not family.overdispersion_remedy or robust_kind(model) or model.df_resid < 1:
        return []

    def sums(table: Table, observed: Observed, eta: Array) -> tuple[float, float, float]:
        y, weights, mu = observed.y, observed.full_weights(), family.mean(eta)
        if len(model.response.inputs) == 2 and table.weights is not None:
            # With counts out of trials, further weights repeat rows.
            weights = weights / table.weights
        residual, variance, _ = family.moments(y, family.functions.clipped(eta), mu)
        skew = (weights > 0) @ (family.variance_slopes(mu)[0] * residual / variance)
        return weights @ (residual**2 / variance), skew, np.abs(y * (1 - y)).sum()

    if "overdispersion" not in model.memo:
        model.memo["overdispersion"] = model.total(sums)
    pearson, skew, between = model.memo["overdispersion"]
    pvalue = special.chdtrc(model.df_resid, max(pearson - skew, 0))
    # Outcomes of 0 and 1 cannot be overdispersed, whatever their weights.
    if not (pvalue < _CLEAR_PVALUE and pearson > _CLEAR_RATIO * model.df_resid and between):
        return []
    return [
        f"The counts are overdispersed: Pearson's statistic is {pearson / model.df_resid:.3g} times its degrees of "
        f"freedom, so the standard errors are too small. Use {family.overdispersion_remedy}, or robust()."
    ]


def extra_errors(model: Model) -> Array:
    """The standard errors of the family's `extra` parameters. NaN if a file lacks them."""
    family = model.family

    def find() -> Array:
        if not (len(family.extra) and model.source.has_rows):
            return np.full(len(family.extra), np.nan)
        _, hessian = model.total(lambda _, rows, eta: family.extra_derivatives(rows.y, eta, rows.full_weights()))
        if not family.has_orthogonal_extra:
            hessian = hessian + _lost_information(model)
        is_held = np.isnan([each.slope for each in family.estimated()])
        hessian[np.flatnonzero(is_held)] = hessian[:, np.flatnonzero(is_held)] = 0
        return np.sqrt(np.linalg.pinv(-hessian).diagonal())

    return model.remembered(_EXTRA_ERRORS, find)


def errors_to_keep(model: Model) -> dict[str, Array]:
    return {_EXTRA_ERRORS: extra_errors(model)} if len(model.family.extra) else {}


def _lost_information(model: Model) -> Array:
    """What the extra parameters lose because the coefficients are estimated too."""
    family, solution = model.family, model.solved("A standard error")
    coordinates = solution.coordinates

    def sums(table: Table, observed: Observed, eta: Array) -> tuple[Array, Gram]:
        rows, weights = coordinates.extend(solution.spec.rows(table)), observed.full_weights()
        gram = rows.gram(family.working(observed.y, eta, weights).weight)
        return rows.transpose_times(family.shared_information(eta, weights)), gram

    products, gram = model.total(sums)
    shared = np.array([coordinates.gather(row) for row in products])
    factor = gram.transformed(coordinates.to_raw).factor(solution.penalty)
    return np.array([shared @ factor.solve(row) for row in shared])


def parameter_errors(model: Model) -> dict[str, float]:
    """By name, the standard errors of the family's estimated parameters. NaN for one at a limit."""
    if isinstance(model.family, Several) and model.predictor.solved:
        return own_parameter_table(model.predictor.solved, model.family)["se"].to_dict()
    pairs = zip(model.family.estimated(), extra_errors(model), strict=False)
    return {each.name: float(each.slope * error) for each, error in pairs}


def theta_error(model: Model) -> float:
    """NaN unless theta was estimated."""
    return parameter_errors(model).get("theta", np.nan)
