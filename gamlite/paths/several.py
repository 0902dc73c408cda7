"""The fit of several responses at one step of `pls` or `pcr`."""

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
import pandas as pd

from gamlite.errors import check_choice
from gamlite.inference.predictions import SCALES, on_rows
from gamlite.inference.rowless import without_rows
from gamlite.inference.summary import Summary, heading_lines
from gamlite.paths.fits import ShrunkenFit, StepFit, fit_at
from gamlite.paths.task import Findings, Task
from gamlite.results.model import Model
from gamlite.results.render import Section, notes_sections
from gamlite.runtime import computation, muted
from gamlite.saving.files import write_fit
from gamlite.state import Record, State, require

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_EXAMPLE = """

    Examples
    --------
    >>> fit = gl.pls("cbind(Runs, RBI) ~ Hits + HmRun + Walks", gl.load_dataset("Hitters")).at(2)
    >>> fit.{name}.index.tolist()
    ['Runs', 'RBI']
    """


def _by_response(name: str) -> Any:
    def values(self: "MultiResponseFit") -> pd.Series:
        return pd.Series({label: getattr(own, name) for label, own in self.responses.items()}, name=name)

    values.__doc__ = f"Each response's `{name}`, as a Series." + _EXAMPLE.format(name=name)
    return property(values)


