"""Refusals of random effects, and of terms beside an eliminated factor, that the data cannot identify."""

import numpy as np
from scipy.linalg import lapack

from gamlite.arrays import Array
from gamlite.engine.rank import Identified
from gamlite.errors import DataError, listing
from gamlite.linalg.gram import Gram
from gamlite.linalg.sparse_gram import SparseGram
from gamlite.results.solution import Solution
from gamlite.terms.design import Design
from gamlite.terms.spec import INTERCEPT

# With less than this share of its sum of squares left, a column or a covariance repeats others, up to rounding.
_LEAST_SHARE = 1e-10


def check_beside_absorbed(design: Design, identified: Identified, is_free: Array) -> None:
    """A column that is constant within each level of the eliminated factor has no effect of its own."""
    spec, coordinates, gram = design.spec, identified.coordinates, identified.initial.model.gram
    free = np.flatnonzero(is_free[coordinates.kept[: coordinates.size - spec.layout.eliminated]])
    if (first := _first_dependent(gram.profiled_block(free), gram.diagonal()[free])) is not None:
        place, factor = coordinates.kept[free[first]], spec.eliminated[0]
        label = next(
            (t.label for t, own in spec.layout.coefficients.items() if own.start <= place < own.stop), INTERCEPT
        )
        raise DataError(
            f"{label} is determined by {factor.label} and the terms before it, so its effect cannot be estimated. "
            "Leave it out, or give the levels random effects."
        )


def _first_dependent(gram: Array, squares: Array) -> int | None:
    """The first column that the earlier ones determine."""
    root, failed = lapack.dpotrf(gram)
    count = failed - 1 if failed else len(gram)
    small = np.flatnonzero(root.diagonal()[:count] ** 2 < _LEAST_SHARE * squares[:count])
    if len(small):
        return int(small[0])
    return count if failed else None


def check_distinct_variances(design: Design, gram: Gram) -> None:
    """Each variance and covariance must add its own pattern to the covariance of the rows.

    So the matrices Z E Z', for each entry E of each term's Σ, must be independent of each other and of the residuals'.
    """
    terms = design.spec.eliminated
    if not isinstance(gram, SparseGram) or design.series is not None:
        return
    products, traces, owners = gram.covariance_products([place for place, term in enumerate(terms) if term.is_grouped])
    if design.objective.likelihood.is_least_squares:
        products = np.block([[design.response.n, traces], [traces[:, None], products]])
        owners = [-1, *owners]
    if (first := _first_dependent(products, products.diagonal())) is None:
        return
    shares = np.linalg.solve(products[:first, :first], products[:first, first]) * np.sqrt(products.diagonal()[:first])
    causes = {owners[place] for place in np.flatnonzero(np.abs(shares) > 1e-6 * np.abs(shares).max(initial=0))}
    others = ["the residuals" if cause < 0 else terms[cause].label for cause in sorted(causes - {owners[first]})]
    raise DataError(
        f"The variances of {terms[owners[first]].label} cannot be told apart from {listing(others) or 'each other'}: "
        "its levels have too few rows, repeat another grouping, or hold a slope's variable constant. Use fewer effects."
    )


def check_free_to_vary(solution: Solution) -> None:
    """Where fixed terms can fit all of a term's effects, any variance is as good as any other."""
    for term, _, columns in solution.spec.smooths():
        if term.is_grouped:
            own = solution.coordinates.within(columns)
            information = solution.gram.diagonal()[own]
            alone = information / (information + solution.penalty[own])
            edf, most = (each.reshape(-1, term.nonzeros).sum(axis=0) for each in (solution.edf[own], alone))
            # `most` is the edf that the effects would have with no other term, and each edf has its rounding.
            if edf[0] < 1e-6 * most[0] - 1e-15 * len(alone):
                raise DataError(
                    f"The fixed terms can fit every effect of {term.label}, so its variance cannot be estimated. "
                    "Make the grouping either fixed or random, and not both."
                )
