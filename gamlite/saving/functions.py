"""The caller's functions in a formula. A file has only their names, and what they gave for some made-up rows."""

import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.data.table import Column, Labels
from gamlite.errors import FormulaError, listing
from gamlite.formula.evaluate import evaluate
from gamlite.formula.scope import Scope, resolve
from gamlite.formula.syntax import Call, Name, names_in
from gamlite.formula.variable import Variable
from gamlite.results.model import Model
from gamlite.signals.nonlinear import FormulaPredictor

_PROBE_ROWS = 16
# Far above the rounding of another machine's libraries, and far below any edit.
_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Probe:
    """The `values` of a call for these `inputs`, which are columns or the parameters of a non-linear formula."""

    call: Call
    inputs: dict[str, Any]
    values: Array | Labels

    def holds(self) -> bool:
        then, now = self.values, _values(self.call, self.inputs)
        if isinstance(then, Labels):
            return isinstance(now, Labels) and np.array_equal(now.objects(), then.objects())
        if now is None or isinstance(now, Labels) or now.shape != then.shape:
            return False
        size = np.abs(then[np.isfinite(then)]).max(initial=0)
        return np.allclose(now, then, _TOLERANCE, 1e-3 * _TOLERANCE * size, equal_nan=True)


def _values(call: Call, inputs: dict[str, Any]) -> Column | None:
    """None where the function refuses the inputs, as it may do in any way."""
    try:
        with warnings.catch_warnings(action="ignore"):
            values = evaluate(call, inputs)
    except Exception:
        return None
    return values if isinstance(values, Labels) else np.asarray(values, float)


def probes_of(model: Model, call: Call) -> Iterator[Probe]:
    """At fractions, and at whole numbers, for a function that looks codes up."""
    parameters = model.predictor.estimates if isinstance(model.predictor, FormulaPredictor) else {}
    names, random = names_in(call), np.random.default_rng(0)
    given = {name: np.float64(parameters[name]) for name in names if name in parameters}
    columns = {name: _made_up(Variable(Name(name, name), model.source), random) for name in names if name not in given}
    rounded = {
        name: x if isinstance(x, Labels) else x.round() if x.dtype == float else x for name, x in columns.items()
    }
    for inputs in (given | columns, given | rounded):
        if (values := _values(call, inputs)) is not None:
            yield Probe(call, inputs, values)


def _made_up(x: Variable, random: np.random.Generator) -> Column:
    shares = random.permutation(np.linspace(0, 1, _PROBE_ROWS))
    if x.type.kind == "boolean":
        return shares > 0.5
    if x.type.kind == "text":
        levels = tuple(x.levels().counts)
        return Labels((shares * (len(levels) - 1)).round().astype(np.int32), levels)
    low, high = x.range()
    return low + (high - low) * shares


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
