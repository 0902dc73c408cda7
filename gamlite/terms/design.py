"""A Spec and its rows, in the engine's terms: an objective, coordinates and penalties."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import CHUNK_ROWS, Snapshot, Source, snapshot_of
from gamlite.data.table import Table
from gamlite.engine.criteria import REML, CriterionMaker
from gamlite.engine.exact_quantile import solve_exactly
from gamlite.engine.hazard_ratios import solve_hazard_ratios
from gamlite.engine.objective import Batch, InitialPass, Objective
from gamlite.engine.parted_objective import PartedObjective
from gamlite.engine.partial_likelihood import PartialLikelihood, least_deviance
from gamlite.engine.problem import Estimate, Problem
from gamlite.engine.rank import Identified, identify
from gamlite.engine.smooth_quantile import solve_smoothly
from gamlite.engine.solve import piloted, solve
from gamlite.errors import DataError
from gamlite.families.base import Family
from gamlite.families.likelihood import Likelihood
from gamlite.families.quantile import Quantile
from gamlite.families.several import Several
from gamlite.linalg.risk_sets import RiskSets
from gamlite.runtime import muted, total, warn
from gamlite.settings import check_memory, settings
from gamlite.terms.base import SQUARE_MATRICES
from gamlite.terms.parts import PartedSpec
from gamlite.terms.penalties import first_coordinates, penalties_of
from gamlite.terms.response import Response
from gamlite.terms.series import Series
from gamlite.terms.spec import Spec

# Up to this many floats, a design is kept even for the two passes of least squares.
_CHEAP_TO_KEEP = 2**21
# A standard deviation a millionth of the usual one is that of rows which are fitted exactly.
_MOST_GROWTH = 1e12
# The rows beyond a quantile for each df, with fewer of which its intervals cover far too seldom.
_LEAST_BEYOND = 2

# Gives the objective of so many of the rows.
Sampler = Callable[[int], Objective]


@dataclass(frozen=True, eq=False)
class Design:
    """That of a likelihood which PIRLS maximises row by row. `prepare` gives a subclass for any other loss."""

    spec: Spec
    response: Response
    source: Source
    objective: Objective
    # Where the errors are correlated: the rows in time order.
    series: Series | None = None

    @staticmethod
    def prepare(spec: Spec, response: Response, family: Family, source: Source, keep: bool = True) -> "Design":
        """`keep` says that there will be several passes, so that the model matrix is worth keeping if it fits."""
        layout = spec.layout
        cells = SQUARE_MATRICES * layout.raw_size * (layout.raw_size - layout.eliminated)
        check_memory(cells, f"A model with {layout.size:,} coefficients")
        floats = spec.floats_per_row * source.summary.n
        if family.is_least_squares and floats > _CHEAP_TO_KEEP:
            # Fresh memory costs more than the one further evaluation of B-splines that least squares needs.
            keep = keep and not all(basis.is_quick for term in spec.terms for basis in term.bases)
        keep = keep and 8 * (cells + floats) <= settings().max_bytes

        kind = _kind_of_design(family)

        def sample(rows: int) -> Objective:
            sampled = kind._sampled(response, source, rows)
            return Design.prepare(spec, replace(response, n=sampled.table.n), family, sampled).objective

        return kind(spec, response, source, kind._objective(spec, response, family, source, sample, keep))

    @staticmethod
    def _sampled(response: Response, source: Source, rows: int) -> Snapshot:
        return snapshot_of(source.sample(rows), source.summary.types)

    @staticmethod
    def _objective(
        spec: Spec, response: Response, family: Family, source: Source, sample: Sampler, keep: bool
    ) -> Objective:
        passes = source.passes(partial(batch_of, spec, response), spec.chunk_rows, keep)
        return Objective(family.started(), passes, response.n, response.mean, spec.intercept, sample)

    def correlated(self, series: Series, rho: float) -> "Design":
        """With rows whose errors are independent, if the original ones have this correlation."""
        whitened = partial(series.whitened, partial(batch_of, self.spec, self.response), rho)
        keep = 16 * self.spec.floats_per_row * self.source.summary.n <= settings().max_bytes
        # The constant's column is no longer 1, so the first pass starts from zero.
        objective = replace(self.objective, passes=series.source.passes(whitened, CHUNK_ROWS, keep), mean=0.0)
        return replace(self, objective=objective, series=series)

    def started(self) -> Objective:
        """The objective, with any first values that take a pass over the rows."""
        return self.objective

    def problem(self, criterion: CriterionMaker = REML, backfits: bool = False) -> Problem:
        shaped = [(own, smooth.constraints) for _, smooth, own in self.spec.smooths() if smooth.constraints is not None]
        return Problem(
            objective=self.started(),
            coordinates=first_coordinates(self.spec),
            penalties=penalties_of(self.spec),
            constraints=tuple(shaped),
            criterion=criterion,
            backfits=backfits,
            is_marginal=criterion is not REML or self.series is not None,
        )

    def initial_pass(self, problem: Problem) -> InitialPass:
        """After a pilot fit it is also the first of Newton's steps."""
        return piloted(problem, problem.coordinates) or problem.objective.initial_pass(problem.coordinates)

    def solve(self, problem: Problem, identified: Identified) -> tuple[Estimate, Likelihood]:
        return solve(problem, identified)

    def check(self, estimate: Estimate, initial: InitialPass, edf: float) -> None:
        """Refuse, or warn of, a fit that its loss cannot support."""

    def deviance(self) -> float:
        return self.quietly_solved()[0].deviance

    def quietly_solved(self) -> tuple[Estimate, Likelihood]:
        """For terms that need no checks and no warnings."""
        problem = self.problem()
        with muted():
            return self.solve(problem, identify(problem, self.initial_pass(problem)))


