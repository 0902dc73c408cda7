"""statsmodels' family objects, recognised by the names of their classes so that statsmodels is never imported."""

from typing import Any

from gamlite.families.base import Family
from gamlite.families.binomial import Binomial
from gamlite.families.continuous import Gamma, Gaussian, InverseGaussian
from gamlite.families.counts import NegativeBinomial, Poisson, QuasiPoisson
from gamlite.families.tweedie import Tweedie

_PLAIN: dict[str, type[Family]] = {
    kind.__name__: kind for kind in (Gaussian, Binomial, Poisson, Gamma, InverseGaussian)
}
_BY_VARIANCE_POWER: dict[float, type[Family]] = {0: Gaussian, 1: QuasiPoisson, 2: Gamma, 3: InverseGaussian}
_LINKS = {"log": "log", "logit": "logit", "probit": "probit", "cloglog": "cloglog", "cauchy": "cauchit"}
_POWER_LINKS = {1: "identity", 0.5: "sqrt", -1: "inverse", -2: "inverse_squared"}


def _is_theirs(kind: type) -> bool:
    # A user's subclass may compute anything, so it does not count.
    return kind.__module__.startswith("statsmodels.genmod.families.")


def is_statsmodels_family(family: Any) -> bool:
    return _is_theirs(family if isinstance(family, type) else type(family)) and hasattr(family, "variance")


def from_statsmodels(family: Any) -> Family:
    family = family() if isinstance(family, type) else family
    name, link = type(family).__name__, _link_name(family.link)
    if name == "NegativeBinomial":
        return NegativeBinomial(link=link, theta=1 / family.alpha) if family.alpha else Poisson(link=link)
    if name == "Tweedie" and family.var_power in _BY_VARIANCE_POWER:
        return _BY_VARIANCE_POWER[family.var_power](link=link)
    return Tweedie(link=link, power=family.var_power) if name == "Tweedie" else _PLAIN[name](link=link)


def _link_name(link: Any) -> str:
    name = type(link).__name__
    found = _POWER_LINKS.get(link.power) if hasattr(link, "power") else _LINKS.get(name.lower())
    if found is None or not _is_theirs(type(link)):
        known = ", ".join([*_LINKS.values(), *_POWER_LINKS.values()])
        raise ValueError(f"gamlite has no link like this {name}. Its links are {known}.")
    return found
