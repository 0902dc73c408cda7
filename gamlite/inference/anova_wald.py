"""Wald's tests of whole terms, and the coding that Type III tests need (Fox 2016, chapter 8)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gamlite.arrays import Array
from gamlite.inference.averages import slowest_first
from gamlite.inference.estimates import SINGULAR, Estimates, WaldTest
from gamlite.inference.robust import RobustPredictor
from gamlite.inference.smooth_tests import smooth_table
from gamlite.linalg.dense import cholesky
from gamlite.linalg.gram import Gram
from gamlite.results.model import Model
from gamlite.results.solution import Solution
from gamlite.terms.base import Term
from gamlite.terms.plain import Factor


def relatives(terms: Sequence[Term], term: Term) -> list[Term]:
    """The interactions that contain it."""
    fixed = (other for other in terms if other.part == term.part and not other.is_random)
    return [other for other in fixed if set(term.factors) < set(other.factors)]


def wald_rows(model: Model, is_type_three: bool) -> dict[str, WaldTest]:
    """By label. A Type II test ignores the term's relatives, and a smooth has its test from the summary."""
    solution, smooths = model.solved("anova()"), smooth_table(model)
    spec, rows = solution.spec, {}
    for term, title in spec.tested.items():
        if term.is_random:
            continue
        if term.smooths:
            for label in (smooth.label for copy in spec.with_copies([term]) for smooth in copy.smooths):
                _, df, statistic, pvalue, *_ = smooths.loc[label]
                rows[label] = WaldTest(statistic, df, model.test_df, pvalue)
        else:
            rows[title] = zero_test(model, [term], [] if is_type_three else relatives(spec.terms, term))
    return rows


def zero_test(model: Model, terms: Sequence[Term], ignored: Sequence[Term] = ()) -> WaldTest:
    """That the terms' coefficients are zero, given that those of the `ignored` are."""
    solution = model.solved("A Wald test")
    spec, coordinates = solution.spec, solution.coordinates
    terms, ignored = spec.with_copies(terms), spec.with_copies(ignored)
    runs = [coordinates.within(spec.layout.coefficients[term]) for term in (*ignored, *terms)]
    sizes = [run.stop - run.start for run in runs]
    first, count = sum(sizes[: len(ignored)]), sum(sizes)
    if any(term in spec.eliminated for term in (*ignored, *terms)):
        statistic = np.nan if ignored or solution.divergence is not None else _eliminated_statistic(model, runs)
        return WaldTest.of(statistic / model.dispersion, count - first, model.test_df)
    if count == first:
        return WaldTest.of(np.nan, 0, model.test_df)
    if first and spec.is_grouped and model.has_satterthwaite_df and model.autocorrelation is None:
        return _as_without_groups(model, np.r_[tuple(runs[len(ignored) :])], np.r_[tuple(runs[: len(ignored)])])
    columns, rows = model.predictor.coefficient_rows(coordinates.kept[np.r_[tuple(runs)]], np.eye(count))
    # Orthogonal rows state the same hypothesis, and keep their digits where columns nearly coincide.
    lengths = np.sqrt(solution.gram.diagonal()[columns]) + 1e-150
    rows = np.linalg.qr((rows / lengths).T).Q.T * lengths

    def estimates(rows: Array) -> Estimates:
        return Estimates.of(model, rows @ solution.coefficients[columns], columns, rows, is_linear=True)

    if first:
        both = estimates(rows)
        if np.isnan(both[:first].wald_test().statistic):
            return WaldTest.of(np.nan, count - first, model.test_df)
        covariance = both.covariance
        rows = rows[first:] - np.linalg.solve(covariance[:first, :first], covariance[:first, first:]).T @ rows[:first]
    return estimates(rows).wald_test()


def _eliminated_statistic(model: Model, runs: list[slice]) -> float:
    """b'V⁻¹b at unit dispersion, for coefficients whose covariance is too large to form. NaN where that is needed."""
    solution, predictor = model.solved("A Wald test"), model.predictor
    if isinstance(predictor, RobustPredictor):
        is_independent = not predictor.counts and predictor.errors.lags is None
        return _sandwich_statistic(solution, predictor.meat.gram, np.r_[*runs]) if is_independent else np.nan
    if solution.meat is not None:
        return _sandwich_statistic(solution, solution.meat, np.r_[*runs])
    return solution.covariance.wald(runs[0], solution.coefficients[runs[0]]) if len(runs) == 1 else np.nan


def _sandwich_statistic(solution: Solution, meat: Gram, tested: Array) -> float:
    """The sandwich's inverse is H(M + S)⁻¹H, for H = X'WX + S and the meat M, which is as sparse as X'WX.

    The statistic is the least of that quadratic form over the coefficients that are not tested.
    """
    penalty, size = solution.penalty, solution.coordinates.size
    shares = (meat.diagonal() + penalty) / (solution.gram.diagonal() + penalty)
    if not shares.min() > SINGULAR * shares.max():
        return np.nan  # A level of one row has no residual.
    free = np.setdiff1d(np.arange(size), tested)
    vectors = np.zeros((size, len(free) + 1))
    vectors[free, np.arange(len(free))] = 1
    vectors[tested, -1] = solution.coefficients[tested]
    vectors = solution.gram @ vectors + penalty[:, None] * vectors
    try:
        form = vectors.T @ meat.factor(penalty).solve(vectors)
    except np.linalg.LinAlgError:
        return np.nan
    return float(form[-1, -1] - form[-1, :-1] @ np.linalg.solve(form[:-1, :-1], form[:-1, -1]))


def _as_without_groups(model: Model, tested: Array, ignored: Array) -> WaldTest:
    """As in lmerTest and SAS, the hypothesis is the one that least squares would test without the random effects."""
    solution = model.solved("A Wald test")
    parametric = np.r_[solution.coordinates.within(slice(0, len(solution.spec.parametric)))]
    columns = np.concatenate([np.setdiff1d(parametric, [*tested, *ignored]), tested, ignored])
    root = cholesky(solution.gram.block(columns))
    rows = root[len(columns) - len(ignored) - len(tested) : len(columns) - len(ignored)]
    return Estimates.of(model, rows @ solution.coefficients[columns], columns, rows, is_linear=True).wald_test()


def summing_to_zero(term: Term) -> Term:
    """With the contrasts of each factor centred. A factor that has all its dummies keeps them."""
    if term.transform is None or term.smooths:
        return term
    bases = slowest_first(term.bases)
    transform = term.transform.reshape(*(basis.size for basis in bases), -1)
    for axis, basis in enumerate(bases):
        by_level = np.moveaxis(transform, axis, 0).reshape(basis.size, -1)
        if isinstance(basis, Factor) and np.linalg.matrix_rank(by_level) < basis.size:
            transform = transform - transform.mean(axis=axis, keepdims=True)
    return replace(term, transform=transform.reshape(term.transform.shape))
