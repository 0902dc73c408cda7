"""Expressions as trees, read with R's precedence in either R's or Python's spelling.

Two spellings of one expression give equal trees. `text` is the label that users see.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from gamlite.errors import FormulaError
from gamlite.formula.tokens import Token, error_at, tokenize
from gamlite.state import Record, Saved, State

MAX_DEPTH = 200


@dataclass(frozen=True)
class Name(Saved):
    kind = "name"
    name: str
    text: str = field(compare=False)

    def state(self) -> State:
        return {"name": self.name, "text": self.text}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        return cls(saved.take("name", str), saved.take("text", str))


@dataclass(frozen=True)
class Constant(Saved):
    kind = "constant"
    value: Any
    text: str = field(compare=False)

    def state(self) -> State:
        return {"value": self.value, "text": self.text}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        return cls(saved.take("value", object, None), saved.take("text", str))


@dataclass(frozen=True)
class Call(Saved):
    """A function or operator with its arguments. `function` is set where it is the caller's own."""

    kind = "call"
    name: str
    args: tuple["Node", ...]
    keywords: tuple[tuple[str, "Node"], ...]
    text: str = field(compare=False)
    function: Callable[..., Any] | None = None

    @property
    def children(self) -> tuple["Node", ...]:
        return self.args + tuple(node for _, node in self.keywords)

    @cached_property
    def descendants(self) -> tuple["Node", ...]:
        """Kept, as a formula that is fitted again and again is parsed only once."""
        return tuple(node for child in self.children for node in walk(child))

    def state(self) -> State:
        own = self.function is not None
        return {"name": self.name, "args": self.args, "keywords": dict(self.keywords), "text": self.text, "is_own": own}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        name, keywords = saved.take("name", str), tuple(saved.mapping("keywords", Node).items())
        function = saved.functions.own[name] if saved.take("is_own", bool) else None
        return cls(name, saved.many("args", Node), keywords, saved.take("text", str), function)


Node = Name | Constant | Call

_WORDS = {"TRUE": True, "True": True, "FALSE": False, "False": False, "NULL": None, "None": None}
_SYNONYMS = {"**": "^", "&&": "&", "and": "&", "||": "|", "or": "|", "not": "!", "in": "%in%"}
_SYNONYMS |= {"%": "%%", "//": "%/%"}
_COMPARISON = 4
# By spelling: Python's %, // and `in` keep Python's precedence.
_INFIX = {
    **dict.fromkeys(["|", "||", "or"], 1),
    **dict.fromkeys(["&", "&&", "and"], 2),
    **dict.fromkeys(["<", "<=", ">", ">=", "==", "!=", "in"], _COMPARISON),
    **dict.fromkeys(["+", "-"], 5),
    **dict.fromkeys(["*", "/", "%", "//"], 6),
    **dict.fromkeys(["%%", "%/%", "%in%"], 7),
    ":": 8,
    **dict.fromkeys(["^", "**"], 10),
}
_PREFIX = {"!": 3, "not": 3, "-": 9, "+": 9}


