"""R's term algebra, on formulaic's parser.

Each variable or call is masked by a plain name, so that formulaic sees the algebra alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import pairwise
from math import comb
from operator import mul
from typing import Any, Self

from formulaic.errors import FormulaParsingError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import Operator, OrderedSet

from gamlite.errors import FormulaError
from gamlite.formula.grouped import grouped_call, is_grouped
from gamlite.formula.syntax import Call, Constant, Name, Node, Reader, label_of, names_in, quote
from gamlite.formula.tokens import Token, tokenize
from gamlite.state import Record, Saved, State, require

MAX_INTERACTIONS = 20_000
_BINARY = ("+", "-", "*", "/", ":", "^", "**", "%in%")
# No terms at all, as formulaic can read it.
_NOTHING = "(v - v)"

Product = tuple[Node, ...]


@dataclass(frozen=True)
class Formula(Saved):
    """A formula's parts, with terms in R's order. `removed` has the variables that no term kept."""

    kind = "formula"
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

    def refuse_offsets(self, function: str) -> None:
        if self.offsets:
            left = " - ".join([self.response.text, *(f"({node.text})" for node in self.offsets)])
            raise FormulaError(f"{function}() takes no offset. Subtract it on the left: I({left}). Or use gam().")

    def state(self) -> State:
        return {
            "text": self.text,
            "response": self.response,
            "intercept": self.intercept,
            "terms": self.terms,
            "offsets": self.offsets,
            "removed": self.removed,
        }

    @classmethod
    def restore(cls, saved: Record) -> Self:
        terms = saved.many("terms", tuple)
        require(all(isinstance(node, Node) for term in terms for node in term), "a term has the wrong type")
        text, response, intercept = saved.take("text", str), saved.take("response", Node), saved.take("intercept", bool)
        return cls(text, response, intercept, terms, saved.many("offsets", Node), saved.many("removed", Node))


def term_label(term: Product) -> str:
    return ":".join(map(label_of, term))


def parse_formula(text: str, columns: tuple[str, ...]) -> Formula:
    """`columns` are the names that a dot may stand for."""
    if not isinstance(text, str):
        others = " Those of other parameters go in dispersion= and zero=." if isinstance(text, list | tuple) else ""
        raise FormulaError(f"The formula must be text, such as 'y ~ x', not {type(text).__name__}.{others}")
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
    terms, intercept, removed = _read_terms(reader, dot)
    if (response,) in terms:
        raise FormulaError(f"The response {response.text} is also on the right side of {text!r}.")
    return Formula(
        text,
        response,
        intercept=intercept,
        terms=tuple(dict.fromkeys(term for term in terms if not _has_offset(term))),
        offsets=_offsets([term for term in terms if _has_offset(term)]),
        removed=removed,
    )


def _read_terms(
    reader: Reader, dot: list[Name], ends: tuple[str, ...] = ("",)
) -> tuple[list[Product], bool, tuple[Node, ...]]:
    """As far as one of the `ends`: the terms, whether there is an intercept, and the variables that no term kept."""
    masked, variables, intercept = _mask(reader, dot, ends)
    context = {"__formulaic_variables_available__": [f"v{variables[n]}" for n in dot if n in variables]}
    try:
        expanded = _PARSER.get_terms(masked, context=context).root
    except FormulaParsingError as error:
        raise FormulaError(f"The terms of {reader.formula!r} cannot be combined as written.") from error

    nodes = list(variables)
    products = [sorted(int(f.expr[1:]) for f in term.factors if f.expr != "1") for term in expanded]
    terms = [tuple(nodes[i] for i in product) for product in sorted(products, key=len) if product]
    kept = {i for product in products for i in product}
    return terms, intercept, tuple(node for i, node in enumerate(nodes) if i not in kept)


def _read_grouped(reader: Reader) -> list[Call]:
    """`(effects | groups)`, written out as one term for each grouping; with `||`, one for each effect too."""
    opening = reader.next()
    effects, intercept, _ = _read_terms(reader, [], ("|", "||"))
    is_independent = reader.next().text == "||"
    groups, _, _ = _read_terms(reader, [], (")",))
    reader.expect(")")
    nodes = [node for term in (*effects, *groups) for node in term]
    if (
        not (groups and (effects or intercept))
        or any(map(is_grouped, nodes))
        or any(map(_has_offset, effects + groups))
    ):
        raise reader.error(opening, "A random effect needs effects and a grouping, as in (1 + x | subject).")
    parts = [(effects, intercept)]
    if is_independent:
        parts = [([], True)] if intercept else []
        parts += [([term], False) for term in effects]
    return [grouped_call(terms, has_constant, group) for group in groups for terms, has_constant in parts]


def _mask(reader: Reader, dot: list[Name], ends: tuple[str, ...]) -> tuple[str, dict[Node, int], bool]:
    """The right side with variables as v0, v1, ... in order of appearance, and whether it has an intercept.

    As in R, 0 and 1 are not terms: the last one decides, however deep in brackets, and each minus reverses it.
    """
    variables: dict[Node, int] = {}
    words: list[str] = []
    # Whether the present term is subtracted, for the whole formula and each open bracket.
    is_removed = [False, False]
    wants_term = intercept = True
    while True:
        token = reader.peek()
        if not wants_term and (token.kind == "end" or (token.text in ends and len(is_removed) == 2)):
            break
        if not wants_term:
            words.append(_operator(reader, words))
            wants_term = words[-1] in _BINARY
            if token.text in ("+", "-"):
                is_removed[-1] = is_removed[-2] != (token.text == "-")
            elif token.text == ")":
                is_removed.pop()
        elif token.text == "(" and "|" in reader.formula and reader.is_ahead(("|", "||"), start=1):
            masks = (f"v{variables.setdefault(call, len(variables))}" for call in _read_grouped(reader))
            words.append(f"({' + '.join(masks)})")
            wants_term = False
        elif token.text == "(":
            words.append(reader.next().text)
            is_removed.append(is_removed[-1])
        elif token.text in ("+", "-"):
            words += _sign(reader, words)
            is_removed[-1] ^= token.text == "-"
        elif token.text == ".":
            words.append(reader.next().text)
            for name in dot:
                variables.setdefault(name, len(variables))
            wants_term = False
        elif isinstance(node := reader.atom(), Constant):
            _check_constant(reader, token, words)
            words.append(_NOTHING)
            wants_term, intercept = False, (token.text == "1") != is_removed[-1]
        else:
            words.append(f"v{variables.setdefault(node, len(variables))}")
            wants_term = False
    return " ".join(words), variables, intercept


def _sign(reader: Reader, words: list[str]) -> list[str]:
    """A + or - with no term before it."""
    token = reader.next()
    if words[-1:] in ([], ["("]):
        return [_NOTHING, token.text]
    if words[-1] in ("+", "-") and (token.text == "+" or reader.peek().kind == "number"):
        return []
    raise reader.error(token, "Two operators meet here. To remove a term write x - z, and to negate one I(-z).")


def _check_constant(reader: Reader, token: Token, words: list[str]) -> None:
    stands_alone = words[-1:] in ([], ["("], ["+"], ["-"]) and reader.peek().text in ("", ")", "+", "-", "|", "||")
    if token.text not in ("0", "1") or not stands_alone:
        raise reader.error(token, "A constant is not a term. Put arithmetic inside I(), as in I(2 * x).")


def _operator(reader: Reader, words: list[str]) -> str:
    token = reader.next()
    if token.text in ("|", "||"):
        raise reader.error(
            token,
            "Put a random effect in brackets, as in (1 | group), and a logical or inside I(). "
            "The terms of excess zeros go in zero='~ z'.",
        )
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


def _offsets(terms: list[Product]) -> tuple[Node, ...]:
    """As in R, crossing leaves an offset alone: (x + offset(t)) * g has it once."""
    calls = [call for call, *others in terms if not others and isinstance(call, Call)]
    for term in terms:
        if not any(call in term and len(call.args) == 1 and not call.keywords for call in calls):
            raise FormulaError(f"{term_label(term)}: offset() takes one expression, and is in no interaction.")
    return tuple(call.args[0] for call in calls)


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


def _difference(left: Any, right: Any) -> Any:
    for term in right:
        left.values.pop(term, None)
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
        rules = {"+": _union, "-": _difference, "in": _within, "^": _power}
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
    if not isinstance(change, str):
        raise FormulaError(f"The change must be text, such as '. ~ . + z', not {type(change).__name__}.")
    tokens = tokenize(change)
    if not any(token.text == "~" for token in tokens[1:]):
        change = f". {change}" if tokens[0].text == "~" else f". ~ {change}"
        tokens = tokenize(change)
    # A dot needs no brackets between these neighbours.
    side, bare = old.response.text, {("", "~"), ("(", ")")}
    pieces, before, end = [], "", 0
    for token, after in pairwise(tokens):
        if token.text == "~":
            side, bare = old.right_side(), {("~", ""), ("~", "+"), ("~", "-")}
        dot = side if (before, after.text) in bare else f"({side})"
        pieces += [change[end : token.start], dot if token.text == "." else token.text]
        before, end = token.text, token.start + len(token.text)
    return "".join(pieces)


def tidied(text: str, old: Formula) -> str:
    """An updated formula without the terms that it takes away. A name that `old` lacks stays, to be checked."""
    new = parse_formula(text, ()) if "-" in text else None
    known = {*old.expressions(), *(Call("offset", (node,), (), "") for node in old.offsets)}
    if new is None or not set(new.removed) <= known:
        return text
    return f"{new.response.text} ~ {new.right_side()}"
