"""The reader of version 1 of the format, which turns its records into those of version 2.

It is frozen: it relies only on what version 1 wrote, and on the keys of version 2.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.saving.codec import Decoder
from gamlite.state import State, require

Old = SimpleNamespace

# Version 1 put the raw columns of terms with these bases last, and eliminated a random effect of so many levels.
_COMPACT = ("basis.factor", "basis.spline", "basis.local")
_LEAST_ELIMINATED = 40
# These have the same keys in both versions. Some have a new name.
_RENAMED = {
    "data.labels": "column.categorical",
    "formula.constant": "constant",
    "formula.contrast": "contrast",
    "formula.name": "name",
    "formula.probe": "probe.function",
    "local.tracing": "local.curve",
}
_UNCHANGED = (
    *("formula", "local.window", "local.polynomials", "predictor.formula", "predictor.loess", "predictor.solved"),
    *("predictor.wavelet", "basis.fourier", "basis.numeric", "basis.piecewise", "basis.radial", "basis.thin_plate"),
    *("basis.wavelets", "family.binomial", "family.gamma", "family.gaussian", "family.inverse_gaussian"),
    *("family.poisson", "family.quasibinomial", "family.quasipoisson", "family.tweedie", "family.weighted_binomial"),
)
# These are now parts of other records.
_PARTS = (
    *("model", "model.rowless", "model.fingerprint", "model.recipe", "model.response", "data.census", "data.table"),
    *("data.type", "solution.coordinates", "solution.local_leverage", "solution.penalties"),
    *("term.bsplines", "term.pattern", "term.peaks", "term.recurrence", "term.resolution", "term.smooth"),
    *("local.cloud", "local.grid"),
)


class Version1Decoder(Decoder):
    def __init__(self, *arguments: Any) -> None:
        # By the id of what each became: its kind and fields in the file.
        self._old: dict[int, tuple[str, Old]] = {}
        super().__init__(*arguments)

    def decode(self, value: Any) -> Any:
        match value:
            case {"method": name} | {"function": name}:
                return name
            case {"slice": ends}:
                return tuple(ends)
        return super().decode(value)

    def build(self, kind: str, values: State) -> Any:
        old = Old(**values)
        built = old if kind in _PARTS else super().build(*self._converted(kind, old))
        self._old[id(built)] = kind, old
        return built

    def _converted(self, kind: str, old: Old) -> tuple[str, State]:
        if kind in _UNCHANGED or kind in _RENAMED:
            return _RENAMED.get(kind, kind), vars(old)
        if kind.startswith("fit"):
            return self._fit(kind, old)
        if kind == "spec":
            return kind, _without(old, "eliminate") | {"eliminated": self._eliminated(old)}
        if kind == "solution":
            return kind, self._solution(old)
        if kind == "predictor.shrunken":
            means = old.column_means[self._raw_order(old.terms)]
            return kind, {"spec": old.terms, "coefficients": old.estimates, "df": old.shares, "raw_means": means}
        if kind == "predictor.peaks":
            peaks = tuple(
                {"label": label, **vars(own)} for label, own in zip(old.labels, old.pattern.groups, strict=True)
            )
            background = self._fields(old.background).solution
            return kind, _without(old, "pattern", "labels") | {"background": background, "peaks": peaks}
        require(kind in _SIMPLE, f"{kind!r:.60} is no kind of record")
        return _SIMPLE[kind](old)

    def _kind(self, built: Any) -> str:
        return self._old[id(built)][0]

    def _fields(self, built: Any) -> Old:
        return self._old[id(built)][1]

    def _fit(self, kind: str, old: Old) -> tuple[str, State]:
        model, recipe = old.model, old.model.recipe
        call = _without(recipe, "function", "env") | {"method": recipe.function, "constants": recipe.env}
        state = _without(model, "recipe", "source", "own_dispersion", "fingerprint") | {
            "call": call,
            "data": model.source,
            "response": vars(model.response),
            "dispersion": model.own_dispersion,
            "criterion": recipe.arguments.get("criterion", "REML"),
            "checksums": vars(model.fingerprint) if self._kind(model) == "model.rowless" else None,
        }
        if kind == "fit.step":
            is_shrunken = self._kind(model.predictor) == "predictor.shrunken"
            return "fit.shrunken" if is_shrunken else "fit.subset", state | {"index": old.index}
        by_method = {"gam": "fit.additive", "smooth_spline": "fit.additive", "loess": "fit.loess"}
        return by_method.get(recipe.function, "fit.regression") if kind == "fit" else kind, state

    def _raw_size(self, term: Any) -> int:
        old = self._fields(term)
        return len(old.names if old.transform is None else old.transform)

    def _eliminated(self, spec: Old) -> tuple[Any, ...]:
        def is_large_random(term: Any) -> bool:
            smooths = self._fields(term).smooths
            is_random = bool(smooths) and smooths[0].rotation is None
            return is_random and self._raw_size(term) >= _LEAST_ELIMINATED and smooths[0].lam != 0

        large = list(filter(is_large_random, spec.terms))
        return (max(large, key=self._raw_size),) if large and spec.eliminate else ()

    def _raw_order(self, spec: Any) -> Array:
        """The place in version 1 of each of version 2's raw columns."""
        terms, eliminated = self._fields(spec).terms, self._eliminated(self._fields(spec))

        def is_compact(term: Any) -> bool:
            return any(self._kind(basis) in _COMPACT for basis in self._fields(term).bases)

        places, end = {}, 1
        for term in sorted(terms, key=lambda term: (is_compact(term), term in eliminated)):
            places[term] = np.arange(end, end := end + self._raw_size(term))
        return np.concatenate([[0], *(places[term] for term in sorted(terms, key=lambda term: term in eliminated))])

    def _solution(self, old: Old) -> State:
        coordinates, order = old.coordinates, self._raw_order(old.spec)
        extra, leading = len(coordinates.extra), order[: len(old.raw_gram)]
        require(len(order) == len(old.raw_means))
        return _without(old, "coordinates", "penalties", "influence") | {
            "kept": coordinates.kept,
            "extra": coordinates.extra[:, leading],
            "aliases": coordinates.aliases[:, leading],
            "to_raw": coordinates.to_raw[np.r_[:extra, extra + leading]],
            "to_user": coordinates.to_user,
            "raw_gram": old.raw_gram[np.ix_(leading, leading)],
            "raw_means": old.raw_means[order],
            "edf_matrix": old.influence,
            "local": old.local and vars(old.local),
        }


