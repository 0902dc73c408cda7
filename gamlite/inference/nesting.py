"""Whether two fits can be compared: the same data, and one model inside the other."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from gamlite.arrays import Array
from gamlite.data.source import Snapshot, snapshot_of
from gamlite.data.table import NUMBER, Categorical, Table, as_categorical
from gamlite.errors import DataError
from gamlite.families.continuous import Gaussian
from gamlite.formula.syntax import Name, names_in
from gamlite.inference.rowless_nesting import REMEDY, has_same_frame, plainly_contains, shared_columns
from gamlite.results.model import Model
from gamlite.results.parts import part_models
from gamlite.results.predictor import TermPredictor
from gamlite.terms.base import Smooth, Term
from gamlite.terms.design import Design
from gamlite.terms.elimination import must_eliminate, with_elimination
from gamlite.terms.grouped import effect_names
from gamlite.terms.plain import Factor, Numeric
from gamlite.terms.response import Response
from gamlite.terms.spec import INTERCEPT, Spec

# Beyond this many rows, a sample of them is compared; and beyond fewer, where they are not in memory.
_MOST_ROWS, _MOST_ROWS_READ = 2_000_000, 200_000
_TARGET = "`target`"


def check_comparable(first: Model, second: Model) -> int:
    """1 if the first fit lies within the second, -1 if the reverse, and 0 if either may. Else raise."""
    names = f"{first.recipe.formula.text!r} and {second.recipe.formula.text!r}"
    if first.family.comparable_form() != second.family.comparable_form():
        found = " and ".join(f"{m.family} with the {m.family.link} link" for m in (first, second))
        raise DataError(f"anova needs one family and link, but the fits {names} are {found}.")
    has_rows = first.source.has_rows and second.source.has_rows
    tables = _same_rows(first, second, names) if has_rows else None
    shared = set() if has_rows else shared_columns(first, second, names)

    if first.family.parts or second.family.parts:
        return _direction_by_parts(first, second, tables, shared, names)
    predictors = first.predictor, second.predictor
    # Nesting of non-linear formulas cannot be decided from their columns, but their deviances may disprove it.
    if not (isinstance(predictors[0], TermPredictor) and isinstance(predictors[1], TermPredictor)):
        small, large = sorted((first, second), key=lambda model: -model.df_resid)
        gain = (small.deviance - large.deviance) / (small.deviance or 1)
        is_impossible = gain < -1e-6 or (small.df_resid == large.df_resid and gain > 1e-6)
        if is_impossible and large.predictor.has_variances and float(large.df_resid).is_integer():
            raise DataError(f"The fits {names} are not nested, or one is at a local minimum. Compare their aic.")
        return 0
    sides = tables or (None, None)
    forward = _lies_within(predictors[0], sides[0], predictors[1], sides[1], shared)
    return _direction(forward, _lies_within(predictors[1], sides[1], predictors[0], sides[0], shared), has_rows, names)


def _direction(forward: bool, backward: bool, has_rows: bool, names: str) -> int:
    if forward and backward:
        return 0
    if forward or backward:
        return 1 if forward else -1
    if has_rows:
        raise DataError(f"The fits {names} are not nested, so anova's test does not apply. Compare their aic.")
    raise DataError(f"The fits {names} are not nested, as far as can be told without their rows. {REMEDY}")


def _lies_within(
    small: TermPredictor, table: Table | None, large: TermPredictor, other: Table | None, shared: set[str]
) -> bool:
    if table is not None and other is not None:
        return _is_within(small, table, large, other)
    return has_same_frame(small, large, shared) and all(
        plainly_contains(large, term) or _smooths_contain(large, small, term) for term in small.spec.terms
    )


def _direction_by_parts(
    first: Model, second: Model, tables: tuple[Table, Table] | None, shared: set[str], names: str
) -> int:
    """Part by part. A dispersion without a formula is a constant, and zeros without one have vanished."""

    def predictors(model: Model) -> dict[Hashable, TermPredictor]:
        main, *others = ((name, part.additive("anova()")) for name, part in part_models(model).items())
        return {"": main[1]} | dict(others)

    def is_within(small: Model, table: Table | None, large: Model, other: Table | None) -> bool:
        own, theirs = predictors(small), predictors(large)
        added = (theirs[name].spec for name in theirs.keys() - own.keys())
        is_wider = small.family.name == large.family.name or small.family.name == small.family.comparable_form()[0]  # type: ignore[index]
        return (
            is_wider
            and all(spec.has_constant for spec in added)
            and all(
                _lies_within(own[name], table, theirs[name], other, shared)
                if name in theirs
                else name == "dispersion" and not (own[name].spec.terms or own[name].spec.offsets)
                for name in own
            )
        )

    sides = tables or (None, None)
    forward, backward = is_within(first, sides[0], second, sides[1]), is_within(second, sides[1], first, sides[0])
    return _direction(forward, backward, tables is not None, names)


def _same_rows(first: Model, second: Model, names: str) -> tuple[Table, Table]:
    """Both fits' rows, which must have one response and the same weights."""
    tables = aligned_rows(first, second, names)
    (y, weights), (other_y, other_weights) = (
        (m.response.values(t), m.response.observe(t).weights) for m, t in zip((first, second), tables, strict=True)
    )
    # The sums see the rows that a sample leaves out.
    is_sampled, response, other = tables[0].n < first.source.summary.n, first.response, second.response
    has_same_weight = not is_sampled or np.isclose(response.total_weight, other.total_weight, 1e-11, 0)
    has_same_mean = not is_sampled or abs(response.mean - other.mean) <= 1e-11 * (abs(other.mean) + np.abs(y).max())
    if y.shape != other_y.shape or not np.allclose(y, other_y, 1e-12, 0) or (has_same_weight and not has_same_mean):
        what = "responses or strata" if first.family.has_follow_up else "responses"
        raise DataError(f"anova needs one response on the same rows, but the fits {names} have different {what}.")
    prior, other_prior = (1 if given is None else given for given in (weights, other_weights))
    if not (has_same_weight and np.allclose(prior, other_prior, 1e-12, 0)):
        raise DataError(f"anova needs the same weights, but the fits {names} have different ones.")
    return tables


