"""Exponential families: likelihoods that a variance function, a deviance and a link define.

With r = μ'/V(μ), a row of prior weight w has score w (y - μ) r and expected information w μ' r.
The observed information is w μ' r - w (y - μ) r'. A canonical link has r = 1.
"""

from abc import abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.errors import check_choice
from gamlite.families.likelihood import Likelihood, Working
from gamlite.families.links import Link, exponent_of, link_named, usual_name
from gamlite.state import Record, Saved, State

# Where responses may be negative, one this many times its mean does not keep that mean from sinking to zero.
_FAR = 1e3


class Moments(NamedTuple):
    """By row, at unit weight and dispersion: y - μ, V(μ) and the deviance."""

    residual: Array
    variance: Array
    deviance: Array


class Estimated(NamedTuple):
    """One of a family's own parameters. `slope` is its derivative in its entry of `extra`, and NaN at a limit."""

    name: str
    value: float
    slope: float


class Conditional(NamedTuple):
    """Each row's distribution: that of a family at a mean and a dispersion, or with the chance `zero`, zero."""

    family: "Family"
    mu: Array
    dispersion: Array
    zero: Array | None = None

    def cumulative(self, y: Array, weights: Array) -> Array:
        """P(Y < y) and P(Y <= y)."""
        family, given = self.family, (self.mu, weights, self.dispersion)
        upper = family.distribution(y, *given)
        lower = family.distribution(family.previous(y, weights), *given) if family.is_discrete else upper
        both = np.array([lower, upper])
        if self.zero is not None:
            both = self.zero + (1 - self.zero) * both
        both[0, y <= family.range[0]] = 0
        return both

    def widened(self, weights: Array, mean_variance: Array) -> "Conditional":
        """About an estimated mean that has this variance."""
        return self._replace(dispersion=self.family.widened(self.mu, weights, self.dispersion, mean_variance))

    def draw(self, random: np.random.Generator, weights: Array) -> Array:
        values = self.family.draw(random, self.mu, weights, self.dispersion)
        return values if self.zero is None else values * (random.random(len(values)) >= self.zero)


class Part(NamedTuple):
    """One of several linear predictors. Its coefficients' names start with `prefix`.

    Its `label` says what it predicts, with a place for the response. One that `is_constant` has no formula, and is
    reported among the family's own parameters.
    """

    name: Hashable
    prefix: str
    link: str
    label: str = "{}"
    is_constant: bool = False


