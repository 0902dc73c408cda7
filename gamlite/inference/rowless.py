"""A model without its rows: whatever takes a pass over them is worked out beforehand."""

from dataclasses import fields

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.lists import Lists
from gamlite.data.outline import Outline
from gamlite.data.table import Categorical, Column, Table
from gamlite.formula.variable import Variable
from gamlite.inference.averages import means_to_keep
from gamlite.inference.dispersion import errors_to_keep
from gamlite.inference.reference_grid import values_to_keep
from gamlite.inference.selection import is_discrete
from gamlite.inference.summary import remarks_on_rows
from gamlite.inference.survival_residuals import CONCORDANCE, concordance
from gamlite.results.baseline import BASELINE, baseline_steps
from gamlite.results.model import Model
from gamlite.results.parts import part_models
from gamlite.results.predictor import TermPredictor
from gamlite.results.rowless import STATISTICS, Fingerprint, RowlessModel
from gamlite.runtime import total


def without_rows(model: Model) -> RowlessModel:
    if isinstance(model, RowlessModel):
        return model
    kept = {field.name: getattr(model, field.name) for field in fields(model)}
    kept |= {"source": _outline(model), "remarks": (*model.remarks, *remarks_on_rows(model))}
    kept["predictor"] = model.predictor.without_rows()
    statistics = {name: getattr(model, name) for name in STATISTICS if name != "loocv" or model.has_leverages}
    return RowlessModel(**kept, statistics=statistics, fingerprint=fingerprint_of(model))


def _outline(model: Model) -> Outline:
    source, predictor = model.source, model.predictor
    variables = {name: Variable.named(name, source) for name in predictor.variables}
    terms = predictor.spec.terms if isinstance(predictor, TermPredictor) else ()
    factored = {name for term in terms for name in term.variables if is_discrete(model, [term], name)}
    ranges = {name: x.range() for name, x in variables.items() if not x.is_factor()}
    levels = {name: x.levels().counts for name, x in variables.items() if x.is_factor() or name in factored}
    means = {key: value for part in part_models(model).values() for key, value in means_to_keep(part).items()}
    if (follow_up := model.response.follow_up) is not None:
        means |= {BASELINE: baseline_steps(model), CONCORDANCE: np.array([concordance(model)])}
        levels |= {name: Variable.named(name, source).levels().counts for name in follow_up.plain_variables}
    return Outline(source.summary, ranges, levels, means | values_to_keep(model) | errors_to_keep(model))


def fingerprint_of(model: Model) -> Fingerprint:
    if isinstance(model, RowlessModel):
        return model.fingerprint
    names, response = model.predictor.variables, model.response

    def checksums(table: Table) -> Array:
        columns = [response.observe(table).full_weights(), *(table.columns[name] for name in names)]
        # Each row has its own odd multiplier, so that its place counts and the size of the chunks does not.
        places = pd.util.hash_array(np.arange(table.start, table.start + table.n)) | np.uint64(1)
        # Likewise each of the response's own columns.
        own = sum(_hashes(values) * np.uint64(2 * k + 1) for k, values in enumerate(response.values(table)))
        return np.array([hashes @ places for hashes in (own, *map(_hashes, columns))])

    own, weights, *columns = total(model.source.map(checksums)).tolist()
    return Fingerprint(own, weights, dict(zip(names, columns, strict=True)))


def _hashes(column: Column | Lists) -> Array:
    if isinstance(column, Lists):
        return column.hashes()
    if isinstance(column, Categorical):
        return pd.util.hash_array(np.array(list(map(ascii, column.levels)), object), categorize=False)[column.codes]
    return pd.util.hash_array(column + 0.0)
