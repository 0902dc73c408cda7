"""A Spec's penalties, and the coordinates in which they are diagonal."""

import numpy as np

from gamlite.engine.coordinates import Coordinates
from gamlite.engine.penalties import HEAVIEST, Correlated, FixedDf, Penalties
from gamlite.linalg.maps import LinearMap, Placed
from gamlite.terms.spec import Spec


def first_coordinates(spec: Spec) -> Coordinates:
    """The user's coefficients, with each smooth's turned to the eigenvectors of its penalties."""
    layout = spec.layout
    to_raw: list[Placed] = [(slice(0, 1), slice(0, 1), None)] if spec.intercept else []
    to_user = to_raw.copy()
    for term, columns in layout.coefficients.items():
        if term in spec.eliminated:
            continue
        if term.transform is None or not term.smooths or term.is_random:
            to_raw.append((layout.raw[term], columns, term.transform))
            to_user.append((columns, columns, None))
            continue
        for smooth in term.smooths:
            own = slice(columns.start + smooth.start, columns.start + smooth.start + smooth.width)
            transform = term.transform[:, smooth.start : smooth.start + smooth.width]
            to_raw.append((layout.raw[term], own, transform @ smooth.rotation))
            to_user.append((own, own, smooth.rotation))
    raw_size, size = layout.raw_size - layout.eliminated, layout.size - layout.eliminated
    return Coordinates(
        extra=np.empty((0, raw_size)),
        to_raw=LinearMap.assemble((raw_size, size), to_raw),
        to_user=LinearMap.assemble((size, size), to_user),
        kept=np.arange(layout.size),
        aliases=np.empty((0, raw_size)),
    )


def penalties_of(spec: Spec) -> Penalties:
    count = max((rows.stop for rows in spec.penalty_rows.values()), default=0)
    leading = spec.layout.size - spec.layout.eliminated
    eigenvalues = np.zeros((count, spec.layout.size))
    is_estimated, given = np.zeros(count, bool), np.ones(count)
    fixed_df, correlated = [], []
    for term, smooth, columns in spec.smooths():
        rows = spec.penalty_rows[smooth]
        eigenvalues[rows, columns] = smooth.penalties
        is_estimated[rows] = smooth.is_estimated
        if term.is_grouped and term.nonzeros > 1 and smooth.is_estimated:
            correlated.append(Correlated(columns.start - leading, term.size // term.nonzeros, term.nonzeros, rows))
        if smooth.lam is not None:
            given[rows] = np.minimum(smooth.lam, HEAVIEST)
        elif smooth.df is not None and len(smooth.penalties) and term.transform is not None:
            # B-splines sum to one, which restores the constant that centring took.
            functions = np.column_stack([np.ones(term.size), term.transform @ smooth.rotation])
            fixed_df.append(FixedDf(rows.start, smooth.df, spec.layout.raw[term], functions, smooth.penalties[0, 1:]))
    return Penalties(
        eigenvalues=eigenvalues,
        is_estimated=is_estimated,
        given=given,
        fixed_df=tuple(fixed_df),
        correlated=tuple(correlated),
        eliminated=spec.layout.eliminated,
        is_sparse=spec.sparsity is not None,
    )
