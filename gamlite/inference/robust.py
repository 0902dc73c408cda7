"""Covariances that hold whatever each row's variance is: the sandwich V (X'ΩX + φS) V, with V = (X'WX + S)⁻¹.

Ω is diagonal, with each row's squared score (White 1980). HC1 multiplies it by n / df_resid, HC2 divides it by
1 - leverage, and HC3 by the square of that (MacKinnon and White 1985). φS keeps the allowance for smoothing bias,
so that the sandwich is the Bayesian covariance φV when the family's variance is right. For rows that are correlated,
`correlated` gives what takes the place of X'ΩX.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from gamlite.arrays import Array
from gamlite.data.outline import refuse_without_rows
from gamlite.data.table import Table
from gamlite.errors import DataError, check_choice, check_whole
from gamlite.inference.clusters import Clusters, as_groupings, read_clusters
from gamlite.inference.correlated import Sums, cluster_sums, meat_of, window_sums
from gamlite.inference.deleted_clusters import deleted_cluster_meat
from gamlite.inference.survival_residuals import score_products
from gamlite.linalg.covariance import Covariance
from gamlite.linalg.gram import DenseGram, Gram
from gamlite.linalg.sandwich import Meat
from gamlite.results.deletion import deleted_scores
from gamlite.results.model import Model
from gamlite.results.predictor import TermPredictor
from gamlite.results.solution import Solution
from gamlite.results.solved_predictor import SolvedPredictor
from gamlite.runtime import total, warn
from gamlite.state import Record, State, require

# The power of 1 - leverage that each kind divides a score by.
_POWERS = {"HC0": 0, "HC1": 0, "HC2": 0.5, "HC3": 1}


class Errors(NamedTuple):
    """What `robust` was asked for. A grouping that came as values is None once the fit has been saved."""

    kind: str
    groupings: tuple[Any, ...] = ()
    lags: int | None = None

    @property
    def columns(self) -> list[str | None]:
        """The name of each grouping's column, or None for one that came as values."""
        return [each if isinstance(each, str) else None for each in self.groupings]

    @classmethod
    def read(cls, kind: str | None, cluster: Any = None, lags: int | None = None, has_leverages: bool = True) -> Self:
        if cluster is not None and lags is not None:
            raise ValueError("Give cluster or lags, and not both. Clusters allow for any correlation within them.")
        if lags is not None:
            check_whole("lags", lags)
        kind = ("HC3" if lags is None and has_leverages else "HC0") if kind is None else kind
        check_choice("kind", kind, _POWERS)
        return cls(kind, () if cluster is None else as_groupings(cluster), None if lags is None else int(lags))


@dataclass(frozen=True, eq=False)
class RobustPredictor(SolvedPredictor):
    """`meat` is in working coordinates, and divided by the dispersion as every predictor's variances are.

    `counts` has the number of clusters in each grouping.
    """

    kind = "predictor.robust"
    errors: Errors
    meat: Meat
    counts: tuple[int, ...] = ()

    @property
    def label(self) -> str:
        words = [self.errors.kind]
        for count, name in zip(self.counts, self.errors.columns, strict=True):
            words.append(f"{count:,} clusters of {name}" if name else f"{count:,} clusters")
        if self.errors.lags is not None:
            words.append(f"Newey-West to lag {self.errors.lags}")
        return ", ".join(words)

    @property
    def covariance_df(self) -> float | None:
        return min(self.counts) - 1 if self.counts else None

    @cached_property
    def working_covariance(self) -> Covariance:
        return self.sandwich_of(self.meat)

    def variances(self) -> Array:
        """Two groupings can give a negative variance, which is no variance."""
        variances = super().variances()
        return np.where(variances > 0, variances, np.nan) if len(self.counts) > 1 else variances

    def leverages(self, table: Table, weights: Array) -> Array:
        return SolvedPredictor(self.solution).leverages(table, weights)

    def state(self) -> State:
        kind, lags, names = self.errors.kind, self.errors.lags, self.errors.columns
        ways = tuple({"column": name, "count": count} for name, count in zip(names, self.counts, strict=True))
        sums = None if self.meat.sums is None else {"sums": self.meat.sums, "factors": self.meat.factors}
        correlated = {"clusters": ways or None, "lags": lags, "eliminated": sums}
        return {"solution": self.solution, "errors": kind, "meat": self.meat.gram, **correlated}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        solution, meat = saved.take("solution", Solution), Meat(saved.take("meat", Gram))
        require(meat.gram.sizes[0] == solution.gram.sizes[0])
        if "eliminated" in saved:
            section = saved.section("eliminated")
            factors = section.array("factors", None)
            sums = sparse.csr_array(section.array("sums", len(factors), solution.spec.layout.eliminated))
            meat = Meat(meat.gram, sums, factors)
        ways = saved.sections("clusters") if "clusters" in saved else []
        names, counts = (way.take("column", str, None) for way in ways), (way.take("count", int) for way in ways)
        errors = Errors(saved.take("errors", str), tuple(names), saved.take("lags", int, None))
        return cls(solution, errors, meat, tuple(counts))


def robust_kind(model: Model) -> str | None:
    return solved.label if isinstance(solved := model.predictor.solved, RobustPredictor) else None


def plain(model: Model) -> Model:
    """With the covariance that its family gives."""
    if not isinstance(model.predictor, RobustPredictor):
        return model
    return replace(model, predictor=SolvedPredictor(model.predictor.solution))


