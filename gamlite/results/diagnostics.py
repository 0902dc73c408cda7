"""Checks of a fit: concurvity, and whether each basis is large enough."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.linalg import eigvalsh, orth

from gamlite.arrays import Array
from gamlite.engine.adequacy import SIGNIFICANT
from gamlite.linalg import row_squares, square_root
from gamlite.results.model import Model
from gamlite.runtime import total
from gamlite.settings import check_memory


def basis_remarks(model: Model) -> list[str]:
    if model.solution is not None and model.solution.estimates_smoothness and model.df_resid < 0.5:
        return ["The smooths pass through every row, so errors and tests mean nothing. Use fewer terms or a smaller k."]
    remarks = []
    for label, k, edf, pvalue, grows in model.basis_checks.itertuples():
        if pvalue < SIGNIFICANT and grows:
            remarks.append(
                f"The residuals keep a pattern along {label} that looks like noise, from grouped or correlated rows or "
                f"a missing term. The basis was kept at k = {k:.0f}, and the standard errors may be too small."
            )
        elif pvalue < SIGNIFICANT:
            remarks.append(
                f"The basis of {label} may limit the fit: with k = {k:.0f} and edf {edf:.1f}, the residuals keep a "
                "pattern in its variables. Try a larger k, unless the rows are grouped or correlated."
            )
    return remarks


def concurvity(model: Model) -> pd.DataFrame:
    """mgcv's three measures of how much of each term the other terms could stand in for."""
    solution = model.solved("concurvity()")
    spec = solution.spec
    check_memory(6 * spec.layout.size**2, f"Concurvity of {spec.layout.size:,} coefficients")
    root = _root(model)
    coefficients = np.nan_to_num(model.predictor.coefficients)
    groups = {smooth.label: columns for _, smooth, columns in spec.smooths()}
    parametric = slice(0, min((columns.start for columns in groups.values()), default=0))
    if not groups:
        raise ValueError("concurvity() compares smooth terms, and this fit has none.")
    rows = {}
    for label, columns in (({"parametric": parametric} if parametric.stop else {}) | groups).items():
        own, others = root[:, columns], _span(np.delete(root, columns, axis=1))
        shared = others.T @ own
        worst = eigvalsh((overlap := others.T @ _span(own)).T @ overlap).max(initial=0)
        observed = np.square(shared @ coefficients[columns]).sum() / np.square(own @ coefficients[columns]).sum()
        rows[label] = (worst, observed, row_squares(shared).sum() / row_squares(own).sum())
    return pd.DataFrame(list(rows.values()), list(rows), ["worst", "observed", "estimate"]).clip(0, 1)


def _root(model: Model) -> Array:
    """R with R'R = X'X for the unweighted model matrix."""
    spec = model.solved("concurvity()").spec
    dense = replace(spec, eliminate=False)
    gram = total(model.source.map(lambda table: dense.rows(table).gram(np.ones(table.n)).head, dense.chunk_rows))
    transform = np.zeros((dense.layout.raw_size, spec.layout.size))
    transform[0, : spec.intercept] = 1
    for term, columns in spec.layout.coefficients.items():
        transform[dense.layout.raw[term], columns] = np.eye(term.size) if term.transform is None else term.transform
    return square_root(transform.T @ gram @ transform).T


def _span(columns: Array) -> Array:
    """An orthonormal basis, at the accuracy that X'X allows."""
    lengths = np.sqrt(row_squares(columns.T))
    return orth(columns[:, lengths > 0] / lengths[lengths > 0], rcond=1e-6) if lengths.any() else columns[:, :0]
