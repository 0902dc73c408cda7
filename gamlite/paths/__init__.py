"""Subsets, shrinkage, least angle and derived directions: a sequence of fits from one formula."""
