"""The descriptions of arguments that several path functions share, written once."""

import re
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_SHARED = {
    "formula and data": """
formula : str
    As for `lm`: any terms but smooths, and `offset()`.
data : DataFrame, dict, polars or Arrow table, or Parquet or Dask source
    The rows. Those that lack a value in use are left out.
""",
    "weights and env": """
weights : str or array-like, optional
    Prior weights: the name of a column, or a number for each row.
subset : str or array_like, optional
    As in `lm`.
offset : str or array_like, optional
    As in `lm`.
env : dict, optional
    The formula's other names, such as functions and knots. By default, the caller's.
""",
    "family": """
family : {"gaussian", "binomial", "poisson", "quasibinomial", "quasipoisson"}
    The distribution of the response, with its usual link.
""",
    "subsets": """
max_size : int, optional
    The most units in a model. By default, all of them.
unit : {"term", "column"}
    "term" takes a factor or a basis whole, and an interaction only with its margins.
    "column" takes each column by itself.
""",
    "shrinkage": """
lam : float or sequence of float, optional
    The penalties. By default glmnet's grid, which goes on while the held-out error still falls.
standardize : bool, default True
    Whether the penalty is on columns of unit variance. Coefficients are always in the data's units.
unpenalized : str or sequence of str
    The labels of terms to leave unshrunk, as the intercept is.
penalties : dict, optional
    A term's share of the penalty, as in `{"x": 4}`. Other terms have 1, and 0 leaves a term unshrunk.
nonnegative : bool, default False
    Whether to keep every coefficient but the intercept at zero or above.
""",
    "groups": """
unit : {"column", "term"}
    "term" gives the group lasso: a factor or a basis enters whole, and its coding does not matter.
    With `standardize=False`, its penalty is on the length of its coefficients, and so does depend on the coding.
""",
    "components": """
max_components : int, optional
    The most components. By default, as many as the rank of the columns.
standardize : bool, default True
    Whether the columns are scaled to unit variance first.
""",
    "cv and seed": """
cv : int, array-like, scikit-learn splitter or None, default 10
    A number of folds, a fold label for each row, a splitter, or None for no cross-validation.
    The whole method is repeated in each fold.
seed : int, default 0
    Draws the folds, when `cv` is a number.
""",
}


def with_shared_help(function: Function) -> Function:
    """Replace each line of the docstring such as `<cv and seed>` by the description of those arguments."""
    if function.__doc__:
        function.__doc__ = re.sub(
            r"(?m)^( *)<([a-z ]+)>$", lambda line: textwrap.indent(_SHARED[line[2]].strip(), line[1]), function.__doc__
        )
    return function
