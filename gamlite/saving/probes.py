"""Values at made-up rows, by which loading finds out that a fit would no longer give the numbers that it gave.

A file has them for its own predictions, and for each of the caller's functions, of which it holds only the names.
"""

import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np

from gamlite.arrays import Array
from gamlite.data.lists import Lists
from gamlite.data.table import Categorical, Column, Table
from gamlite.errors import FormulaError, listing
from gamlite.formula.evaluate import evaluate
from gamlite.formula.scope import Scope, resolve
from gamlite.formula.syntax import Call, names_in, with_values
from gamlite.formula.variable import Variable
from gamlite.results.model import Model
from gamlite.results.predictor import Predictor
from gamlite.runtime import muted
from gamlite.state import Record, Saved, State, require

_PROBE_ROWS = 16
# Far above the rounding of another machine's libraries, and far below any edit.
_TOLERANCE = 1e-9
# Predictions get more room, as made-up rows may lie where large terms cancel.
_PREDICTION_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Probe(Saved):
    """The `values` of a call for these `inputs`, which are columns or the parameters of a non-linear formula."""

    kind = "probe.function"
    call: Call
    inputs: dict[str, Any]
    values: Array | Categorical

    def holds(self) -> bool:
        then, now = self.values, _values(self.call, self.inputs)
        if isinstance(then, Categorical):
            return isinstance(now, Categorical) and np.array_equal(now.objects(), then.objects())
        if now is None or isinstance(now, Categorical) or now.shape != then.shape:
            return False
        size = np.abs(then[np.isfinite(then)]).max(initial=0)
        return np.allclose(now, then, _TOLERANCE, 1e-3 * _TOLERANCE * size, equal_nan=True)

    def state(self) -> State:
        return {"call": self.call, "inputs": self.inputs, "values": self.values}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        return cls(
            saved.take("call", Call), saved.mapping("inputs", object), saved.take("values", np.ndarray | Categorical)
        )


def _values(call: Call, inputs: dict[str, Any]) -> Column | None:
    """None where the function refuses the inputs, as it may do in any way."""
    try:
        with warnings.catch_warnings(action="ignore"):
            values = evaluate(call, inputs)
    except Exception:
        return None
    if isinstance(values, Lists):
        return values.values
    return values if isinstance(values, Categorical) else np.asarray(values, float)


@dataclass(frozen=True, eq=False)
class Predictions(Saved):
    """The linear predictor `eta` at these `inputs`, or the sum of several."""

    kind = "probe.predictions"
    inputs: dict[str, Column]
    eta: Array

    @classmethod
    def of(cls, model: Model) -> "Predictions | None":
        """None where the made-up rows cannot be predicted, as outside the domain of a transform."""
        random, names = np.random.default_rng(0), model.predictor.variables
        inputs = {name: _made_up(Variable.named(name, model.source), random) for name in names}
        eta = _eta(model.predictor, inputs, _PROBE_ROWS)
        return None if eta is None else cls(inputs, eta)

    def hold_for(self, predictor: Predictor) -> bool:
        now, size = _eta(predictor, self.inputs, len(self.eta)), np.abs(self.eta[np.isfinite(self.eta)]).max(initial=0)
        return now is not None and np.allclose(now, self.eta, 0, _PREDICTION_TOLERANCE * size, equal_nan=True)

    def state(self) -> State:
        return {"inputs": self.inputs, "eta": self.eta}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        inputs, eta = saved.mapping("inputs", np.ndarray | Categorical | Lists), saved.array("eta", None)
        require(all(len(column) == len(eta) for column in inputs.values()))
        return cls(inputs, eta)


def _eta(predictor: Predictor, inputs: dict[str, Column], rows: int) -> Array | None:
    try:
        with muted(), warnings.catch_warnings(action="ignore"):
            return np.atleast_2d(predictor.eta(Table(inputs, rows))).sum(axis=0)
    except Exception:
        return None


def probes_of(model: Model, call: Call) -> Iterator[Probe]:
    """At fractions, and at whole numbers, for a function that looks codes up."""
    parameters = model.predictor.parameters
    names, random = names_in(call), np.random.default_rng(0)
    given = {name: np.float64(parameters[name]) for name in names if name in parameters}
    if any(np.ndim(value) for value in given.values()):
        # A vector goes into the call itself, where it cannot be taken for a column.
        call = cast(Call, with_values(call, given))
        names, given = names_in(call), {}
    columns = {name: _made_up(Variable.named(name, model.source), random) for name in names if name not in given}
    rounded = {name: x.round() if isinstance(x, np.ndarray) and x.dtype == float else x for name, x in columns.items()}
    # A solver of differential equations takes its times in order.
    ordered = {name: np.sort(x) if isinstance(x, np.ndarray) else x for name, x in columns.items()}
    for trials in ([columns, ordered], [rounded]):
        for inputs in (given | trial for trial in trials):
            if (values := _values(call, inputs)) is not None:
                yield Probe(call, inputs, values)
                break


def _made_up(x: Variable, random: np.random.Generator) -> Any:
    shares = random.permutation(np.linspace(0, 1, _PROBE_ROWS))
    if x.type.kind == "boolean":
        return shares > 0.5
    if x.type.kind == "text":
        levels = tuple(x.levels().counts)
        return Categorical((shares * (len(levels) - 1)).round().astype(np.int32), levels)
    low, high = x.range()
    values = low + (high - low) * shares
    # Lists of one number each match whatever other lists they are used with.
    return Lists(values, (np.arange(_PROBE_ROWS + 1),) * x.type.depth) if x.type.depth else values


def find_functions(names: Collection[str], scope: Scope, is_given: bool, file: str) -> dict[str, Any]:
    """Unless the scope `is_given` as env, a file cannot pick just anything that the caller happens to have imported."""
    found = resolve([Call(name, (), (), name) for name in names], (), scope)[1]
    if not is_given:
        module = scope.get("__name__")
        found = {
            name: f for name, f in found.items() if isinstance(f, np.ufunc) or getattr(f, "__module__", "") == module
        }
    if missing := [name for name in names if name not in found]:
        example = ", ".join(f"{name!r}: {name}" for name in names)
        raise FormulaError(
            f"The fit in {file} calls your own {listing(missing)}, and a file holds no code. "
            f"Pass it back, as in gl.load(path, env={{{example}}})."
        )
    return found


def check_probes(probes: Collection[Probe], file: str) -> None:
    for probe in probes:
        if not probe.holds():
            raise FormulaError(
                f"{probe.call.text} gives other values than when {file} was saved, so predictions would be wrong. "
                f"Pass the original {probe.call.name} in env=, or fit again."
            )
