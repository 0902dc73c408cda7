"""Link functions η = g(μ), with the derivatives of μ(η) that Newton's method and REML need."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from gamlite.arrays import Array

Of = Callable[[Any], Any]
OfBoth = Callable[[Array, Array], Any]


@dataclass(frozen=True)
class Link:
    """`slope` is μ', `bend` is μ''/μ' and `bend_slope` its derivative, each given η and μ.

    `rest` is 1 - μ without cancellation. Outside `bounds`, η is clipped so that μ stays inside its range.
    """

    name: str
    link: Of
    mean: Of
    slope: OfBoth
    bend: OfBoth
    bend_slope: OfBoth
    rest: OfBoth = lambda eta, mu: 1 - mu
    bounds: tuple[float, float] | None = None

    def clipped(self, eta: Array) -> Array:
        return eta if self.bounds is None else eta.clip(*self.bounds)


def _power(name: str, power: float) -> Link:
    """η = μ^power, for positive η."""
    inverse = 1 / power
    return Link(
        name,
        link=lambda mu: mu**power,
        mean=lambda eta: 1 / eta if power == -1 else np.where(eta > 0, eta, np.nan) ** inverse,
        slope=lambda eta, mu: inverse * mu / eta,
        bend=lambda eta, mu: (inverse - 1) / eta,
        bend_slope=lambda eta, mu: (1 - inverse) / eta**2,
    )


_ALL = [
    Link(
        "identity",
        link=lambda mu: mu,
        mean=lambda eta: eta,
        slope=lambda eta, mu: np.ones_like(eta),
        bend=lambda eta, mu: 0.0,
        bend_slope=lambda eta, mu: 0.0,
    ),
    Link(
        "log",
        link=np.log,
        mean=np.exp,
        slope=lambda eta, mu: mu,
        bend=lambda eta, mu: 1.0,
        bend_slope=lambda eta, mu: 0.0,
        rest=lambda eta, mu: -np.expm1(eta),
        bounds=(-340, np.inf),
    ),
    Link(
        "logit",
        link=lambda mu: np.log(mu) - np.log1p(-mu),
        mean=lambda eta: 1 / (1 + np.exp(-eta)),
        slope=lambda eta, mu: mu / (1 + np.exp(eta)),
        bend=lambda eta, mu: 1 - 2 * mu,
        bend_slope=lambda eta, mu: -2 * mu * (1 - mu),
        rest=lambda eta, mu: 1 / (1 + np.exp(eta)),
        bounds=(-700, 700),
    ),
    Link(
        "probit",
        link=special.ndtri,
        mean=special.ndtr,
        slope=lambda eta, mu: np.exp(-0.5 * eta**2) / np.sqrt(2 * np.pi),
        bend=lambda eta, mu: -eta,
        bend_slope=lambda eta, mu: -1.0,
        rest=lambda eta, mu: special.ndtr(-eta),
        bounds=(-37, 37),
    ),
    Link(
        "cloglog",
        link=lambda mu: np.log(-np.log1p(-mu)),
        mean=lambda eta: -np.expm1(-np.exp(eta)),
        slope=lambda eta, mu: np.exp(eta - np.exp(eta)),
        bend=lambda eta, mu: -np.expm1(eta),
        bend_slope=lambda eta, mu: -np.exp(eta),
        rest=lambda eta, mu: np.exp(-np.exp(eta)),
        bounds=(-700, 6.5),
    ),
    Link(
        "cauchit",
        link=lambda mu: np.tan(np.pi * (mu - 0.5)),
        mean=lambda eta: np.arctan2(1, -eta) / np.pi,
        slope=lambda eta, mu: 1 / (np.pi * (1 + eta**2)),
        bend=lambda eta, mu: -2 * eta / (1 + eta**2),
        bend_slope=lambda eta, mu: 2 * (eta**2 - 1) / (1 + eta**2) ** 2,
        rest=lambda eta, mu: np.arctan2(1, eta) / np.pi,
    ),
    _power("sqrt", 0.5),
    _power("inverse", -1),
    _power("inverse_squared", -2),
]
LINKS = {link.name: link for link in _ALL}
