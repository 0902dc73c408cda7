"""From a parsed formula and the fitted rows to a frozen Spec."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain
from math import prod
from types import MethodType

from gamlite.data.source import CHUNK_ROWS, Snapshot, Source
from gamlite.errors import FormulaError
from gamlite.formula.algebra import Formula, Product, term_label
from gamlite.formula.freeze import Freezer
from gamlite.formula.grouped import GROUPED, Grouped, is_grouped
from gamlite.formula.scope import Scope
from gamlite.formula.syntax import Call, Node, label_of, names_in
from gamlite.runtime import ordered_map
from gamlite.settings import check_memory
from gamlite.terms.absorbed import absorbable, absorbed_term
from gamlite.terms.base import SQUARE_MATRICES, Basis, Term, check_width, product_transform
from gamlite.terms.fourier import fourier
from gamlite.terms.grouped import grouped_term, grouping
from gamlite.terms.local import lo
from gamlite.terms.plain import Factor, cbind, coded, plain
from gamlite.terms.polynomials import Piecewise, Polynomial, about_near_origin, piecewise, poly
from gamlite.terms.radial import rbf
from gamlite.terms.restricted import rcs
from gamlite.terms.smooths import SmoothBuilder
from gamlite.terms.spec import INTERCEPT, Spec
from gamlite.terms.splines import Spline, bs, ns
from gamlite.terms.summed import summing
from gamlite.terms.wavelets import wavelet

# Each is given a Variable for an argument that varies by row, and else a constant.
BASES: dict[str, Callable[..., Basis]] = {
    "C": coded,
    "bs": bs,
    "cbind": cbind,
    "ns": ns,
    "piecewise": piecewise,
    "poly": poly,
    "rcs": rcs,
    "fourier": fourier,
    "rbf": rbf,
    "wavelet": wavelet,
}
# Each is given its builder first.
SMOOTHS: dict[str, Callable[..., Term]] = {
    "s": SmoothBuilder.s,
    "te": SmoothBuilder.te,
    "ti": SmoothBuilder.ti,
    "t2": SmoothBuilder.t2,
    "lo": lo,
}


def is_smooth(node: Node) -> bool:
    return isinstance(node, Call) and node.name in SMOOTHS


@dataclass(frozen=True)
class Learner:
    """`select` penalises each estimated smooth's null space too. `knots` is a growing basis's first size."""

    source: Source
    scope: Scope
    select: bool = False
    knots: int | None = None
    formula_terms: tuple[Product, ...] = ()
    # Whether a factor of very many levels may be eliminated.
    absorbs: bool = False
    has_intercept: bool = True

    @property
    def freezer(self) -> Freezer:
        return Freezer(self.source, self.scope, (*BASES, *SMOOTHS, GROUPED))

    def spec(self, formula: Formula) -> Spec:
        for product in formula.terms:
            if len(product) > 1 and any(map(is_smooth, product)):
                raise FormulaError(
                    f"{term_label(product)}: a smooth cannot be in an interaction. "
                    "Use s(x, by=g) for a curve per level, or te(x, z) for a surface."
                )
            if len(product) > 1 and any(map(is_grouped, product)):
                raise FormulaError(
                    f"{term_label(product)}: a random effect cannot be in an interaction. Write (x | g)."
                )
        nodes = list(dict.fromkeys(node for product in formula.terms for node in product))
        freezer = self.freezer

        def learn(node: Node) -> Basis | Term:
            if isinstance(node, Call) and node.name in SMOOTHS:
                return self.smooth(node)
            if isinstance(node, Call) and is_grouped(node):
                return self._grouped(node, formula)
            if isinstance(node, Call) and node.name in BASES and not freezer.yields(node.name):
                return freezer.apply(node, BASES[node.name])
            return plain(freezer.variable(node))

        # Sorting a long column for its knots is worth a thread.
        is_long = isinstance(self.source, Snapshot) and self.source.summary.n > CHUNK_ROWS
        calls: list[Node] = [node for node in nodes if isinstance(node, Call) and is_long]
        rest = [node for node in nodes if not (isinstance(node, Call) and is_long)]
        learned: dict[Node, Basis | Term] = {}
        cells = 0
        for node, part in zip([*calls, *rest], chain(ordered_map(learn, calls), map(learn, rest)), strict=True):
            learned[node] = part
            # Each of these holds a square matrix, so many that are allowed alone could fill the memory together.
            if isinstance(part, Spline | Term) and part.transform is not None:
                cells += part.transform.size
                check_memory(SQUARE_MATRICES * cells, f"The terms as far as {node.text}")
        for node, part in learned.items():
            if isinstance(part, Polynomial | Piecewise) and _has_margins(node, formula, learned):
                learned[node] = about_near_origin(part, self.source)
        absorbed = absorbable(formula, learned, self.source.summary.n) if self.absorbs else None
        terms = _distinctly_named(_terms(formula, learned, absorbed), formula.intercept)
        return Spec(terms, formula.intercept, tuple(freezer.freeze(node) for node in formula.offsets))

    def smooth(self, call: Call) -> Term:
        builder = SmoothBuilder(
            call, self.source, self.select, self.knots, self._has_common_curve(call), self.has_intercept
        )
        return self.freezer.apply(call, MethodType(summing(SMOOTHS[call.name]), builder))

    def _grouped(self, call: Call, formula: Formula) -> Term:
        parts = Grouped.of(call)
        if any(is_smooth(node) for term in parts.effects for node in term):
            raise FormulaError(f"{call.text}: for a smooth curve in each group, write s(x, group, bs='fs').")
        effects = self.spec(replace(formula, terms=parts.effects, intercept=parts.intercept, offsets=()))
        groups = grouping([self.freezer.variable(node) for node in parts.group])
        return grouped_term(call.text, call, effects, groups, self.source)

    def _has_common_curve(self, call: Call) -> bool:
        def variables(smooth: Call) -> set[str]:
            return set(names_in(*smooth.args))

        calls = (node for node, *_ in self.formula_terms if isinstance(node, Call) and is_smooth(node))
        return "by" in dict(call.keywords) and any(
            "by" not in dict(other.keywords) and variables(other) == variables(call) for other in calls
        )


def _has_margins(node: Node, formula: Formula, learned: dict[Node, Basis | Term]) -> bool:
    """Whether adding constants to the node's columns would leave the model as it is."""
    products = {frozenset(product) for product in formula.terms}
    if formula.intercept or any(all(isinstance(learned[part], Factor) for part in product) for product in products):
        products.add(frozenset())
    return all(product - {node} in products for product in products if node in product)


