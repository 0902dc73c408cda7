"""Which terms are eliminated from X'WX, and where their block has entries."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.source import Source
from gamlite.data.table import Table
from gamlite.errors import listing
from gamlite.linalg.grouped_rows import joined_levels, runs_of
from gamlite.linalg.sparsity import Pair, Sparsity
from gamlite.runtime import total
from gamlite.settings import check_memory
from gamlite.terms.base import Term
from gamlite.terms.series import Series
from gamlite.terms.spec import Spec

# A random effect with this many levels is cheaper to eliminate than to factorise.
_LEAST_ELIMINATED = 40
# About so many copies of the crossed effects' dense block are alive at once.
_DENSE_COPIES = 6
# Each pass over the risk sets costs the square of the effects that they join, so more than these are left apart.
MOST_JOINED = 200


def must_eliminate(term: Term) -> bool:
    return term.is_absorbed or term.is_grouped or term.is_factor_smooth


def with_elimination(spec: Spec, source: Source, series: Series | None = None, has_risk_sets: bool = False) -> Spec:
    """Errors that are correlated along a `series` join each row to the one before, and risk sets join all rows."""
    large = [t for t in spec.terms if must_eliminate(t) or (t.is_random and t.size >= _LEAST_ELIMINATED)]
    if not (large or spec.eliminated):
        return spec
    # lme4's terms come last, as their effects are not listed among the coefficients.
    spec = replace(spec, eliminated=tuple(sorted(large, key=lambda term: term.is_grouped)))
    joins_all = has_risk_sets and sum(term.size for term in large) <= MOST_JOINED
    is_diagonal = len(large) == 1 and large[0].nonzeros == 1 and series is None and not joins_all
    if not large or is_diagonal:
        return spec
    terms = spec.eliminated
    sparsity = Sparsity(tuple(term.size // term.nonzeros for term in terms), tuple(term.nonzeros for term in terms), {})
    if joins_all:
        return replace(spec, sparsity=replace(sparsity, meetings=_all_meetings(sparsity.levels)))

    def meetings(*tables: Table) -> list[tuple[Pair, Array]]:
        runs = tuple(run for table in tables for run in runs_of([term.block(table) for term in terms]))
        joined = joined_levels(runs)
        return [
            (pair, pd.unique(sparsity.keys(pair, one.levels[rows], other.levels[rows])))
            for pair, rows, one, other in joined
        ]

    found: dict[Pair, list[Array]] = {}
    if series is not None or len(terms) > 1:
        for pair, keys in total(source.map(meetings) if series is None else series.map(meetings)):
            found.setdefault(pair, []).append(keys)
    sparsity = replace(sparsity, meetings={pair: np.unique(np.concatenate(found[pair])) for pair in sorted(found)})
    labels = listing(term.label for term in terms)
    check_memory(
        _DENSE_COPIES * sparsity.dense_size**2, f"Crossing {labels}", "Use fewer levels of the smaller groupings"
    )
    return replace(spec, sparsity=sparsity)


def _all_meetings(levels: tuple[int, ...]) -> dict[Pair, Array]:
    return {
        (t, u): np.flatnonzero(np.tri(levels[t], k=-1)) if t == u else np.arange(levels[t] * levels[u])
        for t in range(len(levels))
        for u in range(t + 1)
    }