def with_errors_of(other: Model, model: Model) -> Model:
    """The model, robust in the same way as the other."""
    if not isinstance(other.predictor, RobustPredictor):
        return model
    unnamed = [each for each in other.predictor.errors.groupings if not isinstance(each, str)]
    if unnamed and (model.source is not other.source or unnamed[0] is None):
        raise DataError(
            "This fit's clusters came as values, which hold for its own rows only and are not saved. "
            "Fit the plain model, and pass them to robust(cluster=) again."
        )
    return made_robust(model, other.predictor.errors)


def made_robust(model: Model, errors: Errors) -> Model:
    solution = model.solution
    if solution is None or solution.edf_matrix is not None or not model.predictor.has_variances:
        raise ValueError(
            "robust() needs a linear or additive fit without lo() terms, shape constraints or shrinkage. "
            "A non-linear fit has cov_params(kind=)."
        )
    model.refuse_correlated("robust()")
    if _POWERS[errors.kind]:
        model.refuse_without_density(errors.kind, "Use 'HC0' or 'HC1'.")
    _check_residuals(model)
    model, coordinates, unit = plain(model), solution.coordinates, model.dispersion or 1
    counts: tuple[int, ...] = ()
    scores = partial(_scores, model, errors.kind)
    if errors.groupings:
        meat, counts = _clustered(model, errors, unit)
    elif model.family.has_follow_up:
        if errors.lags is not None:
            raise ValueError("lags= is for rows in time order, which a Cox fit's are not. Use cluster=.")
        meat = Meat(DenseGram(score_products(model) * (model.n / model.df_resid if errors.kind == "HC1" else 1)))
    elif errors.lags is not None:
        if errors.lags >= model.n:
            raise DataError(f"lags={errors.lags} must be fewer than the {model.n:,} rows.")
        meat = meat_of(solution, window_sums(solution, model.source, scores, errors.lags), unit)
    else:

        def gram(table: Table) -> Gram:
            own = scores(table)
            squares = own[:, None] * own if model.family.parts else own**2
            return coordinates.extend(solution.spec.rows(table)).gram(squares / unit)

        meat = Meat(total(model.source.map(gram, model.predictor.chunk_rows)).transformed(coordinates.to_raw))
    predictor = RobustPredictor(solution, errors, meat, counts)
    if len(counts) > 1 and (np.isnan(predictor.variances()) > np.isnan(model.predictor.variances())).any():
        warn("Two-way clustering gives some coefficients a negative variance, so their errors are NaN.")
    return replace(model, predictor=predictor)


def _clustered(model: Model, errors: Errors, unit: float) -> tuple[Meat, tuple[int, ...]]:
    """Also the number of clusters in each grouping. HC0 and HC1 have the factor G / (G - 1) for G clusters."""
    solution, (source, ways) = model.solved("robust()"), read_clusters(model.source, errors.groupings)
    signed: list[tuple[int, Clusters]] = [(1, way) for way in ways]
    if len(ways) == 2:
        signed.append((-1, ways[0].crossed(source, ways[1])))
    if power := _POWERS[errors.kind]:
        matrix = np.sum([sign * deleted_cluster_meat(model, source, way, power) for sign, way in signed], axis=0)
        return Meat(DenseGram(matrix / unit)), tuple(map(len, ways))
    factor = (model.n - 1) / model.df_resid if errors.kind == "HC1" else 1
    scores = partial(_scores, model, "HC0")
    scaled = [(sign * factor * len(way) / (len(way) - 1), way) for sign, way in signed]
    if model.family.has_follow_up:
        return Meat(DenseGram(total(own * score_products(model, way) for own, way in scaled))), tuple(map(len, ways))
    parts: Iterable[Sums] = ((own, cluster_sums(solution, source, scores, way)) for own, way in scaled)
    return meat_of(solution, parts, unit), tuple(map(len, ways))


def robust_covariance(model: Model, kind: str) -> Array:
    predictor, errors = model.predictor, Errors.read(kind)
    if isinstance(predictor, TermPredictor):
        return model.dispersion * made_robust(model, errors).predictor.covariance()
    # A non-linear fit, whose X is its Jacobian.
    _check_residuals(model)
    bread = predictor.covariance()

    def products(table: Table) -> Array:
        influences = predictor.matrix(table) @ np.nan_to_num(bread) * _scores(model, kind, table)[:, None]
        return influences.T @ influences

    return np.where(np.isnan(bread), np.nan, total(model.source.map(products, predictor.chunk_rows)))


def _check_residuals(model: Model) -> None:
    if model.df_resid < 1e-8:
        raise DataError("A robust covariance is made from the residuals, and this fit leaves none.")
    if not model.source.has_rows:
        refuse_without_rows()


def _scores(model: Model, kind: str, table: Table) -> Array:
    """Each row's score, corrected so that its square is the diagonal of Ω."""
    y, prior = model.response.observe(table)
    _, score, weight, _ = model.family.working(y, model.predictor.eta(table), prior, model.family.has_observed_errors)
    if not (power := _POWERS[kind]):
        return score * np.sqrt(model.n / model.df_resid) if kind == "HC1" else score
    if model.family.parts:
        if power < 1:
            raise ValueError(f"{kind} is for one linear predictor, unless there are clusters. Use 'HC1' or 'HC3'.")
        corrected = deleted_scores(score, weight, model.predictor.eta_and_variance(table)[1])
    else:
        slack = 1 - model.predictor.leverages(table, weight)
        corrected = np.where(slack < 1e-10, np.nan, score / slack**power)
    if np.isnan(corrected).any():
        raise DataError(
            f"{kind} divides by 1 - leverage, and a row has leverage 1, as the only row of a level does. "
            "Find it in fit.hatvalues and leave it out, or use 'HC1'."
        )
    return corrected