class Reader:
    """A cursor over a formula's tokens that reads expressions by precedence climbing."""

    def __init__(self, formula: str) -> None:
        self.formula = formula
        self._tokens = tokenize(formula)
        self._position = 0
        self._depth = 0
        self._heights: dict[int, int] = {}

    def peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._position + ahead, len(self._tokens) - 1)]

    def next(self) -> Token:
        token = self.peek()
        self._position += 1
        return token

    def error(self, token: Token, message: str) -> FormulaError:
        return error_at(self.formula, token, message)

    def expect(self, text: str) -> None:
        if (token := self.next()).text != text:
            wanted = repr(text) if text else "the end"
            raise self.error(token, f"Expected {wanted} here. Put a name that has spaces in `backticks`.")

    def expression(self, above: int = 0) -> Node:
        depth = self._depth
        left = self._prefixed()
        while (precedence := _INFIX.get(self.peek().text, 0)) > above:
            operator = self._descend()
            name = _SYNONYMS.get(operator.text, operator.text)
            right = self.expression(_PREFIX["-"] if name == "^" else precedence)
            if precedence == _COMPARISON == _INFIX.get(self.peek().text):
                raise self.error(self.peek(), "Comparisons cannot be chained. Write (a < x) & (x < b).")
            gap = "" if name == ":" else " "
            left = self._measured(Call(name, (left, right), (), gap.join([left.text, operator.text, right.text])))
        self._depth = depth
        return left

    def _descend(self) -> Token:
        self._depth += 1
        self._check_depth(self._depth)
        return self.next()

    def _measured(self, call: Call) -> Call:
        """A tree can be deeper than the reader ever is, as a chain of operators grows upwards."""
        height = 1 + max((self._heights.get(id(child), 0) for child in call.children), default=0)
        self._check_depth(height)
        self._heights[id(call)] = height
        return call

    def _check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self.error(self.peek(), f"An expression is nested more than {MAX_DEPTH} operators deep.")

    def _prefixed(self) -> Node:
        if self.peek().text not in _PREFIX:
            return self.atom()
        operator = self._descend().text
        operand = self.expression(_PREFIX[operator])
        name = {"-": "negative", "+": "positive"}.get(operator, "!")
        gap = " " if operator == "not" else ""
        return self._measured(Call(name, (operand,), (), f"{operator}{gap}{operand.text}"))

    def atom(self) -> Node:
        """A constant, a name, a call or something in brackets."""
        token = self.next()
        kind, text = token.kind, token.text
        if kind == "number":
            return Constant(float(text.removesuffix("L")), text)
        if kind == "string":
            value = re.sub(r"\\(['\"\\])", r"\1", text[1:-1])
            return Constant(value, repr(value))
        if kind == "quoted":
            return self._indexed(Name(text[1:-1], text))
        if kind == "name" and self.peek().text == "(":
            self.next()
            return self._call(token, text, f"{text}(", ")")
        if kind == "name":
            return Constant(_WORDS[text], text) if text in _WORDS else self._indexed(Name(text, text))
        if text == "[":
            return self._call(token, "c", "[", "]")
        if text == "(":
            is_tuple = self.is_ahead((",",))
            return self._call(token, "c" if is_tuple else "I", "(", ")")
        raise self.error(token, "Expected a name, a number or a call here.")

    def _indexed(self, vector: Name) -> Node:
        if self.peek().text != "[":
            return vector
        self.next()
        index = self.expression()
        self.expect("]")
        return self._measured(Call("[", (vector, index), (), f"{vector.text}[{index.text}]"))

    def is_ahead(self, symbols: tuple[str, ...], start: int = 0) -> bool:
        """Whether one of these comes before the open bracket closes, and outside any inner ones."""
        ahead, depth = start, 0
        while depth >= 0 and (token := self.peek(ahead)).kind != "end":
            if token.text in symbols and not depth:
                return True
            if token.text in ("(", "["):
                depth += 1
            elif token.text in (")", "]"):
                depth -= 1
            ahead += 1
        return False

    def _call(self, start: Token, name: str, opener: str, closer: str) -> Node:
        args: list[Node] = []
        keywords: dict[str, Node] = {}
        texts = []
        while self.peek().text != closer:
            if self.peek().kind == "name" and self.peek(1).text == "=":
                keyword, _ = self.next(), self.next()
                key = keyword.text.lower().replace(".", "_") if "." in keyword.text else keyword.text
                if key in keywords:
                    raise self.error(keyword, f"The argument {keyword.text} is given twice.")
                keywords[key] = self.expression()
                texts.append(f"{keyword.text}={keywords[key].text}")
            elif self.peek().text == "," and name == "C":
                # R's C(g, , 1) leaves the contrast at its default.
                args.append(Constant(None, ""))
                texts.append("")
            elif self.peek().text == ",":
                raise self.error(self.peek(), "An argument cannot be left empty. Give the later ones by name.")
            else:
                args.append(self.expression())
                texts.append(args[-1].text)
            if self.peek().text != closer:
                self.expect(",")
        self.next()
        text = f"{opener}{', '.join(texts)}{closer}"
        if name == "c" and opener != "c(" and any(map(_is_entry, args)):
            name = "list"
        if name != "Q":
            return self._measured(Call(name, tuple(args), tuple(keywords.items()), text))
        if keywords or len(args) != 1 or not (isinstance(args[0], Constant) and isinstance(args[0].value, str)):
            raise self.error(start, 'Q takes one column name in quotes, as in Q("unit price").')
        return Name(args[0].value, text)


def _is_entry(node: Node) -> bool:
    """Python's [[0, 24], None] is R's list(c(0, 24), NULL), whose entries stay apart."""
    return node.value is None if isinstance(node, Constant) else isinstance(node, Call) and node.name == "c"


def parse_expression(text: str) -> Node:
    reader = Reader(text)
    node = reader.expression()
    reader.expect("")
    return node


def walk(node: Node) -> tuple[Node, ...]:
    return (node, *node.descendants) if isinstance(node, Call) else (node,)


def substituted(node: Node, replacement: Callable[[Node], Node | None]) -> Node:
    """The expression with each outermost part replaced for which `replacement` gives a node."""
    if (found := replacement(node)) is not None:
        return found
    if not isinstance(node, Call):
        return node
    args = tuple(substituted(arg, replacement) for arg in node.args)
    return replace(node, args=args, keywords=tuple((key, substituted(arg, replacement)) for key, arg in node.keywords))


def with_values(node: Node, values: Mapping[str, Any]) -> Node:
    """The expression with constants in place of these names."""

    def constant(part: Node) -> Node | None:
        return Constant(values[part.name], part.text) if isinstance(part, Name) and part.name in values else None

    return substituted(node, constant)


def positional(call: Call, names: tuple[str, ...]) -> tuple[Node, ...]:
    """The call's arguments in the order of `names`, whether they were given by place or by name."""
    keywords, rest = dict(call.keywords), names[len(call.args) :]
    if len(call.args) > len(names) or set(keywords) != set(rest):
        raise FormulaError(f"{call.text}: write it as {call.name}({', '.join(names)}).")
    return (*call.args, *(keywords[name] for name in rest))


def names_in(*nodes: Node) -> tuple[str, ...]:
    """The names that the expressions mention, each once, in order."""
    return tuple({part.name: None for node in nodes for part in walk(node) if isinstance(part, Name)})


def label_of(node: Node) -> str:
    """As formulaic names things: a lone column loses its backticks."""
    return node.name if isinstance(node, Name) and node.text.startswith("`") else node.text


def quote(name: str) -> str:
    """A column's name as a formula would spell it."""
    return name if re.fullmatch(r"[^\W\d][\w.]*", name) and name not in _WORDS else f"`{name}`"
