"""Expressions in the coefficients: their estimates by the delta method, and Wald's test of several at once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.errors import DataError, FormulaError, check_level, counted, listing, suggestion
from gamlite.formula.derivatives import Differentiator
from gamlite.formula.evaluate import evaluate
from gamlite.formula.functions import ON_NUMBERS
from gamlite.formula.syntax import Call, Node, Reader, names_in, walk
from gamlite.inference.effects import Effects, interval_note
from gamlite.inference.estimates import Estimates, WaldTest
from gamlite.results.model import Model


def estimate(model: Model, expressions: Sequence[str], level: float) -> Effects:
    check_level(level)
    if not expressions or not all(isinstance(text, str) for text in expressions):
        raise TypeError('estimate takes expressions as text, as in fit.estimate("a / b", "a + b").')
    nodes = [node for text in expressions for node in _read(text, equations=False)]
    found = _linearised(model, nodes)
    labels = list(expressions) if len(nodes) == len(expressions) else [node.text for node in nodes]
    return Effects(
        table=pd.DataFrame(found.tested(found.critical(level), found.pvalues), labels),
        title="Estimates, by the delta method",
        notes=[interval_note(model, level)],
        quantity="estimate",
        null=0.0,
        has_finite_df=bool(np.isfinite(model.test_df)),
    )


def wald_test(model: Model, hypothesis: Any) -> WaldTest:
    if isinstance(hypothesis, list | tuple) and hypothesis and all(isinstance(text, str) for text in hypothesis):
        hypothesis = ", ".join(hypothesis)
    if isinstance(hypothesis, str):
        found = _linearised(model, _read(hypothesis, equations=True))
    else:
        matrix = _as_matrix(model, hypothesis)
        places = np.flatnonzero(matrix.any(axis=0))
        found = of_coefficients(model, places, matrix[:, places])
    if not np.isfinite(found.errors).all():
        raise DataError("The hypothesis rests on a coefficient that is aliased, infinite or without an error.")
    if np.isnan((test := found.wald_test()).statistic):
        raise DataError(
            "The hypothesis is singular: an equation follows from the others or holds no coefficient, "
            "or there are no more clusters than equations."
        )
    return test


def of_coefficients(model: Model, places: Array, rows: Array) -> Estimates:
    """Linear combinations of the coefficients at these places."""
    values = rows @ model.predictor.coefficients[places]
    return Estimates.of(model, values, *model.predictor.coefficient_rows(places, rows), is_linear=True)


def _as_matrix(model: Model, hypothesis: Any) -> Array:
    names = list(model.coefficient_index)
    if isinstance(hypothesis, pd.DataFrame):
        given = [model.predictor.names[place] for place in _places(model, list(hypothesis.columns))]
        hypothesis = hypothesis.set_axis(given, axis=1).reindex(columns=names, fill_value=0)
    matrix = np.atleast_2d(np.asarray(hypothesis))
    if matrix.dtype.kind not in "fiub" or matrix.shape[1:] != (len(names),) or not np.isfinite(matrix).all():
        raise ValueError(
            'A hypothesis is text, such as "x = 2 * z, w = 0", or a matrix of finite numbers with a column for each '
            f"of the {counted(len(names), 'coefficient')}."
        )
    whole = np.zeros((len(matrix), len(model.predictor.names)))
    whole[:, model.shown] = matrix
    return whole


def _read(text: str, equations: bool) -> list[Node]:
    """The expressions between commas. An equation gives its left side less its right."""
    reader, nodes = Reader(text), []
    while True:
        node = reader.expression()
        if equations and reader.peek().text == "=":
            reader.next()
            node = Call("-", (node, reader.expression()), (), text)
        elif equations and isinstance(node, Call) and node.name == "==":
            node = Call("-", node.args, (), node.text)
        nodes.append(node)
        if reader.peek().text != ",":
            reader.expect("")
            return nodes
        reader.next()


def _places(model: Model, wanted: Sequence[str]) -> Array:
    names = list(model.coefficient_index)
    places = dict(zip(names, np.arange(len(model.predictor.names))[model.shown].tolist(), strict=True))
    # The formula's I(x^2) is named I(x ^ 2).
    unspaced = {name.replace(" ", ""): place for name, place in places.items()}
    for name in wanted:
        if name not in places and len(unspaced) == len(names) and str(name).replace(" ", "") in unspaced:
            places[name] = unspaced[name.replace(" ", "")]
        if name not in places:
            raise FormulaError(f"The fit has no coefficient {name!r}.{suggestion(name, names)} {_spelling(names)}")
    return np.array([places[name] for name in wanted], int)


def _spelling(names: Sequence[str]) -> str:
    return f"Its coefficients are {listing(names, 12)}. Put a name with brackets, colons or spaces in `backticks`."


def _linearised(model: Model, nodes: Sequence[Node]) -> Estimates:
    predictor = model.predictor
    for call in (part for node in nodes for part in walk(node) if isinstance(part, Call)):
        if call.name not in ON_NUMBERS and call.name != "I":
            raise FormulaError(
                f"{call.text} is no arithmetic on coefficients. {_spelling(list(model.coefficient_index))}"
            )
    names = names_in(*nodes)
    places = _places(model, names)

    def at(coefficients: Array) -> Array:
        return np.array([evaluate(node, dict(zip(names, coefficients[places], strict=True))) for node in nodes], float)

    slopes = Differentiator(dict(zip(names, predictor.coefficients[places], strict=True)), names, {}, tuned=True)
    rows = np.array([slopes.jacobian(node, 1)[:, 0] for node in nodes])
    values = np.where(np.isfinite(rows).all(axis=1), at(predictor.coefficients), np.nan)
    found = Estimates.of(model, values, *predictor.coefficient_rows(places, np.nan_to_num(rows, posinf=0, neginf=0)))
    # Diverging coefficients may cancel, and so their limits are put in only where they do not.
    return replace(found, values=np.where(found.diverges, at(predictor.coefficients + predictor.limits), values))
