"""Additive models as scikit-learn estimators."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from gamlite.arrays import Array
from gamlite.data.containers import as_frame, column_names
from gamlite.data.frames import read_rows, read_weights
from gamlite.data.table import Categorical, Column
from gamlite.errors import DataError, FormulaError, listing
from gamlite.families.binomial import WeightedBinomial
from gamlite.fits.base import Fit
from gamlite.formula.algebra import parse_formula
from gamlite.formula.scope import Scope
from gamlite.formula.syntax import names_in, quote
from gamlite.regression import gam

__all__ = ["GAMClassifier", "GAMRegressor"]


class _GAM(BaseEstimator):
    formula: str | None
    criterion: str
    select: bool
    env: Scope | None

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        """Tables keep their columns' types and names. An array's columns are numbers, named x0, x1, ..."""
        if not hasattr(X, "columns"):
            values = validate_data(self, X, reset=reset, ensure_min_samples=1 + reset, ensure_all_finite=False)
            frame = pd.DataFrame(values)
        else:
            frame = as_frame(X)
            validate_data(self, frame, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(self.n_features_in_)])
        return frame.set_axis(list(names), axis=1).reset_index(drop=True)

    def _inputs(self, X: Any, y: Any, sample_weight: Any) -> tuple[pd.DataFrame, Array, Array | None]:
        """As everywhere in scikit-learn, rows are matched by position, whatever their index."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        frame = self._frame(X, reset=True)
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        check_consistent_length(frame, y)
        if sample_weight is None:
            return frame, y, None
        weights = read_weights(frame, check_array(sample_weight, ensure_2d=False, input_name="sample_weight"))
        if not (kept := weights > 0).any():
            raise DataError("Every sample_weight is zero. Give some rows a positive weight.")
        return frame[kept], y[kept], weights[kept]

    def _right_side(self, frame: pd.DataFrame) -> str:
        if self.formula is None:
            columns = _complete_columns(frame, column_names(frame))
            return " + ".join(filter(None, map(_default_term, columns, columns.values()))) or "1"
        if not isinstance(self.formula, str) or "~" in (right := self.formula.strip().removeprefix("~")).split("`")[0]:
            raise FormulaError(f"formula={self.formula!r} must be a right side alone, such as 's(x) + g'.")
        return right

    def _fitted(self, frame: pd.DataFrame, right: str, y: Array, weights: Array | None, **family: Any) -> Fit:
        names, response = column_names(frame), "y"
        while response in names:
            response += "_"
        formula = f"{response} ~ {right}"
        used = names_in(*parse_formula(formula, names).expressions())
        _complete_columns(frame, tuple(name for name in used if name in names))
        arguments = {"env": self.env or {}, "criterion": self.criterion, "select": self.select, **family}
        return gam(formula, frame.assign(**{response: y}), weights=weights, **arguments)

    def _new(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        return self._frame(X, reset=False)


def _complete_columns(frame: pd.DataFrame, names: tuple[str, ...]) -> dict[str, Column]:
    rows = read_rows(frame, names)
    if rows.missing:
        raise DataError(f"X has NaN in {listing(map(repr, rows.missing))}. Impute it, or leave those rows out.")
    return rows.table.columns


def _default_term(name: str, values: Column) -> str | None:
    """A constant has no effect to estimate, and two values allow only a line."""
    distinct = len(pd.unique(values.codes if isinstance(values, Categorical) else values))
    if distinct == 1:
        return None
    return quote(name) if isinstance(values, Categorical) or distinct == 2 else f"s({quote(name)})"


def _predicted(fit: Fit, frame: pd.DataFrame, scale: str) -> Array:
    values = fit.predict(frame, scale=scale).to_numpy(copy=True)
    if np.isnan(values).any():
        _complete_columns(frame, fit._model.predictor.variables)
    return values


class GAMRegressor(RegressorMixin, _GAM):
    """`gl.gam` as a regressor.

    Parameters
    ----------
    formula : str, optional
        A right side, such as `"s(age) + education"`. By default, a smooth of each numeric column and a factor for
        each other.
    family : str or family
        As in `gl.gam`.
    link : str, optional
        As in `gl.gam`.
    criterion : str
        As in `gl.gam`.
    select : bool
        As in `gl.gam`.
    env : dict, optional
        The constants and functions that the formula names.

    Attributes
    ----------
    fit_ : AdditiveFit
        With its summary, plots and intervals.

    Examples
    --------
    >>> from gamlite.sklearn import GAMRegressor
    >>> wage = gl.load_dataset("Wage")
    >>> model = GAMRegressor("s(age)").fit(wage[["age"]], wage["wage"])
    >>> round(model.score(wage[["age"]], wage["wage"]), 2)
    0.09
    """

    def __init__(
        self,
        formula: str | None = None,
        family: Any = "gaussian",
        *,
        link: str | None = None,
        criterion: str = "REML",
        select: bool = False,
        env: Scope | None = None,
    ) -> None:
        self.formula, self.family, self.link = formula, family, link
        self.criterion, self.select, self.env = criterion, select, env

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : table or array
            The predictors.
        y : array_like
            The response.
        sample_weight : array_like, optional
            The prior weights.

        Returns
        -------
        GAMRegressor
            Itself.

        Examples
        --------
        >>> from gamlite.sklearn import GAMRegressor
        >>> wage = gl.load_dataset("Wage")
        >>> model = GAMRegressor("s(age)").fit(wage[["age"]], wage["wage"])
        >>> model.fit_.nobs
        3000
        """
        frame, y, weights = self._inputs(X, y, sample_weight)
        right = self._right_side(frame)
        self.fit_ = self._fitted(frame, right, y.astype(float), weights, family=self.family, link=self.link)
        return self

    def predict(self, X: Any) -> Array:
        """The mean of each row.

        Parameters
        ----------
        X : table or array
            The predictors, with the columns that were fitted.

        Returns
        -------
        ndarray
            A value for each row.

        Examples
        --------
        >>> from gamlite.sklearn import GAMRegressor
        >>> wage = gl.load_dataset("Wage")
        >>> model = GAMRegressor("s(age)").fit(wage[["age"]], wage["wage"])
        >>> model.predict(wage[["age"]].head(2)).round().tolist()
        [60.0, 83.0]
        """
        frame = self._new(X)
        return _predicted(self.fit_, frame, "response")


class GAMClassifier(ClassifierMixin, _GAM):
    """A logistic `gl.gam` as a classifier. With more than two classes, each is fitted against the rest.

    Parameters
    ----------
    formula : str, optional
        A right side, such as `"s(age) + education"`. By default, a smooth of each numeric column and a factor for
        each other.
    criterion : str
        As in `gl.gam`.
    select : bool
        As in `gl.gam`.
    env : dict, optional
        The constants and functions that the formula names.

    Attributes
    ----------
    classes_ : ndarray
        The classes, sorted.
    fits_ : list of AdditiveFit
        One for each class; or with two classes, one for the second.

    Examples
    --------
    >>> from gamlite.sklearn import GAMClassifier
    >>> wage = gl.load_dataset("Wage")
    >>> model = GAMClassifier("s(age)").fit(wage[["age"]], wage["wage"] > 100)
    >>> model.classes_.tolist()
    [False, True]
    """

    def __init__(
        self, formula: str | None = None, *, criterion: str = "REML", select: bool = False, env: Scope | None = None
    ) -> None:
        self.formula, self.criterion, self.select, self.env = formula, criterion, select, env

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : table or array
            The predictors.
        y : array_like
            The response.
        sample_weight : array_like, optional
            A weight of 2 counts as a repeated row.

        Returns
        -------
        GAMClassifier
            Itself.

        Examples
        --------
        >>> from gamlite.sklearn import GAMClassifier
        >>> wage = gl.load_dataset("Wage")
        >>> model = GAMClassifier("s(age)").fit(wage[["age"]], wage["wage"] > 100)
        >>> len(model.fits_)
        1
        """
        frame, y, weights = self._inputs(X, y, sample_weight)
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise DataError(f"y has only one class, {self.classes_.tolist()[0]!r}. A classifier needs two or more.")
        right, modelled = self._right_side(frame), self.classes_[1:] if len(self.classes_) == 2 else self.classes_
        self.fits_ = [self._fitted(frame, right, y == label, weights, family=WeightedBinomial()) for label in modelled]
        return self

    @property
    def fit_(self) -> Fit:
        """The one `gl.Fit` of two classes.

        Returns
        -------
        AdditiveFit
            For the probability of the second class.

        Examples
        --------
        >>> from gamlite.sklearn import GAMClassifier
        >>> wage = gl.load_dataset("Wage")
        >>> model = GAMClassifier("s(age)").fit(wage[["age"]], wage["wage"] > 100)
        >>> model.fit_.nobs
        3000
        """
        if len(self.fits_) > 1:
            raise AttributeError("There is a fit for each class: use fits_.")
        return self.fits_[0]

    def decision_function(self, X: Any) -> Array:
        """The log odds of the second class; or with more than two, of each class against the rest.

        Parameters
        ----------
        X : table or array
            The predictors, with the columns that were fitted.

        Returns
        -------
        ndarray
            A value for each row, or a column for each class.

        Examples
        --------
        >>> from gamlite.sklearn import GAMClassifier
        >>> wage = gl.load_dataset("Wage")
        >>> model = GAMClassifier("s(age)").fit(wage[["age"]], wage["wage"] > 100)
        >>> model.decision_function(wage[["age"]].head(1)).round(1).tolist()
        [-4.0]
        """
        frame = self._new(X)
        odds = [_predicted(fit, frame, "link") for fit in self.fits_]
        return odds[0] if len(odds) == 1 else np.column_stack(odds)

    def predict_log_proba(self, X: Any) -> Array:
        """The log of `predict_proba`, which stays finite where that underflows.

        Parameters
        ----------
        X : table or array
            The predictors, with the columns that were fitted.

        Returns
        -------
        ndarray
            A column for each class.

        Examples
        --------
        >>> from gamlite.sklearn import GAMClassifier
        >>> wage = gl.load_dataset("Wage")
        >>> model = GAMClassifier("s(age)").fit(wage[["age"]], wage["wage"] > 100)
        >>> model.predict_log_proba(wage[["age"]].head(1)).round(1).tolist()
        [[-0.0, -4.0]]
        """
        odds = self.decision_function(X)
        if odds.ndim == 1:
            return special.log_expit(np.column_stack([-odds, odds]))
        return special.log_softmax(special.log_expit(odds), axis=1)

    def predict_proba(self, X: Any) -> Array:
        """A column for each of `classes_`. Each row sums to 1.

        Parameters
        ----------
        X : table or array
            The predictors, with the columns that were fitted.

        Returns
        -------
        ndarray
            A column for each class.

        Examples
        --------
        >>> from gamlite.sklearn import GAMClassifier
        >>> wage = gl.load_dataset("Wage")
        >>> model = GAMClassifier("s(age)").fit(wage[["age"]], wage["wage"] > 100)
        >>> model.predict_proba(wage[["age"]].head(1)).round(1).tolist()
        [[1.0, 0.0]]
        """
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Array:
        """The most probable class of each row.

        Parameters
        ----------
        X : table or array
            The predictors, with the columns that were fitted.

        Returns
        -------
        ndarray
            One of `classes_` for each row.

        Examples
        --------
        >>> from gamlite.sklearn import GAMClassifier
        >>> wage = gl.load_dataset("Wage")
        >>> model = GAMClassifier("s(age)").fit(wage[["age"]], wage["wage"] > 100)
        >>> model.predict(wage[["age"]].head(3)).tolist()
        [False, False, True]
        """
        odds = self.decision_function(X)
        return self.classes_[(odds > 0).astype(int) if odds.ndim == 1 else odds.argmax(axis=1)]
