"""Is a smooth needed, and does it need to be curved?

Wood (2013), *On p-values for smooth components of an extended generalized additive model*, where the term has an
unpenalised part; and Wood (2013), *A simple test for random effects in regression models*, where it has none.
The test of curvature is that of Chambers and Hastie, *Statistical Models in S*, section 7.4.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from gamlite.arrays import Array
from gamlite.inference.chisquared import upper_tail
from gamlite.linalg.dense import square_root, symmetric_inverse
from gamlite.results.model import Model, index_of
from gamlite.results.solution import Solution
from gamlite.results.solved_predictor import SolvedPredictor
from gamlite.terms.base import Smooth, Term
from gamlite.terms.local import is_local

COLUMNS = ["edf", "ref_df", "statistic", "pvalue"]
# A random effect with more levels has its test's weights approximated, level by level.
_MOST_EXACT_LEVELS = 1500


class Test(NamedTuple):
    """The statistic is chi-squared at unit dispersion, with these weights under the null. It has two
    equally good values where the rank is fractional."""

    rank: float
    statistics: tuple[float, ...]
    weights: Array


def smooth_table(model: Model) -> pd.DataFrame:
    solution = model.solution
    rows, curvature = {}, {}
    df_resid = None if np.isinf(model.test_df) else model.test_df
    for term, smooth, columns in solution.spec.smooths() if solution else ():
        assert solution is not None
        if term.is_grouped:
            continue
        own = solution.coordinates.within(columns)
        is_all_penalised = solution.penalty[own].all() and own.stop - own.start == smooth.width
        test = _variance_test(model, term, own) if is_all_penalised else _wald_test(model, term, smooth, columns)
        statistics = np.array(test.statistics) / model.dispersion
        if model.predictor.limits[columns].any():
            statistics *= np.nan
        pvalue = np.mean([upper_tail(statistic, test.weights, df_resid) for statistic in statistics])
        edf = solution.smooth_edf(smooth, columns)
        rows[smooth.label] = (edf, test.rank, statistics.mean() / (test.rank if df_resid else 1), pvalue)
        if not (smooth.is_estimated or is_all_penalised):
            curvature[smooth.label] = _curvature_pvalue(solution, term, own, edf, model.dispersion, df_resid)
    table = pd.DataFrame(np.reshape(list(rows.values()), (-1, len(COLUMNS))), index_of(rows), index_of(COLUMNS))
    return table.assign(pvalue_nonlinear=pd.Series(curvature)) if curvature else table


def _wald_test(model: Model, term: Term, smooth: Smooth, columns: slice) -> Test:
    """A Wald test of the curve's values, on as many directions as it has reference df."""
    assert term.transform is not None and isinstance(model.predictor, SolvedPredictor)
    solution, covariance = model.predictor.solution, model.predictor.working_covariance
    raw = solution.spec.layout.raw[term]
    used, to_user = solution.coordinates.to_user.rows(columns)
    transform = term.transform[:, smooth.start : smooth.start + smooth.width]
    # The curve of one level of a factor uses few of its term's raw columns.
    own = np.flatnonzero(transform.any(axis=1))
    gram = solution.raw_gram[np.ix_(raw.start + own, raw.start + own)]
    sizes, axes = np.linalg.eigh(transform[own].T @ gram @ transform[own])
    to_curve = np.sqrt(sizes.clip(0))[:, None] * axes.T @ to_user
    variances, directions = np.linalg.eigh(to_curve @ covariance.block(used) @ to_curve.T)
    usable = np.flatnonzero(variances > 1e-14 * variances[-1])[::-1]
    if not len(usable):
        return Test(np.nan, (np.nan,), np.ones(1))
    curve = to_curve @ solution.coefficients[used]
    z = curve @ directions[:, usable] / np.sqrt(variances[usable])

    reference = solution.reference_df[solution.coordinates.within(columns)].sum()
    rank = float(np.clip(solution.smooth_edf(smooth, columns) if is_local(term) else reference, 1, len(z)))
    whole, part = int(rank), rank % 1
    if not part:
        return Test(rank, (z[:whole] @ z[:whole],), np.ones(whole))
    middle = z[:whole] @ z[:whole] + part * z[whole] ** 2
    cross = np.sqrt(2 * part * (1 - part)) * z[whole - 1] * z[whole]
    spread = np.sqrt(1 - part**2)
    weights = np.array([*[1.0] * (whole - 1), (1 + part + spread) / 2, (1 + part - spread) / 2])
    return Test(rank, (middle - cross, middle + cross), weights)


