"""Log densities with their derivatives in the mean μ and in ψ, the log of a family's own parameter.

Each function gives a `Density`. Unless `observed`, its information is Fisher's, or near that and positive.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from gamlite.arrays import Array
from gamlite.families.base import Family
from gamlite.families.beta import Beta
from gamlite.families.continuous import Gamma, Gaussian
from gamlite.families.counts import NegativeBinomial
from gamlite.families.stirling import stirling
from gamlite.families.student import LEAST_DF, StudentT

_LOG_2PI = np.log(2 * np.pi)
# Towards a limit, Fisher's information vanishes faster than the score. This share of the score keeps a step below 10.
_DAMPING = 0.1


class Given(NamedTuple):
    """By row: the response, μ, 1 - μ where that is needed, the other predictors, and any weights of precision."""

    y: Array
    mu: Array
    one_minus_mu: Callable[[], Array]
    others: Array
    precision: Any


class Density(NamedTuple):
    """The information is given by the rows of its lower triangle."""

    log: Array
    score: list[Array]
    information: list[list[Any]]


def gaussian(given: Given, observed: bool) -> Density:
    precision = given.precision * np.exp(-given.others[0])
    residual = given.y - given.mu
    in_mean = precision * residual
    square = in_mean * residual
    log = (np.log(given.precision) - _LOG_2PI - given.others[0] - square) / 2
    return Density(log, [in_mean, (square - 1) / 2], [[precision], [in_mean, square / 2] if observed else [0.0, 0.5]])


def gamma(given: Given, observed: bool) -> Density:
    y, mu, shape = given.y, given.mu, given.precision * np.exp(-given.others[0])
    excess = y / mu - 1
    s, first, second = stirling(shape)
    fit = shape * (np.log(y / mu) - excess)
    score = [shape * excess / mu, shape * first - fit - 0.5]
    information = [[shape / mu**2], [0.0, 0.5 + shape**2 * second]]
    if observed:
        information = [[shape * (1 + 2 * excess) / mu**2], [score[0], information[1][1] + score[1]]]
    return Density(fit + (np.log(shape) - _LOG_2PI) / 2 - s - np.log(y), score, information)


def poisson(given: Given, observed: bool) -> Density:
    y, mu = given.y, given.mu
    log = y * np.log(mu) - mu - special.gammaln(y + 1)
    return Density(log, [y / mu - 1], [[y / mu**2 if observed else 1 / mu]])


def negative_binomial(given: Given, observed: bool) -> Density:
    y, mu, theta = given.y, given.mu, np.exp(given.others[0])
    s, first, second = stirling(y + theta) - stirling(theta)
    total = mu + theta
    excess, share = (y - mu) / total, y / (y + theta)
    log_ratio = np.where(excess > -0.5, np.log1p(excess), np.log((y + theta) / total))
    log = (y + theta) * log_ratio - np.log1p(y / theta) / 2 + y * (np.log(mu) - 1) + s - special.gammaln(y + 1)
    score = [theta * excess / mu, theta * (log_ratio - excess + first) + share / 2]
    if not observed:
        # For ψ, that of the squared residual, as if it were normal.
        return Density(log, score, [[theta / (mu * total)], [0.0, (mu / total) ** 2 / 2 + _DAMPING * np.abs(score[1])]])
    own = share * (1 - share / 2) - theta**2 * (excess**2 / (y + theta) + second) - score[1]
    return Density(log, score, [[y / mu**2 - (y + theta) / total**2], [-theta * excess / total, own]])


def beta(given: Given, observed: bool) -> Density:
    y, phi = given.y, np.exp(given.others[0])
    # These have a row for each of the two shapes.
    means = np.array([given.mu, given.one_minus_mu()])
    shapes, logs = means * phi, np.array([np.log(y), np.log1p(-y)])
    ratios = logs - np.log(means)
    s, first, second = stirling(shapes.ravel()).reshape(3, 2, -1)
    whole = stirling(phi)
    log = (shapes * ratios + np.log(shapes) / 2 - s - logs).sum(axis=0) + whole[0] - (given.others[0] + _LOG_2PI) / 2
    slopes = ratios + 0.5 / shapes - first + (whole[1] - 0.5 / phi)
    score = [phi * (slopes[0] - slopes[1]), (shapes * slopes).sum(axis=0)]
    # Each shape times its trigamma, less 1.
    excess = 0.5 / shapes + shapes * second
    shared, own = phi * (excess[0] - excess[1]), (shapes * excess).sum(axis=0) - 0.5 - phi**2 * whole[2]
    others = [shared - score[0], own - score[1]] if observed else [shared, own]
    return Density(log, score, [[phi * ((1 + excess) / means).sum(axis=0)], others])


def student_t(given: Given, observed: bool) -> Density:
    """A third predictor is the log of the df above their least."""
    spare = np.exp(given.others[1])
    df, residual = LEAST_DF + spare, given.y - given.mu
    unit = np.exp(-given.others[0]) / df
    ratio = unit * residual**2
    s, first, second = stirling((df + 1) / 2) - stirling(df / 2)
    logs, step = np.log1p(ratio), np.log1p(1 / df)
    # An outlier's weight, beside that of a row on the fit.
    u = 1 / (1 + ratio)
    share, damped = ratio * u, unit * u * residual
    log = (df * step - 1 - _LOG_2PI - given.others[0] - (df + 1) * logs) / 2 + s
    in_df = spare * (step - 1 / (df + 1) + first - logs + (df + 1) * share / df) / 2
    score = [(df + 1) * damped, ((df + 1) * share - 1) / 2, in_df]
    if not observed:
        # The last is within a few percent of the exact one at any df.
        fisher = unit * df * (df + 1) / (df + 3), df / (2 * (df + 3)), 3.5 * (spare / (df * (df + 1.8))) ** 2
        return Density(log, score, [[fisher[0]], [0.0, fisher[1]], [0.0, 0.0, fisher[2] + _DAMPING * np.abs(in_df)]])
    shift = spare * (u / df - share)
    curvature = second / 4 - 1 / (2 * df * (df + 1) ** 2) + share * (df * share - 1 - u) / (2 * df**2)
    information = [
        [(df + 1) * unit * u * (2 * u - 1)],
        [score[0] * u, (df + 1) * share * u / 2],
        [damped * shift, share * shift / 2, -in_df - spare**2 * curvature],
    ]
    return Density(log, score, information)


class Spread(NamedTuple):
    """A family's own parameter, by `name`.

    A response has the distribution of the `unit` family at the `dispersion` that μ and the parameter give. `first` has
    the parameter of a plain fit, from its family and its mean deviance.
    """

    name: str
    density: Callable[[Given, bool], Density]
    unit: Family
    dispersion: Callable[[Array, Array], Array]
    first: Callable[[Any, float], float]


SPREADS = {
    Gaussian.name: Spread("variance", gaussian, Gaussian(), lambda mu, phi: phi, lambda _, deviance: deviance),
    Gamma.name: Spread("dispersion", gamma, Gamma(), lambda mu, phi: phi, lambda _, deviance: deviance),
    NegativeBinomial.name: Spread(
        "theta",
        negative_binomial,
        NegativeBinomial(theta=1),
        lambda mu, theta: (1 + mu / theta) / (1 + mu),
        lambda family, _: family.theta,
    ),
    Beta.name: Spread("precision", beta, Beta(precision=1), lambda mu, phi: 2 / (1 + phi), lambda f, _: f.precision),
    StudentT.name: Spread("squared scale", student_t, StudentT(), lambda mu, s: s, lambda family, _: family.scale**2),
}
