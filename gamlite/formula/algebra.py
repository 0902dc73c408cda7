"""R's term algebra, on formulaic's parser.

Each variable or call is masked by a plain name, so that formulaic sees the algebra alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, reduce
from math import comb
from operator import mul
from typing import Any

from formulaic.errors import FormulaParsingError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import Operator, OrderedSet

from gamlite.errors import FormulaError
from gamlite.formula.syntax import Call, Constant, Name, Node, Reader, label_of, names_in, quote
from gamlite.formula.tokens import Token

MAX_INTERACTIONS = 20_000
_BINARY = ("+", "-", "*", "/", ":", "^", "**", "%in%")

Product = tuple[Node, ...]


@dataclass(frozen=True)
class Formula:
    """A formula's parts, with terms in R's order. `removed` has the variables that no term kept."""

    text: str
    response: Node
    intercept: bool
    terms: tuple[Product, ...]
    offsets: tuple[Node, ...]
    removed: tuple[Node, ...]

    def expressions(self) -> list[Node]:
        return [self.response, *(node for term in self.terms for node in term), *self.offsets]

    def right_side(self) -> str:
        """The terms written out, so that a dot means the same for other data."""
        terms = [":".join(node.text for node in term) for term in self.terms]
        offsets = [f"offset({node.text})" for node in self.offsets]
        return " + ".join([*([] if self.intercept else ["0"]), *terms, *offsets]) or "1"


def term_label(term: Product) -> str:
    return ":".join(map(label_of, term))


def parse_formula(text: str, columns: tuple[str, ...]) -> Formula:
    """`columns` are the names that a dot may stand for."""
    if not isinstance(text, str):
        raise FormulaError(f"The formula must be text, such as 'y ~ x', not {type(text).__name__}.")
    return _parse(text, columns if "." in text else ())


def read_response(reader: Reader) -> Node:
    """The left side, leaving the reader just after the tilde."""
    if reader.peek().text in ("~", ""):
        raise reader.error(reader.peek(), "A formula needs a response, as in 'y ~ x'.")
    response = reader.expression()
    reader.expect("~")
    return response


@lru_cache(maxsize=128)
def _parse(text: str, columns: tuple[str, ...]) -> Formula:
    reader = Reader(text)
    response = read_response(reader)
    on_left = names_in(response)
    dot = [Name(name, quote(name)) for name in columns if name not in on_left]
    masked, variables = _mask(reader, dot)
    context = {"__formulaic_variables_available__": [f"v{variables[n]}" for n in dot if n in variables]}
    try:
        expanded = _PARSER.get_terms(masked, context=context).root
    except FormulaParsingError as error:
        raise FormulaError(f"The terms of {text!r} cannot be combined as written.") from error

    nodes = list(variables)
    products = [sorted(int(f.expr[1:]) for f in term.factors if f.expr != "1") for term in expanded]
    terms = [tuple(nodes[i] for i in product) for product in sorted(products, key=len) if product]
    if (response,) in terms:
        raise FormulaError(f"The response {response.text} is also on the right side of {text!r}.")
    kept = {i for product in products for i in product}
    return Formula(
        text,
        response,
        intercept=[] in products,
        terms=tuple(dict.fromkeys(term for term in terms if not _has_offset(term))),
        offsets=tuple(_offset(term) for term in terms if _has_offset(term)),
        removed=tuple(node for i, node in enumerate(nodes) if i not in kept),
    )


def _mask(reader: Reader, dot: list[Name]) -> tuple[str, dict[Node, int]]:
    """The right side with variables as v0, v1, ... in order of appearance, and its syntax checked."""
    variables: dict[Node, int] = {}
    words: list[str] = []
    wants_term = True
    while (token := reader.peek()).kind != "end" or wants_term:
        if not wants_term:
            words.append(_operator(reader, words))
            wants_term = words[-1] in _BINARY
        elif token.text == "(" or (token.text in ("+", "-") and words[-1:] in ([], ["("], ["+"])):
            words.append(reader.next().text)
        elif token.text == ".":
            words.append(reader.next().text)
            for node in dot:
                variables.setdefault(node, len(variables))
            wants_term = False
        else:
            words.append(_variable(reader, token, variables, words))
            wants_term = False
    return " ".join(words), variables


def _variable(reader: Reader, token: Token, variables: dict[Node, int], words: list[str]) -> str:
    node = reader.atom()
    if not isinstance(node, Constant):
        return f"v{variables.setdefault(node, len(variables))}"
    stands_alone = words[-1:] in ([], ["("], ["+"], ["-"]) and reader.peek().text in ("", ")", "+", "-", "|")
    if token.text not in ("0", "1") or not stands_alone:
        raise reader.error(token, "A constant is not a term. Put arithmetic inside I(), as in I(2 * x).")
    return token.text


def _operator(reader: Reader, words: list[str]) -> str:
    token = reader.next()
    if token.text == "|":
        raise reader.error(token, "Write a random effect as s(group, bs='re'), and a logical or inside I().")
    if token.text not in (*_BINARY, ")"):
        raise reader.error(
            token, "Expected + - * / : or ^ here. Put arithmetic inside I(), and odd names in `backticks`."
        )
    if token.text not in ("^", "**"):
        return token.text
    power = reader.next()
    if not (power.text.isascii() and power.text.isdigit() and 0 < float(power.text) < 1000):
        raise reader.error(power, "A power of terms is a positive whole number. For arithmetic use I(x^0.5).")
    if words[-1].startswith(("v", "^")):
        raise reader.error(token, "In a formula ^ crosses terms, and does nothing here. Write I(x^2).")
    return f"^ {int(power.text)}"


def _has_offset(term: Product) -> bool:
    return any(isinstance(node, Call) and node.name == "offset" for node in term)


def _offset(term: Product) -> Node:
    call = term[0]
    if len(term) > 1 or not isinstance(call, Call) or len(call.args) != 1 or call.keywords:
        raise FormulaError(f"{term_label(term)}: offset() takes one expression, and is in no interaction.")
    return call.args[0]


def _check_count(count: int) -> None:
    if count > MAX_INTERACTIONS:
        raise FormulaError(
            f"The formula expands to {count:,} interactions, and the limit is {MAX_INTERACTIONS:,}. "
            "Cross fewer terms, or to a lower order."
        )


def _union(left: Any, right: Any) -> Any:
    # In place: a copy at each + takes quadratic time.
    left.values.update(right.values)
    return left


def _within(inner: Any, outer: Any) -> Any:
    # formulaic would add the outer terms' main effects.
    return OrderedSet(reduce(mul, outer, term) for term in inner)


def _power(terms: Any, exponent: Any) -> Any:
    # formulaic would form every ordered tuple of terms.
    order = min(int(str(next(iter(exponent)))), len(terms))
    _check_count(sum(comb(len(terms), size) for size in range(2, min(order, 20) + 1)))
    crossed = terms
    for _ in range(order - 1):
        crossed = OrderedSet(left * right for left in terms for right in crossed)
    return crossed


def _limited(cross: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    def checked(left: Any, right: Any) -> Any:
        _check_count(len(left) * len(right))
        return cross(left, right) if left else left

    return checked


class _ROperators(DefaultOperatorResolver):
    @property
    def operators(self) -> list[Operator]:
        return [self._as_in_r(operator) for operator in super().operators]

    @staticmethod
    def _as_in_r(operator: Operator) -> Operator:
        rules = {"+": _union, "in": _within, "^": _power}
        rules |= {symbol: _limited(operator.to_terms) for symbol in "*:/"}
        if operator.arity != 2 or operator.symbol not in rules:
            return operator
        return Operator(
            operator.symbol,
            arity=2,
            precedence=250 if operator.symbol == "in" else operator.precedence,
            associativity="left",
            to_terms=rules[operator.symbol],
        )


_PARSER = DefaultFormulaParser(operator_resolver=_ROperators())


def updated(old: Formula, change: str) -> str:
    """R's `update`: a dot on either side of `change` stands for that side of the old formula."""
    reader = Reader(change)
    pieces = [] if "~" in change and reader.peek().text != "~" else [old.response.text]
    side = old.response.text if "~" in change else f"({old.right_side()})"
    if "~" not in change:
        pieces.append(" ~ ")
    end = 0
    while (token := reader.next()).kind != "end":
        if token.text == "~":
            side = f"({old.right_side()})"
        pieces += [change[end : token.start], side if token.text == "." else token.text]
        end = token.start + len(token.text)
    return "".join(pieces)
