"""Small dense factorisations, straight from LAPACK: SciPy's checks cost more than the work at these sizes."""

import numpy as np
from numpy.linalg import LinAlgError
from scipy.linalg import lapack

from gamlite.arrays import Array, kernel


def cholesky(matrix: Array) -> Array:
    """The upper triangular R with R'R equal to the matrix."""
    root, info = lapack.dpotrf(matrix)
    if info:
        raise LinAlgError("The matrix is not positive definite.")
    return root


def triangular_inverse(upper: Array) -> Array:
    return lapack.dtrtri(upper)[0] if len(upper) else upper


def solve(matrix: Array, right: Array) -> Array:
    *_, solution, info = lapack.dgesv(matrix, right)
    if info:
        raise LinAlgError("The matrix is singular.")
    return solution


def complement(vector: Array) -> Array:
    """An orthonormal basis of the vectors orthogonal to this one: a Householder reflection, signed as R's."""
    basis = np.empty((len(vector), len(vector) - 1))
    _reflect(np.ascontiguousarray(vector), basis)
    return basis


@kernel
def _reflect(vector: Array, out: Array) -> None:
    squares = 0.0
    for value in vector:
        squares += value * value
    first = vector[0] + (np.sqrt(squares) if vector[0] >= 0 else -np.sqrt(squares))
    scale = 1 / (np.sqrt(squares) * abs(first))
    for i in range(len(vector)):
        for j in range(1, len(vector)):
            out[i, j - 1] = (i == j) - (vector[i] if i else first) * vector[j] * scale


def right_singular(root: Array) -> tuple[Array, Array]:
    """The singular values of a wide matrix, and its right singular vectors as columns."""
    if not len(root):
        return np.empty(0), root.T
    vectors, values, _, _ = lapack.dgesdd(root.T, full_matrices=0)
    if values[-1] < 1e-7 * values[0]:
        # Uneven knots grade the matrix. Jacobi's method still finds its small values to full precision.
        values, vectors, _, scaling, _, _ = lapack.dgejsv(root.T, joba=2, jobv=3)
        values = values * (scaling[0] / scaling[1])
    return values, vectors


def row_squares(matrix: Array) -> Array:
    return np.einsum("ij,ij->i", matrix, matrix)


def square_root(matrix: Array) -> Array:
    """R with RR' equal to a symmetric matrix, which may be singular, and in any units."""
    # Beside a variance that is only rounding, a correlation can come out as anything.
    scales = np.sqrt(np.abs(matrix.diagonal())) + 1e-150
    values, vectors = np.linalg.eigh((matrix / scales / scales[:, None]).clip(-1, 1))
    return scales[:, None] * vectors * np.sqrt(values.clip(0))


def add_diagonal(matrix: Array, diagonal: Array) -> Array:
    """In place."""
    matrix.flat[:: len(matrix) + 1] += diagonal
    return matrix


def symmetric_inverse(matrix: Array) -> Array:
    """A generalised inverse that does not depend on the units."""
    scales = np.sqrt(np.abs(matrix.diagonal())) + 1e-150
    return np.linalg.pinv(matrix / scales / scales[:, None], hermitian=True) / scales / scales[:, None]
