"""Whether fits are nested, where one has no rows: by checksums of the columns, and by what each term is.

Some fits are nested only by their values, and are not recognised here. None is taken as nested that is not.
"""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from gamlite.errors import DataError
from gamlite.inference.rowless import fingerprint_of
from gamlite.results.model import Model
from gamlite.results.predictor import TermPredictor
from gamlite.terms.base import Term
from gamlite.terms.plain import Numeric
from gamlite.terms.polynomials import Piecewise, Polynomial
from gamlite.terms.splines import Spline

REMEDY = "Save the original fits with rows=True, or fit them again."


def shared_columns(first: Model, second: Model, names: str) -> set[str]:
    """The predictors' columns that are the same in both. Raises unless the response and weights are."""
    one, other = fingerprint_of(first), fingerprint_of(second)
    if (first.n, one.response, one.weights) != (second.n, other.response, other.weights):
        raise DataError(
            f"anova needs one response and the same weights on the same rows, but the fits {names} differ in these, "
            f"or in the order of their rows. If only the order differs: {REMEDY.lower()}"
        )
    return {name for name, checksum in one.columns.items() if other.columns.get(name) == checksum}


def has_same_frame(small: TermPredictor, large: TermPredictor, shared: set[str]) -> bool:
    """Whether the larger fit has the smaller one's intercept and offsets, and all of its columns of data."""
    has_offsets = _same(small.spec.offsets, large.spec.offsets)
    return has_offsets and small.spec.intercept <= large.spec.intercept and shared >= set(small.variables)


def plainly_contains(large: TermPredictor, term: Term) -> bool:
    """Whether an unpenalised term has the very same columns, or spans all polynomials of this one's degree."""
    if term.smooths:
        return False
    others = [other for other in large.spec.terms if not other.smooths and _same(other.inputs, term.inputs)]
    if any(set(term.names) <= set(other.names) and _same(term.bases, other.bases) for other in others):
        return True
    is_polynomial = len(term.inputs) == 1 and isinstance(term.bases[0], Numeric | Polynomial)
    degree = _degree(term) if is_polynomial else 0
    return large.spec.intercept and degree > 0 and any(_degree(other) >= degree for other in others)


def _degree(term: Term) -> int:
    """With a constant, a term of one input spans all polynomials up to this degree."""
    basis = term.bases[0]
    if len(term.names) < len(basis.coding(False)[1]):
        return 0  # A subset has left some of its columns out.
    match basis:
        case Numeric(width=1):
            return 1
        case Polynomial():
            return int(basis.degrees.max())
        case Piecewise():
            return basis.degree
        case Spline(cyclic=False):
            return min(basis.bsplines.degree, 1) if basis.bsplines.linear_outside else basis.bsplines.degree
    return 0


def _same(one: Any, other: Any) -> bool:
    if is_dataclass(one):
        compared = [field.name for field in fields(one) if field.compare]
        return type(one) is type(other) and all(_same(getattr(one, name), getattr(other, name)) for name in compared)
    if isinstance(one, tuple):
        return isinstance(other, tuple) and len(one) == len(other) and all(map(_same, one, other))
    return np.array_equal(one, other)
