"""A family's own parameters, where they are intercepts of its linear predictors, or differences of those."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.families.several import Several
from gamlite.results.solution import Solution
from gamlite.results.solved_predictor import SolvedPredictor
from gamlite.terms.parts import PartedSpec


def _combined(predictor: SolvedPredictor, family: Several) -> tuple[Array, Array]:
    """On the scale of the predictors: their values, and their variances."""
    assert isinstance(predictor.spec, PartedSpec)
    rows = family.own_parameters.rows
    used = np.flatnonzero(rows.any(axis=0))
    found = predictor.combine(np.array([predictor.spec.alone[part].raw[0] for part in used], int), rows[:, used])
    return found.estimate, found.variances()


def with_own_parameters(solution: Solution, family: Several) -> Solution:
    values = family.own_parameters.transform(_combined(SolvedPredictor(solution), family)[0])
    return replace(solution, family=family.with_constants(values))


def own_parameter_table(predictor: SolvedPredictor, family: Several) -> pd.DataFrame:
    own = family.own_parameters
    values, variances = _combined(predictor, family)
    return pd.DataFrame({"estimate": own.transform(values), "se": own.slope(values) * np.sqrt(variances)}, own.names)
