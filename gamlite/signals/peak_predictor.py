"""Fitted peaks over a linear background: their curve, its variance, and the table of peaks."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.formula.evaluate import numbers
from gamlite.formula.syntax import names_in
from gamlite.results.predictor import SolvedPredictor
from gamlite.results.solution import Solution
from gamlite.signals.common import CurvePredictor
from gamlite.signals.peak_set import Peaks, PeakSet
from gamlite.state import Record, State, require


def working_columns(solution: Solution, table: Table) -> Array:
    """A row for each working coefficient of the background. They are well conditioned, and none is aliased."""
    coordinates = solution.coordinates
    return coordinates.extend(solution.spec.rows(table)).times(coordinates.to_raw.dense().T)


@dataclass(frozen=True, eq=False)
class PeakPredictor(CurvePredictor):
    """`labels` are the peaks() terms'. RR' for R = `root` is the covariance of the background's working
    coefficients, the areas and the peaks' free parameters. `means` has each unit profile's mean over the rows."""

    kind = "predictor.peaks"
    background: SolvedPredictor
    peak_set: PeakSet
    labels: tuple[str, ...]
    areas: Array
    means: Array
    root: Array

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*names_in(self.peak_set.groups[0].x), *self.background.variables]))

    @property
    def names(self) -> list[str]:
        return [*self.background.names, *self.peak_set.names()]

    @property
    def coefficients(self) -> Array:
        return np.concatenate([self.background.coefficients, self.areas, self.peak_set.free()])

    @property
    def edf(self) -> dict[str, float]:
        peak_set = self.peak_set
        return self.background.edf | {
            label: float(group.count + sum(slot.group == g for slot in peak_set.slots))
            for g, (label, group) in enumerate(zip(self.labels, peak_set.groups, strict=True))
        }

    def covariance(self) -> Array:
        coordinates = self.background.solution.coordinates
        root = np.vstack([coordinates.to_user.dense() @ self.root[: coordinates.size], self.root[coordinates.size :]])
        root[np.isnan(self.coefficients)] = np.nan
        return root @ root.T

    def x(self, table: Table) -> Array:
        return numbers(self.peak_set.groups[0].x, table)

    def _slopes(self, table: Table) -> Array:
        columns = self.peak_set.columns(x := self.x(table))
        return np.vstack([columns, self.peak_set.slopes(x, columns, self.areas)])

    def matrix(self, table: Table) -> Array:
        return np.hstack([self.background.matrix(table), self._slopes(table).T])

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
            errors = {f"{k}_se": np.nan if k in group.fixed else np.hypot.reduce(v, axis=1) for k, v in spreads.items()}
            frames.append(pd.DataFrame(values | errors, pd.RangeIndex(span.start, span.stop, name="peak")))
        names = dict.fromkeys(["center", "fwhm", "height", "area", *(n for g in peak_set.groups for n in g.names)])
        return pd.concat(frames)[[*names, *(f"{name}_se" for name in names)]]

    def state(self) -> State:
        peaks = tuple(
            {"label": label, **own.state()} for label, own in zip(self.labels, self.peak_set.groups, strict=True)
        )
        background = self.background.solution
        return {"background": background, "peaks": peaks, "areas": self.areas, "means": self.means, "root": self.root}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        background, sections = saved.take("background", Solution), saved.sections("peaks")
        require(sections, "there are no peaks")
        peak_set, labels = (
            PeakSet(tuple(map(Peaks.restore, sections))),
            tuple(own.take("label", str) for own in sections),
        )
        areas, means = saved.array("areas", peak_set.count), saved.array("means", peak_set.count)
        root = saved.array("root", background.coordinates.size + peak_set.count + len(peak_set.slots), None)
        return cls(SolvedPredictor(background), peak_set, labels, areas, means, root)
