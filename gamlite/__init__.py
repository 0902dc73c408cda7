"""R-style formula modelling: linear and additive models, selection, shrinkage and signal fits."""

from gamlite.bases import bs, cut, ns, poly
from gamlite.datasets import load_dataset
from gamlite.errors import DataError, FormulaError, GamliteWarning
from gamlite.families.counts import NegativeBinomial
from gamlite.families.tweedie import Tweedie
from gamlite.fit import Fit, anova
from gamlite.paths import *  # noqa: F403
from gamlite.regression import gam, glm, lm
from gamlite.results.summary import Summary
from gamlite.settings import options
from gamlite.signals import *  # noqa: F403
from gamlite.smoothers import loess, smooth_spline

__version__ = "0.1.0"

__all__ = [
    "DataError",
    "Fit",
    "FormulaError",
    "GamliteWarning",
    "NegativeBinomial",
    "Summary",
    "Tweedie",
    "anova",
    "bs",
    "cut",
    "gam",
    "glm",
    "lm",
    "load_dataset",
    "loess",
    "ns",
    "options",
    "poly",
    "smooth_spline",
]