@dataclass(frozen=True, eq=False, repr=False)
class MultiResponseFit(StepFit):
    """One step of `pls` or `pcr` with `cbind(y1, y2) ~ ...`. Results have a column, or an entry, for each response.

    Examples
    --------
    >>> fit = gl.pls("cbind(Runs, RBI) ~ Hits + HmRun + Walks", gl.load_dataset("Hitters")).at(2)
    >>> fit.predict({"Hits": [100], "HmRun": [10], "Walks": [40]}).columns.tolist()
    ['Runs', 'RBI']
    """

    kind = "fit.responses"
    _explanation = "This fit has several responses. Take one of them, as in fit.responses['y1']."
    _fits: tuple[ShrunkenFit, ...]

    deviance = _by_response("deviance")
    null_deviance = _by_response("null_deviance")
    dispersion = _by_response("dispersion")
    llf = _by_response("llf")
    rsquared = _by_response("rsquared")
    rsquared_adj = _by_response("rsquared_adj")

    @classmethod
    def of(cls, fits: tuple[ShrunkenFit, ...]) -> Self:
        """What the responses share, such as the rows and the terms, is the first one's."""
        return cls(fits[0]._model, fits[0]._index, fits)

    @property
    def responses(self) -> dict[str, ShrunkenFit]:
        """The fit of each response by itself.

        Returns
        -------
        dict
            A `ShrunkenFit` for each response's label.

        Examples
        --------
        >>> fit = gl.pls("cbind(Runs, RBI) ~ Hits + HmRun + Walks", gl.load_dataset("Hitters")).at(2)
        >>> list(fit.responses)
        ['Runs', 'RBI']
        """
        return {fit._model.response.label: fit for fit in self._fits}

    @property
    def params(self) -> pd.DataFrame:
        """The coefficients, with a column for each response.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> fit = gl.pls("cbind(Runs, RBI) ~ Hits + HmRun + Walks", gl.load_dataset("Hitters")).at(2)
        >>> fit.params.shape
        (4, 2)
        """
        return pd.DataFrame({label: fit.params for label, fit in self.responses.items()})

    @computation()
    def predict(self, new: Any = None, *, scale: str = "response") -> pd.DataFrame:
        """Predict every response.

        Parameters
        ----------
        new : DataFrame or dict of columns, optional
            The rows to predict; by default the fitted ones.
        scale : str, default "response"
            Or "link", which is the same here.

        Returns
        -------
        DataFrame
            A column for each response.

        Examples
        --------
        >>> fit = gl.pls("cbind(Runs, RBI) ~ Hits + HmRun + Walks", gl.load_dataset("Hitters")).at(2)
        >>> fit.predict({"Hits": [100], "HmRun": [10], "Walks": [40]}).shape
        (1, 2)
        """
        check_choice("scale", scale, SCALES)
        predictors = [fit._model.predictor for fit in self._fits]
        return on_rows(self._model, new, lambda table: np.array([p.eta(table) for p in predictors]), [*self.responses])

    def residuals(self, kind: str = "deviance") -> pd.DataFrame:
        """The residuals of every response.

        Parameters
        ----------
        kind : str, default "deviance"
            As in `Fit.residuals`.

        Returns
        -------
        DataFrame
            A column for each response.

        Examples
        --------
        >>> fit = gl.pls("cbind(Runs, RBI) ~ Hits + HmRun + Walks", gl.load_dataset("Hitters")).at(2)
        >>> fit.residuals().columns.tolist()
        ['Runs', 'RBI']
        """
        return pd.concat({label: fit.residuals(kind) for label, fit in self.responses.items()}, axis=1)

    @computation()
    def summary(self) -> Summary:
        """The coefficients and the R-squared of each response.

        Returns
        -------
        Summary

        Examples
        --------
        >>> fit = gl.pls("cbind(Runs, RBI) ~ Hits + HmRun + Walks", gl.load_dataset("Hitters")).at(2)
        >>> print(fit.summary())
        Partial least squares...Coefficients:...By response:...
        """
        model, params = self._model, self.params
        notes = [*model.notes, *model.remarks]
        quality = pd.DataFrame({"Residual standard error": np.sqrt(self.dispersion), "R-squared": self.rsquared})
        sections = [
            Section(model.title, heading_of_several(model, list(self.responses))),
            Section("Coefficients:", table=params),
            Section("By response:", table=quality),
            *notes_sections(notes),
        ]
        return Summary(sections, params, self._fits[0].summary().smooths, notes)

    @computation()
    def plot(self, *, ax: Any = None) -> "Figure":
        """Draw each response's coefficients against their place.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> fit = gl.pls("cbind(Runs, RBI) ~ Hits + HmRun + Walks", gl.load_dataset("Hitters")).at(2)
        >>> len(fit.plot().axes)
        1
        """
        from gamlite.plots.paths import plot_coefficients

        return plot_coefficients(self.params.iloc[int(self._model.additive("plot()").spec.intercept) :], ax)

    def check(self) -> NoReturn:
        """Refused, as diagnostics are for one response.

        Examples
        --------
        >>> fit = gl.pls("cbind(Runs, RBI) ~ Hits + HmRun + Walks", gl.load_dataset("Hitters")).at(2)
        >>> report = fit.responses["Runs"].check()
        """
        raise ValueError(self._explanation)

    @computation()
    def save(self, path: str | os.PathLike[str], *, rows: bool = False) -> None:
        """Write all the responses to one file, which `load` reads.

        Parameters
        ----------
        path : str or path
            The file.
        rows : bool, default False
            Whether to keep the fitted rows.

        Examples
        --------
        >>> fit = gl.pls("cbind(Runs, RBI) ~ Hits + HmRun + Walks", gl.load_dataset("Hitters")).at(2)
        >>> fit.save("batting.gamlite")
        >>> list(gl.load("batting.gamlite").responses)
        ['Runs', 'RBI']
        """
        with muted():
            fit = self if rows else self.of(tuple(replace(own, _model=without_rows(own._model)) for own in self._fits))
            write_fit(fit, fit._model, path, rows)

    def state(self) -> State:
        return {"fits": self._fits}

    @classmethod
    def restore(cls, saved: Record) -> Self:
        fits = saved.many("fits", ShrunkenFit)
        require(len(fits) > 1)
        return cls.of(fits)


def heading_of_several(model: Model, labels: list[str]) -> list[str]:
    return heading_lines(replace(model, response=replace(model.response, label=" and ".join(labels))))


def several_at(
    task: Task, findings: Findings, step: int, notes: list[str], earlier: tuple[str, ...]
) -> MultiResponseFit:
    fits = []
    for place, response in enumerate(task.responses):
        deviance = findings.columns[f"deviance[{response.label}]"]
        own = replace(findings, coefficients=findings.coefficients[:, place], columns={"deviance": deviance})
        fit = fit_at(replace(task, responses=(response,)), own, step, notes, earlier)
        assert isinstance(fit, ShrunkenFit)
        fits.append(fit)
    return MultiResponseFit.of(tuple(fits))
