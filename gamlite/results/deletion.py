"""What leaving out one row would change, by one Newton step from the fit to all of them."""

import numpy as np

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.results.predictor import Predictor

# A row whose leverage is this near to 1 decides its own fit, so the others cannot predict it.
_LEAST_SLACK = 1e-10


def own_influence(predictor: Predictor, table: Table, score: Array, weight: Array) -> Array:
    """By how much each fitted row moves its own linear predictors, given its score and its working weight."""
    if score.ndim > 1:
        covariances = predictor.eta_and_variance(table)[1]
        return np.einsum("jkn,kn->jn", covariances, deleted_scores(score, weight, covariances))
    leverage = predictor.leverages(table, weight)
    slack = np.where(leverage < 1 - _LEAST_SLACK, 1 - leverage, np.nan)
    return np.where(weight > 0, score / weight * leverage / slack, 0)


def deleted_scores(score: Array, weight: Array, covariances: Array) -> Array:
    """(I - WQ)⁻¹ times each row's scores, for several predictors of covariance Q: its scores at the fit without it."""
    slack = np.eye(len(score)) - np.einsum("ijn,jkn->nik", weight, covariances)
    is_alone = np.linalg.det(slack) < _LEAST_SLACK
    slack[is_alone] = np.eye(len(score))
    return np.where(is_alone, np.nan, np.linalg.solve(slack, score.T[:, :, None])[:, :, 0].T)
