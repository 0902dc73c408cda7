"""The Fit at one step of a path."""

from dataclasses import dataclass, replace
from functools import wraps
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gamlite.arrays import Array
from gamlite.fits.base import Fit
from gamlite.fits.inference import WithCoefficients, WithCriteria
from gamlite.fits.regression import RegressionFit
from gamlite.fits.terms import WithTerms
from gamlite.fitting.basis_terms import solve_design
from gamlite.formula.scope import Scope, caller_scope
from gamlite.inference.summary import Summary, summarise
from gamlite.paths.predictor import NO_ERRORS, ShrunkenPredictor
from gamlite.paths.subsets import Subsets
from gamlite.paths.task import Findings, Task
from gamlite.regression import glm, lm
from gamlite.results.render import Section, number
from gamlite.results.rowless import restore_model
from gamlite.results.solved_predictor import SolvedPredictor
from gamlite.runtime import computation, total
from gamlite.state import Record, State
from gamlite.terms.base import Term
from gamlite.terms.design import Design

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class StepFit(Fit):
    """A fit that no formula alone describes: it is a formula, a method, and a place on the path."""

    _index: float

    def update(
        self, formula: str, data: Any = None, *, weights: Any = None, subset: Any = None, env: Scope | None = None
    ) -> Fit:
        """Run the method again on a new formula or new rows.

        Parameters
        ----------
        formula : str
            A dot stands for that side of this fit's formula, as in ". ~ . + z".
        data : DataFrame, dict or other table, optional
            By default the fit's own rows, which hold only the columns that it used.
        weights : str or array-like, optional
            Prior weights for `data`. By default, the same column as before.
        subset : str or array, optional
            The rows of new `data` to fit; by default, by this fit's condition.
        env : dict, optional
            More names for the formula, such as functions and knots.

        Returns
        -------
        Fit
            The new path's fit at the same lam, size, step or number of components.

        Examples
        --------
        >>> hitters = gl.load_dataset("Hitters")
        >>> fit = gl.lasso("Salary ~ Hits + Walks", hitters).at(50)
        >>> fit.update(". ~ . + Years", hitters).params.index.tolist()
        ['Intercept', 'Hits', 'Walks', 'Years']
        """
        scope = {**caller_scope(None), **self._model.recipe.env} if env is None else env
        path: Any = super().update(formula, data, weights=weights, subset=subset, env=scope)
        return self._like(path.at(self._index))

    def state(self) -> State:
        return super().state() | {"index": self._index}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        return cls(restore_model(saved), saved.take("index", float))


@dataclass(frozen=True, eq=False, repr=False)
class ShrunkenFit(StepFit, WithCoefficients, WithTerms, WithCriteria):
    """One step of a ridge, lasso, elastic net, LARS, PCR or PLS path, as `Path.at` and `Path.best` give it.

    It has coefficients, predictions, residuals and plots. Its estimates are biased by design, so it claims no
    standard errors, intervals or p-values. With a list as a term, or more than 36 terms, `plot` draws the
    coefficients against their place.

    Examples
    --------
    >>> hitters = gl.load_dataset("Hitters")
    >>> fit = gl.lasso("Salary ~ Hits + Walks", hitters).at(50)
    >>> isinstance(fit, gl.ShrunkenFit), hasattr(fit, "bse")
    (True, False)
    """

    kind = "fit.shrunken"
    _explanation = NO_ERRORS

    @computation()
    def summary(self) -> Summary:
        """The coefficients that are not zero, and how well they fit. `params` has all of them.

        Returns
        -------
        Summary
            It prints as text, renders in notebooks, and holds the table `coefficients`.

        Examples
        --------
        >>> fit = gl.lasso("Salary ~ Hits + Errors", gl.load_dataset("Hitters")).at(50)
        >>> fit.summary().coefficients.index.tolist()
        ['Intercept', 'Hits']
        """
        whole = summarise(self._model)
        listed = whole.coefficients[whole.coefficients["estimate"] != 0]
        if len(listed) == len(whole.coefficients):
            return whole
        heading = f"Coefficients ({len(listed):,} of {len(whole.coefficients):,}; the others are zero):"
        shorter = Section(heading, table=listed if len(listed) else None, headers=["Estimate"])
        sections = [shorter if section.table is whole.coefficients else section for section in whole._sections]
        return Summary(sections, listed, whole.smooths, whole.notes)

    def _like(self, other: Any) -> Any:
        """One of several responses stays that one."""
        return getattr(other, "responses", {}).get(self._model.response.label, other)

    @wraps(WithTerms.plot)
    def plot(self, terms: str | list[str] | None = None, *, ax: Any = None, **style: Any) -> "Figure":
        """With a spectrum, or more terms than a figure has panels, the coefficients are drawn against their place."""
        from gamlite.plots.paths import plot_coefficients
        from gamlite.plots.terms import MOST_PANELS

        spec = self._model.additive("plot()").spec
        types = self._model.source.summary.types
        has_lists = any(types[name].depth and term.size > 1 for term in spec.terms for name in term.variables)
        if terms is not None or style or (len(spec.terms) <= MOST_PANELS and not has_lists):
            return super().plot(terms, ax=ax, **style)
        return plot_coefficients(self.params.iloc[int(spec.intercept) :].to_frame(), ax)


