"""The terms of each of a family's linear predictors."""

from collections.abc import Sequence
from dataclasses import replace

from gamlite.errors import FormulaError
from gamlite.families.base import Family
from gamlite.fitting.options import FitOptions
from gamlite.fitting.request import Request
from gamlite.terms.follow_up import without_strata
from gamlite.terms.learn import Learner
from gamlite.terms.local import is_local
from gamlite.terms.parts import PartedSpec
from gamlite.terms.spec import Spec


def given_parts(**formulas: str | None) -> dict[str, str]:
    return {name: text for name, text in formulas.items() if text is not None}


def learn_terms(request: Request, family: Family, options: FitOptions) -> tuple[Spec, Sequence[Learner]]:
    """Also each predictor's learner. A predictor without a formula of its own has the main one, or is constant."""
    request = replace(request, formula=without_strata(request.formula)[0])
    if family.hides_intercept:
        # As in R, where the thresholds or the baseline stand for it whatever the formula says.
        request = replace(request, formula=replace(request.formula, intercept=True))
    is_plain = options.criterion == "REML" and not (options.firth or options.correlation or family.parts)
    absorbs = is_plain and options.is_by_likelihood and family.has_density
    learner = request.learner(options.select, options.knots, absorbs)
    spec = learner.spec(request.formula)
    if not family.has_density:
        _check_direct(spec, family, options)
    if not family.parts:
        return spec, [learner]
    specs, learners = [], []
    for part in family.parts:
        if not family.has_levels and part.name in request.parts:
            own = request.for_part(part.name)
            learners.append(own.learner(options.select))
            specs.append(learners[-1].spec(own.formula))
        else:
            learners.append(learner)
            specs.append(Spec(()) if part.is_constant else spec)
        if not (specs[-1].intercept or specs[-1].terms):
            raise FormulaError(f"The {part.name} part has no term and no intercept.")
    parted = PartedSpec.of(family.parts, specs)
    _check_direct(parted, family, options)
    return parted, learners


def _check_direct(spec: Spec, family: Family, options: FitOptions) -> None:
    if local := next((term for term in spec.terms if is_local(term)), None):
        raise FormulaError(f"{local.label} needs backfitting, which the {family} family does not have. Use s().")
    if not options.is_by_likelihood:
        given = "solver='backfit'" if options.solver == "backfit" else f"criterion={options.criterion!r}"
        kind = "one linear predictor" if family.parts else "other families"
        raise ValueError(f"{given} is for {kind}. The {family} family is fitted directly, by REML or ML.")