class PartedDesign(Design):
    """Several linear predictors, which start from a fit of the first one alone."""

    def started(self) -> Objective:
        objective, spec, family = self.objective, self.spec, self.objective.likelihood
        assert isinstance(family, Several) and isinstance(spec, PartedSpec)
        plain, plain_eta = self._plain_fit(spec.alone[0].spec, family.plain)

        def tally(batch: Batch) -> Array:
            return family.tallies(batch.y, batch.full_weights(), plain, plain_eta(batch.table))

        tallies = total(objective.passes(tally))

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

    def check(self, estimate: Estimate, initial: InitialPass, edf: float) -> None:
        """Where a variance falls to zero the likelihood has no maximum, and the mean's information no bound."""
        if (estimate.gram.diagonal() > _MOST_GROWTH * initial.model.gram.diagonal() + 1e-280).any():
            raise DataError(
                f"Some rows of {self.response.label} are fitted exactly, as a level's only row is, so their dispersion "
                "runs to zero. Merge such levels, or use fewer terms in dispersion=."
            )


class CoxDesign(Design):
    """A partial likelihood, which needs all the rows at once."""

    @staticmethod
    def _sampled(response: Response, source: Source, rows: int) -> Snapshot:
        sampled = Design._sampled(response, source, rows)
        # Without an event there is no risk set.
        return sampled if response.observe(sampled.table).y.any() else CoxDesign._sampled(response, source, 4 * rows)

    @staticmethod
    def _objective(
        spec: Spec, response: Response, family: Family, source: Source, sample: Sampler, keep: bool
    ) -> PartialLikelihood:
        """The rows are put in the order in which the risk sets meet them."""
        assert response.follow_up is not None
        n = source.summary.n
        check_memory((20.0 + 2 * spec.floats_per_row) * n, f"A Cox fit to {n:,} rows")
        table = source.sample(n)
        order, sets = RiskSets.of(response.follow_up.times(table), table.weights).in_order()
        batch = batch_of(spec, response, table[order])

        def passes(function: Callable[[Batch], Any]) -> Iterator[Any]:
            yield function(batch)

        return PartialLikelihood(
            likelihood=family,
            passes=passes,
            n=response.n,
            mean=response.mean,
            has_intercept=True,
            sample=sample,
            shift=-min(least_deviance(sets, table.weights), 0),
            batch=batch,
            sets=sets,
        )

    def solve(self, problem: Problem, identified: Identified) -> tuple[Estimate, Likelihood]:
        is_random = np.zeros(self.spec.layout.raw_size, bool)
        for term, raw in self.spec.layout.raw.items():
            is_random[raw] = term.is_random
        return solve_hazard_ratios(problem, identified, is_random)


class QuantileDesign(Design):
    """The check loss: smoothed if it has a bandwidth, and else a linear programme."""

    @property
    def _family(self) -> Quantile:
        assert isinstance(self.objective.likelihood, Quantile)
        return self.objective.likelihood

    def initial_pass(self, problem: Problem) -> InitialPass:
        """Without a pilot, as the loss is not known yet."""
        return problem.objective.initial_pass(problem.coordinates)

    def solve(self, problem: Problem, identified: Identified) -> tuple[Estimate, Likelihood]:
        family = self._family
        if not identified.coordinates.size:
            raise DataError("A quantile fit needs an intercept or a term.")
        if family.bandwidth:
            return solve_smoothly(problem, identified, family)
        if not isinstance(self.source, Snapshot):
            raise DataError("An exact quantile needs its rows in memory. gam() fits a smoothed one to any data.")
        table = self.source.table

        def batch_at(places: Array) -> Batch:
            return batch_of(self.spec, self.response, table[places])

        return solve_exactly(problem, identified, family, batch_at), family

    def check(self, estimate: Estimate, initial: InitialPass, edf: float) -> None:
        """A fit can pass through a row for each df, and then little is left to place it (Chernozhukov 2005)."""
        family = self._family
        if self.response.n * min(family.probability, 1 - family.probability) < _LEAST_BEYOND * edf:
            warn(
                f"Fewer than {_LEAST_BEYOND} rows lie beyond the {family.summarised_by} for each of the fit's "
                f"{edf:.3g} degrees of freedom, so it is drawn towards the middle and its errors are unsure. Use fewer "
                "terms or a less extreme quantile; or a family with a distribution, and its predict_quantiles()."
            )


def _kind_of_design(family: Family) -> type[Design]:
    if family.parts:
        return PartedDesign
    if family.has_follow_up:
        return CoxDesign
    return QuantileDesign if isinstance(family, Quantile) else Design


def batch_of(spec: Spec, response: Response, table: Table) -> Batch:
    return Batch(table, spec.rows(table), *response.observe(table), spec.offset(table))