def _variance_test(model: Model, term: Term, own: slice) -> Test:
    """A quadratic form in the term's coefficients, against its distribution if the term's variance is zero.

    Other random effects vary under the null. Other smooths are fixed curves. A curve's distribution follows robust
    errors. A random effect's does not: they would take the effects under test for noise.
    """
    assert isinstance(model.predictor, SolvedPredictor)
    solution = model.predictor.solution
    coefficients, penalty, covariance = solution.coefficients[own], solution.penalty, solution.covariance
    eliminated = solution.spec.layout.eliminated
    if eliminated > _MOST_EXACT_LEVELS and own.start >= len(penalty) - eliminated:
        edf, rank = solution.edf[own].clip(0), int(np.count_nonzero(solution.gram.diagonal()[own])) - 1
        return Test(rank, (covariance.wald(own, coefficients),), edf)

    is_other_random = np.zeros(len(penalty), bool)
    for each, _, columns in solution.spec.smooths():
        if each.is_random and (other := solution.coordinates.within(columns)) != own:
            is_other_random[other] = True
    across = covariance.columns(own)
    posterior = across[own] if term.is_random else model.predictor.working_covariance.block(own)
    sampling = posterior - across.T @ ((penalty * ~is_other_random)[:, None] * across)
    precision = (
        _beside_random(solution, own, is_other_random) if is_other_random.any() else symmetric_inverse(across[own])
    )
    root = square_root(precision)
    weights = np.linalg.eigvalsh(root.T @ sampling @ root).clip(0)
    sizes = np.linalg.eigvalsh(precision - np.diag(penalty[own]))
    rank = int(np.count_nonzero(sizes > 1e-9 * sizes[-1]))
    return Test(max(rank, 1), (float(np.square(coefficients @ root).sum()),), weights)


def _beside_random(solution: Solution, own: slice, is_random: Array) -> Array:
    """mgcv's form: of the covariance of X'y when the other random effects vary, plus S, the term's Schur complement."""
    places, fixed = np.arange(len(is_random)), ~is_random
    fixed[own] = False
    columns = np.concatenate([places[own], places[fixed]])
    products = solution.gram.columns(columns)
    through_random = products[is_random] / np.sqrt(solution.penalty[is_random, None])
    whole = products[columns] + through_random.T @ through_random + np.diag(solution.penalty[columns])
    size = own.stop - own.start
    return whole[:size, :size] - whole[:size, size:] @ symmetric_inverse(whole[size:, size:]) @ whole[size:, :size]


def _curvature_pvalue(
    solution: Solution, term: Term, own: slice, edf: float, dispersion: float, df_resid: float | None
) -> float:
    """The rise in deviance if the term were straight, with the other terms' curvature held fixed."""
    is_straight = ~solution.is_curved
    df = edf - is_straight[own].sum()
    if df < 1e-6:
        return np.nan
    curved = np.zeros(len(is_straight))
    curved[own] = solution.coefficients[own] * ~is_straight[own]
    products = solution.gram @ curved
    straight = np.flatnonzero(is_straight)
    pull = (products + solution.score)[straight]
    absorbed = pull @ np.linalg.solve(solution.gram.block(straight), pull)
    statistic = max(curved @ (products + 2 * solution.score) - absorbed, 0) / dispersion
    return float(special.chdtrc(df, statistic) if df_resid is None else special.fdtrc(df, df_resid, statistic / df))
