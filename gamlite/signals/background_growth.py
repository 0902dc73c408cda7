"""Giving a smooth background more knots where it needs them, and never so many that it can pass for the curve."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol, TypeVar

import numpy as np

from gamlite.errors import DataError
from gamlite.formula.syntax import Call
from gamlite.linalg.dense import row_squares
from gamlite.runtime import muted, warn
from gamlite.signals.background import Background
from gamlite.signals.curve_fitting import Curve, Estimate, Joint, Observations
from gamlite.terms.learn import Learner
from gamlite.terms.spec import Spec

# From 20 knots to 160. Each doubling is a whole fit, and a wrong line shape leaves a pattern that asks for them all.
_MOST_DOUBLINGS = 3
# A finer background may widen the standard error of a parameter of the curve by this factor.
_MOST_WIDENING = 3
# A pattern that holds over half of the deviance is worth a warning.
_FAR_BETTER = 0.5


class CurveOverBackground(Protocol):
    @property
    def estimate(self) -> Estimate: ...
    @property
    def curve(self) -> Curve: ...
    @property
    def background(self) -> Background: ...


Fitted = TypeVar("Fitted", bound=CurveOverBackground)


def fit_growing(fit: Callable[[Background], Fitted], first: Background, data: Observations, learner: Learner) -> Fitted:
    """Double the knots of each smooth that leaves a pattern, and keep the best fit by BIC, with its warnings."""
    with muted() as notes:
        best = coarsest = latest = fit(first)
    for _ in range(_MOST_DOUBLINGS):
        if (spec := _doubled(latest, data, learner)) is None:
            break
        with muted() as its_notes:
            try:
                latest = fit(Background.fitted(spec, first.source, first.label, data.y, data.first_weights))
            except DataError:
                break
        is_better = not best.estimate.succeeded or _bic(latest, data) < _bic(best, data)
        if latest.estimate.succeeded and is_better and _is_distinct(latest, coarsest.background, data):
            best, notes = latest, its_notes
    if latest.estimate.deviance < _FAR_BETTER * best.estimate.deviance:
        notes.append(
            "A finer background would fit far better, but could stand in for the curve itself. Look at the residuals "
            "for a missing peak or a wrong shape. If the detail is truly the background's, give the smooth a k."
        )
    for note in notes:
        warn(note)
    return best


def _doubled(fitted: CurveOverBackground, data: Observations, learner: Learner) -> Spec | None:
    estimate, spec = fitted.estimate, fitted.background.solution.spec
    sizes = {t: own.size for t in spec.terms if (own := t.dimension) and own.grows and own.size < own.most}
    if not sizes or not np.isfinite(estimate.deviance):
        return None
    rest, weights = data.y - fitted.curve.values(estimate.theta), data.information(estimate.mean)
    finer = {}
    for term in fitted.background.too_coarse(list(sizes), rest, weights):
        (call,) = term.factors
        assert isinstance(call, Call)
        finer[term] = replace(learner, knots=2 * sizes[term]).smooth(call)
    return spec.with_terms(finer.get(term, term) for term in spec.terms) if finer else None


def _bic(fitted: CurveOverBackground, data: Observations) -> float:
    n, deviance = len(data.y), fitted.estimate.deviance
    return float(
        (deviance if data.are_counts else n * np.log(deviance)) + np.log(n) * fitted.background.solution.total_edf
    )


def _is_distinct(fitted: CurveOverBackground, coarse: Background, data: Observations) -> bool:
    """Whether the curve is nearly as well determined over its own background as it would be over a coarse one."""
    estimate, size = fitted.estimate, len(fitted.estimate.theta)
    over_coarse = Joint(fitted.curve, data.over(coarse), size)
    errors = over_coarse.errors(np.append(estimate.theta, np.zeros(len(coarse.columns))), estimate.mean)
    return bool((row_squares(estimate.errors.root[:size]) <= _MOST_WIDENING**2 * row_squares(errors.root[:size])).all())
