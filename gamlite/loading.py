"""`load`. It stands above every kind of fit, as a file may hold any."""

import os
from collections.abc import Callable
from typing import Any

from gamlite.fits.base import Fit
from gamlite.formula.scope import Scope, caller_scope
from gamlite.paths.entries import best_subset, elastic_net, lars, lasso, pcr, pls, ridge, stepwise
from gamlite.regression import gam, glm, lm
from gamlite.runtime import computation
from gamlite.saving.files import read_fit
from gamlite.saving.probes import check_probes, find_functions
from gamlite.signals.nonlinear import nls
from gamlite.signals.peaks import fit_peaks
from gamlite.signals.wavelets import wavelet_smooth
from gamlite.smoothers.loess import loess
from gamlite.smoothers.spline import smooth_spline
from gamlite.state import Functions

# The fitting functions, whose names are part of the format. Importing them also makes their kinds of fit known.
_METHODS: tuple[Callable[..., Any], ...] = (
    *(lm, glm, gam, smooth_spline, loess, nls, fit_peaks, wavelet_smooth),
    *(best_subset, stepwise, ridge, lasso, elastic_net, lars, pcr, pls),
)


def load(path: str | os.PathLike[str], *, env: Scope | None = None) -> Fit:
    """Read a fit that `Fit.save` wrote. No code comes from the file.

    Parameters
    ----------
    path : str or path
        The file.
    env : dict, optional
        Your own functions that the formula calls, by name. By default they are looked for among those that the
        calling module defines.

    Returns
    -------
    Fit
        Of the class that was saved.

    Raises
    ------
    ValueError
        If the file is damaged, is no saved fit, or comes from a newer gamlite.
    FormulaError
        If one of your functions is missing, or gives other values than it did.

    Examples
    --------
    >>> wage = gl.load_dataset("Wage")
    >>> gl.lm("wage ~ age", wage).save("wage.gamlite")
    >>> gl.load("wage.gamlite").params.round(2).tolist()
    [81.7, 0.71]
    """
    scope, name = caller_scope(env), repr(os.fspath(path))

    def functions_named(names: list[str]) -> Functions:
        own = find_functions(names, scope, env is not None, name)
        return Functions(own, {method.__name__: method for method in _METHODS})

    with computation():
        fit, probes, predictions = read_fit(path, functions_named)
        check_probes(probes, name)
        if predictions and not predictions.hold_for(fit._model.predictor):
            raise ValueError(f"{name} is damaged, or this gamlite misreads it: its fit no longer predicts as it did.")
    return fit
