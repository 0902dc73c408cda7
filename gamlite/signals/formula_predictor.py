"""A non-linear formula as a function of its parameters, and once fitted as a function of the rows."""

import sys
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import CHUNK_ROWS
from gamlite.data.table import Table
from gamlite.errors import DataError
from gamlite.formula.derivatives import Differentiator, value_or_nan
from gamlite.formula.evaluate import numbers
from gamlite.formula.syntax import Call, Constant, Node, names_in, walk, with_values
from gamlite.results.solution import Solution
from gamlite.results.solved_predictor import SolvedPredictor
from gamlite.signals.background import working_columns
from gamlite.signals.common import CurvePredictor
from gamlite.signals.curve_fitting import Curve
from gamlite.signals.parameters import Parameters
from gamlite.state import Record, State, checked_array

# The tolerance on the Jacobian's rank: the chain rule is good to about 13 digits, and differences to about 9.
_EXACT_RANK, _DIFFERENCED_RANK = 1e-11, 1e-7


class FormulaCurve(Curve):
    """`steps` are those of any differences in the Jacobian, which improve as the fit goes on."""

    def __init__(self, node: Node, start: Parameters, table: Table) -> None:
        self._node, self._start, self._table = node, start, table
        self.steps: dict[str, float] = {}
        self.may_be_noisy = any(isinstance(part, Call) and part.function is not None for part in walk(node))
        self._last: tuple[Array, Array] | None = None

    def _values(self, theta: Array) -> dict[str, Any]:
        return {**self._table.columns, **self._start.at(theta).marked}

    def values(self, theta: Array) -> Array:
        if self._last is None or not np.array_equal(self._last[0], theta):
            self._last = theta.copy(), np.broadcast_to(value_or_nan(self._node, self._values(theta)), self._table.n)
        return self._last[1]

    def jacobian(self, theta: Array) -> Array:
        start = self._start
        differentiator = Differentiator(self._values(theta), start.values, self.steps, tuned=True, fixed=start.fixed)
        slopes = differentiator.jacobian(self._node, self._table.n)
        # A parameter without a finite slope stays where it is, and is reported as having no effect.
        slopes[~np.isfinite(slopes).all(axis=1)] = 0
        return slopes

    @property
    def rank_tolerance(self) -> float:
        return _EXACT_RANK if set(self.steps) <= set(self._start.labels) else _DIFFERENCED_RANK


def curve_values(curve: Node, parameters: Parameters, table: Table) -> Array:
    """A finite value for each row, or an error that names a row without one."""
    node = with_values(curve, {name: np.float64(value) for name, value in parameters.values.items()})
    return numbers(node if names_in(node) else Constant(value_or_nan(node, {}), node.text), table)


@dataclass(frozen=True, eq=False)
class FormulaPredictor(CurvePredictor):
    """RR' for R = `root` is the covariance of the free parameters, and then of the working coefficients of any
    `background`. `steps` are those of any differences in the Jacobian."""

    kind = "predictor.formula"
    curve: Node
    estimates: Parameters
    root: Array
    steps: dict[str, float]
    background: SolvedPredictor | None = None
    whole_columns: bool = False

    @property
    def variables(self) -> tuple[str, ...]:
        own = [name for name in names_in(self.curve) if name not in self.estimates.values]
        return tuple(dict.fromkeys([*own, *(self.background.variables if self.background else ())]))

    @property
    def groupings(self) -> list[tuple[Call, tuple[Hashable, ...]]]:
        """Each `a[g]` in the formula, with the levels of g."""
        found = []
        for part in walk(self.curve):
            match part:
                case Call(name="<entry>", args=(_, Call(args=(_, Constant(value=levels))))):
                    found.append((part, levels))
        return found

    @property
    def chunk_rows(self) -> int:
        return sys.maxsize if self.whole_columns else CHUNK_ROWS

    def refuse_partial_rows(self, what: str) -> None:
        if self.whole_columns:
            raise DataError(
                f"{what} takes rows apart from each other, and this fit's functions need whole columns. "
                "Use predict() or predict_interval() on a table in memory."
            )

    @cached_property
    def names(self) -> list[str]:
        return [*self.estimates.labels, *(self.background.names if self.background else ())]

    @property
    def coefficients(self) -> Array:
        return np.append(self.estimates.theta, self.background.coefficients if self.background else [])

    @property
    def edf(self) -> dict[str, float]:
        return dict.fromkeys(self.estimates.labels, 1.0) | (self.background.edf if self.background else {})

    @property
    def parameters(self) -> dict[str, Any]:
        return self.estimates.values

    def covariance(self) -> Array:
        root, size = self.root, len(self.estimates.free)
        if self.background:
            root = np.vstack([root[:size], self.background.solution.coordinates.to_user.dense() @ root[size:]])
            root[np.isnan(self.coefficients)] = np.nan
        return root @ root.T

    def _slopes(self, table: Table) -> Array:
        own = self.estimates
        differentiator = Differentiator({**table.columns, **own.marked}, own.values, self.steps, fixed=own.fixed)
        return differentiator.jacobian(self.curve, table.n)

    def matrix(self, table: Table) -> Array:
        slopes = self._slopes(table).T
        return np.hstack([slopes, self.background.matrix(table)]) if self.background else slopes

    def eta(self, table: Table) -> Array:
        values = curve_values(self.curve, self.estimates, table)
        return values + self.background.eta(table) if self.background else values

    def prediction_root(self, table: Table) -> Array:
        slopes = self._slopes(table)
        if self.background:
            slopes = np.vstack([slopes, working_columns(self.background.solution, table)])
        return self.root.T @ slopes

    def state(self) -> State:
        return {
            "curve": self.curve,
            "estimates": self.estimates.values,
            "root": self.root,
            "steps": self.steps,
            "fixed": self.estimates.fixed or None,
            "background": self.background and self.background.solution,
            "whole_columns": self.whole_columns or None,
        }

    @classmethod
    def restore(cls, saved: Record) -> Self:
        values = saved.mapping("estimates", float | np.ndarray)
        for value in values.values():
            if np.ndim(value):
                checked_array(value, None)
        estimates = Parameters(values, saved.many("fixed", str) if "fixed" in saved else ())
        solution = saved.take("background", Solution, None)
        return cls(
            curve=saved.take("curve", Node),
            estimates=estimates,
            root=saved.array("root", len(estimates.free) + (solution.coordinates.size if solution else 0), None),
            steps=saved.mapping("steps", float),
            background=solution and SolvedPredictor(solution),
            whole_columns=saved.take("whole_columns", bool, False),
        )
