"""What a summary says of random effects, correlated errors and an eliminated factor."""

import numpy as np

from gamlite.results.model import Model
from gamlite.results.render import Section, number
from gamlite.results.variance_components import random_blocks, variance_components


def variance_sections(model: Model) -> list[Section]:
    solution = model.solution
    if solution is None or not (blocks := list(random_blocks(solution))):
        return []
    table = variance_components(solution, model.dispersion)
    levels = {block.group: (block.columns.stop - block.columns.start) // len(block.effects) for block in blocks}
    counts = "Levels: " + ", ".join(f"{group} {count:,}" for group, count in levels.items())
    table = table.set_axis([f"{group}: {parameter}" for group, parameter in table.index])
    return [Section("Variance components:", [counts], table, ["Estimate", "2.5 %", "97.5 %"])]


def structure_lines(model: Model) -> list[str]:
    """For the heading."""
    lines = []
    for term in model.solution.spec.eliminated if model.solution else ():
        if term.is_absorbed:
            lines.append(f"Factor:  {term.label}, whose {term.size:,} coefficients are in params and not listed here")
    if errors := model.autocorrelation:
        given = errors.given
        where = f" in {given.time or 'the order of the rows'}" + (f" within {given.by}" if given.by else "")
        lines.append(
            f"Errors:  AR(1){where}, rho = {number(errors.rho)} ({'estimated' if given.rho is None else 'given'})"
        )
    return lines


def is_restricted(model: Model) -> bool:
    """Whether the fit's likelihood is REML's, which compares only with those of the same fixed terms."""
    return model.is_marginal and model.criterion == "REML"


def likelihood_lines(model: Model) -> list[str]:
    """Where a deviance and R² would credit the fit with its random effects, or have no saturated fit to refer to."""
    name = "Restricted log-likelihood" if is_restricted(model) else "Log-likelihood"
    criteria = f"AIC: {number(model.information(2), 6)},  BIC: {number(model.bic, 6)}"
    lines = []
    # Beside lme4's terms, the residual error is among the variance components.
    if model.family.estimates_dispersion and not model.solved("A summary").spec.is_grouped:
        lines.append(f"Residual standard error: {number(np.sqrt(model.dispersion))}")
    return [*lines, f"{name}: {number(model.log_likelihood, 6)},  {criteria}"]
