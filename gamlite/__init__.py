"""R-style formula modelling: linear and additive models, selection, shrinkage and signal fits."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gamlite.collector import lasting_objects

with lasting_objects():
    from gamlite.bases import bs, cut, ns, poly
    from gamlite.datasets import load_dataset
    from gamlite.errors import DataError, FormulaError, GamliteWarning
    from gamlite.families.counts import NegativeBinomial
    from gamlite.families.quantile import Quantile
    from gamlite.families.tweedie import Tweedie
    from gamlite.fits.base import Fit
    from gamlite.fits.inference import anova
    from gamlite.fits.quantile import QuantileFit
    from gamlite.fits.regression import AdditiveFit, RegressionFit
    from gamlite.fits.survival import SurvivalFit
    from gamlite.fits.table import table
    from gamlite.inference.summary import Summary
    from gamlite.profiles import profile
    from gamlite.regression import gam, glm, lm
    from gamlite.settings import options
    from gamlite.smoothers.loess import LoessFit, loess
    from gamlite.smoothers.spline import smooth_spline
    from gamlite.spellings import package_hint as _package_hint
    from gamlite.terms.series import AR1
    from gamlite.version import __version__ as __version__

if TYPE_CHECKING:
    from gamlite.loading import load
    from gamlite.paths.comparison import Comparison, cross_validate
    from gamlite.paths.entries import best_subset, elastic_net, lars, lasso, pcr, pls, ridge, stepwise
    from gamlite.paths.fits import ShrunkenFit
    from gamlite.paths.path import Path
    from gamlite.paths.several import MultiResponseFit
    from gamlite.signals.nonlinear import NonlinearFit, nls
    from gamlite.signals.peaks import PeakFit, fit_peaks
    from gamlite.signals.wavelets import WaveletFit, wavelet_smooth

__all__ = [
    "AR1",
    "AdditiveFit",
    "Comparison",
    "DataError",
    "Fit",
    "FormulaError",
    "GamliteWarning",
    "LoessFit",
    "MultiResponseFit",
    "NegativeBinomial",
    "NonlinearFit",
    "Path",
    "PeakFit",
    "Quantile",
    "QuantileFit",
    "RegressionFit",
    "ShrunkenFit",
    "Summary",
    "SurvivalFit",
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
    "table",
    "wavelet_smooth",
]

# These modules load on first use, so that a first regression starts sooner.
_LATER = (
    "gamlite.paths.comparison",
    "gamlite.paths.entries",
    "gamlite.paths.path",
    "gamlite.paths.fits",
    "gamlite.paths.several",
    "gamlite.signals.nonlinear",
    "gamlite.signals.peaks",
    "gamlite.signals.wavelets",
    "gamlite.loading",
)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'gamlite' has no attribute {name!r}{_package_hint(name)}")
    globals()[name] = next(getattr(module, name) for module in map(import_module, _LATER) if hasattr(module, name))
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
