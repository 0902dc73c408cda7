"""What `nls` is asked for: its formula read with the data, its parameters at the start, and its frozen curve."""

from collections import ChainMap
from dataclasses import replace
from typing import Any

import numpy as np

from gamlite.data.lists import Lists
from gamlite.data.source import Source
from gamlite.data.table import Table
from gamlite.errors import (
    DataError,
    FormulaError,
    IdleArgumentError,
    counted,
    listing,
    suggestion,
)
from gamlite.fitting.request import Request, read_request
from gamlite.fitting.rows import GivenRows
from gamlite.formula.algebra import Formula, parse_formula, read_response
from gamlite.formula.evaluate import evaluate
from gamlite.formula.freeze import Freezer
from gamlite.formula.scope import Scope, is_constant
from gamlite.formula.syntax import Call, Constant, Node, Reader, names_in, walk
from gamlite.runtime import warn
from gamlite.signals import self_starting
from gamlite.signals.curve_fitting import Observations
from gamlite.signals.formula_predictor import curve_values
from gamlite.signals.parameters import (
    NEEDS_START,
    Limits,
    Parameters,
)


def parse_curve(text: str) -> Formula:
    """The right side is one term, so that `update` can put it in place of a dot."""
    if not isinstance(text, str):
        raise FormulaError(f"The formula must be text, such as 'y ~ a * exp(-k * x)', not {type(text).__name__}.")
    reader = Reader(text)
    if reader.peek().text == "~":
        raise reader.error(
            reader.peek(),
            "nls needs a response. To minimise the squares of the right side, put a column of zeros here.",
        )
    response, curve = read_response(reader), reader.expression()
    reader.expect("")
    return Formula(text, response, intercept=True, terms=((curve,),), offsets=(), removed=())


def default_starts(text: str, data: Any, scope: Scope) -> dict[str, Any]:
    """As in R, each name that is no column or constant starts at 1. A self-starting model finds its own."""
    curve = parse_curve(text).terms[0][0]
    if self_starting.self_starting_calls(curve, scope):
        return {}
    columns = data.summary.types if isinstance(data, Source) else GivenRows.of(data, None, None, None).names
    names = [name for name in names_in(curve) if name not in columns and not is_constant(name, scope)]
    if names:
        warn(f"With no start=, the parameters are taken to be {listing(names, 20)}, and each starts at 1.")
    return dict.fromkeys(names, 1.0)


def read_curve_request(
    text: str, background: Any, data: Any, weights: Any, subset: Any, offset: Any, scope: Scope, starts: dict[str, Any]
) -> tuple[Request, Formula | None]:
    """The request, and the background as a formula."""
    formula = parse_curve(text)
    curve = formula.terms[0][0]
    calls = self_starting.self_starting_calls(curve, scope)
    names = dict.fromkeys(
        [*starts, *(name for call in calls for name in self_starting.parameters_of(call).values())], 1.0
    )
    if not names:
        raise FormulaError(NEEDS_START)
    for name in names:
        if name in names_in(formula.response):
            raise FormulaError(f"The parameter {name!r} is in the response. Move it to the right side.")
        if name not in names_in(curve):
            raise FormulaError(
                f"start has {name!r}, which the formula does not use.{suggestion(name, names_in(curve))}"
            )
    if any(isinstance(node, Call) and node.name == "offset" for node in walk(curve)):
        raise FormulaError("The right side of nls is plain arithmetic: add an offset without offset().")
    if background is not None and not (isinstance(background, str) and "~" not in background.strip()[1:]):
        raise FormulaError(
            f"background must be the right side of a formula, such as '~ bs(x, df=8)', not {background!r}."
        )
    left = f"{formula.response.text} ~ {'1' if background is None else background.strip().removeprefix('~')}"
    try:
        # As one more linear term, in which the parameters are constants, the curve names the same columns.
        request = read_request(
            f"{left} + I({curve.text})", data, weights, ChainMap(names, dict(scope)), subset=subset, offset=offset
        )
    except (FormulaError, DataError) as error:
        if str(error).startswith("The data has no column"):
            raise type(error)(f"{error} If it is a parameter, give it a value in start=.") from None
        raise
    if offset is not None:
        formula = parse_curve(f"{formula.text.rstrip()} + {request.formula.offsets[-1].text}")
    if both := [name for name in names if name in request.source.summary.types]:
        raise FormulaError(f"{both[0]!r} is both a parameter and a column of the data. Rename the parameter.")
    linear = None if background is None else parse_formula(left, tuple(request.source.summary.types))
    if linear and (inside := [name for name in names_in(*linear.expressions()) if name in names]):
        raise FormulaError(
            f"The background is linear, and cannot hold the parameter {inside[0]}. Put that in the formula."
        )
    constants = {name: value for name, value in request.env.items() if name not in names}
    # Any offset is now part of the curve.
    return replace(request, formula=formula, env=constants, offset=None), linear


def first_parameters(
    curve: Node, starts: dict[str, Any], limits: Limits, freezer: Freezer, table: Table, observed: Observations
) -> Parameters:
    """The starts given, with those that self-starting models find, and one for each level of a group."""
    values = dict(starts)
    for call in self_starting.self_starting_calls(curve, freezer.scope):
        if set(self_starting.parameters_of(call).values()) <= set(values):
            continue
        trial = Parameters(starts)
        freeze = replace(freezer, parameters=trial.marked).freeze
        inputs = [curve_values(freeze(node), trial, table) for node in self_starting.inputs_of(call)]
        found = self_starting.find_starts(call, inputs, observed.y, observed.first_weights)
        within = {name: float(np.clip(value, *limits.get(name, (-np.inf, np.inf)))) for name, value in found.items()}
        # The model's parameters come in its own order, and any start that was given stands.
        values = within | values
    for part in walk(curve):
        if isinstance(part, Call) and part.name == "[" and (name := names_in(part)[0]) in values:
            if set(names_in(part.args[1])) & set(values):
                raise FormulaError(f"{part.text}: the index must be a whole number or a column, and not a parameter.")
            index = freezer.freeze(part.args[1])
            if not (np.ndim(values[name]) or isinstance(index, Constant)):
                values[name] = np.full(len(freezer.variable(part.args[1]).levels().counts), values[name])
    return Parameters(values)


def frozen_curve(written: Node, first: Parameters, freezer: Freezer, table: Table) -> Node:
    # In brackets, a lone vector meets the checks on any argument.
    whole = Call("I", (self_starting.written_out(written, freezer.scope),), (), written.text)
    frozen = replace(freezer, parameters=first.marked).freeze(whole)
    assert isinstance(frozen, Call)
    curve = frozen.args[0]
    # Faults that no other start would mend come first.
    value = evaluate(curve, {**table.columns, **first.marked})
    if isinstance(value, Lists):
        raise FormulaError(
            f"{written.text} gives a list for each row. Sum it with total(), once for each depth of list."
        )
    try:
        curve_values(curve, first, table)
    except DataError as error:
        raise DataError(f"At the start, {first}: {error} Other starting values may help.") from None
    return curve


def check_whole_columns(curve: Node, dropped: int) -> None:
    own = [part.name for part in walk(curve) if isinstance(part, Call) and part.function is not None]
    if not own:
        raise IdleArgumentError(
            "whole_columns has no effect, as the formula calls none of your functions.", "whole_columns"
        )
    if dropped:
        warn(
            f"{counted(dropped, 'row')} with a missing value or no weight will not be in the columns that "
            f"{own[0]} gets. If it needs an unbroken grid, fill them in and give them a tiny weight."
        )