def _terms(formula: Formula, learned: dict[Node, Basis | Term], absorbed: Node | None) -> list[Term]:
    """R's rule: a factor gets contrasts if its term without it is empty, or lies within an earlier term."""
    terms = []
    earlier: set[frozenset[Node]] = set()
    needs_constant = not formula.intercept
    for product in formula.terms:
        parts = [learned[node] for node in product]
        if isinstance(parts[0], Term):
            terms.append(parts[0])
            continue
        members, full = frozenset(product), []
        for node, part in zip(product, parts, strict=True):
            if isinstance(part, Factor):
                rest = members - {node}
                has_margin = not rest or rest in earlier or any(rest <= term for term in earlier)
                full.append(needs_constant or not has_margin)
                needs_constant = False
            else:
                full.append(False)
        if product == (absorbed,) and isinstance(parts[0], Factor):
            terms.append(absorbed_term(product[0], parts[0], full[0]))
        else:
            terms.append(_parametric(product, tuple(part for part in parts if isinstance(part, Basis)), full))
        earlier.add(members)
    return terms


def _parametric(product: Product, bases: tuple[Basis, ...], full: list[bool]) -> Term:
    label = term_label(product)
    if len(bases) > 1:
        check_width(label, prod(basis.size for basis in bases))
    transforms = []
    names = [""]
    for node, basis, is_full in zip(product, bases, full, strict=True):
        transform, suffixes = basis.coding(is_full)
        transforms.append(transform)
        stem = label_of(node)
        names = [f"{name}:{stem}{suffix}" if name else stem + suffix for suffix in suffixes for name in names]
    return Term(label, product, bases, product_transform(bases, transforms), tuple(names))


def _distinctly_named(terms: list[Term], intercept: bool) -> tuple[Term, ...]:
    """A column called Intercept or a:b keeps its backticks, where another term has that label."""
    counts = Counter(term.label for term in terms)
    if intercept:
        counts[INTERCEPT] += 1

    def quoted(term: Term) -> Term:
        names = tuple(f"`{term.label}`{name.removeprefix(term.label)}" for name in term.names)
        return replace(term, label=f"`{term.label}`", names=names)

    return tuple(quoted(t) if counts[t.label] > 1 and len(t.factors) == 1 else t for t in terms)
