"""Scatterplot smoothers: `smooth_spline` and `loess`."""
