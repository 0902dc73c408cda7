"""All that a file may hold. The keys are part of the format, and stay when a class is moved or renamed."""

from collections.abc import Callable
from dataclasses import fields
from functools import cache
from typing import Any

import numpy as np

from gamlite.data.outline import Outline
from gamlite.data.source import Census, Snapshot
from gamlite.data.table import ColumnType, Labels, Table
from gamlite.design.bordered import Bordered
from gamlite.design.bsplines import BSplines
from gamlite.engine.coordinates import Coordinates
from gamlite.engine.covariance import DenseCovariance, SchurCovariance
from gamlite.engine.penalties import Penalties
from gamlite.engine.solution import Divergence, LocalLeverage, Solution
from gamlite.families.binomial import Binomial, QuasiBinomial, WeightedBinomial
from gamlite.families.continuous import Gamma, Gaussian, InverseGaussian
from gamlite.families.counts import NegativeBinomial, Poisson, QuasiPoisson
from gamlite.families.tweedie import Tweedie
from gamlite.fit import Fit
from gamlite.formula.algebra import Formula
from gamlite.formula.contrasts import Contrast
from gamlite.formula.syntax import Call, Constant, Name
from gamlite.local.cloud import Cloud, Polynomials, Window
from gamlite.local.grid import Grid
from gamlite.local.surface import Surface
from gamlite.local.tracing import Tracing
from gamlite.paths.entries import best_subset, elastic_net, lars, lasso, pcr, pls, ridge, stepwise
from gamlite.paths.fits import StepFit
from gamlite.paths.predictor import ShrunkenPredictor
from gamlite.regression import gam, glm, lm
from gamlite.results.loess import LoessPredictor
from gamlite.results.model import Model, Recipe
from gamlite.results.predictor import SolvedPredictor
from gamlite.results.robust import RobustPredictor
from gamlite.results.rowless import Fingerprint, RowlessModel
from gamlite.saving.functions import Probe
from gamlite.signals.nonlinear import FormulaPredictor, NonlinearFit, nls
from gamlite.signals.peak_predictor import PeakPredictor
from gamlite.signals.peaks import PeakFit, fit_peaks
from gamlite.signals.wavelets import WaveletFit, WaveletPredictor, wavelet_smooth
from gamlite.smoothers import loess, smooth_spline
from gamlite.terms.base import Resolution, Smooth, Term
from gamlite.terms.fourier import Fourier
from gamlite.terms.local import Local
from gamlite.terms.peaks import Pattern, Peaks
from gamlite.terms.plain import Factor, Numeric
from gamlite.terms.polynomials import Piecewise, Polynomial, Recurrence
from gamlite.terms.radial import Radial
from gamlite.terms.response import Response
from gamlite.terms.spec import Spec
from gamlite.terms.splines import Spline
from gamlite.terms.thinplate import ThinPlate
from gamlite.terms.wavelets import Wavelets

RECORDS: dict[str, type] = {
    "fit": Fit,
    "fit.nonlinear": NonlinearFit,
    "fit.peaks": PeakFit,
    "fit.step": StepFit,
    "fit.wavelet": WaveletFit,
    "model": Model,
    "model.rowless": RowlessModel,
    "model.fingerprint": Fingerprint,
    "model.recipe": Recipe,
    "model.response": Response,
    "data.census": Census,
    "data.labels": Labels,
    "data.outline": Outline,
    "data.snapshot": Snapshot,
    "data.table": Table,
    "data.type": ColumnType,
    "formula": Formula,
    "formula.call": Call,
    "formula.constant": Constant,
    "formula.contrast": Contrast,
    "formula.name": Name,
    "formula.probe": Probe,
    "family.binomial": Binomial,
    "family.gamma": Gamma,
    "family.gaussian": Gaussian,
    "family.inverse_gaussian": InverseGaussian,
    "family.negative_binomial": NegativeBinomial,
    "family.poisson": Poisson,
    "family.quasibinomial": QuasiBinomial,
    "family.quasipoisson": QuasiPoisson,
    "family.tweedie": Tweedie,
    "family.weighted_binomial": WeightedBinomial,
    "predictor.formula": FormulaPredictor,
    "predictor.loess": LoessPredictor,
    "predictor.peaks": PeakPredictor,
    "predictor.robust": RobustPredictor,
    "predictor.shrunken": ShrunkenPredictor,
    "predictor.solved": SolvedPredictor,
    "predictor.wavelet": WaveletPredictor,
    "solution": Solution,
    "solution.bordered": Bordered,
    "solution.coordinates": Coordinates,
    "solution.dense_covariance": DenseCovariance,
    "solution.divergence": Divergence,
    "solution.local_leverage": LocalLeverage,
    "solution.penalties": Penalties,
    "solution.schur_covariance": SchurCovariance,
    "spec": Spec,
    "term": Term,
    "term.bsplines": BSplines,
    "term.pattern": Pattern,
    "term.peaks": Peaks,
    "term.recurrence": Recurrence,
    "term.resolution": Resolution,
    "term.smooth": Smooth,
    "basis.factor": Factor,
    "basis.fourier": Fourier,
    "basis.local": Local,
    "basis.numeric": Numeric,
    "basis.piecewise": Piecewise,
    "basis.polynomial": Polynomial,
    "basis.radial": Radial,
    "basis.spline": Spline,
    "basis.thin_plate": ThinPlate,
    "basis.wavelets": Wavelets,
    "local.cloud": Cloud,
    "local.grid": Grid,
    "local.polynomials": Polynomials,
    "local.surface": Surface,
    "local.tracing": Tracing,
    "local.window": Window,
}

# The public fitting functions, whose names are fixed.
METHODS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        *(lm, glm, gam, smooth_spline, loess, nls, fit_peaks, wavelet_smooth),
        *(best_subset, stepwise, ridge, lasso, elastic_net, lars, pcr, pls),
    )
}

# Fields that serve only passes over the fitted rows. Without the rows, these values are written in their place.
ONLY_WITH_ROWS = {
    (Term, "resolution"): None,
    (LocalLeverage, "polynomials"): (),
    (LocalLeverage, "direct"): np.empty((0, 0)),
    (LocalLeverage, "local"): np.empty((0, 0)),
}


@cache
def saved_fields(record: type) -> dict[str, str]:
    """Each field's name in a file, and in the class."""
    return {field.name.lstrip("_"): field.name for field in fields(record)}
