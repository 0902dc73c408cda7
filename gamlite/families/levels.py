"""Responses that are levels. A row's `y` is the place of its level.

Ordinal: P(Y <= k) = F(τ_k - η) (McCullagh 1980). The first threshold is held at zero and η keeps its intercept, so that
terms are coded and centred as usual. Multinomial: η_k is the log odds of level k against the first.
"""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gamlite.arrays import Array
from gamlite.errors import DataError
from gamlite.families.base import Conditional, Family, Part
from gamlite.families.likelihood import LEAST_MOVE, Working
from gamlite.families.links import LINKS
from gamlite.families.several import Constants, Outcome, Several
from gamlite.state import Record, State, require


@dataclass(frozen=True, kw_only=True)
class Levels(Several):
    """Where a mean is asked for, it is that of the level's place. Weights repeat rows."""

    has_levels = True
    is_discrete = True
    is_canonical = True
    can_diverge = True

    levels: tuple[Hashable, ...] = ()

    def with_levels(self, levels: tuple[Hashable, ...]) -> Self:
        return replace(self, levels=levels)

    @abstractmethod
    def probabilities(self, eta: Array) -> Array:
        """A row for each level."""

    @abstractmethod
    def probability_slopes(self, eta: Array) -> Array:
        """By level, predictor and row."""

    @abstractmethod
    def eta_of(self, shares: Array) -> Array:
        """The constants at which the levels have these probabilities."""

    def outcome(self, scale: str) -> Outcome | None:
        return Outcome(self.probabilities, self.probability_slopes, LINKS["logit"], self.levels)

    def tallies(self, y: Array, weights: Array, plain: Family | None, eta: Array) -> Array:
        return np.bincount(y.astype(np.intp), weights, len(self.levels))

    def start(self, tallies: Array, plain: Family | None, eta: Array) -> Array:
        if not tallies.all():
            raise DataError(f"The level {self.levels[tallies.argmin()]!r} has no rows in a fit. Merge it with another.")
        return self.eta_of(tallies / tallies.sum())[:, None] + eta

    def constant_eta(self, mean: float) -> float:
        return 0.0

    def mean_and_variance(self, eta: Array) -> tuple[Array, Array]:
        places, probabilities = np.arange(len(self.levels)), self.probabilities(eta)
        mean = places @ probabilities
        return mean, np.einsum("ln,ln->n", np.square(places[:, None] - mean), probabilities)

    def conditional(self, eta: Array, dispersion: float) -> Conditional:
        return Conditional(self, self.probabilities(eta), np.ones(eta.shape[1]))

    def previous(self, y: Array, weights: Array) -> Array:
        return y - 1

    def distribution(self, y: Array, mu: Array, weights: Array, dispersion: Array) -> Array:  # type: ignore[override]
        return mu.sum(axis=0, where=np.arange(len(mu))[:, None] <= y)

    def draw(self, random: np.random.Generator, mu: Array, weights: Array, dispersion: Array) -> Array:
        return (mu[:-1].cumsum(axis=0) < random.random(mu.shape[1])).sum(axis=0)

    def state(self) -> State:
        return {"link": self.link, "levels": self.levels, "constants": self.constants}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        levels, constants = saved.take("levels", tuple), saved.many("constants", float)
        require(len(constants) in (0, len(levels) - 1))
        return cls(link=saved.take("link", str), levels=levels, constants=constants)


@dataclass(frozen=True, kw_only=True)
class Multinomial(Levels):
    name = "multinomial"
    kind = "family.multinomial"
    links = ("logit",)

    @property
    def parts(self) -> tuple[Part, ...]:
        return tuple(Part(level, f"{level}:", "logit") for level in self.levels[1:])

    def outcome(self, scale: str) -> Outcome | None:
        if scale == "response":
            return super().outcome(scale)
        identity = np.eye(len(self.parts))[:, :, None]
        return Outcome(
            np.asarray, lambda eta: identity.repeat(eta.shape[1], axis=2), LINKS["identity"], self.levels[1:]
        )

    def eta_of(self, shares: Array) -> Array:
        return np.log(shares[1:] / shares[0])

    def _exponentials(self, eta: Array) -> tuple[Array, Array]:
        """Of every level's η less the largest, and those exponents."""
        exponents = _with_baseline(eta)
        exponents -= exponents.max(axis=0)
        return np.exp(exponents), exponents

    def probabilities(self, eta: Array) -> Array:
        odds, _ = self._exponentials(eta)
        return odds / odds.sum(axis=0)

    def probability_slopes(self, eta: Array) -> Array:
        return _covariances(self.probabilities(eta))[:, 1:]

    def working(
        self, y: Array, eta: Array, weights: Array | None, observed: bool = False, slope: bool = False
    ) -> Working:
        odds, exponents = self._exponentials(eta)
        total = odds.sum(axis=0)
        p = odds[1:] / total
        is_own = np.arange(1, len(odds))[:, None] == y
        own = _of_own_level(exponents, y)
        rows = Working(2 * (np.log(total) - own), is_own - p, _covariances(p)).times(weights)

        def trace_slopes(forms: Array) -> Array:
            by_level = p * (np.einsum("kkn->kn", forms) - 2 * np.einsum("jkn,kn->jn", forms, p))
            return (by_level - p * by_level.sum(axis=0)) * (1 if weights is None else weights)

        return rows._replace(weight_slope=trace_slopes)

    def finite_weights(self, y: Array, move: Array) -> Array:
        """A row still compares the levels that keep up with its own."""
        move = _with_baseline(move)
        stays = move > _of_own_level(move, y) - LEAST_MOVE
        return _covariances(stays[1:] / stays.sum(axis=0))


