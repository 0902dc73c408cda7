"""`wavelet_smooth`: denoising of an evenly sampled signal."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.errors import DataError, FormulaError, check_choice, counted
from gamlite.families import as_family
from gamlite.fits.base import Fit
from gamlite.fitting.request import Request, read_request
from gamlite.formula.evaluate import numbers
from gamlite.formula.scope import Scope, caller_scope
from gamlite.formula.variable import Variable
from gamlite.inference.summary import Summary
from gamlite.results.model import Model
from gamlite.runtime import computation, warn
from gamlite.settings import check_memory
from gamlite.signals.common import rows_in_memory
from gamlite.signals.summaries import summarise_wavelets
from gamlite.signals.thresholding import padding, shrink
from gamlite.signals.wavelet_predictor import NO_COEFFICIENTS, WaveletPredictor
from gamlite.spellings import explains_arguments
from gamlite.terms.wavelets import named_wavelet

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Levels beyond this hold less than a five-hundredth of the noise.
_MOST_DEFAULT_LEVEL = 9
# The fewest that give two coefficients from which to estimate the noise.
_LEAST_ROWS = 4
# How far from an even grid a value may lie, in steps: enough for rounded values, and for calendar months.
_MOST_UNEVEN, _MOST_UNEVEN_DATES = 0.05, 0.1


@dataclass(frozen=True, eq=False, repr=False)
class WaveletFit(Fit):
    """The result of `wavelet_smooth`. It has fitted values and residuals, but no coefficients, intervals or tests.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.arange(256)
    >>> y = 5 * (x > 100) + np.random.default_rng(0).normal(0, 0.2, 256)
    >>> fit = gl.wavelet_smooth("y ~ x", {"x": x, "y": y}, wavelet="haar")
    >>> round(float(fit.resid.std()), 1)
    0.2
    """

    kind = "fit.wavelet"
    _explanation = NO_COEFFICIENTS

    @property
    def _predictor(self) -> WaveletPredictor:
        assert isinstance(self._model.predictor, WaveletPredictor)
        return self._model.predictor

    @property
    def noise(self) -> float:
        """The noise's standard deviation, from the median size of the coefficients.

        Returns
        -------
        float

        Examples
        --------
        >>> import numpy as np
        >>> x = np.arange(256)
        >>> y = 5 * (x > 100) + np.random.default_rng(0).normal(0, 0.2, 256)
        >>> fit = gl.wavelet_smooth("y ~ x", {"x": x, "y": y}, wavelet="haar")
        >>> round(fit.noise, 1)
        0.2
        """
        return self._predictor.noise

    @property
    def levels(self) -> pd.DataFrame:
        """What was thresholded at each level, from the finest.

        Returns
        -------
        DataFrame
            The level's `scale` in units of x, its number of `coefficients`, its `threshold`, and the number `kept`.

        Examples
        --------
        >>> import numpy as np
        >>> x = np.arange(256)
        >>> y = 5 * (x > 100) + np.random.default_rng(0).normal(0, 0.2, 256)
        >>> fit = gl.wavelet_smooth("y ~ x", {"x": x, "y": y}, wavelet="haar")
        >>> fit.levels["scale"].head(3).tolist()
        [2.0, 4.0, 8.0]
        """
        own = self._predictor
        index = pd.RangeIndex(1, len(own.counts) + 1, name="level")
        scales = (own.places[-1] - own.places[0]) / (len(own.places) - 1) * 2.0 ** index.to_numpy()
        columns = {"scale": scales, "coefficients": own.counts, "threshold": own.thresholds, "kept": own.kept}
        return pd.DataFrame(columns, index)

    @computation()
    def summary(self) -> Summary:
        """The noise, and what each level kept.

        Returns
        -------
        Summary

        Examples
        --------
        >>> import numpy as np
        >>> x = np.arange(256)
        >>> y = 5 * (x > 100) + np.random.default_rng(0).normal(0, 0.2, 256)
        >>> fit = gl.wavelet_smooth("y ~ x", {"x": x, "y": y}, wavelet="haar")
        >>> print(fit.summary())
        Wavelet smooth: haar...Noise standard deviation: ...
        """
        return summarise_wavelets(self._model, self.levels, self.noise)

    @computation()
    def plot(self, *, ax: Any = None) -> "Figure":
        """Draw the data, the smooth, and the residuals below.

        Parameters
        ----------
        ax : Axes or pair of Axes, optional
            Where to draw: one, or a second for the residuals.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import numpy as np
        >>> x = np.arange(256)
        >>> y = 5 * (x > 100) + np.random.default_rng(0).normal(0, 0.2, 256)
        >>> fit = gl.wavelet_smooth("y ~ x", {"x": x, "y": y}, wavelet="haar")
        >>> fit.plot().axes[0].get_ylabel()
        'y'
        """
        from gamlite.plots.signals import plot_smooth

        return plot_smooth(self._model, self._predictor.x, ax)


@explains_arguments
def wavelet_smooth(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    env: Scope | None = None,
    wavelet: str = "sym8",
    level: int | None = None,
    threshold: str | float = "universal",
    mode: str = "hard",
    invariant: bool = True,
) -> WaveletFit:
    """Remove noise from a signal, and keep its peaks and jumps.

    Parameters
    ----------
    formula : str
        `"y ~ x"`, where x is evenly spaced. The rows may be in any order, and of any number from four.
    data : DataFrame or dict of columns
        The rows, which must fit in memory.
    weights : str or array, optional
        Refused unless all are equal, as the thresholds take the noise to be the same everywhere.
    subset : str or array_like, optional
        As in `lm`.
    offset : str or array_like, optional
        Refused, as the curve has no other terms: subtract it on the left, as in `"I(y - z) ~ x"`.
    env : dict, optional
        The constants and functions that the formula names. By default, the caller's variables.
    wavelet : str, default "sym8"
        The name of one of PyWavelets' discrete wavelets.
    level : int, optional
        How many levels are thresholded. By default, as many as the wavelet fits into, up to 9.
    threshold : str or float, default "universal"
        "universal" is the noise's sd at each level, times sqrt(2 log n). "sure" minimises an estimate of the
        risk at each level. A number is the threshold itself, in the units of y.
    mode : str, default "hard"
        "hard" keeps the larger coefficients as they are; "soft" moves them towards zero by the threshold.
    invariant : bool, default True
        Whether to average over all shifts of the signal, which removes the ripples beside a jump.

    Returns
    -------
    WaveletFit

    Notes
    -----
    Values of x may be off the even grid by 5% of a step, and dates by 10%. The signal is mirrored at its ends, and
    blank stretches are left out of the estimate of the noise. Each level has its own sd of noise for as long as the
    levels rise as correlated noise does, judged away from the signal's features. Where features are everywhere, less
    noise is removed. `mode="soft"` does best with `threshold="sure"`. The fit's `edf` counts the coefficients that are
    kept.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.arange(256)
    >>> y = 5 * (x > 100) + np.random.default_rng(0).normal(0, 0.2, 256)
    >>> fit = gl.wavelet_smooth("y ~ x", {"x": x, "y": y}, wavelet="haar")
    >>> [round(value) for value in fit.predict({"x": [100, 101]})]
    [0, 5]
    """
    scope, family, filters = caller_scope(env), as_family("gaussian"), named_wavelet(wavelet)
    check_choice("mode", mode, ("hard", "soft"))
    check_choice("invariant", invariant, (False, True))
    rule = _read_threshold(threshold)
    with computation() as notes:
        request = read_request(formula, data, weights, scope, subset=subset, offset=offset)
        table = rows_in_memory(request, wavelet_smooth, "gam() with s(x)").table
        x, response = _axis(request), request.response(family)
        if table.weights is not None and np.ptp(table.weights):
            raise DataError("wavelet_smooth() takes the noise to be even, and so no weights. Use gam() with s(x).")
        places, y = _on_grid(x, numbers(x.node, table), response.observe(table).y)
        levels = _read_level(level, table.n, filters.dec_len)
        padded = table.n + min(2 * padding(filters, levels), table.n)
        floats = (levels + 6) * padded if invariant else 6 * table.n
        check_memory(floats, f"{counted(levels, 'level')} of {table.n:,} rows", "Pass invariant=False")

        found = shrink(y, filters, levels, rule, mode, invariant)
        deviance = float(np.square(y - found.values).sum())
        if isinstance(rule, str) and found.noise < 1e-10 * (y.max() - y.min()):
            warn(
                "Most of the finest coefficients are zero, so no noise was found or removed. Give threshold= a number."
            )
        arguments = {
            "wavelet": wavelet,
            "level": None if level is None else levels,
            "threshold": rule,
            "mode": mode,
            "invariant": invariant,
        }
        name = {"universal": "universal", "sure": "SURE"}.get(str(rule), "fixed")
        model = Model(
            f"Wavelet smooth: {wavelet}, {mode} {name} threshold{', translation-invariant' if invariant else ''}",
            request.recipe(wavelet_smooth, **arguments),
            request.source,
            response,
            family,
            WaveletPredictor(x.node, places, *found),
            deviance * response.total_weight / table.n,
            notes=tuple(notes),
        )
        return WaveletFit(model)


def _read_threshold(threshold: Any) -> str | float:
    if isinstance(threshold, Real) and not isinstance(threshold, bool):
        if not float(threshold) >= 0:
            raise ValueError(f"threshold={threshold!r} must be at least 0.")
        return float(threshold)
    check_choice("threshold", threshold, ("universal", "sure"))
    return str(threshold)


def _read_level(level: Any, n: int, taps: int) -> int:
    if level is None:
        return int(np.clip((n // (taps - 1)).bit_length() - 1, 1, _MOST_DEFAULT_LEVEL))
    most = n.bit_length() - 1
    if not (isinstance(level, Integral) and not isinstance(level, bool) and 1 <= int(level) <= most):
        raise ValueError(f"level={level!r} must be a whole number from 1 to {most}, for {counted(n, 'row')}.")
    return int(level)


def _axis(request: Request) -> Variable:
    formula = request.formula
    formula.refuse_offsets("wavelet_smooth")
    if [len(term) for term in formula.terms] != [1] or not formula.intercept:
        raise FormulaError(
            f"wavelet_smooth() takes one variable, as in 'y ~ x', not {formula.text!r}. "
            "Beside other terms, use lasso() with wavelet(x), or gam() with s(x)."
        )
    request.refuse_smooths(wavelet_smooth)
    return request.learner().freezer.variable(formula.terms[0][0])


def _on_grid(variable: Variable, x: Array, y: Array) -> tuple[Array, Array]:
    """Both in the order of x, which must be evenly spaced."""
    n, summary = len(x), variable.source.summary
    if n < _LEAST_ROWS:
        raise DataError(f"wavelet_smooth() needs at least {_LEAST_ROWS} rows, and has {n}.")
    if (x[1:] < x[:-1]).any():
        order = np.argsort(x)
        x, y = x[order], y[order]
    step, strays = (x[-1] - x[0]) / (n - 1), np.linspace(x[0], x[-1], n)
    strays -= x
    allowed = _MOST_UNEVEN_DATES if variable.type.kind == "date" else _MOST_UNEVEN
    if step > 0 and max(strays.max(), -strays.min()) <= step * allowed:
        return x, y
    steps, dropped = np.diff(x), summary.incomplete + summary.weightless
    cause = f"its steps run from {steps.min():.4g} to {steps.max():.4g}" if steps.min() else "some values are repeated"
    if dropped:
        cause += f", with {counted(dropped, 'row')} left out as missing"
    raise DataError(
        f"wavelet_smooth() needs evenly spaced values of {variable.label!r}, but {cause}. "
        f"For uneven spacing, use gam() with s({variable.node.text})."
    )
