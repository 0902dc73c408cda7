"""`Path`, the result of selection, shrinkage and derived directions."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gamlite.arrays import Array
from gamlite.data.table import Table
from gamlite.errors import DataError, check_choice, counted, listing
from gamlite.fits.base import Fit
from gamlite.inference.predictions import SCALES, on_rows
from gamlite.paths.fits import fit_at
from gamlite.paths.folds import Folds, no_folds, within_one_se
from gamlite.paths.held_out import HeldOut
from gamlite.paths.predictor import ShrunkenPredictor
from gamlite.paths.several import heading_of_several, several_at
from gamlite.paths.shrinkage import Shrinkage
from gamlite.paths.subsets import Subsets
from gamlite.paths.task import Findings, Task
from gamlite.results.model import Model
from gamlite.results.render import Report, Section, notes_sections, number
from gamlite.runtime import computation
from gamlite.spellings import explains_methods

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Each way to choose a step, and the column of the table that it reads.
RULES = {"cv": "cv_error", "cv_1se": "cv_error", "cp": "cp", "aic": "aic", "bic": "bic", "rsquared_adj": "rsquared_adj"}
# Every fifth lam of the default grid, which fits on a screen.
_SUMMARY_ROWS = 21
# With fewer columns than this share of the rows, enough residuals are left to judge the largest fit.
_WIDE = 0.8
# From this many lines on, a plot of them along the path is a tangle.
_MANY_SLOPES = 100


@dataclass(frozen=True, eq=False, repr=False)
@explains_methods
class Path:
    """A sequence of models, from the simplest on: by size, by falling `lam`, by step or by components.

    `best_subset`, `stepwise`, `ridge`, `lasso`, `elastic_net`, `lars`, `pcr` and `pls` make one. It is immutable
    and picklable. `at` and `best` give a `Fit`.

    Examples
    --------
    >>> path = gl.stepwise("Salary ~ Hits + Walks + Years", gl.load_dataset("Hitters"))
    >>> path
    <Path by stepwise: Salary ~ Hits + Walks + Years; 4 steps, 263 rows>
    """

    _task: Task
    _findings: Findings
    _notes: tuple[str, ...]

    def __repr__(self) -> str:
        recipe, steps = self._task.recipe, counted(len(self._index), "step")
        return f"<Path by {recipe.function.__name__}: {recipe.formula.text}; {steps}, {self._task.response.n:,} rows>"

    @property
    def _index(self) -> pd.Index:
        return pd.Index(self._findings.trace.index, name=self._task.method.index_name, copy=True)

    @property
    def coefs(self) -> pd.DataFrame:
        """The coefficients along the path, in the data's units.

        Returns
        -------
        DataFrame
            A row for each step and a column for each coefficient. Of several responses, `coefs["y1"]` has one's.

        Examples
        --------
        >>> path = gl.stepwise("Salary ~ Hits + Walks + Years", gl.load_dataset("Hitters"))
        >>> path.coefs["Walks"].round(1).tolist()
        [0.0, 9.2, 8.2, 4.5]
        """
        values = self._findings.coefficients.reshape(len(self._index), -1)
        return pd.DataFrame(values, self._index, self._with_responses(pd.Index(self._task.spec.names)), copy=True)

    @property
    def table(self) -> pd.DataFrame:
        """The size and the error of each model.

        Returns
        -------
        DataFrame
            A row for each step, with `df` and `deviance`; and where they apply `cp`, `aic`, `bic`, `rsquared_adj`,
            `nonzero`, `lam`, `x_variance`, `cv_error` and `cv_se`.

        Notes
        -----
        `df` counts the intercept, and under a ridge penalty is the trace of the hat matrix. `cp` takes its variance
        from the full model, so it needs more rows than columns. `pls` has no `cp`, `aic`, `bic` or `rsquared_adj`, as
        its df is only nominal. `x_variance` is the share of the columns' variance in the components so far, and `cv_se`
        is the standard error over the folds. With several responses, `deviance` and `cv_error` are sums, and each
        response also has its own, as in `cv_error[y1]`.

        Examples
        --------
        >>> path = gl.stepwise("Salary ~ Hits + Walks + Years", gl.load_dataset("Hitters"))
        >>> path.table["df"].tolist()
        [1.0, 2.0, 3.0, 4.0]
        """
        return pd.DataFrame(self._findings.columns, self._index, copy=True)

    def at(self, index: float) -> Fit:
        """The fit at one step.

        Parameters
        ----------
        index : float
            A size, lam, step or number of components. A lam off the grid is fitted afresh.

        Returns
        -------
        Fit
            An ordinary fit for a subset, and otherwise a `ShrunkenFit`.

        Examples
        --------
        >>> path = gl.stepwise("Salary ~ Hits + Walks + Years", gl.load_dataset("Hitters"))
        >>> path.at(1).formula
        'Salary ~ Walks'
        """
        with computation() as notes:
            path, step = self._located(index, no_folds(self._task.source.summary.n))
            make = fit_at if len(self._task.responses) == 1 else several_at
            return make(path._task, path._findings, step, notes, path._notes)

    def _located(self, index: float, folds: Folds) -> tuple["Path", int]:
        """This path and the step at an index; or for a lam off the grid, a new path of that lam with these folds."""
        task, name, steps = self._task, self._task.method.index_name, self._findings.trace.index
        if isinstance(index, bool) or not isinstance(index, Real) or not 0 <= float(index) < np.inf:
            raise ValueError(f"{name}={index!r} must be a finite number, zero or more.")
        if len(found := np.flatnonzero(np.abs(steps - index) <= 1e-12 * steps)):
            return self, int(found[0])
        if not isinstance(task.method, Shrinkage):
            raise ValueError(f"{name}={index!r} is not on this path, which runs from 0 to {steps[-1]}.")
        task = replace(task, method=replace(task.method, lams=np.array([float(index)])))
        return Path(task, task.run(folds), ()), 0

    @computation()
    def held_out(self, index: float | None = None, *, scale: str = "response") -> pd.Series | pd.DataFrame:
        """Each fitted row's prediction by the fold that left it out. The folds are fitted again to give them.

        A row that a splitter tests several times has the mean of its predictions, and one that it never tests, NaN.

        Parameters
        ----------
        index : float, optional
            A size, lam, step or number of components. By default, all the steps.
        scale : {"response", "link"}
            "response" gives the mean, and "link" the linear predictor.

        Returns
        -------
        Series or DataFrame
            A Series for one step and one response. Otherwise a column for each step, each response, or both.

        Examples
        --------
        >>> hitters = gl.load_dataset("Hitters").dropna()
        >>> path = gl.pls("Salary ~ Hits + Walks + Years", hitters)
        >>> errors = hitters["Salary"] - path.held_out(2)
        >>> round(float((errors**2).mean() / path.table["cv_error"][2]), 6)
        1.0
        """
        check_choice("scale", scale, SCALES)
        if not self._findings.folds.count:
            raise ValueError("This path has no held-out predictions: it was made with cv=None.")
        path, steps, columns = self, np.arange(len(self._index)), self._with_responses(self._index)
        if index is not None:
            path, step = self._located(index, self._findings.folds)
            steps, columns = np.array([step]), pd.Index(self._labels)
        coefficients = path._task.fold_coefficients(path._findings, steps)
        predict = HeldOut(self._task.spec, self._task.family, self._findings.folds, coefficients, scale)
        found = on_rows(self._outline(), None, predict, list(columns)).set_axis(columns, axis=1)
        return found.iloc[:, 0].rename(None) if index is not None and len(columns) == 1 else found

    @property
    def _by_response(self) -> Array:
        """The coefficients by step, response and column."""
        return self._findings.coefficients.reshape(len(self._index), len(self._labels), -1)

    @property
    def _labels(self) -> list[str]:
        return [response.label for response in self._task.responses]

    def _with_responses(self, index: pd.Index) -> pd.Index:
        """With several responses, the index is repeated under each one's label."""
        if len(self._labels) == 1:
            return index
        return pd.MultiIndex.from_product([self._labels, index], names=["response", index.name])

    def best(self, by: str = "cv") -> Fit:
        """The fit that a rule chooses. A tie goes to the simpler model.

        Parameters
        ----------
        by : {"cv", "cv_1se", "cp", "aic", "bic", "rsquared_adj"}
            "cv" takes the least cross-validated error, and "cv_1se" the simplest model within one standard
            error of that. The others take the best value of that column of `table`.

        Returns
        -------
        Fit
            The same as `at(best_index(by))`.

        Examples
        --------
        >>> path = gl.stepwise("Salary ~ Hits + Walks + Years", gl.load_dataset("Hitters"))
        >>> path.best("bic").formula
        'Salary ~ Hits + Walks + Years'
        """
        return self.at(self.best_index(by))

    def best_index(self, by: str = "cv") -> float:
        """The step that a rule chooses. A tie goes to the simpler model.

        Parameters
        ----------
        by : {"cv", "cv_1se", "cp", "aic", "bic", "rsquared_adj"}
            "cv" takes the least cross-validated error, and "cv_1se" the simplest model within one standard
            error of that. The others take the best value of that column of `table`.

        Returns
        -------
        int or float
            A size, lam, step or number of components.

        Examples
        --------
        >>> path = gl.stepwise("Salary ~ Hits + Walks + Years", gl.load_dataset("Hitters"))
        >>> path.best_index("bic")
        3
        """
        check_choice("by", by, RULES)
        if self._has(by) and self._interpolates(by):
            raise DataError(
                f"{by} would choose a fit that all but passes through the rows, as it does with about as many columns "
                f"as rows or more: here {self._task.spec.layout.size:,} and {self._task.response.n:,}. Choose by 'cv'."
            )
        if by not in (rules := self._rules()):
            reason = "it was made with cv=None" if by.startswith("cv") else "that does not apply to these fits"
            others = f" Choose by {listing(map(repr, rules))}." if rules else " Cross-validate it, or use at()."
            raise ValueError(f"This path has no {RULES[by]}: {reason}.{others}")
        return self._findings.trace.index[self._step(by)].item()

    def _step(self, rule: str) -> int:
        values = self._findings.columns[RULES[rule]] * (-1 if rule == "rsquared_adj" else 1)
        return int(within_one_se(self.table).argmax() if rule == "cv_1se" else np.nanargmin(values))

    def _rules(self) -> list[str]:
        return [rule for rule in RULES if self._has(rule) and not self._interpolates(rule)]

    def _has(self, rule: str) -> bool:
        return not np.isnan(self._findings.columns.get(RULES[rule], np.nan)).all()

    def _interpolates(self, rule: str) -> bool:
        """With about as many columns as rows a fit can follow any noise, and its own residuals then reward it."""
        task, columns, step = self._task, self._findings.columns, self._step(rule)
        if rule.startswith("cv") or task.spec.layout.size < _WIDE * task.response.n:
            return False
        separates = not task.family.is_least_squares and columns["deviance"][step] < 1e-3 * columns["deviance"][0]
        return bool(separates or columns["df"][step] > task.response.n / 2)

    @property
    def selected(self) -> pd.Series:
        """What is in the model at each step.

        Returns
        -------
        Series
            For each step, a tuple of the terms' labels; or for a search by column, of the columns' names.

        Examples
        --------
        >>> path = gl.stepwise("Salary ~ Hits + Walks + Years", gl.load_dataset("Hitters"))
        >>> path.selected[2]
        ('Walks', 'Years')
        """
        spec, method, trace = self._task.spec, self._task.method, self._findings.trace
        names, is_in = [term.label for term in spec.terms], trace.details.get("members")
        if is_in is None:
            starts = [own.start for own in spec.layout.coefficients.values()]
            is_in = np.logical_or.reduceat(self._by_response.any(axis=1), np.array(starts, int), axis=1)
        elif isinstance(method, Subsets) and method.count != len(names):
            names = spec.names[spec.intercept :]
        return pd.Series([tuple(names[i] for i in np.flatnonzero(row)) for row in is_in], self._index, name="selected")

    @property
    def loadings(self) -> pd.DataFrame:
        """For `pcr` and `pls`: the regression of each centred, scaled column on the components.

        Returns
        -------
        DataFrame
            A row for each column of the model, and a column for each component.

        Examples
        --------
        >>> path = gl.pcr("Salary ~ Hits + Walks + Years", gl.load_dataset("Hitters"))
        >>> path.loadings.index.tolist()
        ['Hits', 'Walks', 'Years']
        """
        loadings, spec = self._component_detail("loadings"), self._task.spec
        return pd.DataFrame(loadings.T, spec.names[spec.intercept :], self._index[1:], copy=True)

    @property
    def scores(self) -> pd.DataFrame:
        """For `pcr` and `pls`: the components' values in the fitted rows.

        Returns
        -------
        DataFrame
            A row for each fitted row, and a column for each component.

        Examples
        --------
        >>> path = gl.pcr("Salary ~ Hits + Walks + Years", gl.load_dataset("Hitters"))
        >>> path.scores.shape
        (263, 3)
        """
        return self.transform()

    @computation()
    def transform(self, new: Any = None) -> pd.DataFrame:
        """For `pcr` and `pls`: the components' values in other rows.

        Parameters
        ----------
        new : DataFrame, dict or other table, optional
            Rows with the formula's predictors. By default, the fitted rows.

        Returns
        -------
        DataFrame
            A row for each of `new`, and a column for each component.

        Examples
        --------
        >>> path = gl.pcr("Salary ~ Hits + Walks + Years", gl.load_dataset("Hitters"))
        >>> path.transform({"Hits": [100], "Walks": [40], "Years": [5]}).shape
        (1, 3)
        """
        projection, spec, centres = self._component_detail("projection"), self._task.spec, self._findings.centres

        def scores(table: Table) -> Array:
            return projection @ (spec.matrix(table)[:, spec.intercept :] - centres).T

        return on_rows(self._outline(), new, scores, list(self._index[1:])).set_axis(self._index[1:], axis=1)

    def _component_detail(self, name: str) -> Array:
        if name not in self._findings.trace.details:
            raise ValueError(
                f"A path by {self._task.recipe.function.__name__}() has no components: use pcr() or pls()."
            )
        return self._findings.trace.details[name]

    def _outline(self) -> Model:
        """A model for what needs only the terms and the rows."""
        return self._task.model("", ShrunkenPredictor(self._task.spec, *np.empty((3, 0))), np.nan)

    @computation()
    def summary(self) -> Report:
        """The table, thinned if it is long, and the step that each rule chooses.

        Returns
        -------
        Report
            It prints as text, and renders in notebooks.

        Examples
        --------
        >>> path = gl.stepwise("Salary ~ Hits + Walks + Years", gl.load_dataset("Hitters"))
        >>> print(path.summary())
        Forward selection of terms
        ...
        """
        method, table, folds = self._task.method, self.table, self._findings.folds.count
        chosen = {rule: self.best_index(rule) for rule in self._rules()}
        spaced = table.index[:: -(-len(table) // _SUMMARY_ROWS)]
        shown = table[table.index.isin([*spaced, table.index[-1], *chosen.values()])]
        heading = heading_of_several(self._outline(), self._labels) + ([f"Folds:   {folds}"] if folds else [])
        part = f" ({len(shown)} of {len(table)} steps)" if len(shown) < len(table) else ""
        selected, lines = self.selected, []
        for rule, index in chosen.items():
            terms = selected[index]
            is_sparse = len(terms) < max(map(len, selected)) or isinstance(method, Subsets)
            contents = f", with {listing(terms, 8) or 'no terms'}" if is_sparse else ""
            lines.append(f"{rule + ':':14}{method.index_name} = {number(index)}{contents}")
        sections = [
            Section(method.title, heading),
            Section(f"By {method.index_name}{part}:", table=shown.rename(index=number)),
            *([Section("Best by:", lines)] if lines else []),
        ]
        notes = list(self._notes)
        if isinstance(method, Shrinkage) and len(table) > 1 and chosen.get("cv") == table.index[-1] > 0:
            notes.append("The error is least at the smallest lam. A smaller one may do better: pass lam=.")
        sections += notes_sections(notes)
        return Report(sections)

    @computation()
    def plot(self, *, ax: Any = None) -> "Figure":
        """Draw the standardised coefficients along the path, and the cross-validated error or else BIC.

        Where the chosen model has a hundred slopes or more, as on a spectrum, they are drawn against their place.

        Parameters
        ----------
        ax : sequence of matplotlib Axes, optional
            Where to draw, one for each panel. By default, a new figure.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> path = gl.stepwise("Salary ~ Hits + Walks + Years", gl.load_dataset("Hitters"))
        >>> len(path.plot().axes)
        2
        """
        from gamlite.plots.paths import plot_path

        rules = [rule for rule in self._rules() if rule.startswith("cv")] or [r for r in self._rules() if r == "bic"]
        chosen, first = {rule: self.best_index(rule) for rule in rules}, int(self._task.spec.intercept)
        names, slopes = self._task.spec.names[first:], self._by_response[..., first:] * self._findings.scales
        step = self._step(rules[0]) if rules else -1
        if slopes[step].any(axis=0).sum() >= _MANY_SLOPES:
            shown = pd.DataFrame(slopes[step].T, names, self._labels)
            return plot_path(shown, self.table, chosen, self._task.family, ax, at=self._index[step])
        if len(self._labels) > 1:
            names = [f"{label}: {name}" for label in self._labels for name in names]
        shown = pd.DataFrame(slopes.reshape(len(slopes), -1), self._index, names)
        return plot_path(shown, self.table, chosen, self._task.family, ax)
