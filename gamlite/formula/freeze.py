"""Freezing: an expression takes in its constants and all that it learns from the fitted rows.

What is left depends on one row at a time, so that new rows are treated as the fitted ones were.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.columns import read_column
from gamlite.data.lists import Lists
from gamlite.data.source import Source
from gamlite.data.table import Categorical, Column, Table, as_categorical, joined
from gamlite.errors import FormulaError, counted
from gamlite.formula.contrasts import CONTRAST_NAMES, Contrast
from gamlite.formula.evaluate import PROFILE, Vector, call, evaluate
from gamlite.formula.functions import ON_ANYTHING, ON_NUMBERS, WITH_LISTS
from gamlite.formula.learned import LEARNED
from gamlite.formula.scope import Scope, is_own_function
from gamlite.formula.syntax import Call, Constant, Name, Node, label_of, names_in, positional, walk
from gamlite.formula.variable import Variable
from gamlite.profiles import profile
from gamlite.runtime import warn
from gamlite.spellings import function_hint

_PROBE_ROWS = 256
# Names that a caller may well have given to a function, which then comes first.
_YIELDING = (*PROFILE, "spline", "total", "interaction", "ordered", "rcs")
# A solver inside a non-linear formula steps differently for other rows. SciPy's default tolerance is 1e-3 a step.
_SOLVER_NOISE = 5e-3
_LOGICAL = ("==", "!=", "&", "|", "!")


@dataclass(frozen=True)
class Freezer:
    """`scope` is as `resolve` gives it. `terms` names the functions that can only be whole terms.

    `parameters` are the unknowns of a non-linear formula, with trial values. They stay as names.
    With `whole_columns`, the caller's functions may look across rows.
    """

    source: Source
    scope: Scope
    terms: Collection[str] = ()
    parameters: Mapping[str, Any] = field(default_factory=dict)
    whole_columns: bool = False

    def yields(self, name: str) -> bool:
        """Whether the caller's function of this name is called in place of gamlite's."""
        return name in _YIELDING and callable(own := self.scope.get(name)) and own is not profile

    def variable(self, node: Node) -> Variable:
        frozen = self.freeze(node)
        if isinstance(frozen, Constant):
            raise FormulaError(f"{node.text} uses no column. Values that vary by row must be in the data.")
        return Variable(frozen, self.source)

    def apply(self, node: Call, function: Callable[..., Any]) -> Any:
        """Call `function` with a Variable for each argument that varies by row, and else a constant."""
        if unknowns := [name for name in names_in(node) if name in self.parameters]:
            raise FormulaError(f"{node.text} is worked out once, before the fit, so it cannot hold {unknowns[0]}.")
        args, keywords = self._arguments(node)

        def given(arg: Node) -> Any:
            return arg.value if isinstance(arg, Constant) else Variable(arg, self.source)

        return call(node, function, [given(arg) for arg in args], {key: given(arg) for key, arg in keywords})

    def freeze(self, node: Node) -> Node:
        if isinstance(node, Name) and node.name in self.scope and node.name not in self.source.summary.types:
            return Constant(self.scope[node.name], node.text)
        if not isinstance(node, Call):
            return node
        name = node.name.replace("numpy.", "np.", 1)
        if name in CONTRAST_NAMES:
            return Constant(self.apply(node, _contrast_maker(name)), node.text)
        if name == "[":
            return self._entry(node)
        is_built_in = name in LEARNED or name in ON_NUMBERS or name in ON_ANYTHING
        is_built_in = (is_built_in or name in PROFILE) and not self.yields(name)
        if is_built_in and name not in _YIELDING and is_own_function(self.scope.get(name)):
            warn(f"{node.text} uses gamlite's {name}, not your function of that name. Rename yours to use it.")
        if is_built_in and name in LEARNED:
            learned = self.apply(node, LEARNED[name])
            return replace(learned, text=node.text) if isinstance(learned, Call) else Constant(learned, node.text)

        if is_built_in and name == "spline":
            node = replace(node, args=positional(node, ("x", "knots", "values")), keywords=())
        function = None if is_built_in else self._function(node)
        frozen = Call(name, *self._arguments(node), node.text, function)
        _check_no_stray_logical(frozen)
        if all(isinstance(child, Constant) for child in frozen.children):
            value = evaluate(frozen, {})
            return Constant(value.item() if getattr(value, "ndim", 1) == 0 else value, node.text)
        if function is not None:
            self._check_call(frozen)
        else:
            _check_no_lists(frozen)
            self._check_vectors(frozen)
        return frozen

    def _is_vector(self, node: Node) -> bool:
        return isinstance(node, Name) and isinstance(self.parameters.get(node.name), Vector)

    def _entry(self, node: Call) -> Call:
        """`a[2]`, or `a[g]` with an entry for each level of g."""
        vector, index = node.args[0], self.freeze(node.args[1])
        if not self._is_vector(vector):
            raise FormulaError(
                f"{node.text}: only a vector parameter of nls(), as in start={{'a': [1, 2]}}, has entries. "
                "R counts from 1 and Python from 0, so give any other entry a name of its own beforehand."
            )
        size = len(self.parameters[label_of(vector)].entries)
        if isinstance(index, Constant):
            if not (isinstance(index.value, float) and index.value in range(size)):
                raise FormulaError(f"{node.text}: the entries of {vector.text} are numbered from 0 to {size - 1}.")
            return Call("<entry>", (vector, index), (), node.text)
        levels = tuple(Variable(index, self.source).levels().counts)
        if len(levels) != size:
            raise FormulaError(
                f"{node.text}: {index.text} has {counted(len(levels), 'level')}, and {vector.text} has "
                f"{counted(size, 'start')}. Give one for each level, or one number for all."
            )
        codes = Call("<codes>", (index, Constant(levels, "levels")), (), node.text)
        return Call("<entry>", (vector, codes), (), node.text)

    def _check_vectors(self, node: Call) -> None:
        """Among gamlite's functions, only `spline` takes a vector parameter whole."""
        if node.name == "spline":
            _, knots, values = node.args
            if not (isinstance(knots, Constant) and (isinstance(values, Constant) or self._is_vector(values))):
                raise FormulaError(f"{node.text}: knots must be constants, and values constants or a vector parameter.")
        for child in node.children[: 1 if node.name == "spline" else None]:
            if self._is_vector(child):
                raise FormulaError(
                    f"{node.text}: {child.text} is a vector. Take one entry, as in {child.text}[0], "
                    f"or one for each level of a column, as in {child.text}[g]."
                )

    def _arguments(self, node: Call) -> tuple[tuple[Node, ...], tuple[tuple[str, Node], ...]]:
        args = [self.freeze(arg) for arg in node.args]
        keywords = [(key, self.freeze(arg)) for key, arg in node.keywords]
        types = [self.source.summary.types.get(arg.name) for arg in args if isinstance(arg, Name)]
        if zones := [type_.zone for type_ in types if type_ and type_.kind == "date"]:
            args = [_as_days(arg, zones[0]) for arg in args]
            keywords = [(key, _as_days(arg, zones[0])) for key, arg in keywords]
        return tuple(args), tuple(keywords)

    def _function(self, node: Call) -> Callable[..., Any]:
        if (node.name in self.terms and not self.yields(node.name)) or node.name in ("offset", "cbind"):
            raise FormulaError(f"{node.text} must be a whole term, on its own side of the formula.")
        if callable(function := self.scope.get(node.name)):
            return function
        if node.name == "peaks":
            raise FormulaError(
                f"{node.text} is non-linear, and can only be a whole term in fit_peaks(). "
                "For peaks of known centre and width, use rbf(x, centers, fwhm)."
            )
        known = [
            name for name in (*self.terms, "peaks", "profile", *LEARNED, *ON_NUMBERS, *ON_ANYTHING) if name[0].isalpha()
        ]
        raise FormulaError(
            f"{node.text}: there is no function {node.name!r}.{function_hint(node.name, known)} A formula may "
            "call gamlite's functions, NumPy's element-wise ones, and your own by a plain name."
        )

    def check_row_by_row(self, frozen: Node) -> None:
        """Check each of the caller's functions in an expression again."""
        for node in walk(frozen):
            if isinstance(node, Call) and node.function is not None:
                self._check_call(node)

    def _check_call(self, node: Call) -> None:
        """A function that looks across rows would treat new rows differently, without a word."""
        columns = [name for name in names_in(node) if name not in self.parameters]
        if self.whole_columns or self.source.summary.n < 2:
            return
        if not columns or not set(columns) <= set(self.source.summary.types):
            return
        table = self._varied_rows(columns)
        rows = np.arange(table.n)
        whole = evaluate(node, {**table.columns, **self.parameters})
        complaint = (
            f"{node.text} must give one value for each row, from that row alone, or predictions would be "
            "wrong. Pass summaries as arguments, as in f(x, mean(x)), or make the column beforehand."
        )
        if self.parameters:
            complaint += " For a convolution or a differential equation, pass whole_columns=True."
        # One row alone has its own maximum, mean and rank. The rows with each column's extremes must differ.
        codes = [_ranks(table.columns[name]) for name in columns]
        alone = [np.full(2, row) for own in codes for row in (own.argmin(), own.argmax())]
        for chosen in (rows[::-2], rows[: max(table.n // 2, 2)], *alone):
            try:
                part = evaluate(node, {**table[chosen].columns, **self.parameters})
            except FormulaError as error:
                raise FormulaError(f"{error} That was on some of the rows, in another order. {complaint}") from error
            if not _agrees(whole, part, chosen, table.n, _SOLVER_NOISE if self.parameters else 0):
                raise FormulaError(complaint)

    def _varied_rows(self, columns: list[str]) -> Table:
        """A sample. It may miss the rare values of a column that is nearly constant, so those are added."""
        table = self.source.sample(_PROBE_ROWS)
        for name in columns:
            if table.n < self.source.summary.n and not np.ptp(_ranks(table.columns[name])):
                usual = table[:1].columns[name]
                table = joined([table, *self.source.map(partial(_first_unusual, name, usual))])
        return table


def _ranks(values: Column) -> Array:
    return as_categorical(values.hashes() % 2**52 * 1.0 if isinstance(values, Lists) else values).codes


def _first_unusual(name: str, usual: Column, table: Table) -> Table:
    values = table.columns[name]
    if isinstance(values, Lists) and isinstance(usual, Lists):
        values, usual = values.hashes(), usual.hashes()
    elif isinstance(values, Categorical) and isinstance(usual, Categorical):
        values, usual = values.codes, usual.codes
    return table[np.flatnonzero(values != usual)[:1]]


def _agrees(whole: Any, part: Any, rows: Array, n: int, noise: float) -> bool:
    """Whether a function's values for some of the n rows are those that it gave them among all.

    They may differ by rounding, and by `noise` as a share of their range.
    """
    if isinstance(whole, Lists) and isinstance(part, Lists):
        whole, part = whole.total(), part.total()
        return _agrees(whole, part, rows, n, noise)
    if isinstance(whole, Categorical):
        return isinstance(part, Categorical) and np.array_equal(whole[rows].objects(), part.objects())
    if np.shape(whole)[:1] != (n,) or isinstance(part, Categorical) or np.shape(part) != whole[rows].shape:
        return False
    finite = whole[np.isfinite(whole)].astype(float)
    allowed = 1e-12 * np.abs(finite).max() + noise * np.ptp(finite) if len(finite) else 0
    return np.allclose(whole[rows], part, rtol=1e-9, atol=allowed, equal_nan=True)


def _contrast_maker(name: str) -> Callable[..., Contrast]:
    scheme = CONTRAST_NAMES[name]

    def treatment(reference: Any = None, base: Any = None) -> Contrast:
        if reference is not None and base is not None:
            raise FormulaError("name the baseline once, as in Treatment('b') or relevel(g, 'b').")
        baseline = base if reference is None else reference
        if name == "contr.treatment" and isinstance(baseline, float):
            raise FormulaError(
                "a number here is a count or a position in R, and a level in formulaic. "
                "Name the baseline with relevel(g, 'b'), or leave the number out for the first level."
            )
        return Contrast(scheme, baseline)

    return treatment if scheme == "treatment" else lambda: Contrast(scheme)


def _check_no_stray_logical(node: Call) -> None:
    """T and F are R's TRUE and FALSE. In arithmetic they are more likely a temperature or a force, misspelt."""
    logicals = [child for child in node.children if isinstance(child, Constant) and isinstance(child.value, bool)]
    if node.name in _LOGICAL or (node.name in ("ifelse", "np.where") and len(logicals) == 2):
        return
    if name := next((child.text for child in logicals if child.text in ("T", "F")), None):
        raise FormulaError(
            f"{node.text}: the data has no column {name!r}, and there is no such constant. "
            f"If the logical value is meant, write {'TRUE' if name == 'T' else 'FALSE'}."
        )


def _check_no_lists(node: Call) -> None:
    for child in node.children[: 1 if node.name in WITH_LISTS else None]:
        if isinstance(child, Constant) and np.ndim(child.value):
            raise FormulaError(
                f"{node.text}: {child.text} is a list of values. Values that vary by row must be in the data."
            )


def _as_days(node: Node, zone: str | None) -> Node:
    """Beside a column of dates, '2020-03-01' is a date in that column's zone."""
    if not isinstance(node, Constant) or isinstance(node.value, tuple):
        return node
    texts = np.atleast_1d(np.array(node.value, object))
    if not (texts.size and all(isinstance(text, str) and text[:4].isdigit() for text in texts.flat)):
        return node
    try:
        dates = pd.to_datetime(texts, format="ISO8601")
    except ValueError as error:
        raise FormulaError(f"{node.text} is not a date such as '2020-03-01'.") from error
    days = read_column(node.text, pd.Series(dates if dates.tz else dates.tz_localize(zone))).values
    return Constant(days if np.ndim(node.value) else float(np.asarray(days)[0]), node.text)
