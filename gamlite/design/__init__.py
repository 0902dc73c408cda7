"""Compact model matrices, and the kernels on them."""
