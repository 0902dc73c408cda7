"""A family whose own parameter has a formula (Rigby and Stasinopoulos 2005), or whose counts have excess zeros.

With a chance π of an excess zero, a zero has the likelihood π + (1 - π) f(0), and any other count (1 - π) f(y)
(Lambert 1992).
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from gamlite.arrays import Array
from gamlite.errors import DataError, listing
from gamlite.families.base import Conditional, Family, Moments, Part
from gamlite.families.counts import NegativeBinomial, Poisson
from gamlite.families.densities import SPREADS, Given, poisson
from gamlite.families.likelihood import LEAST_MOVE, Working
from gamlite.families.links import LINKS
from gamlite.families.several import Constants, Outcome, Several
from gamlite.families.student import HEAVY_TAILS, LEAST_DF, LIGHT_TAILS, StudentT
from gamlite.state import Record, State, require

# For a forward difference of the weights, which only the choice of smoothness rests on.
_NUDGE = 1e-6
# Beyond e to this power, the square of a parameter overflows.
_LARGEST_LOG = 330
# A start that is nearer to its limit than these has too little information to find its way back.
_MOST_FIRST_THETA, _MOST_FIRST_DF = 10.0, 20.0
_LEAST_FIRST_ZERO, _MOST_FIRST_ZERO = 0.05, 0.9
# The most by which a dispersion formula lowers -2 log L for each row, unless it fits some rows exactly.
_MOST_GAIN = 50
# A deviance of this share of the linear predictor's square is rounding.
_EXACT = 1e-28
_LIMITS = {
    ("zero", -1): "The counts have no more zeros than the family gives{}, so the zero part vanishes.",
    ("zero", 1): "Every count is zero{}, so the chance of an excess zero runs to 1.",
    ("theta", 1): "The counts vary no more than Poisson counts do{}, so theta is infinite.",
    ("theta", -1): "Every count is zero{}, so theta runs to zero.",
    ("df", 1): LIGHT_TAILS,
    ("df", -1): HEAVY_TAILS,
}


class _Tallies(NamedTuple):
    """Sums over the rows, at the plain fit. `loss` is -2 log L, and `size` the weighted square of the predictor."""

    rows: float
    weight: float
    response: float
    deviance: float
    loss: float
    size: float
    unexpected_zeros: float


def with_parts(family: Family, has_dispersion: bool, has_zero: bool) -> Family:
    """The family, with the formulas that it was given."""
    if has_dispersion and family.name not in SPREADS:
        remedy = " For counts, use 'negative_binomial'." if isinstance(family, Poisson) else ""
        raise ValueError(
            f"dispersion= models a family's own parameter, and the {family.name} family has none that it can. "
            f"It is for {listing(map(repr, SPREADS))}.{remedy}"
        )
    if has_dispersion and isinstance(family, NegativeBinomial) and not family.theta_is_estimated:
        raise ValueError("dispersion= estimates theta, so theta cannot be given too. Use family='negative_binomial'.")
    if has_zero and family.name not in (Poisson.name, NegativeBinomial.name):
        raise ValueError(
            f"zero= is for counts, and not for the {family.name} family. Use 'poisson' or 'negative_binomial'; "
            "or for amounts with exact zeros, 'tweedie'."
        )
    if not (has_dispersion or has_zero):
        return family
    return Distributional(base=family.started(), has_dispersion=has_dispersion, has_zero=has_zero)


@dataclass(frozen=True, kw_only=True)
class Distributional(Several):
    """Its predictors are those of the mean, of the `base` family's parameters, and of the zeros."""

    kind = "family.distributional"
    has_saturated_fit = False

    base: Family
    has_dispersion: bool
    has_zero: bool

    def __post_init__(self) -> None:
        for shared in ("name", "link", "range", "support", "is_discrete", "wants_whole_numbers"):
            object.__setattr__(self, shared, getattr(self.base, shared))

    def __str__(self) -> str:
        name = f"zero-inflated {self.name}" if self.has_zero else self.name
        return f"{name} with a dispersion formula" if self.has_dispersion else name

    @property
    def weighs_precision(self) -> bool:
        return self.base.weighs_precision

    @property
    def _base_predictors(self) -> int:
        """All but that of the zeros."""
        return len(self.parts) - 1 if self.has_zero else len(self.parts)

    def comparable_form(self) -> Hashable:
        return self.base.comparable_form()

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        parts = [Part("count", "", self.link, "{} (count part)") if self.has_zero else Part("mean", "", self.link)]
        if self.has_dispersion:
            parts.append(Part("dispersion", "dispersion:", "log", f"{SPREADS[self.name].name} of {{}}"))
        elif len(self.base.extra):
            parts.append(Part("theta", "theta:", "log", is_constant=True))
        if isinstance(self.base, StudentT):
            parts.append(Part("df", "df:", "log", is_constant=True))
        return (*parts, Part("zero", "zero:", "logit", "P(excess zero)")) if self.has_zero else tuple(parts)

    @property
    def own_parameters(self) -> Constants:
        places = [k for k, part in enumerate(self.parts) if part.is_constant]
        names = [str(self.parts[k].name) for k in places]
        least = LEAST_DF if isinstance(self.base, StudentT) else 0.0
        return Constants(names, np.eye(len(self.parts))[places], lambda value: least + np.exp(value), np.exp)

    def _own(self, name: str) -> float:
        if name in self.own_parameters.names:
            return self.constants[0]
        if self.has_dispersion and name == "theta":
            raise AttributeError("theta has a formula. Use predict(part='dispersion').")
        return getattr(self.base, name)

    @property
    def theta(self) -> float:
        return self._own("theta")

    @property
    def df(self) -> float:
        return self._own("df")

    def limit_message(self, part: int, sign: float, where: str) -> str | None:
        name = SPREADS[self.name].name if self.parts[part].name == "dispersion" else self.parts[part].name
        message = _LIMITS.get((str(name), int(sign)))
        if message is None:
            return None
        infinite = " The coefficients involved are infinite, and the rest of the fit holds."
        return message.format(where) + ("" if self.parts[part].is_constant else infinite)

    def allows(self, y: Array) -> Array:
        return self.base.allows(y)

    def constant_eta(self, mean: float) -> float:
        return self.base.constant_eta(mean)

    @property
    def plain(self) -> Family:
        return self.base

    def tallies(self, y: Array, weights: Array, plain: Family | None, eta: Array) -> Array:
        assert plain is not None
        mu, ones = plain.mean(eta), np.ones(len(y))
        deviance, _, information, _ = plain.working(y, eta, weights)
        log_density = plain.log_density_by_precision if self.weighs_precision else plain.log_density
        sums = _Tallies(
            rows=len(y),
            weight=weights.sum(),
            response=y.sum(),
            deviance=deviance.sum(),
            loss=-2 * log_density(y, mu, weights, max(deviance.mean(), 1e-290)).sum(),
            size=information @ eta**2,
            unexpected_zeros=np.sum((y == 0) - plain.distribution(0 * y, mu, ones, ones)) if self.has_zero else 0.0,
        )
        return np.array(sums)

    def start(self, tallies: Array, plain: Family | None, eta: Array) -> Array:
        means = _Tallies(*tallies / tallies[0])
        if not self.is_discrete and means.deviance <= _EXACT * means.size:
            raise DataError("The mean fits every row exactly, so there is no spread for dispersion= to model.")
        others, zero = [], 0.0
        if self._base_predictors > 1:
            spread = SPREADS[self.name].first(plain, means.deviance)
            if self.is_discrete:
                spread = min(spread, _MOST_FIRST_THETA * max(means.response, 1))
            others.append(np.log(spread))
        if isinstance(plain, StudentT):
            others.append(np.log(np.clip(plain.df, LEAST_DF + 1, _MOST_FIRST_DF) - LEAST_DF))
        if self.has_zero:
            zero = np.clip(means.unexpected_zeros, _LEAST_FIRST_ZERO, _MOST_FIRST_ZERO)
            others.append(special.logit(zero))
        if self.is_discrete:
            # Away from zero, where the plain fit may have been separated.
            eta = self.functions.link((self.base.mean(eta) + min(means.response, 1) / 10) / (1 - zero))
        return np.array(np.broadcast_arrays(eta, *others))

    def shift(self, tallies: Array, plain: Family | None) -> float:
        if self.is_discrete:
            return 0.0
        sums = _Tallies(*tallies)
        rows = sums.rows if self.weighs_precision else max(sums.rows, sums.weight)
        return max(_MOST_GAIN * rows - sums.loss, 1.0)

    def _others(self, eta: Array) -> Array:
        """The predictors of the base family's parameters, with a theta that was given."""
        others = eta[1 : self._base_predictors].clip(-_LARGEST_LOG, _LARGEST_LOG)
        if not len(others) and isinstance(self.base, NegativeBinomial):
            return np.full((1, eta.shape[1]), np.log(self.base.theta))
        return others

    def _rows(self, y: Array, eta: Array, weights: Array | None, observed: bool) -> Working:
        link, spread = self.functions, SPREADS.get(self.name)
        own = link.clipped(eta[0])
        mu = link.mean(own)
        is_precision = self.weighs_precision and weights is not None
        given = Given(y, mu, lambda: link.one_minus_mu(own, mu), self._others(eta), weights if is_precision else 1.0)
        density = (spread.density if spread else poisson)(given, observed)
        score, weight = np.zeros(eta.shape), np.zeros((len(eta), *eta.shape))
        for j in range(self._base_predictors):
            score[j] = density.score[j]
            for k in range(j + 1):
                weight[j, k] = weight[k, j] = density.information[j][k]
        if not link.is_identity:
            mu_eta = link.mu_eta(own, mu)
            score[0] *= mu_eta
            weight[0] *= mu_eta
            weight[:, 0] *= mu_eta
            if observed:
                weight[0, 0] -= score[0] * link.mu_eta_ratio(own, mu)
        log = _inflate(y, eta[-1], density.log, score, weight, observed) if self.has_zero else density.log
        if not np.isfinite(weight.sum()):
            # A step to where the information overflows is halved.
            log = np.where(np.isfinite(weight).all(axis=(0, 1)), log, np.nan)
        return Working(-2 * log, score, weight).times(None if is_precision else weights)

    def working(
        self, y: Array, eta: Array, weights: Array | None, observed: bool = False, slope: bool = False
    ) -> Working:
        rows = self._rows(y, eta, weights, observed)

        def trace_slopes(forms: Array) -> Array:
            slopes = np.empty(eta.shape)
            for k in range(len(eta)):
                nudged = eta.copy()
                # The mean's predictor may have any unit, and its standard error gives one.
                unit = np.sqrt(forms[0, 0]) + np.abs(eta[0]) / 1e4 if k == 0 and self._has_units else 1
                nudged[k] += _NUDGE * unit
                change = self._rows(y, nudged, weights, observed).weight - rows.weight
                step = nudged[k] - eta[k]
                slopes[k] = np.einsum("jkn,jkn->n", change, forms) / np.where(step > 0, step, np.inf)
            return slopes

        return rows._replace(weight_slope=trace_slopes)

    @property
    def _has_units(self) -> bool:
        return self.functions.is_identity or self.functions.is_one_sided

    @property
    def can_diverge(self) -> bool:
        return self.is_discrete or isinstance(self.base, StudentT)

    @property
    def levelling(self) -> tuple[int, ...]:
        return tuple(k for k, part in enumerate(self.parts) if k > 0 and (self.is_discrete or part.is_constant))

    def diverges(self, move: Array) -> Array:
        is_unbounded = [self.is_discrete or part.is_constant for part in self.parts]
        return (np.abs(move) > LEAST_MOVE) & np.array(is_unbounded)[:, None]

    def finite_weights(self, y: Array, move: Array) -> Array:
        """A count that is sure to be zero tells nothing of any predictor."""
        diverges = self.diverges(move)
        is_certain = diverges[0] | (self.has_zero & diverges[-1] & (move[-1] > 0))
        return np.eye(len(move))[:, :, None] * ~(diverges | is_certain)

    def conditional(self, eta: Array, dispersion: float) -> Conditional:
        mu, zero = self.base.mean(eta[0]), special.expit(eta[-1]) if self.has_zero else None
        if (spread := SPREADS.get(self.name)) is None:
            return Conditional(self.base, mu, np.ones(len(mu)), zero)
        unit = replace(spread.unit, df=self.df) if isinstance(spread.unit, StudentT) else spread.unit
        return Conditional(unit, mu, spread.dispersion(mu, np.exp(self._others(eta)[0])), zero)

    def mean_and_variance(self, eta: Array) -> tuple[Array, Array]:
        family, mu, dispersion, zero = self.conditional(eta, 1.0)
        variance = dispersion * family.variance(mu)
        return (mu, variance) if zero is None else ((1 - zero) * mu, (1 - zero) * (variance + zero * mu**2))

    def moments(self, y: Array, eta: Array, mu: Array) -> Moments:
        """The deviance is against a mean that is the response, with the other predictors held."""
        residual, variance, loss = super().moments(y, eta, mu)
        best = np.concatenate([[self.functions.link(np.where(y == self.range[0], 1e-100, y))], eta[1:]])
        return Moments(residual, variance, loss - self.working(y, best, None).deviance)

    def outcome(self, scale: str) -> Outcome | None:
        def slopes(eta: Array) -> Array:
            own, kept = self.functions.clipped(eta[0]), special.expit(-eta[-1])
            mu, out = self.base.mean(own), np.zeros(eta.shape)
            out[0], out[-1] = kept * self.functions.mu_eta(own, mu), -kept * mu * special.expit(eta[-1])
            return out[None]

        is_joint = self.has_zero and scale == "response"
        return Outcome(lambda eta: self.mean(eta)[None], slopes, LINKS["log"]) if is_joint else None

    def state(self) -> State:
        parts = {"has_dispersion": self.has_dispersion, "has_zero": self.has_zero}
        return {"base": self.base, **parts, "constants": self.constants}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        family = with_parts(
            saved.take("base", Family), saved.take("has_dispersion", bool), saved.take("has_zero", bool)
        )
        require(isinstance(family, cls), "a part is missing")
        assert isinstance(family, cls)
        constants = saved.many("constants", float)
        require(len(constants) == len(family.own_parameters.names))
        return replace(family, constants=constants)


def _inflate(y: Array, logit: Array, log: Array, score: Array, weight: Array, observed: bool) -> Array:
    """The log-likelihood with excess zeros. The counts' derivatives are changed in place, and those in the logit added.

    Unless `observed`, the information is that of data in which it is known which zeros are excess ones.
    """
    chance, odds = special.expit(logit), np.where(y == 0, logit - log, -np.inf)
    is_excess, is_count = special.expit(odds), special.expit(-odds)
    weight *= is_count
    weight[-1, -1] = chance * special.expit(-logit)
    if observed:
        score[-1] = -1
        weight -= is_excess * is_count * score[:, None] * score
    score *= is_count
    score[-1] = is_excess - chance
    return np.where(y == 0, np.logaddexp(logit, log), log) + special.log_expit(-logit)
