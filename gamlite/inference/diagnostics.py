"""Checks of a fit: concurvity, and whether each basis is large enough."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import eigvalsh, orth

from gamlite.arrays import Array
from gamlite.fitting.adequacy import SIGNIFICANT, residual_patterns
from gamlite.linalg.dense import row_squares, square_root
from gamlite.results.model import Model
from gamlite.results.parts import first_part
from gamlite.results.solution import Solution
from gamlite.runtime import total
from gamlite.settings import check_memory
from gamlite.terms.summed import is_summed


class BasisCheck(NamedTuple):
    """A smooth's basis has `k` functions. `pvalue` is that of a pattern in the residuals.

    A basis that `grows` has been enlarged already if such a pattern looked like a finer curve.
    """

    label: str
    k: int
    edf: float
    pvalue: float
    grows: bool


def basis_checks(model: Model) -> list[BasisCheck]:
    """For each smooth whose basis could be larger."""
    if "basis_checks" not in model.memo:
        model.memo["basis_checks"] = [] if model.solution is None else _basis_checks(model, model.solution)
    return model.memo["basis_checks"]


def _basis_checks(model: Model, solution: Solution) -> list[BasisCheck]:
    limited = {t: t.dimension for t in solution.spec.terms if t.dimension and t.dimension.size < t.dimension.most}
    # A given df or lam, or a shape, limits the fit on purpose.
    terms = [t for t in limited if t.smooths[0].is_estimated and t.smooths[0].constraints is None]
    # The residual of a sum belongs to none of its places.
    terms = [term for term in terms if not is_summed(term)]
    if not terms:
        return []
    checks, design = [], solution.design(model.response, model.source)
    for term, pattern in zip(terms, residual_patterns(design, solution, terms), strict=True):
        edf = solution.term_edf[term] / len(term.smooths)
        checks.append(BasisCheck(term.label, limited[term].size, edf, pattern.pvalue, limited[term].grows))
    return checks


def basis_remarks(model: Model) -> list[str]:
    if model.solution is not None and model.solution.estimates_smoothness and model.df_resid < 0.5:
        return ["The smooths pass through every row, so errors and tests mean nothing. Use fewer terms or a smaller k."]
    remarks = []
    for label, k, edf, pvalue, grows in basis_checks(model):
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
    model.solved("concurvity()")
    model = first_part(model)
    spec = model.additive("concurvity()").spec
    check_memory(6 * spec.listed**2, f"Concurvity of {spec.listed:,} coefficients")
    root = _root(model)
    coefficients = np.nan_to_num(model.predictor.coefficients)
    groups = {smooth.label: columns for term, smooth, columns in spec.smooths() if not term.is_grouped}
    parametric = slice(0, min((columns.start for columns in groups.values()), default=0))
    if not groups:
        raise ValueError("concurvity() compares smooth terms, and this fit has none.")
    rows = {}
    for label, columns in (({"parametric": parametric} if parametric.stop else {}) | groups).items():
        own, others = root[:, columns], _span(np.delete(root, columns, axis=1))
        shared = others.T @ own
        overlap = others.T @ _span(own)
        worst = eigvalsh(overlap.T @ overlap).max(initial=0)
        observed = np.square(shared @ coefficients[columns]).sum() / np.square(own @ coefficients[columns]).sum()
        rows[label] = (worst, observed, row_squares(shared).sum() / row_squares(own).sum())
    return pd.DataFrame(list(rows.values()), list(rows), ["worst", "observed", "estimate"]).clip(0, 1)


def _root(model: Model) -> Array:
    """R with R'R = X'X for the unweighted model matrix."""
    spec = model.additive("concurvity()").spec
    dense = spec.with_terms(term for term in spec.terms if not term.is_grouped)
    gram = total(model.source.map(lambda table: dense.rows(table).gram(np.ones(table.n)), dense.chunk_rows))
    transform = np.zeros((dense.layout.raw_size, spec.listed))
    transform[0, : spec.intercept] = 1
    for term in dense.terms:
        columns = spec.layout.coefficients[term]
        transform[dense.layout.raw[term], columns] = np.eye(term.size) if term.transform is None else term.transform
    return square_root(transform.T @ (gram @ transform)).T


def _span(columns: Array) -> Array:
    """An orthonormal basis, at the accuracy that X'X allows."""
    lengths = np.sqrt(row_squares(columns.T))
    return orth(columns[:, lengths > 0] / lengths[lengths > 0], rcond=1e-6) if lengths.any() else columns[:, :0]
