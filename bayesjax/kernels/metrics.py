"""Metrics: linear maps under which the posterior looks like a standard normal.

Each holds a factor `L` of the inverse mass matrix `L Lᵀ`, over the position flattened in the
order of `jax.flatten_util.ravel_pytree`. Kernels keep momenta in whitened coordinates, so they
need `L` and its transpose, and never an inverse.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from bayesjax.arrays import PyTree
from bayesjax.errors import ModelError
from bayesjax.kernels.base import pytree_dataclass

__all__ = ["Dense", "Diagonal", "LowRank", "Metric", "dense", "diagonal", "low_rank"]

DIRECTIONS_PER_BLOCK = 8


def _dot(a: jax.Array, b: jax.Array) -> jax.Array:
    # TF32, a GPU's default for float32, would make the integrator irreversible. A CPU is exact
    # anyway, and asking it for precision takes a path that is three times slower.
    return jnp.dot(a, b, precision=None if jax.default_backend() == "cpu" else "highest")


@pytree_dataclass
class Diagonal:
    """`L = diag(scale)`. A scalar scale serves every coordinate."""

    scale: jax.Array

    def velocity(self, momentum: jax.Array) -> jax.Array:
        return self.scale * momentum

    def force(self, gradient: jax.Array) -> jax.Array:
        return self.scale * gradient


@pytree_dataclass
class Dense:
    """`L = diag(scale) · factor`, at a cost of d² a step."""

    scale: jax.Array
    factor: jax.Array

    def velocity(self, momentum: jax.Array) -> jax.Array:
        return self.scale * _dot(self.factor, momentum)

    def force(self, gradient: jax.Array) -> jax.Array:
        return _dot(self.scale * gradient, self.factor)


@pytree_dataclass
class LowRank:
    """`L = diag(scale) · (I + Σ (stretch[k] - 1) uₖ uₖᵀ)` for orthonormal rows `directions`.

    Only the first `rank` rows are paid for, and the rest must have a stretch of 1. So warm-up
    can choose any rank, zero included, without a new compile.
    """

    scale: jax.Array
    directions: jax.Array
    stretch: jax.Array
    rank: jax.Array

    def velocity(self, momentum: jax.Array) -> jax.Array:
        return self.scale * self._stretched(momentum)

    def force(self, gradient: jax.Array) -> jax.Array:
        return self._stretched(self.scale * gradient)

    def _stretched(self, vector: jax.Array) -> jax.Array:
        def stretch_block(block: jax.Array, vector: jax.Array) -> jax.Array:
            directions, stretch = (
                lax.dynamic_slice_in_dim(rows, block * size, size, allow_negative_indices=False)
                for rows in (self.directions, self.stretch)
            )
            return vector + _dot((stretch - 1) * _dot(directions, vector), directions)

        size = DIRECTIONS_PER_BLOCK
        return lax.fori_loop(
            0, lax.div(self.rank + (size - 1), jnp.int32(size)), stretch_block, vector
        )


Metric = Diagonal | Dense | LowRank


def diagonal(variances: PyTree) -> Diagonal:
    """The metric for independent parameters: a flat vector, or a pytree like the position."""
    variances = ravel_pytree(variances)[0]
    _require(_all_positive(variances), "variances must be positive and finite", variances)
    return Diagonal(jnp.sqrt(variances))


def dense(covariance: ArrayLike) -> Dense:
    """The metric whose inverse mass matrix is `covariance`."""
    covariance = jnp.asarray(covariance)
    if covariance.ndim != 2 or covariance.shape[0] != covariance.shape[1]:
        raise ModelError(f"covariance has shape {covariance.shape}; give a square matrix.")
    scale = jnp.sqrt(jnp.diagonal(covariance))
    factor = jnp.linalg.cholesky(covariance / scale / scale[:, None])
    _require(jnp.all(jnp.isfinite(factor)), "covariance must be positive definite", covariance)
    return Dense(scale, factor)


def low_rank(variances: PyTree, directions: ArrayLike, eigenvalues: ArrayLike) -> LowRank:
    """A diagonal metric, corrected along a few directions.

    After each coordinate is divided by the root of its entry in `variances`, the variance along
    the orthonormal row `directions[k]` is taken to be `eigenvalues[k]`, and 1 elsewhere.
    """
    scale = diagonal(variances).scale
    directions, eigenvalues = jnp.asarray(directions), jnp.asarray(eigenvalues)
    if directions.shape != (eigenvalues.size, scale.size) or eigenvalues.size == 0:
        raise ModelError(
            f"directions has shape {directions.shape}; give one row of length {scale.size} for "
            f"each of the {eigenvalues.size} eigenvalues, and at least one."
        )
    _require(_all_positive(eigenvalues), "eigenvalues must be positive and finite", eigenvalues)
    overlaps = _dot(directions, directions.T) - jnp.eye(eigenvalues.size)
    _require(jnp.all(jnp.abs(overlaps) < 1e-3), "directions must be orthonormal rows", directions)
    padding = -eigenvalues.size % DIRECTIONS_PER_BLOCK
    return LowRank(
        scale,
        jnp.pad(directions, ((0, padding), (0, 0))),
        jnp.pad(jnp.sqrt(eigenvalues), (0, padding), constant_values=1),
        jnp.int32(eigenvalues.size),
    )


def _all_positive(values: jax.Array) -> jax.Array:
    return jnp.all(jnp.isfinite(values) & (values > 0))


def _require(holds: jax.Array, rule: str, found: jax.Array) -> None:
    """Traced values cannot be checked."""
    if not isinstance(holds, jax.core.Tracer) and not holds:
        raise ModelError(f"The metric's {rule}; found {found}.")
