"""R-style formula modelling: linear and additive models, selection, shrinkage and signal fits."""

from gamlite.bases import bs, cut, ns, poly
from gamlite.datasets import load_dataset
from gamlite.errors import DataError, FormulaError, GamliteWarning
from gamlite.families.counts import NegativeBinomial
from gamlite.families.tweedie import Tweedie
from gamlite.fit import Fit, anova
from gamlite.paths.comparison import Comparison, cross_validate
from gamlite.paths.entries import best_subset, elastic_net, lars, lasso, pcr, pls, ridge, stepwise
from gamlite.paths.path import Path
from gamlite.profiles import profile
from gamlite.regression import gam, glm, lm
from gamlite.results.summary import Summary
from gamlite.saving.files import load
from gamlite.settings import options
from gamlite.signals.nonlinear import NonlinearFit, nls
from gamlite.signals.peaks import PeakFit, fit_peaks
from gamlite.signals.wavelets import WaveletFit, wavelet_smooth
from gamlite.smoothers import loess, smooth_spline

__version__ = "0.1.0"

__all__ = [
    "Comparison",
    "DataError",
    "Fit",
    "FormulaError",
    "GamliteWarning",
    "NegativeBinomial",
    "NonlinearFit",
    "Path",
    "PeakFit",
    "Summary",
    "Tweedie",
    "WaveletFit",
    "anova",
    "best_subset",
    "bs",
    "cross_validate",
    "cut",
    "elastic_net",
    "fit_peaks",
    "gam",
    "glm",
    "lars",
    "lasso",
    "lm",
    "load",
    "load_dataset",
    "loess",
    "nls",
    "ns",
    "options",
    "pcr",
    "pls",
    "poly",
    "profile",
    "ridge",
    "smooth_spline",
    "stepwise",
    "wavelet_smooth",
]
