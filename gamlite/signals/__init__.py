"""Fits to measured signals: non-linear least squares, peaks and wavelets."""
