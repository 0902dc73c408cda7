"""What users are told of columns that are aliased, or beyond the range of floating point."""

from collections.abc import Sequence

import numpy as np

from gamlite.engine.objective import InitialPass
from gamlite.engine.rank import Alias
from gamlite.errors import DataError, counted, listing
from gamlite.runtime import warn
from gamlite.terms.design import Design
from gamlite.terms.spec import INTERCEPT

# A sum of squares below this has lost digits to underflow, or soon will.
_LEAST_SQUARE = 1e-280
_SMOOTH_PART = "the unpenalised part of "


def check_magnitudes(design: Design, initial: InitialPass) -> None:
    squares = initial.model.raw_gram.diagonal()
    if squares[: len(squares) - design.spec.layout.eliminated].min() < _LEAST_SQUARE:
        for term, raw in design.spec.layout.raw.items():
            if (
                term not in design.spec.eliminated
                and squares[raw].max() < _LEAST_SQUARE
                and initial.raw_sums[raw].any()
            ):
                label = term.label if squares[0] > 1e-100 else f"{design.response.label} or the weights"
                raise DataError(f"The values of {label} are too small to square in floating point. Use other units.")
    if np.isfinite(squares.sum()) and np.isfinite(initial.model.deviance):
        return
    culprits = [t.label for t, raw in design.spec.layout.raw.items() if not np.isfinite(squares[raw].sum())]
    label = culprits[0] if culprits and np.isfinite(squares[0]) else f"{design.response.label} or the weights"
    raise DataError(f"The values of {label} are too large to square in floating point. Use other units.")


def warn_of_aliases(design: Design, aliases: Sequence[Alias], unpenalised: int) -> None:
    names, n, reasons = design.spec.names, design.response.n, []
    for _, smooth, own in design.spec.smooths():
        names[own] = [_SMOOTH_PART + smooth.label] * smooth.width
    for alias in aliases:
        name, causes = names[alias.place], [names[place] for place in alias.causes]
        if not causes:
            reasons.append(f"{name} (zero in every row)")
        elif causes == [INTERCEPT]:
            reasons.append(f"{name} (constant)")
        # Smooths that overlap, as in s(x) + te(x, z), are an ordinary model.
        elif not name.startswith(_SMOOTH_PART) or unpenalised > n:
            reasons.append(f"{name} (determined by {listing(causes)})")
    if reasons:
        cause = f" The fit has only {counted(n, 'row')}: consider ridge or lasso." if unpenalised > n else ""
        warn(f"Aliased columns were left out: {listing(reasons, 20)}.{cause}")
