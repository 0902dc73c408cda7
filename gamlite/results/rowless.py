"""A model without its rows: whatever takes a pass over them is worked out beforehand."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.outline import Outline
from gamlite.data.table import Column, Labels, Table
from gamlite.formula.syntax import Name
from gamlite.formula.variable import Variable
from gamlite.results.averages import means_to_keep
from gamlite.results.diagnostics import basis_remarks
from gamlite.results.loess import LoessPredictor
from gamlite.results.model import Model
from gamlite.results.predictor import TermPredictor
from gamlite.results.selection import is_discrete
from gamlite.runtime import total

# The cached properties of a Model that take a pass.
STATISTICS = ("dispersion", "null_deviance", "log_likelihood", "rsquared_adj", "loocv")


@dataclass(frozen=True)
class Fingerprint:
    """A checksum of each whole column, which tells whether two fits had the same rows in the same order."""

    response: int
    weights: int
    columns: dict[str, int]


@dataclass(frozen=True, eq=False, kw_only=True)
class RowlessModel(Model):
    """Its source is an Outline, and its `remarks` include those on the size of its bases."""

    statistics: dict[str, float]
    fingerprint: Fingerprint

    def __post_init__(self) -> None:
        vars(self).update({name: self.statistics[name] for name in STATISTICS if name in self.statistics})

    @cached_property
    def loocv(self) -> float:
        """Reached only by a fit that claims no leverages, which then says so."""
        self.predictor.covariance()
        return super().loocv


def without_rows(model: Model) -> RowlessModel:
    if isinstance(model, RowlessModel):
        return model
    kept = {field.name: getattr(model, field.name) for field in fields(model)}
    kept |= {"source": _outline(model), "remarks": (*model.remarks, *basis_remarks(model))}
    if isinstance(model.predictor, LoessPredictor):
        kept["predictor"] = model.predictor.without_rows()
    statistics = {name: getattr(model, name) for name in STATISTICS if name != "loocv" or model.predictor.has_variances}
    return RowlessModel(**kept, statistics=statistics, fingerprint=fingerprint_of(model))


def _outline(model: Model) -> Outline:
    source, predictor = model.source, model.predictor
    variables = {name: Variable(Name(name, name), source) for name in predictor.variables}
    terms = predictor.spec.terms if isinstance(predictor, TermPredictor) else ()
    factored = {name for term in terms for name in term.variables if is_discrete(model, [term], name)}
    ranges = {name: x.range() for name, x in variables.items() if not x.is_factor()}
    levels = {name: x.levels().counts for name, x in variables.items() if x.is_factor() or name in factored}
    return Outline(source.census, ranges, levels, means_to_keep(model))


def fingerprint_of(model: Model) -> Fingerprint:
    if isinstance(model, RowlessModel):
        return model.fingerprint
    names, observe = model.predictor.variables, model.response.observe

    def checksums(table: Table) -> Array:
        observed = observe(table)
        columns = [observed.y, observed.full_weights(), *(table.columns[name] for name in names)]
        # Each row has its own odd multiplier, so that its place counts and the size of the chunks does not.
        places = pd.util.hash_array(np.arange(table.start, table.start + table.n)) | np.uint64(1)
        return np.array([_hashes(column) @ places for column in columns])

    response, weights, *columns = total(model.source.map(checksums)).tolist()
    return Fingerprint(response, weights, dict(zip(names, columns, strict=True)))


def _hashes(column: Column) -> Array:
    if isinstance(column, Labels):
        return pd.util.hash_array(np.array(list(map(ascii, column.levels)), object), categorize=False)[column.codes]
    return pd.util.hash_array(column + 0.0)
