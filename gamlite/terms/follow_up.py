"""`Surv()` and `strata()`: how long each row was at risk, and beside which others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gamlite.arrays import Array
from gamlite.data.outline import refuse_without_rows
from gamlite.data.source import Snapshot
from gamlite.data.table import Table
from gamlite.errors import DataError, FormulaError, listing
from gamlite.formula.algebra import Formula, term_label
from gamlite.formula.evaluate import numbers
from gamlite.formula.freeze import Freezer
from gamlite.formula.syntax import Call, Constant, Name, Node, label_of, names_in, positional
from gamlite.formula.variable import Variable
from gamlite.linalg.risk_sets import Times, rounded
from gamlite.runtime import muted
from gamlite.state import Record, Saved, State
from gamlite.terms.grouped import Cells, crossed
from gamlite.terms.plain import Factor

# R's names for the arguments, by their count.
_ARGUMENTS = {1: ("time",), 2: ("time", "event"), 3: ("time", "time2", "event")}


@dataclass(frozen=True, eq=False)
class FollowUp(Saved):
    """A row is at risk after its `start`, and up to its `stop`. The `event` is 1 if one ended that time, and else 0.

    `events` counts those of the fitted rows.
    """

    kind = "follow_up"
    start: Node | None
    stop: Node
    event: Node
    events: int
    strata: Factor | Cells | None = None

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that tell a row's stratum."""
        return names_in(*self.strata.inputs) if self.strata else ()

    @property
    def plain_variables(self) -> tuple[str, ...]:
        """Those whose own values are the strata."""
        return tuple(node.name for node in self.strata.inputs if isinstance(node, Name)) if self.strata else ()

    def times(self, table: Table) -> Times:
        start = None if self.start is None else numbers(self.start, table)
        return Times(start, numbers(self.stop, table), numbers(self.event, table) > 0, self.stratum(table))

    def stratum(self, table: Table) -> Array:
        if self.strata is None:
            return np.zeros(table.n, np.int32)
        with muted():
            (is_known,), (codes,) = self.strata.block(table).entries()
        if not is_known.all():
            raise DataError(
                f"Some rows are in a stratum of {listing(map(label_of, self.strata.inputs))} that the fit never met, "
                f"so they have no baseline hazard. The strata are {listing(map(repr, self.strata.levels))}."
            )
        return codes

    def state(self) -> State:
        return {
            "start": self.start,
            "stop": self.stop,
            "event": self.event,
            "events": self.events,
            "strata": self.strata,
        }

    @classmethod
    def restore(cls, saved: Record) -> Self:
        nodes = saved.take("start", Node, None), saved.take("stop", Node), saved.take("event", Node)
        return cls(*nodes, saved.take("events", int), saved.take("strata", Factor | Cells, None))


def is_surv(node: Node) -> bool:
    return isinstance(node, Call) and node.name == "Surv"


def _is_strata(node: Node) -> bool:
    return isinstance(node, Call) and node.name == "strata"


def without_strata(formula: Formula) -> tuple[Formula, tuple[Node, ...]]:
    """Also the variables that the strata cross."""
    nodes: list[Node] = []
    for term in formula.terms:
        for call in (node for node in term if isinstance(node, Call) and _is_strata(node)):
            if not is_surv(formula.response):
                raise FormulaError(f"{call.text} is for a Cox model, of Surv(time, event) with family='cox'.")
            if not call.args or call.keywords:
                raise FormulaError(f"{call.text}: write it as strata(g), or strata(g, h) for their combinations.")
            if len(term) > 1:
                raise FormulaError(
                    f"{term_label(term)}: strata() is in no interaction. For an effect that differs between the "
                    "strata, write x + x:g + strata(g)."
                )
            nodes += call.args
    if not nodes:
        return formula, ()
    terms = tuple(term for term in formula.terms if not _is_strata(term[0]))
    return replace(formula, terms=terms), tuple(dict.fromkeys(nodes))


def learn_follow_up(call: Node, strata: Sequence[Node], freezer: Freezer) -> FollowUp:
    if not (isinstance(call, Call) and is_surv(call) and len(call.children) in _ARGUMENTS):
        raise FormulaError(
            f"The cox family needs Surv(time, event) or Surv(start, stop, event) on the left, and this has {call.text}."
        )
    if not freezer.source.has_rows:
        refuse_without_rows()
    if not isinstance(freezer.source, Snapshot):
        raise DataError("A Cox fit sorts its rows by time, so they must be in memory. Read the columns into a frame.")
    table = freezer.source.table
    variables = [freezer.variable(node) for node in positional(call, _ARGUMENTS[len(call.children)])]
    event = _event(variables.pop(), table) if len(variables) > 1 else Constant(1.0, "1")
    _check_times(variables, table)
    groups = [freezer.variable(node) for node in strata]
    start = variables[0].node if len(variables) == 2 else None
    events = int(np.count_nonzero(numbers(event, table)))
    return FollowUp(start, variables[-1].node, event, events, crossed(groups) if groups else None)


def _event(x: Variable, table: Table) -> Node:
    """As in R, it is true, or 1 beside 0, or 2 beside 1."""
    if x.type.kind == "text":
        levels = list(x.levels().counts)
        raise DataError(
            f"The event {x.label} has the levels {listing(map(repr, levels))}. Say which is the event, as in "
            f"{x.node.text} == {levels[-1]!r}."
        )
    values = numbers(x.node, table)
    codes = (1, 2) if values.max() == 2 else (0, 1)
    if not ((values == codes[0]) | (values == codes[1])).all():
        found = np.unique(values)
        remedy = f"Say which is the event, as in {x.node.text} == {found[-1]:g}."
        raise DataError(
            f"The event {x.label} holds {listing(f'{value:g}' for value in found)}, and must be 1 for an event and 0 "
            f"for a censored row. {remedy if (found == found.round()).all() else 'In Surv(), the times come first.'}"
        )
    if not values.any():
        raise DataError(f"There are no events: by {x.label}, every fitted row is censored. Check how it is coded.")
    return x.node if codes == (0, 1) else Call("==", (x.node, Constant(2.0, "2")), (), x.node.text)


def _check_times(times: list[Variable], table: Table) -> None:
    values = [rounded(numbers(x.node, table)) for x in times]
    if len(times) == 1 and times[0].type.kind == "date":
        raise DataError(f"{times[0].label} holds dates. Subtract each row's date of entry, to give a time at risk.")
    if len(times) == 2 and len(wrong := np.flatnonzero(values[1] <= values[0])):
        start, stop = (x.type.restore(numbers(x.node, table)[wrong[:1]])[0] for x in times)
        raise DataError(
            f"{times[1].label} must be after {times[0].label}, and is not in {len(wrong):,} of the rows: the first has "
            f"the start {start} and the stop {stop}. Correct those rows, or leave them out."
        )
