"""Newton's method with step halving, and the one way in which outer iterations are damped."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import Enum, auto
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from gamlite.arrays import Array

Point = TypeVar("Point")
Step = TypeVar("Step")

# Under separation each step gains a fixed factor, and this many exhaust any tolerance.
_MOST_ITERATIONS = 200
# By then a step is 1e-12 of its first length.
_MOST_HALVINGS = 40


class Ending(Enum):
    CONVERGED = auto()
    # The caller has a reason not to go on.
    INTERRUPTED = auto()
    FAILED = auto()


class Outcome(NamedTuple, Generic[Step]):
    """`step` is the last one, whose end has not been evaluated."""

    step: Step
    ending: Ending
    iterations: int

    @property
    def converged(self) -> bool:
        return self.ending is Ending.CONVERGED


class Newton(ABC, Generic[Point, Step]):
    """A Point holds the loss and its derivatives at some coefficients."""

    @abstractmethod
    def solve(self, point: Point) -> Step:
        """The step to the minimum of the quadratic expansion there."""

    @abstractmethod
    def ending(self, step: Step, previous: Step | None) -> Ending | None:
        """None to go on."""

    @abstractmethod
    def along(self, step: Step, previous: Step | None) -> Callable[[float], Point | None]:
        """A function that gives the point at a share of the step, or None if the loss is higher there."""

    def run(self, point: Point) -> Outcome[Step]:
        previous = None
        for iteration in range(1, _MOST_ITERATIONS + 1):
            step = self.solve(point)
            if ending := self.ending(step, previous):
                return Outcome(step, ending, iteration)
            if (lower := halved(self.along(step, previous))) is None:
                break
            point, previous = lower, step
        return Outcome(step, Ending.FAILED, iteration)


def halved(along: Callable[[float], Point | None]) -> Point | None:
    """The first point that is accepted, at the shares 1, ½, ¼ and so on."""
    for halvings in range(_MOST_HALVINGS):
        if (point := along(0.5**halvings)) is not None:
            return point
    return None


class Damping:
    """A trust radius for each coordinate of a fixed-point iteration, which has no single loss for halving to lower.

    A move that turns back, and is not much shorter than the last, is an oscillation: the radius falls to half of
    it. Otherwise the radius recovers slowly, up to `longest`.
    """

    def __init__(self, size: int, longest: float) -> None:
        self.radius, self._longest, self._last_move = np.full(size, longest), longest, np.zeros(size)

    def record(self, move: Array) -> None:
        oscillates = (move * self._last_move < 0) & (np.abs(move) > 0.6 * np.abs(self._last_move))
        recovered = np.minimum(1.3 * self.radius, self._longest)
        self.radius = np.where(oscillates, np.maximum(np.abs(move) / 2, 1e-9), recovered)
        self._last_move = move

    def limited(self, step: Array) -> Array:
        """The step within the radius, which is recorded as taken."""
        move = step.clip(-self.radius, self.radius)
        self.record(move)
        return move
