"""Subsets, shrinkage, least angle, components, and cross-validation."""

from gamlite.paths.comparison import Comparison, cross_validate
from gamlite.paths.entries import best_subset, elastic_net, lars, lasso, pcr, pls, ridge, stepwise
from gamlite.paths.path import Path

__all__ = [
    "Comparison",
    "Path",
    "best_subset",
    "cross_validate",
    "elastic_net",
    "lars",
    "lasso",
    "pcr",
    "pls",
    "ridge",
    "stepwise",
]
