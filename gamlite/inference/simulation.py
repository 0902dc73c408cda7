"""New responses for the fitted rows, drawn from the fit."""

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.errors import check_whole
from gamlite.inference.serial import correlated
from gamlite.inference.survival_curves import draw_times
from gamlite.results.model import Model
from gamlite.settings import check_memory
from gamlite.terms.base import Term


def simulate(model: Model, count: int, seed: int | np.random.Generator | None) -> pd.DataFrame:
    check_whole("n", count, least=1)
    n, random = model.source.summary.n, np.random.default_rng(seed)
    check_memory(n * (count + 6.0), f"{count:,} new responses for {n:,} rows", "Ask for fewer at a time")

    solution, family = model.solution, model.family
    grouped = [term for term in solution.spec.eliminated if term.is_grouped] if solution else []
    eta = model.by_row(model.predictor.eta)
    weights = model.by_row(lambda table: model.response.observe(table).full_weights())
    # Whole columns are drawn in turn, so that the size of the chunks does not count.
    draws = np.empty((count, n))
    if model.autocorrelation:
        draws[:] = correlated(model, random.standard_normal(draws.shape)) * np.sqrt(model.dispersion / weights)
    for column in draws:
        own = eta.copy()
        for term in grouped:
            np.atleast_2d(own)[term.part] += _redrawn(model, term, random)
        if family.has_follow_up:
            column[:] = draw_times(model, random, own)
        elif model.autocorrelation:
            column += own
        else:
            column[:] = family.conditional(own, model.dispersion).draw(random, weights)
    if not family.has_levels:
        return pd.DataFrame(draws.T, model.source.index(), copy=False)
    dtype = pd.CategoricalDtype(model.response.levels, family.is_ordered)
    columns = (pd.Categorical.from_codes(codes.astype(int), dtype=dtype) for codes in draws)
    return pd.DataFrame(dict(enumerate(columns)), model.source.index())


def _redrawn(model: Model, term: Term, random: np.random.Generator) -> Array:
    """The change in each row when the term's levels get new effects, as in lme4."""
    solution = model.solved("simulate()")
    own = solution.coordinates.within(solution.spec.layout.coefficients[term])
    change = random.normal(0, np.sqrt(model.dispersion / solution.penalty[own])) - solution.coefficients[own]
    return model.by_row(lambda table: term.rows(table).times(change))
