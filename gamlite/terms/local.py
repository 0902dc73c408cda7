"""`lo`: local regression as a term."""

from typing import Any

from gamlite.errors import FormulaError
from gamlite.terms.base import Term


def lo(*args: Any, **options: Any) -> Term:
    raise FormulaError("local regression terms are not available.")
