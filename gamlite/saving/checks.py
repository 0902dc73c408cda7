"""What a record from a file must satisfy. The kernels check no bounds, so sizes that disagree must stop here."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cache
from numbers import Integral, Real
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np
from scipy import sparse

from gamlite.data.source import Snapshot
from gamlite.data.table import Labels, Table
from gamlite.design.blocks import Storage
from gamlite.design.bordered import Bordered
from gamlite.design.bsplines import BSplines
from gamlite.engine.covariance import SchurCovariance
from gamlite.engine.solution import Solution
from gamlite.local.cloud import MOST_PREDICTORS, Cloud, Polynomials, Window
from gamlite.local.grid import Grid
from gamlite.local.surface import Surface
from gamlite.local.tracing import ORDER, Tracing
from gamlite.paths.predictor import ShrunkenPredictor
from gamlite.profiles import SHAPES
from gamlite.results.loess import LoessPredictor
from gamlite.results.model import Model
from gamlite.results.robust import RobustPredictor
from gamlite.results.rowless import RowlessModel
from gamlite.signals.nonlinear import FormulaPredictor
from gamlite.signals.peak_predictor import PeakPredictor
from gamlite.signals.wavelets import WaveletPredictor
from gamlite.terms.base import Smooth, Term
from gamlite.terms.fourier import Fourier
from gamlite.terms.local import Local
from gamlite.terms.peaks import Peaks
from gamlite.terms.polynomials import Piecewise, Polynomial
from gamlite.terms.radial import Radial
from gamlite.terms.spec import Spec
from gamlite.terms.splines import MAX_DEGREE, Spline
from gamlite.terms.thinplate import ThinPlate
from gamlite.terms.wavelets import Wavelets

_NUMBERS = {float: Real, int: Integral, bool: (bool, np.bool_)}


def check_record(record: Any) -> None:
    """Raises ValueError. The records that it holds have been checked already."""
    kind: type = type(record)
    for name, conforms in _field_tests(kind).items():
        _require(conforms(getattr(record, name)), f"{name} has the wrong type")
    if check := _CHECKS.get(kind):
        check(record)


@cache
def _field_tests(record: type) -> dict[str, Callable[[Any], bool]]:
    hints = get_type_hints(record)
    return {field.name: _test_of(hints[field.name]) for field in fields(record)}


def _test_of(hint: Any) -> Callable[[Any], bool]:
    """Whether a value is of the annotated type."""
    origin, args = get_origin(hint), get_args(hint)
    if hint is Any:
        return lambda value: True
    if origin is Literal:
        return lambda value: isinstance(value, str) and value in args
    if origin not in (Union, UnionType, tuple, dict, Mapping):
        accepted: Any = _NUMBERS.get(hint, origin or hint)
        return lambda value: isinstance(value, accepted)
    tests = [_test_of(arg) for arg in args if arg is not Ellipsis]
    if origin in (dict, Mapping):
        return lambda value: (
            isinstance(value, dict) and all(map(tests[0], value)) and all(map(tests[1], value.values()))
        )
    if origin is not tuple:
        return lambda value: any(test(value) for test in tests)
    if Ellipsis in args:
        return lambda value: isinstance(value, tuple) and all(map(tests[0], value))
    return lambda value: (
        isinstance(value, tuple) and len(value) == len(tests) and all(test(value[i]) for i, test in enumerate(tests))
    )


def _require(holds: Any, complaint: str = "the sizes disagree") -> None:
    if not holds:
        raise ValueError(complaint)


def _shape(array: Any, *sizes: int | None, kinds: str = "f") -> Any:
    """Its shape, which must have these sizes; None stands for any. Fractions must be float64."""
    _require(isinstance(array, np.ndarray | sparse.sparray), "an array is missing")
    kind = array.dtype.kind
    _require(kind in kinds and (kind != "f" or array.dtype == np.float64), f"an array holds {array.dtype}")
    agrees = array.ndim == len(sizes) and all(size in (None, own) for size, own in zip(sizes, array.shape, strict=True))
    _require(agrees, f"an array has the shape {array.shape}, where {sizes} is needed")
    return array.shape


def _optional(array: Any, *sizes: int | None) -> None:
    if array is not None:
        _shape(array, *sizes)


def _ordered(values: Any, least: int) -> None:
    _require(_shape(values, None)[0] >= least)
    _require(np.isfinite(values).all() and (values[1:] >= values[:-1]).all(), "places are out of order")


def _labels(labels: Labels) -> None:
    _shape(labels.codes, None, kinds="i")
    _require(((labels.codes >= 0) & (labels.codes < len(labels.levels))).all(), "a code has no level")


def _table(table: Table) -> None:
    for column in table.columns.values():
        _shape(column.codes if isinstance(column, Labels) else column, table.n, kinds="fbi")
    _optional(table.weights, table.n)


def _snapshot(snapshot: Snapshot) -> None:
    _require(snapshot.table.n == len(snapshot.labels) == snapshot.census.n > 0)
    _require(snapshot.table.columns.keys() == snapshot.census.types.keys(), "the columns disagree")


def _bsplines(bsplines: BSplines) -> None:
    _require(0 <= bsplines.degree <= MAX_DEGREE)
    _ordered(bsplines.knots, 2 * bsplines.degree + 2)
    _require(bsplines.ends[0] < bsplines.ends[1], "the knots span nothing")


def _thin_plate(basis: ThinPlate) -> None:
    (dimension,) = _shape(basis.origin, len(basis.inputs))
    _shape(basis.weights, _shape(basis.centres, dimension, None)[1], None)
    _shape(basis.powers, None, dimension, kinds="i")


def _polynomial(basis: Polynomial) -> None:
    _shape(basis.degrees, None, len(basis.inputs), kinds="i")
    _require(len(basis.recurrences) in (0, len(basis.inputs)) and basis.degrees.min() >= 0)


def _profiles(record: Radial | Peaks) -> None:
    _require(record.shape in SHAPES, "the shape is unknown")
    _shape(record.values, 2 + len(SHAPES[record.shape].parameters), None)


def _window(window: Window) -> None:
    (dimension,) = _shape(window.origin, len(window.inputs))
    _shape(window.scale, dimension)
    _require(1 <= dimension <= MOST_PREDICTORS and 0 <= window.degree <= 2)
    is_finite = np.isfinite([*window.origin, *window.scale, window.span]).all()
    _require(is_finite and min(window.span, *window.scale) > 0, "a scale or the span is impossible")


def _cloud(cloud: Cloud) -> None:
    _shape(cloud.counts, _shape(cloud.points, len(cloud.window.inputs), None)[1], kinds="i")
    _ordered(cloud.points[0], 1)
    _require(np.isfinite(cloud.points).all() and cloud.counts.min() > 0, "a point is impossible")


def _grid(grid: Grid) -> None:
    for axis in grid.axes:
        _ordered(axis, 4)


def _surface(surface: Surface) -> None:
    cloud, grid = surface.cloud, surface.grid
    _shape(surface.sums, 3, cloud.size)
    _shape(surface.values, 4, (grid or cloud).size)
    _require(grid is None or len(grid.axes) == len(cloud.points))


def _tracing(tracing: Tracing) -> None:
    _ordered(tracing.edges, 2)
    _shape(tracing.at_edges, 2, len(tracing.edges))
    _shape(tracing.coefficients, ORDER, 2, len(tracing.edges) - 1)
    _require(len(tracing.window.inputs) == 1)


def _local_polynomials(polynomials: Polynomials) -> None:
    count, dimension = _shape(polynomials.targets, None, len(polynomials.window.inputs))
    _shape(polynomials.radii, count)
    _shape(polynomials.centres, count, dimension)
    _shape(polynomials.coefficients, count, len(polynomials.window.recipe))


def _smooth(smooth: Smooth) -> None:
    count, width = _shape(smooth.penalties, None, None)
    _optional(smooth.rotation, width, width)
    _optional(smooth.constraints, None, width)
    _optional(smooth.lam, count)
    # A lo() term has no lam to report.
    _require(_shape(smooth.units, None)[0] == count or (smooth.lam is not None and not len(smooth.units)))


def _term(term: Term) -> None:
    _require(term.bases and all(basis.inputs and basis.size > 0 for basis in term.bases))
    _optional(term.transform, term.size, len(term.names))
    _require(term.transform is not None or term.size == len(term.names))
    _require(all(0 <= smooth.start <= len(term.names) - smooth.width for smooth in term.smooths))
    _require(not term.smooths or sum(smooth.width for smooth in term.smooths) == len(term.names))


def _spec(spec: Spec) -> None:
    _require(len(set(spec.terms)) == len(spec.terms), "a term is repeated")
    if tail := spec.tail_term:
        _require(tail.storage == Storage.SINGLES and tail.nonzeros == 1 and tail.size == len(tail.names))


def _bordered(matrix: Bordered, head: int, tail: int) -> None:
    _shape(matrix.head, head, head)
    _shape(matrix.border, tail, head)
    _shape(matrix.tail, tail)


def _solution(solution: Solution) -> None:
    layout, coordinates, covariance = solution.spec.layout, solution.coordinates, solution.covariance
    (size,), tail = _shape(coordinates.kept, None, kinds="i"), layout.tail
    head, raw = size - tail, layout.raw_size - tail
    _require((np.diff(coordinates.kept, prepend=-1, append=layout.size) > 0).all())
    _shape(coordinates.to_raw, _shape(coordinates.extra, None, raw)[0] + raw, head)
    _shape(coordinates.to_user, layout.size - tail, head)
    _shape(coordinates.aliases, None, raw)

    _shape(solution.coefficients, size)
    _shape(solution.score, size)
    _shape(solution.raw_gram, raw, raw)
    _shape(solution.raw_means, layout.raw_size)
    _optional(solution.influence, size, size)
    _bordered(solution.gram, head, tail)
    _shape(covariance.head, head, head)
    if isinstance(covariance, SchurCovariance):
        _shape(covariance.pull, tail, head)
        _shape(covariance.own, tail)
    else:
        _require(not tail)

    penalties, (count,) = solution.penalties, _shape(solution.lam, None)
    _shape(penalties.matrix, count, size)
    _shape(penalties.given, count)
    _shape(penalties.is_estimated, count, kinds="b")
    _optional(solution.rho_hessian, *[penalties.is_estimated.sum()] * 2)
    counts = [len(smooth.penalties) for _, smooth, _ in solution.spec.smooths()]
    _require([rows.stop - rows.start for rows in penalties.rows] == counts and sum(counts) == count)
    if divergence := solution.divergence:
        _shape(divergence.step, size)
        _shape(divergence.root, size, None)
    if (local := solution.local) and local.polynomials:
        _shape(local.direct, size, size)
        _shape(local.local, size, sum(len(found.targets) for found in local.polynomials))


def _robust(predictor: RobustPredictor) -> None:
    _bordered(predictor.filling, len(predictor.solution.gram.head), len(predictor.solution.gram.tail))


def _shrunken(predictor: ShrunkenPredictor) -> None:
    layout = predictor.spec.layout
    _shape(predictor.estimates, layout.size)
    _shape(predictor.shares, layout.size)
    _shape(predictor.column_means, layout.raw_size)


def _peak_predictor(predictor: PeakPredictor) -> None:
    pattern = predictor.pattern
    _shape(predictor.areas, pattern.count)
    _shape(predictor.means, pattern.count)
    _shape(predictor.root, predictor.background.solution.coordinates.size + pattern.count + len(pattern.slots), None)
    _require(len(predictor.labels) == len(pattern.groups) > 0)


def _wavelet_predictor(predictor: WaveletPredictor) -> None:
    _ordered(predictor.places, 2)
    _shape(predictor.values, len(predictor.places))
    for by_level in (predictor.thresholds, predictor.counts, predictor.kept):
        _shape(by_level, len(predictor.counts), kinds="fi")


def _model(model: Model) -> None:
    predictor, census = model.predictor, model.source.census
    _require(model.source.has_rows != isinstance(model, RowlessModel), "the rows are missing")
    _require(census.types.keys() >= set(predictor.variables), "a column is missing")
    _require(0 < model.n <= census.n)
    if isinstance(predictor, LoessPredictor):
        surfaces = [surface for surface in (predictor.surface, predictor.linear) if isinstance(surface, Surface)]
        _require(all(surface.cloud.counts.sum() == census.n for surface in surfaces))


_CHECKS: dict[type, Callable[[Any], Any]] = {
    Labels: _labels,
    Table: _table,
    Snapshot: _snapshot,
    BSplines: _bsplines,
    Spline: lambda basis: _shape(basis.transform, basis.size, None),
    ThinPlate: _thin_plate,
    Polynomial: _polynomial,
    Piecewise: lambda basis: _require(_shape(basis.knots, None) and -1 <= basis.continuity < basis.degree),
    Fourier: lambda basis: _require(basis.period > 0, "the period is impossible"),
    Wavelets: lambda basis: _shape(basis.tables, None, None),
    Radial: _profiles,
    Peaks: _profiles,
    Local: lambda basis: _require(len(basis.inputs) == len(basis.window.inputs) == len(basis.grid.axes)),
    Window: _window,
    Cloud: _cloud,
    Grid: _grid,
    Surface: _surface,
    Tracing: _tracing,
    Polynomials: _local_polynomials,
    Smooth: _smooth,
    Term: _term,
    Spec: _spec,
    Solution: _solution,
    RobustPredictor: _robust,
    ShrunkenPredictor: _shrunken,
    FormulaPredictor: lambda predictor: _shape(predictor.root, len(predictor.estimates), None),
    PeakPredictor: _peak_predictor,
    WaveletPredictor: _wavelet_predictor,
    Model: _model,
    RowlessModel: _model,
}
