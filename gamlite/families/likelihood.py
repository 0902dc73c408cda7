"""What the engine asks of a distribution: each row's loss, and its derivatives."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from gamlite.arrays import Array

# A converged step moves no row's linear predictor by as much as this.
LEAST_MOVE = 1e-3


class Working(NamedTuple):
    """By row, at the prior weights: the deviance, the score, the working weight and its derivative in η.

    With several linear predictors a score is a vector and a weight a matrix. The derivative would be a cube, so it is
    then a function that does the work of `trace_slopes`.
    """

    deviance: Array
    score: Array
    weight: Array
    weight_slope: Any = None

    def trace_slopes(self, forms: Array) -> Array:
        """The derivatives in η of each row's weight times its `forms`."""
        return self.weight_slope(forms) if callable(self.weight_slope) else self.weight_slope * forms

    def times(self, weights: Array | None) -> "Working":
        return self if weights is None else Working(*(None if row is None else row * weights for row in self))  # type: ignore[arg-type]


class Likelihood(ABC):
    """The loss is the deviance at unit dispersion. Beside the linear predictor η it may have `extra` parameters."""

    estimates_dispersion: ClassVar[bool] = True
    # What to tell the user when an extra parameter ends at its limit.
    limit_warning: ClassVar[str] = ""
    # Whether the extra parameters share no expected information with η.
    has_orthogonal_extra: ClassVar[bool] = True

    @abstractmethod
    def working(
        self, y: Array, eta: Array, weights: Array | None, observed: bool = False, slope: bool = False
    ) -> Working:
        """`observed` asks for Newton's weights in place of Fisher's, and `slope` for their derivative."""

    @abstractmethod
    def constant_eta(self, mean: float) -> float:
        """The η that fits all rows best, given the mean response."""

    @abstractmethod
    def first_eta(self, y: Array, weights: Array, mean: float) -> Array:
        """An η for each row to start from."""

    @property
    @abstractmethod
    def no_start_error(self) -> str:
        """What to tell the user when no coefficients were found at which the loss is finite."""

    @property
    def is_least_squares(self) -> bool:
        """Whether the loss is quadratic in the coefficients, so that the weights never change."""
        return False

    @property
    def is_canonical(self) -> bool:
        """Whether Newton's weights are Fisher's."""
        return False

    @property
    def has_observed_errors(self) -> bool:
        """Whether the covariance is made from Newton's weights."""
        return self.is_canonical

    def diverges(self, move: Array) -> Array:
        """Which linear predictors run to infinity, given their moves in the last step."""
        return np.abs(move) > LEAST_MOVE

    def finite_weights(self, y: Array, move: Array) -> Array:
        """Weights of about 1 for what each row still tells once they have."""
        return 1.0 - self.diverges(move)

    @property
    def can_diverge(self) -> bool:
        """Whether a row's loss can be least at an infinite η."""
        return True

    @property
    def has_heavy_tails(self) -> bool:
        """Whether the weights vanish much faster than the loss does, as η diverges."""
        return False

    def effective_rows(self, y: Array, weights: Array, dispersion: float) -> float:
        """-2 times the derivative of the saturated log-likelihood in the log dispersion."""
        return len(y)

    def least_information(self, y: Array, weights: Array) -> float:
        """The least that a row holds on the log of its mean. If finite, small means are watched by `mean_changes`."""
        return np.inf

    def mean_changes(self, y: Array, weights: Array, eta: Array, move: Array) -> tuple[float, float]:
        """The largest relative change of a mean when η moves: among those that cannot sink to zero, and among all."""
        return 0.0, 0.0

    @property
    def extra(self) -> Array:
        """The extra parameters that are to be estimated, on a scale without bounds."""
        return np.empty(0)

    def started(self) -> Self:
        """With a first value for each extra parameter that has none."""
        return self

    def informed(self, mean_deviance: float, mean: float) -> Self:
        """With better first values, for those that have the response's units, given the deviance of a first fit."""
        return self

    def with_extra(self, values: Array) -> Self:
        return self

    def with_extra_held(self) -> Self:
        """With the extra parameters fixed at their present values."""
        return self

    def extra_limits(self, mean: float) -> Array:
        """The values above which they make no difference."""
        return np.full(len(self.extra), np.inf)

    def extra_floors(self, mean: float) -> Array:
        """The least values that they may take."""
        return np.full(len(self.extra), -np.inf)

    def at_limit(self, is_reached: Array) -> tuple[Self, str]:
        """What to report, and to tell the user, when these extra parameters end at a limit or a floor."""
        return self, self.limit_warning

    def extra_dispersion(self) -> tuple[float, Array]:
        """Where the dispersion is estimated with `extra`: its value, and the gradient of its log in them."""
        return 1.0, np.zeros(len(self.extra))

    def shared_information(self, eta: Array, weights: Array) -> Array:
        """For each extra parameter, each row's expected information between it and η."""
        return np.zeros((len(self.extra), len(eta)))

    def extra_derivatives(self, y: Array, eta: Array, weights: Array) -> tuple[Array, Array]:
        """The gradient and Hessian of these rows' log-likelihood in `extra`."""
        return np.empty(0), np.empty((0, 0))
