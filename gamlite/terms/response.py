"""The left side of a formula, as the numbers and weights that a family expects."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import Source
from gamlite.data.table import NUMBER, ColumnType, Table, as_categorical
from gamlite.data.text import check_factor, check_outcomes, warn_of_doubtful_levels
from gamlite.errors import DataError, FormulaError, listing
from gamlite.families.base import Family
from gamlite.formula.evaluate import column, numbers
from gamlite.formula.freeze import Freezer
from gamlite.formula.syntax import Call, Name, Node, label_of
from gamlite.formula.variable import Variable
from gamlite.runtime import total, warn
from gamlite.state import Record, State, require
from gamlite.terms.follow_up import FollowUp, is_surv, learn_follow_up

_UNITS = {"date": ", in days since 1970-01-01", "duration": ", in days"}
# Each row has a matrix of weights with a row and a column for each level.
MOST_LEVELS = 50


class Observed(NamedTuple):
    """The response and the prior weights, which are None if all are 1."""

    y: Array
    weights: Array | None

    def full_weights(self) -> Array:
        return np.ones(len(self.y)) if self.weights is None else self.weights


@dataclass(frozen=True, eq=False)
class Response:
    """One expression, or successes and failures. A factor's values are the places of its `levels`.

    `n` counts the rows of positive weight, and `mean` is the weighted mean over them. With a `follow_up`, the
    expression is its event.
    """

    label: str
    inputs: tuple[Node, ...]
    levels: tuple[Hashable, ...] | None = None
    n: int = 0
    mean: float = np.nan
    total_weight: float = np.nan
    follow_up: FollowUp | None = None

    def observe(self, table: Table) -> Observed:
        if self.levels is not None:
            labels = as_categorical(column(self.inputs[0], table))
            places = {level: place for place, level in enumerate(self.levels)}
            return Observed(
                np.array([places.get(level, 0) for level in labels.levels], float).take(labels.codes), table.weights
            )
        if len(self.inputs) == 1:
            return Observed(numbers(self.inputs[0], table), table.weights)
        successes, failures = (numbers(node, table) for node in self.inputs)
        if (least := min(successes.min(), failures.min())) < 0:
            raise DataError(f"{self.label} holds the count {least:g}. Counts cannot be negative.")
        trials = successes + failures
        shares = np.divide(successes, trials, out=np.zeros(table.n), where=trials > 0)
        return Observed(shares, trials if table.weights is None else trials * table.weights)

    def values(self, table: Table) -> Array:
        """All that two fits must share to have one response: a row of it, and rows of any times and strata."""
        times = () if self.follow_up is None else self.follow_up.times(table)
        return np.array([self.observe(table).y, *(each for each in times if each is not None)])

    def outcome(self, family: Family, types: Mapping[str, ColumnType]) -> str:
        """What the model's mean is the mean of, in words. `types` are those of the data's columns."""
        if family.has_levels and self.levels:
            order = " < ".join(map(str, self.levels)) if family.is_ordered else f"against {self.levels[0]!r}"
            return f"the probability of each level of {self.label} ({order})"
        if self.follow_up is not None:
            return f"the hazard of {self.follow_up.event.text}, relative to the average row's"
        if not family.is_share:
            type_ = types[node.name] if isinstance(node := self.inputs[0], Name) else NUMBER
            return f"the {family.summarised_by} of {self.label}{_UNITS.get(type_.kind, '')}"
        if len(self.inputs) == 2:
            return f"the probability of {self.inputs[0].text} (against {self.inputs[1].text})"
        failure, success = self.levels or (0, 1)
        return f"the probability that {self.label} is {success!r} (against {failure!r})"

    def state(self) -> State:
        return {
            "label": self.label,
            "inputs": self.inputs,
            "levels": self.levels,
            "n": self.n,
            "mean": self.mean,
            "total_weight": self.total_weight,
            "follow_up": self.follow_up,
        }

    @classmethod
    def restore(cls, saved: Record) -> Self:
        inputs, levels = saved.many("inputs", Node), saved.take("levels", tuple, None)
        require(len(inputs) in (1, 2) and (levels is None or len(levels) >= 2))
        sums = saved.take("n", int), saved.take("mean", float), saved.take("total_weight", float)
        return cls(saved.take("label", str), inputs, levels, *sums, saved.take("follow_up", FollowUp, None))


def learn_response(node: Node, freezer: Freezer, family: Family, strata: Sequence[Node] = ()) -> Response:
    label, is_binomial = label_of(node), family.is_share
    if family.has_follow_up:
        follow_up = learn_follow_up(node, strata, freezer)
        return _checked(Response(label, (follow_up.event,), follow_up=follow_up), freezer.source, family)
    if is_surv(node):
        raise FormulaError(f"{label} is the response of a Cox model. Use glm() or gam(), with family='cox'.")
    if isinstance(node, Call) and node.name == "cbind":
        if not is_binomial:
            raise FormulaError(
                f"{label}: for several responses, fit each one apart, which gives R's coefficients, or use pls(). "
                "cbind(successes, failures) needs a binomial family."
            )
        if len(node.args) != 2 or node.keywords:
            raise FormulaError(f"{label}: cbind(successes, failures) takes two counts.")
        return _checked(Response(label, tuple(freezer.variable(arg).node for arg in node.args)), freezer.source, family)
    y = freezer.variable(node)
    if y.is_lists() and y.usual_length() > 1:
        remedy = "Give two columns, as cbind(successes, failures)" if is_binomial else "Fit each of its columns apart"
        raise DataError(f"{label} has a list in each row. {remedy}. If its sum is the response, write total({label}).")
    levels = None
    if family.has_levels:
        levels = _levels_of(node, y, family)
    elif is_binomial and y.is_factor():
        levels = _two_outcomes(label, y)
    return _checked(Response(label, (y.node,), levels), freezer.source, family)


def _two_outcomes(label: str, y: Variable) -> tuple[Hashable, ...]:
    """The failure and the success."""
    counts, declared = y.levels()
    if not declared:
        check_factor(label, counts)
    if len(counts) != 2:
        remedy = " Use family='multinomial' or 'ordinal', or write I(y == 'level') to model one."
        raise DataError(
            f"A binomial response needs two outcomes, and {label} has {len(counts)} in the fitted rows: "
            f"{listing(map(repr, counts))}.{remedy if len(counts) > 2 else ''}"
        )
    failure, success = counts
    if not declared:
        check_outcomes(label, failure, success)
    return failure, success


def _levels_of(node: Node, y: Variable, family: Family) -> tuple[Hashable, ...]:
    """Those that occur, in order."""
    counts, declared = y.levels()
    if not 2 <= len(counts) <= MOST_LEVELS:
        remedy = " Merge some, as cut() does, or use a family for numbers." if len(counts) > 2 else ""
        raise DataError(
            f"The {family.name} family needs 2 to {MOST_LEVELS} levels, and {y.label} has {len(counts):,} in the "
            f"fitted rows: {listing(map(repr, counts))}.{remedy}"
        )
    is_text = any(isinstance(level, str) for level in counts)
    if is_text and not declared:
        check_factor(y.label, counts)
        warn_of_doubtful_levels(y.label, tuple(counts))
    if family.is_ordered and is_text and not _has_order(node, y.source):
        raise DataError(
            f"{y.label} has the levels {listing(map(repr, counts))}, and they have no order. Give them one, by "
            f"factor({y.label}, levels=[...]) or as an ordered Categorical; or use family='multinomial'."
        )
    return tuple(counts)


def _has_order(node: Node, source: Source) -> bool:
    """Whether text has one that the user chose, and not just that of the alphabet."""
    while (
        isinstance(node, Call)
        and node.name in ("factor", "as.factor", "C", "I")
        and len(node.args) == 1
        and not node.keywords
    ):
        node = node.args[0]
    return not isinstance(node, Name) or source.summary.types[node.name].is_ordered


def _checked(response: Response, source: Source, family: Family) -> Response:
    is_binomial = family.is_share

    def sums(table: Table) -> tuple[int, Any, Any, int]:
        y, weights = response.observe(table)
        if not family.is_least_squares and not (allowed := family.allows(y)).all():
            raise DataError(
                f"{response.label} holds {y[~allowed][0]:g}, but the {family.name} family needs a response that is "
                f"{family.support}."
            )
        fractions = 0
        if family.wants_whole_numbers:
            counts = y * weights if is_binomial and weights is not None else y
            if len(response.inputs) == 2 and table.weights is not None:
                counts = counts / table.weights
            fractions = int(np.abs(counts - counts.round()).max() > 1e-3)
        if weights is None:
            return table.n, table.n, y.sum(), fractions
        return int(np.count_nonzero(weights)), weights.sum(), weights @ y, fractions

    n, weight, weighted_sum, fractions = total(source.map(sums))
    if not n:
        raise DataError(f"{response.label} has no trials in any row.")
    mean = weighted_sum / weight
    if not np.isfinite(family.constant_eta(mean)) or (mean == family.range[0]):
        raise DataError(
            f"{response.label} has the mean {mean:g} in the fitted rows, "
            f"which the {family.name} family with the {family.link} link cannot fit."
        )
    # Least squares needs the square of the mean, and other families up to its fourth power.
    least = 1e-130 if family.is_least_squares else 1e-60
    if mean and not least < abs(mean) < 1 / least:
        raise DataError(
            f"The values of {response.label} are too {'small' if abs(mean) < 1 else 'large'} to square in "
            "floating point. Use other units."
        )
    if fractions:
        is_share = is_binomial and len(response.inputs) == 1
        what = "times its weights is not a whole number of successes" if is_share else "is not a whole number"
        warn(f"{response.label} {what} in some rows. For such data, use a quasi family.")
    return replace(response, n=n, mean=float(mean), total_weight=float(weight))