@dataclass(frozen=True, eq=False, repr=False)
class SubsetFit(StepFit, RegressionFit):
    """An ordinary fit to chosen columns, which no formula names."""

    kind = "fit.subset"


def fit_at(task: Task, findings: Findings, step: int, notes: list[str], earlier: tuple[str, ...]) -> Fit:
    """`notes` gathers the warnings of this call, and `earlier` has the path's."""
    index, method = findings.trace.index[step].item(), task.method
    title = f"{method.title}, {method.index_name} = {number(index)}"
    arguments = {**task.recipe.arguments, **({"lam": [index]} if method.index_name == "lam" else {})}
    task = replace(task, recipe=replace(task.recipe, arguments=arguments))
    if isinstance(method, Subsets):
        is_chosen = np.repeat(findings.trace.details["members"][step], np.diff(method.edges))
        fit = _subset_fit(
            task, method.unit, title, np.append(np.ones(int(task.spec.intercept), bool), is_chosen), index
        )
        return replace(fit, _model=replace(fit._model, notes=(*earlier, *notes)))

    spec = task.spec
    sums = total(task.source.map(lambda table: spec.rows(table).transpose_times(np.ones(table.n)), spec.chunk_rows))
    column_df = np.append(np.ones(int(spec.intercept)), findings.trace.column_df[step])
    predictor = ShrunkenPredictor(spec, findings.coefficients[step], column_df, sums / sums[0])
    remarks = ["The estimates are shrunken, so they have no standard errors or p-values."]
    if not method.has_true_df:
        remarks.append("Each component is counted as one degree of freedom, which is too few: AIC flatters this fit.")
    deviance, converged = float(findings.columns["deviance"][step]), findings.trace.converged
    return ShrunkenFit(
        task.model(title, predictor, deviance, converged=converged, notes=(*earlier, *notes), remarks=tuple(remarks)),
        index,
    )


def _subset_fit(task: Task, unit: str, title: str, is_chosen: Array, size: int) -> Fit:
    """An ordinary fit of the chosen columns. Where they are whole terms, it has their formula."""
    places = task.spec.layout.coefficients
    kept = [term for term in task.spec.terms if is_chosen[places[term]].any()]
    spec = task.spec.with_terms(_narrowed(term, is_chosen[places[term]]) for term in kept)
    solution = solve_design(Design.prepare(spec, task.response, task.family, task.source))
    remarks = ("These terms were selected on the same data. The p-values and intervals ignore the search.",)
    model = task.model(
        title,
        SolvedPredictor(solution),
        solution.deviance,
        converged=solution.converged,
        remarks=remarks,
    )
    if unit == "column" and not _reads_as_formula(kept, spec.terms):
        return SubsetFit(model, size)
    formula = replace(task.recipe.formula, terms=tuple(term.factors for term in kept))
    formula = replace(formula, text=f"{formula.response.text} ~ {formula.right_side()}")
    function, arguments = (lm, {}) if task.family.is_least_squares else (glm, {"family": task.family})
    return RegressionFit(
        replace(model, recipe=replace(task.recipe, function=function, formula=formula, arguments=arguments))
    )


def _reads_as_formula(whole: list[Term], narrowed: tuple[Term, ...]) -> bool:
    """An interaction of factors would be coded otherwise without its margins."""
    return whole == list(narrowed) and all(len(term.factors) == 1 or term.size == 1 for term in whole)


def _narrowed(term: Term, is_chosen: Array) -> Term:
    if is_chosen.all():
        return term
    transform = np.eye(term.size) if term.transform is None else term.transform
    names = tuple(name for name, chosen in zip(term.names, is_chosen, strict=True) if chosen)
    return replace(term, transform=transform[:, is_chosen], names=names)