def aligned_rows(first: Model, second: Model, names: str) -> tuple[Table, Table]:
    """Both fits' rows, in one order."""
    counts = first.source.summary.n, second.source.summary.n
    different = f"anova needs the same rows, but the fits {names} use different rows"
    if counts[0] != counts[1]:
        raise DataError(
            f"{different}: {counts[0]:,} and {counts[1]:,}. "
            "If values are missing, fit both to data.dropna(subset=the columns of the larger model)."
        )
    most = _MOST_ROWS if all(isinstance(m.source, Snapshot) for m in (first, second)) else _MOST_ROWS_READ
    tables = first.source.sample(most), second.source.sample(most)
    if counts[0] > most or (index := first.source.index()).equals(other := second.source.index()):
        return tables
    if index.is_unique and other.is_unique and (places := other.get_indexer(index)).min() >= 0:
        return tables[0], tables[1][places]
    # The labels may have been reset. Then the values must show that the rows are the same.
    if not np.array_equal(first.response.observe(tables[0]).y, second.response.observe(tables[1]).y):
        raise DataError(f"{different}.")
    return tables


def _same_columns(names: tuple[str, ...], table: Table, other: Table) -> bool:
    def values(column: Array | Categorical) -> Array:
        return as_categorical(column).objects() if isinstance(column, Categorical) else column

    return all(n in other.columns and np.array_equal(values(table.columns[n]), values(other.columns[n])) for n in names)


