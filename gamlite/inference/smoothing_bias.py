"""Bands that allow for curvature which was smoothed away.

Bayesian bands cover well if the smoothing bias is small beside the variance. That fails where a gentle curve is
estimated as a line: the band then holds lines alone (Marra and Wood 2012, *Coverage properties of confidence
intervals for generalized additive model components*). So where a smooth's gentlest curves were mostly
smoothed away, its band leaves them nearly unpenalised. Where the data show a clear curve, the band is mgcv's.
Nor does a band take it as known where a shape constraint binds.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from gamlite.results.predictor import TermPredictor
from gamlite.terms.base import Term

# About a parabola and a cubic. With one, a term's own curve in binary data is not covered 92 times in 100.
_GENTLEST = 2
# Penalties as shares of the information. One up to the first stays; a larger one falls smoothly to the second.
_MILD, _KEPT = 0.25, 0.01


def bias_adjusted(predictor: TermPredictor, terms: Collection[Term], curves: int = _GENTLEST) -> TermPredictor:
    """The same estimates, with the covariance for a band that allows for so many curves of each of these terms."""
    if predictor.solved is None:
        return predictor
    solution, terms = predictor.solved.solution, set(map(predictor.solved_term, terms))
    # Beside local terms, the covariance is no inverse of X'WX + S.
    if solution.local is not None or not solution.estimates_smoothness:
        return predictor
    penalty, information = solution.penalty.copy(), solution.gram.diagonal()
    for (term, smooth, _), rows in zip(solution.spec.smooths(), solution.spec.penalty_rows.values(), strict=True):
        if term in terms and smooth.is_estimated and not term.is_random:
            for eigenvalues in solution.penalties.eigenvalues[rows]:
                curved = np.flatnonzero((eigenvalues > 0) & (information > 0))
                gentlest = curved[np.argsort(eigenvalues[curved], kind="stable")[:curves]]
                shares = solution.penalty[gentlest] / information[gentlest]
                eased = np.maximum(_MILD**3 / shares**2, _KEPT) * information[gentlest]
                penalty[gentlest] = np.where(shares > _MILD, eased, penalty[gentlest])
    if solution.edf_matrix is None and np.array_equal(penalty, solution.penalty):
        return predictor
    try:
        return predictor.with_solution(replace(solution, covariance=solution.gram.factor(penalty).covariance))
    except np.linalg.LinAlgError:
        # Separation has left no information, and the errors are vast already.
        return predictor