def _of_own_level(by_level: Array, y: Array) -> Array:
    return np.take_along_axis(by_level, y.astype(np.intp)[None], 0)[0]


def _with_baseline(eta: Array) -> Array:
    return np.concatenate([np.zeros((1, eta.shape[1])), eta])


def _covariances(p: Array) -> Array:
    """diag(p) - pp', for each row."""
    out = -p[:, None] * p
    np.einsum("kkn->kn", out)[:] += p
    return out


@dataclass(frozen=True, kw_only=True)
class Ordinal(Levels):
    """A row's likelihood is F(a) - F(b), where its *edges* a and b are its level's thresholds less η."""

    name = "ordinal"
    kind = "family.ordinal"
    links = ("logit", "probit", "cloglog")
    is_ordered = hides_intercept = True
    constants_title = "Thresholds"

    @property
    def _threshold_names(self) -> list[str]:
        return [f"{lower}|{upper}" for lower, upper in zip(self.levels, self.levels[1:], strict=False)]

    @property
    def parts(self) -> tuple[Part, ...]:
        thresholds = (Part(name, f"{name}:", "identity", is_constant=True) for name in self._threshold_names[1:])
        return Part("latent", "", self.link), *thresholds

    @property
    def own_parameters(self) -> Constants:
        rows = np.eye(len(self.parts))
        rows[:, 0] = -1
        return Constants(self._threshold_names, rows)

    def outcome(self, scale: str) -> Outcome | None:
        return super().outcome(scale) if scale == "response" else None

    def eta_of(self, shares: Array) -> Array:
        first, *others = self.functions.link(shares.cumsum()[:-1])
        return np.array([0, *others]) - first

    def _all_edges(self, eta: Array) -> Array:
        """From below the first level to above the last."""
        edges = np.empty((len(eta) + 2, eta.shape[1]))
        edges[0], edges[1], edges[2:-1], edges[-1] = -np.inf, -eta[0], eta[1:] - eta[0], np.inf
        return self.functions.clipped(edges)

    def _loadings(self, edges: Array) -> Array:
        """The derivatives in each predictor of the edges at these places."""
        loadings = (np.arange(1, len(self.levels))[:, None] == edges).astype(float)
        loadings[0] = -1
        return loadings

    def _between(self, edges: Array) -> tuple[Array, Array]:
        """The probability between neighbouring edges, taken in the nearer tail, and F at each."""
        below = self.functions.mean(edges)
        above = self.functions.one_minus_mu(edges, below)
        return np.where(edges[:-1] > 0, above[:-1] - above[1:], below[1:] - below[:-1]), below

    def probabilities(self, eta: Array) -> Array:
        return self._between(self._all_edges(eta))[0]

    def probability_slopes(self, eta: Array) -> Array:
        edges = self._all_edges(eta)
        densities = self.functions.mu_eta(edges, self.functions.mean(edges))
        return np.diff(self._loadings(np.arange(len(edges))).T[:, :, None] * densities[:, None], axis=0)

    def working(
        self, y: Array, eta: Array, weights: Array | None, observed: bool = False, slope: bool = False
    ) -> Working:
        link, places = self.functions, _edge_places(y)
        edges = np.take_along_axis(self._all_edges(eta), places, 0)
        (p,), below = self._between(edges)
        prior = 1 if weights is None else weights
        # For the lower edge and the upper: the score, the log density's slope, and the information.
        scores = link.mu_eta(edges, below) / p * [[-1], [1]]
        ratios = link.mu_eta_ratio(edges, below)
        own, shared = scores * (scores - ratios), scores[0] * scores[1]
        lower, upper = map(self._loadings, places)

        def trace_slopes(forms: Array) -> Array:
            pairs = (lower, lower), (upper, upper), (lower, upper)
            *squares, cross = (np.einsum("jn,jkn,kn->n", left, forms, right) for left, right in pairs)
            alone = own * (ratios - 2 * scores) - scores * link.mu_eta_ratio_eta(edges, below)
            mixed = -scores[::-1] * (own + scores**2)
            slopes = prior * (alone * squares + 2 * mixed * cross + (mixed * squares)[::-1])
            return lower * slopes[0] + upper * slopes[1]

        score = lower * (prior * scores[0]) + upper * (prior * scores[1])
        weight = _edge_products(lower, upper, prior * own, prior * shared)
        return Working(-2 * prior * np.log(p), score, weight, trace_slopes)

    def finite_weights(self, y: Array, move: Array) -> Array:
        places = _edge_places(y)
        stays = np.abs(np.take_along_axis(self._all_edges(move), places, 0)) <= LEAST_MOVE
        lower, upper = map(self._loadings, places)
        return _edge_products(lower, upper, stays, np.zeros(len(y)))


def _edge_places(y: Array) -> Array:
    """Of each row's lower edge and its upper one."""
    return y.astype(np.intp) + np.array([[0], [1]])


def _edge_products(lower: Array, upper: Array, own: Array, shared: Array) -> Array:
    """The information in the predictors, from that in the two edges."""
    out = lower[:, None] * (lower * own[0] + upper * shared)
    out += upper[:, None] * (upper * own[1] + lower * shared)
    return out