def _is_within(small: TermPredictor, table: Table, large: TermPredictor, other: Table) -> bool:
    """Smooths contain terms by rule. All other terms must lie in the span of the larger fit's columns."""
    left = [
        term
        for term in small.spec.terms
        if not (_same_columns(term.variables, table, other) and _smooths_contain(large, small, term))
    ]
    # A likelihood ratio cannot compare random levels with fixed ones.
    if any(term.smooths for term in left if not term.is_random or must_eliminate(term)):
        return False
    random = np.random.default_rng(0)
    target = np.full(table.n, float(small.spec.intercept))
    for term in left:
        weights = random.normal(size=len(term.names))
        target += _standardised(
            term.rows(table).times(weights if term.transform is None else term.transform @ weights), small
        )
    offsets = [offset for offset in (small.spec.offset(table), large.spec.offset(other)) if offset is not None]
    if offsets and not (len(offsets) == 2 and np.allclose(offsets[0], offsets[1], rtol=1e-12)):
        target += _standardised(offsets[0] - offsets[1] if len(offsets) == 2 else offsets[0], small)
    return _is_spanned(target, large.spec, other)


def _standardised(values: Array, predictor: TermPredictor) -> Array:
    if predictor.spec.intercept:
        values = values - values.mean()
    return values / (np.abs(values).max() or 1)


def _is_spanned(target: Array, spec: Spec, table: Table) -> bool:
    if spec.intercept and np.ptp(target) == 0:
        return True
    # Only what a smooth leaves unpenalised counts here.
    terms = tuple(
        replace(term, smooths=tuple(_stiff(smooth) for smooth in term.smooths))
        for term in spec.terms
        if not term.is_random
    )
    columns = table.columns | {_TARGET: target}
    source = snapshot_of(Table(columns, table.n), dict.fromkeys(columns, NUMBER))
    response = Response(_TARGET, (Name(_TARGET, _TARGET),), n=table.n, mean=target.mean())
    spanning = with_elimination(Spec(terms, spec.intercept), source)
    left = Design.prepare(spanning, response, Gaussian(), source).deviance()
    return bool(left <= 1e-13 * (target @ target))


def _stiff(smooth: Smooth) -> Smooth:
    return replace(smooth, lam=np.full(len(smooth.penalties), 1e100), df=None, constraints=None)


def _smooths_contain(large: TermPredictor, small: TermPredictor, term: Term) -> bool:
    """A smooth contains its straight line, and any less flexible curve in its variables."""
    names = set(term.variables)
    if term.is_random:
        return any(other.is_random and _varies_within(term, other) for other in large.spec.terms)
    candidates = [other for other in large.spec.terms if other.smooths and _covers(other, term)]
    if not candidates:
        return False
    if _is_estimated(term) and any(map(_is_estimated, candidates)):
        return True
    # Terms of the same variables make one curve between them.
    own = [t for t in small.spec.terms if set(t.variables) == names]
    theirs = [t for t in large.spec.terms if t in candidates or set(t.variables) == names]
    is_line = len(own) == 1 and len(term.names) == 1 and all(isinstance(node, Name) for node in term.inputs)
    return is_line or sum(small.edf[t.label] for t in own) <= sum(large.edf[t.label] for t in theirs) + 1e-6


def _varies_within(term: Term, other: Term) -> bool:
    """Whether the other random term has the same groups, and all of this one's effects."""
    (groups, effects), (other_groups, other_effects) = _random_parts(term), _random_parts(other)
    return groups == other_groups and effects <= other_effects


def _random_parts(term: Term) -> tuple[set[str], set[str]]:
    groups = set(names_in(*(node for basis in term.bases if basis.is_grouping for node in basis.inputs)))
    names = set(effect_names(term))
    # A factor smooth holds each level's intercept and slope.
    return groups, names | {INTERCEPT, *term.variables} - groups if term.is_factor_smooth else names


def _covers(smooth: Term, term: Term) -> bool:
    """Whether the term varies only with the smooth's curved variables, within the smooth's own `by`."""
    if smooth.is_random:
        return False
    by = smooth.bases[-1]
    curved = {name for basis in smooth.bases if not isinstance(basis, Factor) for name in names_in(*basis.inputs)}
    multiplier = set(names_in(*by.inputs)) if isinstance(by, Numeric) else set()
    names = set(term.variables)
    is_pure_interaction = getattr(smooth.factors[0], "name", "") == "ti" and names != set(smooth.variables)
    return multiplier <= names <= set(smooth.variables) and bool(names & curved) and not is_pure_interaction


def _is_estimated(term: Term) -> bool:
    return any(smooth.is_estimated for smooth in term.smooths)
