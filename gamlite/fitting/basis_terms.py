"""Fitting terms that are linear in their coefficients, and putting what the engine found into words."""

from gamlite.engine.gauss_seidel import NotConvergedError
from gamlite.engine.rank import identify
from gamlite.engine.solve import PrecisionLostError, solve
from gamlite.errors import DataError, FormulaError
from gamlite.families.base import Family
from gamlite.fitting.columns import check_magnitudes, warn_of_aliases
from gamlite.fitting.firth import solve_firth
from gamlite.fitting.options import CRITERIA, DEFAULT_OPTIONS, FitOptions
from gamlite.fitting.separation import warn_of_separation
from gamlite.results.solution import Solution
from gamlite.terms.design import Design


def solve_design(design: Design, options: FitOptions = DEFAULT_OPTIONS) -> Solution:
    problem = design.problem(CRITERIA[options.criterion], backfits=options.solver == "backfit")
    if problem.backfits and problem.constraints:
        raise FormulaError("Backfitting cannot keep a shape constraint. Use solver='auto'.")
    initial = design.objective.initial_pass(problem.coordinates)
    check_magnitudes(design, initial)
    identified = identify(problem, initial)
    if identified.aliases:
        warn_of_aliases(design, identified.aliases, problem.penalties.is_free().sum())
    try:
        estimate, family = (solve_firth if options.firth else solve)(problem, identified)
    except NotConvergedError:
        raise DataError("Backfitting did not converge, as the terms nearly coincide. Use solver='direct'.") from None
    except PrecisionLostError:
        raise DataError(
            f"The means of {design.response.label} differ so much in size that floating point loses the small ones. "
            "Fit them apart, or use the gamma family with the log link, which weighs all sizes alike."
        ) from None
    assert isinstance(family, Family)
    solution = Solution(spec=design.spec, family=family, **vars(estimate))
    if solution.divergence is not None:
        warn_of_separation(design, solution, problem.coordinates.raw_block(initial.model.raw_gram))
    return solution
