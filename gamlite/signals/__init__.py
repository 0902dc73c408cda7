"""Fits to measured signals: non-linear formulas, peaks and wavelet shrinkage."""

from gamlite.profiles import profile
from gamlite.signals.nonlinear import NonlinearFit, nls
from gamlite.signals.peaks import PeakFit, fit_peaks
from gamlite.signals.wavelets import WaveletFit, wavelet_smooth

__all__ = ["NonlinearFit", "PeakFit", "WaveletFit", "fit_peaks", "nls", "profile", "wavelet_smooth"]
