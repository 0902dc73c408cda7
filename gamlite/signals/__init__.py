"""Fits to measured signals: non-linear formulas, peaks and wavelet shrinkage."""
