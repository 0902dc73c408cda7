"""A Spec and its rows, in the engine's terms: an objective, coordinates and penalties."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import CHUNK_ROWS, Snapshot, Source, snapshot_of
from gamlite.data.table import Table
from gamlite.engine.coordinates import Coordinates
from gamlite.engine.criteria import REML, CriterionMaker
from gamlite.engine.exact_quantile import solve_exactly
from gamlite.engine.hazard_ratios import solve_hazard_ratios
from gamlite.engine.objective import Batch, InitialPass, Objective, PartedObjective
from gamlite.engine.partial_likelihood import PartialLikelihood, least_deviance
from gamlite.engine.penalties import HEAVIEST, Correlated, FixedDf, Penalties
from gamlite.engine.problem import Estimate, Problem
from gamlite.engine.rank import Identified, identify
from gamlite.engine.smooth_quantile import solve_smoothly
from gamlite.engine.solve import piloted, solve
from gamlite.errors import DataError
from gamlite.families.base import Family
from gamlite.families.likelihood import Likelihood
from gamlite.families.quantile import Quantile
from gamlite.families.several import Several
from gamlite.linalg.maps import LinearMap, Placed
from gamlite.linalg.risk_sets import RiskSets
from gamlite.runtime import muted, total
from gamlite.settings import check_memory, settings
from gamlite.terms.base import SQUARE_MATRICES
from gamlite.terms.parts import PartedSpec
from gamlite.terms.response import Response
from gamlite.terms.series import Series
from gamlite.terms.spec import Spec

# Up to this many floats, a design is kept even for the two passes of least squares.
_CHEAP_TO_KEEP = 2**21


@dataclass(frozen=True, eq=False)
class Design:
    spec: Spec
    response: Response
    source: Source
    objective: Objective
    # Where the errors are correlated: the rows in time order, and the correlation over one step.
    series: Series | None = None
    rho: float = 0.0

    @classmethod
    def prepare(cls, spec: Spec, response: Response, family: Family, source: Source, keep: bool = True) -> "Design":
        """`keep` says that there will be several passes, so that the model matrix is worth keeping if it fits."""
        layout = spec.layout
        cells = SQUARE_MATRICES * layout.raw_size * (layout.raw_size - layout.eliminated)
        check_memory(cells, f"A model with {layout.size:,} coefficients")
        floats = spec.floats_per_row * source.summary.n
        if family.is_least_squares and floats > _CHEAP_TO_KEEP:
            # Fresh memory costs more than the one further evaluation of B-splines that least squares needs.
            keep = keep and not all(basis.is_quick for term in spec.terms for basis in term.bases)
        keep = keep and 8 * (cells + floats) <= settings().max_bytes

        def sample(rows: int) -> Objective:
            sampled = snapshot_of(source.sample(rows), source.summary.types)
            if response.follow_up is not None and not response.observe(sampled.table).y.any():
                # Without an event there is no risk set.
                return sample(4 * rows)
            return cls.prepare(spec, replace(response, n=sampled.table.n), family, sampled).objective

        if response.follow_up is not None:
            return cls(spec, response, source, _partial_likelihood(spec, response, family, source, sample))
        passes = source.passes(partial(batch_of, spec, response), spec.chunk_rows, keep)
        objective = Objective(family.started(), passes, response.n, response.mean, spec.intercept, sample)
        return cls(spec, response, source, objective)

    def correlated(self, series: Series, rho: float) -> "Design":
        """With rows whose errors are independent, if the original ones have this correlation."""
        whitened = partial(series.whitened, partial(batch_of, self.spec, self.response), rho)
        keep = 16 * self.spec.floats_per_row * self.source.summary.n <= settings().max_bytes
        # The constant's column is no longer 1, so the first pass starts from zero.
        objective = replace(self.objective, passes=series.source.passes(whitened, CHUNK_ROWS, keep), mean=0.0)
        return replace(self, objective=objective, series=series, rho=rho)

    def started(self) -> Objective:
        """The objective, with first values for any several linear predictors."""
        objective, spec, family = self.objective, self.spec, self.objective.likelihood
        if not (isinstance(family, Several) and isinstance(spec, PartedSpec)):
            return objective
        plain, plain_eta = self._plain_fit(spec.alone[0].spec, family.plain)
        tallies = total(objective.passes(lambda b: family.tallies(b.y, b.full_weights(), plain, plain_eta(b.table))))

        def first_eta(batch: Batch) -> Array:
            return family.start(tallies, plain, plain_eta(batch.table))

        def parted(of: Objective) -> Objective:
            shifted = replace(of, shift=family.shift(tallies, plain), sample=lambda rows: parted(of.sample(rows)))
            return PartedObjective(**vars(shifted), first_eta=first_eta, levelling=family.levelling)

        return parted(objective)

    def _plain_fit(self, spec: Spec, family: Family | None) -> tuple[Family | None, Callable[[Table], Array]]:
        """Of the terms that are not random: its family, and its linear predictor."""
        if family is None:
            return None, lambda table: np.zeros(table.n)
        spec, response = spec.with_terms(term for term in spec.terms if not term.is_random), self.response
        estimate, fitted = Design.prepare(spec, response, family, self.source).quietly_solved()
        raw = estimate.coordinates.without_extra(estimate.coordinates.raw(estimate.coefficients))
        assert isinstance(fitted, Family)
        return fitted, lambda table: batch_of(spec, response, table).eta(raw)

    def problem(self, criterion: CriterionMaker = REML, backfits: bool = False) -> Problem:
        shaped = [(own, smooth.constraints) for _, smooth, own in self.spec.smooths() if smooth.constraints is not None]
        return Problem(
            objective=self.started(),
            coordinates=_first_coordinates(self.spec),
            penalties=penalties_of(self.spec),
            constraints=tuple(shaped),
            criterion=criterion,
            backfits=backfits,
            is_marginal=criterion is not REML or self.series is not None,
        )

    def initial_pass(self, problem: Problem) -> InitialPass:
        """After a pilot fit it is also the first of Newton's steps. A quantile's loss is not known yet."""
        initial = None if isinstance(problem.objective.likelihood, Quantile) else piloted(problem, problem.coordinates)
        return initial or problem.objective.initial_pass(problem.coordinates)

    def solve(self, problem: Problem, identified: Identified) -> tuple[Estimate, Likelihood]:
        """By PIRLS, but for the losses that need more around it or a solver of their own."""
        family, spec = problem.objective.likelihood, self.spec
        if isinstance(problem.objective, PartialLikelihood):
            is_random = np.zeros(spec.layout.raw_size, bool)
            for term, raw in spec.layout.raw.items():
                is_random[raw] = term.is_random
            return solve_hazard_ratios(problem, identified, is_random)
        if not isinstance(family, Quantile):
            return solve(problem, identified)
        if not identified.coordinates.size:
            raise DataError("A quantile fit needs an intercept or a term.")
        if family.bandwidth:
            return solve_smoothly(problem, identified, family)
        if not isinstance(self.source, Snapshot):
            raise DataError("An exact quantile needs its rows in memory. gam() fits a smoothed one to any data.")
        table = self.source.table
        return solve_exactly(problem, identified, family, lambda at: batch_of(spec, self.response, table[at])), family

    def deviance(self) -> float:
        return self.quietly_solved()[0].deviance

    def quietly_solved(self) -> tuple[Estimate, Likelihood]:
        """For terms that need no checks and no warnings."""
        problem = self.problem()
        with muted():
            return self.solve(problem, identify(problem, self.initial_pass(problem)))


def batch_of(spec: Spec, response: Response, table: Table) -> Batch:
    return Batch(table, spec.rows(table), *response.observe(table), spec.offset(table))


def _partial_likelihood(
    spec: Spec, response: Response, family: Family, source: Source, sample: Callable[[int], Objective]
) -> PartialLikelihood:
    """Of all the rows at once, in the order in which the risk sets meet them."""
    assert response.follow_up is not None
    check_memory((20.0 + 2 * spec.floats_per_row) * source.summary.n, f"A Cox fit to {source.summary.n:,} rows")
    table = source.sample(source.summary.n)
    order, sets = RiskSets.of(response.follow_up.times(table), table.weights).in_order()
    batch, shift = batch_of(spec, response, table[order]), -min(least_deviance(sets, table.weights), 0)

    def passes(function: Callable[[Batch], Any]) -> Iterator[Any]:
        yield function(batch)

    return PartialLikelihood(
        family, passes, response.n, response.mean, True, sample, None, shift, batch=batch, sets=sets
    )


def _first_coordinates(spec: Spec) -> Coordinates:
    """The user's coefficients, with each smooth's turned to the eigenvectors of its penalties."""
    layout = spec.layout
    to_raw: list[Placed] = [(slice(0, 1), slice(0, 1), None)] * spec.intercept
    to_user = to_raw.copy()
    for term, columns in layout.coefficients.items():
        if term in spec.eliminated:
            continue
        if term.transform is None or not term.smooths or term.is_random:
            to_raw.append((layout.raw[term], columns, term.transform))
            to_user.append((columns, columns, None))
            continue
        for smooth in term.smooths:
            own = slice(columns.start + smooth.start, columns.start + smooth.start + smooth.width)
            transform = term.transform[:, smooth.start : smooth.start + smooth.width]
            to_raw.append((layout.raw[term], own, transform @ smooth.rotation))
            to_user.append((own, own, smooth.rotation))
    raw_size, size = layout.raw_size - layout.eliminated, layout.size - layout.eliminated
    return Coordinates(
        extra=np.empty((0, raw_size)),
        to_raw=LinearMap.assemble((raw_size, size), to_raw),
        to_user=LinearMap.assemble((size, size), to_user),
        kept=np.arange(layout.size),
        aliases=np.empty((0, raw_size)),
    )


def penalties_of(spec: Spec) -> Penalties:
    count = max((rows.stop for rows in spec.penalty_rows.values()), default=0)
    eigenvalues, is_estimated, given = np.zeros((count, spec.layout.size)), np.zeros(count, bool), np.ones(count)
    fixed_df, correlated, leading = [], [], spec.layout.size - spec.layout.eliminated
    for term, smooth, columns in spec.smooths():
        rows = spec.penalty_rows[smooth]
        eigenvalues[rows, columns], is_estimated[rows] = smooth.penalties, smooth.is_estimated
        if term.is_grouped and term.nonzeros > 1 and smooth.is_estimated:
            correlated.append(Correlated(columns.start - leading, term.size // term.nonzeros, term.nonzeros, rows))
        if smooth.lam is not None:
            given[rows] = np.minimum(smooth.lam, HEAVIEST)
        elif smooth.df is not None and len(smooth.penalties) and term.transform is not None:
            # B-splines sum to one, which restores the constant that centring took.
            functions = np.column_stack([np.ones(term.size), term.transform @ smooth.rotation])
            fixed_df.append(FixedDf(rows.start, smooth.df, spec.layout.raw[term], functions, smooth.penalties[0, 1:]))
    return Penalties(
        eigenvalues=eigenvalues,
        is_estimated=is_estimated,
        given=given,
        fixed_df=tuple(fixed_df),
        correlated=tuple(correlated),
        eliminated=spec.layout.eliminated,
        is_sparse=spec.sparsity is not None,
    )
