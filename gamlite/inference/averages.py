"""A term's raw columns when some variables are set, averaged over the fitted rows.

Every curve, mean and difference that a fit shows is a combination of these rows, so each agrees with `predict`.
Rows whose linear predictor is infinite, by separation, are left out of every average.
"""

from collections.abc import Collection, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import snapshot_of
from gamlite.data.table import Table
from gamlite.formula.syntax import Name, names_in
from gamlite.formula.variable import Variable
from gamlite.linalg.blocks import product_order
from gamlite.linalg.rows import DesignRows
from gamlite.results.model import Model
from gamlite.results.predictor import TermPredictor
from gamlite.runtime import total
from gamlite.terms.base import Basis, Term, product_block
from gamlite.terms.plain import Factor

# A basis that is slow to evaluate, and must be so at every row for each point, is averaged over this many rows.
_MOST_SLOW_ROWS = 5000
# A term of more bases has too many parts to keep the means of each.
_MOST_KEPT_BASES = 5


def averaged_columns(model: Model, term: Term, points: Table, names: Collection[str]) -> Array:
    """A row for each point, which gives the variables in `names`. The term's others keep their fitted values."""
    if is_entangled(term, names):
        return _row_by_row(model, term, points, names)
    given = tuple(basis for basis in term.bases if set(names_in(*basis.inputs)) <= set(names))
    values = product_block(given, points).dense()
    if len(given) == len(term.bases):
        return values
    # A term is a product of bases, so the others enter by the means of their own product.
    others = tuple(basis for basis in term.bases if basis not in given)
    axis = {basis: place + 1 for place, basis in enumerate(term.bases)}
    values, means = values.reshape(-1, *_shape(given)), product_means(model, term, others).reshape(_shape(others))
    first, second, both = ([axis[basis] for basis in slowest_first(part)] for part in (given, others, term.bases))
    return np.einsum(values, [0, *first], means, second, [0, *both]).reshape(points.n, term.size)


def is_entangled(term: Term, names: Collection[str]) -> bool:
    """Whether one basis mixes variables that are set with others, as I(x * z) or s(x, z) does."""
    return any(0 < len(set(own).intersection(names)) < len(own) for own in (names_in(*b.inputs) for b in term.bases))


def product_means(model: Model, term: Term, bases: tuple[Basis, ...]) -> Array:
    """The mean of each raw column of the product of some of a term's bases."""
    if (means := _from_margins(model.additive("An average"), bases)) is not None:
        return means
    return model.source.recall("means", _key(term, bases), partial(_from_rows, model, bases))


def means_to_keep(model: Model) -> dict[str, Array]:
    """Those that would take a pass over the rows."""
    predictor, kept = model.predictor, {}
    if isinstance(predictor, TermPredictor):
        for term in predictor.spec.terms:
            sizes = range(1, len(term.bases)) if not term.is_random and len(term.bases) <= _MOST_KEPT_BASES else ()
            for bases in (part for size in sizes for part in combinations(term.bases, size)):
                if _from_margins(predictor, bases) is None:
                    kept[_key(term, bases)] = product_means(model, term, bases)
    return kept


def _key(term: Term, bases: tuple[Basis, ...]) -> str:
    key = f"{term.label} {[term.bases.index(basis) for basis in bases]}"
    return f"{key} of part {term.part}" if term.part else key


def slowest_first(bases: Sequence[Basis]) -> list[Basis]:
    return [bases[place] for place in reversed(product_order([basis.storage for basis in bases]))]


def _shape(bases: Sequence[Basis]) -> list[int]:
    return [basis.size for basis in slowest_first(bases)]


def _from_margins(predictor: TermPredictor, bases: tuple[Basis, ...]) -> Array | None:
    """From the means of a term that has these bases, and beside them only such as sum to one in every row."""
    for term in predictor.spec.terms_with[bases[0]]:
        if set(bases) <= set(term.bases) and all(basis in bases or basis.sums_to_one for basis in term.bases):
            order = slowest_first(term.bases)
            means = predictor.raw_means[predictor.spec.layout.raw[term]].reshape(_shape(term.bases))
            return np.einsum(means, range(len(order)), [order.index(basis) for basis in slowest_first(bases)]).ravel()
    return None


def _from_rows(model: Model, bases: tuple[Basis, ...]) -> Array:
    predictor, first = model.additive("An average"), bases[0]
    if not model.source.has_rows and bases == (first,) and isinstance(first, Factor):
        # The rows of each level outlast the rows themselves.
        counts = Variable(first.inputs[0], model.source).levels().counts if isinstance(first.inputs[0], Name) else None
        if counts is not None:
            return np.array([counts.get(level, 0) for level in first.levels]) / model.source.summary.n

    def sums(table: Table) -> tuple[Array, float]:
        shares = predictor.finite_rows(table)
        return DesignRows.join([product_block(bases, table)], table.n).transpose_times(shares), shares.sum()

    column_sums, count = total(model.source.map(sums))
    return column_sums / count


def _row_by_row(model: Model, term: Term, points: Table, names: Collection[str]) -> Array:
    predictor, source = model.additive("An average"), model.source
    if not all(basis.is_quick for basis in term.bases):
        source = snapshot_of(source.sample(_MOST_SLOW_ROWS), source.summary.types)

    def sums(table: Table) -> tuple[Array, float]:
        shares, out = predictor.finite_rows(table), np.empty((points.n, term.size))
        for point in range(points.n):
            repeated = {name: points.columns[name][np.full(table.n, point)] for name in names}
            out[point] = term.rows(Table(table.columns | repeated, table.n)).transpose_times(shares)
        return out, shares.sum()

    column_sums, count = total(source.map(sums))
    return column_sums / count