def _without(old: Old, *keys: str) -> State:
    return {key: value for key, value in vars(old).items() if key not in keys}


def _summary(census: Old) -> State:
    columns = tuple(
        {"name": name, "holds": type_.kind, "zone": type_.zone, "is_ordered": False}
        for name, type_ in census.types.items()
    )
    return _without(census, "types") | {"columns": columns}


def _snapshot(old: Old) -> tuple[str, State]:
    return "data.rows", _summary(old.census) | {
        "values": old.table.columns,
        "weights": old.table.weights,
        "labels": old.labels,
    }


def _term(old: Old) -> tuple[str, State]:
    dimension = None
    if old.resolution:
        variables, edges = zip(*old.resolution.edges, strict=True)
        dimension = vars(old.resolution) | {"variables": variables, "edges": edges}
    smooths = tuple(_without(smooth, "start") for smooth in old.smooths)
    return "term", _without(old, "resolution") | {"smooths": smooths, "dimension": dimension}


def _gram(old: Old) -> tuple[str, State]:
    if len(old.tail):
        return "gram.bordered", {"leading": old.head, "border": old.border, "diagonal": old.tail}
    return "gram.dense", {"matrix": old.head}


_SIMPLE: dict[str, Callable[[Old], tuple[str, State]]] = {
    "data.snapshot": _snapshot,
    "data.outline": lambda old: ("data.outline", _summary(old.census) | _without(old, "census") | {"means": {}}),
    "formula.call": lambda old: (
        "call",
        _without(old, "function") | {"keywords": dict(old.keywords), "is_own": old.function is not None},
    ),
    "family.negative_binomial": lambda old: (
        "family.negative_binomial",
        {"link": old.link, "theta": old.theta, "is_estimated": old.theta_is_estimated},
    ),
    "predictor.robust": lambda old: (
        "predictor.robust",
        {"solution": old.solution, "errors": old.kind, "meat": old.filling},
    ),
    "solution.bordered": _gram,
    "solution.dense_covariance": lambda old: ("covariance.dense", {"matrix": old.head}),
    "solution.schur_covariance": lambda old: (
        "covariance.schur",
        {"leading": old.head, "regression": old.pull, "conditional": old.own},
    ),
    "term": _term,
    "basis.factor": lambda old: ("basis.factor", _without(old, "random") | {"is_random": old.random}),
    "basis.local": lambda old: ("basis.local", {"window": old.window, "axes": old.grid.axes}),
    "basis.polynomial": lambda old: (
        "basis.polynomial",
        vars(old) | {"recurrences": tuple(map(vars, old.recurrences))},
    ),
    "basis.spline": lambda old: ("basis.spline", _without(old, "bsplines") | vars(old.bsplines)),
    "local.surface": lambda old: (
        "local.surface",
        vars(old.cloud) | {"sums": old.sums, "axes": old.grid and old.grid.axes, "values": old.values},
    ),
}