@dataclass(frozen=True, kw_only=True)
class Family(Likelihood, Saved):
    """A response distribution with its link. `links` lists the usual one first."""

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]
    canonical: ClassVar[str | None] = None
    # The values that a response may take, and how to say so.
    range: ClassVar[tuple[float, float]] = (0, np.inf)
    support: ClassVar[str] = "any number"
    # Whether new responses are predicted as counts, and whether the fitted ones should be.
    is_discrete: ClassVar[bool] = False
    wants_whole_numbers: ClassVar[bool] = False
    # Whether the response is a share of successes, whose weight counts trials.
    is_share: ClassVar[bool] = False
    # Whether the errors are normal, so that sums of squares and t intervals are exact.
    is_normal: ClassVar[bool] = False
    # Whether the constant that fits best is the mean response.
    is_fitted_by_mean: ClassVar[bool] = True
    # What to use for responses that vary more than it allows.
    overdispersion_remedy: ClassVar[str] = ""
    # Whether the response is a factor of any number of levels, and whether they have an order.
    has_levels: ClassVar[bool] = False
    is_ordered: ClassVar[bool] = False
    # Whether thresholds or a baseline take the intercept's place among the coefficients that users see.
    hides_intercept: ClassVar[bool] = False
    # Whether the response is `Surv()`: a time at risk, and how that ended.
    has_follow_up: ClassVar[bool] = False
    # Whether the loss is each row's own log-likelihood, and so gives leverages and deleted rows their usual meaning.
    has_density: ClassVar[bool] = True
    # Whether the deviance is measured from a perfect fit, so that a share of it can be called explained.
    has_saturated_fit: ClassVar[bool] = True

    link: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "link", usual_name(self.link or self.links[0]))
        # A mean that has a square root has any other power.
        if exponent_of(self.link) is None or "sqrt" not in self.links:
            check_choice(f"For the {self.name} family, link", self.link, self.links)

    def __str__(self) -> str:
        return self.name

    @property
    def functions(self) -> Link:
        return link_named(self.link)

    @property
    def is_canonical(self) -> bool:
        return self.link == self.canonical

    @property
    def is_least_squares(self) -> bool:
        return self.link == self.canonical == "identity"

    @property
    def can_diverge(self) -> bool:
        return not self.is_least_squares and bool(self.allows(np.zeros(1)).all())

    @property
    def has_heavy_tails(self) -> bool:
        return self.functions.has_heavy_tails

    @property
    def weighs_precision(self) -> bool:
        """Whether a row's weight divides its dispersion. Otherwise it repeats the row."""
        return self.estimates_dispersion

    @property
    def no_start_error(self) -> str:
        return (
            f"No coefficients were found that keep the {self.name} mean in range with the {self.link} "
            f"link. Add an intercept, or use the {'log' if 'log' in self.links else self.links[0]} link."
        )

    @property
    def parts(self) -> tuple[Part, ...]:
        """Its linear predictors, if it may have more than one."""
        return ()

    def with_levels(self, levels: tuple[Hashable, ...]) -> Self:
        """For a response that has these."""
        return self

    def with_smooth_loss(self, is_smooth: bool) -> Self:
        """A loss that has a corner is rounded beside penalties, which need its curvature."""
        return self

    @property
    def summarised_by(self) -> str:
        """What a fit predicts of the response."""
        return "mean"

    @property
    def shape(self) -> dict[str, float]:
        """By name, the parameters on which the deviance depends, and which may differ between comparable fits."""
        return {}

    def estimated(self) -> list[Estimated]:
        """The parameters to report, in the order of `extra`."""
        return []

    def comparable_form(self) -> Hashable:
        """What two fits must share for their likelihoods to be nested."""
        return self.name, self.link

    @property
    def extra_parameters(self) -> int:
        """Those that AIC counts beside the coefficients."""
        return int(self.estimates_dispersion) + len(self.extra)

    @abstractmethod
    def variance(self, mu: Array) -> Array: ...

    @abstractmethod
    def variance_slopes(self, mu: Array) -> tuple[Any, Any]:
        """V' and V''."""

    @abstractmethod
    def unit_deviance(self, y: Array, mu: Array) -> Array:
        """NaN where μ is outside the family's range."""

    @abstractmethod
    def log_density(self, y: Array, mu: Array, weights: Array, dispersion: float) -> Array:
        """By row, with weights read as R's `logLik` reads them."""

    @abstractmethod
    def distribution(self, y: Array, mu: Array, weights: Array, dispersion: Array) -> Array:
        """P(Y <= y) for a response of mean μ and variance dispersion · V(μ) / weight."""

    def log_density_by_precision(self, y: Array, mu: Array, weights: Array, dispersion: float) -> Array:
        """By row, with weights that divide the dispersion, as they do in the fit itself."""
        return self.log_density(y, mu, np.ones(len(y)), dispersion / weights)  # type: ignore[arg-type]

    def log_likelihoods(self, y: Array, eta: Array, weights: Array, dispersion: float) -> Array:
        """By row."""
        return self.log_density(y, self.mean(eta), weights, dispersion)

    def conditional(self, eta: Array, dispersion: float) -> Conditional:
        return Conditional(self, self.mean(eta), np.full(len(eta), dispersion))

    def previous(self, y: Array, weights: Array) -> Array:
        """The value next below, for a discrete response."""
        return y - 1 / weights

    def quantile_bounds(self, probability: Array, mu: Array, weights: Array, dispersion: Array) -> tuple[Array, Array]:
        """Values between which the quantile lies. Cantelli's inequality gives them for any distribution."""
        sd = np.sqrt(dispersion * self.variance(mu) / weights)
        return mu - sd * np.sqrt(1 / probability - 1), mu + sd * np.sqrt(probability / (1 - probability))

    def draw(self, random: np.random.Generator, mu: Array, weights: Array, dispersion: Array) -> Array:
        """A new response for each row. As in R, the weights of counts repeat rows, and do not change them."""
        raise ValueError(f"The {self.name} family gives a mean and a variance, but no distribution to simulate from.")

    def log_likelihood(self, at: Callable[[float], float], deviance: float, n: int, total_weight: float) -> float:
        """Given its value `at` any dispersion. R's glm takes the mean deviance for that."""
        return at(deviance / total_weight)

    def widened(self, mu: Array, weights: Array, dispersion: Array, mean_variance: Array) -> Array:
        """The dispersion of a new response about an estimated mean that has this variance."""
        return dispersion + weights * mean_variance / self.variance(mu)

    def allows(self, y: Array) -> Array:
        return np.ones(len(y), bool)

    def first_mean(self, y: Array, weights: Array, overall: float) -> Array:
        """A mean for each row to start from: near the response, and inside the range."""
        return y

    def constant_eta(self, mean: float) -> float:
        return self.functions.link(mean)

    def first_eta(self, y: Array, weights: Array, mean: float) -> Array:
        return self.functions.link(self.first_mean(y, weights, mean))

    def least_information(self, y: Array, weights: Array) -> float:
        """Infinite for least squares and for shares, whose means cannot be of very different sizes unseen."""
        if self.is_least_squares or self.is_share:
            return np.inf
        return float((weights * y**2 / self.variance(y)).min(initial=np.inf, where=weights * y != 0))

    def mean_changes(self, y: Array, weights: Array, eta: Array, move: Array) -> tuple[float, float]:
        mu = self.mean(eta)
        changes = np.abs(move * self.functions.mu_eta(eta, mu) / mu)
        is_held_up = y * weights != 0
        if self.range[0] < 0:
            is_held_up &= _FAR * np.abs(mu) > np.abs(y)
        return changes.max(initial=0, where=is_held_up), changes.max()

    def clipped(self, eta: Array) -> Array:
        return self.functions.clipped(eta)

    def mean(self, eta: Array) -> Array:
        return self.functions.mean(self.functions.clipped(eta))

    def moments(self, y: Array, eta: Array, mu: Array) -> Moments:
        return Moments(y - mu, self.variance(mu), self.unit_deviance(y, mu))

    def working(
        self, y: Array, eta: Array, weights: Array | None, observed: bool = False, slope: bool = False
    ) -> Working:
        link = self.functions
        eta = link.clipped(eta)
        mu = link.mean(eta)
        residual, variance, deviance = self.moments(y, eta, mu)
        if self.is_canonical:
            rows = Working(deviance, residual, variance, variance * self.variance_slopes(mu)[0] if slope else None)
        else:
            rows = Working(deviance, *self._derivatives(eta, mu, residual, variance, observed, slope))
        return rows.times(weights)

    def _derivatives(
        self, eta: Array, mu: Array, residual: Array, variance: Array, observed: bool, slope: bool
    ) -> tuple[Array, Array, Array | None]:
        link = self.functions
        mu_eta = link.mu_eta(eta, mu)
        r = mu_eta / variance
        score, fisher = residual * r, mu_eta * r
        if not (observed or slope):
            return score, fisher, None
        dv_dmu, d2v_dmu2 = self.variance_slopes(mu)
        # Derivatives in η of the logs of μ', V and r.
        dlog_mu_eta, dlog_v = link.mu_eta_ratio(eta, mu), dv_dmu * r
        dlog_r = dlog_mu_eta - dlog_v
        if not observed:
            return score, fisher, fisher * (dlog_mu_eta + dlog_r)
        weight = fisher - score * dlog_r
        if not slope:
            return score, weight, None
        d2log_r = link.mu_eta_ratio_eta(eta, mu) - d2v_dmu2 * fisher - dlog_v * dlog_r
        return score, weight, fisher * (dlog_mu_eta + 2 * dlog_r) - score * (dlog_r**2 + d2log_r)

    def state(self) -> State:
        return {"link": self.link}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        return cls(link=saved.take("link", str))


