"""Model matrices in compact form, the numba kernels on them, and the symmetric matrices that they give."""
