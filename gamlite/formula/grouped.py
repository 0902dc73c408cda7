"""lme4's `(effects | group)` as a node of an expression, so that it takes part in the algebra as any variable does."""

from collections.abc import Sequence
from typing import NamedTuple

from gamlite.formula.syntax import Call, Constant, Node

GROUPED = "<grouped>"


class Grouped(NamedTuple):
    effects: tuple[tuple[Node, ...], ...]
    intercept: bool
    group: tuple[Node, ...]

    @classmethod
    def of(cls, call: Call) -> "Grouped":
        group, *effects = (product.args for product in call.args[1:] if isinstance(product, Call))
        return cls(tuple(effects), call.args[0] == Constant(True, ""), group)


def grouped_call(effects: Sequence[tuple[Node, ...]], intercept: bool, group: tuple[Node, ...]) -> Call:
    products = [Call("<product>", term, (), ":".join(node.text for node in term)) for term in (group, *effects)]
    texts = [product.text for product in products[1:]]
    left = " + ".join(texts if intercept else ["0", *texts]) or "1"
    return Call(GROUPED, (Constant(intercept, ""), *products), (), f"({left} | {products[0].text})")


def is_grouped(node: Node) -> bool:
    return isinstance(node, Call) and node.name == GROUPED