@dataclass(frozen=True, kw_only=True)
class GeneralFamily(Family):
    """One outside the exponential families: it has its own `working`, and its spread is among its `extra` parameters.

    Weights repeat rows, so they do not change the distribution of one response.
    """

    estimates_dispersion = False
    is_fitted_by_mean = False

    is_estimated: bool = True

    def __str__(self) -> str:
        return f"{self.name} ({', '.join(f'{name} = {value:.4g}' for name, value in self.shape.items())})"

    def with_extra_held(self) -> Self:
        return replace(self, is_estimated=False)

    def least_information(self, y: Array, weights: Array) -> float:
        return np.inf

    def widened(self, mu: Array, weights: Array, dispersion: Array, mean_variance: Array) -> Array:
        return dispersion + mean_variance / self.variance(mu)


def maximised(log_likelihood_at: Callable[[float], float], dispersion: float) -> float:
    """The log-likelihood at its best dispersion, given a first guess of that."""
    from scipy.optimize import minimize_scalar

    # The tolerance is relative to the argument, so that is kept near 1.
    return -minimize_scalar(lambda x: -log_likelihood_at(dispersion * np.exp(x - 1)), (1, 1.3), tol=1e-6).fun


def away_from_zero(y: Array, overall: float) -> Array:
    """First means on the side of the overall one, for a response of any sign whose link has no value at zero."""
    return np.where(y / overall > 0.1, y, overall / 10)


def y_log_ratio(y: Array, excess: Array, mu: Array) -> Array:
    """y log(y/μ), given y - μ: zero at y = 0, and accurate where the two are close."""
    return y * np.log1p(np.maximum(excess / mu, -1 + 2**-53))


def where_positive(mu: Array, values: Array) -> Array:
    return values if mu.min(initial=1) > 0 else np.where(mu > 0, values, np.nan)
