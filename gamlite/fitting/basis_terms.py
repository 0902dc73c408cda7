"""Fitting terms that are linear in their coefficients, and putting what the engine found into words."""

from dataclasses import replace

from gamlite.engine.gauss_seidel import NotConvergedError
from gamlite.engine.rank import identify
from gamlite.engine.solve import PrecisionLostError
from gamlite.errors import DataError, FormulaError
from gamlite.families.base import Family
from gamlite.families.several import Several
from gamlite.fitting.columns import check_magnitudes, warn_of_aliases
from gamlite.fitting.firth import solve_firth
from gamlite.fitting.identifiability import check_beside_absorbed, check_distinct_variances, check_free_to_vary
from gamlite.fitting.options import DEFAULT_OPTIONS, FitOptions
from gamlite.fitting.separation import warn_of_separation
from gamlite.results.own_parameters import with_own_parameters
from gamlite.results.solution import Solution
from gamlite.terms.design import Design
from gamlite.terms.grouped import along_axes


def solve_design(design: Design, options: FitOptions = DEFAULT_OPTIONS) -> Solution:
    problem = design.problem(options.make_criterion, backfits=options.solver == "backfit")
    if problem.backfits and problem.constraints:
        raise FormulaError("Backfitting cannot keep a shape constraint. Use solver='auto'.")
    initial = design.initial_pass(problem)
    check_magnitudes(design, initial)
    identified = identify(problem, initial)
    if identified.aliases:
        warn_of_aliases(design, identified.aliases, problem.penalties.is_free().sum())
    if any(term.is_absorbed for term in design.spec.eliminated):
        check_beside_absorbed(design, identified, problem.penalties.is_free())
    if design.spec.is_grouped:
        check_distinct_variances(design, initial.model.gram)
    try:
        estimate, family = (solve_firth if options.firth else design.solve)(problem, identified)
    except NotConvergedError:
        raise DataError("Backfitting did not converge, as the terms nearly coincide. Use solver='direct'.") from None
    except PrecisionLostError:
        raise DataError(
            f"The means of {design.response.label} differ so much in size that floating point loses the small ones. "
            "Fit them apart, or use the gamma family with the log link, which weighs all sizes alike."
        ) from None
    assert isinstance(family, Family)
    solution = _along_own_axes(Solution(spec=design.spec, family=family, **vars(estimate)))
    design.check(estimate, identified.initial, solution.total_edf)
    if isinstance(family, Several):
        solution = with_own_parameters(solution, family)
    check_free_to_vary(solution)
    if solution.divergence is not None:
        warn_of_separation(
            design,
            replace(solution, coordinates=estimate.coordinates),
            problem.coordinates.raw_block(initial.model.raw_gram),
        )
    return solution


def _along_own_axes(solution: Solution) -> Solution:
    """The engine has turned correlated effects to independent ones. Their terms take that over."""
    spec, to_raw = solution.spec, solution.coordinates.to_raw
    if to_raw.rotation is None or spec.sparsity is None:
        return solution
    terms = dict(zip(spec.sparsity.starts, spec.eliminated, strict=False))
    turned = {terms[start]: along_axes(terms[start], axes) for start, (_, axes) in to_raw.rotation.axes.items()}
    coordinates = replace(solution.coordinates, to_raw=replace(to_raw, rotation=None))
    return replace(solution, spec=spec.with_replaced(turned), coordinates=coordinates)
