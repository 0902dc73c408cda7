"""Links and families, as values."""

from dataclasses import replace
from typing import Any

from gamlite.errors import check_choice
from gamlite.families.base import Family
from gamlite.families.beta import Beta
from gamlite.families.binomial import Binomial, QuasiBinomial
from gamlite.families.continuous import Gamma, Gaussian, InverseGaussian
from gamlite.families.counts import NegativeBinomial, Poisson, QuasiPoisson
from gamlite.families.cox import Cox
from gamlite.families.distributional import Distributional
from gamlite.families.foreign import from_statsmodels, is_statsmodels_family
from gamlite.families.levels import Multinomial, Ordinal
from gamlite.families.quantile import Quantile
from gamlite.families.student import StudentT
from gamlite.families.tweedie_power import EstimatedTweedie
from gamlite.spellings import refuse_r_family

FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (
        Gaussian,
        Binomial,
        Poisson,
        Gamma,
        InverseGaussian,
        QuasiBinomial,
        QuasiPoisson,
        NegativeBinomial,
        Beta,
        StudentT,
        EstimatedTweedie,
        Ordinal,
        Multinomial,
        Cox,
    )
}
_SEPARATORS = str.maketrans(". -", "___")


def as_family(family: Any, link: str | None = None) -> Family:
    """A family from its name, in R's spelling too, or from a Family of gamlite's or statsmodels'."""
    link = "inverse_squared" if link == "1/mu^2" else link
    if is_statsmodels_family(family):
        family = from_statsmodels(family)
    if isinstance(family, Distributional):
        raise ValueError(
            f"A fit's family, {family}, does not hold its formulas. "
            f"Give family={family.name!r}, with dispersion= or zero=; or use that fit's update()."
        )
    if isinstance(family, Family):
        return family if link is None else replace(family, link=link)
    name = family.lower().translate(_SEPARATORS) if isinstance(family, str) else family
    if name == "quantile" or family is Quantile:
        raise ValueError("Say which quantile, as in family=gl.Quantile(0.5) for the median.")
    if not (isinstance(name, str) and name in FAMILIES):
        refuse_r_family(family)
    check_choice("family", name, FAMILIES)
    return FAMILIES[name](link=link or "")
