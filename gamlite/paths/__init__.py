"""Subsets, shrinkage, least angle, components, and cross-validation."""
