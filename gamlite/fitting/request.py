"""The first steps of every fitting function: read the formula, then the rows and constants that it names."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gamlite.data.layout import has_own_index, warn_of_stray_columns
from gamlite.data.source import Source
from gamlite.errors import DataError, FormulaError
from gamlite.families.base import Family
from gamlite.fitting.rows import GivenRows, with_offset
from gamlite.formula.algebra import Formula, parse_formula
from gamlite.formula.grouped import is_grouped
from gamlite.formula.scope import Scope, resolve
from gamlite.formula.syntax import Call, Name, Node
from gamlite.formula.tokens import tokenize
from gamlite.results.recipe import Recipe
from gamlite.terms.follow_up import without_strata
from gamlite.terms.learn import Learner, is_smooth
from gamlite.terms.response import Response, learn_response


@dataclass(frozen=True, eq=False)
class Request:
    """A formula with its rows. `env` has what it takes from the caller, and `weights` is as in a Recipe.

    `parts` has the formulas of any further linear predictors, by the names of their arguments. `offset` is the
    one of the formula's offsets that came as an argument.
    """

    formula: Formula
    source: Source
    env: dict[str, Any]
    weights: str | bool
    parts: dict[str, Formula] = field(default_factory=dict)
    offset: str | None = None

    def for_part(self, name: Hashable) -> "Request":
        return replace(self, formula=self.parts[str(name)])

    def expressions(self) -> list[Node]:
        return _expressions(self.formula, self.parts)

    def learner(self, select: bool = False, knots: int | None = None, absorbs: bool = False) -> Learner:
        return Learner(self.source, self.env, select, knots, self.formula.terms, absorbs, self.formula.intercept)

    def response(self, family: Family) -> Response:
        return learn_response(self.formula.response, self.learner().freezer, family, without_strata(self.formula)[1])

    def recipe(self, function: Callable[..., Any], **arguments: Any) -> Recipe:
        if self.offset is not None:
            arguments["offset"] = str(self.offset)
        return Recipe(function, self.formula, self.env, self.weights, arguments)

    @property
    def is_grouped(self) -> bool:
        return any(map(is_grouped, self.expressions()))

    def refuse_smooths(self, function: Callable[..., Any], takes_groups: bool = False) -> None:
        for node in self.expressions():
            if is_grouped(node) and not takes_groups:
                raise FormulaError(f"{node.text} is a random effect, which only lm(), glm() and gam() take.")
            if is_smooth(node):
                raise FormulaError(
                    f"{node.text} is a smooth term, which {function.__name__}() does not take. "
                    "Use gam(), or a fixed basis such as ns(x, df=4)."
                )


def read_request(
    text: str,
    data: Any,
    weights: Any,
    scope: Scope,
    others: Sequence[str] = (),
    *,
    subset: Any = None,
    offset: Any = None,
    parts: Mapping[str, Any] | None = None,
) -> Request:
    """`data` is the user's, or an earlier fit's Source. `others` are columns that are needed beside the formula's."""
    if isinstance(data, Source):
        return _read_again(text, data, weights, offset, scope, parts)
    rows = GivenRows.of(data, weights, subset, offset)
    formula, further, used, env = _read_formula(text, rows, scope, others, parts, has_own_index(data))
    source = rows.source(used, scope, () if rows.store is None else _smoothed(_expressions(formula, further)))
    if "." in text:
        written = {token.text.strip("`'\"") for each in (formula, *further.values()) for token in tokenize(each.text)}
        warn_of_stray_columns([name for name in used if name not in written], weights)
    weights = weights if isinstance(weights, str) else weights is not None
    return Request(formula, source, env, weights, further, rows.offset_text)


def _read_formula(
    text: str, rows: GivenRows, scope: Scope, others: Sequence[str], parts: Mapping[str, Any] | None, has_index: bool
) -> tuple[Formula, dict[str, Formula], list[str], dict[str, Any]]:
    """The formula and those of the parts, the columns that they use, and what they take from the caller."""
    formula = with_offset(parse_formula(text, rows.names), rows.offset_text, rows.names)
    names = (*rows.names, rows.offset_column) if rows.offset_column else rows.names
    further = _read_parts(formula, parts, rows.names)
    # A misspelt name after a minus would leave the real column in the model.
    resolve([node for each in (formula, *further.values()) for node in each.removed], names, scope)
    wanted = [*_expressions(formula, further), *(Name(name, name) for name in others)]
    return formula, further, *resolve(wanted, names, scope, has_index)


def _read_parts(formula: Formula, parts: Mapping[str, Any] | None, names: tuple[str, ...]) -> dict[str, Formula]:
    found = {}
    for name, text in (parts or {}).items():
        if not (isinstance(text, str) and text.lstrip().startswith("~")):
            raise FormulaError(f"{name}={text!r} must be a formula without a response, such as '~ x' or '~ 1'.")
        found[name] = parse_formula(f"{formula.response.text} {text.strip()}", names)
    return found


def _expressions(formula: Formula, parts: Mapping[str, Formula]) -> list[Node]:
    return [node for each in (formula, *parts.values()) for node in each.expressions()]


def _smoothed(expressions: list[Node]) -> set[str]:
    """The columns whose distinct values will be asked for, to place knots."""
    smooths = [node for node in expressions if isinstance(node, Call) and is_smooth(node)]
    return {arg.name for smooth in smooths for arg in smooth.args if isinstance(arg, Name)}


def _read_again(
    text: str, source: Source, weights: Any, offset: str | None, scope: Scope, parts: Mapping[str, Any] | None
) -> Request:
    """The source has its weights already. `weights` only names the column that they came from."""
    names = tuple(source.summary.types)
    formula = with_offset(parse_formula(text, names), offset, names)
    further = _read_parts(formula, parts, names)
    try:
        _, env = resolve([*_expressions(formula, further), *formula.removed], names, scope)
    except FormulaError as error:
        raise DataError(f"{error} A fit keeps only the columns that it used: pass the data to update().") from None
    return Request(formula, source, env, weights or source.sample(1).weights is not None, further, offset)
