"""The linear algebra of correlated normals, in NumPy or JAX, and the matrices they accept."""

import jax
import numpy as np

from bayesjax.arrays import Array
from bayesjax.distributions import ops
from bayesjax.distributions.parameters import Domain
from bayesjax.distributions.shaped_sets import cov_cholesky

# As a share of the diagonal. Loose enough for an inverse that was computed in float32.
_ASYMMETRY = 1e-4


def cholesky(matrix: Array) -> Array:
    """The lower factors; NaN for a matrix that is not positive definite."""
    try:
        return ops.namespace_of(matrix).linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        if matrix.ndim == 2:
            return np.full_like(matrix, np.nan)
        return np.stack([cholesky(part) for part in matrix])


def diagonal(matrix: Array) -> Array:
    return matrix.diagonal(axis1=-2, axis2=-1)


def multiply(matrix: Array, vectors: Array) -> Array:
    """matrix @ vector for each vector along the last axis."""
    if matrix.ndim == 2:
        return vectors @ matrix.T
    return ops.namespace_of(matrix, vectors).einsum("...ij,...j->...i", matrix, vectors)


def solve(factor: Array, vectors: Array, *, transposed: bool = False) -> Array:
    """factor⁻¹ @ vector for each vector along the last axis, or with the factor's transpose."""
    if factor.ndim > 2:
        # Inverting once for each factor never copies a factor for each vector.
        inverse = invert(factor)
        return multiply(inverse.mT if transposed else inverse, vectors)
    columns = vectors.reshape(-1, vectors.shape[-1]).T
    if ops.in_jax(factor, vectors):
        result = jax.scipy.linalg.solve_triangular(factor, columns, int(transposed), lower=True)
    else:
        from scipy.linalg import solve_triangular

        result = solve_triangular(factor, columns, int(transposed), True, check_finite=False)
    return result.T.reshape(vectors.shape)


def invert(factor: Array) -> Array:
    """The inverses of lower triangular matrices."""
    if not ops.in_jax(factor):
        return np.tril(np.linalg.inv(factor))
    identity = np.broadcast_to(np.eye(factor.shape[-1], dtype=factor.dtype), factor.shape)
    return jax.scipy.linalg.solve_triangular(factor, identity, lower=True)


def _is_positive_definite(matrix: Array) -> Array:
    sizes = ops.sqrt(diagonal(matrix))
    limits = _ASYMMETRY * sizes[..., None] * sizes[..., None, :]
    is_symmetric = (abs(matrix - matrix.mT) <= limits).all(axis=(-2, -1))
    return is_symmetric & ops.isfinite(diagonal(cholesky(matrix))).all(axis=-1)


POSITIVE_DEFINITE = Domain("symmetric and positive definite", _is_positive_definite, 2)
LOWER_FACTOR = Domain(
    cov_cholesky.requirement,
    lambda matrix: cov_cholesky.contains(matrix) & ops.isfinite(matrix).all(axis=(-2, -1)),
    2,
)
