"""Likelihoods of several linear predictors (Wood, Pya and Säfken 2016). η has a row for each."""

from abc import abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, NoReturn, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.families.base import Family, Moments
from gamlite.families.links import LINKS, Link


class Outcome(NamedTuple):
    """What is predicted, where no single predictor gives it. Intervals are found on the scale of the `link`.

    Given η, `values` has a row for each of the `labels`, or just one, and `slopes` their derivatives in each predictor.
    """

    values: Callable[[Array], Array]
    slopes: Callable[[Array], Array]
    link: Link
    labels: tuple[Hashable, ...] = ()


class Constants(NamedTuple):
    """The family's own parameters: each is `transform` of one of the `rows` times the predictors' intercepts."""

    names: list[str]
    rows: Array
    transform: Callable[[Array], Array] = np.positive
    slope: Callable[[Array], Array] = np.ones_like


@dataclass(frozen=True, kw_only=True)
class LinkOnly(Family):
    """A family that no single mean defines."""

    estimates_dispersion = False

    def _undefined(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ValueError(f"The {self} family is for glm() and gam() only.")

    variance = variance_slopes = unit_deviance = log_density = distribution = _undefined


@dataclass(frozen=True, kw_only=True)
class PartScale(LinkOnly):
    """The scale on which one predictor is shown."""

    name = "part"
    links = tuple(LINKS)
    is_least_squares = False

    # Whether it is the mean of counts, whose ratios are of rates.
    is_discrete: bool = False  # type: ignore[misc]


@dataclass(frozen=True, kw_only=True)
class Several(LinkOnly):
    """Its deviance is -2 log L. `constants` are the fitted values of its own parameters."""

    is_fitted_by_mean = False
    is_least_squares = False
    has_observed_errors = True
    constants_title: ClassVar[str] = "Family's parameters"

    constants: tuple[float, ...] = ()

    @abstractmethod
    def outcome(self, scale: str) -> Outcome | None:
        """None if the first predictor alone gives it."""

    @abstractmethod
    def mean_and_variance(self, eta: Array) -> tuple[Array, Array]:
        """Of a response of unit weight."""

    @property
    def plain(self) -> Family | None:
        """The family whose fit the first predictor starts from, if not from a constant."""
        return None

    @abstractmethod
    def tallies(self, y: Array, weights: Array, plain: Family | None, eta: Array) -> Array:
        """The sums over rows that `start` needs. `eta` is that of the `plain` fit."""

    @abstractmethod
    def start(self, tallies: Array, plain: Family | None, eta: Array) -> Array:
        """The first values of all the predictors."""

    @property
    def levelling(self) -> tuple[int, ...]:
        """The predictors in which the loss levels off towards a limit, and is not convex."""
        return ()

    def shift(self, tallies: Array, plain: Family | None) -> float:
        """What keeps -2 log L above zero."""
        return 0.0

    @property
    def own_parameters(self) -> Constants:
        return Constants([], np.empty((0, len(self.parts))))

    def with_constants(self, values: Array) -> Self:
        return replace(self, constants=tuple(values.tolist()))

    def limit_message(self, part: int, sign: float, where: str) -> str | None:
        """What it means when one predictor runs to infinity, unless that is separation."""
        return None

    def least_information(self, y: Array, weights: Array) -> float:
        return np.inf

    def clipped(self, eta: Array) -> Array:
        return eta

    def mean(self, eta: Array) -> Array:
        return self.mean_and_variance(eta)[0]

    def moments(self, y: Array, eta: Array, mu: Array) -> Moments:
        return Moments(y - mu, self.mean_and_variance(eta)[1], self.working(y, eta, None).deviance)

    def log_likelihoods(self, y: Array, eta: Array, weights: Array, dispersion: float) -> Array:
        return self.working(y, eta, weights).deviance / -2
