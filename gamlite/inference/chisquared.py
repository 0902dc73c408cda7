"""The upper tail of a weighted sum of chi-squared variables, to full relative accuracy.

P(Q > q) is the integral of M(s) exp(-sq) / (2πi s) up a line right of zero, where M is Q's moment generating
function. Taken through the saddle point, and bent towards where exp(-sq) decays, the integrand hardly oscillates,
so the trapezoid rule converges fast. For q below the mean the line runs left of zero, where the integral is P - 1.
"""

import numpy as np

from gamlite.arrays import Array

_STEP = 0.05
_NODES = np.arange(0, 26, _STEP)
_SINH, _COSH = np.sinh(_NODES), np.cosh(_NODES)
_BEND = 0.3
# Each search keeps the one of these sections that holds the saddle point. Any path gives the same integral, so
# the point is needed only to a small share of its distance from the poles.
_SEARCHES, _SECTIONS, _NEAR_ENOUGH = 6, np.linspace(0, 1, 257), 1e-3
# More weights than this are rounded, so that they repeat.
_MOST_DISTINCT = 2000


def upper_tail(statistic: float, weights: Array, df_resid: float | None = None) -> float:
    """P(Σ weights χ²₁ > statistic). With `df_resid`, the statistic was divided by an estimated dispersion."""
    if not np.isfinite(statistic) or statistic <= 1e-12 * weights.max(initial=0) or not weights.any():
        return np.nan if np.isnan(statistic) else float(statistic < np.inf)
    statistic, weights = statistic / weights.max(), weights / weights.max()
    weights, counts = np.unique(weights.round(4) if len(weights) > _MOST_DISTINCT else weights, return_counts=True)
    # Many weights make M steep near its pole, which the path must then keep further from.
    bend = min(_BEND, (counts @ weights) ** -0.5)
    if df_resid is not None:
        weights, counts, statistic = (np.append(weights, -statistic / df_resid), np.append(counts, df_resid), 0.0)

    is_below = statistic < counts @ weights
    leftmost = -(counts.sum() / 2 + 1) / statistic if df_resid is None else 0.5 / weights[-1]
    low, high = first, last = (leftmost, 0.0) if is_below else (0.0, 0.5)
    for _ in range(_SEARCHES):
        places = low + (high - low) * _SECTIONS
        inner = places[1:-1]
        short = np.count_nonzero(weights / (1 - 2 * inner[:, None] * weights) @ counts <= statistic + 1 / inner)
        low, high = places[short], places[short + 1]
        if high - low < _NEAR_ENOUGH * min(low - first, last - high):
            break
    saddle = (low + high) / 2
    slopes = weights / (1 - 2 * saddle * weights)
    width = (2 * counts @ slopes**2 + saddle**-2) ** -0.5
    path = saddle + width * (1j * _SINH + bend * (_COSH - 1))
    tangent = width * (1j * _COSH + bend * _SINH)
    # NumPy's complex logarithm is several times slower than its two parts.
    real, imaginary = 1 - 2 * weights[:, None] * path.real, -2 * weights[:, None] * path.imag
    logs = counts @ np.log(real**2 + imaginary**2) / 2 + 1j * (counts @ np.arctan2(imaginary, real))
    exponent = -logs / 2 - path * statistic
    values = (np.exp(exponent) * tangent / path).imag
    return float(np.clip((values.sum() - values[0] / 2) * _STEP / np.pi + is_below, 0, 1))
