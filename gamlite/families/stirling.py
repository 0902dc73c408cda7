"""The remainder of Stirling's formula, s(x) = log Γ(x) - (x - ½) log x + x - ½ log 2π, and its derivatives.

Written with s, a likelihood keeps its digits as a shape grows without bound. The series is Abramowitz and Stegun's
6.1.40, reached by the recurrence of Γ.
"""

from math import log

import numpy as np

from gamlite.arrays import Array, kernel

# From here on, the terms that the series leaves out are below 1e-15.
_SERIES_FROM = 12.0


def stirling(x: Array) -> Array:
    """s, s' and s''."""
    out = np.empty((3, len(x)))
    _remainders(np.ascontiguousarray(x, float), out)
    return out


def trigamma(x: Array) -> Array:
    """SciPy's is ten times slower."""
    return stirling(x)[2] + (1 + 0.5 / x) / x


@kernel
def _remainders(values: Array, out: Array) -> None:
    for i in range(len(values)):
        x = z = values[i]
        product, inverses, squares = 1.0, 0.0, 0.0
        while 0 < z < _SERIES_FROM:
            product, inverses, squares, z = product * z, inverses + 1 / z, squares + 1 / (z * z), z + 1
        r = 1 / z if z > 0 else np.nan
        q = r * r
        s = r * (1 / 12 - q * (1 / 360 - q * (1 / 1260 - q * (1 / 1680 - q * (1 / 1188 - q * 691 / 360360)))))
        first = -q * (1 / 12 - q * (1 / 120 - q * (1 / 252 - q * (1 / 240 - q * (1 / 132 - q * 691 / 32760)))))
        second = r * q * (1 / 6 - q * (1 / 30 - q * (1 / 42 - q * (1 / 30 - q * (5 / 66 - q * 691 / 2730)))))
        if z > x:
            log_z, log_x = log(z), log(x)
            s += (z - 0.5) * log_z - (x - 0.5) * log_x - (z - x) - log(product)
            first += log_z - log_x + (1 / x - r) / 2 - inverses
            second += squares + r + q / 2 - (1 + 0.5 / x) / x
        out[0, i], out[1, i], out[2, i] = s, first, second
