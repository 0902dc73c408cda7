"""The upper tail of a weighted sum of chi-squared variables, to full relative accuracy.

P(Q > q) is the integral of M(s) exp(-sq) / (2πi s) up a line right of zero, where M is Q's moment generating
function. Taken through the saddle point, and bent towards where exp(-sq) decays, the integrand hardly oscillates,
so the trapezoid rule converges fast.
"""

import numpy as np

from gamlite.arrays import Array

_STEP = 0.1
_NODES = np.arange(0, 26, _STEP)
_BEND = 0.3


def upper_tail(statistic: float, weights: Array, df_resid: float | None = None) -> float:
    """P(Σ weights χ²₁ > statistic). With `df_resid`, the statistic was divided by an estimated dispersion."""
    if not np.isfinite(statistic) or statistic <= 1e-12 * weights.max(initial=0) or not weights.any():
        return np.nan if np.isnan(statistic) else float(statistic < np.inf)
    statistic, weights = statistic / weights.max(), weights / weights.max()
    counts = np.ones(len(weights))
    if df_resid is not None:
        weights, counts, statistic = (np.append(weights, -statistic / df_resid), np.append(counts, df_resid), 0.0)

    low, high = 0.0, 0.5
    for _ in range(40):
        saddle = (low + high) / 2
        slopes = weights / (1 - 2 * saddle * weights)
        low, high = (low, saddle) if counts @ slopes > statistic + 1 / saddle else (saddle, high)
    width = (2 * counts @ slopes**2 + saddle**-2) ** -0.5
    path = saddle + width * (1j * np.sinh(_NODES) + _BEND * (np.cosh(_NODES) - 1))
    tangent = width * (1j * np.cosh(_NODES) + _BEND * np.sinh(_NODES))
    exponent = -0.5 * np.log(1 - 2 * np.outer(path, weights)) @ counts - path * statistic
    values = (np.exp(exponent) * tangent / path).imag
    return float(np.clip((values.sum() - values[0] / 2) * _STEP / np.pi, 0, 1))
