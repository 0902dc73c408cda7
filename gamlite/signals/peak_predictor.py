"""Fitted peaks over a linear background: their curve, its variance, and the table of peaks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.formula.evaluate import numbers
from gamlite.formula.syntax import names_in
from gamlite.profiles import SHAPES
from gamlite.results.solution import Solution
from gamlite.results.solved_predictor import SolvedPredictor
from gamlite.signals.background import working_columns
from gamlite.signals.common import CurvePredictor
from gamlite.signals.peak_set import Peaks, PeakSet
from gamlite.state import Record, State, require


@dataclass(frozen=True, eq=False)
class PeakPredictor(CurvePredictor):
    """`labels` are the peaks() terms'. RR' for R = `root` is the covariance of the background's working
    coefficients, the areas and the peaks' free parameters. `means` has each unit profile's mean over the rows.

    Where there are ties, `free` has the places among the areas and those parameters that are coefficients, and
    `tie_slopes` has the derivatives of all in them.
    """

    kind = "predictor.peaks"
    background: SolvedPredictor
    peak_set: PeakSet
    labels: tuple[str, ...]
    areas: Array
    means: Array
    root: Array
    free: Array | None = None
    tie_slopes: Array | None = None

    def _untied(self, values: Any) -> Array:
        return np.asarray(values) if self.free is None else np.asarray(values)[self.free]

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*names_in(self.peak_set.groups[0].x), *self.background.variables]))

    @property
    def names(self) -> list[str]:
        return [*self.background.names, *self._untied(self.peak_set.names()).tolist()]

    @property
    def coefficients(self) -> Array:
        return np.concatenate([self.background.coefficients, self._untied(np.append(self.areas, self.peak_set.free()))])

    @property
    def edf(self) -> dict[str, float]:
        peak_set = self.peak_set
        of_areas = [g for g, group in enumerate(peak_set.groups) for _ in range(group.count)]
        terms = self._untied([*of_areas, *(slot.group for slot in peak_set.slots)])
        return self.background.edf | {label: float(np.sum(terms == g)) for g, label in enumerate(self.labels)}

    def covariance(self) -> Array:
        coordinates = self.background.solution.coordinates
        root = np.vstack(
            [coordinates.to_user.dense() @ self.root[: coordinates.size], self._untied(self.root[coordinates.size :])]
        )
        root[np.isnan(self.coefficients)] = np.nan
        return root @ root.T

    def x(self, table: Table) -> Array:
        return numbers(self.peak_set.groups[0].x, table)

    def _slopes(self, table: Table) -> Array:
        x = self.x(table)
        columns = self.peak_set.columns(x)
        return np.vstack([columns, self.peak_set.slopes(x, columns, self.areas)])

    def matrix(self, table: Table) -> Array:
        slopes = self._slopes(table).T
        return np.hstack(
            [self.background.matrix(table), slopes if self.tie_slopes is None else slopes @ self.tie_slopes]
        )

    def prediction_root(self, table: Table) -> Array:
        return self.root.T @ np.vstack([working_columns(self.background.solution, table), self._slopes(table)])

    def eta(self, table: Table) -> Array:
        return self.background.eta(table) + self.areas @ self.peak_set.columns(self.x(table))

    def components(self, table: Table) -> Array:
        """The background, then each peak."""
        return np.vstack([self.background.eta(table), self.areas[:, None] * self.peak_set.columns(self.x(table))])

    def contributions(self, table: Table) -> Array:
        """The sum of each peaks() term, then each term of the background. With an intercept, all are centred."""
        background = self.background
        columns = self.peak_set.columns(self.x(table)) - self.means[:, None] * background.spec.intercept
        sums = [self.areas[span] @ columns[span] for span in self.peak_set.spans]
        return np.array([*sums, *(background.contribution(term, table) for term in background.spec.terms)])

    def table(self, dispersion: float) -> pd.DataFrame:
        """A row for each peak. A fixed parameter has no standard error."""
        peak_set, first = self.peak_set, self.background.solution.coordinates.size
        area_roots, roots = np.split(self.root[first:] * np.sqrt(dispersion), [peak_set.count])
        frames = []
        for g, (group, span) in enumerate(zip(peak_set.groups, peak_set.spans, strict=True)):
            own = np.zeros((*group.values.shape, roots.shape[1]))
            for slot, root in zip(peak_set.slots, roots, strict=True):
                if slot.group == g:
                    own[slot.row, slot.members] = root
            # A height is the area times the profile at its centre, and has its error by the delta method.
            centred = replace(group, values=np.vstack([np.zeros(group.count), group.values[1:]]), fixed=())
            tops, areas = centred.columns(np.zeros(1)), self.areas[span]
            slopes = np.array(list(centred.slopes(np.zeros(1), tops)))
            height_roots = tops * area_roots[span] + areas[:, None] * (slopes[1:] * own[1:]).sum(axis=0)
            values = dict(zip(group.names, group.values, strict=True)) | {"height": areas * tops[:, 0], "area": areas}
            spreads = dict(zip(group.names, own, strict=True)) | {"height": height_roots, "area": area_roots[span]}
            for name, share, slopes in _part_widths(group):
                values[name] = share * group.values[1]
                share_roots = (slopes[:, :, None] * own[2:]).sum(axis=0)
                spreads[name] = share[:, None] * own[1] + group.values[1, :, None] * share_roots
            errors = {f"{k}_se": np.nan if k in group.fixed else np.hypot.reduce(v, axis=1) for k, v in spreads.items()}
            frames.append(pd.DataFrame(values | errors, pd.RangeIndex(span.start, span.stop, name="peak")))
        names = dict.fromkeys(
            ["center", "fwhm", "height", "area", *(n for frame in frames for n in frame if not n.endswith("_se"))]
        )
        return pd.concat(frames)[[*names, *(f"{name}_se" for name in names)]]

    def state(self) -> State:
        peaks = tuple(
            {"label": label, **own.state()} for label, own in zip(self.labels, self.peak_set.groups, strict=True)
        )
        return {
            "background": self.background.solution,
            "peaks": peaks,
            "areas": self.areas,
            "means": self.means,
            "root": self.root,
            "free": self.free,
            "tie_slopes": self.tie_slopes,
        }

    @classmethod
    def restore(cls, saved: Record) -> Self:
        background, sections = saved.take("background", Solution), saved.sections("peaks")
        require(sections, "there are no peaks")
        peak_set = PeakSet(tuple(map(Peaks.restore, sections)))
        labels = tuple(own.take("label", str) for own in sections)
        areas, means = saved.array("areas", peak_set.count), saved.array("means", peak_set.count)
        size = peak_set.count + len(peak_set.slots)
        free = saved.array("free", None, kinds="i", optional=True)
        require(free is None or ((free >= 0) & (free < size)).all())
        return cls(
            background=SolvedPredictor(background),
            peak_set=peak_set,
            labels=labels,
            areas=areas,
            means=means,
            root=saved.array("root", background.coordinates.size + size, None),
            free=free,
            tie_slopes=None if free is None else saved.array("tie_slopes", size, len(free)),
        )


def _part_widths(group: Peaks) -> Iterator[tuple[str, Array, Array]]:
    """Each part's name, its width as a share of fwhm, and that share's slope in each of the shape's parameters."""
    part_widths, own = SHAPES[group.shape].part_widths, group.values[2:]
    # Forward differences, as a parameter may be at its lower end. They are good to six digits.
    steps = 1e-7 * (1 + np.abs(own))
    moved = [part_widths(*(own + steps * unit[:, None])) for unit in np.eye(len(own))]
    for name, share in part_widths(*own).items():
        yield name, share, np.array([other[name] - share for other in moved]) / steps
