"""The right side of a smoother's formula."""

from typing import Any

from gamlite.errors import FormulaError
from gamlite.formula.algebra import Formula
from gamlite.formula.syntax import Node


def plain_predictors(formula: Formula, function: Any, most: int, takes_offsets: bool = False) -> tuple[Node, ...]:
    """The variables of the right side. As in R's loess, x + z and x * z mean the same surface."""
    nodes = tuple(dict.fromkeys(node for term in formula.terms for node in term))
    if not takes_offsets:
        formula.refuse_offsets(function.__name__)
    if not formula.intercept or not 1 <= len(nodes) <= most:
        shape = "one predictor, as in 'y ~ x'" if most == 1 else f"one to {most} predictors, as in 'y ~ x + z'"
        raise FormulaError(f"{function.__name__}() takes {shape}, and nothing else. For {formula.text!r}, use gam().")
    return nodes
