"""The random effects' standard deviations and correlations, and the predicted effects of each level.

Intervals are Wald's for the log of a standard deviation and for the inverse hyperbolic tangent of a correlation, as in
nlme. On the boundary those have no meaning, and are NaN.
"""

from collections.abc import Iterator
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from gamlite.arrays import Array
from gamlite.formula.syntax import label_of
from gamlite.results.satterthwaite import log_variance_root, parameter_root, random_penalties
from gamlite.results.solution import Solution
from gamlite.terms.base import Term
from gamlite.terms.grouped import Cells, Effects, effect_names
from gamlite.terms.plain import Factor

# A direction whose levels are all shrunk to less than this share of their own estimates has the variance zero.
_VANISHED = 1e-4
_QUANTILE = special.ndtri(0.975)


class RandomBlock(NamedTuple):
    """Effects that have one covariance: `to_user` diag(1 / lam) `to_user`', times the dispersion.

    `places` are those of its lam among all, and `columns` those of its coefficients, level by level.
    """

    term: Term
    group: str
    effects: list[str]
    to_user: Array
    places: Array
    columns: slice


def random_blocks(solution: Solution) -> Iterator[RandomBlock]:
    """Factor smooths are curves, and are not among them."""
    spec = solution.spec
    for term, smooth, columns in spec.smooths():
        if not term.is_random or term.is_factor_smooth:
            continue
        group = ":".join(label_of(node) for basis in term.bases if basis.is_grouping for node in basis.inputs)
        effects = [spec.prefix(term.part) + name + smooth.label.removeprefix(term.label) for name in effect_names(term)]
        to_user = first.to_user if isinstance(first := term.bases[0], Effects) else np.eye(1)
        yield RandomBlock(
            term, group, effects, to_user, np.r_[spec.penalty_rows[smooth]], solution.coordinates.within(columns)
        )


def vanished(solution: Solution, block: RandomBlock) -> Array:
    """Which of its eigenvalues are estimated as zero."""
    information = solution.gram.diagonal()[block.columns].reshape(-1, len(block.places)).max(axis=0)
    return solution.penalties.is_estimated[block.places] & (information < _VANISHED * solution.lam[block.places])


def variance_components(solution: Solution, dispersion: float) -> pd.DataFrame:
    parameters, root = random_penalties(solution).tolist(), parameter_root(solution)
    rows, first_shear = {}, len(parameters)
    for block in random_blocks(solution):
        covariance, slopes = _covariance_and_slopes(solution, block, parameters, first_shear)
        pairs = list(combinations(range(len(block.effects)), 2))
        first_shear += len(pairs)
        sds = np.sqrt(covariance.diagonal())
        log_slopes = slopes.diagonal(0, 1, 2) / np.where(sds > 0, sds**2, np.nan)
        is_estimated = block.places[0] in parameters
        for k, effect in enumerate(block.effects):
            sd = sds[k] * np.sqrt(dispersion)
            rows[block.group, f"sd({effect})"] = _sd_row(solution, sd, log_slopes[:, k], is_estimated)
        for i, j in pairs:
            r = np.clip(covariance[j, i] / (sds[i] * sds[j]), -1, 1)
            slope = slopes[:, i, j] / (sds[i] * sds[j]) - r * (log_slopes[:, i] + log_slopes[:, j]) / 2
            rows[block.group, f"cor({block.effects[i]}, {block.effects[j]})"] = _correlation_row(r, slope @ root)
    if solution.family.estimates_dispersion:
        rows["Residual", "sd"] = _sd_row(
            solution, np.sqrt(dispersion), np.zeros(len(root)), solution.reml_dispersion is not None
        )
    index = pd.MultiIndex.from_tuples(rows, names=["group", "parameter"])
    return pd.DataFrame(list(rows.values()), index, ["estimate", "lower", "upper"], float)


def _covariance_and_slopes(
    solution: Solution, block: RandomBlock, parameters: list[int], first_shear: int
) -> tuple[Array, Array]:
    """At unit dispersion. The derivatives are in the ρ of these `parameters`, and then in every term's shears."""
    width, to_user = len(block.places), block.to_user
    variances = np.where(vanished(solution, block), 0, 1 / solution.lam[block.places])
    slopes = np.zeros((len(parameters) + solution.penalties.shears, width, width))
    for k, place in enumerate(block.places.tolist()):
        if place in parameters:
            slopes[parameters.index(place)] = -variances[k] * np.outer(to_user[:, k], to_user[:, k])
    for shear, (i, j) in enumerate(zip(*np.tril_indices(width, -1), strict=True), first_shear):
        cross = variances[j] * np.outer(to_user[:, i], to_user[:, j])
        slopes[shear] = cross + cross.T
    return to_user * variances @ to_user.T, slopes


def _correlation_row(r: float, root: Array) -> list[float]:
    """The length of `root` is the standard error."""
    reach = _QUANTILE * np.linalg.norm(root) / (1 - r**2) if abs(r) < 1 - 1e-9 else np.nan
    return [r, *np.tanh(np.arctanh(r) + np.array([-reach, reach]))]


def _sd_row(solution: Solution, sd: float, log_variance_slopes: Array, has_interval: bool) -> list[float]:
    if not has_interval or sd == 0:
        return [sd, 0.0 if has_interval else np.nan, np.nan]
    reach = _QUANTILE * np.linalg.norm(log_variance_root(solution, log_variance_slopes[None])) / 2
    return [sd, sd * np.exp(-reach), sd * np.exp(reach)]


def boundary_remarks(solution: Solution) -> list[str]:
    remarks = []
    for block in random_blocks(solution):
        if (is_zero := vanished(solution, block)).all():
            remarks.append(
                f"The variance of {block.term.label} is estimated as zero: its levels differ no more than by chance."
            )
        elif is_zero.any():
            remarks.append(
                f"The effects of {block.term.label} are estimated as perfectly correlated. That is the best fit; "
                "a term with fewer effects may do as well."
            )
    return remarks


def level_effects(solution: Solution, block: RandomBlock) -> pd.DataFrame:
    groupings = [basis for basis in block.term.bases if basis.is_grouping]
    labels = [basis.levels for basis in groupings if isinstance(basis, Factor | Cells)]
    levels = labels[0] if len(labels) == 1 else [":".join(map(str, cell[::-1])) for cell in product(*labels[::-1])]
    effects = solution.coefficients[block.columns].reshape(-1, len(block.places)) * ~vanished(solution, block)
    return pd.DataFrame(effects @ block.to_user.T, pd.Index(levels, name=block.group), block.effects)


def random_effects(solution: Solution) -> dict[str, pd.DataFrame]:
    frames: dict[str, list[pd.DataFrame]] = {}
    for block in random_blocks(solution):
        frames.setdefault(block.group, []).append(level_effects(solution, block))
    return {group: pd.concat(own, axis=1) for group, own in frames.items()}
