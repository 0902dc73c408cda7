"""Link functions η = g(μ), with the derivatives of μ(η) that Newton's method and REML need."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from scipy import special

from gamlite.arrays import Array

Of = Callable[[Any], Any]
OfBoth = Callable[[Array, Array], Any]


@dataclass(frozen=True)
class Link:
    """`mu_eta` is μ', `mu_eta_ratio` is μ''/μ' and `mu_eta_ratio_eta` its derivative, each given η and μ.

    `one_minus_mu` is 1 - μ without cancellation. Outside `bounds`, η is clipped so that μ stays inside its range.
    """

    name: str
    link: Of
    mean: Of
    mu_eta: OfBoth
    mu_eta_ratio: OfBoth
    mu_eta_ratio_eta: OfBoth
    one_minus_mu: OfBoth = lambda eta, mu: 1 - mu
    bounds: tuple[float, float] | None = None
    # Whether it holds on one side of η = 0 only.
    is_one_sided: bool = False
    # Whether μ stays between 0 and 1 for every η.
    is_probability: bool = False
    # Whether μ nears its limits only as a power of η.
    has_heavy_tails: bool = False

    @property
    def is_identity(self) -> bool:
        return self.name == "identity"

    def clipped(self, eta: Array) -> Array:
        return eta if self.bounds is None else eta.clip(*self.bounds)


def _power(name: str, power: float) -> Link:
    """η = μ^power, for positive η."""
    inverse = 1 / power
    return Link(
        name,
        link=lambda mu: mu**power,
        mean=lambda eta: 1 / eta if power == -1 else np.where(eta > 0, eta, np.nan) ** inverse,
        mu_eta=lambda eta, mu: inverse * mu / eta,
        mu_eta_ratio=lambda eta, mu: (inverse - 1) / eta,
        mu_eta_ratio_eta=lambda eta, mu: (1 - inverse) / eta**2,
        is_one_sided=True,
    )


_ALL = [
    Link(
        "identity",
        link=lambda mu: mu,
        mean=lambda eta: eta,
        mu_eta=lambda eta, mu: np.ones_like(eta),
        mu_eta_ratio=lambda eta, mu: 0.0,
        mu_eta_ratio_eta=lambda eta, mu: 0.0,
    ),
    Link(
        "log",
        link=np.log,
        mean=np.exp,
        mu_eta=lambda eta, mu: mu,
        mu_eta_ratio=lambda eta, mu: 1.0,
        mu_eta_ratio_eta=lambda eta, mu: 0.0,
        one_minus_mu=lambda eta, mu: -np.expm1(eta),
        bounds=(-340, np.inf),
    ),
    Link(
        "logit",
        link=lambda mu: np.log(mu) - np.log1p(-mu),
        mean=lambda eta: 1 / (1 + np.exp(-eta)),
        mu_eta=lambda eta, mu: mu / (1 + np.exp(eta)),
        mu_eta_ratio=lambda eta, mu: 1 - 2 * mu,
        mu_eta_ratio_eta=lambda eta, mu: -2 * mu * (1 - mu),
        one_minus_mu=lambda eta, mu: 1 / (1 + np.exp(eta)),
        bounds=(-700, 700),
        is_probability=True,
    ),
    Link(
        "probit",
        link=special.ndtri,
        mean=special.ndtr,
        mu_eta=lambda eta, mu: np.exp(-0.5 * eta**2) / np.sqrt(2 * np.pi),
        mu_eta_ratio=lambda eta, mu: -eta,
        mu_eta_ratio_eta=lambda eta, mu: -1.0,
        one_minus_mu=lambda eta, mu: special.ndtr(-eta),
        bounds=(-37, 37),
        is_probability=True,
    ),
    Link(
        "cloglog",
        link=lambda mu: np.log(-np.log1p(-mu)),
        mean=lambda eta: -np.expm1(-np.exp(eta)),
        mu_eta=lambda eta, mu: np.exp(eta - np.exp(eta)),
        mu_eta_ratio=lambda eta, mu: -np.expm1(eta),
        mu_eta_ratio_eta=lambda eta, mu: -np.exp(eta),
        one_minus_mu=lambda eta, mu: np.exp(-np.exp(eta)),
        bounds=(-700, 6.5),
        is_probability=True,
    ),
    Link(
        "cauchit",
        link=lambda mu: np.tan(np.pi * (mu - 0.5)),
        mean=lambda eta: np.arctan2(1, -eta) / np.pi,
        mu_eta=lambda eta, mu: 1 / (np.pi * (1 + eta**2)),
        mu_eta_ratio=lambda eta, mu: -2 * eta / (1 + eta**2),
        mu_eta_ratio_eta=lambda eta, mu: 2 * (eta**2 - 1) / (1 + eta**2) ** 2,
        one_minus_mu=lambda eta, mu: np.arctan2(1, eta) / np.pi,
        is_probability=True,
        has_heavy_tails=True,
    ),
    _power("sqrt", 0.5),
    _power("inverse", -1),
    _power("inverse_squared", -2),
]
LINKS = {link.name: link for link in _ALL}

_POWER_CALL = re.compile(r"power\(\s*(?:lambda\s*=\s*)?(\d*\.?\d+(?:e-\d+)?|\d+/[1-9]\d*)\s*\)")
_NAMED_POWERS = {0.0: "log", 0.5: "sqrt", 1.0: "identity"}


def exponent_of(name: Any) -> float | None:
    """That of R's power(1/3), if the link is written so. R takes a negative one for the log, so none is read."""
    found = _POWER_CALL.fullmatch(name) if isinstance(name, str) else None
    return None if found is None else float(Fraction(found[1]))


def usual_name(name: str) -> str:
    """One name for each link, so that fits which share it can be compared."""
    power = exponent_of(name)
    return name if power is None else _NAMED_POWERS.get(power, f"power({power:.12g})")


def link_named(name: str) -> Link:
    power = exponent_of(name)
    return LINKS[name] if power is None else _power(name, power)
